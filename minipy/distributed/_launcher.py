"""What an MPI launcher's variables say about this process.

A rank's subprocesses inherit the variables. If one of them took itself for the rank, MPI would abort it.
"""

import os
import stat
import sys

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_PLACE = (*_SIZES, "PMI_RANK", "PMI_FD", "PMI_PORT", "PMIX_RANK", "PMIX_NAMESPACE")
_CLAIM = "_MINIPY_RANK"  # the process that is the rank, its connection, and its place in the job


def started_several() -> bool:
    """Tell whether a launcher says that there is more than one rank."""
    return any(os.environ.get(name, "1") != "1" for name in _SIZES)


def launched() -> bool:
    """Tell whether a launcher started this process or an ancestor, in what may be a job of several ranks."""
    return started_several() or "PMIX_RANK" in os.environ


def _connection() -> str:
    """Identify the socket that MPICH's launcher hands to a rank. The result is empty if this process has none."""
    try:
        descriptor = int(os.environ["PMI_FD"])
        status = os.fstat(descriptor)
        # The number may be in use again, but what Python opens is not inheritable.
        return str(status.st_ino) if stat.S_ISSOCK(status.st_mode) and os.get_inheritable(descriptor) else ""
    except (KeyError, ValueError, OverflowError, OSError):
        return ""


def _place() -> str:
    return ",".join(os.environ.get(name, "") for name in _PLACE)


def is_cut_off() -> bool:
    """Tell whether the connection to the launcher was closed on the way to this process."""
    return launched() and "PMI_FD" in os.environ and not _connection()


def started_by_a_rank() -> bool:
    """Tell whether an ancestor is the rank that the variables describe. One that a new launcher starts is not such."""
    process, _, rest = os.environ.get(_CLAIM, "").partition(" ")
    connection, _, place = rest.partition(" ")
    return place == _place() and process != str(os.getpid()) and _connection() in ("", connection)


def claim_rank() -> bool:
    """Tell whether this process is a rank; and if so, let its subprocesses know that they are not."""
    if not launched() or started_by_a_rank() or (is_cut_off() and "mpi4py.MPI" not in sys.modules):
        return False
    os.environ[_CLAIM] = f"{os.getpid()} {_connection()} {_place()}"
    return True
