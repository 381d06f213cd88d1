"""The part of a walk that reads code: what functions, classes and modules lead to."""

import abc
import decimal
import enum
import functools
import importlib.util
import logging
import os
import sys
import types
import weakref
from collections.abc import Callable, Sequence, Sized

import numpy

from minipy.compiler.guards.references import PLAIN_VALUES, References
from minipy.compiler.guards.unknowns import Unknown
from minipy.compiler.guards.variables import Habits
from minipy.compiler.tracing import purity
from minipy.compiler.tracing.mentions import (
    ANY_ATTRIBUTE,
    SHOWS,
    STORES_ITEMS,
    CodeIdentity,
    has_unread_methods,
    identity_of,
    is_foreign,
    is_library,
    mentions,
    names_in_methods,
    package_of,
)

_FIXED = frozenset({"minipy", "numpy", "scipy", "math"})  # so large that they are not looked through
_TITLES = ("__name__", "__qualname__", "__module__", "__doc__")
_PARSE_DATES = frozenset({"datetime64", "Timestamp", "to_datetime"})  # in C, and "now" reads the clock
ANY_CLASS = frozenset({"type", "__class__"})  # it may make an instance of a class that it does not name

IMPURE = Unknown("it calls {}, which a program would not do again", is_function=True)
DRAW = Unknown("it uses {} of a random generator that minipy does not record; use minipy.numpy.random")


def _decimal_settings() -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding


def _registered(dump: Callable[[type], Sequence[Sized]], kind: "weakref.ref[type]") -> int:
    """Count the classes that `register` has added to an abstract one. Only a private function of Python's can."""
    return 0 if (alive := kind()) is None else len(dump(alive)[0])


class Definitions(References):
    """Follows the names that the user's code mentions, and notes what that code may do."""

    def __init__(self, roots: Sequence[object], habits: Habits) -> None:
        super().__init__(roots, habits)
        self.stores: set[str] = set()  # the names that its code binds
        self.asks_types = False
        self.compares_types = False
        self.compares_identity = False
        self.compared: set[str] = set()
        self.functions: dict[CodeIdentity, list[int]] = {}
        self.names_in_minipy: set[str] = set()
        self._classes: dict[type, None] = {}
        self._constructed: set[type] = set()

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
            if not purity.is_pure(purity.home_of(package), code.co_name) and not purity.is_progress_bar(function):
                self.unknown[id(function)] = IMPURE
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
        self._if_named(function, (*_TITLES, "__globals__"))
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
                self._unknown_at(name, IMPURE)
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
            self._unknown_at(name, IMPURE)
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
                self._unknown_at(name, DRAW)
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
                self.unknown[id(x)] = IMPURE
        elif package_of(x) not in _FIXED:
            if not is_library(package_of(x)):
                self._holder(vars(x), "")
                self._if_named(x, ("__name__", "__doc__", "__file__"))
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
                self.names_in_minipy |= names_in_methods(base) - ANY_ATTRIBUTE - ANY_CLASS
                self.names |= self.names_in_minipy
                self.stores |= self.names_in_minipy | {STORES_ITEMS}
            elif not is_library(package_of(base)):
                self.edges.append((source, id(base), None, False))
                if base not in self._classes:
                    self._classes[base], self._source = None, id(base)
                    self._holder(base, "")
                    self._if_named(base, (*_TITLES, "__annotations__"))
                    self._relatives(base)
                    self._namespace(self.snapshot.view(vars(base), base), everything=has_unread_methods(kind))
        self._source = source
        if hasattr(kind, "__dataclass_fields__"):  # `dataclasses.replace` makes one without naming the class
            self._constructors(kind)

    def _relatives(self, kind: type) -> None:
        """Guard what a class's namespace does not show: bases, virtual subclasses, members and fields' metadata."""
        self.tokens.append(self.snapshot.attribute(kind, "__bases__"))
        if isinstance(kind, abc.ABCMeta) and (dump := getattr(abc, "_get_dump", None)):
            self.tokens.append(self.snapshot.answer(functools.partial(_registered, dump, weakref.ref(kind))))
        if issubclass(kind, enum.Enum):
            self._follow(list(kind.__members__.values()))
        self._follow(
            [field.metadata for field in vars(kind).get("__dataclass_fields__", {}).values() if field.metadata]
        )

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
