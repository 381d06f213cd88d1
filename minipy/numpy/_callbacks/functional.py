"""Functions that call user code.

That code may close over tracked values whatever the arguments are, so NumPy's own function never runs it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, DTypeLike, Function, ShapeLike
from minipy.array.values import Array, fresh, host
from minipy.autodiff.host_call import INERT, map_nested, stored_in
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import zeros_of
from minipy.numpy._routing.registry import composite, direct


def _argument(x: ArrayLike) -> Any:
    if isinstance(x, numpy.ndarray) and type(x) not in (numpy.ndarray, numpy.memmap):
        raise Unsupported(f"NumPy keeps the subclass {type(x).__name__}")
    return convert.array(x)


@composite(numpy.apply_along_axis, always=True, verify=False)
def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: object, **kwargs: object) -> Any:
    x = _argument(arr)
    axis = convert.axis_index(axis, x.ndim)
    rows = numpy.moveaxis(x, axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError("There is no row to apply the function to, so the shape of its result is unknown.")
    results = None
    for index in numpy.ndindex(outer):
        value = func1d(rows[index], *args, **kwargs)
        if results is None:  # the first value settles the shape and the dtype
            value = convert.stored(numpy.asarray(value) if isinstance(value, numpy.ndarray) else value)
            results = zeros_of(outer + value.shape, value.dtype)
        results[(*index, ...)] = value
    assert results is not None
    return results.transpose([*range(axis), *range(len(outer), results.ndim), *range(axis, len(outer))])


@composite(numpy.apply_over_axes, always=True, verify=False)
def _apply_over_axes(func: Callable[..., Any], a: AnyArray, axes: ArrayLike) -> Any:
    ndim = a.ndim
    result = _argument(a)
    listed: Any = axes if numpy.ndim(axes) else (axes,)
    for axis in listed:
        axis = axis + ndim if axis < 0 else axis
        result = func(result, axis)
        if result.ndim == ndim - 1:
            result = numpy.expand_dims(convert.array(result), axis)
        elif result.ndim != ndim:
            raise ValueError(f"The function must return {ndim} axes or one fewer, not {result.ndim}.")
    return convert.array(result) if type(result) is numpy.ndarray else result


@composite(numpy.piecewise, always=True, verify=False)
def _piecewise(
    x: ArrayLike,
    condlist: AnyArray | Sequence[ArrayLike],
    funclist: Sequence[Function | ArrayLike],
    *args: object,
    **kw: object,
) -> Any:
    x, conditions = _argument(x), convert.array(condlist, bool)
    if not conditions.ndim or (x.ndim and not isinstance(condlist[0], (list, Array))):
        conditions = conditions[None]
    masks = [conditions[position, ...] for position in range(len(conditions))]
    if len(funclist) == len(masks) + 1:
        masks.append(convert.array(~conditions.any(axis=0)))
    if len(funclist) != len(masks):
        raise ValueError(f"There must be a function for each of the {len(masks)} conditions, and at most one more.")
    result = numpy.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result


@composite(numpy.fromfunction, always=True, verify=False)
def _fromfunction(
    function: Callable[..., Any],
    shape: ShapeLike,
    *,
    dtype: DTypeLike = float,
    like: AnyArray | None = None,
    **kwargs: object,
) -> Any:
    result = function(*fresh(numpy.indices(convert.plain(shape), numpy.dtype(dtype))), **kwargs)
    return convert.array(result) if type(result) is numpy.ndarray else result


@direct(numpy.fromiter)  # a composite would get a flat iterator as a whole array, however far it had run
def _fromiter(
    original: Function, /, iter: Iterable[Any], dtype: DTypeLike, count: int = -1, *, like: AnyArray | None = None
) -> Any:
    kind = numpy.dtype(dtype).base
    later = []

    def screened(items: Iterable[Any]) -> Iterator[Any]:
        """Let NumPy check each item, and keep minipy's to be written where tapes and traces see it."""
        for position, item in enumerate(items):
            if type(item) not in INERT and stored_in((item,)):
                later.append((position, convert.array(item).copy()))
                item = map_nested(host, item)
            yield item

    result = fresh(original(screened(iter) if kind.kind in "biufc" else iter, dtype, count))
    for position, item in later:
        result[position, ...] = item
    return result
