"""An integral as a sum over nodes, which the tapes see. The nodes are dense where SciPy's were."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

import minipy.numpy as np
from minipy.array.types import Operand
from minipy.autodiff import tape
from minipy.scipy._integration.callbacks import Callback, values_of
from minipy.scipy._integration.refining import refined
from minipy.scipy._integration.switches import Switch, find_switches, matters, shift_of_switch, shift_of_zero

_SAMPLES_A_PANEL = 42  # of SciPy's, which halves an interval with so many
_LAST_ABSCISSA = 5.0  # of the tanh-sinh rule, at which nodes are within 1e-100 of the ends

Rule = tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray]
"""The distances of the nodes from each end of the unit interval, and their weights."""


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


def _nodes(edges: Sequence[float], rule: Rule) -> Iterator[tuple[float, float]]:
    left, right, weights = rule
    for low, high in itertools.pairwise(edges):
        if math.isinf(low) or math.isinf(high):
            end, sign = (low, 1) if math.isinf(high) else (high, -1)
            scale = max(abs(end), 1.0)
            x, w = end + sign * scale * left / right, scale * weights / right**2
        else:
            x = numpy.where(left < 0.5, low + (high - low) * left, high - (high - low) * right)
            w = (high - low) * weights
        inside = (low < x) & (x < high)
        yield from zip(x[inside].tolist(), w[inside].tolist(), strict=True)


def _sum(integrand: Callback, edges: Sequence[float], sampled: tuple[float, float], rule: Rule) -> Any:
    nodes = list(_nodes(edges, rule))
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
    points: Sequence[float],
    tolerances: tuple[float, float],
) -> Any:
    """Return about the integral, with its derivatives. SciPy has evaluated the integrand at `samples`."""
    a, b = map(float, values_of(list(limits)))
    total: Any = 0.0
    for limit, end, sign in zip(limits, (a, b), (-1, 1), strict=True):
        if math.isfinite(end):
            total = total + sign * _sliver(integrand, end, limit - end)
    low, high, sign = min(a, b), max(a, b), 1 if a < b else -1
    inside = sorted({float(x) for x in samples if low < x < high})
    if not (inside and integrand.met_tracked):
        return total
    edges = {low, high, *(x for x in points if low < x < high), *inside[_SAMPLES_A_PANEL:-21:_SAMPLES_A_PANEL]}
    if math.isinf(low) or math.isinf(high):
        edges |= {*inside[:: _SAMPLES_A_PANEL // 2], inside[-1]}
    if integrand.may_branch and len(integrand.margin_values(inside[0])):
        for switch in find_switches(integrand.margin_values, inside):
            edges.add(switch.before)
            if matters(integrand.values(switch.before), integrand.values(switch.after)):
                shift = shift_of_switch(switch, functools.partial(_shift, integrand, switch))
                total = total + sign * (
                    _sliver(integrand, switch.before, shift) - _sliver(integrand, switch.after, shift)
                )
    sums = (functools.partial(_sum, integrand, sorted(edges), (inside[0], inside[-1]), rule) for rule in _rules())
    return total + sign * refined(name, sums, *tolerances)
