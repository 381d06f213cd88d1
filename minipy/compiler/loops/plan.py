"""From the reading of an outermost loop to its routine, with what each way out of it leaves in Python's slots."""

import ast
import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy

from minipy.array.access import storage_behind
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading import draws
from minipy.compiler.loops.reading.asking import Asked
from minipy.compiler.loops.reading.derivatives import Derivative
from minipy.compiler.loops.reading.inputs import Inputs, ReadAgain, Spans
from minipy.compiler.loops.reading.loops import Reader, Rolled
from minipy.compiler.loops.reading.merging import is_same, leaves, mapped
from minipy.compiler.loops.reading.objects import Method
from minipy.compiler.loops.reading.paths import IsLive, Path
from minipy.compiler.loops.reading.piles import Outline, Piles
from minipy.compiler.loops.reading.world import (
    Fields,
    Place,
    Scope,
    Slot,
    Unusable,
    Values,
    WholeList,
    World,
    class_of,
    is_made_instance,
)
from minipy.compiler.loops.routine.builder import Block
from minipy.compiler.loops.routine.ir import INT, Buffer, Loop, Ref, Unrollable, Unsettled, new_array, used_in
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.aliases import Mutable
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, operand_of, rank_of
from minipy.compiler.loops.syntax.liveness import LoopNode
from minipy.errors import line_of

_MOST_RESTARTS = 64
_UNLIMITED = 2**62
_FIRST_OWN_TAG = 2**62  # beyond any that a run gives to the arrays that it makes


class Way(enum.Enum):
    """How a run ends."""

    PAUSED = "it has done as many trips as it was asked for"
    FINISHED = "the sequence has run out, or the condition is false"
    BREAK = "by `break`"
    RETURN = "by `return`"


class Exit(NamedTuple):
    """One way out. The symbols in `values` lie in given buffers. `tags` is where the outcome has each array's."""

    way: Way
    values: Values
    tags: dict[Ref, int]


@dataclass
class Lessons:
    """What earlier readings and runs of one loop have taught."""

    spans: Spans = field(default_factory=dict)
    outlines: dict[int, Outline] = field(default_factory=dict)
    cut_slices: bool = False
    room: int = 1024  # items that may be appended to a list, if the trips are not counted
    growth: int = 1  # for each trip, if they are
    manners: dict[int, draws.Manner] = field(default_factory=dict)  # see `Draws`
    tracked_math: set[str] = field(default_factory=set)  # lines on which a gradient reaches `minipy.math`


class Request(NamedTuple):
    """A loop that is about to do the trip at `position`. `sequence` and `length` are None for a `while`."""

    node: LoopNode
    scope: Scope
    sequence: object
    position: int
    length: int | None
    orders: int  # of derivative that are under way


def planned(request: Request, lessons: Lessons) -> "LoopPlan":
    """Read a loop, as often as that takes."""
    for _ in range(_MOST_RESTARTS):
        try:
            return LoopPlan(request, lessons)
        except ReadAgain:
            continue
        except WholeList as error:  # it may be a window that has yet to fill
            if (known := lessons.outlines.get(error.number)) is None or not known.grows:
                raise
            lessons.outlines[error.number] = Outline(is_whole=True)
    raise Unrollable("it uses too many overlapping arrays and lists")


class LoopPlan:
    """The statements of one loop. `outcome` gets the number of the exit, and then the tags of arrays."""

    def __init__(self, request: Request, lessons: Lessons) -> None:
        self.request, node = request, request.node
        self.algebra = algebra = Algebra(lessons.cut_slices, request.orders, lessons.room, lessons.tracked_math)
        self.inputs = Inputs(algebra, lessons.spans)
        self.world = World(self.inputs)
        counted = request.length is not None and not any(
            isinstance(part, (ast.Break, ast.Return)) for part in ast.walk(node)
        )
        room = (
            (request.length - request.position) * lessons.growth
            if request.length is not None and counted
            else lessons.room
        )
        self.piles = Piles(algebra, self.world, lessons.outlines, room, counted)
        self.reader = reader = Reader(algebra, self.world, request.scope, self.piles)
        reader.draws.manners = lessons.manners
        self.line = algebra.builder.line = line_of(request.scope.code, node.lineno)
        self.limit, self.trips = (new_array((), INT, given=True) for _ in range(2))
        self.outcome = Buffer(INT, 1, given=True)
        self.exits: list[Exit] = []
        self.starts: list[tuple[Symbol, Symbol]] = []
        """The homes that start from an array or a traced number."""
        self.traded: list[Symbol] = []
        """The homes that pass the caller's own arrays among themselves, and may write to them."""
        top = algebra.builder.block
        loop = self.loop = reader.read_loop(node, self.inputs.imported(request.sequence), given=True)
        if not loop.ends:
            raise Unrollable("it ends in its first trip")
        self.streams = self._streams(loop, room)
        self.most_trips = self._most_trips(loop)
        self._add_exits(loop)
        reader.close(loop, request.position)
        self._refuse_writes_to_items(loop)
        self._start(loop)
        algebra.aliases.check_repeated(loop.writes, loop.is_new)
        self._refuse_writes_to_listed(loop)
        self._assemble(loop, top)
        self.statements = top.statements
        algebra.drop_idle_kinks(self.statements)

    def _streams(self, loop: Rolled, trips: int) -> list[draws.Stream | Asked]:
        calls = [x for x in loop.writes if isinstance(x, draws.Call)]
        streams = list(dict.fromkeys(call.stream for call in calls))
        for stream in streams:
            if isinstance(stream, draws.Stream) and not stream.settle([x for x in calls if x.stream is stream], trips):
                self.reader.draws.manners[id(stream.source)] = stream.manner()
                raise ReadAgain
        return streams

    # What the loop leaves as copies, where Python would leave second names

    def _most_trips(self, loop: Rolled) -> int:
        """Leave the last trips to Python if a container that one makes has two names afterwards. That gives both."""
        reader, request, world = self.reader, self.request, self.world
        after = reader.liveness(request.scope.analysis.after[request.node])
        is_live = lambda slot: after(slot) and not loop.is_new(slot.holder)
        kept = set(world.containers_in(loop.carried.values(), {}))
        passed_on = sum(
            any(not kept.isdisjoint(world.containers_in([path.values.get(slot)], path.values)) for path in loop.ends)
            for slot in loop.carried
        )
        paths = *loop.ends, *loop.finished, *loop.breaks, *loop.returns
        # What a variable has from the trip before may have got its second name then.
        names = [reader.named(path, loop.is_live if passed_on else is_live) for path in paths]
        if not any(world.shares(counts, counts) for counts in names) or not any(
            reader.named(x, is_live) for x in paths
        ):
            return _UNLIMITED
        if request.length is None or loop.breaks or loop.returns or request.length - request.position < passed_on + 2:
            raise Unrollable("a container or an object that it makes has two names afterwards")
        return request.length - request.position - 1 - passed_on

    def _refuse_writes_to_items(self, loop: Rolled) -> None:
        """An appended array is a copy, so a later write to it or to its source would not show in the other."""
        scope, lineage = self.request.scope, self.algebra.aliases.lineage
        stored = self.piles.appended.union(*(cells.stored for cells in self.piles.sheets))
        appended = {found for buffer in stored for found in lineage(buffer)}
        if not appended:
            return
        for name, depth in scope.analysis.writes_after(self.request.node):
            slot = self.world.variable(scope, name)
            held = [x for path in (*loop.ends, *loop.breaks) for x in leaves(path.values.get(slot))]
            is_list = depth > 1 and id(scope.initial.get(name)) in self.world.piled
            if is_list or any(isinstance(x, Symbol) and lineage(x.ref.buffer) & appended for x in held):
                raise Unrollable(f"it appends arrays to a list, and `{name}` is written in place afterwards")

    def _refuse_writes_to_listed(self, loop: Rolled) -> None:
        """The arrays of a long list are copied at the start, so a write to one would not show in the copy."""
        listed = self.piles.storages.union(*(cells.storages for cells in self.piles.sheets))
        written = {*loop.writes, *(x.ref.buffer for home, x in self.starts if any(home is y for y in self.traded))}
        if any(buffer in written and storage_behind(x) in listed for buffer, x in self.inputs.operands.items()):
            raise Unrollable("it writes to an array that is also in a list that it picks from")

    # The start

    def _start(self, loop: Rolled) -> None:
        aliases, request = self.algebra.aliases, self.request
        loop.position.ref.buffer.data, loop.running.buffer.data = numpy.array([request.position]), numpy.ones(1, BOOL)
        arrays: list[tuple[Symbol, Symbol]] = []
        for home, x in self.reader.moves(loop, {}, first=True):
            if home.rank is not None:
                home.rank.buffer.data = numpy.array([rank_of(x)])
            if isinstance(operand := operand_of(x), Const):
                home.ref.buffer.data = numpy.array([operand.value]).astype(home.dtype)
            elif isinstance(x, Symbol):
                self.starts.append((home, x))
                if home.form is Form.ARRAY:
                    aliases.tags[home.ref.buffer].buffer.data = numpy.array([self.inputs.tag(x)])  # type: ignore[union-attr]
                    arrays.append((home, x))
        written = {found for target in loop.writes for found in aliases.lineage(target)}
        used = used_in(loop.body.statements) + [x.ref.buffer for _, x in arrays]
        for home, x in arrays:
            buffer = home.ref.buffer
            sources = aliases.lineage(buffer)
            kin = sources & loop.homes.buffers
            is_own = buffer in written and used.count(x.ref.buffer) == 1 and x.writable and not x.ref.repeats
            if is_own and sources == kin and self._are_traded(loop, kin):
                self.traded.append(home)
                continue
            if is_own and request.position and kin == {buffer} and self._is_always_new(loop, home):
                # The trip before made this array and nothing else refers to it, so its copy takes its place.
                aliases.tags[buffer].buffer.data = numpy.array([_FIRST_OWN_TAG - self.inputs.tag(x)])  # type: ignore[union-attr]
                continue
            aliases.frozen.add(x.ref.buffer)
            aliases.origins.setdefault(buffer, set()).add(x.ref.buffer)

    def _are_traded(self, loop: Rolled, kin: set[Mutable]) -> bool:
        for path in loop.ends:
            moves = [(home, x) for home, x in self.reader.moves(loop, path.values) if home.ref.buffer in kin]
            if {home.ref for home, _ in moves} != {operand_of(x) for _, x in moves}:
                return False
        return True

    def _is_always_new(self, loop: Rolled, home: Symbol) -> bool:
        for path in loop.ends:
            given = [x for moved, x in self.reader.moves(loop, path.values) if moved is home and isinstance(x, Symbol)]
            if not given or not all(map(loop.is_new, self.algebra.aliases.lineage(given[0].ref.buffer))):
                return False
        return True

    # The exits

    def _add_exits(self, loop: Rolled) -> None:
        reader, names = self.reader, self.request.scope.analysis
        self._epilogue = Block()
        node = self.request.node
        at_end = (names.at_head if node.orelse else names.after)[node]
        self._add_exit(Way.PAUSED, Path(loop.between_trips(), self._epilogue), loop.is_live)
        if loop.count is not None:
            self._add_exit(Way.FINISHED, Path(loop.between_trips(), self._epilogue), reader.liveness(at_end))
        for way, paths, live in (
            (Way.FINISHED, loop.finished, at_end),
            (Way.BREAK, loop.breaks, names.after[node]),
            (Way.RETURN, loop.returns, frozenset[str]()),
        ):
            for path in paths:
                with self.algebra.builder.inside(path.block):
                    self.algebra.builder.set(self._word(0), len(self.exits))
                self._add_exit(way, path, reader.liveness(live))

    def _word(self, position: int) -> Ref:
        self.outcome.size = max(self.outcome.size, position + 1, 2)
        return Ref(self.outcome, position * INT.itemsize, (), (), INT)

    def _add_exit(self, way: Way, path: Path, is_live: IsLive) -> None:
        world, b, loop = self.world, self.algebra.builder, self.loop
        values: Values = {}
        tags: dict[Ref, int] = {}
        kept: dict[Ref, Ref] = {}

        def outlasting(x: object) -> object:
            if not isinstance(x, Symbol):
                if id(x) in world.made or type(x).__module__.startswith(__package__):
                    raise Unrollable("a function or an iterator that it makes outlives it")
                return x
            if x.original is not None:
                return x.original
            if x.form is Form.ARRAY and x.ref.buffer in self.inputs.operands:
                raise Unrollable("a view of an array outlives the trip that took it")
            if x.ref not in kept:
                kept[x.ref] = x.ref if loop.homes.owns(x) else self._given_copy(x)
                if x.form is Form.ARRAY:
                    tags[kept[x.ref]] = len(tags) + 1
                    b.set(self._word(len(tags)), loop.homes.tag(x))
            found = Symbol(kept[x.ref], x.form)
            if x.rank is not None:
                found.rank = x.rank if x.rank.buffer.given else self._given_copy(Symbol(x.rank, Form.PYTHON))
            return found

        with b.inside(path.block):
            for slot, value in path.values.items():
                if not is_live(slot) or loop.is_new(slot.holder) or is_same(value, world.get(slot, {})):
                    continue
                if type(value) is Unusable:
                    if slot.place is Place.LAST:
                        continue
                    raise Unsettled(f"{value.reason} (`{slot.key}`)")
                values[slot] = mapped(outlasting, self._own_lists(slot, value, path.values))
        self.exits.append(Exit(way, values, tags))

    def _own_lists(self, slot: Slot, value: object, values: Values) -> object:
        """Return a value with the lists that the loop made as plain ones. Those from before it stay themselves."""
        world = self.world
        if id(value) in self.piles.copies:
            raise Unrollable("an item that it picks from a list outlives it")
        if isinstance(value, (Method, Derivative)):
            raise Unrollable("a function that it makes outlives it")
        if slot.place is Place.CONTENTS or id(value) in world.made or isinstance(value, tuple):
            contents = (
                value if slot.place is Place.CONTENTS or isinstance(value, tuple) else world.contents(value, values)
            )
            member = Slot(Place.VARIABLE, 0)
            if isinstance(contents, dict):
                pairs = [(key, self._own_lists(member, x, values)) for key, x in contents.items()]
                return Fields(class_of(value), pairs) if is_made_instance(value) else dict(pairs)
            found = [self._own_lists(member, x, values) for x in contents]  # type: ignore[attr-defined]
            return tuple.__new__(type(value), found) if isinstance(value, tuple) else found
        return Kept(value) if isinstance(value, (list, dict)) else value

    def _given_copy(self, x: Symbol) -> Ref:
        if any(not isinstance(n, int) for n in x.shape):
            raise Unrollable("an array whose length follows the loop outlives it")
        ref = self.algebra.builder.copy(x.ref)
        ref.buffer.given = True
        return ref

    def _assemble(self, loop: Rolled, top: Block) -> None:
        b, again = self.algebra.builder, new_array((), BOOL)

        def decide() -> None:
            b.set(again, b.map("logical_and", (loop.running, b.test("less", self.trips, self.limit)), BOOL))

        with b.inside(Block(statements=loop.body.statements)):
            b.set(self.trips, 1, "add")
            decide()
        with b.inside(top):
            decide()
            b.emit(Loop(again, loop.body.statements))
        with b.inside(Block(statements=top.statements)):
            for stream in self.streams:
                if isinstance(stream, Asked):
                    stream.finish(b)
            between = b.branch(b.test("equal", b.copy(self._word(0)), 0))[0]
            between.statements += self._epilogue.statements
            if loop.count is not None:
                with b.inside(between):
                    b.set(self._word(0), b.map("logical_not", (b.copy(loop.running),), BOOL))


class Kept:
    """A list or a dict from before the loop, as one leaf of an exit's values."""

    def __init__(self, container: object) -> None:
        self.container = container


def outputs_of(exits: Sequence[Exit]) -> list[Buffer]:
    """Return the buffers that hold what the exits leave."""
    found = (x for way in exits for value in way.values.values() for x in leaves(value))
    refs = (ref for x in found if isinstance(x, Symbol) for ref in (x.ref, x.rank) if ref is not None)
    return list(dict.fromkeys(ref.buffer for ref in refs))
