"""The attributes and methods of NumPy's arrays and scalars."""

import operator
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array import Array, HostScalar, Stored, attach, host, over, peek
from minipy.numpy import _convert as convert
from minipy.numpy import _creation, _shapes
from minipy.numpy._registry import call
from minipy.numpy._ufuncs import lift_ufunc
from minipy.primitive import copy_of

for _name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"):
    setattr(Stored, _name, property(operator.attrgetter(f"_data.{_name}")))


def _function_as_method(original: Any) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return call(original, (self, *args), kwargs)

    method.__name__ = original.__name__
    method.__doc__ = getattr(numpy.ndarray, original.__name__).__doc__
    return method


_SAME_AS_FUNCTION = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min
    nonzero prod put repeat round searchsorted squeeze std sum swapaxes take trace var"""
for _name in _SAME_AS_FUNCTION.split():
    setattr(Stored, _name, _function_as_method(getattr(numpy, _name)))

attach(Stored, HostScalar)(_creation.astype)


@attach(Stored)
def item(self: Stored, *args: Any) -> Any:
    """Return one element as a Python number. No gradient flows through it."""
    return peek(self).item(*args)


@attach(Stored)
def tolist(self: Stored) -> Any:
    """Return the elements as nested lists of Python numbers. No gradient flows through them."""
    return peek(self).tolist()


@attach(Stored)
def copy(self: Stored, order: Any = "C") -> Any:
    """Return a copy."""
    return copy_of(self, order=order or "C") if type(self) is Array else self


@attach(Stored, HostScalar)
def reshape(self: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    """Return the same elements in a new shape: a view if possible."""
    if not shape:
        raise TypeError("reshape() needs a shape.")
    result = _shapes.reshape(convert.array(self), shape[0] if len(shape) == 1 else shape, order, copy)
    return result if type(self) is Array else convert.as_result(result)


@attach(Stored, HostScalar)
def ravel(self: Any, order: Any = "C") -> Any:
    """Return the elements as one contiguous row: a view if possible."""
    return _shapes.ravel(convert.array(self), order)


@attach(Stored, HostScalar)
def flatten(self: Any, order: Any = "C") -> Any:
    """Return a copy of the elements as one row."""
    return _shapes.ravel(convert.array(self), order, copy=True)


@attach(Stored)
def transpose(self: Stored, *axes: Any) -> Any:
    """Return a view with the axes permuted."""
    data = self._data.transpose(*axes)
    return over(data, self._storage) if type(self) is Array else self


attach(Stored, name="T")(property(transpose))
attach(Array, name="swapaxes")(lambda self, a, b, /: over(self._data.swapaxes(a, b), self._storage))


def _part(name: str) -> property:
    def get(self: Stored) -> Any:
        if name == "real" and self._data.dtype.kind != "c":
            return self
        return _shapes.view(getattr(numpy, name), self)

    def set_(self: Stored, value: Any) -> None:
        if type(self) is not Array:
            raise AttributeError("A scalar cannot be written to.")
        if name == "imag" and self._data.dtype.kind != "c":
            raise TypeError("A real array has no imaginary part to set.")
        get(self)[...] = value

    return property(get, set_)


Stored.real, Stored.imag = _part("real"), _part("imag")  # type: ignore[attr-defined]


@attach(Stored)
def conjugate(self: Stored) -> Any:
    """Return the complex conjugate; a real array is returned itself."""
    return lift_ufunc(numpy.conjugate)(self) if self._data.dtype.kind in "cO" else self


attach(Stored, name="conj")(conjugate)


@attach(Stored)
def clip(self: Stored, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
    """Return the elements limited to `[min, max]`."""
    return call(numpy.clip, (self, min, max, out), kwargs)


@attach(Array)
def fill(self: Array, value: Any) -> None:
    """Set every element to `value`."""
    numpy.empty(1, self.dtype).fill(host(value))
    self[...] = value


def _other_method(name: str) -> Callable[..., Any]:
    original = getattr(numpy.ndarray, name)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return call(original, (convert.array(self), *args), kwargs)

    method.__name__, method.__doc__ = name, original.__doc__
    return method


for _name in ("sort", "partition", "compress", "tobytes", "tofile"):
    setattr(Stored, _name, _other_method(_name))
