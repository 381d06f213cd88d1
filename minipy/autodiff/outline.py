"""A backward pass split into what would be the same in another that took its path, and the values that it needs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy

from minipy.array.types import Operand
from minipy.array.values import Array, Scalar, Stored, host
from minipy.autodiff import tape
from minipy.autodiff.backward import backward
from minipy.autodiff.entries import Entry, Node, Place, Region, Write
from minipy.autodiff.kinds import BILINEAR, STACKED
from minipy.autodiff.primitive import Primitive, hold
from minipy.autodiff.stretch import Unrepeatable, is_plain, remade_entry
from minipy.basics import layout

__all__: list[str] = []


class Outline:
    """Passes with equal `key`s do the same steps on their `arrays` and `numbers`. It may raise `Unrepeatable`."""

    def __init__(
        self, entries: Sequence[Entry], seeds: Sequence[tuple[Place, Operand]], variables: Sequence[Place]
    ) -> None:
        self.arrays: list[Stored] = []
        self.numbers: list[Any] = []
        self._entries, self._variables = entries, variables
        self._seeds = [(place, hold(seed)) for place, seed in seeds]
        self._key: list[object] = []
        self._nodes: dict[Node, int] = {}
        self._slots: dict[int, int] = {}
        self._firsts: dict[object, int] = {}  # for each storage, the first of the arrays in it
        key = self._key
        for entry in entries:
            operation = entry.operation
            if type(entry) is Write:
                key += (entry.accumulate, entry.first)
            elif not (isinstance(operation, Primitive) and operation.repeatable):
                raise Unrepeatable(f"the rule of `{operation.name}` may depend on anything")
            key += (operation, *entry.params.items()) if entry.params else (operation,)
            self._add_places(entry.result)
            for step in entry.steps:
                key.append(step.rule)
                self._add_places(step.source)
                for x in step.saved:
                    self._add_value(x)
        for place, seed in self._seeds:
            self._add_places(place)
            self._add_value(seed)
        self._add_places(list(variables))
        self.key = tuple(key)

    def _add_places(self, place: Any) -> None:
        if type(place) is Node:
            number = self._nodes.get(place)
            if number is None:
                self._nodes[place] = len(self._nodes)
                self._key.append((place.shape, place.strides, place.dtype))
            else:
                self._key.append(number)
        elif type(place) is Region:
            self._key.append(place.where)
            self._add_places(place.node)
        elif place is None:
            self._key.append(None)
        else:
            self._key += (list, len(place))
            for member in place:
                self._add_places(member)

    def _add_value(self, x: Any) -> None:
        kind = type(x)
        if kind is Array or kind is Scalar:
            slot = self._slots.setdefault(id(x), len(self.arrays))
            if slot < len(self.arrays):
                self._key += (kind, slot)
                return
            data, first = x._raw, self._firsts.setdefault(x._storage, slot)
            self.arrays.append(x)
            self._key += (kind, (data.shape, data.strides, data.dtype))
            if first != slot:  # a program takes views that overlap as one input
                self._key += (first, layout.address(data) - layout.address(self.arrays[first]._raw))
        elif _is_number(x):
            self._key.append(kind)
            self.numbers.append(host(x))
        elif is_plain(x) and not isinstance(x, Stored):
            self._key.append((kind, repr(x)))
        else:
            raise Unrepeatable(f"a rule needs a {kind.__name__}")

    def terms(self) -> float:
        """Return about how many terms the pass's matrix products have."""
        total = 0.0
        for entry in self._entries:
            if getattr(entry.operation, "kind", None) == STACKED | BILINEAR and type(entry.result) is Node:
                for step in entry.steps:
                    sides = (step.source, *step.saved[-1:])
                    matrices = math.prod(math.prod(getattr(x, "shape", ())[-2:]) for x in sides)
                    total += entry.result.size * math.sqrt(matrices / max(math.prod(entry.result.shape[-2:]), 1))
        return total

    def run(self, numbers: Sequence[Operand]) -> list[Stored | None]:
        """Do the pass, with these in the place of `self.numbers`. The tape stays as it is."""
        supply, record = iter(numbers), tape.Tape()
        try:
            swap = lambda x: next(supply) if _is_number(x) else x
            record.entries += [remade_entry(entry, lambda place: place, swap) for entry in self._entries]
            return backward(record, self._seeds, self._variables)
        finally:
            record.release()


def _is_number(x: object) -> bool:
    kind = type(x)
    return kind is float or kind is int or issubclass(kind, numpy.number)
