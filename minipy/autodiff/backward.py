"""The backward pass: a tape's entries in reverse, over one shadow for each tracked storage.

A shadow holds the cotangents of a storage's present contents, as d/dre + i d/dim, so that the same
strides that pick a view (`.real` and `.imag` included) pick its cotangent. The reverse of a read adds to
a region, and the reverse of a write takes a region out and zeroes it: both cost the region's size.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, Kwargs, Operand
from minipy.array.values import Array, Stored, Value, fresh, host, own, view_of
from minipy.autodiff import kinks
from minipy.autodiff.entries import Entry, Node, Place, Region, Step, Write, node_at
from minipy.autodiff.primitive import copy_of, fill, hold
from minipy.autodiff.tape import Tape, is_tracked
from minipy.autodiff.writes import Scatter, gather, last_writes, write, write_raw
from minipy.basics import layout
from minipy.basics.extension.structs import base_of, dtype_of, size_of
from minipy.dispatch import monitor
from minipy.dispatch.scope import current

__all__: list[str] = []

_ndarray, _float64 = numpy.ndarray, numpy.float64
_DOUBLE = numpy.dtype(float)
_MOST_TERMS = {"e": 1, "f": 1024, "F": 1024}  # that are added one by one in a narrow dtype
_CALL_COST = 4096  # elements that NumPy adds in the time of one step of the pass

LARGE_PASSES: list[Callable[..., list[Stored | None] | None]] = []
"""Each may take the place of `backward` over bare arrays, for a tape that saw large calls. None declines."""


def sum_dtype(dtype: numpy.dtype, terms: int) -> numpy.dtype | None:
    """Return the wider dtype that a running sum of so many terms needs, if any. A float16 one stalls at 2048."""
    return numpy.promote_types(dtype, _DOUBLE) if terms > _MOST_TERMS.get(dtype.char, terms) else None


class _Sweep:
    """One backward pass on minipy arrays, which engines run, and outer tapes and traces record."""

    __slots__ = ("owned", "raw", "shadows", "terms", "twins")

    raw: bool
    shadows: dict[Node, Any]
    owned: set[Node]
    twins: dict[Node, Node]

    def __init__(self) -> None:
        self.raw = False
        self.shadows = {}
        # The first cotangent to arrive is used as it is, and may be another node's too. Only these are ours.
        self.owned = set()
        # Once a narrow node has had many terms, the rest go to a twin in double precision, until it is read.
        self.terms: dict[Node, int] = {}
        self.twins = {}

    def convert(self, x: Operand) -> Any:
        return hold(x)

    def allocate(self, node: Node, value: Operand) -> Any:
        """Return a new array with the node's layout."""
        return fill.apply(value, shape=node.shape, dtype=node.dtype, strides=node.strides)

    def window(self, shadow: Array, where: layout.Geometry) -> Any:
        return view_of(shadow, where)

    def write(self, target: Array, value: Operand, index: Sequence[Stored] = (), accumulate: bool = False) -> None:
        write(target, value, index, accumulate, private=True)

    def constant(self, raw: numpy.ndarray) -> Any:
        return fresh(raw)

    def sum(self, g: AnyArray, axes: layout.Shape) -> Any:
        wide = sum_dtype(g.dtype, math.prod([g.shape[axis] for axis in axes]))
        if wide is None or not getattr(current().engine, "strided", True):  # MXNet's sums are compensated
            return g.sum(axis=axes, keepdims=True)
        return g.sum(axis=axes, keepdims=True, dtype=wide).astype(g.dtype)

    def run(self, entries: Iterable[Entry]) -> None:
        """Reverse each entry."""
        calls = current().host_calls
        entry: Entry
        for entry in entries:
            if isinstance(entry, Write):
                self._reverse_write(entry)
                continue
            result = entry.result
            if type(result) is Node:
                g = self._take(result)
                if g is not None and self.raw:
                    calls[entry.operation.backward_name] += 1
            else:
                g = self._take_each(result)
            if g is not None:
                for step in entry.steps:
                    self._reverse(step, g, entry.params)

    def _take(self, node: Node) -> Any:
        """Remove and return the cotangent of a call's result, in autograd's complex convention."""
        if self.twins:
            self._settle(node)
        g = self.shadows.pop(node, None)
        return g if node.dtype is _DOUBLE else _conjugate(g)

    def _take_each(self, nodes: Any) -> Any:
        parts = [node and self._take(node) for node in nodes] if isinstance(nodes, tuple) else []
        return tuple(parts) if any([part is not None for part in parts]) else None

    def _reverse(self, step: Step, g: AnyArray | tuple[AnyArray | None, ...], params: Kwargs | None) -> None:
        source: Any = step.source
        saved = step.saved
        if len(saved) == 1 and not params:  # the commonest, without a tuple of arguments
            cotangent = step.rule(g, host(saved[0]) if self.raw else saved[0])
        else:
            if self.raw and saved:
                saved = [host(x) for x in saved]
            cotangent = step.rule(g, *saved, **params) if params else step.rule(g, *saved)
        if isinstance(source, list):
            for place, member in zip(source, cotangent, strict=True):
                if place is not None:
                    self._deliver(place, member)
            return
        self._deliver(source, cotangent)
        # A large array that the rule has just made can be added to in place.
        is_new = self.raw and type(cotangent) is _ndarray and cotangent is not g and type(g) is not tuple
        if is_new and size_of(cotangent) > 512 and base_of(cotangent) is None and self.shadows.get(source) is cotangent:
            self.owned.add(source)

    def _deliver(self, place: Place, cotangent: Operand | Scatter | None) -> None:
        """Add what a rule returned, which is in autograd's complex convention."""
        if self.raw and _fits_as_it_is(cotangent, place):
            self.add(place, cotangent)  # type: ignore[arg-type]
        elif isinstance(cotangent, Scatter):
            values = self.convert(_conjugate(cotangent.values))
            if place.dtype.char in _MOST_TERMS:
                picks = math.prod(numpy.broadcast_shapes(*[i.shape for i in cotangent.index]))
                place, values = self._widened(place, values, picks)
            self._scatter(place, values, cotangent.index, accumulate=True)
        elif cotangent is not None:
            self.add(place, self.fit(_conjugate(self.convert(cotangent)), place))

    def fit(self, g: AnyArray, place: Place) -> Any:
        """Return `g` with the shape and dtype of `place`: the reverse of broadcasting and promotion."""
        shape = place.shape
        if g.dtype.kind == "c" and place.dtype.kind != "c":
            g = g.real
        if g.shape != shape:
            extra = max(g.ndim - len(shape), 0)
            wanted = (1,) * extra + shape[max(len(shape) - g.ndim, 0) :]
            axes = tuple([axis for axis, n in enumerate(wanted) if n == 1 and g.shape[axis] != 1])
            if axes:
                g = self.sum(g, axes)
            if extra:
                g = g.reshape(g.shape[extra:])
        if g.dtype != place.dtype:
            g = g.astype(place.dtype)
        return self.convert(g if g.shape == shape else numpy.broadcast_to(g, shape))

    def add(self, place: Place, g: AnyArray) -> None:
        """Add `g`, which has the right shape and dtype, to the cotangent of `place`."""
        if place.dtype is not _DOUBLE and place.dtype.char in _MOST_TERMS:
            place, g = self._widened(place, g, 1)
        self._add(place, g)

    def _widened(self, place: Place, g: AnyArray, terms: int) -> tuple[Place, Any]:
        """Count `terms` more for a narrow place, and return where to add `g`, and `g` in that dtype."""
        node = node_at(place)
        twin = self.twins.get(node)
        if twin is None:
            count = self.terms[node] = self.terms.get(node, 0) + terms
            wide = sum_dtype(node.dtype, count)
            # A twin costs the node's size, which a few small steps do not repay.
            if wide is None or count * max(g.size // max(terms, 1), _CALL_COST) < node.size:
                return place, g
            twin = self.twins[node] = copy.copy(node)
            twin.dtype, twin.strides = wide, tuple(s * wide.itemsize // node.dtype.itemsize for s in node.strides)
        ratio, dtype = twin.dtype.itemsize // node.dtype.itemsize, numpy.promote_types(place.dtype, _DOUBLE)
        g = self.convert(g.astype(dtype))
        if not isinstance(place, Region):
            return twin, g
        offset, shape, strides, _ = place.where
        return Region(twin, layout.Geometry(offset * ratio, shape, tuple(s * ratio for s in strides), dtype)), g

    def _settle(self, node: Node) -> None:
        """Bring what the node's twin has gathered, if it has one, into its own shadow."""
        twin = self.twins.pop(node, None)
        if twin is not None and twin in self.shadows:
            total = self.shadows.pop(twin) + self.shadows.get(node, 0)
            self.shadows[node] = self.convert(total.astype(node.dtype))
            self.owned -= {node, twin}
            self.terms[node] = 0

    def _add(self, place: Place, g: AnyArray) -> None:
        if type(place) is Region:
            return self._add_to_region(place, g)
        shadow = self.shadows.get(place)
        if shadow is None:
            self.shadows[place] = g
        elif self.raw and place in self.owned:
            shadow += g
        elif self.raw and type(shadow) is _float64:
            self.shadows[place] = shadow + g
        else:
            total = self.shadows[place] = self.convert(shadow + g)
            if total.ndim:
                self.owned.add(place)
            else:
                self.owned.discard(place)
        return None

    def _add_to_region(self, region: Region, g: AnyArray) -> None:
        node, (offset, shape, strides, dtype) = region.node, region.where
        if 0 in shape:
            return
        if self.raw and not shape and dtype is node.dtype and not offset % dtype.itemsize:
            shadow = self._writable(node)
            line = shadow if shadow.ndim == 1 else layout.in_memory_order(shadow).reshape(-1)
            line[offset // dtype.itemsize] += g
            return
        if 0 in strides:
            axes = tuple([axis for axis, n in enumerate(shape) if n > 1 and not strides[axis]])
            if axes:
                g = self.sum(g, axes)
                shape = g.shape
        if dtype == node.dtype and math.prod(shape) == node.size and layout.is_dense(shape, strides, dtype.itemsize):
            # A reshape or a transpose: undo it, which is far cheaper than adding into zeros.
            order = layout.axis_order(node.strides)
            g = g.transpose(layout.axis_order(strides)).reshape([node.shape[axis] for axis in order])
            self._add(node, self.convert(g.transpose(layout.inverse(order))))
        else:
            where = region.where if shape is region.shape else layout.Geometry(offset, shape, strides, dtype)
            self._scatter(Region(node, where), g, (), accumulate=True)

    def _scatter(self, place: Place, value: Operand, index: Sequence[Any], accumulate: bool) -> None:
        """Write to the shadow of `place`."""
        if type(place) is Node:
            return self.write(self._writable(place), value, index, accumulate)
        where = place.where
        if layout.may_repeat(where.shape, where.strides, where.dtype.itemsize):
            where, positions = layout.as_flat_index(where)
            index = [self.convert(self.constant(positions)[tuple(index) or ...])]
        return self.write(self.window(self._writable(place.node), where), value, index, accumulate)

    def _writable(self, node: Node) -> Any:
        """Return the node's shadow, in the node's layout and shared with nothing."""
        shadow = self.shadows.get(node)
        if shadow is None or node not in self.owned or shadow.strides != node.strides:
            shadow = self.shadows[node] = self.allocate(node, 0 if shadow is None else shadow)
            self.owned.add(node)
        return shadow

    def read(self, place: Place) -> Any:
        """Return the cotangent of `place`, which may be a view of its shadow, or None if it has none."""
        if self.twins:
            self._settle(node_at(place))
        if type(place) is Node:
            return self.shadows.get(place)
        return self.window(self._writable(place.node), place.where) if place.node in self.shadows else None

    def _reverse_write(self, entry: Write) -> None:
        target, source, accumulate = entry.result, entry.source, entry.accumulate
        node, index = node_at(target), [self.convert(i) for i in entry.index]
        g = self.read(target)
        if g is None:
            return
        # Before its first write a storage is a constant; a write to all of it hides what came before.
        finished = entry.first or (target is node and not index and not accumulate)
        if source is not None:
            if index:
                g = gather(g, *index)
                if not accumulate:
                    last = last_writes(*index, lengths=target.shape[: len(index)])
                    g = numpy.where(last.reshape(last.shape + (1,) * (g.ndim - last.ndim)), g, 0)
            elif not finished:
                if target is node:
                    self.owned.discard(node)
                else:
                    g = g.copy(order="K")
        if finished:
            del self.shadows[node]
            self.owned.discard(node)
        elif not accumulate:
            self._scatter(target, 0, index, accumulate=False)
        if source is not None:
            self.add(source, self.fit(self.convert(g), source))

    def result(self, place: Place) -> Any:
        """Return the final cotangent of `place` as a new array, in autograd's complex convention."""
        g = self.read(place)
        if g is None:
            return None
        if g.dtype.kind == "c":
            g = self.convert(numpy.conjugate(g))
        elif place in self.owned and g.ndim:
            self.owned.discard(place)
            return own(g) if self.raw else g
        return own(numpy.array(g)) if self.raw else copy_of(g)


class _RawSweep(_Sweep):
    """The same pass on bare NumPy arrays, for when nothing needs to see it."""

    __slots__ = ()

    def __init__(self) -> None:
        _Sweep.__init__(self)
        self.raw = True

    def convert(self, x: Operand) -> Any:
        return host(x) if isinstance(x, Value) or hasattr(x, "dtype") else numpy.asarray(x)

    def allocate(self, node: Node, value: Operand) -> Any:
        return fill.function(value, shape=node.shape, dtype=node.dtype, strides=node.strides)

    def window(self, shadow: Any, where: layout.Geometry) -> Any:
        return layout.window(shadow, where)

    def write(self, target: Any, value: Any, index: Sequence[Any] = (), accumulate: bool = False) -> None:
        write_raw(target, value, index, accumulate)

    def constant(self, raw: numpy.ndarray) -> Any:
        return raw

    def sum(self, g: AnyArray, axes: layout.Shape) -> Any:
        kept = [axis for axis in range(g.ndim) if axis not in axes]
        if g.size < 4096 or g.shape[-1] > 16 or not kept or g.dtype != float:
            return _Sweep.sum(self, g, axes)
        # With a short last axis, as of points in space, `sum` is several times slower than this.
        return numpy.expand_dims(numpy.einsum(g, list(range(g.ndim)), kept), axes)


def fitted(cotangent: Operand | Scatter, place: Place) -> Stored:
    """Return what a rule gave as an array with the shape and dtype of `place`."""
    if not isinstance(cotangent, Scatter):
        return _Sweep().fit(hold(cotangent), place)
    total = fill.apply(0, shape=place.shape, dtype=place.dtype, strides=None)
    write(total, hold(cotangent.values), [hold(i) for i in cotangent.index], accumulate=True, private=True)
    return total


def _fits_as_it_is(g: Any, place: Place) -> bool:
    """Tell whether `g` is real and raw, with the shape and dtype of `place`."""
    dtype = place.dtype
    if type(g) is _float64:
        return dtype is _DOUBLE and not place.shape
    is_real = dtype is _DOUBLE or dtype.kind == "f"
    return is_real and type(g) is _ndarray and dtype_of(g) is dtype and g.shape == place.shape


def _conjugate(g: AnyArray | None) -> Any:
    return numpy.conjugate(g) if g is not None and g.dtype.kind == "c" else g


def _used_up(tape: Tape) -> Iterable[Entry]:
    """Yield the entries backwards and drop them, so that saved values are freed as the pass goes."""
    tape.forget_index()
    entries = tape.entries
    while entries:
        yield entries.pop()


def backward(
    tape: Tape, seeds: Sequence[tuple[Place, Operand]], variables: Sequence[Place], keep_tape: bool = False
) -> list[Stored | None]:
    """Pull the cotangents `seeds` back through a closed tape. None marks a variable that none reached."""
    scope = current()
    raw = scope.engine is None and scope.observer is None and not tape.recorder.nested
    sweep = _RawSweep() if raw and not any(is_tracked(seed) for _, seed in seeds) else _Sweep()
    # Infinities in branches that were not taken are routine here, and `chain` keeps them out of results.
    with numpy.errstate(all="ignore"):
        if tape.work and sweep.raw:
            for other in LARGE_PASSES:
                if (found := other(tape, seeds, variables, keep_tape)) is not None:
                    return found
        for place, seed in seeds:
            sweep._deliver(place, seed)
        entries = reversed(tape.entries) if keep_tape else _used_up(tape)
        if tape.recorder.nested:
            entries = kinks.smoothed(tape.entries, entries, [place for place, _ in seeds], sweep.read, sweep._deliver)
        if monitor.monitors():
            monitor.follow(sweep.run, entries, deeper=1, backward=True)
        else:
            sweep.run(entries)
        return [sweep.result(place) for place in variables]
