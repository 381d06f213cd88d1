"""`x[key]` where the key, or the length of `x`, may follow the loop."""

import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy

from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.basics import layout
from minipy.compiler.graph.nodes import BOOL
from minipy.compiler.loops.routine.builder import Builder, Integer, integer, permuted, shape_of
from minipy.compiler.loops.routine.ir import (
    INT,
    Call,
    Extent,
    Length,
    Operand,
    Ref,
    Unrollable,
    bounds,
    is_static,
    points,
)
from minipy.compiler.loops.symbolic.numbers import combined
from minipy.compiler.loops.symbolic.symbols import Form, Symbol

OVERHANGING = "a slice of fixed width passes an end of its array"
"""After this, the loop is read again with such slices cut to fit, which makes their lengths vary."""


def _true_positions(mask: numpy.ndarray) -> tuple[numpy.ndarray, numpy.int64]:
    found = numpy.flatnonzero(mask)
    return numpy.pad(found, (0, mask.size - len(found))), numpy.int64(len(found))


_TRUE_POSITIONS = Primitive("true_positions", OPAQUE, _true_positions)


class Selection(NamedTuple):
    """What a key picks. With an `order` it is a copy: `ref` gathers, and NumPy has its axes in that order."""

    ref: Ref
    is_element: bool = False
    order: Sequence[int] | None = None


def _is_array(item: object) -> TypeGuard[Symbol]:
    return type(item) is Symbol and item.form is Form.ARRAY and bool(item.shape)


class Indexer:
    """With `cut`, slices such as `x[i : i + 3]` may be shorter at the ends."""

    def __init__(self, builder: Builder, cut: bool) -> None:
        self._b, self._cut = builder, cut

    def integer(self, x: object) -> Integer:
        """Return what `operator.index` would."""
        if isinstance(x, Symbol):
            if x.shape or x.dtype.kind not in "iu":
                raise Unrollable("an index is no integer")
            return x.ref if x.dtype == INT and x.form is not Form.ARRAY else self._b.copy(x.ref, INT)
        if not isinstance(x, (int, numpy.integer)) or type(x) is bool:
            raise Unrollable(f"an index is a {type(x).__name__}")
        return operator.index(x)

    def _slice(self, item: slice, n: Length) -> tuple[Integer, Length, int]:
        """Return the start, the length and the step of a slice."""
        b, step = self._b, 1 if item.step is None else self.integer(item.step)
        if not isinstance(step, int) or not step:
            raise Unrollable("the step of a slice is zero or follows the loop")
        start, stop = (None if x is None else self.integer(x) for x in (item.start, item.stop))
        if isinstance(n, int) and not isinstance(start, Ref) and not isinstance(stop, Ref):
            picked = range(n)[start:stop:step]
            return picked.start * bool(picked), len(picked), step
        if start is None and stop is None and abs(step) == 1:
            return 0 if step > 0 else b.index("subtract", n, 1), n, step
        if isinstance(start, Ref) and isinstance(stop, Ref) and step > 0 and not self._cut:
            width = combined(operator.sub, item.stop, item.start)
            if width is not None and not width.terms and width.constant > 0:
                b.check(b.test("less", start, 0), OVERHANGING)
                b.check(b.test("greater", stop, n), OVERHANGING)
                return start, -(-width.constant // step), step
        ends = (0, b.index("add", n, 0)) if step > 0 else (-1, b.index("subtract", n, 1))

        def clamped(x: Integer | None, default: Integer) -> Integer:
            return (
                default
                if x is None
                else b.index("minimum", b.index("maximum", b.index("wrap", x, n), ends[0]), ends[1])
            )

        first, last = clamped(start, ends[step < 0]), clamped(stop, ends[step > 0])
        span = b.index("subtract", *((last, first) if step > 0 else (first, last)))
        length = b.index("maximum", b.index("floor_divide", b.index("add", span, abs(step) - 1), abs(step)), 0)
        return first, length if isinstance(length, int) else Extent(length, -(-points((n,)) // abs(step))), step

    def _view(self, x: Ref, items: Sequence[object]) -> Ref:
        """Return the view that integers, slices and None pick, one for each axis or new axis."""
        offset, terms = x.offset, list(x.terms)
        shape: list[Length] = []
        strides: list[int] = []
        axes = zip(x.shape, x.strides, strict=True)
        for item in items:
            n, stride = (1, 0) if item is None else next(axes)
            if item is None or isinstance(item, slice):
                start, length, step = self._slice(item or slice(None), n)
                shape.append(length)
                strides.append(stride * step)
            else:
                start = self._b.position(integer(self.integer(item)), n)
            if isinstance(start, int):
                offset += start * stride
            elif stride:
                terms.append((start, stride))
        return Ref(x.buffer, offset, tuple(shape), tuple(strides), x.dtype, tuple(terms))

    def flat_positions(self, mask: Ref) -> Ref:
        """Return `flatnonzero(mask)`."""
        b = self._b
        if not is_static(mask.shape) or not points(mask.shape):
            raise Unrollable("the length of a mask follows the loop")
        flat, count = b.new((points(mask.shape),), INT), b.new((), INT)
        b.emit(Call(_TRUE_POSITIONS, (b.copy(mask, order=range(len(mask.shape))),), {}, (flat, count), several=True))
        return flat._replace(shape=(Extent(count, points(mask.shape)),))

    def positions(self, mask: Ref) -> list[Operand]:
        """Return `mask.nonzero()`."""
        b, rest, found = self._b, self.flat_positions(mask), []
        for n in mask.shape[:0:-1]:
            found.append(b.map("remainder", (rest, integer(n)), INT))
            rest = b.map("floor_divide", (rest, integer(n)), INT)
        return [rest, *found[::-1]]

    def _masked(self, x: Ref, mask: Ref) -> Ref | None:
        """Return `x[mask]` if the mask covers axes that lie evenly in memory, so that one index in range serves."""
        count = len(mask.shape)
        if x.shape[:count] != mask.shape or not is_static(mask.shape):
            return None
        step = x.strides[count - 1]
        if x.strides[:count] != layout.dense_strides(bounds(mask.shape), step):
            return None
        flat, rest = self.flat_positions(mask), x.shape[count:]
        index = flat._replace(shape=flat.shape + rest, strides=flat.strides + (0,) * len(rest))
        return x._replace(shape=index.shape, strides=(0, *x.strides[count:]), terms=(*x.terms, (index, step)))

    def select(self, x: Ref, key: object) -> Selection:
        """Return what `x[key]` names. Lists in the key have become arrays."""
        if _is_array(key) and key.dtype == BOOL and (masked := self._masked(x, key.ref)):
            return Selection(masked, order=range(len(masked.shape)))
        items = list(key) if isinstance(key, tuple) else [key]
        widths = [
            len(i.shape) if _is_array(i) and i.dtype == BOOL else int(i is not None and i is not ...) for i in items
        ]
        spare, dots = len(x.shape) - sum(widths), [k for k, item in enumerate(items) if item is ...]
        if spare < 0 or len(dots) > 1:
            raise Unrollable("an array has too many indices")
        gathers = any(map(_is_array, items))
        basic: list[object] = []
        axes: list[int] = []
        places: list[int] = []
        indices: list[Operand] = []
        for place, item in enumerate(items if dots else [*items, ...]):
            if item is ...:
                basic += [slice(None)] * spare
            elif not gathers or item is None or isinstance(item, slice):
                basic.append(item)
            else:
                found = self._indices(item, x.shape[sum(i is not None for i in basic) :])
                axes += range(len(basic), len(basic) + len(found))
                basic += [slice(None)] * len(found)
                indices += found
                places.append(place)
        view = self._view(x, basic)
        if not gathers:
            return Selection(view, is_element=not view.shape and not dots)
        others = [axis for axis in range(len(basic)) if axis not in axes]
        picked = self._b.picked(permuted(view, axes + others), indices)
        lead = max(len(shape_of(index)) for index in indices)
        before = axes[0] if places[-1] - places[0] == len(places) - 1 else 0
        rest = range(lead, len(picked.shape))
        return Selection(picked, order=[*rest[:before], *range(lead), *rest[before:]])

    def _indices(self, item: object, lengths: Sequence[Length]) -> list[Operand]:
        if not isinstance(item, Symbol) or not item.shape:
            return [integer(self.integer(item))]
        if item.dtype.kind in "iu":
            return [item.ref]
        if item.dtype != BOOL:
            raise Unrollable("an index array holds neither integers nor booleans")
        for n, length in zip(item.shape, lengths, strict=False):
            self._b.common_length(n, length)
        return self.positions(item.ref)
