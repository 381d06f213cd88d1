"""Triangles of matrices, and solving with them. Every function here takes stacks, raw or minipy's."""

import ctypes
import functools
from typing import Any

import numpy

from minipy import layout
from minipy.primitive import Primitive

_ROW_MAJOR, _NO_TRANSPOSE, _TRANSPOSE, _UPPER, _LOWER, _NON_UNIT, _LEFT = 101, 111, 112, 121, 122, 131, 141  # CBLAS
_BLAS_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def transposed(x: Any) -> Any:
    """Return the transpose of each matrix."""
    return x.swapaxes(-1, -2)


def adjoint(x: Any) -> Any:
    """Return the conjugate transpose of each matrix."""
    return x.conj().swapaxes(-1, -2)


def times_transposed(x: Any, y: Any) -> Any:
    """Return `x @ transposed(y)`. For single columns a broadcast is faster, and a compiler can fuse it."""
    return x * transposed(y) if x.shape[-1] == 1 else x @ transposed(y)


identity_like = Primitive("identity_like", lambda x: numpy.eye(x.shape[-1], dtype=x.dtype, like=x))
"""One identity matrix as wide as `x`, made where `x` lives."""


def _triangle(x: Any, *, lower: bool, diagonal: float = 1.0) -> Any:
    out = numpy.tril(x) if lower else numpy.triu(x)
    if diagonal != 1:
        positions = numpy.arange(min(x.shape[-2:]), like=x)
        out[..., positions, positions] *= diagonal
    return out


triangle: Primitive = Primitive("triangle", _triangle, lambda g, **params: triangle(g, **params))
"""One triangle of `x`, with its diagonal scaled by `diagonal` and zeros elsewhere."""


def hermitian_from(x: Any, lower: bool) -> Any:
    """Return the Hermitian matrix that LAPACK reads out of one triangle of `x`."""
    half = triangle(x, lower=lower, diagonal=0.5)
    return half + adjoint(half)


def broadcast_stacks(a: Any, b: Any) -> tuple[Any, Any]:
    """Give two stacks of matrices the same leading axes, without which NumPy 1 and CuPy may see vectors."""
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    stack = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return numpy.broadcast_to(a, stack + a.shape[-2:]), numpy.broadcast_to(b, stack + b.shape[-2:])


@functools.cache
def _trsm(code: str) -> Any:
    """Return the triangular solver of the BLAS that NumPy links, or None if its symbol cannot be reached.

    SciPy's would bring a second pool of threads, which competes with NumPy's for the cores.
    """
    try:
        extension = numpy.linalg._umath_linalg  # type: ignore[attr-defined]
        library, wide = ctypes.CDLL(extension.__file__), extension._ilp64
    except (AttributeError, OSError):
        return None
    name = f"cblas_{_BLAS_PREFIXES[code]}trsm{'64_' if wide else ''}"
    function = getattr(library, f"scipy_{name}", None) or getattr(library, name, None)
    if function is not None:
        size, pointer = ctypes.c_int64 if wide else ctypes.c_int, ctypes.c_void_p
        factor = {"f": ctypes.c_float, "d": ctypes.c_double}.get(code, pointer)
        function.argtypes = [*[ctypes.c_int] * 5, size, size, factor, pointer, size, pointer, size]
        function.restype = None
    return function


def _solve_with_blas(a: numpy.ndarray, b: numpy.ndarray, lower: bool, dtype: numpy.dtype) -> numpy.ndarray:
    if not a.diagonal().all():
        raise numpy.linalg.LinAlgError("The triangular matrix is singular: it has a zero on its diagonal.")
    flipped = a.strides[0] < a.strides[1]
    matrix = numpy.require(a.T if flipped else a, dtype, "CA")
    x, one = numpy.array(b, dtype, order="C"), numpy.ones(1, dtype)
    rows, columns = x.shape
    _trsm(dtype.char)(
        *(_ROW_MAJOR, _LEFT, _LOWER if lower != flipped else _UPPER, _TRANSPOSE if flipped else _NO_TRANSPOSE),
        *(_NON_UNIT, rows, columns, layout.address(one) if dtype.kind == "c" else 1.0),
        *(layout.address(matrix), rows, layout.address(x), columns),
    )
    return x


def _solve_triangular(a: Any, b: Any, *, lower: bool) -> Any:
    dtype = numpy.result_type(a.dtype, b.dtype)
    single = type(a) is numpy.ndarray and a.ndim == b.ndim == 2 and b.size
    if single and dtype.char in _BLAS_PREFIXES and _trsm(dtype.char):
        return _solve_with_blas(a, b, lower, dtype)
    # Elimination finds nothing to pivot on in an upper triangle, so it comes down to back substitution.
    if lower:
        return _solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], lower=False)[..., ::-1, :].copy()
    return numpy.linalg.solve(*broadcast_stacks(numpy.triu(a), b))


def _solve_triangular_rule(g: Any, wanted: tuple[bool, ...], out: Any, a: Any, *, lower: bool) -> Any:
    by_b = SOLVE_TRIANGULAR(transposed(a), g, lower=not lower)
    return triangle(times_transposed(-by_b, out), lower=lower) if wanted[0] else None, by_b


SOLVE_TRIANGULAR: Primitive = Primitive("solve_triangular", _solve_triangular, joint=_solve_triangular_rule)


def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    """Solve `a @ x = b`, reading one triangle of `a`. `b` is one vector, or matrices; stacks broadcast."""
    columns = b[:, None] if b.ndim == 1 else b
    if a.ndim < 2 or columns.ndim < 2 or not a.shape[-2] == a.shape[-1] == columns.shape[-2]:
        raise ValueError(f"A triangular system needs a square matrix as tall as `b`, not {a.shape} and {b.shape}.")
    x = SOLVE_TRIANGULAR(a, columns, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x
