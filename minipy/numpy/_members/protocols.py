"""How Python and the real NumPy see minipy's values: conversion, printing, iteration and dispatch."""

import math
import operator
import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any

import numpy

from minipy.array.access import layout_of, storage_behind
from minipy.array.types import Args, ArrayLike, DTypeLike, Function, Key, Kwargs
from minipy.array.values import Array, Scalar, Stored, attach, host, peek, read_only
from minipy.autodiff import arithmetic, escapes, subscripts, tape
from minipy.autodiff.host_call import map_nested
from minipy.autodiff.writes import share
from minipy.dispatch.scope import current
from minipy.errors import TrackedValueError, user_line, warn
from minipy.numpy._arranging.indexing import getitem, setitem
from minipy.numpy._routing import convert
from minipy.numpy._routing.routes import call
from minipy.numpy._routing.ufuncs import lift_ufunc


def refuse_if_tracked(
    x: object, what: str, remedy: str = "Use the minipy.numpy function instead, wrap the code in minipy.customop"
) -> None:
    """Raise if handing `x` to code that knows no tape would lose a gradient."""
    if isinstance(x, Stored) and tape.is_tracked(x):
        escapes.refuse_in_solver(x)
        raise TrackedValueError(
            f"{what} would drop the gradient of a tracked array ({user_line()}).\n{remedy}, "
            f"{escapes.advice_to_adopt()}or call "
            "minipy.stop_gradient if no gradient is wanted."
        )


def _converting_library() -> str | None:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(1)))
    asker = next((module for module in modules if not module.startswith("minipy.")), "")
    return next((library for library in ("pandas", "numpy.ma") if asker.startswith(f"{library}.")), None)


DECLINED = numpy.empty((), object)
"""What an operand converts to in order that an operator of SciPy's sparse matrices leaves the work to it."""


def asked_by_sparse_operator() -> bool:
    """Tell whether the `__array__` that asks was called for a product or a quotient of one of SciPy's matrices."""
    caller = sys._getframe(1).f_back
    if caller is None or caller.f_code.co_name not in ("_matmul_dispatch", "_mul_dispatch", "_divide"):
        return False
    return caller.f_globals.get("__name__", "").startswith("scipy.sparse._")


@attach(Stored)
def __array__(self: Stored, dtype: DTypeLike = None, copy: bool | None = None) -> numpy.ndarray:
    if dtype is None and not copy and (view := subscripts.lent_to_read(self)) is not None:
        return view
    is_tracked = tape.is_tracked(self)
    if (is_tracked or current().observed) and asked_by_sparse_operator():
        return DECLINED
    if is_tracked and (dtype is None or numpy.dtype(dtype).kind not in "biu"):  # whole numbers lose no gradient
        if library := _converting_library():
            remedy = "Use its operators or minipy.numpy's functions, as in np.matmul(frame, x) for `frame @ x`"
            refuse_if_tracked(self, f"This use of {library}", remedy)
        refuse_if_tracked(self, "Conversion to a plain NumPy array")
    data = numpy.asarray(peek(self))
    if copy or (dtype is not None and numpy.dtype(dtype) != data.dtype):
        if copy is False:
            raise ValueError(f"Conversion to {dtype} needs a copy, which copy=False forbids.")
        return numpy.array(data, dtype)
    if not storage_behind(self).published:
        storage_behind(self).publish()
    return read_only(data)


def _called_by_compiled_library() -> bool:
    """Tell whether NumPy was called by a library that hands its results on to C, which takes no other array."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_globals.get("__name__", "").startswith(("scipy.", "sklearn."))


def _plain(result: object, kwargs: Kwargs) -> Any:
    """Return a result as NumPy's own, unless a tape or a trace follows it or it is the caller's `out`."""
    if current().observer is not None or kwargs.get("out") is not None:
        return result

    def plain(x: object) -> Any:
        return x if tape.is_tracked(x) else share(x) if type(x) is Array else host(x)

    return map_nested(plain, result)


@attach(Stored)
def __array_ufunc__(self: Stored, ufunc: numpy.ufunc, method: str, *inputs: ArrayLike, **kwargs: Any) -> Any:
    result = getattr(lift_ufunc(ufunc), method)(*inputs, **kwargs)
    if ufunc is numpy.equal and method == "__call__":  # as when a key is one of NumPy's scalars
        escapes.warn_if_keys_match(inputs[0], inputs[1], result)
    return _plain(result, kwargs) if _called_by_compiled_library() else result


@attach(Stored)
def __array_function__(self: Stored, function: Function, types: Collection[type], args: Args, kwargs: Kwargs) -> Any:
    result = call(function, args, kwargs)
    return _plain(result, kwargs) if _called_by_compiled_library() else result


def warn_if_tracked(x: Stored, what: str) -> None:
    """Warn if `what` turns `x` into Python objects that a computation could go on with."""
    if tape.is_tracked(x):
        escapes.refuse_in_solver(x)
        warn(f"{what} of a tracked value drops its gradient. Call .asnumpy() first if no gradient is wanted.")


def warn_of_conversion(x: Stored, conversion: type) -> None:
    """Warn if making a Python number of `x` loses a gradient."""
    if tape.is_tracked(x):
        escapes.refuse_in_solver(x)
        warn(
            f"{conversion.__name__}() of a tracked value drops its gradient, as do the math module and a write "
            "to a plain NumPy array. Write `from minipy import math` and `import minipy.numpy as np`, "
            f"{escapes.advice_to_adopt()}or call .item() if no gradient is wanted."
        )


def _lossy(conversion: type) -> Callable[[Stored], Any]:
    def method(self: Stored) -> Any:
        number = conversion(peek(self))
        warn_of_conversion(self, conversion)
        return number

    return method


def _text(conversion: Callable[..., str]) -> Callable[..., str]:
    def method(self: Stored, *args: str) -> str:
        observer = current().observer
        if observer is not None:
            observer.saw_text(self)
        return conversion(host(self), *args)

    return method


for _name, _method in {
    "float": _lossy(float),
    "complex": _lossy(complex),
    "int": arithmetic.conversion(int),
    "bool": arithmetic.__bool__,
    "index": arithmetic.conversion(operator.index),
    "repr": _text(repr),
    "str": _text(str),
    "format": _text(format),
}.items():
    setattr(Stored, f"__{_name}__", _method)
for _name, _conversion in {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}.items():
    setattr(Scalar, f"__{_name}__", arithmetic.conversion(_conversion))  # type: ignore[arg-type]

attach(Array, name="__getitem__")(subscripts.reader(getitem))
attach(Array, name="__setitem__")(subscripts.writer(setitem))
attach(Array, name="__iter__")(subscripts.iterator(getitem))
attach(Scalar, name="__iter__")(None)
attach(Scalar, name="__getitem__")(lambda self, key: getitem(convert.array(self), key))


@attach(Scalar)
def __hash__(self: Scalar) -> int:
    escapes.note_key(self)
    return hash(peek(self))


@attach(Scalar)
def __round__(self: Scalar, ndigits: int | None = None) -> Any:
    if ndigits is not None:
        return numpy.round(self, ndigits)
    return round(peek(numpy.rint(self) if self.dtype.kind == "f" else self))  # so that observers see where it jumps


@attach(Array)
def __contains__(self: Array, value: object) -> bool:
    return bool(numpy.any(self == value))


@attach(Array)
def __delitem__(self: Array, key: Key) -> None:
    raise ValueError("cannot delete array elements")


@attach(Stored)
def __copy__(self: Stored) -> Any:
    return self.copy(order="K")


@attach(Stored)
def __deepcopy__(self: Stored, memo: dict[int, object]) -> Any:
    if self.dtype.hasobject:
        return call(numpy.ndarray.__deepcopy__, (self, memo), {})
    return self.copy(order="K")


@attach(Stored)
def __sizeof__(self: Stored) -> int:
    return layout_of(self).__sizeof__()


@attach(Stored)
def __reduce_ex__(self: Stored, protocol: int) -> Any:
    refuse_if_tracked(self, "Pickling")
    return self.__reduce__()
