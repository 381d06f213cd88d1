"""The families that keep a part of another: its right half, or what lies between two shape parameters."""

import math

import numpy
from numpy import exp, expm1, log, log1p, where
from scipy import special
from scipy.special import log_ndtr, ndtri

from minipy.array.types import AnyArray
from minipy.scipy._continuous import LOG_2, normal_logpdf
from minipy.scipy._distributions import Formula, Support, continuous

SQRT_2 = math.sqrt(2)

continuous(
    "halfnorm",
    lambda z: normal_logpdf(z) + LOG_2,
    cdf=lambda z: special.erf(z / SQRT_2),
    sf=lambda z: special.erfc(z / SQRT_2),
    ppf=lambda q: SQRT_2 * special.erfinv(q),
    isf=lambda q: -ndtri(q / 2),
)
continuous(
    "halfcauchy",
    lambda z: math.log(2 / math.pi) - 2 * log(numpy.hypot(1, z)),
    cdf=lambda z: 2 / math.pi * numpy.arctan(z),
    sf=lambda z: 2 / math.pi * numpy.arctan2(1, z),
    ppf=lambda q: numpy.tan(math.pi / 2 * q),
    isf=lambda q: 1 / numpy.tan(math.pi / 2 * q),
)
continuous(
    "halflogistic",
    lambda z: LOG_2 + special.log_expit(z) + special.log_expit(-z),
    cdf=lambda z: numpy.tanh(z / 2),
    sf=lambda z: 2 * special.expit(-z),
    ppf=lambda q: 2 * numpy.arctanh(q),
    isf=lambda q: -special.logit(q / 2),
)
continuous(
    "halfgennorm",
    lambda z, beta: log(beta) - z**beta - special.gammaln(1 / beta),
    cdf=lambda z, beta: special.gammainc(1 / beta, z**beta),
    sf=lambda z, beta: special.gammaincc(1 / beta, z**beta),
    ppf=lambda q, beta: special.gammaincinv(1 / beta, q) ** (1 / beta),
    isf=lambda q, beta: special.gammainccinv(1 / beta, q) ** (1 / beta),
)


def _normal_mass(a: AnyArray, b: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the probability between `a` and `b` as a logarithm and a factor, neither of which underflows."""
    top, bottom = log_ndtr(where(a > 0, -a, b)), log_ndtr(where(a > 0, -b, a))
    return top, -expm1(bottom - top)


def log_normal_mass(a: AnyArray, b: AnyArray) -> AnyArray:
    """Return the logarithm of the standard normal probability between `a` and `b`."""
    top, factor = _normal_mass(a, b)
    return top + log(factor)


def _truncnorm_cdf(z: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
    top, factor = _normal_mass(a, z)
    return exp(top - log_normal_mass(a, b)) * factor


def _truncnorm_logcdf(z: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
    logarithm = log_normal_mass(a, z) - log_normal_mass(a, b)
    return where(logarithm < -LOG_2, logarithm, log1p(-_truncnorm_cdf(-z, -b, -a)))


def _truncnorm_ppf(q: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
    mass = log_normal_mass(a, b)
    below, above = numpy.logaddexp(log_ndtr(a), log(q) + mass), numpy.logaddexp(log_ndtr(-b), log1p(-q) + mass)
    return where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))


continuous(
    "truncnorm",
    lambda z, a, b: normal_logpdf(z) - log_normal_mass(a, b),
    cdf=_truncnorm_cdf,
    sf=lambda z, a, b: _truncnorm_cdf(-z, -b, -a),
    ppf=_truncnorm_ppf,
    isf=lambda q, a, b: -_truncnorm_ppf(q, -b, -a),
    logcdf=_truncnorm_logcdf,
    logsf=lambda z, a, b: _truncnorm_logcdf(-z, -b, -a),
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
)


def _by_hazard(
    name: str, log_rate: Formula, hazard: Formula, inverse: Formula, support: Support, valid: Formula
) -> None:
    """Define the part within `support` of a family whose survival function is `exp(-hazard)`."""

    def start(*shapes: AnyArray) -> AnyArray:
        return hazard(support(*shapes)[0], *shapes)

    def end(*shapes: AnyArray) -> AnyArray:
        return hazard(support(*shapes)[1], *shapes)

    def mass(*shapes: AnyArray) -> AnyArray:
        return -expm1(start(*shapes) - end(*shapes))

    continuous(
        name,
        lambda z, *s: log_rate(z, *s) + start(*s) - hazard(z, *s) - log(abs(mass(*s))),
        cdf=lambda z, *s: -expm1(start(*s) - hazard(z, *s)) / mass(*s),
        sf=lambda z, *s: -exp(start(*s) - hazard(z, *s)) * expm1(hazard(z, *s) - end(*s)) / mass(*s),
        ppf=lambda q, *s: inverse(start(*s) - log1p(-q * mass(*s)), *s),
        isf=lambda q, *s: inverse(start(*s) - log(exp(start(*s) - end(*s)) + q * mass(*s)), *s),
        support=support,
        valid=valid,
    )


_by_hazard("truncexpon", lambda z, b: 0 * b, lambda z, b: z, lambda h, b: h, lambda b: (0.0, b), lambda b: b > 0)
_by_hazard(
    "truncpareto",
    lambda z, b, c: log(abs(b) / z),
    lambda z, b, c: b * log(z),
    lambda h, b, c: exp(h / b),
    lambda b, c: (1.0, c),
    lambda b, c: (b != 0) & (c > 1),
)
_by_hazard(
    "truncweibull_min",
    lambda z, c, a, b: log(c) + special.xlogy(c - 1, z),
    lambda z, c, a, b: z**c,
    lambda h, c, a, b: h ** (1 / c),
    lambda c, a, b: (a, b),
    lambda c, a, b: (a >= 0) & (b > a) & (c > 0),
)
