"""What a tape is made of: the places that it tracks, and an entry for each call and write.

A tape tracks storages, not arrays: each gets a `Node`, and a view is a `Region` of one, so views
need no derivative rules.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy

from minipy.array.types import Kwargs
from minipy.array.values import Array
from minipy.basics import layout
from minipy.basics.extension.structs import acyclic
from minipy.basics.sites import Site
from minipy.dispatch.monitor import here, monitors

__all__: list[str] = []

Rule: TypeAlias = Callable[..., Any]
"""`rule(g, *saved, **params)` turns the cotangent of a call's result into an operand's. See `Primitive`."""
Saved: TypeAlias = list[Any]
"""The values that a rule needs. A write or a checkpoint replaces members in place."""


class Recorder:
    """The part of a tape that its nodes refer to. Once closed it holds nothing, so no array keeps a tape."""

    __slots__ = (
        "direct",
        "entries",
        "held",
        "keys",
        "missed",
        "nested",
        "paused",
        "refusal",
        "smooth",
        "snapshots",
        "thread",
    )

    entries: "list[Entry] | None"  # the tape's, while it is open
    direct: bool  # whether it is open to all threads alike, and only lists the entries that it is given

    def __init__(self) -> None:
        self.entries = None
        self.direct = False
        self.held = 0  # how many readers count on `entries` to keep all that they are given
        self.paused: tuple[int, ...] = ()  # the threads whose calls it does not see for now
        self.keys: set[Node] = set()  # the scalars that were hashed
        self.refusal = ""  # an error that stands even if the library that met it goes on
        self.missed = False  # whether a thread with no tape of its own used a shared variable
        self.nested = False  # whether another tape tracks a value that this one saved
        self.smooth = 0  # how many of the first entries are known to meet no kink
        self.snapshots: dict[layout.Geometry, Array] = {}
        self.thread = threading.get_ident()

    def append(self, entry: "Entry") -> None:
        """Record an entry, unless another thread has just closed the tape."""
        if (entries := self.entries) is not None:
            if monitors():
                entry.site = here(entry.operation.name)
            entries.append(entry)

    def catch_up(self) -> None:
        """Use up the entries so far, if this is a recorder that does so and none is `held`."""


@acyclic
@final
class Node:
    """One storage on one tape. A `shared` one is tracked for the tape's own thread alone."""

    __slots__ = ("__weakref__", "dtype", "recorder", "shape", "shared", "strides")

    recorder: Recorder
    shared: bool

    def __init__(self, recorder: Recorder, root: numpy.ndarray) -> None:
        self.recorder = recorder
        self.shape = root.shape
        self.dtype = root.dtype
        self.strides = root.strides
        self.shared = False

    def __copy__(self) -> "Node":
        twin = Node(self.recorder, self)  # type: ignore[arg-type]
        twin.shared = self.shared
        return twin

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@acyclic
@final
class Region:
    """A view of a node."""

    __slots__ = ("dtype", "node", "shape", "where")

    node: Node

    def __init__(self, node: Node, where: layout.Geometry) -> None:
        self.node = node
        self.where = where
        _, self.shape, _, self.dtype = where


Place: TypeAlias = Node | Region
"""Where an array lies on a tape."""
Places: TypeAlias = list[Place | None]
"""The place of each operand of a call; None for one that the tape does not track."""
Results: TypeAlias = tuple[Node | None, ...]
"""The node of each result of a call; None for whole numbers."""


def node_at(place: Place) -> Node:
    """Return the node that a place is, or is a view of."""
    return place.node if isinstance(place, Region) else place


class Operation:
    """What an entry says about its call beyond the steps."""

    repeatable = False
    """Whether its rules are minipy's own, and depend on nothing but what the steps saved."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.backward_name = f"{name} (backward)"


class Repeatable(Operation):
    """An operation whose entries could stand for another call, given that call's saved values."""

    repeatable = True


class Step:
    """`rule(g, *saved, **params)` is the cotangent of `source`, or for a list one for each of its members."""

    __slots__ = ("rule", "saved", "source")

    def __init__(self, source: Place | Places, rule: Rule, saved: Saved) -> None:
        self.source = source
        self.rule = rule
        self.saved = saved

    @property
    def places(self) -> list[Place]:
        """The places that get a cotangent."""
        return [place for place in self.source if place] if isinstance(self.source, list) else [self.source]


def no_cotangents(g: object, *saved: object) -> tuple[()]:
    """The rule of a step with an empty list of sources, which only holds values."""
    return ()


class Entry:
    """One call. Its steps lead from the cotangent of `result` to those of its operands."""

    __slots__ = ("operation", "params", "result", "site", "steps")
    site: Site | None  # left unset unless a monitor is in force

    def __init__(
        self, operation: Operation, result: Place | Results, steps: Sequence[Step], params: Kwargs | None = None
    ) -> None:
        self.operation = operation
        self.result = result
        self.steps = steps
        self.params = params

    @property
    def nodes(self) -> list[Node]:
        """The nodes that it gives values to."""
        return [node for node in self.result if node] if isinstance(self.result, tuple) else [node_at(self.result)]


class Write(Entry):
    """One write of `source`, or of a constant, to `result[index]`. It may be the `first` to track that storage.

    The backward pass reverses it without a rule. Its step shows the source and the index to other readers of a tape.
    """

    __slots__ = ("accumulate", "first", "index", "source")
    _OPERATION = Repeatable("write")
    result: Place

    def __init__(self, target: Place, source: Place | None, index: Saved, accumulate: bool, first: bool) -> None:
        self.operation, self.result, self.params = self._OPERATION, target, None
        self.steps = (Step(source or [], no_cotangents, index),)
        self.source, self.index, self.accumulate, self.first = source, index, accumulate, first
