"""Joining arrays: writes into a new one, so there is no rule to give."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy

from minipy.array.access import layout_of, with_layout
from minipy.array.types import AnyArray, ArrayLike, Casting, DTypeLike, Function
from minipy.array.values import Array, Stored
from minipy.autodiff.primitive import copy_of, fill
from minipy.autodiff.writes import write
from minipy.basics import layout
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.creation import numeric
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite

Blocks: TypeAlias = "ArrayLike | list[Blocks]"


def _pieces(arrays: Sequence[ArrayLike]) -> list[Stored]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("The arrays to join must be in a sequence, such as a list.")
    pieces = [convert.stored(x) for x in arrays]
    if not pieces:
        raise ValueError("There are no arrays to join.")
    return pieces


def _joined(
    join: Function, pieces: Sequence[Stored], axis: int, shape: list[int], dtype: DTypeLike, casting: Casting | None
) -> Array:
    """Return the unset array that NumPy's function `join` would put the pieces into."""
    dtypes = {x.dtype for x in pieces}
    dtype = numeric(numpy.result_type(*dtypes) if dtype is None else dtype)
    if not all(numpy.can_cast(given, dtype, casting or "same_kind") for given in dtypes):
        raise TypeError(f"The arrays cannot be cast to {dtype} under the rule {casting!r}.")
    strides = None
    if not all(x.ndim < 2 or layout_of(x).flags.c_contiguous for x in pieces):
        # The layout depends on the pieces' strides alone, so their corners show it.
        model = join([layout_of(x)[(slice(2),) * x.ndim] for x in pieces], axis, dtype=bool, casting="unsafe")
        strides = layout.dense_strides(tuple(shape), dtype.itemsize, layout.axis_order(model.strides))
    return fill.apply(None, shape=tuple(shape), dtype=dtype, strides=strides)


@composite(numpy.concatenate, verify=False)
def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int = 0,
    out: None = None,
    *,
    dtype: DTypeLike = None,
    casting: Casting | None = None,
) -> Array:
    pieces = _pieces(arrays)
    if axis is None:
        if dtype is None and not all(x.ndim for x in pieces):  # only here can a number promote weakly
            corners = [x if not numpy.ndim(x) else numpy.zeros(1, y.dtype) for x, y in zip(arrays, pieces, strict=True)]
            dtype, casting = rehearse(numpy.concatenate, (corners, None), {}).dtype, casting or "unsafe"
        pieces, axis = [x.ravel() for x in pieces], 0
    shape = list(pieces[0].shape)
    axis = convert.axis_index(axis, len(shape))
    rest = shape[:axis] + shape[axis + 1 :]
    if any(x.ndim != len(shape) or [*x.shape[:axis], *x.shape[axis + 1 :]] != rest for x in pieces):
        raise ValueError("The arrays differ in shape off the axis they are joined along.")
    shape[axis] = sum(x.shape[axis] for x in pieces)
    result, start = _joined(numpy.concatenate, pieces, axis, shape, dtype, casting), 0
    for x in pieces:
        write(result[along(axis, slice(start, start + x.shape[axis]))], x)
        start += x.shape[axis]
    return result


@composite(numpy.stack, verify=False)
def _stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    out: None = None,
    *,
    dtype: DTypeLike = None,
    casting: Casting | None = None,
) -> AnyArray:
    pieces = _pieces(arrays)
    shape = list(pieces[0].shape)
    if any(x.shape != pieces[0].shape for x in pieces):
        raise ValueError("The arrays to stack differ in shape.")
    axis = convert.axis_index(axis, len(shape) + 1)
    shape.insert(axis, len(pieces))
    result = _joined(numpy.stack, pieces, axis, shape, dtype, casting)
    for position, x in enumerate(pieces):
        write(with_layout(result, layout_of(result)[(*along(axis, position), ...)]), x)
    return result


@composite(numpy.vstack, "row_stack", verify=False)
def _vstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None, casting: Casting | None = None) -> AnyArray:
    return concatenate([numpy.atleast_2d(x) for x in _pieces(tup)], 0, dtype=dtype, casting=casting)


@composite(numpy.hstack, verify=False)
def _hstack(tup: Sequence[ArrayLike], *, dtype: DTypeLike = None, casting: Casting | None = None) -> AnyArray:
    pieces = [numpy.atleast_1d(x) for x in _pieces(tup)]
    return concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@composite(numpy.dstack, verify=False)
def _dstack(tup: Sequence[ArrayLike]) -> AnyArray:
    return concatenate([numpy.atleast_3d(x) for x in _pieces(tup)], 2)


@composite(numpy.column_stack, verify=False)
def _column_stack(tup: Sequence[ArrayLike]) -> AnyArray:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in _pieces(tup)], 1)


@composite(numpy.append, verify=False)
def _append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> AnyArray:
    pieces = _pieces((arr, values))
    return concatenate([x.ravel() for x in pieces]) if axis is None else concatenate(pieces, axis)


def _leaves(nested: Blocks, depth: int) -> Iterator[tuple[Blocks, int]]:
    if type(nested) is tuple:
        raise TypeError("Blocks are arranged in lists, not tuples.")
    if type(nested) is not list:
        yield nested, depth
    elif not nested:
        raise ValueError("A list of blocks is empty.")
    else:
        for member in nested:
            yield from _leaves(member, depth + 1)


@composite(numpy.block, verify=False)
def _block(arrays: Blocks) -> AnyArray:
    leaves, depths = zip(*_leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("The blocks are nested to different depths.")
    ndim = max(depths[0], *map(numpy.ndim, leaves))

    def join(nested: Blocks, depth: int) -> AnyArray:
        if isinstance(nested, list) and depth:
            return concatenate([join(member, depth - 1) for member in nested], -depth)
        x = convert.array(nested)
        return x[(*(None,) * (ndim - x.ndim), ...)]

    return join(arrays, depths[0]) if depths[0] else copy_of(convert.array(arrays), order="C")
