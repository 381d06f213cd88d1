"""CuPy as an engine: the route to cards that MXNet's builds do not reach."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy

from minipy.basics import layout
from minipy.engines.base import Call, Device, HostOperand, PlainNumber
from minipy.engines.cupy.driver import CudaDriver
from minipy.engines.strided import StridedEngine
from minipy.errors import EngineError, Unsupported

if TYPE_CHECKING:
    from cupy import cuda
    from cupy import ndarray as CardArray

__all__: list[str] = []

# Each is one kernel where the generic formula takes five.
_FUSED = {
    "chain": "z = (x == T(0) || y == T(0)) ? T(0) : T(x * y)",
    "chain_over": "z = (x == T(0) || isinf(y)) ? T(0) : T(x / y)",
    "step": "z = x == y ? T(0.5) : T(x < y ? 0 : 1)",
    "reaches": "z = T(x == y || x != x ? 1 : 0)",
}

# The dtypes, by NumPy's codes, in which CuPy's kernel would silently differ from NumPy's.
_DIFFERENT = {
    "fmod": ("lLqQ", "CuPy takes the remainder of integers in float64"),
    "reciprocal": ("?bBhHiIlLqQ", "CuPy's integer reciprocal of zero differs"),
    "nextafter": ("ef", "CuPy flushes subnormal numbers to zero"),
    "logaddexp2": ("efd", "CuPy loses the smaller term"),
    **dict.fromkeys(("expm1", "log1p", "float_power"), ("FD", "CuPy's complex version is less accurate")),
    **dict.fromkeys(
        ("sign", "maximum", "minimum", "fmax", "fmin", "max", "min"),
        ("FD", "CuPy treats complex inf and NaN otherwise"),
    ),
}


def decline_differences(name: str, operands: Sequence[HostOperand]) -> None:
    """Raise `Unsupported` for a call that CuPy would answer, but not as NumPy does."""
    if name in _DIFFERENT:
        codes, reason = _DIFFERENT[name]
        if numpy.result_type(*operands).char in codes:
            raise Unsupported(reason)
    elif name in ("left_shift", "right_shift"):
        count: Any = operands[1]
        bits = 8 * numpy.result_type(*operands).itemsize
        if isinstance(count, numpy.ndarray) or not 0 <= count < bits:
            raise Unsupported("a shift beyond the integer's width is undefined on a card")


def has_ufunc(name: str) -> bool:
    """Tell whether CuPy's arrays answer a ufunc of NumPy's or SciPy's. They look it up by name, in these two places."""
    import cupy
    import cupyx.scipy.special

    return hasattr(cupy, name) or hasattr(cupyx.scipy.special, name)


def scipy_function(module: ModuleType, name: str) -> Callable[..., Any]:
    """Return CuPy's version of a function in one of SciPy's modules, or raise `Unsupported`."""
    try:
        return getattr(importlib.import_module(f"cupyx.{module.__name__}"), name)
    except (ImportError, AttributeError):
        raise Unsupported(f"CuPy has no {module.__name__}.{name}") from None


def import_cupy(device: Device) -> ModuleType:
    """Return the `cupy` module if it can use `device`, or raise `EngineError`."""
    try:
        import cupy
    except ImportError as error:
        reason = next((line for line in str(error).splitlines() if line.strip("= ")), "no reason given")
        raise EngineError(
            f"CuPy cannot be imported ({reason}). Install the minipy extra that "
            "matches your driver, with pip install '.[cuda12]' or '.[cuda13]' in its folder."
        ) from error
    try:
        cards = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        raise EngineError(
            f"CuPy finds no CUDA card ({error}). Install NVIDIA's driver, or use the context cpu()."
        ) from error
    if device.number >= cards:
        raise EngineError(f"CuPy finds {cards} CUDA cards, numbered from 0. Use one of those, or cpu().")
    return cupy


class CuPyEngine(StridedEngine):
    """CuPy on one card. Work is queued on the thread's current stream, and not awaited."""

    name = "CuPy"

    def __init__(self, device: Device) -> None:
        super().__init__(device, import_cupy(device))
        import cupyx

        self.errstate = cupyx.errstate
        self._driver: CudaDriver | None = None
        self._generic = dict(self.special)
        self._kernels = {
            name: self.xp.ElementwiseKernel("T x, T y", "T z", body, f"minipy_{name}") for name, body in _FUSED.items()
        }
        self.special |= dict.fromkeys(_FUSED, self._fused) | {"solve_triangular": self._solve_triangular}

    def card(self) -> cuda.Device:
        """Return a context manager that makes this card the thread's current one."""
        return self.xp.cuda.Device(self.device.number)

    def cuda_driver(self) -> CudaDriver:
        """Return what compiled code needs of this card."""
        self._driver = self._driver or CudaDriver(self.xp, self.card)
        return self._driver

    def has(self, function: Callable[..., Any]) -> bool:
        # A try is costly: NumPy's error prints the operands, which downloads them.
        return not isinstance(function, numpy.ufunc) or has_ufunc(function.__name__)

    def check(self, name: str, operands: Sequence[HostOperand], params: dict[str, Any]) -> None:
        super().check(name, operands, params)
        decline_differences(name, operands)

    def upload(self, host: numpy.ndarray) -> CardArray:
        self.require(host.dtype)
        with self.card():
            native = self.xp.empty(host.shape, host.dtype)
            native.set(numpy.asarray(host, order="C"))
            # On a stream of the user's own the copy is only queued, and `host` may be written next.
            stream = self.xp.cuda.get_current_stream()
            if stream.ptr:
                stream.synchronize()
        return native

    def download(self, native: CardArray, host: numpy.ndarray) -> None:
        with self.card():
            native.reshape(host.shape).get(out=host)

    def view(self, buffer: CardArray, where: layout.Geometry) -> CardArray:
        offset, shape, strides, dtype = where
        if (offset, shape, strides, dtype) == (0, buffer.shape, buffer.strides, buffer.dtype):
            return buffer
        self.require(dtype)
        if any(n % dtype.itemsize for n in (offset, *strides)):
            raise Unsupported("the view is not aligned")
        with self.card():
            if 0 in shape:
                return self.xp.empty(shape, dtype)
            return self.xp.ndarray(shape, dtype, buffer.data + offset, strides)

    def pack(self, native: CardArray, order: layout.Shape) -> CardArray:
        if native.flags.c_contiguous and order == tuple(range(native.ndim)):
            return native
        with self.card():
            return super().pack(native, order)

    def run(self, call: Call) -> CardArray:
        if type(call.numpy_function) is numpy.ufunc or call.name in _FUSED:
            with self.card():
                return super().run(call)
        # Left alone, CuPy returns NaN for a singular or an indefinite matrix.
        with self.card(), self.errstate(linalg="raise"):
            return super().run(call)

    def write(self, target: CardArray, call: Call) -> None:
        with self.card():
            super().write(target, call)

    def wait(self) -> None:
        with self.card():
            self.xp.cuda.get_current_stream().synchronize()

    def same_memory(self, a: CardArray, b: CardArray) -> bool:
        return a.data.mem is b.data.mem

    def scatter_add(self, target: CardArray, index: tuple[CardArray, ...], value: CardArray | PlainNumber) -> None:
        if target.dtype.kind == "c":
            self.xp.add.at(target.real, index, value.real)
            self.xp.add.at(target.imag, index, value.imag)
        elif target.dtype.char in "fdiIlLqQ":
            self.xp.add.at(target, index, value)
        else:
            raise Unsupported(f"CuPy has no atomic addition in {target.dtype}")

    def _fused(self, call: Call, *operands: CardArray | PlainNumber) -> CardArray:
        dtype = call.dtypes[0]
        if dtype.char not in "fd":
            return self._generic[call.name](call, *operands)
        cast = [x.astype(dtype, copy=False) if isinstance(x, self.xp.ndarray) else dtype.type(x) for x in operands]
        return self._kernels[call.name](*cast)

    def _sum(self, call: Call, x: CardArray, **params: Any) -> CardArray:
        axes = params["axis"]
        leading = axes is not None and 0 < len(axes) < x.ndim and sorted(axes) == list(range(len(axes)))
        if leading and x.size >= 2**14 and x.flags.c_contiguous and x.dtype.char in "fd" and params["dtype"] is None:
            # CuPy's own sum over leading axes is twenty times slower than this product.
            rows, kept = math.prod(x.shape[: len(axes)]), x.shape[len(axes) :]
            total = self.xp.ones(rows, x.dtype) @ x.reshape(rows, -1)
            return total.reshape((1,) * len(axes) * params["keepdims"] + kept)
        return x.sum(**params)

    def _solve_triangular(self, call: Call, a: CardArray, b: CardArray, lower: bool) -> CardArray:
        if a.ndim > 2 or b.ndim > 2 or not b.size:
            return call.numpy_function(a, b, lower=lower)
        if not a.diagonal().all():
            raise Unsupported("the matrix is singular")
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(a.astype(call.dtypes[0], copy=False), b.astype(call.dtypes[0], copy=False), lower=lower)


def describe_cards() -> list[str]:
    """Return CuPy's version and a line for each card, or raise `EngineError`."""
    cupy = import_cupy(Device("gpu", 0))
    runtime = cupy.cuda.runtime
    lines = [f"{cupy.__version__}, CUDA {runtime.runtimeGetVersion() // 1000}"]
    for number in range(runtime.getDeviceCount()):
        card = runtime.getDeviceProperties(number)
        capability, memory = f"{card['major']}.{card['minor']}", card["totalGlobalMem"] / 2**30
        lines.append(f"gpu({number}): {card['name'].decode()}, capability {capability}, {memory:.0f} GiB")
    return lines
