"""Launching a user's kernel through CuPy, in order with the work of the library that owns its arrays."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy

if TYPE_CHECKING:
    from cupy import cuda

    from minipy.engines.cupy.driver import CudaDriver

__all__: list[str] = []

THREADS = 256
_SLOT_WORDS = 4
_WAVES = 4  # without barriers, more blocks than fit at once even out uneven iterations


class Launcher:
    """Queues a kernel `(workspace, words...)` on the current stream. It is made and called with its card current.

    A `cooperative` kernel has barriers across its grid, so it gets no more blocks than can run at once.
    """

    def __init__(self, driver: CudaDriver, function: cuda.Function, cooperative: bool) -> None:
        self.driver, self.function, self.cooperative = driver, function, cooperative
        each = driver.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, THREADS, 0)
        self.blocks = max(each, 1) * driver.card().attributes["MultiProcessorCount"] * (1 if cooperative else _WAVES)

    def __call__(self, words: bytes) -> None:
        address = 0
        if self.cooperative:
            # CuPy's pool gives this memory to later work on the same stream only, so it may be dropped at once.
            workspace = self.driver.cupy.zeros((self.blocks + 1) * _SLOT_WORDS, numpy.uint64)
            address = self.driver.address(workspace)
        arguments = (numpy.uint64(address), *numpy.frombuffer(words, numpy.uint64))
        self.function((self.blocks,), (THREADS,), arguments, enable_cooperative_groups=self.cooperative)


def hand_back(cupy: ModuleType, lenders: Sequence[Any]) -> None:
    """Make the libraries that lent these arrays through DLPack wait for the current stream.

    DLPack orders their earlier work before ours, and has no way to order their later work after it.
    """
    stream, torch = cupy.cuda.get_current_stream(), sys.modules.get("torch")
    if torch is None or not all(isinstance(x, torch.Tensor) for x in lenders):
        stream.synchronize()
    elif (theirs := torch.cuda.current_stream(lenders[0].device).cuda_stream) != stream.ptr:
        event = stream.record()
        cupy.cuda.runtime.streamWaitEvent(theirs, event.ptr)
