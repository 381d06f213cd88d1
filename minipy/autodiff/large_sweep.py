"""The backward pass over bare arrays of which some are large, so that their steps run on all cores."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy

from minipy.array.storage import Storage
from minipy.array.types import AnyArray, Operand
from minipy.array.values import Stored, host, over
from minipy.autodiff.backward import LARGE_PASSES, _RawSweep, _used_up, sum_dtype
from minipy.autodiff.entries import Entry, Node, Place, Region
from minipy.autodiff.kinds import POINTWISE, REDUCTION
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.tape import Tape
from minipy.basics import layout
from minipy.dispatch import monitor
from minipy.dispatch.scope import current
from minipy.native import large

__all__: list[str] = []

_ndarray = numpy.ndarray
_LARGE = 1 << 15  # elements, from which the way through minipy's arrays is the quicker one
_SHORT = 8  # fewer terms than this NumPy adds one by one
_LEAST_PER_ENTRY = 500  # elements
_THREADED = POINTWISE | REDUCTION


def _lifted(x: object) -> Any:
    """Return a value that a rule only reads as one of minipy's, on which NumPy's operators are large calls."""
    raw = host(x)
    return over(raw, Storage(raw)) if type(raw) is _ndarray and raw.ndim else raw


def _is_large(entry: Entry) -> bool:
    operation, result = entry.operation, entry.result
    if type(result) is not Node or type(operation) is not Primitive or result.dtype.kind != "f":
        return False
    source = entry.steps[0].source
    if isinstance(source, list) or (result.size < _LARGE and math.prod(source.shape) < _LARGE):
        return False
    return bool(operation.kind & _THREADED)


class _LargeSweep(_RawSweep):
    """It gives the same numbers with and without the native library, which arrives at no fixed time."""

    def run(self, entries: Iterable[Entry]) -> None:
        super().run(self._others(entries))

    def _others(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Reverse the large pointwise calls and reductions, and yield the other entries in their turn."""
        calls = current().host_calls
        for entry in entries:
            if large.library.loaded is None or not _is_large(entry):
                yield entry
                continue
            result: Any = entry.result
            self._settle(result)
            if (g := self.shadows.pop(result, None)) is None:
                continue
            calls[entry.operation.backward_name] += 1
            for step in entry.steps:
                source: Any = step.source
                cotangent = host(step.rule(_lifted(g), *map(_lifted, step.saved), **entry.params or {}))
                self._deliver(source, cotangent)
                is_new = type(cotangent) is _ndarray and cotangent is not g and cotangent.base is None
                if is_new and self.shadows.get(source) is cotangent:
                    self.owned.add(source)

    def allocate(self, node: Node, value: Operand) -> Any:
        shadow = _ndarray(node.shape, node.dtype, None, 0, node.strides) if type(value) is _ndarray else None
        return shadow if shadow is not None and large.write(shadow, value) else super().allocate(node, value)

    def sum(self, g: AnyArray, axes: layout.Shape) -> Any:
        if g.size < _LARGE:
            return super().sum(g, axes)
        wide = sum_dtype(g.dtype, math.prod([g.shape[axis] for axis in axes]))
        total = large.call(numpy.ufunc.reduce, numpy.add, g, axis=axes, dtype=wide, keepdims=True)
        if total is None:
            total = _sum(g, axes, wide)
        return total.astype(g.dtype, copy=False)

    def _add(self, place: Place, g: AnyArray) -> None:
        if type(place) is not Region and g.size >= _LARGE and (shadow := self.shadows.get(place)) is not None:
            if place not in self.owned and (total := large.call(numpy.add, shadow, g)) is not None:
                self.shadows[place] = total
                self.owned.add(place)
                return
            if place in self.owned and large.update(numpy.add, shadow, g):
                return
        super()._add(place, g)


def _sum(g: AnyArray, axes: layout.Shape, dtype: numpy.dtype | None) -> Any:
    """Return `g.sum`, which is slow if the last axis is short, as of points in space. These add in the same order."""
    kept = [axis for axis in range(g.ndim) if axis not in axes]
    if dtype is None and g.flags.c_contiguous and kept:
        if axes == (g.ndim - 1,) and g.shape[-1] < _SHORT:
            return sum(g[..., k : k + 1] for k in range(g.shape[-1]))
        if g.ndim - 1 in kept and 1 < g.shape[-1] <= 2 * _SHORT and g.dtype.char in "fd":
            return numpy.expand_dims(numpy.einsum(g, list(range(g.ndim)), kept), axes)
    return g.sum(axis=axes, keepdims=True, dtype=dtype)


def suits(tape: Tape) -> bool:
    """Tell whether a tape is large on the whole. On many small entries, the plain pass is the quicker one."""
    return tape.work >= _LEAST_PER_ENTRY * len(tape.entries) and not monitor.monitors()


def sweep(
    tape: Tape, seeds: Sequence[tuple[Place, Operand]], variables: Sequence[Place], keep_tape: bool
) -> list[Stored | None] | None:
    """Do what `backward` does."""

    def run() -> list[Stored | None]:
        state = _LargeSweep()
        for place, seed in seeds:
            state._deliver(place, seed)
        state.run(reversed(tape.entries) if keep_tape else _used_up(tape))
        return [state.result(place) for place in variables]

    return large.reusing(run) if suits(tape) else None


LARGE_PASSES.append(sweep)
