"""Python's state while a loop is read: variables, attributes and containers, none of which really changes."""

import abc
import builtins
import contextlib
import enum
import inspect
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType
from typing import NamedTuple

from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.inputs import Inputs
from minipy.compiler.loops.reading.labels import NUMBER, Variant
from minipy.compiler.loops.routine.ir import Unrollable
from minipy.compiler.loops.syntax.liveness import Analysis, Names
from minipy.compiler.tracing.mentions import is_library, package_of
from minipy.compiler.tracing.purity import slots_of


class Place(enum.Enum):
    """What a slot is part of."""

    VARIABLE = "a scope"
    CELL = "a closure's cell"
    GLOBAL = "a module's dict"
    ATTRIBUTE = "an object"
    CONTENTS = "a list or a deque, as a tuple; a dict or an object that the body makes, as a dict that never changes"
    COUNT = "a list that grows: the items in its pile"
    DRAWN = "a random generator: the elements used in one way of calling it, or its place in their order"
    LAST = "a list that grows: the item appended last"


class Slot(NamedTuple):
    """Something that Python can rebind. `holder` is the `id` of an object that the world keeps."""

    place: Place
    holder: int
    key: Hashable = None


class Unusable(NamedTuple):
    """The value of a slot that is unbound, or that holds different kinds of thing on different paths."""

    reason: str
    may_settle: bool = False  # as with `best = None`, once a trip has bound it
    model: object = None  # what it holds on the paths that have bound it


UNBOUND = Unusable("it reads a variable that may not be bound")


@dataclass(eq=False)
class Scope:
    """One call of a function, or one comprehension."""

    names: Names
    analysis: Analysis
    code: CodeType  # for the name of its file
    globals: dict[str, object]
    cells: Mapping[str, CellType] = field(default_factory=dict)
    parent: "Scope | None" = None
    initial: Mapping[str, object] = field(default_factory=dict)  # of the real frame whose loop is read


class WholeList(Unrollable):
    """The body needs all the items of a list that is kept in arrays. `number` is its `id`."""

    def __init__(self, number: int) -> None:
        super().__init__("it uses the whole of a list that it appends to, or writes at a position that varies")
        self.number = number


class Made:
    """A list, a dict or an instance that the body makes. Its contents are in a slot: they may differ between paths."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


class Fields(dict[object, object]):
    """The attributes of an instance of `kind`, in a resolved value."""

    def __init__(self, kind: type, pairs: Iterable[tuple[object, object]]) -> None:
        super().__init__(pairs)
        self.kind = kind


Values = dict[Slot, object]


class World:
    """`values` has the slots that the path being read has bound. The others are as the loop found them."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.values: Values = {}
        self.holders: dict[int, object] = {}
        self.made: dict[int, object] = {}
        """The scopes and containers that belong to the reading, in the order of their making."""
        self.shared: set[int] = set()
        """The containers among those that have a second name in Python, and here only a copy of them has."""
        self.labels: list[object] = []
        self.piled: set[int] = set()
        self.inspected: set[int] = set()

    def slot(self, place: Place, holder: object, key: Hashable = None) -> Slot:
        """Return a slot of an object."""
        self.holders[id(holder)] = holder
        return Slot(place, id(holder), key)

    def variable(self, scope: Scope, name: str) -> Slot:
        """Return the slot that a name means in a scope."""
        found: Scope | None = scope
        while found is not None and name not in found.analysis.globals:
            if name in found.cells:
                return self.slot(Place.CELL, found.cells[name])
            if name in found.names:
                return self.slot(Place.VARIABLE, found, name)
            found = found.parent
        return self.slot(Place.GLOBAL, scope.globals, name)

    def _outside(self, slot: Slot) -> object:
        holder = self.holders[slot.holder]
        match slot.place, holder:
            case Place.VARIABLE, Scope():
                return holder.initial.get(slot.key, UNBOUND)  # type: ignore[call-overload]
            case Place.CELL, CellType():
                with contextlib.suppress(ValueError):
                    return holder.cell_contents
            case Place.GLOBAL, dict():
                return holder.get(slot.key, vars(builtins).get(slot.key, UNBOUND))  # type: ignore[call-overload]
            case Place.ATTRIBUTE, _:
                return getattr(holder, str(slot.key), UNBOUND)
            case Place.CONTENTS, Growing():
                return tuple(holder.flushed())
            case Place.CONTENTS, list() | deque():
                return tuple(holder)
            case Place.CONTENTS, dict():
                return dict(holder)
            case Place.COUNT | Place.DRAWN, _:
                return 0
        return UNBOUND

    def get(self, slot: Slot, values: Values | None = None) -> object:
        """Return what a slot holds on this path, or in `values`. That may be `Unusable`."""
        values = self.values if values is None else values
        return values[slot] if slot in values else self.inputs.imported(self._outside(slot))

    def containers_in(self, roots: Iterable[object], values: Values) -> Counter[int]:
        """Count the references to each container of the reading's that some values lead to."""
        pending, found = list(roots), Counter[int]()
        while pending:
            if id(x := pending.pop()) in self.made:
                found[id(x)] += 1
                x = self.get(self.slot(Place.CONTENTS, x), values) if found[id(x)] == 1 else None
            pending += x.values() if isinstance(x, dict) else x if isinstance(x, (list, tuple)) else ()
        return found

    def shares(self, counts: Counter[int], lists: Iterable[int]) -> bool:
        """Tell whether any of some containers has two names."""
        return any(counts[x] > 1 or x in self.shared for x in lists)

    def attributes(self, x: object, values: Values | None = None) -> dict[object, object]:
        """Return the attributes of an instance of a simple class."""
        if is_made_instance(x):
            return dict(self.contents(x, values))  # type: ignore[arg-type]
        slots = [slot for slot in (self.values if values is None else values) if slot[:2] == (Place.ATTRIBUTE, id(x))]
        slots = [*(self.slot(Place.ATTRIBUTE, x, name) for name in attributes_of(x)), *slots]
        found: dict[object, object] = {slot.key: self.get(slot, values) for slot in slots}
        for value in found.values():
            if isinstance(value, (Unusable, Variant)):
                raise Unrollable("it copies an object whose attributes differ in kind between paths")
        return found

    def read(self, slot: Slot) -> object:
        """Return what a slot holds."""
        value = self.get(slot)
        if type(value) is Unusable:
            raise Unrollable(value.reason)
        if type(value) is Variant:
            if type(value.number) is int:
                raise Unrollable("it does more than compare a variable that holds different labels")
            b = self.inputs.algebra.builder
            b.check(
                b.test("not_equal", self.inputs.algebra.indexer.integer(value.tag), NUMBER), "it computes with None"
            )
            return value.number
        return value

    def make(self, kind: type, contents: object) -> Made:
        """Return a new list, dict or instance."""
        made = Made(kind)
        self.made[id(made)] = made
        self.values[self.slot(Place.CONTENTS, made)] = contents
        return made

    def adopted(self, x: object) -> object:
        """Return a resolved value with its lists and dicts as new ones of the body's."""
        if isinstance(x, dict):
            return self.make(dict, {key: self.adopted(member) for key, member in x.items()})
        if isinstance(x, list):
            return self.make(list, tuple(map(self.adopted, x)))
        return tuple.__new__(type(x), map(self.adopted, x)) if isinstance(x, tuple) else x

    def contents(self, container: object, values: Values | None = None) -> tuple[object, ...] | dict[object, object]:
        """Return what a list or a dict holds. Its members may be real arrays still."""
        if id(container) in self.piled:
            raise WholeList(id(container))
        self.inspected.add(id(container))
        found = self.get(self.slot(Place.CONTENTS, container), values)
        if type(found) is Unusable:
            raise Unrollable(found.reason)
        return found  # type: ignore[return-value]

    def resolved(self, x: object, values: Values | None = None, met: list[object] | None = None) -> object:
        """Return a value as plain, new containers of symbols. The mutable ones that it had are added to `met`.

        Only a caller that asks for those, and so keeps the result, can take an instance.
        """
        kind = container_kind(x)
        if kind is not None or is_made_instance(x):
            if met is not None:
                met.append(x)
            elif kind is None:
                raise Unrollable(f"it uses a {class_of(x).__name__} as an array")
            contents = self.contents(x, values)
            if not isinstance(contents, dict):
                return [self.resolved(member, values, met) for member in contents]
            pairs = [(key, self.resolved(member, values, met)) for key, member in contents.items()]
            return dict(pairs) if kind else Fields(class_of(x), pairs)
        if isinstance(x, tuple):
            return tuple.__new__(type(x), [self.resolved(member, values, met) for member in x])
        return self.inputs.imported(x)


_STATELESS = (object, abc.ABC, typing.Generic)
_SHOW_COPIES = ("__new__", "__del__", "__getattr__", "__getattribute__")
_CONTAINERS: dict[type, type] = {list: list, deque: deque, dict: dict, defaultdict: dict, OrderedDict: dict}


def class_of(x: object) -> type:
    """Return the type that an object has in Python."""
    return x.kind if isinstance(x, (Made, Fields)) else list if type(x) is Growing else type(x)


def container_kind(x: object) -> type | None:
    """Return `list`, `deque` or `dict` for a mutable container whose behaviour is known, else None."""
    return _CONTAINERS.get(class_of(x))


def is_made_instance(x: object) -> bool:
    """Tell whether a value is an instance of a user's class that exists only in the reading."""
    return isinstance(x, (Made, Fields)) and x.kind not in _CONTAINERS


def is_users_class(kind: type) -> bool:
    """Tell whether a class is the user's, and not a library's."""
    return not is_library(package_of(kind))


def is_simple(kind: type) -> bool:
    """Tell whether a class's instances are their attributes and no more."""
    bases = [base for base in kind.__mro__ if base not in _STATELESS]
    usual = all(is_users_class(base) and vars(base).keys().isdisjoint(_SHOW_COPIES) for base in bases)
    return bool(bases) and usual and type(kind) in (type, abc.ABCMeta) and not inspect.isabstract(kind)


def attributes_of(x: object) -> list[str]:
    """Return the names of the attributes of a real instance."""
    return [*getattr(x, "__dict__", ()), *(name for name in slots_of(type(x)) if hasattr(x, name))]


def instance_of(fields: Fields) -> object:
    """Return a real object with these attributes."""
    x: object = object.__new__(fields.kind)
    for name, value in fields.items():
        object.__setattr__(x, str(name), value)
    return x
