"""Subclasses of SciPy's interpolants that can hold minipy's arrays.

An object that is built from constants is SciPy's own, whole. One that is built where a tape, a trace or an engine
must see the work has only *fields*: its public attributes, as minipy's arrays. *Formulas* read those attributes, so
they serve both. Any other method first makes the object SciPy's own again, and raises if a field is tracked.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar, Self, TypeVar

import numpy

from minipy.array.types import AnyArray, Args, Function, Kwargs
from minipy.array.values import Stored, Value, wrap
from minipy.autodiff import tape
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.dispatch.scope import current
from minipy.errors import Unsupported, no_derivative, user_line
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse

CLASSES: dict[type, type["Interpolant"]] = {}
"""minipy's version of each of SciPy's classes."""

_Class = TypeVar("_Class", bound=type["Interpolant"])


def double(x: object) -> AnyArray:
    """Return an argument as an array of float64 or complex128, in which SciPy interpolates."""
    array = convert.array(x)
    return convert.array(array, complex if array.dtype.kind == "c" else float)


def rows(x: object, axis: int) -> AnyArray:
    """Like `double`, with `axis` first."""
    return numpy.moveaxis(convert.array(double(x)), axis, 0)


def per_row(x: AnyArray, ndim: int) -> AnyArray:
    """Return `x` with further axes of length 1, up to `ndim`."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


def placed(values: AnyArray, shape: tuple[int, ...], axis: int) -> AnyArray:
    """Return one row of `values` for each query point, with the points' `shape` in the place of `axis`."""
    moved = numpy.moveaxis(convert.array(values), 0, axis)
    return moved.reshape(moved.shape[:axis] + shape + moved.shape[axis + 1 :])


def insist(valid: AnyArray | numpy.bool_) -> None:
    """Make a compiled function check values that SciPy has just accepted. If they differ, SciPy is asked again."""
    if current().observer is not None:
        fails(numpy.logical_not(valid))


def fails(failure: AnyArray | numpy.bool_) -> bool:
    """Tell whether a call must raise. In a compiled loop or callback, that is checked as it runs."""
    observer = current().observer
    return not (observer is not None and isinstance(failure, Stored) and observer.rules_out(failure)) and bool(failure)


def insist_on_samples(x: AnyArray, *values: AnyArray) -> None:
    """Like `insist`, for increasing points and finite values."""
    if current().observer is not None:
        finite = (numpy.isfinite(v).all() for v in (x, *values))
        insist(functools.reduce(numpy.logical_and, finite, (x[1:] > x[:-1]).all()))


def is_tracked(*nested: object) -> bool:
    """Tell whether a gradient could flow through any of some arguments."""
    return any(map(tape.is_tracked, stored_in(nested)))


def _plain(nested: object) -> Any:
    return map_nested(lambda x: x.asnumpy() if isinstance(x, Value) else x, nested)


def _ours(x: object) -> object:
    if type(x) in CLASSES:
        made = object.__new__(CLASSES[type(x)])
        state = x.__getstate__()
        for part in state if isinstance(state, tuple) else (state,):  # a dict, and then the slots
            for name, member in (part or {}).items():  # type: ignore[attr-defined]
                setattr(made, name, member)
        return made
    # A copy, since a method may return what its object holds.
    return wrap(x.copy()) if type(x) is numpy.ndarray else x


def route(name: str, original: Function, formula: Function | None, args: Args, kwargs: Kwargs) -> Any:
    """Run `formula` if the call must be seen, and otherwise, or if that declines, SciPy's `original`."""
    objects = [x for x in (*args, *kwargs.values()) if isinstance(x, Interpolant) and "_fields" in vars(x)]
    tracked = is_tracked(args, kwargs, [x._fields for x in objects])
    if formula is not None and (tracked or objects or current().observed):
        try:
            return formula(*args, **kwargs)
        except Unsupported as error:
            name = f"{name} ({error})"
    if tracked:
        raise no_derivative(f"scipy.interpolate.{name}", user_line())
    for x in objects:
        x._become_plain(name)
    return map_nested(_ours, original(*_plain(args), **_plain(kwargs)))


class Interpolant:
    """The base of minipy's versions, ahead of SciPy's class. See `version_of`."""

    _original: ClassVar[type]
    _formulas: ClassVar[dict[str, Function]] = {}
    _fields: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("_fields", {})
        if name in fields:
            return fields[name]
        if fields and name[:2] != "__" and _is_scipys(sys._getframe(1)):
            self._become_plain(f"{self._original.__name__}, as an argument of {sys._getframe(1).f_code.co_name},")
            return getattr(self, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _become_plain(self, name: str) -> None:
        if is_tracked(self._fields):
            raise no_derivative(f"scipy.interpolate.{name}", user_line())
        self._restore(**_plain(vars(self).pop("_fields")))

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_fields", ()):
            self._fields[name] = value
        else:
            super().__setattr__(name, value)

    def _hold(self, **fields: object) -> Self:
        vars(self)["_fields"] = fields
        return self

    def _restore(self, **fields: Any) -> None:
        """Become SciPy's own object, from plain fields. By default they are its arguments."""
        self._original.__init__(self, **fields)  # type: ignore[misc]

    def _checked(self, *args: object, **kwargs: object) -> Any:
        """Return SciPy's object for these arguments, or raise its error. Only its options may be read."""
        return rehearse(self._original, args, kwargs)

    @classmethod
    def _made(cls, **fields: object) -> Self:
        return object.__new__(cls)._hold(**fields)


def _method(name: str, original: Function, formula: Function | None) -> Function:
    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"))
    def method(self: Interpolant, /, *args: Any, **kwargs: Any) -> Any:
        if "_fields" not in vars(self) and _is_scipys(sys._getframe(1)):
            return original(self, *args, **kwargs)  # its caller needs NumPy's arrays back
        return route(name, original, formula, (self, *args), kwargs)

    return method


def _field(name: str, original: property) -> property:
    def get(self: Interpolant) -> object:
        return self._fields[name] if name in vars(self).get("_fields", ()) else original.__get__(self)

    return original.getter(get)


def _is_scipys(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.interpolate")


def version_of(original: type) -> Callable[[_Class], _Class]:
    """Make a class minipy's version of `original`, its last base. Its public methods become formulas."""

    def register(cls: _Class) -> _Class:
        public = [name for name in dir(original) if name[0] != "_" or name in ("__init__", "__call__")]
        cls._formulas = cls._formulas | {name: vars(cls)[name] for name in public if name in vars(cls)}
        for name in public:
            if inspect.isfunction(member := inspect.getattr_static(original, name)):
                title = original.__name__ + ("" if name[0] == "_" else f".{name}")
                setattr(cls, name, _method(title, member, cls._formulas.get(name)))
            elif isinstance(member, classmethod) and name in vars(cls):
                formula = inspect.unwrap(cls._formulas[name])
                setattr(cls, name, classmethod(_method(f"{original.__name__}.{name}", member.__func__, formula)))
            elif isinstance(member, property):
                setattr(cls, name, _field(name, member))
        cls._original, cls.__doc__, cls.__module__ = original, original.__doc__, "minipy.scipy.interpolate"
        CLASSES[original] = cls
        return cls

    return register
