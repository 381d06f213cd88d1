"""`x.flat`: an array's elements as one row in C order, whatever its strides."""

import math
import operator
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import numpy

from minipy.array.access import layout_of, same_storage, whole
from minipy.array.types import AnyArray, Args, ArrayLike, DTypeLike, Function, Key, Kwargs
from minipy.array.values import Array, HostScalar, Stored, Value, attach, fresh, geometry_of, view_of
from minipy.autodiff import tape
from minipy.autodiff.host_call import Proxy, stored_in, without_proxies
from minipy.autodiff.writes import gather, write
from minipy.basics import layout
from minipy.dispatch.scope import current
from minipy.numpy._arranging.positions import unravelled
from minipy.numpy._arranging.rearranging import cycled
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through, rehearse
from minipy.numpy._routing.registry import WRITTEN
from minipy.numpy._routing.routes import call
from minipy.numpy._routing.ufuncs import lift_ufunc

Positions: TypeAlias = AnyArray | int | slice


def locate(x: Array, key: Positions) -> tuple[Array, Key]:
    """Return a view of `x`, and the key into it that picks a flat position, an array of them or a slice."""
    if x.ndim == 1 or layout_of(x).flags.c_contiguous:
        return x.reshape(-1), key
    return x, unravelled(numpy.arange(*key.indices(x.size)) if type(key) is slice else key, x.shape)


def write_cycled(x: Array, key: AnyArray | slice, values: Array) -> None:
    """Write `values`, as often as it takes, to a slice or a row of flat positions."""
    count = len(range(x.size)[key]) if isinstance(key, slice) else key.size
    if values.size and count:
        view, index = locate(x, key)
        view[index] = values.reshape(()) if values.size == 1 else cycled(values, count)


def overlaps(x: Array, values: Array) -> bool:
    """Tell whether NumPy would read `values` straight from memory that a write to `x` can change."""
    return (
        type(values) is Array
        and same_storage(values, x)
        and values.dtype == x.dtype
        and numpy.may_share_memory(layout_of(values), layout_of(x))
    )


def write_overlapping(action: Callable[[numpy.ndarray, numpy.ndarray], None], x: Array, values: Array) -> None:
    """Do `action(x, values)`, a write of NumPy's that reads elements it has just changed.

    NumPy acts on a model of the storage in which each element is its own position, which shows what ends up where.
    """
    size = x.itemsize
    labels = numpy.arange(whole(x).nbytes // size)

    def model(view: Array) -> numpy.ndarray:
        offset, shape, strides, _ = geometry_of(view)
        offset, *scaled = (n // size * labels.itemsize for n in (offset, *strides))
        return layout.window(labels, layout.Geometry(offset, shape, tuple(scaled), labels.dtype))

    action(model(x), model(values))
    everything = view_of(x, layout.Geometry(0, labels.shape, (size,), x.dtype))
    write(x, gather.apply(everything, fresh(model(x).copy())))


def _get_flat(a: numpy.ndarray, key: Key) -> Any:
    return a.flat[key]  # type: ignore[index]


def _set_flat(a: numpy.ndarray, key: Key, value: ArrayLike) -> None:
    a.flat[key] = value  # type: ignore[index]


WRITTEN[_set_flat] = (0, "a")


def _left_to_numpy(x: Array, value: ArrayLike | None = None) -> bool:
    if x.dtype.kind not in "biufc":
        return True
    return not current().observed and not any(map(tape.is_tracked, stored_in((x, value))))


def _flat_key(x: Array, key: Key) -> Positions:
    """Return a key of `x.flat` as a position, a slice or an array of positions."""
    if type(key) is int or type(key) is slice:
        return key
    if key is ...:
        return slice(None)
    if type(key) is Array and key.dtype == bool and key.shape == (x.size,):
        return numpy.nonzero(key)[0]
    if isinstance(key, (Array, Stored, numpy.integer)) and key.dtype.kind in "iu":
        return convert.stored(key, numpy.intp)
    # NumPy's versions differ on the rest, so NumPy reads the key: from views that hold each element's coordinates.
    key, shape = convert.plain(key), x.shape or (1,)
    picked = [numpy.broadcast_to(axis, shape).flat[key] for axis in numpy.indices(shape, sparse=True)]
    return sum(positions * math.prod(shape[axis + 1 :]) for axis, positions in enumerate(picked))


def assign_flat(x: Array, key: Key, value: ArrayLike) -> None:
    """Do `x.flat[key] = value`."""
    key, value = without_proxies((key, value))
    if _left_to_numpy(x, value):
        return pass_through(_set_flat, (x, key, value), {})
    if not x.flags.writeable or type(key) is tuple:
        rehearse(_set_flat, (x, key, value), {})
    where, values = _flat_key(x, key), convert.array(value, x.dtype)
    if isinstance(where, int) or not (isinstance(where, slice) or where.ndim):
        if values.ndim:
            rehearse(_set_flat, (numpy.zeros(1, x.dtype), 0, value), {})
        view, index = locate(x, where)
        view[index] = values.reshape(())
    elif overlaps(x, values) and values.size > 1:
        key = convert.plain(key)
        write_overlapping(lambda a, v: _set_flat(a, key, v), x, values)
    else:
        write_cycled(x, where if isinstance(where, slice) else where.reshape(-1), values)
    return None


class FlatIterator(Proxy):
    """minipy's `numpy.flatiter`. As an operand it stands for all the elements, wherever the iteration has got to."""

    __slots__ = ("base", "index")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, base: Array) -> None:
        super().__init__(base)
        self.base, self.index = base, 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return numpy.flatiter  # for `isinstance`; the real class allows no subclass

    @property
    def coords(self) -> tuple[int, ...]:
        """The index of the next element."""
        shape = self.base.shape
        return unravelled(self.index, shape)[: len(shape)] if self.base.size else (0,) * len(shape)

    def copy(self) -> Array:
        """Return the elements as a new row."""
        return self.base.flatten()

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> "FlatIterator":
        return self

    def __next__(self) -> Any:
        if self.index >= self.base.size:
            raise StopIteration
        element = self.base[self.coords]
        self.index += 1
        return element

    def __getitem__(self, key: Key) -> Any:
        x, self.index = self.base, 0
        if type(key) is int and -x.size <= key < x.size and layout_of(x).flags.c_contiguous:
            return x.reshape(-1)[key]
        key = without_proxies(key)
        if _left_to_numpy(x):
            return pass_through(_get_flat, (x, key), {})
        view, index = locate(x, _flat_key(x, key))
        picked = view[index]
        return picked.copy() if type(index) is slice else picked

    def __setitem__(self, key: Key, value: ArrayLike) -> None:
        self.index = 0
        assign_flat(self.base, key, value)

    def __delitem__(self, key: Key) -> None:
        raise TypeError("The elements of an array cannot be deleted.")

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> numpy.ndarray:
        return self.base.flatten().__array__(dtype, copy=True)

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(lift_ufunc(ufunc), method)(*without_proxies(inputs), **without_proxies(kwargs))

    def __array_function__(self, function: Function, types: Collection[type], args: Args, kwargs: Kwargs) -> Any:
        return call(function, *without_proxies((args, kwargs)))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[FlatIterator, Any], Any]:
    return lambda self, other: compare(self.copy(), without_proxies(other))


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(FlatIterator, _name, _comparison(getattr(operator, _name)))


def _flat(self: Value) -> FlatIterator:
    """An iterator over the elements in C order, which can also be indexed and assigned to."""
    return FlatIterator(convert.array(self))


def _fill_flat(self: Value, value: ArrayLike) -> None:
    if type(self) is not Array:
        raise AttributeError("A scalar cannot be written to.")
    assign_flat(self, slice(None), value)


attach(Stored, HostScalar, name="flat")(property(_flat, _fill_flat))
