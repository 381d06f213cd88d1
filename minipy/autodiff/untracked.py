"""Calls that no tape, observer or engine has a part in: NumPy's own function runs on the bare arrays.

Whatever is the least bit unusual is `DECLINED` before anything has happened, and takes the general route.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import (
    HOST_SCALARS,
    PLAIN_SCALARS,
    PYTHON_SCALARS,
    Array,
    Number,
    Scalar,
    View,
    over,
    own,
    read_only,
    scalar,
)
from minipy.autodiff import tape
from minipy.autodiff.exchange import INERT, Exchange, settle
from minipy.autodiff.tape import aliased
from minipy.basics.extension.structs import Count, base_of, holds_objects, recast, size_of
from minipy.dispatch.scope import current
from minipy.dispatch.settings import Settings
from minipy.native import large

__all__: list[str] = []

_LARGE: Count = large.FROM

DECLINED: Any = object()

NUMBERS = frozenset({*PYTHON_SCALARS, *HOST_SCALARS, numpy.bool_})
"""The types of Python's and NumPy's own numbers."""
_AS_THEY_ARE = frozenset({*INERT, slice, numpy.ufunc})
_INTS = frozenset({int})
_DEEPEST = 32  # levels of lists and tuples
_ndarray, _ufunc, _float64 = numpy.ndarray, numpy.ufunc, numpy.float64

Given = list[tuple[numpy.ndarray, Any]]
"""Each array that a function got, with the argument that it stands for."""


def bare(x: object) -> Any:
    """Return an array or a number as NumPy's own, if it is on the host and no tape tracks it."""
    kind = type(x)
    if kind is Array or kind is Scalar:
        view: View = x  # type: ignore[assignment]
        storage = view._storage
        if storage.stale or (storage.nodes and tape.live_nodes(storage)):
            return DECLINED
        return view._raw if kind is Array else view._raw[()]
    if kind is float or kind is int:
        return x
    if kind is _ndarray:
        return DECLINED if aliased else x
    if kind is Number:
        return recast(_float64, x)
    plain = PLAIN_SCALARS.get(kind)
    if plain is not None:
        return recast(plain, x)
    return x if x is None or kind in NUMBERS else DECLINED


def bare_nested(x: Any, given: Given | None, own_levels: Count = 0, depth: Count = 0) -> Any:
    """Like `bare`, inside lists and tuples too, and for options.

    With `given`, arrays are listed there, and those below `own_levels` of nesting are passed read-only.
    """
    kind = type(x)
    if kind is int or (kind is not Array and kind in _AS_THEY_ARE):
        return x
    if kind is tuple or kind is list:
        if len(x) > 8 and INERT.issuperset(map(type, x)):
            return x
        if depth == _DEEPEST:
            return DECLINED
        members: list[object] = []
        changed: bool = False
        for member in x:
            raw = bare_nested(member, given, own_levels, depth + 1)
            if raw is DECLINED:
                return DECLINED
            changed = changed or raw is not member
            members.append(raw)
        return x if not changed else members if kind is list else tuple(members)
    if given is None:
        return bare(x)
    raw = _lent(x, depth < own_levels)
    if type(raw) is _ndarray:
        given.append((raw, x))
    return raw


def _lent(x: object, itself: bool) -> Any:
    """Like `bare`, for a function that minipy knows little of. An array is read-only unless it goes `itself`."""
    raw = bare(x)
    if type(raw) is not _ndarray:
        return raw
    if holds_objects(raw):
        return DECLINED  # its members may be tracked
    if raw is x:
        return raw
    view: View = x  # type: ignore[assignment]
    return DECLINED if view._storage.copies is not None else raw if itself else read_only(raw)


def wrapped(raw: Any, args: Args, raws: Sequence[Any], inside: Given | None = None) -> Any:
    """Return as minipy's the result of one of NumPy's functions, which is either new or a view of an argument.

    The function got `raws` for `args`, and the arrays `inside` in sequences and keywords.
    """
    kind = type(raw)
    if kind is _ndarray:
        base = base_of(raw)
        position: Count
        for position in range(len(raws)):
            lent, original = raws[position], args[position]
            if raw is lent:
                return original if type(original) is Array else _exchanged(raw, args, raws, inside)
            if base is not None and type(original) is Array:
                view: View = original
                if lent is view._raw and base is view._storage.root:
                    return over(raw, view._storage)
        if base is None and (inside is None or _original(raw, inside) is None):
            return own(raw)
    elif kind is _float64 or kind in INERT:
        return scalar(raw)
    elif kind is tuple and _INTS.issuperset(map(type, raw)):
        return raw
    return _exchanged(raw, args, raws, inside)


def _original(raw: object, given: Given) -> Any:
    for lent, original in given:
        if raw is lent:
            return original
    return None


def _all_given(args: Args, raws: Sequence[Any], inside: Given | None) -> Given:
    return [(raws[n], args[n]) for n in range(len(raws)) if type(raws[n]) is _ndarray] + (inside or [])


def _exchanged(raw: object, args: Args, raws: Sequence[Any], inside: Given | None) -> Any:
    exchange = Exchange()
    exchange.given = _all_given(args, raws, inside)
    result = exchange.wrap(raw)
    for made in exchange.made:
        if type(made) is Scalar:
            return settle(result)
    return result


class Passage:
    """The way of an untracked call to one function.

    - `name` is what the statistics count it as. A view has none. A ufunc's method adds it to the ufunc's name.
    - A `trusted` function keeps no reference to its arguments. While there is no tape to tell of a write, it gets
      the arrays themselves. Otherwise a function gets read-only views.
    - A call with `out`, or with more than `read_only_up_to` positional arguments, needs the arrays themselves.
    """

    __slots__ = ("first", "function", "name", "read_only_up_to", "trusted")

    trusted: bool
    read_only_up_to: Count

    def __init__(self, function: Function, name: str | None, trusted: bool, read_only_up_to: int | None = None) -> None:
        self.function, self.name, self.trusted = function, name, trusted
        self.read_only_up_to = 1 << 30 if read_only_up_to is None else read_only_up_to
        self.first = getattr(function, "__objclass__", None)  # the class that a method is of

    def attempt(self, args: Args, kwargs: Kwargs, function: Function | None = None) -> Any:
        """Return the result of the call, or `DECLINED`. Another `function` of the same kind may take its place."""
        scope: Settings = current()
        if not scope.plain:
            return DECLINED
        own_levels: Count = 1 if self.trusted and not tape.exist() else 0
        keywords: dict[str, Any] = kwargs
        out = keywords.get("out") if keywords else None
        writes: bool = out is not None or len(args) > self.read_only_up_to
        if writes and not own_levels:
            return DECLINED
        inside: Given | None = None
        arguments: tuple[Any, ...] = args
        raws: list[Any] = list(arguments)
        position: Count
        is_large: bool = False
        for position in range(len(arguments)):
            x = arguments[position]
            kind = type(x)
            if kind is tuple or kind is list:
                inside = inside or []
                raw = bare_nested(x, inside)
            elif kind is int or (kind is not Array and kind in _AS_THEY_ARE):
                continue
            else:
                raw = _lent(x, own_levels > 0)
            if raw is DECLINED:
                return DECLINED
            raws[position] = raw
            is_large = is_large or (type(raw) is _ndarray and size_of(raw) >= _LARGE)
        if self.first is _ndarray and (not raws or type(raws[0]) is not _ndarray):
            return DECLINED
        if function is None:
            function = self.function
        if keywords:
            inside = inside or []
            options: dict[str, object] = {}
            for key, x in keywords.items():
                raw = options[key] = bare_nested(x, inside, own_levels + (x is out))
                if raw is DECLINED:
                    return DECLINED
            if not is_large or (result := large.call(function, *raws, **options)) is None:
                result = function(*raws, **options)
        elif is_large and (result := large.call(function, *raws)) is not None:
            pass
        elif len(raws) == 2:  # without a tuple of arguments
            result = function(raws[0], raws[1])
        else:
            result = function(raws[0]) if len(raws) == 1 else function(*raws)
        if self.name is not None:
            scope.host_calls[arguments[0].__name__ + self.name if self.first is _ufunc else self.name] += 1
            found = _original(result, _all_given(args, raws, inside)) if writes and result is not None else None
            if found is not None:
                return found  # `out`, even if it is NumPy's
        return wrapped(result, args, raws, inside) if self.trusted else _exchanged(result, args, raws, inside)


def with_passage(find: Callable[[], Passage | None], general: Function) -> Function:
    """Return a function that tries a passage, which is looked up at its first call, and then `general`."""
    passage: Passage | None = None
    looked: bool = False

    def function(*args: Any, **kwargs: Any) -> Any:
        nonlocal passage, looked
        if not looked:
            passage, looked = find(), True
        if passage is not None:
            result = passage.attempt(args, kwargs)
            if result is not DECLINED:
                return result
        return general(*args, **kwargs)

    return function


def on_numbers(plain: Function, general: Function, skipped: int = 0) -> Function:
    """Return a function that is `plain` of numbers that no tape or trace could follow, else `general`.

    `plain` does not get the first `skipped` arguments.
    """

    def function(*args: Any, **kwargs: Any) -> Any:
        numbers = args[skipped:] if skipped else args
        for x in numbers:
            if type(x) is not float and type(x) not in NUMBERS and type(x) not in PLAIN_SCALARS:
                return general(*args, **kwargs)
        return plain(*numbers, **kwargs) if kwargs else plain(*numbers)

    return function
