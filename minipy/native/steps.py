"""A step of hand-written C++ on the pool of threads. It runs the same way alone and inside a compiled call."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy

from minipy.basics import layout
from minipy.native import runtime, toolchain

_ALIGNMENT = 64
_Table = ctypes.c_int64 * 2

ABSENT = (-1, 0)
"""The slot and offset of an operand that is None."""


class NativeStep(NamedTuple):
    """Functions of `steps.h`'s form, each run for all its chunks before the next, that fill one new array.

    Each gets the operands and the result, all in C order, then the workspace, and then `numbers`.
    """

    stages: tuple[tuple[int, int], ...]  # the address of a function, and its count of chunks
    numbers: tuple[int, ...]
    workspace: int = 0  # unset bytes, which start on a cache line

    def words(self, places: Sequence[int]) -> list[int]:
        """Return the launches as `minipy_run` reads them. `places` has a slot and an offset for each array."""
        arguments = (1 + len(places) + len(self.numbers), len(places) // 2, *places, *self.numbers)
        return [word for stage in self.stages for word in (*stage, *arguments)]

    def run(self, operands: Sequence[numpy.ndarray | None], out: numpy.ndarray) -> numpy.ndarray:
        """Fill `out`, and return it."""
        arrays = [x if x is None or (x.flags.c_contiguous and x.flags.aligned) else x.copy() for x in operands]
        workspace = numpy.empty(self.workspace + _ALIGNMENT, numpy.uint8)
        # The table has the flag of failure and a zero, from which an offset is an address.
        places = [word for x in (*arrays, out) for word in (ABSENT if x is None else (1, layout.address(x)))]
        words = self.words([*places, 1, -(-layout.address(workspace) // _ALIGNMENT) * _ALIGNMENT])
        pool, threads = _pool()
        if pool.minipy_run(struct.pack(f"{3 + len(words)}q", len(self.stages), 0, threads, *words), _Table()):
            raise MemoryError("There is no memory for an operator's working arrays.")
        return out


@functools.cache
def _pool() -> tuple[ctypes.CDLL, int]:
    return runtime.with_runtime()[0], runtime.thread_limit()


def library(text: str) -> ctypes.CDLL | None:
    """Return the functions of some steps, or None if they cannot be built. Like BLAS, they may fuse a multiply-add."""
    header = resources.files(__package__).joinpath("steps.h").read_text()
    try:
        _pool()
        return toolchain.libraries([header + text], [*runtime.flags(), "-ffp-contract=fast"])[0]
    except toolchain.BuildError:
        return None
