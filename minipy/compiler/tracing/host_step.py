"""A step that kernels cannot do: a Python call, repeated on each run with that run's arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.autodiff.host_call import Handle
from minipy.autodiff.primitive import Primitive
from minipy.basics import tree
from minipy.compiler.graph.nodes import View
from minipy.transforms.weak import fits


class Slot:
    """In a template, array number `index`. `kind` is `numpy.ndarray`, `numpy.generic`, `float` or `int`."""

    __slots__ = ("index", "kind")

    def __init__(self, index: int, kind: type) -> None:
        self.index, self.kind = index, kind


class HandleSlot:
    """In a template, the object that an earlier step of the same run returned."""


_TEMPLATES = tree.Walker((tuple,), plain=True)


def rebuilt(function: Callable[[Any], object], x: object) -> Any:
    """Return a copy of a template, or of what it is made from, with `function` applied to each leaf."""
    return _TEMPLATES.map(function, x, False)


class Exchanged(NamedTuple):
    """Copies of the arrays that one run of a step took and gave."""

    given: list[numpy.ndarray]
    results: list[numpy.ndarray]


class HostStep(NamedTuple):
    """`function(*args, **kwargs)`, whose result must be like `expected`. The last three are templates."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    expected: Any
    results: list[View]  # where each array of the result goes
    primitive: Primitive | None = None  # if it is one, its operands are flat and it keeps none of them
    writes: bool = False  # it is `write_raw`, and its target is its node's own part
    answered: bool = False  # a trial does not run it, but gives it the traced call's results

    def run(self, arrays: Sequence[numpy.ndarray], handles: dict[HandleSlot, Handle]) -> list[Any] | None:
        """Return the arrays of the result, or None if it is not like the traced one."""
        if self.primitive:
            args = [_as_kind(arrays[x.index], x.kind) if type(x) is Slot else x for x in self.args]
            result = self.function(*args, **self.kwargs)
        else:
            # The function may keep what it is given, and the program's memory is used again.
            given = arrays if self.writes else [array.copy(order="K") for array in arrays]

            def member(x: Any) -> Any:
                if type(x) is Slot:
                    return _as_kind(given[x.index], x.kind)
                return handles[x] if type(x) is HandleSlot else x

            result = self.function(*rebuilt(member, self.args), **rebuilt(member, self.kwargs))
        return self.match(result, handles)

    def match(self, result: Any, handles: dict[HandleSlot, Handle]) -> list[Any] | None:
        """Return the arrays of `result` in the order of `results`, or None if it differs from `expected`."""
        found: list[Any] = []
        return found if self._match(self.expected, result, found, handles) else None

    def _match(self, expected: Any, got: Any, found: list[Any], handles: dict[HandleSlot, Handle]) -> bool:
        if type(expected) is Slot:
            found.append(got)
            if expected.kind is not numpy.ndarray:
                return type(got) is expected.kind and fits(got)
            where = self.results[expected.index].where
            return getattr(got, "shape", None) == where.shape and got.dtype == where.dtype
        if type(expected) is HandleSlot:
            handles[expected] = got
            return True
        if isinstance(expected, (tuple, list)):
            return (
                isinstance(got, (tuple, list))
                and len(got) == len(expected)
                and all(self._match(a, b, found, handles) for a, b in zip(expected, got, strict=True))
            )
        return type(got) is type(expected) and got == expected


def _as_kind(array: numpy.ndarray, kind: type) -> Any:
    return array if kind is numpy.ndarray else array[()] if kind is numpy.generic else kind(array)
