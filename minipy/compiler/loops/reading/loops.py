"""Reading a loop. Its body is read again until the homes of what it carries from trip to trip can hold all of that."""

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.reading.labels import Variant, is_label
from minipy.compiler.loops.reading.merging import Description, Homes, Move, described, is_same
from minipy.compiler.loops.reading.objects import MOST_UNROLLED
from minipy.compiler.loops.reading.paths import DEAD, Ended, IsLive, Jumps, Path
from minipy.compiler.loops.reading.sequences import Enumerated, sources
from minipy.compiler.loops.reading.statements import Statements
from minipy.compiler.loops.reading.tables import Table
from minipy.compiler.loops.reading.world import Place, Scope, Slot, Unusable, Values
from minipy.compiler.loops.routine.builder import Block
from minipy.compiler.loops.routine.ir import INT, Check, Loop, Ref, Unrollable, Unsettled
from minipy.compiler.loops.symbolic.aliases import Mutable
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, form_of, is_number
from minipy.compiler.loops.syntax.comprehensions import CALLEE, FIRST, Comprehension, Use, as_function
from minipy.compiler.loops.syntax.liveness import LoopNode, analysis, bound_names

_SHORT = 4  # trips; an inner loop of no more is unrolled
_SLOW_TO_SETTLE, _MOST_READINGS = 3, 12


@dataclass
class Rolled:
    """A loop that has been read. Its body lacks the copies to its homes, and what each exit does."""

    homes: Homes
    position: Symbol
    running: Ref
    before: Path
    is_live: IsLive
    count: Symbol | int | None = None  # of a `for`
    carried: Values = field(default_factory=dict)
    unset: set[Slot] = field(default_factory=set)
    """The slots whose homes have no value until a trip has run."""
    copied: dict[Slot, list[object]] = field(default_factory=dict)
    """Those whose homes start as copies of some containers."""
    body: Block = field(default_factory=Block)
    ends: list[Path] = field(default_factory=list)
    finished: list[Path] = field(default_factory=list)
    breaks: list[Path] = field(default_factory=list)
    returns: list[Path] = field(default_factory=list)
    writes: list[Mutable] = field(default_factory=list)
    is_new: Callable[[Mutable], bool] = bool

    def between_trips(self) -> Values:
        """Return what the slots hold when a trip is about to start, or the last has ended."""
        return {slot: x if self.is_live(slot) else DEAD for slot, x in self.before.values.items()} | self.carried


class Reader(Statements):
    """Reads the body of one outermost loop, and all that it calls."""

    def read_loop(self, node: LoopNode, sequence: object, given: bool = False) -> Rolled:
        """Read a loop that starts here. With `given`, its homes belong to the routine's caller."""
        world, aliases, names = self.world, self.algebra.aliases, self.frame.scope.analysis
        homes = Homes(self.algebra, world.inputs, given)
        position, running = (homes.new(Description(Form.PYTHON, dtype, (), ())) for dtype in (INT, BOOL))
        loop = Rolled(homes, position, running.ref, self.here(), self.liveness(names.at_head.get(node)))
        loop.count = None if isinstance(node, ast.While) else self.length(sequence)
        for name in sorted(bound_names(node.body) & names.exposed.get(node, frozenset())):
            slot = world.variable(
                self.scope, name
            )  # most numbers that are bound in a loop do change, so save a reading
            if is_number(x := world.get(slot)) and form_of(x) is not Form.ARRAY:  # type: ignore[arg-type]
                loop.carried[slot] = homes.new(described(x))  # type: ignore[arg-type]
        old = {*self.builder.births, *world.made}
        loop.is_new = lambda x: (
            x not in old and x not in homes.buffers and (x in self.builder.births or x in world.made)
        )
        frozen, start = set(aliases.frozen), len(aliases.writes)
        for reading in range(_MOST_READINGS):
            aliases.frozen, loop.body = set(frozen), Block(loop.before.block)
            del aliases.writes[start:]
            for slot, kept in loop.carried.items():
                self.copy_of_lists(kept, loop.copied.get(slot, []), slot)
            self.resume(Path(loop.between_trips(), loop.body))
            self._trip(loop, node, sequence)
            if not self._widen(loop, node, levels=reading >= _SLOW_TO_SETTLE):
                loop.writes = aliases.writes[start:]
                return loop
        raise Unrollable("the types of its variables keep changing")

    def _trip(self, loop: Rolled, node: LoopNode, sequence: object) -> None:
        jumps, start = Jumps(), len(self.frame.returns)
        loop.finished = []

        def finish() -> None:
            loop.finished.append(self.here())
            raise Ended

        self.frame.loops.append(jumps)
        try:
            if isinstance(node, ast.For):
                self.assign(node.target, self.item(sequence, loop.position))
            elif (test := self.test(node.test)) is False:
                finish()
            elif test is not True:
                stays, leaves = self.builder.branch(test)
                loop.finished.append(Path(dict(self.world.values), leaves))
                self.builder.block = stays
            self.run(node.body)
            jumps.continues.append(self.here())
        except Ended:
            pass
        finally:
            self.frame.loops.pop()
            loop.returns = self.frame.returns[start:]
            del self.frame.returns[start:]
        loop.ends, loop.breaks = jumps.continues, jumps.breaks

    def _widen(self, loop: Rolled, node: LoopNode, levels: bool) -> bool:
        """Make the homes fit what each trip leaves, and tell whether that changed any."""
        world, changed = self.world, False
        for slot in dict.fromkeys(slot for path in loop.ends for slot in path.values):
            if not loop.is_live(slot) or loop.is_new(slot.holder):
                continue
            current = loop.carried[slot] if slot in loop.carried else world.get(slot, loop.before.values)
            found = [(value, path) for path in loop.ends if not is_same(value := world.get(slot, path.values), current)]
            if not found or (slot.place is Place.LAST and type(current) is Unusable and slot in loop.carried):
                continue
            first = found[0][0]
            model = first.model if isinstance(first, Unusable) else first
            if (
                slot.place is Place.LAST
                and loop.running.buffer.given
                and slot not in loop.carried
                and model is not None
            ):
                # An outermost loop's count of items tells whether any trip has bound it.
                loop.carried[slot], changed = loop.homes.fresh(model), True
                loop.unset.add(slot)
                continue
            lists: list[object] = []
            try:
                values = [self.comparable(slot, value, path.values, lists) for value, path in found]
                if any(id(x) not in world.made for x in lists) or (lists and len(found) < len(loop.ends)):
                    raise Unrollable("a variable holds one container in some trips, and another in others")
                try:
                    kept = current
                    if slot not in loop.carried:
                        kept = self._taken(slot, loop.before.values, values[0], loop.copied.setdefault(slot, []))
                    both = [kept, *values]
                    if all(map(is_label, both)) or Variant in map(type, both):  # a first trip settles any other
                        both = self.labelled(slot, both)
                    new = functools.reduce(loop.homes.cover, both)
                    new = loop.homes.levelled(new) if levels and new is not current else new
                except Unrollable as error:
                    if slot in loop.unset or len(found) < len(loop.ends) or self._is_exposed(slot, node):
                        raise error if isinstance(error, Unsettled) else Unsettled(str(error)) from None
                    new = functools.reduce(loop.homes.cover, values, loop.homes.fresh(values[0]))
                    loop.unset.add(slot)
            except Unrollable as error:
                if slot.place is not Place.LAST:
                    error.args = (f"{error} (`{slot.key}`)",) if slot.key else error.args
                    raise
                new = DEAD
            is_inner = not loop.running.buffer.given  # the plan sees for itself what an outermost loop's trips share
            names = (self.named(path, loop.is_live) for path in (loop.before, *loop.ends) if is_inner)
            self.copy_of_lists(new, [*lists, *loop.copied.get(slot, ())], slot, names)
            changed |= new is not current
            loop.carried[slot] = new
        return changed

    def _taken(self, slot: Slot, values: Values, model: object, lists: list[object]) -> object:
        """Return what a slot holds in `values`, in the form of a `model` that is comparable."""
        return self.opened(self.comparable(slot, self.world.get(slot, values), values, lists), model, values, lists)

    def _is_exposed(self, slot: Slot, node: LoopNode) -> bool:
        """Tell whether a trip may read a slot before it binds it."""
        scope = self.frame.scope
        if slot.holder != id(scope):
            names = bound_names([node.target]) if isinstance(node, ast.For) else ()  # which a lambda may capture
            return slot.place is not Place.LAST and all(self.world.variable(scope, name) != slot for name in names)
        return node not in scope.analysis.exposed or slot.key in scope.analysis.exposed[node]

    def moves(self, loop: Rolled, values: Values, first: bool = False) -> list[Move]:
        """Return what takes a path's values to the loop's homes."""
        found: list[Move] = []
        for slot, kept in loop.carried.items():
            if type(kept) is not Unusable and not (first and slot in loop.unset):
                value = self.world.get(slot, values)
                if value is not kept:
                    found += loop.homes.moves(kept, self._taken(slot, values, kept, []))
        return found

    def close(self, loop: Rolled, first: int) -> None:
        """End each trip that goes on: carry its values, and step the position. `first` is where that starts."""
        b, made = self.builder, self.world.made
        real = sum(id(x) not in made for lists in loop.copied.values() for x in lists)
        for path in (*loop.finished, *loop.breaks, *loop.returns):
            with b.inside(path.block):
                if any(path.values.get(slot) is loop.carried[slot] for slot in loop.unset):
                    b.check(b.test("equal", loop.position.ref, first), "a loop ends before it has bound a variable")
                if real:  # each may pass from variable to variable for a trip
                    b.check(
                        b.test("less", loop.position.ref, first + real), "a loop ends before it has replaced an object"
                    )
                b.set(loop.running, False)
        for path in loop.ends:
            with b.inside(path.block):
                following = b.index("add", loop.position.ref, 1)
                moves = [*self.moves(loop, path.values), (loop.position, Symbol(following, Form.PYTHON))]  # type: ignore[arg-type]
                if loop.count is not None:
                    b.set(loop.running, b.test("less", following, self.algebra.indexer.integer(loop.count)))
                loop.homes.transfer(moves, self.held(path.values, loop.is_live))

    # Inner loops

    def loop(self, node: LoopNode) -> None:
        sequence = self.evaluate(node.iter) if isinstance(node, ast.For) else None
        # The iterator is one more reference to its arrays, whatever the body binds their names to.
        slot = self.world.slot(Place.VARIABLE, self.new_scope(frozenset()))
        self.world.values[slot] = tuple(x for x in sources(sequence) if isinstance(x, Symbol))
        self._inner(node, sequence)
        self.world.values.pop(slot, None)

    def _inner(self, node: LoopNode, sequence: object) -> None:
        count = None if isinstance(node, ast.While) else self.length(sequence)
        unrolled = functools.partial(self._run_loop, node, sequence, count, MOST_UNROLLED)
        if isinstance(count, int) and count <= _SHORT:
            return unrolled()
        try:
            try:
                with self._attempt():
                    return self._run_loop(node, sequence, count, 0)
            except Unsettled:
                with self._attempt():
                    return self._run_loop(node, sequence, count, 1)
        except Unrollable as refusal:
            if count is not None and not (isinstance(count, int) and count <= MOST_UNROLLED):
                raise
            try:
                return unrolled()
            except Unrollable:
                raise refusal from None

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        """Read into a block of its own, which joins the present one unless the reading is refused."""
        start, mark, aliases = self.here(), self.frame.mark(), self.algebra.aliases
        frozen, writes, block = set(aliases.frozen), len(aliases.writes), Block(start.block)
        self.resume(Path(dict(start.values), block))
        try:
            yield
        except Unrollable:
            self.resume(start)
            self.frame.rewind(mark)
            aliases.frozen, block.statements = frozen, []
            del aliases.writes[writes:]
            raise
        finally:
            start.block.statements += block.statements
            block.statements = start.block.statements

    def _run_loop(self, node: LoopNode, sequence: object, count: Symbol | int | None, apart: int) -> None:
        """Read up to `apart` trips one by one, and roll any others."""
        around, mark, jumps = self.builder.block, self.frame.mark(), Jumps()
        names = self.frame.scope.analysis
        with contextlib.suppress(Ended):
            for position in range(apart + 1):
                if (isinstance(count, int) and position == count) or (
                    position < apart and not self._single(node, sequence, count, position, jumps, apart > 1)
                ):
                    break
            else:
                if apart > 1:
                    raise Unrollable(f"an inner loop has over {MOST_UNROLLED} trips")
                self._rolled(node, sequence, apart, jumps)
            if jumps.breaks and any(isinstance(statement, ast.Raise) for statement in node.orelse):
                self.builder.emit(Check(Const.of(True, BOOL), f"it raises an exception ({self.builder.line})"))
                raise Ended
            self.run(node.orelse)
            jumps.breaks.append(self.here())
        self.join(jumps.breaks, around, self.frame.mark() == mark, names.after.get(node))

    def _single(
        self, node: LoopNode, sequence: object, count: object, position: int, jumps: Jumps, exact: bool
    ) -> bool:
        """Read one trip, and tell whether there was one. Unless `exact`, a loop that has none is left to Python."""
        test = (
            self.test(node.test)
            if isinstance(node, ast.While)
            else self.truth(self.operate(operator.lt, position, count))
        )
        if test is False:
            return False
        if isinstance(test, Ref):
            if exact:
                raise Unrollable("an inner loop that cannot be rolled has a varying number of trips")
            self.builder.check(self.builder.map("logical_not", (test,), BOOL), "an inner loop has no trips")
        around, mark = self.builder.block, (self.frame.mark(), len(jumps.breaks))
        self.frame.loops.append(jumps)
        try:
            if isinstance(node, ast.For):
                self.assign(node.target, self.item(sequence, position))
            self.run(node.body)
            jumps.continues.append(self.here())
        except Ended:
            pass
        finally:
            self.frame.loops.pop()
        ends, jumps.continues = jumps.continues, []
        self.join(
            ends, around, mark == (self.frame.mark(), len(jumps.breaks)), self.frame.scope.analysis.at_head.get(node)
        )
        if isinstance(count, int) and not is_same(self.length(sequence), count):
            raise Unrollable("a list grows while a loop runs over it")
        return True

    def _rolled(self, node: LoopNode, sequence: object, first: int, jumps: Jumps) -> None:
        b, repeats = self.builder, self.draws.repeats
        if isinstance(node, ast.For) and isinstance(trips := self.length(sequence), int):
            self.draws.repeats *= trips - first
        try:
            loop = self.read_loop(node, sequence)
        finally:
            self.draws.repeats = repeats
        self.close(loop, first)
        self.resume(loop.before)
        loop.homes.transfer(
            self.moves(loop, loop.before.values, first=True), self.held(loop.before.values, loop.is_live)
        )
        self.algebra.aliases.check_repeated(loop.writes, loop.is_new)
        b.set(loop.position.ref, first)
        if loop.count is None:
            b.set(loop.running, True)
        else:
            count = self.algebra.indexer.integer(loop.count)
            b.set(loop.running, b.test("less", first, count))
            if any(slot.place is not Place.LAST for slot in loop.unset):
                b.check(b.test("greater_equal", first, count), "a loop ends before it has bound a variable")
        last = Path(loop.between_trips() | {slot: DEAD for slot in loop.unset if slot.place is Place.LAST}, b.block)
        exits = [*loop.breaks, *loop.returns, *loop.finished, *[last] * (loop.count is not None)]
        taken = b.new((), INT)
        b.set(taken, len(exits) - 1)
        for number, path in enumerate(exits[:-1]):
            with b.inside(path.block):
                b.set(taken, number)
        b.emit(Loop(loop.running, loop.body.statements))
        for number, path in enumerate(exits[:-1]):
            mine, b.block = b.branch(b.test("equal", taken, number))
            (jumps.breaks if number < len(loop.breaks) else self.frame.returns).append(Path(path.values, mine))
        if not exits:
            raise Unrollable("an inner loop never ends")
        self.world.values = exits[-1].values
        if not loop.finished and loop.count is None:
            (self.frame.returns if loop.returns else jumps.breaks).append(self.here())
            raise Ended

    # Comprehensions

    def folded(self, node: Comprehension, use: Use, iterable: object, callee: object) -> object:
        names, outer = analysis(as_function(node, use)), self.scope
        scope = Scope(names.locals, names, outer.code, outer.globals, parent=outer)
        return self.enter(scope, {FIRST: iterable, CALLEE: callee})

    def tabulated(self, node: ast.ListComp, iterable: object, count: int, summed: bool) -> Symbol | None:
        use = Use.TABLE_OF_ROWS if isinstance(node.elt, ast.ListComp) and not summed else Use.TABLE
        try:
            with self._attempt():
                table = Table(self.algebra, count)
                self.folded(node, use, Enumerated(iterable), table)
                if summed and not table.forms <= {Form.ARRAY, Form.SCALAR}:
                    raise Unrollable("it sums Python's numbers")
                return table.array
        except Unrollable:
            if count > MOST_UNROLLED:
                raise
            return None
