"""The members of an array that deal with its memory: reinterpreting it, changing its layout, handing it out."""

import gc
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.access import is_foreign, layout_of, rebind, same_storage, storage_behind, whole, with_layout
from minipy.array.types import ArrayLike, DTypeLike, ShapeLike
from minipy.array.values import Array, Scalar, Stored, attach, geometry_of, own, peek, read_only
from minipy.autodiff import tape
from minipy.autodiff.writes import share
from minipy.dispatch.scope import current
from minipy.errors import no_derivative, user_line
from minipy.numpy._arranging.shapes import ravel
from minipy.numpy._members.protocols import refuse_if_tracked
from minipy.numpy._routing import convert
from minipy.numpy._routing.routes import call

_relaid_owners: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_bases: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()  # by storage, to search only once


def handed_out(x: Stored, what: str) -> numpy.ndarray:
    """Return the memory of `x` for code that may keep it and write to it, or raise if `x` is tracked."""
    refuse_if_tracked(x if x.dtype.kind in "fc" else whole(x), what)
    return share(x) if type(x) is Array else read_only(numpy.array(peek(x)))  # type: ignore[arg-type]


def _check_reinterpretation(x: Stored, data: numpy.ndarray) -> None:
    """Raise if `data`, a view of the storage of `x`, holds tracked numbers where no tape can follow them."""
    root = storage_behind(x).root
    if data.dtype.kind in "biu" or not tape.is_tracked(whole(x)):
        return
    offset, _, strides, dtype = geometry_of(with_layout(x, data))
    if dtype.kind not in "fc" or any(n % root.real.itemsize for n in (offset, *strides)):
        raise no_derivative(f"Reading the memory of a {root.dtype} array as {dtype}", user_line())


def _reinterpreted(x: Stored, change: Callable[[Any], Any]) -> Any:
    array = convert.array(x)
    data = change(layout_of(array))
    _check_reinterpretation(array, data)
    result = with_layout(array, data)
    return result if type(x) is Array else convert.as_result(result)


@attach(Stored)
def view(self: Stored, dtype: Any = convert.MISSING, type: Any = None) -> Any:
    """Return the same memory as another dtype, or as a subclass of NumPy's array.

    A complex array seen as pairs of reals, or the reverse, keeps its gradient.
    """
    if dtype is convert.MISSING and type is None and self.ndim:
        return with_layout(self, layout_of(self).view())
    dtype, kind = (getattr(x, "_stands_for", x) for x in (dtype, type))
    if kind is None and inspect.isclass(dtype) and issubclass(dtype, Array):
        dtype, kind = convert.MISSING, dtype
    options = () if dtype is convert.MISSING else (dtype,)
    if kind in (None, Array, numpy.ndarray):
        return _reinterpreted(self, lambda data: data.view(*options))
    layout_of(self).view(*options, type=kind)
    return handed_out(self, f"A view of type {kind.__name__}").view(*options, type=kind)


@attach(Stored)
def getfield(self: Stored, dtype: DTypeLike, offset: int = 0) -> Any:
    """Return a view of the `dtype` that lies `offset` bytes into each element."""
    return _reinterpreted(self, lambda data: data.getfield(dtype, offset))


@attach(Array)
def setfield(self: Array, val: ArrayLike, /, dtype: DTypeLike, offset: int = 0) -> None:
    """Write `val` as a `dtype`, `offset` bytes into each element."""
    self.getfield(dtype, offset)[...] = val


@attach(Stored)
def byteswap(self: Stored, inplace: bool = False) -> Any:
    """Return the elements with their bytes reversed."""
    swapped = call(numpy.ndarray.byteswap, (convert.array(self),), {})
    if not inplace:
        return swapped if type(self) is Array else convert.as_result(swapped)
    if type(self) is not Array:
        raise ValueError("A scalar cannot be written to.")
    self[...] = swapped  # type: ignore[index]
    return self


def newbyteorder(self: Stored, new_order: str = "S", /) -> Any:
    """Return the same memory read in another byte order."""
    return self.view(self.dtype.newbyteorder(new_order))


if hasattr(numpy.zeros(1), "newbyteorder"):
    attach(Stored)(newbyteorder)

attach(Stored, name="data")(property(lambda self: handed_out(self, "Reading .data").data))
attach(Array, name="ctypes")(property(lambda self: handed_out(self, "Reading .ctypes").ctypes))


def _owns_memory(x: Stored) -> bool:
    data, root = layout_of(x), storage_behind(x).root
    if _relaid_owners.get(id(x)) is x:
        return True
    if is_foreign(x) and not data.flags.owndata:  # a plain NumPy array, which `x` stands for
        return root.flags.owndata and geometry_of(x) == (0, root.shape, root.strides, root.dtype)
    return data is root or data.flags.owndata


def _others(x: Stored) -> list[Any]:
    """Return the other arrays over the memory of `x`.

    The search is slow, but it spares every view and every result the cost of keeping a list.
    """
    return [found for found in gc.get_referrers(storage_behind(x)) if type(found) is Array and found is not x]


def base(self: Stored) -> Any:
    """The array that owns the memory of a view; None for one that owns its own."""
    if type(self) is not Array or _owns_memory(self):
        return None
    storage = storage_behind(self)
    found = _bases.get(id(storage))
    if found is None or not same_storage(found, self):
        found = _bases[id(storage)] = next(filter(_owns_memory, _others(self)), whole(self))
    return found


attach(Stored)(property(base))


def _changeable(x: Array) -> numpy.ndarray:
    """Return the host view of `x`, ready to have its layout or its flags changed in place."""
    if (observer := current().observer) is not None:
        observer.abandon("an array's layout or flags were changed in place")
    tape.protect(storage_behind(x))  # a rule needs its operand as it was
    return layout_of(x)


def _relaid(x: Array, data: numpy.ndarray) -> None:
    """Make `x` another view of its storage, whose root keeps its layout."""
    _changeable(x)
    if _owns_memory(x):
        _relaid_owners[id(x)] = x
    rebind(x, with_layout(x, data))


def _settable(name: str) -> property:
    def set_(self: Array, value: ShapeLike | DTypeLike) -> None:
        value, probe = convert.plain(value), layout_of(self).view()
        setattr(probe, name, value)
        _check_reinterpretation(self, probe)
        _relaid(self, probe)

    return vars(Stored)[name].setter(set_)


for _name in ("shape", "dtype", "strides"):
    setattr(Array, _name, _settable(_name))


@attach(Array)
def setflags(self: Array, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
    """Set the flags WRITEABLE, ALIGNED and WRITEBACKIFCOPY."""
    _changeable(self).setflags(write=write, align=align, uic=uic)


attach(Scalar, name="setflags")(lambda self, *args, **kwargs: self.dtype.type().setflags(*args, **kwargs))


class _Flags:
    """NumPy's flags of an array. Setting one goes through `_changeable`."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        object.__setattr__(self, "_array", array)

    def __getattr__(self, name: str) -> Any:
        return _owns_memory(self._array) if name == "owndata" else getattr(layout_of(self._array).flags, name)

    def __getitem__(self, key: str) -> bool:
        return self.owndata if key in ("O", "OWNDATA") else layout_of(self._array).flags[key]  # type: ignore[index]

    def __setattr__(self, name: str, value: bool) -> None:
        setattr(_changeable(self._array).flags, name, value)

    def __setitem__(self, key: str, value: bool) -> None:
        _changeable(self._array).flags[key] = value  # type: ignore[index]

    def __eq__(self, other: object) -> bool:
        return layout_of(self._array).flags == (layout_of(other._array).flags if isinstance(other, _Flags) else other)

    def __repr__(self) -> str:
        return repr(layout_of(self._array).flags)


attach(Array, name="flags")(property(_Flags))
attach(Scalar, name="flags")(property(lambda self: self.dtype.type().flags))


@attach(Array)
def resize(self: Array, *new_shape: ShapeLike, refcheck: bool = True) -> None:
    """Change the shape in place. Elements keep their order in memory, and new ones are zero."""
    data = layout_of(self)
    blank = numpy.zeros_like(data) if data.flags.forc else data.view()
    blank.resize(*convert.plain(new_shape), refcheck=False)
    if blank.size == data.size:
        return _relaid(self, data.reshape(blank.shape, order="F" if data.flags.fnc else "C"))
    _changeable(self)
    if not _owns_memory(self):
        raise ValueError("A view cannot be resized, since it does not own its memory. Use np.resize, or a copy.")
    if is_foreign(self) or (refcheck and _others(self)):
        raise ValueError("An array cannot be resized while another shares its memory. Use np.resize, or a copy.")
    resized, kept = own(blank), min(blank.size, data.size)
    ravel(resized, "K")[:kept] = ravel(self, "K")[:kept]
    if storage_behind(self).published:  # a plain array over its buffer may hold only `self`
        weakref.finalize(self, id, storage_behind(self)).atexit = False
    rebind(self, resized)
    return None
