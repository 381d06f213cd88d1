"""The continuous families of one variable, each in its standard form: location 0 and scale 1."""

import math

import numpy
from numpy import exp, expm1, log, log1p, where
from scipy import special
from scipy.special import gammainc, gammaincc, gammainccinv, gammaincinv, gammaln, log_ndtr, ndtr, ndtri, xlogy

from minipy.array.types import AnyArray
from minipy.scipy._distributions import Formula, continuous
from minipy.scipy._incomplete import beta_density, gamma_density, product_of_powers, student_log_density

LOG_2, LOG_2PI = math.log(2), math.log(2 * math.pi)


def _symmetric(name: str, logpdf: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> None:
    def mirrored(formula: Formula) -> Formula:
        return lambda z, *shapes: formula(-z, *shapes)

    logsf = logcdf and mirrored(logcdf)
    continuous(name, logpdf, cdf, mirrored(cdf), ppf, lambda *args: -ppf(*args), logcdf, logsf)


def _by_hazard(name: str, logpdf: Formula, hazard: Formula, inverse: Formula, pdf: Formula | None = None) -> None:
    """Define a family whose survival function is `exp(-hazard)`."""
    continuous(
        name,
        logpdf,
        cdf=lambda *args: -expm1(-hazard(*args)),
        sf=lambda *args: exp(-hazard(*args)),
        ppf=lambda q, *shapes: inverse(-log1p(-q), *shapes),
        isf=lambda q, *shapes: inverse(-log(q), *shapes),
        logsf=lambda *args: -hazard(*args),
        pdf=pdf,
    )


def normal_logpdf(z: AnyArray) -> AnyArray:
    """Return the logarithm of the standard normal density."""
    return -(z * z + LOG_2PI) / 2


def _gamma_logpdf(z: AnyArray, a: AnyArray) -> AnyArray:
    return xlogy(a - 1, z) - z - gammaln(a)


_symmetric("norm", normal_logpdf, ndtr, ndtri, log_ndtr)
_symmetric("t", student_log_density, lambda z, df: special.stdtr(df, z), lambda q, df: special.stdtrit(df, q))
_symmetric(
    "logistic", lambda z: special.log_expit(z) + special.log_expit(-z), special.expit, special.logit, special.log_expit
)
_symmetric(
    "laplace",
    lambda z: -abs(z) - LOG_2,
    cdf=lambda z: where(z > 0, 1 - exp(-z) / 2, exp(z) / 2),
    ppf=lambda q: where(q > 0.5, -log(2 - 2 * q), log(2 * q)),
)
_symmetric(
    "cauchy",
    lambda z: -2 * log(numpy.hypot(1, z)) - math.log(math.pi),
    cdf=lambda z: numpy.arctan2(1, -z) / math.pi,
    ppf=lambda q: numpy.sin(math.pi * (q - 0.5)) / numpy.sin(math.pi * where(q > 0.5, 1 - q, q)),
)

_by_hazard("expon", lambda z: -z, lambda z: z, lambda h: h)
_by_hazard(
    "weibull_min",
    lambda z, c: log(c) + xlogy(c - 1, z) - z**c,
    lambda z, c: z**c,
    lambda h, c: h ** (1 / c),
    pdf=lambda z, c: c * product_of_powers(-(z**c), (z, log(z), c - 1)),
)
_by_hazard("pareto", lambda z, b: log(b) - (b + 1) * log(z), lambda z, b: b * log(z), lambda h, b: exp(h / b))

continuous("uniform", numpy.zeros_like, lambda z: z, lambda z: 1 - z, lambda q: q, lambda q: 1 - q)
continuous(
    "lognorm",
    lambda z, s: normal_logpdf(log(z) / s) - log(s * z),
    cdf=lambda z, s: ndtr(log(z) / s),
    sf=lambda z, s: ndtr(-log(z) / s),
    ppf=lambda q, s: exp(s * ndtri(q)),
    isf=lambda q, s: exp(-s * ndtri(q)),
    logcdf=lambda z, s: log_ndtr(log(z) / s),
    logsf=lambda z, s: log_ndtr(-log(z) / s),
    open_support=True,
)
continuous(
    "gumbel_r",
    lambda z: -z - exp(-z),
    cdf=lambda z: exp(-exp(-z)),
    sf=lambda z: -expm1(-exp(-z)),
    ppf=lambda q: -log(-log(q)),
    isf=lambda q: -log(-log1p(-q)),
    logcdf=lambda z: -exp(-z),
)
continuous(
    "gamma",
    _gamma_logpdf,
    cdf=lambda z, a: gammainc(a, z),
    sf=lambda z, a: gammaincc(a, z),
    ppf=lambda q, a: gammaincinv(a, q),
    isf=lambda q, a: gammainccinv(a, q),
    pdf=gamma_density,
)
continuous(
    "chi2",
    lambda z, df: _gamma_logpdf(z / 2, df / 2) - LOG_2,
    cdf=lambda z, df: gammainc(df / 2, z / 2),
    sf=lambda z, df: gammaincc(df / 2, z / 2),
    ppf=lambda q, df: 2 * gammaincinv(df / 2, q),
    isf=lambda q, df: 2 * gammainccinv(df / 2, q),
    pdf=lambda z, df: gamma_density(z / 2, df / 2) / 2,
)
continuous(
    "invgamma",
    lambda z, a: -(a + 1) * log(z) - 1 / z - gammaln(a),
    cdf=lambda z, a: gammaincc(a, 1 / z),
    sf=lambda z, a: gammainc(a, 1 / z),
    ppf=lambda q, a: 1 / gammainccinv(a, q),
    isf=lambda q, a: 1 / gammaincinv(a, q),
    open_support=True,
)
continuous(
    "beta",
    lambda z, a, b: xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b),
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    isf=lambda q, a, b: special.betainccinv(a, b, q),
    pdf=beta_density,
)
