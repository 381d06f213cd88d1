"""Functions that read chosen elements into a new array."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Missing
from minipy.array.values import Array
from minipy.autodiff.writes import write
from minipy.basics import layout
from minipy.numpy._arranging.positions import bounded, index_along, integers, mode_name
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import MISSING, along
from minipy.numpy._routing.creation import dtype_model, filled, in_order, numeric
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite


def with_axis(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """Return an array and an axis counted from the front; for None or a scalar, its elements as one row."""
    x = convert.array(a)
    if axis is None or not x.ndim:
        x = x if x.ndim == 1 else x.ravel()
    return x, 0 if axis is None else convert.axis_index(axis, x.ndim)


@composite(numpy.take, verify=False)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: None = None, mode: str = "raise") -> AnyArray:
    x, axis = with_axis(a, axis)
    if not x.size:  # NumPy checks no position unless it reads there
        return filled(None, rehearse(numpy.take, (x, indices, axis), {"mode": mode}).shape, x.dtype)
    # An array, even of no axes, makes the result a copy.
    positions = convert.array(bounded(integers(indices), x.shape[axis], mode))
    return in_order(x[along(axis, positions)])


@composite(numpy.take_along_axis, verify=False)
def _take_along_axis(arr: AnyArray, indices: AnyArray, axis: int | None | Missing = MISSING) -> AnyArray:
    if isinstance(axis, Missing):
        numpy.take_along_axis(numpy.zeros(1), numpy.zeros(1, int))  # older versions have no default
        axis = -1
    if not isinstance(arr, Array):
        rehearse(numpy.take_along_axis, (arr, indices, axis), {})
    x, axis = with_axis(arr, axis)
    return x[index_along(x.shape, indices, axis)]


@composite(numpy.compress, verify=False)
def _compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: None = None) -> AnyArray:
    condition = convert.array(condition)
    if condition.ndim != 1:
        raise ValueError("The condition must have one axis.")
    return take(a, numpy.nonzero(condition)[0], axis)


@composite(numpy.ndarray.compress, verify=False)
def _compress_method(a: ArrayLike, /, condition: ArrayLike, axis: int | None = None, out: None = None) -> AnyArray:
    return _compress(condition, a, axis)


@composite(numpy.extract, verify=False)
def _extract(condition: ArrayLike, arr: ArrayLike) -> AnyArray:
    return _compress(convert.array(condition).ravel(), arr)


@composite(numpy.choose, verify=False)
def _choose(a: ArrayLike, choices: Sequence[ArrayLike] | Array, out: None = None, mode: str = "raise") -> AnyArray:
    if isinstance(choices, Array):
        table = convert.array(choices)
        numeric(table.dtype)
    else:
        operands = [convert.operand(choices[position]) for position in range(len(choices))]
        dtype = numeric(numpy.result_type(*operands))
        table = numpy.stack(numpy.broadcast_arrays(*(convert.stored(x, dtype) for x in operands)))
    picks, count = integers(a), len(table)
    if mode_name(mode) == "raise":
        picks = numpy.where(picks < 0, count, picks)  # out of range too, so the read rejects it
    result = table[(convert.array(bounded(picks, count, mode)), *numpy.indices(table.shape[1:], sparse=True))]
    return in_order(result)


@composite(numpy.select, verify=False)
def _select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> AnyArray:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("There must be as many choices as conditions, and at least one.")
    conditions = [convert.array(condition) for condition in condlist]
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("Each condition must be boolean.")
    operands = [convert.operand(x) for x in (*choicelist, default)]
    *models, fallback = map(dtype_model, operands)
    dtype = numeric(numpy.select([True] * len(models), models, fallback).dtype)
    *choices, result = (convert.stored(x, dtype) for x in operands)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = numpy.where(condition, choice, result)
    return in_order(result)


@composite(numpy.trim_zeros, verify=False)
def _trim_zeros(filt: AnyArray | Sequence[complex], *args: Any, **kwargs: Any) -> AnyArray | Sequence[complex]:
    # NumPy trims a mask, and where that view lies in the mask tells what to keep.
    mask = numpy.array(convert.plain(convert.array(filt) != 0), order="C")
    kept = numpy.trim_zeros(mask, *convert.plain(args), **convert.plain(kwargs))
    if not mask.ndim:
        return filt
    corner = numpy.unravel_index(layout.geometry(kept, mask).offset, mask.shape) if kept.size else (0,) * mask.ndim
    key: tuple[slice, ...] = tuple(
        slice(start, start + length) for start, length in zip(corner, kept.shape, strict=True)
    )
    return filt[key[0]] if mask.ndim == 1 else convert.array(filt)[key]


@composite(numpy.diagflat, verify=False)
def _diagflat(v: ArrayLike, k: int = 0) -> AnyArray:
    x, k = convert.array(v).reshape(-1), operator.index(k)
    side = len(x) + abs(k)
    result = filled(0, (side, side), x.dtype)
    write(result.reshape(-1)[max(k, -k * side) :: side + 1][: len(x)], x)
    return result


@composite(numpy.diag, verify=False)
def _diag(v: ArrayLike, k: int = 0) -> AnyArray:
    x = convert.array(v)
    if x.ndim not in (1, 2):
        raise ValueError("The array must have one axis or two.")
    return _diagflat(x, k) if x.ndim == 1 else numpy.diagonal(x, k)


def _on_or_below(x: AnyArray, diagonal: int) -> AnyArray:
    """Return the mask of a lower triangle. A single axis counts as the rows of a square."""
    return numpy.tri(*x.shape[-2:], k=diagonal, dtype=bool)  # type: ignore[call-overload]


@composite(numpy.tril, verify=False)
def _tril(m: ArrayLike, k: int = 0) -> AnyArray:
    x = convert.array(m)
    return numpy.where(_on_or_below(x, convert.plain(k)), x, x.dtype.type(0))


@composite(numpy.triu, verify=False)
def _triu(m: ArrayLike, k: int = 0) -> AnyArray:
    x = convert.array(m)
    return numpy.where(_on_or_below(x, convert.plain(k) - 1), x.dtype.type(0), x)
