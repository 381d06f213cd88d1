"""New arrays: filled with one value, or copied and cast from others."""

import operator
from collections.abc import Iterable
from typing import Any, Literal

import numpy

from minipy.array.access import layout_of, with_layout
from minipy.array.types import AnyArray, ArrayLike, Casting, DTypeLike, Function, Missing, Operand, Order, ShapeLike
from minipy.array.values import Array, Stored, fresh
from minipy.autodiff.host_call import stored_in
from minipy.autodiff.primitive import copy_of, fill
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.routes import call


def numeric(dtype: DTypeLike) -> numpy.dtype:
    """Return `dtype`, or leave the call to NumPy if it does not hold numbers."""
    dtype = numpy.dtype(dtype)
    if dtype.kind not in "biufc":
        raise Unsupported(f"the result has dtype {dtype}")
    return dtype


def dtype_model(x: ArrayLike) -> Any:
    """Return a one that NumPy promotes as it does `x`."""
    x = convert.operand(x)
    if not isinstance(x, Stored):
        return x
    return numpy.ones((1,) * x.ndim, x.dtype) if type(x) is Array else x.dtype.type(1)


def check_device(device: str | None) -> None:
    """Reject a `device` keyword as NumPy does."""
    if device not in (None, "cpu"):
        raise ValueError(f'The device must be "cpu", not {device!r}. Choose a card with minipy.gpu().')


def filled(value: Operand | None, shape: ShapeLike, dtype: DTypeLike, order: Order | None = "C") -> Any:
    """Return a new array of `value`; of unset elements if that is None."""
    shape = convert.plain(shape)
    lengths = tuple(shape) if numpy.iterable(shape) else (shape,)
    if bool in map(type, lengths):
        raise TypeError("A length must be an integer, not a boolean.")
    shape = tuple(map(operator.index, lengths))
    strides = None if order == "C" else numpy.empty(shape, dtype, order).strides  # type: ignore[arg-type]
    if any(n < 0 for n in shape):
        raise ValueError("A length cannot be negative.")
    return fill.apply(value, shape=shape, dtype=numeric(dtype), strides=strides)


def zeros_of(shape: ShapeLike, dtype: DTypeLike, order: Order | None = "C") -> Any:
    """Like `filled` with zeros, for a dtype that need not hold numbers."""
    return call(numpy.zeros, (shape, dtype, order), {})


def in_order(x: Operand, order: Literal["C", "F"] = "C") -> Any:
    """Return a new result in the memory order that NumPy's has, which decides whether later reshapes are views."""
    return x if type(x) is not Array or layout_of(x).flags[order] else copy_of(x, order=order)


def own_order(x: Array) -> Literal["C", "F"]:
    """Return the order that NumPy keeps when it grows or shrinks `x`."""
    return "F" if layout_of(x).flags.fnc else "C"


def _filled_like(
    value: Operand | None,
    a: ArrayLike,
    dtype: DTypeLike,
    order: Order | None,
    shape: ShapeLike | None,
    device: str | None,
) -> Any:
    check_device(device)
    model = numpy.empty_like(layout_of(convert.stored(a)), dtype, order, shape=convert.plain(shape))
    strides = None if model.flags.c_contiguous else model.strides
    return fill.apply(value, shape=model.shape, dtype=numeric(model.dtype), strides=strides)


def _register_constant(value: int | None, new: Function, like: Function) -> None:
    @composite(new, verify=False, creates=True)
    def create(
        shape: ShapeLike, dtype: DTypeLike = None, order: Order | None = "C", *, device: str | None = None
    ) -> Any:
        check_device(device)
        return filled(value, shape, float if dtype is None else dtype, order)

    @composite(like, verify=False)
    def create_like(
        a: ArrayLike,
        dtype: DTypeLike = None,
        order: Order | None = "K",
        subok: bool = True,
        shape: ShapeLike | None = None,
        *,
        device: str | None = None,
    ) -> Any:
        if dtype is not None and numpy.dtype(dtype).kind not in "biufc":
            return fresh(rehearse(like, (a, dtype, order, subok, shape), {}))  # it owes nothing to the values of `a`
        return _filled_like(value, a, dtype, order, shape, device)


_register_constant(0, numpy.zeros, numpy.zeros_like)
_register_constant(1, numpy.ones, numpy.ones_like)
_register_constant(None, numpy.empty, numpy.empty_like)


@composite(numpy.full, verify=False, creates=True)
def _full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: Order | None = "C",
    *,
    device: str | None = None,
) -> Any:
    check_device(device)
    dtype = numeric(convert.stored(fill_value).dtype if dtype is None else dtype)
    return filled(convert.operand(fill_value), shape, dtype, order)


@composite(numpy.full_like, verify=False)
def _full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: Order | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> Any:
    return _filled_like(convert.operand(fill_value), a, dtype, order, shape, device)


def _has_order(x: Array, order: Order | None) -> bool:
    letter = (order or "K").upper()
    return layout_of(x).flags[letter] if letter in "CF" else letter in "KA"  # type: ignore[index]


@composite(numpy.array, verify=False)
def _array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int | Missing = convert.MISSING,
) -> Any:
    if ndmax is not convert.MISSING:
        rehearse(numpy.array, (object, dtype), {"ndmin": ndmin, "ndmax": ndmax})
    if type(ndmin) is not int or not (copy is None or type(copy) is bool):
        numpy.array(numpy.zeros(1), copy=copy, ndmin=convert.plain(ndmin))
        copy = None if getattr(copy, "name", None) == "IF_NEEDED" else bool(copy)  # that mode is neither true nor false
    dtype = None if dtype is None else numeric(dtype)
    if isinstance(object, Array):
        x = convert.array(object)
        needed = (dtype is not None and dtype != x.dtype) or not _has_order(x, order)
        if needed or copy:
            x = copy_of(x, dtype, order or "K")
    else:
        x, needed = convert.array(object, dtype), True
        x = x if _has_order(x, order) else copy_of(x, order=order or "K")
    if needed and copy is False:
        rehearse(numpy.array, (object, dtype), {"copy": copy, "order": order})
    return x if x.ndim >= ndmin else with_layout(x, layout_of(x)[(None,) * (ndmin - x.ndim)])


@composite(numpy.asarray, numpy.asanyarray, verify=False)
def _asarray(
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: Order | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Any:
    check_device(device)
    return _array(a, dtype, copy=copy, order=order)


@composite(numpy.ascontiguousarray, verify=False)
def _ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@composite(numpy.asfortranarray, verify=False)
def _asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> Any:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@composite(numpy.copy, verify=False)
def _copy(a: ArrayLike, order: Order | None = "K", subok: bool = False) -> Any:
    return _array(a, order=order)


@composite(numpy.ndarray.astype, verify=False)
def _astype_method(
    x: Array,
    dtype: DTypeLike,
    order: Order | None = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if casting != "unsafe":
        rehearse(numpy.ndarray.astype, (x, dtype), {"casting": casting})
    return _array(x, numeric(dtype), copy=copy or None, order=order)


def astype(x: Any, *args: Any, **kwargs: Any) -> Any:
    """The method of that name, for arrays and scalars."""
    if x.dtype.kind == "O" and stored_in(members := convert.plain(x).ravel().tolist()):
        # NumPy would ask each member for a `float`, which drops its gradient.
        model = numpy.zeros_like(layout_of(x)).astype(*args, **kwargs)
        if model.dtype.kind in "fc":
            result = fresh(model)
            result[...] = convert.array(members, model.dtype).reshape(x.shape)
            return result
    result = call(numpy.ndarray.astype, (convert.array(x), *args), kwargs)
    return result if type(x) is Array else result[()]


@composite("astype", verify=False)
def _astype(x: AnyArray, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Any:
    check_device(device)
    return astype(x, dtype, copy=copy)


@composite(numpy.asarray_chkfinite, verify=False)
def _asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: Order | None = None) -> Any:
    x = _asarray(a, dtype, order)
    if not numpy.isfinite(x).all():
        raise ValueError("The array holds an infinity or a NaN.")
    return x


@composite("asfarray", verify=False)
def _asfarray(a: ArrayLike, dtype: DTypeLike = float) -> Any:
    return _asarray(a, dtype if numpy.dtype(dtype).kind in "fc" else float)


@composite(numpy.require, verify=False)
def _require(a: ArrayLike, dtype: DTypeLike = None, requirements: Iterable[str] | None = None) -> Any:
    numpy.require(0, requirements=requirements)  # type: ignore[arg-type]
    wanted = {name[0].upper() for name in requirements or ()}
    order: Order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    x = _asarray(a, dtype, order)
    return x if all(x.flags[flag] for flag in wanted - {"E"}) else copy_of(x, order=order)
