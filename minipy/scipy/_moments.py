"""The mean and the variance of each continuous family that has closed forms for them, in its standard form."""

import math

import numpy
from numpy import exp, expm1, where
from scipy.special import gamma

from minipy.array.types import AnyArray
from minipy.numpy._routing.chain import chain
from minipy.scipy._continuous import normal_logpdf
from minipy.scipy._distributions import moments
from minipy.scipy._truncated import log_normal_mass

INF, PI = math.inf, math.pi


def _truncnorm(a: AnyArray, b: AnyArray) -> tuple[AnyArray, AnyArray]:
    left, right = (exp(normal_logpdf(end) - log_normal_mass(a, b)) for end in (a, b))
    mean = left - right
    return mean, 1 + chain(left, a - mean) - chain(right, b - mean)


moments("norm", lambda: (0.0, 1.0))
moments("expon", lambda: (1.0, 1.0))
moments("laplace", lambda: (0.0, 2.0))
moments("logistic", lambda: (0.0, PI**2 / 3))
moments("uniform", lambda: (0.5, 1 / 12))
moments("gumbel_r", lambda: (numpy.euler_gamma, PI**2 / 6))
moments("halfnorm", lambda: (math.sqrt(2 / PI), 1 - 2 / PI))
moments("halflogistic", lambda: (math.log(4), PI**2 / 3 - math.log(4) ** 2))
moments("gamma", lambda a: (a, a))
moments("chi2", lambda df: (df, 2 * df))
moments("beta", lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))))
moments("lognorm", lambda s: (exp(s * s / 2), exp(s * s) * expm1(s * s)))
moments("weibull_min", lambda c: (gamma(1 + 1 / c), gamma(1 + 2 / c) - gamma(1 + 1 / c) ** 2))
moments("t", lambda df: (where(df > 1, 0.0, INF), where(df > 2, 1 + 2 / (df - 2), where(df > 1, INF, math.nan))))
moments("invgamma", lambda a: (where(a > 1, 1 / (a - 1), INF), where(a > 2, 1 / ((a - 1) ** 2 * (a - 2)), INF)))
moments("pareto", lambda b: (where(b > 1, b / (b - 1), INF), where(b > 2, b / ((b - 1) ** 2 * (b - 2)), INF)))
moments("truncexpon", lambda b: (1 - b / expm1(b), 1 - (b / (2 * numpy.sinh(b / 2))) ** 2))
moments("truncnorm", _truncnorm)
