"""Python floats as inputs of a compiled function, so that a new learning rate needs no new program."""

import operator
import sys
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy

from minipy.array.types import Operand
from minipy.array.values import Scalar, Stored, Value, own, peek
from minipy.autodiff.host_call import Exchange, call_on_host
from minipy.dispatch.scope import current
from minipy.numpy._routing.ufuncs import SIMPLE, lift_ufunc

_INSIDERS = ("minipy", "numpy")


class Weak(Scalar):
    """A traced Python float. NumPy gets it as a float, so it does not widen float32, and among Python's
    numbers it has Python's arithmetic."""

    __slots__ = ()
    __hash__ = Scalar.__hash__
    __getitem__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float  # for the user's `isinstance(rate, float)`

    def _host(self) -> float:
        return float(Scalar._host(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return float, (peek(self),)

    def __copy__(self) -> "Weak":
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> "Weak":
        return self

    def __round__(self, ndigits: int | None = None) -> Any:
        return _among_numbers(round, None, self, ndigits)

    def __getattribute__(self, name: str) -> Any:
        # It has a float's attributes and no others, as code that asks `hasattr(x, "shape")` expects.
        if name[0] == "_" or sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] in _INSIDERS:
            return object.__getattribute__(self, name)
        if name == "real":
            return self
        return getattr(peek(self) if hasattr(float, name) else 0.0, name)


def weak(value: float) -> Weak:
    """Return a float as a value with a storage of its own."""
    return as_weak(own(numpy.float64(value)))


def as_weak(x: Value | numpy.floating) -> Any:
    """Return a fresh float64 result as a Python float, traced if it was."""
    if not isinstance(x, Stored):
        return float(x)
    vars(object)["__class__"].__set__(x, Weak)
    return x


def _is_number(x: object) -> bool:
    return type(x) in (Weak, float, int, bool)


def _plain(x: Operand | None) -> Any:
    return x._host() if type(x) is Weak else x


def _among_numbers(python: Callable[..., Any], ufunc: numpy.ufunc | None, *operands: Weak | float | None) -> Any:
    observer = current().observer
    if observer is None or not any(type(x) is Weak and observer.varies(x) for x in operands):
        return python(*map(_plain, operands))
    if python is operator.truediv and not _among_numbers(operator.ne, numpy.not_equal, operands[1], 0):
        return python(*map(peek, operands))  # raises
    if ufunc is None or any(type(x) is int and abs(x) > 2**53 for x in operands):
        return call_on_host(python, operands, {}, Exchange())
    with numpy.errstate(all="ignore"):
        result = lift_ufunc(ufunc).apply(*operands)
    if python is operator.pow and not lift_ufunc(numpy.isfinite)(result):
        return call_on_host(python, operands, {}, Exchange())  # Python raises, or turns complex
    return bool(result) if result.dtype == bool else as_weak(result)


def _define(name: str, ufunc: numpy.ufunc | None, reflected: bool) -> None:
    python = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    method = f"__{'r' * reflected}{name}__"

    def binary(self: Weak, other: Any) -> Any:
        if type(other) is complex:
            return python(other, peek(self)) if reflected else python(peek(self), other)
        if isinstance(other, (list, tuple, str, type(None))):
            return NotImplemented
        if not _is_number(other):
            return getattr(Scalar, method)(self, other)
        return _among_numbers(python, ufunc, *((other, self) if reflected else (self, other)))

    unary = lambda self: _among_numbers(python, ufunc, self)
    setattr(Weak, method, unary if getattr(ufunc, "nin", 2) == 1 else binary)


for _name, _ufunc in {"add": numpy.add, "sub": numpy.subtract, "mul": numpy.multiply, "truediv": numpy.divide}.items():
    _define(_name, _ufunc, reflected=False)
    _define(_name, _ufunc, reflected=True)
for _name in ("pow", "mod", "floordiv", "divmod"):  # Python raises where NumPy does not
    for _reflected in (False, True):
        _define(_name, numpy.power if _name == "pow" else None, _reflected)
for _name, _function in {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute"},
}.items():
    _define(_name, getattr(numpy, _function), reflected=False)
SIMPLE.add(Weak)
