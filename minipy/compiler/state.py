"""The state that a function reaches other than through its arguments."""

import array
import collections
import contextlib
import contextvars
import functools
import hashlib
import importlib.util
import io
import os
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from minipy.array import Stored, borrow
from minipy.compiler.buffers import Untraceable
from minipy.compiler.mentions import has_unread_methods, is_library, mentions, names_in_methods, package_of
from minipy.compiler.snapshot import MISSING, Snapshot
from minipy.custom import CustomOp
from minipy.dispatch.policy import Policy
from minipy.host_call import INERT
from minipy.numpy._ufuncs import Ufunc
from minipy.tape import Operation

MOST_OBJECTS = 50_000

_PLAIN_VALUES = INERT - {type}
_LONG = 16  # members; more plain values than this make one token

# Not looked into. A custom operator runs again in each call, so what it reaches needs no guard.
_SEALED = (CustomOp, Policy, Operation, Ufunc, numpy.ufunc, io.IOBase, numpy.dtype)
_SEALED_PACKAGES = frozenset("logging threading _thread tqdm _pytest matplotlib IPython re typing pathlib".split())
_CONCURRENT_PACKAGES = frozenset({"concurrent", "multiprocessing", "joblib", "dask"})
_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator, numpy.random.BitGenerator)
_DICTIONARY_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()))
_SPAWNERS = (numpy.random.SeedSequence, numpy.random.Generator, numpy.random.BitGenerator)

# Names that change what the code which mentions them may reach.
_ANY_ATTRIBUTE = frozenset("getattr setattr hasattr vars __dict__ attrgetter methodcaller deepcopy".split())
_ANY_CLASS = frozenset({"type", "__class__"})  # it may make an instance of a class that it does not name
_MAKES_GENERATOR = frozenset({"default_rng", "RandomState", "Generator", "Random", "SystemRandom"})
_UNFOLLOWED = frozenset("Thread urandom SeedSequence uuid4 secrets".split())
_UNFOLLOWED_BUILTINS = frozenset({"globals", "eval", "exec"})

_MAKERS = (numpy.random.default_rng, numpy.random.RandomState, numpy.random.Generator, random.Random)
_HOMES_OF_MAKERS = (numpy, numpy.random, random)
_MAY_MAKE_GENERATOR = "it may make a random generator that minipy does not record; use minipy.numpy.random"


class State:
    """Closures, named globals, defaults, partials, containers and attributes, followed from some roots.

    `key` is equal for states that a function cannot tell apart, the values in `arrays` aside: those are
    inputs of its program. It describes containers and functions by what they hold, plain NumPy arrays by
    their contents, and other objects by identity. It is valid while `holds()` and while `identified` live.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        walk = _Walk(roots)
        self.problem, self.key = walk.problem, (walk.problem,) if walk.problem else tuple(walk.tokens)
        self.arrays, self.generators, self.identified = walk.arrays, walk.generators, walk.identified
        self.compares_types = walk.compares_types  # whether its code may ask `type(x) is float`
        self.plain = [borrow(x) for x in walk.plain]
        self.plain_ids = frozenset(map(id, walk.plain))
        self.holds, self.replace = walk.snapshot.holds, walk.snapshot.replace
        self.programs: Any = None  # for the owner's use
        # A state is looked up by its roots' `id`, which must not pass to another object. See `weak_roots` too.
        self._roots = [x for x in roots if id(x) not in walk.identified]

    def objects(self) -> dict[int, Any]:
        """Return the objects that `key` has by identity, by their `id`."""
        return {number: x() if type(x) is _WeakRoot else x for number, x in self.identified.items()}

    def weak_roots(self) -> list[Any]:
        """Return the roots that this state does not keep alive. It must be dropped when one of them dies."""
        return [x() for x in self.identified.values() if type(x) is _WeakRoot]


class _WeakRoot(weakref.ref):  # type: ignore[type-arg]
    """An argument such as `self`, which a compiled function must not keep alive."""


class _Context:
    """The values of the context variables, as a mapping that a snapshot can read."""

    @staticmethod
    def get(variable: contextvars.ContextVar[Any], default: Any) -> Any:
        return variable.get(default)


class _Walk:
    """One pass, breadth first, over all that some roots reach.

    An attribute is followed only if some reached code names it, so a model's history of losses is no guard.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.snapshot = Snapshot()
        self.tokens: list[Any] = []
        self.arrays: list[Stored] = []
        self.plain: list[numpy.ndarray] = []
        self.generators: list[Any] = []
        self.identified: dict[int, Any] = {}
        self.problem: str | None = None
        self.compares_types = False
        self._roots = {id(x): x for x in roots}
        self._queue = collections.deque(roots)
        self._seen: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its `id` is not used again
        self._classes: dict[type, None] = {}
        self._constructed: set[type] = set()
        self._names: set[str] = set()
        self._unnamed: list[tuple[Any, str]] = []
        try:
            self._run()
        except Untraceable as error:
            self.problem = str(error)

    def _run(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(self._queue.popleft())
            # The code met in this round may name what was passed over before.
            waiting, self._unnamed = self._unnamed, []
            for namespace, name in waiting:
                self._offer(namespace, name)
            for kind in list(self._classes) if not self._names.isdisjoint(_ANY_CLASS) else ():
                self._constructors(kind)
        if "spawn" in self._names and any(isinstance(x, _SPAWNERS) for _, x in self._seen.values()):
            raise Untraceable(_MAY_MAKE_GENERATOR)

    # Following references

    def _entry(self, mapping: Any, name: str) -> None:
        self.tokens.append(name)
        self._queue.append(self.snapshot.entry(mapping, name))

    def _attribute(self, holder: Any, name: str) -> None:
        self._queue.append(self.snapshot.attribute(holder, name))

    def _offer(self, namespace: Any, name: str) -> None:
        if name in self._names or not self._names.isdisjoint(_ANY_ATTRIBUTE):
            self._entry(namespace, name)
        else:
            self._unnamed.append((namespace, name))

    def _namespace(self, namespace: Any, everything: bool = False) -> None:
        for name in self.snapshot.names(namespace):
            value = namespace[name]
            if not (isinstance(name, str) and name.startswith("__") and name.endswith("__")):
                (self._entry if everything else self._offer)(namespace, name)
            elif name not in ("__init__", "__new__", "__annotate__") and callable(value) and type(value) is not type:
                self._entry(namespace, name)  # operators are called without being named

    def _members(self, live: Any) -> None:
        seen = self.snapshot.members(live)
        if len(seen) > _LONG and _PLAIN_VALUES.issuperset(map(type, seen)):
            self.tokens.append(pickle.dumps(seen))
        else:
            self.tokens.append(len(seen))
            self._queue += seen

    def _identify(self, x: Any) -> Any:
        """Put the identity of `x` in the key. Return `x`, or a stand-in that does not keep it alive."""
        self.tokens.append(id(x))
        self.identified[id(x)] = x
        if id(x) in self._roots and not isinstance(x, (type, types.ModuleType)):
            with contextlib.suppress(TypeError):
                self.identified[id(x)] = _WeakRoot(x)
                return weakref.proxy(x)
        return x

    # Each kind of object

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if kind in (float, complex) or (isinstance(x, numpy.generic) and not isinstance(x, numpy.void)):
            self.tokens.append((kind, numpy.asarray(x).dtype, numpy.asarray(x).tobytes()))  # NaN equals itself
        elif kind in _PLAIN_VALUES or x is MISSING:
            self.tokens.append((kind, x))
        elif id(x) in self._seen:
            self.tokens.append(self._seen[id(x)][0])
        elif len(self._seen) >= MOST_OBJECTS:
            raise Untraceable(f"it reaches over {MOST_OBJECTS:,} objects; pass what it needs as arguments")
        else:
            self._seen[id(x)] = len(self._seen), x
            self.tokens.append(kind)
            self._open(x)

    def _open(self, x: Any) -> None:
        if isinstance(x, Stored):
            self.arrays.append(x)
            data = self.snapshot.attribute(x, "_raw")
            self.tokens.append((data.shape, data.strides, data.dtype))
        elif isinstance(x, (list, tuple, set, frozenset, collections.deque)):
            self._members(x)
            self._instance(x, x)
        elif isinstance(x, (dict, types.MappingProxyType)):
            self._dictionary(x)
        elif isinstance(x, _DICTIONARY_VIEWS):
            self._queue.append(x.mapping)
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
        elif isinstance(x, (type, types.ModuleType)):
            self._class_or_module(x)
        else:
            self._object(x)

    def _dictionary(self, x: Any) -> None:
        self._members(x.keys())
        if len(x) > _LONG and _PLAIN_VALUES.issuperset(map(type, x.values())):
            self._members(x.values())
        else:
            self._queue += [self.snapshot.entry(x, key) for key in list(x)]
        if isinstance(x, collections.defaultdict):
            self._attribute(x, "default_factory")
        self._instance(x, x)

    def _function(self, function: types.FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        self.tokens.append(code)
        _refuse_concurrency(function)
        enclosed = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":  # which `super()` uses, to make no instance
                enclosed.append(self.snapshot.attribute(cell, "cell_contents"))
        self._queue += enclosed
        if is_library(str(space.get("__name__")).partition(".")[0]):
            return
        self.snapshot.attribute(function, "__code__")  # reloading tools replace it
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        self._namespace(vars(function))
        named = mentions(code)
        self._names |= named.attributes
        self.compares_types |= {"type", "float"}.issubset(named.globals)
        for name in named.globals:
            if name in space or name not in function.__builtins__:  # type: ignore[attr-defined]
                self._entry(space, name)
        modules = [importlib.util.resolve_name(name, space.get("__package__")) for name in named.imports]
        for name in modules:
            self._entry(sys.modules, name)
        if not named.attributes.isdisjoint({"environ", "getenv"}):
            self._queue.append(os.environ)
        if unfollowed := sorted(named.attributes & _UNFOLLOWED | _UNFOLLOWED_BUILTINS.intersection(named.globals)):
            raise Untraceable(f"{code.co_name} uses `{unfollowed[0]}`, which a trace cannot follow")
        used = [*enclosed, *map(sys.modules.get, modules), *map(space.get, named.globals)]
        names_maker = not named.attributes.isdisjoint(_MAKES_GENERATOR)
        if _is_any(used, _MAKERS) or (names_maker and _is_any([*used, *self._roots.values()], _HOMES_OF_MAKERS)):
            raise Untraceable(_MAY_MAKE_GENERATOR)

    def _class_or_module(self, x: Any) -> None:
        self._identify(x)
        _refuse_concurrency(x)
        if isinstance(x, type):
            self._class(x)
            self._class(type(x))
            self._constructors(x)
        elif not is_library(package_of(x)):
            self._namespace(vars(x))

    def _class(self, kind: type) -> None:
        """Follow what an instance gets from its class."""
        for base in kind.__mro__:
            if package_of(base) == "minipy":
                self._names |= names_in_methods(base) - _ANY_ATTRIBUTE - _ANY_CLASS
            elif base not in self._classes and not is_library(package_of(base)):
                self._classes[base] = None
                self._namespace(vars(base), everything=has_unread_methods(kind))

    def _constructors(self, kind: type) -> None:
        """Follow the code that makes an instance. It names every attribute, so it is left out where it can be."""
        for base in kind.__mro__:
            if base in self._classes and base not in self._constructed:
                self._constructed.add(base)
                for name in ("__init__", "__new__"):
                    if name in vars(base):
                        self._entry(vars(base), name)

    def _object(self, x: Any) -> None:
        package = package_of(type(x))
        _refuse_concurrency(type(x))
        if isinstance(x, (numpy.ndarray, numpy.void, bytearray, memoryview, array.array)) or (
            package in ("pandas", "torch") and hasattr(type(x), "__array__")
        ):
            return self._by_content(x)
        holder = self._identify(x)
        if isinstance(x, _SEALED) or (package in _SEALED_PACKAGES and not isinstance(x, threading.local)):
            pass
        elif isinstance(x, random.SystemRandom):
            raise Untraceable("it reaches a SystemRandom, whose draws cannot be recorded")
        elif isinstance(x, _GENERATORS):
            self.generators.append(x)
        elif isinstance(x, Iterator):
            raise Untraceable(f"it reaches an iterator (a {type(x).__name__}); pass each item as an argument")
        elif isinstance(x, contextvars.ContextVar) and not x.name.startswith("minipy"):
            self._queue.append(self.snapshot.entry(_Context, x))
        elif isinstance(x, weakref.ref):
            self._queue.append(x())
        elif callable(x) and hasattr(type(x), "__self__"):  # a method that is written in C
            self._queue.append(x.__self__)
        elif hasattr(type(x), "_reached_by_jit"):
            self._queue += x._reached_by_jit()
        else:
            self._instance(x, holder)
        return None

    def _by_content(self, x: Any) -> None:
        layout, data = self.snapshot.contents(x)
        self.tokens += (layout, hashlib.blake2b(data).digest())
        if isinstance(x, numpy.ndarray):
            self.plain.append(x)
            if type(x) is not numpy.ndarray and not is_library(package_of(type(x))):
                self._instance(x, x)

    def _instance(self, x: Any, holder: Any) -> None:
        kind = type(x)
        self._class(kind)
        if kind in self._classes:
            self.snapshot.attribute(holder, "__class__")
        if isinstance(getattr(x, "__dict__", None), dict):
            # It can be replaced whole, and that of a `threading.local` differs between threads.
            namespace = self.snapshot.attribute(holder, "__dict__")
            self._namespace(namespace, everything=hasattr(kind, "__dataclass_fields__") or has_unread_methods(kind))
        for base in kind.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._attribute(holder, name)


def _is_any(values: Sequence[Any], candidates: Sequence[Any]) -> bool:
    return not set(map(id, values)).isdisjoint(map(id, candidates))


def _refuse_concurrency(x: Any) -> None:
    if package_of(x) in _CONCURRENT_PACKAGES:
        raise Untraceable("it reaches a pool of threads or processes, whose work a trace cannot see")
