"""Trying a new program on the inputs of its traced call, before any call depends on it."""

import functools
from collections.abc import Callable, Sequence

import numpy

from minipy.array.access import is_writable
from minipy.array.storage import Storage
from minipy.array.values import Stored, Value, geometry_of, host, over
from minipy.basics import layout, tree
from minipy.compiler.agreement import DISAGREES, UNOPTIMIZED, Nudge, agrees
from minipy.compiler.schedule.plan import Plan
from minipy.compiler.schedule.program import MISSED, Program, Trial
from minipy.compiler.tracing.buffers import Untraceable, bytes_of
from minipy.compiler.tracing.trace import Trace
from minipy.engines.base import Engine
from minipy.errors import warn


class Mismatch(Untraceable):
    """No build of a program gives the traced call's results."""


class TracedCall:
    """A call that has run: what it was given and what came of it."""

    def __init__(self, trace: Trace, arrays: Sequence[Stored], floats: Sequence[Stored], result: object) -> None:
        self._trace, self._arrays, self._floats = trace, arrays, [float(host(x)) for x in floats]
        self._written = [k for position in sorted(trace.overwritten) for k in trace.spans[position].members]
        self.was_doubted = False  # whether a program's results needed more than one run to pass
        self.bore_nudge = False  # whether its guards held in any of those
        self._expected = self._outcome(result, arrays, [x for step in trace.exchanged for x in step.given])

    def _outcome(self, result: object, arrays: Sequence[Stored], given: list[numpy.ndarray]) -> list[numpy.ndarray]:
        leaves = [x for x in tree.leaves(result) if isinstance(x, (Value, float, int))]
        values = [numpy.asarray(host(x)) for x in (*leaves, *(arrays[k] for k in self._written), *given)]
        return [x for x in values if x.dtype.kind in "biufc"]

    def _inputs(self, nudge: Nudge | None) -> list[Stored]:
        """Return the arrays as the call found them. Any that a run or `nudge` would change is a copy."""
        arrays = list(self._arrays)
        for position, span in enumerate(self._trace.spans):
            before = self._trace.overwritten.get(position)
            if before is None and nudge is None:
                continue
            storage = Storage((bytes_of(arrays[span.members[0]], span) if before is None else before).copy())
            for k in span.members:
                where = geometry_of(arrays[k])
                data = layout.window(storage.root, where._replace(offset=where.offset - span.low))
                if nudge is not None and where.dtype.kind in "fc":
                    data[...] = nudge(data)
                data.setflags(write=is_writable(arrays[k]))
                arrays[k] = over(data, storage, type(arrays[k]))
        return arrays

    def _run(self, program: Program, nudge: Nudge | None) -> list[numpy.ndarray] | None:
        """Return what a program makes of the inputs, perhaps nudged; or None if a guard fails."""
        self.was_doubted |= nudge is not None
        answers = [[nudge(x) if nudge else x for x in step.results] for step in self._trace.exchanged]
        floats = nudge(numpy.array(self._floats)).tolist() if nudge else self._floats
        arrays, trial = self._inputs(nudge), Trial(answers, spoiled=nudge is not None)
        result = program.run(arrays, floats, trial)
        self.bore_nudge |= nudge is not None and result is not MISSED
        return None if result is MISSED else self._outcome(result, arrays, trial.given)

    def unset_by(self, program: Program) -> int:
        """Return how many elements of a program's results come from memory that it never set."""
        return sum(int((x != x).sum()) for x in self._run(program, lambda x: x) or ())

    def reads_unset_memory(self, program: Program, cautious: Callable[[], Program]) -> bool:
        """Tell whether a program passed by a fault. Only what `np.empty` left unset in every build is excused."""
        if not self.was_doubted or (count := self.unset_by(program)) <= sum((x != x).sum() for x in self._expected):
            return False
        return count > self.unset_by(cautious())

    def agrees_with(self, program: Program) -> bool:
        """Tell whether nothing but rounding sets the program's results apart from this call's."""
        return agrees(functools.partial(self._run, program), self._expected)


def verified(target: type[Program], plan: Plan, engine: Engine | None, call: TracedCall) -> Program:
    """Return a build of `plan` that gives the results of `call`, or raise `Mismatch`. Any fault is warned of."""
    program = target(plan, engine)
    cautious = functools.partial(target.cautious, plan, engine) if target.cautious else None
    if call.agrees_with(program) and not (cautious and call.reads_unset_memory(program, cautious)):
        return program
    if not call.bore_nudge:  # nothing tells rounding from a fault, and such a program would hardly serve another call
        raise Mismatch("its program holds only for these very values, and cannot be checked against them")
    if cautious and call.agrees_with(program := cautious()):
        warn(f"{DISAGREES} {UNOPTIMIZED}", RuntimeWarning)
        return program
    warn(f"{DISAGREES} This call's result is right, and later calls run eagerly.", RuntimeWarning)
    raise Mismatch("its compiled code gave other results than its traced call")
