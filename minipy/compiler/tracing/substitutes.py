"""What rewritten code calls in the place of Python's functions, so that a trace need not guard their arguments."""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy

from minipy import math as our_math
from minipy.array.values import Array, HostScalar, Scalar, Stored, peek
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, call_on_host, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.basics import tree
from minipy.compiler.tracing import output, purity
from minipy.compiler.tracing.logs import Log
from minipy.compiler.tracing.mentions import package_of
from minipy.compiler.tracing.text import relay
from minipy.compiler.tracing.trace import Trace
from minipy.errors import user_line
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._members.protocols import warn_of_conversion
from minipy.numpy._random import generators
from minipy.numpy._routing import conversions, convert
from minipy.numpy._routing.ufuncs import lift_ufunc
from minipy.transforms.weak import Weak, WeakInt, as_weak, fits, is_varying, is_weak, whole

Function = Callable[..., Any]

_FLOAT = numpy.dtype(float)
_DECLINED = object()
_UFUNCS = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh".split()},
    **{name: name for name in "fabs hypot copysign fmod degrees radians isnan isinf isfinite".split()},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
    "pow": "power",
}
_WITHOUT_UFUNCS = "erf erfc gamma lgamma remainder nextafter ulp isclose modf".split()
_TAKE_REAL_NUMBERS = frozenset(
    """json marshal decimal fractions statistics csv sqlite3 datetime queue multiprocessing pprint torch
    matplotlib""".split()
)


def _is_real(x: object) -> bool:
    if isinstance(x, (Stored, HostScalar, numpy.number)):
        return not x.ndim and x.dtype.kind in "biuf" and x.dtype.itemsize <= 8
    return fits(x)


def _is_traced_number(x: object) -> bool:
    return is_varying(x) and _is_real(x)


def _detached(x: Stored, dtype: numpy.dtype) -> Scalar:
    return copy_of(x, dtype, kind=Scalar, detach=True)


def _float(trace: Trace, x: Any = 0.0, *others: object) -> object:
    if others or not _is_traced_number(x):
        return _DECLINED
    if tape.is_tracked(x):
        warn_of_conversion(x, float)
        trace.dropped_at.add(user_line())
    if type(x) is Weak and not trace.doubts.behind((x,)):
        return x
    with trace.whatever_the_type():
        return as_weak(_detached(x, _FLOAT))


def _whole(python: Function, ufunc: numpy.ufunc, trace: Trace, x: Any = 0, *others: object) -> object:
    if (
        others
        or not _is_traced_number(x)
        or (python is not int and x.dtype.kind != "f")
        or not (python is int or isinstance(x, Scalar))
    ):
        return _DECLINED
    with trace.whatever_the_type():
        return whole(python, ufunc, x if is_weak(x) else _detached(x, x.dtype))


def _item(x: Stored, trace: Trace, *others: object) -> object:
    if others or x.size != 1 or not is_varying(x) or x.dtype.kind not in "iuf" or x.dtype.itemsize > 8:
        return _DECLINED
    number = _detached(x.reshape(()) if x.ndim else x, _FLOAT if x.dtype.kind == "f" else x.dtype)
    return as_weak(number) if x.dtype.kind == "f" else whole(int, numpy.trunc, number)


def _len(trace: Trace, x: object = None, *others: object) -> object:
    return x.length() if isinstance(x, Log) and not others else _DECLINED


def _type(trace: Trace, x: Any = None, *others: object) -> object:
    """Return the class that a traced scalar would have in plain NumPy code."""
    if others or not isinstance(x, Scalar) or tape.is_tracked(x) or not is_varying(x):
        return _DECLINED
    if trace.doubts.behind((x,)):
        trace.abandon(f"it asks for the `type` of a number that `min` or `max` chose ({user_line()})")
    return x._python if is_weak(x) else x.dtype.type


def _math(python: Function, ufunc: numpy.ufunc | None, trace: Trace, *args: Any) -> object:
    if not any(map(is_varying, args)) or not all(map(_is_real, args)):
        return _DECLINED
    floats = [_float(trace, x) if is_varying(x) else float(x) for x in args]
    if ufunc is not None and len(args) == ufunc.nin:
        with numpy.errstate(all="ignore"):
            result = lift_ufunc(ufunc)(*floats)
        if result.dtype == bool:
            return bool(result)
        if lift_ufunc(numpy.isfinite)(result):  # or else Python may raise
            return as_weak(result)
    return call_on_host(python, tuple(floats), {}, Exchange())


def _extreme(python: Function, beats: numpy.ufunc, trace: Trace, *args: Any, carries: bool = False) -> object:
    items = args if len(args) != 1 else args[0] if type(args[0]) in (list, tuple) else ()
    if len(args) == 1 and type(x := args[0]) is Array and x.ndim == 1 and x.dtype.kind in "biuf" and is_varying(x):
        items = tuple(x)
    if not any(map(is_varying, items)) or not all(map(_is_real, items)):
        return _DECLINED
    return functools.reduce(
        lambda best, other: (
            _better(trace, beats, best, other, carries)
            if is_varying(best) or is_varying(other)
            else python(best, other)
        ),
        items,
    )


def _better(trace: Trace, beats: numpy.ufunc, best: Any, other: Any, carries: bool) -> object:
    """Return `other if beats(other, best) else best`, with no guard on the choice where that can be done.

    With `carries`, a Python number that wins may carry the loser's gradient.
    """
    condition = lift_ufunc(beats)(other, best)
    chosen, loser = (other, best) if condition._host() else (best, other)
    in_python = lambda x: is_weak(x) or type(x) in (int, float)
    dtypes = {dtype for x in (best, other) if (dtype := trace.doubts.dtype(x)) is not None}
    doubts = trace.doubts.behind((best, other))
    are_alike = in_python(best) == in_python(other) and (
        not in_python(best) or isinstance(best, int) == isinstance(other, int)
    )
    if not are_alike and not dtypes:
        dtypes = {_FLOAT}
    is_int = type(chosen) in (int, WeakInt)
    is_mixed = len(dtypes) > 1 or (not are_alike and (is_int or next(iter(dtypes)).kind != "f"))
    if is_mixed or (in_python(chosen) and tape.is_tracked(loser) and not carries):
        return other if condition else best
    dtype = numpy.dtype(numpy.int64 if is_int else float) if in_python(chosen) else chosen.dtype
    with trace.whatever_the_type():
        result = copy_of(select.apply(condition, *(convert.stored(x, dtype) for x in (other, best))), kind=Scalar)
    if doubts or not are_alike:
        trace.doubts.note(result, dtypes.pop(), [*doubts, condition])
    return as_weak(result) if in_python(chosen) else result


_ROUNDINGS: dict[Function, numpy.ufunc] = {
    int: numpy.trunc,
    round: numpy.rint,
    math.floor: numpy.floor,
    math.ceil: numpy.ceil,
    math.trunc: numpy.trunc,
}
_OF_NUMBERS: dict[object, Function] = {
    float: _float,
    len: _len,
    min: functools.partial(_extreme, min, numpy.less),
    max: functools.partial(_extreme, max, numpy.greater),
    **{python: functools.partial(_whole, python, ufunc) for python, ufunc in _ROUNDINGS.items()},
    **{
        getattr(math, name): functools.partial(_math, getattr(math, name), getattr(numpy, twin))
        for name, twin in _UFUNCS.items()
    },
    **{getattr(math, name): functools.partial(_math, getattr(math, name), None) for name in _WITHOUT_UFUNCS},
}


def _unless_tracked(version: Function, trace: Trace, *args: object) -> object:
    return _DECLINED if any(map(tape.is_tracked, args)) else version(trace, *args)


_OF_NUMBERS |= {
    ours: functools.partial(_unless_tracked, _OF_NUMBERS[original])
    for ours, original in our_math.ORIGINALS.items()
    if original in _OF_NUMBERS
}
_OF_NUMBERS[conversions.kept_float] = functools.partial(_unless_tracked, _float)
_OF_NUMBERS[conversions.kept_item] = functools.partial(
    _unless_tracked, lambda trace, x, *where: _item(x, trace, *where) if isinstance(x, Stored) else _DECLINED
)
_BY_ID = {id(function): version for function, version in _OF_NUMBERS.items()}


def _or_else(version: Function, function: Function, trace: Trace) -> Function:
    def call(*args: object, **kwargs: object) -> object:
        result = _DECLINED if kwargs else version(trace, *args)
        return relay(function, args, kwargs) if result is _DECLINED else result

    return call


def _drawing(function: Function, source: Any) -> Function:
    def call(*args: object, **kwargs: object) -> object:
        if "out" in kwargs or any(map(tape.is_tracked, stored_in((args, kwargs)))):
            return relay(function, args, kwargs)
        return generators.call_of(source, function.__name__, args, kwargs)

    return call


def _with_real_numbers(function: Function) -> Function:
    def call(*args: object, **kwargs: object) -> object:
        real = lambda x: peek(x) if is_weak(x) else x
        return relay(function, *tree.map_leaves(real, (args, kwargs), keep_unchanged=True))

    return call


def chooser(trace: Trace, function: Function) -> Function | None:
    """Return the version of `min` or `max` whose result goes through `choices`; None for any other function."""
    if trace.hides_types or (function is not min and function is not max):
        return None
    return _or_else(functools.partial(_BY_ID[id(function)], carries=True), function, trace)


def takes_text(trace: Trace, function: Function) -> Function | None:
    """Return the version of a function that only puts text out or keeps it, and can be given a `Text`."""
    if function is print:
        return output.printer(trace)
    if type(function) is types.MethodType and function.__func__ is Log.append:
        return function
    if type(function) in (types.MethodType, types.FunctionType) and package_of(function) == "logging":
        return output.logger_for(trace, function)
    return None


def for_library(function: Function) -> Function:
    """Return a library's function, made to get real numbers if it may take no others."""
    kinds = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
    if not isinstance(function, kinds):
        return function
    home = purity.name_in_c(function)[0] if type(function) is types.BuiltinFunctionType else package_of(function)
    return _with_real_numbers(function) if purity.home_of(home) in _TAKE_REAL_NUMBERS else function


def substitute(trace: Trace, function: Function) -> Function | None:
    """Return the version of `function` that a trace can follow, if it has one."""
    owner = (
        getattr(function, "__self__", None) if type(function) in (types.MethodType, types.BuiltinMethodType) else None
    )
    if not trace.hides_types and id(function) in _BY_ID:
        return _or_else(_BY_ID[id(function)], function, trace)
    if function is type:
        return _or_else(_type, function, trace)
    if owner is None:
        return None
    if not trace.hides_types and isinstance(owner, Stored) and function.__name__ == "item":
        return _or_else(functools.partial(_item, owner), function, trace)
    is_plain = type(owner) in (numpy.random.Generator, numpy.random.RandomState)
    if is_plain and not trace.watch.is_private(owner) and purity.is_draw(function):
        return _drawing(function, owner)
    return None
