"""Arguments on their way to a function that knows only NumPy, and its results on their way back."""

import collections
from typing import Any

import numpy

from minipy.array.storage import Storage, owner_of, spanning
from minipy.array.values import (
    HOST_SCALARS,
    Array,
    HostScalar,
    Scalar,
    ScalarType,
    Stored,
    View,
    borrow,
    from_other_library,
    host,
    over,
    own,
    read_only,
    scalar,
)
from minipy.autodiff.tape import is_tracked
from minipy.basics import layout, tree
from minipy.dispatch import scope as scopes

__all__: list[str] = []

INERT = frozenset[type](
    [bool, int, float, complex, str, bytes, range, type, type(None), type(...), numpy.bool_, ScalarType]
).union(HOST_SCALARS, (type(numpy.dtype(code)) for code in numpy.typecodes["All"]))
"""Types that hold no array."""
SEQUENCES = (list, tuple, collections.deque)

map_nested = tree.Walker(SEQUENCES, inert=INERT, plain=True).map
"""Apply a function to what is not inert in NumPy's arguments or results. A subclass of dict is a leaf."""


class Exchange:
    """The arguments of one host call, remembered so that results which are views of them stay views."""

    __slots__ = ("_storages", "given", "made", "met_unknown", "views")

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
        if type(raw) is list and _holds_arrays(raw):
            return [self.wrap(item) for item in raw]
        return raw

    def _wrap_array(self, raw: numpy.ndarray) -> Any:
        owner = raw if raw.base is None else owner_of(raw)
        for given, original in self.given:
            if raw is given:
                return original if type(original) is Array else borrow(raw)
        for given, original in self.given if owner is not raw else ():
            if owner_of(given) is owner:
                if type(original) is not Array:
                    return borrow(raw)
                return over(raw, original._storage) if given is original._raw else _view_of_argument(raw, original)
        if self.met_unknown or not owner.flags.owndata:
            # The memory may belong to a data frame or a buffer that the caller still holds.
            result = borrow(raw)
        else:
            if id(owner) not in self._storages:
                self._storages[id(owner)] = Storage(spanning(owner))
            result = over(raw, self._storages[id(owner)])
        self.made.append(result)
        return result


def _holds_arrays(items: list[object]) -> bool:
    return not INERT.issuperset(map(type, items)) and any(isinstance(item, (numpy.ndarray, list)) for item in items)


def _view_of_argument(raw: numpy.ndarray, original: Any) -> Any:
    root = original._storage.root
    if original._raw.flags.writeable and not layout.may_repeat(raw.shape, raw.strides, raw.itemsize):
        raw = raw.view()
        raw.setflags(write=root.flags.writeable)
    return over(raw, original._storage)


def settle(x: Any) -> Any:
    """Return a result with each scalar as one of NumPy's types, unless it is tracked, traced or on a GPU."""
    if type(x) is Scalar:
        view: View = x
        if is_tracked(x) or view._raw.dtype.kind == "b":
            return x
        observer = scopes.current().observer
        if (observer is not None and observer.varies(x)) or (view._storage.stale and not scopes.on_cpu()):
            return x
        return scalar(host(x))
    return map_nested(settle, x) if isinstance(x, (tuple, list)) else x
