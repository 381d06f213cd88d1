"""Large matrix products, by NumPy's BLAS on minipy's pool."""

import math
from typing import Any

import numpy

from minipy.basics import layout
from minipy.native import runtime
from minipy.native.large import float_errors, plans
from minipy.native.large.library import DECLINED, Launch, Library
from minipy.native.large.plans import Plan, known

__all__: list[str] = []

_FIRST_SLOT = 2  # of the arrays, in `Call` of kernels.cpp
_FEWEST_TERMS = 1 << 18
_TERMS_PER_PART = 1 << 18


def matmul(library: Library, function: object, a: numpy.ndarray, b: numpy.ndarray) -> Any:
    """Return `a @ b`, or None."""
    if type(a) is not numpy.ndarray or type(b) is not numpy.ndarray:
        return None
    key = ("matmul", a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype)
    plan: Any = known.get(key, True)
    if plan is True:
        plan = plans.learn(key, 1 << 30, _plan, library, a, b)
    if not plan or (plan.shape[-1] == plan.shape[-2] and numpy.may_share_memory(a, b)):
        return None  # NumPy makes `x @ x.T` exactly symmetric, in half the time
    out = library.empty(plan.shape, plan.dtype)
    raised = library.run(plan.words, a, b, out, None)
    if raised > 0:
        float_errors.report(raised, "matmul")
    return None if raised == DECLINED else out


def _matrix(x: numpy.ndarray) -> tuple[bool, int] | None:
    """Return whether BLAS must take the last two axes as transposed, and their leading dimension."""
    for transposed in (False, True):
        (outer, inner), length = x.strides[-2:][:: 1 - 2 * transposed], x.shape[-1 - transposed]
        if inner == x.itemsize and not outer % inner and length <= outer // inner < 2**31:
            return transposed, outer // inner
    return None


def _plan(library: Library, a: numpy.ndarray, b: numpy.ndarray) -> Plan | None:
    blas, dtype = runtime.blas(), a.dtype
    if not (blas and blas.set_threads and a.ndim > 1 < b.ndim and dtype == b.dtype and dtype in ("f", "d")):
        return None
    (m, k), n, batch = a.shape[-2:], b.shape[-1], numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape, count, left, right = (*batch, m, n), math.prod(batch), _matrix(a), _matrix(b)
    if k != b.shape[-2] or min(m, n, k) < 2 or max(m, n, k) >= 2**31 or count * m * n * k < _FEWEST_TERMS:
        return None
    model = numpy.matmul(plans.corner(a), plans.corner(b))
    if left is None or right is None or not model.flags.c_contiguous:
        return None
    rows = columns = 1
    while count * rows * columns < library.threads and m * n * k >= 2 * _TERMS_PER_PART * rows * columns:
        if max(m // rows, n // columns) < 32:
            break
        rows, columns = (2 * rows, columns) if m // rows > n // columns else (rows, 2 * columns)
    each = min(count, max(_TERMS_PER_PART // (m * n * k), -(-count // (4 * library.threads))))
    steps = [numpy.broadcast_to(x, batch + x.shape[-2:]).strides for x in (a, b)]
    steps.append(layout.dense_strides(shape, a.itemsize))
    arguments = [_FIRST_SLOT, 0, _FIRST_SLOT + 1, 0, _FIRST_SLOT + 2, 0, dtype == "d", 0, left[0], right[0], m, n, k]
    arguments += (left[1], right[1], n, rows, columns, each, len(batch))
    arguments += (word for axis in zip(batch, *steps, strict=False) for word in axis)
    launch = Launch("matmul", -(-count // each) * rows * columns, arguments)
    return Plan(library.words([dtype] * 3, launch), shape, dtype)
