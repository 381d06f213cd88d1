"""Arrays of separate problems in one unknown each."""

import functools
import importlib
import importlib.util
from typing import Any

import numpy

from minipy.array.types import Function
from minipy.array.values import Value
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback
from minipy.scipy._implicit import gradient, with_derivative_of
from minipy.scipy._namespace import REPLACED
from minipy.scipy._optimize.solver import Problem, front, vector

_NAME = "scipy.optimize.elementwise"


def _by_name(original: Function, f: Function, init: object, **options: object) -> object:
    return original(f, init, **options)


def _solved(problem: Problem, is_minimum: bool) -> Any:
    given = problem.arguments
    f = given["f"] = Callback(given["f"])  # SciPy passes `args`, cut down to the problems that are still open
    result = problem.solve(functools.partial(_by_name, problem.original))
    if problem.is_constant:
        return result
    shape, solved = numpy.shape(result["x"]), numpy.flatnonzero(convert.plain(result["success"]))
    x, value = (vector(result[name]).copy() for name in ("x", "f_x"))
    if len(failed := numpy.setdiff1d(numpy.arange(x.size), solved)):
        x[failed], value[failed] = problem.refused((x[failed], value[failed]), "{}, where it did not converge,")
    if len(solved):
        args = args if numpy.iterable(args := given.get("args", ())) else [args]
        args = [vector(numpy.broadcast_to(convert.array(a), shape))[solved] for a in args]

        def function(x: Value) -> Value:
            return vector(f(x, *args))

        equation = gradient(lambda x: function(x).sum()) if is_minimum else function
        x[solved] = found = problem.solution(vector(result["x"])[solved], equation, elementwise=True)
        value[solved] = with_derivative_of(vector(result["f_x"])[solved], function(found))
    return problem.report(result, x=x.reshape(shape)[()], f_x=value.reshape(shape)[()])


if importlib.util.find_spec(_NAME) is not None:
    REPLACED[_NAME] = {
        name: front(getattr(importlib.import_module(_NAME), name), functools.partial(_solved, is_minimum=flag), _NAME)
        for name, flag in (("find_root", False), ("find_minimum", True))
    }
