"""`ndimage`'s spline interpolation, in the image and in the coordinates.

SciPy's prefilter gives the spline's coefficients. Each result is then a weighted sum of a few of them, called taps.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from scipy import ndimage, special

from minipy.array.types import AnyArray, ArrayLike, Function, Operand
from minipy.autodiff.kinds import ALONG_AXIS, LINEAR
from minipy.autodiff.primitive import Primitive
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.passing import pass_through
from minipy.scipy._arrays import beside, detached, lying_along, moved, number, whole_part
from minipy.scipy._filters.correlation import MODES, padded
from minipy.scipy._filters.images import Each, each, image_function

_MARGIN = 12  # what SciPy adds around an image in the modes for which its prefilter has no exact boundary
_SHORT = 32  # up to this length, the prefilter's reflecting boundary is inexact by more than rounding
_REFLECTING = ("reflect", "grid-mirror", "nearest")


def _prefilter_rule(g: AnyArray, *, order: int, axis: int, mode: str) -> AnyArray:
    n, real = g.shape[axis], numpy.finfo(g.dtype).dtype
    if mode in _REFLECTING and n <= _SHORT:
        matrix = ndimage.spline_filter1d(numpy.eye(n), order, 0, real, mode)
        return moved(moved(g, axis, -1) @ matrix, -1, axis)
    if mode in (*_REFLECTING, "grid-wrap"):
        return _PREFILTER(g, order=order, axis=axis, mode=mode)
    # A mirror repeats every sample but the two at the ends. Weighted by that, the matrix is symmetric.
    counts = numpy.full(n, 2, real)
    counts[[0, -1]] = 1
    weights = lying_along(counts, axis, g.ndim)
    return _PREFILTER(g / weights, order=order, axis=axis, mode=mode) * weights


_PREFILTER = Primitive(
    "ndimage.spline_filter1d",
    ALONG_AXIS | LINEAR,
    lambda x, *, order, axis, mode: beside(x, ndimage, "spline_filter1d")(x, order, axis, x.dtype, mode),
    _prefilter_rule,
)


@image_function(ndimage.spline_filter1d)
def _spline_filter1d(x: AnyArray, order: int, axis: int, mode: str) -> AnyArray:
    return _PREFILTER.apply(x, order=order, axis=convert.axis_index(axis, x.ndim), mode=mode)


@image_function(ndimage.spline_filter, verify=True)
def _spline_filter(x: AnyArray, order: int, mode: str) -> AnyArray:
    for axis in range(x.ndim):
        x = _spline_filter1d(x, order, axis, mode)
    return x


class _Taps(NamedTuple):
    """Along one axis, the coefficients that each point reads, and their weights. Their first axis counts the taps."""

    positions: AnyArray
    weights: AnyArray


class _Spline:
    """The spline through an image along its first `rank` axes."""

    def __init__(self, x: AnyArray, rank: int, order: int, mode: str, cval: Operand, prefilter: bool) -> None:
        self.order, self.mode, self.cval, self.margin = order, mode, convert.operand(cval), 0
        x = convert.array(x, numpy.promote_types(x.dtype, float))

        def widths(width: int) -> list[tuple[int, int]]:
            return [(width, width)] * rank + [(0, 0)] * (x.ndim - rank)

        if prefilter and order > 1:
            if mode in ("nearest", "grid-constant"):
                x, self.margin = padded(x, widths(_MARGIN), mode, cval), _MARGIN
            for axis in range(rank):
                x = _spline_filter1d(x, order, axis, mode)
        self.lengths = x.shape[:rank]
        self.coefficients = padded(x, widths(1), mode, cval) if mode == "grid-constant" else x

    def _taps(self, axis: int, coordinates: AnyArray) -> _Taps:
        n, order, at = self.lengths[axis], self.order, coordinates + self.margin
        if self.mode == "wrap":  # its period is n - 1, and its taps are mirrored
            turns = numpy.trunc(detached(at) / max(n - 1, 1))
            at = at - (n - 1) * numpy.where(at < 0, turns - 1, numpy.where(at > n - 1, turns, 0))
        if order % 2 == 0:
            at = at + 0.5
        cell = numpy.floor(detached(at))
        if order == 1 and self.mode in ("constant", "wrap"):
            cell = numpy.minimum(cell, n - 2)  # the last sample takes its slope from inside
        t, weights = at - cell, [1.0]
        for k in range(1, order + 1):  # the recurrence of Cox and de Boor, for knots at the integers
            pairs = enumerate(zip([0.0, *weights], [*weights, 0.0], strict=True))
            weights = [((t + (k - j)) * left + ((j + 1) - t) * right) / k for j, (left, right) in pairs]
        first = numpy.where(abs(cell) < 2.0**62, cell, 0).astype(numpy.intp) - order // 2
        positions = first + lying_along(numpy.arange(order + 1), 0, first.ndim + 1)
        return _Taps(self._folded(positions, n), numpy.stack(weights))

    def _folded(self, positions: AnyArray, n: int) -> AnyArray:
        if self.mode == "grid-constant":
            return numpy.clip(positions + 1, 0, n + 1)
        if self.mode == "nearest":
            return numpy.clip(positions, 0, n - 1)
        if self.mode == "grid-wrap":
            return positions % n
        if self.mode in _REFLECTING:
            positions = positions % (2 * n)
            return numpy.minimum(positions, 2 * n - 1 - positions)
        positions = positions % max(2 * n - 2, 1)
        return numpy.minimum(positions, 2 * n - 2 - positions)

    def _bounded(self, values: AnyArray, coordinates: Sequence[AnyArray]) -> AnyArray:
        if self.mode != "constant":
            return values
        inside: Any = True
        for at, n in zip(coordinates, self.lengths, strict=True):
            inside = inside & (at >= 0) & (at <= n - 1)
        return numpy.where(inside[(..., *[None] * (values.ndim - inside.ndim))], values, self.cval)

    def at_points(self, coordinates: Sequence[AnyArray]) -> AnyArray:
        """Return the values at points, given an array of their coordinates for each axis."""
        rank, rest = len(self.lengths), self.coefficients.shape[len(self.lengths) :]
        taps = [self._taps(axis, at) for axis, at in enumerate(coordinates)]
        flat: Any = 0
        for axis, (positions, _) in enumerate(taps):
            flat = flat * self.coefficients.shape[axis] + positions[(slice(None), *[None] * (rank - axis - 1))]
        values = self.coefficients.reshape(-1, *rest)[flat]
        for axis, (_, weights) in enumerate(taps):
            values = (values * weights[(slice(None), *[None] * (rank - axis - 1), ..., *[None] * len(rest))]).sum(0)
        return self._bounded(values, coordinates)

    def on_grid(self, lines: Sequence[AnyArray]) -> AnyArray:
        """Return the values on a grid, given its coordinates along each axis."""
        values = self.coefficients
        for axis, line in enumerate(lines):
            positions, weights = self._taps(axis, line)
            values = (values[along(axis, positions)] * weights[(..., *[None] * (values.ndim - axis - 1))]).sum(axis)
        return self._bounded(values, [lying_along(line, axis, len(lines)) for axis, line in enumerate(lines)])


def _interpolator(original: Function) -> Function:
    """Register a function that gets the image and `spline(image, rank)`, and then SciPy's geometric arguments."""

    def register(implementation: Function) -> Function:
        @image_function(original, verify=True)
        def run(x: AnyArray, order: int, mode: str, cval: Operand, prefilter: bool, **geometry: ArrayLike) -> AnyArray:
            if order not in range(6) or mode not in MODES:
                raise RuntimeError(f"There is no spline of order {order} with the mode {mode!r}.")
            if order:
                return implementation(x, lambda x, rank: _Spline(x, rank, order, mode, cval, prefilter), **geometry)
            # SciPy resamples the pixels' own positions, so that it also decides the ties between neighbours.
            options = {name: detached(value) for name, value in geometry.items()} | {"order": 0, "mode": mode}
            source = pass_through(original, (numpy.arange(x.size).reshape(x.shape),), options | {"cval": -1})
            return numpy.where(source < 0, convert.operand(cval), x.ravel()[source])

        return implementation

    return register


@_interpolator(ndimage.map_coordinates)
def _map_coordinates(x: AnyArray, spline: Function, coordinates: ArrayLike) -> AnyArray:
    return spline(x, x.ndim).at_points(list(convert.array(coordinates, float)))


@_interpolator(ndimage.shift)
def _shift(x: AnyArray, spline: Function, shift: Each[float]) -> AnyArray:
    pairs = zip(x.shape, each(shift, x.ndim), strict=True)
    return spline(x, x.ndim).on_grid([numpy.arange(float(n)) - number(distance) for n, distance in pairs])


@_interpolator(ndimage.zoom)
def _zoom(x: AnyArray, spline: Function, zoom: Each[float], grid_mode: bool) -> AnyArray:
    factors, lines = [number(factor) for factor in each(zoom, x.ndim)], []
    for n, factor in zip(x.shape, factors, strict=True):
        steps = numpy.arange(float(m := whole_part(numpy.rint(n * factor))))
        lines.append((steps + 0.5) * (n / max(m, 1)) - 0.5 if grid_mode else steps * ((n - 1) / max(m - 1, 1)))
    return spline(x, x.ndim).on_grid(lines)


def _affine_grid(matrix: AnyArray, offset: Sequence[Operand], shape: Sequence[int]) -> list[Any]:
    # The terms are added in SciPy's order, because rounding decides whether a point on the border is inside.
    steps = [lying_along(numpy.arange(float(n)), axis, len(shape)) for axis, n in enumerate(shape)]
    return [sum(map(numpy.multiply, steps, row), start) for row, start in zip(matrix, offset, strict=True)]


@_interpolator(ndimage.affine_transform)
def _affine_transform(
    x: AnyArray, spline: Function, matrix: ArrayLike, offset: Each[float], output_shape: Sequence[int] | None
) -> AnyArray:
    linear, rank = convert.array(matrix, float), x.ndim
    shape = x.shape if output_shape is None else tuple(convert.plain(output_shape))
    if linear.ndim == 2 and linear.shape[1] == rank + 1:
        linear, offset = linear[:rank, :rank], linear[:rank, rank]
    starts = [number(start) for start in each(offset, rank)]
    if linear.ndim == 2:
        return spline(x, rank).at_points(_affine_grid(linear, starts, shape))
    triples = zip(shape, starts, linear, strict=True)
    return spline(x, rank).on_grid([(numpy.arange(float(n)) + start / step) * step for n, start, step in triples])


@_interpolator(ndimage.rotate)
def _rotate(x: AnyArray, spline: Function, angle: ArrayLike, axes: Sequence[int], reshape: bool) -> AnyArray:
    plane = sorted(int(axis) % x.ndim for axis in axes)
    x, degrees = moved(x, plane, (0, 1)), convert.stored(angle, float)
    # SciPy's functions are exact at right angles. The turn from there is zero, and carries the derivatives.
    fixed = detached(degrees)
    turn = (degrees - fixed) * (math.pi / 180)
    c, s = special.cosdg(fixed), special.sindg(fixed)
    c, s = c * numpy.cos(turn) - s * numpy.sin(turn), s * numpy.cos(turn) + c * numpy.sin(turn)
    matrix, before = convert.array([[c, s], [-s, c]]), numpy.array(x.shape[:2], float)
    after = [whole_part(n + 0.5) for n in abs(matrix) @ before] if reshape else list(x.shape[:2])
    offset = (before - 1) / 2 - matrix @ ((numpy.array(after) - 1) / 2)
    return moved(spline(x, 2).at_points(_affine_grid(matrix, list(offset), after)), (0, 1), plane)
