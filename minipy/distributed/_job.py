"""This process's place in an MPI job, kept so that one rank's failure cannot hang the others."""

import atexit
import contextlib
import functools
import hashlib
import os
import sys
import time
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy

from minipy.array.access import storage_behind
from minipy.array.values import Array, host
from minipy.dispatch import scope
from minipy.distributed import _launcher

if TYPE_CHECKING:
    from minipy.engines.cupy.nccl import Ring

_FINISHED = 0
_SECONDS_TO_FORWARD = 0.5  # a launcher that is told to abort drops the output that it has not passed on yet


class Job:
    """The ranks of a job of more than one."""

    def __init__(self, mpi: ModuleType) -> None:
        self._mpi, self._process = mpi, os.getpid()
        self._world = mpi.COMM_WORLD.Dup()  # so that the user's own messages cannot meet ours
        self.rank, self.size = self._world.rank, self._world.size
        self.local_rank = self._world.Split_type(mpi.COMM_TYPE_SHARED).rank
        self._rings: dict[tuple[object, ...], Ring] = {}
        atexit.register(self._leave)

    def _leave(self) -> None:
        """Meet the others once more, so that any which still waits for this rank learns that it has gone."""
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            while self._compare(_FINISHED) != (_FINISHED, _FINISHED):
                pass

    def _compare(self, code: int) -> tuple[int, int]:
        bounds = numpy.array([code, -code])
        self._world.Allreduce(self._mpi.IN_PLACE, bounds, self._mpi.MIN)
        return int(bounds[0]), -int(bounds[1])

    def agree(self, description: str) -> None:
        """Raise on every rank unless all are about to do the same thing. MPI itself would hang or mix data up."""
        if os.getpid() != self._process:
            raise RuntimeError(
                f"This process is a fork of rank {self.rank}, and cannot exchange values with the other ranks. "
                "Return the values to the rank, and call minipy.distributed there."
            )
        code = 1 + int.from_bytes(hashlib.blake2b(description.encode(), digest_size=7).digest())
        lowest, highest = self._compare(code)
        if lowest == _FINISHED:
            raise RuntimeError(f"Another rank has exited while rank {self.rank} waits for it in minipy.distributed.")
        if lowest != highest:
            raise ValueError(
                "The ranks disagree: each must make the same calls of minipy.distributed, in the same order, with "
                f"the same nesting, shapes and dtypes. Rank {self.rank} has {description[:300]}."
            )

    def send_to_all(self, data: numpy.ndarray, root: int) -> None:
        """Overwrite a contiguous array with that of rank `root`."""
        self._world.Bcast([data.view(numpy.uint8), self._mpi.BYTE], root)

    def meet(self, weight: float) -> tuple[float, "Ring | None"]:
        """Return the ranks' total weight, and NCCL's ring if each has a card of its own under CuPy.

        A rank may change engine at any time, so all choose the route together, for each mean anew.
        """
        engine = scope.current().engine
        number = engine.device.number if engine is not None and engine.name == "CuPy" else None
        card = None if number is None else _card(self._mpi.Get_processor_name(), number)
        weights, cards = zip(*self._world.allgather((weight, card)), strict=True)
        if number is None or not all(cards) or len(set(cards)) < self.size:
            return sum(weights), None
        if cards not in self._rings:
            from minipy.engines.cupy.nccl import Ring

            self._rings[cards] = Ring(number, self.rank, self.size, self._world.bcast)
        return sum(weights), self._rings[cards]

    def summed(self, packed: Array, ring: "Ring | None") -> Array:
        """Replace a new one-dimensional minipy array by its sum over the ranks."""
        storage = storage_behind(packed)
        if ring is not None and packed.dtype.char in "fd":
            engine: Any = scope.current().engine
            buffer = storage.buffer(engine)
            ring.sum_in_place(buffer)
            storage.written_on(engine, buffer)
        else:
            storage.claim_for_host()
            self._world.Allreduce(self._mpi.IN_PLACE, host(packed))
        return packed


@functools.cache
def _card(machine: str, number: int) -> tuple[str, object] | None:
    """Return what tells a card from all others in the job, or None if NCCL cannot use it."""
    from minipy.engines.cupy.nccl import card_identity

    identity = card_identity(number)
    return (machine, identity) if identity else None


@functools.cache
def _join() -> Job | None:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"This process was started by an MPI launcher, but mpi4py cannot be used ({error}). Install minipy's "
            "'mpi' extra, with pip install '.[mpi]' in its folder."
        ) from error
    if MPI.COMM_WORLD.size == 1 and _launcher.started_several():
        raise RuntimeError(
            "This process was started as one of several ranks, but mpi4py sees only one. Use the mpiexec of the "
            f"MPI library that mpi4py loads, which is {MPI.get_vendor()[0]}."
        )
    return Job(MPI) if MPI.COMM_WORLD.size > 1 else None


def current_job() -> Job | None:
    """Return the job that this process is part of, or None if it runs alone. MPI is loaded only under a launcher."""
    if _join.cache_info().currsize:
        return _join()
    if _launcher.started_by_a_rank():
        return None
    if "mpi4py.MPI" in sys.modules:
        return _join()
    if _launcher.is_cut_off():
        warnings.warn(
            "This process runs alone: it has an MPI launcher's variables, but the program that started it closed the "
            "connection, PMI_FD. If it is meant to be a rank, keep that open, as with subprocess's close_fds=False.",
            RuntimeWarning,
            stacklevel=3,
        )
        return None
    return _join() if _launcher.launched() else None


def _end_job(report: Callable[..., object], process: int, *exception: object) -> None:
    """Show an uncaught exception, then have the launcher stop every rank."""
    try:
        report(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_SECONDS_TO_FORWARD)
    finally:
        # A rank that has not joined yet must do so now, or the others would wait for it to start.
        with contextlib.suppress(ImportError, RuntimeError):
            if os.getpid() == process and current_job():
                sys.modules["mpi4py.MPI"].COMM_WORLD.Abort(1)


if _launcher.claim_rank() or "mpi4py.MPI" in sys.modules:
    sys.excepthook = functools.partial(_end_job, sys.excepthook, os.getpid())
