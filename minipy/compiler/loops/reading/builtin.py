"""Reading calls of Python's built-in functions, and of `math`."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy

from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading.containers import Containers
from minipy.compiler.loops.reading.expressions import OPERATORS, Closure
from minipy.compiler.loops.reading.objects import Bound, Method, is_plain
from minipy.compiler.loops.reading.sequences import (
    Counted,
    Described,
    Enumerated,
    Mapped,
    Reversed,
    Zipped,
    combined,
)
from minipy.compiler.loops.reading.sheets import Row
from minipy.compiler.loops.reading.world import class_of, container_kind, is_made_instance, is_users_class
from minipy.compiler.loops.routine.ir import Ref, Unrollable, Unsettled
from minipy.compiler.loops.symbolic import numbers, ragged
from minipy.compiler.loops.symbolic.symbols import PYTHON_DTYPES, Form, Symbol, is_number

_OPERATORS = frozenset(OPERATORS.values())

Rated = tuple[object, object]
"""What `min` and `max` compare, and the item that it is of."""


class Builtins(Containers):
    """The part of the reader that knows Python's own functions."""

    def _builtin(self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        name, symbols = function.__name__, any(isinstance(x, Symbol) for x in args)
        if function in _OPERATORS or (function in (abs, pow) and len(args) == 1 + (function is pow) and not kwargs):
            return self.operate(getattr(operator, name), *args)
        folds = numbers.is_math(function) or function in (float, int, complex, round, divmod, range, slice)
        if folds and is_plain((*args, *kwargs.values())):
            return self.constant(self._native(function, args, kwargs))
        if function is enumerate and 0 < len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"start"}:
            return Enumerated(*args, **kwargs)
        if function is zip and args and kwargs.keys() <= {"strict"} and type(kwargs.get("strict", False)) is bool:
            lengths = [self.algebra.indexer.integer(self.length(x)) for x in args] if kwargs.get("strict") else []
            for a, b in itertools.pairwise(lengths):
                differs = Const.of(a != b, BOOL) if type(a) is type(b) is int else self.builder.test("not_equal", a, b)
                self.builder.check(differs, "the sequences of a strict zip differ in length")
            return Zipped(tuple(args))
        if function in (min, max) and args and kwargs.keys() <= {"key", "default"}:
            key = kwargs.get("key")
            rated = [
                (x if key is None else self.call(key, (x,), {}), x) for x in (args if args[1:] else self.items(args[0]))
            ]
            if rated and not (args[1:] and "default" in kwargs):
                return functools.reduce(functools.partial(self._better, function is max), rated)[1]
        if function is dict:
            return self.world.make(dict, self.entries(args, kwargs))
        if not kwargs:
            if function in (str, repr, format) or type(getattr(function, "__self__", None)) is str:
                return self.text(function, *args)
            if function is list and not args:
                return self.world.make(list, ())
            if function is map and len(args) > 1:
                return Mapped(args[0], Zipped(tuple(args[1:])))
            if function is functools.reduce and len(args) in (2, 3) and (terms := [*args[2:], *self.items(args[1])]):
                return functools.reduce(lambda a, b: self.call(args[0], (a, b), {}), terms)
            if function is type and len(args) == 1 and is_users_class(class_of(args[0])):
                return class_of(args[0])
            if numbers.is_math(function) and all(map(is_number, args)):
                return numbers.of_math(self.builder, name, [self.algebra.as_float(x) for x in args])  # type: ignore[arg-type]
            if function is sum and 0 < len(args) <= 2:
                return self._sum(args[0], args[1] if args[1:] else 0)
            if function is range and symbols:
                return self._counted(*args)
            if function is divmod and len(args) == 2:
                return self.operate(operator.floordiv, *args), self.operate(operator.mod, *args)
            if function is slice:
                return self._native(slice, args, {})
            if function is isinstance and len(args) == 2 and is_plain(args[1]):
                return self._is_instance(args[0], args[1])
            if function is getattr and len(args) == 2 and isinstance(args[1], str):
                return self.attribute(args[0], args[1])
            if len(args) == 1 and (found := self._of_one(function, args[0])) is not None:
                return found
        raise Unrollable(f"it calls {name}")

    def _of_one(self, function: Callable[..., object], x: object) -> object:
        if function is len and not isinstance(x, Described):
            return self.length(x)
        if function is reversed:
            return Reversed(x)
        if function in (list, tuple):
            return self.world.make(list, tuple(self.items(x))) if function is list else tuple(self.items(x))
        if function in (any, all) and not isinstance(x, Mapped):
            if isinstance(x, Symbol) and len(x.shape) == 1:
                return self._as_bool(self.truth(ragged.FUNCTIONS[function.__name__](self.algebra, x)))
            tests = [self._as_bool(self.truth(item)) for item in self.items(x)]
            join = functools.partial(self.operate, operator.or_ if function is any else operator.and_)
            return functools.reduce(join, [function is all, *tests])  # type: ignore[arg-type]
        if function is round and isinstance(x, Symbol):
            return numbers.whole(self.builder, self.algebra.scalar(x), "rint")
        if function is bool or (function in (float, int) and isinstance(x, Symbol)):
            return self._converted(function, x)
        return None

    def _converted(self, kind: object, x: object, silently: bool = False) -> object:
        if kind is bool:
            return self._as_bool(self.truth(x))
        assert isinstance(x, Symbol)
        if kind is int:
            return numbers.whole(self.builder, self.algebra.scalar(x))
        return Symbol(self.builder.copy(self.algebra.as_float(x, silently)), Form.PYTHON)

    def _better(self, largest: bool, best: Rated, other: Rated) -> Rated:
        test = self.truth(self.operate(operator.gt if largest else operator.lt, other[0], best[0]))
        if best[0] is best[1] and other[0] is other[1]:
            return (found := self.choose(test, lambda: other[0], lambda: best[0])), found
        return self.choose(test, lambda: other, lambda: best)  # type: ignore[return-value]

    def _sum(self, x: object, start: object) -> object:
        if isinstance(x, Symbol) and x.shape and x.dtype.itemsize == 8:
            return self.operate(operator.add, start, ragged.FUNCTIONS["sum"](self.algebra, x, 0))
        return functools.reduce(functools.partial(self.operate, operator.add), self.items(x), start)

    def _combined(self, maker: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        def kept(x: object) -> object:
            if isinstance(x, Symbol) and x.shape:
                return Symbol(self.builder.copy(x.ref), Form.ARRAY) if len(x.shape) == 1 else x
            return x if isinstance(x, (range, tuple, Counted)) else tuple(self.items(x))

        found = combined(maker, args, kwargs, kept, self.length)
        if found is None:
            raise Unrollable("it combines sequences whose lengths vary")
        return found

    def _counted(self, *args: object) -> Counted:
        start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
        b, (first, last, stride) = self.builder, map(self.algebra.indexer.integer, (start, stop, step))
        if (isinstance(stride, int) and not stride) or len(args) > 3:
            raise Unrollable("the step of a range is zero")
        size: int | Ref
        if isinstance(stride, int):
            span, size = b.index("subtract", *((last, first) if stride > 0 else (first, last))), abs(stride)
        else:
            b.check(b.test("less_equal", stride, 0), "the step of a range varies, and is not positive")
            span, size = b.index("subtract", last, first), stride
        length = b.index("maximum", b.index("add", b.index("floor_divide", b.index("subtract", span, 1), size), 1), 0)
        python = lambda n: n if isinstance(n, int) else Symbol(n, Form.PYTHON)
        return Counted(
            start if isinstance(start, Symbol) and start.form is Form.PYTHON else python(first),
            python(stride),
            python(length),
        )

    @staticmethod
    def _is_instance(x: object, kinds: object) -> bool:
        if isinstance(x, Symbol):
            python = next((kind for kind, dtype in PYTHON_DTYPES.items() if dtype == x.dtype), float)()
            models = {Form.ARRAY: [numpy.zeros(1)], Form.SCALAR: [x.dtype.type()], Form.PYTHON: [python]}
            answers = {isinstance(model, kinds) for model in models.get(x.form, [x.dtype.type(), python, 0])}  # type: ignore[arg-type]
            if len(answers) > 1:
                raise Unsettled("it asks for the type of a variable that is a Python number at first")
            return answers.pop()
        if isinstance(x, Closure | Method | Bound | Row | Counted | Described):
            raise Unrollable("it asks for the type of a function or an iterator")
        return issubclass(class_of(x), kinds) if container_kind(x) or is_made_instance(x) else isinstance(x, kinds)  # type: ignore[arg-type]
