"""One pass over all that a function may reach, which finds its guards and what no guard covers."""

import argparse
import array
import collections
import contextvars
import enum
import functools
import gc
import hashlib
import io
import logging
import operator
import os
import pathlib
import random
import re
import sys
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy

from minipy.array.access import LAYOUT_SLOT
from minipy.array.values import Stored
from minipy.autodiff.tape import Operation
from minipy.basics import generators
from minipy.compiler.guards.definitions import ANY_CLASS, DRAW, IMPURE, Definitions
from minipy.compiler.guards.references import LONG, PLAIN_VALUES
from minipy.compiler.guards.snapshot import MISSING
from minipy.compiler.guards.unknowns import Unknown
from minipy.compiler.guards.variables import Habits
from minipy.compiler.tracing import purity
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.mentions import (
    SHOWS,
    has_unread_methods,
    is_foreign,
    is_library,
    is_template,
    package_of,
)
from minipy.custom import CustomOp
from minipy.dispatch.policy import Policy
from minipy.numpy._routing.ufuncs import Ufunc

MOST_OBJECTS = 50_000


# Not looked into. A custom operator runs again in each call, so what it reaches needs no guard.
_SEALED = (CustomOp, Policy, Operation, Ufunc, numpy.ufunc, numpy.dtype, pathlib.PurePath)
_GENERATORS = generators.classes()
_DICTIONARY_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()))
_HELD_BY_GUARDS = (
    *(list, dict, set, frozenset, collections.deque, bytearray, memoryview, array.array),
    *(types.FunctionType, types.MethodType, functools.partial, *_GENERATORS),
)
_CACHED = type(functools.cache(len))

_CACHE_ITSELF = Unknown("it uses {} of a cache, whose counts a program would neither read nor change")
_ITERATOR = Unknown("it uses {}, an iterator; pass each item as an argument")


class _Context:
    """The values of the context variables, as a mapping that a snapshot can read."""

    @staticmethod
    def get(variable: contextvars.ContextVar[Any], default: object) -> object:
        return variable.get(default)


class Walk(Definitions):
    """One pass, breadth first, over all that some roots reach.

    An attribute is followed only if some reached code names it, so a model's history of losses is no guard.
    """

    def __init__(self, roots: Sequence[Any], habits: Habits) -> None:
        super().__init__(roots, habits)
        self.arrays: list[Stored] = []
        self.plain: list[numpy.ndarray] = []
        self.generators: list[Any] = []
        self.problem: str | None = None
        self._seen: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its `id` is not used again
        self._sealed = {id(os.environ._data)}  # type: ignore[attr-defined]  # dicts that only their owners may fill
        try:
            self._run()
        except Untraceable as error:
            self.problem = str(error)
        self.size = len(self._seen)
        if any(id(log) in self._seen for _, _, log in self.log_places):
            self.problem = "it appends to a list that it also reaches through a tuple, a default or a bound method"

    def _run(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(self._queue.popleft())
            self._reconsider()
            self._read_whole(any_may_be_made=id(types.SimpleNamespace) in self._seen)
            for kind in list(self._classes) if not self.names.isdisjoint(ANY_CLASS) else ():
                self._constructors(kind)
        if SHOWS in self.names:
            self.tokens.append(repr(self.snapshot.answer(numpy.get_printoptions)))
        for x in self.plain if "flags" in self.names else ():
            self.tokens.append(self.snapshot.answer(functools.partial(operator.attrgetter("flags.writeable"), x)))

    def _fields(self, dtype: numpy.dtype) -> None:
        """Guard the names of a dtype's fields, which can be set in place, and its metadata."""
        if dtype.metadata:
            self._follow(list(dtype.metadata.values()))
        if dtype.names is not None:
            self.tokens.append(self.snapshot.answer(lambda: dtype.names))
            for name in dtype.names:
                self._fields(dtype[name].base)

    def _visit(self, x: object) -> None:
        kind = type(x)
        if kind in (float, complex) or (issubclass(kind, numpy.generic) and kind is not numpy.void):
            self.tokens.append((kind, numpy.asarray(x).dtype, numpy.asarray(x).tobytes()))  # NaN equals itself
            if hasattr(x, "__dict__"):  # of a user's subclass
                self._instance(x, x)
        elif kind in PLAIN_VALUES or x is MISSING:
            self.tokens.append((kind, x))
            if type(x) is str and "{" in x:  # a template, as in "{0.rate}"
                self.names.update(re.findall(r"\.(\w+)", x))
            elif is_template(x):
                self.names.add(SHOWS)
            elif isinstance(x, numpy.dtype):
                self._fields(x)
        elif id(x) in self._seen:
            self.tokens.append(self._seen[id(x)][0])
        elif len(self._seen) >= MOST_OBJECTS:
            raise Untraceable(f"it reaches over {MOST_OBJECTS:,} objects; pass what it needs as arguments")
        else:
            self._seen[id(x)] = len(self._seen), x
            self.tokens.append(kind)
            self._source = id(x)
            self._open(x)

    def _open(self, x: Any) -> None:
        if type(x) in weakref.ProxyTypes or x is sys.modules:
            self._opaque(x)
        elif isinstance(x, Stored):
            self.arrays.append(x)
            data = self.snapshot.attribute(x, LAYOUT_SLOT)
            self.tokens.append((data.shape, data.strides, data.dtype))
            self._fields(data.dtype)
        elif isinstance(x, (list, tuple, set, frozenset, collections.deque)):
            if isinstance(x, (list, collections.deque)):
                self._holder(x)  # type: ignore[arg-type]
            self._list(x) if isinstance(x, list) else self._members(x)
            self._instance(x, x)
        elif isinstance(x, (dict, types.MappingProxyType)):
            self._dictionary(x)
        elif isinstance(x, _DICTIONARY_VIEWS):
            self._follow([x.mapping])
        elif isinstance(x, types.FunctionType):
            self._function(x)
        elif isinstance(x, functools.partial):
            self._follow((x.func, x.args, x.keywords))
            self._if_named(x, vars(x))
        elif isinstance(x, types.MethodType):
            self._follow((x.__func__, x.__self__))
        elif isinstance(x, (staticmethod, classmethod)):
            self._follow([x.__func__])
        elif isinstance(x, property):
            self._follow((x.fget, x.fset))
        elif isinstance(x, slice):
            self._follow((x.start, x.stop, x.step))
        elif isinstance(x, (type, types.ModuleType)):
            self._class_or_module(x)
        else:
            self._object(x)

    def _dictionary(self, x: Mapping[object, object]) -> None:
        if isinstance(x, dict) and id(x) not in self._sealed:
            self._holder(x)
        self._members(self.snapshot.view(x.keys(), x))
        if len(x) > LONG and PLAIN_VALUES.issuperset(map(type, x.values())) and not self._has_habits(x, ()):
            self._members(self.snapshot.view(x.values(), x))
        else:
            self._follow([self.snapshot.entry(x, key) for key in list(x) if not self._is_unguarded(x, key)])
        if isinstance(x, collections.defaultdict):
            self._attribute(x, "default_factory")
        self._instance(x, x)

    def _object(self, x: Any) -> None:
        kind = type(x)
        package = package_of(kind)
        if isinstance(x, (numpy.ndarray, numpy.void, bytearray, memoryview, array.array)) or (
            package in ("pandas", "torch") and hasattr(kind, "__array__")
        ):
            return self._by_content(x)
        holder = self._identify(x)
        if hasattr(kind, "_reached_by_jit"):
            self._follow(x._reached_by_jit())
            self._if_named(holder, (name for name in getattr(x, "__dict__", ()) if name[0] != "_"))
            if issubclass(kind, Operation):  # its rules can be replaced
                self.snapshot.answer(x._reached_by_jit)
        elif isinstance(x, numpy.ufunc) and x.types and all(loop.endswith("O") for loop in x.types):
            self._opaque(x)  # made by `frompyfunc`, from a function that it does not show
        elif isinstance(x, (*_SEALED, random.SystemRandom)):
            pass
        elif isinstance(x, (*_GENERATORS, numpy.random.SeedSequence)):
            self._generator(x)
        elif isinstance(x, logging.Logger):
            self.tokens.append(self.snapshot.answer(lambda: (x.getEffectiveLevel(), x.disabled, x.manager.disable)))
        elif isinstance(x, io.IOBase) and "w" in str(getattr(x, "mode", "")) and "+" not in x.mode:  # type: ignore[attr-defined]
            self._attribute(x, "closed")  # all else that can be done with it is a call
        elif isinstance(x, Iterator) and (is_library(package) or purity.hides_state(kind)):
            self.unknown[id(x)] = _ITERATOR
        elif isinstance(x, contextvars.ContextVar):
            self._follow(
                []
                if x.name.startswith("minipy")
                else [self.snapshot.entry(cast("Mapping[object, object]", _Context), x)]
            )
        elif isinstance(x, weakref.ref):
            self._weak_reference(x)
        elif isinstance(x, (operator.attrgetter, operator.methodcaller)):
            self.names.add("getattr")
            self.names_in_minipy.add("getattr")
            self._follow(gc.get_referents(x)[:-1])
        elif kind is _CACHED:
            self._cache(x)
        elif "cython_function" in kind.__name__ and package_of(x) == "minipy":  # of the compiled core
            self._follow([getattr(x, "__wrapped__", None)])
        elif isinstance(x, (types.BuiltinFunctionType, types.MethodWrapperType)) or "cython_function" in kind.__name__:
            if x in (repr, ascii, format):
                self.names.add(SHOWS)
            elif x in (getattr, hasattr, vars):
                self.names.add("getattr")
                self.names_in_minipy.add("getattr")
            if not purity.is_pure_in_c(x) and not purity.is_draw(x):
                self.unknown[id(x)] = DRAW if purity.name_in_c(x)[0] in ("numpy", "random") else IMPURE
            if not isinstance(getattr(x, "__self__", None), (types.ModuleType, type(None))):
                self._follow([x.__self__])
        elif x is os.environ:
            self._follow([x._data])  # type: ignore[attr-defined]
        else:
            if purity.hides_state(kind) or (callable(x) and is_foreign(kind)):
                self._opaque(x)
            elif isinstance(x, BaseException):
                self._attribute(x, "args")  # which its text is made of
            elif isinstance(x, enum.Enum):
                self._attribute(holder, "_value_")
            self._instance(x, holder)
        return None

    def _opaque(self, x: object) -> None:
        self.tokens.append(id(x))
        self.identified.setdefault(id(x), x)
        self.unknown[id(x)] = Unknown(f"it uses {{}}, a {type(x).__name__} that minipy cannot look into")

    def _weak_reference(self, reference: weakref.ref[object]) -> None:
        """Follow a weak reference if the guards of its target can leave that free to die."""
        target = weakref.ref.__call__(reference)
        if isinstance(target, _HELD_BY_GUARDS) or hasattr(type(target), "__array__"):
            return self._opaque(reference)
        self._weakly_held.add(id(target))
        if isinstance(reference, weakref.WeakMethod):
            self._follow([getattr(reference(), "__func__", None)])
        return self._follow([target])

    def _generator(self, x: object) -> None:
        if not isinstance(x, numpy.random.SeedSequence):
            self.generators.append(x)
        is_recorded = any(package_of(base) == "minipy" for base in type(x).__mro__)
        if x is not purity.GLOBAL_GENERATOR:  # which every distribution of SciPy's holds
            for name in ("bit_generator", "spawn") if is_recorded else purity.RESEEDING:
                self._unknown_at(name, DRAW)

    def _cache(self, cached: "functools._lru_cache_wrapper[object]") -> None:
        """Follow a function under `functools.lru_cache`, and what it remembers. Only the collector shows that."""
        self._follow([cached.__wrapped__])
        for name in ("cache_info", "cache_clear"):
            self._unknown_at(name, _CACHE_ITSELF)
        if is_library(package_of(cached.__wrapped__)):
            return
        held = [x for x in gc.get_referents(cached) if x is not vars(cached) and not isinstance(x, type)]
        table = [x for x in held if type(x) is dict][-1]  # it comes after the results
        self._sealed.add(id(table))
        if cached.cache_parameters()["maxsize"] is None:
            self._follow([table])
        else:  # its values are links, each of which holds one result for life
            self.snapshot.members(table.values())
            held = sorted((x for x in held if x is not table), key=id)  # a hit changes their order
            self._follow(held)

    def _by_content(self, x: Any) -> None:
        try:
            layout, data = self.snapshot.contents(x)
        except Untraceable as error:
            self._opaque(x)
            self.unknown[id(x)] = Unknown(f"it uses {{}}, {error}")
            return
        self.tokens += (layout, hashlib.blake2b(data).digest())
        if package_of(type(x)) == "pandas" and hasattr(x, "attrs"):
            self._if_named(x, ("attrs", "name") if x.ndim == 1 else ("attrs",))
        if isinstance(x, (numpy.ndarray, numpy.void)):
            self._fields(x.dtype)
        if isinstance(x, numpy.ndarray):
            self.plain.append(x)
            self._if_named(x, ("base",))
            if type(x) is not numpy.ndarray and not is_library(package_of(type(x))):
                self._instance(x, x)

    def _instance(self, x: object, holder: object) -> None:
        kind = type(x)
        self._class(kind)
        if kind in self._classes:
            self.snapshot.attribute(holder, "__class__")
        if isinstance(getattr(x, "__dict__", None), dict):
            # It can be replaced whole, and that of a `threading.local` differs between threads.
            namespace = self.snapshot.attribute(holder, "__dict__")
            unread = has_unread_methods(kind)
            if not is_foreign(kind):
                self._holder(namespace, "")
            everything = unread or hasattr(kind, "__dataclass_fields__")
            self._namespace(namespace, everything, named=not unread, wary=is_foreign(kind))
            if isinstance(x, (types.SimpleNamespace, argparse.Namespace)):
                self._records.append((self._source, namespace))
        for name in purity.slots_of(kind):
            if not isinstance(x, (list, dict, tuple)) and not is_foreign(kind):
                self._holder(holder, "")  # type: ignore[arg-type]
            if not self._is_unguarded(holder, name):
                self._attribute(holder, name, named=True)
