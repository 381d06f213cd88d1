"""Running a routine for each example of a batch. It lets go of the GIL, so Python's threads fill the cores."""

import contextvars
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy

from minipy.array.types import Function
from minipy.native import runtime

_WORTH_THREADS = 2e-4  # seconds for one example; a shorter run is mostly Python


def across_cores(compute: Function, operands: Sequence[Any], batched: Sequence[bool]) -> tuple[numpy.ndarray, ...]:
    """Return the results of `compute` for each example, stacked. A `batched` operand may be None, for zeros."""
    pairs = [(x, is_batch and x is not None) for x, is_batch in zip(operands, batched, strict=True)]
    count = next(len(x) for x, is_batch in pairs if is_batch)
    of = lambda example: compute(*(x[example] if is_batch else x for x, is_batch in pairs))
    began = time.perf_counter()
    first = of(0)
    threads = min(runtime.thread_limit(), count - 1) if time.perf_counter() - began > _WORTH_THREADS else 1
    results = tuple(numpy.empty((count, *x.shape), x.dtype) for x in first)
    examples, stop = iter(range(count)), threading.Event()

    def work() -> None:
        try:
            for example in examples:
                if stop.is_set():
                    break
                for result, x in zip(results, of(example) if example else first, strict=True):
                    result[example] = x
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        others = [pool.submit(contextvars.copy_context().run, work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()
    return results
