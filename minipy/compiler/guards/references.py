"""Following references from object to object, noting each as a guard, as part of a key and as an edge."""

import collections
import contextlib
import pickle
import types
import weakref
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy

from minipy.array.values import Stored
from minipy.autodiff.host_call import INERT
from minipy.compiler.guards import places
from minipy.compiler.guards.places import Holder, Place
from minipy.compiler.guards.snapshot import Snapshot
from minipy.compiler.guards.unknowns import ROOT, Unknown
from minipy.compiler.guards.variables import Habits, classes_in
from minipy.compiler.tracing import logs
from minipy.compiler.tracing.mentions import ANY_ATTRIBUTE, EQUATES, SHOWS

PLAIN_VALUES = INERT - {type}
LONG = 16  # members; more plain values than this make one token
_DESCRIPTIONS = frozenset(
    "__module__ __doc__ __name__ __qualname__ __file__ __cached__ __package__ __hash__ __firstlineno__".split()
)
_NOT_OPERATORS = frozenset({"__init__", "__new__", "__annotate__", "__annotate_func__"})

Namespace = Mapping[str, object]


class WeakRoot(weakref.ref):  # type: ignore[type-arg]
    """An argument such as `self`, or the target of a weak reference, which a compiled function must not keep alive."""


class _Positions:
    """A list, as a mapping that a snapshot can read."""

    def __init__(self, items: list[object]) -> None:
        self._items = items

    def get(self, position: int, default: object) -> object:
        return self._items[position] if position < len(self._items) else default


class References:
    """The bookkeeping of a walk. An attribute is followed only once some reached code may read it."""

    def __init__(self, roots: Sequence[object], habits: Habits) -> None:
        self.snapshot = Snapshot()
        self.holders: list[Holder] = []  # what a call may change, in an order that is the same for equal keys
        self.holder_numbers: dict[int, int] = {}
        self.namespaces: dict[int, str] = {}  # the holders of names and not of items; for a cell, with its name
        self.variables: dict[Place, Holder] = {}
        self.log_places: list[tuple[Holder, Hashable, logs.Sequence]] = []
        self._habits = habits
        self.tokens: list[Any] = []
        self.identified: dict[int, Any] = {}
        self._weakly_held = set(map(id, roots))
        self.replaceable: list[tuple[str, int]] = []  # by name and `id`: as an argument, each would get a stand-in
        self.unknown: dict[int, Unknown] = {}
        self.edges: list[tuple[int, int, str | None, bool]] = []
        self._source = ROOT  # the object that is being looked into
        self._queue: collections.deque[Any] = collections.deque()
        self.names: set[str] = set()
        self._unnamed: list[tuple[int, Namespace, str, bool]] = []
        self._rare: list[tuple[int, object, Sequence[str]]] = []
        self._records: list[tuple[int, Namespace]] = []  # of objects whose text and equality come from all attributes
        self._records_read = 0
        self._follow(roots)

    def _follow(self, values: Iterable[object], name: str | None = None, is_attribute: bool = False) -> None:
        """Visit `values`, which code that has the present object gets at through `name`."""
        for value in values:
            self._queue.append(value)
            if type(value) not in PLAIN_VALUES:
                self.edges.append((self._source, id(value), name, is_attribute))
            if name and (type(value) in (float, list, dict, tuple) or hasattr(type(value), "__dataclass_fields__")):
                self.replaceable.append((name, id(value)))

    def _unknown_at(self, name: str, unknown: Unknown) -> None:
        self.unknown[id(unknown)] = unknown
        self.edges.append((self._source, id(unknown), name, False))

    def _entry(self, mapping: Namespace, name: str, named: bool = True, is_attribute: bool = True) -> None:
        self.tokens.append(name)
        if not self._is_unguarded(mapping, name):
            self._follow([self.snapshot.entry(mapping, name)], name if named else None, is_attribute)

    def _holder(self, holder: Holder, namespace: str | None = None) -> None:
        """Number a holder. Whether two references lead to one holder matters to code that writes to it."""
        self.tokens.append(self.holder_numbers.setdefault(id(holder), len(self.holders)))
        if len(self.holder_numbers) > len(self.holders):
            self.holders.append(holder)
        if namespace is not None:
            self.namespaces.setdefault(id(holder), namespace)

    def _is_unguarded(self, view: object, key: Hashable) -> bool:
        """Take note of a place if it is a variable or holds a log, and tell whether it was either."""
        habits = self._habits
        if not habits.variables and not habits.logs:
            return False
        holder = self.snapshot.owner(view)
        if id(holder) not in self.holder_numbers or not places.is_writable(holder):
            return False
        value = places.read(holder, key)
        if id(value) in habits.logs:
            self.snapshot.answer(self.snapshot.view(lambda: places.read(holder, key) is value, holder))
            self.log_places.append((holder, key, value))
            self.tokens += ("log", type(value), getattr(value, "maxlen", None))
            self._holder(value)
        elif (id(holder), key) in habits.variables and (classes := classes_in(value, habits.logs)) is not None:
            self.variables[id(holder), key] = holder
            self.tokens.append("variable")
            self._follow(classes)
        else:
            return False
        return True

    def _has_habits(self, holder: object, values: Iterable[object]) -> bool:
        """Tell whether any item of a list or a dict may be a variable or a log."""
        habits = self._habits
        is_known = any(x is holder for x in habits.variables.values())
        return is_known or bool(habits.logs and not habits.logs.keys().isdisjoint(map(id, values)))

    def _list(self, items: list[object]) -> None:
        if not self._has_habits(items, items):
            return self._members(items)
        self.tokens.append(self.snapshot.answer(self.snapshot.view(items.__len__, items)))
        entries = self.snapshot.view(_Positions(items), items)
        for position in range(len(items)):
            if not self._is_unguarded(items, position):
                self._follow([self.snapshot.entry(entries, position)])  # type: ignore[arg-type]
        return None

    def _attribute(self, holder: object, name: str, named: bool = False) -> None:
        self._follow([self.snapshot.attribute(holder, name)], name if named else None, True)

    def _offer(self, namespace: Namespace, name: str, wary: bool) -> None:
        """Follow an attribute once some code may read it. If `wary`, a computed name leads only to plain data."""
        if name in self.names:
            return self._entry(namespace, name)
        if not self.names.isdisjoint(ANY_ATTRIBUTE):
            value = namespace.get(name)
            if not wary or type(value) in PLAIN_VALUES or isinstance(value, (numpy.ndarray, Stored)):
                return self._entry(namespace, name)
        return self._unnamed.append((self._source, namespace, name, wary))

    def _if_named(self, holder: object, names: Iterable[str]) -> None:
        """Follow attributes that code seldom reads, and only if it spells their names."""
        self._rare.append((self._source, holder, list(names)))

    def _reconsider(self) -> None:
        """Follow what was passed over before, and the code met since then names."""
        waiting, self._unnamed = self._unnamed, []
        for self._source, namespace, name, wary in waiting:
            self._offer(namespace, name, wary)
        rare, self._rare = self._rare, []
        for self._source, holder, names in rare:
            for name in filter(self.names.__contains__, names):
                self.tokens.append(name)
                self._attribute(holder, name, named=True)
            self._if_named(holder, (name for name in names if name not in self.names))

    def _read_whole(self, any_may_be_made: bool) -> None:
        """Follow every attribute of the records, if code may show one, or compare it with another."""
        comparable = any_may_be_made or len(self._records) > 1 or not self.names.isdisjoint(("copy", "type"))
        if SHOWS in self.names or (EQUATES in self.names and comparable):
            unread = self._records[self._records_read :]
            for self._source, namespace in unread:
                self._namespace(namespace, everything=True)
            self._records_read = len(self._records)

    def _namespace(
        self, namespace: Namespace, everything: bool = False, named: bool = True, wary: bool = False
    ) -> None:
        for name in self.snapshot.names(namespace):
            value = namespace[name]
            if isinstance(name, str) and name.startswith("__") and name.endswith("__"):
                if name not in _NOT_OPERATORS and callable(value) and type(value) is not type and not wary:
                    self._entry(namespace, name, named=False)  # operators are called without being named
                elif type(value) in PLAIN_VALUES and name not in _DESCRIPTIONS:
                    self._offer(namespace, name, wary)
            elif everything:
                self._entry(namespace, name, named)
            else:
                self._offer(namespace, name, wary)

    def _members(self, live: Collection[object]) -> None:
        seen = self.snapshot.members(live)
        if len(seen) > LONG and PLAIN_VALUES.issuperset(map(type, seen)):
            self.tokens.append(pickle.dumps(seen))
        else:
            self.tokens.append(len(seen))
            self._follow(seen)

    def _identify(self, x: object) -> object:
        """Put the identity of `x` in the key. Return `x`, or a stand-in that does not keep it alive."""
        self.tokens.append(id(x))
        self.identified[id(x)] = x
        if id(x) in self._weakly_held and not isinstance(x, (type, types.ModuleType)):
            with contextlib.suppress(TypeError):
                self.identified[id(x)] = WeakRoot(x)
                return weakref.proxy(x)
        return x
