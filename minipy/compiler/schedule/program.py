"""A compiled call, as every target runs it: bind the arrays, run the segments, make the result."""

import abc
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy

from minipy.array.access import is_writable, storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.basics import generators
from minipy.basics.locking import holding
from minipy.compiler.graph.nodes import GraphNode
from minipy.compiler.schedule.effects import Effects
from minipy.compiler.schedule.kernel import Division, Launch, Work
from minipy.compiler.schedule.native import NativeLaunch
from minipy.compiler.schedule.plan import Plan
from minipy.compiler.schedule.products import Product
from minipy.compiler.schedule.provenance import Provenance
from minipy.compiler.schedule.tiles import Tiles
from minipy.compiler.tracing.host_step import HostStep
from minipy.compiler.tracing.lower import Abilities
from minipy.dispatch.monitor import monitors
from minipy.engines.base import Engine

_KERNELS_SHOWN = 10

MISSED: Any = object()
"""What a run returns if a guard failed. It has then changed nothing."""


Made = Callable[[Sequence[Storage]], None]


class Trial:
    """A run that only tests a program. Loops and steps with effects are not run: they get `answers`, in order."""

    def __init__(self, answers: Iterable[list[numpy.ndarray]], spoiled: bool) -> None:
        self.answers = iter(answers)
        self.spoiled = spoiled  # whether memory that the program leaves unset is to show as NaN
        self.given: list[numpy.ndarray] = []  # what those steps were given


class Frame:
    """The memory of one call in progress. It is kept for the next; concurrent calls get one each."""

    def __init__(self) -> None:
        self.segments: list[Callable[[], Any]] = []  # each returns true if a guard failed
        self.handles: dict[Any, Any] = {}
        self.arrays: Sequence[Stored] = ()
        self.storages: list[Storage] = []
        self.trial: Trial | None = None

    def run_step(self, step: HostStep, arrays: Sequence[numpy.ndarray]) -> list[numpy.ndarray] | None:
        """Return the arrays that a Python call gives, or None if a guard on its result fails."""
        if self.trial is not None and step.answered:
            self.trial.given += [array.copy() for array in arrays]
            return next(self.trial.answers)
        return step.run(arrays, self.handles)

    def spoil(self) -> None:
        """Set every bit of the scratch memory and of the outputs."""
        raise NotImplementedError

    def bind(self, floats: Sequence[float]) -> None:
        """Point the table at `arrays`, and at new `storages` for the outputs."""
        raise NotImplementedError

    def split(self, number: int) -> list[Callable[[], Any]]:
        """Return one of the `segments` as a call for each of its steps, if they can run apart, or else as one call."""
        return [self.segments[number]]

    def finish(self) -> None:
        """After a run whose guards held, account for what it wrote."""


class Program(abc.ABC):
    """One path through a function, for one signature."""

    cautious: "type[Program] | None" = None
    """The same target without its compiler's optimiser, for when that has produced wrong code."""
    divide: ClassVar["staticmethod[[Work], Division]"]
    fixed_products: ClassVar[bool]

    @staticmethod
    @abc.abstractmethod
    def abilities() -> Abilities:
        """Say what this target can do, or raise `BuildError` if it can do nothing."""

    def __init__(self, plan: Plan, engine: Engine | None) -> None:
        self.inputs, self.written, self.generators = plan.inputs, plan.written, plan.generators
        self.build_result = plan.build_result
        self.python_calls = sum(isinstance(step, GraphNode) for step in plan.steps)
        self.description = _describe(plan)
        self.name, self.provenance, self.saved = "", _by_segment(plan), plan.saved  # for a profile
        self.runs = 0
        self.effects: Effects | None = None  # with these, `run` returns only what they are made from
        self.read_only: tuple[int, ...] = ()  # the arrays that were read-only in the trace, as its results may be
        self.turn: threading.RLock | None = None  # held while the program draws from a generator of its own
        self._frames: list[Frame] = []

    @abc.abstractmethod
    def new_frame(self) -> Frame:
        """Return memory for one more concurrent call."""

    def drop_memory(self) -> None:
        """Let go of the scratch memory that is kept from call to call."""
        self._frames.clear()

    def run(
        self, arrays: Sequence[Stored], floats: Sequence[float], trial: Trial | None = None, made: Made | None = None
    ) -> Any:
        """Return the function's result, or `MISSED`. `made` is told of the outputs before anything is built of them."""
        for position in self.read_only:
            if is_writable(arrays[position]):
                return MISSED
        for position in self.written:
            source = self.inputs[position]
            if not all(is_writable(arrays[k]) for k in source.must_be_writable):
                return MISSED
            tape.protect(storage_behind(arrays[source.array]))
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self.new_frame()
        frame.arrays, frame.trial = arrays, trial
        frame.bind(floats)
        if trial is not None and trial.spoiled:
            frame.spoil()
        held = watching[-1].running(self, frame) if (watching := monitors()) else self.execute(frame)
        result = MISSED
        if held:
            frame.finish()
            if made is not None:
                made(frame.storages)
            result = self.build_result(arrays, frame.storages)
            self.runs += trial is None
        frame.arrays, frame.storages, frame.trial = (), [], None
        self._frames.append(frame)
        return result

    def execute(self, frame: Frame) -> bool:
        """Run the segments of a bound frame, and tell whether the guards held."""
        if not self.python_calls:
            return not (frame.segments and frame.segments[0]())
        return (self._run_or_rewind if self.turn is None else holding(self.turn)(self._run_or_rewind))(frame)

    def _run_or_rewind(self, frame: Frame) -> bool:
        states = [generators.save(generator) for generator in self.generators]
        try:
            # Kernels raise no floating-point warnings, and the steps between them follow suit.
            with numpy.errstate(all="ignore"):
                held = not any(segment() for segment in frame.segments)
        except Exception:
            held = False  # the eager call raises it again, at the user's line and with the writes before it done
        finally:
            frame.handles.clear()
        if not held:
            for generator, state in zip(self.generators, states, strict=True):
                generators.restore(generator, state)
        return held


def _by_segment(plan: Plan) -> list[list[Provenance]]:
    """Return where the launches of each segment came from, with kernels numbered as `explain` numbers them."""
    names = {kernel: f"kernel {number}" for number, kernel in enumerate(plan.kernels)}
    segments: list[list[Provenance]] = []
    for step, before, known in zip(plan.steps, [None, *plan.steps], plan.provenance, strict=False):
        if before is None or isinstance(step, GraphNode) or isinstance(before, GraphNode):
            segments.append([])
        known = known._replace(runner=names[step.kernel]) if isinstance(step, Launch) else known
        segments[-1] += [known] * (len(step.step.stages) if isinstance(step, NativeLaunch) else 1)
    return segments


def _describe(plan: Plan) -> list[str]:
    """Return the lines that `explain` shows for a program."""
    products = sum(isinstance(step, Product) for step in plan.steps)
    calls = Counter(step.op for step in plan.steps if isinstance(step, GraphNode))
    count = sum(kernel.count for kernel in plan.kernels.values())
    lines = [
        f"{len(plan.kernels)} kernels in {count} launches, {products} matrix products, "
        f"{calls.total()} calls of Python, {plan.scratch_size:,} bytes of scratch memory"
    ]
    sweeps = Counter(step.description for step in plan.steps if isinstance(step, Tiles))
    lines += [f"tiles, {n} times: {text}" for text, n in sweeps.items()]
    heaviest = sorted(enumerate(plan.kernels.values()), key=lambda k: -k[1].count * math.prod(k[1].largest))
    for number, kernel in sorted(heaviest[:_KERNELS_SHOWN], key=lambda k: k[0]):
        work = [s.how or s.op for s in kernel.kernel.statements if s.op not in ("number", "load", "store")]
        names = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(work).items()) or "copy"
        lines.append(f"kernel {number}, {kernel.count} launches over {tuple(kernel.largest)}: {names}")
    if len(heaviest) > _KERNELS_SHOWN:
        lines.append(f"and {len(heaviest) - _KERNELS_SHOWN} lighter kernels")
    native = Counter(step.name for step in plan.steps if isinstance(step, NativeLaunch))
    lines += [f"native step, {n} times: {name}" for name, n in native.items()]
    lines += [f"Python call, {n} times: {name}" for name, n in calls.items()]
    lines += [f"loop, {n} times: {text}" for text, n in plan.loops.items()]
    lines += [f"guard, {n} times: {text}" for text, n in plan.guards.items()]
    return lines
