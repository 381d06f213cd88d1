"""Mirroring a module: each of its public names, made minipy's on first use."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array import Array
from minipy.numpy._registry import lift
from minipy.numpy._ufuncs import lift_ufunc

_DISPATCHER = type(numpy.sum)


def _counterpart(member: Any, module_name: str, name: str) -> Any:
    if member is numpy.ndarray:
        return Array
    if isinstance(member, numpy.ufunc):
        return lift_ufunc(member)
    if isinstance(member, _DISPATCHER) or inspect.isroutine(member):
        function = lift(member)
        if function.__module__ == lift.__module__:  # so that it pickles by this name
            function.__module__, function.__qualname__ = module_name, name
        return function
    return member


def mirror(
    namespace: dict[str, Any], module: types.ModuleType, extras: dict[str, Any] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a module, given its globals, that stands in for `module`."""
    extras = {} if extras is None else extras

    def __getattr__(name: str) -> Any:
        if name in extras:
            member = extras[name]
        elif name == "__all__":
            member = list(getattr(module, "__all__", None) or (n for n in vars(module) if n[0] != "_"))
        elif name in ("__path__", "__file__", "__cached__"):
            raise AttributeError(name)
        else:
            member = _counterpart(getattr(module, name), namespace["__name__"], name)
        namespace[name] = member
        return member

    return __getattr__, lambda: sorted({*dir(module), *extras})
