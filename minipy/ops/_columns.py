"""Convolution as matrix products on raw NumPy or CuPy arrays, each window unfolded into a column.

A few images are unfolded at a time, so that the columns are still in the cache when the product reads them.
"""

import math
from collections.abc import Iterator

import numpy

from minipy.basics.layout import Shape
from minipy.ops._windows import Windows, zeros

_HOST_BLOCK, _CARD_BLOCK = 2**19, 2**29  # bytes of columns
_SHORT_ROW = 20  # elements; NumPy spends longer on starting such a row than on copying it
_IMAGES_LAST = 32


class _Blocks:
    """A batch cut into blocks. Where rows are short, the images of a block become its last, contiguous axis."""

    def __init__(self, like: numpy.ndarray, channels: int, windows: Windows, groups: int) -> None:
        self.like, self.channels, self.windows, self.groups = like, channels, windows, groups
        self.places = math.prod(windows.kernel)
        self.is_identity = self.places == 1 and max(windows.stride) == 1 and not any(windows.padding)
        on_host = isinstance(like, numpy.ndarray)
        image = channels * self.places * math.prod(windows.grid) * like.itemsize
        self.step = max((_HOST_BLOCK if on_host else _CARD_BLOCK) // max(image, 1), 1)
        self.images_last = on_host and windows.grid[-1] < _SHORT_ROW and len(like) >= 8 and not self.is_identity
        if self.images_last:
            self.step = max(self.step, _IMAGES_LAST)
        self._buffer: numpy.ndarray | None = None

    def __iter__(self) -> Iterator[slice]:
        return (slice(start, start + self.step) for start in range(0, len(self.like), self.step))

    def take(self, images: numpy.ndarray) -> numpy.ndarray:
        """Return images in the layout of a block."""
        return numpy.ascontiguousarray(numpy.moveaxis(images, 0, -1))[None] if self.images_last else images

    def room_for(self, images: numpy.ndarray) -> numpy.ndarray:
        """Return a block that `put` will turn into `images`."""
        return numpy.empty((1, *images.shape[1:], len(images)), images.dtype) if self.images_last else images

    def put(self, images: numpy.ndarray, block: numpy.ndarray) -> None:
        """Undo `take`."""
        if self.images_last:
            images[...] = numpy.moveaxis(block[0], -1, 0)

    def matrices(self, block: numpy.ndarray) -> numpy.ndarray:
        """Return a block as one matrix for each image and group, with a row for each channel."""
        return block.reshape(len(block), self.groups, block.shape[1] // self.groups, -1)

    def _columns(self, block: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Return room for a block's columns, by place in the kernel and as matrices. Padding is never written."""
        shape = (len(block), self.channels, self.places, *self.windows.grid, *block.shape[self.like.ndim :])
        if self._buffer is None or self._buffer.shape != shape:
            self._buffer = zeros(self.like, shape)
        rows = self.channels // self.groups * self.places
        return self._buffer.swapaxes(1, 2).swapaxes(0, 1), self._buffer.reshape(len(block), self.groups, rows, -1)

    def unfolded(self, block: numpy.ndarray) -> numpy.ndarray:
        """Return the windows of a block as columns."""
        if self.is_identity:
            return self.matrices(block)
        by_place, columns = self._columns(block)
        for place, windows, inputs in self.windows.taps():
            by_place[place][windows] = block[inputs]
        return columns

    def fold_product(self, a: numpy.ndarray, b: numpy.ndarray, block: numpy.ndarray) -> None:
        """Set each element of a block to the sum of the entries of the columns `a @ b` that stand for it."""
        if self.is_identity:
            numpy.matmul(a, b, out=self.matrices(block))
            return
        by_place, columns = self._columns(block)
        numpy.matmul(a, b, out=columns)
        block[...] = 0
        for place, windows, inputs in self.windows.taps():
            part = block[inputs]
            part += by_place[place][windows]


def _filters(weight: numpy.ndarray, groups: int) -> numpy.ndarray:
    return weight.reshape(groups, len(weight) // groups, -1)


def output(
    x: numpy.ndarray,
    weight: numpy.ndarray,
    bias: numpy.ndarray | None,
    *,
    windows: Windows,
    groups: int,
    shape: Shape,
    **_: object,
) -> numpy.ndarray:
    """Return the convolution."""
    out = numpy.empty_like(x, order="C", shape=shape)
    if bias is not None:
        bias = bias.reshape(bias.shape + (1,) * len(windows.size))
    if not weight.size or not out.size:
        out[...] = 0 if bias is None else bias
        return out
    blocks, filters = _Blocks(x, x.shape[1], windows, groups), _filters(weight, groups)
    for part in blocks:
        images = out[part]
        block = blocks.room_for(images)
        numpy.matmul(filters, blocks.unfolded(blocks.take(x[part])), out=blocks.matrices(block))
        blocks.put(images, block)
        if bias is not None:
            images += bias
    return out


def by_input(
    g: numpy.ndarray, weight: numpy.ndarray, *, windows: Windows, groups: int, shape: Shape, **_: object
) -> numpy.ndarray:
    """Return the input's cotangent, given the output's."""
    if not weight.size or 0 in shape:
        return zeros(g, shape)
    out = numpy.empty_like(g, order="C", shape=shape)
    blocks, filters = _Blocks(g, shape[1], windows, groups), _filters(weight, groups).swapaxes(1, 2)
    for part in blocks:
        block = blocks.room_for(out[part])
        blocks.fold_product(filters, _for_blas(blocks.matrices(blocks.take(g[part]))), block)
        blocks.put(out[part], block)
    return out


def by_weight(
    g: numpy.ndarray, x: numpy.ndarray, *, windows: Windows, groups: int, shape: Shape, **_: object
) -> numpy.ndarray:
    """Return the weight's cotangent, given the output's."""
    out = zeros(g, shape)
    if not out.size:
        return out
    blocks, total = _Blocks(x, x.shape[1], windows, groups), _filters(out, groups)
    for part in blocks:
        terms = _for_blas(blocks.matrices(blocks.take(g[part]))) @ blocks.unfolded(blocks.take(x[part])).swapaxes(2, 3)
        total += terms[0] if len(terms) == 1 else terms.sum(axis=0)
    return out


def _for_blas(g: numpy.ndarray) -> numpy.ndarray:
    """A cotangent is often a broadcast, which NumPy would multiply without BLAS."""
    return g if g.flags.c_contiguous else g.copy(order="C")
