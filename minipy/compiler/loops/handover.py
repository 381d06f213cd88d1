"""Between Python and a routine: its operands before a run, and its effect on arrays, lists and slots afterwards."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from types import CellType

import numpy

from minipy.array.access import layout_of, storage_behind
from minipy.array.values import Array, Scalar, Stored, over, peek, view_of
from minipy.autodiff.host_call import settle
from minipy.autodiff.primitive import copy_of, fill, hold
from minipy.autodiff.writes import write
from minipy.basics.layout import Geometry
from minipy.compiler.loops.operation import Given
from minipy.compiler.loops.plan import Exit, Kept, LoopPlan
from minipy.compiler.loops.reading.asking import Asked
from minipy.compiler.loops.reading.columns import stacked
from minipy.compiler.loops.reading.draws import Stream
from minipy.compiler.loops.reading.growing import Growing, Stacked, unstacked
from minipy.compiler.loops.reading.labels import NUMBER, Variant
from minipy.compiler.loops.reading.merging import leaves, members, with_members
from minipy.compiler.loops.reading.piles import Pile
from minipy.compiler.loops.reading.sheets import WRITTEN, Cells
from minipy.compiler.loops.reading.world import Fields, Place, Slot, instance_of
from minipy.compiler.loops.routine.ir import Buffer, Ref, Unrollable, written_in
from minipy.compiler.loops.routine.native import Memory
from minipy.compiler.loops.symbolic.aliases import PARTIAL
from minipy.compiler.loops.symbolic.symbols import PYTHON_DTYPES, RANKED, Form, Symbol, python_rank
from minipy.transforms.weak import as_weak


def _flat(x: Array) -> Array:
    return view_of(x, Geometry(0, (x.size,), (x.itemsize,), x.dtype))


def _shaped(flat: Array, ref: Ref) -> Array:
    return view_of(flat, Geometry(ref.offset, ref.shape, ref.strides, ref.dtype))  # type: ignore[arg-type]


def operands_of(plan: LoopPlan) -> dict[Buffer, Given]:
    """Return what the routine's inputs start from."""
    found: dict[Buffer, Given] = dict(plan.inputs.operands)
    for home, x in plan.starts:
        given = hold(x.original)  # type: ignore[arg-type]
        if home.shape:
            given = _flat(fill.apply(given, shape=home.shape, dtype=home.dtype, strides=home.ref.strides))
        found[home.ref.buffer] = given
    for pile in plan.piles.by_list.values():
        items = [list(leaves(x)) for x in pile.window]
        for k, ref in enumerate(pile.arrays if items else ()):
            whole = fill.apply(0, shape=ref.shape, dtype=ref.dtype, strides=None)
            whole[: len(items)] = stacked([item[k] for item in items], ref.dtype)
            found[ref.buffer] = _flat(whole)
    for cells in plan.piles.sheets:
        if not cells.is_constant:
            found[cells.values.buffer] = _flat(stacked(cells.items, cells.kind.dtype).copy())
    return found


def changed_by(plan: LoopPlan) -> list[Buffer]:
    """Return the buffers whose last contents go to the caller's arrays and lists, or say where they go."""
    written = written_in(plan.statements)
    piles = [ref.buffer for pile in plan.piles.by_list.values() if pile.outline.grows for ref in pile.arrays]
    traded = [ref.buffer for home in plan.traded for ref in (home.ref, plan.algebra.aliases.tags[home.ref.buffer])]  # type: ignore[union-attr]
    states = [stream.last.buffer for stream in plan.streams if isinstance(stream, Asked)]
    sheets = [ref.buffer for cells in plan.piles.sheets for ref in (cells.values, cells.marks)]
    return [*(buffer for buffer in (*plan.inputs.operands, *sheets) if buffer in written), *piles, *traded, *states]


def rank_tags(outcome: Buffer, exits: Sequence[Exit], memory: Memory) -> None:
    """Number the new arrays of an outcome from one, so that it is the same in each run that aliases alike."""
    words = memory[outcome]
    count = 1 + len(exits[words[0]].tags)
    words[count:] = 0
    ranks: dict[int, int] = {}
    for k, tag in enumerate(words[1:count].tolist(), 1):
        if tag > 0:
            words[k] = 2 * ranks.setdefault(tag >> 1, len(ranks) + 1) + (tag & PARTIAL)


def check_aliases(words: numpy.ndarray, exits: Sequence[Exit]) -> None:
    """Refuse an outcome in which a variable is a view of another array, since it would get a copy."""
    tags = words[1 : 1 + len(exits[words[0]].tags)].tolist()
    for tag in tags:
        if tag & PARTIAL and (tag < 0 or sum(other >> 1 == tag >> 1 for other in tags) > 1):
            raise Unrollable("a view of an array outlives the trip that took it")


def _scalar(x: Array, form: Form, constant: bool) -> object:
    """Return an array with no axes as a scalar of some form."""
    found = copy_of(x, kind=Scalar, detach=form is Form.PYTHON)
    if form is not Form.PYTHON:
        return settle(found)
    return peek(found).item() if x.dtype.kind in "bc" or (constant and x.dtype.kind == "i") else as_weak(settle(found))


class _Column:
    """Gives the rows of an array as the items of a list. They are views, so that none is a step of the trace."""

    def __init__(self, array: Array, is_constant: bool) -> None:
        self._array, self._is_constant = array, is_constant
        self._as: dict[type, Array | list[object]] = {}

    def item(self, position: int, form: Form) -> object:
        """Return a row in some form."""
        if form is Form.PYTHON:
            return self.number(position, RANKED[python_rank(self._array.dtype)])
        return _row(self._array, position, Array if form is Form.ARRAY else Scalar)

    def number(self, position: int, kind: type) -> object:
        """Return an element as one of Python's numbers. A bool stays one."""
        if kind not in self._as:
            found = copy_of(self._array, detach=True)
            if found.dtype.kind != "b":
                with numpy.errstate(invalid="ignore"):  # the other elements may not be of that kind
                    found = (found if kind is complex else found.real).astype(PYTHON_DTYPES[kind])
            self._as[kind] = peek(found).tolist() if self._is_constant or found.dtype.kind in "bc" else found
        source = self._as[kind]
        return source[position] if isinstance(source, list) else as_weak(_row(source, position, Scalar))


def _row(x: Array, position: int, kind: type[Stored]) -> Stored:
    return settle(over(layout_of(x)[position, ...], storage_behind(x), kind))  # type: ignore[no-any-return]


class Aftermath:
    """Does to the program's state what the trips that ran would have done. `varying` buffers depend on its inputs."""

    def __init__(self, plan: LoopPlan, results: dict[Buffer, Array], varying: set[Buffer]) -> None:
        self._plan, self._results, self._varying = plan, results, varying
        self._words = peek(results[plan.outcome]).tolist()
        self.exit = plan.exits[self._words[0]]
        self._made: dict[object, object] = {}

    def apply(self) -> dict[str | None, object]:
        """Make the changes, and return those to the frame's own variables, with its result under None."""
        plan, variables = self._plan, {}
        for buffer, x in plan.inputs.operands.items():
            if buffer in self._results:
                write(x, self._results[buffer])  # type: ignore[arg-type]
        for home in plan.traded:
            tag = plan.algebra.aliases.tags[home.ref.buffer]
            assert isinstance(tag, Ref)
            write(
                self._original(peek(self._results[tag.buffer]).item()),
                _shaped(self._results[home.ref.buffer], home.ref),
            )
        for cells in plan.piles.sheets:
            if cells.values.buffer in self._results:
                self._fill(cells)
        for slot, value in self.exit.values.items():
            holder = plan.world.holders[slot.holder]
            if slot.place is Place.COUNT:
                self._extend(
                    plan.piles.by_list[slot.holder], value, self.exit.values.get(slot._replace(place=Place.LAST))
                )
            elif slot.place is Place.VARIABLE:
                variables[slot.key] = self._value(value)
            elif slot.place not in (Place.LAST, Place.DRAWN):
                _store(slot, holder, self._value(value))
        return variables  # type: ignore[return-value]

    def drawn(self, stream: Stream | Asked) -> list[Array | list[int]]:
        """Return how many elements were used of each of a stream's arrays, or else its last state."""
        if isinstance(stream, Asked):
            return [self._results[stream.last.buffer]]
        counts = [self.exit.values.get(Slot(Place.DRAWN, id(stream), way), 0) for way in stream.arrays]
        return [self._results[x.ref.buffer] if isinstance(x, Symbol) else [x] for x in counts]  # type: ignore[list-item]

    def _original(self, tag: int) -> Array:
        return self._plan.inputs.arrays[-tag // 2 - 2].original  # type: ignore[return-value]

    def _value(self, value: object) -> object:
        return _real(self._leaf, value)

    def _leaf(self, x: object) -> object:
        if not isinstance(x, Symbol):
            return x.container if isinstance(x, Kept) else x
        flat = self._results[x.ref.buffer]
        if x.rank is not None and (rank := peek(self._results[x.rank.buffer]).item()) < len(RANKED):
            found = copy_of(_shaped(flat, x.ref), detach=True)
            found = found if RANKED[rank] is complex else found.real
            found = found.astype(PYTHON_DTYPES[RANKED[rank]])
            return _scalar(found, Form.PYTHON, x.ref.buffer not in self._varying)
        if x.form is not Form.ARRAY:
            return _scalar(_shaped(flat, x.ref), x.form, x.ref.buffer not in self._varying)
        tag = self._words[self.exit.tags[x.ref]]
        if tag < 0:
            return self._original(tag)
        return self._made.setdefault(tag, _shaped(flat, x.ref))

    def _fill(self, cells: Cells) -> None:
        """Set the items of a sheet that the loop has written."""
        values, marks = (self._results[ref.buffer] for ref in (cells.values, cells.marks))
        column = _Column(
            _shaped(values, cells.values).reshape(marks.size, *cells.kind.shape),
            cells.values.buffer not in self._varying,
        )
        for position, mark in enumerate(peek(marks).tolist()):
            if (rank := mark - WRITTEN) < 0:
                continue
            item = (
                column.item(position, cells.kind.form) if rank == len(RANKED) else column.number(position, RANKED[rank])
            )
            row, place = divmod(position, len(cells.rows[0]))
            cells.rows[row][place] = item

    def _extend(self, pile: Pile, counted: object, last: object) -> None:
        first, outline = len(pile.window), pile.outline
        if last is not None and isinstance(counted, Symbol) and not peek(self._results[counted.ref.buffer] > 0).item():
            return

        @functools.cache
        def arrays() -> list[Array]:
            count = peek(self._results[counted.ref.buffer]).item() if isinstance(counted, Symbol) else counted
            rows = slice(first, first + int(count) - (last is not None))  # type: ignore[arg-type]
            return [_shaped(self._results[ref.buffer], ref)[rows] for ref in pile.arrays]

        made: dict[int, object] = {}

        columns = functools.cache(lambda: [_Column(x, is_constant=False) for x in arrays()])

        def item(_: Sequence[Array], position: int) -> object:
            if position not in made:
                parts = (
                    column.item(position, kind.form) for column, kind in zip(columns(), outline.leaves, strict=True)
                )
                made[position] = _real(lambda _: next(parts), outline.structure)
            return made[position]

        flat = outline.structure is None or (
            isinstance(outline.structure, (list, tuple)) and not any(outline.structure)
        )
        flat = flat and len({leaf.shape for leaf in outline.leaves}) == 1
        items = Stacked(arrays, item, flat, _holds_containers(outline.structure))
        if isinstance(pile.source, Growing):
            pile.source.add_stacked(items)
        else:
            pile.source.extend(unstacked(items))
        if last is not None:  # which a variable may hold too
            pile.source.append(self._value(last))


def _real(leaf: Callable[[object], object], x: object) -> object:
    """Return a resolved value as Python's, given a function that does so for each leaf."""
    if (parts := members(x)) is None:
        return leaf(x)
    if isinstance(x, Variant):
        tag = int(leaf(x.tag))  # type: ignore[call-overload]
        return leaf(x.number) if tag == NUMBER else x.labels[tag]
    found = with_members(x, [_real(leaf, part) for part in parts])
    return instance_of(found) if isinstance(found, Fields) else found


def _holds_containers(x: object) -> bool:
    return any(map(_holds_containers, x)) if isinstance(x, tuple) else isinstance(x, (list, dict))


def _store(slot: Slot, holder: object, value: object) -> None:
    match slot.place, holder:
        case Place.CELL, CellType():
            holder.cell_contents = value
        case Place.GLOBAL, dict():
            holder[slot.key] = value
        case Place.ATTRIBUTE, _:
            setattr(holder, str(slot.key), value)
        case Place.CONTENTS, dict():
            holder.update(value)  # type: ignore[call-overload]
        case Place.CONTENTS, deque():
            holder.clear()
            holder.extend(value)  # type: ignore[arg-type]
        case Place.CONTENTS, _:
            (holder.real() if isinstance(holder, Growing) else holder)[:] = value  # type: ignore[index]
