"""Python's `math`, keeping gradients. With nothing tracked, results and errors are those of `math` itself.

>>> from minipy import grad, math
>>> float(grad(math.sqrt)(4.0))
0.25
"""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, SupportsFloat, SupportsIndex

import numpy

from minipy.array.types import Function, Operand
from minipy.array.values import Scalar, Stored, peek
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, call_on_host, settle, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.autodiff.untracked import on_numbers
from minipy.dispatch.scope import current
from minipy.numpy._routing import convert
from minipy.numpy._routing.ufuncs import lift_ufunc

if TYPE_CHECKING:
    from math import *  # noqa: F403

__all__ = [name for name in dir(math) if not name.startswith("_")]

_FLOAT = numpy.dtype(float)
_RENAMED = {"pow": "power", **{f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()}}
_UFUNCS = """exp exp2 expm1 log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh fabs copysign fmod degrees radians
    fmax fmin""".split()
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}


def _real(x: SupportsFloat) -> Stored | float:
    """Return an argument as float64, or raise what `math` does for one that is no real number."""
    if not isinstance(x, Stored):
        return math.ldexp(x, 0)
    if x.ndim or x.dtype.kind not in "biuf":
        math.fabs(peek(x))
        x = x.real.reshape(())
    return x if type(x) is Scalar and x.dtype == _FLOAT else copy_of(x, _FLOAT, kind=Scalar)


def _on_host(python: Function, *args: object, **kwargs: object) -> Stored:
    """Return `math`'s own result as a constant, which a compiled function computes anew in each run."""
    return call_on_host(lambda *given: numpy.float64(python(*given, **kwargs)), args, {}, Exchange())


def _checked(python: Function, formula: Function, *args: SupportsFloat) -> Operand:
    numbers = list(map(_real, args))
    with numpy.errstate(all="ignore"):
        result = formula(*numbers)
    if not numpy.isfinite(result):
        python(*map(peek, numbers))  # raises where NumPy only warns
    return result


def _special(name: str, x: Operand) -> Operand:
    return getattr(importlib.import_module("minipy.scipy.special"), name)(x)


def _checked_log(x: SupportsFloat, *base: SupportsFloat) -> Operand:
    logs = [_checked(math.log, numpy.log, y) if isinstance(y, Stored) else math.log(y) for y in (x, *base)]
    if base and logs[1] == 0:
        math.log(2, 1)  # raises
    return logs[0] / logs[1] if base else logs[0]


def _hypot(*coordinates: Operand) -> Operand:
    return functools.reduce(numpy.hypot, coordinates) if coordinates[1:] else numpy.fabs(coordinates[0])


def _remainder(x: Operand, y: Operand) -> Operand:
    rest = _on_host(math.remainder, x, y)
    times = _on_host(lambda x, y, rest: numpy.rint((x - rest) / y), x, y, rest)
    return _with_value(rest, x - times * y if numpy.isfinite(y) else x)


def _with_value(exact: Stored, rounded: Operand) -> Operand:
    """Return the value of `exact` with the derivatives of `rounded`."""
    if not isinstance(rounded, Stored) or not numpy.isfinite(rounded):
        return rounded
    return exact + (rounded - copy_of(rounded, kind=Scalar, detach=True))


def _fsum(terms: list[SupportsFloat]) -> Operand:
    numbers = convert.array(list(map(_real, terms)))
    exact = _on_host(math.fsum, numbers)
    with numpy.errstate(all="ignore"):
        return _with_value(exact, numbers.sum())


def _dist(p: list[SupportsFloat], q: list[SupportsFloat]) -> Operand:
    math.dist([0] * len(p), [0] * len(q))
    return _hypot(*(_real(a) - _real(b) for a, b in zip(p, q, strict=True)))


def _frexp(x: SupportsFloat) -> tuple[Operand, int]:
    mantissa, exponent = numpy.frexp(_real(x))
    return mantissa, int(exponent)


def _ldexp(x: SupportsFloat, i: SupportsIndex) -> Operand:
    math.ldexp(0.0, i := peek(i))
    return _checked(lambda x: math.ldexp(x, i), lambda x: numpy.ldexp(x, max(-9999, min(i, 9999))), x)


def _nextafter(x: SupportsFloat, y: SupportsFloat, **options: int | None) -> Operand:
    start = _real(x)
    return settle(_with_value(_on_host(math.nextafter, start, _real(y), **options), start))


def _silently(python: Function, *args: object, **kwargs: object) -> object:
    """Call a function whose result has no gradient to lose."""
    return python(*map(peek, args), **{name: peek(x) for name, x in kwargs.items()})


def _whole(python: Function, x: SupportsFloat) -> int:
    return python(_real(x))


def _test(ufunc: numpy.ufunc, x: SupportsFloat) -> bool:
    return bool(ufunc(_real(x)))


FORMULAS: dict[str, Function] = {
    **{name: lift_ufunc(getattr(numpy, _RENAMED.get(name, name))) for name in (*_UFUNCS, *_RENAMED)},
    **{name: functools.partial(_special, theirs) for name, theirs in _SPECIAL.items()},
    "log": lift_ufunc(numpy.log),
    "hypot": _hypot,
    "fma": lambda x, y, z: x * y + z,
}
"""Functions of float64 numbers that equal `math`'s wherever they are finite."""

_ON_TRACKED: dict[str, Function] = {
    **{name: functools.partial(_checked, getattr(math, name), f) for name, f in FORMULAS.items() if name in __all__},
    **{name: functools.partial(_test, getattr(numpy, name)) for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{
        name: functools.partial(_silently, getattr(math, name))
        for name in {"isclose", "ulp", "isnormal", "issubnormal"}.intersection(__all__)
    },
    **{name: functools.partial(_whole, getattr(math, name)) for name in ("floor", "ceil", "trunc")},
    "log": _checked_log,
    "remainder": functools.partial(_checked, math.remainder, _remainder),
    "modf": lambda x: numpy.modf(_real(x)),
    "frexp": _frexp,
    "ldexp": _ldexp,
    "nextafter": _nextafter,
}


def _is_followed(x: Stored) -> bool:
    observer = current().observer
    return tape.is_tracked(x) or (observer is not None and observer.follows_math and observer.varies(x))


def _of_numbers(python: Function, on_tracked: Function) -> Function:
    def function(*args: object, **kwargs: object) -> object:
        for x in args:
            if isinstance(x, Stored) and _is_followed(x) and takes(python, len(args), *kwargs):
                return on_tracked(*args, **kwargs)
        return python(*args, **kwargs)

    return on_numbers(python, function)


@functools.cache
def takes(python: Function, count: int, *keywords: str) -> bool:
    """Tell whether a function of `math` has room for these arguments. A ufunc would take one more for `out`."""
    try:
        with contextlib.suppress(ValueError, ZeroDivisionError):
            python(*[1] * count, **dict.fromkeys(keywords, 1))
    except TypeError:
        return False
    return True


def _of_sequences(python: Function, on_tracked: Callable[..., Operand]) -> Function:
    def function(*args: Iterable[object]) -> object:
        lists = list(map(list, args))
        stored = stored_in(lists)
        if not any(map(tape.is_tracked, stored)):
            return call_on_host(python, tuple(lists), {}, Exchange()) if stored else python(*lists)
        python(*[()] * len(args))
        return on_tracked(*lists)

    return function


_VERSIONS = {
    **{name: _of_numbers(getattr(math, name), f) for name, f in _ON_TRACKED.items() if hasattr(math, name)},
    "fsum": _of_sequences(math.fsum, _fsum),
    "dist": _of_sequences(math.dist, _dist),
}
ORIGINALS: dict[Function, Function] = {ours: getattr(math, name) for name, ours in _VERSIONS.items()}
"""For each function that is defined here, `math`'s own. The others, such as `prod`, already keep gradients."""

for _ours, _original in ORIGINALS.items():
    functools.update_wrapper(_ours, _original, ("__name__", "__qualname__", "__doc__"), ())
    _ours.__module__ = __name__
globals().update({name: getattr(math, name) for name in __all__}, **_VERSIONS)
