"""Views and reshaping. NumPy works out the strides on the host view, whose values are never read."""

from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy

from minipy.array.access import is_stale, layout_of, with_layout
from minipy.array.storage import owner_of
from minipy.array.types import AnyArray, ArrayLike, Function, Order, ShapeLike
from minipy.array.values import Array, Scalar, Stored, Value, fresh, host
from minipy.autodiff.host_call import map_nested, settle, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.basics import layout
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through
from minipy.numpy._routing.registry import direct

_CAN_REFUSE_COPY = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"

VIEWS = """transpose swapaxes moveaxis rollaxis matrix_transpose linalg.matrix_transpose expand_dims squeeze flip
    fliplr flipud rot90 broadcast_to diagonal linalg.diagonal real imag split array_split hsplit vsplit dsplit
    lib.stride_tricks.as_strided lib.stride_tricks.sliding_window_view"""
QUERIES = """shape ndim size result_type can_cast common_type iscomplexobj isrealobj isfortran isscalar
    may_share_memory shares_memory"""


def _rewrap(raw: numpy.ndarray | numpy.generic | Sequence[numpy.ndarray], arrays: list[Array]) -> Any:
    if isinstance(raw, (tuple, list)):
        return type(raw)(_rewrap(member, arrays) for member in raw)
    if not isinstance(raw, numpy.ndarray):  # a 0-d array came back as a scalar
        return convert.as_result(arrays[0].reshape(()))
    for x in arrays:
        if raw is layout_of(x):
            return x
    owner = owner_of(raw)
    for x in arrays:
        if owner is owner_of(layout_of(x)):
            return with_layout(x, raw)
    return fresh(raw)  # the imaginary part of a real array


def _is_ours(x: object) -> bool:
    if isinstance(x, float) and isinstance(x, Stored):
        return False  # a traced Python float, which NumPy may hand back as one
    return type(x) is numpy.ndarray or bool(stored_in((x,)))


@direct(*VIEWS.split(), viewing=True)
def view(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Run a function that returns views of its first argument."""
    if not args:
        first = next((name for name in ("a", "m", "x", "val", "ary", "array") if name in kwargs), None)
        args = (kwargs.pop(first),) if first else ()
    if not args or not _is_ours(args[0]):
        return pass_through(original, args, kwargs)
    x, rest, options = convert.array(args[0]), convert.plain(args[1:]), convert.plain(kwargs)
    result = _rewrap(original(layout_of(x), *rest, **options), [x])
    if isinstance(args[0], Stored) and type(args[0]) is not Array and type(result) is Array:
        stays_scalar = not isinstance(original(x.dtype.type(), *rest, **options), numpy.ndarray)
        return convert.as_result(result) if stays_scalar else result
    return result


@direct(numpy.atleast_1d, numpy.atleast_2d, numpy.atleast_3d, numpy.broadcast_arrays, viewing=True)
def _view_of_each(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_ours, args)) or any(type(x) is not numpy.ndarray and isinstance(x, numpy.ndarray) for x in args):
        return pass_through(original, args, kwargs)
    arrays = [convert.array(x) for x in args]
    return _rewrap(original(*(layout_of(x) for x in arrays), **kwargs), arrays)


@direct(*QUERIES.split(), viewing=True)
def _query(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    def stand_in(x: object) -> Any:
        if type(x) is Scalar and is_stale(x):
            return x.dtype.type()
        return layout_of(x) if type(x) is Array else host(x)

    return original(*map_nested(stand_in, args), **map_nested(stand_in, kwargs))


def _reshaped_view(data: numpy.ndarray, shape: ShapeLike, order: Literal["C", "F"]) -> numpy.ndarray | None:
    """Return `data` in a new shape if strides can express that. Raises if the shape is invalid."""
    if data.flags[order]:
        return data.reshape(shape, order=order)
    shape = numpy.broadcast_to(numpy.empty((), bool), data.size).reshape(shape).shape
    try:
        if _CAN_REFUSE_COPY:
            return data.reshape(shape, order=order, copy=False)  # type: ignore[call-overload]
        probe = data.view() if order == "C" else data.T
        probe.shape = shape if order == "C" else shape[::-1]
        return probe if order == "C" else probe.T
    except (ValueError, AttributeError):
        return None


def reshape(x: Array, shape: ShapeLike, order: Order | None = "C", copy: bool | None = None) -> Array:
    """Return `x` in a new shape: a view where NumPy gives one, else a copy."""
    data = layout_of(x)
    if order == "C" and not copy and data.flags.c_contiguous and type(shape) is not Array:
        return with_layout(x, data.reshape(shape))
    numpy.empty(1).reshape(1, order=order)  # type: ignore[arg-type]
    order = cast(Literal["C", "F", "A"], (order or "C").upper())
    if order == "A":
        order = "F" if data.flags.fnc else "C"
    shape = convert.plain(shape)
    viewed = _reshaped_view(data, shape, order)
    if viewed is not None and not copy:
        return with_layout(x, viewed)
    if copy is False:
        raise ValueError("This reshape needs a copy, which copy=False forbids.")
    x = copy_of(x, order=order)
    return with_layout(x, layout_of(x).reshape(shape, order=order))


@direct(numpy.reshape, viewing=True)
def _reshape(original: Function, /, *args: Any, **kwargs: Any) -> AnyArray:
    a = args[0] if args else kwargs.get("a")
    if not _is_ours(a):
        return pass_through(original, args, kwargs)
    x = convert.array(a)
    if len(args) == 2 and not kwargs:
        result = reshape(x, args[1])
    else:
        # NumPy's versions name these arguments differently, so NumPy checks the call and settles the shape.
        stand_in = numpy.broadcast_to(numpy.empty((), bool), x.shape)
        options = convert.plain({name: stand_in if name == "a" else value for name, value in kwargs.items()})
        shape = original(*(stand_in, *convert.plain(args[1:]))[: len(args)], **options).shape
        result = reshape(x, shape, args[2] if len(args) > 2 else kwargs.get("order", "C"), kwargs.get("copy"))
    return result if type(a) is Array or not isinstance(a, Value) else convert.as_result(result)


def ravel(x: Array, order: Order | None = "C", copy: bool = False) -> Array:
    """Return the elements of `x` as one contiguous row: a view where NumPy gives one and `copy` is not set."""
    if order != "C":
        numpy.empty(1).ravel(order)
        order = cast(Order, (order or "C").upper())
        if order == "K":
            x = x.transpose(layout.axis_order(numpy.empty_like(layout_of(x)).strides))
        elif order == "F" or (order == "A" and layout_of(x).flags.fnc):
            x = x.T
    data = layout_of(x)
    if copy or not data.flags.c_contiguous:
        data = layout_of(x := copy_of(x, order="C"))
    return with_layout(x, data.reshape(-1))


@direct(numpy.ravel, viewing=True)
def _ravel(original: Function, /, a: ArrayLike, order: Order | None = "C") -> AnyArray:
    return ravel(convert.array(a), order) if _is_ours(a) else pass_through(original, (a, order), {})


@direct("unstack")
def _unstack(original: Function, x: Array, /, *, axis: int = 0) -> tuple[AnyArray, ...]:
    if not _is_ours(x) or not x.ndim:
        return pass_through(original, (x,), {"axis": axis})
    return settle(tuple(view(numpy.moveaxis, x, axis, 0)))
