"""The moving windows of a tracked column or frame. pandas says where each starts and ends."""

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy

from minipy.array.types import AnyArray, Function
from minipy.array.values import Array
from minipy.numpy._labelled.base import refuse

if TYPE_CHECKING:
    from pandas.api.typing import Rolling

_STATISTICS = ("sum", "mean", "var", "std", "min", "max")

_PAIRWISE = {"min": (numpy.minimum, math.inf), "max": (numpy.maximum, -math.inf)}

Summary = tuple[Any, ...]
"""For each of several stretches of rows: the count of its values, their sum or extreme, and perhaps their scatter."""


def _merged(name: str, a: Summary, b: Summary) -> Summary:
    count = a[0] + b[0]
    if name in _PAIRWISE:
        return count, _PAIRWISE[name][0](a[1], b[1])
    if len(a) == 2:
        return count, a[1] + b[1]
    gap = a[1] / numpy.maximum(a[0], 1) - b[1] / numpy.maximum(b[0], 1)
    return count, a[1] + b[1], a[2] + b[2] + gap * gap * (a[0] * b[0] / numpy.maximum(count, 1))


def _summaries(name: str, x: AnyArray, first: numpy.ndarray, lengths: numpy.ndarray) -> Summary:
    """Put each window together from stretches whose lengths are powers of two, so that a long one costs little more."""
    x = numpy.concatenate([x, numpy.full((1, *x.shape[1:]), math.nan)])  # an empty row, which stands for all beyond
    is_value, end = numpy.isfinite(x), len(x) - 1
    level: Summary = is_value * 1.0, numpy.where(is_value, x, _PAIRWISE[name][1] if name in _PAIRWISE else 0.0)
    level += (numpy.zeros_like(level[0]),) if name in ("var", "std") else ()

    def taken(rows: numpy.ndarray) -> Summary:
        return tuple(part[numpy.minimum(rows, end)] for part in level)

    found = taken(numpy.full(len(first), end))
    for bit in range(int(lengths.max(initial=0)).bit_length()):
        if bit:
            level = _merged(name, level, taken(numpy.arange(len(x)) + 2 ** (bit - 1)))
        if (is_used := lengths & 2**bit > 0).any():
            found = _merged(name, found, taken(numpy.where(is_used, first + lengths % 2**bit, end)))
    return found


class Windows:
    """`windows` are those of a real column of row numbers, and `label` gives the results for some rows their labels."""

    def __init__(self, values: Array, windows: "Rolling", label: Function) -> None:
        self._values, self._windows, self._label = values, windows, label
        size = getattr(windows.window, "window_size", windows.window)
        self._fewest = size if windows.min_periods is None else windows.min_periods
        windows.min_periods = 0

    def _statistic(self, name: str, ddof: int = 1, numeric_only: bool = False) -> Any:
        first, lengths = (numpy.array(getattr(self._windows, part)().fillna(0), int) for part in ("min", "count"))
        count, found, *scatter = _summaries(name, self._values.astype(float), first, lengths)
        fewest = ddof + 1 if scatter else int(name != "sum")
        if scatter:
            found = scatter[0] / numpy.maximum(count - ddof, 1)
            found = numpy.sqrt(found) if name == "std" else found
        elif name == "mean":
            found = found / numpy.maximum(count, 1)
        return self._label(numpy.where(count < max(fewest, self._fewest), math.nan, found))

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_") or not hasattr(self._windows, name):
            raise AttributeError(name)
        if name not in _STATISTICS:
            refuse(f"{name} of windows", f"Only these can: {', '.join(_STATISTICS)}.")
        return functools.partial(self._statistic, name)
