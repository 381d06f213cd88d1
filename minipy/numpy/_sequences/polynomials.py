"""Polynomials as rows of coefficients, the highest power first."""

from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function, Operand
from minipy.array.values import Array, scalar
from minipy.autodiff import tape
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.errors import Unsupported, warn
from minipy.numpy._elementwise.rounding import isclose
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain, chain_over
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.passing import pass_through
from minipy.numpy._routing.registry import composite, direct
from minipy.numpy._routing.routes import call
from minipy.numpy._sequences.convolution import convolve
from minipy.numpy._sequences.dropped_zeros import combining, keeping_zeros, shortened, whole

_RankWarning = vars(numpy.exceptions).get("RankWarning") or vars(numpy)["RankWarning"]


@direct(*(f"poly{name}" for name in "val add sub mul div der int".split()), numpy.roots)
def _opening_classes(original: Function, /, *args: object, **kwargs: object) -> Any:
    """Give a function the coefficients of a tracked `poly1d`, which no search for arrays looks into."""
    count = 1 if original in (numpy.polyval, numpy.polyder, numpy.polyint, numpy.roots) else 2
    tracked = [p for p in args[:count] if isinstance(p, numpy.poly1d) and tape.is_tracked(p.coeffs)]
    if not tracked:
        return call(original, args, kwargs, past_direct=True)

    def on_rows(*given: object) -> Any:
        rows = tuple(p.coeffs if isinstance(p, numpy.poly1d) else p for p in given)
        result = call(original, rows + args[count:], kwargs, past_direct=True)
        if original in (numpy.polyval, numpy.roots):
            return result
        return tuple(map(type(tracked[0]), result)) if original is numpy.polydiv else type(tracked[0])(result)

    combines = original not in (numpy.polyval, numpy.roots, numpy.polydiv)
    return (combining(on_rows) if combines else on_rows)(*args[:count])


def _coefficients(p: ArrayLike) -> Array:
    if isinstance(p, numpy.poly1d):
        raise Unsupported("a poly1d is among its arguments")
    return convert.array(p)


def _row(p: ArrayLike) -> Any:
    return numpy.atleast_1d(_coefficients(p))


def _horner(p: AnyArray, x: AnyArray) -> AnyArray:
    value = numpy.zeros_like(x)
    for coefficient in p:
        value = value * x + coefficient
    return value


@composite(numpy.polyval, verify=False)
def _polyval(p: ArrayLike, x: ArrayLike) -> AnyArray:
    p = whole(p)
    return _horner(convert.array(p.coeffs if isinstance(p, numpy.poly1d) else p), _coefficients(x))


def _aligned(a1: ArrayLike, a2: ArrayLike) -> tuple[AnyArray, AnyArray]:
    rows = _row(a1), _row(a2)
    length = max(map(len, rows))
    p, q = (p if len(p) == length else numpy.concatenate([filled(0, length - len(p), p.dtype), p]) for p in rows)
    return p, q


@composite(numpy.polyadd, verify=False)
@combining
def _polyadd(a1: ArrayLike, a2: ArrayLike) -> AnyArray:
    return numpy.add(*_aligned(a1, a2))


@composite(numpy.polysub, verify=False)
@combining
def _polysub(a1: ArrayLike, a2: ArrayLike) -> AnyArray:
    return numpy.subtract(*_aligned(a1, a2))


def _from_leading(p: Array, negligible: AnyArray, name: str) -> Array:
    """Return `p` without its negligible leading coefficients.

    What is left of a tracked `p` has a derivative only as a polynomial: see `_dropped_zeros`.
    """
    if keeping_zeros.get() and tape.is_tracked(p):
        return p
    count = min(int(numpy.cumprod(negligible).sum()), len(p) - 1)
    if count <= 0:
        return p
    return shortened(p, p[count:], f"numpy.{name}, where it drops a leading coefficient of zero,")


@composite(numpy.polymul, verify=False)
@combining
def _polymul(a1: ArrayLike, a2: ArrayLike) -> AnyArray:
    rows = [p if p.size else filled(0, 1, p.dtype) for p in (_row(a1), _row(a2))]
    first, second = (_from_leading(p, p == 0, "polymul") for p in rows)
    return convolve(first, second)


@composite(numpy.polydiv)
def _polydiv(u: ArrayLike, v: ArrayLike) -> tuple[AnyArray, AnyArray]:
    u, v = _row(u) + 0.0, _row(v) + 0.0
    rest, steps = u.astype(numpy.result_type(u.dtype, v.dtype)), len(u) - len(v) + 1
    quotient, inverse = filled(0, max(steps, 1), rest.dtype), 1.0 / v[:1]
    for k in range(steps):
        quotient[k : k + 1] = factor = inverse * rest[k : k + 1]
        rest[k : k + len(v)] -= factor * v
    # The places that the division cleared are zero whatever the coefficients, so dropping them loses nothing.
    negligible, cleared = isclose(rest, 0), min(max(steps, 0), len(rest) - 1)
    start = int(numpy.cumprod(negligible[:cleared]).sum())
    return quotient, _from_leading(rest[start:], negligible[start:], "polydiv")


def _order(m: int) -> int:
    if int(m) < 0:
        raise ValueError("The order cannot be negative.")
    return int(m)


@composite(numpy.polyder, verify=False)
@combining
def _polyder(p: ArrayLike, m: int = 1) -> AnyArray:
    p = _coefficients(p)
    for _ in range(_order(m)):
        p = p[:-1] * numpy.arange(len(p) - 1, 0, -1)
    return p


@composite(numpy.polyint)
@combining
def _polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> AnyArray:
    p, m = _coefficients(p), _order(m)
    constants = _row(0.0 if k is None else k)
    if len(constants) == 1 and m > 1:
        constants = constants * numpy.ones(m)
    if len(constants) < m:
        raise ValueError("polyint needs one constant, or one for each integration.")
    for step in range(m):
        p = numpy.concatenate([p / numpy.arange(len(p), 0, -1), constants[step : step + 1]])
    return p


# Roots and characteristic polynomials come from eigenvalues, whose derivatives are singular at points where
# theirs are not. So NumPy finds the values, and a primitive that only copies them carries the rule.


def _solved(primitive: Primitive, original: Function, x: Array) -> AnyArray:
    return primitive.apply(x, pass_through(original, (copy_of(x, detach=True),), {}))


def _roots_rule(g: AnyArray, out: AnyArray, p: AnyArray) -> AnyArray | None:
    if len(p) < 2:
        return None
    slopes = _horner(p[:-1] * numpy.arange(len(p) - 1, 0, -1, dtype=p.real.dtype), out)
    powers = out[:, None] ** numpy.arange(len(p) - 1, -1, -1, dtype=p.real.dtype)
    return -chain(chain_over(g, slopes)[:, None], powers).sum(axis=0)


def _characteristic_rule(g: AnyArray, out: AnyArray, a: AnyArray) -> AnyArray:
    # Coefficient k + 1 has the derivative -B[k].T, where B[0] = I and B[k] = a B[k - 1] + out[k] I.
    term = identity = numpy.eye(len(a), dtype=a.dtype)
    total = g[1] * term
    for k in range(1, len(a)):
        term = a @ term + out[k] * identity
        total = total + g[k + 1] * term
    return -total.T


ROOTS = Primitive("roots", WHOLE, lambda p, found: found.copy(), _roots_rule, None)
CHARACTERISTIC = Primitive("poly", WHOLE, lambda a, found: found.copy(), _characteristic_rule, None)


@composite(numpy.roots, verify=False)
def _roots(p: ArrayLike) -> AnyArray:
    return _solved(ROOTS, numpy.roots, _row(p))


@composite(numpy.poly, verify=False)
def _poly(seq_of_zeros: ArrayLike) -> AnyArray | float:
    zeros = _row(seq_of_zeros)
    if zeros.ndim != 1:
        return _solved(CHARACTERISTIC, numpy.poly, zeros)
    if not zeros.size:
        return 1.0
    zeros = convert.stored(zeros, numpy.mintypecode(zeros.dtype.char))
    p = filled(0, len(zeros) + 1, zeros.dtype)
    p[0] = 1
    for k in range(len(zeros)):
        p[1 : k + 2] -= zeros[k : k + 1] * p[: k + 1]
    paired = zeros.dtype.kind == "c" and (numpy.sort(zeros) == numpy.sort(zeros.conj())).all()
    return p.real.copy() if paired else p


@composite(numpy.polyfit, verify=False)
def _polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> AnyArray | tuple[Operand, ...]:
    x, y, count = convert.array(x) + 0.0, convert.array(y) + 0.0, int(deg) + 1
    w = None if w is None else convert.array(w) + 0.0
    matching = y.ndim <= 2 and y.shape[:1] == x.shape and (w is None or w.shape == x.shape)
    if deg < 0 or x.ndim != 1 or not x.size or not matching:
        raise ValueError("polyfit needs a degree of 0 or more, and one y and one weight for each x in a row.")
    rcond = scalar(len(x) * numpy.finfo(x.dtype).eps) if rcond is None else rcond
    per_fit = (..., *[None] * (y.ndim - 1))
    design = numpy.vander(x, count)
    if w is not None:
        design *= w[:, None]
        y *= w[per_fit]
    # Columns of unit length keep the problem well conditioned, and decide the singular values that `full` gives.
    lengths = numpy.sqrt((design * design).sum(axis=0))
    design = design / lengths
    scaled, residuals, rank, singular_values = numpy.linalg.lstsq(design, y, rcond)
    fit = scaled / lengths[per_fit]
    if full:
        return fit, residuals, rank, singular_values, rcond
    if rank != count:
        warn("The fit may be poorly conditioned.", _RankWarning)
    if not cov:
        return fit
    spread = (numpy.linalg.inv(design.T @ design) / (lengths[:, None] * lengths))[per_fit]
    if cov == "unscaled":
        return fit, spread
    if len(x) <= count:
        raise ValueError("Scaling the covariance needs more points than coefficients.")
    return fit, spread * (residuals / (len(x) - count))
