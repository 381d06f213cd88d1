"""The linear filters of `scipy.ndimage`."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy
from scipy import ndimage

from minipy.array.types import AnyArray, ArrayLike, Function, Operand
from minipy.array.values import Array
from minipy.errors import Unsupported
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.passing import store
from minipy.numpy._routing.registry import WRITTEN
from minipy.scipy._arrays import lying_along, number, option, serves, whole_part
from minipy.scipy._filters.correlation import correlated

T = TypeVar("T")
Each: TypeAlias = T | Sequence[T]
"""An option that is given once, or for each axis."""


def image_function(original: Function, verify: bool = False) -> Callable[[Function], Function]:
    """Register a composite that takes an image `x` of floats, and SciPy's other arguments by name, `output` apart."""
    signature = inspect.signature(original)
    if verify:
        miniature.suits(original)
    WRITTEN[original] = (list(signature.parameters).index("output"), "output")

    def register(implementation: Function) -> Function:
        @serves(original, verify=verify)
        def run(*args: Any, **kwargs: Any) -> AnyArray:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            options = bound.arguments | bound.arguments.get("kwargs", {})
            options.pop("kwargs", None)
            x, output = convert.array(options.pop("input")), options.pop("output")
            is_array = isinstance(output, (Array, numpy.ndarray))
            dtype = x.dtype if output is None else output.dtype if is_array else numpy.dtype(output)
            if "weights" in options:
                options["weights"] = convert.array(options["weights"])
            if "n" in options and output is None:  # the Fourier filters return floats for integers
                dtype = dtype if dtype.kind in "fc" else numpy.dtype(float)
            if options.get("output_shape", ()) is None and is_array:
                options["output_shape"] = output.shape
            if dtype.char not in "fdFD" or not x.size or not x.ndim:
                raise Unsupported("the result is empty, or not in single or double precision")
            work = numpy.promote_types(x.dtype, numpy.finfo(dtype).dtype)
            result = implementation(convert.array(x, work), **options)
            if not is_array:
                return _as_output(result, dtype, x)
            if output.shape != result.shape or (result.dtype.kind == "c" and dtype.kind != "c"):
                raise RuntimeError(f"`output` cannot hold a result of shape {result.shape} and dtype {result.dtype}.")
            return store(output, result)

        return implementation

    return register


def _as_output(result: AnyArray, dtype: numpy.dtype, x: AnyArray) -> AnyArray:
    if result.dtype.kind == "c":
        dtype = numpy.promote_types(dtype, "F")
    result = convert.array(result, dtype)
    return result.copy() if result is x else result


def each(value: object, count: int) -> list[Any]:
    """Return an option for each of `count` axes."""
    values: Any = value
    if isinstance(value, str) or not (isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0):
        return [values] * count
    if len(values) != count:
        raise RuntimeError(f"An option has {len(values)} members for {count} axes.")
    return list(values)


def _axes(axes: Each[int] | None, x: AnyArray) -> tuple[int, ...]:
    chosen = convert.plain(axes)
    return convert.axis_tuple(tuple(chosen) if numpy.iterable(chosen) else chosen, x.ndim)


def along_axis(x: AnyArray, weights: ArrayLike, axis: int, mode: str, cval: Operand, origin: int = 0) -> AnyArray:
    """Correlate `x` with a vector along one axis."""
    axis, line = convert.axis_index(axis, x.ndim), convert.inexact(weights)
    if line.ndim != 1 or not line.size:
        raise RuntimeError("The weights must be a vector that is not empty.")
    origins = [operator.index(origin) if i == axis else 0 for i in range(x.ndim)]
    return correlated(x, lying_along(line, axis, x.ndim), origins, mode, cval)


def _turned(origin: int, length: int) -> int:
    """Return the origin of weights that have been reversed."""
    return -origin - (length % 2 == 0)


@image_function(ndimage.correlate1d)
def _correlate1d(x: AnyArray, weights: AnyArray, axis: int, mode: str, cval: Operand, origin: int) -> AnyArray:
    return along_axis(x, weights.conj(), axis, mode, cval, origin)


@image_function(ndimage.convolve1d)
def convolve1d(x: AnyArray, weights: AnyArray, axis: int, mode: str, cval: Operand, origin: int = 0) -> AnyArray:
    """Convolve `x` with a vector along one axis."""
    return along_axis(x, weights[::-1], axis, mode, cval, _turned(origin, len(weights)))


def _spread(x: AnyArray, weights: AnyArray, origin: Each[int], axes: Each[int] | None) -> tuple[AnyArray, list[int]]:
    """Return weights and origins for all of the axes."""
    chosen = _axes(axes, x)
    if weights.ndim != len(chosen) or not weights.size:
        raise RuntimeError("The weights must have an axis for each that is filtered, and not be empty.")
    origins = dict(zip(chosen if len(chosen) < x.ndim else range(x.ndim), each(origin, len(chosen)), strict=True))
    # SciPy lays the weights along the chosen axes in rising order, whatever order they were named in.
    weights = convert.inexact(weights)[tuple(slice(None) if i in chosen else None for i in range(x.ndim))]
    return weights, [operator.index(origins.get(i, 0)) for i in range(x.ndim)]


@image_function(ndimage.correlate)
def _correlate(
    x: AnyArray, weights: AnyArray, mode: str, cval: Operand, origin: Each[int], axes: Each[int] | None = None
) -> AnyArray:
    return correlated(x, *_spread(x, weights.conj(), origin, axes), mode, cval)


@image_function(ndimage.convolve)
def _convolve(
    x: AnyArray, weights: AnyArray, mode: str, cval: Operand, origin: Each[int], axes: Each[int] | None = None
) -> AnyArray:
    weights, origins = _spread(x, weights, origin, axes)
    return correlated(x, numpy.flip(weights), list(map(_turned, origins, weights.shape)), mode, cval)


@image_function(ndimage.uniform_filter1d)
def _uniform1d(x: AnyArray, size: int, axis: int, mode: str, cval: Operand, origin: int) -> AnyArray:
    return along_axis(x, numpy.ones(operator.index(size)) / size, axis, mode, cval, origin)


@image_function(ndimage.uniform_filter)
def _uniform(
    x: AnyArray, size: Each[int], mode: Each[str], cval: Operand, origin: Each[int], axes: Each[int] | None
) -> AnyArray:
    chosen = _axes(axes, x)
    sizes, origins = (each(convert.plain(value), len(chosen)) for value in (size, origin))
    for axis, n, boundary, centre in zip(chosen, sizes, each(mode, len(chosen)), origins, strict=True):
        if n > 1:
            x = _uniform1d(x, int(n), axis, boundary, cval, centre)
    return x


@image_function(ndimage.gaussian_filter1d)
def _gaussian1d(
    x: AnyArray, sigma: ArrayLike, axis: int, order: int, mode: str, cval: Operand, truncate: float, radius: int | None
) -> AnyArray:
    width = number(sigma)
    radius = whole_part(truncate * width + 0.5) if radius is None else operator.index(radius)
    if radius < 0 or order < 0:
        raise ValueError("The radius and the order cannot be negative.")
    offsets, precision = numpy.arange(radius, -radius - 1, -1.0), 1 / (width * width)
    bell = numpy.exp(-0.5 * precision * offsets**2)
    lower, weights = 0.0, bell / bell.sum()
    for k in range(order):  # Hermite's recurrence gives each derivative from the two before it
        lower, weights = weights, -precision * (offsets * weights + k * lower)
    return along_axis(x, weights, axis, mode, cval)


@image_function(ndimage.gaussian_filter)
def _gaussian(
    x: AnyArray,
    sigma: Each[float],
    order: Each[int],
    mode: Each[str],
    cval: Operand,
    truncate: float = 4.0,
    radius: Each[int | None] = None,
    axes: Each[int] | None = None,
) -> AnyArray:
    chosen = _axes(axes, x)
    options: list[list[Any]] = [each(value, len(chosen)) for value in (sigma, order, mode, radius)]
    for axis, width, derivative, boundary, reach in zip(chosen, *options, strict=True):
        if width > 1e-15:
            x = _gaussian1d(x, width, axis, operator.index(derivative), boundary, cval, truncate, reach)
    return x


def _register_edges(original: Function, smoothing: list[float]) -> None:
    @image_function(original)
    def edges(x: AnyArray, axis: int, mode: Each[str], cval: Operand) -> AnyArray:
        axis, modes = convert.axis_index(axis, x.ndim), each(mode, x.ndim)
        x = along_axis(x, [-1.0, 0.0, 1.0], axis, modes[axis], cval)
        for other in range(x.ndim):
            if other != axis:
                x = along_axis(x, smoothing, other, modes[other], cval)
        return x


_register_edges(ndimage.prewitt, [1.0, 1.0, 1.0])
_register_edges(ndimage.sobel, [1.0, 2.0, 1.0])


def _terms(
    x: AnyArray, term: Callable[[int, str], AnyArray], mode: Each[str], axes: Each[int] | None
) -> list[AnyArray]:
    chosen = _axes(axes, x)
    if not chosen:
        raise Unsupported("there is no axis to filter")
    return list(map(term, chosen, each(mode, len(chosen))))


@image_function(ndimage.laplace)
def _laplace(x: AnyArray, mode: Each[str], cval: Operand, axes: Each[int] | None = None) -> AnyArray:
    terms = _terms(x, lambda axis, boundary: along_axis(x, [1.0, -2.0, 1.0], axis, boundary, cval), mode, axes)
    return functools.reduce(operator.add, terms)


def _gaussian_derivative(
    x: AnyArray, sigma: Each[float], order: int, cval: Operand, options: dict[str, Any], axis: int, mode: str
) -> AnyArray:
    return _gaussian(x, sigma, [order * (i == axis) for i in range(x.ndim)], mode, cval, **options)


@image_function(ndimage.gaussian_laplace)
def _gaussian_laplace(
    x: AnyArray, sigma: Each[float], mode: Each[str], cval: Operand, axes: Each[int] | None = None, **options: float
) -> AnyArray:
    chosen = _axes(axes, x)
    if len(chosen) < x.ndim:
        widths = dict(zip(chosen, each(sigma, len(chosen)), strict=True))
        sigma = [widths.get(axis, 0.0) for axis in range(x.ndim)]
    terms = _terms(x, functools.partial(_gaussian_derivative, x, sigma, 2, cval, options), mode, axes)
    return functools.reduce(operator.add, terms)


@image_function(ndimage.gaussian_gradient_magnitude)
def _gaussian_gradient_magnitude(
    x: AnyArray, sigma: Each[float], mode: Each[str], cval: Operand, axes: Each[int] | None = None, **options: float
) -> AnyArray:
    terms = numpy.stack(_terms(x, functools.partial(_gaussian_derivative, x, sigma, 1, cval, options), mode, axes))
    return numpy.sqrt((terms * terms).sum(0)) if x.dtype.kind == "c" else numpy.linalg.norm(terms, axis=0)


def _register_spectral(original: Function, parameter: str, gain: Callable[[AnyArray], AnyArray]) -> None:
    """Register a filter that multiplies each axis by a `gain` of its frequencies times its `parameter`."""

    @image_function(original, verify=True)
    def spectral(x: AnyArray, n: int, axis: int, **options: Each[float]) -> AnyArray:
        halved = convert.axis_index(axis, x.ndim) if n >= 0 else None
        for i, (length, value) in enumerate(zip(x.shape, each(options[parameter], x.ndim), strict=True)):
            frequencies = numpy.arange(length) / n if i == halved else numpy.fft.fftfreq(length)
            x = x * lying_along(gain(frequencies * number(value)), i, x.ndim)
        return x


_register_spectral(ndimage.fourier_gaussian, "sigma", lambda u: numpy.exp(-2 * math.pi**2 * u * u))
_register_spectral(ndimage.fourier_uniform, "size", numpy.sinc)
_register_spectral(ndimage.fourier_shift, "shift", lambda u: numpy.exp(-2j * math.pi * u))


@image_function(ndimage.fourier_ellipsoid)
def _fourier_ellipsoid(x: AnyArray, size: Each[float], n: int, axis: int) -> AnyArray:
    return x * ndimage.fourier_ellipsoid(numpy.ones(x.shape), option(size, "size"), n, axis)
