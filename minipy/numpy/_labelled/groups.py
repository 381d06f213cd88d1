"""The groups of a tracked column."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy

from minipy.array.types import AnyArray, Function
from minipy.array.values import Array, fresh
from minipy.numpy._labelled.base import refuse

if TYPE_CHECKING:
    from pandas.api.typing import SeriesGroupBy


class Groups:
    """`groups` are those of a real column with the same labels, and `label` gives an array a model's labels."""

    def __init__(self, values: Array, groups: "SeriesGroupBy", label: Function) -> None:
        self._values, self._groups, self._label = values, groups, label

    def _total(self, terms: AnyArray) -> AnyArray:
        numbers = numpy.array(self._groups.ngroup().fillna(-1), int)
        kept = fresh(numpy.flatnonzero(numbers >= 0))
        present = self._groups.size().to_numpy() > 0  # a category may have no rows, and then it has no number
        places = fresh(numpy.flatnonzero(present)[numbers[numbers >= 0]])
        return numpy.bincount(places, terms[kept], len(present)).astype(terms.dtype)

    def sum(self) -> Any:
        """Return the sum of each group, without its NaNs."""
        return self._label(self._total(numpy.where(numpy.isnan(self._values), 0, self._values)), self._groups.sum())

    def mean(self) -> Any:
        """Return the mean of each group, without its NaNs."""
        with numpy.errstate(all="ignore"):
            return self.sum() / self._total((~numpy.isnan(self._values)).astype(self._values.dtype))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self._groups, name):
            raise AttributeError(name)
        refuse(f"{name} of groups", "Only sum and mean can.")
