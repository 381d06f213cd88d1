"""The first steps of an operator or a ufunc: from the types of its operands to the code that runs it."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import Function
from minipy.array.values import HOST_SCALARS, PLAIN_SCALARS, Array, Number, Scalar, View, peek, scalar, truth
from minipy.autodiff import escapes
from minipy.autodiff.primitive import NO_PARAMS, Runnable, run
from minipy.autodiff.untracked import DECLINED, NUMBERS, Passage, bare
from minipy.autodiff.writes import update
from minipy.basics.extension import CALLER
from minipy.basics.extension.structs import Double, as_double, boxed, dtype_of, recast
from minipy.dispatch.scope import current
from minipy.dispatch.settings import Settings

__all__: list[str] = []

Binary = Callable[[Any, Any], Any]

SIMPLE: set[type] = {Array, Scalar, numpy.ndarray, *NUMBERS, *HOST_SCALARS.values()}
"""Operand types that a primitive takes as they are."""

_DOUBLE = numpy.dtype(float)
_add, _sub, _mul, _div = operator.add, operator.sub, operator.mul, operator.truediv
_lt, _le, _gt, _ge, _eq, _ne = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


class Elementwise:
    """The part of a ufunc that is called. `apply` runs it on simple operands with no keywords."""

    __slots__ = ("apply", "nin", "original", "own_apply", "passage", "primitive")

    apply: Any
    nin: int
    original: numpy.ufunc
    passage: Passage | None
    primitive: Any
    own_apply: Any
    """The method of `primitive`, which `apply` is unless something has to precede it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == self.nin and self.apply is not None:
            for x in args:
                if type(x) not in SIMPLE:
                    break
            else:
                return run(self.primitive, args, NO_PARAMS) if self.apply is self.own_apply else self.apply(*args)
        if len(args) > self.nin and "out" not in kwargs:
            args, kwargs = args[: self.nin], kwargs | {"out": args[self.nin :]}
        if self.passage is not None and (result := self.passage.attempt(args, kwargs)) is not DECLINED:
            return result
        return self._call(args, kwargs)  # type: ignore[attr-defined]


def _bare_number(x: object) -> Any:
    """Return a number that nothing follows as NumPy's or Python's own, and anything else as `DECLINED`."""
    scope: Settings = current()
    raw = bare(x) if scope.plain else DECLINED
    return raw if type(raw) in NUMBERS else DECLINED


def _wrapped(result: object) -> Any:
    return (scalar(result[0]), scalar(result[1])) if type(result) is tuple else scalar(result)


def binary(python: Function, apply: Function, unusual: Binary, reflected: bool) -> Binary:
    """Return an operator of stored values. `unusual` gets the operands that are not simple."""

    primitive: Runnable | None = getattr(apply, "__self__", None)

    def method(self: object, other: object) -> Any:
        kind = type(other)
        if kind is not Array and kind is not float and kind not in SIMPLE:
            return unusual(self, other)
        if type(self) is Scalar and (a := _bare_number(self)) is not DECLINED:  # such as the result of a comparison
            b = _bare_number(other)
            if b is not DECLINED:
                return _wrapped(python(b, a) if reflected else python(a, b))
        operands = (other, self) if reflected else (self, other)
        return apply(*operands) if primitive is None else run(primitive, operands, NO_PARAMS)

    return method


def unary(python: Function, primitive: Runnable) -> Callable[[Any], Any]:
    """Return an operator of stored values."""

    def method(self: object) -> Any:
        if type(self) is Scalar and (raw := _bare_number(self)) is not DECLINED:
            return scalar(python(raw))
        return run(primitive, (self,), NO_PARAMS)

    return method


def in_place(ufunc: Elementwise) -> Binary:
    """Return an augmented assignment."""
    original, name = ufunc.original, ufunc.original.__name__  # NumPy builds the name anew each time it is read
    return lambda self, other: self if update(original, name, self, other) else ufunc(self, other, out=self)


def watched(compare: Binary, equality: bool) -> Binary:
    """Return a comparison of scalars that is loud where a solver or a cache acts on a tracked one."""

    def method(self: object, other: object) -> object:
        result = compare(self, other)
        x: Any
        for x in (self, other):
            if isinstance(x, View) and x._storage.nodes and type(x) is not Array:
                escapes.refuse_in_search(x, sys._getframe(CALLER))  # type: ignore[arg-type]
                if equality:
                    escapes.warn_if_keys_match(self, other, result)
                break
        return result

    return method


def _of_doubles(python: Function, a: Double, b: Double, scope: Settings) -> Any:
    """Return the result of an operator, unless it is another than these or NumPy might have a warning to give."""
    result: Double
    if python is _mul:
        result = a * b
    elif python is _add:
        result = a + b
    elif python is _sub:
        result = a - b
    elif python is _div and b != 0:
        result = a / b
    elif python is _lt or python is _gt:
        return truth(a < b if python is _lt else a > b, scope)
    elif python is _le or python is _ge:
        return truth(a <= b if python is _le else a >= b, scope)
    elif python is _eq or python is _ne:
        return truth(a == b if python is _eq else a != b, scope)
    else:
        return DECLINED
    return boxed(Number, result) if 1e-300 < abs(result) < 1e300 else DECLINED


def of_host_scalars(python: Function, unusual: Binary, reflected: bool) -> Binary:
    """Return an operator of host scalars: NumPy's own scalar arithmetic, with the result wrapped."""

    def method(self: Any, other: Any) -> Any:
        scope: Settings = current()
        if scope.observer is not None and scope.observer.only_watches:
            return unusual(self, other)
        kind = type(other)
        if type(self) is Number and (kind is Number or kind is float or (kind is int and abs(other) < 1 << 30)):
            a: Double = as_double(self)
            b: Double = as_double(other)
            result = _of_doubles(python, b, a, scope) if reflected else _of_doubles(python, a, b, scope)
            if result is not DECLINED:
                return result
        plain = PLAIN_SCALARS.get(kind)
        if plain is not None:
            other = recast(plain, other)
        elif kind is Scalar and (raw := _bare_number(other)) is not DECLINED:
            other = raw
        elif kind is not int and kind not in NUMBERS:
            return unusual(self, other)
        own = recast(PLAIN_SCALARS[type(self)], self)
        return _wrapped(python(other, own) if reflected else python(own, other))

    return method


def of_host_scalar(python: Function) -> Function:
    """Return a member of host scalars that is `python` of NumPy's own, and gives a number."""
    return lambda self: scalar(python(recast(PLAIN_SCALARS[type(self)], self)))


def itself_if_real(general: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a member of stored values that gives a float64 value itself."""

    def method(self: View) -> Any:
        return self if dtype_of(self._raw) is _DOUBLE else general(self)

    return method


def __bool__(self: View) -> bool:
    scope: Settings = current()
    return bool(self._raw if scope.plain and not self._storage.stale else peek(self))


def conversion(python: Function) -> Callable[[Any], Any]:
    """Return a member of stored values that is `python` of the value, and has no gradient to lose."""
    return lambda self: python(peek(self))
