"""The state that a function reaches other than through its arguments, and a quick check that it still holds."""

import collections
import dis
import enum
import functools
import hashlib
import io
import operator
import os
import pickle
import random
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from minipy.array import Stored
from minipy.compiler.buffers import Untraceable
from minipy.custom import CustomOp
from minipy.dispatch.policy import Policy
from minipy.host_call import INERT
from minipy.numpy._ufuncs import Ufunc
from minipy.tape import Operation

MOST_OBJECTS = 50_000

_MISSING = object()
_LIBRARIES = frozenset(
    "minipy numpy scipy mxnet cupy cupyx torch jax pandas sklearn matplotlib pytest _pytest tqdm IPython".split()
)
_SEALED_MODULES = frozenset("logging threading _thread tqdm _pytest matplotlib IPython re typing pathlib".split())
_CONCURRENT_MODULES = frozenset({"concurrent", "multiprocessing", "joblib", "dask"})
# A custom operator runs again in each call, so what it reaches needs no guard.
_SEALED = (CustomOp, Policy, Operation, Ufunc, numpy.ufunc, enum.Enum, io.IOBase, numpy.dtype)
_DYNAMIC = frozenset({"getattr", "hasattr", "vars", "__dict__", "__getattr__", "attrgetter"})
_MAKES_GENERATOR = frozenset({"default_rng", "RandomState", "Generator", "Random", "SystemRandom"})
_PLAIN_BASES = ("builtins", "abc", "typing", "types", "argparse")
_STANDARD = os.path.dirname(os.__file__)


def _package(x: Any) -> str:
    name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return (getattr(sys.modules.get(package), "__file__", None) or _STANDARD).startswith(_STANDARD)
    return package in _LIBRARIES


@functools.lru_cache(maxsize=4096)
def _mentions(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...], frozenset[str]]:
    """Return the globals that code names, the modules it imports, and every name that may be an attribute."""
    instructions = list(dis.get_instructions(code))
    named = [i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")]
    imported = [i.argval for i in instructions if i.opname == "IMPORT_NAME"]
    attributes = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = _mentions(constant)
            named += inner[0]
            imported += inner[1]
            attributes |= inner[2]
    return tuple(dict.fromkeys(named)), tuple(dict.fromkeys(imported)), frozenset(attributes)


def _is_unrecorded_random(x: Any) -> bool:
    makers = (numpy.random.default_rng, numpy.random.RandomState, numpy.random.Generator, random.Random)
    return any(x is source for source in (numpy, numpy.random, random, *makers))


def _contents(x: Any) -> bytes:
    array = numpy.asarray(x)
    if array.dtype.hasobject:
        raise Untraceable("it reaches an array of Python objects")
    mask = numpy.ma.getmaskarray(x).tobytes() if isinstance(x, numpy.ndarray) and hasattr(x, "mask") else b""
    return b"%a%a%a" % (array.shape, array.strides, array.dtype.str) + mask + array.tobytes("A")


class State:
    """Closures, named globals, defaults, partials, containers and attributes, followed from some roots.

    `key` is equal for states that a function cannot tell apart, the values in `arrays` aside: those are
    inputs of its program. An attribute is followed only if some reached code names it.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.arrays: list[Stored] = []
        self.generators: list[Any] = []
        self.objects: dict[int, Any] = {}  # all that was reached; `key` holds some by identity, so they must live
        self.problem: str | None = None
        self.programs: Any = None
        self._tokens: list[Any] = []
        self._entries: list[tuple[Any, Any, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._sequences: list[tuple[Any, tuple[Any, ...]]] = []
        self._sizes: list[tuple[Any, int]] = []
        self._data: list[tuple[Any, bytes]] = []
        self._order: dict[int, int] = {}
        self._names: set[str] = set()
        self._unnamed: list[tuple[Any, str]] = []
        self._queue = collections.deque(roots)
        try:
            while self._queue:
                while self._queue:
                    self._visit(self._queue.popleft())
                waiting, self._unnamed = self._unnamed, []
                for namespace, name in waiting:
                    self._offer(namespace, name)
        except Untraceable as error:
            self.problem = str(error)
        self.key = (self.problem,) if self.problem else tuple(self._tokens)

    def holds(self) -> bool:
        """Tell whether everything is as it was found."""
        for mapping, name, value in self._entries:
            if mapping.get(name, _MISSING) is not value:
                return False
        for holder, name, value in self._attributes:
            try:
                if getattr(holder, name) is not value:
                    return False
            except (AttributeError, ValueError):  # an unset slot or cell
                if value is not _MISSING:
                    return False
        for live, seen in self._sequences:
            if len(live) != len(seen) or not all(map(operator.is_, live, seen)):
                return False
        for mapping, size in self._sizes:
            if len(mapping) != size:
                return False
        return not self._data or all(_contents(x) == seen for x, seen in self._data)

    def _entry(self, mapping: Any, name: str) -> None:
        value = mapping.get(name, _MISSING)
        self._entries.append((mapping, name, value))
        self._tokens.append(name)
        self._queue.append(value)

    def _attribute(self, holder: Any, name: str, follow: bool = True) -> None:
        try:
            value = getattr(holder, name)
        except (AttributeError, ValueError):
            value = _MISSING
        self._attributes.append((holder, name, value))
        if follow:
            self._queue.append(value)

    def _offer(self, namespace: Any, name: str) -> None:
        if name in self._names or not self._names.isdisjoint(_DYNAMIC):
            self._entry(namespace, name)
        else:
            self._unnamed.append((namespace, name))

    def _namespace(self, namespace: Any, everything: bool = False) -> None:
        self._sizes.append((namespace, len(namespace)))
        for name, value in list(namespace.items()):
            if not (isinstance(name, str) and name.startswith("__") and name.endswith("__")):
                (self._entry if everything else self._offer)(namespace, name)
            elif name == "__wrapped__" or (isinstance(value, types.FunctionType) and name != "__init__"):
                self._entry(namespace, name)  # operators are called without being named

    def _members(self, live: Any) -> None:
        seen = tuple(live)
        self._sequences.append((live, seen))
        if len(seen) > 16 and INERT.issuperset(map(type, seen)):
            self._tokens.append(pickle.dumps(seen))
        else:
            self._tokens.append(len(seen))
            self._queue += seen

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if kind in (float, complex) or isinstance(x, numpy.generic):
            self._tokens.append((kind, numpy.asarray(x).dtype, numpy.asarray(x).tobytes()))
        elif kind in INERT and kind is not type or x is _MISSING:
            self._tokens.append((kind, x))
        elif id(x) in self._order:
            self._tokens.append(self._order[id(x)])
        else:
            self._order[id(x)], self.objects[id(x)] = len(self._order), x
            if len(self._order) > MOST_OBJECTS:
                raise Untraceable(f"it reaches over {MOST_OBJECTS:,} objects; pass what it needs as arguments")
            self._tokens.append(kind)
            self._open(x)

    def _open(self, x: Any) -> None:
        if isinstance(x, Stored):
            self.arrays.append(x)
            self._attribute(x, "_data", follow=False)
            self._tokens.append((x._data.shape, x._data.strides, x._data.dtype))
        elif isinstance(x, (list, tuple, set, frozenset, collections.deque, bytearray)):
            self._members(x)
            self._instance(x)
        elif isinstance(x, (dict, types.MappingProxyType)):
            self._members(x.keys())
            self._members(x.values())
            self._instance(x)
        elif isinstance(x, types.FunctionType):
            self._function(x)
        elif isinstance(x, functools.partial):
            self._queue += (x.func, x.args, x.keywords)
        elif isinstance(x, types.MethodType):
            self._queue += (x.__func__, x.__self__)
        elif isinstance(x, (staticmethod, classmethod)):
            self._queue.append(x.__func__)
        elif isinstance(x, property):
            self._queue += (x.fget, x.fset)
        elif isinstance(x, slice):
            self._queue += (x.start, x.stop, x.step)
        else:
            self._object(x)

    def _function(self, function: types.FunctionType) -> None:
        self._tokens.append(function.__code__)
        self._refuse_concurrency(function)
        for cell in function.__closure__ or ():
            self._attribute(cell, "cell_contents")
        if _is_library(str(function.__globals__.get("__name__")).partition(".")[0]):
            return
        self._attribute(function, "__code__", follow=False)  # reloading tools replace it
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        self._namespace(vars(function))
        named, imported, attributes = _mentions(function.__code__)
        self._names |= attributes
        for name in named:
            if name in function.__globals__ or name not in function.__builtins__:  # type: ignore[attr-defined]
                self._entry(function.__globals__, name)
        modules = [sys.modules[name] for name in imported if name in sys.modules]
        self._queue += modules
        used = [*modules, *(function.__globals__.get(name) for name in named)]
        if not attributes.isdisjoint(_MAKES_GENERATOR) and any(map(_is_unrecorded_random, used)):
            raise Untraceable("it may make a random generator that minipy does not record; use minipy.numpy.random")
        if not attributes.isdisjoint({"Thread", "globals", "eval", "exec", "urandom"}):
            raise Untraceable("it uses threads, `globals`, `eval`, `exec` or `urandom`, which a trace cannot follow")

    def _refuse_concurrency(self, x: Any) -> None:
        if _package(x) in _CONCURRENT_MODULES:
            raise Untraceable("it reaches a pool of threads or processes, whose work a trace cannot see")

    def _object(self, x: Any) -> None:
        self._tokens.append(id(x))
        is_owner = isinstance(x, (type, types.ModuleType))
        package = _package(x if is_owner else type(x))
        self._refuse_concurrency(x if is_owner else type(x))
        if isinstance(x, _SEALED) or package in _SEALED_MODULES and not isinstance(x, threading.local):
            return
        if is_owner:
            if not _is_library(package):
                self._namespace(vars(x))
                if isinstance(x, type):
                    self._queue += x.__bases__
        elif isinstance(x, random.SystemRandom):
            raise Untraceable("it reaches a SystemRandom, whose draws cannot be recorded")
        elif isinstance(
            x, (random.Random, numpy.random.RandomState, numpy.random.Generator, numpy.random.BitGenerator)
        ):
            self.generators.append(x)
        elif isinstance(x, Iterator):
            raise Untraceable(f"it reaches an iterator (a {type(x).__name__}); pass each item as an argument")
        elif isinstance(x, numpy.ndarray) or (package in ("pandas", "torch") and hasattr(type(x), "__array__")):
            self._array(x)
        elif hasattr(x, "__self__") and callable(x):
            self._queue.append(x.__self__)
        elif hasattr(type(x), "_reached_by_jit"):
            self._queue += x._reached_by_jit()
        else:
            self._instance(x)

    def _array(self, x: Any) -> None:
        try:
            contents = _contents(x)
        except (TypeError, RuntimeError) as error:
            raise Untraceable(f"it reaches a {type(x).__name__} whose values cannot be read: {error}") from None
        self._data.append((x, contents))
        self._tokens[-1] = hashlib.blake2b(contents).digest()

    def _instance(self, x: Any) -> None:
        kind = type(x)
        library = _is_library(_package(kind))
        if not library:
            self._queue.append(kind)
        # A library's methods are not read, so any of its attributes may matter.
        everything = hasattr(kind, "__dataclass_fields__") or any(
            _is_library(_package(base)) and base.__module__ not in _PLAIN_BASES for base in kind.__mro__
        )
        if isinstance(getattr(x, "__dict__", None), dict):
            self._namespace(vars(x), everything)
        for base in kind.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._attribute(x, name)
