"""The route that a call takes: to NumPy on bare arrays, to a composite, or through to NumPy on the host."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.access import is_stale
from minipy.array.types import AnyArray, Args, Function, Kwargs
from minipy.array.values import Array, Scalar, Stored, Value
from minipy.autodiff import tape
from minipy.autodiff.host_call import (
    Proxy,
    settle,
    stored_in,
    with_tracked_aliases,
    without_proxies,
)
from minipy.autodiff.primitive import copy_of, hold
from minipy.autodiff.subscripts import itself_if_array
from minipy.autodiff.untracked import DECLINED, Passage, with_passage
from minipy.dispatch.scope import current
from minipy.errors import (
    NoGradientFuncError,
    PrimitivePolicyError,
    Unsupported,
)
from minipy.numpy._routing import miniature
from minipy.numpy._routing.passing import pass_through, rehearse, store
from minipy.numpy._routing.registry import (
    COMPOSITES,
    DIRECT,
    VIEWING,
    WRITTEN,
    Composite,
    name_of,
    out_position,
    route_of,
)

_VERIFY_ON_ENGINES_UP_TO = 4096  # elements; above it, repeating the work on the host defeats the engine


@functools.cache
def passage_of(original: Function) -> Passage | None:
    """Return the way that an untracked call takes, unless minipy has its own function for every call."""
    if original in VIEWING:
        return Passage(original, None, trusted=True, read_only_up_to=0)
    if original in DIRECT or (original in COMPOSITES and COMPOSITES[original].always):
        return None
    is_of_ufuncs = getattr(original, "__objclass__", None) is numpy.ufunc
    name = f".{original.__name__}".replace(".__call__", "") if is_of_ufuncs else name_of(original)
    trusted = original in COMPOSITES and (getattr(original, "__module__", None) or "numpy").startswith("numpy")
    return Passage(original, name, trusted, 0 if original in WRITTEN else out_position(original))


@functools.cache
def lift(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return minipy's version of a NumPy function."""
    function = with_passage(lambda: passage_of(original), lambda *args, **kwargs: _route(original, args, kwargs))
    if original is numpy.asarray or original is numpy.asanyarray:
        function = itself_if_array(function)
    function.__module__ = __name__
    return functools.update_wrapper(function, original, ("__name__", "__qualname__", "__doc__"), ())


def call(original: Function, args: Args, kwargs: Kwargs, past_direct: bool = False) -> Any:
    """Run minipy's version of `original`. A `direct` function hands a call on with `past_direct`."""
    if (passage := passage_of(original)) is not None and (result := passage.attempt(args, kwargs)) is not DECLINED:
        return result
    return _route(original, args, kwargs, past_direct)


def _route(original: Function, args: Args, kwargs: Kwargs, past_direct: bool = False) -> Any:
    if tape.aliased:
        args, kwargs = with_tracked_aliases((args, kwargs))
    if original in DIRECT and not past_direct:
        if args and isinstance(args[0], Proxy) and (route := route_of(type(args[0]))):
            return route(original, args, kwargs)
        return DIRECT[original](*args, **kwargs)
    found = stored_in(args)
    if kwargs:
        if isinstance(kwargs.get("like"), Value):
            kwargs = {name: value for name, value in kwargs.items() if name != "like"}
        stored_in(kwargs.values(), found)
    for x in found:
        if isinstance(x, Proxy):
            route = route_of(type(x))
            return route(original, args, kwargs) if route else call(original, *without_proxies((args, kwargs)))
    entry = COMPOSITES.get(original)
    if entry is not None and (entry.always or any(map(tape.is_tracked, found)) or _observed(entry, found, args)):
        for x in args:
            if type(x) is not Array and (route := route_of(type(x))) and any(map(tape.is_tracked, found)):
                return route(original, args, kwargs)
        try:
            return _run_composite(original, entry, found, args, kwargs)
        except Unsupported as error:
            return pass_through(original, args, kwargs, str(error))
    return pass_through(original, args, kwargs)


def _observed(entry: Composite, found: list[Stored], args: Args) -> bool:
    """Tell whether an engine or a trace has work to see in this call."""
    if not current().observed or any(x.dtype.kind not in "biufc" for x in found):
        return False
    if any(
        isinstance(x, numpy.ndarray) and (type(x) is not numpy.ndarray or x.dtype.kind not in "biufc") for x in args
    ):
        return False
    if any(type(x) is not numpy.ndarray and not isinstance(x, Value) and hasattr(x, "__array_ufunc__") for x in args):
        return False  # a data frame, say, which NumPy hands the call to
    return bool(found) or entry.creates or any(type(x) is numpy.ndarray for x in args)


def _run_composite(original: Function, entry: Composite, found: list[Stored], args: Args, kwargs: Kwargs) -> Any:
    out, own_args, own_kwargs = None, args, kwargs
    if entry.out_position is not None:
        if len(args) > entry.out_position:
            out, own_args = (
                args[entry.out_position],
                (*args[: entry.out_position], None, *args[entry.out_position + 1 :]),
            )
        elif kwargs.get("out") is not None:
            out, own_kwargs = kwargs["out"], kwargs | {"out": None}
            out = out[0] if type(out) is tuple and len(out) == 1 else out
    expected = model = None
    if entry.verify and (_cheap_on_host(found) or (entry.may_widen and any(x.dtype.char in "ef" for x in found))):
        model = miniature.rehearsed(original, found, args, kwargs) if out is None else None
        expected = rehearse(original, args, kwargs) if model is None else None
    try:
        result = entry.implementation(*own_args, **own_kwargs)
        if out is ...:  # asks for an array where there would be a scalar
            rehearse(original, args, kwargs)
            return result if type(result) is Array else copy_of(hold(result))
        if out is not None:
            if expected is None:
                _check_out(original, result, out, args, kwargs)
            return store(out, result)
    except (Unsupported, NoGradientFuncError, PrimitivePolicyError, MemoryError):
        raise
    except Exception as error:
        if entry.always:
            raise
        _raise_numpys_error(original, args, kwargs)
        try:
            inspect.signature(entry.implementation).bind(*args, **kwargs)
        except TypeError:
            raise Unsupported(f"minipy does not know one of these arguments: {error}") from None
        raise
    if model is not None:
        if miniature.stands(original, result):
            return _conform(result, model, same_shapes=False)
        expected = rehearse(original, args, kwargs)
    return result if expected is None else _conform(result, expected)


def _cheap_on_host(found: list[Stored]) -> bool:
    if current().engine is None:
        return not any(map(is_stale, found))
    return all(not is_stale(x) and x.size <= _VERIFY_ON_ENGINES_UP_TO for x in found)


def _raise_numpys_error(original: Function, args: Args, kwargs: Kwargs) -> None:
    try:
        rehearse(original, args, kwargs)
    except Exception as error:
        raise error from None


def _check_out(original: Function, result: AnyArray, out: object, args: Args, kwargs: Kwargs) -> None:
    """Let NumPy judge an `out` that is not exactly what the result needs."""
    if not isinstance(out, Array) or (out.shape, out.dtype) != (result.shape, result.dtype):
        rehearse(original, args, kwargs)


def _conform(result: Any, expected: object, same_shapes: bool = True) -> Any:
    """Give a composite's result the container, the dtype and the scalar-or-array kind of NumPy's."""
    if isinstance(expected, (tuple, list)) and isinstance(result, (tuple, list)):
        members = [_conform(a, b, same_shapes) for a, b in zip(result, expected, strict=True)]
        return members if isinstance(expected, list) else tuple.__new__(type(expected), members)
    if not isinstance(result, Value) or not isinstance(expected, (numpy.ndarray, numpy.generic)):
        return result
    if same_shapes and result.shape != expected.shape:
        raise AssertionError(f"minipy computed shape {result.shape} where NumPy gives {expected.shape}.")
    is_array = isinstance(expected, numpy.ndarray)
    if result.dtype == expected.dtype and (type(result) is Array) == is_array:
        return result
    return settle(copy_of(hold(result), expected.dtype, kind=Array if is_array else Scalar))
