"""Higher derivatives where a length (`abs`, `hypot`, `norm`, `std`) is zero.

A length has a kink there, and its rule gives zero at every order. Its square is smooth, though. So a backward pass
that is itself differentiated looks for the squares of each length that is zero somewhere, and at those zeros sends
their cotangents straight to the length's operands. Any other use of the kink that the result depends on warns.
"""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy

from minipy.array.types import AnyArray, Kwargs
from minipy.autodiff.entries import (
    Entry,
    Node,
    Operation,
    Place,
    Places,
    Recorder,
    Region,
    Rule,
    Saved,
    Step,
    Write,
    node_at,
)
from minipy.autodiff.kinds import BILINEAR, LINEAR, POINTWISE, SELECTION
from minipy.autodiff.primitive import Primitive, fill
from minipy.autodiff.tape import is_tracked, live_nodes
from minipy.errors import warn

__all__: list[str] = []

_BY_SQUARE: dict[Operation, Rule | None] = {}
_POWERS = (numpy.power, operator.pow)


def declare(length: Operation, by_square: Rule | None) -> None:
    """Name a primitive as a length. Its rules save `out` and then their own operand.

    `by_square(g, operand, **params)` is the rule of its square, for any of its operands. It is None if
    the square has a kink too.
    """
    _BY_SQUARE[length] = by_square


def inspects(operation: Operation) -> bool:
    """Tell whether the search for kinks reads what the entries of an operation saved."""
    return operation in _BY_SQUARE or (_is_pointwise(operation) and operation.function in _POWERS)


def is_length(operation: Operation) -> bool:
    """Tell whether a primitive has been declared a length."""
    return operation in _BY_SQUARE


def is_at_kink(entry: Entry) -> bool:
    """Tell whether an entry is of a length that is zero somewhere, and that more than one tape tracks."""
    out = entry.steps[0].saved[0] if entry.operation in _BY_SQUARE else None
    return out is not None and is_tracked(out) and len(live_nodes(out._storage)) > 1 and bool((out == 0).any())


def has_met_one(recorder: Recorder) -> bool:
    """Tell whether any entry of an open tape is at a kink."""
    for entry in (recorder.entries or [])[recorder.smooth :]:
        if is_at_kink(entry):
            return True
        recorder.smooth += 1
    return False


class _Multiple(NamedTuple):
    """A value that is a length times some factors."""

    square: Place
    """The place of the length's square. It is on no tape, but gathers cotangents like any other."""
    order: int
    """The highest derivative that may be under way."""
    scalings: tuple[Callable[[Any], Any], ...] = ()
    """Each multiplies its argument by one of the factors."""


def _key(place: Place | Places) -> object:
    return (place.node, place.where) if isinstance(place, Region) else place


def _is_pointwise(operation: Operation) -> TypeGuard[Primitive]:
    return operation is fill or (isinstance(operation, Primitive) and POINTWISE in operation.kind)


class _Squares:
    """What one tape does with the lengths that are zero somewhere. Entries go by the nodes of their results."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.lengths: dict[Node, Node | None] = {}  # with the node of the square, for the first of equal lengths
        self.products: dict[Node, tuple[_Multiple, _Multiple]] = {}
        self.flat: set[Node] = set()  # powers so high that every derivative under way is zero
        self._multiples: dict[Node, _Multiple] = {}
        self._equal: dict[object, _Multiple] = {}
        for entry in entries:
            if isinstance(entry, Write):
                self._multiples.pop(node_at(entry.result), None)
                self._equal.clear()
            elif type(entry.result) is Node and isinstance(entry.operation, Primitive):
                if entry.operation in _BY_SQUARE:
                    self._note_length(entry.operation, entry.result, entry.steps, entry.params or {})
                elif self._multiples and _is_pointwise(entry.operation):
                    self._note_use(entry.operation, entry.result, entry.steps, entry.params or {})

    def _note_length(self, operation: Primitive, result: Node, steps: Sequence[Step], params: Kwargs) -> None:
        out = steps[0].saved[0]
        if not is_tracked(out) or not (out == 0).any():
            return
        if _BY_SQUARE[operation] is None:
            self.lengths[result] = None
            return
        multiple = _Multiple(copy.copy(result), 1 + len(live_nodes(out._storage)))
        first = multiple
        if len(steps) == len(operation.rules):
            key = (operation, *(_key(step.source) for step in steps), *params.items())
            first = self._equal.setdefault(key, multiple)
        self._multiples[result] = first
        self.lengths[result] = node_at(first.square) if first is multiple else None

    def _multiple(self, place: Place | Places) -> _Multiple | None:
        found = None if isinstance(place, list) else self._multiples.get(node_at(place))
        if found is None or not isinstance(place, Region):
            return found
        return None if found.scalings else found._replace(square=Region(node_at(found.square), place.where))

    def _note_use(self, operation: Primitive, result: Node, steps: Sequence[Step], params: Kwargs) -> None:
        found = [(multiple, step) for step in steps if (multiple := self._multiple(step.source))]
        if not found:
            return
        multiple, step = found[0]
        rule, saved = step.rule, step.saved
        if operation.function is numpy.square:
            self.products[result] = multiple, multiple
        elif operation.function in _POWERS:
            if len(found) == 1 and operation.rules[0] == (rule, (0, 1)):  # the base's, which saves both operands
                if numpy.all(saved[1] == 2):
                    self.products[result] = multiple, multiple
                elif numpy.all(saved[1] > multiple.order):
                    self.flat.add(result)
        elif len(found) == 2:
            if BILINEAR in operation.kind and _key(multiple.square) == _key(found[1][0].square):
                self.products[result] = multiple, found[1][0]
        elif operation.kind & (LINEAR | BILINEAR) and len(saved) < 2:  # which leaves out a divisor
            scaling = functools.partial(_applied, rule, saved, params)
            self._multiples[result] = multiple._replace(scalings=(*multiple.scalings, scaling))


def _applied(rule: Rule, saved: Saved, params: Kwargs, g: AnyArray) -> Any:
    return rule(g, *saved, **params)


def _at_zeros(by_square: Rule, g: AnyArray, out: AnyArray, operand: AnyArray, **params: object) -> Any:
    return by_square(numpy.where(out == 0, g, g.dtype.type(0)), operand, **params)


def _pass_on(needed: dict[Node, Any], entry: Entry) -> None:
    """Mark the elements of an entry's sources that the needed elements of its result depend on."""
    operation, result = entry.operation, entry.result
    for step in entry.steps:
        for place in step.places:
            mask = True
            if (
                type(place) is Node
                and type(result) is Node
                and place.shape == result.shape
                and _is_pointwise(operation)
            ):
                mask = needed[result]
                if SELECTION in operation.kind:
                    mask = (step.rule(numpy.ones(result.shape)[()], *step.saved) != 0) & mask
            needed[node_at(place)] = mask | needed.get(node_at(place), False)


def smoothed(
    entries: Sequence[Entry],
    backwards: Iterable[Entry],
    seeded: Sequence[Place],
    read: Callable[[Place], Any],
    deliver: Callable[[Place, Any], None],
) -> Iterator[Entry]:
    """Yield the entries `backwards` and those of the squares, for a pass that has these two functions."""
    squares = _Squares(entries)
    if not squares.lengths:
        yield from backwards
        return
    # The elements that the result depends on, other than through a square. A zero cotangent cannot tell.
    needed: dict[Node, Any] = dict.fromkeys(map(node_at, seeded), True)
    for entry in backwards:
        operation, result, steps = entry.operation, entry.result, entry.steps
        if isinstance(entry, Write) or not isinstance(result, Node):
            if any(node in needed for node in entry.nodes):
                _pass_on(needed, entry)
                if isinstance(entry, Write) and type(result) is Node and not (entry.index or entry.accumulate):
                    del needed[result]  # it hides all that came before
            yield entry
            continue
        if result in squares.products:
            left, right = squares.products[result]
            if (g := read(result)) is not None:
                if g.dtype.kind == "c":
                    g = numpy.conjugate(g)
                for scaling in left.scalings + right.scalings:
                    g = scaling(g)
                deliver(left.square, g)
        elif result not in squares.flat and result in needed:
            if result in squares.lengths and numpy.any((steps[0].saved[0] == 0) & needed[result]):
                warn(
                    "A higher derivative passes through abs, hypot, norm or std at zero, where it has a kink, so the "
                    "result may be wrong. If the function is smooth there, write it in terms of the square."
                )
            _pass_on(needed, entry)
        yield entry
        if (square := squares.lengths.get(result)) is not None and (by_square := _BY_SQUARE[operation]):
            rule = functools.partial(_at_zeros, by_square)
            yield Entry(operation, square, [Step(step.source, rule, step.saved) for step in steps], entry.params)
            needed.update((node_at(place), True) for step in steps for place in step.places)
