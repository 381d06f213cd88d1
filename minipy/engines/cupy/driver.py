"""What compiled code needs of a card, through CuPy: NVRTC, launches, cuBLAS and CUDA graphs."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from cupy import cuda
    from cupy import ndarray as CardArray

from minipy.basics.locking import holding

__all__: list[str] = []

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for cuBLAS on its largest cards


class KernelRun(NamedTuple):
    """A launch of a kernel `(i64* table, const i64* arguments)`. The last two are device addresses."""

    function: cuda.Function
    blocks: int
    threads: int
    table: int
    arguments: int


class Matrices(NamedTuple):
    """An operand of `Gemm`. The distances count elements."""

    address: int
    transposed: bool
    leading: int
    stride: int


class Gemm(NamedTuple):
    """`c = a @ b + beta * c` for `count` column-major matrices, as BLAS states it."""

    is_double: bool
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    c: Matrices
    beta: float
    count: int  # type: ignore[assignment]


class CompileError(RuntimeError):
    """NVRTC rejected a source. The text is its log."""


def compile_cuda(source: str, options: Sequence[str], architecture: int) -> bytes:
    """Return machine code for a compute capability such as 90; or PTX, if the card is newer than NVRTC.

    It needs no card. CuPy's own route is not used, since that flushes denormal numbers to zero.
    """
    from cupy_backends.cuda.libs import nvrtc

    known = nvrtc.getSupportedArchs()
    exact = architecture in known
    usable = max((a for a in known if a <= architecture), default=architecture)
    program = nvrtc.createProgram(source, "minipy.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*options, f"-arch={'sm' if exact else 'compute'}_{usable}"])
        return nvrtc.getCUBIN(program) if exact else nvrtc.getPTX(program)
    except nvrtc.NVRTCError as error:
        raise CompileError(nvrtc.getProgramLog(program) or str(error)) from None
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def _cublas_library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _call_cublas(name: str, *arguments: object) -> None:
    status = getattr(_cublas_library(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with status {status}.")


class _Cublas:
    """A handle that works on one capturing stream, which CuPy's own refuses, and the workspace of all its graphs."""

    def __init__(self, cupy: ModuleType, capturing: cuda.Stream) -> None:
        self._cupy = cupy
        self._workspace = cupy.empty((_WORKSPACE_BYTES,), numpy.uint8)
        self._workspace_free = cupy.cuda.Event(disable_timing=True)
        # The pool's memory may still be in use by work that is queued on this stream.
        self._workspace_free.record(cupy.cuda.get_current_stream())
        self.handle = ctypes.c_void_p()
        _call_cublas("cublasCreate_v2", ctypes.byref(self.handle))
        _call_cublas("cublasSetStream_v2", self.handle, ctypes.c_void_p(capturing.ptr))  # first: it resets a workspace
        address = ctypes.c_void_p(self._workspace.data.ptr)
        _call_cublas("cublasSetWorkspace_v2", self.handle, address, ctypes.c_size_t(_WORKSPACE_BYTES))

    @holding(threading.RLock())
    def launch(self, graph: cuda.Graph) -> None:
        """Queue a graph on the current stream, behind the last one that used the workspace on any stream."""
        stream = self._cupy.cuda.get_current_stream()
        stream.wait_event(self._workspace_free)
        try:
            graph.launch(stream)
        finally:
            self._workspace_free.record(stream)


class CudaDriver:
    """One card. Its methods, and the graphs it returns, are called with that card current."""

    def __init__(self, cupy: ModuleType, card: Callable[[], cuda.Device]) -> None:
        from cupy_backends.cuda.libs import nvrtc

        self.cupy, self.card = cupy, card
        self.architecture = int(card().compute_capability)
        self.identity = f"NVRTC {nvrtc.getVersion()} for {self.architecture}"
        self._products: _Cublas | None = None
        self._stream: cuda.Stream = None

    def compile(self, source: str, options: Sequence[str]) -> bytes:
        """Return an image for `load`."""
        return compile_cuda(source, options, self.architecture)

    def load(self, image: bytes) -> Callable[[str], cuda.Function]:
        """Return a function that finds a kernel of the image by name."""
        module = self.cupy.cuda.Module()
        module.load(image)
        return module.get_function

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> CardArray:
        """Return an unset device array."""
        return self.cupy.empty(shape, dtype)

    def free_bytes(self) -> int:
        """Return how much more can be allocated, counting what CuPy's pool holds unused."""
        return self.cupy.cuda.runtime.memGetInfo()[0] + self.cupy.get_default_memory_pool().free_bytes()

    def address(self, native: CardArray) -> int:
        """Return where a device array starts."""
        return native.data.ptr

    def send(self, native: CardArray, host: numpy.ndarray) -> None:
        """Copy to the card in stream order. `host` is pageable, so it has been read when this returns."""
        stream = self.cupy.cuda.get_current_stream()
        native.data.copy_from_host_async(host.ctypes.data, host.nbytes, stream)

    def follow(self, earlier: cuda.Stream | None) -> cuda.Stream:
        """Return the current stream, once work that was queued on the stream `earlier` cannot overlap with it."""
        stream = self.cupy.cuda.get_current_stream()
        if earlier is not None and earlier.ptr != stream.ptr:
            self.cupy.cuda.runtime.deviceSynchronize()
        return stream

    def graph(self, steps: Sequence[KernelRun | Gemm]) -> Callable[[], None]:
        """Return a function that queues all the steps as one CUDA graph. One thread calls this at a time."""
        self._stream = self._stream or self.cupy.cuda.Stream(non_blocking=True)
        products = self._cublas() if any(type(step) is Gemm for step in steps) else None
        self._stream.begin_capture()
        try:
            for step in steps:
                if isinstance(step, Gemm):
                    self._gemm(step)
                else:
                    arguments = (numpy.uint64(step.table), numpy.uint64(step.arguments))
                    step.function((step.blocks,), (step.threads,), arguments, stream=self._stream)
        finally:
            graph = self._stream.end_capture()
        return graph.launch if products is None else functools.partial(products.launch, graph)

    def _cublas(self) -> _Cublas:
        self._products = self._products or _Cublas(self.cupy, self._stream)
        return self._products

    def _gemm(self, step: Gemm) -> None:
        number = ctypes.c_double if step.is_double else ctypes.c_float
        a, b, c = (
            (ctypes.c_void_p(x.address), ctypes.c_int(x.leading), ctypes.c_longlong(x.stride))
            for x in (step.a, step.b, step.c)
        )
        _call_cublas(
            f"cublas{'D' if step.is_double else 'S'}gemmStridedBatched",
            self._cublas().handle,
            *map(ctypes.c_int, (step.a.transposed, step.b.transposed, step.m, step.n, step.k)),
            ctypes.byref(number(1)),
            *a,
            *b,
            ctypes.byref(number(step.beta)),
            *c,
            ctypes.c_int(step.count),
        )
