"""Convolution by compiled kernels where they pay and a compiler exists; otherwise by `_columns`.

A channel of a few images is laid out as flat *planes*, one for each remainder of the position by the stride.
Each place in the kernel then reads one plane at one shift, so the work is sums of long contiguous rows. The
padding before a row or an image also serves as that after the previous one. Sums at padding are thrown away.
"""

import functools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from minipy.basics.layout import Shape
from minipy.kernels.launch import Built
from minipy.kernels.signatures import signatures
from minipy.kernels.source import read
from minipy.native.toolchain import BuildError
from minipy.ops import _columns
from minipy.ops._windows import Windows

_LEAST_WORK = 2**21  # multiplications; a smaller call is not worth a build
_MOST_WASTE = 2.0  # positions computed for each one kept
_WIDEST = 2**14  # channels times filters, in a group; from here on BLAS outweighs the unfolding
_BLOCK = 1024  # positions that a block of images should reach
_SHARDS = 16  # fixed, so that a gradient rounds alike on any number of threads
_OVERRUN = 48  # elements in the longest tile
_LARGEST_PLANES = 2**22  # elements that one thread holds


class _Tables(NamedTuple):
    """What the kernels need for one shape. `_direct.cpp` declares the layout of the first four."""

    plan: numpy.ndarray
    inputs: numpy.ndarray
    outputs: numpy.ndarray
    delayed: numpy.ndarray
    """`outputs` after enough zeros for the longest shift backwards."""
    shifts: numpy.ndarray
    """For each entry of a filter, where it reads in the input's planes."""
    order: numpy.ndarray
    """The entries of a channel's filters, sorted by the plane that they read."""
    bounds: numpy.ndarray
    back_shifts: numpy.ndarray
    """For each of those, where the input's cotangent reads in the output's planes."""
    covers_input: bool


def _runs(
    size: Shape, stride: Shape, padding: Shape, cell: Shape, phases: Iterable[Iterable[int]], plane: int
) -> numpy.ndarray:
    """Return, for the rows of an array in each phase: the start in the array, that in the planes, and the length."""
    found = []
    for number, phase in enumerate(phases):
        positions = [numpy.arange((r - p) % s, n, s) for r, n, s, p in zip(phase, size, stride, padding, strict=True)]
        if all(map(len, positions)):
            starts = numpy.ix_(*positions[:-1], positions[-1][:1])
            places = [(x + p) // s for x, p, s in zip(starts, padding, stride, strict=True)]
            outer, inner = numpy.ravel_multi_index(starts, size), numpy.ravel_multi_index(places, cell)
            found.append(
                numpy.stack([outer, inner + number * plane, 0 * outer + len(positions[-1])], -1).reshape(-1, 3)
            )
    return numpy.concatenate([numpy.zeros((0, 3), numpy.int64), *found])


@functools.lru_cache(maxsize=256)
def _tables(windows: Windows, batch: int, channels: int, filters: int, groups: int) -> _Tables | None:
    """`channels` and `filters` are those of one group. Returns None for a shape that BLAS serves better."""
    size, kernel, stride, padding, dilation, count = windows
    cell = tuple(max(c, -(-(n + p) // s)) for c, n, p, s in zip(count, size, padding, stride, strict=True))
    area, work = math.prod(cell), batch * groups * channels * filters * math.prod(kernel + count)
    if work < _LEAST_WORK or area > _MOST_WASTE * math.prod(count) or channels * filters >= _WIDEST:
        return None
    if max(kernel + stride) == 1 and not any(padding):
        return None
    steps, remainders = numpy.divmod(numpy.array(list(numpy.ndindex(kernel))) * dilation, stride)
    phases, phase_of = numpy.unique(remainders, axis=0, return_inverse=True)
    phase_of = phase_of.reshape(-1)
    shifts = steps @ [math.prod(cell[axis + 1 :]) for axis in range(len(cell))]
    block = min(-(-_BLOCK // area), batch)
    reach = -(-int(shifts.max()) // 16) * 16
    plane = (-(-(block * area + reach + _OVERRUN) // 16) | 1) * 16  # an odd count of cache lines, which do not collide
    pitch = len(phases) * plane
    if channels * pitch + filters * plane > _LARGEST_PLANES:
        return None

    def side(rows: int, shape: Shape, pitch: int, step: int, runs: numpy.ndarray) -> numpy.ndarray:
        return numpy.array([rows, math.prod(shape), pitch, step, len(runs), *runs.ravel()], numpy.int64)

    zero, one = (0,) * len(size), (1,) * len(size)
    runs, kept = _runs(size, stride, padding, cell, phases, plane), _runs(count, one, zero, cell, [zero], plane)
    planes_read = numpy.tile(phase_of, filters)
    order = numpy.argsort(planes_read, kind="stable")
    return _Tables(
        plan=numpy.array([batch, groups, min(-(-_SHARDS // groups), batch // block), block, area, plane], numpy.int64),
        inputs=side(channels, size, pitch, stride[-1], runs),
        outputs=side(filters, count, plane, 1, kept),
        delayed=side(filters, count, plane, 1, kept + [0, reach, 0]),
        shifts=numpy.add.outer(numpy.arange(channels) * pitch, phase_of * plane + shifts).ravel(),
        order=order,
        bounds=numpy.searchsorted(planes_read[order], numpy.arange(len(phases) + 1)),
        back_shifts=numpy.add.outer(numpy.arange(filters) * plane, reach - shifts).ravel()[order],
        covers_input=runs[:, 2].sum() == math.prod(size),
    )


@functools.cache
def _kernel(name: str, dtype: numpy.dtype) -> Built | None:
    """Return a kernel on raw arrays. It runs inside a primitive, so tapes and traces must not see it."""
    source = read(Path(__file__).with_suffix(".cpp"), __file__)
    try:
        return Built(source, next(s for s in signatures(source) if s.name == name), {"T": dtype}, None)
    except BuildError:
        return None


def _prepared(name: str, like: numpy.ndarray, weight: Shape, windows: Windows, groups: int) -> tuple[Any, Any]:
    """Return a kernel, or None if there is none for this call, and its tables."""
    if not isinstance(like, numpy.ndarray) or like.dtype not in (numpy.float32, numpy.float64):
        return None, None
    tables = _tables(windows, len(like), weight[1], weight[0] // groups, groups)
    return tables and _kernel(name, like.dtype), tables


def _run(kernel: Built, *arguments: numpy.ndarray | int) -> None:
    starved = numpy.zeros(1, bool)
    kernel.run([*arguments, starved])
    if starved[0]:
        raise MemoryError("There is no memory for a convolution's working arrays.")


def output(
    x: numpy.ndarray,
    weight: numpy.ndarray,
    bias: numpy.ndarray | None,
    *,
    windows: Windows,
    groups: int,
    shape: Shape,
    **_: object,
) -> numpy.ndarray:
    """Return the convolution."""
    kernel, t = _prepared("correlate", x, weight.shape, windows, groups)
    if kernel is None:
        return _columns.output(x, weight, bias, windows=windows, groups=groups, shape=shape)
    out, bounds = numpy.empty(shape, x.dtype), numpy.array([0, len(t.shifts)], numpy.int64)
    bias = numpy.zeros(len(weight), x.dtype) if bias is None else bias
    _run(kernel, t.plan, t.inputs, x, t.outputs, out, 1, bounds, t.shifts, weight, bias)
    return out


def by_input(
    g: numpy.ndarray, weight: numpy.ndarray, *, windows: Windows, groups: int, shape: Shape, **_: object
) -> numpy.ndarray:
    """Return the input's cotangent, given the output's."""
    kernel, t = _prepared("correlate", g, weight.shape, windows, groups)
    if kernel is None:
        return _columns.by_input(g, weight, windows=windows, groups=groups, shape=shape)
    out = (numpy.empty if t.covers_input else numpy.zeros)(shape, g.dtype)
    by_channel = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1).swapaxes(1, 2)
    filters, bias = by_channel.reshape(shape[1], -1).take(t.order, axis=1), numpy.zeros(shape[1], g.dtype)
    _run(kernel, t.plan, t.delayed, g, t.inputs, out, len(t.bounds) - 1, t.bounds, t.back_shifts, filters, bias)
    return out


def by_weight(
    g: numpy.ndarray, x: numpy.ndarray, *, windows: Windows, groups: int, shape: Shape, **_: object
) -> numpy.ndarray:
    """Return the weight's cotangent, given the output's."""
    kernel, t = _prepared("by_weight", g, shape, windows, groups)
    if kernel is None:
        return _columns.by_weight(g, x, windows=windows, groups=groups, shape=shape)
    by_shard = numpy.zeros((t.plan[2], *shape), g.dtype)
    _run(kernel, t.plan, t.inputs, x, t.outputs, g, len(t.shifts), t.shifts, by_shard)
    return by_shard.sum(axis=0)
