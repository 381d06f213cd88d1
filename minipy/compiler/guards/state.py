"""The state that a function reaches other than through its arguments."""

import collections
import copy
from collections.abc import Hashable, Sequence
from typing import Any

from minipy.array.values import borrow
from minipy.compiler.guards import places
from minipy.compiler.guards.places import Holder
from minipy.compiler.guards.references import WeakRoot
from minipy.compiler.guards.unknowns import Unknowns
from minipy.compiler.guards.variables import Habits, Reading, Unreadable, is_readable
from minipy.compiler.guards.walk import Walk
from minipy.compiler.tracing.logs import can_be_log
from minipy.compiler.tracing.mentions import ANY_ATTRIBUTE

_CHANGES_OF_AN_INPUT = 3  # a setting that changes less often is worth having as a constant


class State:
    """Closures, named globals, defaults, partials, containers and attributes, followed from some roots.

    `key` is equal for states that a function cannot tell apart, the values in `arrays` aside: those are
    inputs of its program. It describes containers and functions by what they hold, plain NumPy arrays by
    their contents, and other objects by identity. It is valid while `holds()` and while `identified` live.

    Places that calls keep rebinding are `variables`, whose numbers are inputs too. Lists that calls append to
    are logs, whose items have no guard.
    """

    def __init__(self, roots: Sequence[Any], previous: "State | None" = None) -> None:
        """`previous` is a state of the same roots that no longer holds. What changed in it is likely to again."""
        self.habits = habits = previous._handed_on() if previous else Habits()
        self.visits: list[int] = previous.visits if previous else [0]  # by which a trace notices other threads
        walk = Walk(roots, habits)
        self._snapshot, self._holders, self._fixed = walk.snapshot, walk.holders, walk.arrays
        self.size = walk.size
        self.holder_numbers, self.namespaces, self.log_places = walk.holder_numbers, walk.namespaces, walk.log_places
        self.stores, self.asks_types = frozenset(walk.stores), walk.asks_types
        habits.logs = {id(log): log for _, _, log in walk.log_places}
        ends = {place: log for place, log in habits.variables.items() if place[0] in habits.logs}
        habits.variables = {place: x for place, x in habits.variables.items() if place[0] in walk.holder_numbers}
        self.variables = [(holder, key) for (_, key), holder in walk.variables.items()]
        for (number, key), log in sorted(ends.items(), key=lambda end: (walk.holder_numbers[end[0][0]], end[0][1])):
            if is_readable(places.read(log, key), habits.logs):
                self.variables.append((log, key))
                walk.tokens += (walk.holder_numbers[number], key)
        self.reading = self._read()
        walk.tokens += self.reading.tokens
        self.problem, self.key = walk.problem, (walk.problem,) if walk.problem else tuple(walk.tokens)
        self.arrays, self.generators, self.identified = (
            walk.arrays + self.reading.arrays,
            walk.generators,
            walk.identified,
        )
        self.compares_types = walk.compares_types  # whether its code may ask `type(x) is float`
        self.unknowns = Unknowns(walk.unknown, walk.edges)
        self.functions = walk.functions  # the `id` of each function whose reads are guarded
        self.names, self.names_in_minipy = frozenset(walk.names), frozenset(walk.names_in_minipy)
        self.asks_ownership = not self.names.isdisjoint(("flags", "base"))
        self.compares_identity = walk.compares_identity
        # What its code asks about with `is`, and an argument's stand-in would not pass for.
        self.compared = frozenset(number for name, number in walk.replaceable if name in walk.compared)
        self.plain = [borrow(x) for x in walk.plain]
        self.plain_ids = frozenset(map(id, walk.plain))
        self.holds = self._renew if self.variables or self.log_places else walk.snapshot.holds
        self.replace = walk.snapshot.replace
        self.programs: Any = None  # for the owner's use
        # A state is looked up by its roots' `id`, which must not pass to another object. See `weak_roots` too.
        self._roots = [x for x in roots if id(x) not in walk.identified]

    def _read(self) -> Reading:
        reading = Reading(self.holder_numbers, self.habits.logs)
        for holder, key in self.variables:
            reading.add(places.read(holder, key))
        return reading

    def _renew(self) -> bool:
        """Tell whether the key is still valid, and take the present values of the variables as inputs."""
        self.visits[0] += 1
        try:
            if not self._snapshot.holds() or (reading := self._read()).tokens != self.reading.tokens:
                return False
        except Unreadable:
            return False
        self.reading, self.arrays = reading, self._fixed + reading.arrays
        return True

    def expire(self) -> None:
        """Make the next call look at the state anew, because its habits have changed."""
        self.holds = lambda: False

    def _handed_on(self) -> Habits:
        """Return the habits for a successor, with what other code has been changing between calls."""
        habits = copy.copy(self.habits)
        habits.variables, habits.logs, habits.moved = dict(habits.variables), dict(habits.logs), {}
        for holder, key, _ in self.log_places:
            if can_be_log(new := places.read(holder, key)):
                habits.logs[id(new)] = new
        for holder, key, old in self._snapshot.places() if habits.may_tune and not self.asks_types else ():
            if isinstance(old, float) and id(holder) in self.holder_numbers:
                place, new = (id(holder), key), places.read(holder, key)
                count = self.habits.moved.get(place, (holder, 0))[1] + (type(new) is type(old) and new != old)
                if count >= _CHANGES_OF_AN_INPUT and place not in habits.variables:
                    habits.variables[place] = holder
                    habits.tuned = habits.tuned | {place}
                elif count:
                    habits.moved[place] = holder, count
        return habits

    def stop_tuning(self) -> bool:
        """Guard the floats that only other code changes by their values again. Tell whether there were any."""
        habits, tuned = self.habits, self.habits.tuned & self.habits.variables.keys()
        if tuned:
            habits.variables = {place: x for place, x in habits.variables.items() if place not in tuned}
            habits.tuned, habits.may_tune = set(), False
            self.expire()
        return bool(tuned)

    def holders_with(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the holders of one call by their numbers, given the containers among its arguments."""
        return [*self._holders, *self.reading.containers.values(), *(x for x in arguments if not isinstance(x, tuple))]

    def is_guarded(self, holder: object, keys: Sequence[Hashable]) -> bool:
        """Tell whether a change at some keys concerns the function. Other threads bind globals of their own."""
        is_module = id(holder) in self.namespaces and isinstance(holder, dict) and "__builtins__" in holder
        return not is_module or not self.names.isdisjoint({*keys, *ANY_ATTRIBUTE})

    def holds_but_for(self, holders: Sequence[Holder]) -> bool:
        """Tell whether all that is guarded is as it was found, apart from what some holders hold."""
        slotted = [x for x in holders if not isinstance(x, (list, dict, type, collections.deque))]
        names = {(id(x), name) for x in slotted for name in places.names_of(x)}
        return self._snapshot.without(set(map(id, holders)), names).holds()

    def objects(self) -> dict[int, Any]:
        """Return the objects that `key` has by identity, by their `id`."""
        return {number: x() if type(x) is WeakRoot else x for number, x in self.identified.items()}

    def weak_roots(self) -> list[Any]:
        """Return the roots that this state does not keep alive. It must be dropped when one of them dies."""
        return [x() for x in self.identified.values() if type(x) is WeakRoot]
