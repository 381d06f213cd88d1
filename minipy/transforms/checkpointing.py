"""`checkpoint`: forget what a stretch of calls saved, and compute it again when the backward pass asks.

The user's function runs once, recorded as usual, while a log takes down its primitive calls and writes.
The tape keeps its entries, and loses only those saved arrays that the log can rebuild. Replaying the log,
and not the function, means that closures, random draws and side effects cannot differ the second time.
"""

import contextvars
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.storage import Storage
from minipy.array.values import Array, Stored, Value, geometry_of, over
from minipy.autodiff import tape
from minipy.autodiff.primitive import Primitive, fill, hold
from minipy.autodiff.writes import write
from minipy.basics import layout
from minipy.basics.pickling import picklable
from minipy.dispatch import scope

__all__: list[str] = []

_INPUT = tape.Operation("checkpoint")
"""Its entries only hold a value that a replay starts from, so that a write to it is preceded by a copy."""
_ADOPT_UP_TO = 4  # times the size of a write; a larger buffer costs more to keep than its views do


class _Made(NamedTuple):
    """A view of the allocation that the log knows by `number`."""

    number: int
    where: layout.Geometry
    kind: type


class _Given(NamedTuple):
    """A value from outside the log."""

    number: int


class _Step(NamedTuple):
    """A call, or a write if `primitive` is None. `results` describe whole allocations."""

    primitive: Primitive | None
    operands: list[Any]
    params: dict[str, Any]
    results: list[_Made | None]


def _whole(storage: Storage) -> Any:
    return over(storage.root, storage)


def _layout(root: Any) -> dict[str, Any]:
    return {"shape": root.shape, "dtype": root.dtype, "strides": root.strides}


class _Log(tape.Tape):
    """Takes a trace's place while the function runs. As a tape it records nothing, but hears of each write."""

    def __init__(self, recorders: Sequence[tape.Recorder]) -> None:
        self.numbers: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()
        self.steps: list[_Step] = []
        self.inputs: dict[tape.Recorder, list[list[Any]]] = {recorder: [] for recorder in recorders}
        self.complete = True
        self._count = self._given = 0
        self._unlogged = contextvars.copy_context().run
        super().__init__()
        self.close()

    def _take_saved(self, storage: Storage) -> Sequence[tuple[list[Any], int]]:
        if storage in self.numbers and threading.get_ident() != self.recorder.thread:
            self.complete = False  # another thread's writes are not logged
        return ()

    def refer(self, x: Any) -> Any:
        """Return what stands for a value in the log."""
        if not isinstance(x, (Stored, numpy.ndarray)):
            return x
        x = hold(x)
        if x._storage in self.numbers:
            return _Made(self.numbers[x._storage], geometry_of(x), type(x))
        for recorder, slots in self.inputs.items():
            slots.append([self._unlogged(tape.keep, x, recorder)])
            recorder.entries.append((_INPUT, None, ((None, None, slots[-1]),), None))
        self._given += 1
        return _Given(self._given - 1)

    def _adopt(self, x: Any) -> _Made | None:
        if not isinstance(x, Stored) or x._raw.dtype.kind not in "biufc":
            return None
        self.numbers[x._storage] = self._count
        self._count += 1
        return self.refer(_whole(x._storage))

    def call(self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any], out: Any) -> None:
        references = [self.refer(x) for x in operands]
        results = [self._adopt(x) for x in (out if isinstance(out, tuple) else (out,))]
        self.steps.append(_Step(primitive, references, params, results))

    def write(self, target: Array, value: Any, index: Sequence[Any], accumulate: bool) -> None:
        storage = target._storage
        if storage not in self.numbers:
            if not storage.foreign and storage.root.nbytes <= _ADOPT_UP_TO * target._raw.nbytes:
                # One copy of how it began replaces a copy of each state that it passes through.
                self.call(fill, [_whole(storage)], _layout(storage.root), _whole(storage))
            self._unlogged(tape.protect, storage)
        if storage in self.numbers:
            operands = [self.refer(x) for x in (target, value, *index)]
            self.steps.append(_Step(None, operands, {"accumulate": accumulate}, []))

    def saw_exception(self) -> None:
        if self.steps and self.steps[-1].primitive is None:  # the write that was logged last may have failed
            self.complete = False

    def abandon(self, reason: str) -> None:
        self.complete = False

    def varies(self, x: Stored) -> bool:
        return False

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        """What a host call or a constant gives is kept, not replayed, and Python's decisions are final."""

    before_host_call = host_call = constant = peek = saw_text = _ignore
    bystander = None  # calls made inside a host call are logged like any others


class _Replay:
    """The values that one tape forgot. They are all rebuilt at once, and each is let go when it is used."""

    def __init__(self, steps: list[_Step], inputs: list[list[Any]]) -> None:
        self.steps, self.inputs = steps, inputs
        self.wanted: list[_Made] = []
        self.ready: dict[int, Any] = {}

    def forget(self, step: tuple[Any, Any, Any], log: _Log) -> tuple[Any, Any, Any]:
        """Return a step of a tape entry that holds none of the arrays that the log made."""
        source, rule, saved = step
        positions = [n for n, x in enumerate(saved) if type(x) is Array and x._storage in log.numbers]
        if rule is None or not positions:
            return step
        tickets = {n: len(self.wanted) + offset for offset, n in enumerate(positions)}
        self.wanted += [log.refer(saved[n]) for n in positions]
        for n in positions:
            saved[n] = None
        return source, functools.partial(self._apply, rule, tickets), saved

    def _apply(self, rule: Any, tickets: dict[int, int], g: Any, /, *saved: Any, **params: Any) -> Any:
        if not self.ready.keys() >= set(tickets.values()):
            self._run()
        raw = not any(isinstance(part, Value) for part in (g if isinstance(g, tuple) else (g,)))
        values = list(saved)
        for position, ticket in tickets.items():
            x = self.ready.pop(ticket)
            values[position] = x._host() if raw else x
        return rule(g, *values, **params)

    def _needed(self) -> list[tuple[_Step, set[int]]]:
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
        storages: dict[int, Storage] = {}

        def value(x: Any) -> Any:
            if type(x) is _Made:
                return over(layout.window(storages[x.number].root, x.where), storages[x.number], x.kind)
            return self.inputs[x.number][0] if type(x) is _Given else x

        def perform(step: _Step) -> None:
            operands = [value(x) for x in step.operands]
            if step.primitive is None:
                return write(operands[0], operands[1], operands[2:], private=True, **step.params)
            out = step.primitive.apply(*operands, **step.params)
            for x, result in zip(out if isinstance(out, tuple) else (out,), step.results, strict=True):
                if result is not None:
                    x = hold(x)
                    if x._raw.strides != result.where.strides:  # a copy of an input may be laid out differently
                        x = fill.apply(x, **_layout(result.where))
                    storages[result.number] = x._storage
            return None

        for step, finished in self._needed():
            perform(step)
            for number in finished:
                del storages[number]
        self.ready = dict(enumerate(map(value, self.wanted)))


def _open_tapes() -> list[tape.Tape]:
    tapes = [found for ref in tape._tapes if (found := ref())]
    return [t for t in tapes if t.recorder.entries is not None and t.recorder.thread == threading.get_ident()]


def _forget(record: tape.Tape, start: int, log: _Log) -> None:
    """Drop from a tape's entries after `start` the arrays that `log` can rebuild."""
    replay = _Replay(log.steps, log.inputs[record.recorder])
    for position, (operation, result, steps, params) in enumerate(record.entries[start:], start):
        record.entries[position] = (operation, result, [replay.forget(step, log) for step in steps], params)
    # The tape's index of saved values would keep the forgotten ones alive.
    for storage in list(log.numbers):
        slots = record._saved.pop(storage, ())
        if kept := [slot for slot in slots if slot[0][slot[1]] is not None]:
            record._saved[storage] = kept


@picklable
def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Return `fun` such that a gradient keeps its inputs only, and computes its intermediate arrays again.

    `fun` itself runs once, so it may use closures, write to any array and draw random numbers.
    Inside `jit` or another checkpoint it is simply called.
    """
    if not callable(fun):
        raise TypeError(f"checkpoint takes a function, not {type(fun).__name__}: write checkpoint(f)(x).")

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        starts = {record: len(record.entries) for record in _open_tapes()}
        if not starts or scope.current().trace is not None:
            return fun(*args, **kwargs)
        log = _Log([record.recorder for record in starts])
        try:
            result = scope.call(fun, args, kwargs, trace=log)
        finally:
            log.release()
        if log.complete:
            for record, start in starts.items():
                _forget(record, start, log)
        return result

    return checkpointed
