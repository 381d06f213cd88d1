"""The numbers that `_products.h` reads: walks over grids, and the padded copy of an array that products read."""

import math
from collections.abc import Iterable, Sequence

from minipy.basics import layout
from minipy.basics.layout import Shape
from minipy.ops._native import Library, parts, rounded

ROWS, TERMS, HELD = 6, 256, 768  # as in the header
CHUNKS = 32  # that large work should come in. It is fixed, so that a sum rounds alike on any number of threads
_STAGED_AT_ONCE = 2**15  # elements
_LINE = 64  # bytes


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


class Staged:
    """A copy of `(before, across, between, *size)` as `(before, between, *padded, across)`, after `lead` zeros.

    With `by_vectors`, its rows are filled up with zeros to whole vectors.
    """

    def __init__(
        self, library: Library, axes: Shape, size: Shape, lead: Shape, padded: Shape, by_vectors: bool = False
    ) -> None:
        before, across, between = axes
        used, line = rounded(across, library.lanes) if by_vectors else across, _LINE // library.itemsize
        pitch = used if used % (4 * line) else used + line  # rows at a power of two would evict each other
        self.strides = strides_of(padded, pitch)
        self.cell = math.prod(padded) * pitch
        self.copies = before * between
        self.size = rounded(self.copies * self.cell, line)
        points = math.prod(size)
        block = min(max(_STAGED_AT_ONCE // across // 16 * 16, 64), TERMS)
        self.chunks = self.copies * parts(points, block)
        self.numbers = [across, between, points, self.cell, block, padded != size or used != across]
        self.numbers += walk(zip(size, self.strides, strict=True), dot(lead, self.strides))
