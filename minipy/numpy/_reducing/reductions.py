"""Sums, products, extremes and moments along axes."""

import math
from typing import Any, TypeAlias, cast

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Function, Missing, Operand
from minipy.array.values import Stored
from minipy.autodiff import kinks, tape
from minipy.autodiff.backward import sum_dtype
from minipy.autodiff.kinds import ALONG_AXIS, LINEAR, POINTWISE, REDUCTION
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.basics import layout
from minipy.native import large
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain, chain_over, reaches
from minipy.numpy._routing.convert import MISSING, along
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc

Reduced: TypeAlias = tuple[int, ...] | None
"""`Axes` once they are checked and counted from the front."""


def unreduced(x: AnyArray, axis: Reduced, keepdims: bool) -> AnyArray:
    """Return a reduction's result, or its cotangent, in a shape that broadcasts against the operand."""
    if keepdims or axis is None or not x.ndim:
        return x
    lengths = iter(x.shape)
    return x.reshape([1 if a in axis else next(lengths) for a in range(x.ndim + len(axis))])


def _extreme_rule(g: AnyArray, out: AnyArray, x: AnyArray, *, axis: Reduced, keepdims: bool) -> AnyArray:
    ties = reaches(x, unreduced(out, axis, keepdims))
    count = ties.sum(axis=axis, keepdims=True, dtype=numpy.float32 if ties.dtype == numpy.float16 else None)
    return chain(unreduced(g, axis, keepdims) / count, ties)


def _preceding(x: AnyArray, axis: int) -> AnyArray:
    """Return the product of the elements before each one."""
    first = numpy.ones_like(x[along(axis, slice(1))])
    return numpy.concatenate([first, numpy.cumprod(x[along(axis, slice(-1))], axis)], axis)


def _prod_rule(g: AnyArray, x: AnyArray, *, axis: Reduced, keepdims: bool, dtype: numpy.dtype | None) -> AnyArray:
    # The product of the others, without dividing, so that zeros do no harm at any order.
    if not x.size or not x.ndim:
        return unreduced(g, axis, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else axis
    order = [*axes, *(a for a in range(x.ndim) if a not in axes)]
    moved = x.transpose(order)
    rows = moved.reshape((-1, *moved.shape[len(axes) :]))
    others = chain(_preceding(rows, 0), _preceding(rows[::-1], 0)[::-1])
    return chain(unreduced(g, axis, keepdims), others.reshape(moved.shape).transpose(layout.inverse(order)))


def carried_back(g: AnyArray, links: AnyArray) -> AnyArray:
    """Solve `s[i] = g[i] + links[i] * s[i + 1]` along the first axis, where `links` is one shorter than `g`.

    Merging neighbours halves the problem, so this takes linear work and logarithmic depth, and never divides.
    """
    length = len(g)
    if length < 2:
        return g
    half = length // 2
    within, between, odd = links[::2], links[1::2], g[1::2]
    merged = g[: 2 * half : 2] + chain(odd, within)
    even = carried_back(
        numpy.concatenate([merged, g[-1:]]) if length % 2 else merged, chain(within[: len(between)], between)
    )
    odd = numpy.concatenate([odd[: len(between)] + chain(even[1:], between), odd[len(between) :]])
    pairs = numpy.stack([even[:half], odd], 1).reshape((2 * half, *g.shape[1:]))
    return numpy.concatenate([pairs, even[-1:]]) if length % 2 else pairs


def _cumprod_rule(g: AnyArray, x: AnyArray, *, axis: int, dtype: numpy.dtype | None) -> AnyArray:
    if not x.size:
        return g
    total = carried_back(g.swapaxes(0, axis), x.swapaxes(0, axis)[1:])
    return chain(total.swapaxes(0, axis), _preceding(x, axis))


def _cumsum(x: AnyArray, *, axis: int, dtype: numpy.dtype | None) -> AnyArray:
    # Here and not among the ways of large calls, so that a rule and a compiled program get all cores too.
    out = large.call(numpy.cumsum, x, axis, dtype) if x.size >= large.FROM else None
    return x.cumsum(axis, dtype) if out is None else out


def _cumsum_rule(g: AnyArray, *, axis: int, dtype: numpy.dtype | None) -> AnyArray:
    return numpy.flip(CUMSUM(numpy.flip(g, axis), axis=axis, dtype=sum_dtype(g.dtype, g.shape[axis])), axis)


def _reducer(ufunc: numpy.ufunc) -> Function:
    return lambda x, **params: ufunc.reduce(x, **params)


SUM = Primitive(
    "sum", REDUCTION | LINEAR, _reducer(numpy.add), lambda g, *, axis, keepdims, dtype: unreduced(g, axis, keepdims)
)
PROD = Primitive("prod", REDUCTION, _reducer(numpy.multiply), _prod_rule)
MAX = Primitive("max", REDUCTION, _reducer(numpy.maximum), _extreme_rule)
MIN = Primitive("min", REDUCTION, _reducer(numpy.minimum), _extreme_rule)
ANY = Primitive("any", REDUCTION, lambda x, **params: x.any(**params))
ALL = Primitive("all", REDUCTION, lambda x, **params: x.all(**params))
ARGMAX = Primitive("argmax", REDUCTION, lambda x, *, axis: x.argmax(axis))
ARGMIN = Primitive("argmin", REDUCTION, lambda x, *, axis: x.argmin(axis))
CUMSUM = Primitive(
    "cumsum",
    ALONG_AXIS | LINEAR,
    _cumsum,
    _cumsum_rule,
)
CUMPROD = Primitive("cumprod", ALONG_AXIS, lambda x, *, axis, dtype: x.cumprod(axis, dtype), _cumprod_rule)


def reduced_axes(axis: Axes, ndim: int) -> Reduced:
    """Return a reduction's `axis` as the primitives take it."""
    if axis is None or (not ndim and axis in (0, -1)):  # NumPy lets a scalar have one axis here
        return None
    return convert.axis_tuple(axis, ndim)


def _flag(keepdims: bool | Missing) -> bool:
    return keepdims is not MISSING and bool(keepdims)


def masked(x: Stored, where: ArrayLike | Missing, neutral: Operand | None) -> AnyArray:
    """Return `x` with `neutral` in the places that a reduction's `where` leaves out."""
    if where is MISSING or where is True:
        return x
    mask = convert.stored(where)
    if mask.dtype != bool and isinstance(where, convert.Array):
        raise TypeError("`where` must be boolean.")
    return numpy.where(numpy.broadcast_to(mask, x.shape), x, convert.stored(neutral, x.dtype))


def fold(
    primitive: Primitive,
    ufunc: numpy.ufunc,
    a: ArrayLike,
    axis: Axes,
    keepdims: bool | Missing,
    initial: ArrayLike | Missing | None,
    where: ArrayLike | Missing,
    **params: numpy.dtype | None,
) -> AnyArray:
    """Reduce with every keyword that `ufunc.reduce` has."""
    x = convert.stored(a)
    axes, keepdims = reduced_axes(axis, x.ndim), _flag(keepdims)
    seeded = initial is not MISSING and initial is not None
    if ufunc.identity is None and not seeded and where is not MISSING and where is not True:
        raise ValueError("A reduction with no identity needs `initial` to use `where`.")
    if ufunc.identity is None and seeded:
        return _seeded_extreme(primitive, x, axes, keepdims, initial, where)
    result = primitive.apply(masked(x, where, ufunc.identity), axis=axes, keepdims=keepdims, **params)
    return lift_ufunc(ufunc)(result, start_value(initial, result.dtype)) if seeded else result


def start_value(initial: ArrayLike | Missing | None, dtype: numpy.dtype) -> Stored:
    """Return a reduction's `initial` as a stored value."""
    start = convert.stored(initial, dtype)
    if start.ndim:
        raise ValueError("`initial` must be a scalar.")
    return start


def _seeded_extreme(
    primitive: Primitive,
    x: Stored,
    axes: Reduced,
    keepdims: bool,
    initial: ArrayLike | Missing | None,
    where: ArrayLike | Missing,
) -> AnyArray:
    start = start_value(initial, x.dtype)
    ufunc = numpy.maximum if primitive is MAX else numpy.minimum
    if not x.size:
        return ufunc(SUM.apply(x, axis=axes, keepdims=keepdims, dtype=x.dtype) + start, start)
    # The mask's filler loses to every number, so that it takes no share of a tie.
    neutral = start if x.dtype.kind != "f" else -math.inf if primitive is MAX else math.inf
    return lift_ufunc(ufunc)(primitive.apply(masked(x, where, neutral), axis=axes, keepdims=keepdims), start)


def _dtype(dtype: DTypeLike) -> numpy.dtype | None:
    return None if dtype is None else numpy.dtype(dtype)


@composite(numpy.sum, verify=False)
def sum_(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool | Missing = MISSING,
    initial: ArrayLike | Missing | None = MISSING,
    where: ArrayLike | Missing = MISSING,
) -> AnyArray:
    return fold(SUM, numpy.add, a, axis, keepdims, initial, where, dtype=_dtype(dtype))


@composite(numpy.prod, "product", verify=False)
def _prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool | Missing = MISSING,
    initial: ArrayLike | Missing | None = MISSING,
    where: ArrayLike | Missing = MISSING,
) -> AnyArray:
    return fold(PROD, numpy.multiply, a, axis, keepdims, initial, where, dtype=_dtype(dtype))


def _register_extreme(primitive: Primitive, ufunc: numpy.ufunc, *originals: Function | str) -> None:
    @composite(*originals, verify=False)
    def extreme(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool | Missing = MISSING,
        initial: ArrayLike | Missing | None = MISSING,
        where: ArrayLike | Missing = MISSING,
    ) -> AnyArray:
        return fold(primitive, ufunc, a, axis, keepdims, initial, where)


def _register_test(primitive: Primitive, ufunc: numpy.ufunc, *originals: Function | str) -> None:
    @composite(*originals, verify=False)
    def test(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool | Missing = MISSING,
        *,
        where: ArrayLike | Missing = MISSING,
    ) -> AnyArray:
        return fold(primitive, ufunc, a, axis, keepdims, MISSING, where)


def _register_position(primitive: Primitive, original: Function) -> None:
    @composite(original, verify=False)
    def position(
        a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool | Missing = MISSING
    ) -> AnyArray:
        x = convert.array(a)
        if axis is None or not x.ndim:
            reduced_axes(axis, x.ndim)
            found = primitive.apply(x.ravel(), axis=0)
            return found.reshape((1,) * x.ndim) if _flag(keepdims) and x.ndim else found
        axis = convert.axis_index(axis, x.ndim)
        found = primitive.apply(x, axis=axis)
        return numpy.expand_dims(convert.array(found), axis) if _flag(keepdims) else found


def _register_scan(primitive: Primitive, *originals: Function | str) -> None:
    @composite(*originals, verify=False)
    def scan(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> AnyArray:
        x = convert.array(a)
        x = x.ravel() if axis is None or not x.ndim else x
        return primitive.apply(x, axis=convert.axis_index(axis or 0, x.ndim), dtype=_dtype(dtype))


def _register_cumulative(primitive: Primitive, name: str, identity: int) -> None:
    @composite(name, verify=False)
    def cumulative(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        out: None = None,
        include_initial: bool = False,
    ) -> AnyArray:
        x = numpy.atleast_1d(convert.array(x))
        if axis is None and x.ndim > 1:
            raise ValueError("An array of several axes needs `axis`.")
        axis = convert.axis_index(axis or 0, x.ndim)
        result = primitive.apply(x, axis=axis, dtype=_dtype(dtype))
        if not include_initial:
            return result
        first = filled(identity, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), result.dtype)
        return numpy.concatenate([first, result], axis)


_register_cumulative(CUMSUM, "cumulative_sum", 0)
_register_cumulative(CUMPROD, "cumulative_prod", 1)
_register_extreme(MAX, numpy.maximum, numpy.max, numpy.amax)
_register_extreme(MIN, numpy.minimum, numpy.min, numpy.amin)
_register_test(ANY, numpy.logical_or, numpy.any, "sometrue")
_register_test(ALL, numpy.logical_and, numpy.all, "alltrue")
_register_position(ARGMAX, numpy.argmax)
_register_position(ARGMIN, numpy.argmin)
_register_scan(CUMSUM, numpy.cumsum)
_register_scan(CUMPROD, numpy.cumprod, "cumproduct")


def _count(
    x: AnyArray, axis: Axes, keepdims: bool | Missing, where: ArrayLike | Missing, dtype: numpy.dtype
) -> AnyArray | float:
    """Return how many elements each result of a reduction takes in."""
    if where is MISSING or where is True:
        return math.prod(x.shape[a] for a in convert.axis_tuple(axis, x.ndim))
    return sum_(numpy.broadcast_to(convert.stored(where), x.shape), axis, dtype, keepdims=keepdims)


def _divided(total: AnyArray, count: AnyArray | float) -> AnyArray:
    """Return `total / count` in the dtype of `total`, which NumPy 1 would widen for a scalar."""
    quotient = lift_ufunc(numpy.divide)(total, total.real.dtype.type(count) if type(count) is int else count)
    return quotient if quotient.dtype == total.dtype else quotient.astype(total.dtype)


@composite(numpy.mean, verify=False)
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool | Missing = MISSING,
    *,
    where: ArrayLike | Missing = MISSING,
) -> AnyArray:
    x = convert.stored(a)
    half = dtype is None and x.dtype == numpy.float16
    if dtype is None and (half or x.dtype.kind in "biu"):
        dtype = numpy.float32 if half else numpy.float64
    total = sum_(x, axis, dtype, keepdims=keepdims, where=where)
    result = _divided(total, _count(x, axis, keepdims, where, total.real.dtype))
    return result.astype(numpy.float16) if half else result


@composite(numpy.var, verify=False)
def _var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool | Missing = MISSING,
    *,
    where: ArrayLike | Missing = MISSING,
    mean: ArrayLike | Missing = MISSING,
    correction: float | Missing = MISSING,
) -> AnyArray:
    if correction is not MISSING:
        if ddof != 0:
            raise ValueError("Give `ddof` or `correction`, not both.")
        ddof = cast(float, correction)
    x = convert.inexact(a)
    deviation = x - (numpy.mean(x, axis, dtype, keepdims=True, where=where) if mean is MISSING else mean)  # type: ignore[arg-type, misc]
    deviation = convert.stored(deviation)
    squares = deviation.real**2 + deviation.imag**2 if deviation.dtype.kind == "c" else deviation * deviation
    total = sum_(squares, axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(x, axis, keepdims, where, total.real.dtype) - ddof
    return _divided(total, max(freedom, 0) if isinstance(freedom, (int, float)) else numpy.maximum(freedom, 0))


DEVIATION = Primitive("sqrt", POINTWISE, numpy.sqrt, lambda g, out, x: chain_over(g, 2 * out), names="x")
"""The root of a variance. Unlike that of any number, it has a smooth square."""
kinks.declare(DEVIATION, lambda g, x: g)


def root_of(var: Function, a: ArrayLike, axis: Axes, dtype: DTypeLike, *args: Any, **kwargs: Any) -> AnyArray:
    """Return the root of a variance. Where squares underflow or overflow, its derivative is that of scaled data."""
    variance = var(a, axis, dtype, None, *args, **kwargs)
    root = DEVIATION.apply(variance)
    if tape.is_tracked(variance) and variance.dtype.kind == "f":
        limits = numpy.finfo(variance.dtype)
        extreme = (variance < limits.tiny) | (variance == math.inf)
        if extreme.any():
            x = convert.stored(convert.inexact(a))
            sizes = abs(copy_of(x, detach=True))
            sizes = numpy.where(numpy.isfinite(sizes) & kwargs.get("where", True), sizes, 0)
            size = sizes.max(axis, keepdims=True, initial=0)
            small = (size > 0) & (size < min(math.sqrt(limits.tiny) / limits.eps, 1))  # larger data is just constant
            far = extreme.reshape(size.shape) & (small | (variance > 1).reshape(size.shape))
            if far.any():
                scale = numpy.where(far, numpy.maximum(size, limits.tiny), 1).astype(size.dtype)
                if kwargs.get("mean") is not None:
                    kwargs["mean"] = kwargs["mean"] / scale
                scaled = DEVIATION.apply(var(x / scale, axis, dtype, None, *args, **kwargs)) * scale.reshape(root.shape)
                root = copy_of(root, detach=True) + (scaled - copy_of(scaled, detach=True))  # NumPy's value
    return root if root.dtype == variance.dtype else root.astype(variance.dtype)


@composite(numpy.std, verify=False)
def _std(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, out: None = None, *args: Any, **kwargs: Any
) -> AnyArray:
    return root_of(_var, a, axis, dtype, *args, **kwargs)
