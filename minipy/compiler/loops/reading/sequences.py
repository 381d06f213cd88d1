"""What a `for` runs over, in a form that gives the item at any position."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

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
class Mapped:
    """`map(function, *inner.parts)`, in a loop's body."""

    function: object
    inner: Zipped


class Progress(Protocol):
    """What shows how far a loop is."""

    def advance(self, position: int) -> None: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Shown:
    """`tqdm(inner)`."""

    inner: object
    bar: Progress


@dataclass(eq=False)
class Counted:
    """A range, some of whose numbers are symbols."""

    start: object
    step: object
    length: object


class DictView(tuple[object, ...]):
    """The keys, the values or the items of a dict, as they are now."""

    source: tuple[object, str] | None = None  # the dict and its method, since a loop sees the values that it sets


@dataclass(eq=False)
class Grid:
    """`itertools.product(*parts)`."""

    parts: tuple[object, ...]
    lengths: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.lengths)

    @property
    def steps(self) -> list[tuple[int, int]]:
        """For each part, how many items pass before it moves on, and its length."""
        return [(math.prod(self.lengths[k + 1 :]), n) for k, n in enumerate(self.lengths)]

    def places(self, position: int) -> list[int]:
        """Return where in each part an item's members are."""
        return [position // step % n for step, n in self.steps]


@dataclass(eq=False)
class Chosen:
    """`itertools.combinations` and its kin. All the `parts` are one sequence of `length` items."""

    parts: tuple[object, ...]
    length: int
    maker: Callable[[range, int], Iterator[tuple[int, ...]]]
    count: int

    @functools.cached_property
    def table(self) -> numpy.ndarray:
        found = itertools.chain.from_iterable(self.maker(range(self.length), len(self.parts)))
        return numpy.fromiter(found, numpy.int64).reshape(self.count, len(self.parts))

    def places(self, position: int) -> list[int]:
        """Return where in each part an item's members are."""
        return self.table[position].tolist()  # type: ignore[no-any-return]


Described = Enumerated | Zipped | Reversed | Grid | Chosen | Shown | Mapped

_CHOICES: dict[object, Callable[[int, int], int]] = {
    itertools.combinations: math.comb,
    itertools.permutations: math.perm,
    itertools.combinations_with_replacement: lambda n, r: math.comb(n + r - 1, r),
}
_MOST_CHOSEN = 1 << 24  # members in a table
COMBINERS = (itertools.product, numpy.ndindex, *_CHOICES)


def combined(
    maker: object,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    kept: Callable[[object], object],
    length: Callable[[object], object],
) -> Grid | Chosen | None:
    """Describe a call of one of `COMBINERS`, or return None. `kept` copies a sequence, as these do at the start."""
    if not any(maker is known for known in COMBINERS):
        return None
    if not args or not kwargs.keys() <= ({"repeat"} if maker is itertools.product else set()):
        return None
    if maker is numpy.ndindex:
        shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        if not all(type(n) is int and n >= 0 for n in shape):
            return None
        return Grid(tuple(map(range, shape)), tuple(shape))  # type: ignore[arg-type]
    repeat = kwargs.get("repeat", 1)
    if maker is not itertools.product:
        args, repeat = args[:1], args[1] if len(args) == 2 else None
    if type(repeat) is not int:
        return None
    parts = tuple(map(kept, args)) * repeat
    lengths = tuple(n for part in parts if part is not None and type(n := length(part)) is int)
    if not parts or len(lengths) < len(parts):
        return None
    if maker is itertools.product:
        return Grid(parts, lengths) if math.prod(lengths) < 2**62 else None
    count = _CHOICES[maker](lengths[0], repeat)
    return Chosen(parts, lengths[0], maker, count) if count * repeat <= _MOST_CHOSEN else None  # type: ignore[arg-type]


def real_kept(x: object) -> object:
    """Return the items that an indexable sequence has now, or None for anything else."""
    if not is_indexable(x) or isinstance(x, Described):
        return None
    if isinstance(x, (Array, numpy.ndarray)):
        return x.copy() if x.ndim == 1 else x
    return tuple(x) if isinstance(x, list) else x


def sources(x: object) -> tuple[object, ...]:
    """Return the sequences that an iteration takes its items from."""
    if isinstance(x, (Zipped, Grid, Chosen)):
        return tuple(found for part in x.parts for found in sources(part))
    return sources(x.inner) if isinstance(x, (Enumerated, Reversed, Shown, Mapped)) else (x,)


def bars_in(x: object) -> list[Progress]:
    """Return the progress bars that an iteration moves."""
    if isinstance(x, Zipped):
        return [bar for part in x.parts for bar in bars_in(part)]
    inner = bars_in(x.inner) if isinstance(x, (Enumerated, Shown)) else []
    return [x.bar, *inner] if isinstance(x, Shown) else inner


def is_indexable(x: object) -> bool:
    """Tell whether a real iterable gives `x[0]`, `x[1]` and so on."""
    if type(x) in (Array, numpy.ndarray):
        return bool(x.ndim)  # type: ignore[attr-defined]
    return type(x) in (range, list, tuple) or isinstance(x, Described)


def real_length(x: object) -> int:
    """Return how many items an indexable sequence has."""
    if isinstance(x, (Grid, Chosen)):
        return x.count
    if isinstance(x, Zipped):
        return min(map(real_length, x.parts))
    return real_length(x.inner) if isinstance(x, (Enumerated, Reversed, Shown)) else len(x)  # type: ignore[arg-type]


def real_item(x: object, position: int) -> object:
    """Return one item of an indexable sequence."""
    match x:
        case Enumerated():
            return x.start + position, real_item(x.inner, position)  # type: ignore[operator]
        case Zipped():
            return tuple(real_item(part, position) for part in x.parts)
        case Reversed():
            return real_item(x.inner, real_length(x) - 1 - position)
        case Shown():
            return real_item(x.inner, position)
        case Grid() | Chosen():
            return tuple(map(real_item, x.parts, x.places(position)))
    return x[position]  # type: ignore[index]


def _showing(x: Shown) -> Iterator[object]:
    with contextlib.closing(x.bar):
        x.bar.advance(0)
        for position, item in enumerate(real_iterable(x.inner), 1):  # type: ignore[arg-type,var-annotated]
            yield item
            x.bar.advance(position)


def real_iterable(x: object) -> Iterator[object] | object:
    """Return what Python would have made in the place of a description."""
    match x:
        case Enumerated():
            return enumerate(real_iterable(x.inner), x.start)  # type: ignore[arg-type]
        case Zipped():
            return zip(*map(real_iterable, x.parts), strict=False)  # type: ignore[call-overload]
        case Reversed():
            return reversed(x.inner)  # type: ignore[call-overload]
        case Shown():
            return _showing(x)
        case Grid():
            return itertools.product(*x.parts)  # type: ignore[call-overload]
        case Chosen():
            return x.maker(x.parts[0], len(x.parts))  # type: ignore[arg-type]
    return x
