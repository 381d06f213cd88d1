"""`logsumexp` and the softmax. Each subtracts its largest term, a constant that cancels at every order."""

import math
from typing import Any

import numpy
from scipy import special

from minipy.array.types import AnyArray, ArrayLike, Axes
from minipy.autodiff.primitive import copy_of
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain
from minipy.numpy._routing.registry import composite


def _peak(x: AnyArray, axis: Axes, finite: bool = True, **options: Any) -> AnyArray:
    """Return the largest real part along `axis`, detached; with `finite`, zero in place of an infinity."""
    peak = copy_of(convert.stored(numpy.max(x.real, axis, keepdims=True, **options)), detach=True)
    return numpy.where(numpy.isfinite(peak), peak, peak.dtype.type(0)) if finite else peak


@composite(special.logsumexp, verify=False)
def _logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> AnyArray | tuple[AnyArray, AnyArray]:
    given = [convert.operand(x) for x in ((a,) if b is None else (a, b))]
    dtype = numpy.result_type(*(numpy.empty(1, x.dtype) if hasattr(x, "dtype") else x for x in given), 1.0)
    x, *weights = (numpy.atleast_1d(convert.array(x, dtype)) for x in given)
    with numpy.errstate(all="ignore"):
        if weights:
            # A term of weight zero is left out of the value, but still has a derivative in that weight.
            peak = _peak(numpy.where(weights[0] == 0, dtype.type(-math.inf), x), axis, initial=-math.inf)
            terms = chain(weights[0], numpy.exp(x - peak))
        else:
            peak = _peak(x, axis) if x.size else _peak(x, axis, initial=-math.inf)
            terms = numpy.exp(x - peak)
        total = terms.sum(axis, keepdims=True)
        results = [numpy.log(abs(total) if return_sign else total) + peak]
        if return_sign:
            results.append(total / abs(total) if dtype.kind == "c" else numpy.sign(total))
    results = [convert.as_result(r if keepdims else r.squeeze(axis)) for r in results]
    return tuple(results) if return_sign else results[0]


@composite(special.softmax, verify=False)
def _softmax(x: ArrayLike, axis: Axes = None) -> AnyArray:
    x = convert.array(x)
    terms = numpy.exp(x - _peak(x, axis, finite=False))
    return terms / terms.sum(axis, keepdims=True)


@composite(special.log_softmax, verify=False)
def _log_softmax(x: ArrayLike, axis: Axes = None) -> AnyArray:
    x = convert.array(x)
    shifted = x - _peak(x, axis)
    with numpy.errstate(divide="ignore"):
        return shifted - numpy.log(numpy.exp(shifted).sum(axis, keepdims=True))
