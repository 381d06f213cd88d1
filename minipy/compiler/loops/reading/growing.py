"""A list that only one function has seen, so that what a rolled loop appends to it can stay one array."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy

from minipy.array.access import storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Array, Scalar, Stored, Value, geometry_of, view_of
from minipy.basics.layout import Geometry
from minipy.numpy._routing.routes import lift
from minipy.transforms.weak import is_weak

FEWEST_ROWS = 32


class Stacked(NamedTuple):
    """Items that a loop appended. `arrays` has one with a first axis of that length for each leaf of an item."""

    arrays: Callable[[], list[Array]]  # asked only if the items are, since their count is then a guard
    item: Callable[[Sequence[Array], int], object]
    is_flat: bool  # whether an item is one value, or a tuple of values with one shape
    holds_containers: bool  # lists or dicts


class Growing:
    """A rewritten function holds one in place of a list that it makes and appends to. No other code sees it."""

    def __init__(self, items: list[object]) -> None:
        self._list = items
        self._tail: list[Stacked | list[object]] = []
        self.escaped = False

    def append(self, item: object, /) -> None:
        """Add an item."""
        if self._tail and isinstance(self._tail[-1], Stacked):
            self._tail.append([])
        (self._tail[-1] if self._tail else self._list).append(item)  # type: ignore[union-attr]

    def add_stacked(self, items: Stacked) -> None:
        """Add the items of a rolled loop."""
        self._tail.append(items)
        if self.escaped:
            self.real()

    @property
    def is_stacked(self) -> bool:
        """Whether some of its items are still in one array."""
        return bool(self._tail)

    @property
    def holds_numpy(self) -> bool:
        """Whether its items add up as the rows of an array do."""
        first = self[0] if len(self) else None
        return isinstance(first, Value) and not is_weak(first) and first.dtype.itemsize == 8

    def __len__(self) -> int:
        return sum(len(part.arrays()[0] if isinstance(part, Stacked) else part) for part in (self._list, *self._tail))

    def __getitem__(self, key: int | slice) -> object:
        if self._tail and isinstance(last := self._tail[-1], list) and type(key) is int and -len(last) <= key < 0:
            return last[key]
        if self._tail and type(key) is int and -len(self) <= key < len(self):
            position = key % len(self)
            for part in (self._list, *self._tail):
                count = len(part.arrays()[0] if isinstance(part, Stacked) else part)
                if position < count and isinstance(part, Stacked) and part.holds_containers:
                    break  # the caller may change the item, and the arrays would not show it
                if position < count:
                    return part.item(part.arrays(), position) if isinstance(part, Stacked) else part[position]
                position -= count
        return self.flushed()[key]

    def flushed(self) -> list[object]:
        """Return the items, to a caller that does not keep the list."""
        for part in self._tail:
            self._list += unstacked(part) if isinstance(part, Stacked) else part
        self._tail.clear()
        return self._list

    def real(self) -> list[object]:
        """Return the list itself, which other code may then keep."""
        self.escaped = True
        return self.flushed()

    def as_array(self) -> Array | None:
        """Return `np.array` of the list, or None if that needs its items one by one."""
        blocks = []
        for part in (self._list, *self._tail) if self._tail else ():
            if isinstance(part, Stacked):
                arrays = part.arrays()
                if not part.is_flat:
                    return None
                if len(arrays[0]):
                    single = not isinstance(part.item(arrays, 0), (tuple, list))
                    blocks.append(arrays[0] if single else lift(numpy.stack)(arrays, 1))
            elif part:
                blocks.append(lift(numpy.array)(part))
        if len(set(map(operator.attrgetter("shape"), (block[:0] for block in blocks)))) != 1:
            return None
        return lift(numpy.concatenate)(blocks)


def regrouped(items: Sequence[object]) -> Growing:
    """Return a list with each long run of one array's rows, as `unstacked` leaves them, in one piece again."""
    found = Growing([])
    for key, group in itertools.groupby(enumerate(items), lambda pair: _as_row(*pair)):
        run = [item for _, item in group]
        if key is None or len(run) < FEWEST_ROWS:
            for item in run:
                found.append(item)
        else:
            found.add_stacked(_stacked(run))  # type: ignore[arg-type]
    return found


def _as_row(position: int, item: object) -> tuple[type, Storage, Geometry] | None:
    """Return a key that neighbours share if each lies right after the last."""
    if (type(item) not in (Array, Scalar) and not is_weak(item)) or not isinstance(item, Stored):
        return None
    where = geometry_of(item)
    return type(item), storage_behind(item), where._replace(offset=where.offset - position * item.nbytes)


def _stacked(rows: Sequence[Stored]) -> Stacked:
    where = geometry_of(first := rows[0])
    whole = view_of(first, where._replace(shape=(len(rows), *where.shape), strides=(first.nbytes, *where.strides)))
    return Stacked(lambda: [whole], lambda _, position: rows[position], is_flat=True, holds_containers=False)


def unstacked(items: Stacked) -> list[object]:
    """Return the items one by one."""
    arrays = items.arrays()
    return [items.item(arrays, position) for position in range(len(arrays[0]))]
