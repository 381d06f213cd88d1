"""Pooling. Sums and their adjoint are a pair of primitives, and so are the derivative of a maximum and its adjoint."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy

from minipy.array.types import AnyArray, ArrayLike, ShapeLike
from minipy.autodiff.entries import Rule
from minipy.autodiff.kinds import LINEAR, WHOLE, PrimitiveKind
from minipy.autodiff.primitive import Primitive
from minipy.basics.layout import Shape
from minipy.compiler.tracing.offers import offer
from minipy.native.steps import NativeStep
from minipy.numpy._routing import convert
from minipy.ops import _batches, _native
from minipy.ops._windows import Windows, result, spatial_size, zeros

_LEAST_WORK = 2**16  # elements of windows; a smaller eager call is not worth a build
_LEAST_CHUNK = 2**15
_LARGEST_IN_LANES = 2**17  # elements of a plane. A larger one is read where it lies, with no vectors


def _pool(x: numpy.ndarray, *, windows: Windows, kind: str, shape: Shape, **_: object) -> numpy.ndarray:
    out = numpy.full_like(x, -math.inf if kind == "max" else 0, order="C", shape=shape)
    combine = numpy.maximum if kind == "max" else numpy.add
    for _place, where, inputs in windows.taps():
        combine(out[where], x[inputs], out=out[where])
    return out


def _spread(g: numpy.ndarray, *, windows: Windows, shape: Shape, **_: object) -> numpy.ndarray:
    out = zeros(g, shape)
    for _place, where, inputs in windows.taps():
        numpy.add(out[inputs], g[where], out=out[inputs])
    return out


def _winners(x: numpy.ndarray, peak: numpy.ndarray, windows: Windows) -> tuple[list[numpy.ndarray], numpy.ndarray]:
    """Return where each tap holds its window's maximum, or a NaN that made it so, and how many do in each window."""
    may_be_nan = not isinstance(peak, numpy.ndarray) or numpy.isnan(peak).any()
    ties = numpy.zeros_like(peak, numpy.uint8 if math.prod(windows.kernel) < 256 else numpy.int32)
    masks = []
    for _place, where, inputs in windows.taps():
        mask = x[inputs] == peak[where]
        masks.append(mask | numpy.isnan(x[inputs]) if may_be_nan else mask)
        numpy.add(ties[where], masks[-1].view(numpy.uint8), out=ties[where])
    return masks, numpy.maximum(ties.astype(x.dtype), 1)


def _masking(g: numpy.ndarray) -> Callable[[numpy.ndarray, numpy.ndarray], numpy.ndarray]:
    """Return a function that zeroes parts of `g`. A product is the quicker way, but turns inf into NaN."""
    if isinstance(g, numpy.ndarray) and numpy.isfinite(g).all():
        return numpy.multiply
    return lambda mask, part: numpy.where(mask, part, part.dtype.type(0))


def _share(
    g: numpy.ndarray, x: numpy.ndarray, peak: numpy.ndarray, *, windows: Windows, shape: Shape, **_: object
) -> numpy.ndarray:
    masks, ties = _winners(x, peak, windows)
    out, shares, masked = zeros(g, shape), g / ties, _masking(g)
    overlap = any(k > s for k, s in zip(windows.kernel, windows.stride, strict=True))
    for mask, (_place, where, inputs) in zip(masks, windows.taps(), strict=True):
        if overlap:
            numpy.add(out[inputs], masked(mask, shares[where]), out=out[inputs])
        else:
            out[inputs] = masked(mask, shares[where])
    return out


def _collect(
    g: numpy.ndarray, x: numpy.ndarray, peak: numpy.ndarray, *, windows: Windows, shape: Shape, **_: object
) -> numpy.ndarray:
    masks, ties = _winners(x, peak, windows)
    out, masked = zeros(g, shape), _masking(g)
    for mask, (_place, where, inputs) in zip(masks, windows.taps(), strict=True):
        numpy.add(out[where], masked(mask, g[inputs]), out=out[where])
    return out / ties


def _pooled(x: AnyArray, windows: Windows, kind: str) -> AnyArray:
    primitive = _MAX if kind == "max" else _SUM
    return primitive(x, windows=windows, kind=kind, **result(x.shape[:2] + windows.grid, x))


def _shared(g: AnyArray, x: AnyArray, peak: AnyArray, *, windows: Windows, **_: object) -> AnyArray:
    return _SHARE(g, x, peak, windows=windows, **result(x.shape, g))


@functools.lru_cache(maxsize=256)
def _step(
    form: str, *_shapes: Shape, windows: Windows, shape: Shape, dtype: numpy.dtype, **_: object
) -> NativeStep | None:
    """Plan one of the stages in `_pooling.cpp`."""
    library = _native.library(dtype, "_pooling.cpp")
    if library is None:
        return None
    planes, work = shape[0] * shape[1], math.prod(windows.size) + math.prod(windows.kernel + windows.grid)
    at_once = library.lanes * max(_LEAST_CHUNK // (work * library.lanes), 1)
    if math.prod(windows.size) > _LARGEST_IN_LANES:
        at_once = 1
    axes = [(1, 1, 1, 0, 1)] * (3 - len(windows.size))
    axes += zip(windows.size, windows.kernel, windows.stride, windows.padding, windows.grid, strict=True)
    chunks = {f"pool_{form}": _native.parts(planes, at_once)}
    return library.step(_native.Stages(chunks, [planes, at_once, *itertools.chain(*axes)]))


def _pays(*_shapes: Shape, windows: Windows, shape: Shape, **_: object) -> bool:
    return math.prod(shape[:2] + windows.kernel + windows.grid) >= _LEAST_WORK


def _primitive(
    form: str, name: str, kind: PrimitiveKind, function: Callable[..., numpy.ndarray], rule: Rule
) -> Primitive:
    planner = functools.partial(_step, form)
    primitive = Primitive(name, kind, _native.preferring(planner, _pays, function), rule)
    offer(primitive, planner)
    _batches.as_images(primitive)
    return primitive


_SUM = _primitive(
    "sum",
    "pooling",
    WHOLE | LINEAR,
    _pool,
    lambda g, *, windows, **_: _SPREAD(g, windows=windows, **result(g.shape[:2] + windows.size, g)),
)
_SPREAD: Primitive = _primitive(
    "spread", "pooling_spread", WHOLE | LINEAR, _spread, lambda h, *, windows, **_: _pooled(h, windows, "sum")
)
_MAX = _primitive("max", "pooling", WHOLE, _pool, lambda g, x, out, **params: _shared(g, x, out, **params))
_SHARE = _primitive(
    "share",
    "pooling_share",
    WHOLE | LINEAR,
    _share,
    lambda h, x, peak, *, windows, **_: _COLLECT(h, x, peak, windows=windows, **result(peak.shape, h)),
)
_COLLECT: Primitive = _primitive("collect", "pooling_collect", WHOLE | LINEAR, _collect, _shared)


def _divisors(windows: Windows, with_padding: bool, dtype: numpy.dtype) -> AnyArray | float:
    """Return how many elements each window averages: one number if they all agree."""
    lengths = []
    for size, kernel, stride, padding, _dilation, count in zip(*windows, strict=True):
        starts, margin = numpy.arange(count) * stride - padding, padding * with_padding
        lengths.append(numpy.maximum(numpy.minimum(starts + kernel, size + margin) - numpy.maximum(starts, -margin), 1))
    table = functools.reduce(numpy.multiply.outer, lengths)
    return float(table.max()) if table.min() == table.max() else convert.array(table.astype(dtype))


def pooling(
    x: ArrayLike,
    kernel: ShapeLike | None = None,
    kind: str = "max",
    stride: ShapeLike | None = None,
    padding: ShapeLike = 0,
    *,
    convention: str = "valid",
    count_include_pad: bool = True,
) -> AnyArray:
    """Return the maximum (`"max"`), mean (`"avg"`) or sum (`"sum"`) of each window of `x`.

    `x` is `(batch, channels, *size)` with one to three spatial axes. `kernel`, `stride` and `padding` are
    integers, or have one for each spatial axis. `stride` defaults to `kernel`. With `kernel=None`, one window
    covers all of each channel. The convention `"full"` rounds the number of windows up, where `"valid"` rounds
    it down. Padding never wins a maximum, and counts towards a mean only with `count_include_pad`.

    >>> pooling([[[1.0, 3.0, 2.0, 0.0]]], 2)
    array([[[3., 2.]]])
    """
    if kind not in ("max", "avg", "sum"):
        raise ValueError(f"kind must be 'max', 'avg' or 'sum', not {kind!r}.")
    if convention not in ("valid", "full"):
        raise ValueError(f"convention must be 'valid' or 'full', not {convention!r}.")
    x = convert.inexact(convert.array(x))
    if kind == "max" and x.dtype.kind == "c":
        raise TypeError("Complex numbers have no maximum to pool.")
    size = spatial_size("pooling", x)
    kernel = size if kernel is None else kernel
    windows = Windows.over(size, kernel, kernel if stride is None else stride, padding, overhang=convention == "full")
    if windows.kernel == size and not any(windows.padding):
        reduce = {"max": numpy.max, "avg": numpy.mean, "sum": numpy.sum}[kind]
        return reduce(x, axis=tuple(range(2, x.ndim)), keepdims=True)  # type: ignore[operator]
    if kind != "avg":
        return _pooled(x, windows, kind)
    return _pooled(x, windows, "sum") / _divisors(windows, bool(count_include_pad), x.dtype)
