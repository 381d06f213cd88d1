"""The state of random generators: put back when a guard fails, and watched for draws that minipy did not see."""

import functools
import gc
import itertools
import random
import types
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy

# As text, since importing minipy does not load `numpy.random`.
Generator: TypeAlias = "numpy.random.Generator | numpy.random.RandomState | numpy.random.BitGenerator | random.Random"

_MOST_OBJECTS, _MOST_MEMBERS = 500, 32
_MAKERS = frozenset("default_rng RandomState SeedSequence MT19937 PCG64 Philox SFC64 Random SystemRandom".split())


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


def _comparable(state: object) -> object:
    if isinstance(state, dict):
        return [_comparable(member) for member in state.values()]
    return state.tobytes() if isinstance(state, numpy.ndarray) else state


def _fingerprint(generator: Generator) -> object:
    return generator.getstate() if isinstance(generator, random.Random) else _comparable(save(generator))


def _held_by(x: object) -> Iterable[object]:
    if isinstance(x, types.FunctionType):
        named = (x.__globals__.get(name) for code in _codes(x.__code__) for name in code.co_names)
        cells = gc.get_referents(*x.__closure__ or ())
        return [*cells, *(x.__defaults__ or ()), *(x.__kwdefaults__ or {}).values(), *(() if _is_library(x) else named)]
    if isinstance(x, (list, tuple, dict)):
        return itertools.islice(x.values() if isinstance(x, dict) else x, _MOST_MEMBERS)
    if isinstance(x, functools.partial):
        return x.func, x.args, x.keywords
    if isinstance(x, (types.MethodType, types.BuiltinMethodType)):
        return x.__self__, getattr(x, "__func__", None)
    if isinstance(x, (type, types.ModuleType)):
        return ()
    return [getattr(x, "__wrapped__", None)] if _is_library(type(x)) else [getattr(x, "__dict__", None)]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


def _is_library(definition: object) -> bool:
    return str(getattr(definition, "__module__", "")).partition(".")[0] in ("minipy", "numpy", "builtins")


def near(*roots: object) -> list[object]:
    """Return the nearest objects that `roots` refer to."""
    seen, queue, kinds = set(map(id, roots)), list(roots), classes()
    for x in queue:
        if len(queue) > _MOST_OBJECTS:
            break
        for member in () if isinstance(x, kinds) else _held_by(x):
            if id(member) not in seen:
                seen.add(id(member))
                queue.append(member)
    return queue


def classes() -> "tuple[type[Generator], ...]":
    """Return the classes of generators. This loads `numpy.random`."""
    return numpy.random.Generator, numpy.random.RandomState, numpy.random.BitGenerator, random.Random


def among(objects: Iterable[Any]) -> list[Generator]:
    """Return the generators that have a state to watch, other than minipy's own."""
    kinds = classes()
    return [
        x for x in objects if isinstance(x, kinds) and not hasattr(x, "_plain") and type(x) is not random.SystemRandom
    ]


def may_use_entropy(objects: Iterable[object]) -> bool:
    """Tell whether these objects could draw on the system's randomness, which leaves no trace in any state."""
    makers = [getattr(module, name) for module in (numpy.random, random) for name in _MAKERS if hasattr(module, name)]
    direct, homes = set(map(id, makers)), {id(numpy), id(numpy.random), id(random)}
    for x in objects:
        if id(x) in direct or type(x) is random.SystemRandom:
            return True
        if isinstance(x, types.FunctionType) and not _is_library(x):
            names_one = any(not _MAKERS.isdisjoint(code.co_names) for code in _codes(x.__code__))
            if names_one and not homes.isdisjoint(map(id, _held_by(x))):
                return True
    return False


class Watch:
    """Notices when a generator moves other than in a recorded call."""

    def __init__(self, reachable: Iterable[Generator]) -> None:
        shared = (numpy.random.mtrand._rand, random.random.__self__)  # type: ignore[attr-defined]
        self._seen = {generator: _fingerprint(generator) for generator in (*reachable, *shared)}
        self._outside = set(map(source_of, self._seen))

    def _sharing(self, generator: Generator) -> list[Generator]:
        return [other for other in self._seen if source_of(other) is source_of(generator)]

    def moved(self, generator: "Generator | None" = None) -> bool:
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
