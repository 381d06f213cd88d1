"""Where a callback changes branch, and how the zero of a function moves with what is tracked."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.types import Operand
from minipy.autodiff import tape
from minipy.scipy._integration.callbacks import pinned, values_of

_HALVINGS = 52
_MOST_BETWEEN_POINTS = 64


class Switch(NamedTuple):
    """Margin number `index` changes sign between two places that differ by rounding."""

    before: float
    after: float
    index: int
    reach: float  # a distance over which the margin is smooth


def _first_difference(a: numpy.ndarray, b: numpy.ndarray) -> int | None:
    """Margins after the first that changes sign may belong to other code."""
    size = min(len(a), len(b))
    differs = numpy.flatnonzero(a[:size] != b[:size])
    return int(differs[0]) if len(differs) else None


def find_switches(margins: Callable[[float], Operand], points: Sequence[float]) -> list[Switch]:
    """Return the changes of sign that show between successive points."""

    def signs(x: float) -> numpy.ndarray:
        return numpy.sign(numpy.nan_to_num(values_of(margins(x))))

    found: list[Switch] = []
    with numpy.errstate(all="ignore"):
        patterns = [signs(x) for x in points]
        for k in range(len(points) - 1):
            start, left = points[k], patterns[k]
            # A solver crowds its points at a jump, so their distance says little of the function's scale.
            reach = max(abs(points[k + 1] - start), min(abs(start), abs(points[-1] - points[0])) / 10)
            for _ in range(_MOST_BETWEEN_POINTS):
                if _first_difference(left, patterns[k + 1]) is None:
                    break
                end, right = points[k + 1], patterns[k + 1]
                for _ in range(_HALVINGS):
                    if (middle := (start + end) / 2) in (start, end):
                        break
                    if _first_difference(left, here := signs(middle)) is None:
                        start = middle
                    else:
                        end, right = middle, here
                index = _first_difference(left, right) or 0
                if found and found[-1].index == index and abs(start - found[-1].after) <= 1e-12 * reach:
                    start = found.pop().before  # into exactly zero, and out of it
                found.append(Switch(start, end, index, reach))
                start, left = end, right
    return found


def shift_of_zero(function: Callable[[Operand], Operand], values: Callable[[float], float], reach: float) -> Any:
    """Return zero, with the derivatives of the place where `function`, which vanishes at zero, does so.

    `values` is the same function to first order, for its slope. Each step of Newton's gives one more order.
    """
    if not tape.is_tracked(residual := function(0.0)):
        return 0.0
    step = 1e-5 * reach
    slope = numpy.real(values(step) - values(-step)) / (2 * step)
    with numpy.errstate(all="ignore"):
        shift = pinned(-residual.real / slope, 0.0)
        for _ in range(tape.depth() - 1):
            shift = pinned(shift - function(shift).real / slope, 0.0)
    return shift
