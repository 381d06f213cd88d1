"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every ufunc that has rules."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Function, Key, Missing
from minipy.array.values import Array, Stored, fresh
from minipy.autodiff.primitive import copy_of
from minipy.autodiff.writes import write
from minipy.errors import Unsupported
from minipy.numpy._arranging.indexing import scatter
from minipy.numpy._reducing import reductions
from minipy.numpy._reducing.scans import SCAN, primitive_of
from minipy.numpy._reducing.sorting import ARGSORT, PERMUTE, SEARCHSORTED, numeric
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.passing import target
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc

_EXTREMES = {numpy.maximum: reductions.MAX, numpy.minimum: reductions.MIN}
_TESTS = {numpy.logical_or: reductions.ANY, numpy.logical_and: reductions.ALL}
_TOTALS = {numpy.add: reductions.SUM, numpy.multiply: reductions.PROD}
_RUNNING_TOTALS = {numpy.add: reductions.CUMSUM, numpy.multiply: reductions.CUMPROD}


def _miniature(x: AnyArray) -> numpy.ndarray:
    """Return at most one element, on which NumPy can judge a call's options and name its dtype."""
    return numpy.ones([min(n, 1) for n in x.shape], x.dtype)


def _dtype_of(sample: AnyArray) -> numpy.dtype:
    if getattr(sample, "dtype", numpy.dtype(object)).kind not in "biufc":
        raise Unsupported("the result does not hold numbers")
    return sample.dtype


# reduce


@composite(numpy.ufunc.reduce, verify=False)
def reduce(
    ufunc: numpy.ufunc,
    /,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool | Missing = False,
    initial: ArrayLike | Missing | None = MISSING,
    where: ArrayLike | Missing = True,
) -> AnyArray:
    primitive_of(ufunc)
    x, keepdims = numeric(array), keepdims is not MISSING and bool(keepdims)
    where = True if where is MISSING else where
    seeded = initial is not MISSING and initial is not None
    options: dict[str, Any] = {"initial": 1 if seeded else initial, "where": where is True}
    dtype = _dtype_of(ufunc.reduce(_miniature(x), axis, dtype, keepdims=True, **options))
    if ufunc in _TOTALS:
        own = None if dtype == x.dtype and dtype.kind in "fc" else dtype
        return reductions.fold(_TOTALS[ufunc], ufunc, x, axis, keepdims, initial, where, dtype=own)
    x, axes = convert.stored(x, dtype), reductions.reduced_axes(axis, x.ndim)
    if ufunc in _EXTREMES or ufunc in _TESTS:
        return reductions.fold((_EXTREMES | _TESTS)[ufunc], ufunc, x, axes, keepdims, initial, where)
    if not (x.ndim and x.size) or ufunc not in _SHORTCUTS or dtype.kind == "c":
        return _reduce_in_order(ufunc, x, axes, keepdims, initial, where)
    if dtype.kind in "biu" and ufunc in (numpy.fmax, numpy.fmin):
        twin = numpy.maximum if ufunc is numpy.fmax else numpy.minimum
        return reductions.fold(_EXTREMES[twin], twin, x, axes, keepdims, initial, where)
    kept = reductions.masked(x, where, math.nan if ufunc.identity is None else ufunc.identity)
    result = _SHORTCUTS[ufunc](ufunc, kept, axes, keepdims)
    if seeded:
        result = lift_ufunc(ufunc)(reductions.start_value(initial, dtype), result)
    return convert.as_result(convert.stored(result, dtype))


def _log_sum_exp(ufunc: numpy.ufunc, x: Stored, axes: reductions.Reduced, keepdims: bool) -> AnyArray:
    x = x.astype(numpy.promote_types(x.dtype, numpy.float32), copy=False)
    top = copy_of(x, detach=True).max(axes, keepdims=True)
    top = numpy.where(numpy.isfinite(top), top, numpy.zeros_like(top))
    gaps = x - top
    # Leaving one largest term out of the sum keeps the digits of the small ones.
    largest = (gaps == 0).astype(x.dtype)
    with numpy.errstate(divide="ignore", over="ignore"):
        terms = numpy.exp(gaps) if ufunc is numpy.logaddexp else numpy.exp2(gaps)
        rest = (terms - largest).sum(axes, keepdims=True) + (largest.sum(axes, keepdims=True) - 1)
        result = top + (numpy.log1p(rest) if ufunc is numpy.logaddexp else numpy.log1p(rest) / math.log(2))
    return result if keepdims else result.squeeze(axes)


def _extreme_number(ufunc: numpy.ufunc, x: AnyArray, axes: reductions.Reduced, keepdims: bool) -> AnyArray:
    primitive, loser = (reductions.MAX, -math.inf) if ufunc is numpy.fmax else (reductions.MIN, math.inf)
    missing, number = numpy.isnan(x), x.dtype.type
    best = primitive.apply(numpy.where(missing, number(loser), x), axis=axes, keepdims=keepdims)
    return numpy.where(missing.all(axes, keepdims=keepdims), number(math.nan), best)


def _parity(ufunc: numpy.ufunc, x: AnyArray, axes: reductions.Reduced, keepdims: bool) -> AnyArray:
    return x.sum(axes, keepdims=keepdims) % 2 == 1


_SHORTCUTS: dict[numpy.ufunc, Function] = {
    numpy.logaddexp: _log_sum_exp,
    numpy.logaddexp2: _log_sum_exp,
    numpy.fmax: _extreme_number,
    numpy.fmin: _extreme_number,
    numpy.logical_xor: _parity,
}


def _reduce_in_order(
    ufunc: numpy.ufunc,
    x: Stored,
    axes: reductions.Reduced,
    keepdims: bool,
    initial: ArrayLike | Missing | None,
    where: ArrayLike | Missing,
) -> AnyArray:
    """Reduce by taking the end of a scan."""
    axes = tuple(range(x.ndim)) if axes is None else axes
    others = [a for a in range(x.ndim) if a not in axes]
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    length, count = math.prod(x.shape[a] for a in axes), math.prod(shape)

    def columns(y: AnyArray) -> AnyArray:
        return y.transpose([*axes, *others]).reshape(length, count)

    table = columns(reductions.masked(x, where, 1))
    if where is not True:
        # What is left out moves behind the place that is read.
        skipped = columns(numpy.broadcast_to(~convert.array(where, bool), x.shape))
        table = PERMUTE.apply(table, ARGSORT.apply(skipped, axis=0), axis=0)
    if initial is MISSING:
        initial = None if ufunc.identity is None else ufunc.reduce(numpy.empty(0, x.dtype), dtype=x.dtype)
    if initial is not None:
        table = numpy.concatenate([filled(reductions.start_value(initial, x.dtype), (1, count), x.dtype), table])
    if not count:
        return filled(0, shape, x.dtype)
    running = SCAN.apply(table, None, ufunc=ufunc)
    result = running[-1].copy() if where is True else running[length - skipped.sum(0), numpy.arange(count)]
    return convert.as_result(result.reshape(shape))


# accumulate, reduceat and outer


@composite(numpy.ufunc.accumulate, verify=False)
def _accumulate(
    ufunc: numpy.ufunc, /, array: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: None = None
) -> AnyArray:
    primitive_of(ufunc)
    x = numeric(array)
    dtype = _dtype_of(ufunc.accumulate(_miniature(x), axis, dtype))
    (axis,) = convert.axis_tuple(axis, x.ndim)
    if ufunc in _RUNNING_TOTALS:
        return _RUNNING_TOTALS[ufunc].apply(x, axis=axis, dtype=dtype)
    return SCAN.apply(convert.stored(x, dtype).swapaxes(0, axis), None, ufunc=ufunc).swapaxes(0, axis)


@composite(numpy.ufunc.reduceat, verify=False)
def _reduceat(
    ufunc: numpy.ufunc,
    /,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike = None,
    out: None = None,
) -> AnyArray:
    primitive_of(ufunc)
    x, indices = numeric(array), convert.plain(indices)
    probe = numpy.zeros_like(indices) if isinstance(indices, numpy.ndarray) else numpy.zeros_like(indices).tolist()
    dtype = _dtype_of(ufunc.reduceat(_miniature(x), probe, axis, dtype))
    (axis,) = convert.axis_tuple(axis, x.ndim)
    x, first = convert.stored(x, dtype).swapaxes(0, axis), numpy.array(indices, numpy.intp)
    if ((first < 0) | (first >= len(x))).any():
        raise IndexError(f"An index is out of range for an axis of length {len(x)}.")
    if not first.size:
        return x[:0].swapaxes(0, axis).copy()
    # Segments may overlap, so they are laid end to end.
    lengths = numpy.maximum(numpy.diff(first, append=len(x)), 1)
    ends = lengths.cumsum()
    owners = numpy.repeat(numpy.arange(len(first)), lengths)
    steps = numpy.arange(ends[-1]) - (ends - lengths)[owners]
    members = x[first[0] :] if (first[1:] > first[:-1]).all() else x[fresh(first[owners] + steps)]
    if ufunc is numpy.add:
        result = filled(0, (len(first), *x.shape[1:]), dtype)
        write(result, members, [fresh(owners)], accumulate=True)
    else:
        result = SCAN.apply(members, fresh(steps == 0), ufunc=ufunc)[fresh(ends - 1)]
    return result.swapaxes(0, axis)


_OUTER_KEEPS_NUMBERS_WEAK = numpy.multiply.outer(2.0, numpy.ones(1, "f")).dtype == "f"  # as from NumPy 2.6


@composite(numpy.ufunc.outer, verify=False)
def _outer(ufunc: numpy.ufunc, a: ArrayLike, b: ArrayLike, /, **kwargs: Any) -> AnyArray:
    if ufunc.nin != 2 or ufunc.signature:
        raise ValueError("Only a pointwise ufunc of two operands has an outer form.")
    if _OUTER_KEEPS_NUMBERS_WEAK and any(type(x) in (int, float, complex) for x in (a, b)):
        return lift_ufunc(ufunc)(a, b, **kwargs)
    a, b = numeric(a), numeric(b)
    return lift_ufunc(ufunc)(a[(..., *(None,) * b.ndim)], b, **kwargs)


# at


def _is_basic(key: Key) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return all(i is None or i is ... or type(i) in (int, slice) or isinstance(i, numpy.integer) for i in items)


@composite(numpy.ufunc.at, verify=False)
def _at(ufunc: numpy.ufunc, a: AnyArray, key: Key, /, *operands: ArrayLike) -> None:
    primitive_of(ufunc)
    if len(operands) != ufunc.nin - 1 or ufunc.nin > 2:
        raise ValueError(f"{ufunc.__name__}.at cannot take {len(operands)} operands after the indices.")
    x, values = numeric(target(a, *operands)), [numeric(b) for b in operands]
    if x.dtype.kind in "biu" and any(b.dtype.kind in "fc" for b in values):
        raise Unsupported("each step is rounded to a whole number")
    if _is_basic(key):
        items = key if isinstance(key, tuple) else (key,)
        view = x[items if any(i is ... for i in items) else (*items, ...)]
        write(view, convert.stored(lift_ufunc(ufunc)(view, *(numpy.broadcast_to(b, view.shape) for b in values))))
    elif ufunc is numpy.add or (ufunc is numpy.subtract and values[0].dtype.kind in "fc"):
        (b,) = values
        if b.shape[:1] == (1,) and b.ndim > x[key].ndim:  # which only an assignment forgives
            raise ValueError("The operand has more axes than the selection.")
        scatter(x, key, b if ufunc is numpy.add else convert.stored(-b), accumulate=True)
    else:
        _update_in_order(ufunc, x, key, values)


def _addresses(x: Array, key: Key) -> AnyArray:
    """Return the flat position of each element of `x[key]`, without numbering the whole of `x`."""
    flat: Any = 0
    for axis, length in enumerate(x.shape):
        line = fresh(numpy.arange(length)).reshape((length,) + (1,) * (x.ndim - axis - 1))
        flat = flat * length + convert.array(numpy.broadcast_to(line, x.shape))[key]
    return convert.array(flat).ravel()


def _update_in_order(ufunc: numpy.ufunc, x: Array, key: Key, values: Sequence[AnyArray]) -> None:
    """Work out each addressed element's final value, and assign it as often as the element is addressed."""
    current = convert.array(x[key])
    values = [numpy.broadcast_to(b, current.shape).ravel() for b in values]
    loop = set(ufunc.resolve_dtypes((x.dtype, *(b.dtype for b in values), None)))
    if not current.size:
        return
    addresses = _addresses(x, key)
    if values and len(loop) == 1 and (x.dtype.kind == next(iter(loop)).kind):
        final = _by_scanning(ufunc, addresses, numpy.concatenate([current.ravel(), *values], dtype=loop.pop()))
    else:
        final = _by_rounds(ufunc, addresses, current.ravel(), values)
    x[key] = convert.as_result(final.reshape(current.shape))


def _by_scanning(ufunc: numpy.ufunc, addresses: AnyArray, operands: AnyArray) -> AnyArray:
    """`operands` holds the present value at each address, and then the value to combine with it."""
    twice = numpy.concatenate([addresses, addresses])
    order = ARGSORT.apply(twice)
    # Each copy of a present value begins a segment, and the last copy runs on into that address's operands.
    running = SCAN.apply(PERMUTE.apply(operands, order, axis=0), order < len(addresses), ufunc=ufunc)
    return running[SEARCHSORTED.apply(PERMUTE.apply(twice, order, axis=0), addresses, side="right") - 1]


def _by_rounds(ufunc: numpy.ufunc, addresses: AnyArray, current: AnyArray, values: Sequence[AnyArray]) -> AnyArray:
    """Apply a unary ufunc, or one that changes dtype, to all addresses at once for each level of repetition."""
    order = ARGSORT.apply(addresses)
    ordered = PERMUTE.apply(addresses, order, axis=0)
    first = SEARCHSORTED.apply(ordered, addresses)
    repeats = SEARCHSORTED.apply(ordered, addresses, side="right") - first
    final = current
    for level in range(int(repeats.max())):
        # Finished places redo their first step, which can raise no warning that NumPy would not.
        active = repeats > level
        operands = [b[order[numpy.where(active, first + level, first)]] for b in values]
        stepped = ufunc(numpy.where(active, final, current), *operands)
        final = numpy.where(active, stepped.astype(current.dtype, copy=False), final)
    return final
