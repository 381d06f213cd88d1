"""Lists of numbers or of arrays from before the loop that it uses as arrays, as in `table[i][j] = best`."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy

from minipy.array.values import Scalar
from minipy.compiler.loops.reading.columns import is_value, kinds_in, storages_in
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.inputs import ReadAgain
from minipy.compiler.loops.reading.merging import Description, Homes, described, widened
from minipy.compiler.loops.reading.world import World
from minipy.compiler.loops.routine.builder import integer
from minipy.compiler.loops.routine.ir import INT, Buffer, Ref, Unrollable, bounds, new_array
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.aliases import PARTIAL
from minipy.compiler.loops.symbolic.symbols import PYTHON_DTYPES, RANKED, Form, Symbol, is_number, python_rank, rank_of
from minipy.transforms.weak import is_weak

WRITTEN = 4
"""An item's mark is the rank of its type, plus this once the loop has set it."""

_UNSET = -1  # the mark of None
_EXACT = 2**53  # floats hold the integers below it

Nested = list[object] | Growing


@dataclass
class Sheet:
    """A list, or a list of such lists of one length. `written` fits what earlier readings have stored in it."""

    root: Nested
    written: Description | None = None


def _items(x: Nested) -> list[object]:
    return x.flushed() if isinstance(x, Growing) else x


def _rank(x: object) -> int:
    if x is None:
        return _UNSET
    kind = x.dtype if is_weak(x) else PYTHON_DTYPES.get(type(x))  # type: ignore[attr-defined]
    return len(RANKED) if kind is None else python_rank(kind)


def levels_of(root: Nested) -> list[list[Nested]] | None:
    """Return the lists at each depth, or None unless they are a block of numbers in which no list comes twice."""
    levels = [[root]]
    while len(set(map(len, rows := levels[-1]))) == 1 and len(set(map(id, rows))) == len(rows) and len(levels) < 5:
        items = [x for row in rows for x in _items(row)]
        if not items or not all(type(x) is list for x in items):
            return levels if items and all(x is None or is_value(x) for x in items) else None
        levels.append(items)  # type: ignore[arg-type]
    return None


class Cells:
    """A sheet in one reading. `rows` are its innermost lists."""

    def __init__(self, algebra: Algebra, world: World, sheet: Sheet) -> None:
        if (levels := levels_of(sheet.root)) is None:
            raise Unrollable("a list that it uses as an array has changed")
        self.algebra, self.world, self.sheet = algebra, world, sheet
        self.rows = list(map(_items, levels[-1]))
        items = [x for row in self.rows for x in row]
        kinds = [*kinds_in([x for x in items if x is not None]), *filter(None, [sheet.written])]
        self.kind = functools.reduce(widened, kinds) if kinds else described(0.0)
        self.is_empty, self.has_gaps = not kinds, any(x is None for x in items)
        gap = numpy.zeros(self.kind.shape, self.kind.dtype)
        self.items = [gap if x is None else x for x in items]
        self.storages = storages_in(items)
        if any(type(x) is int and abs(x) >= _EXACT for x in self.items):
            raise Unrollable("a list holds a very large integer")
        shape = tuple(len(level[0]) for level in levels)
        self.values = new_array((*shape, *self.kind.shape), self.kind.dtype, given=True)
        self.marks = new_array(shape, INT, given=True)
        self.marks.buffer.data = numpy.array(list(map(_rank, items)), INT)
        self.is_constant = not self.storages and not any(isinstance(x, Scalar) for x in items)
        self.stored: set[Buffer] = set()
        """The buffers of the arrays that the body puts in it."""
        if self.is_constant:
            self.values.buffer.data = numpy.array(self.items, self.kind.dtype).ravel()
        for depth, level in enumerate(levels):
            for position, row in zip(numpy.ndindex(shape[:depth]), level, strict=True):
                world.piled.add(id(row))
                world.inputs.stand_ins[id(row)] = Row(self, position)


@dataclass(eq=False)
class Row:
    """What the body sees in the place of the list at `_position` in a sheet."""

    _cells: Cells
    _position: tuple[object, ...]

    @property
    def length(self) -> int:
        return bounds(self._cells.values.shape)[len(self._position)]

    def _place(self, whole: Ref, key: object) -> Ref:
        if not is_number(key) or described(key).shape or described(key).dtype.kind not in "iu":
            raise Unrollable("it slices a list that it uses as an array")
        return self._cells.algebra.indexer.select(whole, (*self._position, key))[0]

    def get(self, key: object) -> object:
        """Return an item, or an inner list."""
        cells, b = self._cells, self._cells.algebra.builder
        if (mark := self._place(cells.marks, key)).shape:
            return Row(cells, (*self._position, key))
        if cells.has_gaps:
            b.check(b.test("equal", b.copy(mark), _UNSET), "it reads None from a list")
        found = Symbol(b.copy(self._place(cells.values, key)), cells.kind.form)
        if cells.kind.form is Form.ARRAY:  # a copy, which must neither be written nor outlive the loop
            cells.algebra.aliases.frozen.add(found.ref.buffer)
            cells.algebra.aliases.tags[found.ref.buffer] = integer(-2 | PARTIAL)
        elif cells.kind.ranked:
            found.rank = b.map("bitwise_and", (b.copy(mark), integer(WRITTEN - 1)), INT)
        return found

    def set(self, key: object, x: object) -> None:
        """Store a number or an array."""
        cells, b = self._cells, self._cells.algebra.builder
        if (mark := self._place(cells.marks, key)).shape or not is_number(x):
            raise Unrollable("it stores something other than numbers in a list, at a position that varies")
        wider = described(x)._replace(literal=False) if cells.is_empty else widened(cells.kind, described(x))
        if wider != cells.kind or cells.is_empty:
            cells.sheet.written = wider
            raise ReadAgain
        if isinstance(x, Symbol) and x.form is Form.ARRAY:
            if x.ref.buffer in cells.world.inputs.operands:
                raise Unrollable("it puts a view of an array from before the loop in a list")
            cells.algebra.aliases.frozen.add(x.ref.buffer)
            cells.stored.add(x.ref.buffer)
            value = x.ref
        else:
            homes = Homes(cells.algebra, cells.world.inputs)
            homes.transfer([(home := homes.new(wider), x)], Counter())
            value = home.ref
        cells.algebra.aliases.note_write(cells.values.buffer)
        b.write(self._place(cells.values, key), value)
        b.write(mark, integer(b.index("add", rank_of(x), WRITTEN)))
