"""`matmul`, and the products that come down to it."""

import math
from typing import Any

import numpy

from minipy.numpy import _convert as convert
from minipy.numpy._registry import composite
from minipy.numpy._ufuncs import lift_ufunc
from minipy.primitive import Primitive


def _by_left(g: Any, b: Any, *, ndims: tuple[int, int]) -> Any:
    if ndims[1] == 1:
        return (g[..., None] if g.ndim else g) * b
    if ndims[0] == 1:
        return (b @ g[..., None])[..., 0]
    return g @ b.swapaxes(-1, -2)


def _by_right(g: Any, a: Any, *, ndims: tuple[int, int]) -> Any:
    if ndims[0] == 1:
        return a * g if ndims[1] == 1 else a[:, None] * g[..., None, :]
    if ndims[1] > 2:
        return a.swapaxes(-1, -2) @ g
    # One product over all the batches, not one for each and a sum.
    rows = math.prod(a.shape[:-1])
    return a.reshape(rows, a.shape[-1]).T @ g.reshape((rows, *g.shape[ndims[0] - 1 :]))


MATMUL = Primitive("matmul", lambda a, b, *, ndims: numpy.matmul(a, b), _by_left, _by_right)


def matmul(a: Any, b: Any) -> Any:
    """Return `a @ b` for arrays."""
    return MATMUL.apply(a, b, ndims=(getattr(a, "ndim", 0), getattr(b, "ndim", 0)))


lift_ufunc(numpy.matmul).apply = matmul


@composite(numpy.dot, verify=False)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = convert.stored(a), convert.stored(b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _contract(a, b, [a.ndim - 1], [b.ndim - 2])


def _contract(a: Any, b: Any, inner_a: list[int], inner_b: list[int]) -> Any:
    if [a.shape[i] for i in inner_a] != [b.shape[i] for i in inner_b]:
        raise ValueError("The axes to sum over differ in length.")
    outer_a = [i for i in range(a.ndim) if i not in inner_a]
    outer_b = [i for i in range(b.ndim) if i not in inner_b]
    shape_a, shape_b = [a.shape[i] for i in outer_a], [b.shape[i] for i in outer_b]
    inner = math.prod(a.shape[i] for i in inner_a)
    left = a.transpose(outer_a + inner_a).reshape(math.prod(shape_a), inner)
    right = b.transpose(inner_b + outer_b).reshape(inner, math.prod(shape_b))
    return matmul(left, right).reshape(shape_a + shape_b)


@composite(numpy.tensordot, verify=False)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = convert.array(a), convert.array(b), convert.plain(axes)
    left, right = axes if numpy.iterable(axes) else (range(-axes, 0), range(axes))
    inner_a, inner_b = (
        list(convert.axis_tuple(tuple(side) if numpy.iterable(side) else side, x.ndim))
        for side, x in ((left, a), (right, b))
    )
    return _contract(a, b, inner_a, inner_b)


@composite(numpy.inner, verify=False)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = convert.stored(a), convert.stored(b)
    return convert.as_result(_contract(a, b, [a.ndim - 1], [b.ndim - 1])) if a.ndim and b.ndim else a * b


@composite(numpy.outer, verify=False)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return convert.array(a).reshape(-1, 1) * convert.array(b).reshape(1, -1)
