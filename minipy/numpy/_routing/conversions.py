"""What an adopted package calls for `float`, `item` and their kin: the same, but tracked values stay so."""

import warnings
from typing import Any

import numpy

from minipy.array.values import Scalar, Stored, host
from minipy.autodiff import tape
from minipy.autodiff.primitive import copy_of
from minipy.numpy._routing import convert
from minipy.numpy._routing.scalar_types import FLOATING_TYPES


def _number(x: Stored, kind: type) -> Scalar:
    return copy_of(convert.array(x).reshape(()) if x.ndim else x, numpy.dtype(kind), kind=Scalar)


def kept_float(*args: Any) -> object:
    """Return `float(x)`."""
    if len(args) != 1 or not tape.is_tracked(x := args[0]):
        return float(*args)
    float(host(x))  # for its errors and warnings
    return _number(x.real, float)


def kept_complex(*args: Any) -> object:
    """Return `complex(real, imag)`."""
    if not any(map(tape.is_tracked, args)):
        return complex(*args)
    with warnings.catch_warnings(action="ignore"):
        complex(*map(host, args))
    real, *imag = (_number(convert.stored(x), complex) for x in args)
    return real + 1j * imag[0] if imag else real


def kept_item(x: Any, *where: Any) -> object:
    """Return `x.item(*where)`."""
    if not tape.is_tracked(x):
        return x.item(*where)
    index = where[0] if len(where) == 1 and isinstance(where[0], tuple) else where
    host(x).item(*map(host, index))
    array = convert.array(x)
    element = array[index] if len(index) > 1 else array.reshape(-1)[index or 0]
    return _number(element, complex if x.dtype.kind == "c" else float)


def kept_tolist(x: Any, *args: object) -> object:
    """Return `x.tolist()`."""
    if args or not tape.is_tracked(x):
        return x.tolist(*args)
    return list(map(kept_tolist, x)) if x.ndim else kept_item(x)


def kept_type(x: Any, *args: object) -> object:
    """Return `x.type(*args)`."""
    return (FLOATING_TYPES.get(x.type, x.type) if isinstance(x, numpy.dtype) else x.type)(*args)
