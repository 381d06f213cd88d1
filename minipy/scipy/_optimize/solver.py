"""What the solvers share: SciPy's signatures, its ways of passing callbacks and bounds, and results that are loud."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import scipy.optimize

from minipy.array.types import ArrayLike, Function, Kwargs
from minipy.array.values import Array, Value
from minipy.autodiff.primitive import hold
from minipy.errors import warn
from minipy.numpy._routing import convert
from minipy.scipy._callbacks import Callback, Run, is_plain, run
from minipy.scipy._implicit import Box, solution
from minipy.scipy._namespace import lift_function

SOLVERS: dict[str, Function] = {}
"""minipy's version of each solver that has a derivative, by name."""

_DESCRIPTIONS = (scipy.optimize.Bounds, scipy.optimize.LinearConstraint, scipy.optimize.NonlinearConstraint)


def _opened(x: object) -> object:
    """Return bounds and constraints as dicts, in which `run` finds their arrays and callbacks."""
    if isinstance(x, _DESCRIPTIONS):
        return {"__class__": type(x)} | {name: Callback(v) if callable(v) else v for name, v in vars(x).items()}
    if isinstance(x, dict):
        args = x.get("args", ())
        return {name: Callback(v, args) if callable(v) else v for name, v in x.items() if name != "args"}
    return list(map(_opened, x)) if isinstance(x, (list, tuple)) and any(map(_is_description, x)) else x


def _is_description(x: object) -> bool:
    return isinstance(x, (dict, *_DESCRIPTIONS))


def _closed(x: Any) -> object:
    if isinstance(x, dict) and "__class__" in x:
        made = object.__new__(x["__class__"])
        vars(made).update({name: member for name, member in x.items() if name != "__class__"})
        return made
    return list(map(_closed, x)) if isinstance(x, list) else x


def _on_host(original: Function, /, **arguments: object) -> object:
    return original(**{name: _closed(x) if name in ("bounds", "constraints") else x for name, x in arguments.items()})


class Problem:
    """One call of a solver. `arguments` holds those that were given, by name."""

    def __init__(self, original: Function, arguments: Kwargs, module: str) -> None:
        self.original, self.arguments = original, arguments
        self.name = f"{module}.{original.__name__}"
        self._run = Run(None, [])

    def bind(self, *names: str, wraps_args: bool = True) -> Callback:
        """Give `args` to each of these arguments that is a function, and return the first."""
        args, kwargs = self.arguments.pop("args", ()), self.arguments.pop("kwargs", None)
        args = (args,) if wraps_args and not isinstance(args, tuple) else args
        for name in names:
            if callable(self.arguments.get(name)) or name == names[0]:
                self.arguments[name] = Callback(self.arguments[name], args, kwargs)
        return self.arguments[names[0]]

    def solve(self, function: Function | None = None, **changes: object) -> Any:
        """Return the result of SciPy, or of `function` in its place. No derivative flows through it."""
        arguments = {name: _opened(x) if name in ("bounds", "constraints") else x for name, x in self.arguments.items()}
        self._run = run(functools.partial(_on_host, function or self.original), (), arguments | changes, self.name)
        return self._run.result

    @property
    def is_constant(self) -> bool:
        """Whether the solver met no tracked value."""
        return not self._run.tracked

    def refused(self, x: object, why: str) -> Any:
        """Return part of the result such that its derivative raises. `why` holds `{}` for the solver's name."""
        return self._run.refused(x, why.format(self.name))

    def report(self, result: Any, **known: object) -> Any:
        """Return a dict of results in which the fields that are not `known` raise if they are differentiated."""
        for name, x in result.items():
            result[name] = known[name] if name in known else self.refused(x, f"The field `{name}` of {{}}")
        return result

    def obstacle(self, x: ArrayLike, converged: object) -> str | None:
        """Say, as `refused` takes it, why a solution has no derivative."""
        if not converged:
            return "{}, which did not converge,"
        return "{} on complex numbers" if numpy.iscomplexobj(x) else None

    def solution(
        self,
        found: ArrayLike,
        equation: Callable[[Value], ArrayLike],
        box: Box | None = None,
        elementwise: bool = False,
    ) -> Any:
        """Return `found`, of any shape, with the derivatives that keep `equation` at zero."""
        held = hold(found)

        def shaped(x: Value) -> Value:
            return x.reshape(held.shape) if type(held) is Array else x[0]

        def residual(x: Value) -> Value:
            return vector(equation(shaped(x)))

        return shaped(solution(vector(held), residual, self._run.tracked, self.name, box, elementwise))


def vector(x: ArrayLike) -> Value:
    """Return what a callback gave as one row."""
    return convert.array(x).reshape(-1)


def first(function: Function, gives_more: object) -> Function:
    """Return `function` without the derivatives that it returns along with its value, if `gives_more` says so."""
    return (lambda x: function(x)[0]) if gives_more and not callable(gives_more) else function


def box_of(lower: ArrayLike, upper: ArrayLike) -> Box:
    """Return bounds as arrays."""
    return Box(vector(lower) * 1.0, vector(upper) * 1.0)


def warn_of_failure(status: int, message: str, successes: Sequence[int]) -> None:
    """Be as loud as MINPACK's front ends, which are silent if they are asked for their status."""
    if status == 0:
        raise TypeError(message)
    if status not in successes:
        warn(message, RuntimeWarning)


def solver(*names: str) -> Callable[[Callable[[Problem], object]], Callable[[Problem], object]]:
    """Register a function as what serves SciPy's solvers of these names, when a tape or a trace is in force."""

    def register(implementation: Callable[[Problem], object]) -> Callable[[Problem], object]:
        for name in names:
            SOLVERS[name] = front(getattr(scipy.optimize, name), implementation)
        return implementation

    return register


def front(original: Function, implementation: Callable[[Problem], object], module: str = "scipy.optimize") -> Function:
    """Return minipy's version of a solver."""
    plain, signature = lift_function(original), inspect.signature(original)
    extra: Sequence[str] = [name for name, p in signature.parameters.items() if p.kind is p.VAR_KEYWORD]

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def function(*args: object, **kwargs: object) -> Any:
        if is_plain():
            return plain(*args, **kwargs)
        arguments = dict(signature.bind(*args, **kwargs).arguments)
        for name in extra:
            arguments |= arguments.pop(name, {})
        return implementation(Problem(original, arguments, module))

    function.__module__ = f"minipy.{module}"
    return function
