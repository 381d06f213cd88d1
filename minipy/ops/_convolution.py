"""Convolution: one form that is linear in the input, the weight and the output's cotangent, and so three primitives.

Each primitive is that form's derivative in one of the three, so their rules are one another, at any order.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, ShapeLike
from minipy.autodiff.kinds import BILINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.compiler.tracing.offers import offer
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chained_form
from minipy.ops import _batches, _columns, _plans
from minipy.ops._native import preferring
from minipy.ops._windows import Windows, result, spatial_size


def _output(
    x: AnyArray, weight: AnyArray, bias: AnyArray | None, windows: Windows, groups: int, chained: bool = True
) -> AnyArray:
    """In a rule, one factor is a cotangent and there is no bias. The products are then `chained`."""
    shape = (x.shape[0], weight.shape[0], *windows.grid)
    return _OUTPUT(x, weight, bias, windows=windows, groups=groups, chained=chained, **result(shape, x))


def _by_input(g: AnyArray, weight: AnyArray, *, windows: Windows, groups: int, **_: object) -> AnyArray:
    shape = (g.shape[0], weight.shape[1] * groups, *windows.size)
    return _BY_INPUT(g, weight, windows=windows, groups=groups, **result(shape, g))


def _by_weight(g: AnyArray, x: AnyArray, *, windows: Windows, groups: int, **_: object) -> AnyArray:
    shape = (g.shape[1], x.shape[1] // groups, *windows.kernel)
    return _BY_WEIGHT(g, x, windows=windows, groups=groups, **result(shape, g))


def _chained(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda g, other, **params: chained_form(functools.partial(form, **params), g, other)


def _by_columns(x: numpy.ndarray, weight: numpy.ndarray, bias: numpy.ndarray | None, **params: Any) -> numpy.ndarray:
    def form(x: numpy.ndarray, weight: numpy.ndarray) -> numpy.ndarray:
        return _columns.output(x, weight, bias, **params)

    return chained_form(form, x, weight) if params["chained"] else form(x, weight)


_OUTPUT = Primitive(
    "convolution",
    WHOLE | BILINEAR,
    preferring(_plans.output, _plans.pays, _by_columns),
    _by_input,
    _by_weight,
    lambda g, **_: g.sum(axis=tuple(range(2, g.ndim))),  # the backward pass sums over the batch
)
_BY_INPUT = Primitive(
    "convolution_by_input",
    WHOLE | BILINEAR,
    preferring(_plans.by_input, _plans.pays, _chained(_columns.by_input)),
    lambda h, weight, *, windows, groups, **_: _output(h, weight, None, windows, groups),
    lambda h, g, **params: _by_weight(g, h, **params),
    names=("g", "weight"),
)
_BY_WEIGHT = Primitive(
    "convolution_by_weight",
    WHOLE | BILINEAR,
    preferring(_plans.by_weight, _plans.pays, _chained(_columns.by_weight)),
    lambda h, x, *, windows, groups, **_: _output(x, h, None, windows, groups),
    lambda h, g, **params: _by_input(g, h, **params),
    names=("g", "x"),
)
offer(_OUTPUT, _plans.output)
offer(_BY_INPUT, _plans.by_input)
offer(_BY_WEIGHT, _plans.by_weight)
_batches.as_groups(_OUTPUT, (1, 0, 0), 1)
_batches.as_groups(_BY_INPUT, (1, 0), 1)
_batches.as_groups(_BY_WEIGHT, (1, 1), 0)


def convolution(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: ShapeLike = 1,
    padding: ShapeLike = 0,
    dilation: ShapeLike = 1,
    groups: int = 1,
) -> AnyArray:
    """Return the cross-correlation of `x` with a bank of filters, as a network's convolution layer computes it.

    `x` is `(batch, channels, *size)` with one to three spatial axes, `weight` is
    `(filters, channels // groups, *kernel)` and `bias` is `(filters,)`. `stride`, `padding` (zeros on both
    sides) and `dilation` are integers, or have one for each spatial axis.

    >>> convolution([[[1.0, 2.0, 4.0]]], [[[-1.0, 1.0]]])
    array([[[1., 2.]]])
    """
    arrays = [convert.array(a) for a in ((x, weight) if bias is None else (x, weight, bias))]
    dtype = numpy.result_type(*(a.dtype for a in arrays))
    if dtype.kind not in "biufc":
        raise TypeError(f"convolution takes numbers, not arrays of dtype {dtype}.")
    x, weight, *rest = (convert.array(a, dtype if dtype.kind in "fc" else float) for a in arrays)
    size, groups = spatial_size("convolution", x), operator.index(groups)
    if groups < 1:
        raise ValueError(f"groups must be at least 1, not {groups}.")
    if weight.ndim != x.ndim or weight.shape[1] * groups != x.shape[1] or weight.shape[0] % groups:
        raise ValueError(
            f"A weight of shape {weight.shape} does not suit an input of shape {x.shape} with groups={groups}. "
            "It must be (filters, channels / groups, *kernel), and groups must divide the filters."
        )
    bias = rest[0] if rest else None
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"The bias must have shape {weight.shape[:1]}, one number for each filter, not {bias.shape}.")
    windows = Windows.over(size, weight.shape[2:], stride, padding, dilation)
    return _output(x, weight, bias, windows, groups, chained=False)
