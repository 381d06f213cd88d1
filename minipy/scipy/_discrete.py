"""The families on the integers."""

import math

import numpy
from numpy import log, log1p
from scipy.special import betainc, betaincc, betaln, gammainc, gammaincc, gammaln, xlog1py, xlogy

from minipy.array.types import AnyArray
from minipy.scipy._distributions import discrete
from minipy.scipy._incomplete import product_of_powers


def _log_choose(n: AnyArray, k: AnyArray) -> AnyArray:
    return -betaln(k + 1, n - k + 1) - log1p(n)


discrete(
    "poisson",
    lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
    pmf=lambda k, mu: product_of_powers(-mu - gammaln(k + 1), (mu, log(mu), k)),
    cdf=lambda k, mu: gammaincc(k + 1, mu),
    sf=lambda k, mu: gammainc(k + 1, mu),
    valid=lambda mu: mu >= 0,
    support=lambda mu: (0, math.inf),
)
discrete(
    "bernoulli",
    lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
    pmf=lambda k, p: k * p + (1 - k) * (1 - p),
    cdf=lambda k, p: 1 - p + k,
    sf=lambda k, p: p - k,
    valid=lambda p: (p >= 0) & (p <= 1),
    support=lambda p: (0, 1),
)
discrete(
    "binom",
    lambda k, n, p: _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
    pmf=lambda k, n, p: product_of_powers(_log_choose(n, k), (p, log(p), k), (1 - p, log1p(-p), n - k)),
    cdf=lambda k, n, p: betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: betainc(k + 1, n - k, p),
    valid=lambda n, p: (n >= 0) & (n == numpy.floor(n)) & (p >= 0) & (p <= 1),
    support=lambda n, p: (0, n),
    whole=("n",),
)
discrete(
    "nbinom",
    lambda k, n, p: -betaln(k + 1, n) - log(n + k) + n * log(p) + xlog1py(k, -p),
    pmf=lambda k, n, p: product_of_powers(n * log(p) - betaln(k + 1, n) - log(n + k), (1 - p, log1p(-p), k)),
    cdf=lambda k, n, p: betainc(n, k + 1, p),
    sf=lambda k, n, p: betaincc(n, k + 1, p),
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    support=lambda n, p: (0, math.inf),
)
discrete(
    "geom",
    lambda k, p: xlog1py(k - 1, -p) + log(p),
    pmf=lambda k, p: (1 - p) ** (k - 1) * p,
    cdf=lambda k, p: betainc(1, k, p),
    sf=lambda k, p: betaincc(1, k, p),
    logsf=lambda k, p: k * log1p(-p),
    valid=lambda p: (p > 0) & (p <= 1),
    support=lambda p: (1, math.inf),
)
