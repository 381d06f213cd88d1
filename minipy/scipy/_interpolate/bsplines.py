"""`BSpline`, and the functions that make one from data."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy
from numpy import concatenate, where
from scipy import interpolate

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse
from minipy.scipy._interpolate import basis
from minipy.scipy._interpolate.objects import (
    Interpolant,
    double,
    insist,
    insist_on_samples,
    per_row,
    placed,
    rows,
    version_of,
)
from minipy.scipy._interpolate.piecewise import Extrapolate, wrapped
from minipy.scipy._interpolate.slopes import insist_on_period

_NAMED_ENDS = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": []}


def padded(t: AnyArray, c: AnyArray) -> AnyArray:
    """Return coefficients as FITPACK keeps them, with one for each knot."""
    return concatenate([c, numpy.zeros((len(t) - len(c), *c.shape[1:]))])


@version_of(interpolate.BSpline)
class BSpline(Interpolant, interpolate.BSpline):
    """A sum of B-splines."""

    def __init__(self, t: ArrayLike, c: ArrayLike, k: int, extrapolate: Extrapolate = True, axis: int = 0) -> None:
        like, knots = self._checked(t, c, k, extrapolate, axis), double(t)
        insist((knots[1:] >= knots[:-1]).all())
        moved = rows(c, like.axis)
        self._hold(t=knots, c=moved, k=like.k, extrapolate=like.extrapolate, axis=like.axis)

    @classmethod
    def construct_fast(cls, t: ArrayLike, c: ArrayLike, k: int, extrapolate: Extrapolate = True, axis: int = 0) -> Self:
        """Return the spline of arguments that need no check."""
        return cls._made(t=double(t), c=double(c), k=int(k), extrapolate=extrapolate, axis=axis)

    def _restore(self, **fields: Any) -> None:
        interpolate.BSpline.__init__(self, fields["t"], fields["c"], fields["k"], fields["extrapolate"])
        self.axis = fields["axis"]

    def _at(self, q: AnyArray, nu: int, extrapolate: Extrapolate) -> AnyArray:
        t, k = double(self.t), self.k
        if extrapolate == "periodic":
            q = wrapped(q, t[k], t[-k - 1])
        values = basis.combine(double(self.c), basis.terms(t, k, q, nu))
        return values if extrapolate else where(per_row((q >= t[k]) & (q <= t[-k - 1]), values.ndim), values, math.nan)

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Extrapolate = None) -> AnyArray:
        if nu < 0:
            raise ValueError(f"The order of a derivative cannot be negative, and nu is {nu}.")
        q = double(x)
        values = self._at(q.ravel(), int(nu), self.extrapolate if extrapolate is None else extrapolate)
        return placed(values, q.shape, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """Return the derivative of order `nu`."""
        if nu < 0:
            return self.antiderivative(-nu)
        if nu > self.k:
            raise ValueError(f"A spline of degree {self.k} has no derivative of order {nu}.")
        t, c = double(self.t), double(self.c)
        for k in range(self.k, self.k - nu, -1):
            spans = t[k + 1 : -1] - t[1 : -k - 1]
            if not spans.all():
                raise ValueError(f"The spline has repeated inner knots, so it has no derivative of order {nu}.")
            t, c = t[1:-1], k * numpy.diff(c[: len(spans) + 1], axis=0) / per_row(spans, c.ndim)
        return self._made(t=t, c=padded(t, c), k=self.k - nu, extrapolate=self.extrapolate, axis=self.axis)

    def antiderivative(self, nu: int = 1) -> Self:
        """Return the antiderivative of order `nu`."""
        if nu < 0:
            return self.derivative(-nu)
        t, c = double(self.t), double(self.c)
        for k in range(self.k + 1, self.k + nu + 1):
            sums = (c[: len(t) - k] * per_row(t[k:] - t[:-k], c.ndim)).cumsum(0) / k
            t, c = concatenate([t[:1], t, t[-1:]]), concatenate([numpy.zeros_like(c[:1]), sums] + [sums[-1:]] * (k + 1))
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return self._made(t=t, c=c, k=self.k + nu, extrapolate=extrapolate, axis=self.axis)

    def integrate(self, a: ArrayLike, b: ArrayLike, extrapolate: Extrapolate = None) -> AnyArray:
        """Return the integral from `a` to `b`."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        area, limits = self._formulas["antiderivative"](self), double([a, b]).reshape(2)
        span = double(self.t)[[self.k, -self.k - 1]]
        ends = area._at(limits if extrapolate else held_within(limits, span[0], span[1]), 0, extrapolate or True)
        if extrapolate == "periodic":
            turns = (limits - span[0]) // (span[1] - span[0])
            ends = ends + per_row(turns, ends.ndim) * numpy.diff(area._at(span, 0, True), axis=0)
        return convert.array(ends[1] - ends[0])


if hasattr(interpolate, "NdBSpline"):

    @version_of(interpolate.NdBSpline)
    class NdBSpline(Interpolant, interpolate.NdBSpline):
        """A sum of products of B-splines, one for each variable."""

        def __init__(
            self, t: Sequence[ArrayLike], c: ArrayLike, k: int | Sequence[int], *, extrapolate: bool | None = None
        ) -> None:
            like = self._checked(t, c, k, extrapolate=extrapolate)
            self._hold(t=tuple(map(double, t)), c=double(c), k=tuple(map(int, like.k)), extrapolate=like.extrapolate)

        def __call__(self, xi: ArrayLike, *, nu: ArrayLike | None = None, extrapolate: bool | None = None) -> AnyArray:
            q, size = double(xi), len(self.t)
            orders = numpy.zeros(size, int) if nu is None else numpy.asarray(convert.plain(nu), int)
            if q.shape[-1:] != (size,) or orders.shape != (size,) or orders.min() < 0:
                raise ValueError(f"Each point needs {size} coordinates, and `nu` as many orders, none negative.")
            axes = list(zip(map(double, self.t), map(int, self.k), q.reshape(-1, size).T, orders.tolist(), strict=True))
            values = basis.combine(double(self.c), *(basis.terms(*axis) for axis in axes))
            if not (self.extrapolate if extrapolate is None else extrapolate):
                for t, k, points, _ in axes:
                    values = where(per_row((points >= t[k]) & (points <= t[-k - 1]), values.ndim), values, math.nan)
            return values.reshape(q.shape[:-1] + values.shape[1:])


def held_within(q: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    """Like `clip`, but a point at an end has the whole slope from inside."""
    return where(q < low, low, where(q > high, high, q))


def spline_of(t: ArrayLike, c: ArrayLike, k: int, extrapolate: Extrapolate = True, axis: int = 0) -> BSpline:
    """Return a spline of arguments that need no check."""
    return BSpline._made(t=double(t), c=double(c), k=int(k), extrapolate=extrapolate, axis=axis)


def make_interp_spline(
    x: ArrayLike,
    y: ArrayLike,
    k: int = 3,
    t: ArrayLike | None = None,
    bc_type: str | tuple[str | basis.Conditions | None, ...] | None = None,
    axis: int = 0,
    check_finite: bool = True,
) -> BSpline:
    """Return the spline through some points."""
    like = rehearse(interpolate.make_interp_spline, (x, y, k, t, bc_type, axis, check_finite), {})
    points, values = double(x), rows(y, like.axis)
    if not values.size:
        raise Unsupported("there are no values")
    insist_on_samples(points, *[values][: bool(check_finite)])
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    if ends[0] == "periodic":
        insist_on_period(values)
    if k == 0 or (k == 1 and t is None):
        knots, c = basis.free_knots(points, k), values.copy()
    elif ends[0] == "periodic":
        knots, c = basis.periodic(k, points, values)
    else:
        first, last = (_NAMED_ENDS[end] if isinstance(end, str) else list(end or ()) for end in ends)
        usual = basis.clamped(points, points[1:-1], k) if first or last else basis.free_knots(points, k)
        knots = usual if t is None else double(t)
        c = basis.interpolating(knots, k, points, values, first, last)
    return spline_of(knots, c, k, like.extrapolate, like.axis)


def make_lsq_spline(
    x: ArrayLike,
    y: ArrayLike,
    t: ArrayLike,
    k: int = 3,
    w: ArrayLike | None = None,
    axis: int = 0,
    check_finite: bool = True,
    **options: str,
) -> BSpline:
    """Return the spline with given knots that is nearest to some points."""
    like = rehearse(interpolate.make_lsq_spline, (x, y, t, k, w, axis, check_finite), options)
    points, values = double(x), rows(y, like.axis)
    insist_on_samples(points, values)
    return spline_of(t, basis.least_squares(double(t), k, points, values, w), k, axis=like.axis)


def make_smoothing_spline(
    x: ArrayLike, y: ArrayLike, w: ArrayLike | None = None, lam: ArrayLike | None = None, **options: int
) -> BSpline:
    """Return the cubic spline that trades nearness to some points against curvature."""
    if lam is None:
        raise Unsupported("it searches for `lam`")
    like = rehearse(interpolate.make_smoothing_spline, (x, y, w, lam), options)
    points, values = double(x), rows(y, like.axis)
    insist_on_samples(points, values)
    t, natural = basis.clamped(points, points[1:-1], 3), _NAMED_ENDS["natural"]
    c = basis.interpolating(t, 3, points, basis.smoothed(points, values, w, double(lam)), natural, natural)
    return spline_of(t, c, 3, axis=like.axis)
