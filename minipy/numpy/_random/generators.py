"""`Generator`, `RandomState`, `default_rng` and the functions that use the global state.

NumPy's methods call one another through `self` and expect plain arrays back. So each generator here draws
through a plain twin, `_plain`, on the same bit generator.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy

from minipy.array.types import Args, ArrayLike, Kwargs
from minipy.autodiff.host_call import Exchange, map_nested, stored_in
from minipy.autodiff.untracked import DECLINED, with_passage
from minipy.dispatch.scope import current
from minipy.numpy._random.arrangements import ARRANGEMENTS
from minipy.numpy._random.distributions import DISTRIBUTIONS
from minipy.numpy._random.draws import Source, draw, passage_to, tracked_in
from minipy.numpy._routing.passing import pass_through

Seed: TypeAlias = ArrayLike | numpy.random.SeedSequence | numpy.random.BitGenerator | Source | None

_MODULE = "minipy.numpy.random"
_GLOBAL = numpy.random.mtrand._rand
_STATEFUL = (numpy.random.BitGenerator, numpy.random.Generator, numpy.random.RandomState)

_PLAIN_CALLERS = frozenset({"numpy", "scipy", "sklearn", "pandas", "matplotlib", "statsmodels", "skimage", "networkx"})
"""Packages that get plain arrays from a generator they were handed, since their compiled code takes no other."""


def call_of(source: Source, name: str, args: Args, kwargs: Kwargs) -> Any:
    """Call a method of a plain generator, as a step that tapes and traces follow."""
    if name in ARRANGEMENTS:
        return ARRANGEMENTS[name](source, *args, **kwargs)
    if name in DISTRIBUTIONS and tracked_in(args, kwargs):
        return DISTRIBUTIONS[name](source, *args, **kwargs)
    return draw(source, name, *args, **kwargs)


def _stay_eager(reason: str) -> None:
    observer = current().observer
    if observer is not None:
        observer.abandon(reason)


def _method(base: type, name: str) -> Callable[..., Any]:
    passage = passage_to(getattr(base, name), name)

    @functools.wraps(getattr(base, name), assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def method(self: "Generator | RandomState", /, *args: Any, **kwargs: Any) -> Any:
        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if package in _PLAIN_CALLERS and not stored_in((args, kwargs)):
            _stay_eager(f"{package} drew from a random generator")
            return getattr(self._plain, name)(*args, **kwargs)
        if passage and (result := passage.attempt(args, kwargs, getattr(self._plain, name))) is not DECLINED:
            return result
        return call_of(self._plain, name, args, kwargs)

    return method


def _bits(generator: Source) -> Any:
    return generator.bit_generator if isinstance(generator, numpy.random.Generator) else generator._bit_generator


def _seeded(make: Callable[[Any], Any], seed: Seed) -> Any:
    """Return the plain generator `make(seed)`. A compiled function seeds it again on each run."""
    plain = make(map_nested(Exchange().unwrap, seed))
    if isinstance(seed, _STATEFUL):
        _stay_eager("a random generator was made from another one's state")
    elif current().observer is not None:

        def restart(seed: Seed) -> None:
            if isinstance(plain, numpy.random.Generator):
                plain.bit_generator.state = make(seed).bit_generator.state
            else:
                plain.set_state(make(seed).get_state())

        pass_through(restart, (seed,), {}, effects=plain)
    return plain


def _around(cls: type[Source], plain: Source) -> Any:
    """Return an instance of `cls` that draws through `plain`."""
    generator: Any = cls.__new__(cls)
    base: Any = numpy.random.Generator if isinstance(plain, numpy.random.Generator) else numpy.random.RandomState
    base.__init__(generator, _bits(plain))
    generator._plain = plain
    return generator


def _unpickle(cls: type, plain: Source) -> Any:
    """Rebuild a pickled generator. Stored pickles name this function, so it keeps its name and its module."""
    _stay_eager("a random generator was copied")
    return _around(cls, plain)


class _GeneratorClass(type):
    """Lets NumPy's own generators pass `isinstance` with minipy's classes."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls.__mro__[1] if cls in (Generator, RandomState) else cls, instance)


class Generator(numpy.random.Generator, metaclass=_GeneratorClass):
    """NumPy's `Generator`, with the same streams. Its draws are minipy's arrays, and carry gradients."""

    __module__ = _MODULE

    def __init__(self, bit_generator: numpy.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self._plain = _seeded(numpy.random.Generator, bit_generator)

    def __reduce__(self) -> Any:
        return _unpickle, (type(self), self._plain), _own_attributes(self)

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        vars(self).update(state or {})


class RandomState(numpy.random.RandomState, metaclass=_GeneratorClass):
    """NumPy's `RandomState`, with the same streams. Its draws are minipy's arrays, and carry gradients."""

    __module__ = _MODULE

    def __init__(self, seed: Seed = None) -> None:
        self._plain = _seeded(numpy.random.RandomState, seed)
        super().__init__(_bits(self._plain))

    __reduce__ = Generator.__reduce__  # type: ignore[assignment]
    __setstate__ = Generator.__setstate__  # type: ignore[assignment]


def _own_attributes(generator: Source) -> dict[str, Any] | None:
    return {name: value for name, value in vars(generator).items() if name != "_plain"} or None


for _class in (Generator, RandomState):
    for _name in vars(_class.__mro__[1]).keys() - {"bit_generator", "spawn"}:
        if not _name.startswith("_"):
            setattr(_class, _name, _method(_class.__mro__[1], _name))


def default_rng(seed: Seed = None) -> Generator:
    """Return a `Generator` for `seed`, as `numpy.random.default_rng` does; for a generator, one on its state."""
    if Generator in type(seed).__mro__:
        return seed  # type: ignore[return-value]
    if isinstance(seed, numpy.random.Generator):
        return _around(Generator, seed)
    return _around(Generator, _seeded(numpy.random.default_rng, seed))


default_rng.__module__ = _MODULE


def _function(name: str) -> Callable[..., Any]:
    original = getattr(numpy.random, name)
    is_method = name in vars(numpy.random.RandomState) and name != "seed"

    def general(*args: Any, **kwargs: Any) -> Any:
        if is_method:
            return call_of(_GLOBAL, name, args, kwargs)
        # `seed` is more than the method, since the global bit generator can be replaced.
        return pass_through(original, args, kwargs, effects=_GLOBAL)

    function = with_passage(lambda: passage_to(original, name) if is_method else None, general)
    functools.update_wrapper(function, original, ("__doc__",), ())
    function.__module__, function.__name__, function.__qualname__ = _MODULE, name, name
    return function


PUBLIC: dict[str, Any] = {
    **{name: _function(name) for name in numpy.random.__all__ if name.islower()},
    "default_rng": default_rng,
    "Generator": Generator,
    "RandomState": RandomState,
}
"""The members of `minipy.numpy.random` that differ from NumPy's."""
