"""Planning where each intermediate array lies in one block, which every call reuses."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

ALIGNMENT = 64


class Sized(Protocol):
    """Anything that needs a block of memory."""

    @property
    def nbytes(self) -> int: ...


Block = TypeVar("Block", bound=Sized)


def aligned(nbytes: int) -> int:
    """Return a size rounded up to whole cache lines."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class _Heap:
    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []
        self._by_start: dict[int, int] = {}
        self._by_end: dict[int, int] = {}

    def _remove(self, start: int) -> int:
        size = self._by_start.pop(start)
        del self._by_end[start + size]
        del self._by_size[bisect.bisect_left(self._by_size, (size, start))]
        return size

    def take(self, size: int) -> int:
        """Return the start of the smallest free gap that fits, growing the block if none does."""
        position = bisect.bisect_left(self._by_size, (size, 0))
        if position < len(self._by_size):
            start = self._by_size[position][1]
            self.free(start + size, self._remove(start) - size)
            return start
        start = self._by_end.get(self.size, self.size)
        if start < self.size:
            self._remove(start)
        self.size = start + size
        return start

    def free(self, start: int, size: int) -> None:
        if not size:
            return
        if start + size in self._by_start:
            size += self._remove(start + size)
        if start in self._by_end:
            start = self._by_end[start]
            size += self._remove(start)
        self._by_start[start], self._by_end[start + size] = size, start
        bisect.insort(self._by_size, (size, start))


def plan(
    steps: Sequence[Iterable[Block]], overwrites: Mapping[int, Iterable[tuple[Block, Block]]] | None = None
) -> tuple[dict[Block, int], int]:
    """Given the memory that each step touches, return the offset of each and the size of the block.

    `overwrites` has, for some steps, pairs of an operand and a result that may lie in the same place.
    """
    last = {memory: position for position, step in enumerate(steps) for memory in step}
    dying = defaultdict(list)
    for memory, position in last.items():
        dying[position].append(memory)
    heap = _Heap()
    offsets: dict[Block, int] = {}
    for position, step in enumerate(steps):
        for old, new in overwrites.get(position, ()) if overwrites else ():
            if old in offsets and old in dying[position] and new in last and new not in offsets:
                offsets[new] = offsets[old]
                dying[position].remove(old)
        for memory in step:
            if memory not in offsets:
                offsets[memory] = heap.take(aligned(memory.nbytes))
        for memory in dying[position]:
            heap.free(offsets[memory], aligned(memory.nbytes))
    return offsets, heap.size
