"""The batch behind each array of the example that is running.

A storage's *twin* has one more axis in front and otherwise the same strides, so a view of one gives that of the other.
"""

import weakref

import numpy

from minipy.array.access import is_foreign, layout_of, storage_behind, whole
from minipy.array.storage import Storage
from minipy.array.types import Operand
from minipy.array.values import Array, Stored, fresh, geometry_of, view_of
from minipy.autodiff.primitive import fill
from minipy.autodiff.writes import gather, write
from minipy.basics.layout import Geometry

__all__: list[str] = []


class _Twin:
    __slots__ = ("array", "examples", "is_own")

    def __init__(self, array: Array, examples: numpy.ndarray, is_own: bool) -> None:
        self.array = array
        self.examples = examples  # of its rows; the run may have dropped some since
        self.is_own = is_own  # whether it may be written to


def _fits(array: Array, root: numpy.ndarray) -> bool:
    strides = array.strides[1:]
    return strides == root.strides or all(
        n == 1 or a == b for n, a, b in zip(root.shape, strides, root.strides, strict=True)
    )


class Twins:
    """The storages that one run made, each with its twin if it differs between examples."""

    def __init__(self, examples: numpy.ndarray) -> None:
        self.examples = examples
        """The positions, ascending, of the examples that the run still stands for."""
        self._table: weakref.WeakKeyDictionary[Storage, _Twin | None] = weakref.WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self.examples)

    def has(self, x: object) -> bool:
        """Tell whether `x` differs between examples."""
        return isinstance(x, Stored) and self._table.get(storage_behind(x)) is not None

    def is_inner(self, x: Stored) -> bool:
        """Tell whether the run made the memory of `x`, so that each example has its own."""
        return storage_behind(x) in self._table and not is_foreign(x)

    def alive(self) -> list[Storage]:
        """Return the storages that differ between examples, and that something still refers to."""
        return [storage for storage, twin in self._table.items() if twin is not None]

    def add_shared(self, x: Stored) -> None:
        """Note a new value that is the same for all examples."""
        self._table.setdefault(storage_behind(x))

    def add(self, x: Stored, batch: Array, is_own: bool = True) -> None:
        """Note a new value, with what it is for each example."""
        if layout_of(x) is storage_behind(x).root:
            self._table[storage_behind(x)] = _Twin(batch, self.examples, is_own)
        else:
            write(self.writable(x), batch)

    def of(self, x: Stored) -> Array:
        """Return what `x` is for each example. It must have a twin."""
        storage = storage_behind(x)
        twin = self._current(storage)
        if layout_of(x) is storage.root:
            return twin.array
        if not _fits(twin.array, storage.root):
            twin.array, twin.is_own = self._laid_out(twin.array, storage.root), True
        whole_twin, (offset, shape, strides, dtype) = geometry_of(twin.array), geometry_of(x)
        where = Geometry(whole_twin.offset + offset, (len(self), *shape), (whole_twin.strides[0], *strides), dtype)
        return view_of(twin.array, where)

    def writable(self, x: Stored) -> Array:
        """Like `of`, to be written to. A value that all examples shared gets a twin."""
        storage = storage_behind(x)
        if self._table.get(storage) is None:
            self._table[storage] = _Twin(self._laid_out(whole(x), storage.root), self.examples, True)
        elif not (twin := self._current(storage)).is_own:
            twin.array, twin.is_own = self._laid_out(twin.array, storage.root), True
        return self.of(x)

    def _current(self, storage: Storage) -> _Twin:
        twin = self._table[storage]
        assert twin is not None
        if twin.examples is not self.examples:
            twin.array = rows_of(twin.array, twin.examples, self.examples)
            twin.examples, twin.is_own = self.examples, True
        return twin

    def _laid_out(self, value: Operand, root: numpy.ndarray) -> Array:
        strides = (root.nbytes, *root.strides) if root.size else None
        return fill.apply(value, shape=(len(self), *root.shape), dtype=root.dtype, strides=strides)


def rows_of(batch: Array, examples: numpy.ndarray, wanted: numpy.ndarray) -> Array:
    """Return a copy of the rows for some of the `examples` that a batch holds."""
    return gather.apply(batch, fresh(numpy.searchsorted(examples, wanted)))
