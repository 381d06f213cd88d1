"""Writing down the effects of a traced call, in terms of its program's results and of the holders in its state."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from minipy.array.values import Stored
from minipy.autodiff.arguments import LENT
from minipy.autodiff.host_call import INERT
from minipy.compiler.guards.references import WeakRoot
from minipy.compiler.guards.snapshot import MISSING
from minipy.compiler.guards.variables import is_tree
from minipy.compiler.schedule.effects import Action, Effects
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.logs import Log
from minipy.compiler.tracing.text import Text


class Script:
    """`effects` in the making. `results` is what the program must return for them."""

    def __init__(self, holders: Sequence[object], identified: Mapping[int, object]) -> None:
        self.effects = Effects()
        self.results: list[object] = []
        self._numbers = {id(x): number for number, x in enumerate(holders)}
        self._identified = identified
        self._positions: dict[int, tuple[int, object]] = {}  # each object is kept, so that its `id` stays its own

    def _new(self, constant: object = None) -> int:
        self.effects.values.append(constant)
        return len(self.effects.values) - 1

    def call(self, function: Callable[..., object], *args: object) -> int:
        """Add a call, and return the position of its result."""
        arguments = tuple(map(self.position, args))
        self.effects.actions.append(Action(self._new(), function, arguments))
        return self.effects.actions[-1].target

    def position(self, x: object) -> int:
        """Return where each run has its version of `x`. An object that is met twice is made once."""
        x = x.real if isinstance(x, Log) else x
        if id(x) not in self._positions:
            self._positions[id(x)] = self._make(x), x
        return self._positions[id(x)][0]

    def _make(self, x: Any) -> int:
        kind = type(x)
        if kind in INERT or x is MISSING:
            return self._new(x)
        if id(x) in self._numbers:
            self.effects.holders.append((self._new(), self._numbers[id(x)]))
            return self.effects.holders[-1][0]
        if id(x) in self._identified:
            known = self._identified[id(x)]
            return self.call(known) if type(known) is WeakRoot else self._new(known)
        if kind is Text:
            return self.call(x.function, *x.parts)
        if is_tree(x) or hasattr(kind, "__dataclass_fields__"):
            members = LENT.members(x)
            if not INERT.issuperset(map(type, members)):
                raise Untraceable("it makes a dict whose keys are not plain values")
            return self.call(functools.partial(_like, LENT.rebuild(x, [None] * len(members))), *members.values())
        if not isinstance(x, (Stored, numpy.ndarray)) and not LENT.opens(x):
            raise Untraceable(f"it returns or stores a {kind.__name__}, which a program cannot make")
        self.results.append(x)
        self.effects.results.append(self._new())
        return self.effects.results[-1]


def _like(empty: object, *members: object) -> object:
    kind = type(empty)
    return kind(members) if kind is list or kind is tuple else LENT.rebuild(empty, list(members))
