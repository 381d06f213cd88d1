"""Calls on large NumPy arrays, on all cores.

Callers make one cheap test against `FROM` first. Each function here may decline, and NumPy then runs the call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

__all__: list[str] = []

FROM = 1 << 14
"""No call is large unless the sizes of its operands multiply to this."""

work = 0
"""Elements that large calls have gone through. A tape tells by it whether its backward pass is large."""

WAYS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For a function, one that takes it and its arguments, and gives its result or None."""


def call(function: Callable[..., Any], *operands: object, **params: object) -> Any:
    """Return what `function` gives for these raw operands, or None if the caller must call it."""
    way = WAYS.get(function)
    return None if way is None else way(function, *operands, **params)


def update(ufunc: numpy.ufunc, target: numpy.ndarray, other: object) -> bool:
    """Do `ufunc(target, other, out=target)`, or return False if the caller must."""
    return call(ufunc, target, other, out=target) is not None


def write(target: numpy.ndarray, value: object, index: Sequence[numpy.ndarray] = (), accumulate: bool = False) -> bool:
    """Do `target[index] = value`, or with `accumulate` add it there; or return False if the caller must."""
    if len(index):
        return accumulate and call(numpy.ufunc.at, numpy.add, target, tuple(index), value) is not None
    return update(numpy.add, target, value) if accumulate else call(numpy.copyto, target, value) is not None
