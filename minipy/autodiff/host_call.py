"""Calling a function that knows only NumPy: arguments unwrapped on the way in, results wrapped on the way out."""

import functools
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.storage import known_storage
from minipy.array.values import Array, Stored, borrow
from minipy.autodiff.exchange import INERT as INERT
from minipy.autodiff.exchange import SEQUENCES
from minipy.autodiff.exchange import Exchange as Exchange
from minipy.autodiff.exchange import map_nested as map_nested
from minipy.autodiff.exchange import settle as settle
from minipy.autodiff.tape import live_nodes
from minipy.basics import tree
from minipy.dispatch import scope as scopes

__all__: list[str] = []


class Handle:
    """A Python object that one host call leaves for a later one. Under `jit`, each run makes its own."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Any) -> None:
        self.value = value


class Proxy:
    """Stands for an array without being one, as `x.flat` does. It has that array's `_raw` and `_storage`."""

    __slots__ = ("_raw", "_storage")

    def __init__(self, array: Stored) -> None:
        self._raw, self._storage = array._raw, array._storage

    def copy(self) -> Any:
        """Return an object with the same elements in memory of its own."""
        raise NotImplementedError

    def as_array(self) -> Any:
        """Return the array that it stands for."""
        return self.copy()

    def with_array(self, change: Callable[[Array], Array]) -> Any:
        """Return the like of this object, with its elements passed through a function that keeps their shape."""
        return change(self.as_array())


def without_proxies(nested: object) -> Any:
    """Return nested arguments with each proxy as its array."""
    return map_nested(lambda x: x.as_array() if isinstance(x, Proxy) else x, nested)


def with_tracked_aliases(nested: object) -> Any:
    """Return nested arguments with each plain NumPy array as minipy's if a tape tracks its memory."""

    def alias(x: Any) -> Any:
        storage = known_storage(x) if type(x) is numpy.ndarray else None
        return borrow(x) if storage is not None and live_nodes(storage) else x

    return map_nested(alias, nested)


stored_in: Callable[..., list[Stored]] = tree.Walker((*SEQUENCES, dict), inert=INERT).finder((Stored, Proxy))
"""Return the stored values among some items, looking inside sequences and dicts."""


def name_of_call(function: Callable[..., Any]) -> str:
    """Return what messages call the function of a host call."""
    if isinstance(function, functools.partial):
        owner = getattr(function.func, "__self__", function.func)
        return getattr(owner, "__name__", "a custom operator")
    return getattr(function, "__name__", type(function).__name__)


def call_on_host(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], exchange: Exchange, effects: Any = None
) -> Any:
    """Run `function` on host arrays, as one opaque step of any trace. Scalar results are still `Scalar`s.

    `effects` marks a call that a compiled function must repeat even if its arguments are constant: True,
    or the random generator whose state it advances.
    """
    observer = scopes.current().observer
    raw_args, raw_kwargs = map_nested(exchange.unwrap, args), map_nested(exchange.unwrap, kwargs)
    if observer is None:
        return exchange.wrap(function(*raw_args, **raw_kwargs))
    observer.before_host_call(effects)
    try:
        raw = scopes.call(function, raw_args, raw_kwargs, observer=observer.inside_host_call(), alone=True)
    except BaseException:
        observer.saw_exception()
        raise
    result = exchange.wrap(raw)
    traced = observer.host_call(function, args, kwargs, result, exchange.made, effects)
    return result if traced is None else traced
