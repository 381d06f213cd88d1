"""Distributions as objects, and what every family of one variable shares: its arguments and its support."""

import functools
import inspect
import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy import exp, log, log1p, where
from scipy import stats

from minipy.array.types import AnyArray, Args, ArrayLike, Function, Kwargs
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.basics.pickling import made_by
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import COMPOSITES, composite
from minipy.scipy._copies import FOLLOWED, follow
from minipy.scipy._namespace import lift_function
from minipy.scipy._rules import refused

Formula = Callable[..., AnyArray]
"""A function of a standardised point, or of a probability, and then of the shape parameters."""
Support = Callable[..., tuple[AnyArray | float, AnyArray | float]]
"""From the shape parameters to the ends of the standard form's support."""

DISTRIBUTIONS: dict[str, "Distribution"] = {}
_METHODS = "pdf logpdf pmf logpmf mean var entropy"
_OF_ONE_VARIABLE = "cdf logcdf sf logsf ppf isf median interval support std stats moment nnlf"
_VALID: dict[str, Callable[..., AnyArray | bool]] = {}


class _StandIn:
    """Forwards to one of SciPy's objects, `_original`, with each method made minipy's."""

    _original: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self._original, name)
        if inspect.ismethod(member) and not name.startswith("_"):
            member = vars(self)[name] = self._own(lift_function(member), name)
        return member

    def _own(self, method: Function, name: str) -> Function:
        """Return one of this object's methods in a form that is copied and pickled with it."""
        return made_by(method, getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._original)


class Distribution(_StandIn):
    """minipy's version of a family in `scipy.stats`. Calling it freezes its parameters."""

    def __init__(self, name: str) -> None:
        original = getattr(stats, name)
        vars(self).update(_name=name, _original=original, __doc__=original.__doc__)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)  # for the `isinstance` checks in `stats.fit` and the like

    def __repr__(self) -> str:
        return f"<minipy.scipy.stats.{self._name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._name,)

    def _own(self, method: Function, name: str) -> Function:
        method.__module__, method.__qualname__ = "minipy.scipy.stats", f"{self._name}.{name}"
        return method

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        return Frozen(self, args, kwargs)


def _named(name: str) -> Distribution:
    """Find a pickled family. Stored pickles name this function, so it keeps its name and its module."""
    return pkgutil.resolve_name(f"minipy.scipy.stats:{name}")


class Frozen(_StandIn):
    """A distribution with its parameters, which may be tracked."""

    def __init__(self, family: Distribution, args: Args, kwargs: Kwargs) -> None:
        given = _signature(family._name).bind(*args, **kwargs).arguments
        parameters = {name: value for name, value in given.items() if name != "seed"}
        vars(self).update(_family=family, _args=args, _kwargs=kwargs, _parameters=parameters)

    @functools.cached_property
    def _original(self) -> stats.rv_continuous | stats.rv_discrete:  # type: ignore[override]
        # Built on demand, since that is slow. It keeps minipy's arrays, so converting a tracked one raises.
        return self._family._original(*self._args, **self._kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class of `_original`, for SciPy's `isinstance` checks."""
        family = self._family._original
        if hasattr(family, "shapes"):
            kind = "continuous" if isinstance(family, stats.rv_continuous) else "discrete"
            return getattr(inspect.getmodule(stats.rv_continuous), f"rv_{kind}_frozen")
        return getattr(inspect.getmodule(type(family)), f"{self._family._name}_frozen", Frozen)

    def __getattr__(self, name: str) -> Any:
        method = None if name.startswith("_") else getattr(self._family._original, name, None)
        if not inspect.ismethod(method):
            return super().__getattr__(name)
        if method in COMPOSITES:
            return functools.partial(getattr(self._family, name), **self._parameters)
        if method not in FOLLOWED or not hasattr(self.__class__, name):
            return super().__getattr__(name)
        if not hasattr(method.__self__, "shapes"):
            return functools.partial(self._of_several, name)
        bound = functools.partial(getattr(self._family, name), **self._parameters)
        return functools.partial(_stats, bound) if name == "stats" else bound

    def _of_several(self, name: str, /, *args: object, **kwargs: object) -> Any:
        """Call a method of a multivariate family. SciPy's frozen one is quicker, as it keeps its factors."""
        taken = inspect.signature(getattr(self._family._original, name)).parameters
        parameters = {key: x for key, x in self._parameters.items() if key in taken}
        if any(map(tape.is_tracked, stored_in((args, kwargs, parameters)))):
            return getattr(self._family, name)(*args, **kwargs, **parameters)
        return lift_function(getattr(self._original, name))(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: member for name, member in vars(self).items() if name.startswith("_")}  # no cached methods
        return object.__new__, (Frozen,), state

    def __repr__(self) -> str:
        return f"{self._family._name}({', '.join(f'{name}={x!r}' for name, x in self._parameters.items())})"


def _stats(bound: Function, moments: str = "mv") -> Any:
    return bound(moments=moments)


def _shape_names(original: stats.rv_continuous | stats.rv_discrete) -> list[str]:
    return (original.shapes or "").replace(",", " ").split()


@functools.cache
def _signature(name: str) -> inspect.Signature:
    """Return the parameters that freeze a family."""
    original, kind = getattr(stats, name), inspect.Parameter.POSITIONAL_OR_KEYWORD
    if not hasattr(original, "shapes"):
        return inspect.Signature([p for p in inspect.signature(original).parameters.values() if p.kind is kind])
    defaults = {"loc": 0, "scale": 1} if isinstance(original, stats.rv_continuous) else {"loc": 0}
    defaults = dict.fromkeys(_shape_names(original), inspect.Parameter.empty) | defaults  # type: ignore[assignment]
    return inspect.Signature([inspect.Parameter(name, kind, default=x) for name, x in defaults.items()])


def declare(name: str) -> stats.rv_continuous | stats.rv_discrete:
    """Give `minipy.scipy.stats` its own version of a family, and return SciPy's."""
    DISTRIBUTIONS[name] = Distribution(name)
    original = getattr(stats, name)
    follow(original, f"{_METHODS} {_OF_ONE_VARIABLE}" if hasattr(original, "shapes") else _METHODS)
    return original


def double(x: ArrayLike) -> AnyArray:
    """Return an argument as a float64 array, in which SciPy's distributions work."""
    x = convert.stored(x)
    if not numpy.can_cast(x.dtype, float):
        raise Unsupported(f"an argument has dtype {x.dtype}")
    return convert.stored(x, float)


def as_result(x: ArrayLike) -> AnyArray:
    """Return a result as minipy's. Formulas on untracked scalars alone give NumPy's own values."""
    return convert.as_result(convert.stored(x))


def _register(name: str, method: str, point: str | None, evaluate: Function) -> None:
    """Make a method of a family call `evaluate(point, **parameters)`, or without a point if it takes none."""

    @composite(getattr(getattr(stats, name), method), verify=False)
    def implementation(*args: ArrayLike, **kwargs: ArrayLike) -> AnyArray | tuple[AnyArray, ...]:
        if point and not args and point not in kwargs:
            raise TypeError(f"{method}() needs the argument {point!r}.")
        points = (args[:1] or (kwargs.pop(point),)) if point else ()
        bound = _signature(name).bind(*args[len(points) :], **kwargs)
        bound.apply_defaults()
        with numpy.errstate(all="ignore"):
            out = evaluate(*map(double, points), **{key: double(p) for key, p in bound.arguments.items()})
        return tuple(map(as_result, out)) if isinstance(out, tuple) else as_result(out)


def _nan_unless(valid: AnyArray | bool, out: AnyArray) -> AnyArray:
    """Return `out` with NaN where it is not valid: as a factor, so that the gradient is NaN there too."""
    return out * where(valid, 1.0, math.nan)


def _all_positive(*shapes: AnyArray) -> AnyArray | bool:
    return functools.reduce(numpy.logical_and, (shape > 0 for shape in shapes), True)  # type: ignore[arg-type]


def _log_of(probability: Formula, complement: Formula) -> Formula:
    def logarithm(*args: AnyArray) -> AnyArray:
        p = probability(*args)
        return where(p < 0.5, log(p), log1p(-complement(*args)))

    return logarithm


def _cumulative(cdf: Formula, sf: Formula, logcdf: Formula | None, logsf: Formula | None) -> dict[str, Any]:
    """Return each cumulative method's formula, and its values below and above the support."""
    return {
        "cdf": (cdf, 0.0, 1.0),
        "sf": (sf, 1.0, 0.0),
        "logcdf": (logcdf or _log_of(cdf, sf), -math.inf, 0.0),
        "logsf": (logsf or _log_of(sf, cdf), 0.0, -math.inf),
    }


def continuous(
    name: str,
    logpdf: Formula,
    cdf: Formula,
    sf: Formula,
    ppf: Formula,
    isf: Formula,
    logcdf: Formula | None = None,
    logsf: Formula | None = None,
    open_support: bool = False,
    pdf: Formula | None = None,
    support: Support | None = None,
    valid: Callable[..., AnyArray | bool] = _all_positive,
) -> None:
    """Give derivatives to a continuous family, from its standard form. `valid` judges the shape parameters.

    `pdf` is for a density that can be zero at an end of its support, where its logarithm has lost the slope.
    """
    original = declare(name)
    ends = support or (lambda *shapes: (float(original.a), float(original.b)))
    _VALID[name] = valid

    def density(logarithm: bool, x: AnyArray, loc: AnyArray, scale: AnyArray, **shapes: AnyArray) -> AnyArray:
        z, (low, high) = (x - loc) / scale, ends(*shapes.values())
        if pdf and not logarithm:
            out = where((z < low) | (z > high), 0.0, pdf(z, *shapes.values()) / scale)
            return _nan_unless((scale > 0) & valid(*shapes.values()) & (z == z), out)
        out = logpdf(z, *shapes.values()) - log(scale)
        if support or low > -math.inf:
            out = where((z <= low) | (z >= high) if open_support else (z < low) | (z > high), -math.inf, out)
        return _nan_unless((scale > 0) & valid(*shapes.values()) & (z == z), out if logarithm else exp(out))

    def probability(
        formula: Formula, below: float, above: float, x: AnyArray, loc: AnyArray, scale: AnyArray, **shapes: AnyArray
    ) -> AnyArray:
        z, (low, high) = (x - loc) / scale, ends(*shapes.values())
        # An end that belongs to the support has the slope from inside, as the density does.
        before = z <= low if open_support or below == -math.inf else (z < low) | (z == -math.inf)
        after = z >= high if above == -math.inf else (z > high) | (z == math.inf)
        out = where(before, below, where(after, above, formula(z, *shapes.values())))
        return _nan_unless((scale > 0) & valid(*shapes.values()), out)

    def quantile(
        formula: Formula, order: int, q: AnyArray, loc: AnyArray, scale: AnyArray, **shapes: AnyArray
    ) -> AnyArray:
        first, last = ends(*shapes.values())[::order]
        z = where(q == 0, first, where(q == 1, last, formula(q, *shapes.values())))
        return _nan_unless((scale > 0) & valid(*shapes.values()) & (q >= 0) & (q <= 1), z * scale + loc)

    _register(name, "logpdf", "x", functools.partial(density, True))
    _register(name, "pdf", "x", functools.partial(density, False))
    for method, parts in _cumulative(cdf, sf, logcdf, logsf).items():
        _register(name, method, "x", functools.partial(probability, *parts))
    _register(name, "ppf", "q", functools.partial(quantile, ppf, 1))
    _register(name, "isf", "q", functools.partial(quantile, isf, -1))
    _register(name, "median", None, functools.partial(quantile, ppf, 1, numpy.array(0.5)))

    def interval(confidence: AnyArray, **parameters: AnyArray) -> tuple[AnyArray, ...]:
        if ((confidence < 0) | (confidence > 1)).any():
            raise ValueError("The confidence of an interval must be between 0 and 1.")
        return tuple(quantile(ppf, 1, (1 + side * confidence) / 2, **parameters) for side in (-1, 1))

    _register(name, "interval", "confidence", interval)


def moments(name: str, standard: Support) -> None:
    """Give derivatives to a continuous family's `mean`, `var` and `std`. `standard` returns the first two."""

    def moment(method: str, loc: AnyArray, scale: AnyArray, **shapes: AnyArray) -> AnyArray:
        mean, variance = standard(*shapes.values())
        spread = variance * scale**2 if method == "var" else numpy.sqrt(variance) * scale
        out = mean * scale + loc if method == "mean" else spread
        return _nan_unless((scale > 0) & (loc == loc) & _VALID[name](*shapes.values()), out)

    for method in ("mean", "var", "std"):
        _register(name, method, None, functools.partial(moment, method))


def discrete(
    name: str,
    logpmf: Formula,
    pmf: Formula,
    cdf: Formula,
    sf: Formula,
    valid: Callable[..., AnyArray],
    support: Callable[..., tuple[Any, Any]],
    logsf: Formula | None = None,
    whole: Sequence[str] = (),
) -> None:
    """Give derivatives to a family on the integers. `whole` names the shape parameters that are integers too."""
    declare(name)

    def shapes_of(given: dict[str, AnyArray]) -> list[AnyArray]:
        return [refused(x, f"scipy.stats.{name}, in its {key},") if key in whole else x for key, x in given.items()]

    def mass(formula: Formula, outside: float, k: AnyArray, loc: AnyArray, **given: AnyArray) -> AnyArray:
        k, shapes = refused(k - loc, f"scipy.stats.{name}, in its count,"), shapes_of(given)
        low, high = support(*shapes)
        out = where((k < low) | (k > high) | (k != numpy.floor(k)), outside, formula(k, *shapes))
        return _nan_unless(valid(*shapes) & (k == k), out)

    def probability(
        formula: Formula, below: float, above: float, k: AnyArray, loc: AnyArray, **given: AnyArray
    ) -> AnyArray:
        k, shapes = numpy.floor(k - loc), shapes_of(given)
        low, high = support(*shapes)
        return _nan_unless(valid(*shapes), where(k < low, below, where(k >= high, above, formula(k, *shapes))))

    _register(name, "logpmf", "k", functools.partial(mass, logpmf, -math.inf))
    _register(name, "pmf", "k", functools.partial(mass, pmf, 0.0))
    for method, parts in _cumulative(cdf, sf, None, logsf).items():
        _register(name, method, "k", functools.partial(probability, *parts))
