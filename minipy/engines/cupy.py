"""CuPy as an engine: the route to cards that MXNet's builds do not reach."""

import math
from typing import Any

import numpy

from minipy import layout
from minipy.engines.base import Call, Device
from minipy.engines.strided import StridedEngine
from minipy.errors import EngineError, Unsupported

__all__: list[str] = []

# Each is one kernel where the generic formula takes five.
_FUSED = {
    "chain": "z = (x == T(0) || y == T(0)) ? T(0) : T(x * y)",
    "chain_over": "z = (x == T(0) || isinf(y)) ? T(0) : T(x / y)",
    "step": "z = x == y ? T(0.5) : T(x < y ? 0 : 1)",
    "reaches": "z = T(x == y || x != x ? 1 : 0)",
}


def import_cupy(device: Device) -> Any:
    """Return the `cupy` module if it can use `device`, or raise `EngineError`."""
    try:
        import cupy
    except ImportError as error:
        raise EngineError(
            f"CuPy cannot be imported ({str(error).strip().splitlines()[0]}). Install the minipy extra that "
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
        self._generic = dict(self.special)
        self._kernels = {
            name: self.xp.ElementwiseKernel("T x, T y", "T z", body, f"minipy_{name}") for name, body in _FUSED.items()
        }
        self.special |= dict.fromkeys(_FUSED, self._fused)

    def card(self) -> Any:
        """Return a context manager that makes this card the thread's current one."""
        return self.xp.cuda.Device(self.device.number)

    def upload(self, host: numpy.ndarray) -> Any:
        with self.card():
            native = self.xp.empty(host.shape, host.dtype)
            native.set(numpy.asarray(host, order="C"))
            # On a stream of the user's own the copy is only queued, and `host` may be written next.
            stream = self.xp.cuda.get_current_stream()
            if stream.ptr:
                stream.synchronize()
        return native

    def download(self, native: Any, host: numpy.ndarray) -> None:
        with self.card():
            host[...] = native.get().reshape(host.shape)

    def view(self, buffer: Any, where: layout.Geometry) -> Any:
        offset, shape, strides, dtype = where
        if (offset, shape, strides, dtype) == (0, buffer.shape, buffer.strides, buffer.dtype):
            return buffer
        if any(n % dtype.itemsize for n in (offset, *strides)):
            raise Unsupported("the view is not aligned")
        with self.card():
            if 0 in shape:
                return self.xp.empty(shape, dtype)
            # CuPy's constructor takes no negative strides, so such axes are built forwards and reversed.
            low, _ = layout.extent(offset, shape, strides, dtype.itemsize)
            view = self.xp.ndarray(shape, dtype, buffer.data + low, tuple(map(abs, strides)))
            if low != offset:
                view = view[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in strides)]
        return view

    def pack(self, native: Any, order: layout.Shape) -> Any:
        with self.card():
            return super().pack(native, order)

    def run(self, call: Call) -> Any:
        # Left alone, CuPy returns NaN for a singular or an indefinite matrix.
        with self.card(), self.errstate(linalg="raise"):
            return super().run(call)

    def write(self, target: Any, call: Call) -> None:
        with self.card():
            super().write(target, call)

    def wait(self) -> None:
        with self.card():
            self.xp.cuda.get_current_stream().synchronize()

    def same_memory(self, a: Any, b: Any) -> bool:
        return a.data.mem is b.data.mem

    def scatter_add(self, target: Any, index: tuple[Any, ...], value: Any) -> None:
        if target.dtype.kind == "c":
            self.xp.add.at(target.real, index, value.real)
            self.xp.add.at(target.imag, index, value.imag)
        elif target.dtype.char in "fdiILQ":
            self.xp.add.at(target, index, value)
        else:
            raise Unsupported(f"CuPy has no atomic addition in {target.dtype}")

    def _fused(self, call: Call, *operands: Any) -> Any:
        dtype = call.dtypes[0]
        if dtype.char not in "fd":
            return self._generic[call.name](call, *operands)
        cast = [x.astype(dtype, copy=False) if isinstance(x, self.xp.ndarray) else dtype.type(x) for x in operands]
        return self._kernels[call.name](*cast)

    def _sum(self, call: Call, x: Any, **params: Any) -> Any:
        axes = params["axis"]
        leading = axes is not None and 0 < len(axes) < x.ndim and sorted(axes) == list(range(len(axes)))
        if leading and x.size >= 2**14 and x.flags.c_contiguous and x.dtype.char in "fd" and not params["dtype"]:
            # CuPy's own sum over leading axes is twenty times slower than this product.
            rows, kept = math.prod(x.shape[: len(axes)]), x.shape[len(axes) :]
            total = self.xp.ones(rows, x.dtype) @ x.reshape(rows, -1)
            return total.reshape((1,) * len(axes) * params["keepdims"] + kept)
        return x.sum(**params)
