"""Stand-ins for histories: lists that calls append to. Their items need no guard as long as nothing reads them."""

import collections
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex, TypeAlias

from minipy.array.values import Stored
from minipy.autodiff.arguments import Unopened
from minipy.compiler.tracing.text import Text
from minipy.errors import user_line

Sequence: TypeAlias = list[Any] | collections.deque[Any]

LENGTH = math.inf
"""The position at which a history is taken to hold its own length."""

_USES = """len iter reversed contains repr add radd mul rmul imul eq ne lt le gt ge setitem delitem copy reduce_ex
    getitem""".split()
_METHODS = "clear copy count index insert pop remove reverse sort appendleft extendleft popleft rotate".split()


class Log(Unopened):
    """A copy of a history that notes how it is used, and passes each new item on to the real one."""

    real: Sequence
    tail: list[object]  # what the call added
    given: dict[float, object]  # stand-ins for some of the last items, by their negative positions, and for `LENGTH`
    wanted: set[float]  # other such positions that the call read
    tested: bool  # whether the call asked if there were any items
    read_at: str | None  # the line of any other use

    def append(self, item: object) -> None:
        self.tail.append(item)
        value = item.value if type(item) is Text else item
        self.real.append(value)
        super().append(value)  # type: ignore[misc]

    def extend(self, items: Iterable[object]) -> None:
        for item in list(items):
            self.append(item)

    def __iadd__(self, items: Iterable[object]) -> "Log":
        self.extend(items)
        return self

    def __bool__(self) -> bool:
        self.tested |= not self.tail
        return bool(self.real)

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        is_from_end = type(key) is int and -len(self.real) <= key < 0
        if not is_from_end:
            self.read_at = self.read_at or user_line()
        elif (position := operator.index(key) + len(self.tail)) >= 0:  # type: ignore[arg-type]
            return item.guarded() if type(item := self.tail[position]) is Text else item
        elif position in self.given:
            return self.given[position]
        else:
            self.wanted.add(position)
        return super().__getitem__(key)  # type: ignore[misc]

    def length(self) -> object:
        """Return `len(self)` as a traced number, once that is an input."""
        if LENGTH not in self.given:
            self.wanted.add(LENGTH)
            return len(self.real)
        length, limit = self.given[LENGTH] + len(self.tail), getattr(self.real, "maxlen", None)  # type: ignore[operator]
        return length if limit is None or length < limit else limit

    def items(self) -> list[object]:
        """Return what it holds, without counting that as a use."""
        return list(super().__iter__())  # type: ignore[misc]


def _noting(method: Callable[..., object]) -> Callable[..., object]:
    def use(self: Log, *args: object, **kwargs: object) -> object:
        self.read_at = self.read_at or user_line()
        return method(self, *args, **kwargs)

    return use


def _class_for(base: type) -> type:
    names = [*(f"__{name}__" for name in _USES if name != "getitem"), *_METHODS]
    methods = {
        name: _noting(getattr(base, name, lambda *_: NotImplemented))
        for name in names
        if name[0] == "_" or hasattr(base, name)
    }
    methods["__copy__"] = methods["copy"] = _noting(lambda self: _like(self.real, self.items()))
    methods["__reduce_ex__"] = _noting(
        lambda self, protocol: (
            _like(self.real, self.items()).__reduce_ex__(max(protocol, 2))
            if base is not list
            else (list, (self.items(),))
        )
    )
    return type(base.__name__, (Log, base), methods | {"__module__": __name__})


def _like(real: Sequence, items: list[object]) -> Sequence:
    return items if isinstance(real, list) else collections.deque(items, real.maxlen)


_CLASSES = {base: _class_for(base) for base in (list, collections.deque)}


def can_be_log(x: object) -> bool:
    """Tell whether `x` is of a type that has a stand-in."""
    return type(x) in _CLASSES


def log_for(real: Sequence, given: dict[float, Stored | object]) -> Log:
    """Return the stand-in of a list or a deque."""
    kind = _CLASSES[type(real)]
    log = kind(real) if isinstance(real, list) else kind(real, real.maxlen)
    log.real, log.tail, log.given, log.wanted, log.tested, log.read_at = real, [], given, set(), False, None
    return log
