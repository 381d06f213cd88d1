"""The objects that users hold: arrays, and the scalars that come out of them.

Members that need only the layout are here. The other methods, and the operators, are attached by `minipy.numpy`.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Any

import numpy

from minipy.array.storage import Storage, storage_of
from minipy.array_variants import ArrayType
from minipy.basics import layout
from minipy.basics.extension import CALLER, IN_USE
from minipy.basics.extension.structs import Count, blank, is_only_holder, recast
from minipy.context import Context, cpu
from minipy.dispatch import scope
from minipy.dispatch.scope import current
from minipy.dispatch.settings import Settings
from minipy.engines import cupy_engine, mxnet_engine
from minipy.engines.base import CPU, Device
from minipy.errors import warn

PICKLE_VERSION = 1
PYTHON_SCALARS = frozenset({bool, int, float, complex})

_ndarray, _bool, _asarray = numpy.ndarray, numpy.bool_, numpy.asarray


class Value:
    """Any result of minipy: an array or a scalar."""

    __slots__ = ()

    if TYPE_CHECKING:  # what `minipy.numpy` attaches

        def __getattr__(self, name: str) -> Any: ...
        def __array__(self) -> numpy.ndarray: ...
        def __getitem__(self, key: object, /) -> Any: ...
        def __setitem__(self, key: object, value: object, /) -> None: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __len__(self) -> int: ...
        def __index__(self) -> int: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __eq__(self, other: object, /) -> Any: ...
        def __ne__(self, other: object, /) -> Any: ...
        def __hash__(self) -> int: ...
        def _unary(self) -> Any: ...
        def _binary(self, other: object, /) -> Any: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = _binary
        __matmul__ = __rmatmul__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _binary
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __divmod__ = __rdivmod__ = _binary

    def asnumpy(self) -> Any:
        """Return a copy as a plain NumPy array or scalar. No gradient flows through it."""
        raw = peek(self)
        return raw.copy(order="K") if isinstance(raw, numpy.ndarray) else raw

    def wait_to_read(self) -> None:
        """Block until the value has been computed."""

    @property
    def context(self) -> Context:
        """Where the value lives: a GPU if one holds a current copy, else the CPU."""
        return cpu()

    def get_data(self, array_type: ArrayType) -> Any:
        """Return the value as a read-only NumPy array, or a copy of it as an `mxnet.nd.NDArray`."""
        raw = read_only(numpy.asarray(peek(self)))
        if ArrayType(array_type) is ArrayType.NUMPY:
            return raw
        return mxnet_engine(scope.current().device if not scope.on_cpu() else CPU).upload(raw).as_nd_ndarray()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (PICKLE_VERSION, *_pickled(self))


class View:
    """A view of a storage. `_raw` is that view on the host, stale or not.

    It must not be named `_data`: `numpy.ma` takes that attribute of any object, and would drop the gradient.
    """

    __slots__ = ("__weakref__", "_raw", "_storage")

    _raw: numpy.ndarray
    _storage: Storage


class Stored(View, Value):
    """A value that is a view of a storage. It is apart from `View`, which takes no new members once compiled."""

    __slots__ = ()

    def wait_to_read(self) -> None:
        for engine in self._storage.copies or ():
            engine.wait()

    @property
    def context(self) -> Context:
        cards = [engine.device for engine in self._storage.copies or () if engine.device.kind == "gpu"]
        return Context(*cards[-1]) if cards else cpu()

    def transpose(self, *axes: int | Sequence[int] | None) -> Any:
        """Return a view with the axes permuted."""
        data = self._raw.transpose(*axes)  # type: ignore[arg-type]
        return over(data, self._storage) if type(self) is Array else self

    @property
    def T(self) -> Any:
        """A view with the axes reversed."""
        view: View = self
        return over(view._raw.T, view._storage) if type(self) is Array else self

    def _host(self) -> Any:
        """Return what NumPy is given in this value's place."""
        if self._storage.stale:
            self._storage.fetch()
        return self._raw


def _of_layout(name: str) -> property:
    def get(view: View) -> Any:
        return getattr(view._raw, name)

    return property(get)


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
    setattr(Stored, _name, _of_layout(_name))


class _ArrayClass(type):
    """Lets `Array` stand in for `numpy.ndarray` in `isinstance` and as a base class."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: object) -> Any:
        if any(isinstance(base, _ArrayClass) for base in bases):
            # A user's subclass relies on NumPy's own machinery, such as `__array_finalize__`.
            bases = tuple(numpy.ndarray if isinstance(base, _ArrayClass) else base for base in bases)
            return type(name, bases, namespace, **options)
        return super().__new__(cls, name, bases, namespace)

    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is cls or isinstance(instance, numpy.ndarray)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, numpy.ndarray)


class Array(Stored, metaclass=_ArrayClass):
    """minipy's `ndarray`. It has NumPy's methods, and its views and writes behave as NumPy's."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __class_getitem__: Any = classmethod(GenericAlias)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        buffer = lambda x: x.data if type(x) is Array else x
        if "buffer" in kwargs:
            kwargs["buffer"] = buffer(kwargs["buffer"])
        raw = numpy.ndarray(*args[:2], *map(buffer, args[2:3]), *args[3:], **kwargs)
        return fresh(raw) if raw.base is None else borrow(raw)

    def __len__(self) -> int:
        view: View = self
        return len(view._raw)


class Scalar(Stored):
    """An immutable scalar that cannot be one of NumPy's: it is tracked, traced, boolean or on a GPU."""

    __slots__ = ()

    def __new__(cls, *args: object) -> Any:
        raise TypeError("`type(x)` of a tracked or traced scalar has no dtype. Use `x.dtype.type` to make another.")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Answer `isinstance` as NumPy's scalar would, except to minipy, which must tell the two apart."""
        asker = sys._getframe(CALLER).f_globals.get("__name__", "")
        return Scalar if asker.startswith("minipy.") else self._raw.dtype.type

    @property
    def val(self) -> Any:
        """The value as a plain NumPy scalar."""
        return self.asnumpy()

    def _host(self) -> Any:
        return super()._host()[()]


class HostScalar(Value):
    """Mixed into each of NumPy's number types, to give results the methods of `Value`."""

    __slots__ = ()

    val = Scalar.val

    def _host(self) -> Any:
        return recast(PLAIN_SCALARS[type(self)], self)


class _NumberClass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, (HostScalar, Scalar))


class Number(numpy.float64, HostScalar, metaclass=_NumberClass):  # type: ignore[misc]
    """A float64 result, which is also a `float`. `isinstance(x, Number)` holds for every scalar result."""

    __slots__ = ()
    __hash__ = numpy.float64.__hash__


HOST_SCALARS: dict[type, type] = {
    plain: type(plain.__name__, (plain, HostScalar), {"__slots__": (), "__hash__": plain.__hash__})
    for plain in {numpy.dtype(code).type for code in numpy.typecodes["AllInteger"] + "efgFDG"}
} | {numpy.float64: Number}
PLAIN_SCALARS: dict[type, type] = {ours: plain for plain, ours in HOST_SCALARS.items()}


class ScalarType(type):
    """The class of `minipy.numpy.float64` and its kin. Each derives from NumPy's type, and passes for it."""

    __base__: Any  # type: ignore[misc]

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: object) -> Any:
        if any(isinstance(base, ScalarType) for base in bases):  # a user's subclass, which has instances of its own
            bases = tuple(base.__base__ if isinstance(base, ScalarType) else base for base in bases)
            return type(name, bases, namespace, **options)
        return super().__new__(cls, name, bases, namespace)

    def __instancecheck__(cls, instance: object) -> bool:
        if type(instance) is Scalar:
            return issubclass(instance._raw.dtype.type, cls.__base__)
        return isinstance(instance, cls.__base__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__base__)

    def __eq__(cls, other: object) -> bool:
        if other is Scalar and issubclass(cls, numpy.inexact):
            warn("`type(x)` of a tracked scalar equals none of NumPy's types. Use `isinstance` or `x.dtype`.")
        is_same = other is cls or other is cls.__base__ or other is HOST_SCALARS.get(cls.__base__, cls)
        return True if is_same else NotImplemented

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __repr__(cls) -> str:
        return repr(cls.__base__)


def attach(*classes: type, name: str | None = None) -> Callable[[Any], Any]:
    """Return a decorator that makes a function or a property a member of `classes`."""

    def decorate(member: Any) -> Any:
        for cls in classes:
            # NumPy reads a scalar's dtype off its first base, so a mixin cannot override that base.
            for concrete in HOST_SCALARS.values() if cls is HostScalar else (cls,):
                setattr(concrete, name or getattr(member, "fget", member).__name__, member)
        return member

    return decorate


attach(HostScalar, name="__repr__")(lambda self: repr(self._host()))
attach(HostScalar)(Value.__reduce__)


def over(data: numpy.ndarray, storage: Storage, kind: type = Array) -> Any:
    """Return an array, or another `kind` of stored value, that is the view `data` of `storage`."""
    value: View = blank(kind)
    value._raw = data
    value._storage = storage
    return value


def own(raw: numpy.ndarray | numpy.generic) -> Any:
    """Return a stored value over `raw`, a dense array or a NumPy scalar that nobody else refers to."""
    if type(raw) is _ndarray:
        return over(raw, Storage(raw))
    data = _asarray(raw)
    return over(data, Storage(data), Scalar)


def fresh(raw: numpy.ndarray | numpy.generic) -> Any:
    """Like `own`, for data that came from Python objects and not out of a call: a trace's constant."""
    value = own(raw)
    observer = current().observer
    if observer is not None:
        observer.constant(value)
    return value


def borrow(raw: numpy.ndarray) -> Any:
    """Return an array over the memory of a plain NumPy array."""
    storage = storage_of(raw)
    # A view of our own is safe from a later `raw.shape = ...`.
    return over(raw.view() if type(raw) is _ndarray else raw.view(_ndarray), storage)


def view_of(x: Stored, where: layout.Geometry) -> Any:
    """Return the view of the storage of `x` that `where` describes."""
    return over(layout.window(x._storage.root, where), x._storage)


def geometry_of(x: Stored) -> layout.Geometry:
    """Describe where `x` lies in its storage."""
    return layout.geometry(x._raw, x._storage.root)


def scalar(raw: object) -> Any:
    """Return a NumPy scalar that is neither tracked nor traced as a result of minipy."""
    kind = HOST_SCALARS.get(type(raw))
    if kind is not None:
        return recast(kind, raw)
    return truth(bool(raw), current()) if type(raw) is _bool else raw


def truth(holds: bool, settings: Settings) -> Any:
    """Return a boolean result. NumPy allows no subclass of its own type, so it is a `Scalar`.

    Most are dropped at once by an `if`, so a few of each value are used again whenever nothing else holds them.
    """
    if settings.observer is not None:
        return fresh(_bool(holds))
    last: View
    position: Count
    for position in range(holds, 2 * _SPARE_TRUTHS, 2):
        if is_only_holder(_last_truths, position):
            last = _last_truths[position]
            if last._storage.copies is None:
                return last
    data = _TRUE if holds else _FALSE
    last = _last_truths[holds] = over(data, Storage(data), Scalar)
    return last


def host(x: object) -> Any:
    """Return what NumPy is given in place of `x`, without telling a trace. It must not be written to."""
    kind = type(x)
    if kind is Array or kind is Scalar:
        view: View = x  # type: ignore[assignment]
        if view._storage.stale:
            view._storage.fetch()
        return view._raw if kind is Array else view._raw[()]
    return x if kind is float or kind is int or not isinstance(x, Value) else x._host()


def peek(x: object) -> Any:
    """Like `host`, for a value that Python code will act on: a trace then holds only for that value."""
    if isinstance(x, View):
        settings: Settings = current()
        if settings.observer is not None:
            settings.observer.peek(x)  # type: ignore[arg-type]
    return host(x)


def read_only(raw: object) -> Any:
    """Return a view of a NumPy array that cannot be written through; anything else as it is."""
    if isinstance(raw, _ndarray):
        raw = raw.view()
        raw.setflags(False)  # type: ignore[call-arg]  # the keyword would double its cost
    return raw


_FALSE, _TRUE = read_only(numpy.array(False)), read_only(numpy.array(True))
_SPARE_TRUTHS: Count = 3 if IN_USE else 0  # as `(a < b) & (c < d)` needs; plain Python cannot tell who holds one
_last_truths: list[Any] = [own(_bool(position % 2)) for position in range(6)]


def from_other_library(x: object) -> numpy.ndarray | None:
    """Return a host copy of an MXNet or CUDA array, which `numpy.asarray` cannot convert; else None."""
    mxnet, cupy = sys.modules.get("mxnet"), sys.modules.get("cupy")
    if mxnet is not None and hasattr(mxnet, "nd") and isinstance(x, mxnet.nd.NDArray):
        return x.asnumpy()
    if cupy is not None and isinstance(x, getattr(cupy, "ndarray", ())):
        return x.get()  # type: ignore[attr-defined]
    if not isinstance(x, (Value, type)) and type(getattr(x, "__cuda_array_interface__", None)) is dict:
        return cupy_engine(Device("gpu", 0)).xp.asarray(x).get()  # type: ignore[attr-defined]
    return None


def wrap(x: Any) -> Any:
    """Return a NumPy, MXNet or CuPy array as an `Array` and a number as a `Number`; anything else as it is.

    A NumPy array shares its memory with the result; the others are copied.
    """
    if isinstance(x, Value):
        return x
    if type(x) in (numpy.ndarray, numpy.memmap):
        return borrow(x)
    if type(x) in PYTHON_SCALARS or isinstance(x, (numpy.number, numpy.bool_)):
        return scalar(numpy.asarray(x)[()])
    copied = from_other_library(x)
    return x if copied is None else fresh(copied)


def _pickled(x: Value) -> tuple[Any, ...]:
    """Return `(dtype, shape, order, content)`; a scalar's shape is None.

    NumPy's own pickles name private modules that change between its versions, so these hold none of them.
    """
    raw = numpy.asarray(peek(x))
    dtype = raw.dtype
    order: Any = "F" if raw.flags.fnc else "C"
    content = raw.ravel(order).tolist() if dtype.hasobject else raw.tobytes(order)
    simple = dtype.kind in "biufcmMSUO" and dtype.metadata is None
    return dtype.str if simple else dtype, raw.shape if type(x) is Array else None, order, content


def _unpickle(version: int, *state: Any) -> Any:
    """Rebuild a pickled value. Stored pickles name this function, so it keeps its name and its module."""
    if version > PICKLE_VERSION:
        raise ValueError(
            f"This array was pickled in format {version}, and this minipy reads up to {PICKLE_VERSION}. "
            "Upgrade minipy to open it."
        )
    dtype, shape, order, content = state
    raw = numpy.empty(shape or (), dtype, order)
    line = raw.ravel(order)
    if raw.dtype.hasobject:
        for position, element in enumerate(content):
            line[position] = element
    elif raw.nbytes:
        line.view(numpy.uint8)[:] = numpy.frombuffer(content, numpy.uint8).reshape(raw.nbytes)
    return scalar(raw[()]) if shape is None else fresh(raw)
