"""Places in the state whose values keep changing. They are read in each call, as arguments are."""

from collections.abc import Container, Hashable, Iterator, Mapping
from typing import Any

import numpy

from minipy.array.access import layout_of
from minipy.array.values import HOST_SCALARS, Array, Scalar, Stored, host, own
from minipy.autodiff.host_call import INERT
from minipy.compiler.guards import places
from minipy.compiler.guards.places import Holder, Place
from minipy.compiler.guards.snapshot import MISSING
from minipy.compiler.tracing.logs import Sequence
from minipy.compiler.tracing.purity import slots_of
from minipy.compiler.tracing.signature import PROMOTES_BY_VALUE
from minipy.transforms.weak import fits, is_weak, weak

_MOST_TOKENS = 4096
_NUMPY_NUMBERS = frozenset({*HOST_SCALARS, *HOST_SCALARS.values()})
_CONSTANTS = INERT - {complex}


class Habits:
    """What earlier calls were seen to change. It keeps those objects alive, so that their `id` stays theirs."""

    def __init__(self) -> None:
        self.variables: dict[Place, Holder] = {}
        self.logs: dict[int, Sequence] = {}  # lists that calls append to
        self.moved: dict[Place, tuple[Holder, int]] = {}  # floats that changed between calls, and how often
        self.tuned: set[Place] = set()  # variables that only other code changes
        self.may_tune = True
        self.are_new = False  # whether the last trace added to them


class Unreadable(Exception):
    """A value is more than numbers, arrays and plain containers of them."""


def is_number(x: object) -> bool:
    """Tell whether `x` is a number that can be an input."""
    return fits(x) or type(x) in _NUMPY_NUMBERS or is_weak(x)


def is_tree(x: object) -> bool:
    """Tell whether `x` is a plain container or a named tuple."""
    return type(x) in (list, dict, tuple) or (
        isinstance(x, tuple) and hasattr(x, "_fields") and not type(x).__dictoffset__
    )


def is_record(x: object) -> bool:
    """Tell whether `x` is an instance of a dataclass that is no more than the dict of its attributes."""
    kind = type(x)
    is_dataclass = hasattr(kind, "__dataclass_fields__") and kind.__new__ is object.__new__
    return is_dataclass and bool(kind.__dictoffset__) and not slots_of(kind)


class Reading:
    """The values of some variables at one moment: `tokens` select a program, and `arrays` are its inputs."""

    __slots__ = ("_holders", "_logs", "arrays", "containers", "tokens")

    def __init__(self, holders: Mapping[int, int], logs: Container[int]) -> None:
        """`holders` has the numbers of the containers that have guards of their own, by `id`."""
        self._holders, self._logs = holders, logs
        self.tokens: list[object] = []
        self.arrays: list[Stored] = []
        self.containers: dict[int, Sequence | dict[Hashable, object]] = {}

    def add(self, x: Any, depth: int = 0) -> None:
        """Read one more value."""
        kind, tokens = type(x), self.tokens
        if kind is Array or (kind is Scalar and x.dtype.type not in HOST_SCALARS):
            data = layout_of(x)
            tokens += (kind, data.shape, data.strides, data.dtype)
            self.arrays.append(x)
        elif kind is Scalar or is_number(x):
            number = x if kind is Scalar else weak(host(x)) if fits(x) or is_weak(x) else own(x)
            tokens += (type(number), number.dtype, PROMOTES_BY_VALUE and numpy.min_scalar_type(host(x)))
            self.arrays.append(number)
        elif kind in _CONSTANTS or x is MISSING:
            tokens += (kind, x)
        elif is_record(x):
            tokens.append(kind)
            self.containers[id(x)] = x
            self.add(vars(x), depth + 1)
        elif id(x) in self._logs or not is_tree(x) or len(tokens) + len(x) > _MOST_TOKENS or depth > 32:
            raise Unreadable
        elif id(x) in self._holders:
            tokens += ("holder", self._holders[id(x)])
        elif id(x) in self.containers:
            tokens += ("again", list(self.containers).index(id(x)))
        else:
            if kind is dict and not _CONSTANTS.issuperset(map(type, x)):
                raise Unreadable
            tokens += (kind, tuple(x) if kind is dict else len(x))
            if not isinstance(x, tuple):
                self.containers[id(x)] = x
            for member in x.values() if kind is dict else x:
                self.add(member, depth + 1)

    def stand_in(self, x: Any, arrays: Iterator[Stored], waiting: set[int], lent: list[tuple[Holder, Any, Any]]) -> Any:
        """Return what a trace gets for the next value that was read, taking its inputs from `arrays`.

        Lists and dicts stay themselves: for each one in `waiting`, `lent` gets its places and their stand-ins.
        """
        if isinstance(x, Stored) or is_number(x):
            return next(arrays)
        if isinstance(x, tuple):
            return tuple.__new__(type(x), [self.stand_in(member, arrays, waiting, lent) for member in x])
        if is_record(x):
            self.stand_in(vars(x), arrays, waiting, lent)
        elif id(x) in waiting:
            waiting.remove(id(x))
            for key, member in places.contents(x).items():
                lent.append((x, key, self.stand_in(member, arrays, waiting, lent)))
        return x


def classes_in(x: object, logs: Container[int]) -> list[type] | None:
    """Return the dataclasses in a value that a variable can have, or None for any other value."""
    try:
        (reading := Reading({}, logs)).add(x)
    except Unreadable:
        return None
    return [type(member) for member in reading.containers.values() if is_record(member)]


def is_readable(x: object, logs: Container[int]) -> bool:
    """Tell whether a variable can have the value `x`."""
    return classes_in(x, logs) is not None
