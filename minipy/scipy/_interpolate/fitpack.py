"""FITPACK's splines. Any has derivatives in its query points; one that interpolates has them in its data too."""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy import where
from scipy import interpolate

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse
from minipy.scipy._interpolate import basis
from minipy.scipy._interpolate.bsplines import BSpline, held_within, make_interp_spline, padded, spline_of
from minipy.scipy._interpolate.objects import Interpolant, double, fails, insist_on_samples, version_of

Tck = tuple[AnyArray, AnyArray, int]
"""Knots, coefficients and a degree."""
Box = Sequence[float | None]

_SMOOTHING = "smoothing chooses its knots by a search"


def _through(x: ArrayLike, y: ArrayLike, k: int, box: Box = (None, None)) -> Tck:
    if any(end is not None for end in box):
        raise Unsupported("its interval is not that of its data")
    points, values = double(x), double(y)
    insist_on_samples(points, values)
    t = basis.free_knots(points, k)
    return t, basis.interpolating(t, k, points, values), k


def _nearest(x: ArrayLike, y: ArrayLike, inner: ArrayLike, w: ArrayLike | None, k: int, box: Box) -> Tck:
    if any(end is not None for end in box):
        raise Unsupported("its interval is not that of its data")
    points, values = double(x), double(y)
    t = basis.clamped(points, double(inner), k)
    insist_on_samples(t[k:-k], values)
    return t, basis.least_squares(t, k, points, values, w), k


def splrep(
    x: ArrayLike,
    y: ArrayLike,
    w: ArrayLike | None = None,
    xb: float | None = None,
    xe: float | None = None,
    k: int = 3,
    task: int = 0,
    s: float | None = None,
    t: ArrayLike | None = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> Tck:
    """Return the spline through some points, or the nearest with given inner knots."""
    if full_output or per:
        raise Unsupported("with `full_output` or `per`")
    if t is None and (task or (w is not None if s is None else s != 0)):
        raise Unsupported(_SMOOTHING)
    rehearse(interpolate.splrep, (x, y, w, xb, xe, k, task, s, t), {})
    knots, c, _ = _through(x, y, k, (xb, xe)) if t is None else _nearest(x, y, t, w, k, (xb, xe))
    return knots, padded(knots, c), k


def make_splrep(x: ArrayLike, y: ArrayLike, *, k: int = 3, s: float = 0, **options: object) -> BSpline:
    """Return the spline through some points."""
    if s != 0 or any(option is not None for option in options.values()):
        raise Unsupported(_SMOOTHING if s else "with options other than `k`")
    return make_interp_spline(x, y, k)


def splev(x: ArrayLike, tck: Tck | interpolate.BSpline, der: int = 0, ext: int = 0) -> AnyArray | list[AnyArray]:
    """Evaluate a spline, or each coordinate of a curve."""
    if isinstance(tck, interpolate.BSpline):
        if ext != 0 or tck.c.ndim > 1:
            raise Unsupported("it takes no such BSpline")
        return spline_of(*tck.tck)(x, der)
    t, c, k = tck
    if numpy.ndim(c[0]):
        return [splev(x, (t, part, k), der, ext) for part in c]  # type: ignore[misc]
    q, spline = double(x), spline_of(t, c, k)
    low, high = spline.t[k], spline.t[-k - 1]
    outside = (q < low) | (q > high)
    if not 0 <= der <= k or ext not in range(4) or not q.size or (ext == 2 and fails(outside.any())):
        rehearse(interpolate.splev, (x, tck, der, ext), {})
    if ext == 3 and der:
        raise Unsupported("`ext=3` for a derivative")
    values = spline(held_within(q, low, high) if ext == 3 else q, der)
    return where(outside, 0.0, values) if ext == 1 else values


def splint(a: ArrayLike, b: ArrayLike, tck: Tck | interpolate.BSpline, full_output: int = 0) -> AnyArray:
    """Integrate a spline, which is zero outside its knots."""
    spline = spline_of(*(tck.tck if isinstance(tck, interpolate.BSpline) else tck))
    if full_output or spline.c.ndim > 1:
        raise Unsupported("with `full_output`, or for a curve")
    return convert.as_result(spline.integrate(a, b, False))


def splder(tck: Tck | interpolate.BSpline, n: int = 1) -> Tck | BSpline:
    """Return a spline's derivative, in the form in which the spline is given."""
    return tck.derivative(n) if isinstance(tck, interpolate.BSpline) else spline_of(*tck).derivative(n).tck


def splantider(tck: Tck | interpolate.BSpline, n: int = 1) -> Tck | BSpline:
    """Return a spline's antiderivative, in the form in which the spline is given."""
    return splder(tck, -n)


@version_of(interpolate.UnivariateSpline)
class UnivariateSpline(Interpolant, interpolate.UnivariateSpline):
    """A spline of one variable. SciPy keeps its knots, coefficients and degree in `_eval_args`."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        w: ArrayLike | None = None,
        bbox: Box = (None, None),
        k: int = 3,
        s: float | None = None,
        ext: int | str = 0,
        check_finite: bool = False,
    ) -> None:
        if s != 0:
            raise Unsupported(_SMOOTHING)
        self._fit(x=x, y=y, w=w, bbox=bbox, k=k, s=s, ext=ext, check_finite=check_finite)

    def _fit(self, **given: Any) -> None:
        like = self._checked(**given)
        given |= {name: double(given[name]).copy() for name in "xywt" if given.get(name) is not None}
        x, y, w, k, box = map(given.__getitem__, ("x", "y", "w", "k", "bbox"))
        tck = _nearest(x, y, given["t"], w, k, box) if "t" in given else _through(x, y, k, box)
        self._hold(_eval_args=tck, ext=like.ext, _arguments=given)

    def _restore(self, **fields: Any) -> None:
        if "_arguments" in fields:
            self._original.__init__(self, **fields["_arguments"])  # type: ignore[misc]
            self.ext = fields["ext"]
            return
        t, c, k = fields["_eval_args"]
        like = interpolate.UnivariateSpline._from_tck((t, padded(t, c), k), fields["ext"])
        self.__dict__.update(vars(like))

    def __call__(self, x: ArrayLike, nu: int = 0, ext: int | str | None = None) -> AnyArray | list[AnyArray]:
        if not double(x).size:
            return double([])
        modes = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
        return splev(x, self._eval_args, nu, self.ext if ext is None else modes.get(ext, ext))  # type: ignore[arg-type]

    def integral(self, a: ArrayLike, b: ArrayLike) -> AnyArray:
        """Return the integral from `a` to `b`."""
        return splint(a, b, self._eval_args)

    def derivatives(self, x: ArrayLike) -> AnyArray:
        """Return the derivatives of every order at one point."""
        return double([splev(x, self._eval_args, nu, 2) for nu in range(self._eval_args[2] + 1)])

    def derivative(self, n: int = 1) -> "UnivariateSpline":
        """Return the derivative of order `n`."""
        return UnivariateSpline._made(_eval_args=splder(self._eval_args, n), ext=1 if self.ext == 3 else self.ext)

    def antiderivative(self, n: int = 1) -> "UnivariateSpline":
        """Return the antiderivative of order `n`."""
        return UnivariateSpline._made(_eval_args=splder(self._eval_args, -n), ext=self.ext)

    def get_knots(self) -> AnyArray:
        """Return the knots, with each end once."""
        t, _, k = self._eval_args
        return double(t)[k : len(t) - k].copy()

    def get_coeffs(self) -> AnyArray:
        """Return the coefficients."""
        t, c, k = self._eval_args
        return double(c)[: len(t) - k - 1].copy()


@version_of(interpolate.InterpolatedUnivariateSpline)
class InterpolatedUnivariateSpline(UnivariateSpline, interpolate.InterpolatedUnivariateSpline):
    """A spline through every point."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        w: ArrayLike | None = None,
        bbox: Box = (None, None),
        k: int = 3,
        ext: int | str = 0,
        check_finite: bool = False,
    ) -> None:
        self._fit(x=x, y=y, w=w, bbox=bbox, k=k, ext=ext, check_finite=check_finite)


@version_of(interpolate.LSQUnivariateSpline)
class LSQUnivariateSpline(UnivariateSpline, interpolate.LSQUnivariateSpline):
    """The nearest spline with given inner knots."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        t: ArrayLike,
        w: ArrayLike | None = None,
        bbox: Box = (None, None),
        k: int = 3,
        ext: int | str = 0,
        check_finite: bool = False,
    ) -> None:
        self._fit(x=x, y=y, t=t, w=w, bbox=bbox, k=k, ext=ext, check_finite=check_finite)


@version_of(interpolate.RectBivariateSpline)
class RectBivariateSpline(Interpolant, interpolate.RectBivariateSpline):
    """A spline of two variables on a grid, which is constant along each axis beyond it."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        z: ArrayLike,
        bbox: Box = (None,) * 4,
        kx: int = 3,
        ky: int = 3,
        s: float = 0,
        **options: int,
    ) -> None:
        if s != 0:
            raise Unsupported(_SMOOTHING)
        self._checked(x, y, z, bbox=bbox, kx=kx, ky=ky, **options)
        tx, c, _ = _through(double(x).ravel(), z, kx, bbox)
        ty, c, _ = _through(double(y).ravel(), c.T, ky)
        self._hold(tck=(tx, ty, c.T.ravel()), degrees=(kx, ky), fp=0.0)

    def _restore(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __call__(self, x: ArrayLike, y: ArrayLike, dx: int = 0, dy: int = 0, grid: bool = True) -> AnyArray:
        (tx, ty, c), (kx, ky), u, v = map(double, self.tck), self.degrees, double(x), double(y)
        if grid:
            u, v = u.reshape(-1, 1), v.reshape(1, -1)
            if (u[1:] < u[:-1]).any() | (v[:, 1:] < v[:, :-1]).any():
                raise ValueError("With `grid=True`, x and y must be increasing.")
        if (dx or dy) and not (0 <= dx < kx and 0 <= dy < ky):
            raise ValueError(f"The orders dx={dx} and dy={dy} must be below the degrees, {kx} and {ky}.")
        u, v = numpy.broadcast_arrays(u, v)
        axes = [
            basis.terms(t, k, held_within(q.ravel(), t[k], t[-k - 1]), nu)
            for t, k, q, nu in ((tx, kx, u, dx), (ty, ky, v, dy))
        ]
        return basis.combine(c.reshape(len(tx) - kx - 1, -1), *axes).reshape(u.shape)

    def ev(self, xi: ArrayLike, yi: ArrayLike, dx: int = 0, dy: int = 0) -> AnyArray:
        """Evaluate the spline at points."""
        return self(xi, yi, dx, dy, grid=False)

    def integral(self, xa: ArrayLike, xb: ArrayLike, ya: ArrayLike, yb: ArrayLike) -> AnyArray:
        """Return the integral over a rectangle."""
        (tx, ty, c), (kx, ky) = self.tck, self.degrees
        strips = spline_of(tx, c.reshape(len(tx) - kx - 1, -1), kx).integrate(xa, xb, False)
        return splint(ya, yb, (ty, strips, ky))


def bisplev(x: ArrayLike, y: ArrayLike, tck: Sequence[Any], dx: int = 0, dy: int = 0) -> AnyArray:
    """Evaluate a spline of two variables on a grid."""
    rehearse(interpolate.bisplev, (x, y, tck, dx, dy), {})
    z = RectBivariateSpline._made(tck=tck[:3], degrees=tuple(map(int, tck[3:])))(x, y, dx, dy)
    return z if len(z) > 1 else z[0] if z.size > 1 else z[0, 0]
