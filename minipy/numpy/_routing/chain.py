"""The primitives that derivative rules multiply through, so that a zero stays zero through inf and NaN.

Masking with `where(g == 0, 0, ...)` inside a rule would give wrong second derivatives. These keep the
test inside the engine, and are differentiated by themselves.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import AnyArray, Function, Operand
from minipy.array.values import Value
from minipy.autodiff.kinds import BILINEAR, LINEAR, POINTWISE
from minipy.autodiff.primitive import Primitive

_ndarray, _float64 = numpy.ndarray, numpy.float64
_vdot: Function = getattr(numpy.vdot, "__wrapped__", numpy.vdot)  # without the dispatch, which would double its cost
_BLAS_THREADS_FROM = 10_000  # doubles; once woken, its threads spin for long, in the way of minipy's


def _has_nan(x: numpy.ndarray | numpy.generic) -> bool:
    if type(x) is not _float64 and x.ndim:
        line = x if x.ndim == 1 else x.ravel("K")
        x = _vdot(line, line)  # one fast pass with no temporary; infinities alone cannot make it NaN
    return x != x


def _chain(g: Operand, d: Operand) -> Any:
    out: Any = g * d
    if (type(d) is float and 0 < abs(d) < math.inf) or not _has_nan(out):
        return out
    return numpy.where((g == 0) | (d == 0), 0, out).astype(out.dtype, copy=False)[()]


def _chain_over(g: Operand, d: Operand) -> Any:
    out = g / d if type(g) is type(d) is _float64 else numpy.divide(g, d)
    if (type(d) is float and 0 < abs(d) < math.inf) or not _has_nan(out):
        return out
    return numpy.where((g == 0) | numpy.isinf(d), 0, out).astype(out.dtype, copy=False)[()]


def chain(g: Operand, d: Operand) -> Any:
    """Return `g * d`, but zero wherever either factor is zero."""
    if type(d) is float and type(g) is _ndarray and 0 < abs(d) < math.inf:
        return g * d
    if isinstance(g, Value) or isinstance(d, Value):
        return CHAIN.apply(g, d)
    return _chain(g, d)


def chain_over(g: Operand, d: Operand) -> Any:
    """Return `chain(g, 1 / d)`, in one step."""
    if isinstance(g, Value) or isinstance(d, Value):
        return CHAIN_OVER.apply(g, d)
    return _chain_over(g, d)


CHAIN = Primitive("chain", POINTWISE | BILINEAR, _chain, lambda g, y: chain(g, y), lambda g, x: chain(g, x), names="xy")
CHAIN_OVER = Primitive(
    "chain_over",
    POINTWISE | LINEAR,
    _chain_over,
    lambda g, y: chain_over(g, y),
    lambda g, out, y: -chain(chain_over(g, y), out),
    names="xy",
)


def chained_form(form: Callable[[Any, Any], Any], a: AnyArray, b: AnyArray) -> Any:
    """Return `form(a, b)`, a sum of products of raw arrays' elements, with each product taken as `chain` takes it.

    A zero times inf or NaN shows as a NaN in the result, so the usual call pays for one look at that.
    """
    out = form(a, b)
    if not (_has_nan(out) if isinstance(out, (numpy.ndarray, numpy.generic)) else numpy.isnan(out).any()):
        return out
    finite_a, finite_b = numpy.isfinite(a), numpy.isfinite(b)
    if finite_a.all() and finite_b.all():
        return out

    def count(wild_a: AnyArray, all_a: AnyArray, wild_b: AnyArray, all_b: AnyArray) -> Any:
        wild_a, all_a, wild_b, all_b = (x.astype(float) for x in (wild_a, all_a, wild_b, all_b))
        return numpy.rint(form(wild_a, all_b) + form(all_a, wild_b))  # a form may go through the FFT

    tame = form(numpy.where(finite_a, a, a.dtype.type(0)), numpy.where(finite_b, b, b.dtype.type(0)))
    wild_terms = count(~finite_a, a != 0, ~finite_b, b != 0)
    if out.dtype.kind != "c" and wild_terms.any():
        # Where all such terms are infinities of one sign, so is their sum.
        sign_a, sign_b = ((x > 0).astype(float) - (x < 0) for x in (a, b))
        balance = count(sign_a * ~finite_a, sign_a, sign_b * ~finite_b, sign_b)
        out = numpy.where(abs(balance) == wild_terms, numpy.copysign(math.inf, balance), math.nan)
    return numpy.where(wild_terms == 0, tame, out).astype(tame.dtype, copy=False)[()]


def _step(x: AnyArray | float, y: AnyArray | float) -> Any:
    out = numpy.logical_not(x <= y).astype(numpy.result_type(x, y))
    ties = numpy.equal(x, y)
    return (numpy.where(ties, out.dtype.type(0.5), out) if ties.any() else out)[()]


step = Primitive("step", POINTWISE, _step)
"""The share of `maximum(x, y)` that `x` gets: 1 above `y` or beside a NaN, 1/2 at it, 0 below."""

reaches = Primitive("reaches", POINTWISE, lambda x, y: ((x == y) | (x != x)).astype(x.dtype))
"""1 where `x` is the extreme `y`, or the NaN that made it so, else 0."""
