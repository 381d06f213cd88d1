"""Square systems: `solve`, `inv`, `cholesky`, and what comes down to them."""

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy
from numpy.linalg import LinAlgError

from minipy.array.types import AnyArray, ArrayLike, Cotangents
from minipy.array.values import Array
from minipy.autodiff import tape
from minipy.autodiff.kinds import STACKED, WHOLE
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.dispatch.scope import current
from minipy.numpy._linalg import lapack
from minipy.numpy._linalg.triangular import (
    adjoint,
    broadcast_stacks,
    hermitian_from,
    identity_like,
    solve_triangular,
    times_transposed,
    transposed,
    triangle,
)
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import NUMPY_1, composite

_KEEP_FACTORS_FROM = 64  # rows; below this a second factorisation is cheaper than the calls that avoid it
_HALVE_FROM = 128  # rows; below this the extra calls cost more than the arithmetic that halving saves


def matrices(a: ArrayLike, square: bool = False) -> Array:
    """Return an argument as an array of matrices."""
    a = convert.array(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise LinAlgError(f"An array of shape {a.shape} holds no {'square ' * square}matrices.")
    return a


def _solve_rule(g: AnyArray, wanted: tuple[bool, ...], out: AnyArray, a: AnyArray) -> Cotangents:
    by_b = SOLVE(transposed(a), g)
    return times_transposed(-by_b, out) if wanted[0] else None, by_b


SOLVE: Primitive = Primitive(
    "solve", STACKED, lambda a, b: numpy.linalg.solve(*broadcast_stacks(a, b)), joint=_solve_rule
)
INV = Primitive("inv", STACKED, lambda a: numpy.linalg.inv(a), lambda g, out: -(transposed(out) @ g @ transposed(out)))


def _solve_factored(
    a: AnyArray, b: numpy.ndarray, factors: numpy.ndarray, swaps: numpy.ndarray, *, transpose: bool
) -> AnyArray:
    return lapack.lu_solve(factors, swaps, b, transpose).astype(numpy.promote_types(a.dtype, b.dtype), "C")


def _solve_factored_rule(
    g: AnyArray,
    wanted: tuple[bool, ...],
    out: AnyArray,
    a: AnyArray,
    factors: AnyArray,
    swaps: AnyArray,
    *,
    transpose: bool,
) -> Cotangents:
    by_b = SOLVE_FACTORED(transposed(a), g, factors, swaps, transpose=not transpose)
    return times_transposed(-by_b, out) if wanted[0] else None, by_b, None, None


LU_FACTOR = Primitive("lu_factor", WHOLE, lapack.lu_factor)
SOLVE_FACTORED: Primitive = Primitive("solve_factored", WHOLE, _solve_factored, joint=_solve_factored_rule)
"""`SOLVE`, given the factors of `a` or of its transpose, so that derivatives of every order share them."""


def _solve_columns(a: AnyArray, b: AnyArray) -> AnyArray:
    large = len(a) >= _KEEP_FACTORS_FROM and a.ndim == b.ndim == 2 and b.size
    if large and current().engine is None and (tape.is_tracked(a) or tape.is_tracked(b)):
        dtype = numpy.result_type(a.dtype, b.dtype, float)  # NumPy solves in double precision
        if a.dtype.char in "fdFD" and b.dtype.char in "fdFD" and lapack.available(dtype):
            return SOLVE_FACTORED.apply(a, b, *LU_FACTOR.apply(a, dtype=dtype), transpose=False)
    return SOLVE.apply(a, b)


@composite(numpy.linalg.solve, verify=False)
def _solve(a: ArrayLike, b: ArrayLike) -> AnyArray:
    a, b = matrices(a, square=True), convert.array(b)
    vectors = b.ndim == (a.ndim - 1 if NUMPY_1 else 1)
    b = b[..., None] if vectors else b
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ValueError("The right-hand side is not as tall as the matrix.")
    x = _solve_columns(a, b)
    return x[..., 0] if vectors else x


@composite(numpy.linalg.inv, verify=False)
def _inv(a: ArrayLike) -> AnyArray:
    return INV.apply(matrices(a, square=True))


def _through_cholesky(g: AnyArray, factor: AnyArray, halvings: int) -> AnyArray:
    """Return the Hermitian matrix whose lower triangle, with half its diagonal, is the operand's cotangent.

    Reversing the factorisation by 2 x 2 blocks, twice over, takes a quarter of the closed formula's arithmetic.
    """
    if not halvings or factor.shape[-1] < _HALVE_FROM:
        upper = adjoint(factor)
        middle = hermitian_from(upper @ triangle(g, lower=True), lower=True)
        return solve_triangular(upper, adjoint(solve_triangular(upper, middle, lower=False)), lower=False)
    head, tail = slice(factor.shape[-1] // 2), slice(factor.shape[-1] // 2, None)
    corner, below = factor[..., head, head], factor[..., tail, head]
    last = _through_cholesky(g[..., tail, tail], factor[..., tail, tail], halvings - 1)
    beside = solve_triangular(adjoint(corner), adjoint(g[..., tail, head] - last @ below), lower=False)
    first = _through_cholesky(g[..., head, head] - beside @ below, corner, halvings - 1)
    result = numpy.empty_like(last, shape=factor.shape, order="C")
    result[..., head, head], result[..., head, tail] = first, beside
    result[..., tail, head], result[..., tail, tail] = adjoint(beside), last
    return result


CHOLESKY = Primitive(
    "cholesky",
    STACKED,
    lambda a: numpy.linalg.cholesky(a),
    lambda g, out: triangle(_through_cholesky(g, out.conj(), 2), lower=True, diagonal=0.5),
)


@composite(numpy.linalg.cholesky, verify=False)
def _cholesky(a: ArrayLike, **options: Any) -> AnyArray:
    if options and (NUMPY_1 or options.keys() != {"upper"}):
        raise TypeError(f"cholesky does not take {', '.join(options)}.")
    a = matrices(a, square=True)
    return transposed(CHOLESKY.apply(transposed(a))).copy() if options.get("upper") else CHOLESKY.apply(a)


@composite(numpy.linalg.tensorinv, verify=False)
def _tensorinv(a: ArrayLike, ind: int = 2) -> AnyArray:
    a, ind = convert.array(a), operator.index(ind)
    if ind <= 0:
        raise ValueError("`ind` must be positive.")
    return _inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@composite(numpy.linalg.tensorsolve)
def _tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> AnyArray:
    a, b = convert.array(a), convert.array(b)
    order = list(range(a.ndim))
    for axis in () if axes is None else convert.plain(axes):
        order.append(order.pop(order.index(axis)))
    a = a.transpose(order)
    shape = a.shape[b.ndim - a.ndim :]
    return _solve(a.reshape(math.prod(shape), math.prod(shape)), b.ravel()).reshape(shape)


@composite(numpy.linalg.matrix_power, verify=False)
def _matrix_power(a: ArrayLike, n: int) -> AnyArray:
    a, n = matrices(a, square=True), operator.index(n)
    if not n:
        return copy_of(cast(Array, numpy.broadcast_to(identity_like.apply(a), a.shape)), order="C")
    result = base = a if n > 0 else INV.apply(a)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
