"""Rounding, replacing values that are not finite, and tests of closeness and kind."""

import operator
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.array.values import Array, wrap
from minipy.autodiff.host_call import stored_in
from minipy.errors import Unsupported
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through, rehearse, target
from minipy.numpy._routing.registry import composite, constant, direct
from minipy.numpy._routing.routes import call
from minipy.numpy._routing.ufuncs import lift_ufunc

_EXACT_DECIMALS = 22  # 10**22 is the last power of ten that a float holds exactly

_rint, _isnan, _isinf, _isfinite = map(lift_ufunc, (numpy.rint, numpy.isnan, numpy.isinf, numpy.isfinite))

constant(numpy.round, numpy.around, "round_", numpy.fix)


def _to_decimals(x: AnyArray, decimals: int) -> Any:
    scale = x.dtype.type(10.0 ** abs(decimals))
    return _rint(x * scale) / scale if decimals > 0 else _rint(x / scale) * scale


@composite(numpy.round, numpy.around, "round_", verify=False)
def _round(a: ArrayLike, decimals: int = 0, out: None = None) -> Any:
    x, decimals = convert.stored(a), operator.index(decimals)
    if abs(decimals) > _EXACT_DECIMALS or x.dtype == bool:
        raise Unsupported("only NumPy rounds booleans, or to so many decimals")
    if x.dtype.kind in "iu":
        return convert.as_result(
            x.copy("K") if decimals >= 0 else _to_decimals(x.astype(float), decimals).astype(x.dtype)
        )
    if not decimals:
        return _rint(x)
    if x.dtype.kind == "f":
        return _to_decimals(x, decimals)
    result = numpy.empty_like(x)
    result.real, result.imag = _to_decimals(x.real, decimals), _to_decimals(x.imag, decimals)
    return convert.as_result(result)


@composite(numpy.fix, verify=False)
def _fix(x: ArrayLike, out: None = None) -> Any:
    return lift_ufunc(numpy.trunc)(x)


def nan_to_num(x: ArrayLike, nan: float, posinf: float | None, neginf: float | None) -> Any:
    """NumPy's function without its option to write, which a composite's arguments cannot declare."""
    return numpy.nan_to_num(x, True, nan, posinf, neginf)


@direct(numpy.nan_to_num)
def _nan_to_num(
    original: Function,
    /,
    x: Any,
    copy: bool | None = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Any:
    if not copy and not isinstance(x, Array):
        if not stored_in((x, nan, posinf, neginf)):
            return pass_through(original, (x, copy, nan, posinf, neginf), {})
        rehearse(original, (x, copy), {})
    elif not copy:
        if x.dtype.kind in "fc":
            cleaned = call(nan_to_num, (x, nan, posinf, neginf), {})
            (target(x, cleaned) if type(x) is numpy.ndarray else x)[...] = cleaned
        return convert.as_result(wrap(x))
    return call(nan_to_num, (x, nan, posinf, neginf), {})


@composite(nan_to_num)
def _replaced(x: ArrayLike, nan: ArrayLike, posinf: ArrayLike | None, neginf: ArrayLike | None) -> Any:
    result = convert.array(x).copy("K")
    if result.dtype.kind in "fc":
        limits = numpy.finfo(result.dtype)
        high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            nan, high, low = (convert.stored(value, part.dtype) for value in (nan, high, low))
            bounded = select.apply(_isinf(part), select.apply(part > 0, high, low), part)
            part[...] = select.apply(_isnan(part), nan, bounded)
    return convert.as_result(result)


@composite(numpy.real_if_close, verify=False)
def _real_if_close(a: ArrayLike, tol: float = 100) -> Any:
    x = convert.array(a)
    if x.dtype.kind != "c":
        return x
    return x.real if (abs(x.imag) < (numpy.finfo(x.dtype).eps * tol if tol > 1 else tol)).all() else x


@composite(numpy.isclose, verify=False)
def isclose(a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False) -> Any:
    x, y, rtol, atol = map(convert.operand, (a, b, rtol, atol))
    if hasattr(y, "dtype"):
        y = convert.inexact(y)
    elif isinstance(y, int):
        y = float(y)
    with numpy.errstate(invalid="ignore"):
        close = _isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)) | (x == y)
    return convert.as_result(close | (_isnan(x) & _isnan(y)) if equal_nan else close)


@composite(numpy.allclose, verify=False)
def _allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def _comparable(a: ArrayLike, b: ArrayLike) -> tuple[Any, Any]:
    try:
        x, y = convert.array(a), convert.array(b)
    except ValueError:
        raise Unsupported("an argument is ragged") from None
    if x.dtype.kind not in "biufc" or y.dtype.kind not in "biufc":
        raise Unsupported("an argument holds no numbers")
    return x, y


@composite(numpy.array_equal, verify=False)
def _array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    x, y = _comparable(a1, a2)
    return x.shape == y.shape and bool(((x == y) | (_isnan(x) & _isnan(y)) if equal_nan else x == y).all())


@composite(numpy.array_equiv, verify=False)
def _array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    x, y = _comparable(a1, a2)
    broadcasts = all(m == n or 1 in (m, n) for m, n in zip(x.shape[::-1], y.shape[::-1], strict=False))
    return broadcasts and bool((x == y).all())


def _register_infinity(original: Function, infinity: float) -> None:
    @composite(original, verify=False)
    def test(x: ArrayLike, out: None = None) -> Any:
        x = convert.stored(x)
        if x.dtype.kind == "c":
            raise TypeError("A complex infinity has no sign.")
        return x == infinity


_register_infinity(numpy.isposinf, numpy.inf)
_register_infinity(numpy.isneginf, -numpy.inf)


@composite(numpy.isreal, verify=False)
def _isreal(x: ArrayLike) -> Any:
    x = convert.array(x)
    return x.imag == 0 if x.dtype.kind == "c" else convert.as_result(numpy.ones_like(x, bool))


@composite(numpy.iscomplex, verify=False)
def _iscomplex(x: ArrayLike) -> Any:
    return ~_isreal(x)
