"""Index arguments, turned into what `gather` and `write` take.

Positions that arrive as minipy's values stay data, so a trace holds for any of them and a card is not waited for.
The rest are worked out on the host.
"""

from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike
from minipy.array.values import Array
from minipy.autodiff.host_call import stored_in
from minipy.numpy._routing import convert


def integers(indices: ArrayLike) -> AnyArray:
    """Return an index argument as an array of `intp`. NumPy truncates floats in a list, but not in an array."""
    if isinstance(indices, Array) and indices.dtype.kind not in "biu":
        raise TypeError(f"An array of indices must hold integers, not {indices.dtype}.")
    return convert.array(indices, numpy.intp) if stored_in((indices,)) else numpy.asarray(indices, numpy.intp)


def mode_name(mode: str | int | None) -> str:
    """Return "raise", "wrap" or "clip" for any spelling of them that the installed NumPy accepts."""
    if mode in ("raise", "wrap", "clip"):
        return mode
    try:
        return str(numpy.take(["wrap", "clip"], 2, mode=mode))  # type: ignore[call-overload]
    except IndexError:
        return "raise"


def bounded(positions: AnyArray, length: int, mode: str | int | None) -> AnyArray:
    """Bring positions into an axis as `mode` says. Under "raise", the read or the write checks them."""
    mode = mode_name(mode)
    if mode == "raise" or not length:
        return positions
    return numpy.remainder(positions, length) if mode == "wrap" else numpy.clip(positions, 0, length - 1)


def unravelled(positions: AnyArray | int, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Return the index of flat positions. One out of range stays out of range on the first axis."""
    index = []
    for length in shape[:0:-1]:
        index.append(positions % length)
        positions = positions // length
    return positions, *reversed(index)


def index_along(shape: tuple[int, ...], indices: AnyArray, axis: int) -> tuple[AnyArray, ...]:
    """Return the key that applies `indices` to one axis of each row, as `take_along_axis` does."""
    axis = convert.axis_index(axis, len(shape))
    if indices.dtype.kind not in "iu":
        raise IndexError(f"The indices must be integers, not {indices.dtype}.")
    if indices.ndim != len(shape):
        raise ValueError(f"The indices have {indices.ndim} axes, and the array has {len(shape)}.")
    rows = numpy.indices((*shape[:axis], 1, *shape[axis + 1 :]), sparse=True)
    return *rows[:axis], indices, *rows[axis + 1 :]
