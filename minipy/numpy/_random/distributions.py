"""Draws that are a smooth function of their parameters and of a draw that does not depend on them.

Each takes the same numbers from the stream as NumPy does, and applies NumPy's transformation in array
operations. These run only when a parameter is tracked.
"""

from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Operand, ShapeLike
from minipy.autodiff import tape
from minipy.numpy._random.draws import Source, detached, draw, refusing
from minipy.numpy._routing import convert
from minipy.numpy._routing.ufuncs import lift_ufunc

_exp, _sqrt = lift_ufunc(numpy.exp), lift_ufunc(numpy.sqrt)


def _shape(size: ShapeLike) -> tuple[int, ...]:
    lengths = convert.plain(size)
    return tuple(lengths) if numpy.iterable(lengths) else (lengths,)


def _prepare(source: Source, name: str, size: ShapeLike | None, *parameters: ArrayLike) -> tuple[Any, ...]:
    """Return the result's shape and the parameters as float64, or raise what NumPy raises for them."""
    values = [convert.stored(x) for x in parameters]
    common = numpy.broadcast_shapes(*(x.shape for x in values))
    shape = common if size is None else _shape(size)
    if numpy.broadcast_shapes(common, shape) != shape:
        raise ValueError(f"The parameters' shape {common} does not broadcast to size {shape}.")
    draw(source, name, *detached(values), (0, *shape))  # an empty draw checks the values and takes nothing
    return shape, *(convert.stored(x, float) for x in values)


def _finished(result: Operand, size: ShapeLike | None) -> Any:
    return convert.as_result(result) if size is None else convert.array(result)


def _location_and_scale(name: str) -> Callable[..., Any]:
    def method(source: Source, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None) -> Any:
        shape, loc, scale = _prepare(source, name, size, loc, scale)
        return _finished(loc + scale * draw(source, name, size=shape), size)

    return method


def _scale_only(name: str) -> Callable[..., Any]:
    def method(source: Source, scale: ArrayLike = 1.0, size: ShapeLike | None = None) -> Any:
        shape, scale = _prepare(source, name, size, scale)
        return _finished(scale * draw(source, name, size=shape), size)

    return method


def _lognormal(source: Source, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: ShapeLike | None = None) -> Any:
    shape, mean, sigma = _prepare(source, "lognormal", size, mean, sigma)
    return _finished(_exp(mean + sigma * draw(source, "standard_normal", shape)), size)


def _uniform(source: Source, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: ShapeLike | None = None) -> Any:
    shape, low, high = _prepare(source, "uniform", size, low, high)
    return _finished(low + (high - low) * draw(source, "random", shape), size)


def _gamma(source: Source, shape: ArrayLike, scale: ArrayLike = 1.0, size: ShapeLike | None = None) -> Any:
    lengths, shape, scale = _prepare(source, "gamma", size, shape, scale)
    return _finished(scale * draw(source, "gamma", shape, 1.0, lengths), size)


def _triangular(
    source: Source, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: ShapeLike | None = None
) -> Any:
    shape, left, mode, right = _prepare(source, "triangular", size, left, mode, right)
    share, base = draw(source, "random", shape), right - left
    rising = left + _sqrt(share * ((mode - left) * base))
    falling = right - _sqrt((1.0 - share) * ((right - mode) * base))
    return _finished(numpy.where(convert.array(share <= (mode - left) / base), rising, falling), size)


def _factor(cov: AnyArray, method: str, by_rows: bool) -> Any:
    """Return NumPy's choice of `f` with `f.T @ f == cov`."""
    if method == "cholesky":
        return numpy.linalg.cholesky(cov).T
    if method == "eigh":
        variances, columns = numpy.linalg.eigh(cov)
        axes = columns.T
    else:
        columns, variances, rows = numpy.linalg.svd(cov)
        axes = rows if by_rows else columns.T
    factor = numpy.sqrt(abs(variances))[:, None] * axes
    if len(cov):
        # The axes of equal variances are arbitrary, and jump under the smallest change to `cov`.
        least = 1e-12 * abs(variances).max()
        if (abs(numpy.diff(variances)) <= least).any() | (abs(variances) <= least).any():
            what = "numpy.random.multivariate_normal, in a cov with repeated or zero eigenvalues"
            return refusing(detached(factor), f"{what} (a Generator's method='cholesky' allows repeats),", cov)
    return factor


def _multivariate_normal(
    source: Source,
    mean: ArrayLike,
    cov: ArrayLike,
    size: ShapeLike | None = None,
    *checks: str | float,
    **options: Any,
) -> Any:
    mean, cov = convert.array(mean), convert.array(cov)
    if not tape.is_tracked(cov):  # NumPy's own factor, whose signs another engine might choose differently
        return mean + draw(source, "multivariate_normal", numpy.zeros(mean.shape), cov, size, *checks, **options)
    draw(source, "multivariate_normal", detached(mean), detached(cov), 0, *checks, **options)
    noise = draw(source, "standard_normal", (*(() if size is None else _shape(size)), len(mean)))
    by_rows = isinstance(source, numpy.random.RandomState)
    return mean + noise @ _factor(convert.array(cov, float), options.get("method", "svd"), by_rows)


DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    **{name: _location_and_scale(name) for name in ("normal", "laplace", "logistic", "gumbel")},
    **{name: _scale_only(name) for name in ("exponential", "rayleigh")},
    "lognormal": _lognormal,
    "uniform": _uniform,
    "gamma": _gamma,
    "triangular": _triangular,
    "multivariate_normal": _multivariate_normal,
}
"""Each takes a plain generator, then the arguments of its method of that name."""
