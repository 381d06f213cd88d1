"""`numpy.emath`: ufuncs whose result turns complex if any argument lies outside their real domain."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import ArrayLike
from minipy.array.values import Array
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import EXTRAS, composite
from minipy.numpy._routing.ufuncs import lift_ufunc

EXTRAS["emath"] = importlib.import_module("minipy.numpy.emath")


def _negative(x: Array) -> Array:
    return x < 0


def _beyond_one(x: Array) -> Array:
    return abs(x) > 1


def _in_domain(x: ArrayLike, outside: Callable[[Any], Any] = _negative) -> Any:
    x = convert.array(x)
    if x.dtype.kind == "c" or not outside(x).any():
        return x
    return x.astype(numpy.complex64 if x.dtype.char in "fbBhH" else complex)


def _register(name: str, outside: Callable[[Any], Any]) -> None:
    @composite(f"emath.{name}", verify=False)
    def function(x: ArrayLike) -> Any:
        return lift_ufunc(getattr(numpy, name))(_in_domain(x, outside))


for _name in ("sqrt", "log", "log2", "log10"):
    _register(_name, _negative)
for _name in ("arccos", "arcsin", "arctanh"):
    _register(_name, _beyond_one)


@composite("emath.logn", verify=False)
def _logn(n: ArrayLike, x: ArrayLike) -> Any:
    return numpy.log(_in_domain(x)) / numpy.log(_in_domain(n))


@composite("emath.power", verify=False)
def _power(x: ArrayLike, p: ArrayLike) -> Any:
    p = convert.array(p)
    return numpy.power(_in_domain(x), p * 1.0 if p.dtype.kind == "i" and (p < 0).any() else p)
