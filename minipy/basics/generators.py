"""The state of random generators: put back when a guard fails, and watched for draws that minipy did not see."""

import pickle
import random
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy

Generator: TypeAlias = numpy.random.Generator | numpy.random.RandomState | numpy.random.BitGenerator | random.Random


def source_of(generator: Generator) -> Any:
    """Return the object that holds a generator's bits. Several generators may share one."""
    return getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", generator)


def save(generator: Generator) -> Any:
    """Return the whole state of one of NumPy's generators."""
    if isinstance(generator, numpy.random.RandomState):  # it also keeps half of a pair of normal draws
        return numpy.random.RandomState.get_state(generator, legacy=False)
    return source_of(generator).state


def restore(generator: Generator, state: dict[str, Any]) -> None:
    """Undo what was drawn since `save`."""
    if isinstance(generator, numpy.random.RandomState):
        numpy.random.RandomState.set_state(generator, state)
    else:
        source_of(generator).state = state


def _fingerprint(generator: Generator) -> Any:
    return generator.getstate() if isinstance(generator, random.Random) else pickle.dumps(save(generator))


class Watch:
    """Notices when a generator moves other than in a recorded call."""

    def __init__(self, reachable: Iterable[Generator]) -> None:
        shared = (numpy.random.mtrand._rand, random.random.__self__)  # type: ignore[attr-defined]
        self._seen = {generator: _fingerprint(generator) for generator in (*reachable, *shared)}
        self._outside = set(map(source_of, self._seen))

    def _sharing(self, generator: Generator) -> list[Generator]:
        return [other for other in self._seen if source_of(other) is source_of(generator)]

    def moved(self, generator: Generator | None = None) -> bool:
        """Tell whether `generator`, or any that is watched, has moved since it was last noted."""
        watched = self._seen if generator is None else self._sharing(generator)
        return any(_fingerprint(other) != self._seen[other] for other in watched)

    def note(self, generator: Generator) -> None:
        """Accept the present state of `generator`."""
        for other in {generator, *self._sharing(generator)}:
            self._seen[other] = _fingerprint(other)

    def is_private(self, generator: Generator) -> bool:
        """Tell whether a generator was made during the call, so that it belongs to the program."""
        return source_of(generator) not in self._outside
