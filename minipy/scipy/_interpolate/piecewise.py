"""`PPoly`, and the cubic interpolants that are built on it."""

import math
from typing import Any, Literal, Self

import numpy
from numpy import concatenate, where
from scipy import interpolate

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.scipy._interpolate import basis, slopes
from minipy.scipy._interpolate.objects import Interpolant, double, insist_on_samples, per_row, placed, rows, version_of

Extrapolate = bool | Literal["periodic"] | None


def wrapped(q: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    """Return the points that are whole periods away from `q`, between `low` and `high`."""
    return low + (q - low) % (high - low)


def _horner(c: AnyArray, offset: AnyArray) -> AnyArray:
    total = c[0]
    for k in range(1, len(c)):
        total = total * per_row(offset, total.ndim) + c[k]
    return total


def _differentiated(c: AnyArray, order: int) -> AnyArray:
    if order >= len(c):
        return numpy.zeros_like(c[:1])
    factors = numpy.array([math.perm(power, order) for power in range(len(c) - 1, order - 1, -1)], float)
    return c[: len(factors)] * per_row(factors, c.ndim)


def _integrated(c: AnyArray, x: AnyArray) -> AnyArray:
    c, widths = c / per_row(numpy.arange(len(c), 0.0, -1), c.ndim), x[1:] - x[:-1]
    areas = _horner(c, widths) * per_row(widths, c.ndim - 1)
    return concatenate([c, concatenate([numpy.zeros_like(areas[:1]), areas[:-1].cumsum(0)])[None]])


def _evaluate(c: AnyArray, x: AnyArray, q: AnyArray, extrapolate: Extrapolate) -> AnyArray:
    if extrapolate == "periodic":
        q = wrapped(q, x[0], x[-1])
    direction = where(x[-1] >= x[0], 1.0, -1.0)
    breaks, points = direction * x, direction * q
    piece = numpy.searchsorted(breaks[1:-1], points, "right")
    values = _horner(c[:, piece], q - x[piece])
    defined = q == q if extrapolate else (points >= breaks[0]) & (points <= breaks[-1])
    return where(per_row(defined, values.ndim), values, math.nan)


@version_of(interpolate.PPoly)
class PPoly(Interpolant, interpolate.PPoly):
    """Polynomials in the distance from each break."""

    def __init__(self, c: ArrayLike, x: ArrayLike, extrapolate: Extrapolate = None, axis: int = 0) -> None:
        like = self._checked(c, x, extrapolate, axis)
        moved = numpy.moveaxis(convert.array(double(c)), (like.axis, like.axis + 1), (0, 1))
        self._hold(c=moved, x=double(x), extrapolate=like.extrapolate, axis=like.axis)

    @classmethod
    def construct_fast(cls, c: ArrayLike, x: ArrayLike, extrapolate: Extrapolate = None, axis: int = 0) -> Self:
        """Return the polynomials of arguments that need no check."""
        return cls._made(c=double(c), x=double(x), extrapolate=extrapolate is None or extrapolate, axis=axis)

    @classmethod
    def from_spline(
        cls, tck: tuple[ArrayLike, ArrayLike, int] | interpolate.BSpline, extrapolate: Extrapolate = None
    ) -> Self:
        """Return the pieces of a sum of B-splines. Those between repeated knots are empty."""
        if isinstance(tck, interpolate.BSpline):
            tck, extrapolate = tck.tck, tck.extrapolate if extrapolate is None else extrapolate
        t, c, k = double(tck[0]), double(tck[1]), int(tck[2])
        if c.ndim > 1:
            raise Unsupported("the spline's values are arrays")
        taylor = [basis.combine(c, basis.terms(t, k, t[:-1], nu)) / math.factorial(nu) for nu in range(k, -1, -1)]
        return cls.construct_fast(numpy.stack(taylor), t, extrapolate)

    def _restore(self, **fields: Any) -> None:
        interpolate.PPoly.__init__(self, fields["c"], fields["x"], fields["extrapolate"])
        self.axis = fields["axis"]

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Extrapolate = None) -> AnyArray:
        if nu < 0:
            raise ValueError(f"The order of a derivative cannot be negative, and nu is {nu}.")
        q, c = double(x), _differentiated(double(self.c), int(nu)) if nu else double(self.c)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return placed(_evaluate(c, double(self.x), q.ravel(), extrapolate), q.shape, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """Return the derivative of order `nu`."""
        if nu < 0:
            return self.antiderivative(-nu)
        c = _differentiated(double(self.c), nu)
        return self._made(c=c, x=self.x, extrapolate=self.extrapolate, axis=self.axis)

    def antiderivative(self, nu: int = 1) -> Self:
        """Return the antiderivative of order `nu`."""
        if nu <= 0:
            return self.derivative(-nu)
        c, x = double(self.c), double(self.x)
        for _ in range(nu):
            c = _integrated(c, x)
        return self._made(c=c, x=x, extrapolate=self.extrapolate != "periodic" and self.extrapolate, axis=self.axis)

    def integrate(self, a: ArrayLike, b: ArrayLike, extrapolate: Extrapolate = None) -> AnyArray:
        """Return the integral from `a` to `b`."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, limits = double(self.x), double([a, b]).reshape(2)
        c = _integrated(double(self.c), x)
        ends = _evaluate(c, x, limits, extrapolate)
        if extrapolate == "periodic":
            ends = ends + per_row((limits - x[0]) // (x[-1] - x[0]), ends.ndim) * _evaluate(c, x, x[-1:], True)
        return convert.array(ends[1] - ends[0])


@version_of(interpolate.CubicHermiteSpline)
class CubicHermiteSpline(PPoly, interpolate.CubicHermiteSpline):
    """Cubics with given values and slopes at the breaks."""

    def __init__(
        self, x: ArrayLike, y: ArrayLike, dydx: ArrayLike, axis: int = 0, extrapolate: Extrapolate = None
    ) -> None:
        like = self._checked(x, y, dydx, axis, extrapolate)
        self._join(like, x, y, lambda widths, secants: rows(dydx, like.axis))

    def _join(self, like: interpolate.PPoly, x: ArrayLike, y: ArrayLike, choose: slopes.Choice) -> None:
        breaks, values = double(x).copy(), rows(y, like.axis)
        if not values.size:
            raise Unsupported("there are no values")
        widths = per_row(breaks[1:] - breaks[:-1], values.ndim)
        secants = (values[1:] - values[:-1]) / widths
        tangents = choose(widths, secants)
        insist_on_samples(breaks, values, tangents)
        left, right = tangents[:-1] - secants, tangents[1:] - secants
        c = numpy.stack([(left + right) / widths**2, -(2 * left + right) / widths, tangents[:-1], values[:-1]])
        self._hold(c=c, x=breaks, extrapolate=like.extrapolate, axis=like.axis)


@version_of(interpolate.CubicSpline)
class CubicSpline(CubicHermiteSpline, interpolate.CubicSpline):
    """Cubics with a continuous second derivative."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        axis: int = 0,
        bc_type: str | tuple[slopes.End, slopes.End] = "not-a-knot",
        extrapolate: Extrapolate = None,
    ) -> None:
        like = self._checked(x, y, axis, bc_type, extrapolate)
        first, last = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
        if first == "periodic":
            slopes.insist_on_period(rows(y, like.axis))
            self._join(like, x, y, slopes.periodic)
        else:
            self._join(like, x, y, lambda widths, secants: slopes.smooth(widths, secants, first, last))


@version_of(interpolate.PchipInterpolator)
class PchipInterpolator(CubicHermiteSpline, interpolate.PchipInterpolator):
    """Cubics that keep monotonic data monotonic."""

    def __init__(self, x: ArrayLike, y: ArrayLike, axis: int = 0, extrapolate: Extrapolate = None) -> None:
        self._join(self._checked(x, y, axis, extrapolate), x, y, slopes.monotonic)


@version_of(interpolate.Akima1DInterpolator)
class Akima1DInterpolator(CubicHermiteSpline, interpolate.Akima1DInterpolator):
    """Cubics whose slopes follow the straighter side."""

    def __init__(self, x: ArrayLike, y: ArrayLike, axis: int = 0, **options: str | bool | None) -> None:
        like, modified = self._checked(x, y, axis, **options), options.get("method") == "makima"
        self._join(like, x, y, lambda widths, secants: slopes.akima(secants, modified))


def pchip_interpolate(
    xi: ArrayLike, yi: ArrayLike, x: ArrayLike, der: int | list[int] = 0, axis: int = 0
) -> AnyArray | list[AnyArray]:
    """Evaluate a `PchipInterpolator`, or some of its derivatives."""
    curve = PchipInterpolator(xi, yi, axis)
    return [curve.derivative(nu)(x) for nu in der] if numpy.iterable(der) else curve.derivative(der)(x)  # type: ignore[arg-type]
