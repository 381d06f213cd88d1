"""Ranges, weighted averages, covariances and correlations."""

import functools
import math
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Missing
from minipy.autodiff.primitive import copy_of
from minipy.numpy._reducing.sorting import numeric
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc


@composite(numpy.ptp, verify=False)
def _ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool | Missing = MISSING) -> AnyArray:
    x = numeric(a)
    return lift_ufunc(numpy.subtract)(x.max(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims))


def aligned_weights(weights: ArrayLike, x: AnyArray, axes: tuple[int, ...] | None) -> AnyArray:
    """Return weights for all of `x`, or for its `axes` in the order given, in a shape that broadcasts against it."""
    weights = numeric(weights)
    if weights.shape == x.shape:
        return weights
    if axes is None or weights.shape != tuple(x.shape[a] for a in axes):
        raise ValueError("The weights have neither the shape of the array nor that of the axes named.")
    weights = weights.transpose([axes.index(a) for a in sorted(axes)])
    return weights.reshape([n if a in axes else 1 for a, n in enumerate(x.shape)])


@composite(numpy.average, verify=False)
def _average(
    a: ArrayLike,
    axis: Axes | list[int] = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool | Missing = MISSING,
) -> AnyArray | tuple[AnyArray, AnyArray]:
    x = numeric(a)
    axes = None if axis is None else convert.axis_tuple(tuple(axis) if isinstance(axis, list) else axis, x.ndim)
    if weights is None:
        result = x.mean(axes, keepdims=keepdims)
        total = x.size / result.size
    else:
        weights = aligned_weights(weights, x, axes)
        dtype = numpy.result_type(x.dtype, weights.dtype, *("d" * (x.dtype.kind in "biu")))
        x, weights = convert.array(x, dtype), convert.array(weights, dtype)
        total = weights.sum(axes, keepdims=keepdims)
        if (total == 0).any():
            raise ZeroDivisionError("The weights sum to zero.")
        result = (x * weights).sum(axes, keepdims=keepdims) / total
    return (result, convert.as_result(filled(total, result.shape, result.dtype))) if returned else result


@functools.cache
def _turns_single_row() -> bool:
    """Tell whether `rowvar=False` applies to a matrix of one row, which older NumPys take as one variable."""
    return numpy.cov(numpy.ones((1, 2)), rowvar=False, ddof=0).ndim == 2


def _variables(a: ArrayLike, dtype: DTypeLike, by_column: bool, always: bool) -> Any:
    """Return a matrix with one row for each variable."""
    x = convert.array(a, dtype)
    if x.ndim > 2:
        raise ValueError("The observations have more than two axes.")
    return x.T if by_column and x.ndim == 2 and (always or len(x) != 1) else numpy.atleast_2d(x)


def _observation_weights(weights: ArrayLike, count: int, whole: bool) -> AnyArray:
    weights = convert.array(weights, float)
    if weights.shape != (count,) or (weights < 0).any() or (whole and (weights != numpy.rint(weights)).any()):
        raise ValueError("There must be one weight for each observation, not negative, and whole if a frequency.")
    return weights


@composite(numpy.cov, verify=False)
def _cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> AnyArray:
    ddof = int(not bias) if ddof is None else convert.plain(ddof)
    if ddof != int(ddof):
        raise ValueError("`ddof` must be a whole number.")
    given = [numeric(m)] if y is None else [numeric(m), numeric(y)]
    dtype = numpy.result_type(*(part.dtype for part in given), float) if dtype is None else numpy.dtype(dtype)
    x = _variables(given[0], dtype, not rowvar, _turns_single_row())
    if not len(x):
        return filled(0, (0, 0), float)
    if y is not None:
        x = numpy.concatenate([x, _variables(given[1], dtype, not rowvar, always=False)])
    if x.dtype.kind not in "fc":
        raise TypeError("A covariance needs a floating dtype.")
    count = x.shape[1]
    weights = None if fweights is None else _observation_weights(fweights, count, whole=True)
    if aweights is not None:
        aweights = _observation_weights(aweights, count, whole=False)
        weights = aweights if weights is None else weights * aweights
    centred: AnyArray = (x - _average(x, 1, weights, keepdims=True)).astype(dtype, copy=False)
    if weights is None:
        scale = 1 / (count - int(ddof)) if count > ddof else math.inf
        return (centred @ centred.conj().T * scale).squeeze()
    total = weights.sum()
    freedom = total - int(ddof) * (1 if aweights is None else (weights * aweights).sum() / total)
    return (centred @ (centred * weights).conj().T / numpy.maximum(freedom, 0)).squeeze()


@composite(numpy.corrcoef)
def _corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool | Missing = MISSING,
    ddof: float | Missing = MISSING,
    *,
    dtype: DTypeLike = None,
) -> AnyArray:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = numpy.sqrt(covariance.diagonal().real)
    result = covariance / spread[:, None] / spread
    if result.dtype.kind == "c":
        return result
    # Only rounding leaves [-1, 1], so the correction is kept out of the derivatives.
    fixed = copy_of(result, detach=True)
    return result + (numpy.minimum(numpy.maximum(fixed, -1), 1) - fixed)


miniature.suits(numpy.corrcoef)
