"""Where a view's elements lie in an allocation. Nothing here reads an element."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from minipy.basics.extension.structs import data_address

__all__: list[str] = []

Shape = tuple[int, ...]

_new_tuple = tuple.__new__


class Geometry(NamedTuple):
    """A view of an allocation. The offset and the strides count bytes."""

    offset: int
    shape: Shape
    strides: Shape
    dtype: numpy.dtype


def address(array: numpy.ndarray) -> int:
    """Return the address of the first element."""
    return data_address(array)


def geometry(view: numpy.ndarray, root: numpy.ndarray) -> Geometry:
    """Describe `view` relative to the start of `root`."""
    return _new_tuple(Geometry, (address(view) - address(root), view.shape, view.strides, view.dtype))


@functools.lru_cache(maxsize=4096)
def axis_order(strides: Shape) -> Shape:
    """Return the axes from the slowest in memory to the fastest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(maxsize=4096)
def is_c_order(strides: Shape) -> bool:
    """Tell whether the axes lie in memory in the order they are written in."""
    return axis_order(strides) == tuple(range(len(strides)))


def inverse(order: Sequence[int]) -> Shape:
    """Return the permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    """Return the strides that pack `shape` without gaps, its axes nested in `order` (C by default)."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@functools.lru_cache(maxsize=4096)
def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Tell whether the elements fill a block of memory, forwards, in some order of the axes."""
    packed = dense_strides(shape, itemsize, axis_order(strides))
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, packed, strict=True))


@functools.lru_cache(maxsize=4096)
def may_repeat(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Tell whether two indices may name one element, as in a broadcast or a sliding window."""
    reach = itemsize
    for axis in reversed(axis_order(strides)):
        if shape[axis] > 1:
            if abs(strides[axis]) < reach:
                return 0 not in shape
            reach += abs(strides[axis]) * (shape[axis] - 1)
    return False


def extent(offset: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """Return the first byte of a view and the one after its last."""
    if 0 in shape:
        return offset, offset
    spans = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    return offset + sum(s for s in spans if s < 0), offset + sum(s for s in spans if s > 0) + itemsize


def in_memory_order(root: numpy.ndarray) -> numpy.ndarray:
    """Return a dense array with its axes permuted so that it is C-contiguous."""
    return root if root.flags.c_contiguous else root.transpose(axis_order(root.strides))


def window(root: numpy.ndarray, where: Geometry) -> numpy.ndarray:
    """Return the view of the dense array `root` that `where` describes."""
    offset, shape, strides, dtype = where
    if 0 in shape:
        offset = 0
    return numpy.ndarray(shape, dtype, in_memory_order(root), offset, strides)


def as_flat_index(where: Geometry) -> tuple[Geometry, numpy.ndarray]:
    """Restate a view as a one-dimensional view that repeats nothing, and an index into that."""
    offset, shape, strides, dtype = where
    step = math.gcd(*(s for n, s in zip(shape, strides, strict=True) if n > 1)) or dtype.itemsize
    low, high = extent(offset, shape, strides, dtype.itemsize)
    index = numpy.full(shape, (offset - low) // step, numpy.intp)
    for positions, stride in zip(numpy.indices(shape, sparse=True), strides, strict=True):
        index += positions * (stride // step)
    return Geometry(low, ((high - low - dtype.itemsize) // step + 1,), (step,), dtype), index
