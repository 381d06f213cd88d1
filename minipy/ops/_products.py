"""The numbers that `_products.h` reads: walks over grids, and the padded copy of an array that products read."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minipy.basics import layout
from minipy.basics.layout import Shape
from minipy.ops._native import Library, parts, rounded

ROWS, TERMS, HELD = 6, 256, 768  # as in the header
CHUNKS = 32  # that large work should come in. It is fixed, so that a sum rounds alike on any number of threads
_STAGED_AT_ONCE = 2**15  # elements
LINE = 64  # bytes in a cache line


def walk(axes: Iterable[tuple[int, int]], start: int = 0) -> list[int]:
    """Return a `Walk`, given the length and the stride of up to four axes."""
    moving = [axis for axis in axes if axis[0] != 1]
    lengths, strides = zip(*[(1, 0)] * (4 - len(moving)), *moving, strict=True)
    return [start, *lengths, *strides]


def strides_of(shape: Shape, unit: int = 1) -> Shape:
    """Return the strides of an array in C order, whose elements take `unit`."""
    return layout.dense_strides(shape, unit, None)


def dot(a: Sequence[int], b: Sequence[int]) -> int:
    """Return the offset of a position, given the strides."""
    return sum(x * y for x, y in zip(a, b, strict=True))


class Staged(NamedTuple):
    """A padded copy of an operand, in `copies` cells. `numbers` is the `Staging` of the header, but for its first."""

    copies: int
    cell: int
    strides: Shape  # of the spatial axes in a cell
    chunks: int
    numbers: list[int]

    @classmethod
    def transposed(
        cls, library: Library, axes: Shape, size: Shape, lead: Shape, padded: Shape, by_vectors: bool
    ) -> "Staged":
        """Lay `(before, across, between, *size)` out as `(before, between, *padded, across)`, after `lead` zeros.

        With `by_vectors`, rows are filled up with zeros to whole vectors.
        """
        before, across, between = axes
        used, line = rounded(across, library.lanes) if by_vectors else across, LINE // library.itemsize
        pitch = used if used % (4 * line) else used + line  # rows at a power of two would evict each other
        strides, cell, points = strides_of(padded, pitch), math.prod(padded) * pitch, math.prod(size)
        block = min(max(_STAGED_AT_ONCE // across // 16 * 16, 64), TERMS)
        numbers = [across, between, points, cell, block, padded != size or used != across, False]
        numbers += walk(zip(size, strides, strict=True), dot(lead, strides))
        return cls(before * between, cell, strides, before * between * parts(points, block), numbers)

    @classmethod
    def by_lines(cls, library: Library, planes: int, size: Shape, lead: Shape, padded: Shape) -> "Staged":
        """Lay `(planes, *size)` out as `(planes, *padded)`, with room for a panel to reach past each plane."""
        strides, cell, lines = strides_of(padded), math.prod(padded) + 2 * library.lanes, math.prod(size[:-1])
        block = min(parts(_STAGED_AT_ONCE, size[-1]), TERMS)
        numbers = [size[-1], 1, lines, cell, block, True, True]
        numbers += walk(zip(size[:-1], strides, strict=False), dot(lead, strides))
        return cls(planes, cell, strides, planes * parts(lines, block), numbers)
