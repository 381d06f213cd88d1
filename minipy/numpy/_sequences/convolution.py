"""`convolve` and `correlate`: one primitive, whose full and valid modes are each other's reverse."""

import functools
from typing import Literal, TypeAlias

import numpy

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import BILINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chained_form
from minipy.numpy._routing.registry import composite

Mode: TypeAlias = Literal["full", "same", "valid"]

_BLOCK = 2**22  # products held at once


def full_by_blocks(long: AnyArray, short: AnyArray) -> AnyArray:
    """Return the full convolution as sums of shifted rows of the outer product."""
    n, rows = len(long), max(_BLOCK // len(long), 1)
    total = numpy.zeros_like(long, shape=n + len(short) - 1)
    for start in range(0, len(short), rows):
        taps = short[start : start + rows]
        m = len(taps)
        table = numpy.zeros_like(long, shape=(m, n + m))
        table[:, :n] = taps[:, None] * long
        # Read with rows one element shorter, each row starts one place further right.
        total[start : start + n + m - 1] += table.ravel()[:-m].reshape(m, -1).sum(0, long.dtype)
    return total


def valid_by_blocks(long: AnyArray, short: AnyArray) -> AnyArray:
    """Return the valid convolution as sums over windows."""
    m, rows = len(short), max(_BLOCK // len(short), 1)
    positions = numpy.ones_like(long, dtype=numpy.intp).cumsum() - 1
    ends = positions[m - 1 :, None]
    blocks = (long[ends[start : start + rows] - positions[:m]] for start in range(0, len(ends), rows))
    return numpy.concatenate([(windows * short).sum(1, long.dtype) for windows in blocks])


def _convolve(a: numpy.ndarray, v: numpy.ndarray, *, full: bool, chained: bool = False) -> AnyArray:
    if chained:
        return chained_form(functools.partial(_convolve, full=full), a, v)
    if isinstance(a, numpy.ndarray):
        return numpy.convolve(a, v, "full" if full else "valid")
    # CuPy's own goes through the FFT, which spreads one NaN everywhere and drowns small results in noise.
    dtype = numpy.result_type(a.dtype, v.dtype)
    long, short = (x.astype(dtype, copy=False) for x in ((a, v) if len(a) >= len(v) else (v, a)))
    return (full_by_blocks if full else valid_by_blocks)(long, short)


CONVOLVE: Primitive = Primitive(
    "convolve",
    WHOLE | BILINEAR,
    _convolve,
    lambda g, v, *, full, **_: CONVOLVE(g, v[::-1], full=not full, chained=True),
    lambda g, a, *, full, **_: CONVOLVE(*((g, a[::-1]) if full else (a[::-1], g)), full=False, chained=True),
)
"""The full or the valid convolution. For the valid one, `a` is at least as long as `v`."""


def _slide(a: AnyArray, v: AnyArray, mode: Mode, late: bool = False) -> AnyArray:
    """Convolve. With `late`, a centre that falls between two elements is taken at the second."""
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError("Both sequences must have one axis and at least one element.")
    # NumPy's versions accept different spellings, so the length of NumPy's own result names the mode.
    kept = {2: "valid", 3: "same", 4: "full"}[len(numpy.correlate([0, 0, 0], [0, 0], mode))]
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    result = CONVOLVE.apply(long, short, full=kept != "valid")
    start = (len(short) - 1 + late) // 2
    return result[start : start + len(long)].copy() if kept == "same" else result


@composite(numpy.convolve, verify=False)
def convolve(a: ArrayLike, v: ArrayLike, mode: Mode = "full") -> AnyArray:
    return _slide(numpy.atleast_1d(convert.array(a)), numpy.atleast_1d(convert.array(v)), mode)


@composite(numpy.correlate, verify=False)
def _correlate(a: ArrayLike, v: ArrayLike, mode: Mode = "valid") -> AnyArray:
    a, v = convert.array(a), convert.array(v)
    return _slide(a, v.conj()[::-1], mode, late=v.size > a.size)
