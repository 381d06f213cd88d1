"""Compiled calls under `grad`: one entry on each tape, whose rule is compiled too.

The traced call is recorded as usual. What its entries saved become further results of the program, so nothing is
computed, or drawn, twice. The entries become a `Stretch`, which is a function like any other: it is compiled, and
under outer tapes it is compiled in this same way, which gives every order.
"""

import copy
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy

from minipy.array.access import may_be_tracked, storage_behind, whole
from minipy.array.storage import Storage, known_storage
from minipy.array.types import AnyArray, Args, Kwargs, Operand, Shape
from minipy.array.values import Array, Stored, Value, fresh, geometry_of, host, own
from minipy.autodiff import kinks, tape
from minipy.autodiff.entries import Entry, Node, Place, Recorder, Repeatable, Step, Write
from minipy.autodiff.primitive import fill
from minipy.autodiff.stretch import Extent, Getter, Stretch, Unrepeatable, saved_by
from minipy.autodiff.writes import write
from minipy.compiler.graph.nodes import NATIVE
from minipy.compiler.schedule.program import MISSED, Program
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.trace import Trace
from minipy.dispatch import scope as scopes
from minipy.transforms.weak import is_weak, weak

_PACKED_UP_TO = 1024  # elements; handing an array from one program to the next costs more than copying these
KINK = "a higher derivative meets abs, hypot, norm or std at zero, which takes the whole tape to get right"


class Compiles(Protocol):
    """What compiles a function. `programs.Compiled` is one."""

    def call(self, args: Args, kwargs: Kwargs) -> Any: ...
    def explain(self) -> str: ...


def tracking(arrays: Sequence[Stored]) -> dict[Recorder, tuple[bool, ...]]:
    """Return, for each tape that tracks some of `arrays`, which ones."""
    return {recorder: tuple([p is not None for p in places]) for recorder, places in tape.sources(arrays).items()}


def obstacle(recorders: Mapping[Recorder, object], arrays: Sequence[Stored], plain: Sequence[Stored]) -> str | None:
    """Say why no program can serve a call that these tapes record."""
    if any(may_be_tracked(x) and tape.live_nodes(storage_behind(x)) for x in plain):
        return "it reaches a tracked array as a plain NumPy array; make that with minipy.numpy, or pass it"
    if any(x.dtype.kind not in "fc" and may_be_tracked(x) and tape.is_tracked(whole(x)) for x in arrays):
        return "it takes the memory of a tracked array as whole numbers"
    if any(recorder.thread != threading.get_ident() for recorder in recorders):
        return "its arrays are tracked by a `grad` in another thread"
    return KINK if len(recorders) > 1 and any(map(kinks.has_met_one, recorders)) else None


class _Kept:
    """The saved values that a program gives after its result, and how a rule finds each among them."""

    def __init__(self, trace: Trace, saved: Sequence[Stored], may_pack: bool) -> None:
        self.values: list[Stored] = []
        self._getters: dict[object, Getter] = {}
        small: dict[numpy.dtype, list[Stored]] = {}
        for key, x in {_identity(x): x for x in saved}.items():
            if not trace.varies(x):
                self._getters[key] = _constant(x)
            elif may_pack and x.size <= _PACKED_UP_TO and x.dtype in NATIVE and not is_weak(x):
                small.setdefault(x.dtype, []).append(x)
            else:
                self._add(x)
        for dtype, group in small.items():
            if len(group) == 1:
                self._add(group[0])
                continue
            pack, start = fill.apply(None, shape=(sum(x.size for x in group),), dtype=dtype, strides=None), 0
            for x in group:
                write(pack[start : start + x.size].reshape(x.shape), x, private=True)
                self._getters[_identity(x)] = _part(len(self.values), start, x.shape if type(x) is Array else None)
                start += x.size
            self.values.append(pack)

    def _add(self, x: Stored) -> None:
        position = len(self.values)
        self._getters[_identity(x)] = lambda kept: kept[position]
        self.values.append(x)

    def getter(self, x: Stored) -> Getter:
        return self._getters[_identity(x)]


def _identity(x: Stored) -> object:
    return storage_behind(x), geometry_of(x), type(x)


def _constant(x: Stored) -> Getter:
    value = host(x)
    if is_weak(x):
        return lambda kept: value
    data = value.copy()
    return lambda kept: fresh(data)


def _part(position: int, start: int, shape: Shape | None) -> Getter:
    def get(kept: Mapping[int, Any]) -> Operand:
        pack = kept[position]
        return pack[start] if shape is None else pack[start : start + math.prod(shape)].reshape(shape)

    return get


class _Reverse(Repeatable):
    """The entry of a compiled call on one tape."""

    def __init__(self, name: str, stretch: Stretch, compiled: Compiles, outputs: list[int], kept: list[int]) -> None:
        super().__init__(name)
        self.stretch, self.compiled = stretch, compiled
        self.outputs = outputs  # the positions of the program's outputs that this tape tracks
        self.kept = kept  # and of the saved values that it needs

    def rule(self, g: tuple[AnyArray | None, ...], *saved: Operand) -> list[Any]:
        parts = {k: part for k, part in enumerate(g) if part is not None}
        # A saved int, such as a step count, is an input: as a plain one it would select the program.
        kept = {k: weak(x) if type(x) is int else x for k, x in zip(self.kept, saved, strict=True)}
        if any(isinstance(part, Value) for part in parts.values()):
            return self.compiled.call((parts, kept), {})
        stored = ({k: _stored(x) for k, x in values.items()} for values in (parts, kept))
        return [host(x) for x in self.compiled.call(tuple(stored), {})]


def _stored(x: Any) -> Any:
    """Return what a sweep over bare arrays gave a rule as a stored value, which is only read."""
    if type(x) is numpy.ndarray:
        return own(x if x.flags.forc else x.copy(order="K"))
    return x


class Taping:
    """One traced call that tapes record. Make it just before the call."""

    def __init__(self, name: str, arrays: Sequence[Stored], compile_: Callable[[Stretch], Compiles]) -> None:
        for x in arrays:
            tape.protect(storage_behind(x))  # copies for earlier entries are no steps of this call
        self._name, self._compile, self._tracked = name, compile_, tracking(arrays)
        self._starts = {recorder: len(recorder.entries or ()) for recorder in self._tracked}
        self._stretches: list[tuple[Recorder, Stretch, list[int]]] = []
        self._reverses: list[_Reverse] = []
        self.warnings: list[str] = []
        """Where the call was warned."""
        self.passing = False
        """Whether what kept the call from compiling lies in its data."""

    def with_saved(self, trace: Trace, arrays: Sequence[Stored], result: object) -> tuple[object, list[Stored]]:
        """Return what the program must give: the call's result, and the values that the tapes saved."""
        if self.warnings:
            raise Untraceable(f"under grad it gives a warning, which a program would not ({self.warnings[0]})")
        try:
            values = scopes.call(self._cut, (trace, arrays), {}, observer=trace)
        except Unrepeatable as error:
            raise Untraceable(f"under grad, {error}") from None
        if trace.problem:
            raise Untraceable(trace.problem)
        return result, values

    def _cut(self, trace: Trace, arrays: Sequence[Stored]) -> list[Stored]:
        entries = {recorder: (recorder.entries or [])[start:] for recorder, start in self._starts.items()}
        saved = {recorder: saved_by(found) for recorder, found in entries.items()}
        if len(entries) > 1 and any(kinks.is_at_kink(entry) for found in entries.values() for entry in found):
            self.passing = True  # otherwise the search has left a guard in the trace
            raise Untraceable(KINK)
        # An outer tape would give zeros, and not None, to the unused members of a pack.
        kept = _Kept(trace, [x for found in saved.values() for x in found], may_pack=len(entries) == 1)
        extents = [Extent(*span) for span in trace.spans]
        for recorder, found in entries.items():
            stretch = Stretch(found, recorder, arrays, extents, self._tracked[recorder], kept.getter)
            mine = set(map(_identity, saved[recorder]))
            needed = [k for k, x in enumerate(kept.values) if len(entries) == 1 or _identity(x) in mine]
            self._stretches.append((recorder, stretch, needed))
        return kept.values

    def note_outputs(self, storages: Sequence[Storage]) -> None:
        """Learn which allocations of the traced call each run of the program makes anew."""
        for recorder, stretch, needed in self._stretches:
            outputs = [k for k, storage in enumerate(storages) if stretch.gives(tape.node_of(storage, recorder))]
            self._reverses.append(_Reverse(self._name, stretch, self._compile(stretch), outputs, needed))

    def around(self, program: Program) -> "TapedProgram":
        """Return the call's program, such that it records its runs."""
        return TapedProgram(program, self._reverses)


class _Pending(NamedTuple):
    recorder: Recorder
    reverse: _Reverse
    sources: list[Place | None]


class TapedProgram:
    """A program for calls whose arrays are tracked in one pattern."""

    def __init__(self, program: Program, reverses: Sequence[_Reverse]) -> None:
        self._program, self._reverses, self.effects = program, reverses, program.effects

    @property
    def runs(self) -> int:
        return self._program.runs

    @property
    def description(self) -> list[str]:
        """The lines that `explain` shows."""
        first, *rest = self._program.description
        backward = [line for reverse in self._reverses for line in reverse.compiled.explain().splitlines()]
        return [f"under {len(self._reverses)} tapes, {first}", *rest, *(f"| {line}" for line in backward)]

    @tape.held()
    def run(self, arrays: Sequence[Stored], floats: Sequence[float]) -> Any:
        """Return the function's result, or `MISSED`."""
        pending = []
        for recorder, reverse in zip(tape.sources(arrays), self._reverses, strict=True):
            for inlet in reverse.stretch.written:
                storage = storage_behind(arrays[inlet.array])
                if known_storage(storage.root) is storage and not tape.is_tracked(arrays[inlet.array]):
                    return MISSED  # an eager write may have to warn of a plain array that shares the memory
            read = reverse.stretch.read
            nodes = [tape.node_of(storage_behind(arrays[inlet.array]), recorder) for inlet in read]
            pending.append(
                _Pending(recorder, reverse, [n and i.place(arrays, n) for i, n in zip(read, nodes, strict=True)])
            )
        steps: list[Step] = []
        outcome = self._program.run(
            arrays, floats, made=lambda storages: steps.extend([_record(*p, arrays, storages) for p in pending])
        )
        if outcome is MISSED:
            return MISSED
        result, kept = outcome
        for (recorder, reverse, _), step in zip(pending, steps, strict=True):
            step.saved += [tape.keep(kept[k], recorder) for k in reverse.kept]
        return result


def _record(
    recorder: Recorder,
    reverse: _Reverse,
    sources: list[Place | None],
    arrays: Sequence[Stored],
    storages: Sequence[Storage],
) -> Step:
    """Put a run on one tape: an entry that gives its outputs and what it wrote, and a write of each of the latter."""
    results = []
    for position in reverse.outputs:
        results.append(Node(recorder, storages[position].root))
        storages[position].nodes += (results[-1],)
    writes = []
    for inlet in reverse.stretch.written:
        x = arrays[inlet.array]
        node = tape.node_of(storage_behind(x), recorder)
        results.append(copy.copy(inlet.node))
        writes.append(Write(inlet.place(arrays, node or tape.track(x, recorder)), results[-1], [], False, node is None))
    step = Step(sources, reverse.rule, [])
    for entry in (Entry(reverse, tuple(results), (step,)), *writes):
        recorder.append(entry)
    return step
