"""Keeping what the reverse sweep of a loop saves within a budget, by running stretches of its trips again."""

import itertools
import math
import os

import numpy

from minipy.compiler.loops.routine.ir import Buffer
from minipy.compiler.loops.routine.native import Memory, Native, StackFull

_USUAL_ROOM = 32 << 20  # bytes. Running a stretch again costs less than the fresh pages of a larger stack
_LEAST_DEFAULT = 64 << 20
_SHARE_OF_FREE_MEMORY = 0.25


def chosen_budget() -> int | None:
    """Return the bytes that the user allows one reverse sweep, if they have said."""
    text = os.environ.get("MINIPY_TAPE_MB", "").strip()
    if not text:
        return None
    try:
        megabytes = float(text)
    except ValueError:
        megabytes = math.nan
    if not 0 < megabytes < math.inf:
        raise ValueError(f"MINIPY_TAPE_MB={text!r} is no size. Give a positive number of megabytes, such as 500.")
    return math.ceil(megabytes * 2**20)


def budget(native: Native) -> int:
    """Return the bytes that one reverse sweep may keep, where `native` runs."""
    return chosen_budget() or max(int(native.free_bytes() * _SHARE_OF_FREE_MEMORY), _LEAST_DEFAULT)


def run_whole(native: Native, memory: Memory) -> None:
    """Run with as much room on the stacks as it takes. `memory` gets new arrays for all that is written."""
    room, start = min(_USUAL_ROOM, budget(native) // 6), dict(memory)
    while True:
        memory |= {buffer: x.copy() for buffer, x in start.items() if buffer in native.written}
        try:
            return native.run(memory, room)
        except StackFull:
            room = 4 * room + 64


class Checkpoints:
    """Runs `reverse`, which does some trips forwards and then backwards, over stretches of a loop from last to first.

    Half the budget is for the stack, and half for copies of the loop's state. If those are too few to mark every
    stretch, each marks a longer one, which is divided in its turn. `shadows` go from each stretch to the one before.
    For a second derivative `forward` is `reverse` itself, which may change those before it runs out of stack.
    """

    def __init__(self, forward: Native, reverse: Native, shadows: set[Buffer], trips: Buffer, limit: Buffer) -> None:
        self._forward, self._reverse, self._trips, self._limit = forward, reverse, trips, limit
        self._state = [buffer for buffer in reverse.given if buffer in reverse.written and buffer not in shadows]
        self._state_bytes = max(sum(buffer.nbytes for buffer in self._state), 1)
        self._spoiled = [buffer for buffer in reverse.written if buffer.given] if forward is reverse else self._state
        self._per_trip = 0.0  # bytes on the stack, as the last overflow showed

    def run(self, memory: Memory) -> None:
        """Do the whole sweep. `memory` has the first state and the first shadows, and gets the last of each."""
        half, last = budget(self._reverse) // 2, Memory()
        room = half // 3 if self._forward is self._reverse else half  # which has three stacks
        self._stretch(memory, 0, int(memory[self._limit][0]), room, half // self._state_bytes, last)
        memory |= last

    def _room(self, count: int, most: int) -> int:
        """Return the bytes for the stack. It grows if that saves more in copies of the state."""
        balanced = math.sqrt(self._per_trip * count * self._state_bytes)
        return int(max(min(max(_USUAL_ROOM, balanced), most), self._per_trip))

    def _stretch(self, memory: Memory, start: int, stop: int, most: int, copies: int, last: Memory) -> None:
        while True:
            count, room = stop - start, self._room(stop - start, most)
            if count > 1 and count * self._per_trip > room:
                break
            trial = memory | {buffer: memory[buffer].copy() for buffer in self._spoiled}
            trial[self._limit] = numpy.array([stop])
            try:
                self._reverse.run(trial, room)
            except StackFull:
                done = int(trial[self._trips][0]) - start
                self._per_trip = max(1.1 * room / done if done else 2.0 * room + 8, 1.1 * self._per_trip)
            else:
                last |= {buffer: trial[buffer] for buffer in self._state if buffer not in last}
                memory |= {buffer: x for buffer, x in trial.items() if buffer not in self._state}
                return
        fitting = max(int(room // self._per_trip), 1)
        needed = -(-count // fitting)
        parts = needed if needed <= copies else max(copies // 2, 2)
        edges = [start + count * k // parts for k in range(parts + 1)]
        states = self._states_at(memory, edges[:-1], fitting if self._forward is self._reverse else count)
        for low, high in zip(edges[-2::-1], edges[:0:-1], strict=True):
            part = memory | states.pop()
            self._stretch(part, low, high, most, copies - len(states) - 1, last)
            memory |= {buffer: x for buffer, x in part.items() if buffer not in self._state}

    def _states_at(self, memory: Memory, trips: list[int], stride: int) -> list[Memory]:
        """Return the state before each of these trips, the first of which `memory` is at."""
        states = [{buffer: memory[buffer] for buffer in self._state}]
        running = dict(memory)
        for before, trip in itertools.pairwise(trips):
            for limit in (*range(before + stride, trip, stride), trip):
                running[self._limit] = numpy.array([limit])
                run_whole(self._forward, running)
            states.append({buffer: running[buffer] for buffer in self._state})
        return states
