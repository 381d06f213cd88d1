"""Counting into bins. Counts are piecewise constant; weights, edges and densities carry gradients."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy

from minipy.array.types import AnyArray, ArrayLike, DTypeLike, Operand
from minipy.array.values import Array, Stored
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.writes import write
from minipy.errors import Unsupported
from minipy.numpy._arranging.ranges import linspace
from minipy.numpy._reducing.sorting import SEARCHSORTED, numeric
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.registry import composite

Span: TypeAlias = Sequence[Operand]


def _tally(slots: Stored, size: int, weights: AnyArray | None, dtype: DTypeLike) -> AnyArray:
    """Return the sum of the weights, or the count, in each of `size` slots."""
    total = filled(0, size, dtype)
    write(total, 1 if weights is None else convert.stored(weights, dtype), [slots], accumulate=True)
    return total


@composite(numpy.bincount, verify=False)
def _bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> AnyArray:
    slots, size = numeric(x), operator.index(minlength)
    if not slots.size or not numpy.can_cast(slots.dtype, numpy.intp):
        raise Unsupported("the positions are empty, or not of a type that indexes")
    if weights is not None:
        weights = numeric(weights)
        if weights.shape != slots.shape or not numpy.can_cast(weights.dtype, float):
            raise ValueError("There must be one real weight for each position.")
    slots = slots.astype(numpy.intp, copy=False)
    if slots.ndim != 1 or size < 0 or slots.min() < 0:
        raise ValueError("bincount takes one row of positions, and neither they nor `minlength` may be negative.")
    last = slots.max()
    # Asking only whether `minlength` suffices lets a compiled function hold for any such positions.
    return _tally(slots, size if last < size else int(last) + 1, weights, numpy.intp if weights is None else float)


def _estimated_bins(x: AnyArray, *span: float, estimator: str) -> numpy.intp:
    if not isinstance(x, numpy.ndarray):
        raise Unsupported("only NumPy estimates a number of bins")
    return numpy.intp(len(numpy.histogram_bin_edges(x, estimator, span or None)) - 1)  # type: ignore[arg-type]


_ESTIMATED_BINS = Primitive("estimate_bins", WHOLE, _estimated_bins)


def _span(x: AnyArray, given: Span | None) -> tuple[Operand, Operand]:
    """Return the outermost edges."""
    low, high = map(convert.operand, given) if given is not None else (x.min(), x.max()) if x.size else (0, 1)
    if not (low > -math.inf) & (low <= high) & (high < math.inf):
        raise ValueError("The range of the bins must be finite and increasing.")
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def _given_edges(bins: ArrayLike) -> AnyArray:
    edges = numeric(bins)
    if edges.ndim != 1 or (edges[1:] < edges[:-1]).any():
        raise ValueError("The edges of the bins must be one increasing row.")
    return edges


def _even_edges(low: Operand, high: Operand, bins: ArrayLike, dtype: DTypeLike = None) -> AnyArray:
    count = operator.index(bins)  # type: ignore[arg-type]
    if count < 1:
        raise ValueError("The number of bins must be positive.")
    return linspace(low, high, count + 1, dtype=dtype)


def _real(a: ArrayLike) -> Array:
    x = numeric(a)
    if x.dtype.kind not in "iuf":
        raise Unsupported(f"the sample has dtype {x.dtype}")
    return x


def _slots(x: AnyArray, edges: AnyArray) -> Stored:
    """Return each value's bin, counted from 1. The last bin is closed; the slots at both ends take the rest."""
    return SEARCHSORTED.apply(edges, x, side="right") - (x == edges[-1:])


@composite(numpy.histogram_bin_edges)
def _edges(a: ArrayLike, bins: ArrayLike = 10, range: Span | None = None, weights: ArrayLike | None = None) -> AnyArray:
    x = _real(a)
    if weights is not None and (isinstance(bins, str) or numeric(weights).shape != x.shape):
        raise ValueError("The weights must have the shape of the sample, and the bins cannot be estimated.")
    x = x.ravel()
    if isinstance(bins, str):
        bins = _ESTIMATED_BINS.apply(x, *(() if range is None else range), estimator=bins)
    elif numpy.ndim(bins):
        return _given_edges(bins)
    low, high = _span(x, range)
    dtype = numpy.result_type(low, high, x)
    return _even_edges(low, high, bins, dtype if dtype.kind == "f" else float)


@composite(numpy.histogram)
def _histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Span | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[AnyArray, AnyArray]:
    x, weights = _real(a), None if weights is None else numeric(weights)
    edges = _edges(x, bins, range, weights)
    if len(edges) < 2 or (weights is not None and weights.dtype == bool):
        raise Unsupported("there is no bin, or the weights are booleans")
    dtype = numpy.dtype(numpy.intp) if weights is None else weights.dtype
    wide = numpy.promote_types(dtype, float) if dtype.kind in "fc" else dtype
    counts = _tally(_slots(x.ravel(), edges), len(edges) + 1, None if weights is None else weights.ravel(), wide)
    counts = counts[1:-1].astype(dtype)
    return counts / (edges[1:] - edges[:-1]).astype(float) / counts.sum() if density else counts, edges


@composite(numpy.histogramdd)
def _histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Span | None] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[AnyArray, list[AnyArray]]:
    points = _real(sample)
    coordinates = points.T if getattr(sample, "ndim", 0) == 2 else numpy.atleast_2d(points)
    rank, count = coordinates.shape
    bins = bins if numpy.iterable(bins) else [bins] * rank
    edges = []
    slots: Any = 0
    for x, choice, given in zip(coordinates, bins, [None] * rank if range is None else range, strict=True):
        edges.append(_given_edges(choice) if numpy.ndim(choice) else _even_edges(*_span(x, given), choice))
        slots = slots * (len(edges[-1]) + 1) + _slots(x, edges[-1])
    if weights is not None:
        weights = numeric(weights)
        if weights.shape != (count,) or weights.dtype.kind == "c":
            raise ValueError("There must be one real weight for each point.")
    shape = [len(line) + 1 for line in edges]
    counts = _tally(slots, math.prod(shape), weights, float).reshape(shape)[(slice(1, -1),) * rank]
    if density:
        counts = counts / counts.sum()
        for axis, line in enumerate(edges):
            counts = counts / (line[1:] - line[:-1]).reshape((-1,) + (1,) * (rank - axis - 1))
    return counts, edges


@composite(numpy.histogram2d)
def _histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[Span | None] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[AnyArray, ...]:
    shared = numpy.iterable(bins) and operator.length_hint(bins) not in (1, 2)
    counts, edges = _histogramdd(cast(ArrayLike, [x, y]), [bins, bins] if shared else bins, range, density, weights)
    return counts, *edges
