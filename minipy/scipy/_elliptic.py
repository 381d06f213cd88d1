"""Elliptic integrals and functions, and Lambert's W.

The textbook derivatives divide by differences of the arguments. Carlson's forms do not, so they hold at `m = 0` too.
"""

import math
from collections.abc import Sequence

import numpy
from numpy import cos, sin, sqrt
from scipy import special
from scipy.special import elliprd, elliprf

from minipy.array.types import AnyArray, ArrayLike, Cotangents, Operand, Results
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive, Rule
from minipy.errors import no_derivative, user_line
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain, chain_over
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import pointwise
from minipy.scipy._rules import define

_STEP, _MARGIN = 0.35, 80.0
"""The trapezoid rule in `log(t)` is exact to rounding with this step, taken this far beyond the arguments."""


def _integral(x: Operand, y: Operand, z: Operand, w: Operand, *, powers: tuple[float, ...]) -> numpy.ndarray:
    """Integrate the product of each `(t + argument) ** -power` over positive `t`."""
    if any(map(numpy.iscomplexobj, (x, y, z, w))):
        raise no_derivative("A complex elliptic integral", user_line())
    arguments = numpy.stack(numpy.broadcast_arrays(x, y, z, w), -1).astype(float)  # type: ignore[arg-type]
    with numpy.errstate(all="ignore"):
        logs = numpy.log(arguments)
        sizes = logs[numpy.isfinite(logs)]
        nodes = numpy.arange((sizes.min(initial=0) - _MARGIN) // _STEP, (sizes.max(initial=0) + _MARGIN / 2) / _STEP)
        total = _STEP * sum(numpy.exp(u - numpy.logaddexp(u, logs) @ powers) for u in _STEP * nodes)
    return numpy.where((arguments == 0) @ numpy.array(powers) >= 1, math.inf, total)[()]


def _by_argument(k: int, powers: Sequence[float], *arguments: Operand) -> AnyArray:
    raised = tuple(power + (i == k) for i, power in enumerate(powers))
    return -powers[k] * _INTEGRAL(*arguments, powers=raised)


def _integral_rule(k: int) -> Rule:
    return lambda g, x, y, z, w, *, powers: chain(g, _by_argument(k, powers, x, y, z, w))


_INTEGRAL: Primitive = Primitive("carlson", POINTWISE, _integral, *map(_integral_rule, range(4)))

_THIRD_KIND = (0.5, 0.5, 0.5, 1.0)


def _rd_rule(k: int) -> Rule:
    return lambda g, x, y, z: chain(g, 1.5 * _by_argument(k, (0.5, 0.5, 1.5, 0.0), x, y, z, 1.0))


def _rj_rule(k: int) -> Rule:
    return lambda g, x, y, z, w: chain(g, 1.5 * _by_argument(k, _THIRD_KIND, x, y, z, w))


def _rg_slope(x: AnyArray, y: AnyArray, z: AnyArray) -> AnyArray:
    return (3 * elliprf(x, y, z) - chain(z, elliprd(x, y, z))) / 12


define(
    elliprf,
    lambda g, x, y, z: chain(g, elliprd(y, z, x) / -6),
    lambda g, x, y, z: chain(g, elliprd(z, x, y) / -6),
    lambda g, x, y, z: chain(g, elliprd(x, y, z) / -6),
)
define(
    special.elliprg,
    lambda g, x, y, z: chain(g, _rg_slope(y, z, x)),
    lambda g, x, y, z: chain(g, _rg_slope(z, x, y)),
    lambda g, x, y, z: chain(g, _rg_slope(x, y, z)),
)
define(
    special.elliprc, lambda g, x, y: chain(g, elliprd(y, y, x) / -6), lambda g, x, y: chain(g, elliprd(x, y, y) / -3)
)
define(elliprd, *map(_rd_rule, range(3)))
define(special.elliprj, *map(_rj_rule, range(4)))


def _by_parameter(phi: AnyArray, m: AnyArray, first_kind: bool) -> AnyArray:
    """Differentiate an incomplete integral by `m`. Each half turn of the amplitude adds two complete ones."""
    turns = numpy.rint(phi / math.pi)
    s, c = sin(phi - math.pi * turns), cos(phi)
    order = 1 if first_kind else -1
    part, whole = elliprd(c * c, *(1.0, 1 - m * s * s)[::order]), elliprd(0.0, *(1.0, 1 - m)[::order])
    return order * (s**3 * part + chain(2 * turns, whole)) / 6


def _by_amplitude(g: Cotangents, out: Results) -> AnyArray:
    """Return the cotangent of the amplitude that those of `sn`, `cn` and the amplitude itself add up to."""
    return sum(chain(part, slope) for part, slope in zip(g, (out[1], -out[0], 0, 1), strict=True) if part is not None)  # type: ignore[return-value]


def _ellipj_by_argument(g: Cotangents, out: Results, y: Operand) -> AnyArray:
    total = chain(_by_amplitude(g, out), out[2])
    return total if g[2] is None else total - chain(g[2], y * out[0] * out[1])


def _ellipj_by_parameter(g: Cotangents, out: Results, y: AnyArray) -> AnyArray:
    total = -chain(_ellipj_by_argument(g, out, y), _by_parameter(out[3], y, True))
    return total if g[2] is None else total - chain(g[2], out[0] * out[0] / (2 * out[2]))


define(special.ellipk, lambda g, x: chain(g, elliprd(0.0, 1.0, 1 - x) / 6))
define(special.ellipkm1, lambda g, x: chain(g, elliprd(0.0, 1.0, x) / -6))
define(special.ellipe, lambda g, x: chain(g, elliprd(0.0, 1 - x, 1.0) / -6))
define(
    special.ellipkinc,
    lambda g, x, y: chain_over(g, sqrt(1 - y * sin(x) ** 2)),
    lambda g, x, y: chain(g, _by_parameter(x, y, True)),
)
define(
    special.ellipeinc,
    lambda g, x, y: chain(g, sqrt(1 - y * sin(x) ** 2)),
    lambda g, x, y: chain(g, _by_parameter(x, y, False)),
)
pointwise(special.ellipj, _ellipj_by_argument, _ellipj_by_parameter)

_LAMBERTW = Primitive(
    "lambertw",
    POINTWISE,
    lambda z, k, tol: special.lambertw(z, k, tol),
    lambda g, out: chain_over(chain(g, numpy.exp(-out)), 1 + out),
    None,
    None,
)


@composite(special.lambertw, verify=False)
def _lambertw(z: ArrayLike, k: ArrayLike = 0, tol: ArrayLike = 1e-8) -> AnyArray:
    return _LAMBERTW.apply(*map(convert.operand, (z, k, tol)))
