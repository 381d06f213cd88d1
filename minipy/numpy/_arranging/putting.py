"""Functions that write to chosen elements of an array. Where an index repeats, its last value stays."""

import numpy

from minipy.array.types import AnyArray, ArrayLike, Casting
from minipy.array.values import PYTHON_SCALARS, Array, Stored
from minipy.autodiff.writes import write
from minipy.numpy._arranging.flat import assign_flat, overlaps, write_cycled, write_overlapping
from minipy.numpy._arranging.positions import bounded, index_along, integers
from minipy.numpy._arranging.rearranging import cycled
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import numeric
from minipy.numpy._routing.passing import rehearse, target
from minipy.numpy._routing.registry import composite


def _destination(a: AnyArray, values: ArrayLike) -> Array:
    x = target(a, values)
    numeric(x.dtype)
    if not x.flags.writeable:
        raise ValueError("The array is read-only.")
    return x


@composite(numpy.put, verify=False)
def _put(a: AnyArray, ind: int, v: ArrayLike, mode: str = "raise") -> None:
    x = _destination(a, v)
    positions = bounded(integers(ind).reshape(-1), x.size, mode)
    if positions.size and not x.size:
        raise IndexError("An empty array has no element to replace.")
    write_cycled(x, positions, convert.array(v, x.dtype))


@composite(numpy.put_along_axis, verify=False)
def _put_along_axis(arr: AnyArray, indices: AnyArray, values: ArrayLike, axis: int | None) -> None:
    x = _destination(arr, values)
    if axis is None:
        if not x.flags.c_contiguous or numpy.shape(values) not in ((), indices.shape):
            rehearse(numpy.put_along_axis, (x, indices, values, None), {})  # NumPy's versions differ here
        assign_flat(x, index_along((x.size,), indices, 0)[0], values)
    else:
        x[index_along(x.shape, indices, axis)] = values


def _mask_and_values(x: Array, mask: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
    mask = convert.array(mask, bool)
    if mask.size != x.size:
        raise ValueError(f"The mask has {mask.size} elements, and the array has {x.size}.")
    if isinstance(values, Array) and not numpy.can_cast(values.dtype, x.dtype):
        raise TypeError(f"Values of dtype {values.dtype} cannot safely be cast to {x.dtype}.")
    return mask.reshape(x.shape), convert.array(values, x.dtype)


@composite(numpy.putmask, verify=False)
def _putmask(a: AnyArray, /, mask: ArrayLike, values: ArrayLike) -> None:
    x = _destination(a, values)
    mask, values = _mask_and_values(x, mask, values)
    if values.size:
        values = values.reshape(()) if values.size == 1 else cycled(values, x.size).reshape(x.shape)
        write(x, numpy.where(mask, values, x))


@composite(numpy.place, verify=False)
def _place(arr: AnyArray, mask: ArrayLike, vals: ArrayLike) -> None:
    x = _destination(arr, vals)
    mask, values = _mask_and_values(x, mask, vals)
    if values.size == 1:
        x[mask] = values.reshape(())
    elif overlaps(x, values):
        write_overlapping(lambda a, v: numpy.place(a, convert.plain(mask), v), x, values)
    else:
        (positions,) = numpy.nonzero(mask.reshape(-1))
        if positions.size and not values.size:
            raise ValueError("There are no values to place.")
        write_cycled(x, positions, values)


@composite(numpy.copyto, verify=False)
def _copyto(dst: AnyArray, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True) -> None:
    x = _destination(dst, src)
    value = src if type(src) in PYTHON_SCALARS else convert.stored(src)
    if not isinstance(value, Stored) or not numpy.can_cast(value.dtype, x.dtype, casting):
        # A number may be judged by its value, in ways that differ between NumPy's versions.
        shape = getattr(value, "shape", ())
        rehearse(numpy.copyto, (numpy.empty(shape, x.dtype), value, casting), {})
    if where is True:
        return write(x, convert.stored(value, x.dtype) if type(value) in PYTHON_SCALARS else value)
    if isinstance(where, Array) and where.dtype != bool:
        raise TypeError("`where` must be boolean.")
    mask = numpy.broadcast_to(convert.array(where, bool), x.shape)
    return write(x, numpy.where(mask, convert.stored(value, x.dtype), x))


@composite(numpy.fill_diagonal, verify=False)
def _fill_diagonal(a: AnyArray, val: ArrayLike, wrap: bool = False) -> None:
    x = _destination(a, val)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError("The array must be a matrix, or have more axes that are all of one length.")
    side = x.shape[-1]
    step = sum(side**axis for axis in range(x.ndim))
    assign_flat(x, slice(0, None if wrap else side**x.ndim, step), val)
