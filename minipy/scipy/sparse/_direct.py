"""Direct solvers. A derivative solves the transposed system, with the factors that gave the value."""

import functools
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy
from scipy import sparse
from scipy.sparse import linalg

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.array.values import host
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive, hold
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.scipy._rules import refused
from minipy.scipy.sparse import _arithmetic as arithmetic
from minipy.scipy.sparse import _state as state
from minipy.scipy.sparse._arithmetic import Factor
from minipy.scipy.sparse._classes import without_derivative
from minipy.scipy.sparse._dense_matrix import dense
from minipy.scipy.sparse._entries import Entries, Pattern, assembled, sampled
from minipy.scipy.sparse._functions import follows
from minipy.scipy.sparse._rearranging import built, entries
from minipy.scipy.sparse._state import Matrix, is_sparse, ours, plain


class Solver(Hashable, Protocol):
    """A way to solve systems that have one pattern."""

    pattern: Pattern

    def __call__(self, values: numpy.ndarray, b: numpy.ndarray, transposed: bool) -> numpy.ndarray: ...


class Factors:
    """Solves by SuperLU. It keeps the factors of the last values, for as long as a tape or a program keeps it."""

    def __init__(self, pattern: Pattern, factorise: Function = linalg.splu, by_rows: bool = False) -> None:
        self.pattern, self._factorise, self._by_rows = pattern, factorise, by_rows
        self._last: tuple[numpy.ndarray, linalg.SuperLU] | None = None

    def of(self, values: numpy.ndarray) -> linalg.SuperLU:
        """Return the factors of the matrix with these values; with `by_rows`, of its transpose."""
        last = self._last
        if last is None or not numpy.array_equal(last[0], values):
            self._last = last = None  # so that two sets of factors are never held at once
            matrix = self.pattern.matrix(values, self._by_rows).tocsc(copy=True)
            matrix.eliminate_zeros()
            self._last = last = values.copy(), self._factorise(matrix)
        return last[1]

    def __call__(self, values: numpy.ndarray, b: numpy.ndarray, transposed: bool) -> numpy.ndarray:
        return self.of(values).solve(b.astype(values.dtype), "T" if transposed != self._by_rows else "N")


class _Lenient(Factors):
    """Answers a singular matrix as `spsolve` does."""

    def __call__(self, values: numpy.ndarray, b: numpy.ndarray, transposed: bool) -> numpy.ndarray:
        try:
            return super().__call__(values, b, transposed)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
        if not transposed:
            warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
        return numpy.full(b.shape, numpy.nan if b.any() or not transposed else 0, values.dtype)


def _solve(
    values: numpy.ndarray, b: numpy.ndarray, *known: numpy.ndarray, solver: Solver, transposed: bool
) -> numpy.ndarray:
    return known[0] if known else solver(values, b, transposed)


def _solve_rule(
    g: AnyArray, wanted: Sequence[bool], out: AnyArray, values: AnyArray, *, solver: Solver, transposed: bool
) -> list[AnyArray | None]:
    by_b = SOLVE(values, g, solver=solver, transposed=not transposed)
    return [sampled(-by_b, out, solver.pattern, transposed) if wanted[0] else None, by_b, None][: len(wanted)]


SOLVE: Primitive = Primitive("sparse_solve", OPAQUE, _solve, joint=_solve_rule)
"""The solution for some values and a right-hand side. A third operand is that solution, if it is known already."""


def square(A: Factor, *others: numpy.dtype) -> Entries:
    """Return a square matrix in the dtype that a solver works in."""
    a = entries(A)
    if len(a.pattern.shape) != 2 or a.pattern.shape[0] != a.pattern.shape[1]:
        raise ValueError(f"Only a square matrix can be solved for, and this one has shape {a.pattern.shape}.")
    return Entries(a.pattern, a.values.astype(numpy.result_type(a.values.dtype, numpy.float32, *others), copy=False))


def _right_side(b: Factor, a: Entries) -> AnyArray:
    array = convert.array(arithmetic.to_dense(b))
    if array.ndim not in (1, 2) or len(array) != a.pattern.shape[0]:
        raise ValueError(f"A right-hand side of shape {array.shape} does not fit a matrix of shape {a.pattern.shape}.")
    return array


def _warn_of_format(A: Factor, name: str, formats: tuple[str, ...]) -> None:
    if getattr(A, "format", None) not in formats:
        message = f"{name} converts its matrix, which is not in {' or '.join(formats).upper()} format"
        warnings.warn(message, sparse.SparseEfficiencyWarning, stacklevel=4)


@follows(linalg, "spsolve")
def _spsolve(original: Function, A: Factor, b: Factor, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    _warn_of_format(A, "spsolve", ("csc", "csr"))
    a = square(A, b.dtype if is_sparse(b) else hold(dense(b)).dtype)
    factorise = functools.partial(linalg.splu, permc_spec=permc_spec)
    solver = _Lenient(a.pattern, factorise, by_rows=getattr(A, "format", None) == "csr")
    x = SOLVE.apply(a.values, _right_side(b, a), solver=solver, transposed=False)
    if x.ndim == 1 or x.shape[1] == 1:
        return x.reshape(-1)
    if not is_sparse(b):
        return x
    kind = state.original_of(A) if getattr(A, "format", None) in ("csc", "csr") else sparse.csc_array
    return built(kind(x.shape, dtype=x.dtype), entries(x))


@follows(linalg, "inv")
def _inverse(original: Function, A: Matrix) -> Any:
    if not is_sparse(A):
        raise Unsupported("its argument is dense")
    return _spsolve(original, A, sparse.identity(A.shape[0], A.dtype, "csc"))


@follows(linalg, "spsolve_triangular")
def _triangular(
    original: Function,
    A: Factor,
    b: ArrayLike,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> AnyArray:
    known = state.rehearsed(original, A, b, lower, unit_diagonal=unit_diagonal)
    a = square(A, known.dtype)
    below = (a.pattern.rows - a.pattern.columns) * (1 if lower else -1)
    kept = numpy.flatnonzero(below >= unit_diagonal)
    keys, values = a.pattern.keys[kept], hold(a.values)[kept]
    if unit_diagonal:
        keys = numpy.concatenate([keys, numpy.arange(len(known)) * (len(known) + 1)])
        values = numpy.concatenate([values, numpy.ones(len(known), known.dtype)])
    a = assembled(a.pattern.shape, keys, values)
    solver = Factors(a.pattern, functools.partial(linalg.splu, permc_spec="NATURAL", diag_pivot_thresh=0))
    return SOLVE.apply(a.values, _right_side(b, a), solver=solver, transposed=False)


class _FactorsClass(type):
    def __instancecheck__(cls, x: object) -> bool:
        return type(x) is cls or isinstance(x, linalg.SuperLU)


class SuperLU(metaclass=_FactorsClass):
    """The factors of a sparse matrix, as `splu` and `spilu` return them. `solve` has a derivative."""

    def __init__(self, a: Entries, factorise: Function, name: str) -> None:
        self.shape, self._name = a.pattern.shape, name
        self._values, self._solver = a.values.copy(), Factors(a.pattern, factorise)
        self._solver.of(host(self._values))  # a singular matrix raises here

    def _reached_by_jit(self) -> list[AnyArray]:
        return [self._values]

    def solve(self, rhs: ArrayLike, trans: str = "N") -> AnyArray:
        """Solve for a vector or for the columns of a matrix. `trans` is "N", "T" or "H"."""
        if trans not in ("N", "T", "H"):
            raise ValueError(f"trans must be N, T, or H, not {trans!r}.")
        b = _right_side(rhs, Entries(self._solver.pattern, self._values))
        if not numpy.can_cast(b.dtype, self._values.dtype):
            raise TypeError(f"Factors of dtype {self._values.dtype} cannot solve for {b.dtype}. Cast one to the other.")
        values = self._values if self._name == "splu" else refused(self._values, "scipy.sparse.linalg.spilu")
        x = SOLVE.apply(values, b.conj() if trans == "H" else b, solver=self._solver, transposed=trans != "N")
        return x.conj() if trans == "H" else x

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "perm_r", "perm_c", "nnz"):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        read = lambda values: getattr(self._solver.of(values), name)
        return without_derivative(f"The {name} of scipy.sparse.linalg.{self._name}", read, (self._values,), {})


@follows(linalg, "splu spilu", always=True)
def _factorise(original: Function, A: Factor, *args: object, **kwargs: object) -> SuperLU:
    _warn_of_format(A, original.__name__, ("csc",))
    options = {name: plain(x) for name, x in kwargs.items()}
    return SuperLU(square(A), lambda matrix: original(matrix, *plain(args), **options), original.__name__)


@follows(linalg, "factorized", always=True)
def _factorized(original: Function, A: Factor) -> Function:
    return _factorise(linalg.splu, A).solve


@follows(linalg, "norm")
def _norm(original: Function, x: Matrix, ord: float | str | None = None, axis: Any = None) -> Any:
    like = state.rehearsed(original, x, ord, axis)
    if ord in (None, "fro", "f") and not like.ndim:
        return numpy.linalg.norm(entries(x).values)
    if not like.ndim and ord not in (1, -1, numpy.inf, -numpy.inf):
        raise Unsupported(f"ord is {ord}")
    sums = lambda m, along: dense(m.sum(along)).reshape(-1)
    size = abs(x if isinstance(x, state.Sparse) else ours(x))
    if not like.ndim:
        lines = sums(size, (axis or (0, 1))[abs(ord) != 1])  # type: ignore[arg-type]
        return lines.max() if ord > 0 else lines.min()  # type: ignore[operator]
    exponent = 2 if ord is None else float(ord)
    if not 0 < exponent < numpy.inf:
        raise Unsupported(f"ord is {ord}")
    return sums(size.power(exponent), axis) ** (1 / exponent)


@follows(linalg, "matrix_power")
def _matrix_power(original: Function, A: Matrix, power: int) -> Any:
    return arithmetic.matrix_power(state.rehearsed(original, A, power), A, power)
