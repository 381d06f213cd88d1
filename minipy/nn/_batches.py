"""Whatever yields batches, as something that the Solver can read once in each epoch."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy

import minipy.numpy as np
from minipy import distributed
from minipy.array import Array, wrap
from minipy.nn.io import DataBatch

if TYPE_CHECKING:
    from minipy.array.types import ArrayLike

Source = Iterable[object] | Callable[[], Iterable[object]]
"""What a user gives for batches. Methods such as `reset` and `state_dict` are used where it has them."""


class Batches:
    """A source of batches: an iterable, a one-shot iterator, or a function that returns either."""

    def __init__(self, source: Source, name: str) -> None:
        if not (isinstance(source, Iterable) or callable(source) or hasattr(source, "__getitem__")):
            raise TypeError(f"{name} must yield batches, such as an NDArrayIter or a list of pairs; got {source!r}.")
        self.source: Any = source  # asked for each optional method
        self.name = name
        self._is_one_shot = isinstance(source, Iterator) and not hasattr(source, "reset")
        self._kept: list[DataBatch] = []

    def __iter__(self) -> Iterator[DataBatch]:
        batch = None
        for batch in self._replayed() if self._is_one_shot else map(self._as_batch, self._items()):
            yield batch
        if batch is None:
            raise ValueError(f"{self.name} gave no batches. It must be readable again in each epoch.")

    def _items(self) -> Iterable[object]:
        return self.source() if callable(self.source) and not isinstance(self.source, Iterable) else self.source

    def _replayed(self) -> Iterator[DataBatch]:
        yield from list(self._kept)
        for batch in map(self._as_batch, self.source):
            # A generator may fill one buffer again and again.
            batch.data, batch.label = [x.copy() for x in batch.data], [x.copy() for x in batch.label]
            self._kept.append(batch)
            yield batch

    def _as_batch(self, item: object) -> DataBatch:
        if hasattr(item, "label") and hasattr(item, "data"):
            pad, index = getattr(item, "pad", None), getattr(item, "index", None)
            index = np.asarray(index) if isinstance(index, (list, numpy.ndarray, Array)) else None
            return DataBatch(_arrays(item.data), _arrays(item.label), int(pad or 0), index)
        if isinstance(item, (tuple, list)) and len(item) == 2:
            return DataBatch(_arrays(item[0]), _arrays(item[1]), 0, None)
        raise TypeError(
            f"Each batch of {self.name} must be a DataBatch or a pair (data, label), not a {type(item).__name__}. "
            "For whole arrays, use NDArrayIter(data, label, batch_size) or [(data, label)]."
        )

    def count(self) -> int | None:
        """Return the number of batches in an epoch, if the source tells."""
        if hasattr(self.source, "getnumiterations"):
            return self.source.getnumiterations()
        try:
            return len(self.source)
        except TypeError:
            return None

    def reset(self) -> None:
        if hasattr(self.source, "reset"):
            self.source.reset()

    def state(self) -> Mapping[str, Any] | None:
        """Return the order and the position, if the source tells."""
        return self.source.state_dict() if hasattr(self.source, "load_state_dict") else None

    def restore(self, state: Mapping[str, Any] | None) -> None:
        if state is not None and hasattr(self.source, "load_state_dict"):
            self.source.load_state_dict(state)

    @contextlib.contextmanager
    def from_the_start(self, rows: int | None = None) -> Iterator[Iterable[DataBatch]]:
        """Give all batches, or a random sample with at least `rows` rows if possible; then put the source back."""
        source = self.source
        if rows is not None and hasattr(source, "getsubiter") and rows < source.num_data:
            yield Batches(source.getsubiter(max(rows, source.batch_size)), self.name)
        elif rows is not None and isinstance(source, Sequence) and len(source):
            yield (self._as_batch(source[k]) for k in numpy.random.permutation(len(source)).tolist())
        else:
            state = self.state()
            getattr(source, "hard_reset", self.reset)() if state is not None else self.reset()
            try:
                yield self
            finally:
                self.reset() if state is None else self.restore(state)


def _arrays(x: Any) -> list[Array]:
    """Return the inputs or the labels of a batch. A list of arrays is several of them, a list of numbers is one."""
    if x is None:
        return []
    if isinstance(x, dict):
        return [_array(member) for member in x.values()]
    if isinstance(x, (list, tuple)) and all(getattr(member, "ndim", 0) for member in x):
        return [_array(member) for member in x]
    return [_array(x)]


def _array(x: ArrayLike) -> Array:
    x = wrap(x)
    return x if type(x) is Array else np.asarray(x)


def rows_in(batch: DataBatch) -> int:
    """Return the number of rows, padding included."""
    return len(batch.data[0])


def shard_of(batch: DataBatch) -> tuple[DataBatch, int]:
    """Return this rank's part of a batch, and how many rows are its own.

    A rank with none gets the first row, so that its results have the same structure as the others'.
    """
    total = rows_in(batch)
    own = distributed.shard(range(total))
    rows = slice(own.start, own.stop) if own else slice(1)
    pad = max(0, min(len(own), own.stop - (total - (batch.pad or 0))))
    part = copy.copy(batch)
    part.data, part.label, part.pad = [x[rows] for x in batch.data], [x[rows] for x in batch.label], pad
    part.index = None if batch.index is None else batch.index[rows]
    return part, len(own)
