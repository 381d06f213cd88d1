"""Explicit steps of a differential equation, taken again along SciPy's solution so that the tapes see them."""

from typing import Any, NamedTuple

import numpy
import scipy.integrate
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

import minipy.numpy as np
from minipy.array.types import AnyArray, Function, Operand
from minipy.scipy._integration.callbacks import Callback, readable, stop_gradient


class Tableau(NamedTuple):
    """The coefficients of a Runge-Kutta method."""

    stages: numpy.ndarray
    weights: numpy.ndarray
    nodes: numpy.ndarray


def tableau_of(method: object) -> Tableau:
    """Return an explicit method of at least the order of one of SciPy's."""
    solver = scipy.integrate.DOP853 if method in ("DOP853", scipy.integrate.DOP853) else scipy.integrate.RK45
    count = solver.n_stages
    return Tableau(numpy.pad(solver.A, ((0, 0), (0, count - solver.A.shape[1]))), solver.B, solver.C)


@readable
def explicit_step(rate: Function, tableau: Tableau, t: Operand, y: AnyArray, h: Operand) -> Any:
    """Return the state a time `h` later."""
    stages, weights, nodes = tableau
    slopes = np.zeros((len(weights), y.size), y.dtype)
    for s in range(len(weights)):
        slopes[s] = rate(t + nodes[s] * h, y + h * (stages[s] @ slopes))
    return y + h * (weights @ slopes)


@readable
def march(
    rate: Function, tableau: Tableau, y: AnyArray, times: AnyArray, known: AnyArray, states: AnyArray, count: int
) -> Any:
    """Return the states after each of `count` steps, and then zeros. Those that are `known` have SciPy's values."""
    path = np.zeros(states.shape, y.dtype)
    for i in range(count):
        y = explicit_step(rate, tableau, times[i], y, times[i + 1] - times[i])
        if known[i]:
            y = y - stop_gradient(y) + states[i]
        path[i] = y
    return path


def blank_march(y: numpy.ndarray) -> tuple[Any, ...]:
    """Return arguments for `march`, after its tableau. Compiled, it takes so many steps at a time."""
    room = min(max(2**14 // max(y.size, 1), 8), 512)
    return y, numpy.zeros(room + 1), numpy.zeros(room, bool), numpy.zeros((room, y.size), y.dtype), 0


def explicit_path(marching: Callback, y: AnyArray, times: AnyArray, known: numpy.ndarray, states: numpy.ndarray) -> Any:
    """Return the states at `times[1:]`."""
    room, parts = len(blank_march(states[0])[2]), []
    for start in range(0, len(known), room):
        count = min(room, len(known) - start)
        picks = numpy.minimum(numpy.arange(start, start + room + 1), len(known))
        ends = picks[1:] - 1
        parts.append(marching(y, times[picks], known[ends], states[ends], count)[:count])
        y = parts[-1][-1]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
