"""Asymptotic series, for slopes whose closed forms are differences that cancel far from the origin.

They are written with differentiable functions, so that they serve every order.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy import where
from scipy.special import psi

from minipy.array.types import AnyArray, Operand
from minipy.array.values import Value

_GAUSSIAN = [float(math.prod(range(1, 2 * k, 2))) for k in range(15)]
GAUSSIAN_FROM = 10.0
"""The size of `x` from which the series in `1 / (2 x**2)` are exact to rounding."""
_BESSEL_TERMS = 12


def in_tail(far: AnyArray, series: Callable[[AnyArray], AnyArray], x: AnyArray, near: AnyArray) -> AnyArray:
    """Return `series(x)` where `far` holds, and `near` elsewhere."""
    if not isinstance(far, Value) and not isinstance(near, Value) and not far.any():
        return near
    return where(far, series(where(far, x, x.dtype.type(1000))), near)


def _polynomial(coefficients: Sequence[float], u: AnyArray) -> AnyArray:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * u + coefficient
    return total


def gaussian_excess(x: AnyArray, sign: int) -> AnyArray:
    """Return `2 x dawsn(x) - 1` for the sign 1, and `sqrt(pi) x erfcx(x) - 1` for -1."""
    u = sign / 2 * (1 / x) ** 2
    return u * _polynomial(_GAUSSIAN[1:], u)


def scaled_bessel_slope(order: Operand, x: AnyArray, sign: int, near: AnyArray) -> AnyArray:
    """Return the derivative of `kve` for the sign 1 and of `ive` for -1, given its closed form `near`."""

    def series(x: AnyArray) -> AnyArray:
        term: Any = 1.0
        total: Any = 0.5
        for k in range(1, _BESSEL_TERMS):
            term = term * (sign * (4 * order * order - (2 * k - 1) ** 2) / (8 * k)) / x
            total = total + (k + 0.5) * term
        return -math.sqrt(math.pi / 2 if sign > 0 else 0.5 / math.pi) * total * x**-1.5

    return near if x.dtype.kind == "c" else in_tail(x > 40 + 4 * order * order, series, x, near)


def psi_gain(x: AnyArray, step: Operand) -> AnyArray:
    """Return `psi(x + step) - psi(x)`."""

    def series(x: AnyArray) -> AnyArray:
        u, v = 1 / x, 1 / (x + step)
        return numpy.log1p(step * u) + step * u * v * (0.5 + (u + v) * (1 / 12 - (u * u + v * v) / 120))

    return in_tail((x > 200) & (x + step > 200), series, x, psi(x + step) - psi(x))
