"""The native half of large calls: when it is built, and how its kernels and its allocator are reached."""

import contextlib
import contextvars
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple, TypeVar

import numpy

from minipy.basics.locking import holding
from minipy.errors import warn
from minipy.native import background, runtime, toolchain
from minipy.native.toolchain import BuildError

__all__: list[str] = []

Result = TypeVar("Result")

SWITCH = "MINIPY_LARGE"

DECLINED = -1
"""What a run gives, in place of the floating-point errors that it met, if it has done nothing."""

BUILD_AFTER = 1 << 23
"""Elements of large calls, some ten milliseconds' worth, after which a library that is missing starts to be built."""

_PATIENCE = 0.6  # seconds, about what the build takes. A program that has left no core to it for so long waits for it.
_DEFAULT_MEGABYTES = 256
_SET_HANDLER = 304  # its place in the table of NumPy's C API
_ndarray: Any = numpy.ndarray
_lock = threading.RLock()
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Launch(NamedTuple):
    """A kernel of kernels.cpp, to be called for each of so many chunks."""

    kernel: str
    chunks: int
    arguments: Sequence[int]


class Library:
    """The loaded code."""

    def __init__(self, pool: ctypes.CDLL, kernels: ctypes.CDLL) -> None:
        self._kernels, self.threads = kernels, runtime.thread_limit()
        kernels.minipy_find.restype = ctypes.c_void_p
        kernels.minipy_idle_bytes.restype = ctypes.c_size_t
        kernels.minipy_connect(pool.minipy_run, pool.minipy_product, ctypes.c_int64(object.__basicsize__))
        self.idle_bytes: Callable[[], int] = kernels.minipy_idle_bytes
        self.drain: Callable[[], object] = kernels.minipy_drain
        self.run = kernels.minipy_large
        """`run(words, a, b, c, d)` takes what `words` gave and four arrays or Nones, and lets go of the GIL."""
        self.run.argtypes, self.run.restype = (ctypes.c_char_p, *[ctypes.py_object] * 4), ctypes.c_int64
        self._use_allocator = _allocator(kernels)
        self._allocating = contextvars.Context()
        self._allocating.run(self._use_allocator)

    def find(self, name: str) -> int:
        """Return the address of one of the functions that `minipy_find` lists, or 0."""
        return self._kernels.minipy_find(name.encode()) or 0

    def words(self, dtypes: Sequence[numpy.dtype], *launches: Launch) -> bytes:
        """Return what `run` needs for launches on arrays of these dtypes."""
        products = any(launch.kernel == "matmul" for launch in launches)
        words = [len(dtypes), *[dtype.alignment - 1 for dtype in dtypes], len(launches), products, self.threads]
        for kernel, chunks, arguments in launches:
            words += (_address(self._kernels, kernel), chunks, len(arguments), *arguments)
        return numpy.array(words, numpy.int64).tobytes()

    def empty(self, shape: tuple[int, ...], dtype: numpy.dtype, strides: tuple[int, ...] | None = None) -> Any:
        """Return an array that owns its memory, which is that of a freed one if there is such."""
        return self._allocating.copy().run(_ndarray, shape, dtype, None, 0, strides)

    def reusing(self, function: Callable[..., Result], *args: object) -> Result:
        """Call `function`, with all the arrays that NumPy makes meanwhile allocated as by `empty`."""
        context = contextvars.copy_context()
        context.run(self._use_allocator)
        return context.run(function, *args)


@functools.cache
def _address(kernels: ctypes.CDLL, name: str) -> int:
    return runtime.function_address(kernels[f"minipy_{name}"])


def _kept_bytes() -> int:
    text = os.environ.get("MINIPY_REUSE_MB", "").strip()
    with contextlib.suppress(ValueError):
        if (megabytes := float(text or _DEFAULT_MEGABYTES)) >= 0:
            return int(min(megabytes, 2**40) * 2**20)
    warn(f"MINIPY_REUSE_MB={text!r} is not a number of megabytes, so {_DEFAULT_MEGABYTES} is used.", RuntimeWarning)
    return _DEFAULT_MEGABYTES << 20


def _allocator(kernels: ctypes.CDLL) -> Callable[[], object]:
    """Return what makes NumPy use the allocator of buffers.cpp in the current context."""
    pointer, anything = ctypes.c_void_p, ctypes.py_object
    kernels.minipy_handler.restype = kernels.minipy_handler_name.restype = pointer
    huge_pages = getattr(runtime.numpy_core, "_get_madvise_hugepage", bool)()
    handler = kernels.minipy_handler(ctypes.c_size_t(_kept_bytes()), ctypes.c_size_t(huge_pages))
    new_capsule = ctypes.PYFUNCTYPE(anything, pointer, pointer, pointer)(("PyCapsule_New", ctypes.pythonapi))
    table = ctypes.cast(_pointer_in(runtime.numpy_core._ARRAY_API, None), ctypes.POINTER(pointer))
    set_handler = ctypes.PYFUNCTYPE(anything, anything)(table[_SET_HANDLER])
    return functools.partial(set_handler, new_capsule(handler, kernels.minipy_handler_name(), None))


class _CallInfo(ctypes.Structure):
    _fields_ = (*[(name, ctypes.c_int64) for name in ("loop", "context", "extra")], ("needs_python", ctypes.c_bool))


class InnerLoop(NamedTuple):
    """One of NumPy's loops. `words` are those of `Inner` in kernels.cpp, and hold while `owner` lives."""

    dtypes: tuple[numpy.dtype, ...]
    words: tuple[int, int, int]
    owner: object = None


@functools.cache
def inner_loop(ufunc: Any, *dtypes: numpy.dtype) -> InnerLoop | None:
    """Return the loop that a ufunc of one result runs for operands of these dtypes, if any thread may call it."""
    try:
        resolved, capsule = ufunc._resolve_dtypes_and_context((*dtypes, None))
        ufunc._get_strided_loop(capsule)
        # The name changes with the layout, so a NumPy that has another is refused here.
        info = _CallInfo.from_address(_pointer_in(capsule, b"numpy_1.24_ufunc_call_info"))
    except (AttributeError, TypeError, ValueError):
        return None
    return None if info.needs_python else InnerLoop(resolved, (info.loop, info.context, info.extra), capsule)


def is_switched_off(variable: str) -> bool:
    """Tell whether a variable of the environment says no."""
    return os.environ.get(variable, "").strip().lower() in ("0", "no", "off", "false")


loaded: Library | None = None
is_refused = False
_began: float | None = None  # when the builds in the background did


def look(work: int) -> Library | None:
    """Return the library if it is worth what it now costs, to a program that has done so much `work`."""
    global _began
    if _began is not None and time.monotonic() - _began > _PATIENCE:
        return load()
    if loaded is None and not is_refused and (_began is None or not background.is_busy()):
        _load(functools.partial(background.without_waiting, start=work >= BUILD_AFTER))
        if work >= BUILD_AFTER and _began is None:
            _began = time.monotonic()
    return loaded


def load() -> Library | None:
    """Return the library, even if that takes a build; or None if there can be none."""
    if loaded is None and not is_refused:
        _load(lambda build: build())
    return loaded


def _build() -> list[ctypes.CDLL]:
    files = resources.files(__package__)
    source = "".join(files.joinpath(name).read_text() for name in ("buffers.cpp", "kernels.cpp"))
    # These loops are plain enough to run as fast with less optimisation, which takes a third less time.
    return toolchain.libraries([source], [*runtime.flags(), "-O1", "--param=vect-epilogues-nomask=0"])


@holding(_lock)
def _load(obtain: Callable[[Callable[[], list[Any]]], list[Any]]) -> None:
    global loaded, is_refused
    if loaded is not None:
        return
    if is_switched_off(SWITCH) or sys.maxsize < 2**32:
        is_refused = True
    elif both := runtime.installed():
        loaded = Library(runtime.adopt(both), both)
    else:
        libraries = []
        try:
            for build in (_build, runtime.with_runtime):
                with contextlib.suppress(background.Pending):  # so that both start at once
                    libraries += obtain(build)
        except (BuildError, OSError):
            is_refused = True  # NumPy does the same work, so this is worth no warning
        if len(libraries) == 2:
            loaded = Library(libraries[1], libraries[0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
