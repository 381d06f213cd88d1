"""Dense linear systems, and the Cholesky and LU factors that solve them.

Where SciPy reads one triangle of a matrix, so do these, and the other triangle's gradient is zero.
"""

import math
from collections.abc import Callable

import numpy
from numpy import tril, triu
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike
from minipy.array.values import host
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._linalg.triangular import adjoint, broadcast_stacks, hermitian_from, solve_triangular, transposed
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite

_DEFINITE = ("pos", "positive definite")
_CONDITION_MARGIN = 0.01


def floating(*given: ArrayLike) -> list[AnyArray]:
    """Return the arguments as arrays of the one dtype in which LAPACK would work on them."""
    arrays = [convert.array(x) for x in given]
    dtype = numpy.result_type(numpy.float32, *(x.dtype for x in arrays))
    return [convert.array(x, dtype) for x in arrays]


def _identity(a: AnyArray) -> numpy.ndarray:
    return numpy.eye(a.shape[-1], dtype=a.dtype)


def _strict(a: AnyArray, lower: bool) -> AnyArray:
    return tril(a, -1) if lower else triu(a, 1)


def _diagonal(a: AnyArray) -> AnyArray:
    return tril(triu(a))


def by_columns(solve: Callable[[AnyArray], AnyArray], b: AnyArray) -> AnyArray:
    """Apply a solver for matrices to a right-hand side that may be a vector."""
    return solve(b[:, None])[..., 0] if b.ndim == 1 else solve(b)


def _structured(a: AnyArray, assume_a: str | None, lower: bool) -> AnyArray:
    """Return the matrix that SciPy reads out of `a`."""
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a in ("her", "hermitian", *_DEFINITE):
        return hermitian_from(a, bool(lower))
    if assume_a in ("sym", "symmetric"):
        return _strict(a, lower) + transposed(_strict(a, lower)) + _diagonal(a)
    if assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        return tril(triu(a, -width), width)
    if assume_a in ("lower triangular", "upper triangular"):
        return tril(a) if assume_a.startswith("lower") else triu(a)
    raise ValueError(f"assume_a={assume_a!r} names no structure.")


@composite(linalg.solve)
def _solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> AnyArray:
    given = a, b, lower, False, False, check_finite, assume_a, transposed
    a, b = floating(a, b)
    a = _structured(numpy.atleast_2d(a), assume_a, lower)
    a = a.swapaxes(-1, -2) if transposed else a

    def solve(b: AnyArray) -> AnyArray:
        if assume_a in _DEFINITE:
            return _cho_solve((cholesky(a, True), True), b)
        return numpy.linalg.solve(*broadcast_stacks(a, b))

    def solve_and_probe(b: AnyArray) -> AnyArray:
        # The solution for a column with no pattern is about as large as the largest column of the inverse.
        probe = numpy.sin(numpy.arange(1.0, b.shape[-2] + 1) ** 2).astype(b.dtype)[:, None]
        x = solve(numpy.concatenate([b, numpy.broadcast_to(probe, (*b.shape[:-1], 1))], -1))
        if _may_be_ill_conditioned(a, x[..., -1:]):
            rehearse(linalg.solve, given, {})  # for its warning
        return x[..., :-1].copy()

    return by_columns(solve_and_probe if miniature.applies([a, b]) else solve, numpy.atleast_1d(b))


def _may_be_ill_conditioned(a: AnyArray, inverse: AnyArray) -> bool:
    """Tell whether a matrix comes near the condition number that SciPy warns of, given columns like its inverse's."""
    with numpy.errstate(all="ignore"):
        condition = math.prod(abs(host(x)).sum(-2).max(-1, initial=0) for x in (a, inverse))
        return bool(numpy.any(condition * numpy.finfo(a.dtype).eps > _CONDITION_MARGIN))


@composite(linalg.inv)
def _inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> AnyArray:
    given, a = a, _structured(floating(a)[0], assume_a, lower)
    inverse = _cho_solve((cholesky(a, True), True), _identity(a)) if assume_a in _DEFINITE else numpy.linalg.inv(a)
    if miniature.applies([a]) and _may_be_ill_conditioned(a, inverse):
        rehearse(linalg.inv, (given,), {"assume_a": assume_a, "lower": lower} if assume_a else {})  # for its warning
    return inverse


@composite(linalg.det)
def _det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> AnyArray:
    a = convert.array(a)
    return numpy.linalg.det(convert.array(numpy.atleast_2d(a), numpy.result_type(a.dtype, float)))


def _triangular(a: AnyArray, b: AnyArray, trans: int | str, lower: bool, unit_diagonal: bool = False) -> AnyArray:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    if unit_diagonal:
        a = _strict(a, lower) + _identity(a)
    if trans in (0, "N"):
        return solve_triangular(a, b, bool(lower))
    return solve_triangular(transposed(a) if trans in (1, "T") else adjoint(a), b, not lower)


@composite(linalg.solve_triangular)
def _solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> AnyArray:
    a, b = floating(a, b)
    return by_columns(lambda b: _triangular(a, b, trans, lower, unit_diagonal), b)


@composite(linalg.cholesky)
def cholesky(a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> AnyArray:
    a = numpy.atleast_2d(floating(a)[0])
    return numpy.linalg.cholesky(a) if lower else transposed(numpy.linalg.cholesky(transposed(a)))


@composite(linalg.cho_factor)
def _cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[AnyArray, AnyArray | bool]:
    a = numpy.atleast_2d(floating(a)[0])
    factor = cholesky(a, lower) + _strict(a, not lower)  # LAPACK leaves the other triangle as it was
    return factor, lower if a.ndim == 2 else convert.stored(numpy.full(a.shape[:-2], lower))


def one_flag(lower: ArrayLike) -> bool:
    """Return the flag `lower`, which a batch of factors has once for each."""
    flags = numpy.asarray(convert.plain(lower), bool)
    if flags.any() and not flags.all():
        raise Unsupported("the batch mixes lower and upper factors")
    return bool(flags.any())


@composite(linalg.cho_solve)
def _cho_solve(
    c_and_lower: tuple[ArrayLike, ArrayLike], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> AnyArray:
    c, lower = c_and_lower
    c, b = floating(c, b)
    low = c if one_flag(lower) else adjoint(c)
    return by_columns(lambda b: _triangular(low, _triangular(low, b, "N", True), "C", True), b)


def _permutation_matrix(pivots: AnyArray, *, dtype: numpy.dtype) -> numpy.ndarray:
    pivots = numpy.asarray(pivots)
    size = pivots.shape[-1]
    orders = numpy.empty(pivots.shape, int)
    for index in numpy.ndindex(pivots.shape[:-1]):
        order = list(range(size))
        for row, other in enumerate(pivots[index].tolist()):
            order[row], order[other] = order[other], order[row]
        orders[index] = order
    return (orders[..., None] == numpy.arange(size)).astype(dtype)


_PERMUTATION = Primitive("lu_permutation", WHOLE, _permutation_matrix)
"""The matrix `P` of LAPACK's row swaps, such that `P @ A = L @ U`."""


def _lu_rule(g: tuple[AnyArray, AnyArray], out: tuple[AnyArray, AnyArray], *, check_finite: bool) -> AnyArray:
    lu, pivots = out
    low, up = transposed(tril(lu, -1) + _identity(lu)), transposed(triu(lu))
    middle = tril(low @ tril(g[0], -1), -1) + triu(triu(g[0]) @ up)
    right = transposed(solve_triangular(lu, transposed(middle), False))
    return transposed(_PERMUTATION(pivots, dtype=lu.dtype)) @ solve_triangular(low, right, False)


_LU = Primitive(
    "lu_factor", WHOLE, lambda a, *, check_finite: tuple(linalg.lu_factor(a, False, check_finite)), _lu_rule
)


@composite(linalg.lu_factor, verify=False)
def _lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[AnyArray, AnyArray]:
    (a,) = floating(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise Unsupported("the matrix is not square")
    return _LU.apply(a, check_finite=bool(check_finite))


@composite(linalg.lu_solve)
def _lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> AnyArray:
    lu, pivots = lu_and_piv
    lu, b = floating(lu, b)
    swaps = _PERMUTATION.apply(convert.array(pivots), dtype=lu.dtype)

    def solve(b: AnyArray) -> AnyArray:
        if trans == 0:
            return _triangular(lu, _triangular(lu, swaps @ b, 0, True, unit_diagonal=True), 0, False)
        return transposed(swaps) @ _triangular(lu, _triangular(lu, b, trans, False), trans, True, unit_diagonal=True)

    return by_columns(solve, b)


miniature.suits(linalg.solve, linalg.inv, linalg.det, linalg.solve_triangular)
miniature.suits(linalg.cholesky, linalg.cho_factor, linalg.cho_solve, linalg.lu_solve)
