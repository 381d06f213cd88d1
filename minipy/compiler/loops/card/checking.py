"""Trying a routine's kernel on its first trips, before the loop is left to it."""

from collections.abc import Sequence

import numpy

from minipy.array.storage import upload
from minipy.compiler.loops.card.launch import CardFailure, fetched
from minipy.compiler.loops.checking import TRIPS, agrees_with_numpy
from minipy.compiler.loops.operation import Given, Routine
from minipy.compiler.loops.routine.ir import points, reads, targets, walk
from minipy.compiler.loops.routine.native import Memory, Native, StackFull
from minipy.compiler.loops.routine.simplify import SMALL
from minipy.engines.cupy.engine import CuPyEngine
from minipy.errors import warn

_POINTS = 1 << 29  # that NumPy may visit: some seconds, which is a stencil's trip on 2048 by 2048, there and back
_POINTS_FOR_SEVERAL_TRIPS = 1 << 24
_trusted: set[int] = set()


class _FromHost(Native):
    """Runs a kernel on copies of the host's arrays, with as much room as its trips take."""

    def __init__(self, kernel: Native, engine: CuPyEngine) -> None:
        self._kernel, self._engine, self.given, self.written = kernel, engine, kernel.given, kernel.written

    def run(self, memory: Memory, room: int = 0, most_trips: int | None = None) -> None:
        while True:
            copies = {x: upload(self._engine, memory[x]) if x.size > SMALL else memory[x].copy() for x in self.given}
            full = False
            try:
                return self._kernel.run(copies, room, most_trips)
            except StackFull:
                full, room = True, 4 * room + 64
            finally:
                for x in () if full else self.written.intersection(self.given):
                    memory[x] = fetched(self._engine, copies[x]) if x.size > SMALL else copies[x]


def check(engine: CuPyEngine, routine: Routine, operands: Sequence[Given]) -> None:
    """Build a loop or its reverse sweep, and make sure that it does with the loop's operands what NumPy does."""
    kernel = routine.native
    each = sum(points(ref.shape) for s in walk(routine.statements) for ref in (*reads(s), *targets(s)))
    if hash(kernel.source) in _trusted or each > _POINTS:
        return
    raw = [TRIPS if each <= _POINTS_FOR_SEVERAL_TRIPS else 1, *operands[1:]]
    cotangents = [numpy.linspace(1, 2, buffer.size) for buffer in routine.inputs[len(raw) :]]
    memory = Routine.memory(routine, [*raw, *cotangents])
    if not agrees_with_numpy(_FromHost(kernel, engine), routine.statements, memory, _POINTS):
        warn("A kernel that minipy.jit compiled gave other results than NumPy, so it is not used.", RuntimeWarning)
        raise CardFailure("its kernel gave other results than NumPy")
    _trusted.add(hash(kernel.source))
