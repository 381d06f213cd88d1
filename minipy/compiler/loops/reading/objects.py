"""Attributes, items and iteration, without running any of the user's code."""

import abc
import argparse
import enum
import functools
import inspect
import operator
import types
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy

from minipy.compiler.loops.reading import sparse
from minipy.compiler.loops.reading.growing import Growing
from minipy.compiler.loops.reading.merging import described, is_same, members
from minipy.compiler.loops.reading.paths import Paths
from minipy.compiler.loops.reading.piles import Piles
from minipy.compiler.loops.reading.sequences import (
    Chosen,
    Counted,
    DictView,
    Enumerated,
    Grid,
    Mapped,
    Reversed,
    Shown,
    Zipped,
)
from minipy.compiler.loops.reading.sheets import Row
from minipy.compiler.loops.reading.tables import Table
from minipy.compiler.loops.reading.world import (
    Place,
    Scope,
    WholeList,
    World,
    class_of,
    container_kind,
    is_made_instance,
    is_users_class,
)
from minipy.compiler.loops.routine.builder import integer
from minipy.compiler.loops.routine.ir import Ref, Unrollable, Unsettled
from minipy.compiler.loops.symbolic import ragged
from minipy.compiler.loops.symbolic.algebra import Algebra, symbols_in
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number
from minipy.compiler.tracing.logs import Log
from minipy.compiler.tracing.mentions import is_library, package_of
from minipy.numpy._routing.ufuncs import Ufunc

MOST_UNROLLED = 256
"""The most items of an inner loop, a comprehension or an unpacking that are each read on their own."""

_CONSTANT_PACKAGES = frozenset("minipy numpy scipy math cmath operator functools itertools copy dataclasses".split())
_CONSTANT_TYPES = (numpy.dtype, numpy.generic, numpy.ufunc, numpy.finfo, numpy.iinfo, Ufunc, enum.Enum, slice, range)
_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), type, *_CONSTANT_TYPES)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_MISSING = object()
_MOST_CHOICES = 16  # items of a container that each get a branch


class Method(NamedTuple):
    """A method of a symbol, a list, a dict or a sparse matrix."""

    owner: object
    name: str


@dataclass(eq=False)
class Bound:
    """A function of a class, with the instance that it was asked of."""

    function: object
    owner: object


@dataclass(eq=False)
class Parent:
    """`super(kind, owner)`."""

    kind: type
    owner: object


def is_plain(x: object) -> bool:
    """Tell whether a value is immutable, the same in every trip, and runs no code of the user's."""
    return all(map(is_plain, x)) if isinstance(x, tuple) else isinstance(x, _PLAIN) and type(x) is not Symbol


class Objects(Paths, abc.ABC):
    """The part of the reader that looks into objects."""

    def __init__(self, algebra: Algebra, world: World, scope: Scope, piles: Piles) -> None:
        super().__init__(algebra, world, scope)
        self.piles = piles

    @abc.abstractmethod
    def call(self, function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Return what a call gives."""

    @abc.abstractmethod
    def operate(self, function: Callable[..., object], *operands: object) -> object:
        """Return what one of Python's operators gives."""

    @abc.abstractmethod
    def choose(self, test: Ref | bool, then: Callable[[], object], otherwise: Callable[[], object]) -> object:
        """Return `then() if test else otherwise()`."""

    def special(self, x: object, name: str, *args: object) -> object:
        """Return what a user's class makes of an operator or the like."""
        method = getattr(kind := class_of(x), name, None)
        if not isinstance(method, types.FunctionType) or not is_users_class(kind):
            raise Unrollable(f"it uses {name} of a {kind.__name__}")
        found = self.call(method, (x, *args), {})
        if found is NotImplemented:
            raise Unrollable(f"{name} of a {kind.__name__} does not take its operand")
        return found

    # Attributes

    def attribute(self, x: object, name: str) -> object:
        """Return `x.name`."""
        if name.startswith("__") and not name.endswith("__"):
            raise Unrollable("it uses a private attribute")
        if isinstance(x, Symbol):
            return self._of_symbol(x, name)
        if container_kind(x) or isinstance(x, Row) or (isinstance(x, Log) and name == "append"):
            return Method(x, name)
        if sparse.is_matrix(x):
            return Method(x, name) if name == "dot" else sparse.attribute(self.algebra, x, name)
        if isinstance(x, (numpy.random.Generator, numpy.random.RandomState)) and not is_users_class(type(x)):
            return self._got(x, name)
        if isinstance(x, Table):
            return x.row
        if isinstance(x, Parent) and x.kind in (bases := class_of(x.owner).__mro__):
            later = (vars(base)[name] for base in bases[bases.index(x.kind) + 1 :] if name in vars(base))
            if isinstance(method := next(later, None), types.FunctionType) or method is object.__init__:
                return Bound(method, x.owner)
        if is_made_instance(x):
            return self._of_made(x, name)
        if isinstance(x, (types.ModuleType, type)):
            return self._of_module_or_class(x, name)
        if not is_users_class(type(x)) and (isinstance(x, (*_PLAIN, tuple)) or package_of(type(x)) == "minipy"):
            return self._got(x, name)
        if (isinstance(x, tuple) and name in (*getattr(x, "_fields", ()), "_replace")) or (
            isinstance(x, enum.Enum) and name in ("name", "value")
        ):
            return self._got(x, name)
        member = self._member(x, name, "__getattribute__")
        if isinstance(member, property):
            return self.call(member.fget, (x,), {})
        slot = self.world.slot(Place.ATTRIBUTE, x, name)
        if member is _MISSING and slot not in self.world.values and name not in getattr(x, "__dict__", ()):
            raise Unrollable(f"it uses an attribute that a {type(x).__name__} lacks")
        return self.world.read(slot)

    def _of_made(self, x: object, name: str) -> object:
        if name == "__class__":
            return class_of(x)
        member, contents = self._member(x, name, "__getattribute__"), self.world.attributes(x)
        if isinstance(member, property):
            return self.call(member.fget, (x,), {})
        if name in contents:
            return self.world.inputs.imported(contents[name])
        if member is _MISSING or isinstance(member, types.MemberDescriptorType):
            raise Unrollable(f"it uses an attribute that a {class_of(x).__name__} lacks")
        if isinstance(member, (staticmethod, classmethod)) or not hasattr(type(member), "__get__"):
            return self._got(class_of(x), name)
        return Bound(member, x)

    def _of_module_or_class(self, x: types.ModuleType | type, name: str) -> object:
        if is_library(package_of(x)):
            if package_of(x) not in _CONSTANT_PACKAGES:
                raise Unrollable(f"it uses {x.__name__}.{name}")
        elif isinstance(x, types.ModuleType):
            return self.world.read(self.world.slot(Place.GLOBAL, vars(x), name))
        else:
            member = inspect.getattr_static(x, name, _MISSING)
            runs_code = isinstance(member, property) or (hasattr(member, "__get__") and is_users_class(type(member)))
            if member is _MISSING or runs_code:
                raise Unrollable(f"it uses {x.__name__}.{name}")
        return self._got(x, name)

    def _got(self, x: object, name: str) -> object:
        try:
            return self.world.inputs.imported(getattr(x, name))
        except AttributeError:
            raise Unrollable(f"it uses an attribute that a {type(x).__name__} lacks") from None

    def _member(self, x: object, name: str, hook: str) -> object:
        """Return what an object's class has under a name, if Python's usual rules then apply."""
        kind = class_of(x)
        known = kind in _NAMESPACES or is_users_class(kind) or package_of(kind) == "minipy"
        if not known or (hook and isinstance(getattr(kind, hook), types.FunctionType)):
            raise Unrollable(f"it uses an attribute of a {kind.__name__}")
        member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), _MISSING)
        usual = (property, types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod)
        filled = isinstance(member, functools.cached_property) and name in vars(x)
        if hasattr(type(member), "__get__") and not (
            isinstance(member, usual) or filled or package_of(type(member)) == "minipy"
        ):
            raise Unrollable(f"it uses a {type(member).__name__} of a {kind.__name__}")
        return member

    def set_attribute(self, x: object, name: str, value: object, directly: bool = False) -> None:
        """Do `x.name = value`, or with `directly` what `object.__setattr__` does."""
        if isinstance(x, types.ModuleType) and not is_library(package_of(x)):
            self.world.values[self.world.slot(Place.GLOBAL, vars(x), name)] = value
            return
        kind = class_of(x)
        if isinstance(x, (Symbol, tuple, *_PLAIN)) or package_of(kind) == "minipy" or name.startswith("__"):
            raise Unrollable(f"it sets an attribute of a {kind.__name__}")
        member = self._member(x, name, "" if directly else "__setattr__")
        if isinstance(member, property):
            self.call(member.fset, (x, value), {})
        elif not kind.__dictoffset__ and not isinstance(member, types.MemberDescriptorType):
            raise Unrollable(f"it sets an attribute that a {kind.__name__} lacks")
        elif is_made_instance(x):
            self.change(x, self.world.attributes(x) | {name: value})
        elif directly:
            raise Unrollable(f"it changes a frozen {kind.__name__}")
        else:
            self.algebra.aliases.note_write(id(x))
            self.world.values[self.world.slot(Place.ATTRIBUTE, x, name)] = value

    def _of_symbol(self, x: Symbol, name: str) -> object:
        if x.form in (Form.EITHER, Form.PYTHON) and name not in ("real", "imag"):
            refusal = Unsettled if x.form is Form.EITHER else Unrollable
            raise refusal(f"it uses the attribute {name} of a Python number")
        if name in ("real", "imag"):
            part = self.algebra.call(
                operator.attrgetter(name), (x,), {}, pointwise=x.dtype.kind == "c" or name == "real"
            )
            return Symbol(part.ref, x.form) if isinstance(part, Symbol) and x.form is not Form.ARRAY else part
        found: dict[str, Callable[[], object]] = {
            "shape": lambda: tuple(map(self.algebra.length, x.shape)),
            "ndim": lambda: len(x.shape),
            "size": lambda: ragged.size(self.algebra, x),
            "dtype": lambda: x.dtype,
            "T": lambda: ragged.FUNCTIONS["transpose"](self.algebra, x) if x.form is Form.ARRAY else x,
            "mT": lambda: self.algebra.call(operator.attrgetter(name), (x,), {}),
        }
        if name in found:
            return found[name]()
        if not callable(getattr(numpy.ndarray, name, None)) or name.startswith("_"):
            raise Unrollable(f"it uses the attribute {name} of an array")
        return Method(x, name)

    # Items

    def getitem(self, x: object, key: object) -> object:
        """Return `x[key]`."""
        world, kind = self.world, container_kind(x)
        if isinstance(x, Symbol):
            if x.form is not Form.ARRAY:
                raise Unrollable("it indexes a scalar")
            return self.algebra.getitem(x, world.resolved(key))
        if isinstance(x, Row):
            return x.get(key)
        if (numbered := self.piles.numbered(x)) is not None:
            return self.piles.entry(numbered, key)
        if (
            isinstance(key, Symbol)
            and isinstance(x, (list, Growing))
            and len(x)
            and (type(x[0]) is list or x[-1] is None)
        ):
            self.piles.use_as_array(x)
        if type(x).__name__ in ("RClass", "CClass", "IndexExpression") and package_of(type(x)) in ("numpy", "minipy"):
            return self.algebra.call(functools.partial(operator.getitem, x), (world.resolved(key),), {})
        if kind is None and type(x) not in (range, str) and not isinstance(x, tuple):
            return self.special(x, "__getitem__", key)
        if isinstance(key, Symbol) and isinstance(x, range):
            return self.item(x, Symbol(self.builder.position(key.ref, len(x)), Form.PYTHON))  # type: ignore[arg-type]
        if id(x) in world.piled or (
            isinstance(key, Symbol) and type(x) in (list, Growing, tuple) and id(x) not in world.made
        ):
            return self.piles.item(x, key)  # type: ignore[arg-type]
        if isinstance(key, Symbol) and not key.shape and kind and len(world.contents(x)) <= _MOST_CHOICES:
            return self._picked(x, key)
        if isinstance(key, Symbol):
            self.piles.use_as_list(x)
        if not is_plain(key) or symbols_in(key) or (kind is deque and isinstance(key, slice)):
            raise Unrollable(f"it picks from a {(kind or type(x)).__name__} by a key that varies")
        try:
            found = (world.contents(x) if kind else x)[key]  # type: ignore[index]
        except (LookupError, TypeError):
            raise (Unsettled if type(x) is defaultdict else Unrollable)("it looks up a key that is not there") from None
        return world.make(list, found) if kind is list and isinstance(key, slice) else world.inputs.imported(found)

    def _picked(self, x: object, key: Symbol) -> object:
        """Return the item of a small container under a key that varies."""
        contents, indexer = self.world.contents(x), self.algebra.indexer
        values = [self.world.inputs.imported(x) for x in members(contents) or ()]
        if not all(map(is_number, values)) or len({described(x).shape for x in values}) != 1:  # type: ignore[arg-type]
            raise Unrollable("it picks by a key that varies among items that are not numbers or arrays of one shape")
        if not isinstance(contents, dict):
            key = Symbol(
                self.builder.copy(integer(self.builder.position(integer(indexer.integer(key)), len(contents)))),
                Form.PYTHON,
            )

        def among(keys: list[object]) -> object:
            if not keys or type(keys[0]) is not int or key.form is Form.ARRAY:
                raise Unrollable("it looks up a key that varies, and is none of the whole numbers there")
            test = self.algebra.truth(self.operate(operator.eq, key, keys[0]))  # type: ignore[arg-type]
            return self.choose(test, lambda: self.getitem(x, keys[0]), lambda: among(keys[1:]))

        return among(list(contents) if isinstance(contents, dict) else list(range(len(contents))))

    def change(self, container: object, contents: tuple[object, ...] | dict[object, object]) -> None:
        """Give a container or an instance other contents."""
        self.algebra.aliases.note_write(id(container))
        self.world.values[self.world.slot(Place.CONTENTS, container)] = contents

    def setitem(self, x: object, key: object, value: object) -> None:
        """Do `x[key] = value`."""
        kind = container_kind(x)
        if isinstance(x, Symbol) and x.form is Form.ARRAY:
            self.algebra.setitem(x, self.world.resolved(key), self.world.resolved(value))
        elif isinstance(x, Table):
            x.put(key, self.world.resolved(value))
        elif isinstance(x, Row):
            x.set(key, value)
        elif (numbered := self.piles.numbered(x)) is not None:
            self.piles.add_entry(numbered, key, value)
        elif kind is None:
            self.special(x, "__setitem__", key, value)
        elif not is_plain(key) or isinstance(key, slice):
            self.piles.use_as_array(x)
            self.piles.use_as_list(x)
            raise Unrollable(f"it changes a {kind.__name__} at a key that varies")
        else:
            contents = kind(self.world.contents(x))
            try:
                contents[key] = value
            except (LookupError, TypeError):
                raise Unrollable("it sets an item that is not there") from None
            self.change(x, contents if kind is dict else tuple(contents))

    # Iteration

    def length(self, x: object) -> Symbol | int:
        """Return `len(x)`, or how many items it gives."""
        match x:
            case Symbol() if x.shape:
                return self.algebra.length(x.shape[0])
            case Counted() | Row():
                return x.length  # type: ignore[return-value]
            case Enumerated() | Reversed() | Shown() | Mapped():
                return self.length(self.world.inputs.imported(x.inner))
            case Zipped():
                lengths = [self.algebra.indexer.integer(self.length(self.world.inputs.imported(p))) for p in x.parts]
                least = functools.reduce(functools.partial(self.builder.index, "minimum"), lengths)
                return least if isinstance(least, int) else Symbol(least, Form.PYTHON)
            case Grid() | Chosen():
                return x.count
            case range() | tuple() | str():
                return len(x)
        if container_kind(x):
            return self.piles.length(x)  # type: ignore[arg-type]
        return self.special(x, "__len__")  # type: ignore[return-value]

    def item(self, x: object, position: Symbol | int) -> object:
        """Return what an iteration over `x` gives at a position that is known to be in range."""
        x = self.world.inputs.imported(x)
        match x:
            case range() | Counted():
                return self.operate(
                    operator.add,
                    x.start,
                    position if is_same(x.step, 1) else self.operate(operator.mul, position, x.step),
                )
            case Enumerated():
                return self.operate(operator.add, x.start, position), self.item(x.inner, position)
            case Shown():
                return self.item(x.inner, position)
            case Mapped():
                return self.call(x.function, self.items(self.item(x.inner, position)), {})
            case Zipped():
                return tuple(self.item(part, position) for part in x.parts)
            case Reversed():
                last = self.operate(operator.sub, self.length(x), 1)
                return self.item(x.inner, self.operate(operator.sub, last, position))  # type: ignore[arg-type]
            case Grid() | Chosen():
                return tuple(map(self.item, x.parts, self._places(x, position)))
        if isinstance(x, DictView) and x.source is not None:
            owner, name = x.source
            x = tuple(getattr(self.world.contents(owner), name)())
        if container_kind(x) is dict and isinstance(position, int):
            return list(self.world.contents(x))[position]
        if id(x) in self.world.piled:
            raise WholeList(id(x))
        if isinstance(position, Symbol) and (id(x) in self.world.made or type(x) is deque):
            raise Unrollable("it iterates over a deque, or over a list that it makes")  # which is quicker item by item
        if container_kind(x) not in (list, deque) and not isinstance(x, (Symbol, Row, tuple, str)):
            raise Unrollable(f"it iterates over a {class_of(x).__name__}")
        return self.getitem(x, position)

    def _places(self, x: Grid | Chosen, position: Symbol | int) -> Sequence[Symbol | int]:
        """Return the position in each part."""
        if isinstance(position, int):
            return x.places(position)
        b = self.builder
        if isinstance(x, Grid):
            found = [b.index("remainder", b.index("floor_divide", position.ref, step), n) for step, n in x.steps]
        else:
            found = [b.copy(b.picked(b.constant(column), [position.ref])) for column in x.table.T]  # type: ignore[arg-type]
        return [Symbol(ref, Form.PYTHON) for ref in found]  # type: ignore[arg-type]

    def items(self, x: object) -> list[object]:
        """Return all the items of something short."""
        if is_number(x) and not (isinstance(x, Symbol) and x.shape):
            raise Unrollable("it iterates over a scalar")
        count = self.length(x)
        if not isinstance(count, int) or count > MOST_UNROLLED:
            raise Unrollable(f"it unpacks a sequence whose length varies, or is over {MOST_UNROLLED}")
        return [self.item(x, position) for position in range(count)]
