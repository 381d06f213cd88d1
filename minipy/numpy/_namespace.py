"""Mirroring a module: each of its public names, made minipy's on first use."""

import functools
import importlib
import importlib.machinery
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Array
from minipy.autodiff import tape
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.numpy._labelled import masks
from minipy.numpy._labelled.base import Carrier
from minipy.numpy._members.memory import handed_out
from minipy.numpy._routing.passing import pass_through
from minipy.numpy._routing.routes import lift
from minipy.numpy._routing.scalar_types import FLOATING_TYPES
from minipy.numpy._routing.ufuncs import lift_ufunc
from minipy.numpy._sequences import series

_DISPATCHER = type(numpy.sum)
_PACKAGE = "minipy.numpy"
_OWN = frozenset({"__path__", "__file__", "__cached__"})  # a mirror does not borrow these

# These build objects over the memory of their arguments, or write to it, so read-only views will not do.
_KEEP_MEMORY = """ma ctypeslib asmatrix mat nested_iters rec.array char.asarray lib.Arrayterator
    lib.recfunctions.assign_fields_by_name lib.recfunctions.recursive_fill_fields"""
_KEEPERS = tuple(f"{_PACKAGE}.{name}." for name in _KEEP_MEMORY.split())


def _call_with_memory(original: Function, args: Args, kwargs: Kwargs) -> Any:
    found = stored_in((args, kwargs))
    if any(tape.is_tracked(x) or isinstance(x, Carrier) for x in found):
        name = getattr(original, "__name__", "")
        if getattr(numpy.ma, name, None) is original:
            return masks.call_of_ma(name, original, args, kwargs)
    else:
        lend = lambda x: handed_out(x, "This call") if type(x) is Array else x
        args, kwargs = map_nested(lend, args), map_nested(lend, kwargs)
    return pass_through(original, args, kwargs)


class _KeepingClass:
    """Stands for a class of NumPy's whose instances keep the memory of an argument."""

    def __init__(self, original: type) -> None:
        self._stands_for = self.__wrapped__ = original
        self.__doc__ = original.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call_with_memory(self._stands_for, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stands_for"), name)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._stands_for)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(getattr(subclass, "_stands_for", subclass), self._stands_for)

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        return (self._stands_for,)

    def __getitem__(self, parameters: object) -> Any:
        return self._stands_for[parameters]  # type: ignore[index]

    def __or__(self, other: object) -> Any:
        return self._stands_for | getattr(other, "_stands_for", other)

    __ror__ = __or__

    def __eq__(self, other: object) -> bool:
        return self._stands_for is getattr(other, "_stands_for", other)

    def __hash__(self) -> int:
        return hash(self._stands_for)

    def __repr__(self) -> str:
        return repr(self._stands_for)


def _keeping(member: object) -> Any:
    if isinstance(member, type):
        keeps = member.__name__ in ("MaskedArray", "Arrayterator")
        return _KeepingClass(member) if keeps else member
    if not callable(member) or isinstance(member, (numpy.ndarray, types.GenericAlias)):
        return member

    def function(*args: Any, **kwargs: Any) -> Any:
        return _call_with_memory(member, args, kwargs)

    for name in ("reduce", "accumulate", "outer"):  # numpy.ma's likenesses of ufuncs
        if hasattr(member, name):
            setattr(function, name, _keeping(getattr(member, name)))
    return functools.update_wrapper(function, member, ("__name__", "__qualname__", "__doc__"), ())


def _counterpart(member: Any, module_name: str, name: str) -> Any:
    if member is numpy.ndarray:
        return Array
    if type(member) is type and member in FLOATING_TYPES:
        return FLOATING_TYPES[member]
    if isinstance(member, numpy.ufunc):
        return lift_ufunc(member)
    if isinstance(member, types.ModuleType):
        ours = f"{module_name}.".startswith(f"{_PACKAGE}.") and hasattr(sys.modules.get(module_name), "__path__")
        return importlib.import_module(f"{module_name}.{name}") if ours and _is_mirrored(member, name) else member
    if f"{module_name}.{name}.".startswith(_KEEPERS):
        member = _keeping(member)
    elif series.is_series(member):
        member = series.counterpart(member)
    elif isinstance(member, _DISPATCHER) or inspect.isroutine(member):
        member = lift(member)
    if getattr(member, "__module__", None) in (lift.__module__, __name__) and not isinstance(member, _KeepingClass):
        member.__module__, member.__qualname__ = module_name, name  # so that it pickles by this name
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
        elif name in _OWN:
            raise AttributeError(name)
        else:
            member = _counterpart(getattr(module, name), namespace["__name__"], name)
        namespace[name] = member
        return member

    return __getattr__, lambda: sorted({*dir(module), *extras} - (_OWN - namespace.keys()))


def _is_mirrored(module: object, name: str) -> bool:
    public = not name.startswith("_") and name not in ("np", "numpy")
    return public and isinstance(module, types.ModuleType) and module.__name__.startswith("numpy.")


class _Submodules:
    """Imports a mirror of each submodule of NumPy that has no file of its own in `minipy/numpy`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        if not name.startswith(f"{_PACKAGE}.") or child.startswith("_"):
            return None
        outer = functools.reduce(getattr, parent.split(".")[2:], numpy)
        try:
            original = importlib.import_module(f"{outer.__name__}.{child}")
        except ModuleNotFoundError:
            original = getattr(outer, child, None)  # type: ignore[assignment]
        if not _is_mirrored(original, child):
            return None
        packaged = hasattr(original, "__path__")
        return importlib.machinery.ModuleSpec(name, self, loader_state=original, is_package=packaged)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        original = module.__spec__.loader_state
        module.__doc__ = original.__doc__
        module.__getattr__, module.__dir__ = mirror(vars(module), original)


sys.meta_path.append(_Submodules())
