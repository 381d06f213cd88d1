"""The rules for sampled values."""

from typing import Any

import numpy
from scipy import integrate

from minipy.array.types import AnyArray, ArrayLike, Operand
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.registry import composite


def _floats(x: ArrayLike) -> Any:
    return convert.array(x) * 1.0


def _sampled(y: ArrayLike, x: ArrayLike | None, dx: ArrayLike, axis: int) -> tuple[Any, Any]:
    """Return the samples, and the width of each interval, along the last axis."""
    y = numpy.moveaxis(_floats(y), axis, -1)
    if x is not None:
        x = convert.array(x)
        return y, numpy.diff(x if x.ndim == 1 else numpy.moveaxis(x, axis, -1))
    dx = convert.operand(dx)
    dx = numpy.moveaxis(dx, axis, -1) if numpy.ndim(dx) == y.ndim else dx
    return y, dx * numpy.ones(max(y.shape[-1] - 1, 0), y.real.dtype)


def _trapezia(y: AnyArray, widths: AnyArray) -> Any:
    return widths * (y[..., 1:] + y[..., :-1]) / 2.0


def _parabolas(y: AnyArray, widths: AnyArray) -> Any:
    """Return the integral over each interval of the parabola that Simpson's rule lays through it."""
    if y.shape[-1] < 3:
        return _trapezia(y, widths)
    # Intervals pair off from the start, and an odd one at the end looks back.
    count = y.shape[-1] - 1
    first = numpy.minimum(numpy.arange(count) // 2 * 2, count - 2)
    safe = numpy.where(widths == 0, widths.dtype.type(1), widths)
    slopes, spans = numpy.diff(y) / safe, safe[..., first] + safe[..., first + 1]
    return _trapezia(y, widths) - widths**3 * (slopes[..., first + 1] - slopes[..., first]) / (6 * spans)


def _accumulated(parts: AnyArray, initial: ArrayLike | None, axis: int) -> Any:
    total = numpy.cumsum(parts, axis=-1)
    if initial is not None:
        start = convert.operand(initial)
        start = numpy.moveaxis(start, axis, -1) if numpy.ndim(start) else start
        total = start + numpy.concatenate([numpy.zeros((*total.shape[:-1], 1), total.dtype), total], axis=-1)
    return numpy.moveaxis(total, -1, axis)


@composite(integrate.trapezoid)
def _trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Any:
    return _trapezia(*_sampled(y, x, dx, axis)).sum(axis=-1)


@composite(integrate.cumulative_trapezoid)
def _cumulative_trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1, initial: Operand | None = None
) -> Any:
    return _accumulated(_trapezia(*_sampled(y, x, dx, axis)), initial, axis)


@composite(integrate.simpson)
def _simpson(y: ArrayLike, x: ArrayLike | None = None, *, dx: ArrayLike = 1.0, axis: int = -1) -> Any:
    return _parabolas(*_sampled(y, x, dx, axis)).sum(axis=-1)


@composite(getattr(integrate, "cumulative_simpson", None))
def _cumulative_simpson(
    y: ArrayLike, *, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1, initial: ArrayLike | None = None
) -> Any:
    return _accumulated(_parabolas(*_sampled(y, x, dx, axis)), initial, axis)


@composite(integrate.romb)
def _romb(y: ArrayLike, dx: Operand = 1.0, axis: int = -1, show: bool = False) -> Any:
    y = numpy.moveaxis(_floats(y), axis, -1)
    strides = [2**k for k in reversed(range((y.shape[-1] - 1).bit_length()))]
    table = [_trapezia(y[..., ::stride], stride).sum(axis=-1) for stride in strides]  # type: ignore[arg-type]
    for order in range(1, len(table)):
        table = [fine + (fine - coarse) / (4**order - 1) for coarse, fine in zip(table, table[1:], strict=False)]
    return table[0] * dx


miniature.suits(integrate.trapezoid, integrate.cumulative_trapezoid, integrate.simpson)
