"""A small profiler for chosen functions and blocks.

    from minipy.utils.minprof import minprof

    @minprof
    def step(): ...

    with minprof("epoch"):
        step()
    minprof.print_stats()

It reads the wall clock. A GPU works in the background, so end a timed block with `result.wait_to_read()`.
"""

import contextlib
import dataclasses
import functools
import inspect
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

__all__ = ["Profiler", "Stats", "minprof"]

Place = tuple[str, int, str]


@dataclasses.dataclass
class Stats:
    """`timings` maps `(file, line, name)` to `(1, start, end)` for each finished call, in seconds."""

    timings: dict[Place, list[tuple[int, float, float]]]


class Profiler:
    """A decorator for functions, and, called with a label or with nothing, a context manager for blocks."""

    def __init__(self) -> None:
        self._timings: dict[Place, list[tuple[int, float, float]]] = {}

    def __call__(self, target: Callable[..., Any] | str | None = None) -> Any:
        caller = sys._getframe(1)
        file, line = caller.f_code.co_filename, caller.f_lineno
        if target is None or isinstance(target, str):
            return self._timing((file, line, target or f"<block in {caller.f_code.co_name}>"))
        if not callable(target):
            raise TypeError(f"minprof takes a function or a label, not {type(target).__name__}.")
        code = getattr(inspect.unwrap(target), "__code__", None)
        if code is not None:
            file, line = code.co_filename, code.co_firstlineno
        place = file, line, getattr(target, "__name__", type(target).__name__)

        @functools.wraps(target)
        def timed(*args: object, **kwargs: object) -> object:
            with self._timing(place):
                return target(*args, **kwargs)

        return timed

    @contextlib.contextmanager
    def _timing(self, place: Place) -> Iterator["Profiler"]:
        start = time.perf_counter()
        try:
            yield self
        finally:
            self._timings.setdefault(place, []).append((1, start, time.perf_counter()))

    def get_stats(self) -> Stats:
        """Return a copy of what has been measured."""
        return Stats({place: list(calls) for place, calls in self._timings.copy().items()})

    def print_stats(self, stream: TextIO | None = None) -> None:
        """Print a line for each function and block, the slowest first. A time includes the calls made within it."""
        timings = self.get_stats().timings
        totals = {place: 1000 * sum(end - start for _, start, end in calls) for place, calls in timings.items()}
        print(f"{'calls':>8} {'total ms':>12} {'mean ms':>12}  file:line name", file=stream)
        for place, total in sorted(totals.items(), key=lambda item: -item[1]):
            (file, line, name), calls = place, len(timings[place])
            print(f"{calls:8} {total:12.3f} {total / calls:12.3f}  {os.path.basename(file)}:{line} {name}", file=stream)

    def dump_stats(self, filename: str | os.PathLike[str]) -> None:
        """Write the result of `get_stats` as a pickle."""
        with open(filename, "wb") as file:
            pickle.dump(self.get_stats(), file)


minprof = Profiler()
