"""Turning whatever NumPy accepts as an array into what primitives accept."""

import collections
import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

import numpy

from minipy.array.access import with_layout
from minipy.array.types import MISSING as MISSING
from minipy.array.types import ArrayLike, Axes, DTypeLike, Key, Operand
from minipy.array.values import (
    PYTHON_SCALARS,
    Array,
    HostScalar,
    Scalar,
    Stored,
    borrow,
    fresh,
    from_other_library,
    peek,
)
from minipy.autodiff import tape
from minipy.autodiff.host_call import Proxy, map_nested, settle, stored_in, with_tracked_aliases, without_proxies
from minipy.autodiff.primitive import copy_of
from minipy.autodiff.writes import write
from minipy.errors import Unsupported

AxisError = numpy.exceptions.AxisError

_SEQUENCES = (list, tuple, collections.deque)


def stored(x: object, dtype: DTypeLike = None) -> Any:
    """Return `x` as an array or a stored scalar, of `dtype` if one is given, copying only if it must."""
    if isinstance(x, Stored):
        if dtype is None and type(x) in (Array, Scalar):
            return x
        dtype = x.dtype if dtype is None else numpy.dtype(dtype)
        if x.dtype == dtype and type(x) in (Array, Scalar):
            return x
        return copy_of(x, dtype, kind=Array if type(x) is Array else Scalar)
    if isinstance(x, numpy.ndarray):
        if type(x) is not numpy.ndarray and isinstance(x, (numpy.ma.MaskedArray, numpy.matrix)):
            raise Unsupported(f"a {type(x).__name__} is among its arguments")  # its arithmetic means something else
        return stored(borrow(x), dtype)
    if isinstance(x, Proxy):
        return stored(x.as_array(), dtype)
    if tape.aliased:
        x = with_tracked_aliases(x)
    if isinstance(x, _SEQUENCES) and stored_in(x):
        return _assemble(without_proxies(x), dtype)
    copied = from_other_library(x)
    raw = numpy.array(x if copied is None else copied, dtype)
    return fresh(raw[()] if raw.ndim == 0 and raw.dtype.kind in "biufc" else raw)


def array(x: object, dtype: DTypeLike = None) -> Any:
    """Like `stored`, but a scalar becomes a 0-d array, so that views of it can be taken and written to."""
    if type(x) is Array and dtype is None:
        return x
    x = stored(x, dtype)
    return x if type(x) is Array else copy_of(x)


def operand(x: ArrayLike) -> Any:
    """Like `stored`, but numbers stay as they are, so that Python's keep their weak promotion."""
    if type(x) in PYTHON_SCALARS or isinstance(x, (Stored, HostScalar, numpy.number, numpy.bool_)):
        return x
    return stored(x)


def inexact(x: ArrayLike) -> Any:
    """Like `stored`, with integers and booleans as float64."""
    x = stored(x)
    return x if x.dtype.kind in "fc" else stored(x, float)


def as_result(x: Operand) -> Any:
    """Return a 0-d array as a scalar, as most NumPy functions do."""
    if type(x) is Array and not x.ndim:
        x = copy_of(x, kind=Scalar)
    return settle(x)


def plain(x: object) -> Any:
    """Return an option, such as a shape or a pad width, with minipy's values in it as NumPy's.

    No gradient flows through it, and a compiled function holds only for these values.
    """
    return map_nested(peek, x)


def _assemble(nested: Sequence[Any], dtype: DTypeLike) -> Any:
    """Return the array of nested sequences, some of whose members are stored values."""

    def stand_in(x: object) -> Any:
        if isinstance(x, Stored):
            return numpy.broadcast_to(numpy.zeros((), x.dtype), x.shape) if x.ndim else x.dtype.type()
        return x

    raw: Any = numpy.array(map_nested(stand_in, nested), dtype)
    if raw.dtype.kind not in "biufc":
        raise Unsupported(f"the result has dtype {raw.dtype}")
    result = fresh(raw)
    for index, x in _members(nested, ()):
        write(with_layout(result, raw[(*index, ...)]), x)
    return result


def _members(nested: Sequence[Any], index: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Stored]]:
    for position, x in enumerate(nested):
        if isinstance(x, Stored):
            yield (*index, position), x
        elif isinstance(x, _SEQUENCES):
            yield from _members(x, (*index, position))


def axis_index(axis: SupportsIndex, ndim: int) -> int:
    """Return an axis counted from the front."""
    if type(axis) is bool:
        raise TypeError("An axis must be an integer, not a bool.")
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim)
    return axis % ndim


def axis_tuple(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Return None, an axis or a tuple of them as a tuple of distinct axes counted from the front."""
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, tuple):
        return (axis_index(axis, ndim),)
    axes = tuple(axis_index(a, ndim) for a in axis)
    if len(set(axes)) < len(axes):
        raise ValueError("An axis is named twice.")
    return axes


def along(axis: int, key: Key) -> tuple[Any, ...]:
    """Return the index that applies `key` to one axis, counted from the front."""
    return (slice(None),) * axis + (key,)
