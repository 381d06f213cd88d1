"""`checkpoint`: forget what a stretch of calls saved, and compute it again when the backward pass asks.

The user's function runs once, recorded as usual, while a log takes down its primitive calls and writes.
The tape keeps its entries, and loses only those saved arrays that the log can rebuild. Replaying the log,
and not the function, means that closures, random draws and side effects cannot differ the second time.
An outer checkpoint in turn forgets the values that an inner one starts from.
"""

import contextvars
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.access import storage_behind, whole
from minipy.array.storage import Storage
from minipy.array.types import AnyArray, Kwargs, Operand
from minipy.array.values import Array, Scalar, Stored, Value, geometry_of, over
from minipy.autodiff import kinks, tape
from minipy.autodiff.entries import Entry, Rule, Saved, Step, Write, no_cotangents
from minipy.autodiff.primitive import Primitive, fill, hold
from minipy.autodiff.writes import write
from minipy.basics import layout
from minipy.basics.pickling import picklable
from minipy.basics.sites import Site
from minipy.dispatch import monitor, scope
from minipy.dispatch.observer import Observer

__all__: list[str] = []

_ADOPT_UP_TO = 4  # times the size of a write; a larger buffer costs more to keep than its views do


class _Input(tape.Operation):
    """Its entries only hold a value that one log starts from, so that a write to it is preceded by a copy."""

    finished = False  # until then the log may hear of that copy, and a replay must not depend on itself


class _Made(NamedTuple):
    """A view of the allocation that the log knows by `number`."""

    number: int
    where: layout.Geometry
    kind: type


class _Given(NamedTuple):
    """A value from outside the log."""

    number: int


class _Logged(NamedTuple):
    """A call, or a write if `primitive` is None. `results` describe whole allocations."""

    primitive: Primitive | None
    operands: list[Any]
    params: Kwargs
    results: list[_Made | None]
    site: Site | None


def _site(step: str) -> Site | None:
    return monitor.here(step) if monitor.monitors() else None


def _layout(root: numpy.ndarray | layout.Geometry) -> Kwargs:
    return {"shape": root.shape, "dtype": root.dtype, "strides": root.strides}


class _Log(Observer, tape.Tape):
    """The calls and writes of the function. What a host call or a constant gives is kept, not replayed.

    As a tape it records nothing, but hears of each write of any thread.
    """

    def __init__(self, recorders: Sequence[tape.Recorder]) -> None:
        self.numbers: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()
        self.steps: list[_Logged] = []
        self.inputs: dict[tape.Recorder, list[Saved]] = {recorder: [] for recorder in recorders}
        self.input = _Input("checkpoint")
        self.complete = True
        self._count = self._given = 0
        self._unlogged = contextvars.copy_context().run
        super().__init__()
        self.close()

    def _take_saved(self, storage: Storage) -> Sequence[tape.Slot]:
        if storage in self.numbers and threading.get_ident() != self.recorder.thread:
            self.complete = False  # another thread's writes are not logged
        return ()

    def refer(self, x: Operand | None) -> Any:
        """Return what stands for a value in the log."""
        if not isinstance(x, (Stored, numpy.ndarray)):
            return x
        x = hold(x)
        if storage_behind(x) in self.numbers:
            return _Made(self.numbers[storage_behind(x)], geometry_of(x), type(x))
        for recorder, slots in self.inputs.items():
            slots.append([self._unlogged(tape.keep, x, recorder)])
            recorder.append(Entry(self.input, (), [Step([], no_cotangents, slots[-1])]))
        self._given += 1
        return _Given(self._given - 1)

    def _adopt(self, x: object) -> _Made | None:
        if not isinstance(x, Stored) or x.dtype.kind not in "biufc":
            return None
        self.numbers[storage_behind(x)] = self._count
        self._count += 1
        return self.refer(whole(x))

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        references = [self.refer(x) for x in operands]
        results = [self._adopt(x) for x in (out if isinstance(out, tuple) else (out,))]
        self.steps.append(_Logged(primitive, references, params, results, _site(primitive.name)))

    def write(self, target: Array, value: Operand, index: Sequence[Stored], accumulate: bool) -> None:
        storage = storage_behind(target)
        if storage not in self.numbers:
            if not storage.foreign and storage.root.nbytes <= _ADOPT_UP_TO * target.nbytes:
                # One copy of how it began replaces a copy of each state that it passes through.
                self.call(fill, [whole(target)], _layout(storage.root), whole(target))
            self._unlogged(tape.protect, storage)
        if storage in self.numbers:
            operands = [self.refer(x) for x in (target, value, *index)]
            self.steps.append(_Logged(None, operands, {"accumulate": accumulate}, [], _site("write")))

    def saw_exception(self) -> None:
        if self.steps and self.steps[-1].primitive is None:  # the write that was logged last may have failed
            self.complete = False

    def abandon(self, reason: str) -> None:
        self.complete = False


class _Ticket(NamedTuple):
    """Stands in a tape for a value that was forgotten."""

    replay: "_Replay"
    number: int


def _redeemed(x: _Ticket | Operand) -> Any:
    return x.replay.take(x.number) if type(x) is _Ticket else x


def _apply(
    rule: Rule, g: AnyArray | tuple[AnyArray | None, ...], /, *saved: _Ticket | Operand, **params: object
) -> Any:
    raw = not any(isinstance(part, Value) for part in (g if isinstance(g, tuple) else (g,)))
    return rule(g, *[_redeemed(x)._host() if raw and type(x) is _Ticket else _redeemed(x) for x in saved], **params)


class _Replay:
    """The values that one tape forgot. They are all rebuilt at once, and each is let go when it is used."""

    def __init__(self, steps: list[_Logged], inputs: list[Saved]) -> None:
        self.steps, self.inputs = steps, inputs
        self.wanted: list[_Made] = []
        self.ready: dict[int, Any] = {}

    def forget(self, step: Step, log: _Log) -> None:
        """Replace by tickets the arrays of a tape's step that the log made."""
        saved = step.saved
        made = [n for n, x in enumerate(saved) if type(x) in (Array, Scalar) and storage_behind(x) in log.numbers]
        # A scalar goes only along with an array. A rule may compare the two, and kernels may round differently.
        if not any(type(saved[n]) is Array for n in made):
            return
        for n in made:
            self.wanted.append(log.refer(saved[n]))
            saved[n] = _Ticket(self, len(self.wanted) - 1)
        step.rule = functools.partial(_apply, step.rule)

    def take(self, number: int) -> Stored:
        """Return a forgotten value."""
        if number not in self.ready:
            self._run()
        return self.ready.pop(number)

    def _needed(self) -> list[tuple[_Logged, set[int]]]:
        """Return the steps that lead to a wanted value, each with the allocations that it is the last to use."""
        live, plan = {x.number for x in self.wanted}, []
        for step in reversed(self.steps):
            changed = step.results if step.primitive else step.operands[:1]
            if any(x and x.number in live for x in changed):
                used = {x.number for x in (*step.operands, *step.results) if type(x) is _Made}
                plan.append((step, used - live))
                live |= used
        return plan[::-1]

    def _run(self) -> None:
        self.ready.clear()
        given = [_redeemed(x) for (x,) in self.inputs]
        if (observer := scope.current().observer) is not None:
            observer.recomputing()
        storages: dict[int, Storage] = {}

        def value(x: _Made | _Given | Operand | None) -> Any:
            if type(x) is _Made:
                return over(layout.window(storages[x.number].root, x.where), storages[x.number], x.kind)
            return given[x.number] if type(x) is _Given else x

        def perform(step: _Logged) -> None:
            operands = [value(x) for x in step.operands]
            if step.primitive is None:
                return write(operands[0], operands[1], operands[2:], private=True, **step.params)
            out = step.primitive.apply(*operands, **step.params)
            for x, result in zip(out if isinstance(out, tuple) else (out,), step.results, strict=True):
                if result is not None:
                    x = hold(x)
                    if x.strides != result.where.strides:  # a copy of an input may be laid out differently
                        x = fill.apply(x, **_layout(result.where))
                    storages[result.number] = storage_behind(x)
            return None

        def perform_all(steps: Iterable[_Logged]) -> None:
            for step, (_, finished) in zip(steps, needed, strict=True):
                perform(step)
                for number in finished:
                    del storages[number]

        needed = self._needed()
        if monitor.monitors():
            monitor.follow(perform_all, [step for step, _ in needed], deeper=0)
        else:
            perform_all(step for step, _ in needed)
        self.ready = dict(enumerate(map(value, self.wanted)))


def _open_tapes() -> list[tape.Tape]:
    """Return the tapes that keep their entries, as forward mode's does not."""
    tapes = [found for ref in tape._tapes if (found := ref()) and type(found.recorder) is tape.Recorder]
    return [t for t in tapes if t.recorder.entries is not None and t.recorder.thread == threading.get_ident()]


def _forget(record: tape.Tape, start: int, log: _Log) -> None:
    """Drop from a tape's entries after `start` the arrays that `log` can rebuild."""
    replay = _Replay(log.steps, log.inputs[record.recorder])
    for entry in record.entries[start:]:
        operation = entry.operation
        if isinstance(entry, Write) or (type(operation) is _Input and not operation.finished):
            continue
        if not (record.recorder.nested and kinks.inspects(operation)):
            for step in entry.steps:
                replay.forget(step, log)
    # The tape's index of saved values would keep the forgotten ones alive.
    for storage in list(log.numbers):
        slots = record._saved.pop(storage, ())
        if kept := [(saved, n) for saved, n in slots if type(saved[n]) is Array]:
            record._saved[storage] = kept


@picklable
def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Return `fun` such that a gradient keeps its inputs only, and computes its intermediate arrays again.

    `fun` itself runs once, so it may use closures, write to any array and draw random numbers.
    """
    if not callable(fun):
        raise TypeError(f"checkpoint takes a function, not {type(fun).__name__}: write checkpoint(f)(x).")

    @functools.wraps(fun, updated=())
    def checkpointed(*args: object, **kwargs: object) -> Any:
        starts = {record: len(record.entries) for record in _open_tapes()}
        if not starts:
            return scope.prepared(fun)(*args, **kwargs)
        log = _Log([record.recorder for record in starts])
        try:
            result = scope.call(scope.prepared(fun), args, kwargs, observer=log)
        finally:
            log.release()
        if log.complete:
            for record, start in starts.items():
                _forget(record, start, log)
        log.input.finished = True
        return result

    checkpointed._inlined = fun  # type: ignore[attr-defined]  # a rolled loop bounds its own memory
    return checkpointed
