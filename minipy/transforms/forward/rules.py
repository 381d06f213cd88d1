"""The tangents of one call's results, given those of its operands."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, Function
from minipy.array.values import Stored, Value, fresh, host
from minipy.autodiff import tape
from minipy.autodiff.backward import backward, fitted
from minipy.autodiff.entries import Entry, Node, Place, Step
from minipy.autodiff.kinds import BILINEAR, LINEAR, POINTWISE
from minipy.autodiff.primitive import Primitive, fill, hold
from minipy.autodiff.writes import gather
from minipy.errors import NoGradientFuncError

__all__: list[str] = []

Tangent = Any
"""An array or a scalar, minipy's or NumPy's, or None for zeros."""
Reader = Callable[[Place], Tangent]

MOST_ROWS = 20_000
"""Elements in the result of a call whose rule has no derivative. Forward mode calls that rule once for each."""

_HOLOMORPHIC = {
    *(getattr(numpy, name) for name in "add subtract multiply divide negative square sqrt exp log sin cos".split()),
    operator.pow,
}


def tangents_of(entry: Entry, read: Reader, raw: bool) -> list[Tangent]:
    """Return a tangent for each of an entry's nodes. With `raw`, they may be computed on NumPy's arrays."""
    operation, result = entry.operation, entry.result
    if isinstance(operation, Primitive) and type(result) is Node:
        shortcut = _pointwise if POINTWISE in operation.kind else _linear
        if (found := shortcut(operation, entry, result, read, raw)) is not None:
            return [functools.reduce(operator.add, found) if found else None]
    try:
        found = transposed(entry.nodes, functools.partial(_cotangents, entry, read))
        if operation.repeatable or any(x is not None for x in found):
            return found
    except NoGradientFuncError:
        if operation.repeatable:
            raise
    return _by_rows(entry, read)


def _saved(step: Step, raw: bool) -> list[Any]:
    return [host(x) for x in step.saved] if raw else step.saved


def _pointwise(primitive: Primitive, entry: Entry, out: Node, read: Reader, raw: bool) -> list[AnyArray] | None:
    """The Jacobian is diagonal, so the reverse rule is the forward rule."""
    if primitive.joint is not None:
        return None
    if primitive.function not in _HOLOMORPHIC and (
        out.dtype.kind == "c" or any(place.dtype.kind == "c" for step in entry.steps for place in step.places)
    ):
        return None
    terms = []
    for step in entry.steps:
        if (t := read(step.places[0])) is not None:
            t = t if t.dtype == out.dtype else t.astype(out.dtype)
            terms.append(step.rule(t, *_saved(step, raw), **entry.params or {}))
    return [term for term in terms if term is not None]


@functools.cache
def _parameters(function: Function) -> tuple[int, bool]:
    """Return how many operands a function takes, and whether it can keep a zero through inf and NaN."""
    parameters = inspect.signature(function).parameters
    return sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()), "chained" in parameters


def _linear(primitive: Primitive, entry: Entry, out: Node, read: Reader, raw: bool) -> list[AnyArray] | None:
    """The primitive is its own derivative, if the tape has saved its other operands."""
    if primitive is gather:
        (step,) = entry.steps
        return [gather(read(step.places[0]), *_saved(step, raw))]
    linear = 2 if BILINEAR in primitive.kind else int(LINEAR in primitive.kind)
    if not linear or primitive.joint is not None:
        return None
    (count, may_chain), calls = _parameters(primitive.function), []
    for step in entry.steps:
        positions = [k for k, rule in enumerate(primitive.rules) if rule and rule.rule is step.rule]
        if len(positions) != 1 or positions[0] >= linear:
            return None
        operands = dict(zip(primitive.rules[positions[0]].needs, _saved(step, raw), strict=True))  # type: ignore[union-attr]
        operands[positions[0]] = read(step.places[0])
        if operands.keys() != set(range(count)):
            return None
        if operands[positions[0]] is not None:
            calls.append([operands[k] for k in range(count)])
    params = (entry.params or {}) | ({"chained": True} if may_chain else {})
    return [primitive(*operands, **params) for operands in calls]


Pairs = list[tuple[Stored, AnyArray]]
"""The cotangent and the tangent of each operand that has both."""


def _cotangents(entry: Entry, read: Reader, given: Sequence[Stored | None]) -> Pairs:
    supply = iter(given)
    g = tuple(node and next(supply) for node in entry.result) if isinstance(entry.result, tuple) else given[0]
    pairs = []
    for step in entry.steps:
        if any(read(place) is not None for place in step.places):
            found = step.rule(g, *step.saved, **entry.params or {})
            several = zip(step.source, found, strict=True) if isinstance(step.source, list) else [(step.source, found)]
            for place, cotangent in several:
                if place is not None and cotangent is not None and (t := read(place)) is not None:
                    pairs.append((fitted(cotangent, place), t))
    return pairs


def transposed(results: Sequence[Place], pull: Callable[[Sequence[Stored]], Pairs]) -> list[Tangent]:
    """Return the tangents of `results`. `pull` is linear in their cotangents, so its own reverse runs forwards."""
    record = tape.Tape()
    try:
        zeros = [fill.apply(0, shape=place.shape, dtype=place.dtype, strides=None) for place in results]
        record.open()
        variables = [record.watch(x) for x in zeros]
        seeds = [(place, t) for c, t in pull(zeros) if (place := tape.sources((c,)).get(record.recorder, [None])[0])]
        record.close()
        return backward(record, seeds, variables)
    finally:
        record.release()


def _by_rows(entry: Entry, read: Reader) -> list[Tangent]:
    """Return the tangents from a user's rule that is opaque, by asking it for each row of the Jacobian."""
    nodes = entry.nodes
    if (rows := sum(math.prod(node.shape) for node in nodes)) > MOST_ROWS:
        raise NoGradientFuncError(
            f"Forward mode calls the rule of {entry.operation.name} once for each element of its result, and {rows:,} "
            f"are more than {MOST_ROWS:,}. Write that rule with minipy.numpy, as customop('minipy') takes it."
        )

    def element(k: int, position: int, unit: complex) -> Any:
        g = numpy.zeros(nodes[k].shape, nodes[k].dtype)
        g.flat[position] = unit
        pairs = _cotangents(entry, read, [fresh(g) if n == k else None for n in range(len(nodes))])
        return sum((numpy.where(c == 0, 0, c * hold(t)).sum().real for c, t in pairs), hold(0.0))

    def tangent(k: int, node: Node) -> Value | None:
        found = [element(k, position, 1) for position in range(node.size)]
        if node.dtype.kind == "c":
            found = [x + 1j * element(k, position, -1j) for position, x in enumerate(found)]
        return numpy.stack([hold(x) for x in found]).reshape(node.shape) if found else None  # type: ignore[return-value]

    return [tangent(k, node) for k, node in enumerate(nodes)]
