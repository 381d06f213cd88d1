"""Objects that no guard covers, and the names by which code can get at them."""

import collections
from collections.abc import Container, Iterable
from typing import NamedTuple

ROOT = 0


class Edge(NamedTuple):
    """How one object leads to another, both given by `id`. With no name, whoever has the one may use the other."""

    source: int
    target: int
    name: str | None
    is_attribute: bool


class Unknown(NamedTuple):
    """`reason` has `{}` in the place of the object's name."""

    reason: str
    is_function: bool = False  # which the audit sees called, unless C calls it


class Unknowns:
    """The part of a state's graph that leads to unknown objects. One costs nothing until its names are run."""

    def __init__(self, unknown: dict[int, Unknown], edges: Iterable[tuple[int, int, str | None, bool]]) -> None:
        self._unknown = unknown
        self._from: dict[int, list[Edge]] = collections.defaultdict(list)
        into = collections.defaultdict(list)
        for edge in edges if unknown else ():
            into[edge[1]].append(edge)
        waiting = list(unknown)
        while waiting:
            for edge in into.pop(waiting.pop(), ()):
                self._from[edge[0]].append(Edge(*edge))
                waiting.append(edge[0])
        self.names = frozenset(edge.name for edges in self._from.values() for edge in edges if edge.name)

    def __bool__(self) -> bool:
        return bool(self._unknown)

    def first_used(
        self, starts: Iterable[int], names: Container[str], any_attribute: bool, functions: bool
    ) -> tuple[str, str | None] | None:
        """Return the reason of an unknown object that `names` lead to, and the last name on the way."""
        reached: dict[int, str | None] = dict.fromkeys((ROOT, *starts))
        waiting = collections.deque(reached)
        while waiting:
            source = waiting.popleft()
            unknown = self._unknown.get(source)
            if unknown is not None and (functions or not unknown.is_function):
                return unknown.reason, reached[source]
            for _, target, name, is_attribute in self._from.get(source, ()):
                if target not in reached and (name is None or name in names or (is_attribute and any_attribute)):
                    reached[target] = name or reached[source]
                    waiting.append(target)
        return None
