"""Sliding windows over the spatial axes of a channels-first array, as convolution and pooling share them."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy

from minipy.array.types import AnyArray, ShapeLike
from minipy.basics.layout import Shape
from minipy.numpy._routing import convert

Tap = tuple[int, tuple[slice, ...], tuple[slice, ...]]


class Windows(NamedTuple):
    """Where the windows lie. Each field has one number for each spatial axis."""

    size: Shape
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    grid: Shape
    """How many windows there are."""

    @classmethod
    def over(
        cls,
        size: Shape,
        kernel: ShapeLike,
        stride: ShapeLike,
        padding: ShapeLike,
        dilation: ShapeLike = 1,
        overhang: bool = False,
    ) -> "Windows":
        """Check a caller's options. With `overhang`, a last window may reach past the padding."""
        kernel = _per_axis("kernel", kernel, len(size), 1)
        stride = _per_axis("stride", stride, len(size), 1)
        padding = _per_axis("padding", padding, len(size), 0)
        dilation = _per_axis("dilation", dilation, len(size), 1)
        spans = tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))
        room = [n + 2 * p - span for n, p, span in zip(size, padding, spans, strict=True)]
        if min(room) < 0:
            raise ValueError(f"A window that spans {spans} does not fit an input of size {size} padded by {padding}.")
        count = tuple(1 + (r + (s - 1) * overhang) // s for r, s in zip(room, stride, strict=True))
        return cls(size, kernel, stride, padding, dilation, count)

    def taps(self) -> list[Tap]:
        """Return, for each place in the kernel: its number, the windows in which it is no padding, and what they read.

        The last two are indices that keep the batch and channel axes, and any after the spatial ones.
        """
        return _taps(self)


@functools.lru_cache(maxsize=256)
def _taps(windows: Windows) -> list[Tap]:
    axes = []
    for size, kernel, stride, padding, dilation, count in zip(*windows, strict=True):
        places = []
        for start in range(-padding, kernel * dilation - padding, dilation):
            first, stop = max(-(start // stride), 0), min((size - 1 - start) // stride + 1, count)
            read = slice(start + first * stride, start + (stop - 1) * stride + 1, stride)
            places.append((slice(first, stop), read) if first < stop else None)
        axes.append(places)
    leading = (slice(None), slice(None))
    return [
        (number, leading + tuple(p[0] for p in place if p), leading + tuple(p[1] for p in place if p))
        for number, place in enumerate(itertools.product(*axes))
        if all(place)
    ]


def _per_axis(name: str, value: ShapeLike, axes: int, least: int) -> Shape:
    value = convert.plain(value)
    try:
        numbers = tuple(map(operator.index, value)) if numpy.iterable(value) else (operator.index(value),) * axes
    except TypeError:
        raise TypeError(f"{name} must be an integer, or one for each spatial axis, not {value!r}.") from None
    if len(numbers) != axes:
        raise ValueError(f"{name} is {numbers}, but the input has {axes} spatial axes.")
    if min(numbers) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")
    return numbers


def spatial_size(name: str, x: AnyArray) -> Shape:
    """Return the lengths of the axes after batch and channels, of which there must be one to three."""
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"{name} takes an array of shape (batch, channels, 1 to 3 spatial axes), not {x.shape}.")
    return x.shape[2:]


def result(shape: Shape, like: AnyArray) -> dict[str, Any]:
    """Return the params that tell an engine a result's layout. Windows do not fit the stand-ins it would try."""
    return {"shape": shape, "dtype": like.dtype, "strides": None}


def zeros(like: numpy.ndarray, shape: Shape) -> numpy.ndarray:
    """Return C-ordered zeros of the library and dtype of `like`."""
    return numpy.zeros_like(like, order="C", shape=shape)
