"""Where a callback changes branch, and how the zero of a function moves with what is tracked."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.types import Operand
from minipy.autodiff import tape
from minipy.scipy._integration.callbacks import pinned, values_of
from minipy.scipy._integration.refining import move_alike, refused

_HALVINGS = 52
_MOST_BETWEEN_POINTS = 4096


class Switch(NamedTuple):
    """The margins at `indices` change sign between two places that differ by rounding."""

    before: float
    after: float
    indices: tuple[int, ...]
    reach: float  # a distance over which the margin is smooth


def _first_difference(a: numpy.ndarray, b: numpy.ndarray) -> int | None:
    """Margins after the first that changes sign may belong to other code."""
    size = min(len(a), len(b))
    differs = numpy.flatnonzero(numpy.sign(a[:size]) != numpy.sign(b[:size]))
    return int(differs[0]) if len(differs) else None


class _Point(NamedTuple):
    x: float
    margins: numpy.ndarray


def _narrowed(at: Callable[[float], _Point], left: _Point, right: _Point) -> tuple[_Point, _Point]:
    """Return the two sides of the first change. Most margins are nearly linear, so a secant saves most halvings."""
    grain = 2 * numpy.spacing(max(abs(left.x), abs(right.x)))
    for _ in range(_HALVINGS):
        k = _first_difference(left.margins, right.margins)
        guess = left.x + (right.x - left.x) * left.margins[k] / (left.margins[k] - right.margins[k])
        for x in (guess - grain, guess + grain, None):
            if abs(right.x - left.x) <= 3 * grain:
                return left, right
            x = (left.x + right.x) / 2 if x is None else x
            if min(left.x, right.x) < x < max(left.x, right.x):
                point = at(x)
                left, right = (
                    (point, right) if _first_difference(left.margins, point.margins) is None else (left, point)
                )
    return left, right


def _changed(left: _Point, right: _Point) -> tuple[int, ...]:
    """Return the first margin that changes sign, and those that pass through zero along with it."""
    a, b = (x.margins[: min(len(left.margins), len(right.margins))] for x in (left, right))
    ties = (numpy.sign(a) != numpy.sign(b)) & (numpy.abs(a - b) <= 1e-11 * (1 + abs(left.x)))
    return tuple(dict.fromkeys([_first_difference(a, b) or 0, *numpy.flatnonzero(ties).tolist()]))


def find_switches(margins: Callable[[float], numpy.ndarray], places: Sequence[float] | numpy.ndarray) -> list[Switch]:
    """Return the changes of sign that show between successive places."""

    def at(x: float) -> _Point:
        found = margins(x)
        return _Point(x, numpy.where(numpy.isnan(found), 0, found))

    found: list[Switch] = []
    with numpy.errstate(all="ignore"):
        for left, end in itertools.pairwise(map(at, places)):
            # A solver crowds its points at a jump, so their distance says little of the function's scale.
            reach = max(abs(end.x - left.x), min(abs(left.x), abs(places[-1] - places[0])) / 10)
            for _ in range(_MOST_BETWEEN_POINTS):
                if _first_difference(left.margins, end.margins) is None:
                    break
                before, left = _narrowed(at, left, end)
                start, indices = before.x, _changed(before, left)
                if found and abs(start - found[-1].after) <= 1e-12 * reach:  # as into exactly zero, and out of it
                    last = found.pop()
                    start, indices = last.before, tuple(dict.fromkeys(last.indices + indices))
                found.append(Switch(start, left.x, indices, reach))
    return found


def matters(values: Callable[[float], Any], switch: Switch) -> bool:
    """Tell whether a derivative has a term for the movement of a switch, given a callback's values at any place."""
    if tape.depth() > 1:
        return True
    old, new = values(switch.before), values(switch.after)
    change = numpy.abs(old - new)
    if not (differs := change > 1e-9 * numpy.abs(old)).any():
        return False
    # Over a far wider gap, a slope gives a far larger change and a jump the same, whatever the units.
    gap = 1e3 * (switch.after - switch.before)
    wider = numpy.abs(values(switch.before - gap) - values(switch.after + gap))
    return bool((differs & ~(change < wider / 2)).any())


def shift_of_switch(switch: Switch, shift_of_margin: Callable[[int], Operand]) -> Any:
    """Return zero, with the derivatives of the place of a switch."""
    shifts = [functools.partial(shift_of_margin, index) for index in switch.indices]
    if len(shifts) == 1 or move_alike(shifts):
        return shifts[0]()
    reason = f"A solver's callback takes two branches at once at {switch.before:g}, which has no derivative. Part them"
    return refused(numpy.zeros(()), [shift() for shift in shifts], reason)


def shift_of_zero(function: Callable[[Operand], Any], values: Callable[[float], float], reach: float) -> Any:
    """Return zero, with the derivatives of the place where `function`, which vanishes at zero, does so.

    `values` is the same function to first order, for its slope. Each step of Newton's gives one more order.
    """
    if not tape.is_tracked(residual := function(0.0)):
        return 0.0
    step = 1e-5 * reach
    ahead, behind = values(step), values(-step)
    if abs(values_of(residual) - (ahead + behind) / 2) > abs(ahead - behind):
        reason = "A solver's callback makes other comparisons on tracked values, so its switch cannot be followed"
        return refused(numpy.zeros(()), [residual], reason)
    slope = numpy.real(ahead - behind) / (2 * step)
    with numpy.errstate(all="ignore"):
        shift = pinned(-residual.real / slope, 0.0)
        for _ in range(tape.depth() - 1):
            shift = pinned(shift - function(shift).real / slope, 0.0)
    return shift
