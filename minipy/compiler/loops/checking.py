"""Trying a routine's C++ on its first trips, before the loop is left to it."""

import contextlib

import numpy

from minipy.compiler.agreement import DISAGREES, UNOPTIMIZED, Nudge, agrees
from minipy.compiler.loops.routine.evaluate import Evaluation, TooCostly
from minipy.compiler.loops.routine.ir import Statement, Unrollable
from minipy.compiler.loops.routine.native import Memory, Native, StackFull, Stopped, build
from minipy.errors import warn

TRIPS = 2
"""Of the outermost loop."""

_ATTEMPTS = (48, 6)  # trips of all loops together. A reverse sweep is reached only if the forward one needs fewer
_POINTS = 6_000_000  # that one evaluation may visit; some tens of milliseconds
_ROOM = 8 * _POINTS
_trusted: set[int] = set()


def check(native: Native, statements: list[Statement], memory: Memory) -> None:
    """Make sure that a routine does to `memory` what NumPy does, or raise `Unrollable`. Any fault is warned of."""
    if hash(native.source) in _trusted or agrees_with_numpy(native, statements, memory):
        _trusted.add(hash(native.source))
        return
    build([native], optimized=False)
    if not agrees_with_numpy(native, statements, memory):
        warn(f"{DISAGREES} Python runs that loop instead.", RuntimeWarning)
        raise Unrollable("its compiled code gave other results than NumPy")
    warn(f"{DISAGREES} {UNOPTIMIZED}", RuntimeWarning)


def agrees_with_numpy(native: Native, statements: list[Statement], memory: Memory, points: int = _POINTS) -> bool:
    """Tell whether the first trips give NumPy's results, or would take it more than `points` to do."""
    written = [buffer for buffer in native.given if buffer in native.written]

    def start(nudge: Nudge | None) -> Memory:
        return {
            buffer: nudge(x).copy() if nudge else x.copy() if buffer in native.written else x
            for buffer, x in memory.items()
        }

    attempts = list(_ATTEMPTS)
    while attempts and (trips := attempts.pop(0)) >= 0:
        oracle = Evaluation(start(None), trips, points)
        try:
            oracle.run(statements)
            break
        except Stopped:  # the C++ may do the writes of that trip later, and they are thrown away
            attempts = [trips - oracle.trips_left - 1]
        except TooCostly:
            pass
    else:
        return True
    expected = [oracle.memory[buffer] for buffer in written]

    def run(nudge: Nudge | None) -> list[numpy.ndarray]:
        found = start(nudge)
        with contextlib.suppress(Stopped, StackFull):
            native.run(found, _ROOM, trips)
        for buffer, x in zip(written, expected, strict=True):
            numpy.copyto(found[buffer], x, where=x != x)  # what the routine leaves unset
        return [found[buffer] for buffer in written]

    return agrees(run, expected)
