"""Evenly spaced values, and the grids and tables built from rows."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy

from minipy.array.types import AnyArray, ArrayLike, DTypeLike, Operand
from minipy.array.values import Array, fresh
from minipy.autodiff import tape
from minipy.autodiff.primitive import copy_of
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import check_device, dtype_model, filled, numeric
from minipy.numpy._routing.registry import composite

_SIGN_IS_PHASE = numpy.sign(1j) == 1j  # from NumPy 2 on


def progression(start: Operand, step: Operand, count: int, dtype: numpy.dtype) -> AnyArray:
    """Return `start`, `start + step` and so on, along a new first axis."""
    start, step = convert.stored(start, dtype), convert.stored(step, dtype)
    counts = fresh(numpy.arange(count, dtype=dtype))
    return counts.reshape((count,) + (1,) * max(start.ndim, step.ndim)) * step + start


@composite(numpy.arange, verify=False)
def _arange(*args: Any, **kwargs: Any) -> AnyArray:
    values = numpy.arange(*convert.plain(args), **convert.plain(kwargs))
    given = dict(zip(("start", "stop", "step"), args, strict=False)) | kwargs
    start = given.get("start", 0) if given.get("stop") is not None else 0
    step = 1 if given.get("step") is None else given["step"]
    if values.dtype.kind not in "fc" or not (tape.is_tracked(start) or tape.is_tracked(step)):
        return fresh(values)
    start, step = (x.reshape(()) if isinstance(x, Array) else x for x in (start, step))
    # NumPy's step is the difference of its first two values, after rounding.
    first, second = (convert.array(x, values.dtype) for x in (start, start + step))
    return progression(first, second - first, len(values), values.dtype)


@composite(numpy.linspace, verify=False)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    check_device(device)
    count = operator.index(num)
    if count < 0:
        raise ValueError("The number of samples cannot be negative.")
    working = numeric(numpy.linspace(dtype_model(start), dtype_model(stop), 2).dtype)
    start, stop = convert.stored(start, working), convert.stored(stop, working)
    gaps = count - 1 if endpoint else count
    step = (stop - start) / working.type(max(gaps, 1))
    result = progression(start, step, count, working)
    if endpoint and count > 1:
        result[-1] = stop
    result = numpy.moveaxis(result, 0, axis)  # type: ignore[type-var]
    if dtype is not None:
        result = convert.array(numpy.floor(result) if numeric(dtype).kind in "iu" else result, dtype)
    return (result, convert.as_result(step) if gaps > 0 else numpy.nan) if retstep else result


def _require_inexact(dtype: DTypeLike) -> None:
    if dtype is not None and numpy.dtype(dtype).kind not in "fc":
        raise Unsupported("whole numbers depend on NumPy's own rounding")


@composite(numpy.logspace, verify=False)
def _logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> AnyArray:
    _require_inexact(dtype)
    start, stop, base = map(convert.operand, (start, stop, base))
    models = dtype_model(start), dtype_model(stop)
    natural = numpy.logspace(*models, 2, base=dtype_model(base)).dtype
    start, stop = convert.stored(start, natural), convert.stored(stop, natural)
    if numpy.ndim(base):
        ndim = max(map(numpy.ndim, (start, stop, base)))
        start, stop, base = (convert.array(x)[(None,) * (ndim - numpy.ndim(x))] for x in (start, stop, base))
        base = numpy.expand_dims(base, axis)
    return convert.array(
        numpy.power(base, linspace(start, stop, num, endpoint, axis=axis)), natural if dtype is None else dtype
    )


def _direction(start: AnyArray, stop: AnyArray) -> AnyArray:
    """Return the factor that NumPy takes out of both ends. It decides which way a complex spiral turns."""
    if _SIGN_IS_PHASE:
        return numpy.sign(start)
    turn = numpy.where((start.real == 0) & (stop.real == 0), 1j, 1) if start.dtype.kind == "c" else 1
    return numpy.where((numpy.sign(start / turn) == -1) & (numpy.sign(stop / turn) == -1), -turn, turn)


@composite(numpy.geomspace, verify=False)
def _geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> AnyArray:
    _require_inexact(dtype)
    natural = numpy.geomspace(dtype_model(start), dtype_model(stop), 2).dtype
    dtype = natural if dtype is None else dtype
    working = numpy.promote_types(natural, dtype)
    start, stop = convert.array(start, working), convert.array(stop, working)
    if numpy.any((start == 0) | (stop == 0)):
        raise ValueError("A geometric sequence cannot begin or end at zero.")
    direction = convert.stored(_direction(start, stop), working)
    result = direction * _logspace(numpy.log10(start / direction), numpy.log10(stop / direction), num, endpoint)
    result[:1] = start
    if endpoint and len(result) > 1:
        result[-1] = stop
    return convert.array(numpy.moveaxis(result, 0, axis), dtype)


@composite(numpy.meshgrid, verify=False)
def _meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> Sequence[AnyArray]:
    container = type(numpy.meshgrid(*[0] * len(xi), copy=copy, sparse=sparse, indexing=indexing))
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids: Any = [
        convert.array(x).reshape([-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        grids = numpy.broadcast_arrays(*grids)
    return container(copy_of(grid, order="C") if copy else grid for grid in grids)


@composite(numpy.vander, verify=False)
def _vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> AnyArray:
    x = convert.array(x)
    if x.ndim != 1:
        raise ValueError("`x` must have one axis.")
    result = filled(1, (len(x), len(x) if N is None else N), numpy.promote_types(x.dtype, int))
    powers = (result if increasing else result[:, ::-1])[:, 1:]
    powers[...] = numpy.cumprod(filled(x[:, None], powers.shape, result.dtype), 1)
    return result
