"""Text that is made from traced values. It is made again from each call's values, so it needs no guard on them."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType
from typing import Any

from minipy.array.values import Array, Stored, host, peek
from minipy.autodiff.host_call import INERT, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.basics import tree
from minipy.dispatch import scope as scopes

_PARTS = tree.Walker(())
_CONVERSIONS: dict[int, Callable[[object], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Text:
    """The string `function(*parts)`, which was `value` in the traced call. Only rewritten code ever holds one."""

    __slots__ = ("function", "parts", "value")

    def __init__(self, function: Callable[..., str], parts: tuple[object, ...]) -> None:
        self.function, self.parts = function, frozen(parts)
        self.value = function(*_PARTS.map(lambda x: x.value if type(x) is Text else host(x), self.parts))

    def guarded(self) -> str:
        """Return the string to code that may act on it."""
        for part in _leaves(self.parts):
            part.guarded() if type(part) is Text else peek(part)
        return self.value


def _leaves(x: object) -> list[object]:
    found: list[object] = []
    _PARTS.map(found.append, x)
    return found


def is_showable(x: object) -> bool:
    """Tell whether `x` is only numbers, arrays and text in plain containers, which a program can show again."""
    try:
        return all(type(leaf) in INERT or type(leaf) is Text or isinstance(leaf, Stored) for leaf in _leaves(x))
    except ValueError:  # it holds itself
        return False


def frozen(x: object) -> Any:
    """Return what is showable as it is now, safe from later writes."""
    return _PARTS.map(lambda leaf: copy_of(leaf, detach=True) if type(leaf) is Array else leaf, x, False)


def real(x: object) -> Any:
    """Return `x`, as a string if it is a `Text`."""
    return x.guarded() if type(x) is Text else x


def as_traced(x: object) -> Any:
    """Return what is showable with the traced call's values, and no guard on them."""
    return _PARTS.map(lambda leaf: leaf.value if type(leaf) is Text else host(leaf), x)


def relay(function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Make a call on behalf of the user's code. The audit judges it as the user's."""
    return function(*args, **kwargs)


def made(function: Callable[..., str], *parts: object) -> str | Text:
    """Return `function(*parts)`, as a `Text` if a traced value goes into it."""
    if scopes.current().observer is not None and is_showable(parts) and (stored_in(parts) or Text in map(type, parts)):
        return Text(function, parts)
    return relay(function, [real(part) for part in parts], {})


def _field(value: object, conversion: int, specification: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value, specification)


def _joined(*pieces: str) -> str:
    return "".join(pieces)


def _formatted(template: str, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    return template.format(*args, **kwargs)


field = functools.partial(made, _field)
joined = functools.partial(made, _joined)


def added(left: object, right: object, add: Callable[[Any, Any], object] = operator.add) -> object:
    """Return `left + right`."""
    return made(_joined, left, right) if {type(left), type(right)} <= {str, Text} else add(real(left), real(right))


def filled(template: Any, values: object) -> object:
    """Return `template % values`."""
    return made(operator.mod, template, values) if type(template) is str else template % values


def maker(function: Callable[..., object]) -> Callable[..., object] | None:
    """Return the version of `str`, `repr`, `format` or a string's `format` that may give a `Text`."""
    if function is str or function is repr or function is format:
        return lambda *args, **kwargs: relay(function, args, kwargs) if kwargs else made(function, *args)
    if type(function) is BuiltinMethodType and type(function.__self__) is str and function.__name__ == "format":
        return lambda *args, **kwargs: made(_formatted, function.__self__, args, kwargs)
    return None
