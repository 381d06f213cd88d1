"""`quad`, and the functions that nest it or give it vectors."""

import collections
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy
import scipy.integrate
import scipy.special

import minipy.numpy as np
from minipy.array.types import AnyArray, ArrayLike, Function, Kwargs, Operand
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.dispatch import scope
from minipy.scipy._integration.callbacks import Callback, any_tracked, as_floats, pinned, readable, values_of
from minipy.scipy._integration.compiling import Call
from minipy.scipy._integration.nodes import followed
from minipy.scipy._integration.refining import KEPT, refused
from minipy.scipy._integration.sealing import Memo, Solve
from minipy.scipy._namespace import lift_function
from minipy.scipy._trials import is_trial

_TOLERANCE = 1.49e-8
_MOST_SAMPLES = 10_000  # of a multiple integral, at which its integrand is asked about its branches
_POINTS_AT_ONCE = 128
_WORST = 1e-6  # relative error, up to which a missed tolerance is put down to rounding


@readable
def _value(func: Function, args: tuple[object, ...], *x: Operand) -> Any:
    return np.array(func(*x, *args)) * 1.0


@readable
def _values(function: Function, points: AnyArray, count: int, *fixed: Operand) -> Any:
    found = np.zeros(len(points))
    for i in range(count):
        found[i] = function(points[i], *fixed).reshape(-1)[0]
    return found


@readable
def _range(limits: Function, args: tuple[object, ...], *x: Operand) -> Any:
    low, high = limits(*x, *args)
    return np.array([low, high]).reshape(2) * 1.0


@readable
def _limits(low: object, high: object, calls: Sequence[bool], count: int, *x: Operand) -> tuple[object, object]:
    """Return limits that are numbers, or functions of the outer variables, the outermost first."""
    outer = x[:count][::-1]
    return low(*outer) if calls[0] else low, high(*outer) if calls[1] else high  # type: ignore[operator]


def _bound(original: Function, given: Sequence[object], named: Kwargs) -> dict[str, Any]:
    return dict(inspect.signature(original).bind(*given, **named).arguments)


def _call(function: Function, count: int, branches: bool = True) -> Call:
    return Call(function, (0.0,) * count, (tape.depth() > 1,) * count, branches)


def _call_at_many(function: Function, count: int) -> Call:
    """Return a real function of `count` variables as one of many values of the first."""
    examples: tuple[numpy.ndarray | float, ...] = numpy.zeros(_POINTS_AT_ONCE), 0, *(0.0,) * (count - 1)
    moving = False, False, *(tape.depth() > 1,) * (count - 1)
    return Call(functools.partial(_values, function), examples, moving, branches=False)


class _Section(Callback):
    """A function of one variable, made of another by fixing the later ones, or by a weight.

    `many` is that other one as `_call_at_many` gives it.
    """

    def __init__(
        self,
        whole: Callback,
        fixed: Sequence[Operand] = (),
        weight: Function | None = None,
        many: Callback | None = None,
    ) -> None:
        self._whole, self._fixed, self._plain, self._weight = whole, fixed, values_of(list(fixed)), weight
        self._many = many

    @property
    def may_branch(self) -> bool:  # type: ignore[override]
        return self._whole.may_branch

    @property
    def sources(self) -> Sequence[AnyArray]:
        return [*self._whole.sources, *stored_in((self._fixed, getattr(self._weight, "args", ())))]

    def switches_with_tracked(self, points: Iterable[Sequence[numpy.ndarray | float]]) -> bool:
        return self._whole.switches_with_tracked((*x, *self._plain) for x in points)

    def __call__(self, *x: Operand) -> Any:
        found = self._whole(*x, *self._fixed)
        return found if self._weight is None else found * self._weight(*x)

    def at_each(self, points: numpy.ndarray) -> Any:
        if self._weight is not None:
            return None if (found := self._whole.at_each(points)) is None else found * self._weight(points)
        if self._many is None or not self._many.is_native:
            return None
        parts = []
        for part in numpy.split(points, range(_POINTS_AT_ONCE, len(points), _POINTS_AT_ONCE)):
            try:
                parts.append(self._many(numpy.resize(part, _POINTS_AT_ONCE), len(part), *self._fixed)[: len(part)])
            except Exception:  # one by one, it shows whether the point matters
                return None
        return np.concatenate(parts) if parts[1:] else parts[0]

    def values(self, *x: numpy.ndarray | float) -> Any:
        found = self._whole.values(*x, *self._plain)
        return found if self._weight is None else found * values_of(self._weight(*x))

    def margin_values(self, *x: numpy.ndarray | float) -> Any:
        return self._whole.margin_values(*x, *self._plain)

    def margins(self, *x: Operand) -> Any:
        return self._whole.margins(*x, *self._fixed)


def _weight(kind: str, limits: Sequence[Operand], wvar: AnyArray, x: Operand) -> Any:
    if kind in ("cos", "sin"):
        return getattr(np, kind)(wvar * x)
    left, right = np.subtract(x, limits[0]), np.subtract(limits[1], x)
    found = left ** wvar[0] * right ** wvar[1]
    found = found * np.log(left) if kind in ("alg-loga", "alg-log") else found
    return found * np.log(right) if kind in ("alg-logb", "alg-log") else found


def _solved(
    solver: Function, integrand: Callback, limits: Sequence[Operand], options: Kwargs
) -> tuple[tuple[Any, ...], list[float]]:
    """Return SciPy's results, and where it evaluated the integrand."""
    samples, values = [], integrand.values

    def noting(x: float) -> Any:
        samples.append(x)
        return values(x)

    return solver(noting, *values_of(list(limits)), **{name: values_of(x) for name, x in options.items()}), samples


def _integral(
    name: str,
    integrand: Callback,
    limits: Sequence[Operand],
    options: Kwargs,
    solved: tuple[tuple[Any, ...], list[float]],
) -> Any:
    """Return SciPy's value with its derivatives."""
    (value, error, *_), samples = solved
    kind, wvar = options.get("weight"), options.get("wvar")
    moves = integrand.met_tracked or integrand.switches_with_tracked(zip(samples))
    if not (moves or any_tracked(limits, wvar)):
        return value
    size = float(numpy.linalg.norm(numpy.ravel(value)))
    rtol, atol = options.get("epsrel", _TOLERANCE), options.get("epsabs", _TOLERANCE)
    reason, finite = "", all(map(math.isfinite, values_of(list(limits))))
    if not abs(error) <= max(100 * atol, max(100 * rtol, _WORST) * size):
        reason = f"{name} did not converge, so its result has no derivative. Raise `limit`, or give `points`"
    elif kind == "cauchy" or (kind and not finite) or (str(kind).startswith("alg") and any_tracked(limits)):
        reason = f"{name} has no derivative with weight={kind!r} and these limits. Put the weight in the integrand"
    elif is_trial():
        reason = KEPT.format(name)
    if reason:
        return refused(value, [*limits, *([] if wvar is None else [as_floats(wvar)]), *integrand.sources], reason)
    if options.get("complex_func") and values_of(limits[0]) > values_of(limits[1]):
        # Some versions of SciPy then put the limits in order and keep the sign. The derivative is that of their value.
        limits = limits[::-1] if scipy.integrate.quad(abs, 1, 0, complex_func=True)[0].real > 0 else limits
    if kind:
        integrand = _Section(integrand, weight=functools.partial(_weight, kind, limits, as_floats(wvar)))
    if kind in ("cos", "sin"):  # SciPy needs no nodes for the waves
        a, b = values_of(list(limits))
        samples = [*samples, *numpy.linspace(a, b, int(abs(values_of(wvar) * (b - a)) * 8))]
    points = () if options.get("points") is None else list(options["points"])
    return pinned(followed(name, integrand, limits, samples, points, (rtol, max(atol, 1e-14 * size)), value), value)


def _single(
    solver: Function, options: Kwargs, callbacks: Sequence[Callback], arrays: Sequence[AnyArray], memo: Memo
) -> list[Any]:
    limits, options = [arrays[0][0], arrays[0][1]], dict(options)
    options |= {name: x[()] for name, x in zip(("points", "wvar"), arrays[1:], strict=True) if x.size}
    if "solved" not in memo:
        memo["solved"] = _solved(solver, callbacks[0], limits, options)
    integrand = _Section(callbacks[0], many=callbacks[1]) if callbacks[1:] else callbacks[0]
    return [_integral(solver.__name__, integrand, limits, options, memo["solved"]), memo["solved"][0][1]]


def _integrated(solver: Function, func: Function, args: object, options: dict[str, Any]) -> tuple[Any, ...]:
    limits = as_floats([options.pop("a"), options.pop("b")]).reshape(2)
    others = [as_floats(() if (x := options.pop(name, None)) is None else x) for name in ("points", "wvar")]
    if options.get("full_output") and (observer := scope.current().observer) is not None:
        observer.abandon(f"it asks {solver.__name__} for a full output, which follows the solver's steps")
    function = functools.partial(_value, func, args if isinstance(args, tuple) else (args,))
    is_real = solver is scipy.integrate.quad and not options.get("complex_func")
    solve = Solve(solver.__name__, [_call(function, 1), *[_call_at_many(function, 1)] * is_real], [limits, *others])
    value, error = solve.run(functools.partial(_single, solver, options))
    return _scalar(value), _scalar(error), *solve.memo["solved"][0][2:]


def _scalar(x: AnyArray | complex) -> Any:
    return x[()] if hasattr(x, "shape") and not x.shape else x  # type: ignore[index]


def quad(*given: Any, **named: Any) -> Any:
    """Integrate a function of one variable, with derivatives."""
    options = _bound(scipy.integrate.quad, given, named)
    if not callable(options["func"]) or isinstance(options["func"], scipy.LowLevelCallable):
        return lift_function(scipy.integrate.quad)(*given, **named)
    return _integrated(scipy.integrate.quad, options.pop("func"), options.pop("args", ()), options)


def quad_vec(*given: Any, **named: Any) -> Any:
    """Integrate an array-valued function of one variable, with derivatives."""
    # Another process could not say what the integrand closes over.
    options: dict[str, Any] = (
        {"epsabs": 1e-200, "epsrel": 1e-8} | _bound(scipy.integrate.quad_vec, given, named) | {"workers": 1}
    )
    return _integrated(scipy.integrate.quad_vec, options.pop("f"), options.pop("args", ()), options)


class _Inner(Callback):
    """The integral of a function over its first variable, as a function of the others."""

    def __init__(
        self, name: str, whole: Callback, limits: Callback, options: Callable[..., Kwargs], many: Callback | None
    ) -> None:
        self._name, self._whole, self._limits, self._options, self._many = name, whole, limits, options, many
        self.may_branch = whole.may_branch or limits.may_branch

    @property
    def sources(self) -> Sequence[AnyArray]:
        return [*self._whole.sources, *self._limits.sources]

    def switches_with_tracked(self, points: object) -> bool:
        return False  # `_nested` has asked the integrand, which then has `sources`

    def __call__(self, *x: Operand) -> Any:
        section, limits, options = _Section(self._whole, x, many=self._many), list(self._limits(*x)), self._options(*x)
        return _integral(self._name, section, limits, options, _solved(scipy.integrate.quad, section, limits, options))

    def values(self, *x: numpy.ndarray | float) -> Any:
        return _solved(scipy.integrate.quad, _Section(self._whole, x), self._limits.values(*x), self._options(*x))[0][0]

    def margins(self, *x: Operand) -> Any:
        # A branch on the outer variables alone shows at any value of the inner one.
        low, high = self._limits.values(*values_of(x))
        inside = numpy.clip(0.0, *sorted((low + 1, high - 1))) if math.isinf(high - low) else (low + high) / 2
        parts = [self._limits.margins(*x)] if self._limits.may_branch and x else []
        return np.concatenate([numpy.zeros(0), *parts, *[self._whole.margins(inside, *x)] * self._whole.may_branch])


def _nested(
    name: str, options: Sequence[Function], callbacks: Sequence[Callback], arrays: Sequence[AnyArray], memo: Memo
) -> list[Any]:
    integrand, many, *ranges = callbacks
    if "solved" not in memo:
        plain = [lambda *x, f=f: {key: values_of(value) for key, value in f(*x).items()} for f in options]
        samples = memo["samples"] = collections.deque(maxlen=_MOST_SAMPLES)
        values = integrand.values

        def noting(*x: float) -> Any:
            samples.append(x)
            return values(*x)

        memo["solved"] = scipy.integrate.nquad(noting, [x.values for x in ranges], None, plain, True)
    value, error, report = memo["solved"]
    if integrand.met_tracked or integrand.switches_with_tracked(memo["samples"]) or any(x.met_tracked for x in ranges):
        for level, (limits, chosen) in enumerate(zip(ranges, options, strict=True)):
            integrand = _Inner(name, integrand, limits, chosen, None if level else many)
        with warnings.catch_warnings(action="ignore", category=scipy.integrate.IntegrationWarning):
            value = pinned(integrand(), value)
    return [value, error, report["neval"]]


def _multiple(name: str, func: Function, ranges: Sequence[Any], args: Sequence[object], opts: object) -> list[Any]:
    args, count = tuple(args), len(ranges)
    listed = [opts or {}] * count if opts is None or isinstance(opts, dict) else list(opts)  # type: ignore[call-overload]
    options = [(lambda *x, f=f: f(*x, *args)) if callable(f) else (lambda *x, f=f: f) for f in listed]
    if (observer := scope.current().observer) is not None:
        varies = any(callable(x) or any(map(observer.varies, stored_in((x,)))) for x in listed)
        if varies:
            observer.abandon(f"the options of {name} are computed")
    integrand = functools.partial(_value, func, args)
    calls = [_call(integrand, count), _call_at_many(integrand, count)]
    for k, limits in enumerate(ranges):
        function = limits if callable(limits) else functools.partial(_limits, limits[0], limits[1], (False, False), 0)
        calls.append(_call(functools.partial(_range, function, args), count - 1 - k))
    return list(map(_scalar, Solve(name, calls, []).run(functools.partial(_nested, name, options))))


def nquad(
    func: Function,
    ranges: Sequence[ArrayLike | Function],
    args: Sequence[object] | None = None,
    opts: Kwargs | Sequence[Kwargs | Function] | None = None,
    full_output: bool = False,
) -> Any:
    """Integrate a function of several variables, with derivatives."""
    value, error, count = _multiple("nquad", func, ranges, () if args is None else args, opts)
    return (value, error, {"neval": count}) if full_output else (value, error)


def _iterated(original: Function, given: Sequence[object], named: Kwargs) -> tuple[Any, ...]:
    options = _bound(original, given, named)
    pairs = [
        (options.pop(a), options.pop(b)) for a, b in (("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")) if a in options
    ]
    ranges = [functools.partial(_limits, *pair, tuple(map(callable, pair)), k) for k, pair in enumerate(pairs)]
    return tuple(_multiple(original.__name__, options.pop("func"), ranges[::-1], options.pop("args", ()), options)[:2])


def dblquad(*given: Any, **named: Any) -> Any:
    """Integrate a function of two variables, with derivatives."""
    return _iterated(scipy.integrate.dblquad, given, named)


def tplquad(*given: Any, **named: Any) -> Any:
    """Integrate a function of three variables, with derivatives."""
    return _iterated(scipy.integrate.tplquad, given, named)


def fixed_quad(func: Function, a: Operand, b: Operand, args: Sequence[object] = (), n: int = 5) -> tuple[Any, None]:
    """Integrate by Gauss's rule of order `n`, with derivatives."""
    if np.isinf(a) or np.isinf(b):
        scipy.integrate.fixed_quad(func, values_of(a), values_of(b))  # for its error
    x, weights = map(np.array, _legendre(n))
    half = np.subtract(b, a) / 2.0
    return half * np.sum(weights * scope.prepared(func)(half * (x + 1) + a, *args), axis=-1), None


_legendre = functools.lru_cache(maxsize=64)(scipy.special.roots_legendre)
