"""The engines beside NumPy. Nothing outside this folder imports MXNet or CuPy."""

import functools

from minipy.engines.base import Device, Engine
from minipy.errors import EngineError

__all__: list[str] = []


@functools.cache
def mxnet_engine(device: Device) -> Engine:
    """Return MXNet on `device`, or raise `EngineError`."""
    from minipy.engines.mxnet.engine import MXNetEngine

    return MXNetEngine(device)


@functools.cache
def cupy_engine(device: Device) -> Engine:
    """Return CuPy on `device`, or raise `EngineError`."""
    from minipy.engines.cupy.engine import CuPyEngine

    return CuPyEngine(device)


@functools.cache
def gpu_engine(device: Device) -> Engine:
    """Return MXNet if its build runs on the card, else CuPy, or raise `EngineError`."""
    from minipy.engines.mxnet.importing import has_cuda_build

    mxnet_reason = "No CUDA build of MXNet is installed."
    if has_cuda_build():
        try:
            return mxnet_engine(device)
        except EngineError as error:
            mxnet_reason = str(error)
    try:
        return cupy_engine(device)
    except EngineError as error:
        raise EngineError(f"No engine runs on gpu({device.number}). {error} {mxnet_reason}") from None
