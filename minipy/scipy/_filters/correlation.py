"""Sliding weights over an array. Every boundary mode is a padding, followed by one primitive that needs none."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy
from scipy import ndimage

from minipy.array.types import AnyArray, Operand
from minipy.autodiff.kinds import BILINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chained_form
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.creation import filled
from minipy.scipy._arrays import beside

_PADDINGS: dict[str, Literal["symmetric", "reflect", "edge", "wrap"]] = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
MODES = ("constant", "grid-constant", *_PADDINGS)


def _slide(x: numpy.ndarray, weights: numpy.ndarray, *, chained: bool = False) -> AnyArray:
    if chained:
        return chained_form(_slide, x, weights)
    shape = tuple(n - m + 1 for n, m in zip(x.shape, weights.shape, strict=True))
    if weights.dtype.kind == "c":
        x = x.astype(numpy.promote_types(x.dtype, "F"), copy=False)
    largest = float(abs(weights).max(initial=0) if type(weights) is numpy.ndarray else abs(weights).max())
    if math.prod(shape) < weights.size or not math.isfinite(largest):
        # SciPy would work out a result as large as `x`, and skip the weights that are NaN.
        axes = list(range(x.ndim))
        windows = (x[tuple(map(slice, at, numpy.add(at, weights.shape)))] for at in numpy.ndindex(shape))
        sums = [numpy.einsum(window, axes, weights, axes, []) for window in windows]
        return numpy.stack(sums).reshape(shape).astype(x.dtype, copy=False)
    # SciPy takes weights below the machine's epsilon for zeros, however small the others are.
    scale = math.ldexp(1.0, math.frexp(largest)[1]) if 1e-300 < largest < 1e-3 else 1.0
    weights = weights.conj() / scale
    if weights.size in weights.shape:
        axis = weights.shape.index(weights.size)
        out = beside(x, ndimage, "correlate1d")(x, weights.ravel(), axis, mode="constant")
    else:
        out = beside(x, ndimage, "correlate")(x, weights, mode="constant")
    return out[tuple(slice(m // 2, m // 2 + n) for n, m in zip(shape, weights.shape, strict=True))] * scale


def _by_input(g: AnyArray, weights: AnyArray, *, chained: bool = False) -> AnyArray:
    return SLIDE(numpy.pad(g, [(m - 1, m - 1) for m in weights.shape]), numpy.flip(weights), chained=True)


def _by_weights(g: AnyArray, x: AnyArray, *, chained: bool = False) -> AnyArray:
    return SLIDE(x, g, chained=True)


SLIDE = Primitive("ndimage.correlate", WHOLE | BILINEAR, _slide, _by_input, _by_weights)
"""The sum of `weights` times each window of their shape that fits inside `x`, in the precision of `x`."""


def padded(x: AnyArray, widths: Sequence[tuple[int, int]], mode: str, cval: Operand = 0.0) -> AnyArray:
    """Return `x` extended before and after each axis, as one of `ndimage`'s modes says."""
    if mode in ("constant", "grid-constant"):
        pairs = list(zip(x.shape, widths, strict=True))
        if numpy.iscomplexobj(cval) and x.dtype.kind != "c":
            raise ValueError("`cval` is complex, and the input is not.")
        out = filled(convert.operand(cval), [n + sum(width) for n, width in pairs], x.dtype)
        out[tuple(slice(before, before + n) for n, (before, _) in pairs)] = x
        return out
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise ValueError(f"{mode!r} is none of the boundary modes: {', '.join(MODES)}.")

    def extend(x: AnyArray, axis: int) -> AnyArray:
        n, (before, after) = x.shape[axis], widths[axis]
        source = numpy.pad(numpy.arange(n), (before, after), _PADDINGS[mode])
        return numpy.concatenate([x[along(axis, source[:before])], x, x[along(axis, source[before + n :])]], axis)

    return functools.reduce(extend, [axis for axis in range(x.ndim) if any(widths[axis])], x)


def correlated(x: AnyArray, weights: AnyArray, origins: Sequence[int], mode: str, cval: Operand) -> AnyArray:
    """Return `ndimage.correlate` for weights with as many axes as `x`, without conjugating them."""
    widths = [(m // 2 + origin, (m - 1) // 2 - origin) for m, origin in zip(weights.shape, origins, strict=True)]
    if any(min(width) < 0 for width in widths):
        raise ValueError("The origin lies outside the weights.")
    return SLIDE.apply(padded(x, widths, mode, cval), weights)
