"""The derivative of a solution, which is that of its equation.

    found = run(scipy.optimize.fsolve, (Callback(f, args), x0), {}, name)  # from `_callbacks.py`
    x = solution(found.result, Callback(f, args), found.tracked, name)

The residual is recorded at the solution, which finds whatever tracked values it closes over. A Newton step of length
zero then hands their derivative on. With the Jacobian held constant, each such step is right to one more order.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
from scipy.linalg import lapack

from minipy.array.access import storage_behind
from minipy.array.types import AnyArray, Operand
from minipy.array.values import Array, Scalar, Stored, Value, fresh
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Repeatable
from minipy.autodiff.kinds import LINEAR, OPAQUE
from minipy.autodiff.primitive import Primitive, copy_of, fill, hold
from minipy.dispatch.scope import current
from minipy.errors import NoGradientFuncError, user_line, warn
from minipy.scipy._trials import trial

Residual = Callable[[Value], Value]
"""From a vector of unknowns to a vector as long, which is zero at the solution."""

_WORST_CONDITION = 1e13
_LONGEST_STEP = 0.01  # of Newton's method from a true solution, relative to the unknowns or to 1
_BEYOND_ROUNDING = 1e-6  # a step that is too long to come from rounding
_BACK = 1e-3  # the part of a step that is taken the other way


class Box(NamedTuple):
    """Bounds on the unknowns of a minimum, whose residual is its gradient."""

    lower: Operand
    upper: Operand


def detached(x: Operand) -> Any:
    """Return a copy through which no gradient flows."""
    held = hold(x)
    return hold(copy_of(held, kind=Array if type(held) is Array else Scalar, detach=True))


def pulled(function: Callable[[Value], Value], x: Value, seeds: Callable[[Value], Sequence[Operand]]) -> list[Value]:
    """Return the gradient of `function` at `x` for each cotangent in `seeds(result)`. Open tapes follow it."""
    record = tape.Tape()
    try:
        variable = copy_of(hold(x))
        record.open()
        place = record.watch(variable)
        y = hold(function(variable))
        node = tape.node_of(storage_behind(y), record.recorder) if y.dtype.kind in "fc" else None
        end = node and tape.place(y, node)
        record.close()
        rows = [backward(record, [(end, g)], [place], keep_tape=True)[0] if end else None for g in seeds(y)]
    finally:
        record.release()
    return [fill.apply(0, shape=x.shape, dtype=x.dtype, strides=None) if row is None else row for row in rows]


def gradient(function: Callable[[Value], Value]) -> Residual:
    """Return the gradient of a function with one result."""
    return lambda x: pulled(function, x, lambda y: [y.dtype.type(1)])[0]


def _jacobian(residual: Residual, x: Value, elementwise: bool) -> Value:
    """Return the matrix; or its diagonal, with NaN wherever a probe shows that there is more to it."""
    if not elementwise:
        return numpy.stack(pulled(residual, x, lambda r: list(numpy.eye(r.size))))  # type: ignore[return-value]
    probe = 2 + numpy.sin(numpy.arange(x.size))
    diagonal, mixed = pulled(residual, x, lambda r: [numpy.ones(x.size), probe])
    return numpy.where(abs(mixed - probe * diagonal) <= 1e-5 * abs(mixed), diagonal, numpy.nan)  # type: ignore[return-value]


def _solved(matrix: numpy.ndarray, r: numpy.ndarray, g: numpy.ndarray, transposed: bool) -> list[numpy.ndarray] | None:
    """Solve for `r`, and for `g`; or return None if the matrix is singular whatever the units of rows and columns."""
    if not numpy.isfinite(matrix).all():
        return None
    if matrix.ndim == 1:
        return [r / matrix, g / matrix] if matrix.all() else None
    rows = abs(matrix).max(1)
    if not rows.all() or not (columns := abs(matrix / rows[:, None]).max(0)).all():
        return None
    scaled = matrix / rows[:, None] / columns
    lu, pivots, zero_at = lapack.dgetrf(scaled)
    if zero_at or lapack.dgecon(lu, numpy.linalg.norm(scaled, 1))[0] * _WORST_CONDITION < 1:
        return None
    before, after = (columns, rows) if transposed else (rows, columns)
    step = lapack.dgetrs(lu, pivots, r / rows)[0] / columns
    return [step, lapack.dgetrs(lu, pivots, g / before, trans=int(transposed))[0] / after]


def _divide(
    g: numpy.ndarray, jacobian: numpy.ndarray, r: numpy.ndarray, x: numpy.ndarray, *, transposed: bool, call: str
) -> numpy.ndarray:
    if not g.any():
        return numpy.zeros(g.shape)
    if (solved := _solved(jacobian.astype(float), r, g, transposed)) is None:
        raise NoGradientFuncError(
            f"The solution from {call} has no derivative: the Jacobian of its equation (for a minimum, the Hessian) "
            "is singular or not finite there.\nCheck that the problem determines every unknown, and that the callback "
            "keeps the gradient of its argument; or wrap the solution in minipy.stop_gradient."
        )
    step, result = solved
    if not abs(step).max() <= _LONGEST_STEP * max(1, abs(x).max()):
        raise NoGradientFuncError(
            f"The solution from {call} has no derivative: the solver stopped {abs(step).max():.2g} away from where "
            "its equation holds, as it does at a kink or a jump.\nTighten its tolerance or smooth the function; or "
            "wrap the solution in minipy.stop_gradient."
        )
    return result


DIVIDE: Primitive = Primitive(
    "implicit_solve",
    OPAQUE | LINEAR,
    _divide,
    lambda g, jacobian, r, x, *, transposed, call: DIVIDE(g, jacobian, r, x, transposed=not transposed, call=call),
    names=("b", "jacobian", "r", "x"),
)
"""`g` divided by a constant Jacobian. It raises unless `x`, with the residual `r`, is an isolated solution."""


def _length(step: numpy.ndarray, x: numpy.ndarray) -> float:
    return abs(step).max(initial=0) / max(1, abs(x).max(initial=0))


def _doubtful_step(jacobian: numpy.ndarray, r: numpy.ndarray, x: numpy.ndarray) -> numpy.ndarray:
    """Return Newton's step if its length fits a loose tolerance and a small kink alike, and otherwise zeros."""
    step = (_solved(jacobian.astype(float), r, r, False) or [numpy.zeros(x.shape)])[0]
    is_doubtful = (abs(step) > 1e3 * numpy.spacing(abs(x))).any() and _length(step, x) <= _LONGEST_STEP
    return step.astype(x.dtype) if is_doubtful else numpy.zeros_like(x)


def _warn_of_kink(
    jacobian: numpy.ndarray,
    x: numpy.ndarray,
    step: numpy.ndarray,
    beyond: numpy.ndarray,
    back: numpy.ndarray,
    *,
    call: str,
) -> numpy.ndarray:
    """`beyond` is the residual after `step`, and `back` that a little the other way.

    Where the equation is smooth, the next step is far shorter. It is no shorter where the residual is only rounding
    either, but rounding does not follow the Jacobian on the way back. So the units of `x` do not matter.
    """
    solved = _solved(jacobian.astype(float), beyond, back, False) if step.any() else None
    if solved is None or not abs(solved[0]).max() > abs(step).max() / 2:
        return step
    is_steady = abs(solved[1] - (1 + _BACK) * step).max() < 0.02 * _BACK * abs(step).max()
    if is_steady or _length(step, x) > max(_BEYOND_ROUNDING, 1e3 * numpy.finfo(x.dtype).eps):
        warn(
            f"The solution from {call} seems to lie at a kink or a jump, as of abs or maximum: Newton's method gets no "
            "closer from there. Its derivative would then be wrong. Smooth the function, or write the kink as a bound; "
            "if the function calls another solver, tighten that one's tolerance."
        )
    return step


_DOUBTFUL_STEP = Primitive("implicit_probe", OPAQUE, _doubtful_step)
_WARN_OF_KINK = Primitive("implicit_probe", OPAQUE, _warn_of_kink)


def _probe(residual: Residual, jacobian: Value, r: Value, x: Value, name: str, line: str) -> None:
    """Warn if `x` is no smooth solution, although its residual is small."""
    step = _DOUBTFUL_STEP.apply(jacobian, r, x)
    if current().observer is None and not step.any():
        return
    # The function need not be defined there.
    with trial(name, line), numpy.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
        beyond, back = (detached(residual(x + part * step)) for part in (-1, _BACK))
        _WARN_OF_KINK.apply(jacobian, x, step, beyond, back, call=f"{name} ({line})")


def _step_rule(
    g: AnyArray, wanted: Sequence[bool], jacobian: AnyArray, r0: AnyArray, x0: AnyArray, *, call: str
) -> list[AnyArray | None]:
    return [g, -DIVIDE(g, jacobian, r0, x0, transposed=True, call=call), None, None, None, None]


_STEP = Primitive("implicit_step", OPAQUE, lambda x, r, mark, jacobian, r0, x0, *, call: x0, joint=_step_rule)
"""`x - solve(jacobian, r - r0)`, where `x` equals `x0` and `r` equals `r0`."""

_SAME = Primitive("implicit_value", OPAQUE, lambda value, formula: value, None, lambda g: g)


def with_derivative_of(value: Operand, formula: Operand) -> Any:
    """Return SciPy's `value` with the derivatives of a `formula` for the same quantity."""
    return _SAME.apply(detached(value), numpy.reshape(formula, numpy.shape(value)))


def _marked(mark: Stored, tracked: Sequence[Stored]) -> Stored:
    """Return a new value, which the tapes of others then track, and which passes them no gradient."""
    tape.record(Repeatable("implicit_mark"), tracked, (mark,), lambda g, wanted: [None] * len(wanted))
    return mark


def solution(
    found: Value,
    residual: Residual,
    tracked: Sequence[Stored],
    name: str,
    box: Box | None = None,
    elementwise: bool = False,
) -> Any:
    """Return the real vector `found` with the derivatives that keep `residual` at zero.

    `tracked` is from `Run`. With `elementwise`, each residual should depend on its own unknown alone.
    """
    line, start = user_line(), detached(found)
    with trial(name, line):
        jacobian = detached(_jacobian(residual, start, elementwise))
    # `minipy.math` makes a Python float of what is not tracked, and a trace would hold only for that value.
    variable = lambda x: copy_of(x) if current().observer is None else _marked(copy_of(x), tracked)
    r, bounded = residual(variable(start)), lambda x, r: r
    pull: Callable[[Value], Any] = numpy.zeros_like
    if box is not None:
        # Some methods never quite reach a bound. It holds an unknown if Newton's step would take that past it.
        slope, curvature = detached(r), abs(numpy.diagonal(jacobian))
        with numpy.errstate(invalid="ignore"):
            low = (start - detached(box.lower)) * curvature <= slope
            high = ((detached(box.upper) - start) * curvature <= -slope) & ~low
        low, high = low & (slope >= 0), high & (slope <= 0)
        jacobian = numpy.where((low | high)[:, None], numpy.eye(start.size), jacobian)
        bounded = lambda x, r: numpy.where(low, x - box.lower, numpy.where(high, x - box.upper, r))
        # A kink just before a bound looks held too, until the slope at the bound is seen to lead back.
        pull = lambda r: numpy.where((low & (r < 0)) | (high & (r > 0)), r / curvature, 0)
    # With the mark, the rule runs even if only the first guess is tracked, and raises if that guess could matter.
    x, r, mark = start, bounded(start, r), _marked(fresh(numpy.float64(0)), tracked)
    at_start = jacobian, detached(r), start
    _probe(lambda x: bounded(x, there := residual(variable(x))) + pull(there), *at_start, name, line)
    for order in range(len(tape.sources((r, mark)))):
        if order:
            r = bounded(x, residual(copy_of(x)))
        x = _STEP.apply(x, r, mark, *at_start, call=f"{name} ({line})")
    return x
