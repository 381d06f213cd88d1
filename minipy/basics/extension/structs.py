"""What the compiled core does directly on an object's C structure. `structs.pxd` has the same functions in C."""

import ctypes
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy

__all__: list[str] = []

Class = TypeVar("Class", bound=type)

Count: TypeAlias = int
Double: TypeAlias = float
"""Numbers that the compiled core keeps in registers."""

blank: Callable[[type], Any] = object.__new__
"""Return an instance of a class with slots, or of a subclass that adds none, without calling that class."""
recast: Callable[[type, Any], Any] = operator.call
"""`recast(kind, x)` is the NumPy scalar `x` as an instance of `kind`, which is a subclass or a base of its class."""
boxed: Callable[[type, Double], Any] = operator.call
"""`boxed(kind, x)` is an instance of `kind`, a subclass of `numpy.float64`."""
as_double: Callable[[Any], Double] = float
size_of: Callable[[numpy.ndarray], int] = operator.attrgetter("size")
base_of: Callable[[numpy.ndarray], Any] = operator.attrgetter("base")
dtype_of: Callable[[numpy.ndarray], numpy.dtype] = operator.attrgetter("dtype")
is_c_contiguous: Callable[[numpy.ndarray], bool] = operator.attrgetter("flags.c_contiguous")
holds_objects: Callable[[numpy.ndarray], bool] = operator.attrgetter("dtype.hasobject")

_read_pointer = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def acyclic(kind: Class) -> Class:
    """Mark a `final` class whose instances are in no lasting cycle. Compiled, they cost the collector nothing."""
    return kind


def is_only_holder(holder: list[Any], position: int) -> bool:
    """Tell whether nothing but a list is known to refer to one of its members. Plain Python never knows."""
    return False


def data_address(array: numpy.ndarray) -> int:
    """NumPy's ABI puts it right after the object header; `array.ctypes.data` takes ten times as long."""
    return _read_pointer(id(array) + _DATA_FIELD).value
