"""Sums across cards by NCCL, through CuPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from minipy.engines.base import Device
from minipy.engines.cupy.engine import import_cupy

if TYPE_CHECKING:
    from cupy import ndarray as CardArray

__all__: list[str] = []


def card_count() -> int:
    """Return how many cards CuPy sees, or raise `EngineError`."""
    return import_cupy(Device("gpu", 0)).cuda.runtime.getDeviceCount()


def card_identity(number: int) -> str | None:
    """Return what tells a card from the others of its machine, or None if NCCL is not installed."""
    cupy = import_cupy(Device("gpu", number))
    try:
        from cupy.cuda import nccl
    except ImportError:
        return None
    return cupy.cuda.Device(number).pci_bus_id if nccl.available else None


class Ring:
    """The cards of all ranks. Every rank makes one at the same time; `share` gives each of them rank 0's value."""

    def __init__(self, number: int, rank: int, size: int, share: Callable[[Any], Any]) -> None:
        from cupy.cuda import nccl

        self._cupy = import_cupy(Device("gpu", number))
        self._nccl, self._number = nccl, number
        with self._cupy.cuda.Device(number):
            self._communicator = nccl.NcclCommunicator(size, share(nccl.get_unique_id() if not rank else None), rank)

    def sum_in_place(self, buffer: CardArray) -> None:
        """Replace a contiguous float32 or float64 CuPy array by its sum over the ranks, on the current stream."""
        kind = self._nccl.NCCL_FLOAT32 if buffer.dtype.itemsize == 4 else self._nccl.NCCL_FLOAT64
        with self._cupy.cuda.Device(self._number):
            stream, address = self._cupy.cuda.get_current_stream().ptr, buffer.data.ptr
            self._communicator.allReduce(address, address, buffer.size, kind, self._nccl.NCCL_SUM, stream)
