"""`matmul`, the products that come down to it, and the others of vectors and matrices."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, DTypeLike, Function, Operand
from minipy.array.values import Array
from minipy.autodiff import tape
from minipy.autodiff.kinds import BILINEAR, STACKED
from minipy.autodiff.primitive import Primitive
from minipy.dispatch.scope import current
from minipy.native import large
from minipy.numpy._arranging.joining import concatenate
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain, chained_form
from minipy.numpy._routing.passing import pass_through, rehearse
from minipy.numpy._routing.registry import composite, present
from minipy.numpy._routing.ufuncs import lift_ufunc

_BLOCK = 4096  # terms
_LARGE = 1 << 18  # no product has more terms than its operands' sizes multiply to


def _times_vector(g: AnyArray, vector: AnyArray) -> AnyArray:
    # As a scalar, `g` would be narrowed to the vector's precision by NumPy 1.
    return chain(g[..., None] if g.ndim or g.dtype != vector.dtype else g, vector)


def _by_left(g: AnyArray, b: AnyArray, *, ndims: tuple[int, int], chained: bool = False) -> AnyArray:
    if ndims[1] == 1:
        return _times_vector(g, b)
    if ndims[0] == 1:
        return chain_matmul(b, g[..., None])[..., 0]
    return chain_matmul(g, b.swapaxes(-1, -2))


def _by_right(g: AnyArray, a: AnyArray, *, ndims: tuple[int, int], chained: bool = False) -> AnyArray:
    if ndims[0] == 1:
        return _times_vector(g, a) if ndims[1] == 1 else chain(a[:, None], g[..., None, :])
    if ndims[1] > 2:
        return chain_matmul(a.swapaxes(-1, -2), g)
    # One product over all the batches, not one for each and a sum.
    rows = math.prod(a.shape[:-1])
    return chain_matmul(a.reshape(rows, a.shape[-1]).T, g.reshape((rows, *g.shape[ndims[0] - 1 :])))


def _product(a: Any, b: Any, in_rule: bool = True) -> AnyArray:
    """Return `a @ b`. On minipy's pool it may round otherwise, so outside `grad` BLAS shares it out itself."""
    is_large = type(a) is type(b) is numpy.ndarray and a.size * b.size >= _LARGE
    out = large.product(a, b) if is_large and (in_rule or tape.is_recording()) else None
    return numpy.matmul(a, b) if out is None else out


def _long_product(a: AnyArray, b: AnyArray) -> AnyArray:
    """Return `a @ b`. BLAS's single-precision sums drift by 2% over a million terms, so long ones go in blocks."""
    inner = a.shape[-1]
    if inner <= 4 * _BLOCK or (dtype := numpy.result_type(a.dtype, b.dtype)).char not in "fF":
        return _product(a, b)
    blocks = (slice(start, start + _BLOCK) for start in range(0, inner, _BLOCK))
    parts = (_product(a[..., block], b[block] if b.ndim == 1 else b[..., block, :]) for block in blocks)
    total: Any = sum(part.astype(numpy.promote_types(dtype, float)) for part in parts)
    return total.astype(dtype)


def _matmul(a: numpy.ndarray, b: numpy.ndarray, *, ndims: tuple[int, int], chained: bool = False) -> AnyArray:
    return chained_form(_long_product, a, b) if chained else _product(a, b, in_rule=False)


MATMUL = Primitive("matmul", STACKED | BILINEAR, _matmul, _by_left, _by_right)


def chain_matmul(a: AnyArray, b: AnyArray) -> AnyArray:
    """Return `a @ b` for a rule: a term with a factor of zero is zero, whatever its other factor."""
    if type(a) is type(b) is numpy.ndarray:
        return chained_form(_long_product, a, b)
    return MATMUL(a, b, ndims=(a.ndim, b.ndim), chained=True)


def matmul(a: Operand, b: Operand) -> Array:
    """Return `a @ b` for arrays."""
    return MATMUL.apply(a, b, ndims=(getattr(a, "ndim", 0), getattr(b, "ndim", 0)))


lift_ufunc(numpy.matmul).apply = matmul


@composite(numpy.dot, verify=False)
def _dot(a: ArrayLike, b: ArrayLike, out: None = None) -> AnyArray:
    a, b = convert.stored(a), convert.stored(b)
    if not a.ndim or not b.ndim:
        dtype = numpy.promote_types(a.dtype, b.dtype)  # here even NumPy 1 lets a scalar widen an array
        return convert.stored(a, dtype) * convert.stored(b, dtype)
    return matmul(a, b) if b.ndim <= 2 else _contract(a, b, [a.ndim - 1], [b.ndim - 2])


def _contract(a: AnyArray, b: AnyArray, inner_a: list[int], inner_b: list[int]) -> AnyArray:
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
def _tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[int | Sequence[int]] = 2) -> AnyArray:
    a, b, axes = convert.array(a), convert.array(b), convert.plain(axes)
    left, right = axes if numpy.iterable(axes) else (range(-axes, 0), range(axes))
    inner_a, inner_b = (
        list(convert.axis_tuple(tuple(side) if numpy.iterable(side) else side, x.ndim))
        for side, x in ((left, a), (right, b))
    )
    return _contract(a, b, inner_a, inner_b)


@composite(numpy.inner, verify=False)
def _inner(a: ArrayLike, b: ArrayLike, /) -> AnyArray:
    a, b = convert.stored(a), convert.stored(b)
    return convert.as_result(_contract(a, b, [a.ndim - 1], [b.ndim - 1])) if a.ndim and b.ndim else a * b


@composite(numpy.outer, verify=False)
def _outer(a: ArrayLike, b: ArrayLike, out: None = None) -> AnyArray:
    return convert.array(a).reshape(-1, 1) * convert.array(b).reshape(1, -1)


@composite("linalg.outer", verify=False)
def _outer_of_vectors(x1: ArrayLike, x2: ArrayLike, /) -> AnyArray:
    a, b = convert.array(x1), convert.array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError("Both arguments must be vectors.")
    return _outer(a, b)


@composite("linalg.tensordot", verify=False)
def _linalg_tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: int | Sequence[int | Sequence[int]] = 2) -> AnyArray:
    return _tensordot(x1, x2, axes)


@composite("linalg.matmul", verify=False)
def _linalg_matmul(x1: ArrayLike, x2: ArrayLike, /) -> AnyArray:
    return matmul(convert.array(x1), convert.array(x2))


@composite(numpy.vdot, verify=False)
def _vdot(a: ArrayLike, b: ArrayLike, /) -> AnyArray:
    return matmul(convert.array(a).ravel().conj(), convert.array(b).ravel())


@composite("linalg.vecdot", verify=False)
def _vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> AnyArray:
    a, b = (convert.array(x) for x in (x1, x2))
    if axis != -1:
        a, b = numpy.moveaxis(a, axis, -1), numpy.moveaxis(b, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("The vectors differ in length.")
    if a.ndim == 1 or b.ndim == 1:
        return matmul(a.conj(), b) if b.ndim == 1 else matmul(b, a.conj())
    terms = a.conj() * b
    return terms.sum(axis=-1, dtype=terms.dtype)


def _matvec(a: AnyArray, b: AnyArray) -> AnyArray:
    if a.ndim < 2 or not b.ndim:
        raise ValueError("The product needs a matrix and a vector.")
    return matmul(a, b) if b.ndim == 1 else matmul(a, b[..., None])[..., 0]


def _apply_gufunc(original: numpy.ufunc, implementation: Function, a: ArrayLike, b: ArrayLike) -> AnyArray:
    call = numpy.ufunc.__call__, (original, a, b), {}  # type: ignore[var-annotated]
    if not (current().observed or tape.is_tracked(a) or tape.is_tracked(b)):
        return pass_through(*call)
    try:
        return implementation(convert.array(a), convert.array(b))
    except (IndexError, ValueError):
        rehearse(*call)
        raise


_GUFUNCS: dict[str, Function] = {
    "vecdot": _vecdot,
    "matvec": _matvec,
    "vecmat": lambda a, b: _matvec(b.swapaxes(-1, -2), a.conj()),
}
for _name, _implementation in _GUFUNCS.items():
    for _ufunc in present(_name):
        lift_ufunc(_ufunc).apply = functools.partial(_apply_gufunc, _ufunc, _implementation)


@composite(numpy.linalg.multi_dot, verify=False)
def _multi_dot(arrays: Sequence[ArrayLike], *, out: None = None) -> AnyArray:
    factors = [convert.array(x) for x in arrays]
    if len(factors) == 2:
        return _dot(*factors)
    ends = factors[0], factors[-1]
    if len(factors) < 2 or any(x.ndim != 2 for x in factors[1:-1]) or any(x.ndim not in (1, 2) for x in ends):
        raise ValueError("multi_dot needs two or more matrices, of which the first and the last may be vectors.")
    sizes = [math.prod(ends[0].shape[:-1]), *(len(x) for x in factors[1:]), math.prod(ends[1].shape[1:])]
    # For each run of factors, the fewest multiplications that its product takes, and where to split it.
    best = {(i, i + 1): (0, i) for i in range(len(factors))}
    for span in range(2, len(sizes)):
        for i, j in enumerate(range(span, len(sizes))):
            costs = ((best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j))
            best[i, j] = min(costs)

    def product(i: int, j: int) -> AnyArray:
        return factors[i] if j == i + 1 else matmul(product(i, best[i, j][1]), product(best[i, j][1], j))

    return product(0, len(factors))


@composite(numpy.kron, verify=False)
def _kron(a: ArrayLike, b: ArrayLike) -> AnyArray:
    a, b = convert.array(a), convert.array(b)
    ndim = max(a.ndim, b.ndim)
    if not a.ndim or not b.ndim:
        return a * b
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    blocks = a.reshape([k for n in left for k in (n, 1)]) * b.reshape([k for n in right for k in (1, n)])
    return blocks.reshape([m * n for m, n in zip(left, right, strict=True)])


@composite(numpy.cross, verify=False)
def _cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> AnyArray:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = numpy.moveaxis(convert.array(a), axisa, -1), numpy.moveaxis(convert.array(b), axisb, -1)
    dtype = numpy.promote_types(a.dtype, b.dtype)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        # Only vectors in the plane can be valid, and NumPy's versions differ on those.
        rehearse(numpy.cross, (numpy.zeros(a.shape[-1]), numpy.zeros(b.shape[-1])), {})
    u, v = ([x[..., i] for i in range(x.shape[-1])] for x in (convert.array(a, dtype), convert.array(b, dtype)))
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return convert.array(z)
    if len(u) == 2:
        x, y = u[1] * v[2], -u[0] * v[2]
    elif len(v) == 2:
        x, y = -u[2] * v[1], u[2] * v[0]
    else:
        x, y = u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2]
    return numpy.moveaxis(concatenate([convert.array(part)[..., None] for part in (x, y, z)], -1), -1, axisc)  # type: ignore[type-var]


@composite("linalg.cross", verify=False)
def _cross_in_space(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> AnyArray:
    a, b = convert.array(x1), convert.array(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError("Both arguments must hold vectors of length 3.")
    return _cross(a, b, axis=axis)


@composite(numpy.trace, verify=False)
def _trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: None = None
) -> AnyArray:
    return convert.array(a).diagonal(offset, axis1, axis2).sum(axis=-1, dtype=dtype)


@composite("linalg.trace", verify=False)
def _trace_of_each(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> AnyArray:
    return _trace(x, offset, -2, -1, dtype)
