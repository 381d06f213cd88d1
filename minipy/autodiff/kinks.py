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

from minipy.autodiff.kinds import BILINEAR, LINEAR, POINTWISE, SELECTION
from minipy.autodiff.primitive import Primitive, Rule, fill
from minipy.autodiff.tape import Entry, Node, Operation, Region, is_tracked, live_nodes
from minipy.autodiff.writes import WRITE
from minipy.errors import warn

__all__: list[str] = []

Place = Node | Region

_BY_SQUARE: dict[Operation, Rule | None] = {}


def declare(length: Operation, by_square: Rule | None) -> None:
    """Name a primitive as a length. Its rules save `out` and then their own operand.

    `by_square(g, operand, **params)` is the rule of its square, for any of its operands. It is None if
    the square has a kink too.
    """
    _BY_SQUARE[length] = by_square


def inspects(operation: Operation) -> bool:
    """Tell whether the search for kinks reads what the entries of an operation saved."""
    return operation in _BY_SQUARE or operation.name == "power"


class _Multiple(NamedTuple):
    """A value that is a length times some factors."""

    square: Place
    """The place of the length's square. It is on no tape, but gathers cotangents like any other."""
    order: int
    """The highest derivative that may be under way."""
    scalings: tuple[Callable[[Any], Any], ...] = ()
    """Each multiplies its argument by one of the factors."""


def _node(place: Place) -> Node:
    return place.node if isinstance(place, Region) else place


def _key(place: Place) -> object:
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
        for operation, result, steps, params in entries:
            if operation is WRITE:
                self._multiples.pop(_node(result), None)
                self._equal.clear()
            elif operation in _BY_SQUARE:
                self._note_length(operation, result, steps, params)
            elif self._multiples and type(result) is Node and _is_pointwise(operation):
                self._note_use(operation, result, steps, params)

    def _note_length(self, operation: Operation, result: Node, steps: Any, params: Any) -> None:
        out = steps[0][2][0]
        if not is_tracked(out) or not (out == 0).any():
            return
        if _BY_SQUARE[operation] is None:
            self.lengths[result] = None
            return
        multiple = _Multiple(copy.copy(result), 1 + len(live_nodes(out._storage)))
        first = multiple
        if len(steps) == len(operation.rules):  # type: ignore[attr-defined]
            key = (operation, *(_key(step[0]) for step in steps), *(params or {}).items())
            first = self._equal.setdefault(key, multiple)
        self._multiples[result] = first
        self.lengths[result] = _node(first.square) if first is multiple else None

    def _multiple(self, place: Place) -> _Multiple | None:
        found = self._multiples.get(_node(place))
        if found is None or not isinstance(place, Region):
            return found
        return None if found.scalings else found._replace(square=Region(_node(found.square), place.where))

    def _note_use(self, operation: Primitive, result: Node, steps: Any, params: Any) -> None:
        found = [(multiple, step) for step in steps if (multiple := self._multiple(step[0]))]
        if not found:
            return
        multiple, (_, rule, saved) = found[0]
        if operation.function is numpy.square:
            self.products[result] = multiple, multiple
        elif operation.function in (numpy.power, operator.pow):
            if len(found) == 1 and operation.rules[0] == (rule, (0, 1)):  # the base's, which saves both operands
                if numpy.all(saved[1] == 2):
                    self.products[result] = multiple, multiple
                elif numpy.all(saved[1] > multiple.order):
                    self.flat.add(result)
        elif len(found) == 2:
            if BILINEAR in operation.kind and _key(multiple.square) == _key(found[1][0].square):
                self.products[result] = multiple, found[1][0]
        elif operation.kind & (LINEAR | BILINEAR) and len(saved) < 2:  # which leaves out a divisor
            scaling = functools.partial(_applied, rule, saved, params or {})
            self._multiples[result] = multiple._replace(scalings=(*multiple.scalings, scaling))


def _applied(rule: Rule, saved: Sequence[Any], params: dict[str, Any], g: Any) -> Any:
    return rule(g, *saved, **params)


def _at_zeros(by_square: Rule, g: Any, out: Any, operand: Any, **params: Any) -> Any:
    return by_square(numpy.where(out == 0, g, g.dtype.type(0)), operand, **params)


def _pass_on(needed: dict[Node, Any], operation: Operation, result: Any, steps: Any) -> None:
    """Mark the elements of an entry's sources that the needed elements of its result depend on."""
    for source, rule, saved in steps:
        for place in source if type(source) is list else (source,):
            if place is None:
                continue
            mask = True
            if type(place) is type(result) is Node and place.shape == result.shape and _is_pointwise(operation):
                mask = needed[result]
                if SELECTION in operation.kind:
                    mask = (rule(numpy.ones(result.shape)[()], *saved) != 0) & mask
            needed[_node(place)] = mask | needed.get(_node(place), False)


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
    needed: dict[Node, Any] = dict.fromkeys(map(_node, seeded), True)
    for entry in backwards:
        operation, result, steps, params = entry
        nodes = [_node(place) for place in (result if type(result) is tuple else (result,)) if place is not None]
        if operation is WRITE:
            if nodes[0] in needed:
                _pass_on(needed, operation, result, steps)
                if type(result) is Node and not steps[0][2] and not params[0]:  # it hides all that came before
                    del needed[result]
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
        elif result not in squares.flat and any(node in needed for node in nodes):
            if result in squares.lengths and numpy.any((steps[0][2][0] == 0) & needed[result]):
                warn(
                    "A higher derivative passes through abs, hypot, norm or std at zero, where it has a kink, so the "
                    "result may be wrong. If the function is smooth there, write it in terms of the square."
                )
            _pass_on(needed, operation, result, steps)
        yield entry
        if (square := squares.lengths.get(result)) is not None and (by_square := _BY_SQUARE[operation]):
            rule = functools.partial(_at_zeros, by_square)
            yield operation, square, [(source, rule, saved) for source, _, saved in steps], params
            for source, _, _ in steps:
                needed[_node(source)] = True
