"""Iterative solvers. A result is differentiated as the solution of its equation, and not through the iterations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from scipy.sparse import linalg

from minipy.array.types import AnyArray, Function, Kwargs
from minipy.autodiff import tape
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive, hold
from minipy.dispatch.scope import current
from minipy.errors import NoGradientFuncError, user_line
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Run, is_plain, run
from minipy.scipy._implicit import detached
from minipy.scipy.sparse._classes import without_derivative
from minipy.scipy.sparse._dense_matrix import dense
from minipy.scipy.sparse._direct import SOLVE, square
from minipy.scipy.sparse._entries import MULTIPLY, Entries, Pattern, assembled, sampled
from minipy.scipy.sparse._functions import arguments, follows
from minipy.scipy.sparse._matrix_free import Inverse, Product, iterate, stepped, transpose_of
from minipy.scipy.sparse._operators import Operator, as_operator, matrix_of, packed, unpacked
from minipy.scipy.sparse._rearranging import entries

_OPERATORS = ("A", "M", "M1", "M2", "Minv", "OPinv")
_LOOSEST = 1e-6
"""A derivative's system is solved to the caller's tolerance, but at least to this."""


def _call(name: str, given: Kwargs) -> tuple[Any, ...]:
    result = getattr(linalg, name)(**{key: unpacked(x) for key, x in given.items()})
    # As text, the reason for stopping becomes a guard of a compiled function.
    return (result, "") if name == "eigsh" else (result, str(result[1]))


def solved(original: Function, given: Kwargs) -> tuple[Run, str]:
    """Run a solver as if its arguments were constants, and return also its code for why it stopped."""
    ready = {key: packed(x) if key in _OPERATORS else x for key, x in given.items()}
    ready |= {
        key: convert.array(dense(given[key])) for key in ("b", "x0") if not isinstance(given.get(key, ""), str | None)
    }
    if ready.get("callback") is not None and (observer := current().observer) is not None:
        observer.abandon(f"{original.__name__} is given a callback, which may have effects")
    found = run(_call, (original.__name__, ready), {}, f"scipy.sparse.linalg.{original.__name__}")
    return Run(found.result[0], found.tracked), found.result[1]


def _tolerance(given: Kwargs, b: AnyArray, *names: str) -> float:
    asked = [float(convert.plain(given[name])) for name in names if given.get(name) is not None]
    floor = 100 * float(numpy.finfo(b.dtype).eps)
    return max(min(max(asked, default=_LOOSEST) or 1e-10, _LOOSEST), floor)


class _Iteration(NamedTuple):
    """Solves the systems of a derivative."""

    pattern: Pattern
    method: str
    rtol: float
    call: str

    def __call__(self, values: numpy.ndarray, b: numpy.ndarray, transposed: bool) -> numpy.ndarray:
        A = self.pattern.matrix(values, transposed)
        return iterate(A, b, None, method=self.method, rtol=self.rtol, call=self.call)


def _transposed_product(op: linalg.LinearOperator, x: AnyArray, is_symmetric: bool) -> tuple[Product, bool]:
    """Return the product with the transpose, and whether a tape can follow it."""
    try:
        return transpose_of(op.matvec, x), True
    except NoGradientFuncError:
        if tape.is_tracked(op.matvec(detached(x))):
            raise
    adjoint = op.matvec if is_symmetric else op.rmatvec  # a constant operator may be any code
    return lambda g: adjoint(g.conj()).conj(), False


def _transposed_preconditioner(M: Operator, x: AnyArray, is_symmetric: bool) -> Product:
    op = as_operator(M)
    try:
        if not is_symmetric:
            product = transpose_of(op.matvec, x)
            product(detached(x))
            return product
    except NoGradientFuncError:
        pass  # it only sets the speed, so the untransposed one will do
    return op.matvec


@follows(linalg, "cg gmres bicgstab bicg cgs lgmres minres qmr gcrotmk tfqmr", always=True)
def _square_system(original: Function, *args: object, **kwargs: object) -> tuple[AnyArray, int]:
    method = original.__name__
    name = f"scipy.sparse.linalg.{method}"
    if is_plain():
        return without_derivative(name, original, args, kwargs)
    given = arguments(original, *args, **kwargs)
    found, code = solved(original, given)
    x, info = found.result[0], int(code)
    if info:
        return found.refused(x, f"{name}, which did not converge (info={info}),"), info
    A, M, shift = given["A"], given.get("M"), given.get("shift", 0)
    b = convert.array(dense(given["b"])).reshape(-1)
    call, rtol = f"{name} ({user_line()})", _tolerance(given, x, "rtol")
    if (matrix := matrix_of(A)) is not None and M is None and "shift" not in given:
        a = square(matrix, x.dtype)
        return SOLVE.apply(a.values, b, x, solver=_Iteration(a.pattern, method, rtol, call), transposed=False), info
    if not found.tracked and not tape.is_tracked(as_operator(A).matvec(x)):
        return x, info
    op, is_symmetric = as_operator(A), method in ("cg", "minres")
    transposed, is_followed = _transposed_product(op, x, is_symmetric)
    fixed = detached(shift)
    products = [(lambda g: transposed(g) - fixed * g) if "shift" in given else transposed]
    if M is not None:
        products.append(_transposed_preconditioner(M, x, is_symmetric))
    is_constant = not tape.is_tracked(op.matvec(detached(x))) and not tape.is_tracked(shift)
    inverse = Inverse(products, detached(x), call, method, rtol)
    if not is_followed:
        inverse.other = lambda v: op.matvec(v) - fixed * v
    return stepped(x, lambda x: op.matvec(x) - shift * x - b, inverse, once=is_constant), info


def _least_squares(
    values: numpy.ndarray, b: numpy.ndarray, *known: numpy.ndarray, solver: _Iteration, transposed: bool
) -> numpy.ndarray:
    if known:
        return known[0]
    A = solver.pattern.matrix(values, transposed)
    x, reason = linalg.lsqr(A, b, 0, solver.rtol, solver.rtol, 0, 20 * max(A.shape))[:2]
    if reason in (3, 6, 7):
        raise NoGradientFuncError(
            f"The result of {solver.call} has no derivative: the transposed problem did not converge.\n"
            "Scale the columns of the matrix, or give the solver some `damp`."
        )
    return x.astype(numpy.result_type(values, b))


def _least_squares_rule(
    g: AnyArray,
    wanted: Sequence[bool],
    out: AnyArray,
    values: AnyArray,
    b: AnyArray,
    *,
    solver: _Iteration,
    transposed: bool,
) -> list[AnyArray | None]:
    pattern = solver.pattern
    divided = lambda x, flip: _LEAST_SQUARES(values, x, solver=solver, transposed=transposed != flip)
    times = lambda x, flip: MULTIPLY(values, x, pattern=pattern, transposed=transposed != flip)
    by_b, by_values = divided(g, True), None
    if wanted[0]:
        # The solution moves with the matrix, with the part of `b` outside its range, and with its null space.
        by_values = (
            sampled(-by_b, out, pattern, transposed)
            + sampled((b - times(out, False)).conj(), divided(by_b.conj(), False), pattern, transposed)
            + sampled(divided(out.conj(), True), (g - times(by_b, True)).conj(), pattern, transposed)
        )
    return [by_values, by_b, None][: len(wanted)]


_LEAST_SQUARES: Primitive = Primitive("sparse_least_squares", OPAQUE, _least_squares, joint=_least_squares_rule)
"""The pseudo-inverse of a matrix times `b`. A third operand is that product, if it is known already."""


def _damped(a: Entries, b: AnyArray, damp: AnyArray) -> tuple[Entries, AnyArray]:
    """Return the problem with a row below it for each unknown, which holds the damping."""
    height, width = a.pattern.shape
    keys = numpy.concatenate([a.pattern.keys, height * width + numpy.arange(width) * (width + 1)])
    values = numpy.concatenate([hold(a.values), damp * numpy.ones(width, a.values.dtype)])
    return assembled((height + width, width), keys, values), numpy.concatenate([b, numpy.zeros(width, b.dtype)])


@follows(linalg, "lsqr lsmr", always=True)
def _rectangular_system(original: Function, *args: object, **kwargs: object) -> tuple[Any, ...]:
    name = f"scipy.sparse.linalg.{original.__name__}"
    if is_plain():
        return without_derivative(name, original, args, kwargs)
    given = arguments(original, *args, **kwargs)
    found, code = solved(original, given)
    x, reason = found.result[0], int(code)
    others = reason, *found.refused(found.result[2:], f"What {name} returns beside the solution")
    if reason in (3, 6, 7):
        return found.refused(x, f"{name}, which did not converge (istop={reason}),"), *others
    op, matrix, damp = as_operator(given["A"]), matrix_of(given["A"]), given.get("damp", 0)
    is_damped = tape.is_tracked(damp) or bool(damp != 0)
    start = numpy.zeros(x.shape, x.dtype) if given.get("x0") is None else convert.array(dense(given["x0"]))
    b = convert.array(dense(given["b"])).reshape(-1)
    call, rtol = f"{name} ({user_line()})", _tolerance(given, x, "atol", "btol") / 10
    if matrix is not None:
        a, rest = entries(matrix), b - op.matvec(start)
        a = Entries(a.pattern, a.values.astype(x.dtype))
        a, rest = _damped(a, rest, damp) if is_damped else (a, rest)
        solver = _Iteration(a.pattern, "lsqr", rtol, call)
        return start + _LEAST_SQUARES.apply(
            a.values, rest, detached(x - start), solver=solver, transposed=False
        ), *others
    if not found.tracked:
        return x, *others
    if op.shape[0] < op.shape[1] and not is_damped:
        return found.refused(x, f"{name}, for an operator with more columns than rows and no damping,"), *others
    slope = lambda x: op.rmatvec(op.matvec(x) - b) + damp * damp * (x - start)
    return stepped(x, slope, Inverse([transpose_of(slope, x)], detached(x), call, "cg", rtol)), *others
