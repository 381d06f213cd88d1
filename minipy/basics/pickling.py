"""Copies and pickles of transformed functions, which as closures could have neither."""

import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from minipy.basics.stable_names import publish

__all__: list[str] = []

Function = Callable[..., Any]
Recipe = tuple[Function, tuple[object, ...]]
F = TypeVar("F", bound=Function)


def layers_of(function: object) -> list[Any]:
    """Return a function and all that it wraps, from the outside in."""
    layers = [function]
    while (inner := getattr(layers[-1], "__wrapped__", None)) is not None and not any(inner is x for x in layers):
        layers.append(inner)
    return layers


def _member(module: object, qualname: str) -> object:
    return functools.reduce(lambda found, name: getattr(found, name, None), qualname.split("."), module)


def _layer_of(module: str, qualname: str, depth: int) -> object:
    """Find a decorated function again. Stored pickles name this, so it keeps its name and its module."""
    layers = layers_of(_member(importlib.import_module(module), qualname))
    if layers[0] is None or depth >= len(layers):
        raise AttributeError(f"The pickle names the decorated function {qualname}, which {module} no longer has.")
    return layers[depth]


def _called(transform: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """Apply a transform again. Stored pickles name this too."""
    return transform(*args, **kwargs)


def reduced(function: object, transform: Function, /, *args: object, **kwargs: object) -> Recipe:
    """Return what `__reduce__` gives for `function`, which `transform(*args, **kwargs)` made.

    The arguments stay in plain sight, so that the deep copy of a model transforms the copy's methods.
    """
    innermost = layers_of(function)[-1]
    module, qualname = getattr(innermost, "__module__", ""), getattr(innermost, "__qualname__", "")
    # A decorator takes the name of its function, which then cannot be pickled itself.
    named = layers_of(_member(sys.modules.get(module), qualname))
    for depth, layer in enumerate(named):
        if layer is function:
            return _layer_of, (module, qualname, depth)
    return _called, (transform, args, kwargs)


class Transformed(functools.partial):  # type: ignore[type-arg]
    """A function that is copied and pickled as the call which made it."""

    _recipe: "functools.partial[Function]"

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        self.__name__ = name  # a bound method is pickled under this

    def __reduce__(self) -> Recipe:
        return reduced(self, self._recipe.func, *self._recipe.args, **self._recipe.keywords)

    def __repr__(self) -> str:
        return f"<function {self.func.__name__}>"


def made_by(function: Function, maker: Function, /, *args: object, **kwargs: object) -> Transformed:
    """Return `function`, which is copied and pickled as the call `maker(*args, **kwargs)`."""
    transformed = Transformed(function)
    functools.update_wrapper(transformed, function)
    transformed._recipe = functools.partial(maker, *args, **kwargs)
    return transformed


def picklable(transform: F) -> F:
    """Decorate a function such as `grad`, so that what it returns can be copied and pickled if its arguments can."""

    @functools.wraps(transform)
    def make(*args: object, **kwargs: object) -> Transformed:
        return made_by(transform(*args, **kwargs), make, *args, **kwargs)

    return make  # type: ignore[return-value]


publish("minipy.pickling", _layer_of, _called)
