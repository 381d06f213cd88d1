"""The CUDA of a nest whose points the threads share."""

import math
from collections.abc import Iterator, Sequence

from minipy.compiler.loops.card.sharing import collides, reduced_axes
from minipy.compiler.loops.routine.formulas import formula
from minipy.compiler.loops.routine.ir import Assign, bounds, points
from minipy.compiler.loops.routine.nests import assignment
from minipy.compiler.loops.routine.places import Places
from minipy.compiler.loops.routine.simplify import Nest, refs_of
from minipy.compiler.targets.render import type_name
from minipy.engines.cupy.launch import THREADS

_MOST_PARTS = 512  # partial results of a reduction, which are enough to give each block some
PARTIALS_BYTES = 16 * _MOST_PARTS
"""The memory that each reducing statement of a nest needs."""

_POINTS_PER_THREAD = 4
_SHORTEST_FOR_A_BLOCK = 64  # points of one result
_RESULTS_TO_FILL_A_CARD = 1024


class SharedNestText:
    """Neighbouring threads take neighbouring elements. A result of a reduction goes to a thread, a block or several."""

    def __init__(self, nest: Nest, places: Places) -> None:
        self.nest, self.places, self.lengths = nest, places, bounds(nest.shape)
        self.refs = [ref for side in refs_of(nest) for ref in side if ref.shape]
        self.totals = {s: f"r{k}" for k, s in enumerate(nest.members) if reduced_axes(s) and not collides(s)}
        axes = sorted((axis for axis, n in enumerate(nest.shape) if n != 1), key=self._weight)
        self.joined = [axis for axis in axes if any(axis in reduced_axes(s) for s in self.totals)]
        self.kept = [axis for axis in axes if axis not in self.joined]
        self.at = [f"i{axis}" if axis in axes else "0" for axis in range(len(nest.shape))]
        self.at_result = [f"i{axis}" if axis in self.kept else "0" for axis in range(len(nest.shape))]
        self.counter = "u32" if points(nest.shape) < 2**31 else "u64"  # whose division is far dearer
        self.along_memory = bool(axes) and axes[0] in self.joined

    def _weight(self, axis: int) -> int:
        return sum(abs(ref.strides[axis]) for ref in self.refs)

    def lines(self) -> Iterator[str]:
        """Yield the text of the nest."""
        results, length = (math.prod(self.lengths[axis] for axis in axes) for axes in (self.kept, self.joined))
        yield "{"
        yield f"const {self.counter} results = {self._count(self.kept)}, length = {self._count(self.joined)};"
        if length < _SHORTEST_FOR_A_BLOCK or (results >= _RESULTS_TO_FILL_A_CARD and not self.along_memory):
            yield from self._by_threads()
        else:
            parts = min(length // (THREADS * _POINTS_PER_THREAD), _MOST_PARTS // max(results, 1))
            yield from self._by_blocks(1 << max(parts, 1).bit_length() - 1)
        yield "}"

    def _count(self, axes: Sequence[int]) -> str:
        return " * ".join(self.places.length(self.nest.shape[axis]) for axis in axes) or "1"

    def _indices(self, number: str, axes: Sequence[int]) -> Iterator[str]:
        for axis in axes:
            n = f"{self.counter}({self.places.length(self.nest.shape[axis])})"
            yield f"const i64 i{axis} = {number}{'' if axis == axes[-1] else f' % {n}'};"
            number += f" / {n}"

    def _by_threads(self) -> Iterator[str]:
        first, step = f"blockIdx.x * {THREADS} + threadIdx.x", f"gridDim.x * {THREADS}"
        yield f"for ({self.counter} k = {first}; k < results; k += {step}) {{"
        yield from self._start("k")
        yield from self._points("0", "1")
        yield from map(self._store, self.totals)
        yield "}"

    def _by_blocks(self, parts: int) -> Iterator[str]:
        partials = {s: f"(({_wide(s)}*)(partials + {k * PARTIALS_BYTES}))" for k, s in enumerate(self.totals)}
        yield f"for ({self.counter} task = blockIdx.x; task < results * {parts}; task += gridDim.x) {{"
        yield from self._start(f"task / {parts}")
        yield from self._points(f"task % {parts} * {THREADS} + threadIdx.x", str(parts * THREADS))
        for s, name in self.totals.items():
            yield self._across_block(s)
            yield "if (!threadIdx.x) " + (f"{partials[s]}[task] = {name};" if parts > 1 else self._store(s))
        yield "}"
        if parts > 1:
            yield "minipy::barrier();"
            yield "for (u32 k = blockIdx.x; k < results; k += gridDim.x) {"
            yield from self._start("k")
            for s, name in self.totals.items():
                joined = f"{name} = {_join(s)}({name}, {partials[s]}[k * {parts} + p]);"
                yield f"for (u32 p = threadIdx.x; p < {parts}; p += {THREADS}) {joined}"
                yield self._across_block(s)
                yield f"if (!threadIdx.x) {self._store(s)}"
            yield "}"

    def _start(self, result: str) -> Iterator[str]:
        yield from self._indices(result, self.kept)
        for s, name in self.totals.items():
            # An extreme may count what is there any number of times.
            start = "0" if _join(s) == "join_add" else self.places.value(s.target, self.at_result)
            yield f"{_wide(s)} {name} = {_wide(s)}({start});"

    def _points(self, first: str, step: str) -> Iterator[str]:
        places = self.places
        yield f"for ({self.counter} j = {first}; j < length; j += {step}) {{" if self.joined else "{"
        yield from self._indices("j", self.joined)
        yield from map(places.declaration, places.in_registers.get(self.nest, ()))
        for s in self.nest.members:
            if s in self.totals:
                yield f"{self.totals[s]} = {_join(s)}({self.totals[s]}, {_wide(s)}({self._value(s)}));"
                if s.op == "take":
                    yield f"{places.element(s.args[0], self.at)} = 0;"  # type: ignore[arg-type]
            elif collides(s):
                yield f"add_at(&{places.element(s.target, self.at)}, {self._value(s)});"
            else:
                yield assignment(s, places, self.at)
        yield "}"

    def _value(self, s: Assign) -> str:
        text = formula(s.op, s.args)
        assert text is not None, s.op
        operands = [self.places.value(x, self.at) for x in s.args]
        return f"{type_name(s.target.dtype)}({text.format(*operands, T=type_name(s.args[-1].dtype))})"

    def _across_block(self, s: Assign) -> str:
        name, kind = self.totals[s], _wide(s)
        return f"{name} = minipy::across_block({name}, []({kind} a, {kind} b) {{ return {_join(s)}(a, b); }});"

    def _store(self, s: Assign) -> str:
        element, kind = self.places.element(s.target, self.at_result), type_name(s.target.dtype)
        return f"{element} = {_join(s)}({kind}({element}), {kind}({self.totals[s]}));"


def _wide(s: Assign) -> str:
    """Return the type in which a reduction runs. A long float32 sum would drift from NumPy's pairwise one."""
    return {"f": "f64", "c": "c128"}.get(s.target.dtype.kind) or type_name(s.target.dtype)


def _join(s: Assign) -> str:
    return "join_maximum" if s.target.dtype.kind == "b" and s.mode == "add" else f"join_{s.mode}"
