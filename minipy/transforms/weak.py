"""Python's numbers as values of a trace, so that a new learning rate or step count needs no new program."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar, SupportsIndex, TypeGuard

import numpy

from minipy.array.types import Operand
from minipy.array.values import Scalar, Stored, Value, host, own, peek
from minipy.autodiff.host_call import Exchange, call_on_host
from minipy.autodiff.primitive import copy_of
from minipy.dispatch.scope import current
from minipy.numpy._routing.ufuncs import SIMPLE, lift_ufunc

_INSIDERS = ("minipy", "numpy")
_SAFE = 2.0**62  # an integer whose estimate in floats is below this fits in 64 bits
_MAY_OVERFLOW = (numpy.add, numpy.subtract, numpy.multiply, numpy.power, numpy.negative, numpy.absolute)
_DIVISIONS = (numpy.divide, numpy.floor_divide, numpy.remainder)
_SHIFTS = (numpy.left_shift, numpy.right_shift)


class Weak(Scalar):
    """A traced Python float. NumPy gets it as a float, so it does not widen float32, and among Python's
    numbers it has Python's arithmetic."""

    __slots__ = ()
    __hash__ = Scalar.__hash__
    __getitem__ = None  # type: ignore[assignment]
    _python: ClassVar[type] = float

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._python  # for the user's `isinstance(rate, float)`

    def _host(self) -> Any:
        return self._python(Scalar._host(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._python, (peek(self),)

    def __copy__(self) -> "Weak":
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> "Weak":
        return self

    def __round__(self, ndigits: int | None = None) -> Any:
        return whole(round, numpy.rint, self) if ndigits is None else _among_numbers(round, None, self, ndigits)

    def __floor__(self) -> Any:
        return whole(math.floor, numpy.floor, self)

    def __ceil__(self) -> Any:
        return whole(math.ceil, numpy.ceil, self)

    def __trunc__(self) -> Any:
        return whole(math.trunc, numpy.trunc, self)

    def __getattribute__(self, name: str) -> Any:
        # It has a number's attributes and no others, as code that asks `hasattr(x, "shape")` expects.
        if name[0] == "_" or sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] in _INSIDERS:
            return object.__getattribute__(self, name)
        if name == "real":
            return self
        return getattr(peek(self) if hasattr(self._python, name) else self._python(), name)


class WeakInt(Weak):
    """A traced Python int. A result that may not fit in 64 bits fails a guard, and Python computes it."""

    __slots__ = ()
    _python = int


def is_weak(x: object) -> TypeGuard[Weak]:
    """Tell whether `x` is a traced Python float or int."""
    return type(x) is Weak or type(x) is WeakInt


def fits(value: object) -> bool:
    """Tell whether `weak` takes a value."""
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


def weak(value: float) -> Weak:
    """Return a float or an int as a value with a storage of its own."""
    return as_weak(own(numpy.int64(value) if type(value) is int else numpy.float64(value)))


def as_weak(x: Value | numpy.number) -> Any:
    """Return a fresh float64 or int64 result as a Python float or int, traced if it was."""
    kind = WeakInt if x.dtype.kind == "i" else Weak
    if not isinstance(x, Stored):
        return kind._python(x)
    vars(object)["__class__"].__set__(x, kind)
    return x


def is_varying(x: object) -> TypeGuard[Stored]:
    """Tell whether `x` is a value that may differ when the steps that are being traced are repeated."""
    observer = current().observer
    return observer is not None and isinstance(x, Stored) and observer.varies(x)


def whole(python: Callable[[Any], int], ufunc: numpy.ufunc, x: Scalar) -> Any:
    """Return `python(x)`, an int, of a scalar that no tape tracks. `ufunc` rounds the same way."""
    if type(x) is WeakInt:
        return x
    if not is_varying(x) or not _is_safe(_apply(numpy.multiply, x, numpy.float64(1))):
        return python(peek(x))
    return as_weak(copy_of(_apply(ufunc, x) if x.dtype.kind == "f" else x, numpy.dtype(numpy.int64), kind=Scalar))


def _is_number(x: object) -> bool:
    return type(x) in (Weak, WeakInt, float, int, bool)


def _apply(ufunc: numpy.ufunc, *operands: Operand | None) -> Any:
    with numpy.errstate(all="ignore"):
        return lift_ufunc(ufunc).apply(*operands)


def _is_safe(estimate: Operand) -> bool:
    return bool(_apply(numpy.less, _apply(numpy.absolute, estimate), _SAFE))


def _stays_an_int64(ufunc: numpy.ufunc, first: Any, *others: Any) -> bool:
    """Guard that Python's result for some ints is NumPy's."""
    if (ufunc is numpy.power or ufunc in _SHIFTS) and others[0] < 0:
        return False
    if ufunc is numpy.left_shift:
        return _is_safe(first * _apply(numpy.exp2, 1.0 * others[0])) and others[0] < 64
    if ufunc is numpy.floor_divide:
        return _is_safe(1.0 * first)
    return ufunc not in _MAY_OVERFLOW or _is_safe(_apply(ufunc, 1.0 * first, *others))


def _among_numbers(python: Callable[..., Any], ufunc: numpy.ufunc | None, *operands: Any) -> Any:
    if not any(map(is_varying, operands)):
        return python(*map(host, operands))
    if ufunc in _DIVISIONS and operands[1] == 0:
        return python(*map(peek, operands))  # raises
    are_ints = all(isinstance(x, int) for x in operands)
    if ufunc is None or any(type(x) is int and abs(x) > (_SAFE if are_ints else 2**53) for x in operands):
        return call_on_host(python, operands, {}, Exchange())
    if are_ints and not _stays_an_int64(ufunc, *operands):
        return python(*map(peek, operands))
    result = _apply(ufunc, *operands)
    if ufunc is numpy.power and not are_ints and not _apply(numpy.isfinite, result):
        return call_on_host(python, operands, {}, Exchange())  # Python raises, or turns complex
    return bool(result) if result.dtype == bool else as_weak(result)


def _define(kind: type[Weak], name: str, ufunc: numpy.ufunc | None, reflected: bool) -> None:
    python = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    method = f"__{'r' * reflected}{name}__"

    def binary(self: Weak, other: Any) -> Any:
        if type(other) is complex:
            return python(other, peek(self)) if reflected else python(peek(self), other)
        if isinstance(other, (list, tuple, str, bytes, type(None))):
            return NotImplemented
        if not _is_number(other):
            return getattr(Scalar, method)(self, other)
        a, b = (other, self) if reflected else (self, other)
        return (a // b, a % b) if python is divmod else _among_numbers(python, ufunc, a, b)

    unary = lambda self: _among_numbers(python, ufunc, self)
    setattr(kind, method, unary if getattr(ufunc, "nin", 2) == 1 else binary)


for _reflected in (False, True):
    for _name, _function in {
        **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
        **{"mod": "remainder", "floordiv": "floor_divide", "divmod": "divmod"},
    }.items():
        _define(Weak, _name, getattr(numpy, _function), _reflected)
    for _name, _function in {
        **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
        **{"lshift": "left_shift", "rshift": "right_shift"},
    }.items():
        _define(WeakInt, _name, getattr(numpy, _function), _reflected)
for _name, _function in {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute"},
}.items():
    _define(Weak, _name, getattr(numpy, _function), reflected=False)
_define(WeakInt, "invert", numpy.invert, reflected=False)
SIMPLE.update((Weak, WeakInt))
