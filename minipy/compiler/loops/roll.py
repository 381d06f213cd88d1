"""One loop in one traced call: when to roll it, running it, and going on in Python where the routine stops."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CellType, FrameType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from minipy.array.values import host
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, call_on_host
from minipy.compiler.loops import handover
from minipy.compiler.loops.card.batches import CardBatch
from minipy.compiler.loops.card.operation import card_loop
from minipy.compiler.loops.checkpoints import chosen_budget
from minipy.compiler.loops.operation import Given, LoopRoutine
from minipy.compiler.loops.plan import Lessons, LoopPlan, Request, Way, outputs_of, planned
from minipy.compiler.loops.reading.draws import OUT_OF_ORDER, Stream
from minipy.compiler.loops.reading.merging import Filling
from minipy.compiler.loops.reading.objects import MOST_UNROLLED
from minipy.compiler.loops.reading.world import Scope
from minipy.compiler.loops.routine.builder import MOST_STATEMENTS, TooLong
from minipy.compiler.loops.routine.ir import (
    FULL,
    Assign,
    Buffer,
    Call,
    If,
    Loop,
    Statement,
    Unrollable,
    Unsettled,
    influenced,
    is_static,
    points,
    sources,
    targets,
    walk,
    written_in,
)
from minipy.compiler.loops.routine.simplify import SMALL
from minipy.compiler.loops.symbolic.indexing import OVERHANGING
from minipy.compiler.loops.syntax.liveness import LoopNode, analysis
from minipy.compiler.loops.syntax.source import Source
from minipy.compiler.tracing.trace import Trace
from minipy.dispatch import scope as scopes
from minipy.errors import line_of
from minipy.native.toolchain import BuildError
from minipy.transforms.batching import run as batching
from minipy.transforms.weak import is_varying

FEWEST_TRIPS = 3
MOST_UNROLLED_STEPS = 2500
"""A loop of fewer steps in all is traced trip by trip, which fuses across trips, unless it branches on data."""

_MOST_UNSETTLED = 3  # trips that Python runs in the hope that the loop's variables settle
_WORTH_A_RUN = 400  # steps. A run that does fewer before it stops has cost more than it saved
_MOST_POOR_RUNS = 6
_MOST_WASTED, _WASTED_IN_VAIN = 48, 4  # readings for such runs; and what one that leads to no run counts as
_UNLIKE_TRIPS = 6
_LARGEST_FOR_THE_HOST = 4096  # points of a statement, in a loop that runs on the host although the context is a card
_MOST_GROWN = 64 << 20  # bytes; a run with more than this keeps what it has done when it runs out of room


class Run(NamedTuple):
    """What the routine did: how it ended, and the new values of the frame's variables."""

    way: Way
    trips: int
    variables: dict[str | None, object]


@dataclass
class _Record:
    """How often one trace has met a loop, and how much reading has gone to waste since it last paid."""

    met: int = 0
    wasted: int = 0


_records: WeakKeyDictionary[Trace, dict[LoopNode, _Record]] = WeakKeyDictionary()


class Roller:
    """Is asked before each trip that Python would run."""

    def __init__(self, trace: Trace, source: Source, node: LoopNode, cells: Mapping[str, CellType]) -> None:
        self._trace, self._source, self._node, self._cells = trace, source, node, cells
        self._lessons = Lessons()
        self._line = line_of(source.code, node.lineno)
        self._record = record = _records.setdefault(trace, {}).setdefault(node, _Record())
        record.met += 1
        # Inside a loop that Python runs, one that has not been worth reading is tried ever more rarely.
        self.next_attempt: float = math.inf if record.wasted > _MOST_WASTED and record.met.bit_count() > 1 else 0
        """The position before which there is no point in asking."""
        self._unsettled = self._poor_runs = 0

    def attempt(self, frame: FrameType, sequence: object, position: int, count: int | None) -> Run | None:
        """Run as many trips as the routine can, or return None if Python is to run the next."""
        names, code = analysis(self._source.node), self._source.code
        scope = Scope(names.locals, names, code, frame.f_globals, self._cells, initial=dict(frame.f_locals))
        self.next_attempt = position + 1
        profiler = sys.getprofile()
        audited = hasattr(profiler, "spares_primitives")  # none of the user's code runs here
        try:
            if audited:
                sys.setprofile(None)
            commit = self._rehearse(Request(self._node, scope, sequence, position, count, tape.depth()))
            self._record.wasted += 1 if commit else _WASTED_IN_VAIN
            return commit and commit()
        finally:
            if audited:
                sys.setprofile(profiler)

    def _rehearse(self, request: Request) -> Callable[[], Run] | None:
        """Do all that changes nothing, and return a function that does the rest."""
        chosen_budget()  # a bad setting is the user's to mend, and must not pass for a fault of the compiler below
        try:
            plan = planned(request, self._lessons)
            if plan.streams and (observer := scopes.current().observer) and observer.find(batching.Run):
                raise Unrollable("it draws random numbers under vmap; draw them beforehand, and map over them")
            varying = self._varying(plan)
            follows_data = any(_condition(s) in varying for s in walk(plan.statements))
            steps = _steps(plan.statements, varying)
            if not follows_data and self._is_short(request, steps * _weight(plan, varying)):
                return None
            return self._try_out(plan, written_in(plan.statements) if follows_data else varying, steps)
        except Unrollable as error:
            self._unsettled += 1
            if isinstance(error, Filling) and request.position < MOST_UNROLLED:
                self.next_attempt = 3 * request.position + 1
            elif not isinstance(error, Unsettled) or self._unsettled > _MOST_UNSETTLED:
                self._give_up(str(error) + f" ({error.line})" * bool(error.line))
        except (TooLong, RecursionError):
            self._give_up(f"its body is past the limit of {MOST_STATEMENTS:,} steps")
        except BuildError as error:
            self._give_up(f"it could not be compiled: {str(error).splitlines()[0]}")
        except Exception as error:  # Python can still run the loop, so a fault here must not fail the call
            self._give_up(f"the compiler failed: {error!r}")
        return None

    def _give_up(self, reason: str) -> None:
        self.next_attempt = math.inf
        self._trace.note_unrolled(f"the loop at {self._line} is not rolled, because {reason}")

    def _varying(self, plan: LoopPlan) -> set[Buffer]:
        """Return the buffers whose values may differ in another call."""
        found = {buffer for buffer, x in plan.inputs.operands.items() if is_varying(x) or tape.is_tracked(x)}
        found |= {home.ref.buffer for home, x in plan.starts if x.ref.buffer in found}
        found |= {ref.buffer for pile in plan.piles.by_list.values() if pile.window for ref in pile.arrays}
        found |= {cells.values.buffer for cells in plan.piles.sheets if not cells.is_constant}
        found |= {buffer for stream in plan.streams for buffer in stream.arrays.values()}
        return influenced(plan.statements, found, smoothly=False)

    def _is_short(self, request: Request, steps: float) -> bool:
        """Tell whether tracing each trip is better, and if so put off the next attempt."""
        enough = MOST_UNROLLED_STEPS / steps
        if request.length is not None and request.length <= enough:
            self.next_attempt = math.inf
        elif request.length is None and request.position + 1 < enough // 8:  # nothing tells how long a `while` runs
            self.next_attempt = enough // 8
        return self.next_attempt > request.position + 1

    def _try_out(self, plan: LoopPlan, varying: set[Buffer], steps: float) -> Callable[[], Run] | None:
        sizes = (points(s.target.shape) for s in walk(plan.statements) if isinstance(s, Assign))
        on_card = not scopes.on_cpu() and max(sizes) > _LARGEST_FOR_THE_HOST
        if on_card and plan.outcome.size > SMALL:
            raise Unrollable("it leaves more arrays in variables than a kernel on a card reports")
        given = handover.operands_of(plan)
        for stream in plan.streams:
            state, *arrays = stream.draw_ahead()
            stream.put_back(state)
            given.update(zip(stream.arrays.values(), arrays, strict=True))
        operands: list[Given] = [plan.most_trips, *given.values()]
        outputs = [plan.trips.buffer, plan.outcome, *outputs_of(plan.exits), *handover.changed_by(plan)]
        exits = [way._replace(values={}) for way in plan.exits]  # a program keeps none of this call's objects
        routine = (card_loop if on_card else LoopRoutine)(
            f"the loop at {self._line}",
            plan.statements,
            [plan.limit.buffer, *given],
            list(dict.fromkeys(outputs)),
            functools.partial(handover.rank_tags, plan.outcome, exits),
        )
        routine.batches_as = None if scopes.on_cpu() else CardBatch
        active = routine.active(list(map(tape.is_tracked, operands)))
        if lines := {line for line, args in plan.algebra.through_math.items() if not active.isdisjoint(args)}:
            self._lessons.tracked_math |= lines
            return self._rehearse(plan.request)
        if any(buffer in active and line not in self._trace.dropped_at for buffer, line in plan.algebra.floated):
            raise Unsettled("it drops a gradient by float() or the math module, of which Python must warn")
        routine.prepare(operands)
        memory, stop = routine.try_out(list(map(host, operands)))
        trips = int(memory[plan.trips.buffer][0])
        if stop is not None and str(stop).startswith(OUT_OF_ORDER):
            mixed = (x for x in plan.streams if isinstance(x, Stream) and x.period[1:])
            self._lessons.manners.update((id(x.source), x.manner()) for x in mixed)
            return self._rehearse(plan.request)
        if stop is not None:
            self._stopped(str(stop), plan.request.position + trips, trips * steps)
            if str(stop).startswith(FULL) and sum(x.nbytes for x in memory.values()) < _MOST_GROWN:
                self.next_attempt = plan.request.position + 1
                return self._rehearse(plan.request)  # so that one run, with room to spare, serves later calls too
            if not trips:
                return None
            operands[0] = trips
            memory, _ = routine.try_out(list(map(host, operands)))
        handover.check_aliases(memory[plan.outcome], exits)

        if trips * steps >= _WORTH_A_RUN:
            self._record.wasted = 0

        def commit() -> Run:
            states = []
            for stream in plan.streams:
                state, *arrays = call_on_host(stream.draw_ahead, (), {}, Exchange(), effects=stream.source)
                given.update(zip(stream.arrays.values(), arrays, strict=True))
                states.append(state)
            results = dict(zip(routine.outputs, routine.apply(operands[0], *given.values()), strict=True))
            aftermath = handover.Aftermath(plan, results, varying)
            for stream, state in zip(plan.streams, states, strict=True):
                call_on_host(stream.put_back, (state, *aftermath.drawn(stream)), {}, Exchange(), effects=stream.source)
            if not all(isinstance(x, Stream) for x in plan.streams):
                self._trace.may_be_slower = True
                self._trace.note_loop(f"the loop at {self._line} calls Python for each of its random draws")
            if trips == plan.most_trips:
                self.next_attempt = math.inf
            self._trace.note_loop(f"the loop at {self._line} is rolled" + ", as one kernel on the card" * on_card)
            return Run(aftermath.exit.way, trips, aftermath.apply())

        return commit

    def _stopped(self, reason: str, position: int, steps: float) -> None:
        """Learn from a trip that the routine could not do."""
        self.next_attempt = position + 1
        if reason.startswith(FULL):
            self._lessons.room *= 8
            self._lessons.growth *= 8
        elif reason.startswith(OVERHANGING):
            self._lessons.cut_slices = True
        else:
            self._trace.note_loop(f"the loop at {self._line} leaves a trip to Python where {reason}")
            self._poor_runs += steps < _WORTH_A_RUN
            if self._poor_runs > _MOST_POOR_RUNS:
                self._give_up("it leaves too many trips to Python")
            elif steps < _WORTH_A_RUN:
                self.next_attempt = position + 2**self._poor_runs // 2


def _condition(s: Statement) -> Buffer | None:
    return s.condition.buffer if isinstance(s, If) else s.again.buffer if isinstance(s, Loop) else None


def _weight(plan: LoopPlan, varying: set[Buffer]) -> int:
    """Return what a traced step costs. Trips that differ in where they write, or in shape, share no kernels."""
    followed = varying - {ref.buffer for pile in plan.piles.by_list.values() for ref in pile.arrays}
    written = (ref for s in walk(plan.statements) for ref in targets(s) if ref.buffer in followed)
    differs = any(not is_static(ref.shape) or (ref.terms and points(ref.shape) > 1) for ref in written)
    return _UNLIKE_TRIPS if differs else 1


def _steps(statements: list[Statement], varying: set[Buffer]) -> float:
    """Return about how many steps a trace takes for one trip. An inner loop counts as many."""
    found = list(walk(statements))
    if sum(isinstance(s, Loop) for s in found) > 1:
        return max(MOST_UNROLLED_STEPS / 2, 1)

    def is_step(s: Statement) -> bool:
        if not isinstance(s, Assign):
            return isinstance(s, Call)
        moves_data = any(ref.terms or ref.offset for ref in (s.target, *sources(s)))
        return s.primitive is not None or (moves_data and s.target.buffer in varying)

    return max(sum(map(is_step, found)), 1)
