"""An integral as a sum over nodes, which the tapes see. The nodes are dense where SciPy's were."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

import minipy.numpy as np
from minipy.array.types import AnyArray, Operand
from minipy.autodiff import tape
from minipy.scipy._integration.callbacks import Callback, values_of
from minipy.scipy._integration.refining import refined
from minipy.scipy._integration.singular import beside, moving_singularities
from minipy.scipy._integration.switches import Switch, find_switches, matters, shift_of_switch, shift_of_zero

_SAMPLES_A_PANEL = 42  # of SciPy's, which halves an interval with so many
_LAST_ABSCISSA = 5.0  # of the tanh-sinh rule, at which nodes are within 1e-100 of the ends

Rule = tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray]
"""The distances of the nodes from each end of the unit interval, and their weights."""
Panel = tuple[float, float]


@functools.cache
def _gauss(count: int) -> Rule:
    x, weights = numpy.polynomial.legendre.leggauss(count)
    return (1 + x) / 2, (1 - x) / 2, weights / 2


def _tanh_sinh(step: float) -> Rule:
    """Return a rule that bears a singularity at either end."""
    s = numpy.arange(-_LAST_ABSCISSA, _LAST_ABSCISSA + step / 2, step)
    left, right = (1 / (1 + numpy.exp(sign * numpy.pi * numpy.sinh(s))) for sign in (-1, 1))
    return left, right, step * numpy.pi * numpy.cosh(s) * left * right


def _rules() -> Iterator[Rule]:
    yield from map(_gauss, (10, 15, 31))
    yield from (_tanh_sinh(0.5**level) for level in range(3, 8))


def _nodes(panels: Sequence[Panel], rule: Rule) -> Iterator[tuple[float, float]]:
    left, right, weights = rule
    for low, high in panels:
        if math.isinf(low) or math.isinf(high):
            end, sign = (low, 1) if math.isinf(high) else (high, -1)
            scale = max(abs(end), 1.0)
            x, w = end + sign * scale * left / right, scale * weights / right**2
        else:
            x = numpy.where(left < 0.5, low + (high - low) * left, high - (high - low) * right)
            w = (high - low) * weights
        inside = (low < x) & (x < high)
        yield from zip(x[inside].tolist(), w[inside].tolist(), strict=True)


def _sum(integrand: Callback, panels: Sequence[Panel], sampled: tuple[float, float], rule: Rule) -> Any:
    nodes = list(_nodes(panels, rule))
    points, all_weights = numpy.array(nodes).reshape(-1, 2).T
    if nodes and (found := integrand.at_each(points)) is not None and numpy.isfinite(values_of(found)).all():
        return all_weights @ found
    terms, weights = [], []
    for x, weight in nodes:
        # Nearer to the ends than SciPy went, a formula may overflow although the integrand is negligible.
        is_new = not sampled[0] <= x <= sampled[1]
        try:
            term = integrand(x)
        except ArithmeticError:
            if is_new:
                continue
            raise
        if not is_new or numpy.isfinite(values_of(term)).all():
            terms.append(term)
            weights.append(weight)
    return np.tensordot(numpy.array(weights), np.array(terms), 1) if terms else np.array(0.0)


def _sliver(integrand: Callback, x: float, width: Operand) -> Any:
    """Return the integral from `x` over a width whose value is zero."""
    if not tape.is_tracked(width):
        return 0.0
    if tape.depth() == 1:
        return width * integrand.values(x)
    nodes, _, weights = _gauss(tape.depth() // 2 + 1)
    return width * sum(w * integrand(x + node * width) for node, w in zip(nodes, weights, strict=True))


def _shift(integrand: Callback, switch: Switch, index: int) -> Any:
    def margin(shift: Operand) -> Any:
        return integrand.margins(switch.before + shift)[index]

    return shift_of_zero(margin, lambda shift: values_of(margin(shift)), switch.reach)


def followed(
    name: str,
    integrand: Callback,
    limits: Sequence[Operand],
    samples: Sequence[float],
    points: Sequence[Operand],
    tolerances: tuple[float, float],
    value: AnyArray,
) -> Any:
    """Return about the integral, with its derivatives. SciPy has found `value` from the integrand at `samples`."""
    a, b = map(float, values_of(list(limits)))
    low, high, sign = min(a, b), max(a, b), 1 if a < b else -1
    inside = sorted({float(x) for x in samples if low < x < high})
    follows = bool(inside) and integrand.met_tracked
    span = high - low if math.isfinite(high - low) else max([1.0, *(abs(x) for x in (a, b) if math.isfinite(x))])
    points = [x for x in points if low < values_of(x) < high]
    moving = moving_singularities(integrand, [*limits, *points], inside, span) if follows else {}
    total: Any = 0.0
    for limit, end, side in zip(limits, (a, b), (-1, 1), strict=True):
        if math.isfinite(end) and end not in moving:
            total = total + side * _sliver(integrand, end, limit - end)
    if not follows:
        return total
    edges = {low, high, *map(float, values_of(points))}
    if integrand.may_branch and len(integrand.margin_values(inside[0])):
        for switch in find_switches(integrand.margin_values, inside):
            if any(abs(switch.before - x) <= 1e-9 * span for x in moving):
                continue
            edges.add(switch.before)
            if matters(integrand.values, switch):
                shift = shift_of_switch(switch, functools.partial(_shift, integrand, switch))
                total = total + sign * (
                    _sliver(integrand, switch.before, shift) - _sliver(integrand, switch.after, shift)
                )
    crowded = inside[_SAMPLES_A_PANEL:-21:_SAMPLES_A_PANEL]
    if math.isinf(low) or math.isinf(high):
        crowded += [*inside[:: _SAMPLES_A_PANEL // 2], inside[-1]]
        # Far out, the samples thin so fast that one panel would hold the whole of a tail between its nodes.
        centre = next(filter(math.isfinite, (low, high, 0.0)))
        crowded += {(x > centre, int(math.log1p(abs(x - centre)))): x for x in inside}.values()
    # Rounding swamps the derivative very near to a singularity that moves, so the panels beside one are wide.
    reach = {x: min(span / 8, *(abs(x - edge) / 3 for edge in edges - {x})) for x in moving}
    edges |= {x for x in crowded if all(abs(x - place) > width for place, width in reach.items())}
    edges |= {x for place, width in reach.items() for x in (place - width, place + width) if low < x < high}
    panels = []
    for panel in itertools.pairwise(sorted(edges)):
        if moving.keys().isdisjoint(panel):
            panels.append(panel)
        else:
            total = total + sign * beside(name, integrand, *panel, moving)
    sums = (functools.partial(_sum, integrand, panels, (inside[0], inside[-1]), rule) for rule in _rules())
    return total + sign * refined(name, sums, *tolerances, None if moving else sign * value)
