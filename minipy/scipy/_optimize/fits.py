"""Least squares: minima of a sum over residuals."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy
import scipy.optimize

from minipy.array.types import ArrayLike, Function, Kwargs
from minipy.array.values import Array, Value
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback
from minipy.scipy._implicit import Box, gradient, pulled, with_derivative_of
from minipy.scipy._optimize.solver import Problem, box_of, solver, vector, warn_of_failure

Residuals = Callable[[Value], Value]

_FOUND = (1, 2, 3, 4)  # MINPACK's statuses
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (numpy.sqrt(1 + z) - 1),
    "huber": lambda z: numpy.where(z <= 1, z, 2 * numpy.sqrt(numpy.maximum(z, 1)) - 1),
    "cauchy": numpy.log1p,
    "arctan": numpy.arctan,
}


def _cost(r: Value, given: Kwargs) -> Value:
    loss, scale = given.get("loss", "linear"), given.get("f_scale", 1.0)
    if loss == "linear":
        return (r * r).sum() / 2
    z = (r / scale) ** 2
    return (convert.array(loss(z))[0] if callable(loss) else _LOSSES[loss](z)).sum() * scale**2 / 2


def _box(bounds: scipy.optimize.Bounds | tuple[ArrayLike, ArrayLike] | None) -> Box | None:
    if isinstance(bounds, scipy.optimize.Bounds):
        return box_of(bounds.lb, bounds.ub)
    return None if bounds is None else box_of(*bounds)


def _best(problem: Problem, found: Value, residuals: Residuals) -> Value:
    given = problem.arguments
    return problem.solution(found, gradient(lambda x: _cost(residuals(x), given)), _box(given.get("bounds")))


def _jacobian(residuals: Residuals, x: Value, count: int) -> Value:
    """Return the Jacobian of `count` residuals in a pass for each unknown, of which there are far fewer."""

    def transposed(u: Value) -> Value:
        return pulled(residuals, x, lambda r: [u])[0]

    return numpy.stack(pulled(transposed, convert.array(numpy.ones(count)), lambda g: list(numpy.eye(x.size))), axis=1)  # type: ignore[return-value]


def _covariance(residuals: Residuals, x: Value, count: int) -> Value:
    inverse = numpy.linalg.pinv(_jacobian(residuals, x, count))
    return inverse @ inverse.T  # type: ignore[return-value]


def _bind_loss(problem: Problem) -> None:
    if callable(loss := problem.arguments.get("loss")):
        problem.arguments["loss"] = Callback(loss)


@solver("least_squares")
def _least_squares(problem: Problem) -> Any:
    f, given = problem.bind("fun", "jac", wraps_args=False), problem.arguments
    _bind_loss(problem)
    result = problem.solve()
    if problem.is_constant:
        return result
    if why := problem.obstacle(result["x"], result["success"]):
        return problem.refused(result, why)
    residuals = lambda x: vector(f(x.copy()))
    x = _best(problem, result["x"], residuals)
    r = residuals(x)
    formulas = {"fun": r, "cost": _cost(r, given)}
    if given.get("loss", "linear") == "linear" and type(result["jac"]) is Array:
        formulas["jac"] = _jacobian(residuals, x, r.size)
    return problem.report(result, x=x, **{name: with_derivative_of(result[name], y) for name, y in formulas.items()})


def _brief_leastsq(**arguments: Any) -> tuple[numpy.ndarray, None, None, None, int]:
    x, _, _, message, status = scipy.optimize.leastsq(**arguments | {"full_output": True})
    warn_of_failure(status, message, _FOUND)
    return x, None, None, None, status


@solver("leastsq")
def _leastsq(problem: Problem) -> Any:
    f, is_full = problem.bind("func", "Dfun"), problem.arguments.get("full_output")
    x, covariance, report, message, status = problem.solve(None if is_full else _brief_leastsq)
    if not problem.is_constant:
        residuals = lambda x: vector(f(x.copy()))
        if why := problem.obstacle(x, (status >= min(_FOUND)) & (status <= max(_FOUND))):
            x, covariance, report = problem.refused((x, covariance, report), why)
        else:
            x = _best(problem, x, residuals)
            report = report and problem.report(report, fvec=with_derivative_of(report["fvec"], residuals(x)))
            if covariance is not None:
                covariance = with_derivative_of(covariance, _covariance(residuals, x, report["fvec"].size))
    return (x, covariance, report, message, status) if is_full else (x, status)


def _curve_fit_on_host(signature: inspect.Signature | None, f: Function, **arguments: Any) -> object:
    if signature is not None:  # SciPy counts the parameters
        f = functools.partial(f)
        f.__signature__ = signature  # type: ignore[attr-defined]
    return scipy.optimize.curve_fit(f, **arguments)


def _misfit(f: Callback, given: Kwargs) -> Residuals:
    """Return the weighted residuals that `curve_fit` minimises."""
    x, y, sigma = given["xdata"], convert.array(given["ydata"]).astype(float), given.get("sigma")
    if isinstance(x, (list, tuple, numpy.ndarray, Value)):
        x = convert.array(x).astype(float)
    sigma = None if sigma is None else convert.array(sigma)
    if given.get("nan_policy") == "omit":
        x = convert.array(x)
        kept = ~(numpy.isnan(x).reshape(-1, y.size).any(0) | numpy.isnan(y))
        x, y = x[..., kept], y[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]

    def residuals(p: Value) -> Value:
        r = vector(convert.array(f(x, *p)) - y)
        if sigma is None:
            return r
        if sigma.ndim < 2 or sigma.size == 1:
            return r / vector(sigma)
        return numpy.linalg.solve(numpy.linalg.cholesky(sigma), r)  # type: ignore[return-value]

    return residuals


@solver("curve_fit")
def _curve_fit(problem: Problem) -> Any:
    given = problem.arguments
    if "args" in given:
        raise ValueError("curve_fit takes no `args`. Let the model close over those values.")
    signature = inspect.signature(given["f"]) if given.get("p0") is None else None
    f = problem.bind("f", "jac")
    _bind_loss(problem)
    result = problem.solve(functools.partial(_curve_fit_on_host, signature))  # raises unless it converges
    if problem.is_constant:
        return result
    residuals = _misfit(f, given)
    p = _best(problem, result[0], residuals)
    r = residuals(p)
    if given.get("loss", "linear") != "linear" or not numpy.isfinite(result[1]).all():
        covariance = problem.refused(result[1], "The covariance from {}, with a robust loss or where it is infinite,")
    else:
        variance = 1 if given.get("absolute_sigma") else (r * r).sum() / (r.size - p.size)
        covariance = with_derivative_of(result[1], _covariance(residuals, p, r.size) * variance)
    if len(result) == 2:
        return p, covariance
    return p, covariance, problem.report(result[2], fvec=with_derivative_of(result[2]["fvec"], r)), *result[3:]
