"""Looking values up in tables: `interp1d` along one axis, and `RegularGridInterpolator` along several."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy
from numpy import searchsorted, where
from scipy import interpolate

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.autodiff.primitive import copy_of
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through, rehearse
from minipy.scipy._interpolate import basis, slopes
from minipy.scipy._interpolate.bsplines import spline_of
from minipy.scipy._interpolate.fitpack import RectBivariateSpline
from minipy.scipy._interpolate.objects import (
    Interpolant,
    double,
    fails,
    insist,
    insist_on_samples,
    per_row,
    placed,
    rows,
    version_of,
)

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}

Fill = ArrayLike | tuple[ArrayLike, ArrayLike] | str


def _cell(x: AnyArray, q: AnyArray, side: str = "right") -> tuple[AnyArray, AnyArray]:
    """Return the interval of `x` that serves each of `q`, and how far along it that point lies."""
    low = searchsorted(x[1:-1], q, side)  # type: ignore[call-overload]
    return low, (q - x[low]) / (x[low + 1] - x[low])


@version_of(interpolate.interp1d)
class interp1d(Interpolant, interpolate.interp1d):
    """A function of one variable. SciPy keeps its kind in `_kind` and `_call`, and a spline in `_spline`."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        kind: str | int = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Fill = math.nan,
        assume_sorted: bool = False,
    ) -> None:
        like = self._checked(x, y, kind, axis, copy, bounds_error, fill_value, assume_sorted)
        points, values, spline = convert.array(x), convert.array(convert.inexact(y)), None
        order = numpy.arange(len(points)) if assume_sorted else numpy.argsort(points, kind="stable")
        points, values = points[order], numpy.take(values, order, like.axis)
        if like._kind == "spline":
            k, sites, c = like._spline.k, double(points), rows(values, like.axis)
            insist_on_samples(sites)
            t = basis.free_knots(sites, k)
            spline = spline_of(t, basis.interpolating(t, k, sites, c) if k > 1 else c, k)
        if isinstance(fill_value, str):
            fill_value = like.fill_value  # for steps, SciPy has made it NaN at one end and a value at the other
            if isinstance(fill_value, tuple):
                first, last = (numpy.take(values, end, like.axis) for end in (0, -1))
                fill_value = (math.nan, last) if kind == "previous" else (first, math.nan)
        options = {"axis": like.axis, "bounds_error": like.bounds_error, "fill_value": fill_value}
        self._hold(x=points, y=values, _kind=like._kind, _spline=spline, _call=like._call, **options)

    def _restore(self, **fields: Any) -> None:
        kind, spline, _ = map(fields.pop, ("_kind", "_spline", "_call"))
        super()._restore(kind=spline.k if spline else kind, **fields)

    def _inside(self, x: AnyArray, q: AnyArray) -> AnyArray:
        kind, y = self._kind, numpy.moveaxis(convert.array(self.y), self.axis, 0)
        if kind == "spline":
            return spline_of(*self._spline.tck)(q).reshape(len(q), *y.shape[1:])
        if kind == "linear":
            if self._call.__name__ == "_call_linear_np":
                return numpy.interp(q, x, y)
            low, share = _cell(x, q, "left")
            return y[low] + per_row(share, y.ndim) * (y[low + 1] - y[low])
        if kind.startswith("nearest"):
            return y[searchsorted(x[1:] / 2 + x[:-1] / 2, q, "left" if kind == "nearest" else "right")]
        return y[searchsorted(x[1:], q, "right") if kind == "previous" else searchsorted(x[:-1], q)]

    def __call__(self, x: ArrayLike) -> AnyArray:
        points, shape = convert.array(self.x), convert.array(x).shape
        q = convert.array(convert.inexact(x)).ravel()
        values = self._inside(points, q)
        if not isinstance(self.fill_value, str):
            below, above = q < points[0], q > points[-1]
            if self.bounds_error and fails((below | above).any()):
                rehearse(lambda x, q: interpolate.interp1d(x, x)(q), (points, q), {})
            if not self.bounds_error:
                fill = self.fill_value
                fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
                for outside, value in zip((below, above), fills, strict=True):
                    value = convert.array(math.nan if value is None else value, values.dtype)
                    values = where(per_row(outside, values.ndim), value, values)
        return placed(values, shape, self.axis)


def _tensor_spline(grid: Sequence[AnyArray], values: AnyArray, k: int) -> AnyArray:
    for axis, x in enumerate(grid):
        c = basis.interpolating(basis.free_knots(x, k), k, x, rows(values, axis))
        values = placed(c, x.shape, axis)
    return values


def _iterated(grid: Sequence[numpy.ndarray], values: numpy.ndarray, **options: object) -> numpy.ndarray:
    return interpolate.RegularGridInterpolator(grid, values, **options)._spline.c


def _coefficients(grid: Sequence[AnyArray], values: AnyArray, method: str, **options: object) -> AnyArray:
    """Return SciPy's coefficients, which an iteration finds to a few digits, with the exact ones' derivatives."""
    exact = _tensor_spline(grid, double(values), _DEGREES[method])
    *constant_grid, constant_values, constant = (copy_of(convert.array(x), detach=True) for x in (*grid, values, exact))
    return pass_through(_iterated, (constant_grid, constant_values), {"method": method, **options}) + (exact - constant)


def _monotonic(grid: Sequence[AnyArray], values: AnyArray, columns: Sequence[AnyArray]) -> AnyArray:
    """Interpolate by PCHIP along each axis, from the last. `table` has a first axis for the query points."""
    table, points = values[None], numpy.arange(len(columns[0]))
    for axis in reversed(range(len(grid))):
        x, y = grid[axis], numpy.moveaxis(table, axis + 1, 0)
        h = per_row(x[1:] - x[:-1], y.ndim)
        secants = (y[1:] - y[:-1]) / h
        tangents, (low, share) = slopes.monotonic(h, secants), _cell(x, columns[axis])
        here, u = (low, points % y.shape[1]), per_row(share, y.ndim - 1)
        bend = (1 - u) * (tangents[:-1] - secants)[here] - u * (tangents[1:] - secants)[here]
        table = y[here] + u * h[low, 0] * (secants[here] + (1 - u) * bend)
    return table


def _query_points(xi: ArrayLike, ndim: int) -> AnyArray:
    if isinstance(xi, tuple) and len(xi) > 1:
        return numpy.stack(numpy.broadcast_arrays(*map(double, xi)), -1)
    q = double(xi[0] if isinstance(xi, tuple) else xi)
    return q.reshape(-1, ndim) if q.ndim == 1 else q


@version_of(interpolate.RegularGridInterpolator)
class RegularGridInterpolator(Interpolant, interpolate.RegularGridInterpolator):
    """A function on a grid. SciPy keeps the coefficients of a spline in `_spline`."""

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: ArrayLike | None = math.nan,
        **options: Function | dict[str, object] | None,
    ) -> None:
        self._checked(points, values, method, bounds_error, fill_value, **options)
        grid, table = list(map(double, points)), convert.array(convert.inexact(values))
        for axis, x in enumerate(grid):
            if x[0] > x[-1]:
                grid[axis], table = x[::-1], numpy.flip(table, axis)
            insist((grid[axis][1:] > grid[axis][:-1]).all())
        c = _coefficients(grid, table, method, **options) if method in _DEGREES else None
        given = {"method": method, "bounds_error": bounds_error, "fill_value": fill_value}
        self._hold(grid=tuple(grid), values=table, _c=c, **given)

    def _restore(self, **fields: Any) -> None:
        del fields["_c"]
        super()._restore(points=fields.pop("grid"), **fields)

    def _inside(self, grid: list[AnyArray], columns: list[AnyArray], method: str, nu: ArrayLike | None) -> AnyArray:
        values = convert.array(self.values)
        if method == "pchip":
            return _monotonic(grid, double(values), columns).astype(values.dtype)
        if method in ("linear", "nearest"):
            # Along an axis with one point, that point is both ends of the only cell.
            cells = [_cell(x if len(x) > 1 else double([-1, 1]), q) for x, q in zip(grid, columns, strict=True)]
            axes = [
                ((low[:, None] + numpy.arange(2)) % len(x), numpy.stack([1 - share, share], 1))
                for x, (low, share) in zip(grid, cells, strict=True)
            ]
            if method == "linear":
                return basis.combine(values, *axes)
            return values[tuple(where(weights[:, 1] <= 0.5, ends[:, 0], ends[:, 1]) for ends, weights in axes)]
        k = _DEGREES[method.removesuffix("_legacy")]
        if method not in _DEGREES:
            c = _tensor_spline(grid, double(values), k)
        elif method != self.method:
            c = _coefficients(grid, values, method)
        else:
            c = self._c if "_fields" in vars(self) else double(self._spline.c)
        orders = [0] * len(grid) if nu is None else numpy.asarray(convert.plain(nu)).tolist()
        parts = zip(grid, columns, orders, strict=True)
        return basis.combine(c, *(basis.terms(basis.free_knots(x, k), k, q, order) for x, q, order in parts))

    def __call__(self, xi: ArrayLike, method: str | None = None, *, nu: ArrayLike | None = None) -> AnyArray:
        grid, method = list(map(double, self.grid)), method or self.method
        q = _query_points(xi, len(grid))
        columns = list(q.reshape(-1, q.shape[-1] if q.ndim else 1).T)
        within = functools.reduce(
            numpy.logical_and, ((p >= x[0]) & (p <= x[-1]) for x, p in zip(grid, columns, strict=False))
        )
        unusual = method != self.method or (nu is not None and (method not in _DEGREES or numpy.min(nu) < 0))
        if unusual or q.shape[-1:] != (len(grid),) or (self.bounds_error and fails(~within.all())):
            options = (grid, self.values, "linear", self.bounds_error)
            rehearse(lambda o, *a, **k: self._original(*o)(*a, **k), (options, xi, method), {"nu": nu})
        values = self._inside(grid, columns, method, nu)
        if not self.bounds_error:
            if self.fill_value is not None:
                values = where(per_row(within, values.ndim), values, convert.array(self.fill_value, values.dtype))
            values = where(per_row(numpy.isnan(q).any(-1).reshape(-1), values.ndim), math.nan, values)
        return values.reshape(q.shape[:-1] + values.shape[1:])


def interpn(
    points: Sequence[ArrayLike],
    values: ArrayLike,
    xi: ArrayLike,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: ArrayLike | None = math.nan,
) -> AnyArray:
    """Interpolate on a grid, once."""
    if method != "splinef2d":
        return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
    rehearse(interpolate.interpn, (points, values, xi, method, bounds_error, fill_value), {})
    q, (x, y) = _query_points(xi, 2), map(double, points)
    within = (q[..., 0] >= x[0]) & (q[..., 0] <= x[-1]) & (q[..., 1] >= y[0]) & (q[..., 1] <= y[-1])
    if bounds_error:
        insist(within.all())
    found = RectBivariateSpline(x, y, values).ev(q[..., 0], q[..., 1])
    return found if bounds_error else where(within, found, double(fill_value))
