"""Iterators that cut data into batches.

MXNet's `MNISTIter`, `CSVIter`, `ImageRecordIter`, `PrefetchingIter` and `ResizeIter` are here too, and import MXNet
on first use.
"""

from __future__ import annotations

import copy
import operator
import os
import pickle
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy

import minipy
from minipy.array import wrap
from minipy.nn._atomic import replacing
from minipy.nn._errors import SetupError

if TYPE_CHECKING:
    from minipy.array.types import AnyArray, ArrayLike

    Arrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]

__all__ = ["DataBatch", "DataIter", "NDArrayIter", "load_data_labels", "save_data_labels"]

_FROM_MXNET = ("CSVIter", "ImageRecordIter", "MNISTIter", "PrefetchingIter", "ResizeIter")


def __getattr__(name: str) -> Any:
    if name in _FROM_MXNET:
        return getattr(minipy.import_mxnet().io, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class DataBatch:
    """Lists of arrays `data` and `label`. The last `pad` rows only fill the batch up; `index` has the rows' numbers."""

    def __init__(
        self,
        data: Sequence[AnyArray],
        label: Sequence[AnyArray] | None = None,
        pad: int | None = None,
        index: AnyArray | Sequence[int] | None = None,
    ) -> None:
        self.data = data
        self.label: Any = label  # never None in a batch that a Solver hands on
        self.pad = pad
        self.index = index

    def __repr__(self) -> str:
        data, label = ([getattr(x, "shape", None) for x in arrays or ()] for arrays in (self.data, self.label))
        return f"<DataBatch: data {data}, label {label}, pad {self.pad}>"


class DataIter:
    """The base of iterators. A subclass defines `next`, or else `iter_next` and the `get` methods."""

    batch_size = 0

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """Return the next batch, or raise `StopIteration` until `reset` is called."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Begin the next epoch."""

    def iter_next(self) -> bool:
        """Move to the next batch, and tell whether there is one."""
        raise NotImplementedError(f"{type(self).__name__} must define next(), or iter_next() and getdata().")

    def getdata(self) -> Any:
        """Return the current batch's list of inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define next(), or iter_next() and getdata().")

    def getlabel(self) -> Any:
        """Return the current batch's list of labels."""
        return []

    def getpad(self) -> int | None:
        """Return how many rows at the end of the current batch only fill it up."""
        return 0

    def getindex(self) -> Any:
        """Return the numbers of the current batch's rows, if they are known."""
        return None


def _named(arrays: Any, default: str) -> list[tuple[str, numpy.ndarray]]:
    """Return `(name, array)` pairs. The arrays stay on the host, so that only batches take a GPU's memory."""
    if arrays is None:
        return []
    if not isinstance(arrays, Mapping):
        if not isinstance(arrays, (list, tuple)) or not all(getattr(x, "shape", ()) for x in arrays):
            arrays = [arrays]  # a list of numbers or of lists is one array
        arrays = {default if len(arrays) == 1 else f"_{k}_{default}": x for k, x in enumerate(arrays)}
    pairs = [(name, numpy.asarray(wrap(x))) for name, x in arrays.items()]
    for name, x in pairs:
        if not x.ndim:
            raise TypeError(f"{name!r} must be an array with a row per example, not {type(arrays[name]).__name__}.")
    return pairs


class NDArrayIter(DataIter):
    """Batches of the rows of arrays. Every batch is a copy, and has `batch_size` rows.

    `data` and `label` are each an array, a list of arrays or a dict of them. `shuffle` picks one order for all epochs,
    with NumPy's global generator. `last_batch_handle` says what happens to rows that do not fill a batch: `'pad'` adds
    the first rows again, `'roll_over'` does so and starts the next epoch after them, and `'discard'` drops the rest.

    >>> [(batch.data[0].tolist(), batch.pad) for batch in NDArrayIter(numpy.arange(5), batch_size=3)]
    [([0, 1, 2], 0), ([3, 4, 0], 1)]
    """

    def __init__(
        self,
        data: Arrays,
        label: Arrays | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
    ) -> None:
        super().__init__(operator.index(batch_size))
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"last_batch_handle must be 'pad', 'discard' or 'roll_over', not {last_batch_handle!r}.")
        self.last_batch_handle = last_batch_handle
        self._data, self._label = _named(data, "data"), _named(label, "softmax_label")
        if not self._data:
            raise SetupError("NDArrayIter needs at least one array of data.")
        self._rows = rows = len(self._data[0][1])
        for name, x in self._data + self._label:
            if len(x) != rows:
                raise SetupError(f"{name!r} has {len(x)} rows, and {self._data[0][0]!r} has {rows}.")
        if not 0 < batch_size <= rows:
            raise SetupError(f"batch_size must be from 1 to the number of rows, {rows}, not {batch_size}.")
        order = numpy.random.permutation(rows) if shuffle else numpy.arange(rows)
        self._order = order[: rows - rows % batch_size] if last_batch_handle == "discard" else order
        self._start = self._position = 0  # where in the order this epoch began, and where the next batch does

    @property
    def num_data(self) -> int:
        """The number of rows in use."""
        return len(self._order)

    @property
    def provide_data(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name of each input, and its shape in a batch."""
        return [(name, (self.batch_size, *x.shape[1:])) for name, x in self._data]

    @property
    def provide_label(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name of each label, and its shape in a batch."""
        return [(name, (self.batch_size, *x.shape[1:])) for name, x in self._label]

    def getnumiterations(self) -> int:
        """Return the number of batches in this epoch."""
        return -((self._start - self.num_data) // self.batch_size)

    def __len__(self) -> int:
        return self.getnumiterations()

    def reset(self) -> None:
        """Begin the next epoch."""
        if self.last_batch_handle != "roll_over":
            self._start = 0
        elif self._position >= self.num_data:
            self._start = self.getpad()
        self._position = self._start

    def hard_reset(self) -> None:
        """Go back to the first row, whatever has rolled over."""
        self._start = self._position = 0

    def iter_next(self) -> bool:
        if self._position >= self.num_data:
            return False
        self._position += self.batch_size
        return True

    def getindex(self) -> numpy.ndarray:
        if self._position == self._start:
            raise RuntimeError("There is no current batch yet. Call next() or iter_next() first.")
        return self._order.take(numpy.arange(self._position - self.batch_size, self._position), mode="wrap")

    def _batch_of(self, arrays: list[tuple[str, numpy.ndarray]]) -> list[AnyArray]:
        index = self.getindex()
        return [wrap(x[index]) for _, x in arrays]

    def getdata(self) -> list[AnyArray]:
        return self._batch_of(self._data)

    def getlabel(self) -> list[AnyArray]:
        return self._batch_of(self._label)

    def getpad(self) -> int:
        return max(self._position - self.num_data, 0)

    def getsubiter(self, num_samples: int) -> Self:
        """Return a padding iterator over at most `num_samples` rows, picked with NumPy's global generator."""
        if num_samples < 1:
            raise ValueError(f"num_samples must be at least 1, not {num_samples}.")
        subset = copy.copy(self)
        subset._order = numpy.random.permutation(self._order)[:num_samples]
        subset.last_batch_handle = "pad"
        subset.hard_reset()
        return subset

    def state_dict(self) -> dict[str, Any]:
        """Return the order of the rows and the position in it, as ints and an integer array."""
        sizes = {"rows": self._rows, "batch_size": self.batch_size}
        return {**sizes, "order": self._order.copy(), "start": self._start, "position": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue where the iterator that gave `state` was. A state that does not fit changes nothing."""
        missing = [key for key in ("rows", "batch_size", "order", "start", "position") if key not in state]
        if missing:
            raise ValueError(f"This is no state of an NDArrayIter: it lacks {', '.join(missing)}.")
        rows, size, start, position = (int(state[key]) for key in ("rows", "batch_size", "start", "position"))
        order = numpy.array(state["order"])
        if (rows, size, order.shape) != (self._rows, self.batch_size, self._order.shape):
            raise ValueError(
                f"The saved iterator used {order.size} of {rows} rows in batches of {size}, and this one uses "
                f"{self.num_data} of {self._rows} in batches of {self.batch_size}."
            )
        if order.dtype.kind not in "iu" or len(numpy.intersect1d(order, numpy.arange(rows))) != len(order):
            raise ValueError("The saved iterator's order is damaged: it must hold distinct row numbers.")
        if not (0 <= start < size and start <= position < len(order) + size) or (position - start) % size:
            raise ValueError(f"The saved iterator's position is damaged: {position}, in an epoch begun at {start}.")
        self._order, self._start, self._position = order.astype(numpy.intp), start, position


def save_data_labels(data_vec: ArrayLike, label_vec: ArrayLike, file_name: str | os.PathLike[str]) -> None:
    """Write `{'data': data_vec, 'labels': label_vec}` as a pickle, as MinPy does. The write is atomic."""
    with replacing(file_name) as file:
        pickle.dump({"data": data_vec, "labels": label_vec}, file)


def load_data_labels(file_name: str | os.PathLike[str]) -> tuple[AnyArray, AnyArray]:
    """Return `(data, labels)` from a file of `save_data_labels`.

    The file is a pickle, as in MinPy, and **a pickle can run any code**: open only files that you trust.
    """
    with open(file_name, "rb") as file:
        try:
            content = pickle.load(file, encoding="latin1")  # for arrays that Python 2 wrote
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{file_name} is cut off or is not a pickle ({error}).") from error
    if not isinstance(content, dict) or not {"data", "labels"} <= content.keys():
        raise ValueError(f"{file_name} does not hold a dict with the keys 'data' and 'labels'.")
    return content["data"], content["labels"]
