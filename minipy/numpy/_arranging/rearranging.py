"""Functions that shift, repeat, add and drop elements."""

import math
import operator
from collections.abc import Sequence

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, ShapeLike
from minipy.array.values import Array
from minipy.autodiff.primitive import copy_of
from minipy.autodiff.writes import write
from minipy.numpy._arranging.joining import concatenate
from minipy.numpy._arranging.taking import take, with_axis
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.creation import filled, in_order, own_order
from minipy.numpy._routing.registry import composite


def _rolled(x: Array, shift: int, axis: int) -> AnyArray:
    cut = -shift % max(x.shape[axis], 1)
    if not cut:
        return copy_of(x)
    result = numpy.empty_like(x)
    write(result[along(axis, slice(-cut))], x[along(axis, slice(cut, None))])
    write(result[along(axis, slice(-cut, None))], x[along(axis, slice(cut))])
    return result


@composite(numpy.roll, verify=False)
def _roll(a: ArrayLike, shift: int | Sequence[int], axis: Axes = None) -> AnyArray:
    x = convert.array(a)
    if axis is None:
        return _roll(x.reshape(-1), shift, 0).reshape(x.shape)
    if type(shift) is int and type(axis) is int:
        return _rolled(x, shift, convert.axis_index(axis, x.ndim))
    shift, axis = convert.plain((shift, axis))
    numpy.roll(numpy.empty([min(n, 2) for n in x.shape]), shift, axis)
    totals: dict[int, int] = {}
    for amount, given in numpy.broadcast(shift, axis):
        moved = convert.axis_index(given, x.ndim)
        totals[moved] = totals.get(moved, 0) + int(amount)
    for moved, total in totals.items():
        x = _rolled(x, total, moved)
    return x if totals else copy_of(x)


def _lengths(given: ShapeLike) -> tuple[int, ...]:
    given = convert.plain(given)
    lengths = tuple(map(operator.index, given if numpy.iterable(given) else (given,)))
    if any(n < 0 for n in lengths):
        raise ValueError("A length or a count cannot be negative.")
    return lengths


@composite(numpy.tile, verify=False)
def _tile(A: ArrayLike, reps: ShapeLike) -> AnyArray:
    x, counts = convert.array(A), _lengths(reps)
    ndim = max(x.ndim, len(counts))
    shape, counts = (1,) * (ndim - x.ndim) + x.shape, (1,) * (ndim - len(counts)) + counts
    if all(count == 1 for count in counts):
        return copy_of(x.reshape(shape))
    # Each axis is preceded by one that counts its copies. Axes of length one are left out, as engines allow few.
    axes = [pair for n, count in zip(shape, counts, strict=True) for pair in ((1, count), (n, n)) if pair[1] != 1]
    spread = filled(x.reshape([given for given, _ in axes]), [wanted for _, wanted in axes], x.dtype)
    return spread.reshape([n * count for n, count in zip(shape, counts, strict=True)])


@composite(numpy.repeat, verify=False)
def _repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> AnyArray:
    x, axis = with_axis(a, axis)
    repeats = convert.plain(repeats)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if numpy.size(repeats) != 1 or not length:
        return take(x, numpy.arange(length).repeat(repeats), axis)
    count = numpy.empty(1, bool).repeat(repeats).size
    spread = filled(x[along(axis + 1, None)], (*before, length, count, *after), x.dtype)
    return spread.reshape((*before, length * count, *after))


def cycled(values: Array, count: int) -> Array:
    """Return `count` elements in one row, by running through `values` as often as it takes. It may be a view."""
    row = values.reshape(-1)
    if row.size < count:
        row = filled(row, (-(-count // row.size), row.size), row.dtype).reshape(-1)
    return row[:count]


@composite(numpy.resize, verify=False)
def _resize(a: ArrayLike, new_shape: ShapeLike) -> AnyArray:
    x, shape = convert.array(a), _lengths(new_shape)
    return filled(cycled(x, math.prod(shape)).reshape(shape) if x.size else 0, shape, x.dtype)


def _edited(arr: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """Like `with_axis`, for the functions that give a scalar no axis."""
    x = convert.array(arr)
    return with_axis(x, None if axis is None else convert.axis_index(axis, x.ndim))


@composite(numpy.delete, verify=False)
def _delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> AnyArray:
    x, axis = _edited(arr, axis)
    kept = numpy.delete(numpy.arange(x.shape[axis]), convert.plain(obj))
    return in_order(x[along(axis, kept)], own_order(x))


@composite(numpy.insert, verify=False)
def _insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> AnyArray:
    x, axis = _edited(arr, axis)
    obj, new, length = convert.plain(obj), convert.array(values, x.dtype), x.shape[axis]
    is_new = numpy.insert(numpy.zeros(length, bool), obj, True)
    count = len(is_new) - length
    if count == 1:  # one place takes any number of slices
        new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
        if not isinstance(obj, slice) and not numpy.ndim(obj):
            new = numpy.moveaxis(new, 0, axis)
        block = filled(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]), x.dtype)
        cut = int(is_new.argmax())
        result = concatenate([x[along(axis, slice(cut))], block, x[along(axis, slice(cut, None))]], axis)
    else:
        block = filled(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype)
        sources = numpy.insert(numpy.arange(length), obj, numpy.arange(length, length + count))
        result = concatenate([x, block], axis)[along(axis, sources)]
    return in_order(result, own_order(x))
