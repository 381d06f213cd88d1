"""What all kinds of large call share: a plan for each signature, and the merging of axes."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.basics.layout import Shape

__all__: list[str] = []

MOST_CHUNKS = 256
_MOST_PLANS = 4096
_PLANNED_AT_ONCE_FROM = 1 << 18  # elements; a smaller call takes less time than planning, so it must come twice


class Plan(NamedTuple):
    """How to run the calls of one signature."""

    words: bytes
    shape: Shape
    dtype: numpy.dtype
    strides: Shape | None = None
    name: str = ""  # in the messages of floating-point errors; with none, they are not reported
    dtypes: tuple[numpy.dtype, ...] = ()  # that a pointwise call's numbers are converted to
    parts: int = 0  # that a reduction to one number is split in


known: dict[Hashable, Plan | bool] = {}
"""The plan of each signature: False if NumPy must run it, and True if it has come once and is not planned yet."""


def learn(key: Hashable, size: int, make: Callable[..., Plan | None], *args: Any) -> Plan | None:
    """Return the plan for a signature that has none in `known`, if it is worth making and can be made."""
    if len(known) >= _MOST_PLANS:
        known.clear()
    if size < _PLANNED_AT_ONCE_FROM and key not in known:
        known[key] = True
        return None
    try:
        with numpy.errstate(all="ignore"):
            plan = make(*args)
    except (TypeError, ValueError, IndexError, OverflowError):
        plan = None  # NumPy raises its own error for the real call
    known[key] = plan or False
    return plan


def is_plain(dtype: numpy.dtype) -> bool:
    """Tell whether a dtype is a number of at most double precision, in this machine's byte order."""
    return dtype.char in "?bBhHiIlLqQefdFD" and dtype.isnative and dtype.metadata is None


def code(dtype: numpy.dtype) -> str:
    """Return what kernels.cpp calls a dtype."""
    return "q" if dtype == numpy.int64 else dtype.char


def corner(x: Any) -> Any:
    """Return an array cut to two elements along each axis, on which NumPy shows a result's dtype and layout."""
    return x[(slice(2),) * x.ndim] if type(x) is numpy.ndarray and x.ndim else x


def strides_like(model: numpy.ndarray, shape: Shape) -> Shape:
    """Return the strides of a result, given NumPy's for the corners of the operands."""
    inner = [(stride, n) for stride, n in zip(model.strides, shape, strict=True) if n > 1]
    return tuple(model.itemsize * math.prod(n for other, n in inner if other < stride) for stride in model.strides)


def merged(shape: Shape, order: Shape, strides: Sequence[Shape]) -> list[tuple[int, list[int]]]:
    """Return the length and each array's stride for the axes in `order`, with those that can be taken as one joined."""
    axes: list[tuple[int, list[int]]] = []
    for axis in order:
        n, steps = shape[axis], [each[axis] for each in strides]
        if axes and axes[-1][1] == [step * n for step in steps]:
            axes[-1] = axes[-1][0] * n, steps
        elif n > 1:
            axes.append((n, steps))
    return axes


def share(total: int, least: int, multiple: int = 1) -> tuple[int, int]:
    """Return into how many chunks `total` items go, and how many each has: about `least` or more."""
    count = min(1 << max(total // max(least, 1), 1).bit_length() - 1, MOST_CHUNKS)
    each = -(-total // (count * multiple)) * multiple
    return -(-total // each), each
