"""Trying a new program on the inputs of its traced call, before any call depends on it.

Kernels round differently from NumPy, and ill-conditioned or chaotic work magnifies that without limit. So a
difference counts as a fault only if it is far larger than what nudging the inputs by a few roundings causes.
"""

from collections.abc import Callable, Sequence

import numpy

from minipy.array.access import is_writable
from minipy.array.storage import Storage
from minipy.array.values import Stored, Value, geometry_of, host, over
from minipy.basics import layout, tree
from minipy.compiler.schedule.plan import Plan
from minipy.compiler.schedule.program import MISSED, Program, Trial
from minipy.compiler.tracing.buffers import Untraceable, bytes_of
from minipy.compiler.tracing.trace import Trace
from minipy.engines.base import Engine
from minipy.errors import warn

_TOLERANCES = {2: 5e-2, 4: 5e-3}  # by the bytes of a float, relative to an array's largest element
_TIGHTEST = 1e-7
_NUDGE = 8  # roundings
_NUDGED_RUNS = 3
_MARGIN = 200  # times the effect of a nudge
_BLOCK = 1 << 15  # elements compared at once, so that the check needs little memory


class Mismatch(Untraceable):
    """No build of a program gives the traced call's results."""


class TracedCall:
    """A call that has run: what it was given and what came of it."""

    def __init__(self, trace: Trace, arrays: Sequence[Stored], floats: Sequence[Stored], result: object) -> None:
        self._trace, self._arrays, self._floats = trace, arrays, [float(host(x)) for x in floats]
        self._written = [k for position in sorted(trace.overwritten) for k in trace.spans[position].members]
        self._expected = self._outcome(result, arrays, [x for step in trace.exchanged for x in step.given])

    def _outcome(self, result: object, arrays: Sequence[Stored], given: list[numpy.ndarray]) -> list[numpy.ndarray]:
        leaves = [x for x in tree.leaves(result) if isinstance(x, (Value, float, int))]
        values = [numpy.asarray(host(x)) for x in (*leaves, *(arrays[k] for k in self._written), *given)]
        return [x for x in values if x.dtype.kind in "biufc"]

    def _inputs(self, nudge: Callable[[numpy.ndarray], numpy.ndarray] | None) -> list[Stored]:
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

    def _run(self, program: Program, seed: int | None) -> list[numpy.ndarray] | None:
        """Return what a program makes of the inputs, nudged if there is a `seed`; or None if a guard fails."""
        nudge = None if seed is None else _nudger(seed)
        answers = [[nudge(x) if nudge else x for x in step.results] for step in self._trace.exchanged]
        floats = nudge(numpy.array(self._floats)).tolist() if nudge else self._floats
        arrays, trial = self._inputs(nudge), Trial(answers, spoiled=nudge is not None)
        result = program.run(arrays, floats, trial)
        return None if result is MISSED else self._outcome(result, arrays, trial.given)

    def agrees_with(self, program: Program) -> bool:
        """Tell whether nothing but rounding sets the program's results apart from this call's."""
        with numpy.errstate(all="ignore"):
            found = self._run(program, None)
            if found is None:
                return True  # a guard on a value that rounds differently; it only costs a miss
            gaps = {k: _gap(a, b) for k, (a, b) in enumerate(zip(found, self._expected, strict=True))}
            doubtful = {k: gap for k, gap in gaps.items() if gap and gap > _allowed(self._expected[k])}
            for seed in range(_NUDGED_RUNS):
                if not doubtful:
                    break
                nudged = self._run(program, seed)
                if nudged is not None:
                    doubtful = {k: gap for k, gap in doubtful.items() if gap > _MARGIN * _gap(found[k], nudged[k])}
        return not doubtful


def _nudger(seed: int) -> Callable[[numpy.ndarray], numpy.ndarray]:
    generator = numpy.random.default_rng(seed)

    def nudge(x: numpy.ndarray) -> numpy.ndarray:
        if x.dtype.kind not in "fc":
            return x
        return (x * (1 + _NUDGE * numpy.finfo(x.dtype).eps * generator.uniform(-1, 1, x.shape))).astype(x.dtype)

    return nudge


def _blocks(*arrays: numpy.ndarray) -> numpy.nditer:
    return numpy.nditer(arrays, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK)


def _gap(a: numpy.ndarray, b: numpy.ndarray) -> float:
    """Return the largest difference between two arrays. NaN equals NaN, and is infinitely far from all else."""
    largest = 0.0
    for x, y in _blocks(a, b):
        if not (x == y).all():
            differs = (x != y) & ((x == x) | (y == y))
            wide = numpy.result_type(x.dtype, float)
            gaps = abs(x[differs].astype(wide) - y[differs].astype(wide))
            least = float(x.dtype.kind in "iu" and differs.any())  # large integers may meet as floats
            largest = max(largest, float(numpy.where(gaps == gaps, gaps, numpy.inf).max(initial=least)))
    return largest


def _allowed(expected: numpy.ndarray) -> float:
    """Return the gap that needs no further look."""
    if expected.dtype.kind not in "fc":
        return 0.0
    limits = numpy.finfo(expected.dtype)
    scale = max((float(abs(x[numpy.isfinite(x)]).max(initial=0)) for x in _blocks(expected)), default=0.0)
    return _TOLERANCES.get(limits.dtype.itemsize, _TIGHTEST) * scale + float(limits.tiny)


def verified(target: type[Program], plan: Plan, engine: Engine | None, call: TracedCall) -> Program:
    """Return a build of `plan` that gives the results of `call`, or raise `Mismatch`. Any fault is warned of."""
    program = target(plan, engine)
    if call.agrees_with(program):
        return program
    problem = "Code that minipy.jit compiled gave other results than NumPy, so it is not used."
    remedy = "Another C++ compiler, named in CXX, may do better."
    if target.cautious is not None and call.agrees_with(program := target.cautious(plan, engine)):
        warn(f"{problem} A slower build without optimisation agrees, and takes its place. {remedy}", RuntimeWarning)
        return program
    warn(f"{problem} This call's result is right, and later calls run eagerly.", RuntimeWarning)
    raise Mismatch("its compiled code gave other results than its traced call")
