"""Exchanging arrays with other libraries: DLPack, the CUDA array interface, the array API, pandas' masks."""

import dis
import itertools
import sys
import traceback
import weakref
from typing import Any, Literal

import numpy

from minipy.array.access import is_writable, storage_behind
from minipy.array.storage import Storage
from minipy.array.types import Function
from minipy.array.values import Array, HostScalar, Stored, Value, attach, borrow, geometry_of, over
from minipy.autodiff import tape
from minipy.basics import layout
from minipy.dispatch.scope import current
from minipy.engines import cupy_engine
from minipy.engines.base import Device, Engine
from minipy.errors import TrackedValueError, user_line
from minipy.numpy._members.memory import handed_out
from minipy.numpy._members.protocols import asked_by_sparse_operator, refuse_if_tracked
from minipy.numpy._routing.registry import direct

_DL_CPU, _DL_CUDA, _DL_CUDA_MANAGED = 1, 2, 13  # DLPack's device types
_CACHE, _LOAD_ATTR = dis.opmap["CACHE"], dis.opmap["LOAD_ATTR"]
_WRITABLE = 1  # the buffer protocol's flag
_lent: weakref.WeakKeyDictionary[Storage, dict[int, Any]] = weakref.WeakKeyDictionary()


def _card_of(x: Stored) -> Any:
    """Return the engine that holds a current copy of `x` in CUDA memory that it can lend, or None."""
    for engine, buffer in (storage_behind(x).copies or {}).items():
        if hasattr(type(buffer), "__cuda_array_interface__") and engine.holds(x.dtype):
            return engine
    return None


def _on_card(x: Array, engine: Engine, what: str) -> Any:
    refuse_if_tracked(x, what)
    if (observer := current().observer) is not None:
        observer.abandon("an array's memory was handed to other code")
    return engine.view(storage_behind(x).buffer(engine), geometry_of(x))


@attach(Array)
def __dlpack_device__(self: Array) -> tuple[int, int]:
    engine = _card_of(self)
    return (_DL_CPU, 0) if engine is None else (_DL_CUDA, engine.device.number)


@attach(Array)
def __dlpack__(self: Array, /, **options: Any) -> Any:
    engine, copy = _card_of(self), options.get("copy")
    if engine is not None and copy is False:
        raise BufferError("An array on a GPU is exported as a copy, which copy=False forbids.")
    if engine is None or tuple(options.get("dl_device") or ()) == (_DL_CPU, 0):
        refuse_if_tracked(self, "Export through DLPack")
        return (self.asnumpy() if copy or engine else handed_out(self, "Export through DLPack")).__dlpack__(**options)
    # Later writes to a card's memory could not be seen, so the consumer gets a copy made on that card.
    with engine.card():
        copied = _on_card(self, engine, "Export through DLPack").copy(order="K")
        return copied.__dlpack__(**{name: value for name, value in options.items() if name != "copy"})


def _cuda_array_interface(self: Array) -> dict[str, Any]:
    engine, storage = _card_of(self), storage_behind(self)
    if engine is None:
        raise AttributeError("An array on the host has no __cuda_array_interface__.")
    with engine.card():
        interface = _on_card(self, engine, "Export to another CUDA library").__cuda_array_interface__
    # The consumer may write at once, and holds a bare pointer for as long as it holds the array.
    tape.protect(storage)
    buffer = storage.buffer(engine)
    storage.written_on(engine, buffer)
    _lent.setdefault(storage, {})[id(buffer)] = buffer
    return interface | {"data": (interface["data"][0], not is_writable(self))}


attach(Array, name="__cuda_array_interface__")(property(_cuda_array_interface))


def _array_interface(self: Array) -> dict[str, Any]:
    """Describe the memory, read-only, to Python code that names this attribute, as Pillow does.

    NumPy must not find it, or it would pass over `__array__`, which ties its view to the storage.
    """
    caller = sys._getframe(1)
    code, position = caller.f_code.co_code, caller.f_lasti
    while position > 0 and code[position] == _CACHE:
        position -= 2
    if code[position] != _LOAD_ATTR:
        raise AttributeError("__array_interface__")
    data = self.__array__()
    # Without strides, a reader would go on to the buffer protocol, which a class in Python 3.11 cannot have.
    return data.__array_interface__ | {"strides": data.strides}


attach(Array, name="__array_interface__")(property(_array_interface))


@attach(Array)
def __buffer__(self: Array, flags: int, /) -> memoryview:
    """Lend the memory read-only, as `numpy.asarray` does. Python asks from 3.12 on.

    NumPy asks too, ahead of `__array__`, and goes on to that after any error. So an error here changes nothing else.
    """
    if tape.is_tracked(self):
        raise TrackedValueError(
            f"Reading the buffer of a tracked array would drop its gradient ({user_line()}).\n"
            "Use minipy.numpy's functions, or call .asnumpy() first if no gradient is wanted."
        )
    if self.dtype.kind not in "biufcSU" or self.dtype.metadata or asked_by_sparse_operator():
        raise BufferError(f"This array of dtype {self.dtype} has no buffer. Call numpy.asarray on it first.")
    if flags & _WRITABLE:
        raise BufferError("The buffer of a minipy array is read-only. Its attribute `data` can be written to.")
    return self.__array__().data


@attach(Array)
def __release_buffer__(self: Array, view: memoryview, /) -> None:
    """There is nothing to do. But with this method, `numpy.frombuffer` holds on to the buffer, and so to the memory."""


def _kind_for_pandas(self: Array) -> str:
    """Pass pandas' test for a mask, which knows only NumPy's class and those that give it this tag.

    Otherwise `iloc[mask]` takes True and False for positions. Anywhere else the tag would promise too much.
    """
    callers = itertools.islice(traceback.walk_stack(sys._getframe(1)), 3)
    if self.dtype == bool and any(frame.f_code.co_name == "is_bool_indexer" for frame, _ in callers):
        return "extension"
    raise AttributeError("_typ")


attach(Array, name="_typ")(property(_kind_for_pandas))


def _from_card(x: object, number: int) -> Any:
    """Return a copy of another library's CUDA array, made without leaving its card."""
    engine: Any = cupy_engine(Device("gpu", number))
    with engine.card():
        lent = engine.xp.from_dlpack(x)
        native = lent.copy(order="C")
        # The copy is only queued. Once `lent` is dropped, the lender may write that memory or give it to another array.
        engine.wait()
    root = numpy.empty(native.shape, native.dtype)
    storage = Storage(root)
    storage.written_on(engine, engine.pack(native, layout.axis_order(root.strides)))
    return over(root, storage)


@direct(numpy.from_dlpack)
def _from_dlpack(original: Function, x: Any, /, **options: Any) -> Any:
    if type(x) is not Array and (observer := current().observer) is not None:
        observer.abandon("an array was imported through DLPack")
    kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (_DL_CPU, 0)
    if type(x) is not Array and (kind not in (_DL_CUDA, _DL_CUDA_MANAGED) or options.get("device") is not None):
        return borrow(original(x, **options))
    original(numpy.zeros(1), **options)  # which checks the options
    if type(x) is Array:
        return x.copy(order="K") if options.get("copy") else x.view()
    if options.get("copy") is False:
        raise BufferError("An array on a GPU is imported as a copy, which copy=False forbids.")
    return _from_card(x, number)


@attach(Stored, HostScalar)
def __array_namespace__(self: Value, /, *, api_version: str | None = None) -> Any:
    if api_version is not None:
        if not hasattr(numpy.ndarray, "__array_namespace__"):
            raise ValueError(f"Version {api_version} of the array API needs NumPy 2.")
        numpy.zeros(1).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return sys.modules["minipy.numpy"]


def to_device(self: Stored, device: Literal["cpu"], /, *, stream: int | None = None) -> Any:
    """Return the value itself for NumPy's only device, `"cpu"`. Contexts choose where calls run."""
    numpy.zeros(1).to_device(device, stream=stream)
    return self


if hasattr(numpy.ndarray, "to_device"):
    attach(Stored)(to_device)
    attach(Stored, name="device")("cpu")
