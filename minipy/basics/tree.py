"""Nested lists, tuples, dicts and dataclasses, taken apart and put together."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

__all__: list[str] = []


def _is_dataclass(tree: Any) -> bool:
    return hasattr(type(tree), "__dataclass_fields__")


def is_leaf(tree: Any) -> bool:
    """Tell whether `tree` is none of the containers."""
    return not (isinstance(tree, (list, tuple, dict)) or _is_dataclass(tree))


def members(tree: Any) -> dict[Any, Any]:
    """Return what a container holds, by position, key or field name."""
    if isinstance(tree, (list, tuple)):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return dict(tree)
    return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree) if hasattr(tree, field.name)}


def map_leaves(function: Callable[[Any], Any], tree: Any, keep_unchanged: bool = False) -> Any:
    """Return `tree` with `function` applied to each leaf.

    With `keep_unchanged`, a container in which no leaf changed is returned itself, not rebuilt.
    """
    if isinstance(tree, (list, tuple)):
        old = tree
    elif isinstance(tree, dict):
        old = list(tree.values())
    elif _is_dataclass(tree):
        names = [field.name for field in dataclasses.fields(tree) if hasattr(tree, field.name)]
        old = [getattr(tree, name) for name in names]
    else:
        return function(tree)
    new = [map_leaves(function, item, keep_unchanged) for item in old]
    if keep_unchanged and all(a is b for a, b in zip(old, new, strict=True)):
        return tree
    if type(tree) is list:
        return new
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), new) if hasattr(tree, "_fields") else type(tree)(new)
    # A copy keeps a subclass's own state, and runs no `__post_init__` on values it did not expect.
    rebuilt = copy.copy(tree)
    if isinstance(rebuilt, list):
        rebuilt[:] = new
    elif isinstance(rebuilt, dict):
        for key, item in zip(tree, new, strict=True):
            rebuilt[key] = item
    else:
        for name, item in zip(names, new, strict=True):
            object.__setattr__(rebuilt, name, item)
    return rebuilt


def leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree`, in the order that `map_leaves` visits them."""
    found: list[Any] = []

    def collect(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(collect, tree, keep_unchanged=True)
    return found


def skeleton(tree: Any) -> Any:
    """Return the containers of `tree` with None for each leaf, so that they keep no array alive."""
    return map_leaves(lambda _: None, tree)


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """Return a tree shaped like `tree` that holds the leaves `new`."""
    supply = iter(new)
    return map_leaves(lambda _: next(supply), tree)
