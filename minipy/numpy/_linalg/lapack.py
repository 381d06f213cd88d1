"""Routines that NumPy links but does not offer, on single host matrices.

SciPy has them too, but brings a second pool of threads that competes with NumPy's for the cores. Callers
ask `available` first, since some platforms hide the symbols of an extension's own libraries.
"""

import ctypes
import functools
from typing import Any

import numpy
from numpy.linalg import LinAlgError

from minipy.basics import layout
from minipy.errors import Unsupported

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


@functools.cache
def _library() -> tuple[Any, Any]:
    """Return NumPy's linear algebra extension as a library, and the type of its integers."""
    try:
        extension = numpy.linalg._umath_linalg  # type: ignore[attr-defined]
        return ctypes.CDLL(extension.__file__), numpy.int64 if extension._ilp64 else numpy.intc
    except (AttributeError, OSError):
        return None, numpy.intc


@functools.cache
def _routine(name: str, code: str) -> Any:
    library, integer = _library()
    symbol = f"{_PREFIXES[code]}{name}_{'64_' if integer is numpy.int64 else ''}"
    return getattr(library, f"scipy_{symbol}", None) or getattr(library, symbol, None)


def available(dtype: numpy.dtype) -> bool:
    """Tell whether the functions here can run in this dtype."""
    return dtype.char in _PREFIXES and all(_routine(name, dtype.char) for name in ("trsm", "getrf", "getrs"))


def _call(name: str, dtype: numpy.dtype, *arguments: numpy.ndarray | int | bytes) -> None:
    """Call a routine as Fortran does: all by reference, then the length of each letter."""
    held: list[Any] = [numpy.array(x, _library()[1]) if type(x) is int else x for x in arguments]
    pointers = [x if type(x) is bytes else ctypes.c_void_p(layout.address(x)) for x in held]
    _routine(name, dtype.char)(*pointers, *(ctypes.c_size_t(1) for x in held if type(x) is bytes))


def solve_triangular(a: numpy.ndarray, b: numpy.ndarray, lower: bool, dtype: numpy.dtype) -> numpy.ndarray:
    """Solve with one triangle of the square `a`, for a matrix `b` that is as tall and not empty."""
    if not a.diagonal().all():
        raise LinAlgError("The triangular matrix is singular: it has a zero on its diagonal.")
    # To Fortran a C-ordered matrix is its transpose, which the flags can undo for less than a copy can.
    a_by_rows, b_by_rows = a.strides[0] > a.strides[1], b.strides[0] > b.strides[1]
    matrix = numpy.require(a.T if a_by_rows else a, dtype, ["F", "A"])
    x = numpy.array(b.T if b_by_rows else b, dtype, order="F")
    flags = b"R" if b_by_rows else b"L", b"L" if lower != a_by_rows else b"U", b"T" if a_by_rows != b_by_rows else b"N"
    _call("trsm", dtype, *flags, b"N", *x.shape, numpy.ones(1, dtype), matrix, len(a), x, len(x))
    return x.T if b_by_rows else x


def lu_factor(a: numpy.ndarray, *, dtype: numpy.dtype) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Return the LU factors of a square matrix that is not empty, and its row swaps counted from zero."""
    factors, n = numpy.array(a, dtype, order="F"), len(a)
    swaps, status = numpy.empty(n, _library()[1]), numpy.zeros(1, _library()[1])
    _call("getrf", dtype, n, n, factors, n, swaps, status)
    if status[0]:
        raise LinAlgError("Singular matrix")
    return factors, swaps - 1


def lu_solve(factors: numpy.ndarray, swaps: numpy.ndarray, b: numpy.ndarray, transpose: bool) -> numpy.ndarray:
    """Solve with what `lu_factor` gave, or with the transpose of that matrix."""
    if type(factors) is not numpy.ndarray:
        raise Unsupported("the factors were made for the host")
    factors, x, n = numpy.asfortranarray(factors), numpy.array(b, factors.dtype, order="F"), len(factors)
    status = numpy.zeros(1, swaps.dtype)
    _call("getrs", x.dtype, b"T" if transpose else b"N", n, x.shape[1], factors, n, swaps + 1, x, n, status)
    return x
