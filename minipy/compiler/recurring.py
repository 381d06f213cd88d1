"""Compiling the backward pass of eager code, once a large one has come often enough to repay that.

Between a tape's entries there is no code of the user's, so the pass is a pure function of what they saved, and needs
none of `jit`'s guards on state. The C++ compiler works on idle cores, and passes stay eager meanwhile.
"""

import functools
import os
import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from minipy.array.types import Operand
from minipy.array.values import Stored, own
from minipy.autodiff import large_sweep
from minipy.autodiff.backward import LARGE_PASSES
from minipy.autodiff.entries import Place
from minipy.autodiff.outline import Outline
from minipy.autodiff.primitive import hold
from minipy.autodiff.stretch import Unrepeatable
from minipy.autodiff.tape import Tape
from minipy.compiler import race
from minipy.compiler.schedule.plan import Plan
from minipy.compiler.schedule.program import MISSED, Program
from minipy.compiler.targets.cpu import CpuProgram
from minipy.compiler.tracing.trace import Trace
from minipy.compiler.verify import TracedCall
from minipy.dispatch import scope as scopes
from minipy.errors import warned_at
from minipy.native import background, large
from minipy.native.toolchain import BuildError
from minipy.transforms.weak import weak

__all__: list[str] = []

SWITCH = "MINIPY_COMPILE_BACKWARD"

# Costs are counted in elements of large forward calls, each of which stands for a nanosecond or two of a pass. A clock
# would make the call at which the rounding changes differ from run to run.
TRACE_COST, TRACE_COST_PER_ENTRY = 20_000_000, 300_000
BUILD_COST = 1_000_000_000  # after which a pass waits for a build that has found no idle core
FEWEST_PASSES = 3  # a traced pass and the check of its program take as long as several eager ones
_SAVED_PER_ENTRY = 6000  # what compiling saves of an entry's Python and of its smaller arrays
_TERMS_PER_ELEMENT = 50  # of a matrix product, that take as long
_MOST_ENTRIES = 5000
_MOST_PROGRAMS, _MOST_COUNTED = 16, 1024
_MOST_TRACES = 3  # of one pass
_LEAST_SCRATCH_ALLOWED = 256 << 20
_TRIALS = 5
MARGIN = 1.25  # times an eager pass's time, beyond which a program is dropped

Gradients = list[Stored | None]


class _Pass:
    """One outline that keeps coming, and how far it has got towards a program."""

    def __init__(self) -> None:
        self.numbers: list[str] | None = None  # those of the first pass, by their reprs, which tell -0.0 from 0.0
        self.varying: set[int] = set()  # the numbers that are inputs; the others are built in
        self.plan: Plan | None = None
        self.program: Program | None = None
        self.count = self.traces = self.balance = 0
        self.eager_seconds, self.compiled_seconds = [], []  # type: ignore[var-annotated]
        self.delay = 1  # times the usual wait for a trace
        self.is_hopeless = False
        self.turn = threading.Lock()

    def _give_up(self) -> None:
        self.plan, self.program, self.is_hopeless = None, None, True

    def _inputs(self, outline: Outline) -> tuple[list[Stored], list[Operand]]:
        """Return what a program takes, and the numbers as its trace must see them."""
        numbers = list(outline.numbers)
        for k in self.varying:
            numbers[k] = weak(numbers[k]) if type(numbers[k]) in (int, float) else own(numbers[k])
        return [*outline.arrays, *(numbers[k] for k in sorted(self.varying))], numbers

    def note_numbers(self, outline: Outline) -> None:
        """Make an input of each number that has changed. A program that has it built in is of no more use."""
        numbers = list(map(repr, outline.numbers))
        self.numbers = self.numbers or numbers
        if numbers != self.numbers:
            changed = {k for k, number in enumerate(numbers) if number != self.numbers[k]}
            if not changed <= self.varying:
                self.varying |= changed
                if self.plan or self.program:
                    self.plan, self.program, self.count = None, None, 0

    def trace(self, outline: Outline) -> Gradients | None:
        """Do the pass under a trace, and start to build its program."""
        self.traces += 1
        try:
            arrays, numbers = self._inputs(outline)
            trace = Trace(CpuProgram.abilities(), arrays, (), ())
        except (BuildError, OverflowError):
            return self._give_up()  # type: ignore[func-returns-value]
        warnings: list[str] = []
        token = warned_at.set(warnings)
        try:
            found = scopes.call(outline.run, (numbers,), {}, observer=trace)
        finally:
            warned_at.reset(token)
        try:
            if not (trace.problem or trace.fragile or trace.exchanged or warnings or self.traces > _MOST_TRACES):
                plan = Plan(trace, arrays, found, {}, CpuProgram.divide, CpuProgram.fixed_products)
                plan.storages.clear()
                # An eager pass frees what was saved as it goes, so much scratch memory would raise the peak.
                if plan.scratch_size <= max(_LEAST_SCRATCH_ALLOWED, sum(x.nbytes for x in arrays) // 2):
                    self.plan = plan
                    self.adopt(outline, found)
        except Exception:  # the pass has its answer, which a fault of the compiler must not lose
            self._give_up()
        if not (self.plan or self.program):
            self._give_up()
        return found

    def adopt(self, outline: Outline, expected: Gradients, waits: bool = False) -> None:
        """Take the plan's program, if it is built and gives what an eager pass has just given."""
        try:
            build = functools.partial(CpuProgram, self.plan, None)  # type: ignore[arg-type]
            program = build() if waits else background.without_waiting(build)
            arrays = self._inputs(outline)[0]
            untraced = Trace(CpuProgram.abilities(), arrays, (), ())  # which tells how the arrays overlap
            agrees = TracedCall(untraced, arrays, (), expected).agrees_with(program)
        except background.Pending:
            return
        except Exception:
            agrees = False
        if not agrees:
            return self._give_up()
        program.drop_memory()
        self.plan, self.program, self.balance = None, program, _TRIALS

    def run(self, program: Program, outline: Outline, began: float) -> Gradients | None:
        """Return what the program gives, or None if this pass is not for it."""
        try:
            found = program.run(self._inputs(outline)[0], ())
        except OverflowError:  # of a Python int
            found = MISSED
        program.drop_memory()  # between passes it lies with the other freed buffers, within their limit
        self.balance = min(self.balance + (-1 if found is MISSED else 1), 4 * _TRIALS)
        if len(self.compiled_seconds) < _TRIALS and found is not MISSED:
            self.compiled_seconds.append(race.clock() - began)
            if len(self.compiled_seconds) == _TRIALS and self.eager_seconds:
                self.balance *= min(self.compiled_seconds) < MARGIN * min(self.eager_seconds)
        if self.balance <= 0:
            self._give_up()
        if found is MISSED:
            return None
        scopes.current().policy.stats.calls["jit"]["backward pass"] += 1
        return [g if g is None else hold(g) for g in found]


_passes: dict[Hashable, _Pass] = {}
_seen: Counter[int] = Counter()  # by hash, so that a pass which never recurs keeps nothing alive
_spent = 0  # on traces whose programs have been pushed out


def _find(outline: Outline, work: int) -> _Pass | None:
    global _spent
    if (known := _passes.get(outline.key)) is not None:
        return known
    if len(_seen) >= _MOST_COUNTED:
        _seen.clear()
    _seen[digest := hash(outline.key)] += 1
    # Once there are more passes than places, each must have come ever more often to take one.
    if _seen[digest] < 2 or (len(_passes) >= _MOST_PROGRAMS and _seen[digest] * work < _spent):
        return None
    if len(_passes) >= _MOST_PROGRAMS:
        _passes.pop(next(iter(_passes)), None)
        _spent = 2 * _spent or 16 * TRACE_COST
    known = _passes[outline.key] = _Pass()
    known.count = _seen.pop(digest, 1) - 1
    # A program does not speed products up, and its build takes a core from them. So where they dominate, it can wait.
    known.delay = max(int(outline.terms() / (_TERMS_PER_ELEMENT * work)), 1) ** 2
    return known


def _backward(tape: Tape, seeds: Sequence[tuple[Place, Operand]], variables: Sequence[Place], keep_tape: bool) -> Any:
    """Do what `backward` does, if this pass has come before."""
    entries, began = len(tape.entries), race.clock()
    work = tape.work + _SAVED_PER_ENTRY * entries
    if entries > _MOST_ENTRIES or not large_sweep.suits(tape) or large.is_repeatable.get():
        return None
    if large.library.is_switched_off(SWITCH) or large.library.is_switched_off(large.library.SWITCH):
        return None
    try:
        outline = Outline(tape.entries, seeds, variables)
        known = _find(outline, work)
    except (Unrepeatable, TypeError):  # the latter for an option that cannot be hashed
        return None
    if known is None or known.is_hopeless or not known.turn.acquire(blocking=False):
        return None
    try:
        known.note_numbers(outline)
        if known.program is not None:
            return large.reusing(lambda: known.run(known.program, outline, began))  # type: ignore[arg-type]
        cost = known.delay * (TRACE_COST + TRACE_COST_PER_ENTRY * entries) << 2 * known.traces
        is_due = known.plan is None and known.count >= FEWEST_PASSES and known.count * work >= cost
        if is_due and (large.library.loaded or large.library.is_refused):
            return large.reusing(lambda: known.trace(outline))
        known.count += 1
        waits = known.count * work >= known.delay * BUILD_COST * known.traces
        is_built = known.plan is not None and (waits or not background.is_busy())
        if not is_built:
            del outline  # or the pass could not free what was saved
        began = race.clock()
        found = large_sweep.sweep(tape, seeds, variables, keep_tape or is_built)
        known.eager_seconds = [*known.eager_seconds[-_TRIALS:], race.clock() - began]
        if is_built and found is not None:
            large.reusing(lambda: known.adopt(outline, found, waits))
        return found
    finally:
        known.turn.release()


def forget() -> None:
    """Drop all programs, and what is known of the passes so far."""
    global _spent
    _passes.clear()
    _seen.clear()
    _spent = 0


def _free_turns() -> None:
    for known in _passes.values():
        known.turn = threading.Lock()


LARGE_PASSES.insert(0, _backward)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_turns)
