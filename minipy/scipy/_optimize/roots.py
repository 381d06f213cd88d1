"""Roots and fixed points."""

from typing import Any

import numpy
import scipy.optimize

from minipy.scipy._callbacks import Callback
from minipy.scipy._implicit import gradient, with_derivative_of
from minipy.scipy._optimize.solver import Problem, first, solver, vector, warn_of_failure


@solver("brentq", "brenth", "ridder", "bisect", "toms748")
def _bracketed(problem: Problem) -> Any:
    return _scalar_root(problem, problem.bind("f"))


def _scalar_root(problem: Problem, f: Callback) -> Any:
    is_full = problem.arguments.get("full_output")
    x, report = problem.solve(full_output=True)
    if not problem.is_constant:
        if why := problem.obstacle(x, report["converged"]):
            x, report = problem.refused((x, report), why)
        else:
            x = report["root"] = problem.solution(x, f)
    return (x, report) if is_full else x


@solver("newton")
def _newton(problem: Problem) -> Any:
    f = problem.bind("func", "fprime", "fprime2", wraps_args=False)
    if vector(problem.arguments["x0"]).size <= 1:
        return _scalar_root(problem, f)
    result = problem.solve(full_output=True)
    x = result.root
    if not problem.is_constant:
        why = problem.obstacle(x, result.converged.all())
        x = problem.refused(x, why) if why else problem.solution(x, f, elementwise=True)
    return result._replace(root=x) if problem.arguments.get("full_output") else x


@solver("root_scalar")
def _root_scalar(problem: Problem) -> Any:
    f = problem.bind("f", "fprime", "fprime2")
    result = problem.solve()
    if problem.is_constant:
        return result
    if why := problem.obstacle(result["root"], result["converged"]):
        return problem.refused(result, why)
    gives_more = any(x and not callable(x) for x in map(problem.arguments.get, ("fprime", "fprime2")))
    return problem.report(result, root=problem.solution(result["root"], first(f, gives_more)))


def _brief_fsolve(**arguments: Any) -> tuple[numpy.ndarray, None, int, None]:
    """Do what `fsolve` does without `full_output`, and return its status too."""
    x, _, status, message = scipy.optimize.fsolve(**arguments | {"full_output": True})
    warn_of_failure(status, message, successes=(1,))
    return x, None, status, None


@solver("fsolve")
def _fsolve(problem: Problem) -> Any:
    f, is_full = problem.bind("func", "fprime"), problem.arguments.get("full_output")
    x, report, status, message = problem.solve(None if is_full else _brief_fsolve)
    if not problem.is_constant:
        if why := problem.obstacle(x, status == 1):
            x, report = problem.refused((x, report), why)
        else:
            x = problem.solution(x, f)
            report = report and problem.report(report, fvec=with_derivative_of(report["fvec"], vector(f(x))))
    return (x, report, status, message) if is_full else x


@solver("root")
def _root(problem: Problem) -> Any:
    f = first(problem.bind("fun", "jac"), problem.arguments.get("jac"))
    result = problem.solve()
    if problem.is_constant:
        return result
    if why := problem.obstacle(result["x"], result["success"]):
        return problem.refused(result, why)
    # Levenberg and Marquardt's method takes more equations than unknowns, and then minimises their squares.
    is_square = result["fun"].size == result["x"].size
    x = problem.solution(result["x"], f if is_square else gradient(lambda x: numpy.sum(vector(f(x)) ** 2)))
    return problem.report(result, x=x, fun=with_derivative_of(result["fun"], vector(f(x))))


@solver("fixed_point")
def _fixed_point(problem: Problem) -> Any:
    f = problem.bind("func", wraps_args=False)
    x = problem.solve()  # raises unless it converges
    if problem.is_constant:
        return x
    why = problem.obstacle(x, converged=True)
    return problem.refused(x, why) if why else problem.solution(x, lambda x: vector(f(x)) - vector(x))
