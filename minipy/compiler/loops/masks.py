"""`x[mask] *= c`, `x[mask].sum()` and their kin without the count of the mask, so that one program serves any mask.

The rewritten code uses these only where the selection goes nowhere else, so nothing can ask for its length.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import Operand
from minipy.array.values import Array, HostScalar, Scalar
from minipy.basics.layout import may_repeat
from minipy.transforms.weak import is_varying


class Masked:
    """Stands for an array of floats that is about to be indexed."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: object) -> Any:
        x = self._array
        if is_varying(key) and type(key) is Array and key.dtype == bool and key.shape == x.shape:
            return _Selection(x, key)
        return x[key]

    def __setitem__(self, key: Array, value: object) -> None:
        if type(value) is _Selection:
            self._array[...] = numpy.where(key, value.array, self._array)
        else:
            self._array[key] = value


def masked(x: object) -> object:
    """Return what to index in the place of `x`."""
    if type(x) is Array and x.dtype.char in "fd" and x.ndim and not may_repeat(x.shape, x.strides, x.itemsize):
        return Masked(x)
    return x


def _in_place(operation: Callable[[Array, Operand], Array]) -> Callable[["_Selection", Operand], object]:
    def update(self: "_Selection", other: Operand) -> object:
        if type(other) not in (int, float) and not isinstance(other, (Scalar, HostScalar, numpy.number)):
            return operation(self.array[self.mask], other)
        # Ones where the mask is false, so that what the array holds there gives no warning and no NaN.
        return _Selection(operation(numpy.where(self.mask, self.array, 1), other), self.mask)  # type: ignore[arg-type]

    return update


class _Selection:
    """`array[mask]`, with each element still in its place."""

    def __init__(self, array: Array, mask: Array) -> None:
        self.array, self.mask = array, mask

    __iadd__, __isub__, __imul__, __itruediv__ = map(
        _in_place, (operator.iadd, operator.isub, operator.imul, operator.itruediv)
    )

    def sum(self) -> Any:
        return numpy.where(self.mask, self.array, 0).sum()

    def mean(self) -> Any:
        count = self.mask.sum()
        return self.sum() / count.astype(self.array.dtype) if count > 0 else self.array[self.mask].mean()
