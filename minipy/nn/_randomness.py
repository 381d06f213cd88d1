"""The state of the random generators that training may draw from."""

import contextlib
import random
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy

Generator = numpy.random.Generator | numpy.random.RandomState | ModuleType
"""The module is `numpy.random`, for its global generator."""


def random_state(*owners: object) -> dict[str, Any]:
    """Return the state of NumPy's and Python's global generators, and of those that are attributes of `owners`."""
    version, words, spare = random.getstate()
    return {
        "numpy": numpy.random.get_state(legacy=False),
        "python": (version, numpy.array(words, numpy.uint32), spare),
        "own": [{name: state_of(x) for name, x in generators_of(owner).items()} for owner in owners],
    }


def set_random_state(state: dict[str, Any], *owners: object) -> None:
    """Go back to a result of `random_state`."""
    version, words, spare = state["python"]
    numpy.random.set_state(state["numpy"])
    random.setstate((version, tuple(words.tolist()), spare))
    for owner, saved in zip(owners, state["own"], strict=True):
        for name, generator in generators_of(owner).items():
            if name in saved:
                set_state_of(generator, saved[name])


def generators_of(owner: object) -> dict[str, Generator]:
    """Return the attributes of `owner` that are NumPy's or minipy's generators."""
    kinds = (numpy.random.Generator, numpy.random.RandomState)
    return {name: x for name, x in getattr(owner, "__dict__", {}).items() if isinstance(x, kinds)}


def state_of(generator: Generator) -> Mapping[str, Any]:
    if isinstance(generator, numpy.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


def set_state_of(generator: Generator, state: Any) -> None:
    if isinstance(generator, numpy.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


@contextlib.contextmanager
def own_stream(*key: int) -> Iterator[None]:
    """Let a block draw from a stream that depends on `key` and on the global one, which stays where it is.

    Ranks need different dropout masks, and must still shuffle their data alike.
    """
    shared: Any = numpy.random.get_state(legacy=False)
    numpy.random.seed(int(numpy.random.SeedSequence([numpy.random.randint(2**31), *key]).generate_state(1)[0]))
    try:
        yield
    finally:
        numpy.random.set_state(shared)
