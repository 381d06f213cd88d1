"""Triangles of matrices, and solving with them. Every function here takes stacks, raw or minipy's."""

import numpy

from minipy.array.types import AnyArray
from minipy.autodiff.kinds import LINEAR, STACKED, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._linalg import lapack
from minipy.numpy._linalg.products import chain_matmul
from minipy.numpy._routing.chain import chain


def transposed(x: AnyArray) -> AnyArray:
    """Return the transpose of each matrix."""
    return x.swapaxes(-1, -2)


def adjoint(x: AnyArray) -> AnyArray:
    """Return the conjugate transpose of each matrix."""
    return x.conj().swapaxes(-1, -2)


def times_transposed(x: AnyArray, y: AnyArray) -> AnyArray:
    """Return `x @ transposed(y)` for a rule. For single columns a broadcast is faster, and a compiler can fuse it."""
    return chain(x, transposed(y)) if x.shape[-1] == 1 else chain_matmul(x, transposed(y))


def _identity_like(x: AnyArray) -> AnyArray:
    # `numpy.eye(like=x)` hands on a `device` argument, which CuPy's `eye` does not take.
    positions = numpy.arange(x.shape[-1], like=x)
    return (positions[:, None] == positions).astype(x.dtype)


identity_like = Primitive("identity_like", WHOLE, _identity_like)
"""One identity matrix as wide as `x`, made where `x` lives."""


def _triangle(x: AnyArray, *, lower: bool, diagonal: float = 1.0) -> AnyArray:
    out = numpy.tril(x) if lower else numpy.triu(x)
    if diagonal != 1:
        positions = numpy.arange(min(x.shape[-2:]), like=x)
        out[..., positions, positions] *= diagonal
    return out


triangle: Primitive = Primitive("triangle", STACKED | LINEAR, _triangle, lambda g, **params: triangle(g, **params))
"""One triangle of `x`, with its diagonal scaled by `diagonal` and zeros elsewhere."""


def hermitian_from(x: AnyArray, lower: bool) -> AnyArray:
    """Return the Hermitian matrix that LAPACK reads out of one triangle of `x`."""
    half = triangle(x, lower=lower, diagonal=0.5)
    return half + adjoint(half)


def broadcast_stacks(a: AnyArray, b: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Give two stacks of matrices the same leading axes, without which NumPy 1 and CuPy may see vectors."""
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    stack = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return numpy.broadcast_to(a, stack + a.shape[-2:]), numpy.broadcast_to(b, stack + b.shape[-2:])


def _solve_triangular(a: numpy.ndarray, b: numpy.ndarray, *, lower: bool) -> AnyArray:
    dtype = numpy.result_type(a.dtype, b.dtype)
    single = type(a) is numpy.ndarray and a.ndim == b.ndim == 2 and b.size
    if single and lapack.available(dtype):
        return lapack.solve_triangular(a, b, lower, dtype)
    # Elimination finds nothing to pivot on in an upper triangle, so it comes down to back substitution.
    if lower:
        return _solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], lower=False)[..., ::-1, :].copy()
    return numpy.linalg.solve(*broadcast_stacks(numpy.triu(a), b))


def _solve_triangular_rule(
    g: AnyArray, wanted: tuple[bool, ...], out: AnyArray, a: AnyArray, *, lower: bool
) -> tuple[AnyArray | None, ...]:
    by_b = SOLVE_TRIANGULAR(transposed(a), g, lower=not lower)
    return triangle(times_transposed(-by_b, out), lower=lower) if wanted[0] else None, by_b


SOLVE_TRIANGULAR: Primitive = Primitive("solve_triangular", STACKED, _solve_triangular, joint=_solve_triangular_rule)


def solve_triangular(a: AnyArray, b: AnyArray, lower: bool) -> AnyArray:
    """Solve `a @ x = b`, reading one triangle of `a`. `b` is one vector, or matrices; stacks broadcast."""
    columns = b[:, None] if b.ndim == 1 else b
    if a.ndim < 2 or columns.ndim < 2 or not a.shape[-2] == a.shape[-1] == columns.shape[-2]:
        raise ValueError(f"A triangular system needs a square matrix as tall as `b`, not {a.shape} and {b.shape}.")
    x = SOLVE_TRIANGULAR(a, columns, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x
