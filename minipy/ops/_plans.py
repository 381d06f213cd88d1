"""Which native step does a convolution, or one of its two cotangents."""

import functools
import math

import numpy

from minipy.basics.layout import Shape
from minipy.native.steps import NativeStep
from minipy.ops import _direct, _native, _winograd
from minipy.ops._windows import Windows

_LEAST_WORK = 2**21  # multiplications; a smaller eager call is not worth a build
_MOST_PADDING = 2**26  # elements of it, past which a staged copy must not be nearly all padding


@functools.lru_cache(maxsize=256)
def _step(
    result: str, chained: bool, batch: int, weight: Shape, windows: Windows, groups: int, dtype: numpy.dtype
) -> NativeStep | None:
    padded = math.prod(n + 2 * p for n, p in zip(windows.size, windows.padding, strict=True))
    if padded > 64 * math.prod(windows.size) and batch * max(weight[0], weight[1] * groups) * padded > _MOST_PADDING:
        return None
    library = _native.library(dtype, "_products.h", "_direct.cpp", "_winograd.cpp")
    if library is None:
        return None
    in_patches = _winograd.suits(batch, weight, windows, groups)
    layout = _direct.Layout(library, batch, weight, windows, groups, result == "input", in_patches)
    method = _winograd if in_patches else _direct
    return library.step(method.matching(layout) if result == "weight" else method.correlation(layout, chained))


def output(
    x: Shape,
    weight: Shape,
    bias: Shape | None,
    *,
    windows: Windows,
    groups: int,
    chained: bool,
    dtype: numpy.dtype,
    **_: object,
) -> NativeStep | None:
    """Plan the convolution."""
    return _step("output", chained, x[0], weight, windows, groups, dtype)


def by_input(
    g: Shape, weight: Shape, *, windows: Windows, groups: int, dtype: numpy.dtype, **_: object
) -> NativeStep | None:
    """Plan the input's cotangent, given the output's."""
    return _step("input", True, g[0], weight, windows, groups, dtype)


def by_weight(
    g: Shape, x: Shape, *, windows: Windows, groups: int, shape: Shape, dtype: numpy.dtype, **_: object
) -> NativeStep | None:
    """Plan the weight's cotangent, given the output's."""
    return _step("weight", True, g[0], shape, windows, groups, dtype)


def pays(a: Shape, b: Shape, *_bias: Shape | None, windows: Windows, groups: int, shape: Shape, **_: object) -> bool:
    """Tell whether an eager call of any of the three is large enough."""
    # Among the input, the weight and the output, each of images, filters and a group's channels comes twice.
    triples = math.isqrt(math.prod(a[:2] + b[:2] + shape[:2]) // groups)
    return triples * math.prod(windows.kernel + windows.grid) >= _LEAST_WORK
