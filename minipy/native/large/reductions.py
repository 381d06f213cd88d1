"""Large sums, running sums and extremes. Each total takes its terms in NumPy's order, so it rounds as NumPy's does."""

import math
from typing import Any

import numpy

from minipy.basics import layout
from minipy.native.large import float_errors, plans
from minipy.native.large.library import DECLINED, Launch, Library, inner_loop
from minipy.native.large.plans import Plan, code, is_plain, known

__all__: list[str] = []

UFUNCS = (numpy.add, numpy.maximum, numpy.minimum)

_BLOCK = 8192  # elements that NumPy's buffers hold
_SUMS_IN_BLOCKS = numpy.lib.NumpyVersion(numpy.__version__) < "2.3.0"  # even where nothing is cast
_PER_CHUNK = 1 << 14
_FEWEST_ELEMENTS = 1 << 15
_SHORT_RUN = 8  # fewer terms than this are added one by one
_FEWEST_COLUMNS = 128


def reduce(
    library: Library,
    function: object,
    ufunc: numpy.ufunc,
    x: object = None,
    /,
    axis: Any = 0,
    *rest: object,
    dtype: Any = None,
    keepdims: Any = False,
    **others: object,
) -> Any:
    """Return `ufunc.reduce(x, axis, dtype, keepdims=keepdims)`, or None."""
    if type(x) is not numpy.ndarray or x.size < _FEWEST_ELEMENTS or rest or others or type(keepdims) is not bool:
        return None
    if not (axis is None or type(axis) is int or (type(axis) is tuple and {*map(type, axis)} == {int})):
        return None
    if not (dtype is None or isinstance(dtype, (type, numpy.dtype))):
        return None
    key = (ufunc, "reduce", x.shape, x.strides, x.dtype, axis, dtype is None or numpy.dtype(dtype), keepdims)
    plan: Any = known.get(key, True)
    if plan is True:
        plan = plans.learn(key, x.size, _plan, library, ufunc, x, axis, dtype, keepdims)
    if not plan:
        return None
    out = library.empty(plan.shape, plan.dtype, plan.strides)
    raised = library.run(plan.words, x, out, numpy.empty(plan.parts, plan.dtype) if plan.parts else None, None)
    if raised == DECLINED:
        return None
    if raised and plan.name:
        float_errors.report(raised, plan.name)
    return out if plan.shape else out[()]


def _plan(
    library: Library,
    ufunc: Any,
    x: numpy.ndarray,
    axis: int | tuple[int, ...] | None,
    dtype: numpy.dtype | None,
    keepdims: bool,
) -> Plan | None:
    if ufunc not in UFUNCS or not is_plain(x.dtype) or not layout.is_dense(x.shape, x.strides, x.itemsize):
        return None
    if dtype is not None and not is_plain(numpy.dtype(dtype)):
        return None
    model = numpy.asarray(ufunc.reduce(plans.corner(x), axis, dtype, keepdims=keepdims))
    gone = range(x.ndim) if axis is None else [a % x.ndim for a in (axis if isinstance(axis, tuple) else (axis,))]
    shape = tuple(1 if a in gone else n for a, n in enumerate(x.shape) if keepdims or a not in gone)
    strides, dtype = plans.strides_like(model, shape), model.dtype
    # In the order of memory, the axes must be kept ones, reduced ones and kept ones.
    sizes, stage = [1, 1, 1], 0
    for a in layout.axis_order(x.strides):
        if x.shape[a] > 1:
            if a in gone and stage == 2:
                return None
            stage = 1 if a in gone else 2 if stage else 0
            sizes[stage] *= x.shape[a]
    outer, n, width = sizes
    loop, adds = inner_loop(ufunc, dtype, dtype), ufunc is numpy.add
    cast = 0 if x.dtype == dtype else library.find(f"cast {code(x.dtype)}{code(dtype)}")
    if n == 1 or loop is None or dtype.char in "eFD" or set(loop.dtypes) != {dtype}:
        return None
    if x.dtype != dtype and not (cast and adds):
        return None
    in_blocks = bool(cast) or (_SUMS_IN_BLOCKS and adds)
    if in_blocks and width == 1 and outer > 1 and n > _BLOCK and dtype.kind == "f":
        return None  # where its blocks begin differs between NumPy's versions
    own = 0
    if adds and width > 1:
        own = library.find(f"add_rows {code(x.dtype)}{code(dtype)}")
    elif adds and n < _SHORT_RUN and not cast:
        own = library.find(f"add_runs {code(dtype)}")
    head = [*loop.words, cast, own, x.itemsize, dtype.itemsize, adds, outer, n, width, _BLOCK if in_blocks else x.size]
    name = "reduce" if adds else ""
    if outer == width == 1:
        parts = -(-n // _BLOCK) if in_blocks else min(1 << (n // _PER_CHUNK).bit_length() - 1, plans.MOST_CHUNKS)
        chunks, each = plans.share(parts, 1)
        arguments = [*head, each, 1, parts, 0 if in_blocks else parts.bit_length() - 1]
        launches = Launch("reduce_part", chunks, arguments), Launch("join_parts", 1, arguments)
        return Plan(library.words([x.dtype, dtype, dtype], *launches), shape, dtype, strides, name, parts=parts)
    chunks, division = _divide(library, outer, n, width)
    launch = Launch("reduce", chunks, [*head, *division, 0])
    return Plan(library.words([x.dtype, dtype], launch), shape, dtype, strides, name)


def _divide(library: Library, outer: int, n: int, width: int) -> tuple[int, tuple[int, int, int]]:
    """Return a count of chunks; and each one's share of `outer`, its columns, and the count of strips of columns."""
    chunks, each = plans.share(outer, math.ceil(_PER_CHUNK / (n * width)))
    # Narrow strips are slow to read, so there are no more of them than threads need.
    least = max(_FEWEST_COLUMNS, _PER_CHUNK // n, width * chunks // (2 * library.threads))
    parts, columns = plans.share(width, least, 16) if width > 1 else (1, 1)
    return chunks * parts, (each, columns, parts)


def cumsum(
    library: Library, function: object, x: Any = None, /, axis: Any = None, dtype: Any = None, *rest: Any, **others: Any
) -> Any:
    """Return `x.cumsum(axis, dtype)`, or None."""
    if type(x) is not numpy.ndarray or x.size < _FEWEST_ELEMENTS or rest or others or type(axis) is not int:
        return None
    if not (dtype is None or isinstance(dtype, numpy.dtype)):
        return None
    key = ("cumsum", x.shape, x.strides, x.dtype, axis, x.dtype if dtype is None else dtype)
    plan: Any = known.get(key, True)
    if not (plan := plans.learn(key, x.size, _scan_plan, library, x, axis, dtype) if plan is True else plan):
        return None
    out = library.empty(plan.shape, plan.dtype, plan.strides)
    raised = library.run(plan.words, x, out, None, None)
    if raised > 0:
        float_errors.report(raised, "accumulate")
    return None if raised == DECLINED else out


def _scan_plan(library: Library, x: numpy.ndarray, axis: int, dtype: numpy.dtype | None) -> Plan | None:
    if not is_plain(x.dtype) or not (dtype is None or is_plain(dtype)):
        return None
    model = plans.corner(x).cumsum(axis, dtype)
    strides, scan = plans.strides_like(model, x.shape), library.find(f"scan {x.dtype.char}{model.dtype.char}")
    order = layout.axis_order(strides)
    position = order.index(axis % x.ndim)
    before, after = (plans.merged(x.shape, axes, [x.strides]) for axes in (order[:position], order[position + 1 :]))
    if not scan or len(before) > 1 or len(after) > 1 or (after and after[0][1] != [x.itemsize]):
        return None
    (outer, (outer_step,)), width = before[0] if before else (1, [0]), after[0][0] if after else 1
    chunks, division = _divide(library, outer, x.shape[axis], width)
    sizes = [outer, x.shape[axis], width, outer_step, x.strides[axis], x.itemsize, model.itemsize]
    words = library.words([x.dtype, model.dtype], Launch("scan", chunks, [scan, *sizes, *division]))
    return Plan(words, x.shape, model.dtype, strides)
