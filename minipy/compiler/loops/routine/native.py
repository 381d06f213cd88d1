"""Building a routine, and running it on NumPy arrays."""

import ctypes
import os
from collections.abc import Callable, Iterable, Sequence

import numpy

from minipy.basics import layout
from minipy.compiler.loops.routine.ir import Buffer, Call, Ref, Statement, bounds
from minipy.compiler.loops.routine.text import RoutineText
from minipy.native import runtime, toolchain

Memory = dict[Buffer, numpy.ndarray]
"""The elements of each given buffer, as a flat array."""

_STACK_FULL, _SPENT = -2, -3
_WORK_BETWEEN_POLLS = 50_000_000  # additions; Ctrl-C is seen within some tens of milliseconds
_KEPT_BYTES = 64 << 20  # of scratch memory and stacks, so that the next call does not wait for fresh pages
_RUN = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)
_INTERPRETER = [
    runtime.function_address(getattr(ctypes.pythonapi, name))
    for name in "PyEval_SaveThread PyEval_RestoreThread PyErr_CheckSignals PyObject_CallFunction Py_DecRef".split()
]
_spare: list[numpy.ndarray] = []


class Stopped(Exception):
    """A trip cannot be finished natively. The text says why."""


class StackFull(Exception):
    """The forward sweep saved more than it was given room for."""


def run_call(call: Call, arrays: Iterable[numpy.ndarray]) -> None:
    """Do a call in Python, given the arrays of its operands and then of its results."""
    supply = iter(arrays)
    operands = [next(supply) if isinstance(x, Ref) else x for x in call.args]
    try:
        found = call.primitive.function(*[x[()] if type(x) is numpy.ndarray else x for x in operands], **call.params)
    except Exception as error:
        raise Stopped(f"{call.primitive.name} raised {type(error).__name__}") from error
    for target, value in zip(supply, found if call.several else (found,), strict=True):
        if (array := numpy.asarray(value)).shape != target.shape or array.dtype != target.dtype:
            raise Stopped(f"the shape or the dtype that {call.primitive.name} gives depends on the data")
        target[...] = array


def _window(ref: Ref) -> Callable[[int], numpy.ndarray]:
    """Return a function from the address of a view's first element to that view."""
    shape = bounds(ref.shape)
    low, high = layout.extent(0, shape, ref.strides, ref.dtype.itemsize)
    block = ctypes.c_char * (high - low)
    return lambda address: numpy.ndarray(
        shape, ref.dtype, memoryview(block.from_address(address + low)), -low, ref.strides
    )


class Native:
    """The C++ of a routine. Any number of threads can run it at once."""

    def __init__(self, statements: list[Statement]) -> None:
        text = RoutineText(statements, runtime.blas() is not None)
        self.source = text.source
        places = self._places = text.places
        self.given, self.written = places.given, places.written
        self._reasons, self._calls = text.reasons, text.calls
        self._windows = [[_window(x) for x in (*c.args, *c.results) if isinstance(x, Ref)] for c in text.calls]
        self._last_views: list[tuple[bytes, list[numpy.ndarray]]] = [(b"", [])] * len(text.calls)
        self._words = numpy.array([*places.words, 0], numpy.int64)
        self._callback = self._call_back
        self._host: list[int] = []

    def load(self, pool: ctypes.CDLL, library: ctypes.CDLL) -> None:
        """Take the runtime, and what the compiler made of `source`."""
        self._run = _RUN(runtime.function_address(library.run))
        entries = map(runtime.function_address, (pool.minipy_run, pool.minipy_product))
        self._threads = runtime.thread_limit()
        self._host = [*_INTERPRETER, *entries, self._threads, id(self._callback)]

    def free_bytes(self) -> int:
        """Return how much memory is unused where this runs."""
        try:
            return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        except (ValueError, OSError, AttributeError):
            return 4 << 30

    def _call_back(self, number: int, start: int) -> None:
        windows = self._windows[number]
        addresses, (known, views) = ctypes.string_at(start, 8 * len(windows)), self._last_views[number]
        if addresses != known:  # most trips pass the same ones
            views = [window(at) for window, at in zip(windows, memoryview(addresses).cast("q"), strict=True)]
            self._last_views[number] = addresses, views
        run_call(self._calls[number], views)

    def bound(self, memory: Memory) -> Callable[[], None]:
        """Return `run` on the same arrays each time, without the cost of setting up. It serves one thread."""
        places = self._places
        if places.stacks or places.swapped:
            return lambda: self.run(memory)
        if not self._host:
            build([self])
        block = numpy.empty(places.scratch_size + 64, numpy.uint8)
        addresses = [layout.address(memory[buffer]) for buffer in self.given]
        table = numpy.array([*addresses, *self._host, _WORK_BETWEEN_POLLS, 0, 0], numpy.int64)
        given = layout.address(table)
        host = given + 8 * len(addresses)
        ends = host + 8 * (len(self._host) + 3), (layout.address(block) + 63) // 64 * 64
        arguments = [ctypes.c_void_p(x) for x in (host, given, layout.address(self._words), *ends)]

        def run(kept: object = (memory, block, table)) -> None:
            if (status := self._run(*arguments)) > 0:
                raise Stopped(self._reasons[status - 1])

        return run

    def run(self, memory: Memory, room: int = 0, most_trips: int | None = None) -> None:
        """Run on `memory`, with `room` bytes for each stack. `most_trips` counts those of all its loops."""
        if not self._host:
            build([self])
        places = self._places
        each = (room + places.margin + 63) // 64 * 64
        size = places.scratch_size + 64 + each * len(places.stacks)
        try:
            block = _spare.pop()
        except IndexError:
            block = numpy.empty(size, numpy.uint8)
        if len(block) < size:
            del block
            block = numpy.empty(size, numpy.uint8)
        scratch = (layout.address(block) + 63) // 64 * 64
        starts = [scratch + places.scratch_size + k * each for k in range(len(places.stacks))]
        before = [layout.address(memory[buffer]) for buffer in self.given]
        fuel = (_WORK_BETWEEN_POLLS, 0) if most_trips is None else (most_trips, 1)
        words = [*before, *self._host, *fuel, 0, *(address for start in starts for address in (start, start + room))]
        table = numpy.array(words, numpy.int64)
        given = layout.address(table)
        host = given + 8 * len(before)
        try:
            status = self._run(host, given, layout.address(self._words), host + 8 * (len(self._host) + 3), scratch)
        finally:
            if places.swapped:
                arrays = dict(zip(before, [memory[buffer] for buffer in self.given], strict=True))
                for buffer, address in zip(self.given, table.tolist(), strict=False):
                    if buffer in places.swapped:
                        memory[buffer] = arrays[address]
            if len(block) <= _KEPT_BYTES and len(_spare) < self._threads:
                _spare.append(block)
        if status == _STACK_FULL:
            raise StackFull
        if status > 0:
            raise Stopped(self._reasons[status - 1])


def build(natives: Sequence[Native], optimized: bool = True) -> None:
    """Build some routines side by side."""
    sources = [native.source for native in natives]
    pool, *libraries = runtime.with_runtime(sources * optimized)
    for native, library in zip(
        natives, libraries or toolchain.libraries(sources, [*runtime.flags(), "-O0"]), strict=True
    ):
        native.load(pool, library)
