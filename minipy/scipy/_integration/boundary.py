"""`solve_bvp`, differentiated as the solution of its collocation equations, on a mesh that suits the derivative."""

import functools
from typing import Any, NamedTuple

import numpy
import scipy.integrate

from minipy.array.types import AnyArray, Function
from minipy.array.values import Value
from minipy.autodiff import tape
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback
from minipy.scipy._implicit import detached, with_derivative_of
from minipy.scipy._integration import callbacks
from minipy.scipy._integration.refining import refined, refused, steepness
from minipy.scipy._interpolate.piecewise import CubicHermiteSpline
from minipy.scipy._optimize.solver import Problem, front, vector

_MOST_INTERVALS = 512  # into which a mesh is cut; the Jacobian is dense


class _Solution(NamedTuple):
    x: Any
    y: Any
    yp: Any
    rest: list[Any]  # the unknown parameters, if there are any

    def spline(self) -> Any:
        return CubicHermiteSpline(self.x, self.y, self.yp, axis=1)


def _cut(rough: _Solution, pieces: int) -> _Solution:
    """Return the same cubics, with each interval cut into pieces."""
    if pieces == 1:
        return rough
    inner = rough.x[:-1, None] + numpy.diff(rough.x)[:, None] * (numpy.arange(pieces) / pieces)
    x, spline = numpy.concatenate([inner.ravel(), rough.x[-1:]]), rough.spline()
    return _Solution(x, spline(x), spline(x, 1), rough.rest)


def _followed(problem: Problem, found: _Solution) -> _Solution:
    """Return the same values, with derivatives."""
    given, x = problem.arguments, found.x
    first, last = vector(given["x"])[[0, -1]]
    moves = first - detached(first), last - detached(last)  # the mesh stretches with its ends
    x = x + moves[0] + (x - x[0]) / (x[-1] - x[0]) * (moves[1] - moves[0])
    h, shape, size = numpy.diff(x), found.y.shape, found.y.size

    def parts(unknowns: Value) -> list[Value]:
        return [unknowns[:size].reshape(shape).copy(), *(unknowns[size:].copy() for _ in found.rest)]

    def rate(x: AnyArray, *unknowns: AnyArray) -> AnyArray:
        return convert.array(given["fun"](x, *unknowns), float).copy()

    def equations(unknowns: Value) -> Any:
        y, *rest = parts(unknowns)
        slopes = rate(x, y, *rest)
        middle = rate(x[:-1] + h / 2, (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * numpy.diff(slopes), *rest)
        misfit = numpy.diff(y) - h / 6 * (slopes[:, :-1] + 4 * middle + slopes[:, 1:])
        return numpy.concatenate([vector(misfit), vector(given["bc"](y[:, 0], y[:, -1], *rest))])

    y, *rest = parts(problem.solution(numpy.concatenate([vector(found.y), *map(vector, found.rest)]), equations))
    return _Solution(x, y, with_derivative_of(found.yp, rate(x, y, *rest)), rest)


def _without_switches(fun: Function, found: _Solution) -> _Solution:
    """Return the same values. If `fun` changes branch at a place that moves, their derivative raises.

    The equations on a mesh have no term for that movement.
    """

    def margins(part: slice) -> Any:
        return callbacks.Callback(fun).margins(found.x[part], found.y[:, part], *found.rest)

    left, right = margins(slice(-1)), margins(slice(1, None))
    if not tape.is_tracked(left) or left.shape != right.shape or not (crosses := (left < 0) != (right < 0)).any():
        return found
    if not steepness(lambda: margins(slice(-1))[crosses]):
        return found
    reason = "solve_bvp has no derivative where `fun` changes branch at a place that moves. Smooth the change"
    y, yp, *rest = (refused(part, [part, left], reason) for part in (found.y, found.yp, *found.rest))
    return _Solution(found.x, y, yp, rest)


def _resolved(problem: Problem, rough: _Solution) -> _Solution | None:
    """Return the solution with derivatives that have settled. SciPy's mesh suits the value alone, which may be 0."""
    counts = [2**n for n in range(10) if 2**n * (len(rough.x) - 1) <= _MOST_INTERVALS]
    if len(counts) < 2:
        return _followed(problem, rough)
    tried: list[tuple[AnyArray, _Solution]] = []
    places = rough.x[:-1] + 0.37 * numpy.diff(rough.x)

    def attempt(pieces: int) -> AnyArray:
        found = _followed(problem, _cut(rough, pieces))
        sample = numpy.concatenate([vector(found.spline()(places)), *map(vector, found.rest)])
        tried.append((sample, found))
        return sample

    tolerance = problem.arguments.get("tol", 1e-3) / 30
    best = refined("solve_bvp", (functools.partial(attempt, n) for n in counts), tolerance, 0.0)
    return next((found for sample, found in tried if sample is best), None)


def _solve_bvp(problem: Problem) -> Any:
    given = problem.arguments
    fun = given["fun"]
    for name in ("fun", "bc", "fun_jac", "bc_jac"):
        if given.get(name) is not None:
            given[name] = Callback(given[name])
    result = problem.solve()
    found = rough = _Solution(result["x"], result["y"], result["yp"], [] if result["p"] is None else [result["p"]])
    if not problem.is_constant:
        if why := problem.obstacle(rough.y, result["success"]) or (None if given.get("S") is None else "{} with `S`"):
            return problem.refused(result, why)
        if (resolved := _resolved(problem, rough)) is None:
            return problem.refused(result, "{}, whose derivative needs a finer mesh,")
        found = resolved
    found = _without_switches(fun, found) if tape.is_recording() else found
    nodes = slice(None, None, (len(found.x) - 1) // (len(rough.x) - 1))
    x, y, yp = found.x[nodes], found.y[:, nodes], found.yp[:, nodes]
    return problem.report(result, x=x, y=y, yp=yp, p=next(iter(found.rest), None), sol=found.spline())


solve_bvp = front(scipy.integrate.solve_bvp, _solve_bvp, "scipy.integrate")
