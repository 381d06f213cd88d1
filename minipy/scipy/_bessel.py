"""Bessel functions. Their derivatives come from the neighbouring orders, so nothing is divided by `x`."""

import numpy
from numpy import sign, trunc
from scipy import special
from scipy.special import iv, ive, jv, kv, kve, yv

from minipy.array.types import AnyArray
from minipy.autodiff.primitive import Rule
from minipy.numpy._routing.chain import chain
from minipy.scipy._rules import define
from minipy.scipy._tails import scaled_bessel_slope


def _difference(function: numpy.ufunc, order: AnyArray | int, x: AnyArray) -> AnyArray:
    return (function(order - 1, x) - function(order + 1, x)) / 2


def _mean(function: numpy.ufunc, order: AnyArray | int, x: AnyArray) -> AnyArray:
    return (function(order - 1, x) + function(order + 1, x)) / 2


def _cylinder_rule(function: numpy.ufunc) -> Rule:
    return lambda g, x, y: chain(g, _difference(function, x, y))


def _real_ive_slope(order: AnyArray | int, x: AnyArray, near: AnyArray) -> AnyArray:
    """Mend the closed form `near` in both tails. Only whole orders have a left one, by their symmetry."""
    side = numpy.where(x < 0, 2 * (order % 2) - 1, 1).astype(near.dtype)
    return side * scaled_bessel_slope(order, numpy.where(x < 0, -x, x), -1, side * near)


def _ive_rule(g: AnyArray, out: AnyArray, x: AnyArray, y: AnyArray) -> AnyArray:
    if y.dtype.kind != "c":
        return chain(g, _real_ive_slope(x, y, _mean(ive, x, y) - sign(y) * out))
    # The scale, exp(-|Re y|), is not holomorphic.
    return chain(g, _mean(ive, x, y)) - chain(sign(numpy.real(y)), numpy.real(chain(g, out)))


for _function in (jv, yv, special.hankel1, special.hankel2):
    define(_function, "order", _cylinder_rule(_function))
define(special.yn, "order", lambda g, x, y: chain(g, _difference(yv, trunc(x), y)))
define(special.j0, lambda g, x: chain(g, -special.j1(x)))
define(special.j1, lambda g, x: chain(g, _difference(jv, 1, x)))
define(special.y0, lambda g, x: chain(g, -special.y1(x)))
define(special.y1, lambda g, out, x: chain(g, special.y0(x) - out / x))

define(iv, "order", lambda g, x, y: chain(g, _mean(iv, x, y)))
define(ive, "order", _ive_rule)
define(special.i0, lambda g, x: chain(g, special.i1(x)))
define(special.i1, lambda g, x: chain(g, _mean(iv, 1, x)))
define(special.i0e, lambda g, out, x: chain(g, _real_ive_slope(0, x, special.i1e(x) - sign(x) * out)))
define(special.i1e, lambda g, out, x: chain(g, _real_ive_slope(1, x, _mean(ive, 1, x) - sign(x) * out)))

define(kv, "order", lambda g, x, y: chain(g, -_mean(kv, x, y)))
define(kve, "order", lambda g, out, x, y: chain(g, scaled_bessel_slope(x, y, 1, out - _mean(kve, x, y))))
define(special.kn, "order", lambda g, x, y: chain(g, -_mean(kv, trunc(x), y)))
define(special.k0, lambda g, x: chain(g, -special.k1(x)))
define(special.k1, lambda g, out, x: chain(g, -special.k0(x) - out / x))
define(special.k0e, lambda g, out, x: chain(g, scaled_bessel_slope(0, x, 1, out - special.k1e(x))))
define(special.k1e, lambda g, out, x: chain(g, scaled_bessel_slope(1, x, 1, out - special.k0e(x) - out / x)))
