"""What a compiled call does to Python's objects once its guards have held."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Action(NamedTuple):
    """A Python call among the values of one run, which are given by their positions."""

    target: int
    function: Callable[..., object]
    arguments: tuple[int, ...]


class Effects:
    """Makes containers and text from a program's results, stores them in the state, and puts out the text."""

    def __init__(self) -> None:
        self.values: list[object] = []  # the constants, with gaps for all else
        self.results: list[int] = []  # where the program's results go
        self.holders: list[tuple[int, int]] = []  # where some of the call's holders go, and their numbers
        self.actions: list[Action] = []
        self.returned = 0
        self.tests: list[tuple[int, bool]] = []  # holders by number, and whether each must have any items
        self.description: list[str] = []

    def apply(self, results: Sequence[object], holders: Sequence[object]) -> Any:
        """Have the effects, and return the function's result."""
        values = self.values.copy()
        for position, result in zip(self.results, results, strict=True):
            values[position] = result
        for position, number in self.holders:
            values[position] = holders[number]
        for target, function, arguments in self.actions:
            values[target] = function(*[values[k] for k in arguments])
        return values[self.returned]
