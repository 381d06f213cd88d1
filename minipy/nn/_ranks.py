"""The processes that train one model together. A process that trains alone never touches MPI."""

import contextlib
from contextlib import AbstractContextManager
from typing import Any

import numpy

from minipy import distributed
from minipy.nn._packing import pack, unpack


class Ranks:
    """This process's part in a job; if `wanted` is false, that of a process on its own."""

    def __init__(self, wanted: bool) -> None:
        self.are_several = bool(wanted) and distributed.size() > 1
        self.is_leader = not wanted or distributed.rank() == 0

    def placed(self) -> AbstractContextManager[object]:
        """Return a context manager under which this rank uses its own card."""
        return distributed.local_context() if self.are_several else contextlib.nullcontext()

    def agree(self, answer: bool) -> bool:
        """Return rank 0's answer, since all ranks must take the same path."""
        return bool(distributed.broadcast(bool(answer))) if self.are_several else answer

    def share(self, *dicts: dict[str, Any]) -> None:
        """Give each dict rank 0's values."""
        for values in dicts if self.are_several else ():
            values.update(from_rank_zero(dict(values)))


def from_rank_zero(values: Any) -> Any:
    """Return rank 0's nested values. Unlike `distributed.broadcast`, this takes strings and integers of any size."""
    contents, arrays = pack(values)
    room = numpy.zeros(distributed.broadcast(len(contents)), numpy.uint8)
    contents, arrays = distributed.broadcast((contents if distributed.rank() == 0 else room, arrays))
    return unpack(contents.asnumpy(), {name: x.asnumpy() for name, x in arrays.items()})
