"""Reductions that skip NaNs. A skipped element has no effect, so its gradient is zero."""

import math
from typing import Any, cast

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Function, Missing
from minipy.array.values import Array
from minipy.numpy._reducing.reductions import root_of
from minipy.numpy._reducing.sorting import numeric
from minipy.numpy._reducing.ufunc_methods import reduce
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.registry import composite


def _replaced(a: ArrayLike, filler: float) -> AnyArray:
    x = numeric(a)
    return numpy.where(numpy.isnan(x), x.dtype.type(filler), x) if x.dtype.kind in "fc" else x


def _counted(x: AnyArray, where: ArrayLike | Missing, dtype: DTypeLike) -> ArrayLike | Missing:
    """Return `where` narrowed to the elements that are numbers."""
    if x.dtype.kind not in "fc":
        return where
    if dtype is not None and numpy.dtype(dtype).kind not in "fc":
        raise TypeError("A statistic of floating values needs a floating dtype.")
    numbers = convert.array(x == x)
    if isinstance(where, Missing) or where is True:
        return numbers
    return numbers & numpy.broadcast_to(numeric(where), x.shape)


def _register_total(original: Function, ufunc: numpy.ufunc) -> None:
    @composite(original, verify=False)
    def total(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool | Missing = MISSING,
        initial: ArrayLike | Missing | None = MISSING,
        where: ArrayLike | Missing = MISSING,
    ) -> AnyArray:
        return reduce(ufunc, _replaced(a, ufunc.identity), axis, dtype, None, keepdims, initial, where)


def _register_running(original: Function, ordinary: Function, identity: int) -> None:
    @composite(original, verify=False)
    def running(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> AnyArray:
        return ordinary(_replaced(a, identity), axis, dtype)


def _register_extreme(original: Function, ufunc: numpy.ufunc) -> None:
    @composite(original)
    def extreme(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool | Missing = MISSING,
        initial: ArrayLike | Missing | None = MISSING,
        where: ArrayLike | Missing = MISSING,
    ) -> AnyArray:
        return reduce(ufunc, a, axis, None, None, keepdims, initial, where)


def _register_position(original: Function, ordinary: Function, loser: float) -> None:
    @composite(original, verify=False)
    def position(
        a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool | Missing = MISSING
    ) -> AnyArray:
        x = numeric(a)
        if x.dtype.kind in "fc" and x.size and convert.array(numpy.isnan(x).all(axis)).any():
            raise ValueError("A slice holds nothing but NaN.")
        return ordinary(_replaced(x, loser), axis, keepdims=keepdims)


_register_total(numpy.nansum, numpy.add)
_register_total(numpy.nanprod, numpy.multiply)
_register_running(numpy.nancumsum, numpy.cumsum, 0)
_register_running(numpy.nancumprod, numpy.cumprod, 1)
_register_extreme(numpy.nanmax, numpy.fmax)
_register_extreme(numpy.nanmin, numpy.fmin)
_register_position(numpy.nanargmax, numpy.argmax, -math.inf)
_register_position(numpy.nanargmin, numpy.argmin, math.inf)


@composite(numpy.nanmean)
def _nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool | Missing = MISSING,
    *,
    where: ArrayLike | Missing = MISSING,
) -> AnyArray:
    x = numeric(a)
    with numpy.errstate(invalid="ignore"):
        return x.mean(axis, dtype, keepdims=keepdims, where=_counted(x, where, dtype))


@composite(numpy.nanvar)
def _nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool | Missing = MISSING,
    *,
    where: ArrayLike | Missing = MISSING,
    **options: Any,
) -> AnyArray:
    x = numeric(a)
    where = _counted(x, where, dtype)
    with numpy.errstate(invalid="ignore", divide="ignore"):
        variance = numpy.var(_replaced(x, 0), axis, dtype, None, ddof, keepdims, where=where, **options)  # type: ignore[arg-type]
    if x.dtype.kind not in "fc":
        return variance
    # Where `var` has no degrees of freedom it gives infinity, and this gives NaN.
    correction = options.get("correction", MISSING)
    free = cast(Array, where).sum(axis, keepdims=keepdims) > (ddof if correction is MISSING else correction)
    return convert.as_result(numpy.where(convert.stored(free), variance, variance.dtype.type(math.nan)))


@composite(numpy.nanstd)
def _nanstd(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, out: None = None, *args: Any, **kwargs: Any
) -> AnyArray:
    return root_of(_nanvar, a, axis, dtype, *args, **kwargs)


miniature.suits(numpy.nanmax, numpy.nanmin, numpy.nanmean, numpy.nanvar, numpy.nanstd)
