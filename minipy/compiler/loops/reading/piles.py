"""Lists from before the loop that it appends to, or reads at a position that varies. Their items go in arrays."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from minipy.array.storage import Storage
from minipy.compiler.loops.reading.columns import is_value, kinds_in, storages_in
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.inputs import ReadAgain
from minipy.compiler.loops.reading.merging import (
    Description,
    Filling,
    described,
    leaves,
    mapped,
    members,
    widened,
    with_members,
)
from minipy.compiler.loops.reading.numbered import Numbered
from minipy.compiler.loops.reading.sheets import Cells, Sheet, levels_of
from minipy.compiler.loops.reading.world import Fields, Place, World, attributes_of, class_of, container_kind, is_simple
from minipy.compiler.loops.routine.builder import integer
from minipy.compiler.loops.routine.ir import FULL, Buffer, Extent, Ref, Unrollable, Unsettled, new_array, points
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.aliases import PARTIAL
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number, operand_of

_WINDOW = 64  # of a growing list's earlier items, the last so many can be read
_MOST_APART = 256  # items of a list that is read at a varying position, each an input of its own
_FIRST_BYTES = 16 << 20

Source = list[object] | Growing | Numbered


@dataclass
class Outline:
    """What earlier readings have learnt of a list."""

    structure: object = None  # an item with None for each leaf
    leaves: list[Description] = field(default_factory=list)
    is_read: bool = False
    grows: bool = False
    sheet: Sheet | None = None  # if the loop uses it as an array
    numbered: Numbered | None = None  # if it is a dict that serves as a list
    is_whole: bool = False  # whether its items stay apart, since it is a window that also loses some


@dataclass
class Pile:
    """The items of `source` from position `start` on: `window` at first, and then those that are appended."""

    source: Source
    outline: Outline
    start: int
    window: list[object]
    capacity: int
    arrays: list[Ref]


def _is_like(a: object, b: object) -> bool:
    """Tell whether two items have the same containers."""
    return a == b and class_of(a) is class_of(b) and all(map(_is_like, members(a) or (), members(b) or ()))


def _common(kinds: Sequence[Description]) -> Description:
    try:
        return functools.reduce(widened, kinds, kinds[0])
    except Unrollable:
        raise Unrollable("the items of a list differ in type or in shape") from None


class Piles:
    """`room` is how many items a loop is expected to append, and `sure` whether that is known."""

    def __init__(self, algebra: Algebra, world: World, outlines: dict[int, Outline], room: int, sure: bool) -> None:
        self._algebra, self._world, self._outlines, self._room, self._sure = algebra, world, outlines, room, sure
        self.by_list: dict[int, Pile] = {}
        self.appended: set[Buffer] = set()
        """The buffers of the arrays that are appended."""
        self.storages: set[Storage] = set()
        """Where the arrays of long lists lie. The routine has copies, so it must not write there."""
        self.copies: dict[int, object] = {}
        """The containers that stand for an item which was picked."""
        world.piled.update(number for number, outline in outlines.items() if outline.grows or outline.numbered)
        if not all(outline.numbered.holds() for outline in outlines.values() if outline.numbered):
            raise Unrollable("the keys of a dict no longer count up")
        self.sheets = [Cells(algebra, world, outline.sheet) for outline in outlines.values() if outline.sheet]

    def use_as_array(self, x: object) -> None:
        """Have the loop read again with a list as a sheet, if it can be one."""
        levels = levels_of(x) if self.takes(x) and id(x) not in self._world.piled else None  # type: ignore[arg-type]
        rows = [id(row) for level in levels or () for row in level]
        if rows and not any(self._outlines.get(row, Outline()).grows for row in rows):
            for row in rows:
                self._outlines.pop(row, None)
            self._outlines[id(x)] = Outline(sheet=Sheet(x))  # type: ignore[arg-type]
            raise ReadAgain

    def use_as_list(self, x: object) -> None:
        """Have the loop read again with a dict as a list, if it can be one."""
        if type(x) is dict and id(x) not in self._world.made:
            if not x:
                raise Unsettled("it uses an empty dict with a key that varies")
            if type(next(iter(x))) is int and (numbered := Numbered(x)).holds():
                self._outlines[id(x)] = Outline(numbered=numbered)
                raise ReadAgain

    def numbered(self, x: object) -> Numbered | None:
        """Return the list that stands for a dict, if one does."""
        return self._outlines[id(x)].numbered if type(x) is dict and id(x) in self._outlines else None

    def entry(self, source: Numbered, key: object) -> object:
        """Return the value of a dict under a key."""
        b = self._algebra.builder
        position = b.index("subtract", self._algebra.indexer.integer(key), source.first)
        b.check(b.test("less", position, 0), "a key is not there")
        return self.item(source, position if isinstance(position, int) else Symbol(position, Form.PYTHON))

    def add_entry(self, source: Numbered, key: object, value: object) -> None:
        """Store a value in a dict under the next key."""
        b, integer = self._algebra.builder, self._algebra.indexer.integer
        self.append(source, value)
        last = b.index("add", integer(self.length(source)), source.first - 1)
        b.check(b.test("not_equal", integer(key), last), "the keys of a dict do not count up")

    def takes(self, x: object) -> bool:
        """Tell whether what is appended to a container goes to a pile."""
        is_old_list = isinstance(x, (list, Growing)) and id(x) not in self._world.made
        return is_old_list and not self._outlines.get(id(x), Outline()).is_whole

    def keep_whole(self, x: object) -> None:
        """Keep the items of a container apart, in this reading and in later ones."""
        if self.takes(x):
            self._outlines[id(x)] = Outline(is_whole=True)
            if id(x) in self._world.piled:
                raise ReadAgain

    def _learn(self, outline: Outline, item: object) -> None:
        """Make the outline fit an item. If that changes it, the reading must start again."""
        parts, structure = list(leaves(item)), mapped(lambda _: None, item)
        fits = not outline.leaves or _is_like(structure, outline.structure)
        if not parts or not all(map(is_number, parts)) or not fits:
            raise Unrollable("a list holds something other than numbers and arrays of one kind")
        found = list(map(described, parts))  # type: ignore[arg-type]
        outline.structure, outline.leaves = (
            structure,
            list(map(_common, zip(outline.leaves or found, found, strict=True))),
        )

    def _pile(self, source: Source, item: object = None) -> Pile:
        """Return the pile of a list that is read, or that `item` is appended to."""
        outline = self._outlines.setdefault(id(source), Outline())
        before = outline.leaves, outline.is_read, outline.grows
        outline.is_read |= item is None
        outline.grows |= item is not None
        if item is not None:
            self._learn(outline, item)
        if id(source) in self.by_list and before == (outline.leaves, outline.is_read, outline.grows):
            return self.by_list[id(source)]
        if id(source) in self.by_list or (outline.grows and not before[2]):
            raise ReadAgain
        length = len(source) if outline.is_read else 0
        start = max(length - _WINDOW, 0) if outline.grows else 0
        window = [source[k] for k in range(start, length)]
        if len(window) > _MOST_APART or (window and not outline.grows and all(map(is_number, window))):
            window = self._in_columns(outline, window)
        else:
            for member in map(self._world.resolved, window):
                self._learn(outline, member)
                self._freeze(member)
        if not outline.leaves:
            raise Unrollable("it reads from an empty list")
        size = sum(points(leaf.shape) * leaf.dtype.itemsize for leaf in outline.leaves)
        room = self._room if self._sure else max(min(self._room, _FIRST_BYTES // max(size, 1)), self._room >> 8)
        capacity = len(window) + room * outline.grows
        arrays = [new_array((capacity, *leaf.shape), leaf.dtype, given=True) for leaf in outline.leaves]
        for ref in arrays:
            self._algebra.aliases.frozen.add(ref.buffer)
            self._algebra.aliases.tags[ref.buffer] = integer(-2 | PARTIAL)
        self.by_list[id(source)] = Pile(source, outline, start, window, capacity, arrays)
        return self.by_list[id(source)]

    def _in_columns(self, outline: Outline, items: list[object]) -> list[object]:
        """Return the items of a long list as resolved values with real leaves, and make the outline fit them."""
        world = self._world

        def opened(x: object) -> object:
            if is_value(x) or not (container_kind(x) or isinstance(x, tuple) or is_simple(type(x))):
                return x
            if not isinstance(x, tuple):
                self._algebra.aliases.frozen.add(id(x))
            if not container_kind(x) and not isinstance(x, tuple):
                x = Fields(type(x), ((name, getattr(x, name)) for name in attributes_of(x)))
            if (parts := members(x)) is None or id(x) in world.piled:
                raise Unrollable(f"it picks a {type(x).__name__} from a long list")
            return with_members(x, map(opened, parts))

        items = list(map(opened, items))
        outline.structure, *others = (mapped(lambda _: None, x) for x in items)
        columns = list(zip(*map(leaves, items), strict=False))
        if not columns or not all(_is_like(x, outline.structure) for x in others):
            raise Unrollable("the items of a list differ in type or in shape")
        outline.leaves = [_common(kinds_in(column)) for column in columns]
        self.storages.update(*map(storages_in, columns))
        return items

    def _freeze(self, item: object) -> None:
        arrays = [x for x in leaves(item) if isinstance(x, Symbol) and x.form is Form.ARRAY]
        self._algebra.aliases.frozen.update(x.ref.buffer for x in arrays)

    def _filled(self, pile: Pile) -> Ref | int:
        count = self._world.read(self._world.slot(Place.COUNT, pile.source))
        return self._algebra.builder.index("add", self._algebra.indexer.integer(count), len(pile.window))

    def _at(self, pile: Pile, position: Ref | int) -> list[Symbol]:
        index = position if isinstance(position, int) else Symbol(position, Form.PYTHON)
        return [self._algebra.getitem(Symbol(ref, Form.ARRAY), (index, ...)) for ref in pile.arrays]

    def append(self, source: Source, given: object) -> None:
        """Do `source.append(given)`."""
        world, b, met = self._world, self._algebra.builder, []  # type: ignore[var-annotated]
        item = world.resolved(given, met=met)
        if item is None or any(id(x) not in world.made for x in met):
            raise Unrollable("it appends None, or a container from before the loop")
        if any(
            isinstance(x, Symbol) and x.form is Form.ARRAY and x.ref.buffer in world.inputs.operands
            for x in leaves(item)
        ):
            raise Unrollable("it appends a view of an array from before the loop")
        pile = self._pile(source, item)
        self._freeze(item)
        self.appended.update(x.ref.buffer for x in leaves(item) if isinstance(x, Symbol) and x.form is Form.ARRAY)
        self._algebra.aliases.frozen.update(map(id, met))
        world.shared.update(map(id, met))
        position = self._filled(pile)
        b.check(b.test("greater_equal", position, pile.capacity), FULL)
        for target, x in zip(self._at(pile, position), leaves(item), strict=True):
            b.write(target.ref, operand_of(x))  # type: ignore[arg-type]
        count = b.index("subtract", position, len(pile.window) - 1)
        world.values[world.slot(Place.COUNT, source)] = count if isinstance(count, int) else Symbol(count, Form.PYTHON)
        # With the last item apart, `items[-1]` does not depend on how many there are.
        kinds = pile.outline.leaves
        if not met and (any(x.form is Form.ARRAY for x in kinds) or all(x.dtype.kind == "f" for x in kinds)):
            world.values[world.slot(Place.LAST, source)] = item

    def length(self, source: Source) -> Symbol | int:
        """Return `len(source)`."""
        if id(source) not in self._world.piled:
            return len(self._world.contents(source))
        count = self._world.read(self._world.slot(Place.COUNT, source))
        total = self._algebra.builder.index("add", self._algebra.indexer.integer(count), len(source))
        return total if isinstance(total, int) else Symbol(total, Form.PYTHON)

    def item(self, source: Source, key: object) -> object:
        """Return `source[key]`."""
        b = self._algebra.builder
        is_tail = isinstance(key, slice) and type(key.start) is int and key.stop is key.step is None
        if isinstance(key, slice) and is_tail and -_WINDOW <= key.start < 0:
            if len(source) + 1 < -key.start:
                raise Filling("it takes more items from the end of a list than there are")
            return self._world.make(list, tuple(self.item(source, k) for k in range(key.start, 0)))
        if id(source) in self._algebra.aliases.writes:
            raise Unrollable("it changes a list, and picks from it at a position that varies")
        self._algebra.aliases.frozen.add(id(source))
        pile = self._pile(source)
        total = b.index("add", self._filled(pile), pile.start)
        length = total if isinstance(total, int) else Extent(total, pile.start + pile.capacity)
        position = b.index("subtract", b.position(integer(self._algebra.indexer.integer(key)), length), pile.start)
        b.check(b.test("less", position, 0), "it reads an early item of a long list that it appends to")
        parts = iter(zip(self._at(pile, position), pile.outline.leaves, strict=True))

        def leaf(_: object) -> Symbol:
            view, description = next(parts)
            return view if description.form is Form.ARRAY else Symbol(b.copy(view.ref), description.form)

        found = mapped(leaf, pile.outline.structure)
        self._world.resolved(found, met=(met := []))  # type: ignore[var-annotated]
        self.copies.update((id(x), x) for x in met)
        self._algebra.aliases.frozen.update(map(id, met))
        return found
