"""Sigmoids, entropies, error functions and exponential integrals."""

import math
from typing import Any

import numpy
from numpy import exp, log, log1p
from scipy import special

from minipy.array.types import AnyArray, Cotangents
from minipy.numpy._routing.chain import chain, chain_over
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc, pointwise
from minipy.scipy._rules import define
from minipy.scipy._tails import GAUSSIAN_FROM, gaussian_excess, in_tail

ERF_SLOPE, SQRT_2PI, SQRT_HALF = 2 / math.sqrt(math.pi), math.sqrt(2 * math.pi), math.sqrt(0.5)

# Exponentials and logarithms

define(special.expm1, lambda g, x: chain(g, exp(x)))
define(special.log1p, lambda g, x: chain_over(g, 1 + x))
define(special.exp2, lambda g, out: chain(g, math.log(2) * out))
define(special.exp10, lambda g, out: chain(g, math.log(10) * out))
define(special.cbrt, lambda g, out: chain_over(g, 3 * out * out))
define(special.cosm1, lambda g, x: chain(g, -numpy.sin(x)))
define(special.expit, lambda g, out, x: chain(g, out * special.expit(-x)))
define(special.log_expit, lambda g, x: chain(g, special.expit(-x)))
define(special.logit, lambda g, x: chain_over(g, x * (1 - x)))

# The quotient's own derivative is 0/0 at zero, and Kummer's function has no such point.
define(special.exprel, lambda g, x: chain(g, special.hyp1f1(2, 3, x) / 2))
define(special.hyp1f1, "argument a", "argument b", lambda g, x, y, z: chain(g, x / y * special.hyp1f1(x + 1, y + 1, z)))
define(
    special.boxcox,
    lambda g, x, y: chain(g, x ** (y - 1)),
    lambda g, x, y: chain(g, _boxcox_slope(log(x), y)),
)
define(
    special.boxcox1p,
    lambda g, x, y: chain(g, (1 + x) ** (y - 1)),
    lambda g, x, y: chain(g, _boxcox_slope(log1p(x), y)),
)
define(
    special.inv_boxcox,
    lambda g, out, y: chain(g, out ** (1 - y)),
    lambda g, out, y: chain(g, -(out ** (1 - y)) * _boxcox_slope(log(out), y)),
)
define(
    special.inv_boxcox1p,
    lambda g, out, y: chain(g, (1 + out) ** (1 - y)),
    lambda g, out, y: chain(g, -((1 + out) ** (1 - y)) * _boxcox_slope(log1p(out), y)),
)


def _boxcox_slope(logarithm: AnyArray, power: AnyArray) -> AnyArray:
    """Differentiate `logarithm * exprel(power * logarithm)` by `power`."""
    slope = logarithm * logarithm * special.hyp1f1(2, 3, power * logarithm) / 2
    return numpy.where((logarithm == -math.inf) & (power > 0), chain_over(1, power * power), slope)


if hasattr(special, "softplus"):

    @composite(special.softplus, verify=False)
    def _softplus(x: AnyArray, **kwargs: Any) -> AnyArray:
        return lift_ufunc(numpy.logaddexp)(0, x, **kwargs)


# Entropies

define(special.xlogy, lambda g, y: chain(g, log(y)), lambda g, x, y: chain(g, chain_over(x, y)))
define(special.xlog1py, lambda g, y: chain(g, log1p(y)), lambda g, x, y: chain(g, chain_over(x, 1 + y)))
define(special.entr, lambda g, x: chain(g, -1 - log(x)))
define(special.rel_entr, lambda g, x, y: chain(g, 1 + log(x / y)), lambda g, x, y: chain(g, -chain_over(x, y)))
define(special.kl_div, lambda g, x, y: chain(g, log(x / y)), lambda g, x, y: chain(g, 1 - chain_over(x, y)))

# Error functions and the normal distribution


def _normal_hazard(x: AnyArray) -> AnyArray:
    """Return the density over the distribution function, which both underflow in the left tail."""
    near = numpy.where(
        x.real > 0,
        exp(-0.5 * x * x) / (SQRT_2PI * special.ndtr(x)),
        chain_over(2 / SQRT_2PI, special.erfcx(-SQRT_HALF * x)),
    )
    far = SQRT_HALF * x.real < -GAUSSIAN_FROM
    return in_tail(far, lambda x: -x / (1 + gaussian_excess(SQRT_HALF * x, -1)), x, near)


def _erfcx_slope(x: AnyArray, value: AnyArray) -> AnyArray:
    far = (abs(x) > GAUSSIAN_FROM) & (x.real >= 0)
    return in_tail(far, lambda x: ERF_SLOPE * gaussian_excess(x, -1), x, 2 * x * value - ERF_SLOPE)


def _dawsn_slope(x: AnyArray, value: AnyArray) -> AnyArray:
    far = abs(x.real) > GAUSSIAN_FROM + abs(x.imag)
    return in_tail(far, lambda x: -gaussian_excess(x, 1), x, 1 - 2 * x * value)


define(special.erf, lambda g, x: chain(g, ERF_SLOPE * exp(-x * x)))
define(special.erfc, lambda g, x: chain(g, -ERF_SLOPE * exp(-x * x)))
define(special.erfi, lambda g, x: chain(g, ERF_SLOPE * exp(x * x)))
define(special.erfcx, lambda g, out, x: chain(g, _erfcx_slope(x, out)))
define(special.dawsn, lambda g, out, x: chain(g, _dawsn_slope(x, out)))
define(special.wofz, lambda g, out, x: chain(g, numpy.multiply(-1j, _erfcx_slope(numpy.multiply(-1j, x), out))))
define(special.erfinv, lambda g, out: chain(g, exp(out * out) / ERF_SLOPE))
define(special.erfcinv, lambda g, out: chain(g, -exp(out * out) / ERF_SLOPE))
define(special.ndtr, lambda g, x: chain(g, exp(-0.5 * x * x) / SQRT_2PI))
define(special.log_ndtr, lambda g, x: chain(g, _normal_hazard(x)))
define(special.ndtri, lambda g, out: chain(g, SQRT_2PI * exp(0.5 * out * out)))
define(special.ndtri_exp, lambda g, out: chain_over(g, _normal_hazard(out)))

# Exponential integrals

define(special.expi, lambda g, x: chain(g, exp(x) / x))
define(special.exp1, lambda g, x: chain(g, -exp(-x) / x))
define(
    special.expn,
    "order",
    lambda g, x, y: chain(g, -numpy.where(x >= 1, special.expn(abs(x - 1), y), exp(-y) * (1 + y) / y**2)),
)


def _through_each(g: Cotangents, *slopes: AnyArray) -> Any:
    """Return the cotangent of the argument of a function with several results."""
    return sum(chain(part, slope) for part, slope in zip(g, slopes, strict=True) if part is not None)


pointwise(special.sici, lambda g, x: _through_each(g, numpy.sinc(x / math.pi), chain_over(numpy.cos(x), x)))
pointwise(
    special.fresnel, lambda g, x: _through_each(g, numpy.sin(math.pi / 2 * x * x), numpy.cos(math.pi / 2 * x * x))
)
pointwise(special.airy, lambda g, out, x: _through_each(g, out[1], x * out[0], out[3], x * out[2]))
