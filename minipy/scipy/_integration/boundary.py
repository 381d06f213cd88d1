"""`solve_bvp`, differentiated as the solution of its collocation equations on the final mesh."""

from typing import Any

import numpy
import scipy.integrate

from minipy.array.types import AnyArray
from minipy.array.values import Value
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback
from minipy.scipy._implicit import detached, with_derivative_of
from minipy.scipy._interpolate.piecewise import CubicHermiteSpline
from minipy.scipy._optimize.solver import Problem, front, vector


def _solve_bvp(problem: Problem) -> Any:
    given = problem.arguments
    for name in ("fun", "bc", "fun_jac", "bc_jac"):
        if given.get(name) is not None:
            given[name] = Callback(given[name])
    result = problem.solve()
    x, y, yp, p = (result[name] for name in ("x", "y", "yp", "p"))
    why = problem.obstacle(y, result["success"]) or (None if given.get("S") is None else "{} with `S`")
    if why and not problem.is_constant:
        return problem.refused(result, why)
    if not problem.is_constant:
        first, last = vector(given["x"])[[0, -1]]
        moves = first - detached(first), last - detached(last)  # the mesh stretches with its ends
        x = x + moves[0] + (x - x[0]) / (x[-1] - x[0]) * (moves[1] - moves[0])
        h, shape, size = numpy.diff(x), y.shape, y.size

        def parts(unknowns: Value) -> list[Value]:
            return [unknowns[:size].reshape(shape).copy(), *([] if p is None else [unknowns[size:].copy()])]

        def rate(x: AnyArray, *unknowns: AnyArray) -> AnyArray:
            return convert.array(given["fun"](x, *unknowns), float).copy()

        def equations(unknowns: Value) -> Any:
            y, *rest = parts(unknowns)
            slopes = rate(x, y, *rest)
            middle = rate(x[:-1] + h / 2, (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * numpy.diff(slopes), *rest)
            misfit = numpy.diff(y) - h / 6 * (slopes[:, :-1] + 4 * middle + slopes[:, 1:])
            return numpy.concatenate([vector(misfit), vector(given["bc"](y[:, 0], y[:, -1], *rest))])

        found = numpy.concatenate([vector(y), vector(() if p is None else p)])
        y, *rest = parts(problem.solution(found, equations))
        yp, p = with_derivative_of(yp, rate(x, y, *rest)), rest[0] if rest else None
    return problem.report(result, x=x, y=y, yp=yp, p=p, sol=CubicHermiteSpline(x, y, yp, axis=1))


solve_bvp = front(scipy.integrate.solve_bvp, _solve_bvp, "scipy.integrate")
