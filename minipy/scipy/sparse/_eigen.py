"""Some eigenpairs of a large symmetric matrix."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy
from scipy import sparse
from scipy.sparse import linalg

from minipy.array.types import AnyArray, Function
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.errors import NoGradientFuncError, user_line
from minipy.scipy._callbacks import is_plain
from minipy.scipy._implicit import detached
from minipy.scipy.sparse._classes import without_derivative
from minipy.scipy.sparse._direct import SOLVE, Factors
from minipy.scipy.sparse._entries import MULTIPLY, Pattern, aligned, flat, sampled
from minipy.scipy.sparse._functions import arguments, follows
from minipy.scipy.sparse._iterative import solved
from minipy.scipy.sparse._matrix_free import Inverse, stepped, transpose_of
from minipy.scipy.sparse._operators import as_operator, matrix_of
from minipy.scipy.sparse._rearranging import entries

_NAME = "scipy.sparse.linalg.eigsh"


class _Bordered(Factors):
    """Solves with `A - w M`, which is singular, and with `M v` as a further row and column, which cures that."""

    def __init__(self, inner: Pattern, call: str) -> None:
        size = inner.shape[0]
        line, last = numpy.arange(size), numpy.full(size, size)
        keys = flat(
            numpy.concatenate([inner.rows, line, last]), numpy.concatenate([inner.columns, last, line]), size + 1
        )
        self.order, self._call = numpy.argsort(keys), call
        super().__init__(Pattern((size + 1, size + 1), keys[self.order]))

    def __call__(self, values: numpy.ndarray, b: numpy.ndarray, transposed: bool) -> numpy.ndarray:
        if not b.any():
            return numpy.zeros(b.shape, values.dtype)
        inner = values[(self.pattern.rows < len(b) - 1) & (self.pattern.columns < len(b) - 1)]
        probe = numpy.append(numpy.sin(numpy.arange(1, len(b)) ** 2), 0)
        try:
            growth = abs(super().__call__(values, probe, transposed)[:-1]).max() * abs(inner).max()
        except RuntimeError:
            growth = numpy.inf
        if not growth * numpy.finfo(values.dtype).eps < 1e-3:
            raise NoGradientFuncError(
                f"An eigenvalue from {self._call} is repeated, so its vector has no derivative, and it has no second "
                "one.\nBreak the symmetry of the problem, or use the dense numpy.linalg.eigh."
            )
        return super().__call__(values, b, transposed)


def _pairs_rule(
    g: tuple[AnyArray | None, AnyArray | None],
    wanted: Sequence[bool],
    out: tuple[AnyArray, AnyArray],
    a: AnyArray,
    m: AnyArray,
    *,
    pattern: Pattern,
    call: str,
) -> list[AnyArray | None]:
    (by_values, by_vectors), (w, v) = g, out
    left = v * (0 if by_values is None else by_values)
    along = 0 * w
    if by_vectors is not None:
        weighted, solver = MULTIPLY(m, v, pattern=pattern, transposed=False), _Bordered(pattern, call)
        columns = []
        for k in range(len(w)):
            values = numpy.concatenate([a - w[k] * m, weighted[:, k], weighted[:, k]])[solver.order]
            right = numpy.concatenate([by_vectors[:, k], numpy.zeros(1, v.dtype)])
            columns.append(SOLVE(values, right, solver=solver, transposed=True)[:-1])
        left, along = left - numpy.stack(columns, axis=1), (by_vectors * v).sum(axis=0)
    by_m = -sampled(left * w + v * along / 2, v, pattern) if wanted[1] else None
    return [sampled(left, v, pattern), by_m, None, None]


_PAIRS = Primitive("sparse_eigenpairs", OPAQUE, lambda a, m, w, v, *, pattern, call: (w, v), joint=_pairs_rule)
"""The eigenvalues `w` and the vectors `v`, which are known already, as functions of the two matrices."""


def _pair_of_operators(
    A: linalg.LinearOperator, M: linalg.LinearOperator | None, w: AnyArray, v: AnyArray, call: str
) -> AnyArray:
    """Return an eigenvector with its eigenvalue after it."""

    def residual(pair: AnyArray) -> AnyArray:
        vector = pair[:-1]
        weighted = vector if M is None else M.matvec(vector)
        return numpy.append(A.matvec(vector) - pair[-1] * weighted, (1 - vector @ weighted) / 2)

    found = detached(numpy.append(v, w))
    rtol = float(numpy.finfo(v.dtype).eps) ** 0.6
    return stepped(found, residual, Inverse([transpose_of(residual, found)], found, call, "lgmres", rtol))


@follows(linalg, "eigsh", always=True)
def _eigsh(original: Function, *args: object, **kwargs: object) -> Any:
    if is_plain():
        return without_derivative(_NAME, original, args, kwargs)
    given = arguments(original, *args, **kwargs)
    A, M, with_vectors = given["A"], given.get("M"), given.get("return_eigenvectors", True)
    size = as_operator(A).shape[0]
    if given.get("v0") is None:  # a random start would give each evaluation other signs
        given["v0"] = numpy.random.default_rng(0).uniform(-1, 1, size)
    if "rng" in inspect.signature(original).parameters and given.get("rng") is None:
        given["rng"] = 0
    found, _ = solved(original, given | {"return_eigenvectors": True})
    w, v = found.result
    call = f"{_NAME} ({user_line()})"
    matrices = matrix_of(A), sparse.identity(size, v.dtype) if M is None else matrix_of(M)
    if v.dtype.kind == "c":
        w, v = found.refused((w, v), f"{_NAME}, for a complex matrix,")
    elif all(matrix is not None for matrix in matrices):
        pattern, a, m = aligned(*map(entries, matrices))
        w, v = _PAIRS.apply(a.astype(v.dtype), m.astype(v.dtype), w, v, pattern=pattern, call=call)
    else:
        operators = as_operator(A), None if M is None else as_operator(M)
        pairs = numpy.stack([_pair_of_operators(*operators, w[k], v[:, k], call) for k in range(len(w))], axis=1)
        w, v = pairs[-1], pairs[:-1]
    if with_vectors:
        return w, v
    # Without vectors ARPACK lists the values in another order, which only a second run can tell.
    alone = solved(original, given)[0].result
    return w[numpy.argsort(w)][numpy.argsort(numpy.argsort(alone))]
