"""What a `for` runs over, in a form that gives the item at any position."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy

from minipy.array.values import Array


@dataclass(eq=False)
class Enumerated:
    """`enumerate(inner, start)`."""

    inner: object
    start: object = 0


@dataclass(eq=False)
class Zipped:
    """`zip(*parts)`."""

    parts: tuple[object, ...]


@dataclass(eq=False)
class Reversed:
    """`reversed(inner)`."""

    inner: object


@dataclass(eq=False)
class Counted:
    """A range, some of whose numbers are symbols."""

    start: object
    step: int
    length: object


Described = Enumerated | Zipped | Reversed


def is_indexable(x: object) -> bool:
    """Tell whether a real iterable gives `x[0]`, `x[1]` and so on."""
    if type(x) in (Array, numpy.ndarray):
        return bool(x.ndim)  # type: ignore[attr-defined]
    return type(x) in (range, list, tuple) or isinstance(x, Described)


def real_length(x: object) -> int:
    """Return how many items an indexable sequence has."""
    if isinstance(x, Zipped):
        return min(map(real_length, x.parts))
    return real_length(x.inner) if isinstance(x, (Enumerated, Reversed)) else len(x)  # type: ignore[arg-type]


def real_item(x: object, position: int) -> object:
    """Return one item of an indexable sequence."""
    match x:
        case Enumerated():
            return x.start + position, real_item(x.inner, position)  # type: ignore[operator]
        case Zipped():
            return tuple(real_item(part, position) for part in x.parts)
        case Reversed():
            return real_item(x.inner, real_length(x) - 1 - position)
    return x[position]  # type: ignore[index]


def real_iterable(x: object) -> Iterator[object] | object:
    """Return what Python would have made in the place of a description."""
    match x:
        case Enumerated():
            return enumerate(real_iterable(x.inner), x.start)  # type: ignore[arg-type]
        case Zipped():
            return zip(*map(real_iterable, x.parts), strict=False)  # type: ignore[call-overload]
        case Reversed():
            return reversed(x.inner)  # type: ignore[call-overload]
    return x
