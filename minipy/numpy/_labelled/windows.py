"""The moving windows of a tracked column or frame. pandas says where each starts and ends."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy

from minipy.array.types import Function
from minipy.array.values import Array, fresh
from minipy.numpy._labelled.base import refuse, statistic

if TYPE_CHECKING:
    from pandas.api.typing import Rolling

_STATISTICS = ("sum", "mean", "var", "std", "min", "max")


class Windows:
    """`windows` are those of a real column of row numbers, and `label` gives the results for some rows their labels."""

    def __init__(self, values: Array, windows: "Rolling", label: Function) -> None:
        self._values, self._windows, self._label = values, windows, label
        self._fewest = windows.window if windows.min_periods is None else windows.min_periods
        windows.min_periods = 0

    def _statistic(self, name: str, ddof: int = 1) -> Any:
        first, last = (fresh(numpy.array(getattr(self._windows, end)().fillna(-1), int)) for end in ("min", "max"))
        rows = first[:, None] + numpy.arange((last - first).max(initial=0) + 1)
        x = self._values[numpy.minimum(rows, last[:, None])]
        gaps = ((rows > last[:, None]) | (last[:, None] < 0)).reshape(rows.shape + (1,) * (x.ndim - 2))
        gaps = gaps | ~numpy.isfinite(x)
        found = statistic(name, x, gaps, 1, ddof if name in ("var", "std") else 0)[:, 0]
        return self._label(numpy.where((~gaps).sum(1) < self._fewest, math.nan, found))

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_") or not hasattr(self._windows, name):
            raise AttributeError(name)
        if name not in _STATISTICS:
            refuse(f"{name} of windows", f"Only these can: {', '.join(_STATISTICS)}.")
        return functools.partial(self._statistic, name)
