"""The attributes and methods of NumPy's arrays and scalars."""

import functools
import operator
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy

from minipy.array.access import layout_of, may_be_tracked, with_layout
from minipy.array.types import AnyArray, ArrayLike, Function, Order
from minipy.array.values import HOST_SCALARS, Array, HostScalar, Scalar, Stored, Value, attach, fresh, host, peek, wrap
from minipy.autodiff import escapes
from minipy.autodiff.arithmetic import itself_if_real, of_host_scalar
from minipy.autodiff.primitive import copy_of, hold
from minipy.autodiff.subscripts import reshaper
from minipy.autodiff.untracked import Passage, with_passage
from minipy.numpy._arranging import shapes
from minipy.numpy._members.protocols import warn_if_tracked
from minipy.numpy._routing import convert, creation
from minipy.numpy._routing.routes import call, passage_of
from minipy.numpy._routing.ufuncs import lift_ufunc


def _described(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Give a method the name, the help text and the signature of NumPy's."""
    return functools.update_wrapper(method, getattr(numpy.ndarray, name), ("__name__", "__qualname__", "__doc__"), ())


def _numpys_if_untracked(general: Function, name: str, like: Function) -> Callable[..., Any]:
    """Return a method that is NumPy's own on an untracked array. It writes and is counted as the function `like` is."""

    def find() -> Passage | None:
        model = passage_of(like)
        return model and Passage(getattr(numpy.ndarray, name), model.name, True, model.read_only_up_to)

    return _described(with_passage(find, general), name)


def _function_as_method(original: Function) -> Callable[..., Any]:
    return _numpys_if_untracked(lambda *args, **kwargs: call(original, args, kwargs), original.__name__, original)


_SAME_AS_FUNCTION = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min
    nonzero prod put repeat round searchsorted squeeze std sum swapaxes take trace var"""
for _name in _SAME_AS_FUNCTION.split():
    setattr(Stored, _name, _function_as_method(getattr(numpy, _name)))

attach(Stored)(creation.astype)

_HAS = functools.partial(hasattr, numpy.zeros((1, 1)))
if _HAS("ptp"):
    Stored.ptp = _function_as_method(numpy.ptp)  # type: ignore[attr-defined]
if _HAS("mT"):
    attach(Array, name="mT")(property(lambda self: with_layout(self, layout_of(self).mT)))


@attach(Stored)
def item(self: Stored, *args: int | tuple[int, ...]) -> Any:
    """Return one element as a Python number. No gradient flows through it."""
    if may_be_tracked(self):
        escapes.refuse_item(self, sys._getframe(1))
    return peek(self).item(*args)


@attach(Stored)
def tolist(self: Stored) -> Any:
    """Return the elements as nested lists of Python numbers. No gradient flows through them."""
    warn_if_tracked(self, "tolist()")
    return peek(self).tolist()


@attach(Stored)
def copy(self: Stored, order: Order | None = "C") -> Any:
    """Return a copy."""
    return copy_of(self, order=order or "C") if type(self) is Array else self


@attach(Stored, HostScalar)
def reshape(self: Value, *shape: Any, order: Order | None = "C", copy: bool | None = None) -> Any:
    """Return the same elements in a new shape: a view if possible."""
    if not shape:
        raise TypeError("reshape() needs a shape.")
    result = shapes.reshape(convert.array(self), shape[0] if len(shape) == 1 else shape, order, copy)
    return result if type(self) is Array else convert.as_result(result)


@attach(Stored, HostScalar)
def ravel(self: Value, order: Order | None = "C") -> Any:
    """Return the elements as one contiguous row: a view if possible."""
    return shapes.ravel(convert.array(self), order)


@attach(Stored, HostScalar)
def flatten(self: Value, order: Order | None = "C") -> Any:
    """Return a copy of the elements as one row."""
    return shapes.ravel(convert.array(self), order, copy=True)


attach(Array, name="swapaxes")(lambda self, a, b, /: with_layout(self, layout_of(self).swapaxes(a, b)))


def _part(name: str) -> property:
    def get(self: Stored) -> Any:
        if name == "real" and self.dtype.kind != "c":
            return self
        if self.dtype.kind == "c" and type(self) is Array:
            return with_layout(self, getattr(layout_of(self), name))
        if type(self) is Array and self.dtype.kind in "biuf":
            return fresh(layout_of(self).imag)
        return shapes.view(getattr(numpy, name), self)

    def set_(self: Stored, value: ArrayLike) -> None:
        if type(self) is not Array:
            raise AttributeError("A scalar cannot be written to.")
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("A real array has no imaginary part to set.")
        get(self)[...] = value

    return property(itself_if_real(get) if name == "real" else get, set_)


Stored.real, Stored.imag = _part("real"), _part("imag")  # type: ignore[attr-defined]


@attach(Stored)
def conjugate(self: Stored) -> Any:
    """Return the complex conjugate; a real array is returned itself."""
    return lift_ufunc(numpy.conjugate)(self) if self.dtype.kind in "cO" else self


attach(Stored, name="conj")(conjugate)


@attach(Stored)
def clip(
    self: Stored, min: ArrayLike | None = None, max: ArrayLike | None = None, out: AnyArray | None = None, **kwargs: Any
) -> Any:
    """Return the elements limited to `[min, max]`."""
    return call(numpy.clip, (self, min, max, out), kwargs)


@attach(Array)
def fill(self: Array, value: ArrayLike) -> None:
    """Set every element to `value`."""
    numpy.empty(1, self.dtype).fill(host(value))
    self[...] = value


def _other_method(name: str) -> Callable[..., Any]:
    original = getattr(numpy.ndarray, name)

    def method(self: Value, *args: Any, **kwargs: Any) -> Any:
        return call(original, (convert.array(self), *args), kwargs)

    return _described(method, name)


for _name in ("sort", "partition", "compress", "tofile"):
    setattr(Stored, _name, _other_method(_name))


_LIKE: dict[str, Function] = {
    "clip": numpy.clip,
    "copy": numpy.copy,
    "astype": numpy.ndarray.astype,
    "fill": numpy.copyto,
    "flatten": numpy.copy,
}
for _name, _like in _LIKE.items():
    setattr(Array, _name, _numpys_if_untracked(getattr(Array, _name), _name, _like))
for _name in ("ravel", "reshape"):
    setattr(Array, _name, _described(reshaper(getattr(Array, _name), _name == "ravel"), _name))


def _as_bytes(name: str) -> Callable[..., Any]:
    def method(self: Stored, *args: Order, **kwargs: Order) -> bytes:
        warn_if_tracked(self, f"{name}()")
        return getattr(peek(self), name)(*args, **kwargs)

    return _described(method, name)


for _name in filter(_HAS, ("tobytes", "tostring")):
    setattr(Stored, _name, _as_bytes(_name))


@attach(Stored, HostScalar)
def dumps(self: Value) -> bytes:
    """Return the pickle."""
    return pickle.dumps(self)


@attach(Stored, HostScalar)
def dump(self: Value, file: str | os.PathLike[str] | BinaryIO) -> None:
    """Write the pickle to a path or an open file."""
    content = self.dumps()
    if hasattr(file, "write"):
        file.write(content)
    else:
        with open(os.fspath(file), "wb") as opened:
            opened.write(content)


def itemset(self: Array, *args: Any) -> None:
    """Set one element, named by a flat position or by an index for each axis."""
    if not args:
        raise ValueError("itemset needs a value.")
    *where, value = args
    where = list(where[0]) if len(where) == 1 and isinstance(where[0], tuple) else where
    numpy.broadcast_to(0, self.shape).item(*convert.plain(where))
    if len(where) < 2:
        self.flat[where[0] if where else 0] = value
    else:
        self[tuple(where)] = value


if _HAS("itemset"):
    attach(Array)(itemset)


def _of_the_number(name: str) -> property:
    """Return an attribute that only some types of scalar have."""

    def get(self: Scalar) -> Any:
        if not hasattr(self.dtype.type, name):
            raise AttributeError(f"A {self.dtype} scalar has no attribute {name!r}.")
        if name in ("as_integer_ratio", "hex"):
            warn_if_tracked(self, f"{name}()")
        return getattr(peek(self), name)

    return property(get)


for _name in ("as_integer_ratio", "bit_count", "denominator", "hex", "is_integer", "numerator"):
    setattr(Scalar, _name, _of_the_number(_name))


def _kept_ours(name: str) -> Any:
    """Return a member of host scalars: NumPy's own, with its result as one of minipy's."""

    def ours(result: object) -> Any:
        if type(result) is tuple:
            return tuple(map(ours, result))
        return wrap(result) if type(result) in HOST_SCALARS or type(result) in (numpy.bool_, numpy.ndarray) else result

    def method(self: HostScalar, *args: Any, **kwargs: Any) -> Any:
        if name in ("clip", "choose", "searchsorted") or kwargs.keys() & {"out", "initial", "where", "mean"}:
            return getattr(hold(self._host()), name)(*args, **kwargs)  # the others may be tracked or written to
        return ours(getattr(self._host(), name)(*args, **kwargs))

    return property(of_host_scalar(operator.attrgetter(name))) if name in ("real", "imag", "T") else method


_KEPT_OURS = """real imag T __copy__ __deepcopy__ all any argmax argmin argsort astype byteswap choose clip compress
    conj conjugate copy cumprod cumsum getfield max mean min prod repeat round searchsorted squeeze std sum take
    transpose var view"""
for _name in _KEPT_OURS.split() + ["ptp"] * _HAS("ptp"):
    attach(HostScalar, name=_name)(_kept_ours(_name))
for _plain, _ours in HOST_SCALARS.items():
    if hasattr(_plain, "__round__"):
        _ours.__round__ = _kept_ours("__round__")  # type: ignore[attr-defined]
