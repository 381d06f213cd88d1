"""A call that has no rule for a batch, made once for each example."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Array, Stored
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, Handle, call_on_host, name_of_call
from minipy.basics import tree
from minipy.dispatch import scope
from minipy.numpy._routing.routes import lift
from minipy.transforms.batching.rules import Batched, Call
from minipy.transforms.weak import is_weak

__all__: list[str] = []

PARTS = tree.Walker(plain=True)
"""Opens the arguments and results of a function on NumPy arrays."""
parts_of = functools.partial(tree.leaves, walker=PARTS)
with_parts = functools.partial(tree.with_leaves, walker=PARTS)


class Unlike(Exception):
    """The examples' results cannot be one batch."""


def _joined(column: Sequence[Any]) -> object:
    """Return what the examples gave in one place of their results. It is None if that is one plain thing."""
    first = column[0]
    if type(first) is Handle:
        return Handle(column)
    if isinstance(first, (numpy.ndarray, numpy.generic)) or type(first) in (float, int):
        kinds = {(type(x), getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in column}
        if len(kinds) == 1 and (joined := numpy.array(column)).dtype.kind in "biufc":
            return joined
    elif all(type(x) is type(first) and x == first for x in column):
        return None
    raise Unlike


def _each(
    function: Function, count: int, skeleton: object, batched: list[type | None], /, given: list[Any], first: list[Any]
) -> tuple[object, ...]:
    """Run on the host. `batched` has the types of an example's arguments, and `first` any parts of the first result."""
    rows, parts = [first] if first else [], list(given)
    varying = [(k, kind, given[k].value if kind is Handle else given[k]) for k, kind in enumerate(batched) if kind]
    args, kwargs = with_parts(skeleton, parts)
    for example in range(len(rows), count):
        views: dict[int, object] = {}
        for k, kind, batch in varying:
            parts[k] = views.setdefault(id(batch), batch[example, ...]) if kind is Array else batch[example]
            if kind is float or kind is int:
                parts[k] = kind(parts[k])
        if varying:
            args, kwargs = with_parts(skeleton, parts)
        result = function(*args, **kwargs)
        rows.append(parts_of(result))
    if len(set(map(len, rows))) > 1:
        raise Unlike
    return tuple(map(_joined, zip(*rows, strict=True)))


def looped_on_host(
    function: Function,
    args: Args,
    kwargs: Kwargs,
    twins: Sequence[Array | Handle | None],
    result: object,
    count: int,
    effects: object,
) -> tuple[Array | Handle | None, ...]:
    """Return each part of the result of a host call, for all examples. `twins` go with the parts of its arguments."""
    parts = parts_of((args, kwargs))
    kinds = [
        twin is not None and (x._python if is_weak(x) else type(x)) or None
        for x, twin in zip(parts, twins, strict=True)
    ]
    each = functools.partial(_each, function, count, with_parts((args, kwargs), [None] * len(parts)), kinds)
    step = lambda given, first: each(given, first)
    step.__name__ = name_of_call(function)
    given = [x if twin is None else twin for x, twin in zip(parts, twins, strict=True)]
    return call_on_host(step, (given, parts_of(result)), {}, Exchange(), effects)


def looped(call: Call) -> Batched:
    """Return the results of a primitive for each example. The running one's will not do: no tape has seen them."""
    primitive, given = call.primitive, call.given()
    if scope.current().engine is None and not any(map(tape.is_tracked, given)):
        params = call.params
        function = lambda *operands: primitive.function(*operands, **params)
        function.__name__ = primitive.name
        return looped_on_host(function, tuple(call.operands), {}, call.twins, (), call.size, None)  # type: ignore[return-value]
    rows: list[Sequence[Stored]] = []
    for example in range(call.size):
        operands = [
            x if twin is None else twin[example, ...] if type(x) is Array else twin[example]
            for x, twin in zip(call.operands, call.twins, strict=True)
        ]
        found = primitive.apply(*operands, **call.params)
        rows.append(found if isinstance(found, tuple) else (found,))
    return tuple(map(lift(numpy.stack), zip(*rows, strict=True)))
