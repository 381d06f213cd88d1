"""A routine's statements done one by one in NumPy, as the oracle of its C++."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy

from minipy.compiler.graph.formulas import ON_BOOLEANS
from minipy.compiler.graph.nodes import Const
from minipy.compiler.loops.routine.ir import (
    Assign,
    Buffer,
    Call,
    Check,
    Extent,
    If,
    Loop,
    Operand,
    Pop,
    Push,
    Ref,
    Stack,
    Statement,
    Swap,
    bounds,
)
from minipy.compiler.loops.routine.native import Memory, Stopped, run_call

_POINTS_PER_STATEMENT = 2000  # the cost of one with few points, in points


def _overflows(ufunc: numpy.ufunc) -> Callable[..., numpy.ndarray]:
    return lambda a, b: ufunc(a, b) != ufunc(a.astype(object), b.astype(object))


_OWN: dict[str, Callable[..., numpy.ndarray]] = {
    **dict.fromkeys(("cast", "detach", "take"), lambda x: x),
    **{f"{ufunc.__name__}_overflows": _overflows(ufunc) for ufunc in (numpy.add, numpy.subtract, numpy.multiply)},
    **{name: numpy.vectorize(getattr(math, name)) for name in ("erf", "erfc")},
    "expit": lambda x: 1 / (1 + numpy.exp(-x)),
    "wrap": lambda i, n: i + n * (i < 0),
    "outside": lambda i, n: (i < 0) | (i >= n),
    "nonfinite": lambda x: ~numpy.isfinite(x),
    "reaches": lambda x, y: (x == y) | (x != x),
}


class TooCostly(Exception):
    """The evaluation has done as much work as it was allowed."""


class _Spent(Exception):
    """The routine has begun as many trips as it was allowed."""


class Evaluation:
    """Runs on `memory` for at most `trips` trips of all loops together. What the routine leaves unset is NaN."""

    def __init__(self, memory: Memory, trips: int, points: int) -> None:
        self.memory, self.trips_left, self._points = memory, trips, points
        self._stacks: dict[Stack, list[numpy.ndarray]] = defaultdict(list)

    def run(self, statements: list[Statement]) -> None:
        """Do the statements, or raise `Stopped` or `TooCostly`."""
        try:
            with numpy.errstate(all="ignore"):
                self._block(statements)
        except _Spent:
            pass

    def _elements(self, buffer: Buffer) -> numpy.ndarray:
        if buffer not in self.memory:
            self.memory[buffer] = numpy.full(buffer.size, math.nan if buffer.dtype.kind in "fc" else 0, buffer.dtype)
        return self.memory[buffer]

    def _place(self, ref: Ref) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Return a buffer's elements in the dtype of a view, and the position of each of the view's points."""
        shape = [int(self._value(n.ref)) if isinstance(n, Extent) else n for n in ref.shape]
        self._points -= math.prod(shape) + _POINTS_PER_STATEMENT
        if self._points < 0:
            raise TooCostly
        steps = [*zip(numpy.indices(shape, sparse=True), ref.strides, strict=True)]
        steps += [(self._value(index), stride) for index, stride in ref.terms]
        size = ref.dtype.itemsize
        positions = sum((index * (stride // size) for index, stride in steps), numpy.array(ref.offset // size))
        return self._elements(ref.buffer).view(ref.dtype), positions

    def _value(self, x: Operand) -> numpy.ndarray:
        if isinstance(x, Const):
            return numpy.asarray(x.value)
        elements, positions = self._place(x)
        return numpy.asarray(elements[positions])

    def _store(self, ref: Ref, value: numpy.ndarray, mode: str = "") -> None:
        elements, positions = self._place(ref)
        value = numpy.asarray(value.real if ref.dtype.kind not in "bc" else value).astype(ref.dtype)
        value = numpy.broadcast_to(value, positions.shape).ravel()
        if mode:
            getattr(numpy, mode).at(elements, positions.ravel(), value)
        else:
            elements[positions.ravel()] = value

    def _assign(self, s: Assign) -> None:
        if s.op == "unset":
            return
        # With one axis at least, NumPy 1 does not promote by value.
        args = [numpy.atleast_1d(self._value(x)) for x in s.args]
        named = s.primitive is None or s.op in ON_BOOLEANS.values()
        value = (_OWN.get(s.op) or getattr(numpy, s.op) if named else s.primitive.function)(*args)  # type: ignore[union-attr]
        if s.op == "take":
            elements, positions = self._place(s.args[0])  # type: ignore[arg-type]
            last = numpy.zeros(positions.size, bool)
            last[positions.size - 1 - numpy.unique(positions.ravel()[::-1], return_index=True)[1]] = True
            value, elements[positions] = numpy.where(last.reshape(positions.shape), value, 0), 0
        self._store(s.target, value if s.target.shape else value[0], s.mode)

    def _block(self, statements: list[Statement]) -> None:
        for s in statements:
            match s:
                case Assign():
                    self._assign(s)
                case Check() if self._value(s.failed):
                    raise Stopped(s.reason)
                case Call():
                    results = [numpy.empty(bounds(x.shape), x.dtype) for x in s.results]
                    run_call(s, [*(self._value(x) for x in s.args if isinstance(x, Ref)), *results])
                    for ref, result in zip(s.results, results, strict=True):
                        self._store(ref, result)
                case Swap():
                    self.memory[s.first], self.memory[s.second] = self._elements(s.second), self._elements(s.first)
                case Push():
                    self._stacks[s.stack].append(self._value(s.source))
                case Pop():
                    self._store(s.target, self._stacks[s.push.stack].pop())
                case If():
                    self._block(s.then if self._value(s.condition) else s.otherwise)
                case Loop():
                    while self._value(s.again):
                        self.trips_left -= 1
                        if self.trips_left < 0:
                            raise _Spent
                        self._block(s.body)
