"""Other libraries' arrays as NumPy's or CuPy's, over the same memory."""

import ctypes
from typing import Any

import numpy

from minipy.engines import cupy_engine
from minipy.engines.base import Device

_HOST, _CUDA = (1, 3), (2, 13)  # DLPack's device types: plain and pinned; plain and managed
_FLAGS_OFFSET, _READ_ONLY_OR_COPIED = 24, 3  # in a DLManagedTensorVersioned

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Writable:
    """Presents a NumPy array's memory as writable, and keeps it alive."""

    def __init__(self, array: numpy.ndarray) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def _allows_writes(x: Any) -> bool:
    """Ask the lender itself, since older NumPys take every DLPack array for read-only and CuPy none."""
    try:
        capsule = x.__dlpack__(max_version=(1, 0))
        flags = ctypes.c_uint64.from_address(_capsule_pointer(capsule, b"dltensor_versioned") + _FLAGS_OFFSET)
    except (TypeError, ValueError):  # before version 1, DLPack cannot say
        return type(x).__module__.partition(".")[0] == "torch"
    return not flags.value & _READ_ONLY_OR_COPIED


def borrowed(x: Any, what: str, written: bool) -> tuple[Any, Any]:
    """Return a raw array over the memory of `x`, and the engine of its card or None. `what` names it in errors."""
    if isinstance(x, numpy.ndarray) and not isinstance(x, numpy.ma.MaskedArray):
        return x.view(numpy.ndarray), None
    if isinstance(x, numpy.ndarray) or not hasattr(x, "__dlpack_device__"):
        raise TypeError(f"{what} must be a minipy, NumPy, CuPy or DLPack array, not {type(x).__name__}.")
    kind, number = x.__dlpack_device__()
    if kind not in _HOST + _CUDA:
        raise ValueError(f"{what} is on a device of DLPack's type {int(kind)}. Kernels run on the CPU and on CUDA.")
    engine: Any = cupy_engine(Device("gpu", number)) if kind in _CUDA else None
    if engine is None:
        raw = numpy.from_dlpack(x)
    elif isinstance(x, engine.xp.ndarray):
        return x, engine
    else:
        with engine.card():
            raw = engine.xp.from_dlpack(x)
    if written and (engine is not None or not raw.flags.writeable):
        if not _allows_writes(x):
            raise ValueError(f"{what} is written, but this array is read-only.")
        raw = numpy.asarray(_Writable(raw)) if engine is None else raw
    return raw, engine
