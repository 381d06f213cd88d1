"""Joining arrays: writes into a new one, so there is no rule to give."""

from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array import over
from minipy.errors import Unsupported
from minipy.numpy import _convert as convert
from minipy.numpy._convert import along
from minipy.numpy._creation import filled
from minipy.numpy._registry import composite
from minipy.writes import write


def _pieces(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("The arrays to join must be in a sequence, such as a list.")
    pieces = [convert.stored(x) for x in arrays]
    if not pieces:
        raise ValueError("There are no arrays to join.")
    return pieces


def _joined(pieces: Sequence[Any], shape: list[int], dtype: Any, casting: Any) -> Any:
    """Return the unset array that the pieces go into."""
    dtypes = {x.dtype for x in pieces}
    dtype = numpy.result_type(*dtypes) if dtype is None else numpy.dtype(dtype)
    if dtype.kind not in "biufc":
        raise Unsupported(f"the result has dtype {dtype}")
    if not all(numpy.can_cast(given, dtype, casting or "same_kind") for given in dtypes):
        raise TypeError(f"The arrays cannot be cast to {dtype} under the rule {casting!r}.")
    columns_first = len(shape) > 1 and all(x._data.flags.fnc and x.ndim == len(shape) for x in pieces)
    return filled(None, shape, dtype, "F" if columns_first else "C")


@composite(numpy.concatenate, verify=False)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None) -> Any:
    pieces = _pieces(arrays)
    if axis is None:
        pieces, axis = [x.ravel() for x in pieces], 0
    shape = list(pieces[0].shape)
    axis = convert.axis_index(axis, len(shape))
    rest = shape[:axis] + shape[axis + 1 :]
    if any(x.ndim != len(shape) or [*x.shape[:axis], *x.shape[axis + 1 :]] != rest for x in pieces):
        raise ValueError("The arrays differ in shape off the axis they are joined along.")
    shape[axis] = sum(x.shape[axis] for x in pieces)
    result, start = _joined(pieces, shape, dtype, casting), 0
    for x in pieces:
        write(result[along(axis, slice(start, start + x.shape[axis]))], x)
        start += x.shape[axis]
    return result


@composite(numpy.stack, verify=False)
def _stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None) -> Any:
    pieces = _pieces(arrays)
    shape = list(pieces[0].shape)
    if any(x.shape != pieces[0].shape for x in pieces):
        raise ValueError("The arrays to stack differ in shape.")
    axis = convert.axis_index(axis, len(shape) + 1)
    shape.insert(axis, len(pieces))
    result = _joined(pieces, shape, dtype, casting)
    for position, x in enumerate(pieces):
        write(over(result._data[(*along(axis, position), ...)], result._storage), x)
    return result


@composite(numpy.vstack, "row_stack", verify=False)
def _vstack(tup: Any, *, dtype: Any = None, casting: Any = None) -> Any:
    return concatenate([numpy.atleast_2d(x) for x in _pieces(tup)], 0, dtype=dtype, casting=casting)


@composite(numpy.hstack, verify=False)
def _hstack(tup: Any, *, dtype: Any = None, casting: Any = None) -> Any:
    pieces = [numpy.atleast_1d(x) for x in _pieces(tup)]
    return concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@composite(numpy.dstack, verify=False)
def _dstack(tup: Any) -> Any:
    return concatenate([numpy.atleast_3d(x) for x in _pieces(tup)], 2)


@composite(numpy.column_stack, verify=False)
def _column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in _pieces(tup)], 1)


@composite(numpy.append, verify=False)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)
