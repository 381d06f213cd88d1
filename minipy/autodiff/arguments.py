"""Handing a user's arguments to the user's function, with NumPy's arrays as minipy's."""

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from minipy.array.storage import owner_of
from minipy.array.values import borrow
from minipy.autodiff.host_call import INERT

__all__: list[str] = []

_loans: "weakref.WeakValueDictionary[int, _Loan]" = weakref.WeakValueDictionary()


def is_lent(array: numpy.ndarray) -> bool:
    """Tell whether a call in progress was given a plain NumPy argument over the memory of `array`."""
    owner = owner_of(array)
    loans = [loan for reference in _loans.valuerefs() if (loan := reference())]
    return any(type(x) is numpy.ndarray and owner_of(x) is owner for loan in loans for x in [*loan.originals.values()])


def _borrowed(x: Any) -> Any:
    return borrow(x) if type(x) is numpy.ndarray else x


def members_of(container: Any, numbers_up_to: int = 0) -> dict[Any, Any] | None:
    """Return the members of a list, a tuple, a dict or a dataclass by key; None for anything else.

    A sequence of plain numbers counts as a container only up to a length of `numbers_up_to`.
    """
    if isinstance(container, (list, tuple)):
        is_leaf = len(container) > numbers_up_to and INERT.issuperset(map(type, container))
        return None if is_leaf else dict(enumerate(container))
    if isinstance(container, dict):
        return dict(container)
    if hasattr(type(container), "__dataclass_fields__"):
        names = [*type(container).__dataclass_fields__, *getattr(container, "__dict__", ())]
        return {name: getattr(container, name) for name in names if hasattr(container, name)}
    return None


def _store(container: Any, slots: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = slots.values()
    elif isinstance(container, dict):
        for key in container.keys() - slots.keys():
            del container[key]
        for key, member in slots.items():
            container[key] = member
    else:
        for name, member in slots.items():
            object.__setattr__(container, name, member)


class _Loan:
    def __init__(self, convert: Callable[[Any], Any], numbers_up_to: int) -> None:
        self.convert, self.numbers_up_to = convert, numbers_up_to
        self.stand_ins: dict[int, Any] = {}
        self.originals: dict[int, Any] = {}
        self.copies: list[tuple[Any, Any, dict[Any, Any]]] = []

    def lend(self, x: Any) -> Any:
        if id(x) in self.stand_ins:
            return self.stand_ins[id(x)]
        slots = members_of(x, self.numbers_up_to)
        if slots is None:
            stand_in = self.convert(x)
        else:
            if not isinstance(x, tuple):
                self.stand_ins[id(x)] = x  # for a container that holds itself
            new = {key: self.lend(member) for key, member in slots.items()}
            if all(new[key] is member for key, member in slots.items()):
                return x
            if isinstance(x, tuple):
                stand_in = tuple.__new__(type(x), new.values())
            else:
                stand_in = copy.copy(x)
                _store(stand_in, new)
                self.copies.append((x, stand_in, new))
        if stand_in is not x:
            self.originals[id(stand_in)] = x
            if not isinstance(x, (float, numpy.generic, tuple)):  # two of these may be one object by chance
                self.stand_ins[id(x)] = stand_in
        return stand_in

    def settle(self) -> None:
        for original, stand_in, before in self.copies:
            after = dict(enumerate(stand_in)) if isinstance(stand_in, list) else members_of(stand_in) or {}
            if after.keys() != before.keys() or any(after[key] is not before[key] for key in after):
                _store(original, {key: self.originals.get(id(x), x) for key, x in after.items()})


@contextlib.contextmanager
def lent(arguments: Any, convert: Callable[[Any], Any] = _borrowed, numbers_up_to: int = 0) -> Iterator[Any]:
    """Give `arguments` with each leaf converted; by default, each NumPy array as an array over its memory.

    Containers that hold such a leaf are copied, and what the block adds to a copy or rebinds in it is
    carried back to the original afterwards.
    """
    loan = _Loan(convert, numbers_up_to)
    try:
        stand_ins = loan.lend(arguments)
        if loan.originals:
            _loans[id(loan)] = loan
        yield stand_ins
    finally:
        if loan.originals:
            _loans.pop(id(loan), None)
        loan.settle()
