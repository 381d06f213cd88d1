"""`numpy.polynomial` and `poly1d`, whose code is plain Python over NumPy's functions.

Each function has a *twin*: the installed NumPy's own code, with globals in which `np` is `minipy.numpy`. A
function's twin is its composite, and a class's twin is a subclass with the twins of its methods.
"""

import abc
import builtins
import contextvars
import functools
import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.primitive import copy_of
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.routes import lift
from minipy.numpy._sequences.dropped_zeros import combining, evaluating, keeping_zeros, shortened

_PACKAGE = "numpy.polynomial"
_BASES = ("poly", "cheb", "leg", "lag", "herm", "herme")
_LEFT_ALONE = ("__array__", "__init_subclass__")
_REFLECTED = ("add", "sub", "mul", "floordiv", "mod", "divmod")
_COMBINING = "add sub mul mulx pow der int".split()
_COMBINING_METHODS = """__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __neg__ __pos__ __pow__ deriv integ copy
    convert""".split()


def is_series(member: object) -> bool:
    """Tell whether `member` is a function or a class that has a twin."""
    if isinstance(member, types.ModuleType) or not callable(member):
        return False
    return member is numpy.poly1d or (getattr(member, "__module__", None) or "").startswith(f"{_PACKAGE}.")


def counterpart(member: Function) -> Function:
    """Return what the namespace holds in place of a member for which `is_series` is true."""
    if isinstance(member, type):
        return _twin_class(member)
    name = member.__name__
    if hasattr(inspect.unwrap(member), "__code__") and name != "format_float":
        composite(member, verify=False)(getattr(_twin_module(member.__module__), name))
    return lift(member)


def _without_derivative(result: ArrayLike, name: str, *sources: Stored) -> AnyArray:
    """Return a copy of `result` that raises in the backward pass, since NumPy took a zero for no term at all."""
    result = copy_of(convert.array(result), detach=True)
    tape.record_no_derivative(f"numpy's {name}, where it drops a coefficient of zero,", sources, result)
    return result


def _trimming(trim: Function) -> Function:
    def function(seq: Any, *args: Any, **kwargs: Any) -> Any:
        if keeping_zeros.get() and tape.is_tracked(seq):
            return seq
        rest = trim(seq, *args, **kwargs)
        if len(rest) == len(seq) or not tape.is_tracked(seq):
            return rest
        rest = convert.array(rest) if len(rest) else numpy.zeros_like(seq[:1])
        return shortened(seq, rest, "numpy's polynomial code, where it drops a coefficient of zero,")

    return function


def _skipping_zero(twin: Function, parameter: str) -> Function:
    """Guard a function that gives a shorter series when its `parameter` is a lone zero."""

    @functools.wraps(twin)
    def function(*args: Any, **kwargs: Any) -> Any:
        result = twin(*args, **kwargs)
        if len(result) > 1:
            return result
        given = convert.stored(inspect.signature(twin).bind(*args, **kwargs).arguments[parameter])
        dropped = tape.is_tracked(given) and not given.any()
        return _without_derivative(result, twin.__name__, given) if dropped else result

    return function


def _multiplying(twin: Function, utilities: types.ModuleType) -> Function:
    """Spare a product the zeros that are zero whatever the tracked coefficients are."""

    def untrimmed(c1: ArrayLike, c2: ArrayLike) -> AnyArray:
        keeping_zeros.set(True)  # a recurrence multiplies by each term of a factor, the missing ones too
        return twin(c1, c2)

    @functools.wraps(twin)
    def function(c1: ArrayLike, c2: ArrayLike) -> Any:
        factors = utilities.as_series([c1, c2])
        if not any(map(tape.is_tracked, factors)):
            return twin(*factors)
        if any(not tape.is_tracked(c) and not c.any() for c in factors):
            return twin(*(copy_of(c, detach=True) for c in factors))
        return utilities.trimseq(contextvars.copy_context().run(untrimmed, *factors))

    return function


def _import(
    name: str,
    scope: Mapping[str, object] | None = None,
    local: Mapping[str, object] | None = None,
    names: Sequence[str] = (),
    level: int = 0,
) -> types.ModuleType:
    """Give a twin that imports from a neighbouring module the twins of that module."""
    module = builtins.__import__(name, scope, local, names, level)
    return _twin_module(module.__name__) if names and module.__name__.startswith(f"{_PACKAGE}.") else module


def _twin(function: Function, scope: dict[str, Any]) -> Function:
    f = inspect.unwrap(function)
    twin = types.FunctionType(f.__code__, scope, f.__name__, f.__defaults__, f.__closure__)
    twin.__kwdefaults__ = f.__kwdefaults__
    return twin


@functools.cache
def _twin_module(name: str) -> types.ModuleType:
    ours, module = sys.modules["minipy.numpy"], types.ModuleType(name)
    scope = vars(module)
    scope.update(vars(sys.modules[name]), __builtins__=vars(builtins) | {"__import__": _import})
    for key, member in list(scope.items()):
        if key in ("np", "NX"):
            scope[key] = ours
        elif key == "la":
            scope[key] = ours.linalg
        elif key == "pu":
            scope[key] = _twin_module(member.__name__)
        elif isinstance(member, type) or not callable(member):
            continue
        elif vars(numpy).get(key) is member:
            scope[key] = getattr(ours, key)
        elif getattr(member, "__module__", None) == name:
            scope[key] = _twin(member, scope)
    for key in scope.keys() & {"trimseq", "trim_zeros"}:
        scope[key] = _trimming(scope[key])
    for suffix, parameter in (("mulx", "c"), ("int", "c"), ("line", "scl")) if name.startswith(_PACKAGE) else ():
        for key in scope.keys() & {basis + suffix for basis in _BASES}:
            scope[key] = _skipping_zero(scope[key], parameter)
    for key in scope.keys() & {f"{basis}mul" for basis in _BASES} if name.startswith(_PACKAGE) else ():
        scope[key] = _multiplying(scope[key], scope["pu"])
    if name.startswith(_PACKAGE):
        for key in scope.keys() & {basis + suffix for basis in _BASES for suffix in _COMBINING}:
            scope[key] = combining(scope[key])
        for key in scope.keys() & {f"{basis}val" for basis in _BASES}:
            scope[key] = evaluating(scope[key], 1)
    return module


class _TwinClass(abc.ABCMeta):
    """Makes NumPy's own series pass for instances of the twin, so that the two mix."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__base__) if "_is_twin" in vars(cls) else super().__instancecheck__(instance)  # type: ignore[arg-type]


def _twin_member(member: Any) -> Any:
    if isinstance(member, (staticmethod, classmethod)):
        return type(member)(_twin_member(member.__func__))
    if isinstance(member, property):
        return property(_twin_member(member.fget), _twin_member(member.fset), doc=member.__doc__)
    if not isinstance(member, types.FunctionType):
        return member
    module = _twin_module(member.__globals__["__name__"])
    is_method = "." in member.__qualname__
    return _twin(member, vars(module)) if is_method else getattr(module, member.__name__)


def _reflecting(reflected: Function, forward: str) -> Function:
    """Python gives `a + b` to a subclass on the right first, whose method expects no series on the left."""

    def method(self: Any, other: Any) -> Any:
        if type(other) is not type(self).__base__:
            return reflected(self, other)
        left = object.__new__(type(self))
        vars(left).update(vars(other))
        return getattr(left, forward)(self)

    return method


def _dividing(method: Function) -> Function:
    """Division by a number ignores leading zeros. That by a polynomial does not."""
    by_number = combining(method)
    return lambda self, other: (by_number if numpy.isscalar(other) else method)(self, other)


@functools.cache
def _twin_class(original: type) -> type:
    inherited = {name: member for base in reversed(original.__mro__[:-1]) for name, member in vars(base).items()}
    members = {
        name: _twin_member(member)
        for name, member in inherited.items()
        if isinstance(member, (types.FunctionType, staticmethod, classmethod, property)) and name not in _LEFT_ALONE
    }
    for name in _REFLECTED:
        if f"__r{name}__" in members:
            members[f"__r{name}__"] = _reflecting(members[f"__r{name}__"], f"__{name}__")
    for name in members.keys() & _COMBINING_METHODS:
        members[name] = combining(members[name])
    for name in members.keys() & {"__call__", "__getitem__"}:
        members[name] = evaluating(members[name], 0)
    if "__truediv__" in members:
        members["__truediv__"] = _dividing(members["__truediv__"])
    members |= {"__module__": f"minipy.{original.__module__}", "__doc__": original.__doc__, "_is_twin": True}
    twin = _TwinClass(original.__name__, (original,), members)
    # The methods of `poly1d` name their class, where the others ask their instance.
    vars(_twin_module(original.__init__.__globals__["__name__"]))[original.__name__] = twin  # type: ignore[misc]
    return twin
