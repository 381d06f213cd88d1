"""The distribution functions of the gamma, beta and Student's t laws, and their inverses.

A derivative in a shape parameter has no closed form. It is the integral of the density's own derivative,
which sums to zero over the whole line, so the smaller tail gives it without cancellation. That tail is
integrated by the exp-sinh rule, whose nodes cover every scale. One primitive serves all orders.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
from numpy import exp, expm1, log, log1p, sqrt, where
from scipy import special

from minipy.array.types import AnyArray
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive, Rule
from minipy.numpy._routing.chain import chain, chain_over
from minipy.scipy._gamma import polygamma
from minipy.scipy._rules import define

Order = tuple[int, ...]
"""How many times to differentiate in each shape parameter."""
Statistics = AnyArray | tuple[AnyArray, ...]

_STEP = 1 / 32
_GRID = numpy.arange(-4, 4.5, _STEP)
_NODES = exp(math.pi / 2 * numpy.sinh(_GRID))
_WEIGHTS = _STEP * math.pi / 2 * numpy.cosh(_GRID) * _NODES
_BLOCK = 256  # elements integrated at once, so that the temporaries fit in a cache
_MANY_DEGREES = 100.0
_STUDENT_SERIES = ((1, -1 / 4), (3, 1 / 24), (5, -1 / 20), (7, 17 / 112))
"""Powers of `1 / df` and their coefficients, in the logarithm of Student's constant over the normal law's."""


class _Law(NamedTuple):
    """A density. Each function takes the shape parameters last."""

    density: Callable[..., AnyArray]
    statistics: Callable[..., Statistics]
    """Turns a point into the form that `score` takes, which in a tail would underflow as a point."""
    score: Callable[..., AnyArray]
    """Given an `Order` and statistics: that derivative of the density's logarithm."""
    tail: Callable[..., tuple[Statistics, AnyArray]]
    """Given a column of points: statistics at the nodes of each one's tail, and the signed mass there."""


def product_of_powers(log_factor: AnyArray, *powers: tuple[AnyArray, AnyArray, AnyArray]) -> AnyArray:
    """Return `exp(log_factor)` times `base**exponent` for each `(base, its logarithm, exponent)`.

    Summing logarithms avoids overflow, but would lose the slope where a base is zero.
    """
    vanishing = math.prod(where(base == 0, base**exponent, 1.0) for base, _, exponent in powers)
    logarithms = (where(base == 0, 0.0, exponent * logarithm) for base, logarithm, exponent in powers)
    return chain(vanishing, exp(sum(logarithms, log_factor)))


def gamma_density(x: AnyArray, a: AnyArray) -> AnyArray:
    """Return the density of the gamma law."""
    return where(x == math.inf, 0, product_of_powers(-x - special.gammaln(a), (x, log(x), a - 1)))


def beta_density(x: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
    """Return the density of the beta law."""
    return product_of_powers(-special.betaln(a, b), (x, log(x), a - 1), (1 - x, log1p(-x), b - 1))


def _psi(n: int, x: AnyArray) -> AnyArray:
    return polygamma(n, x) if n else special.psi(x)


def _gamma_tail(x: AnyArray, a: AnyArray) -> tuple[Statistics, AnyArray]:
    reach = where(x < a + 1, -1, 1) / (abs(a - x) + sqrt(x))
    log_t = log(x) + reach * _NODES
    return log_t, where(x == math.inf, 0, -reach * exp(a * log_t - exp(log_t) - special.gammaln(a)))


def _beta_score(order: Order, logs: Statistics, a: AnyArray, b: AnyArray) -> AnyArray:
    n = sum(order)
    score = _psi(n - 1, a + b)
    for count, shape, logarithm in zip(order, (a, b), logs, strict=True):
        if count == n:
            score = score - _psi(n - 1, shape) + (logarithm if n == 1 else 0)
    return score


def _beta_tail(x: AnyArray, a: AnyArray, b: AnyArray) -> tuple[Statistics, AnyArray]:
    reach = where(x < (a + 1) / (a + b + 2), -1, 1) / (abs(a - (a + b) * x) + sqrt((a + b) * x * (1 - x)))
    odds = special.logit(x) + reach * _NODES
    logs = special.log_expit(odds), special.log_expit(-odds)
    return logs, -reach * exp(a * logs[0] + b * logs[1] - special.betaln(a, b))


def student_log_density(x: AnyArray, df: AnyArray) -> AnyArray:
    """Return the logarithm of Student's density."""
    # Near the normal law, the terms of a derivative in `df` cancel. Those of series in `1 / df` do not.
    many = df > _MANY_DEGREES
    inverse, few = 1 / where(many, df, _MANY_DEGREES), where(many, _MANY_DEGREES, df)
    series = sum(c * inverse**k for k, c in _STUDENT_SERIES) - math.log(2 * math.pi) / 2
    constant = where(many, series, log(special.poch(few / 2, 0.5)) - log(math.pi * few) / 2)
    near = (many & (x * x < df / 100)) | (df == math.inf)
    square, finite = where(near, x * x, 0), where(near, 1, df)
    ratio: Any = where(numpy.isinf(square), 0, square) * inverse
    quotient = functools.reduce(lambda rest, k: 1 / k - ratio * rest, range(8, 0, -1), 1 / 9)  # log1p(ratio) / ratio
    return constant - where(near, square * (1 + inverse) * quotient, (finite + 1) * log1p(x * x / finite)) / 2


def _student_score(order: Order, square: AnyArray, df: AnyArray) -> AnyArray:
    def log_ratio(m: int) -> AnyArray:  # the m-th derivative of log1p(square / df)
        return (-1) ** m * math.factorial(m - 1) * df**-m * -expm1(-m * log1p(square / df)) if m else log1p(square / df)

    (n,) = order
    constant = (_psi(n - 1, (df + 1) / 2) - _psi(n - 1, df / 2)) / 2**n + (-1) ** n * math.factorial(n - 1) / df**n / 2
    series = sum(c * (-1) ** n * math.perm(k + n - 1, n) * df ** -(k + n) for k, c in _STUDENT_SERIES)
    return where(df > _MANY_DEGREES, series, constant) - ((df + 1) * log_ratio(n) + n * log_ratio(n - 1)) / 2


def _student_tail(x: AnyArray, df: AnyArray) -> tuple[Statistics, AnyArray]:
    reach = (df + x * x) / ((df + 1) * abs(x) + sqrt(df * (df + 1)))
    t = abs(x) + reach * _NODES
    return t * t, where(numpy.isinf(x), 0, where(x < 0, reach, -reach) * exp(student_log_density(t, df)))


_GAMMA = _Law(
    gamma_density,
    log,
    lambda order, log_t, a: (log_t if order == (1,) else 0) - _psi(order[0] - 1, a),
    _gamma_tail,
)
_BETA = _Law(
    beta_density,
    lambda x: (log(x), log1p(-x)),
    _beta_score,
    _beta_tail,
)
_STUDENT = _Law(lambda x, df: exp(student_log_density(x, df)), lambda x: x * x, _student_score, _student_tail)


def _shifted(order: Order, position: int, by: int) -> Order:
    return tuple(n + by * (i == position) for i, n in enumerate(order))


def _relative(law: _Law, order: Order, statistics: Statistics, shapes: Sequence[AnyArray]) -> AnyArray | float:
    """Return a derivative of the density over the density, by Leibniz's rule on `p' = p * score`."""
    score = functools.cache(lambda order: law.score(order, statistics, *shapes))

    @functools.cache
    def relative(order: Order) -> AnyArray | float:
        if not any(order):
            return 1.0
        position = order.index(max(order))
        rest = _shifted(order, position, -1)
        return sum(
            math.prod(map(math.comb, rest, part))
            * score(_shifted(part, position, 1))
            * relative(tuple(n - k for n, k in zip(rest, part, strict=True)))
            for part in itertools.product(*(range(n + 1) for n in rest))
        )

    return relative(order)


def _integrate(*operands: AnyArray, law: _Law, order: Order) -> AnyArray:
    arrays = numpy.broadcast_arrays(*(numpy.asarray(x, float) for x in operands))
    columns = [x.reshape(-1, 1) for x in arrays]
    out = numpy.empty(arrays[0].size, numpy.result_type(*operands))
    with numpy.errstate(all="ignore"):
        for start in range(0, out.size, _BLOCK):
            x, *shapes = (column[start : start + _BLOCK] for column in columns)
            statistics, mass = law.tail(x, *shapes)
            out[start : start + _BLOCK] = chain(mass, _relative(law, order, statistics, shapes)) @ _WEIGHTS
    return out.reshape(arrays[0].shape)[()]


def _rules(g: AnyArray, wanted: Sequence[bool], law: _Law, order: Order, x: AnyArray, *shapes: AnyArray) -> list[Any]:
    by_point = None
    if wanted[0]:
        by_point = chain(g, chain(law.density(x, *shapes), _relative(law, order, law.statistics(x), shapes)))
    orders = [_shifted(order, position, 1) if want else None for position, want in enumerate(wanted[1:])]
    return [by_point, *(order and chain(g, _derivative(law, order, x, *shapes)) for order in orders)]


_BY_SHAPE_COUNT = {
    len(names) - 1: Primitive("cdf_by_shape", POINTWISE, _integrate, names=names, joint=joint)
    for names, joint in (
        ("xa", lambda g, wanted, x, a, *, law, order: _rules(g, wanted, law, order, x, a)),
        ("xab", lambda g, wanted, x, a, b, *, law, order: _rules(g, wanted, law, order, x, a, b)),
    )
}


def _derivative(law: _Law, order: Order, x: AnyArray, *shapes: AnyArray) -> AnyArray:
    """Return a derivative of the distribution function in its shape parameters."""
    return _BY_SHAPE_COUNT[len(shapes)](x, *shapes, law=law, order=order)


def _define_one_shape(law: _Law, sign: int, function: numpy.ufunc, inverse: numpy.ufunc) -> None:
    define(
        function,
        lambda g, x, y: chain(sign * g, _derivative(law, (1,), y, x)),
        lambda g, x, y: chain(sign * g, law.density(y, x)),
    )
    define(
        inverse,
        lambda g, out, x: chain(-g, chain_over(_derivative(law, (1,), out, x), law.density(out, x))),
        lambda g, out, x: chain_over(sign * g, law.density(out, x)),
    )


def _define_beta(sign: int, function: numpy.ufunc, inverse: numpy.ufunc) -> None:
    def by_shape(order: Order) -> Rule:
        return lambda g, x, y, z: chain(sign * g, _derivative(_BETA, order, z, x, y))

    def inverse_by_shape(order: Order) -> Rule:
        return lambda g, out, x, y: chain(
            -g, chain_over(_derivative(_BETA, order, out, x, y), _BETA.density(out, x, y))
        )

    define(function, by_shape((1, 0)), by_shape((0, 1)), lambda g, x, y, z: chain(sign * g, _BETA.density(z, x, y)))
    define(
        inverse,
        inverse_by_shape((1, 0)),
        inverse_by_shape((0, 1)),
        lambda g, out, x, y: chain_over(sign * g, _BETA.density(out, x, y)),
    )


_define_one_shape(_GAMMA, 1, special.gammainc, special.gammaincinv)
_define_one_shape(_GAMMA, -1, special.gammaincc, special.gammainccinv)
_define_one_shape(_STUDENT, 1, special.stdtr, special.stdtrit)
_define_beta(1, special.betainc, special.betaincinv)
_define_beta(-1, special.betaincc, special.betainccinv)
