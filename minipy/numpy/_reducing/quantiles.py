"""Medians, quantiles and percentiles, with and without NaNs: a sort, and a read between two ranks."""

import functools
import inspect
import math
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, Function, Missing
from minipy.array.values import PYTHON_SCALARS, Array, Scalar, Stored, host
from minipy.autodiff.host_call import stored_in
from minipy.autodiff.tape import is_tracked
from minipy.numpy._reducing.sorting import ARGSORT, PERMUTE, SORT, numeric
from minipy.numpy._reducing.statistics import aligned_weights
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.registry import COMPOSITES, DIRECT, composite
from minipy.numpy._routing.routes import lift

# Hyndman and Fan's plotting positions, as (alpha, beta).
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": numpy.floor, "higher": numpy.ceil, "nearest": numpy.rint}


@functools.cache
def _tie_goes_to_even_rank() -> bool:
    """Tell how `closest_observation` breaks a tie, which changed during NumPy 2.0."""
    return bool(numpy.quantile([0, 1], 0.75, method="closest_observation"))


def _position(q: AnyArray, count: AnyArray, method: str) -> AnyArray:
    """Return where each quantile lies among `count` sorted values, as a real index from 0."""
    if method == "linear":
        return (count - 1) * q
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    if method in _ROUNDINGS:
        return _ROUNDINGS[method]((count - 1) * q)
    if method == "midpoint":
        return (numpy.floor((count - 1) * q) + numpy.ceil((count - 1) * q)) / 2
    rank = count * q - 1
    if method == "inverted_cdf":
        return numpy.ceil(rank)
    if method == "averaged_inverted_cdf":
        return (numpy.ceil(rank) + numpy.floor(rank) + 1) / 2
    return numpy.rint(rank + 1) - 1 if _tie_goes_to_even_rank() else numpy.rint(rank)


def _read(ordered: AnyArray, ranks: AnyArray) -> AnyArray:
    """Return, for a table of ranks with one column or as many as `ordered`, those members of each column."""
    if ranks.shape[1] == 1:
        return ordered[ranks[:, 0].astype(numpy.intp)]
    return ordered[ranks.astype(numpy.intp), numpy.arange(ordered.shape[1])]


def _read_between(ordered: AnyArray, position: AnyArray, count: AnyArray, dtype: numpy.dtype) -> AnyArray:
    below = numpy.floor(position)
    if is_tracked(position):  # at the very end, take the slope in `q` from inside the range
        below = numpy.where((position == count - 1) & (below > 0), below - 1, below)
    low, high = (_read(ordered, _within(rank, count)) for rank in (below, below + 1))
    fraction = position - below
    upper = fraction >= 0.5  # starting from the nearer end keeps the result inside the interval
    return (numpy.where(upper, high, low) + (high - low) * (fraction - upper).astype(dtype)).astype(dtype, copy=False)


def _within(rank: AnyArray, count: AnyArray | int) -> AnyArray:
    return numpy.maximum(numpy.minimum(rank, count - 1), 0)


def _weighted(table: AnyArray, q: AnyArray, weights: AnyArray, skip_nan: bool) -> tuple[AnyArray, AnyArray]:
    """Return the sorted table, and the first ranks at which the cumulative weight reaches `q`."""
    if (weights < 0).any():
        raise ValueError("A weight cannot be negative.")
    order = ARGSORT.apply(table, axis=0)
    ordered, weights = (PERMUTE.apply(x, order, axis=0) for x in (table, weights))
    present = ordered == ordered
    total = (numpy.where(present, weights, 0) if skip_nan else weights).cumsum(0, float)
    if not (((total[-1] > 0) & (total[-1] < math.inf)) | (~present[0] & skip_nan)).all():
        raise ValueError("The weights must have a positive, finite sum.")
    share = (total / numpy.where(total[-1] > 0, total[-1], 1)).astype(q.dtype, copy=False)
    ranks = ((share[:, None] < q) | (share[:, None] == 0)).sum(0)
    return ordered, _within(ranks, len(table))


class _Samples:
    """An array seen as a table with one column for each slice that is summarised."""

    def __init__(self, a: ArrayLike, axis: Axes | list[int], keepdims: bool | Missing) -> None:
        x = self.array = numeric(a)
        self.axes = convert.axis_tuple(tuple(axis) if isinstance(axis, list) else axis, x.ndim)
        keepdims = keepdims is not MISSING and keepdims
        self.shape = tuple(1 if i in self.axes else n for i, n in enumerate(x.shape) if keepdims or i not in self.axes)
        self.table = self.tabulate(x)

    def tabulate(self, x: AnyArray) -> AnyArray:
        others = [i for i in range(x.ndim) if i not in self.axes]
        length = math.prod(x.shape[i] for i in self.axes)
        return x.transpose([*others, *self.axes]).reshape(math.prod(self.shape), length).T

    def counts(self, skip_nan: bool) -> AnyArray:
        if skip_nan and self.table.dtype.kind in "fc":
            return (self.table == self.table).sum(0, keepdims=True)
        return numpy.full((1, 1), len(self.table))

    def finish(self, result: AnyArray, ordered: AnyArray, lead: tuple[int, ...], skip_nan: bool) -> AnyArray:
        if not skip_nan and ordered.dtype.kind in "fc":  # a NaN sorts last, and spoils its slice
            last = ordered[-1:].astype(result.dtype, copy=False)
            result = numpy.where(last != last, last, result)
        return convert.as_result(result.reshape(lead + self.shape))


def _register(original: Function, implementation: Function) -> None:
    """Register a composite, and keep NumPy from using `overwrite_input`, a leave that nobody may rely on."""
    position = list(inspect.signature(original).parameters).index("overwrite_input")

    @functools.wraps(original, updated=())
    def preserving(*args: Any, **kwargs: Any) -> AnyArray:
        if len(args) > position:
            args = (*args[:position], False, *args[position + 1 :])
        elif kwargs.get("overwrite_input"):
            kwargs["overwrite_input"] = False
        return original(*args, **kwargs)

    composite(original)(implementation)
    miniature.suits(original)
    COMPOSITES[preserving] = COMPOSITES[original]
    DIRECT[original] = lift(preserving)


def _median(skip_nan: bool) -> Function:
    def median(
        a: ArrayLike,
        axis: Axes | list[int] = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> AnyArray:
        samples = _Samples(a, axis, keepdims)
        if not samples.array.size:
            return samples.array.mean(samples.axes, keepdims=keepdims)
        ordered, count = SORT.apply(samples.table, axis=0), samples.counts(skip_nan)
        ranks = numpy.concatenate([numpy.maximum(count - 1, 0) // 2, count // 2])
        if type(count) is numpy.ndarray and len(ordered) % 2:
            ranks = ranks[:1]
        return samples.finish(_read(ordered, ranks).mean(0), ordered, (), skip_nan)

    return median


@functools.lru_cache(maxsize=256)
def _result_dtype(
    original: Function,
    dtype: numpy.dtype,
    ndim: int,
    axis: Axes,
    q: type | tuple[numpy.dtype, int],
    method: str,
    weighted: bool,
) -> numpy.dtype:
    """Ask NumPy, whose versions promote differently here. `q` is a Python type, or a dtype and a rank."""
    x = numpy.ones((1,) * ndim, dtype)
    level = q() if isinstance(q, type) else numpy.zeros((1,) * q[1], q[0])
    return original(x, level, axis, method=method, **({"weights": numpy.ones(x.shape)} if weighted else {})).dtype


def _quantile(original: Function, scale: int, skip_nan: bool) -> Function:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | list[int] = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
        interpolation: str | None = None,
    ) -> AnyArray:
        samples, method = _Samples(a, axis, keepdims), interpolation or method
        x, axes = samples.array, None if axis is None else samples.axes
        if skip_nan and not x.size:  # NumPy leaves out the axes of `q` here
            return x.mean(axes, keepdims=keepdims)
        # Plain numbers stay on the host, so their ranks cost an engine nothing.
        levels = numeric(q) if isinstance(q, numpy.ndarray) or stored_in((q,)) else numpy.asarray(q)
        kind = _number_type(q) or (levels.dtype, levels.ndim)
        dtype = _result_dtype(original, x.dtype, x.ndim, axes, kind, method, weights is not None)
        column = (levels / scale).reshape(-1, 1)
        if not ((column >= 0) & (column <= 1)).all():
            raise ValueError(f"`q` must lie between 0 and {scale}.")
        if weights is not None:
            weights = numpy.broadcast_to(aligned_weights(weights, x, axes), x.shape)
            ordered, ranks = _weighted(samples.table, column, samples.tabulate(weights), skip_nan)
            return samples.finish(_read(ordered, ranks), ordered, levels.shape, skip_nan)
        ordered, count = SORT.apply(samples.table, axis=0), samples.counts(skip_nan)
        # In single precision NumPy rounds the position too, but a count must not round beyond the end.
        position = _position(column, count.astype(column.dtype), method).astype(float, copy=False)
        whole = method == "linear" and scale == 1 and levels.dtype.kind in "biu"
        if whole or method in (*_ROUNDINGS, "inverted_cdf", "closest_observation"):
            result = _read(ordered, _within(position, count)).astype(dtype, copy=False)
        else:
            result = _read_between(ordered, position, count, dtype)
        return samples.finish(result, ordered, levels.shape, skip_nan)

    return quantile


def _number_type(q: ArrayLike) -> type | None:
    """Return the type of a Python number, which a trace may be holding in a stored value."""
    if isinstance(q, Stored) and type(q) not in (Array, Scalar):
        q = host(q)
    return type(q) if type(q) in PYTHON_SCALARS else None


_register(numpy.median, _median(skip_nan=False))
_register(numpy.nanmedian, _median(skip_nan=True))
_register(numpy.quantile, _quantile(numpy.quantile, 1, skip_nan=False))
_register(numpy.percentile, _quantile(numpy.percentile, 100, skip_nan=False))
_register(numpy.nanquantile, _quantile(numpy.nanquantile, 1, skip_nan=True))
_register(numpy.nanpercentile, _quantile(numpy.nanpercentile, 100, skip_nan=True))
