"""The members of `minipy.scipy.interpolate` that are minipy's own."""

import functools
from typing import Any

from scipy import interpolate

from minipy.array.types import Function
from minipy.scipy._interpolate import bsplines, fitpack, lagrange, piecewise, scattered, tables
from minipy.scipy._interpolate.objects import CLASSES, route

_FORMULAS: list[Function] = [
    *(bsplines.make_interp_spline, bsplines.make_lsq_spline, bsplines.make_smoothing_spline),
    *(fitpack.splrep, fitpack.splev, fitpack.splint, fitpack.splder, fitpack.splantider, fitpack.bisplev),
    *(fitpack.make_splrep, piecewise.pchip_interpolate, tables.interpn, lagrange.barycentric_interpolate),
    scattered.griddata,
]


def _function(name: str, formula: Function | None) -> Function:
    original = getattr(interpolate, name)

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return route(name, original, formula, args, kwargs)

    function.__module__ = "minipy.scipy.interpolate"
    return function


DIFFERENTIABLE: dict[str, Function] = {
    **{
        formula.__name__: _function(formula.__name__, formula)
        for formula in _FORMULAS
        if hasattr(interpolate, formula.__name__)
    },
    **{original.__name__: ours for original, ours in CLASSES.items()},
}
OTHERS: dict[str, Function] = {
    # It searches for its knots, but the spline that it returns takes tracked query points.
    **{name: _function(name, None) for name in ("make_splprep",) if hasattr(interpolate, name)},
    "pchip": piecewise.PchipInterpolator,
}
