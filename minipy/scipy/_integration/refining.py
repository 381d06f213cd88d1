"""Choosing steps or nodes that are fine enough for a derivative.

A solver controls the error of the value alone. At an equilibrium, or with an amplitude of zero, it takes strides over
which the derivative varies freely. So one sum of the derivatives is computed at each fineness, until it settles.
"""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, Operand
from minipy.array.values import fresh, host
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Node, node_at
from minipy.autodiff.primitive import hold
from minipy.errors import NoGradientFuncError, user_line
from minipy.scipy._integration.callbacks import values_of
from minipy.scipy._integration.sealing import on_host

_SLACK = 30  # the finer of two results is far better than their difference
_ROUGH = 1e-3  # a difference that is put up with where a kink or rounding slows the convergence
_CLOSE = 1e-6
_FINEST = 1e-8

Probe = dict[Node, numpy.ndarray]


def refused(result: AnyArray, sources: Sequence[object], reason: str) -> Any:
    """Return the values of `result`, such that a gradient that reaches them raises."""
    out, line = fresh(numpy.array(values_of(result))[()]), user_line()

    def refuse(g: AnyArray, wanted: Sequence[bool]) -> list[None]:
        if tape.is_tracked(g) or g.any():
            raise NoGradientFuncError(f"{reason} ({line}).")
        return [None] * len(wanted)

    tape.record(tape.Repeatable("refusal"), sources, out, refuse)
    return out


KEPT = "A solver's callback kept a result of {} from one of its calls, and that has no derivative"


def _probe(result: AnyArray, starts: dict[tape.Tape, int]) -> Probe:
    """Return the gradient of an arbitrary, fixed sum of `result` by all that the entries after `starts` read."""
    weights = 1.5 + numpy.sin(numpy.arange(result.size, dtype=float) ** 2).reshape(result.shape)
    places, found = tape.sources([result]), Probe()
    for record, start in starts.items():
        if record.recorder in places:
            part = tape.Tape()
            try:
                part.entries += record.entries[start:]
                read = {node_at(place) for entry in part.entries for step in entry.steps for place in step.places}
                inlets = list(read.difference(*(entry.nodes for entry in part.entries)))
                gradients = backward(part, [(places[record.recorder][0], weights)], inlets)  # type: ignore[list-item]
            finally:
                part.release()
            found |= {node: host(g) for node, g in zip(inlets, gradients, strict=True) if g is not None}
    return found


def _change(old: Probe, new: Probe, floor: float) -> float:
    """Return the largest relative change of a gradient. Sizes below `floor` count as that."""
    sizes = {node: float(numpy.abs(g).max(initial=0)) for node, g in new.items()}
    floor += 1e-3 * max(sizes.values(), default=0) + 1e-300
    changes = [numpy.abs(g - old.get(node, 0)).max(initial=0) / (sizes[node] + floor) for node, g in new.items()]
    return float(numpy.max(changes, initial=0))


def _starts() -> dict[tape.Tape, int]:
    tapes = [found for ref in tape._tapes if (found := ref()) and tape.is_open(found)]
    return {x: len(x.entries) for x in tapes if x.recorder.thread == threading.get_ident()}


def _gradients(function: Callable[[], Operand]) -> Probe:
    starts = _starts()
    return on_host(_probe, hold(function()), starts)


def steepness(function: Callable[[], Operand]) -> float:
    """Return about the size of the largest first derivative of a result."""
    return max((float(numpy.abs(g).max(initial=0)) for g in _gradients(function).values()), default=0.0)


def move_alike(functions: Iterable[Callable[[], Operand]]) -> bool:
    """Tell whether some numbers have the same first derivatives."""
    probes = list(map(_gradients, functions))
    return all(max(_change(probes[0], x, 0), _change(x, probes[0], 0)) < _CLOSE for x in probes[1:])


def _misses(result: AnyArray, value: AnyArray | None, rtol: float, atol: float) -> bool:
    if value is None:
        return False
    return bool(numpy.abs(values_of(result) - value).max() > _SLACK * (atol + rtol * numpy.abs(value).max()))


def refined(
    name: str, attempts: Iterable[Callable[[], AnyArray]], rtol: float, atol: float, value: AnyArray | None = None
) -> Any:
    """Return the result of the first attempt whose derivatives agree with those of the one before.

    Two attempts can agree by missing the same part, so they must also give SciPy's `value`, if that is known.
    """
    wanted = min(max(_SLACK * rtol, _FINEST), 0.03)
    old, change, lost = None, math.inf, 0
    result: Any = None
    for attempt in attempts:
        starts = _starts()
        with numpy.errstate(all="ignore"):
            coarser, result = result, attempt()
            try:
                new = on_host(_probe, result, starts)
            except NoGradientFuncError:
                return result  # the backward pass raises this again, if it comes here
            if old is not None:
                before, change = change, _change(old, new, min(atol / wanted, 1.0))
                if change <= min(wanted / 3, _CLOSE) and not _misses(coarser, value, rtol, atol):
                    return coarser  # whose backward pass is shorter
                if (change <= wanted or before / 4 < change <= _ROUGH) and not _misses(
                    result, value, _CLOSE + rtol, atol
                ):
                    return result
        old, lost = new, lost + any(numpy.isnan(g).any() for g in new.values())
        if lost > 4:
            return result  # NaN speaks for itself
    if change <= 10 * _ROUGH:
        return result
    reason = f"The derivative of {name} does not converge: it may not exist. Smooth or rescale the problem"
    return refused(result, [result], reason)
