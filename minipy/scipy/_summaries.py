"""The statistics that summarise a sample, and those of a straight line through two."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy
from numpy import exp, log, sqrt, where
from scipy import special, stats

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Function
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.dispatch.scope import current
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import composite, rehearse
from minipy.scipy._namespace import lift_function

Policy = Literal["propagate", "omit", "raise"]
Limits = tuple[float | None, float | None] | None


class Sample:
    """Data with the axes to reduce, and the members that count. Its statistics keep those axes."""

    def __init__(self, a: ArrayLike, axis: Axes, nan_policy: Policy, keepdims: bool = False) -> None:
        self.x: AnyArray = numpy.atleast_1d(convert.inexact(a))
        if self.x.dtype.kind == "c" or not self.x.size:
            raise Unsupported("the sample is complex or empty")
        self.axes, self.keepdims = convert.axis_tuple(axis, self.x.ndim), keepdims
        self.counted: AnyArray | None = None
        self.size: Any = math.prod(self.x.shape[k] for k in self.axes)
        if nan_policy == "omit":
            self.keep(self.x == self.x)
        elif nan_policy == "raise" and numpy.isnan(self.x).any():
            raise ValueError("The input contains NaN, and nan_policy is 'raise'.")

    def keep(self, counted: AnyArray) -> None:
        """Leave out the members where `counted` is false."""
        self.counted = counted if self.counted is None else counted & self.counted
        self.size = self.sum(numpy.ones_like(self.x))

    def sum(self, terms: AnyArray) -> AnyArray:
        """Add up a term for each member."""
        return (terms if self.counted is None else where(self.counted, terms, 0)).sum(self.axes, keepdims=True)

    def mean(self, terms: AnyArray, weights: ArrayLike | None = None) -> AnyArray:
        """Average a term for each member."""
        if weights is None:
            return self.sum(terms) / self.size
        w = convert.array(weights)
        if w.ndim != terms.ndim and len(self.axes) == 1 and self.axes[0] != terms.ndim - 1:
            raise Unsupported("the weights have fewer axes than the sample")
        if self.counted is not None:
            self.keep(w == w)
        return self.sum(terms * w) / self.sum(numpy.broadcast_to(w, terms.shape))

    def moment(self, order: int, centre: AnyArray | None = None) -> AnyArray:
        """Return a moment about `centre`, by default the mean."""
        return self.mean((self.x - (self.mean(self.x) if centre is None else centre)) ** order)

    def variance(self, ddof: float) -> AnyArray:
        """Return the variance, with `ddof` fewer degrees of freedom than members."""
        return self.moment(2) * self.size / numpy.maximum(self.size - ddof, 0)

    def unless_constant(self, statistic: AnyArray) -> AnyArray:
        """Return NaN where the members differ only by rounding."""
        constant = self.moment(2) <= (numpy.finfo(self.x.dtype).eps * self.mean(self.x)) ** 2
        return statistic * where(constant, math.nan, 1.0)

    def skew(self, bias: bool) -> AnyArray:
        """Return the skewness."""
        n, plain = numpy.add(self.size, 0.0), self.unless_constant(self.moment(3) / self.moment(2) ** 1.5)
        return plain if bias else plain * where(n > 2, sqrt(n * (n - 1)) / numpy.maximum(n - 2, 1), 1)

    def kurtosis(self, bias: bool) -> AnyArray:
        """Return the excess kurtosis."""
        n, plain = self.size, self.unless_constant(self.moment(4) / self.moment(2) ** 2) - 3
        return (
            plain
            if bias
            else where(n > 3, (n - 1) * ((n + 1) * plain + 6) / numpy.maximum((n - 2) * (n - 3), 1), plain)
        )

    def result(self, statistic: AnyArray) -> AnyArray:
        """Return a statistic in the shape that the caller asked for."""
        return convert.as_result(statistic if self.keepdims else statistic.squeeze(self.axes))


@composite(stats.zmap)
def _zmap(
    scores: ArrayLike, compare: ArrayLike, axis: Axes = 0, ddof: int = 0, nan_policy: Policy = "propagate"
) -> AnyArray:
    s = Sample(compare, axis, nan_policy)
    z = (convert.inexact(scores) - s.mean(s.x)) / sqrt(s.variance(ddof))
    return s.unless_constant(z) if scores is compare else z


@composite(stats.zscore)
def _zscore(a: ArrayLike, axis: Axes = 0, ddof: int = 0, nan_policy: Policy = "propagate") -> AnyArray:
    return _zmap(a, a, axis, ddof, nan_policy)


@composite(stats.gzscore)
def _gzscore(a: ArrayLike, *, axis: Axes = 0, ddof: int = 0, nan_policy: Policy = "propagate") -> AnyArray:
    return _zscore(log(convert.array(a)), axis, ddof, nan_policy)


@composite(stats.skew)
def _skew(
    a: ArrayLike, axis: Axes = 0, bias: bool = True, nan_policy: Policy = "propagate", *, keepdims: bool = False
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(s.skew(bias))


@composite(stats.kurtosis)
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


@composite(stats.moment)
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


@composite(stats.sem)
def _sem(
    a: ArrayLike, axis: Axes = 0, ddof: int = 1, nan_policy: Policy = "propagate", *, keepdims: bool = False
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(sqrt(s.variance(ddof) / s.size))


@composite(stats.variation)
def _variation(
    a: ArrayLike, axis: Axes = 0, nan_policy: Policy = "propagate", ddof: int = 0, *, keepdims: bool = False
) -> AnyArray:
    s = Sample(a, axis, nan_policy, keepdims)
    return s.result(sqrt(s.variance(ddof)) / s.mean(s.x))


@composite(stats.describe)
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


@composite(stats.pmean)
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
        return s.result(exp(s.mean(log(x), weights)) if p == 0 else s.mean(x**p, weights) ** (1 / p))


@composite(stats.gmean)
def _gmean(
    a: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, weights: ArrayLike | None = None, **options: Any
) -> AnyArray:
    return _pmean(a, 0, axis=axis, dtype=dtype, weights=weights, **options)


@composite(stats.hmean)
def _hmean(a: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, **options: Any) -> AnyArray:
    return _pmean(a, -1, axis=axis, dtype=dtype, **options)


@composite(stats.gstd)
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


@composite(stats.tmean)
def _tmean(
    a: ArrayLike, limits: Limits = None, inclusive: Sequence[bool] = (True, True), axis: Axes = None, **options: Any
) -> AnyArray:
    s = _within(a, limits, inclusive, axis, **options)
    return s.result(s.mean(s.x))


def _trimmed_spread(original: Function, finish: Callable[[AnyArray, AnyArray], AnyArray]) -> None:
    @composite(original)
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


@composite(stats.trim_mean)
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


@composite(stats.iqr)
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


@composite(stats.median_abs_deviation)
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


@composite(stats.circmean)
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


@composite(stats.circvar)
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


@composite(stats.circstd)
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


@composite(stats.entropy)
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


# Two samples


def _report(original: Function) -> Callable[[Callable[..., dict[str, AnyArray]]], None]:
    """Register the fields of a result that is a tuple with further attributes, which no host call keeps."""
    plain = lift_function(functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs)))

    def register(fields: Callable[..., dict[str, AnyArray]]) -> None:
        @composite(original, verify=False, always=True)
        def implementation(*args: ArrayLike, **kwargs: object) -> object:
            if not any(map(tape.is_tracked, stored_in((args, kwargs)))) and current().observer is None:
                return plain(*args, **kwargs)
            like = rehearse(original, args, kwargs)
            try:
                found = fields(*args, **kwargs)
            except Unsupported:
                return plain(*args, **kwargs)
            found = {name: convert.as_result(convert.stored(x, getattr(like, name).dtype)) for name, x in found.items()}
            made = tuple.__new__(type(like), [found.pop(name) for name in like._fields])
            vars(made).update(vars(like) | found)
            return made

    return register


def _correlation(x: Sample, y: Sample, alternative: str) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Return the covariance, the correlation, and the probability of one as extreme if there is none."""
    if x.x.shape != y.x.shape or x.size < 3:
        raise Unsupported("the samples differ in shape, or have fewer than three members")
    covariance = x.mean((x.x - x.mean(x.x)) * (y.x - y.mean(y.x)))
    r = covariance / sqrt(x.moment(2) * y.moment(2))
    r = where(abs(r) > 1, numpy.sign(r), r)
    tail = {"less": r, "greater": -r}.get(alternative)
    p = special.betainc(x.size / 2 - 1, x.size / 2 - 1, (1 - abs(r) if tail is None else 1 + tail) / 2)
    return covariance, r, 2 * p if tail is None else p


@_report(stats.pearsonr)
def _pearsonr(
    x: ArrayLike, y: ArrayLike, *, alternative: str = "two-sided", method: object = None, axis: Axes = 0
) -> dict[str, AnyArray]:
    if method is not None:
        raise Unsupported("it resamples")
    u, v = Sample(x, axis, "propagate"), Sample(y, axis, "propagate")
    r, p = map(u.result, _correlation(u, v, alternative)[1:])
    return {"statistic": r, "pvalue": p, "correlation": r, "_x": u.x, "_y": v.x}


@_report(stats.linregress)
def _linregress(
    x: ArrayLike,
    y: ArrayLike,
    alternative: str = "two-sided",
    *,
    axis: Axes = 0,
    nan_policy: Policy = "propagate",
    keepdims: bool = False,
) -> dict[str, AnyArray]:
    if nan_policy == "omit":
        raise Unsupported("it omits NaN")
    u, v = Sample(x, axis, nan_policy, keepdims), Sample(y, axis, nan_policy)
    if not u.moment(2).all():
        raise Unsupported("all of x are equal")
    covariance, r, p = _correlation(u, v, alternative)
    slope = covariance / u.moment(2)
    intercept = v.mean(v.x) - slope * u.mean(u.x)
    error = sqrt(u.mean((v.x - slope * u.x - intercept) ** 2) / u.moment(2) / (u.size - 2))
    fields = {"slope": slope, "intercept": intercept, "rvalue": r, "pvalue": p, "stderr": error}
    return {name: u.result(x) for name, x in (fields | {"intercept_stderr": error * sqrt(u.mean(u.x**2))}).items()}
