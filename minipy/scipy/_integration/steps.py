"""Steps of a differential equation, taken again along SciPy's solution so that the tapes see them."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
import scipy.integrate
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

import minipy.numpy as np
from minipy.array.types import AnyArray, Function, Operand
from minipy.autodiff import tape
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.scipy._integration.callbacks import Callback, pinned, readable, stop_gradient, values_of

_SPARSE_FROM = 40  # states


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


def _collocation(nodes: numpy.ndarray) -> Tableau:
    powers = numpy.arange(len(nodes))
    stages = (nodes[:, None] ** (powers + 1) / (powers + 1)) @ numpy.linalg.inv(nodes[:, None] ** powers)
    return Tableau(stages, stages[-1], nodes)


_RADAU = _collocation(numpy.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0]))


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


class _StageEquations:
    """The derivative of the equations of one implicit step by its stages."""

    def __init__(self, h: float, jacobians: list[Any]) -> None:
        self._h, self._jacobians = h, jacobians

    def solve(self, residual: numpy.ndarray, transposed: bool) -> numpy.ndarray:
        # Factors are made anew, since those of every step would fill the memory.
        blocks = [[self._h * a * j for a, j in zip(row, self._jacobians, strict=True)] for row in _RADAU.stages]
        if scipy.sparse.issparse(blocks[0][0]):
            matrix = scipy.sparse.identity(residual.size) - scipy.sparse.bmat(blocks)
            found = scipy.sparse.linalg.spsolve((matrix.T if transposed else matrix).tocsc(), residual.ravel())
        else:
            matrix = numpy.identity(residual.size) - numpy.vstack([numpy.hstack(row) for row in blocks])
            found = numpy.linalg.solve(matrix.T if transposed else matrix, residual.ravel())
        return found.reshape(residual.shape)


CORRECTION: Primitive = Primitive(
    "stage correction",
    OPAQUE,
    lambda residual, *, equations, transposed: equations.solve(residual, transposed),
    lambda g, *, equations, transposed: CORRECTION(g, equations=equations, transposed=not transposed),
)


class Jacobians:
    """Central differences of the rate. A matrix serves again while it holds, as in a linear problem."""

    def __init__(self, rate: Function, states: numpy.ndarray) -> None:
        sizes = numpy.abs(states).max(axis=0)
        self._rate, self._least = rate, numpy.where(sizes > 0, 1e-3 * sizes, 1e-3)
        self._last: Any = None

    def at(self, t: float, y: numpy.ndarray) -> Any:
        """Return the derivative of the rate by the state."""
        steps = 6e-6 * numpy.maximum(numpy.abs(y), self._least)

        def change(step: numpy.ndarray) -> numpy.ndarray:
            return (self._rate(t, y + step) - self._rate(t, y - step)) / 2

        if self._last is not None and y.size > 3:
            probe = steps * (1.5 + numpy.sin(numpy.arange(y.size) ** 2.0))
            if (numpy.abs(change(probe) - self._last @ probe) <= 1e-9 * (abs(self._last) @ probe)).all():
                return self._last
        matrix = numpy.array([change(step) for step in numpy.diag(steps)]).T / steps
        self._last = scipy.sparse.csr_array(matrix) if y.size >= _SPARSE_FROM else matrix
        return self._last


def implicit_path(rate: Callback, jacobians: Jacobians, dense: Callable[..., Any], y: AnyArray, times: AnyArray) -> Any:
    """Return the states at `times[1:]`. The stages are SciPy's values, differentiated as those of a Radau step."""
    path, plain = [], values_of(times)
    for i, (start, end) in enumerate(itertools.pairwise(plain)):
        t, h = times[i], times[i + 1] - times[i]
        moments = start + (end - start) * _RADAU.nodes
        stages = known = dense(moments).T
        equations = _StageEquations(end - start, list(map(jacobians.at, moments, known)))
        # Each round gives one more order, and the last removes the error of the differences.
        for _ in range(tape.depth() + 1):
            slopes = np.array([rate(t + c * h, stages[s]) for s, c in enumerate(_RADAU.nodes)])
            residual = y + h * (_RADAU.stages @ slopes) - stages
            stages = pinned(stages + CORRECTION.apply(residual, equations=equations, transposed=False), known)
        path.append(y := stages[-1])
    return np.array(path)
