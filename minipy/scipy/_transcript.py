"""A callback's steps, taken down so that a compiled program can repeat them with other values in its closure.

The function itself cannot be called again: by then its variables are gone, or hold the values of the traced call.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.access import is_foreign, layout_of, storage_behind, whole
from minipy.array.storage import Storage
from minipy.array.types import Args, Function, Kwargs, Operand
from minipy.array.values import Array, Stored, geometry_of, host, own
from minipy.autodiff.host_call import INERT, map_nested, stored_in
from minipy.autodiff.primitive import Primitive, fill
from minipy.autodiff.writes import write_raw
from minipy.basics import layout
from minipy.dispatch.observer import CALLBACK_READERS, Observer, PureFunction


class OtherPath(Exception):
    """With these values the callback would take a branch that was not taken down."""


class _Made:
    """A view of allocation `number` of a transcript. `form` turns it into the scalar that it was, if it was one."""

    __slots__ = ("form", "number", "where")

    def __init__(self, number: int, x: Stored) -> None:
        self.number = number
        self.where = None if layout_of(x) is storage_behind(x).root else geometry_of(x)
        self.form = None if type(x) is Array else type(host(x))


class Given:
    """Value `number` of a `Closure`."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


class Closure:
    """The values from outside that a call of SciPy and its callbacks read, and why it cannot be repeated, if so."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.values: list[Stored] = []
        self.problem = ""
        self._numbers: dict[object, int] = {}

    def refer(self, x: Stored) -> Given:
        """Return what stands for `x` when the call is repeated."""
        number = self._numbers.setdefault((storage_behind(x), geometry_of(x), type(x)), len(self.values))
        if number == len(self.values):
            self.values.append(x)
        return Given(number)

    def release(self) -> None:
        """Let go of the traced call. A program keeps the transcripts, which lead here."""
        self.observer, self.values, self._numbers = Observer(), [], {}


class _Result(NamedTuple):
    """Where a step's result goes: the view `where` of a new allocation like `root`, or all of it."""

    number: int
    root: layout.Geometry
    where: layout.Geometry | None


class _Step(NamedTuple):
    """A call. `results` has a `_Result` for each array that it gives, and whatever else it must give again."""

    function: Function
    args: Sequence[object]
    kwargs: Kwargs
    results: list[object]
    is_nested: bool = False


def _leaves(x: object) -> list[Any]:
    return [leaf for item in x for leaf in _leaves(item)] if isinstance(x, (tuple, list)) else [x]


def _bytes(x: Operand) -> bytes:
    return numpy.asarray(x).tobytes()


def _write(target: numpy.ndarray, value: numpy.ndarray, *index: numpy.ndarray, accumulate: bool) -> None:
    write_raw(target, value, index, accumulate)


class Transcript(Observer):
    """One call of a callback. `path` tells apart the calls that took different branches."""

    follows_math = True

    def __init__(self, closure: Closure, arguments: Sequence[object]) -> None:
        self.path: list[object] = []
        self._closure = closure
        self._numbers: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()
        self._varying: set[int] = set()
        self._count = 0
        self._steps: list[_Step] = []
        self._arguments = [self._adopt(x, True) if isinstance(x, Stored) else None for x in arguments]
        self.path.append(tuple(x and x.root for x in self._arguments))
        self._returned: object = None

    def _adopt(self, x: Stored, varies: bool) -> _Result:
        storage = storage_behind(x)
        number = self._numbers[storage] = self._count
        self._count += 1
        if varies:
            self._varying.add(number)
        root, where = geometry_of(whole(x)), geometry_of(x)
        return _Result(number, root, None if where == root else where)

    def _refer(self, x: object) -> object:
        if not isinstance(x, Stored):
            return x.copy(order="K") if isinstance(x, numpy.ndarray) else x
        if storage_behind(x) in self._numbers:
            return _Made(self._numbers[storage_behind(x)], x)
        if is_foreign(x) and not self.varies(x):
            return self._refer(host(x))
        return self._closure.refer(x)

    def varies(self, x: Stored) -> bool:
        number = self._numbers.get(storage_behind(x))
        return self._closure.observer.varies(x) if number is None else number in self._varying

    def abandon(self, reason: str) -> None:
        self._closure.problem = self._closure.problem or reason

    def saw_exception(self) -> None:
        self.abandon("a call in a solver's callback raised an exception")

    def constant(self, x: Stored) -> None:
        root = storage_behind(x).root.copy(order="K")
        self._steps.append(_Step(root.copy, ("K",), {}, [self._adopt(whole(x), False)]))

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        args, varies = [self._refer(x) for x in operands], any(map(self.varies, stored_in(operands)))
        results = [self._adopt(x, varies) if isinstance(x, Stored) else x for x in _leaves(out)]
        self._steps.append(_Step(primitive.function, args, params, results))

    def write(self, target: Array, value: Operand, index: Sequence[Stored], accumulate: bool) -> None:
        if storage_behind(target) not in self._numbers:
            self._closure.observer.abandon("a solver's callback writes to an array that it did not make")
            return
        if any(map(self.varies, stored_in((value, index)))):
            self._varying.add(self._numbers[storage_behind(target)])
        args = [self._refer(x) for x in (target, value, *index)]
        self._steps.append(_Step(_write, args, {"accumulate": accumulate}, [None]))

    def peek(self, x: Stored) -> None:
        if not self.varies(x):
            return
        reference = self._refer(x)
        if x.dtype.kind in "fc":
            self.abandon("a solver's callback turns a value into a plain number, as `float` and `math` do")
        else:
            self.path.append(_bytes(host(x)))
            self._steps.append(_Step(_bytes, [reference], {}, self.path[-1:]))

    saw_text = peek

    def compiled(self, caller: str, *request: Any) -> tuple[PureFunction, list[Stored]] | None:  # type: ignore[override]
        if self._closure.problem:
            return None
        if isinstance(found := CALLBACK_READERS[0](*request), str):
            self.abandon(f"a callback of {caller} cannot be compiled, because {found}")
            return None
        return found

    def inside_host_call(self) -> Observer:
        return _Bystander(self)

    def host_call(
        self, function: Function, args: Args, kwargs: Kwargs, result: object, made: list[Stored], effects: object
    ) -> object:
        if effects is not None:
            self._closure.observer.abandon("a solver's callback draws random numbers or has other effects")
        if not any(map(self.varies, stored_in((args, kwargs)))):
            for x in made:
                self.constant(x)
            return None
        if type(result) is tuple or type(result) is float:  # a Python float would pass for a constant
            held = [
                own(numpy.float64(x)) if type(x) is float else x
                for x in (result if type(result) is tuple else [result])
            ]
            made = [*made, *(x for x in held if isinstance(x, Stored))]
            result = tuple(held) if type(result) is tuple else held[0]
        leaves = _leaves(result)
        args, kwargs = map_nested(self._refer, (args, kwargs))
        others = [x for x in leaves if not isinstance(x, Stored)]
        is_new = len({storage_behind(x) for x in made}) == len(leaves) - len(others)
        if not is_new or any(type(x) not in INERT or isinstance(x, (float, complex)) for x in others):
            self.abandon(f"a solver's callback calls {getattr(function, '__name__', 'a function')} on the host")
            others = []
        self.path += others
        results = [self._adopt(x, True) if isinstance(x, Stored) else x for x in leaves]
        self._steps.append(_Step(function, args, kwargs, results, is_nested=True))
        return result

    def finish(self, returned: object) -> None:
        """Note what the callback returned."""
        self._returned = map_nested(self._refer, returned)
        map_nested(self._check, self._returned)

    def _check(self, x: object) -> None:
        if not isinstance(x, (_Made, Given, numpy.ndarray, numpy.generic)):
            self.abandon(f"a solver's callback returns a {type(x).__name__}")

    def repeat(self, given: Sequence[object], arguments: Sequence[object]) -> object:
        """Return what the callback would, with `given` as its closure; or raise `OtherPath`."""
        roots: list[Any] = [None] * self._count

        def value(x: object) -> object:
            if type(x) is _Made:
                data = roots[x.number] if x.where is None else layout.window(roots[x.number], x.where)
                return data if x.form is None else x.form(data[()])
            return given[x.number] if type(x) is Given else x

        for result, argument in zip(self._arguments, arguments, strict=True):
            if result is not None:
                roots[result.number] = _allocated(numpy.array(argument), result, ())
        for function, args, kwargs, results, is_nested in self._steps:
            if is_nested:
                args, kwargs = map_nested(value, (args, kwargs))
                operands = _leaves((args, list(kwargs.values())))
            else:
                args = operands = [value(x) for x in args]
            found = _leaves(function(*args, **kwargs))
            if len(found) != len(results):
                raise OtherPath
            for x, expected in zip(found, results, strict=True):
                if type(expected) is _Result:
                    roots[expected.number] = _allocated(numpy.asarray(x), expected, operands)
                elif type(x) is not type(expected) or x != expected:
                    raise OtherPath
        return map_nested(lambda x: x.copy() if isinstance(x, numpy.ndarray) else x, map_nested(value, self._returned))


def _allocated(x: numpy.ndarray, result: _Result, operands: Sequence[object]) -> numpy.ndarray:
    """Return an allocation of its own with the layout that was taken down, since views go by that."""
    root, where = result.root, result.where or result.root
    if x.shape != where.shape or x.dtype != where.dtype:
        raise OtherPath
    if where is root and x.strides == root.strides and x.base is None and id(x) not in map(id, operands):
        return x
    data = fill.function(None, shape=root.shape, dtype=root.dtype, strides=root.strides)
    layout.window(data, where)[...] = x
    return data


class _Bystander(Observer):
    """Listens during a host call, which a transcript repeats as a whole."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def _notice(self, *values: object) -> None:
        if any(map(self._transcript.varies, stored_in(values))):
            self._transcript._closure.observer.abandon("a callback uses a traced array that is not its argument")

    call: Callable[..., None] = _notice
    write = peek = host_call = call
