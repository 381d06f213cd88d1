"""Building a routine for a card, and running it there."""

import contextlib
from collections.abc import Iterator

import numpy

from minipy.array.storage import count_move
from minipy.compiler.loops.card.text import CONTROL_WORDS, KernelText
from minipy.compiler.loops.routine.ir import Statement, Unrollable
from minipy.compiler.loops.routine.native import Memory, Native, StackFull, Stopped
from minipy.compiler.loops.routine.simplify import SMALL
from minipy.dispatch.stats import HOST
from minipy.engines.cupy.engine import CuPyEngine
from minipy.engines.cupy.launch import Launcher
from minipy.native import nvrtc

OPTIONS = (*nvrtc.OPTIONS, "--device-as-default-execution-space")  # the host's headers serve as they are

_WORK_PER_LAUNCH = 1 << 34  # some tens of milliseconds, after which Python sees Ctrl-C
_STATUS, _RESUME, _FUEL, _COUNTS_TRIPS = range(CONTROL_WORDS)
_NEEDS_PYTHON, _STACK_FULL, _PAUSED = -1, -2, -3


class CardFailure(Unrollable):
    """The card did not do a routine, and no array of the user's has changed."""


class NeedsPython(CardFailure):
    """These operands need a call of Python, which a kernel cannot make."""


@contextlib.contextmanager
def on_card(engine: CuPyEngine) -> Iterator[None]:
    """Make the card current, and report whatever goes wrong with it as `CardFailure`."""
    try:
        with engine.cuda_driver().card():
            yield
    except (Stopped, StackFull, CardFailure):
        raise
    except Unrollable as error:
        raise CardFailure(str(error)) from None
    except Exception as error:
        summary = " ".join(str(error).splitlines()[:2])
        raise CardFailure(f"it failed on the card, with {type(error).__name__}: {summary}") from error


def fetched(engine: CuPyEngine, x: numpy.ndarray) -> numpy.ndarray:
    """Return the host's copy of an array on the card."""
    found = numpy.empty(x.shape, x.dtype)
    engine.download(x if x.flags.c_contiguous else x.copy(order="C"), found)
    count_move(engine.name, HOST, found.nbytes)
    return found


class CardNative(Native):
    """The kernel of a routine. In the memory that it runs on, large buffers are the card's and small ones the host's.

    It is made and used with its card current.
    """

    def __init__(self, statements: list[Statement], engine: CuPyEngine) -> None:
        self._text = text = KernelText(statements)
        self.source, self.given, self.written = text.source, text.places.given, text.places.written
        self._engine, self._driver = engine, engine.cuda_driver()
        function = nvrtc.load(self._driver, text.source, OPTIONS)("minipy_entry")
        self._launch = Launcher(self._driver, function, cooperative=True)
        self._constants = engine.upload(numpy.array([*text.places.words, 0], numpy.int64))

    def free_bytes(self) -> int:
        return self._driver.free_bytes()

    def run(self, memory: Memory, room: int = 0, most_trips: int | None = None) -> None:
        text, places, driver = self._text, self._text.places, self._driver
        first, each = ((n + 255) // 256 * 256 for n in (text.reserved + places.scratch_size, room + places.margin))
        scratch = driver.empty((first + each * len(places.stacks) + 1,), numpy.uint8)
        table = numpy.zeros(text.stacks_offset // 8 + 2 * len(places.stacks), numpy.int64)
        starts = [driver.address(scratch) + first + k * each for k in range(len(places.stacks))]
        table[text.stacks_offset // 8 :] = [address for start in starts for address in (start, start + room)]
        table[[_FUEL, _COUNTS_TRIPS]] = (_WORK_PER_LAUNCH, 0) if most_trips is None else (most_trips, 1)
        small = {x: numpy.ndarray(x.size, x.dtype, table, at) for x, at in text.offsets.items() if x.size <= SMALL}
        large = {driver.address(memory[x]): memory[x] for x in self.given if x not in small}
        for buffer, offset in text.offsets.items():
            if buffer in small:
                small[buffer][:] = memory[buffer]
            else:
                table[offset // 8] = driver.address(memory[buffer])
        shared = self._engine.upload(table)
        arguments = numpy.array([driver.address(x) for x in (shared, self._constants, scratch)], numpy.uint64).tobytes()
        while True:
            self._launch(arguments)
            self._engine.download(shared, table)
            if table[_STATUS] != _PAUSED or most_trips is not None:
                break
        for buffer, offset in text.offsets.items():
            if buffer in small and buffer in self.written:
                memory[buffer][:] = small[buffer]
            elif buffer not in small and buffer in places.swapped:
                memory[buffer] = large[int(table[offset // 8])]
        if table[_STATUS] == _NEEDS_PYTHON:
            raise NeedsPython("one of its calls needs Python, which a kernel on a card cannot call")
        if table[_STATUS] == _STACK_FULL:
            raise StackFull
        if table[_STATUS] > 0:
            raise Stopped(text.reasons[table[_STATUS] - 1])
