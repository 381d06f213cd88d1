"""Reading calls. A user's function is read in turn; of the libraries', only those known to be pure are called."""

import abc
import ast
import copy
import functools
import inspect
import itertools
import operator
import types
from collections.abc import Callable, Sequence

import numpy

from minipy import math as our_math
from minipy.array.values import Array, ScalarType
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading import sparse
from minipy.compiler.loops.reading.copies import copied
from minipy.compiler.loops.reading.derivatives import TRANSFORMS, Derivative, derivative_of, differentiate
from minipy.compiler.loops.reading.draws import Draws, generator_of
from minipy.compiler.loops.reading.expressions import OPERATORS, Closure, Expressions
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.merging import leaves
from minipy.compiler.loops.reading.objects import Method, is_plain
from minipy.compiler.loops.reading.sequences import (
    COMBINERS,
    Counted,
    Described,
    DictView,
    Enumerated,
    Reversed,
    Zipped,
    combined,
)
from minipy.compiler.loops.reading.tables import TAKE_AN_ARRAY
from minipy.compiler.loops.reading.world import Scope, container_kind
from minipy.compiler.loops.routine.ir import Ref, Unrollable, Unsettled, is_static
from minipy.compiler.loops.symbolic import numbers, ragged
from minipy.compiler.loops.symbolic.algebra import symbols_in
from minipy.compiler.loops.symbolic.symbols import PYTHON_DTYPES, Form, Symbol, is_number
from minipy.compiler.loops.syntax.comprehensions import Comprehension, Use, can_be_function
from minipy.compiler.loops.syntax.liveness import analysis, parameters
from minipy.compiler.loops.syntax.source import Definition, is_users, source_of
from minipy.numpy._routing import conversions
from minipy.numpy._routing.ufuncs import Ufunc, lift_ufunc

_PURE_MODULES = ("numpy", "minipy.numpy", "minipy.scipy", "minipy.ops", "minipy.nn.layers")
_IMPURE = frozenset(
    """load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt tofile dump dumps seterr
    geterr seterrcall set_printoptions printoptions errstate shares_memory may_share_memory resize setflags setfield
    set_policy show_op_stat record_op_stat array2string array_repr array_str info frombuffer as_strided rvs
    tolist tobytes byteswap view""".split()
)
_POINTWISE = frozenset({"where", "clip", "conj", "conjugate", "sigmoid", "real", "imag"})
_OPERATORS = frozenset(OPERATORS.values())
_MOST_APART = 8  # items of a comprehension that are read one by one, when a loop could do it


def _is_pure(function: object) -> bool:
    """Tell whether a library's function does nothing but compute on arrays."""
    owner = function.__self__ if isinstance(function, types.MethodType) else function
    if isinstance(owner, (Ufunc, numpy.ufunc, ScalarType)) or (
        isinstance(owner, type) and issubclass(owner, numpy.number)
    ):
        return True
    module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
    if name in ("stop_gradient", "dtype", "finfo", "iinfo"):
        return module.startswith(("minipy", "numpy"))
    ours = f"{module}.".startswith(tuple(f"{package}." for package in _PURE_MODULES))
    return ours and "random" not in module and name not in _IMPURE and not isinstance(function, type)


class Calls(Expressions):
    """The part of the reader that calls."""

    @functools.cached_property
    def draws(self) -> Draws:
        return Draws(self)

    @abc.abstractmethod
    def enter(self, scope: Scope, arguments: dict[str, object]) -> object:
        """Return what a function's body gives."""

    @abc.abstractmethod
    def folded(self, node: Comprehension, use: Use, iterable: object, callee: object) -> object:
        """Return what a comprehension gives as a loop."""

    @abc.abstractmethod
    def tabulated(self, node: ast.ListComp, iterable: object, count: int, summed: bool) -> Symbol | None:
        """Return the items of a comprehension as an array that a loop fills, or None if they must stay apart."""

    def _list_for(self, function: object, node: ast.ListComp) -> object:
        """Return a comprehension as the first argument of a function."""
        head, found = node.generators[0], None
        iterable = self.evaluate(head.iter)
        takes_an_array = function is sum or any(function is taker for taker in TAKE_AN_ARRAY)
        is_plain_map = len(node.generators) == 1 and not head.ifs and can_be_function(node)
        if takes_an_array and is_plain_map and isinstance(count := self.length(iterable), int) and count > _MOST_APART:
            found = self.tabulated(node, iterable, count, function is sum)
        if found is not None:
            return found
        return self.world.make(list, tuple(self.comprehended(node, lambda: self.evaluate(node.elt), iterable)))

    def called(self, node: ast.Call) -> object:
        function, first = self.evaluate(node.func), node.args[0] if node.args else None
        if isinstance(first, ast.GeneratorExp) and function in (sum, min, max, any, all, list, tuple):
            iterable = self.evaluate(first.generators[0].iter)
            count = self.length(iterable)
            is_long = not isinstance(count, int) or count > _MOST_APART or any(part.ifs for part in first.generators)
            if function in (sum, min, max) and is_long and not node.args[1:] + node.keywords and can_be_function(first):
                return self.folded(first, Use.SUM if function is sum else Use.EXTREME, iterable, function)
            before, writes = dict(self.world.values), len(self.algebra.aliases.writes)
            old = set(self.world.made)
            args = [
                tuple(self.comprehended(first, lambda: self.evaluate(first.elt), iterable)),
                *self.spread(node.args[1:]),
            ]
            if function in (any, all) and (
                len(self.algebra.aliases.writes) > writes
                or any(
                    before.get(slot) is not x and (slot.holder in old or slot.holder not in self.world.made)
                    for slot, x in self.world.values.items()
                )
            ):
                raise Unrollable("the items of `any` or `all`, which may stop early, have effects")
        elif isinstance(first, ast.ListComp):
            args = [self._list_for(function, first), *self.spread(node.args[1:])]
        else:
            args = list(self.spread(node.args))
        kwargs: dict[str, object] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is None and container_kind(value) is not dict:
                raise Unrollable("it unpacks keywords from something other than a dict")
            pairs = [(keyword.arg, value)] if keyword.arg else self.world.contents(value).items()  # type: ignore[union-attr]
            for name, member in pairs:
                if kwargs.setdefault(name, member := self.world.inputs.imported(member)) is not member:  # type: ignore[arg-type]
                    raise Unrollable("it passes a keyword twice")
        return self.call(function, args, kwargs)

    def call(self, function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        imported = self.world.inputs.imported
        if isinstance(function, Closure):
            outer = function.scope
            scope = Scope(
                analysis(function.node).locals, analysis(function.node), outer.code, outer.globals, parent=outer
            )
            return self.enter(scope, self._bound(function.node, args, kwargs, function.defaults))
        if isinstance(function, types.FunctionType) and (is_users(function) or hasattr(function, "_readable")):
            return self._users(function, args, kwargs)
        if type(function) in (types.FunctionType, type(our_math.sqrt)) and function in our_math.ORIGINALS:
            return self._math(our_math.ORIGINALS[function], args, kwargs)
        if isinstance(function, types.FunctionType) and function.__module__ == conversions.__name__:
            return self._kept(function.__name__.removeprefix("kept_"), args)
        if isinstance(function, Method):
            return self._method(*function, args, kwargs)
        if (drawing := generator_of(function)) is not None:
            return self.draws.draw(*drawing, args, kwargs)
        if (derivative := derivative_of(function)) is not None:
            return differentiate(self, derivative, args, kwargs)
        if any(function is transform for transform in TRANSFORMS):
            return self._native(Derivative, (function, *args), kwargs)
        if type(function) is functools.partial:
            keywords = {name: imported(x) for name, x in function.keywords.items()}
            return self.call(function.func, (*map(imported, function.args), *args), keywords | kwargs)
        if (inner := inspect.getattr_static(function, "_inlined", None)) is not None:
            return self.call(inner, args, kwargs)
        if any(function is maker for maker in COMBINERS):
            return self._combined(function, args, kwargs)
        if (function is copy.copy or function is copy.deepcopy) and len(args) == 1 and not kwargs:
            return copied(self, args[0], {} if function is copy.deepcopy else None)
        if _is_pure(function):
            return self._library(function, args, kwargs)  # type: ignore[arg-type]
        if isinstance(function, types.MethodType):
            return self.call(function.__func__, (function.__self__, *args), kwargs)
        if isinstance(function, type) and str(getattr(function.__new__, "__module__", "")).startswith("namedtuple_"):
            return self._native(function, args, kwargs)
        if isinstance(function, (types.BuiltinFunctionType, type)):
            return self._builtin(function, args, kwargs)
        if isinstance(method := type(function).__call__, types.FunctionType) and is_users(method):
            return self._users(method, (function, *args), kwargs)
        raise Unrollable(f"it calls {getattr(function, '__name__', type(function).__name__)}")

    @staticmethod
    def _native(function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise Unrollable(f"{function.__name__} raises {type(error).__name__}") from None

    # Users' functions

    def _users(self, function: types.FunctionType, args: Sequence[object], kwargs: dict[str, object]) -> object:
        code = function.__code__
        source = source_of(code)
        if source is None:
            raise Unrollable(f"it calls {code.co_qualname}, which is a generator, or whose source cannot be found")
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        scope = Scope(analysis(source.node).locals, analysis(source.node), code, function.__globals__, cells)
        return self.enter(scope, self._bound(source.node, args, kwargs, defaults | (function.__kwdefaults__ or {})))

    def _bound(
        self, node: Definition, args: Sequence[object], kwargs: dict[str, object], defaults: dict[str, object]
    ) -> dict[str, object]:
        given, Parameter = node.args, inspect.Parameter
        kinds = [
            *[Parameter.POSITIONAL_ONLY] * len(given.posonlyargs),
            *[Parameter.POSITIONAL_OR_KEYWORD] * len(given.args),
            *[Parameter.VAR_POSITIONAL] * bool(given.vararg),
            *[Parameter.KEYWORD_ONLY] * len(given.kwonlyargs),
            *[Parameter.VAR_KEYWORD] * bool(given.kwarg),
        ]
        pairs = zip(parameters(node), kinds, strict=True)
        signature = inspect.Signature(
            [Parameter(name, kind, default=defaults.get(name, Parameter.empty)) for name, kind in pairs]
        )
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unrollable(f"a call has the wrong arguments: {error}") from None
        bound.apply_defaults()
        found = {name: self.world.inputs.imported(x) for name, x in bound.arguments.items()}
        return found | ({given.kwarg.arg: self.world.make(dict, found[given.kwarg.arg])} if given.kwarg else {})

    # NumPy

    def _library(self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        args, kwargs = (
            [self.world.resolved(x) for x in args],
            {name: self.world.resolved(x) for name, x in kwargs.items()},
        )
        for x in leaves([*args, *kwargs.values()]):
            if not (isinstance(x, Symbol) or is_plain(x)):
                raise Unrollable(f"it passes a {type(x).__name__} to {getattr(function, '__name__', 'NumPy')}")
        name, symbols = getattr(function, "__name__", ""), symbols_in((args, kwargs))
        if isinstance(function, numpy.ufunc) and not isinstance(function, Ufunc) and symbols:
            function = lift_ufunc(function)
        elementwise = (
            function.signature is None and function.nout == 1 and len(args) == function.nin
            if isinstance(function, Ufunc)
            else (
                name in _POINTWISE
                and len(args) == (3 if name in ("where", "clip") else 1)
                and name not in ("real", "imag")
            )
        )
        if symbols and elementwise and not kwargs:
            return self.algebra.call(function, list(map(self.algebra.array, args)), {}, pointwise=True)
        if (
            name in ("where", "nonzero", "flatnonzero")
            and len(args) == 1
            and not kwargs
            and isinstance(args[0], Symbol)
        ):
            return ragged.nonzero(self.algebra, args[0], flat=name == "flatnonzero")
        makes = name in ragged.MAKERS and any(not x.shape for x in symbols)
        if makes or not all(is_static(x.shape) for x in symbols):
            try:
                return (ragged.MAKERS if makes else ragged.FUNCTIONS)[name](self.algebra, *args, **kwargs)
            except (KeyError, TypeError, AttributeError, ValueError):
                raise Unrollable(f"{name} takes an array whose length follows the loop") from None
        result = self.algebra.call(function, args, kwargs)
        if not all(isinstance(x, Symbol) or is_plain(x) for x in leaves(result)):
            raise Unrollable(f"a function gives a {type(result).__name__}")
        return self.world.adopted(result)

    def _method(self, owner: object, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if sparse.is_matrix(owner) and len(args) == 1 and not kwargs:
            return self.operate(operator.matmul, owner, *args)
        if isinstance(owner, Symbol):
            if name == "item" and not args and set(owner.shape) <= {1}:
                x = Symbol(self.builder.copy(owner.ref._replace(shape=(), strides=())), Form.SCALAR)
                return self._converted({"b": bool, "f": float}.get(x.dtype.kind, int), x, silently=True)
            if name in _IMPURE or owner.form is Form.PYTHON:
                raise Unrollable(f"it calls the method {name}")

            def method(x: Array, /, *args: object, **kwargs: object) -> object:
                return getattr(x, name)(*args, **kwargs)

            method.__name__ = name
            return self._library(method, (owner, *args), kwargs)
        if kwargs:
            raise Unrollable(f"it calls the method {name} with keywords")
        if container_kind(owner) is dict:
            contents = self.world.contents(owner)
            if name in ("keys", "values", "items") or (name == "get" and args and is_plain(args[0])):
                found = self._native(getattr(contents, name), args, {})
                if name == "get":
                    return self.world.inputs.imported(found)
                view = DictView(found)  # type: ignore[arg-type]
                view.source = owner, name
                return view
        elif name in ("append", "extend") and len(args) == 1:
            for item in args if name == "append" else self.items(args[0]):
                if isinstance(owner, (list, Growing)) and id(owner) not in self.world.made:
                    self.piles.append(owner, item)
                else:
                    self.change(owner, (*self.world.contents(owner), item))
            return None
        if name == "copy" and not args:
            return self.world.make(container_kind(owner) or list, self.world.contents(owner))
        raise Unrollable(f"it calls the method {name} of a list or a dict")

    # Python's own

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
        if not kwargs:
            if numbers.is_math(function) and all(map(is_number, args)):
                return numbers.of_math(self.builder, name, [self.algebra.as_float(x) for x in args])  # type: ignore[arg-type]
            if function in (min, max) and args:
                candidates = self.items(args[0]) if len(args) == 1 else args
                if candidates:
                    return functools.reduce(functools.partial(self._better, function is max), candidates)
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

    def _math(self, original: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Return a call of `minipy.math`, which is one of `math` wherever no gradient can reach it."""
        name, given = original.__name__, [x for x in args if is_number(x)]
        if kwargs or len(given) < len(args) or not any(isinstance(x, Symbol) for x in args):
            return self._builtin(original, args, kwargs)
        if name in ("floor", "ceil", "trunc", "isnan", "isinf", "isfinite"):
            return numbers.of_math(self.builder, name, [self.algebra.as_float(x, silently=True) for x in given])
        if not self.algebra.math_keeps_gradient(given):
            return self._builtin(original, args, kwargs)
        if name == "log" and len(args) == 2:
            return self.operate(operator.truediv, *(self._math(original, [x], {}) for x in args))
        if name not in our_math.FORMULAS or not our_math.takes(original, len(args)):
            raise Unrollable(f"it calls math.{name}")
        return self.algebra.of_math(our_math.FORMULAS[name], given)

    def _kept(self, name: str, args: Sequence[object]) -> object:
        """Return a conversion in an adopted package, which keeps a gradient as `minipy.math` does."""
        x = args[0] if len(args) == 1 else None
        if isinstance(x, Symbol) and x.dtype.kind in "fc" and self.algebra.math_keeps_gradient([x]):
            if name not in ("float", "item") or x.dtype.kind == "c":
                raise Unrollable(f"it calls {name} on a value with a gradient")
            number = self._method(x, "sum", (), {}) if name == "item" and set(x.shape) == {1} else x
            return self.algebra.of_math(lift_ufunc(numpy.positive), [number])  # type: ignore[list-item]
        if name in ("float", "complex"):
            return self._builtin(float if name == "float" else complex, args, {})
        return self.call(self.attribute(args[0], name), args[1:], {})

    def _of_one(self, function: Callable[..., object], x: object) -> object:
        if function is len and not isinstance(x, Described):
            return self.length(x)
        if function is reversed:
            return Reversed(x)
        if function in (list, tuple):
            return self.world.make(list, tuple(self.items(x))) if function is list else tuple(self.items(x))
        if function in (any, all):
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

    def _better(self, largest: bool, best: object, other: object) -> object:
        test = self.truth(self.operate(operator.gt if largest else operator.lt, other, best))
        return self.choose(test, lambda: other, lambda: best)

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
        kind = container_kind(x)
        if isinstance(x, Closure | Method | Counted | Described):
            raise Unrollable("it asks for the type of a function or an iterator")
        return isinstance(kind() if kind else x, kinds)  # type: ignore[arg-type]
