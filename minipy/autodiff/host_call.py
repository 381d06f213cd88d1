"""Calling a function that knows only NumPy: arguments unwrapped on the way in, results wrapped on the way out."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.storage import Storage, known_storage, owner_of, spanning
from minipy.array.values import (
    HOST_SCALARS,
    Array,
    HostScalar,
    Scalar,
    ScalarType,
    Stored,
    borrow,
    from_other_library,
    over,
    own,
    read_only,
    scalar,
)
from minipy.autodiff.tape import is_tracked, live_nodes
from minipy.basics import layout, tree
from minipy.dispatch import scope as scopes

__all__: list[str] = []

INERT = frozenset[type](
    [bool, int, float, complex, str, bytes, range, type, type(None), type(...), numpy.bool_, ScalarType]
).union(HOST_SCALARS, (type(numpy.dtype(code)) for code in numpy.typecodes["All"]))
"""Types that hold no array."""
_SEQUENCES = (list, tuple, collections.deque)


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


stored_in: Callable[..., list[Stored]] = tree.Walker((*_SEQUENCES, dict), inert=INERT).finder((Stored, Proxy))
"""Return the stored values among some items, looking inside sequences and dicts."""

map_nested = tree.Walker(_SEQUENCES, inert=INERT, plain=True).map
"""Apply a function to what is not inert in NumPy's arguments or results. A subclass of dict is a leaf."""


class Exchange:
    """The arguments of one host call, remembered so that results which are views of them stay views."""

    def __init__(self, writable: dict[int, numpy.ndarray] | None = None) -> None:
        self.views = writable or {}  # what is passed for each array, by `id`; at first, for those written to
        self.given: list[tuple[numpy.ndarray, Any]] = []
        self.met_unknown = False  # whether an argument might hold an array that we cannot see
        self.made: list[Stored] = []
        self._storages: dict[int, Storage] = {}

    def unwrap(self, x: Any) -> Any:
        """Return what the function gets for `x`. Read-only views make a write that nobody declared loud."""
        if type(x) is Array:
            if id(x) not in self.views:
                self.views[id(x)] = read_only(x._host())
            self.given.append((self.views[id(x)], x))
            return self.views[id(x)]
        if isinstance(x, (Stored, HostScalar)):
            return x._host()
        if isinstance(x, numpy.ndarray):
            self.given.append((x, x))
            return self.views.get(id(x), x)
        copied = from_other_library(x)
        self.met_unknown |= copied is None and not isinstance(x, (numpy.ufunc, slice))
        return x if copied is None else copied

    def wrap(self, raw: Any) -> Any:
        """Return a result with its arrays and NumPy scalars as stored values."""
        if type(raw) is numpy.ndarray:
            return self._wrap_array(raw)
        if type(raw) in HOST_SCALARS or type(raw) is numpy.bool_:
            self.made.append(own(raw))
            return self.made[-1]
        if isinstance(raw, tuple):
            items = [self.wrap(item) for item in raw]
            return tuple.__new__(type(raw), items) if hasattr(raw, "_fields") else tuple(items)
        if type(raw) is list and any(isinstance(item, (numpy.ndarray, list)) for item in raw):
            return [self.wrap(item) for item in raw]
        return raw

    def _wrap_array(self, raw: numpy.ndarray) -> Any:
        owner = raw if raw.base is None else owner_of(raw)
        for given, original in self.given:
            if raw is given:
                return original if type(original) is Array else borrow(raw)
        for given, original in self.given if owner is not raw else ():
            if owner_of(given) is owner:
                return _view_of_argument(raw, original) if type(original) is Array else borrow(raw)
        if self.met_unknown or not owner.flags.owndata:
            # The memory may belong to a data frame or a buffer that the caller still holds.
            result = borrow(raw)
        else:
            if id(owner) not in self._storages:
                self._storages[id(owner)] = Storage(spanning(owner))
            result = over(raw, self._storages[id(owner)])
        self.made.append(result)
        return result


def _view_of_argument(raw: numpy.ndarray, original: Any) -> Any:
    root = original._storage.root
    if original._raw.flags.writeable and not layout.may_repeat(raw.shape, raw.strides, raw.itemsize):
        raw = raw.view()
        raw.setflags(write=root.flags.writeable)
    return over(raw, original._storage)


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


def settle(x: Any) -> Any:
    """Return a result with each scalar as one of NumPy's types, unless it is tracked, traced or on a GPU."""
    if type(x) is Scalar:
        if x._raw.dtype.kind == "b" or is_tracked(x):
            return x
        observer = scopes.current().observer
        if (observer is not None and observer.varies(x)) or (x._storage.stale and not scopes.on_cpu()):
            return x
        return scalar(x._host())
    return map_nested(settle, x) if isinstance(x, (tuple, list)) else x
