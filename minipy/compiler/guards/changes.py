"""What one traced call changes in its state and its arguments, found by comparing before and after."""

import collections
import contextlib
import operator
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy

from minipy.array.values import Stored
from minipy.autodiff.arguments import LENT
from minipy.autodiff.host_call import INERT, stored_in
from minipy.compiler.guards import places
from minipy.compiler.guards.places import Holder
from minipy.compiler.guards.script import Script
from minipy.compiler.guards.snapshot import MISSING, PYTHONS_OWN
from minipy.compiler.guards.state import State
from minipy.compiler.guards.variables import is_number, is_readable, is_record, is_tree
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.logs import Log, can_be_log, log_for
from minipy.compiler.tracing.mentions import ANY_ATTRIBUTE, STORES_ITEMS

NOT_REPLAYED = "it changes state that it reaches in a way that a program would not do again"
RESIZES_AN_ARGUMENT = "it adds to or removes from an argument; reach that through an attribute or a global"


class Change(NamedTuple):
    """All that a holder held before the call, and holds after it."""

    holder: Holder
    before: dict[Any, Any]
    after: dict[Any, Any]

    def rebound(self) -> list[Hashable]:
        """Return the keys whose values differ."""
        before, after = self.before, self.after
        return [
            k for k in after | before if before.get(k, MISSING) is not after.get(k, MISSING) and k not in PYTHONS_OWN
        ]


def _same(a: Sequence[object], b: Sequence[object]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _contents(holder: Any) -> dict[Any, Any]:
    return dict(enumerate(holder)) if isinstance(holder, collections.deque) else places.contents(holder)


class Changes:
    """Puts stand-ins in the places of a state's variables and logs for one call, and then says what that did."""

    def __init__(self, state: State, arguments: Sequence[Any]) -> None:
        """`arguments` are the containers among the call's arguments."""
        self._state = state
        self.holders = state.holders_with(arguments)
        self._arguments = [(x, LENT.members(x)) for x in arguments if not isinstance(x, tuple)]
        self._logs: dict[int, Log] = {}
        self._lent: list[tuple[Holder, Hashable, object, object]] = []
        self._originals: dict[int, object] = {}
        self._before: list[tuple[Holder, dict[Any, Any]]] = []
        self._log_items: dict[int, list[object]] = {}
        self._visits = state.visits[0]
        self.found: list[Change] = []
        self.in_arguments: list[Change] = []
        self.problem: str | None = None
        self.grows_logs = False  # whether more was learned of a list that it appends to

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Have the stand-ins in their places during a block, and compare afterwards."""
        try:
            self._lend()
            yield
        finally:
            self._take_back()

    def _lend(self) -> None:
        state, lent = self._state, []  # type: ignore[var-annotated]
        self._visits = state.visits[0] = self._visits + 1
        for _, _, real in state.log_places:
            self._logs.setdefault(id(real), log_for(real, {}))
            self._log_items[id(real)] = list(real)
        lent += [(holder, key, self._logs[id(real)]) for holder, key, real in state.log_places]
        arrays, waiting = iter(state.reading.arrays), set(state.reading.containers)
        for holder, key in state.variables:
            lent.append((holder, key, state.reading.stand_in(places.read(holder, key), arrays, waiting, lent)))
        for holder, key, stand_in in lent:
            if id(holder) in self._logs:
                self._logs[id(holder)].given[cast("float", key)] = stand_in
            elif stand_in is not (original := places.read(holder, key)):
                self._lent.append((holder, key, stand_in, original))
                self._originals[id(stand_in)] = original
                places.store(holder, key, stand_in)
        self._before = [(x, _contents(x)) for x in state.holders_with(()) if id(x) not in self._logs]

    def _differences(self) -> Iterator[Change]:
        for holder, before in self._before:
            change = Change(holder, before, _contents(holder))
            if change.rebound() or (id(holder) not in self._state.namespaces and list(before) != list(change.after)):
                yield change

    def has_begun(self) -> bool:
        """Tell whether the call has changed anything so far."""
        return any(log.tail for log in self._logs.values()) or any(True for _ in self._differences())

    def _take_back(self) -> None:
        state = self._state
        self.found = [change for change in self._differences() if state.is_guarded(change.holder, change.rebound())]
        self.in_arguments = [Change(x, before, LENT.members(x)) for x, before in self._arguments]
        self.in_arguments = [x for x in self.in_arguments if x.rebound() or list(x.before) != list(x.after)]
        for holder, key, stand_in, original in self._lent:
            if places.read(holder, key) is stand_in:
                places.store(holder, key, original)
        for number, log in self._logs.items():
            if not _same(log.items(), list(log.real)):
                before = self._log_items[number]
                if (
                    log.read_at
                    or not _same(log.items()[: len(before)], before)
                    or len(log.items()) != len(before) + len(log.tail)
                ):
                    log.real.clear()
                    log.real.extend(log.items())
                self.problem = NOT_REPLAYED
            if log.read_at:
                self.problem = f"it reads a list that it also appends to ({log.read_at}); keep what it needs apart"
        if not state.holds_but_for([change.holder for change in self.found]) or not all(map(self._is_own, self.found)):
            self.problem = self.problem or NOT_REPLAYED
        if self and state.visits[0] != self._visits:
            self.problem = self.problem or "another thread called it on the same state meanwhile"

    def __bool__(self) -> bool:
        return bool(self.found or self.in_arguments or self._logs)

    def _is_own(self, change: Change) -> bool:
        """Tell whether the function's code can have made a change, and a plain store does the same."""
        state, holder = self._state, change.holder
        if isinstance(holder, collections.deque):
            return can_be_log(holder) and STORES_ITEMS in state.stores
        if not places.is_writable(holder):
            return False
        if isinstance(holder, (list, dict)) and id(holder) not in state.namespaces:
            return STORES_ITEMS in state.stores
        if type(holder) is types.CellType:
            return state.namespaces[id(holder)] in state.stores
        return not ANY_ATTRIBUTE.isdisjoint(state.names) or state.stores.issuperset(change.rebound())

    def original(self, x: object) -> object:
        """Return what `x` stands in for, or `x`."""
        return self._originals.get(id(x), x)

    def real(self, result: object) -> object:
        """Return the call's result with each history in it as itself."""
        if isinstance(result, Log):
            return result.real
        if not self._logs or not is_tree(result):
            return result
        old = list(LENT.members(result).values())
        new = list(map(self.real, old))
        return result if _same(old, new) else LENT.rebuild(result, new)

    def finish(self, roots: Sequence[object], finished: Callable[[object], object]) -> None:
        """Replace each stand-in and each traced number that the call has left in what `roots` reach."""

        def real(x: object) -> object:
            if isinstance(x, Log) or id(x) in self._originals:
                return x.real if isinstance(x, Log) else self._originals[id(x)]
            if isinstance(x, tuple):  # its members cannot be replaced where they are
                members = list(map(real, x))
                return x if _same(members, x) else tuple.__new__(type(x), members)
            return finished(x)

        for log in self._logs.values():  # which may be too long for a walk to get to their ends
            for position in range(-min(len(log.tail), len(log.real)), 0):
                log.real[position] = real(log.real[position])
        State([self.added(), *roots]).replace(real)

    def added(self) -> list[object]:
        """Return all that the call stored or appended."""
        stored = [change.after.get(key) for change in self.found for key in change.rebound()]
        return [*stored, *(item for log in self._logs.values() for item in log.tail)]

    def undo(self) -> bool:
        """Put back what the call changed, if that can be done."""
        if self.problem or self.in_arguments or any(isinstance(x.holder, collections.deque) for x in self.found):
            return False
        for change in self.found:
            if self._is_refilled(change):
                places.refill(change.holder, tuple(change.before), *map(self.original, change.before.values()))  # type: ignore[arg-type]
            for key in () if self._is_refilled(change) else change.rebound():
                places.store(change.holder, key, self.original(change.before.get(key, MISSING)))
        for number, log in self._logs.items():
            log.real.clear()
            log.real.extend(self._log_items[number])
        return True

    def _is_refilled(self, change: Change) -> bool:
        return id(change.holder) not in self._state.namespaces and list(change.before) != list(change.after)

    def learn(self) -> bool:
        """Add to the state's habits, and tell whether that gives the next call other inputs."""
        state = self._state
        habits, count = state.habits, len(state.habits.variables) + len(state.habits.logs)
        for change in self.found if not state.asks_types else ():
            holder, before, after = change
            is_longer = len(after) > len(before) and _same([*before.values()], [*after.values()][: len(before)])
            if can_be_log(holder) and (is_longer or isinstance(holder, collections.deque)):
                habits.logs[id(holder)] = holder  # type: ignore[assignment]
                self.grows_logs |= id(holder) in state.holder_numbers
            elif id(holder) in state.holder_numbers and not self._is_refilled(change):
                for key in change.rebound():
                    old, new = self.original(before.get(key)), after.get(key)
                    recurs = any(test(old) and test(new) for test in (is_number, is_tree, is_record))
                    if (recurs or stored_in((new,))) and id(old) not in habits.logs and is_readable(new, habits.logs):
                        habits.variables[id(holder), key] = holder
        for number, log in self._logs.items():
            for position in log.wanted:
                if is_readable(places.read(self._log_items[number], position), habits.logs):
                    self.grows_logs = True
                    habits.variables[number, position] = log.real  # type: ignore[assignment]
        return len(habits.variables) + len(habits.logs) > count

    def write(self, script: Script) -> None:
        """Add the actions that make the same changes, or raise `Untraceable`."""
        if len(set(map(id, self.holders))) < len(self.holders):
            raise Untraceable("it changes state, and one container is passed twice or is also in that state")
        if any(type(x) is numpy.ndarray for x in self.added()):
            raise Untraceable("it stores a plain NumPy array in its state; make that with minipy.numpy")
        for change in self.found:
            if isinstance(change.holder, collections.deque):
                raise Untraceable(NOT_REPLAYED)
            if not INERT.issuperset(map(type, change.after if self._is_refilled(change) else change.rebound())):
                raise Untraceable("it changes a dict whose keys are not plain values")
            if self._is_refilled(change):
                script.call(places.refill, change.holder, tuple(change.after), *change.after.values())
            for key in () if self._is_refilled(change) else change.rebound():
                script.call(places.store, change.holder, key, change.after.get(key, MISSING))
        for holder, before, after in self.in_arguments:
            if list(before) != list(after) or not places.is_writable(holder):
                raise Untraceable(RESIZES_AN_ARGUMENT)
            for key in Change(holder, before, after).rebound():
                if type(before[key]) is int and not isinstance(after[key], Stored):
                    raise Untraceable("it rebinds an int in an argument; make that a `numpy.int64`")
                script.call(places.store, holder, key, after[key])
        for log in self._logs.values():
            if log.wanted:
                raise Untraceable("it reads an item of a list that it also appends to, and that is no number or array")
            if log.tested:
                script.effects.tests.append(
                    (self._state.holder_numbers[id(log.real)], bool(self._log_items[id(log.real)]))
                )
            if log.tail:
                script.call(type(log.real).extend, log, list(log.tail))
        stores = sum(len(change.rebound()) for change in (*self.found, *self.in_arguments))
        appends = sum(len(log.tail) for log in self._logs.values())
        script.effects.description.append(f"{stores} stores and {appends} appends after each run")
