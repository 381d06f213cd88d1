"""Places where an integrand is singular, and that move with what is tracked, as the turning points of an orbit do.

The derivative of the integrand has no integral there. So the nodes beside such a place move with it.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from minipy.array.types import Operand
from minipy.autodiff import tape
from minipy.scipy._integration.callbacks import Callback, values_of
from minipy.scipy._integration.refining import refused, steepness

_CROWDED = 5e-4  # of the range: SciPy comes this near to a place only after halving an interval three times
_PROBE = 1e-6
_ROUGH = 1e-4  # a relative change between the last two rules that is put up with

_legendre = functools.cache(numpy.polynomial.legendre.leggauss)


def _moves(integrand: Callback, place: float, step: float) -> bool:
    """Tell whether the integrand's derivative grows faster towards a place than the integrand does."""
    points = place + step, place + step / 16
    with numpy.errstate(all="ignore"):
        far, near = (numpy.abs(integrand.values(x)).max() for x in points)
        slopes = [steepness(functools.partial(integrand, x)) for x in points]
        return bool(slopes[1] > 3 * slopes[0] * max(1, near / far))


def moving_singularities(
    integrand: Callback, places: Sequence[Operand], samples: Sequence[float], span: float
) -> dict[float, Operand]:
    """Return those of some limits and break points that are such places, by their values."""
    found: dict[float, Operand] = {}
    for place in filter(tape.is_tracked, places):
        if math.isfinite(x := float(values_of(place))):
            gaps = numpy.subtract(samples, x)
            sides = set(numpy.sign(gaps[abs(gaps) < _CROWDED * span]).tolist()) - {0}
            if any(_moves(integrand, x, side * _PROBE * span) for side in sides):
                found[x] = place
    return found


def beside(name: str, integrand: Callback, low: float, high: float, moving: Mapping[float, Operand]) -> Any:
    """Return the integral over a panel with one moving end. Squaring the nodes makes a square root smooth.

    The derivatives by the end and by the integrand are finite only together, so the value alone judges the rule.
    """
    end, other, sign = (moving[low], high, 1) if low in moving else (moving[high], low, -1)

    def total(function: Any, end: Any, count: int) -> Any:
        x, weights = _legendre(count)
        pairs = zip(((1 + x) / 2).tolist(), weights.tolist(), strict=True)
        width = other - end
        return sign * width * sum(s * w * function(end + width * (s * s)) for s, w in pairs)

    old = total(integrand.values, values_of(end), 10)
    for count in (16, 32, 64):
        new = total(integrand.values, values_of(end), count)
        change, old = numpy.abs(new - old).max() / numpy.abs(new).max(), new
        if change <= 1e-8:
            break
    found = total(integrand, end, count)
    reason = f"The derivative of {name} does not converge at a singularity that moves. Change the variable to remove it"
    return found if change <= _ROUGH else refused(found, [found], reason)
