"""Mirroring SciPy's modules, and the route that a call to one of their functions takes."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy

from minipy import tape
from minipy.array import peek, read_only, wrap
from minipy.dispatch.scope import current
from minipy.errors import TrackedValueError, user_line
from minipy.host_call import map_nested, stored_in
from minipy.numpy._registry import COMPOSITES, WRITTEN, call, lift
from minipy.numpy._ufuncs import lift_ufunc

_PURE = ("scipy.special", "scipy.linalg", "scipy.signal", "scipy.fft", "scipy.ndimage")
"""Subpackages whose results depend on their arguments alone, so that `jit` may replay a call."""

_CALLBACKS = (types.FunctionType, types.MethodType, functools.partial)


def _refuse_tracked(values: Any, what: str, original: Any) -> None:
    if any(map(tape.is_tracked, stored_in(values))):
        raise TrackedValueError(
            f"SciPy's {original.__name__} has no derivative, and {what} is tracked ({user_line()}).\n"
            "Wrap that value in minipy.stop_gradient, or give the call a rule with minipy.customop."
        )


def _watched(original: Any, x: Any) -> Any:
    """Make a callback raise if it returns a tracked value: one that it closes over, which no argument shows."""
    if not isinstance(x, _CALLBACKS):
        return x

    @functools.wraps(x)
    def callback(*args: Any, **kwargs: Any) -> Any:
        result = x(*args, **kwargs)
        _refuse_tracked((result,), "the result of its callback", original)
        return result

    return callback


def _parameters(original: Any) -> list[str]:
    try:
        return list(inspect.signature(original).parameters)
    except (TypeError, ValueError):
        return []


def lift_function(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return minipy's version of one of SciPy's functions or bound methods."""
    names = _parameters(original)
    permissions = {position: name for position, name in enumerate(names) if name.startswith("overwrite_")}
    module = getattr(original, "__module__", None) or ""
    if module.startswith("scipy.ndimage") and "output" in names:
        WRITTEN[original] = (names.index("output"), "output")

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if permissions:
            # LAPACK ignores the read-only flag, and no tape or engine would learn of its write.
            args = tuple(False if position in permissions else x for position, x in enumerate(args))
            kwargs = {name: False if name in permissions.values() else x for name, x in kwargs.items()}
        if original in COMPOSITES:
            return call(original, args, kwargs)
        if tape.is_recording():
            args, kwargs = map_nested(functools.partial(_watched, original), (args, kwargs))
        if current().trace is None or (module.startswith(_PURE) and not any(map(callable, (*args, *kwargs.values())))):
            return call(original, args, kwargs)
        # A replay would miss what callbacks and objects hold, so the trace follows the call as it does user code.
        _refuse_tracked((args, kwargs), "one of its arguments", original)
        args, kwargs = map_nested(lambda x: x if type(x) is numpy.ndarray else read_only(peek(x)), (args, kwargs))
        return map_nested(lambda x: wrap(x) if hasattr(x, "dtype") else x, original(*args, **kwargs))

    return function


def _counterpart(member: Any, module_name: str, name: str) -> Any:
    if isinstance(member, numpy.ufunc):
        return lift_ufunc(member)
    if isinstance(member, types.ModuleType) and member.__name__.startswith("scipy.") and "._" not in member.__name__:
        return importlib.import_module(f"minipy.{member.__name__}")
    if isinstance(member, type(numpy.sum)):
        return lift(member)
    if inspect.isroutine(member):
        function = lift_function(member)
        function.__module__, function.__qualname__ = module_name, name  # so that it pickles by this name
        return function
    return member


def mirror(
    namespace: dict[str, Any], module: types.ModuleType, extras: dict[str, Any] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a module, given its globals, that stands in for `module`."""
    if hasattr(module, "__path__"):
        namespace.setdefault("__path__", [])  # only a package can have submodules imported

    def __getattr__(name: str) -> Any:
        if extras and name in extras:
            member = extras[name]
        elif name == "__all__":
            member = list(getattr(module, "__all__", None) or (n for n in vars(module) if n[0] != "_"))
        elif name.startswith("_") and name != "__version__":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        else:
            member = _counterpart(getattr(module, name), namespace["__name__"], name)
        namespace[name] = member
        return member

    return __getattr__, lambda: [name for name in dir(module) if name[0] != "_"]


class _Subpackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports `minipy.scipy.x` as a mirror of `scipy.x`, where there is no file of that name."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith("minipy.scipy.") or "._" in fullname:
            return None
        found = importlib.util.find_spec(fullname.removeprefix("minipy."))
        return found and importlib.machinery.ModuleSpec(fullname, self)

    def exec_module(self, module: types.ModuleType) -> None:
        original, namespace = importlib.import_module(module.__name__.removeprefix("minipy.")), vars(module)
        namespace["__doc__"] = f"minipy's version of `{original.__name__}`."
        namespace["__getattr__"], namespace["__dir__"] = mirror(namespace, original)


def serve_subpackages() -> None:
    """Make each public module of SciPy importable under `minipy.scipy`."""
    sys.meta_path.append(_Subpackages())
