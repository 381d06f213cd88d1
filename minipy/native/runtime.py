"""What native code needs on the CPU: the compiler's options, the pool of threads, and NumPy's BLAS."""

import ctypes
import functools
import os
import platform
import sys
import threading
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

from minipy.basics.extension.sources import wanted
from minipy.basics.locking import holding
from minipy.native import shipped, toolchain

numpy_core: Any = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
_lock = threading.RLock()
_pool: ctypes.CDLL | None = None


def thread_limit() -> int:
    """Return how many threads compiled code may use. A limit set on BLAS at run time lowers it further."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if chosen := _first_count("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        return min(chosen, cores)
    if ranks := _first_count("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"):
        return max(min((os.cpu_count() or 1) // ranks, cores), 1)  # MPI's ranks on this machine share its cores
    return cores


def _first_count(*variables: str) -> int:
    """Return the number in the first of these variables that holds one, or 0."""
    texts = (os.environ.get(name, "").partition(",")[0].strip() for name in variables)
    return next((int(text) for text in texts if text.isdecimal() and int(text)), 0)


class Blas(NamedTuple):
    """Addresses in the BLAS that NumPy itself is linked to. The last two are 0 unless it is OpenBLAS."""

    sgemm: int
    dgemm: int
    wide: int
    get_threads: int
    set_threads: int


@functools.cache
def blas() -> Blas | None:
    """Find NumPy's BLAS."""
    library = ctypes.CDLL(numpy_core.__file__)

    def address(name: str) -> int:
        return function_address(getattr(library, name, None))

    for prefix, suffix in (("scipy_", "64_"), ("", "64_"), ("scipy_", ""), ("", "")):
        sgemm, dgemm, *threads = (
            address(prefix + name + suffix)
            for name in ("cblas_sgemm", "cblas_dgemm", "openblas_get_num_threads", "openblas_set_num_threads")
        )
        if sgemm and dgemm:
            return Blas(sgemm, dgemm, bool(suffix), *threads)
    return None


def flags() -> list[str]:
    """Return the compiler's options for generated code."""
    # No fast-math and no fused multiply-add: NaN, inf and each rounding of plain arithmetic are NumPy's.
    options = ["-std=c++17", "-O2", "-fopenmp-simd", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
    options += ["-fwrapv", "-fno-strict-aliasing", "-fno-builtin", "-fno-exceptions", "-pthread", "-w"]
    if platform.machine() in ("x86_64", "AMD64"):
        options += ["-march=native", "-mprefer-vector-width=512"]
    if vector_library() is not None and toolchain.is_clang_with("-fveclib=libmvec"):
        options.append("-fveclib=libmvec")
    # In a `simd` loop clang 14 gathers neighbouring stores into one, even past a load of the same element.
    if toolchain.is_clang_with("-fopenmp-simd"):
        options += ["-mllvm", "-enable-interleaved-mem-accesses=false"]
    return options


def _start(runtime: ctypes.CDLL) -> None:
    runtime.minipy_run.argtypes, runtime.minipy_run.restype = (ctypes.c_void_p,) * 2, ctypes.c_int64
    runtime.minipy_start(*map(ctypes.c_int64, blas() or Blas(0, 0, 0, 0, 0)))


def installed() -> ctypes.CDLL | None:
    """Return the library that the install built, with the runtime in it, if it may be used."""
    return None if wanted() is False else shipped.load(getattr(numpy_core, "__cpu_features__", {}))


def with_runtime(sources: Sequence[str] = ()) -> list[Any]:
    """Return the process's one runtime library, started, and then `sources` built beside it."""
    if _pool is None and (library := installed()):
        adopt(library)
    if _pool is not None:
        return [_pool, *toolchain.libraries(sources, flags())]
    text = resources.files(__package__).joinpath("runtime.cpp").read_text()
    pool, *libraries = toolchain.libraries([text, *sources], flags())
    return [adopt(pool), *libraries]


@holding(_lock)
def adopt(library: ctypes.CDLL) -> ctypes.CDLL:
    """Return the process's one runtime, which is `library` if it has none yet."""
    global _pool
    if _pool is None:
        _start(library)
        _pool = library
    return _pool


def function_address(function: Any) -> int:
    """Return where a function of a loaded library starts."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def vector_library() -> ctypes.CDLL | None:
    """Return glibc's library of vector maths, where there is one.

    Kernels find its functions when they are loaded, and are not linked to it: a compiler may bring an older
    C library than the system's, as conda's does, which lacks it.
    """
    try:
        return ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL) if platform.machine() == "x86_64" else None
    except OSError:
        return None
