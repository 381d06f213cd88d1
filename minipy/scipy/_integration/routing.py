"""Which calls of a solver go to SciPy as they are."""

import functools
from typing import Any

import scipy.integrate

from minipy.array.types import Function
from minipy.autodiff import tape
from minipy.dispatch import scope
from minipy.scipy._integration import odes, quadrature, samples  # noqa: F401
from minipy.scipy._integration.callbacks import any_tracked
from minipy.scipy._namespace import lift_function


def _routed(ours: Function) -> Function:
    original = getattr(scipy.integrate, ours.__name__)
    plain = lift_function(original)

    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        traced = (observer := scope.current().observer) is not None and not observer.only_watches
        followed = traced or tape.is_recording() or any_tracked(args, kwargs)
        return (ours if followed else plain)(*args, **kwargs)

    function.__module__ = "minipy.scipy.integrate"
    return function


_NAMES = {odes: "solve_ivp odeint", quadrature: "quad quad_vec dblquad tplquad nquad fixed_quad"}
SOLVERS = {name: _routed(getattr(module, name)) for module, names in _NAMES.items() for name in names.split()}
"""Each function in a form that is SciPy's own while no tape or trace is open."""
