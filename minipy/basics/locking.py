"""Holding a lock in a way that Ctrl-C cannot leave it held."""

import functools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

__all__: list[str] = []

P = ParamSpec("P")
R = TypeVar("R")


def holding(lock: "threading.RLock") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that runs a function with `lock` held.

    `with lock:` will not do: Python 3.14 delivers signals after it has taken the lock and before the block begins.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def locked(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                lock.acquire()
                return function(*args, **kwargs)
            finally:
                try:  # noqa: SIM105  # `suppress` would give a signal a place to strike before the release
                    lock.release()
                except RuntimeError:  # the wait for it was interrupted
                    pass

        return locked

    return decorate
