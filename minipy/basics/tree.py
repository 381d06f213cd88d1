"""Nested containers, taken apart and put together. A `Walker` says which kinds it opens; all else is a leaf."""

import contextlib
import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from operator import is_
from typing import Any, TypeVar

from minipy.errors import user_line

__all__: list[str] = []

T = TypeVar("T")
Path = tuple[Hashable, ...]
"""The positions, keys and field names that lead to a leaf."""

DEEPEST = 400  # levels; with two calls for each, Python's default limit on recursion still has room


def too_deep() -> ValueError:
    """Return the error for containers nested more than `DEEPEST` levels."""
    return ValueError(
        f"A list, dict or other container holds itself, or is nested more than {DEEPEST} levels deep "
        f"({user_line()}). Remove the reference that leads back to it, or flatten it."
    )


def field_names(x: Any) -> Iterable[str]:
    """Return the names of the fields of a dataclass."""
    return [field.name for field in dataclasses.fields(x)]


def attribute_names(x: Any) -> Iterable[str]:
    """Return the names of all that a dataclass declares, and of what was set on it besides."""
    return [*type(x).__dataclass_fields__, *getattr(x, "__dict__", ())]


@dataclasses.dataclass(frozen=True, slots=True)
class Walker:
    """Opens plain lists, tuples and dicts, and whatever else its options name."""

    also: tuple[type, ...] = (list, tuple, dict)
    """The sequences and dicts that it opens together with their subclasses."""
    fields: Callable[[object], Iterable[str]] | None = None
    """Gives the members of a dataclass. Without it, a dataclass is a leaf."""
    inert: frozenset[type] = frozenset()
    """The types of leaves that it passes over, at no cost for a long list of them."""
    plain: bool = False
    """Whether it rebuilds a sequence as a plain list or tuple. Named tuples keep their class."""

    def opens(self, x: object) -> bool:
        """Tell whether `x` is a container and not a leaf."""
        if isinstance(x, self.also) or type(x) in (list, tuple, dict):
            return True
        return self.fields is not None and hasattr(type(x), "__dataclass_fields__")

    def members(self, x: object) -> dict[Any, Any]:
        """Return what `x` holds by position, key or field name; nothing for a leaf."""
        if not self.opens(x):
            return {}
        if isinstance(x, (list, tuple, deque)):
            return dict(enumerate(x))
        if isinstance(x, dict):
            return dict(x)
        return {name: getattr(x, name) for name in self.fields(x) if hasattr(x, name)} if self.fields else {}

    def map(self, function: Callable[[Any], object], x: Any, keep_unchanged: bool = True, depth: int = 0) -> Any:
        """Return `x` with `function` applied to each leaf. Only a container in which one changed need be rebuilt."""
        kind = type(x)
        if kind is tuple or kind is list:
            old: Collection[object] = x
        elif kind is dict:
            old = x.values()
        elif kind in self.inert:
            return x
        elif isinstance(x, self.also) or (self.fields is not None and hasattr(kind, "__dataclass_fields__")):
            old = self.members(x).values()
        else:
            return function(x)
        if keep_unchanged and self.inert.issuperset(map(type, old)):
            return x
        if depth > DEEPEST:
            raise too_deep()
        new = []
        for item in old:
            new.append(self.map(function, item, keep_unchanged, depth + 1))  # one frame for each level
        if keep_unchanged and all(map(is_, old, new)):
            return x
        if kind is dict:
            return dict(zip(x, new)) if new else {}  # noqa: B905  # a keyword doubles the cost of `zip`
        return new if kind is list else tuple(new) if kind is tuple else self.rebuild(x, new)

    def rebuild(self, x: Any, new: list[Any]) -> Any:
        """Return a container like `x` that holds `new`, in the order of its members."""
        if isinstance(x, tuple):
            return tuple(new) if self.plain and not hasattr(x, "_fields") else _tuple_like(x, new)
        if self.plain and not isinstance(x, dict):
            return new
        # A copy keeps a subclass's own state, and runs no `__post_init__` on values it did not expect.
        rebuilt = copy.copy(x)
        store(rebuilt, dict(zip(self.members(x), new, strict=True)))
        return rebuilt

    def finder(self, wanted: type[T] | tuple[type, ...]) -> Callable[..., list[T]]:
        """Return a function that lists the leaves of some types within `items`, after any already `found`."""
        inert, opens, members = self.inert, self.opens, self.members

        def find(items: Iterable[Any], found: list[Any] | None = None, depth: int = 0) -> list[T]:
            found = [] if found is None else found
            for item in items:
                if isinstance(item, wanted):
                    found.append(item)
                    continue
                kind = type(item)
                if kind is dict:
                    item = item.values()
                elif kind is not tuple and kind is not list:
                    if kind in inert or not opens(item):
                        continue
                    item = members(item).values()
                if not inert.issuperset(map(type, item)):
                    if depth > DEEPEST:
                        raise too_deep()
                    find(item, found, depth + 1)
            return found

        return find

    def paths(self, x: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """Yield each leaf of the container `x`, after the keys that lead to it."""
        if len(path) > DEEPEST:
            raise too_deep()
        for key, member in self.members(x).items():
            if type(member) in self.inert:
                continue
            if self.opens(member):
                yield from self.paths(member, (*path, key))
            else:
                yield (*path, key), member


def _tuple_like(x: tuple[object, ...], new: list[object]) -> tuple[object, ...]:
    """The constructor may derive attributes from the members, but it may also take other arguments."""
    if not hasattr(x, "_fields"):
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            made = type(x)(new)
            if len(made) == len(new) and all(map(is_, made, new)):
                return made
    return tuple.__new__(type(x), new)


def store(container: object, members: dict[Any, Any]) -> None:
    """Make a container that is no tuple hold `members`."""
    if isinstance(container, list):
        container[:] = members.values()
    elif isinstance(container, deque):
        container.clear()
        container.extend(members.values())
    elif isinstance(container, dict):
        for key in container.keys() - members.keys():
            del container[key]
        for key, member in members.items():
            container[key] = member
    else:
        for name, member in members.items():
            object.__setattr__(container, name, member)


TREES = Walker(fields=field_names)
"""For what transforms take and give: lists, tuples, dicts and dataclasses."""
members = TREES.members


def is_leaf(tree: object) -> bool:
    """Tell whether `tree` is none of the containers."""
    return not TREES.opens(tree)


def map_leaves(function: Callable[[Any], object], tree: object, keep_unchanged: bool = False) -> Any:
    """Return `tree` with `function` applied to each leaf, in new containers unless `keep_unchanged` is set."""
    return TREES.map(function, tree, keep_unchanged)


def leaves(tree: object, walker: Walker = TREES) -> list[Any]:
    """Return the leaves of `tree`, in the order that `map_leaves` visits them."""
    found: list[object] = []

    def collect(leaf: object) -> object:
        found.append(leaf)
        return leaf

    walker.map(collect, tree)
    return found


def skeleton(tree: object) -> Any:
    """Return the containers of `tree` with None for each leaf, so that they keep no array alive."""
    return TREES.map(lambda _: None, tree, False)


def with_leaves(tree: object, new: Iterable[object], walker: Walker = TREES) -> Any:
    """Return a tree shaped like `tree` that holds the leaves `new`."""
    supply = iter(new)
    return walker.map(lambda _: next(supply), tree, False)
