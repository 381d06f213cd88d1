"""Copies of SciPy's Python code that see minipy's `numpy`, `scipy` and `math`. SciPy itself stays as it is.

A copy shares its original's bytecode. Its globals are the original's, each replaced as it is first read.
"""

import builtins
import contextlib
import importlib
import inspect
import sys
import threading
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy

import minipy.numpy
from minipy.array.values import Value
from minipy.numpy._routing.conversions import kept_float
from minipy.numpy._routing.ufuncs import lift_ufunc

FOLLOWED: dict[object, bool] = {}
"""The functions and bound methods whose copies serve tracked calls, and whether each may have special cases."""

_made: dict[int, tuple[object, Any]] = {}  # each original is kept, so that its id stays its own
_making = threading.RLock()


def follow(owner: object, names: str, has_cases: bool = True) -> None:
    """Declare that these members of a module or an object are formulas, with no search and no approximation.

    Without `has_cases`, their tests for equality only check the arguments or pair conjugates.
    """
    FOLLOWED.update({getattr(owner, name): has_cases for name in names.split() if hasattr(owner, name)})


class _FloatClass(type):
    def __call__(cls, *args: object) -> object:
        return kept_float(*args)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, float)


class _Float(metaclass=_FloatClass):
    """`float`, whose calls keep the gradient."""

    dtype = numpy.dtype(float)


class _Globals(dict[str, Any]):
    def __init__(self, original: dict[str, Any]) -> None:
        super().__init__({name: x for name, x in original.items() if name.startswith("__")})
        self._original = original

    def __missing__(self, name: str) -> Any:
        if name not in self._original:
            return self.setdefault(name, _Float if name == "float" else vars(builtins)[name])
        if (member := self._original[name]) is vars(numpy).get(name):
            return self.setdefault(name, getattr(minipy.numpy, name))
        return self.setdefault(name, counterpart(member))


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return counterpart(getattr(sys.modules[self.__name__], name))


def _is_scipys_python(module: object) -> bool:
    return str(module).startswith("scipy.") and str(getattr(sys.modules.get(str(module)), "__file__", "")).endswith(
        "py"
    )


def _public(x: object) -> object:
    """Return what minipy has under the public name of a function, if it has one."""
    name, parts = getattr(x, "__name__", None), str(getattr(x, "__module__", "")).split(".")
    for home in (".".join(parts[:n]) for n in (1, 2, 3)):
        if isinstance(name, str) and "._" not in f"{home}.{name}" and vars(sys.modules.get(home, sys)).get(name) is x:
            with contextlib.suppress(ImportError):
                return getattr(importlib.import_module(f"minipy.{home}"), name, None)
    return None


def counterpart(x: Any) -> Any:
    """Return what copied code sees in the place of `x`."""
    if type(x) is dict:  # a table may hold functions and classes
        return {key: counterpart(member) for key, member in x.items()}
    if type(x) in (list, tuple):
        return type(x)(map(counterpart, x))
    if inspect.isfunction(x) and x.__name__ == "is_numpy_array":  # it goes by `type`
        return lambda array: isinstance(array, Value) or x(array)
    if isinstance(x, numpy.ufunc):
        return lift_ufunc(x)
    if isinstance(x, ModuleType):
        if x.__name__ in ("numpy", "numpy.linalg", "numpy.fft", "math"):
            return importlib.import_module(f"minipy.{x.__name__}")
        return _Module(x.__name__) if x.__name__.partition(".")[0] == "scipy" else x
    if (made := copied(x)) is not x and not inspect.isfunction(x):
        return made
    public = _public(x) if callable(x) else None
    return made if public is None or x in FOLLOWED else public


def copied(x: Any) -> Any:
    """Return the copy of a function, a method, a class or an object of SciPy's; and anything else as it is."""
    if isinstance(x, MethodType):
        return MethodType(copied(x.__func__), copied(x.__self__))
    if isinstance(x, property):
        return property(copied(x.fget), copied(x.fset))
    if isinstance(x, (staticmethod, classmethod)):
        return type(x)(copied(x.__func__))
    if isinstance(x, (FunctionType, type)):
        with _making:
            if id(x) in _made:
                return _made[id(x)][1]
            return _class(x) if isinstance(x, type) else _function(x)
    if (kind := copied(type(x))) is type(x):
        return x
    made, state = object.__new__(kind), x.__getstate__()
    getattr(made, "__setstate__", vars(made).update)(state or {})  # a distribution binds its methods anew
    return made


def _function(x: FunctionType) -> FunctionType:
    if not _is_scipys_python(x.__globals__.get("__name__")):
        return x
    _, names = _made.setdefault(id(x.__globals__), (x.__globals__, _Globals(x.__globals__)))
    cells = tuple(CellType() for _ in x.__closure__ or ())
    made = FunctionType(x.__code__, names, x.__name__, x.__defaults__, cells)
    made.__kwdefaults__ = x.__kwdefaults__
    vars(made).update(vars(x))
    _made[id(x)] = x, made
    for cell, original in zip(cells, x.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            cell.cell_contents = counterpart(original.cell_contents)
    return made


def _class(x: type) -> type:
    is_plain = type(x) is type and "__slots__" not in vars(x)
    if not (is_plain and x is not object and all(_is_scipys_python(base.__module__) for base in x.__mro__[:-1])):
        return x
    made = type(x.__name__, tuple(map(copied, x.__bases__)), {})
    _made[id(x)] = x, made
    for name, member in vars(x).items():
        if not inspect.isgetsetdescriptor(member):
            setattr(made, name, copied(member))
    return made
