"""Lists that a function is given and appends to, as in `step(x, history)`.

As an argument, such a list would select another program in each call. So it is passed in a box, through which it is
state: a history like one in an attribute.
"""

import threading
from collections.abc import Callable, Iterator

from minipy.array.types import Args, Kwargs
from minipy.dispatch import scope as scopes

Position = int | str


class _Box:
    """Holds one argument, and is the same object in each call."""

    def __init__(self) -> None:
        self._slot: list[object] = [None]

    def _reached_by_jit(self) -> tuple[object, ...]:
        return (self._slot,)


class _Boxes(threading.local):
    def __init__(self) -> None:
        self.by_position: dict[Position, _Box] = {}


def _lists(args: Args, kwargs: Kwargs) -> Iterator[tuple[Position, list[object]]]:
    given: list[tuple[Position, object]] = [*enumerate(args), *kwargs.items()]
    return ((position, x) for position, x in given if type(x) is list)


def lengths(args: Args, kwargs: Kwargs) -> dict[Position, int]:
    """Return the length of each argument that is a list."""
    return {position: len(x) for position, x in _lists(args, kwargs)}


def unboxing(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Call a function with what each box among its arguments holds."""
    opened = lambda x: x._slot[0] if type(x) is _Box else x
    given = {name: opened(x) for name, x in kwargs.items()}
    return scopes.call(scopes.prepared(function), tuple(map(opened, args)), given)


class Histories:
    """The positions of one function's arguments that have been seen to grow."""

    def __init__(self) -> None:
        self.positions: frozenset[Position] = frozenset()
        self._boxes = _Boxes()

    def learn(self, args: Args, kwargs: Kwargs, before: dict[Position, int]) -> bool:
        """Note which lists a call has made longer than `before`, and tell whether there were any."""
        grown = {position for position, x in _lists(args, kwargs) if len(x) > before[position]}
        self.positions |= grown
        return bool(grown)

    def boxed(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Return the arguments with each list at such a position in its box."""
        boxes = {}
        for position, x in _lists(args, kwargs):
            if position in self.positions:
                boxes[position] = self._boxes.by_position.setdefault(position, _Box())
                boxes[position]._slot[0] = x
        return tuple(boxes.get(k, x) for k, x in enumerate(args)), {k: boxes.get(k, x) for k, x in kwargs.items()}
