"""Branches on symbols: both sides are read, and the paths are joined where they meet again."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading.labels import Variant, as_variant, is_label
from minipy.compiler.loops.reading.merging import Homes, Move, is_same, leaves, members, with_members
from minipy.compiler.loops.reading.world import UNBOUND, Fields, Place, Scope, Slot, Unusable, Values, World
from minipy.compiler.loops.routine.builder import Block
from minipy.compiler.loops.routine.ir import Assign, Buffer, Check, Ref, Unrollable, Unsettled
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, form_of, is_number
from minipy.compiler.loops.syntax.liveness import Names

DEAD = Unusable("it reads a variable that seemed to be of no more use")

IsLive = Callable[[Slot], bool]


class Path(NamedTuple):
    """One way to reach a point: what the slots then hold, and the block that goes on from there."""

    values: Values
    block: Block


class Ended(Exception):
    """The path being read has jumped elsewhere."""


@dataclass
class Jumps:
    """The paths that have left one loop's body."""

    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


@dataclass
class Frame:
    """One call that is being read."""

    scope: Scope
    returns: list[Path] = field(default_factory=list)
    loops: list[Jumps] = field(default_factory=list)

    def pending(self) -> list[list[Path]]:
        """Return the lists of paths that are waiting to be joined."""
        return [self.returns, *(paths for jumps in self.loops for paths in (jumps.breaks, jumps.continues))]

    def mark(self) -> list[int]:
        """Return how many there are in each."""
        return list(map(len, self.pending()))

    def rewind(self, mark: list[int]) -> None:
        """Forget the paths that came after a mark."""
        for paths, count in zip(self.pending(), mark, strict=False):
            del paths[count:]


class Paths:
    """The base of the reader. `frame` is the innermost call."""

    def __init__(self, algebra: Algebra, world: World, scope: Scope) -> None:
        self.algebra, self.builder, self.world = algebra, algebra.builder, world
        self.frame = Frame(scope)

    def here(self) -> Path:
        """Return the path being read."""
        return Path(self.world.values, self.builder.block)

    def resume(self, path: Path) -> None:
        """Go on reading another path."""
        self.world.values, self.builder.block = path

    def liveness(self, names: Names | None) -> IsLive:
        """Return a test of slots, given the live variables of the present function. None stands for all."""
        scope = self.frame.scope
        number, always = id(scope), scope.analysis.always
        if names is None:
            return lambda slot: True
        return lambda slot: slot.holder != number or slot.key is None or slot.key in names or slot.key in always

    def held(self, values: Values, is_live: IsLive) -> Counter[Buffer]:
        """Count the references to each buffer that a path may still use."""
        parts = (part for slot, value in values.items() if is_live(slot) for part in leaves(value))
        return Counter(part.ref.buffer for part in parts if isinstance(part, Symbol))

    def fork(self, condition: Ref, arms: Sequence[Callable[[], object]], live: Names | None) -> None:
        """Read both arms of a branch. One that cannot be read becomes a way out to Python."""
        start, mark, paths, refusals = self.here(), self.frame.mark(), [], []
        for block, arm in zip(self.builder.branch(condition), arms, strict=True):
            before = self.frame.mark()
            self.resume(Path(dict(start.values), block))
            try:
                arm()
                paths.append(self.here())
            except Ended:
                pass
            except Unsettled:
                raise
            except Unrollable as error:
                refusals.append(error)
                self.frame.rewind(before)
                block.statements[:] = [Check(Const.of(True, BOOL), f"{error} ({error.line or self.builder.line})")]
        if len(refusals) == len(arms):
            raise refusals[0]
        self.join(paths, start.block, self.frame.mark() == mark, live)

    def join(self, paths: Sequence[Path], around: Block, complete: bool, live: Names | None) -> None:
        """Go on from all of `paths`, which lie in `around`. Unless they are `complete`, others there have jumped."""
        if not paths:
            raise Ended
        values, b = self._merged(paths, self.liveness(live)), self.builder
        b.block = around if complete else paths[0].block
        if not complete and len(paths) > 1:
            b.block = around
            arrived = b.new((), BOOL)
            around.statements.insert(0, Assign(arrived, "cast", (Const.of(False, BOOL),)))
            for path in paths:
                with b.inside(path.block):
                    b.set(arrived, True)
            b.block = b.branch(arrived)[0]
        self.world.values = values

    def comparable(self, slot: Slot, value: object, values: Values, lists: list[object]) -> object:
        """Return a slot's value in the form that homes take. Lists and dicts in it are added to `lists`."""
        if type(value) is Unusable:
            raise (Unsettled if value.may_settle else Unrollable)(value.reason)
        if slot.place is Place.CONTENTS and isinstance(value, dict):
            return {key: self.world.resolved(member, values, lists) for key, member in value.items()}
        return self.world.resolved(value, values, lists)

    def labelled(self, slot: Slot, found: list[object]) -> list[object]:
        """Return the values of a variable as variants, if they are labels and numbers."""
        is_scalar = lambda x: is_number(x) and form_of(x) is not Form.ARRAY
        others = [x for x in found if not is_label(x) and type(x) is not Variant]
        if (
            slot.key is None
            or slot.place is Place.DRAWN
            or len(others) == len(found)
            or not all(map(is_scalar, others))
        ):
            return found
        return [as_variant(x, self.world.labels) for x in found]

    def opened(self, x: object, model: object, values: Values, lists: list[object]) -> object:
        """Return a comparable value with its real instances taken apart wherever `model` has one of their class."""
        if isinstance(model, Variant):
            return as_variant(x, self.world.labels)
        if isinstance(model, Fields) and type(x) is model.kind:
            lists.append(x)
            found = self.world.attributes(x, values).items()
            x = Fields(model.kind, ((name, self.world.resolved(part, values, lists)) for name, part in found))
        ours, theirs = members(x), members(model)
        if ours is None or theirs is None or len(ours) != len(theirs):
            return x
        return with_members(x, [self.opened(a, b, values, lists) for a, b in zip(ours, theirs, strict=True)])

    def named(self, path: Path, is_live: IsLive) -> Counter[int]:
        """Count the references to each container that a path may still use."""
        made = self.world.made
        slots = (slot for slot in path.values if slot.place is not Place.CONTENTS or slot.holder not in made)
        return self.world.containers_in((path.values[slot] for slot in slots if is_live(slot)), path.values)

    def copy_of_lists(self, value: object, lists: list[object], slot: Slot, names: Iterable[Counter[int]] = ()) -> None:
        """Note that a home's lists and dicts only copy `lists`, so that none of them may be changed."""
        self.algebra.aliases.frozen.update(map(id, lists))
        is_shared = bool(lists) and any(self.world.shares(counts, map(id, lists)) for counts in names)
        pending = [value]
        while pending:
            x = pending.pop()
            if isinstance(x, (list, dict)) and not (x is value and slot.place is Place.CONTENTS):
                self.world.made[id(x)] = x
                self.algebra.aliases.frozen.add(id(x))
                self.world.shared.update([id(x)] * is_shared)
            pending += x.values() if isinstance(x, dict) else x if isinstance(x, (list, tuple)) else ()

    def _merged(self, paths: Sequence[Path], is_live: IsLive) -> Values:
        if len(paths) == 1:
            return paths[0].values
        world, homes = self.world, Homes(self.algebra, self.world.inputs)
        merged: Values = {}
        moves: list[list[Move]] = [[] for _ in paths]
        for slot in dict.fromkeys(slot for path in paths for slot in path.values):
            if not is_live(slot):
                merged[slot] = DEAD
                continue
            if slot.place is Place.CONTENTS and slot.holder in world.made:
                found = [path.values[slot] for path in paths if slot in path.values]
                if len(found) < len(paths):  # the others never made it, and so cannot refer to it
                    merged[slot] = found[0] if all(x is found[0] for x in found) else DEAD
                    continue
            found = [world.get(slot, path.values) for path in paths]
            if all(is_same(x, found[0]) for x in found):
                merged[slot] = found[0]
                continue
            bound = [x.model if isinstance(x, Unusable) else x for x in found if x is not UNBOUND]
            if slot.place is Place.LAST and (len(bound) < len(found) or any(type(x) is Unusable for x in found)):
                merged[slot] = DEAD._replace(model=bound[0])
                continue
            try:
                lists: list[object] = []
                found = [self.comparable(slot, x, path.values, lists) for x, path in zip(found, paths, strict=True)]
                if any(id(x) not in world.made for x in lists):
                    raise Unrollable("a variable holds one container on one path, and another on another")
                merged[slot] = functools.reduce(homes.cover, found := self.labelled(slot, found))
            except Unrollable as error:
                merged[slot] = Unusable(
                    str(error).replace("from trip to trip", "on different paths"), isinstance(error, Unsettled)
                )
                continue
            self.copy_of_lists(merged[slot], lists, slot, (self.named(path, is_live) for path in paths))
            for mine, x in zip(moves, found, strict=True):
                mine += homes.moves(merged[slot], x)
        for path, mine in zip(paths, moves, strict=True):
            with self.builder.inside(path.block):
                homes.transfer(mine, self.held(path.values, is_live))
        return merged
