"""`angle`, `sinc`, `i0` and `kaiser`.

The usual formulas for the derivatives of `sinc` and `i0` divide by zero at the origin. So each is the first
of a family of primitives in which the derivative of one member is the next.
"""

import math
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff import tape
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.chain import chain
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc


@composite(numpy.angle, verify=False)
def _angle(z: ArrayLike, deg: bool = False) -> Any:
    z = convert.stored(z)
    radians = lift_ufunc(numpy.arctan2)(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


def _sinc_derivative(u: AnyArray, *, order: int) -> Any:
    """Return a derivative of `sin(u) / u`."""
    # Far out, by u f[n] + n f[n - 1] = sin[n], which cancels near zero; there, by Taylor's series.
    near = abs(u) < 1 + order / 2 if order else u == 0
    far = numpy.where(near, 1, u)
    sine = numpy.sin(far)
    value = sine / far
    if not order:
        return numpy.where(near, 1, value).astype(u.dtype, copy=False)[()]
    cosine = numpy.cos(far)
    for n in range(1, order + 1):
        wave = cosine if n % 2 else sine
        value = ((wave if n % 4 < 2 else -wave) - n * value) / far
    small = numpy.where(near, u, 0)
    square = small * small
    series: Any = 0.0
    for k in reversed(range(order % 2, 20 + 2 * order, 2)):
        series = series * square / ((k + 1) * (k + 2)) + (-1) ** ((order + k) // 2) / (order + k + 1)
    return numpy.where(near, series * small if order % 2 else series, value).astype(u.dtype, copy=False)[()]


SINC: Primitive = Primitive(
    "sinc", POINTWISE, _sinc_derivative, lambda g, u, *, order: chain(g, SINC(u, order=order + 1))
)


@composite(numpy.sinc)
def _sinc(x: ArrayLike) -> Any:
    return SINC.apply(math.pi * convert.inexact(x), order=0)


def _bessel_series(q: AnyArray, *, order: int) -> Any:
    """Return the sum of `q**k / (k! (k + order)!)`, which is `I[order](x) / (x / 2)**order` at `q = x**2 / 4`."""
    limit = max(22, order * order // 2)  # of x; the asymptotic series converges to full precision beyond it
    near = q < limit * limit / 4
    small, x = numpy.where(near, q, 0), 2 * numpy.sqrt(numpy.where(near, limit * limit / 4, q))
    series: Any = 1.0
    for k in range(limit + 16, 0, -1):
        series = 1 + series * small / (k * (k + order))
    tail: Any = 1.0
    for k in range(24, 0, -1):
        tail = 1 + tail * (((2 * k - 1) ** 2 - 4 * order * order) / (8 * k)) / x
    tail = numpy.exp(x) * (tail / (numpy.sqrt(2 * math.pi * x) * (x / 2) ** order))
    return numpy.where(near, series * (1 / math.factorial(order)), tail)[()]


BESSEL: Primitive = Primitive(
    "i0_series", POINTWISE, _bessel_series, lambda g, q, *, order: chain(g, BESSEL(q, order=order + 1))
)


@composite(numpy.i0, verify=False)
def _i0(x: ArrayLike) -> Any:
    x = convert.inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 takes real values only.")
    wide = convert.stored(x, numpy.promote_types(x.dtype, float))
    return convert.array(BESSEL.apply(wide * wide / 4, order=0), x.dtype)


@composite(numpy.kaiser)
def _kaiser(M: float | AnyArray, beta: ArrayLike) -> Any:
    if tape.is_tracked(M):
        raise Unsupported("its length is tracked")
    length, beta = convert.plain(M), convert.stored(beta, float)
    if length == 1:
        return filled(1, 1, float)
    positions = 2 * numpy.arange(length, dtype=float) / (length - 1) - 1
    peak = beta * beta / 4
    return BESSEL.apply(peak * convert.stored(1 - positions**2), order=0) / BESSEL.apply(peak, order=0)


miniature.suits(numpy.sinc, looks_at_values=False)
