"""Minima, where the gradient is zero in each unknown that no bound or constraint holds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import scipy.optimize

from minipy.array.types import ArrayLike, Operand
from minipy.array.values import Value
from minipy.scipy._implicit import Box, gradient, with_derivative_of
from minipy.scipy._optimize.constraints import constrained
from minipy.scipy._optimize.solver import Problem, box_of, first, solver, vector

_TAKE_CONSTRAINTS = ("none", "slsqp", "trust-constr", "cobyla", "cobyqa")
_IGNORE_BOUNDS = ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov")


def _box(bounds: scipy.optimize.Bounds | Sequence[Sequence[Operand | None]] | None) -> Box | None:
    if bounds is None:
        return None
    if isinstance(bounds, scipy.optimize.Bounds):
        return box_of(bounds.lb, bounds.ub)
    ends = [
        [vector(side * numpy.inf if x is None else x) for side, x in zip((-1, 1), pair, strict=True)] for pair in bounds
    ]
    return box_of(*map(numpy.concatenate, zip(*ends, strict=True)))


def _minimum(problem: Problem, result: Any, objective: Callable[[Value], ArrayLike], box: Box | None) -> Any:
    if why := problem.obstacle(result["x"], result.get("success")):
        return problem.refused(result, why)
    value, given = lambda x: vector(objective(x))[0], problem.arguments
    if given.get("constraints") and str(given.get("method")).lower() in _TAKE_CONSTRAINTS:
        x = constrained(problem, result["x"], value, box)
    else:
        x = problem.solution(result["x"], gradient(value), box)
    return problem.report(result, x=x, fun=with_derivative_of(result["fun"], vector(objective(x.copy()))))


@solver("minimize")
def _minimize(problem: Problem) -> Any:
    given = problem.arguments
    objective = first(problem.bind("fun", "jac", "hess", "hessp"), given.get("jac") is True)
    if given.get("bounds") is not None and not isinstance(
        given["bounds"], (scipy.optimize.Bounds, numpy.ndarray, Value)
    ):
        given["bounds"] = list(given["bounds"])  # `zip` can be read only once
    result = problem.solve()
    if problem.is_constant:
        return result
    if given.get("constraints") and callable(given.get("method")):
        return problem.refused(result, "{} with constraints and a method of your own")
    is_bounded = str(given.get("method")).lower() not in _IGNORE_BOUNDS
    return _minimum(problem, result, objective, _box(given.get("bounds")) if is_bounded else None)


@solver("minimize_scalar")
def _minimize_scalar(problem: Problem) -> Any:
    objective, bounds = problem.bind("fun"), problem.arguments.get("bounds")
    result = problem.solve()
    if problem.is_constant:
        return result
    return _minimum(problem, result, objective, None if bounds is None else box_of(*bounds))
