"""Arrays that are known by how to compute them, and are computed by NumPy a box at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from minipy.basics import layout
from minipy.basics.layout import Geometry, Shape

Box: TypeAlias = tuple[range, ...]
"""Some positions along each axis."""

_ELEMENTS = 1 << 16  # in a box, unless that is too few rows for BLAS
_FEWEST_ROWS = 32
_FIRST = range(1)
_MOST_PASSES = 12  # a block that is computed more often is kept


class Block:
    """The contents of one allocation at one moment. With a `recipe`, the pages of `root` are untouched."""

    __slots__ = ("__weakref__", "finite", "passes", "recipe", "root")

    def __init__(self, root: numpy.ndarray, recipe: "Recipe | None" = None) -> None:
        self.root, self.recipe = root, recipe
        self.passes = 0  # how often it has been computed
        self.finite = True  # as far as is known

    @property
    def whole(self) -> "Piece":
        return Piece(self, layout.geometry(self.root, self.root))

    def count_pass(self) -> None:
        """Note that it is about to be computed, and keep the nearest block that has been computed too often."""
        behind = [block for block in self.behind() if block.recipe is not None]
        for block in behind:
            block.passes += 1
        if worn := [block for block in behind if block.passes > _MOST_PASSES]:
            worn[0].fill()

    def fill(self) -> None:
        """Compute all of it, and keep that."""
        if self.recipe is not None:
            with numpy.errstate(all="ignore"):
                for box in boxes(self.whole.where):
                    self.root[key_of(box)] = Kitchen().made(self, box)
            self.recipe = None

    def behind(self) -> "list[Block]":
        """Return it and the blocks that it is computed from, at any remove."""
        found = {self: None}
        waiting = [self]
        while waiting:
            recipe = waiting.pop().recipe
            for x in recipe.operands if recipe else ():
                if type(x) is Piece and x.block not in found:
                    found[x.block] = None
                    waiting.append(x.block)
        return list(found)


class Piece(NamedTuple):
    """A view of a block."""

    block: Block
    where: Geometry


class Recipe(NamedTuple):
    """`make(kitchen, operands, box)` gives the values in a box. Operands are pieces and numbers."""

    make: Callable[["Kitchen", Sequence[Any], Box], numpy.ndarray]
    operands: Sequence[Any]


def key_of(box: Box) -> tuple[slice, ...]:
    return tuple([slice(span.start, span.stop) for span in box])


def within(box: Box, shape: Shape) -> Box:
    """Return the box of an operand that is broadcast to a box."""
    return tuple([box[axis - len(shape)] if n > 1 else _FIRST for axis, n in enumerate(shape)])


def _height(row: int) -> int:
    return max(_ELEMENTS // row, _FEWEST_ROWS)


def boxes(where: Geometry) -> Iterator[Box]:
    """Yield boxes that make up a view, in the order of its memory."""
    shape, steps, inside = where.shape, [1] * len(where.shape), 1
    for depth, axis in enumerate(axis for axis in layout.axis_order(where.strides)[::-1] if shape[axis] > 1):
        steps[axis] = min(shape[axis], _height(inside) if depth == 1 else max(_ELEMENTS // inside, 1))
        inside *= steps[axis]
        if steps[axis] < shape[axis]:
            break
    spans = ([range(k, min(k + step, n)) for k in range(0, n, step)] for n, step in zip(shape, steps, strict=True))
    return itertools.product(*spans)


class Kitchen:
    """Computes boxes, each of them once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Block, Box], numpy.ndarray] = {}

    def made(self, block: Block, box: Box) -> numpy.ndarray:
        """Return a box of a block with a recipe, dense and with its axes in the block's order."""
        values = self._made.get((block, box))
        if values is None:
            assert block.recipe is not None
            values = block.recipe.make(self, block.recipe.operands, box)
            if not (values.flags.c_contiguous and block.root.flags.c_contiguous):
                order = layout.axis_order(block.root.strides)
                values = numpy.ascontiguousarray(values.transpose(order)).transpose(layout.inverse(order))
            self._made[block, box] = values
        return values

    def get(self, x: Any, box: Box) -> Any:
        """Return what an operand has in a box that it is broadcast to."""
        if type(x) is not Piece:
            return x
        root, (offset, shape, strides, dtype) = x.block.root, x.where
        if len(box) != len(shape) or 1 in shape:
            box = within(box, shape)
        if x.block.recipe is not None:
            if (offset, shape, strides, dtype) == (0, root.shape, root.strides, root.dtype):
                return self.made(x.block, box)
            if dtype == root.dtype and (values := self._in_parts(x, box)) is not None:
                return values
            x.block.fill()
        return layout.window(x.block.root, x.where)[key_of(box)]

    def _in_parts(self, x: Piece, box: Box) -> numpy.ndarray | None:
        """Return a box of a view. Where a reshape has joined axes, that may take several boxes of the block."""
        if (values := self._from_recipe(x, box)) is not None:
            return values
        order, shape = layout.axis_order(x.where.strides), tuple(map(len, box))
        long = [axis for axis in order if shape[axis] > 1]
        if len(long) < 2 or min(x.where.strides) < 0:
            return None
        axis, half, dtype = long[0], shape[long[0]] // 2, x.where.dtype
        values = numpy.ndarray(shape, dtype, None, 0, layout.dense_strides(shape, dtype.itemsize, order))
        for part in (slice(half), slice(half, None)):
            if (found := self._in_parts(x, (*box[:axis], box[axis][part], *box[axis + 1 :]))) is None:
                return None
            values[(slice(None),) * axis + (part,)] = found
        return values

    def _from_recipe(self, x: Piece, box: Box) -> numpy.ndarray | None:
        root, strides = x.block.root, x.where.strides
        axes = [axis for axis in layout.axis_order(root.strides) if root.shape[axis] > 1]
        first, extents = [0] * root.ndim, [1] * root.ndim
        offset = x.where.offset + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
        for axis in axes:
            first[axis], offset = divmod(offset, root.strides[axis])
        moves = {}  # the axis of the block that each axis of the view runs along, and how fast
        for k, (span, stride) in enumerate(zip(box, strides, strict=True)):
            if len(span) > 1 and stride:
                axis = next((axis for axis in axes if root.strides[axis] <= stride), -1)
                if axis < 0 or stride % root.strides[axis]:
                    return None
                moves[k] = axis, stride // root.strides[axis]
                extents[axis] += (len(span) - 1) * moves[k][1]
        wanted = tuple(range(start, start + n) for start, n in zip(first, extents, strict=True))
        if any(span.stop > n for span, n in zip(wanted, root.shape, strict=True)):
            return None
        values = self.made(x.block, wanted)
        steps = tuple(values.strides[moves[k][0]] * moves[k][1] if k in moves else 0 for k in range(len(box)))
        return layout.window(values, Geometry(0, tuple(map(len, box)), steps, root.dtype))


def pointwise(function: Callable[..., Any], operands: Sequence[Any]) -> Recipe:
    """Return the recipe of a function of each element."""

    def make(kitchen: Kitchen, operands: Sequence[Any], box: Box) -> numpy.ndarray:
        values, shape = function(*[kitchen.get(x, box) for x in operands]), tuple(map(len, box))
        return values if values.shape == shape else numpy.broadcast_to(values, shape)

    return Recipe(make, operands)


def product(function: Callable[..., Any], a: Piece, b: Piece) -> Recipe:
    """Return the recipe of a product of matrices.

    BLAS rounds by the shapes that it is given, and a value must equal the maximum that was found among its kind. So
    whatever the box, the same bands of rows are multiplied.
    """
    (rows, inner), columns = a.where.shape[-2:], b.where.shape[-1]
    height = _height(columns)

    def make(kitchen: Kitchen, operands: Sequence[Any], box: Box) -> numpy.ndarray:
        *batch, down, across = box
        right, skipped = kitchen.get(operands[1], (*batch, range(inner), range(columns))), down.start % height
        bands = [
            function(kitchen.get(operands[0], (*batch, range(k, min(k + height, rows)), range(inner))), right)
            for k in range(down.start - skipped, down.stop, height)
        ]
        values = bands[0] if len(bands) == 1 else numpy.concatenate(bands, -2)
        return values[..., skipped : skipped + len(down), across.start : across.stop]

    return Recipe(make, (a, b))


def reduction(function: Callable[..., Any], x: Piece, axes: Shape, keepdims: bool) -> Recipe:
    """Return the recipe of a reduction over short axes."""

    def make(kitchen: Kitchen, operands: Sequence[Any], box: Box) -> numpy.ndarray:
        kept = iter(span for axis, span in enumerate(box) if not keepdims or axis not in axes)
        spans = tuple(range(n) if axis in axes else next(kept) for axis, n in enumerate(shape))
        return function(kitchen.get(operands[0], spans))

    shape = x.where.shape
    return Recipe(make, (x,))
