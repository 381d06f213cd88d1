"""Sums of B-splines, and the coefficients that fit data. Knots are as differentiable as the rest."""

from collections.abc import Sequence

import numpy
from numpy import concatenate

from minipy.array.types import AnyArray, ArrayLike
from minipy.scipy._interpolate.objects import double, per_row
from minipy.scipy._interpolate.slopes import solve_band

Terms = tuple[AnyArray, AnyArray]
"""For each point, a row of positions in a table, and a row of their weights."""
Conditions = Sequence[tuple[int, ArrayLike]]
"""The orders and the values of the derivatives that are given at one end."""


def terms(t: AnyArray, k: int, q: AnyArray, nu: int = 0) -> Terms:
    """Return the `k + 1` B-splines that do not vanish at each of `q`, or their derivatives, by de Boor's recurrence."""
    first = numpy.searchsorted(t[k + 1 : len(t) - k - 1], q, "right")[:, None]
    window, points = t[first + numpy.arange(1, 2 * k + 1)], q[:, None]
    weights, zero = numpy.where(points == points, float(nu <= k), numpy.nan), numpy.zeros((len(q), 1))
    for degree in range(1, k + 1):
        low, high = window[:, k - degree : k], window[:, k : k + degree]
        scaled = weights / numpy.where(high == low, numpy.inf, high - low)
        falling, rising = (high - points, points - low) if degree <= k - nu else (-degree, degree)
        weights = concatenate([scaled * falling, zero], 1) + concatenate([zero, scaled * rising], 1)
    return first + numpy.arange(k + 1), weights


def combine(table: AnyArray, *axes: Terms) -> AnyArray:
    """Return each point's weighted sum over the leading axes of `table`, one for each of `axes`."""

    def along(x: AnyArray, axis: int) -> AnyArray:
        return x.reshape(len(x), *(x.shape[1] if other == axis else 1 for other in range(len(axes))))

    total = table[tuple(along(positions, axis) for axis, (positions, _) in enumerate(axes))]
    for _, weights in axes:
        total = (total * per_row(weights, total.ndim)).sum(1)
    return total


def clamped(x: AnyArray, inner: AnyArray, k: int) -> AnyArray:
    """Return knots with `k + 1` at each end of `x`."""
    return concatenate([x[:1]] * (k + 1) + [inner] + [x[-1:]] * (k + 1))


def free_knots(x: AnyArray, k: int) -> AnyArray:
    """Return knots that leave as many coefficients as points, so that the ends need no conditions."""
    if k == 0:
        return concatenate([x, x[-1:]])
    sites, skipped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return clamped(x, sites[skipped:-skipped], k)


def interpolating(
    t: AnyArray, k: int, x: AnyArray, y: AnyArray, first: Conditions = (), last: Conditions = ()
) -> AnyArray:
    """Return the coefficients of the spline through the rows of `y`."""

    def equations(point: AnyArray, conditions: Conditions) -> list[tuple[AnyArray, ...]]:
        return [(*terms(t, k, point, int(nu)), double(v) + numpy.zeros_like(y[:1])) for nu, v in conditions]

    parts = [*equations(x[:1], first), (*terms(t, k, x), y), *equations(x[-1:], last)]
    columns, weights, values = map(concatenate, zip(*parts, strict=True))
    band = numpy.zeros_like(weights, shape=(2 * k + 1, len(values)))
    band[k + numpy.arange(len(values))[:, None] - columns, columns] = weights
    return solve_band(k, band, values)


def _dense(positions: AnyArray, weights: AnyArray, size: int) -> AnyArray:
    matrix = numpy.zeros_like(weights, shape=(len(weights), size))
    numpy.add.at(matrix, (numpy.arange(len(weights))[:, None], positions), weights)
    return matrix


def periodic(k: int, x: AnyArray, y: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the knots and the coefficients of the periodic spline through the rows of `y`."""
    size = len(x) - 1
    sites = x[:-1] if k % 2 else concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
    turns, places = numpy.divmod(numpy.arange(-k, size + k + 1), size)
    t = sites[places] + turns * (x[-1] - x[0])
    positions, weights = terms(t, k, x[:-1])
    c = numpy.linalg.solve(_dense(positions % size, weights, size), y[:-1].reshape(size, -1))
    return t, c.reshape(y[:-1].shape)[numpy.arange(size + k) % size]


def least_squares(t: AnyArray, k: int, x: AnyArray, y: AnyArray, w: ArrayLike | None) -> AnyArray:
    """Return the coefficients of the spline nearest to the rows of `y`, with residuals weighted by `w`."""
    scale = 1.0 if w is None else double(w)[:, None]
    q, r = numpy.linalg.qr(_dense(*terms(t, k, x), len(t) - k - 1) * scale)
    return numpy.linalg.solve(r, q.T @ (y.reshape(len(y), -1) * scale)).reshape(-1, *y.shape[1:])


def smoothed(x: AnyArray, y: AnyArray, w: ArrayLike | None, penalty: AnyArray) -> AnyArray:
    """Return the values at `x` of the smoothing spline, from Reinsch's equations for its second derivatives."""
    h, slack = x[1:] - x[:-1], penalty / (numpy.ones(len(x)) if w is None else double(w))
    left, right = 1 / h[:-1], 1 / h[1:]
    centre = -left - right
    main = (h[:-1] + h[1:]) / 3 + left**2 * slack[:-2] + centre**2 * slack[1:-1] + right**2 * slack[2:]
    near = h[1:-1] / 6 + centre[:-1] * left[1:] * slack[1:-2] + right[:-1] * centre[1:] * slack[2:-1]
    far = right[:-2] * left[2:] * slack[2:-2]
    rows = [numpy.pad(far, (2, 0)), numpy.pad(near, (1, 0)), main, numpy.pad(near, (0, 1)), numpy.pad(far, (0, 2))]
    widths, zero = per_row(h, y.ndim), numpy.zeros_like(y[:1])
    bends = solve_band(2, numpy.stack(rows), numpy.diff(numpy.diff(y, axis=0) / widths, axis=0))
    thirds = numpy.diff(concatenate([zero, bends, zero]), axis=0) / widths
    return y - per_row(slack, y.ndim) * numpy.diff(concatenate([zero, thirds, zero]), axis=0)
