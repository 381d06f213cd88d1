"""The derivative of a solution, which is that of its equation.

    found = run(scipy.optimize.fsolve, (Callback(f, args), x0), {}, name)       # `_callbacks.py`
    x = solution(found.result, Callback(f, args), found.tracked, name)

The residual is recorded at the solution, which finds whatever tracked values it closes over. A Newton step of length
zero then hands their derivative on. With the Jacobian held constant, each such step is right to one more order.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.access import storage_behind
from minipy.array.types import AnyArray, Operand
from minipy.array.values import Array, Stored, Value
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Repeatable
from minipy.autodiff.kinds import LINEAR, OPAQUE
from minipy.autodiff.primitive import Primitive, copy_of, fill, hold
from minipy.errors import NoGradientFuncError, user_line

Residual = Callable[[Array], Value]
"""From a vector of unknowns to a vector as long, which is zero at the solution."""

_WORST_CONDITION = 1e13
_LONGEST_STEP = 0.02  # of Newton's method from a true solution, relative to the unknowns or to 1


class Box(NamedTuple):
    """Bounds on the unknowns of a minimum, whose residual is its gradient."""

    lower: Operand
    upper: Operand


def detached(x: Operand) -> Any:
    """Return a copy through which no gradient flows."""
    held = hold(x)
    return hold(copy_of(held, kind=type(held), detach=True))


def pulled(
    function: Callable[[Array], Value], x: Value, seeds: Callable[[Value], Sequence[Operand]], name: str = "a solver"
) -> list[Value]:
    """Return the gradient of `function` at `x` for each cotangent in `seeds(result)`. Open tapes follow it."""
    record = tape.Tape()
    record.recorder.solver = name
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


def gradient(function: Callable[[Array], Value]) -> Residual:
    """Return the gradient of a function with one result."""
    return lambda x: pulled(function, x, lambda y: [y.dtype.type(1)])[0]


def _jacobian(residual: Residual, x: Value, elementwise: bool, name: str) -> Value:
    """Return the matrix; or its diagonal, with NaN wherever a probe shows that there is more to it."""
    if not elementwise:
        return numpy.stack(pulled(residual, x, lambda r: list(numpy.eye(r.size)), name))  # type: ignore[return-value]
    probe = 2 + numpy.sin(numpy.arange(x.size))
    diagonal, mixed = pulled(residual, x, lambda r: [numpy.ones(x.size), probe], name)
    return numpy.where(abs(mixed - probe * diagonal) <= 1e-5 * abs(mixed), diagonal, numpy.nan)  # type: ignore[return-value]


def _solved(matrix: numpy.ndarray, b: numpy.ndarray) -> numpy.ndarray | None:
    """Solve a system, or return None if it is singular whatever the units of its rows and columns."""
    if not numpy.isfinite(matrix).all():
        return None
    if matrix.ndim == 1:
        return b / matrix if matrix.all() else None
    rows = abs(matrix).max(1)
    if not rows.all() or not (columns := abs(matrix / rows[:, None]).max(0)).all():
        return None
    scaled = matrix / rows[:, None] / columns
    if len(b) > 1 and not numpy.linalg.cond(scaled, 1) < _WORST_CONDITION:
        return None
    return numpy.linalg.solve(scaled, b / rows) / columns


def _divide(
    g: numpy.ndarray, jacobian: numpy.ndarray, r: numpy.ndarray, x: numpy.ndarray, *, transposed: bool, call: str
) -> numpy.ndarray:
    if not g.any():
        return numpy.zeros(g.shape)
    jacobian = jacobian.astype(float)
    step, result = _solved(jacobian, r), _solved(jacobian.T if transposed else jacobian, g)
    if step is None or result is None:
        raise NoGradientFuncError(
            f"The solution from {call} has no derivative: the Jacobian of its equation (for a minimum, the Hessian) "
            "is singular or not finite there.\nCheck that the problem determines every unknown, and that the callback "
            "keeps the gradient of its argument; or wrap the solution in minipy.stop_gradient."
        )
    if abs(step).max() > _LONGEST_STEP * max(1, abs(x).max()):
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


def with_derivative_of(value: Operand, formula: Operand) -> Any:
    """Return SciPy's `value` with the derivatives of a `formula` for the same quantity."""
    result = detached(value)
    if tape.is_tracked(formula):
        operand = numpy.reshape(formula, result.shape)
        tape.record(_SAME, (operand,), (result,), lambda g, wanted: g)
    return result


_SAME = Repeatable("solution")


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
    call, start = f"{name} ({user_line()})", detached(found)
    with tape.discarding(f"A value that the callback of {name} kept from one of its calls"):
        jacobian = detached(_jacobian(residual, start, elementwise, name))
    r, bounded = residual(copy_of(start)), lambda x, r: r
    if box is not None:
        # Some methods never quite reach a bound. It holds an unknown if Newton's step would take that past it.
        slope, curvature = detached(r), abs(numpy.diagonal(jacobian))
        with numpy.errstate(invalid="ignore"):
            low = (start - detached(box.lower)) * curvature <= slope
            high = ((detached(box.upper) - start) * curvature <= -slope) & ~low
        low, high = low & (slope >= 0), high & (slope <= 0)
        jacobian = numpy.where((low | high)[:, None], numpy.eye(start.size), jacobian)
        bounded = lambda x, r: numpy.where(low, x - box.lower, numpy.where(high, x - box.upper, r))

    def rule(g: tuple[AnyArray], wanted: Sequence[bool], *saved: AnyArray) -> list[AnyArray | None]:
        return [g[0], -DIVIDE(g[0], *saved, transposed=True, call=call), *[None] * (len(wanted) - 2)]

    x, r = start, bounded(start, r)
    saved = jacobian, detached(r), start
    for order in range(len(tape.sources((r, *tracked)))):
        if order:
            r = bounded(x, residual(copy_of(x)))
        # A first guess gets no gradient, but the rule must still run: it raises if that guess could matter.
        before, x = x, detached(start)
        tape.record(_SAME, (before, r, *tracked), (x,), rule, saved)
    return x
