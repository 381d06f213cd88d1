"""A batch of small loops as one CUDA kernel, in which each thread runs whole examples on its own."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy

from minipy.array.storage import upload
from minipy.compiler.loops.card.launch import OPTIONS, CardFailure, NeedsPython, fetched, on_card
from minipy.compiler.loops.card.text import SerialNestText, prelude
from minipy.compiler.loops.checking import TRIPS
from minipy.compiler.loops.checkpoints import chosen_budget
from minipy.compiler.loops.operation import BatchedRoutine, Given, LoopRoutine, Routine
from minipy.compiler.loops.routine.ir import Buffer, Loop, Statement
from minipy.compiler.loops.routine.native import Stopped
from minipy.compiler.loops.routine.places import Places
from minipy.compiler.loops.routine.simplify import SMALL, Nest, Step, fused, without_copies
from minipy.compiler.loops.routine.text import RoutineText, block_work
from minipy.compiler.targets import render
from minipy.dispatch.scope import current
from minipy.engines.cupy.engine import CuPyEngine
from minipy.engines.cupy.launch import THREADS, Launcher
from minipy.errors import warn
from minipy.native import nvrtc

FEWEST_EXAMPLES = 256
"""A thread of a card is many times slower than a core, so a smaller batch runs on the host."""

_MOST_WORK = 1 << 32  # additions in one example: seconds. A kernel cannot be interrupted, so the host does longer ones
_FIRST_ROOM = 1 << 16  # bytes on each stack
_STACK_FULL = -2

Results = tuple[Any, ...]


class ExampleText(RoutineText):
    """`source` defines `minipy_entry(workspace, table, words, scratch)`.

    The table has the number of examples, the bytes of scratch memory for each, where its stacks start in that, how far
    apart they are, their room, and the address of the statuses. Then comes each given buffer's address, and its stride.
    """

    def __init__(self, statements: list[Statement]) -> None:
        self.reasons, self.calls = [], []
        steps = fused(without_copies(statements))
        self.places = places = Places(steps)
        if any(buffer.given and buffer.size > SMALL for buffer in places.swapped):
            raise NeedsPython("it exchanges large arrays")
        body, entry, leaving = list(self._block(steps)), list(self._entry()), list(self._exit())
        head = [
            f'extern "C" __global__ void __launch_bounds__({THREADS})',
            "minipy_entry(u64 workspace, u64 table_at, u64 words_at, u64 scratch_at) {",
            "minipy::enter(workspace);",
            "const i64* const words = (const i64*)words_at; const i64* const table = (const i64*)table_at;",
            *(f"const i64 w{k} = words[{k}];" for k in range(len(places.words))),
            # Neighbouring examples go to different blocks, so that a modest batch still spreads over the card.
            "const i64 blocks = gridDim.x;",
            f"for (i64 e = threadIdx.x * blocks + blockIdx.x; e < table[0]; e += blocks * {THREADS}) {{",
        ]
        self.source = prelude() + render.indented([*head, *entry, "{", *body, "}", "done:", *leaving, "}", "}"])

    def _entry(self) -> Iterator[str]:
        places = self.places
        yield f"i64 status = 0, fuel = {_MOST_WORK}LL;"
        yield "char* const scratch = (char*)scratch_at + e * table[1];"
        for k in places.stacks.values():
            yield f"char* top{k} = scratch + table[2] + {k} * table[3]; char* const limit{k} = top{k} + table[4];"
        addresses = (f"(char*)(table[{6 + 2 * k}] + e * table[{7 + 2 * k}])" for k in range(len(places.given)))
        yield f"char* const given[] = {{{', '.join([*addresses, 'nullptr'])}}};"
        for k, buffer in enumerate(places.given):
            yield places.declaration(buffer)
            if buffer.size <= SMALL:
                yield f"memcpy({places.pointer(buffer)}, given[{k}], {buffer.nbytes});"

    def _exit(self) -> Iterator[str]:
        yield "((i64*)table[5])[e] = status;"
        for k, buffer in enumerate(self.places.given):
            if buffer.size <= SMALL and buffer in self.places.written:
                yield f"memcpy(given[{k}], {self.places.pointer(buffer)}, {buffer.nbytes});"

    def _step(self, step: Step) -> Iterator[str]:
        return SerialNestText(step, self.places, False).lines() if type(step) is Nest else super()._step(step)

    def _poll(self, loop: Loop) -> Iterator[str]:
        weight = 1 << block_work(loop.body).bit_length()
        yield f"if (UNLIKELY((fuel -= {weight}LL) < 0)) {{ status = kSpent; goto done; }}"


class CardBatch(BatchedRoutine):
    """Whatever the kernel cannot finish, such as a trip that raises, the host's cores do again."""

    def __init__(self, each: Routine, batched: Sequence[bool]) -> None:
        super().__init__(each, batched)
        self._engine = cast(CuPyEngine, current().engine)
        self._room, self._is_checked = _FIRST_ROOM, False
        self._failed = not hasattr(self._engine, "cuda_driver")  # a backward pass may run in another context

    def compute(self, *operands: Given) -> tuple[numpy.ndarray, ...]:
        found = self._tried(operands, resident=False)
        return super().compute(*operands) if found is None else found

    def compute_resident(self, *operands: Given) -> Results | None:
        """Return the results on the card, given numbers and arrays that are there; or None if the host must."""
        return self._tried(operands, resident=True)

    def _tried(self, operands: Sequence[Any], resident: bool) -> Results | None:
        engine = self._engine
        count = next(len(x) for x, is_batch in zip(operands, self._batched, strict=True) if is_batch and x is not None)
        if self._failed or count < FEWEST_EXAMPLES:
            return None
        try:
            with on_card(engine):
                is_there = lambda x: x is None or (resident and not numpy.isscalar(x))
                given = [x if is_there(x) else upload(engine, numpy.asarray(x)) for x in operands]
                self._check(given)
                found = self._run(given, count)
                return found if resident else tuple(fetched(engine, x) for x in found)
        except (NeedsPython, Stopped):
            return None
        except CardFailure as failure:
            self._failed = True
            warn(f"minipy.jit runs {self.name} on the host from now on, because {failure}.", RuntimeWarning)
            return None

    def _check(self, operands: Sequence[Any]) -> None:
        """Compare the first trips of two examples with the host's."""
        if self._is_checked:
            return
        few = [x[:2] if is_batch and x is not None else x for x, is_batch in zip(operands, self._batched, strict=True)]
        few[0] = self._engine.xp.minimum(few[0], TRIPS)
        expected = BatchedRoutine.compute(self, *(x if x is None else fetched(self._engine, x) for x in few))
        for x, y in zip(self._run(few, 2), expected, strict=True):
            bound = 1e4 * numpy.finfo(y.dtype).eps ** 0.75 if y.dtype.kind in "fc" else 0
            size = abs(y[numpy.isfinite(y)]).max(initial=0) if bound else 0
            if not numpy.allclose(fetched(self._engine, x), y, 0, min(bound, 1e-3) * size, equal_nan=True):
                raise CardFailure("its kernel gave other results than the host")
        self._is_checked = True

    @functools.cached_property
    def _kernel(self) -> tuple[Places, Launcher, Any]:
        text, driver = ExampleText(self._each.statements), self._engine.cuda_driver()
        launch = Launcher(driver, nvrtc.load(driver, text.source, OPTIONS)("minipy_entry"), cooperative=False)
        return text.places, launch, self._engine.upload(numpy.array([*text.places.words, 0], numpy.int64))

    def _memory(self, operands: Sequence[Any], count: int) -> dict[Buffer, Any]:
        """Return each buffer with a row for each example, or with one row if they share it and none writes to it."""
        places, each, xp = self._kernel[0], self._each, self._engine.xp
        given, memory = dict(zip(each.inputs, zip(operands, self._batched, strict=True), strict=True)), {}
        for buffer in dict.fromkeys((*places.given, *each.outputs)):
            x, is_batch = given.get(buffer, (None, False))
            if x is None and buffer.data is not None:
                x, is_batch = upload(self._engine, buffer.data), False
            is_own = buffer in places.written or buffer in each.outputs
            rows = count if is_own or (is_batch and x is not None) else 1
            memory[buffer] = xp.zeros((rows, buffer.size), buffer.dtype)
            if x is not None:
                memory[buffer][...] = x.reshape(count if is_batch else 1, buffer.size)
        return memory

    def _run(self, operands: Sequence[Any], count: int) -> Results:
        while True:
            memory = self._memory(operands, count)
            statuses = self._launch(memory, count)
            if not statuses.any():
                break
            if (statuses[statuses != 0] != _STACK_FULL).any():
                raise NeedsPython("an example stopped")
            self._room *= 2
        if isinstance(each := self._each, LoopRoutine):
            outcomes = fetched(self._engine, memory[each.outputs[1]])
            for outcome in outcomes:
                each.finish({each.outputs[1]: outcome})
            memory[each.outputs[1]] = upload(self._engine, outcomes)
        return tuple(memory[buffer] for buffer in each.outputs)

    def _launch(self, memory: dict[Buffer, Any], count: int) -> numpy.ndarray:
        """Run the examples, as many at a time as have room for their stacks, and return the status of each."""
        (places, launch, words), engine, driver = self._kernel, self._engine, self._engine.cuda_driver()
        first, apart = ((n + 63) // 64 * 64 for n in (places.scratch_size + 1, self._room + places.margin))
        each = first + apart * len(places.stacks)
        together = min((chosen_budget() or driver.free_bytes() // 4) // each, count)
        if together < min(count, FEWEST_EXAMPLES):
            raise NeedsPython("its examples save too much")  # the host can run stretches again
        scratch, statuses = driver.empty((together * each,), numpy.uint8), engine.xp.zeros(count, numpy.int64)
        for start in range(0, count, together):
            table = [min(together, count - start), each, first, apart, self._room, driver.address(statuses) + 8 * start]
            for buffer in places.given:
                stride = buffer.nbytes * (len(memory[buffer]) > 1)
                table += driver.address(memory[buffer]) + start * stride, stride
            sent = engine.upload(numpy.array(table, numpy.int64))
            launch(numpy.array([driver.address(x) for x in (sent, words, scratch)], numpy.uint64).tobytes())
        return fetched(engine, statuses)
