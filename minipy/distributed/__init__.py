"""Data parallelism over MPI. Without a launcher there is one rank, and MPI is not needed.

>>> gradients = distributed.mean(grad(loss)(params, distributed.shard(x), distributed.shard(y)))
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy

import minipy.numpy as np
from minipy.array.types import AnyArray, ArrayLike, Operand
from minipy.array.values import Value
from minipy.autodiff.tape import is_tracked
from minipy.basics import tree
from minipy.context import Context, current_context, gpu
from minipy.dispatch import scope
from minipy.distributed._job import Job, current_job
from minipy.errors import TrackedValueError

__all__ = ["broadcast", "local_context", "mean", "rank", "shard", "size"]

_Rows = TypeVar("_Rows", bound=AnyArray | Sequence[object])


def rank() -> int:
    """Return this process's number, from 0."""
    job = current_job()
    return job.rank if job else 0


def size() -> int:
    """Return the number of processes."""
    job = current_job()
    return job.size if job else 1


def local_context() -> Context:
    """Return the context in force; but on a GPU with several ranks, this rank's own card, or its turn at one."""
    context, job = current_context(), current_job()
    if job is None or context.device_type != "gpu":
        return context
    from minipy.engines.cupy.nccl import card_count

    return gpu(job.local_rank % card_count())


def shard(array: _Rows) -> _Rows:
    """Return this rank's rows, as a slice. If they do not divide evenly, the first ranks get one more."""
    rows, spare = divmod(len(array), size())
    start = rank() * rows + min(rank(), spare)
    return cast(_Rows, array[start : start + rows + (rank() < spare)])


def broadcast(values: Any, root: int = 0) -> Any:
    """Return a copy of rank `root`'s nested arrays and numbers. Every rank passes the same shapes and dtypes."""
    if not 0 <= operator.index(root) < size():
        raise ValueError(f"root must be a rank from 0 to {size() - 1}, not {root}.")

    def exchange(job: Job | None, arrays: Sequence[AnyArray]) -> list[AnyArray]:
        hosts = [numpy.asarray(x, order="C").reshape(-1).view(numpy.uint8) for x in arrays]
        packed = numpy.concatenate(hosts)
        if job:
            job.send_to_all(packed, root)
        pieces = _cut(packed, [piece.size for piece in hosts])
        return [np.array(piece.view(x.dtype)) for piece, x in zip(pieces, arrays, strict=True)]

    return _collectively(f"broadcast from {root}", values, exchange)


def mean(values: Any, weight: float = 1.0) -> Any:
    """Return the mean over the ranks of nested arrays and numbers, in one message for each dtype.

    With uneven shards, pass this rank's count of rows as `weight`. Values of weight 0 are ignored, even NaN.
    """
    weight = float(weight)
    if not 0 <= weight < math.inf:
        raise ValueError(f"weight must be a finite number of at least 0, not {weight}.")

    def exchange(job: Job | None, arrays: Sequence[AnyArray]) -> list[AnyArray]:
        total, ring = job.meet(weight) if job else (weight, None)
        if not total:
            raise ValueError("Every rank has weight 0, so there is no mean.")
        results = list(arrays)
        dtypes = [x.dtype if x.dtype.kind in "fc" else numpy.dtype(float) for x in arrays]
        for dtype in dict.fromkeys(dtypes):
            chosen = [k for k, other in enumerate(dtypes) if other == dtype]
            packed = np.concatenate([arrays[k].ravel() for k in chosen], dtype=np.promote_types(dtype, "f"))
            if weight:
                packed *= weight / total
            else:
                packed[...] = 0
            packed = (job.summed(packed, ring) if job else packed).astype(dtype, copy=False)
            for k, piece in zip(chosen, _cut(packed, [arrays[k].size for k in chosen]), strict=True):
                results[k] = piece
        return results

    return _collectively("mean", values, exchange)


def _cut(packed: AnyArray, sizes: Sequence[int]) -> list[AnyArray]:
    return [packed[a:b] for a, b in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _as_array(x: ArrayLike) -> AnyArray:
    if is_tracked(x):
        raise TrackedValueError("No gradient flows between ranks. Call minipy.distributed on the results of grad.")
    array = np.asarray(x)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"Only arrays and numbers can pass between ranks, not a {type(x).__name__} of {array.dtype}.")
    return array


def _collectively(name: str, values: object, exchange: Callable[..., list[AnyArray]]) -> Any:
    """Return `values` with its leaves exchanged, once all ranks are known to have the same kind of tree."""
    job, observer = current_job(), scope.current().observer
    if job and observer is not None:
        # A failed guard would repeat the call on one rank alone.
        observer.abandon("it calls minipy.distributed; compile the parts before and after that call")
    leaves = [x for x in tree.leaves(values) if x is not None]
    arrays = [_as_array(x) for x in leaves]
    if job:
        kinds = iter([(x.shape, str(x.dtype)) for x in arrays])
        job.agree(f"{name} of {tree.map_leaves(lambda x: x if x is None else next(kinds), values)!r}")
    supply = zip(arrays, exchange(job, arrays) if arrays else (), strict=True)

    def restored(leaf: Operand | None) -> Operand | None:
        if leaf is None:
            return None
        array, flat = next(supply)
        if isinstance(leaf, np.ndarray) or array.ndim:
            return flat.reshape(array.shape)
        is_python = not isinstance(leaf, (Value, numpy.generic))
        return flat[0].item() if is_python else flat[0]

    return tree.map_leaves(restored, values)
