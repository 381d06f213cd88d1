"""The derivative in a polynomial's leading coefficients, where NumPy drops them for being zero.

The shorter row has NumPy's shape, and so no place for that derivative: its own raises. It remembers the *whole* row,
though, and the functions that take polynomials work on that.
"""

import contextvars
import functools
import operator
import weakref
from typing import Any, NamedTuple, TypeVar, cast

import numpy

from minipy.array.access import storage_behind
from minipy.array.storage import Storage
from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Array, geometry_of
from minipy.autodiff import tape
from minipy.autodiff.primitive import copy_of

F = TypeVar("F", bound=Function)

keeping_zeros = contextvars.ContextVar("minipy_keeping_zeros", default=False)
"""While this is set, no tracked coefficient is dropped."""
_latest_drop = contextvars.ContextVar[object]("minipy_latest_drop", default=None)


class _Whole(NamedTuple):
    row: Array
    short: object
    """The geometry and the bytes of the shorter row, which tell a view of it or a later write."""


_WHOLES: weakref.WeakKeyDictionary[Storage, _Whole] = weakref.WeakKeyDictionary()


def _state(row: Array) -> object:
    return geometry_of(row), row._host().tobytes()


def shortened(row: Array, rest: Array, name: str) -> Array:
    """Return the `rest` of a tracked row, as an array that raises in the backward pass but remembers the row."""
    short = copy_of(rest, detach=True)
    tape.record_no_derivative(name, [row], short)
    _WHOLES[storage_behind(short)] = _Whole(copy_of(row), _state(short))
    _latest_drop.set(object())
    return short


def _attribute(x: Any) -> str | None:
    return "coeffs" if isinstance(x, numpy.poly1d) else "coef" if hasattr(x, "basis_name") else None


def _row(x: Any) -> Any:
    name = None if isinstance(x, type) else _attribute(x)
    return x if name is None else vars(x).get(name)


def whole(x: Any) -> Any:
    """Return coefficients or a polynomial with the tracked zeros that were dropped, and anything else as it is."""
    row = _row(x)
    found = _WHOLES.get(storage_behind(row)) if type(row) is Array else None
    if found is None or not tape.is_tracked(found.row) or found.short != _state(row):
        return x
    return _with_row(x, found.row)


def _with_row(x: Any, row: Array) -> Any:
    name = _attribute(x)
    if name is None:
        return row
    other = object.__new__(type(x))
    vars(other).update(vars(x), **{name: row})
    return other


def _untrimmed(function: Function, args: Args, kwargs: Kwargs) -> Any:
    keeping_zeros.set(True)
    return function(*args, **kwargs)


def evaluating(function: F, position: int) -> F:
    """Wrap a function that evaluates the polynomial which is its argument at `position`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*(whole(x) if i == position else x for i, x in enumerate(args)), **kwargs)

    return cast(F, wrapper)


def combining(function: F) -> F:
    """Wrap a function from polynomials to a polynomial, whose result must not depend on leading zeros."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        before = _latest_drop.get()
        result = function(*args, **kwargs)
        row = _row(result)
        if keeping_zeros.get() or type(row) is not Array or row.ndim != 1:
            return result
        wholes = tuple(map(whole, args))
        if _latest_drop.get() is before and all(map(operator.is_, wholes, args)):
            return result
        full = _row(contextvars.copy_context().run(_untrimmed, function, wholes, kwargs))
        if not tape.is_tracked(full):
            return result
        if full.shape != row.shape:
            full = shortened(full, row, "numpy's polynomial code, where it drops a coefficient of zero,")
        return _with_row(result, full)

    return cast(F, wrapper)
