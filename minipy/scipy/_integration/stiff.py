"""The derivatives of a stiff solution: SciPy's values are taken as the stages of Radau steps.

All stages are known, so the rate is evaluated at many at once. Only a linear solve goes from step to step.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy
import scipy.sparse
import scipy.sparse.linalg

import minipy.numpy as np
from minipy.array.types import AnyArray, Function
from minipy.autodiff import tape
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.scipy._integration.callbacks import Callback, readable, values_of

_NODES = numpy.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0])
_POWERS = numpy.arange(3)
_STAGES = (_NODES[:, None] ** (_POWERS + 1) / (_POWERS + 1)) @ numpy.linalg.inv(_NODES[:, None] ** _POWERS)

_SPARSE_FROM = 16  # states
_ENTRIES_AT_ONCE = 2**19  # of the Jacobians, were they dense
_KEPT_ENTRIES = 2**22  # of the factors of one solution. Beyond it, they are made anew for each use
_MOST_PATTERNS = 4  # after which the Jacobian counts as dense


@readable
def sample(rate: Function, times: AnyArray, states: AnyArray, count: int) -> Any:
    """Return the rate at the first `count` of some points, and then zeros."""
    slopes = np.zeros(states.shape, states.dtype)
    for i in range(count):
        slopes[i] = rate(times[i], states[i])
    return slopes


def blank_sample(y: numpy.ndarray) -> tuple[Any, ...]:
    """Return arguments for `sample`, after its rate. Compiled, it takes so many points at a time."""
    room = min(max(2**15 // max(y.size, 1), 8), 1024)
    return numpy.zeros(room), numpy.zeros((room, y.size), y.dtype), 0


def _slopes(sampling: Function, times: AnyArray, states: AnyArray) -> Any:
    room, parts = len(blank_sample(numpy.zeros(states.shape[1]))[0]), []
    for start in range(0, len(times), room):
        count = min(room, len(times) - start)
        picks = numpy.minimum(numpy.arange(start, start + room), len(times) - 1)
        parts.append(sampling(times[picks], states[picks], count)[:count])
    return numpy.concatenate(parts)


def _colours(pattern: scipy.sparse.csc_array) -> numpy.ndarray:
    """Number the columns so that those with one number share no row."""
    colours, used = numpy.zeros(pattern.shape[1], int), numpy.zeros(pattern.shape, bool)
    for column in range(pattern.shape[1]):
        rows = pattern.indices[pattern.indptr[column] : pattern.indptr[column + 1]]
        colours[column] = colour = used[rows, : colours.max() + 2].any(axis=0).argmin()
        used[rows, colour] = True
    return colours


class Jacobians:
    """Central differences of the rate. Columns that share no row take one difference, and a probe checks that."""

    def __init__(self, sampling: Function, states: numpy.ndarray) -> None:
        sizes = numpy.abs(states).max(axis=0)
        self._sampling, self._least = sampling, numpy.where(sizes > 0, 1e-3 * sizes, 1e-3)
        self.size, self.room, self._patterns = len(sizes), _KEPT_ENTRIES, 0
        self._use(numpy.eye(self.size, dtype=bool) | (self.size < _SPARSE_FROM))

    def _use(self, mask: numpy.ndarray) -> None:
        self._mask, (self.rows, self.columns) = mask, numpy.nonzero(mask)
        self._colours = numpy.arange(self.size) if mask.all() else _colours(scipy.sparse.csc_array(mask))

    def _changes(self, times: numpy.ndarray, states: numpy.ndarray, steps: numpy.ndarray) -> numpy.ndarray:
        """Return how the rate changes with each of several steps from each point."""
        both = states[:, None, None] + numpy.stack([steps, -steps], axis=1)
        found = _slopes(self._sampling, times.repeat(2 * steps.shape[1]), both.reshape(-1, self.size))
        return numpy.subtract(*found.reshape(both.shape).swapaxes(0, 1)) / 2

    def at(self, times: numpy.ndarray, states: numpy.ndarray) -> numpy.ndarray:
        """Return for each point the derivative of the rate by the state, at `rows` and `columns`."""
        steps = 6e-6 * numpy.maximum(numpy.abs(states), self._least)
        probe = steps * (1.5 + numpy.sin(numpy.arange(self.size) ** 2.0))
        while True:
            groups = self._colours == numpy.arange(self._colours.max() + 1)[:, None]
            changes = self._changes(times, states, steps[:, None] * groups)
            entries = changes[:, self._colours[self.columns], self.rows] / steps[:, self.columns]
            if self._mask.all():
                return entries
            terms, starts = entries * probe[:, self.columns], numpy.searchsorted(self.rows, numpy.arange(self.size))
            missed = abs(self._changes(times, states, probe[:, None])[:, 0] - numpy.add.reduceat(terms, starts, 1))
            wrong = numpy.flatnonzero((missed > 1e-5 * numpy.add.reduceat(abs(terms), starts, 1)).any(axis=1))
            some = wrong[numpy.unique([0, len(wrong) // 2, len(wrong) - 1])] if len(wrong) else wrong
            mask = self._mask.copy()
            for k in some:
                mask |= self._changes(times[k : k + 1], states[k : k + 1], numpy.diag(steps[k])[None])[0].T != 0
            if numpy.array_equal(mask, self._mask):
                return entries
            self._patterns += 1
            self._use(mask | (self._patterns > _MOST_PATTERNS))


class _StageEquations:
    """The derivative of the equations of some steps by their stages. A step starts from the last stage before it."""

    def __init__(self, h: numpy.ndarray, jacobians: Jacobians, entries: numpy.ndarray) -> None:
        self._h, self._jacobians, self._entries = h, jacobians, entries.reshape(len(h), 1, 3, -1)
        self._places = jacobians.rows, jacobians.columns
        self._kept: dict[int, Any] = {}

    def _inverses(self) -> numpy.ndarray:
        n = self._jacobians.size
        blocks = self._h[:, None, None, None] * _STAGES[:, :, None] * self._entries
        matrices = blocks.reshape(-1, 3, 3, n, n).swapaxes(2, 3).reshape(-1, 3 * n, 3 * n)
        return numpy.linalg.inv(numpy.identity(3 * n) - matrices)

    @functools.cached_property
    def _layout(self) -> tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray, numpy.ndarray]:
        """The order of a step's entries by columns, their rows, where each column starts, and the diagonal."""
        starts = self._jacobians.size * numpy.arange(3)[:, None]
        rows, columns = numpy.broadcast_arrays(starts[:, None] + self._places[0], starts + self._places[1])
        order = numpy.lexsort((rows.ravel(), columns.ravel()))
        rows, columns = rows.ravel()[order], columns.ravel()[order]
        return order, rows, numpy.searchsorted(columns, numpy.arange(columns[-1] + 2)), rows == columns

    def _factors(self, step: int) -> Any:
        if (found := self._kept.get(step)) is None:
            order, rows, starts, diagonal = self._layout
            values = diagonal - (self._h[step] * _STAGES[:, :, None] * self._entries[step]).ravel()[order]
            found = scipy.sparse.linalg.splu(scipy.sparse.csc_array((values, rows, starts)))
            if self._jacobians.room > 0:
                self._kept[step] = found
                self._jacobians.room -= 4 * found.nnz  # SuperLU holds more than its entries
        return found

    def solve(self, right: numpy.ndarray, transposed: bool) -> numpy.ndarray:
        found = numpy.array(right, numpy.result_type(right, self._entries))
        inverses = self._inverses() if self._jacobians.size < _SPARSE_FROM else None
        carried: Any = 0.0
        for step in range(len(found))[:: -1 if transposed else 1]:
            stages = found[step]
            stages[-1 if transposed else ...] += carried
            if inverses is None:
                stages.flat = self._factors(step).solve(stages.ravel(), "T" if transposed else "N")
            else:
                stages.flat = stages.ravel() @ inverses[step] if transposed else inverses[step] @ stages.ravel()
            carried = stages.sum(axis=0) if transposed else stages[-1]
        return found


_CORRECTION: Primitive = Primitive(
    "stage correction",
    OPAQUE,
    lambda residual, *, equations, transposed: equations.solve(residual, transposed),
    lambda g, *, equations, transposed: _CORRECTION(g, equations=equations, transposed=not transposed),
)

_CORRECTED = Primitive(
    "corrected stages",
    OPAQUE,
    lambda stages, residual, *, equations: stages,
    lambda g, *, equations: g,
    lambda g, *, equations: _CORRECTION(g, equations=equations, transposed=True),
)
"""A step of Newton's method, whose length is taken to be zero."""


def implicit_path(
    sampling: Callback, jacobians: Jacobians, dense: Callable[..., Any], y: AnyArray, times: AnyArray
) -> Any:
    """Return the states at `times[1:]`."""
    path, count = [], max(_ENTRIES_AT_ONCE // (3 * y.size**2), 16)
    for start in range(0, len(times) - 1, count):
        span = times[start : start + count + 1]
        h = span[1:] - span[:-1]
        moments = (span[:-1, None] + h[:, None] * _NODES).reshape(-1)
        known = dense(values_of(moments)).T
        stages, equations = np.array(known.reshape(len(h), 3, -1)), None
        # Each round gives one more order, and the last removes the error of the differences.
        for _ in range(tape.depth() + 1):
            slopes = _slopes(sampling, moments, stages.reshape(known.shape)).reshape(stages.shape)
            if equations is None:  # only now, lest a callback keep a value from a call that no tape saw
                entries = tape.unseen_by(tape.open_recorders(), jacobians.at, values_of(moments), known)
                equations = _StageEquations(values_of(h), jacobians, entries)
            starts = np.concatenate([np.reshape(y, (1, -1)), stages[:-1, -1]])
            residual = starts[:, None] + h[:, None, None] * np.einsum("ij,sjn->sin", _STAGES, slopes) - stages
            stages = _CORRECTED.apply(stages, residual, equations=equations)
        path.append(stages[:, -1])
        y = stages[-1, -1]
    return np.concatenate(path)
