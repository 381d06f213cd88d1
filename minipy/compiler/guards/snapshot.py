"""What some references held at one moment, and a quick check that they still do."""

import collections
import contextlib
import copy
import operator
from collections.abc import Callable, Collection, Container, Iterator, KeysView, Mapping
from typing import Any, TypeVar

import numpy

from minipy.compiler.tracing.buffers import Untraceable

K = TypeVar("K")
V = TypeVar("V")
Layout = tuple[object, ...]
"""A shape, strides and a dtype, then any mask and labels."""

MISSING: Any = object()
"""The value of an absent entry, an unset slot or an empty cell."""

# Added to classes and modules on first use.
PYTHONS_OWN = {"__slotnames__", "__warningregistry__", "__annotations__", "__annotations_cache__", "__annotate_func__"}


def _describe(x: object) -> tuple[Layout, numpy.ndarray]:
    """Return the layout of a plain array or a data frame, with any mask or labels; and its values as an array."""
    array = numpy.asarray(x)
    layout = (array.shape, array.strides, array.dtype)
    if type(x) is numpy.ndarray:
        return layout, array
    mask = numpy.ma.getmaskarray(x).tobytes() if isinstance(x, numpy.ndarray) and hasattr(x, "mask") else None
    filler = None if mask is None else repr(getattr(x, "fill_value", None))
    labels = ((*axis, tuple(getattr(axis, "names", ()))) for axis in getattr(x, "axes", ()))
    dtypes = tuple(map(str, x.dtypes)) if array.ndim == 2 and hasattr(x, "dtypes") else ()  # of a frame's columns
    return (*layout, mask, filler, dtypes, *labels), array


def _has_bytes(array: numpy.ndarray, seen: bytearray) -> bool:
    if array.flags.forc and array.dtype.kind in "biufc":
        return bytearray.__eq__(seen, array if array.flags.c_contiguous else array.T)  # in place, with no copy
    return seen == array.tobytes("A")


class Snapshot:
    """Each method ahead of `holds` reads something, remembers it and returns it."""

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Any, Any]] = []
        self._attributes: list[tuple[object, str, object]] = []
        self._sequences: list[tuple[Any, tuple[Any, ...]]] = []
        self._sizes: list[tuple[Any, int, frozenset[Any]]] = []
        self._contents: list[tuple[object, Layout, bytearray]] = []
        self._answers: list[tuple[Callable[[], object], object]] = []
        self._owners: dict[int, tuple[object, object]] = {}

    def view(self, view: V, owner: object) -> V:
        """Note that reading `view`, such as a class's `vars` or a dict's keys, is reading `owner`."""
        self._owners[id(view)] = view, owner
        return view

    def owner(self, view: object) -> Any:
        return self._owners.get(id(view), (view, view))[1]

    def answer(self, question: Callable[[], object]) -> object:
        self._answers.append((question, question()))
        return self._answers[-1][1]

    def entry(self, mapping: Mapping[K, object], key: K) -> Any:
        value = mapping.get(key, MISSING)
        self._entries.append((mapping, key, value))
        return value

    def attribute(self, holder: object, name: str) -> Any:
        try:
            value = getattr(holder, name)
        except (AttributeError, ValueError):
            value = MISSING
        self._attributes.append((holder, name, value))
        return value

    def members(self, live: Collection[object]) -> tuple[Any, ...]:
        seen = tuple(live)
        if not isinstance(live, (tuple, frozenset)):
            self._sequences.append((live, seen))
        return seen

    def names(self, namespace: Collection[str]) -> list[str]:
        names = list(namespace)
        self._sizes.append((namespace, len(names), frozenset(names)))
        return names

    def contents(self, x: object) -> tuple[Layout, bytearray]:
        try:
            layout, array = _describe(x)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Untraceable(f"a {type(x).__name__} whose values cannot be read: {error}") from None
        if array.dtype.hasobject:
            raise Untraceable("an array of Python objects")
        self._contents.append((x, layout, bytearray(array.tobytes("A"))))
        return self._contents[-1][1:]

    def holds(self) -> bool:
        """Tell whether everything is as it was found."""
        for mapping, key, value in self._entries:
            if mapping.get(key, MISSING) is not value:
                return False
        for holder, name, value in self._attributes:
            try:
                if getattr(holder, name) is not value:
                    return False
            except (AttributeError, ValueError):
                if value is not MISSING:
                    return False
            except ReferenceError:  # the holder was kept weakly, and has died
                return False
        for live, seen in self._sequences:
            if len(live) != len(seen) or not all(map(operator.is_, live, seen)):
                return False
        for namespace, size, names in self._sizes:
            if len(namespace) != size and not (names ^ set(namespace)) <= PYTHONS_OWN:
                return False
        for question, answer in self._answers:
            if question() != answer:
                return False
        for x, layout, data in self._contents:
            now, array = _describe(x)
            if now != layout or not _has_bytes(array, data):
                return False
        return True

    def places(self) -> Iterator[tuple[Any, Any, object]]:
        """Yield each entry and attribute that was read: its owner, its key and the value that it had."""
        for holder, key, value in (*self._entries, *self._attributes):
            yield self.owner(holder), key, value

    def without(self, owners: Container[int], attributes: Container[tuple[int, str]]) -> "Snapshot":
        """Return the reads of all but the items of some owners and some attributes, both given by `id`."""
        rest = copy.copy(self)
        for name in ("_entries", "_sequences", "_sizes", "_answers"):
            setattr(rest, name, [read for read in getattr(self, name) if id(self.owner(read[0])) not in owners])
        rest._attributes = [read for read in self._attributes if (id(read[0]), read[1]) not in attributes]
        return rest

    def replace(self, function: Callable[[Any], Any]) -> None:
        """Put `function(value)` in the place of each value that was read, where that is another object."""
        for mapping, key, value in self._entries:
            if (new := function(value)) is not value:
                if isinstance(mapping, dict):
                    mapping[key] = new
                elif isinstance(owner := self.owner(mapping), type):
                    type.__setattr__(owner, key, new)
        for holder, name, value in self._attributes:
            if (new := function(value)) is not value:
                with contextlib.suppress(AttributeError):
                    setattr(holder, name, new)
        for live, seen in self._sequences:
            for position, value in enumerate(seen) if isinstance(live, (list, collections.deque)) else ():
                if (new := function(value)) is not value:
                    live[position] = new
            owner = self.owner(live)
            has_keys = isinstance(live, set) or (isinstance(owner, dict) and isinstance(live, KeysView))
            if has_keys and any(function(key) is not key for key in seen):
                members = {function(key): owner[key] if owner is not live else None for key in seen}
                owner.clear()
                (dict.update if isinstance(owner, collections.Counter) else type(owner).update)(owner, members)
