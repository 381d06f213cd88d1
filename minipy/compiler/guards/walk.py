"""One pass over all that a function may reach, which finds its guards and what no guard covers."""

import argparse
import array
import collections
import contextvars
import decimal
import functools
import gc
import hashlib
import importlib.util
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
from minipy.compiler.guards.references import LONG, PLAIN_VALUES, References
from minipy.compiler.guards.snapshot import MISSING
from minipy.compiler.guards.unknowns import Unknown
from minipy.compiler.guards.variables import Habits
from minipy.compiler.tracing import purity
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.mentions import (
    ANY_ATTRIBUTE,
    SHOWS,
    STORES_ITEMS,
    CodeIdentity,
    has_unread_methods,
    identity_of,
    is_foreign,
    is_library,
    is_template,
    mentions,
    names_in_methods,
    package_of,
)
from minipy.custom import CustomOp
from minipy.dispatch.policy import Policy
from minipy.numpy._routing.ufuncs import Ufunc

MOST_OBJECTS = 50_000


# Not looked into. A custom operator runs again in each call, so what it reaches needs no guard.
_SEALED = (CustomOp, Policy, Operation, Ufunc, numpy.ufunc, numpy.dtype, pathlib.PurePath)
_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator, numpy.random.BitGenerator)
_DICTIONARY_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()))
_HELD_BY_GUARDS = (
    *(list, dict, set, frozenset, collections.deque, bytearray, memoryview, array.array),
    *(types.FunctionType, types.MethodType, functools.partial, *_GENERATORS),
)
_CACHED = type(functools.cache(len))
_FIXED = frozenset({"minipy", "numpy", "scipy", "math"})  # so large that they are not looked through
_PARSE_DATES = frozenset({"datetime64", "Timestamp", "to_datetime"})  # in C, and "now" reads the clock
_ANY_CLASS = frozenset({"type", "__class__"})  # it may make an instance of a class that it does not name

_ITERATOR = Unknown("it uses {}, an iterator; pass each item as an argument")
_IMPURE = Unknown("it calls {}, which a program would not do again", is_function=True)
_DRAW = Unknown("it uses {} of a random generator that minipy does not record; use minipy.numpy.random")


class _Context:
    """The values of the context variables, as a mapping that a snapshot can read."""

    @staticmethod
    def get(variable: contextvars.ContextVar[Any], default: object) -> object:
        return variable.get(default)


def _decimal_settings() -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding


class Walk(References):
    """One pass, breadth first, over all that some roots reach.

    An attribute is followed only if some reached code names it, so a model's history of losses is no guard.
    """

    def __init__(self, roots: Sequence[Any], habits: Habits) -> None:
        super().__init__(roots, habits)
        self.stores: set[str] = set()  # the names that its code binds
        self.asks_types = False
        self.arrays: list[Stored] = []
        self.plain: list[numpy.ndarray] = []
        self.generators: list[Any] = []
        self.problem: str | None = None
        self.compares_types = False
        self.compares_identity = False
        self.compared: set[str] = set()
        self.functions: dict[CodeIdentity, list[int]] = {}
        self.names_in_minipy: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its `id` is not used again
        self._classes: dict[type, None] = {}
        self._constructed: set[type] = set()
        self._sealed = {id(os.environ._data)}  # type: ignore[attr-defined]  # dicts that only their owners may fill
        try:
            self._run()
        except Untraceable as error:
            self.problem = str(error)
        if any(id(log) in self._seen for _, _, log in self.log_places):
            self.problem = "it appends to a list that it also reaches through a tuple, a default or a bound method"

    def _run(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(self._queue.popleft())
            self._reconsider()
            self._read_whole(any_may_be_made=id(types.SimpleNamespace) in self._seen)
            for kind in list(self._classes) if not self.names.isdisjoint(_ANY_CLASS) else ():
                self._constructors(kind)

    def _visit(self, x: object) -> None:
        kind = type(x)
        if kind in (float, complex) or (issubclass(kind, numpy.generic) and kind is not numpy.void):
            self.tokens.append((kind, numpy.asarray(x).dtype, numpy.asarray(x).tobytes()))  # NaN equals itself
        elif kind in PLAIN_VALUES or x is MISSING:
            self.tokens.append((kind, x))
            if type(x) is str and "{" in x:  # a template, as in "{0.rate}"
                self.names.update(re.findall(r"\.(\w+)", x))
            elif is_template(x):
                self.names.add(SHOWS)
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

    def _function(self, function: types.FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        package = str(space.get("__name__")).partition(".")[0]
        self.tokens.append(code)
        enclosed = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":  # which `super()` uses, to make no instance
                if not is_library(package):
                    self._holder(cell, name)
                if self._is_unguarded(cell, "cell_contents"):
                    continue
                enclosed[name] = self.snapshot.attribute(cell, "cell_contents")
                self._follow([enclosed[name]], None if is_library(package) else name)
        if is_library(package):
            if not purity.is_pure(purity.home_of(package), code.co_name):
                self.unknown[id(function)] = _IMPURE
            elif package == "functools" and hasattr(function, "registry"):  # of `singledispatch`
                self._follow([function.registry])
            elif function is os.getenv:
                self._follow([os.environ])
            return
        self.snapshot.attribute(function, "__code__")  # reloading tools replace it
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        self._holder(space, "")
        self._holder(vars(function), "")
        self._namespace(vars(function))
        self._if_named(function, ("__name__", "__doc__", "__globals__"))
        named = mentions(code)
        for inner in named.codes:
            # Equal code of two files, as from a cell that is run again, shares its mentions.
            self.functions.setdefault((code.co_filename, *identity_of(inner)[1:]), []).append(id(function))
        self.names |= named.attributes
        self.compares_types |= {"type", "float"}.issubset(named.globals)
        self.asks_types |= "type" in named.globals and not {"float", "int", "list"}.isdisjoint(named.globals)
        self.stores |= named.stores
        self.compares_identity |= named.compares_identity
        self.compared |= named.compared
        builtins = function.__builtins__  # type: ignore[attr-defined]
        for name in named.globals:
            if name in space or name not in builtins:
                self._entry(space, name, is_attribute=False)
            elif not purity.is_pure("builtins", name):
                self._unknown_at(name, _IMPURE)
            elif getattr(builtins[name], "__module__", "builtins") != "builtins" or not callable(builtins[name]):
                self._entry(builtins, name, is_attribute=False)  # someone put it there
        for name in named.imports:
            module = importlib.util.resolve_name(name, space.get("__package__"))
            for imported in dict.fromkeys((module, module.partition(".")[0])):
                self._entry(sys.modules, imported, named=False)
        for first, *path in sorted(named.chains):
            self._chain(enclosed.get(first, space.get(first, sys.modules.get(first))), path)
        texts = dict.fromkeys(text for inner in named.codes for text in inner.co_consts if type(text) is str)
        for name in sorted(named.attributes & _PARSE_DATES) if "now" in texts or "today" in texts else ():
            self._unknown_at(name, _IMPURE)
        for name in (str(space.get("__name__")), *texts) if "getLogger" in named.attributes else ():
            self._entry(logging.root.manager.loggerDict, name, named=False)

    def _chain(self, x: object, path: list[str]) -> None:
        """Follow a dotted name into a library whose modules are not looked through."""
        for name in path[:-1]:
            x = vars(x).get(name) if type(x) is types.ModuleType else None
        if type(x) is types.ModuleType and package_of(x) in _FIXED - {"minipy"}:
            name, value = path[-1], vars(x).get(path[-1])
            if (
                x is numpy.random
                and name.islower()
                and callable(value)
                and name != "default_rng"
                and not purity.is_draw(value)
            ):
                self._unknown_at(name, _DRAW)
            elif callable(value) and is_library(package_of(value) or "numpy"):
                self.tokens.append(id(self.snapshot.entry(vars(x), name)))  # a test may patch it
            elif not isinstance(value, (types.ModuleType, type(None))):
                self._entry(vars(x), name)

    def _class_or_module(self, x: type | types.ModuleType) -> None:
        self._identify(x)
        if isinstance(x, type):
            self._class(x)
            self._class(type(x))
            self._constructors(x)
            if x is str:
                self.names.add(SHOWS)
            if is_library(package_of(x)):
                self._if_named(x, (name for name, value in vars(x).items() if type(value) in PLAIN_VALUES))
            if is_foreign(x) and purity.hides_state(x) and x not in purity.IN_MEMORY:  # no hook shows a call of it
                self.unknown[id(x)] = _IMPURE
        elif package_of(x) not in _FIXED:
            if not is_library(package_of(x)):
                self._holder(vars(x), "")
            self._namespace(vars(x), wary=is_library(package_of(x)))
            self._class(type(x))
            if x is logging:
                self._follow([logging.root])

    def _class(self, kind: type) -> None:
        """Follow what an instance gets from its class."""
        source = self._source
        if kind is decimal.Decimal:
            self.tokens.append(self.snapshot.answer(_decimal_settings))
        for base in kind.__mro__:
            if package_of(base) == "minipy":
                self.names_in_minipy |= names_in_methods(base) - ANY_ATTRIBUTE - _ANY_CLASS
                self.names |= self.names_in_minipy
                self.stores |= self.names_in_minipy | {STORES_ITEMS}
            elif not is_library(package_of(base)):
                self.edges.append((source, id(base), None, False))
                if base not in self._classes:
                    self._classes[base], self._source = None, id(base)
                    self._holder(base, "")
                    self._namespace(self.snapshot.view(vars(base), base), everything=has_unread_methods(kind))
        self._source = source
        if hasattr(kind, "__dataclass_fields__"):  # `dataclasses.replace` makes one without naming the class
            self._constructors(kind)

    def _constructors(self, kind: type) -> None:
        """Follow the code that makes an instance. It names every attribute, so it is left out where it can be."""
        source = self._source
        for base in kind.__mro__:
            if base in self._classes and base not in self._constructed:
                self._constructed.add(base)
                self._source = id(vars(base))  # no edge leads here: a constructor counts only if it runs
                for name in ("__init__", "__new__"):
                    if name in vars(base):
                        self._entry(vars(base), name)
        self._source = source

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
        elif isinstance(x, (types.BuiltinFunctionType, types.MethodWrapperType)) or "cython_function" in kind.__name__:
            if x in (repr, ascii, format):
                self.names.add(SHOWS)
            elif x in (getattr, hasattr, vars):
                self.names.add("getattr")
                self.names_in_minipy.add("getattr")
            if not purity.is_pure_in_c(x) and not purity.is_draw(x):
                self.unknown[id(x)] = _DRAW if purity.name_in_c(x)[0] in ("numpy", "random") else _IMPURE
            if not isinstance(getattr(x, "__self__", None), (types.ModuleType, type(None))):
                self._follow([x.__self__])
        elif x is os.environ:
            self._follow([x._data])  # type: ignore[attr-defined]
        else:
            if purity.hides_state(kind) or (callable(x) and is_foreign(kind)):
                self._opaque(x)
            elif isinstance(x, BaseException):
                self._attribute(x, "args")  # which its text is made of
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
                self._unknown_at(name, _DRAW)

    def _cache(self, cached: "functools._lru_cache_wrapper[object]") -> None:
        """Follow a function under `functools.lru_cache`, and what it remembers. Only the collector shows that."""
        self._follow([cached.__wrapped__])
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
        if isinstance(x, numpy.ndarray):
            self.plain.append(x)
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
        for base in kind.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType):
                    if not isinstance(x, (list, dict, tuple)) and not is_foreign(kind):
                        self._holder(holder, "")  # type: ignore[arg-type]
                    if not self._is_unguarded(holder, name):
                        self._attribute(holder, name, named=True)
