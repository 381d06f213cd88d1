"""Minima under constraints, where the objective's gradient is a sum of those of the constraints that hold."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import scipy.optimize

from minipy.array.types import ArrayLike
from minipy.array.values import Value
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.errors import user_line
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback
from minipy.scipy._implicit import Box, detached, gradient, pulled
from minipy.scipy._optimize.solver import Problem, vector
from minipy.scipy._trials import trial

_NEAR = 0.01  # relative to the unknowns or to 1: a constraint that is further off has no say


class _Range(NamedTuple):
    """`lower <= function(x) <= upper`."""

    function: Callable[[Value], ArrayLike]
    lower: ArrayLike
    upper: ArrayLike


def _range_of(constraint: Any) -> _Range:
    if isinstance(constraint, dict):
        upper = 0.0 if constraint["type"].lower() == "eq" else numpy.inf
        return _Range(Callback(constraint["fun"], constraint.get("args", ())), 0.0, upper)
    if isinstance(constraint, scipy.optimize.LinearConstraint):
        matrix = constraint.A.toarray() if hasattr(constraint.A, "toarray") else constraint.A
        return _Range(lambda x: convert.array(matrix) @ x, constraint.lb, constraint.ub)
    return _Range(Callback(constraint.fun), constraint.lb, constraint.ub)


def _multipliers(
    x: numpy.ndarray, slope: numpy.ndarray, hessian: numpy.ndarray, normals: numpy.ndarray, slack: numpy.ndarray
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Return each constraint's multiplier, and 1 if its lower end holds, -1 if its upper end does, or else 0.

    `slack` has a row for each end. Some methods never quite reach one. It holds if Newton's step would pass it.
    """
    lengths = numpy.maximum(numpy.linalg.norm(normals, axis=1), 1e-300)
    with numpy.errstate(over="ignore"):
        distances = slack / lengths
    is_near, is_equality = distances <= _NEAR * max(1, abs(x).max()), slack.sum(axis=0) == 0
    forces, candidates = numpy.zeros(len(lengths)), is_near.any(axis=0) | is_equality
    for _ in range(len(forces) + 1):
        forces[:] = 0
        if candidates.any():
            limits = numpy.where(is_near[::-1] | is_equality, [[-numpy.inf], [numpy.inf]], 0)[:, candidates]
            directions = (normals / lengths[:, None])[candidates].T
            forces[candidates] = scipy.optimize.lsq_linear(directions, slope, tuple(limits), "bvls").x
        gap = numpy.where(forces < 0, distances[1], distances[0])
        with numpy.errstate(invalid="ignore"):
            holds = is_equality | ((forces != 0) & (abs(forces) > numpy.linalg.norm(hessian) * gap))
        if not (idle := (forces != 0) & ~holds).any():
            break
        candidates[numpy.where(idle, gap, -numpy.inf).argmax()] = False
    return forces / lengths * holds, numpy.where(forces < 0, -1, 1) * holds


_MULTIPLIERS = Primitive("lagrange_multipliers", OPAQUE, _multipliers)


def _jacobian(function: Callable[[Value], Value], x: Value) -> Value:
    return detached(numpy.stack(pulled(function, x, lambda y: list(numpy.eye(y.size)))))


def constrained(problem: Problem, found: Value, objective: Callable[[Value], Value], box: Box | None) -> Value:
    """Return a minimum with the derivatives of its optimality conditions."""
    given, size, start = problem.arguments["constraints"], found.size, detached(found)
    ranges = list(map(_range_of, given if isinstance(given, Sequence) else [given]))
    ranges += [] if box is None else [_Range(lambda x: x, *box)]

    def values(x: Value) -> Value:
        return numpy.concatenate([vector(r.function(x.copy())) * 1.0 for r in ranges])  # type: ignore[return-value]

    with trial(problem.name, user_line()):
        parts = [detached(vector(r.function(start.copy()))) for r in ranges]
        slope, hessian = detached(gradient(objective)(start)), _jacobian(gradient(objective), start)
        normals = _jacobian(values, start)
    lower, upper = (
        numpy.concatenate(
            [vector(getattr(r, end)) + numpy.zeros(part.size) for r, part in zip(ranges, parts, strict=True)]
        )
        for end in ("lower", "upper")
    )
    now = numpy.concatenate(parts)
    first, side = _MULTIPLIERS.apply(start, slope, hessian, normals, detached(numpy.stack([now - lower, upper - now])))
    holds, end = side != 0, numpy.where(side > 0, lower, numpy.where(side < 0, upper, 0))

    def conditions(z: Value) -> ArrayLike:
        x, weights = z[:size], z[size:]
        balance = gradient(lambda x: objective(x) - numpy.sum(numpy.where(holds, weights * values(x), 0)))(x)
        return numpy.concatenate([balance, numpy.where(holds, values(x) - end, weights)])

    return problem.solution(numpy.concatenate([start, first]), conditions)[:size].copy()
