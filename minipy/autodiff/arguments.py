"""Handing a user's arguments to the user's function, with NumPy's arrays as minipy's."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from minipy.array.storage import owner_of
from minipy.array.values import borrow
from minipy.autodiff.host_call import INERT
from minipy.basics import tree

__all__: list[str] = []

LENT = tree.Walker(fields=tree.attribute_names)
"""Opens all of a dataclass, since the function may read attributes that are no fields."""

_loans: "weakref.WeakValueDictionary[int, _Loan]" = weakref.WeakValueDictionary()


class Unopened:
    """A container that is lent as it is, because looking inside would count as the user's reading it."""


def is_lent(array: numpy.ndarray) -> bool:
    """Tell whether a call in progress was given a plain NumPy argument over the memory of `array`."""
    owner = owner_of(array)
    loans = [loan for reference in _loans.valuerefs() if (loan := reference())]
    return any(type(x) is numpy.ndarray and owner_of(x) is owner for loan in loans for x in [*loan.originals.values()])


def _borrowed(x: object) -> Any:
    return borrow(x) if type(x) is numpy.ndarray else x


def is_container(x: object, numbers_up_to: int = 0) -> bool:
    """Tell whether a loan looks inside `x`. It does so for plain numbers only up to a length of `numbers_up_to`."""
    if isinstance(x, (list, tuple)):
        return len(x) <= numbers_up_to or not INERT.issuperset(map(type, x))
    return LENT.opens(x)


def is_list_of_ints(x: object) -> bool:
    """Tell whether `x` is a list of ints that fit in 64 bits, such as labels."""
    return type(x) is list and all(type(n) is int and abs(n) < 2**63 for n in x)


class _Loan:
    def __init__(
        self, convert: Callable[[Any], Any], numbers_up_to: int, listed: Callable[[int], object] | None
    ) -> None:
        self.listed = listed
        self.convert, self.numbers_up_to = convert, numbers_up_to
        self.stand_ins: dict[int, Any] = {}
        self.originals: dict[int, Any] = {}
        self.copies: list[tuple[Any, Any, dict[Any, Any]]] = []

    def lend(self, x: object, depth: int = 0) -> Any:
        if id(x) in self.stand_ins:
            return self.stand_ins[id(x)]
        if isinstance(x, Unopened) or not is_container(x, self.numbers_up_to):
            stand_in = self.convert(x)
        elif depth > tree.DEEPEST:
            raise tree.too_deep()
        else:
            slots = LENT.members(x)
            if not isinstance(x, tuple):
                self.stand_ins[id(x)] = x  # for a container that holds itself
            if self.listed is not None and is_list_of_ints(x):
                new = {key: self.listed(member) for key, member in slots.items()}
                self.originals |= {id(new[key]): member for key, member in slots.items()}
            else:
                new = {key: self.lend(member, depth + 1) for key, member in slots.items()}
            if all(new[key] is member for key, member in slots.items()):
                return x
            stand_in = LENT.rebuild(x, [*new.values()])
            if not isinstance(x, tuple):
                self.copies.append((x, stand_in, new))
        if stand_in is not x:
            self.originals[id(stand_in)] = x
            if not isinstance(x, (float, numpy.generic, tuple)):  # two of these may be one object by chance
                self.stand_ins[id(x)] = stand_in
        return stand_in

    def settle(self) -> None:
        for original, stand_in, before in self.copies:
            after = LENT.members(stand_in)
            if after.keys() != before.keys() or any(after[key] is not before[key] for key in after):
                tree.store(original, {key: self.originals.get(id(x), x) for key, x in after.items()})


@contextlib.contextmanager
def lent(
    arguments: object,
    convert: Callable[[Any], Any] = _borrowed,
    numbers_up_to: int = 0,
    listed: Callable[[int], object] | None = None,
) -> Iterator[Any]:
    """Give `arguments` with each leaf converted; by default, each NumPy array as an array over its memory.

    Containers that hold such a leaf are copied, and what the block adds to a copy or rebinds in it is
    carried back to the original afterwards. `listed` converts the members of each list of ints.
    """
    loan = _Loan(convert, numbers_up_to, listed)
    try:
        stand_ins = loan.lend(arguments)
        if loan.originals:
            _loans[id(loan)] = loan
        yield stand_ins
    finally:
        if loan.originals:
            _loans.pop(id(loan), None)
        loan.settle()
