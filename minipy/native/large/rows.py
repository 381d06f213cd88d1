"""Picking many rows by an array of indices, and adding to them."""

from typing import Any

import numpy

from minipy.native.large import float_errors, plans
from minipy.native.large.library import DECLINED, Launch, Library, inner_loop
from minipy.native.large.plans import Plan, is_plain, known

__all__: list[str] = []

_FEWEST_BYTES = 1 << 17
_BYTES_PER_CHUNK = 1 << 16
_INDICES_PER_CHUNK = 1 << 15
_NARROWEST_ADDED = 2  # elements of a row; NumPy has a fast path of its own for single ones


def take(library: Library, function: object, x: numpy.ndarray, *index: numpy.ndarray) -> Any:
    """Return `x[index]`, or None."""
    plan = _plan_for(library, x, index, None)
    if not plan:
        return None
    out = library.empty(plan.shape, plan.dtype)
    return None if library.run(plan.words, x, index[0], out, None) == DECLINED else out


def add_at(library: Library, function: object, x: numpy.ndarray, index: tuple[Any, ...], value: Any) -> Any:
    """Do `numpy.add.at(x, index, value)` and return `x`, or return None."""
    if type(value) is not numpy.ndarray or not (plan := _plan_for(library, x, index, value)):
        return None
    if not x.flags.writeable or numpy.may_share_memory(x, value) or numpy.may_share_memory(x, index[0]):
        return None
    raised = library.run(plan.words, x, index[0], value, None)
    if raised > 0:
        float_errors.report(raised, "add")
    return None if raised == DECLINED else x


def _plan_for(library: Library, x: numpy.ndarray, index: tuple[Any, ...], value: numpy.ndarray | None) -> Any:
    if len(index) != 1 or type(x) is not numpy.ndarray or type(picks := index[0]) is not numpy.ndarray:
        return None
    if not (x.ndim and x.size and picks.ndim) or (size := picks.size * (x.size // len(x))) * x.itemsize < _FEWEST_BYTES:
        return None
    key = ("rows", *[(each.shape, each.strides, each.dtype) for each in (x, picks, value) if each is not None])
    plan = known.get(key, True)
    return plans.learn(key, size, _plan, library, x, picks, value) if plan is True else plan


def _plan(library: Library, x: numpy.ndarray, picks: numpy.ndarray, value: numpy.ndarray | None) -> Plan | None:
    if not (is_plain(x.dtype) and x.flags.c_contiguous and picks.flags.c_contiguous and picks.dtype == numpy.int64):
        return None
    shape, row_bytes = picks.shape + x.shape[1:], x.nbytes // len(x)
    rows = [len(x), row_bytes, picks.size, x.itemsize]
    chunks, each = plans.share(picks.size, _INDICES_PER_CHUNK)
    check = Launch("check_index", chunks, [0, 0, 0, *rows, each, chunks])
    if value is None:
        if 1 in shape:  # NumPy gives such an axis a stride of its own choice
            return None
        chunks, each = plans.share(picks.size, _BYTES_PER_CHUNK // row_bytes)
        work = Launch("take", chunks, [0, 0, 0, *rows, each, chunks])
    else:
        loop = inner_loop(numpy.add, x.dtype, x.dtype)
        fits = (value.shape, value.dtype) == (shape, x.dtype) and value.flags.c_contiguous
        if loop is None or not fits or row_bytes < _NARROWEST_ADDED * x.itemsize:
            return None
        work = Launch("add_at", library.threads, [*loop.words, *rows, 0, library.threads])
    return Plan(library.words([x.dtype, picks.dtype, x.dtype], check, work), shape, x.dtype)
