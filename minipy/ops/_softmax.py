"""The softmax and its logarithm. Each subtracts the largest score, a constant that cancels at every order."""

import numpy

from minipy.array.types import AnyArray, ArrayLike
from minipy.array.values import Stored
from minipy.autodiff.kinds import ALONG_AXIS
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.dispatch.scope import current
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain


def _shifted(x: AnyArray, axis: int) -> AnyArray:
    peak = x.max(axis=axis, keepdims=True)
    return x - (copy_of(peak, detach=True) if isinstance(peak, Stored) else peak)


def _softmax(x: AnyArray, *, axis: int) -> AnyArray:
    terms = numpy.exp(_shifted(x, axis))
    return terms / terms.sum(axis=axis, keepdims=True)


def _log_softmax(x: AnyArray, *, axis: int) -> AnyArray:
    shifted = _shifted(x, axis)
    return shifted - numpy.log(numpy.exp(shifted).sum(axis=axis, keepdims=True))


def _softmax_rule(g: AnyArray, out: AnyArray, *, axis: int) -> AnyArray:
    weighted = chain(g, out)
    return weighted - chain(weighted.sum(axis=axis, keepdims=True), out)


def _log_softmax_rule(g: AnyArray, out: AnyArray, *, axis: int) -> AnyArray:
    return g - chain(g.sum(axis=axis, keepdims=True), numpy.exp(out))


_SOFTMAX = Primitive("softmax", ALONG_AXIS, _softmax, _softmax_rule)
_LOG_SOFTMAX = Primitive("log_softmax", ALONG_AXIS, _log_softmax, _log_softmax_rule)


def _normalized(primitive: Primitive, x: ArrayLike, axis: int) -> AnyArray:
    x = convert.inexact(convert.array(x))
    if x.dtype.kind == "c":
        raise TypeError(f"{primitive.name} takes real scores, not {x.dtype}.")
    axis = convert.axis_index(axis, x.ndim)
    if not x.size:
        return x.copy()
    if x.dtype == numpy.float16:  # a long sum would overflow
        return _normalized(primitive, x.astype(numpy.float32), axis).astype(x.dtype)
    if current().observer is None:
        return primitive.apply(x, axis=axis)
    # Step by step, so that the compiler can fuse it with its neighbours.
    return primitive.function(x, axis=axis)


def softmax(x: ArrayLike, axis: int = -1) -> AnyArray:
    """Return `exp(x)` scaled to sum to one along `axis`, without overflow. A score of `-inf` gets zero.

    >>> softmax([0.0, 0.0, -numpy.inf])
    array([0.5, 0.5, 0. ])
    """
    return _normalized(_SOFTMAX, x, axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> AnyArray:
    """Return the logarithm of `softmax(x, axis)`, accurate where that would round to zero."""
    return _normalized(_LOG_SOFTMAX, x, axis)
