"""The state that a function reaches other than through its arguments."""

from collections.abc import Sequence
from typing import Any

from minipy.array.values import borrow
from minipy.compiler.guards.references import WeakRoot
from minipy.compiler.guards.unknowns import Unknowns
from minipy.compiler.guards.walk import Walk


class State:
    """Closures, named globals, defaults, partials, containers and attributes, followed from some roots.

    `key` is equal for states that a function cannot tell apart, the values in `arrays` aside: those are
    inputs of its program. It describes containers and functions by what they hold, plain NumPy arrays by
    their contents, and other objects by identity. It is valid while `holds()` and while `identified` live.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        walk = Walk(roots)
        self.problem, self.key = walk.problem, (walk.problem,) if walk.problem else tuple(walk.tokens)
        self.arrays, self.generators, self.identified = walk.arrays, walk.generators, walk.identified
        self.compares_types = walk.compares_types  # whether its code may ask `type(x) is float`
        self.unknowns = Unknowns(walk.unknown, walk.edges)
        self.functions = walk.functions  # the `id` of each function whose reads are guarded
        self.names, self.names_in_minipy = frozenset(walk.names), frozenset(walk.names_in_minipy)
        self.compares_identity = walk.compares_identity
        # What its code asks about with `is`, and an argument's stand-in would not pass for.
        self.compared = frozenset(number for name, number in walk.replaceable if name in walk.compared)
        self.plain = [borrow(x) for x in walk.plain]
        self.plain_ids = frozenset(map(id, walk.plain))
        self.holds, self.replace = walk.snapshot.holds, walk.snapshot.replace
        self.programs: Any = None  # for the owner's use
        # A state is looked up by its roots' `id`, which must not pass to another object. See `weak_roots` too.
        self._roots = [x for x in roots if id(x) not in walk.identified]

    def objects(self) -> dict[int, Any]:
        """Return the objects that `key` has by identity, by their `id`."""
        return {number: x() if type(x) is WeakRoot else x for number, x in self.identified.items()}

    def weak_roots(self) -> list[Any]:
        """Return the roots that this state does not keep alive. It must be dropped when one of them dies."""
        return [x() for x in self.identified.values() if type(x) is WeakRoot]
