"""Lists of numbers from before the loop that it uses as arrays, as in `table[i][j] = best`."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy

from minipy.array.values import Scalar
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.inputs import ReadAgain
from minipy.compiler.loops.reading.merging import Description, Homes, described, widened
from minipy.compiler.loops.reading.world import World
from minipy.compiler.loops.routine.builder import integer
from minipy.compiler.loops.routine.ir import INT, Ref, Unrollable, bounds, new_array
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import PYTHON_DTYPES, RANKED, Form, Symbol, is_number, rank_of
from minipy.transforms.weak import is_weak

WRITTEN = 4
"""An item's mark is the rank of its type, plus this once the loop has set it."""

_EXACT = 2**53  # floats hold the integers below it

Nested = list[object] | Growing


@dataclass
class Sheet:
    """A list, or a list of such lists of one length. `written` fits what earlier readings have stored in it."""

    root: Nested
    written: Description | None = None


def _items(x: Nested) -> list[object]:
    return x.flushed() if isinstance(x, Growing) else x


def _described(x: object) -> Description:
    if isinstance(x, Scalar):
        return Description(Form.PYTHON if is_weak(x) else Form.SCALAR, x.dtype, (), ())
    return described(x)._replace(literal=False)  # type: ignore[arg-type]


def _rank(x: object) -> int:
    kind = x.dtype if is_weak(x) else PYTHON_DTYPES.get(type(x))  # type: ignore[attr-defined]
    return len(RANKED) if kind is None else max("ifc".find(kind.kind), 0)


def levels_of(root: Nested) -> list[list[Nested]] | None:
    """Return the lists at each depth, or None unless they are a block of numbers in which no list comes twice."""
    levels = [[root]]
    while len(set(map(len, rows := levels[-1]))) == 1 and len(set(map(id, rows))) == len(rows) and len(levels) < 5:
        items = [x for row in rows for x in _items(row)]
        if not items or not all(type(x) is list for x in items):
            numbers = all(isinstance(x, Scalar) or (is_number(x) and not isinstance(x, Symbol)) for x in items)
            return levels if items and numbers else None
        levels.append(items)  # type: ignore[arg-type]
    return None


class Cells:
    """A sheet in one reading. `rows` are its innermost lists."""

    def __init__(self, algebra: Algebra, world: World, sheet: Sheet) -> None:
        if (levels := levels_of(sheet.root)) is None:
            raise Unrollable("a list that it uses as an array has changed")
        self.algebra, self.world, self.sheet = algebra, world, sheet
        self.rows = list(map(_items, levels[-1]))
        self.items = [x for row in self.rows for x in row]
        kinds = {(type(x), getattr(x, "dtype", None), is_weak(x)): x for x in self.items}.values()
        self.kind = functools.reduce(widened, filter(None, [*map(_described, kinds), sheet.written]))
        if any(type(x) is int and abs(x) >= _EXACT for x in self.items):
            raise Unrollable("a list holds a very large integer")
        shape = tuple(len(level[0]) for level in levels)
        self.values, self.marks = (new_array(shape, dtype, given=True) for dtype in (self.kind.dtype, INT))
        self.marks.buffer.data = numpy.array(list(map(_rank, self.items)), INT)
        self.is_constant = not any(isinstance(x, Scalar) for x in kinds)
        if self.is_constant:
            self.values.buffer.data = numpy.array(self.items, self.kind.dtype)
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
        if (ref := self._place(cells.values, key)).shape:
            return Row(cells, (*self._position, key))
        found = Symbol(b.copy(ref), cells.kind.form)
        if cells.kind.ranked:
            found.rank = b.map("bitwise_and", (b.copy(self._place(cells.marks, key)), integer(WRITTEN - 1)), INT)
        return found

    def set(self, key: object, x: object) -> None:
        """Store a number."""
        cells, b = self._cells, self._cells.algebra.builder
        if (ref := self._place(cells.values, key)).shape or not is_number(x) or described(x).form is Form.ARRAY:
            raise Unrollable("it stores something other than a number in a list, at a position that varies")
        if (wider := widened(cells.kind, described(x))) != cells.kind or cells.sheet.written is None:
            cells.sheet.written = wider
            raise ReadAgain
        homes = Homes(cells.algebra, cells.world.inputs)
        homes.transfer([(home := homes.new(wider), x)], Counter())
        cells.algebra.aliases.note_write(ref.buffer)
        b.write(ref, home.ref)
        b.write(self._place(cells.marks, key), integer(b.index("add", rank_of(x), WRITTEN)))
