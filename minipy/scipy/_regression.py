"""The statistics of a straight line through two samples."""

import functools
from collections.abc import Callable

import numpy
from numpy import sqrt, where
from scipy import special, stats

from minipy.array.types import AnyArray, ArrayLike, Axes, Function
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.dispatch.scope import current
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite
from minipy.scipy._namespace import lift_function
from minipy.scipy._sample import Policy, Sample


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
