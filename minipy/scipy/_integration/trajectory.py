"""The solution of a differential equation at chosen times, with derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

import minipy.numpy as np
from minipy.array.types import AnyArray, Operand
from minipy.autodiff import tape
from minipy.scipy._integration import steps, stiff
from minipy.scipy._integration.callbacks import Callback, pinned, values_of
from minipy.scipy._integration.refining import refined
from minipy.scipy._integration.switches import Switch, find_switches, matters, shift_of_switch, shift_of_zero

STEPPERS = 3
"""How many callbacks a trajectory takes: the rate, `steps.march` and `stiff.sample`."""

_MOST_STEPS = 4096  # to which a short mesh is refined
_MOST_PARTS = 8  # that each step of a long one is cut into


class Mesh(NamedTuple):
    """SciPy's accepted steps, the start included. `dense` returns its interpolant, which may cost a solve."""

    times: numpy.ndarray
    states: numpy.ndarray
    dense: Callable[[], Callable[..., Any]]
    stiff: bool
    rtol: float
    atol: float


class Trajectory:
    """One solution, from the state `y0` at the time `t0`."""

    def __init__(self, name: str, callbacks: Sequence[Callback], mesh: Mesh, t0: Operand, y0: AnyArray) -> None:
        self._name, self._mesh, self._t0, self._y0 = name, mesh, t0, y0
        self._rate, self._marching, self._sampling = callbacks[:STEPPERS]
        self._direction = -1.0 if mesh.times[-1] < mesh.times[0] else 1.0

    def states(self, times: AnyArray) -> Any:
        """Return a row for each of some times, in any order. Only the derivatives are to be used."""
        mesh, switches = self._mesh, self._switches()
        inner = mesh.times[1:-1]
        extra = numpy.array([switch.before for switch in switches] + [switch.after for switch in switches])
        points = numpy.concatenate([mesh.times[:1], inner, extra, values_of(times)])
        order = numpy.concatenate([[0], 1 + numpy.argsort(self._direction * points[1:], kind="stable")])
        places = numpy.argsort(order)
        wanted = places[len(points) - len(times) :]
        order = order[: wanted.max() + 1]
        if tape.is_tracked(self._t0) or tape.is_tracked(times):
            points = np.concatenate([np.reshape(self._t0, 1), inner, extra, times])
        cuts = {int(k): switch for k, switch in zip(places[1 + len(inner) :], switches, strict=False) if k < len(order)}
        cuts = {k: switch for k, switch in cuts.items() if self._matters(switch)}
        known = order <= len(inner)
        path = functools.partial(self._path, points[order], known, mesh.states[order * known], cuts, wanted)
        most = max(_MOST_PARTS, _MOST_STEPS // len(order))
        attempts = (functools.partial(path, 2**level) for level in range(most.bit_length()))
        return refined(self._name, attempts, mesh.rtol, mesh.atol)

    def _switches(self) -> list[Switch]:
        rate, mesh = self._rate, self._mesh
        if not rate.may_branch or not len(rate.margin_values(mesh.times[0], mesh.states[0])):
            return []
        known = dict(zip(mesh.times, mesh.states, strict=True))
        return find_switches(lambda t: rate.margin_values(t, known[t] if t in known else mesh.dense()(t)), mesh.times)

    def _path(
        self,
        times: AnyArray,
        known: numpy.ndarray,
        states: numpy.ndarray,
        cuts: dict[int, Switch],
        wanted: numpy.ndarray,
        parts: int,
    ) -> Any:
        """Return the states at `times[wanted]`, with each step cut into parts."""
        mesh, y, start, resume = self._mesh, self._y0, 0, None
        found = [np.reshape(y, (1, -1))]
        for end in sorted({*cuts, len(known) - 1}):
            span = times[start : end + 1]
            if resume is not None:
                span = np.concatenate([[resume], span[1:]]) if tape.is_tracked(span) else numpy.r_[resume, span[1:]]
            fine = span[:-1, None] + (span[1:] - span[:-1])[:, None] * (numpy.arange(parts) / parts)
            fine = numpy.concatenate([fine.reshape(-1), span[-1:]])
            if mesh.stiff:
                path = stiff.implicit_path(self._sampling, self._jacobians, mesh.dense(), y, fine)
            else:
                marks = (known[start + 1 : end + 1, None] & (numpy.arange(parts) == parts - 1)).ravel()
                path = steps.explicit_path(self._marching, y, fine, marks, states[start + 1 : end + 1].repeat(parts, 0))
            found.append(path[parts - 1 :: parts])
            if end in cuts:
                y, start, resume = self._across(cuts[end], path[-1]), end, cuts[end].after
        return np.concatenate(found)[wanted]

    @functools.cached_property
    def _jacobians(self) -> stiff.Jacobians:
        return stiff.Jacobians(self._sampling.values, self._mesh.states)

    def _nudged(self, t: Operand, y: AnyArray, shift: Operand) -> Any:
        """Return the state after a time whose value is zero."""
        if not tape.is_tracked(shift):
            return y
        if tape.depth() == 1:
            return y + shift * self._rate(values_of(t), values_of(y))
        return steps.explicit_step(self._rate, steps.tableau_of(None), t, y, shift)

    def _shift(self, function: Callable[..., Any], t: float, y: AnyArray, reach: float) -> Any:
        state = values_of(y)
        rate = self._rate.values(t, state)
        return shift_of_zero(
            lambda shift: function(t + shift, self._nudged(t, y, shift)),
            lambda shift: values_of(function(t + shift, state + shift * rate)),
            reach,
        )

    def crossing(self, function: Callable[..., Any], t: float, y: AnyArray, reach: float) -> tuple[Any, Any]:
        """Return the time and the state at which `function(t, y)` vanishes, as it does at the given ones."""
        shift = self._shift(function, t, y, reach)
        return t + shift, self._nudged(t, y, shift)

    def _across(self, switch: Switch, y: AnyArray) -> Any:
        """Follow the old branch to where the switch has moved, and the new one back."""
        dense, margins = self._mesh.dense(), self._rate.margins
        y, after = pinned(y, dense(switch.before)), dense(switch.after)
        shift = shift_of_switch(
            switch, lambda index: self._shift(lambda t, y: margins(t, y)[index], switch.before, y, switch.reach)
        )
        y = pinned(self._nudged(switch.before, y, shift), after)
        return pinned(self._nudged(switch.after + shift, y, -shift), after)

    def _matters(self, switch: Switch) -> bool:
        def rate(t: float) -> numpy.ndarray:
            t = float(numpy.clip(t, *sorted(self._mesh.times[[0, -1]])))  # a table may end there
            return self._rate.values(t, self._mesh.dense()(t))

        return switch.before != self._mesh.times[0] and matters(rate, switch)


NODES = (1 - numpy.cos(numpy.linspace(0, numpy.pi, 7))) / 2
"""Where in each step the states are taken that `interpolated` needs."""
_BASIS = numpy.linalg.inv(numpy.vander(2 * NODES - 1))


def interpolated(edges: Sequence[float] | numpy.ndarray, states: AnyArray, times: AnyArray) -> Any:
    """Return a row for each time, given the states at the `NODES` of each step."""
    edges = numpy.asarray(edges)
    direction = numpy.sign(edges[-1] - edges[0])
    step = values_of(np.searchsorted(direction * edges[1:-1], direction * times))  # where `quad` sees the pieces meet
    x = (2 * (times - edges[step]) / numpy.diff(edges)[step] - 1)[:, None]
    weights = _BASIS[0]
    for row in _BASIS[1:]:
        weights = weights * x + row
    return (weights[:, :, None] * states.reshape(len(edges) - 1, len(NODES), -1)[step]).sum(axis=1)
