"""Putting a call of users' code on the tapes, as one step whose gradient comes from the user's rule.

`customop`, `extend.primitive` and MXNet symbols are front ends. Each runs the call, and says how to pull back.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.types import Function, Kwargs, Shape
from minipy.array.values import Stored, Value
from minipy.autodiff import tape
from minipy.basics.tree import Path
from minipy.errors import TrackedValueError, user_line

__all__: list[str] = []


class Blank(NamedTuple):
    """What a cotangent or a gradient must share with its value, which it need not keep alive."""

    shape: Shape
    dtype: numpy.dtype
    kind: type[Stored]


def blanks_of(values: Sequence[object]) -> list[Blank | None]:
    """Return the blank of each value; None for one that is no array."""
    return [Blank(x.shape, x.dtype, type(x)) if isinstance(x, Stored) else None for x in values]


class Request(NamedTuple):
    """What the backward pass asks of a call."""

    shapes: dict[Path, Shape]  # of the inputs whose gradients are wanted
    g: tuple[Any, ...]  # a cotangent for each output; None if nothing depends on it
    saved: tuple[Any, ...]  # as they were at the call
    line: str  # of the call


def record(
    operation: tape.Operation,
    tracked: dict[Path, Stored],
    outputs: tuple[object, ...],
    pull: Callable[[Request], Sequence[object]],
    saved: Sequence[object] | None = None,
) -> None:
    """Record that the inputs `tracked` gave `outputs`. `pull` returns a gradient or None for each that is wanted.

    By default the inputs are saved only for an outer tape, which must learn that the gradient depends on them.
    """
    line, operands = user_line(), list(tracked.values())
    shapes = [(path, x.shape) for path, x in tracked.items()]
    if saved is None:
        saved = operands if len(tape.sources(operands)) > 1 else []

    def rule(g: tuple[object, ...], wanted: Sequence[bool], *values: object) -> list[object]:
        gradients = pull(Request(dict(itertools.compress(shapes, wanted)), g, values, line))
        if not any(isinstance(part, Value) for part in g) and any(map(tape.is_tracked, gradients)):
            raise not_an_argument(f"A rule of {operation.name}", line)
        supply = iter(gradients)
        return [next(supply) if needed else None for needed in wanted]

    tape.record(operation, operands, outputs, rule, saved)


def not_an_argument(who: str, line: str = "") -> TrackedValueError:
    """Return the error for a tracked value that reached users' code by another way than its arguments."""
    return TrackedValueError(
        f"{who} used a tracked value that is not one of its arguments ({line or user_line()}), so no rule can give "
        "that value a gradient. Pass the value as an argument, bare or in a list, a tuple or a plain dict."
    )


def run_body(who: str, body: Function, args: Sequence[object], kwargs: Kwargs) -> Any:
    """Call users' code. If it writes to an argument, the error says why it may not."""
    try:
        return body(*args, **kwargs)
    except ValueError as error:
        if "read-only" in str(error):
            error.add_note(f"The arguments of {who} are read-only: copy them.")
        raise
