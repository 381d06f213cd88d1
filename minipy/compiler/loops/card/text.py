"""A whole routine as one CUDA kernel, which pauses at the head of a loop when it has done its share of work."""

import functools
from collections.abc import Iterator, Sequence
from importlib import resources

from minipy.compiler.loops.card.nests import PARTIALS_BYTES, SharedNestText
from minipy.compiler.loops.card.sharing import Crew, Sharing, walk_steps
from minipy.compiler.loops.routine.ir import Buffer, If, Loop, Ref, Statement, Swap
from minipy.compiler.loops.routine.nests import NestText, work
from minipy.compiler.loops.routine.places import Places
from minipy.compiler.loops.routine.simplify import SMALL, Move, Nest, Step, fused, refs_of, without_copies
from minipy.compiler.loops.routine.text import RoutineText
from minipy.compiler.targets import cuda_text, render
from minipy.engines.cupy.launch import THREADS

CONTROL_WORDS = 4
"""The status, the loop at which to resume, the work between pauses, and whether that work is counted in trips."""

# Work is counted in additions that the threads share.
_BARRIER = 1 << 20
_ALONE = 1 << 12  # for an addition that they do not share


@functools.cache
def prelude() -> str:
    """Return the headers of a routine's kernel."""
    names = ("compiler/loops/routine/complex.h", "compiler/loops/routine/loops.h", "compiler/loops/card/routine.h")
    barriers, *headers = (resources.files("minipy").joinpath(name).read_text() for name in ("kernels/cuda.h", *names))
    return f"#define MINIPY_THREADS {THREADS}\n#define WIDE_MATH\n{barriers}{cuda_text.prelude()}{''.join(headers)}"


def _slot(nbytes: int) -> int:
    return (nbytes + 15) // 16 * 16


class SerialNestText(NestText):
    """A nest that one thread runs."""

    def _chunks(self) -> int:
        return 1


class KernelText(RoutineText):
    """`source` defines `minipy_entry(workspace, table, words, scratch)`.

    The table has the control words; then, at `offsets`, each small given buffer and the address of each large one;
    and then the start and the limit of each stack. The scratch memory starts with `reserved` bytes, for partial
    results and for the variables of a kernel that has paused.
    """

    def __init__(self, statements: list[Statement]) -> None:
        self.reasons, self.calls = [], []
        self._sharing = sharing = Sharing(fused(without_copies(statements)))
        self.places = places = Places(sharing.steps)
        loops = [step for step in walk_steps(sharing.steps) if isinstance(step, Loop)]
        self._numbers = {loop: number for number, loop in enumerate(loops, 1)}
        self.offsets: dict[Buffer, int] = {}
        self.stacks_offset = 8 * CONTROL_WORDS
        for buffer in places.given:
            self.offsets[buffer] = self.stacks_offset
            self.stacks_offset += _slot(8 if buffer.size > SMALL else buffer.nbytes)
        self._visible = [buffer for buffer in places.given if buffer in places.written]
        self._partials = self._paused = 0
        body = list(self._block(sharing.steps))
        self.reserved = (self._partials + self._paused + 255) // 256 * 256
        entry, leaving = list(self._entry()), list(self._exit())
        words = [f"const i64 w{k} = words[{k}];" for k in range(len(places.words))]
        head = [
            f'extern "C" __global__ void __launch_bounds__({THREADS})',
            "minipy_entry(u64 workspace, u64 table_at, u64 words_at, u64 scratch_at) {",
            "const i64* const words = (const i64*)words_at;",
        ]
        self.source = prelude() + render.indented([*head, *words, *entry, "{", *body, "}", "done:", *leaving, "}"])

    def _entry(self) -> Iterator[str]:
        places = self.places
        yield "minipy::enter(workspace);"
        yield "char* const table = (char*)table_at; Control* const control = (Control*)table_at;"
        yield f"char* const partials = (char*)scratch_at; char* const paused = partials + {self._partials};"
        yield f"char* const scratch = partials + {self.reserved};"
        yield "i64 status = 0, resume = control->resume, fuel = control->fuel; Turn turn = kNobody;"
        yield "const bool counts_trips = control->counts_trips;"
        yield f"char** const stacks = (char**)(table + {self.stacks_offset});"
        for k in places.stacks.values():
            yield f"char* top{k} = stacks[{2 * k}]; char* const limit{k} = stacks[{2 * k + 1}];"
        addresses = (f"*(char**)(table + {at})" if x.size > SMALL else "nullptr" for x, at in self.offsets.items())
        yield f"char* const given[] = {{{', '.join([*addresses, 'nullptr'])}}};"
        for buffer, offset in self.offsets.items():
            yield places.declaration(buffer)
            if buffer.size <= SMALL:
                yield f"memcpy({places.pointer(buffer)}, table + {offset}, {buffer.nbytes});"

    def _exit(self) -> Iterator[str]:
        places = self.places
        yield "minipy::barrier();"  # a thread that lags may not have read the table yet
        yield "if (is_leader()) {"
        yield "control->status = status, control->resume = resume;"
        for buffer, offset in self.offsets.items():
            if buffer.size > SMALL and buffer in places.swapped:
                yield f"*(char**)(table + {offset}) = (char*){places.names[buffer]};"
            elif buffer.size <= SMALL and buffer in places.written:
                yield f"memcpy(table + {offset}, {places.pointer(buffer)}, {buffer.nbytes});"
        yield "}"

    def _resumes_in(self, block: Sequence[Step]) -> str:
        numbers = [self._numbers[step] for step in walk_steps(block) if isinstance(step, Loop)]
        return f"(resume >= {numbers[0]} && resume <= {numbers[-1]})" if numbers else "false"

    def _block(self, block: Sequence[Step]) -> Iterator[str]:
        """A kernel that resumes passes over each step but the branches and loops around the place of its pause."""
        yield from self.places.declarations(block)
        outer = len(self._visible)
        self._visible += self.places.declared(block)
        skipping = False
        for step in block:
            plain = not any(isinstance(inner, Loop) for inner in walk_steps([step]))
            if plain != skipping:
                yield "if (!resume) {" if plain else "}"
            skipping = plain
            yield from self._step(step)
        yield from ["}"] * skipping
        del self._visible[outer:]

    def _step(self, step: Step) -> Iterator[str]:
        crew = self._sharing.crews[step] if isinstance(step, Nest) else Crew.EACH
        if isinstance(step, Loop):
            yield from self._loop(step)
        elif isinstance(step, If):
            yield f"if (resume ? {self._resumes_in(step.then)} : {self._test(step.condition)}) {{"
            yield from self._block(step.then)
            yield f"}} else if (!resume || {self._resumes_in(step.otherwise)}) {{"
            yield from self._block(step.otherwise)
            yield "}"
        elif isinstance(step, Nest) and crew is Crew.GRID:
            text = SharedNestText(step, self.places)
            self._partials = max(self._partials, PARTIALS_BYTES * len(text.totals))
            yield "take_turn(turn, kSharers);"
            yield from text.lines()
        elif isinstance(step, Nest) and crew is Crew.LEADER:
            yield from ("take_turn(turn, kLeader);", "if (is_leader())")
            yield from SerialNestText(step, self.places, False).lines()
        else:
            yield from ["take_turn(turn, kReaders);"] * self._reads_common(step)
            yield from SerialNestText(step, self.places, False).lines() if type(step) is Nest else super()._step(step)

    def _reads_common(self, step: Step) -> bool:
        return not isinstance(step, Swap) and any(self._sharing.is_common(x.buffer) for x in refs_of(step)[0])

    def _test(self, condition: Ref) -> str:
        text = self.places.value(condition)
        return f"(take_turn(turn, kReaders), {text})" if self._reads_common(If(condition)) else text

    def _loop(self, loop: Loop) -> Iterator[str]:
        places, number = self.places, self._numbers[loop]
        kept = [x for x in self._visible if x.size <= SMALL or x in places.swapped or x in places.on_stacks]
        names = [places.names[x] for x in kept] + [f"top{k}" for k in places.stacks.values()]
        sizes = [_slot(8 if self._sharing.is_common(x) else max(x.nbytes, 1)) for x in kept]
        self._paused = max(self._paused, sum(sizes) + _slot(8) * len(places.stacks))
        yield f"while (resume ? {self._resumes_in([loop])} : {self._test(loop.again)}) {{"
        yield f"if (UNLIKELY(resume == {number})) {{"
        yield " ".join(["char* at = paused;", *(f"get(at, {name});" for name in names), "resume = 0;"])
        # The weight is rounded, so that the text stays the same when sizes change a little.
        weight = f"(counts_trips ? 1 : {1 << self._work(loop.body).bit_length()}LL)"
        yield f"}} else if (!resume && UNLIKELY((fuel -= {weight}) < 0)) {{"
        yield "minipy::barrier();"  # a thread that lags may not have read the last pause's variables yet
        yield " ".join(["if (is_leader()) { char* at = paused;", *(f"put(at, {name});" for name in names), "}"])
        yield from (f"status = kSpent, resume = {number};", "goto done;", "}")
        pushes = (step for step in walk_steps(loop.body) if isinstance(step, Move) and step.upwards)
        for k in sorted({places.stacks[move.stack] for move in pushes}):
            yield f"if (UNLIKELY(top{k} > limit{k})) {{ status = kStackFull; goto done; }}"
        yield from self._block(loop.body)
        yield "}"

    def _work(self, block: Sequence[Step]) -> int:
        """Return roughly the work of a block, leaving out the loops inside it."""
        total = _ALONE
        for step in block:
            if isinstance(step, If):
                total += self._work(step.then) + self._work(step.otherwise)
            elif isinstance(step, Nest):
                crew = self._sharing.crews[step]
                total += work(step) * (1 if crew is Crew.GRID else _ALONE) + _BARRIER * (crew is not Crew.EACH)
            elif not isinstance(step, (Loop, Move)):
                total += _BARRIER * self._reads_common(step)
        return total
