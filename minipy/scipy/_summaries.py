"""The statistics that summarise a sample."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy import exp, log, sqrt, where
from scipy import special, stats

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Function
from minipy.autodiff import tape
from minipy.errors import Unsupported
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.registry import NUMPY_1, composite
from minipy.scipy._sample import Policy, Sample

Limits = tuple[float | None, float | None] | None

# On NumPy 1, some of SciPy's statistics of float32 come out as float64.
_statistic = functools.partial(composite, may_widen=NUMPY_1)


@_statistic(stats.zmap)
def _zmap(
    scores: ArrayLike, compare: ArrayLike, axis: Axes = 0, ddof: int = 0, nan_policy: Policy = "propagate"
) -> AnyArray:
    s = Sample(compare, axis, nan_policy)
    z = (convert.inexact(scores) - s.mean(s.x)) / sqrt(s.variance(ddof))
    dtype = numpy.result_type(convert.inexact(scores).dtype, s.x.dtype)
    return (s.unless_constant(z) if scores is compare else z).astype(dtype, copy=False)


@_statistic(stats.zscore)
def _zscore(a: ArrayLike, axis: Axes = 0, ddof: int = 0, nan_policy: Policy = "propagate") -> AnyArray:
    return _zmap(a, a, axis, ddof, nan_policy)


@_statistic(stats.gzscore)
def _gzscore(a: ArrayLike, *, axis: Axes = 0, ddof: int = 0, nan_policy: Policy = "propagate") -> AnyArray:
    return _zscore(log(convert.array(a)), axis, ddof, nan_policy)


@_statistic(stats.skew)
def _skew(
    a: ArrayLike, axis: Axes = 0, bias: bool = True, nan_policy: Policy = "propagate", *, keepdims: bool = False
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(s.skew(bias))


@_statistic(stats.kurtosis)
def _kurtosis(
    a: ArrayLike,
    axis: Axes = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: Policy = "propagate",
    *,
    keepdims: bool = False,
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(s.kurtosis(bias) + (0 if fisher else 3))


@_statistic(stats.moment)
def _moment(
    a: ArrayLike,
    order: ArrayLike = 1,
    axis: Axes = 0,
    nan_policy: Policy = "propagate",
    *,
    center: ArrayLike | None = None,
    keepdims: bool = False,
) -> AnyArray:
    s, orders = Sample(a, axis, nan_policy, keepdims), numpy.asarray(convert.plain(order))
    centre = None if center is None else convert.array(center)
    if centre is not None and centre.ndim:
        raise Unsupported("`center` is an array")
    moments = [s.result(s.moment(int(k), centre) * (centre is not None or int(k) != 1)) for k in orders.ravel()]
    return numpy.stack(moments) if orders.size > 1 else moments[0]


@_statistic(stats.sem)
def _sem(
    a: ArrayLike, axis: Axes = 0, ddof: int = 1, nan_policy: Policy = "propagate", *, keepdims: bool = False
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(sqrt(s.variance(ddof) / s.size))


@_statistic(stats.variation)
def _variation(
    a: ArrayLike, axis: Axes = 0, nan_policy: Policy = "propagate", ddof: int = 0, *, keepdims: bool = False
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(sqrt(s.variance(ddof)) / s.mean(s.x))


@_statistic(stats.describe)
def _describe(
    a: ArrayLike, axis: Axes = 0, ddof: int = 1, bias: bool = True, nan_policy: Policy = "propagate"
) -> tuple[object, ...]:
    s = Sample(a, axis, nan_policy)
    if nan_policy == "omit" and numpy.isnan(s.x).any():
        raise Unsupported("it omits NaN with masked arrays")
    count = numpy.int64(math.prod(s.x.shape[k] for k in s.axes))
    moments = map(s.result, (s.mean(s.x), s.variance(ddof), s.skew(bias), s.kurtosis(bias)))
    return _DESCRIPTION(count, (s.x.min(s.axes), s.x.max(s.axes)), *moments)


_DESCRIPTION = type(stats.describe([0.0, 1.0]))

# Other means


@_statistic(stats.pmean)
def _pmean(
    a: ArrayLike,
    p: float,
    *,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    weights: ArrayLike | None = None,
    nan_policy: Policy = "propagate",
    keepdims: bool = False,
) -> AnyArray:
    s = Sample(convert.array(a, dtype), axis, nan_policy, keepdims)
    if tape.is_tracked(p) and p == 0:
        raise Unsupported("its power is tracked, and zero")
    x = s.x * where(s.x < 0, math.nan, 1.0).astype(s.x.dtype)
    with numpy.errstate(divide="ignore"):
        mean = exp(s.mean(log(x), weights)) if p == 0 else s.mean(x**p, weights) ** (1 / p)
    s.x = s.x if weights is None else s.x.astype(mean.dtype, copy=False)  # the weights may be wider
    return s.result(mean)


@_statistic(stats.gmean)
def _gmean(
    a: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, weights: ArrayLike | None = None, **options: Any
) -> AnyArray:
    return _pmean(a, 0, axis=axis, dtype=dtype, weights=weights, **options)


@_statistic(stats.hmean)
def _hmean(a: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, **options: Any) -> AnyArray:
    return _pmean(a, -1, axis=axis, dtype=dtype, **options)


@_statistic(stats.gstd)
def _gstd(
    a: ArrayLike, axis: Axes = 0, ddof: int = 1, *, keepdims: bool = False, nan_policy: Policy = "propagate"
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    s.x = log(s.x)
    return s.result(exp(sqrt(s.variance(ddof))))


def _within(
    a: ArrayLike,
    limits: Limits,
    inclusive: Sequence[bool],
    axis: Axes,
    nan_policy: Policy = "propagate",
    keepdims: bool = False,
) -> Sample:
    s = Sample(a, axis, nan_policy, keepdims)
    for limit, closed, side in zip(limits or (), inclusive, (1, -1), strict=False):
        if limit is not None:
            s.keep(~(side * s.x < side * limit if closed else side * s.x <= side * limit))
    return s


@_statistic(stats.tmean)
def _tmean(
    a: ArrayLike, limits: Limits = None, inclusive: Sequence[bool] = (True, True), axis: Axes = None, **options: Any
) -> AnyArray:
    s = _within(a, limits, inclusive, axis, **options)
    return s.result(s.mean(s.x))


def _trimmed_spread(original: Function, finish: Callable[[AnyArray, AnyArray], AnyArray]) -> None:
    @_statistic(original)
    def implementation(
        a: ArrayLike,
        limits: Limits = None,
        inclusive: Sequence[bool] = (True, True),
        axis: Axes = 0,
        ddof: int = 1,
        **options: Any,
    ) -> AnyArray:
        s = _within(a, limits, inclusive, axis, **options)
        return s.result(finish(s.variance(ddof), s.size))


_trimmed_spread(stats.tvar, lambda variance, size: variance)
_trimmed_spread(stats.tstd, lambda variance, size: sqrt(variance))
_trimmed_spread(stats.tsem, lambda variance, size: sqrt(variance / size))

# Order statistics


@_statistic(stats.trim_mean)
def _trim_mean(
    a: ArrayLike,
    proportiontocut: float,
    axis: int | None = 0,
    *,
    nan_policy: Policy = "propagate",
    keepdims: bool = False,
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    rank = numpy.argsort(numpy.argsort(s.x, axis), axis).reshape(s.x.shape)  # NaN comes last
    cut = numpy.floor(proportiontocut * s.size)
    s.keep(((rank >= cut) & (rank < s.size - cut)) | (s.x != s.x))
    return s.result(s.mean(s.x))


def _unit(scale: ArrayLike | str, normal: float) -> AnyArray | float:
    return normal if isinstance(scale, str) else convert.operand(scale)


_QUARTILE = float(special.ndtri(0.75))


@_statistic(stats.iqr)
def _iqr(
    x: ArrayLike,
    axis: Axes = None,
    rng: Sequence[float] = (25, 75),
    scale: ArrayLike | str = 1.0,
    nan_policy: Policy = "propagate",
    interpolation: str = "linear",
    keepdims: bool = False,
) -> AnyArray:
    s, percentile = (
        Sample(x, axis, nan_policy, keepdims),
        numpy.nanpercentile if nan_policy == "omit" else numpy.percentile,
    )
    low, high = percentile(s.x, sorted(rng), s.axes, method=interpolation, keepdims=True)  # type: ignore[call-overload]
    return s.result(high - low) / _unit(scale, 2 * _QUARTILE)


@_statistic(stats.median_abs_deviation)
def _median_abs_deviation(
    x: ArrayLike,
    axis: Axes = 0,
    center: Function | None = None,
    scale: ArrayLike | str = 1.0,
    nan_policy: Policy = "propagate",
    *,
    keepdims: bool = False,
) -> AnyArray:
    s, median = Sample(x, axis, nan_policy, keepdims), numpy.nanmedian if nan_policy == "omit" else numpy.median
    if center is not None and nan_policy == "omit":
        raise Unsupported("it has a `center` and omits NaN")
    centre = numpy.expand_dims((center or median)(s.x, axis=axis), s.axes)
    return s.result(median(abs(s.x - centre), s.axes, keepdims=True)) / _unit(scale, _QUARTILE)


# Angles and probabilities


def _resultant(s: Sample, period: float) -> tuple[AnyArray, AnyArray]:
    angles = s.x * (math.tau / period)
    return s.mean(numpy.sin(angles)), s.mean(numpy.cos(angles))


@_statistic(stats.circmean)
def _circmean(
    samples: ArrayLike,
    high: float = math.tau,
    low: float = 0,
    axis: Axes = None,
    nan_policy: Policy = "propagate",
    *,
    keepdims: bool = False,
) -> AnyArray:
    s, period = Sample(samples, axis, nan_policy, keepdims), high - low
    return s.result((numpy.arctan2(*_resultant(s, period)) * (period / math.tau) - low) % period + low)


@_statistic(stats.circvar)
def _circvar(
    samples: ArrayLike,
    high: float = math.tau,
    low: float = 0,
    axis: Axes = None,
    nan_policy: Policy = "propagate",
    *,
    keepdims: bool = False,
) -> AnyArray:
    s = Sample(samples, axis, nan_policy, keepdims)
    return s.result(1 - numpy.minimum(numpy.hypot(*_resultant(s, high - low)), 1))


@_statistic(stats.circstd)
def _circstd(
    samples: ArrayLike,
    high: float = math.tau,
    low: float = 0,
    axis: Axes = None,
    nan_policy: Policy = "propagate",
    *,
    normalize: bool = False,
    keepdims: bool = False,
) -> AnyArray:
    spread = sqrt(-2 * numpy.log1p(-_circvar(samples, high, low, axis, nan_policy, keepdims=keepdims)))
    return spread if normalize else spread * ((high - low) / math.tau)


@_statistic(stats.entropy)
def _entropy(
    pk: ArrayLike,
    qk: ArrayLike | None = None,
    base: float | None = None,
    axis: Axes = 0,
    *,
    nan_policy: Policy = "propagate",
    keepdims: bool = False,
) -> AnyArray:
    p, q = numpy.broadcast_arrays(*(numpy.atleast_1d(convert.inexact(x)) for x in (pk, pk if qk is None else qk)))
    s = Sample(p + q, axis, nan_policy, keepdims)
    terms = special.entr(p / s.sum(p)) if qk is None else special.rel_entr(p / s.sum(p), q / s.sum(q))
    return s.result(s.sum(terms) if base is None else s.sum(terms) / log(base))


miniature.suits(stats.zmap, stats.zscore, stats.skew, stats.kurtosis, stats.moment, stats.sem, stats.variation)
miniature.suits(stats.trim_mean, stats.iqr, stats.median_abs_deviation, stats.entropy)
miniature.suits(stats.circmean, stats.circvar, stats.circstd)
