"""Modules, and the containers that combine them."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from minipy.nn._builder.parts import Part, own_array

if TYPE_CHECKING:
    from minipy.array.types import Args, Function

_counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def numbered(stem: str) -> str:
    """Return `stem` with the count of its earlier uses in this process."""
    return f"{stem}{next(_counts[stem])}"


class Module(Part):
    """A named, callable piece of a network. Modules that it holds in attributes are part of it.

    The default name is the class's `_module_name`, or else its name in lower case, and a count.
    """

    _module_name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        self._name = numbered(self._module_name or type(self).__name__.lower()) if name is None else name

    @property
    def name(self) -> str:
        return self._name

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Return the module's output. Subclasses define it; callers call the module itself."""
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*map(own_array, args), **{key: own_array(x) for key, x in kwargs.items()})

    def _as_member(self, *args: Any) -> Any:
        return self(*args)

    def __repr__(self) -> str:
        return self._name

    def __add__(self, other: Function) -> Add:
        return Add(self, other)

    def __sub__(self, other: Function) -> Sub:
        return Sub(self, other)

    def __mul__(self, other: Function) -> Mul:
        return Mul(self, other)


def _member(x: Function) -> Function:
    if isinstance(x, type) or not callable(x):
        raise TypeError(f"A container takes modules, such as ReLU(), models and functions, not {x!r}.")
    return x


def _run(member: Function, args: Args) -> Any:
    return member._as_member(*args) if isinstance(member, Part) else member(*args)


class Sequential(Module):
    """Modules in a row. One that returns a tuple gives the next several arguments."""

    _module_name = "sequential"

    def __init__(self, *modules: Function, name: str | None = None) -> None:
        super().__init__(name)
        self._modules = [_member(x) for x in modules]

    def forward(self, *args: Any) -> Any:
        for module in self._modules:
            result = _run(module, args)
            args = result if isinstance(result, tuple) else (result,)
        return args[0] if len(args) == 1 else args

    def append(self, module: Function) -> None:
        self._modules.append(_member(module))

    def insert(self, index: int, module: Function) -> None:
        self._modules.insert(index, _member(module))

    def pop(self, index: int = -1) -> Function:
        return self._modules.pop(index)

    def reverse(self) -> None:
        self._modules.reverse()

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Function]:
        return iter(self._modules)

    def __getitem__(self, index: int) -> Function:
        return self._modules[index]

    def __repr__(self) -> str:
        return repr(self._modules)


class _Pair(Module):
    _sign: str
    _combine: Function

    def __init__(self, left: Function, right: Function, name: str | None = None) -> None:
        super().__init__(name)
        self._left, self._right = _member(left), _member(right)

    def forward(self, *args: Any) -> Any:
        left, right = _run(self._left, args), _run(self._right, args)
        if isinstance(left, tuple) or isinstance(right, tuple):
            raise TypeError(f"Each side of {self!r} must return one array, not a tuple.")
        return type(self)._combine(left, right)

    def __repr__(self) -> str:
        return f"({self._left!r} {self._sign} {self._right!r})"


class Add(_Pair):
    """`left(x) + right(x)`."""

    _module_name, _sign, _combine = "add", "+", operator.add


class Sub(_Pair):
    """`left(x) - right(x)`."""

    _module_name, _sign, _combine = "sub", "-", operator.sub


class Mul(_Pair):
    """`left(x) * right(x)`."""

    _module_name, _sign, _combine = "mul", "*", operator.mul
