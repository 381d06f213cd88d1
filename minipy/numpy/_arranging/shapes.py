"""Views and reshaping. NumPy works out the strides on the host view, whose values are never read."""

from typing import Any

import numpy

from minipy.array.storage import owner_of
from minipy.array.values import Array, Scalar, Stored, Value, fresh, host, over
from minipy.autodiff.host_call import map_nested, settle, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.basics import layout
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import direct, pass_through

_CAN_REFUSE_COPY = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"

VIEWS = """transpose swapaxes moveaxis rollaxis matrix_transpose linalg.matrix_transpose expand_dims squeeze flip
    fliplr flipud rot90 broadcast_to diagonal linalg.diagonal real imag split array_split hsplit vsplit dsplit
    lib.stride_tricks.as_strided lib.stride_tricks.sliding_window_view"""
QUERIES = """shape ndim size result_type can_cast common_type iscomplexobj isrealobj isfortran isscalar
    may_share_memory shares_memory"""


def _rewrap(raw: Any, arrays: list[Array]) -> Any:
    if isinstance(raw, (tuple, list)):
        return type(raw)(_rewrap(member, arrays) for member in raw)
    if not isinstance(raw, numpy.ndarray):  # a 0-d array came back as a scalar
        return convert.as_result(arrays[0].reshape(()))
    for x in arrays:
        if raw is x._raw:
            return x
    owner = owner_of(raw)
    for x in arrays:
        if owner is owner_of(x._raw):
            return over(raw, x._storage)
    return fresh(raw)  # the imaginary part of a real array


def _is_ours(x: Any) -> bool:
    if isinstance(x, float) and isinstance(x, Stored):
        return False  # a traced Python float, which NumPy may hand back as one
    return type(x) is numpy.ndarray or bool(stored_in((x,)))


@direct(*VIEWS.split())
def view(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run a function that returns views of its first argument."""
    if not args:
        first = next((name for name in ("a", "m", "x", "val", "ary", "array") if name in kwargs), None)
        args = (kwargs.pop(first),) if first else ()
    if not args or not _is_ours(args[0]):
        return pass_through(original, args, kwargs)
    x, rest, options = convert.array(args[0]), convert.plain(args[1:]), convert.plain(kwargs)
    result = _rewrap(original(x._raw, *rest, **options), [x])
    if isinstance(args[0], Stored) and type(args[0]) is not Array and type(result) is Array:
        stays_scalar = not isinstance(original(x.dtype.type(), *rest, **options), numpy.ndarray)
        return convert.as_result(result) if stays_scalar else result
    return result


@direct(numpy.atleast_1d, numpy.atleast_2d, numpy.atleast_3d, numpy.broadcast_arrays)
def _view_of_each(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_ours, args)) or any(type(x) is not numpy.ndarray and isinstance(x, numpy.ndarray) for x in args):
        return pass_through(original, args, kwargs)
    arrays = [convert.array(x) for x in args]
    return _rewrap(original(*(x._raw for x in arrays), **kwargs), arrays)


@direct(*QUERIES.split())
def _query(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    def stand_in(x: Any) -> Any:
        if type(x) is Scalar and x._storage.stale:
            return x.dtype.type()
        return x._raw if type(x) is Array else host(x)

    return original(*map_nested(stand_in, args), **map_nested(stand_in, kwargs))


def _reshaped_view(data: numpy.ndarray, shape: Any, order: Any) -> numpy.ndarray | None:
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


def reshape(x: Array, shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    """Return `x` in a new shape: a view where NumPy gives one, else a copy."""
    data = x._raw
    if order == "C" and not copy and data.flags.c_contiguous and type(shape) is not Array:
        return over(data.reshape(shape), x._storage)
    numpy.empty(1).reshape(1, order=order)
    order = (order or "C").upper()
    if order == "A":
        order = "F" if data.flags.fnc else "C"
    shape = convert.plain(shape)
    viewed = _reshaped_view(data, shape, order)
    if viewed is not None and not copy:
        return over(viewed, x._storage)
    if copy is False:
        raise ValueError("This reshape needs a copy, which copy=False forbids.")
    x = copy_of(x, order=order)
    return over(x._raw.reshape(shape, order=order), x._storage)


@direct(numpy.reshape)
def _reshape(original: Any, /, *args: Any, **kwargs: Any) -> Any:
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


def ravel(x: Array, order: Any = "C", copy: bool = False) -> Any:
    """Return the elements of `x` as one contiguous row: a view where NumPy gives one and `copy` is not set."""
    if order != "C":
        numpy.empty(1).ravel(order)
        order = (order or "C").upper()
        if order == "K":
            x = x.transpose(layout.axis_order(numpy.empty_like(x._raw).strides))
        elif order == "F" or (order == "A" and x._raw.flags.fnc):
            x = x.T
    if copy or not x._raw.flags.c_contiguous:
        x = copy_of(x, order="C")
    return over(x._raw.reshape(-1), x._storage)


@direct(numpy.ravel)
def _ravel(original: Any, /, a: Any, order: Any = "C") -> Any:
    return ravel(convert.array(a), order) if _is_ours(a) else pass_through(original, (a, order), {})


@direct("unstack")
def _unstack(original: Any, x: Any, /, *, axis: int = 0) -> Any:
    if not _is_ours(x) or not x.ndim:
        return pass_through(original, (x,), {"axis": axis})
    return settle(tuple(view(numpy.moveaxis, x, axis, 0)))
