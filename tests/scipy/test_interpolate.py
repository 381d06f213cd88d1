import copy
import pickle

import numpy
import pytest
import scipy.interpolate
from oracle import assert_same, check_derivatives, check_error, cplx, real, reseed, while_tracked
from scipy_oracle import case

import minipy
import minipy.numpy as np
from minipy import grad
from minipy.scipy import interpolate

reseed(47)
X = numpy.array([0.0, 0.7, 1.2, 2.1, 2.6, 3.4, 4.0])
Y, INSIDE, AROUND = real(7), numpy.array([0.3, 1.5, 3.9]), numpy.array([[-0.4, 0.3], [2.3, 4.6]])
KNOTS, TABLE = numpy.array([0, 0, 0, 0, 1.5, 2.4, 4, 4, 4, 4]), real(4, 5)
POINTS = numpy.array([[0.3, 1.5], [1.9, 0.2], [1.0, 2.5]])


def closed(y):
    return y[[*range(len(y) - 1), 0]]


def curve(name, tag, *args, x=X, y=Y, edit=lambda y: y, **options):
    def function(sp, x, y, q):
        s = getattr(sp.interpolate, name)(x, edit(y), *args, **options)
        areas = s.antiderivative()(q[0, 1]), s.integrate(q[0, 0], q[1, 1])
        return s(q), s(q, 2), s.derivative()(q), *areas

    return case(f"{name}-{tag}", function, x, y, AROUND)


def lookup(name, tag, *args, x=X, y=Y, q=AROUND, **options):
    return case(f"{name}-{tag}", lambda sp, x, y, q: getattr(sp.interpolate, name)(x, y, *args, **options)(q), x, y, q)


def grid(method, values=TABLE, q=POINTS, order=1, **options):
    def function(sp, u, v, values, q):
        return sp.interpolate.interpn((u[::order], v), values, q, method, **options)

    return case(f"interpn-{method}", function, X[:4], X[:5], values, q)


def exact_cubic(sp, u, values, q):
    solver = lambda a, b, **options: (numpy.linalg.solve(a.toarray(), b), 0)
    table = sp.interpolate.RegularGridInterpolator((u, X[:5]), values, "cubic", solver=solver)
    return table(q), table((q[:, :1], q[:, 1]), nu=(1, 0)), table(q[0], "linear")


def fitpack(sp, x, y, q):
    ip = sp.interpolate
    tck, s = ip.splrep(x, y, k=4), ip.InterpolatedUnivariateSpline(x, y, ext="const")
    tuples = ip.splev(q, tck, 1), ip.splev(q, ip.splantider(tck), ext=1), q * ip.splint(q[0, 0], q[1, 0], tck)
    return *tuples, s(q), s.derivative()(q), q * s.integral(q[0, 1], 9), s.derivatives(q[0, 1]), s.get_coeffs()


def surface(sp, x, z, q):
    s = sp.interpolate.RectBivariateSpline(x, X[:5], z, kx=2)
    return s(q[0], q[1]), s.ev(q[0], q[1], dy=1), q * s.integral(q[0, 1], 2, 0, q[1, 0])


def given(name, *inputs):
    def function(sp, a, b, q):
        s = getattr(sp.interpolate, name)(a, b, *[2][: name == "BSpline"])
        return s(q), s.antiderivative(2)(q), q[0, 0] * s.derivative(2).c

    return case(name, function, *inputs, AROUND)


def of_data(name, function, *inputs):
    return case(name, lambda sp, *args: function(sp.interpolate, *args), *inputs)


CASES = [
    *(curve("CubicSpline", bc, bc_type=bc) for bc in ("not-a-knot", "natural")),
    *(curve("CubicSpline", n, x=X[:n], y=Y[:n]) for n in (2, 3)),
    *(curve("CubicSpline", f"periodic-{n}", x=X[:n], y=Y[:n], edit=closed, bc_type="periodic") for n in (3, 7)),
    curve("CubicSpline", "axis", y=cplx(2, 7), axis=1, bc_type=("clamped", "not-a-knot")),
    curve("PchipInterpolator", "columns", y=real(7, 2)),
    *(curve("Akima1DInterpolator", m, method=m, extrapolate=True) for m in ("akima", "makima")),
    *(curve("make_interp_spline", k, k) for k in (2, 3, 5)),
    *(curve("make_interp_spline", f"periodic-{k}", k, edit=closed, bc_type="periodic") for k in (2, 3)),
    curve("make_interp_spline", "ends", y=real(2, 7), axis=1, bc_type=("natural", [(1, [0.5, 1.0])])),
    lookup("make_lsq_spline", "weights", KNOTS + numpy.sign(KNOTS - 1) / 10, w=1 + X),
    *(lookup("interp1d", k, k, fill_value="extrapolate") for k in ("linear", "nearest", "quadratic", "cubic")),
    *(lookup("interp1d", k, k, x=X[::-1], bounds_error=False, fill_value=(1, 2)) for k in ("linear", "next", "zero")),
    lookup("interp1d", "axis", y=real(2, 7, 2), q=INSIDE, axis=1),
    lookup("UnivariateSpline", "through", s=0, k=2),
    lookup("LSQUnivariateSpline", "knots", [1.5, 2.4]),
    *(grid(method) for method in ("linear", "nearest", "pchip", "cubic_legacy", "splinef2d")),
    grid("linear", real(4, 5, 2), AROUND, -1, bounds_error=False, fill_value=None),
    grid("pchip", real(4, 5, 2), AROUND + 0.5, bounds_error=False, fill_value=3.0),
    case("grid-cubic", exact_cubic, X[:4], TABLE, POINTS),
    case("fitpack", fitpack, X, Y, AROUND),
    case("surface", surface, X[:4], TABLE, AROUND),
    given("PPoly", real(3, 6), X[::-1]),
    given("BSpline", X, real(4)),
    of_data("ends", lambda ip, y, v: ip.CubicSpline(X, y, bc_type=((2, v[0]), (2, v[1])))(INSIDE), Y, real(2)),
    of_data("fast", lambda ip, c: ip.BSpline.construct_fast(KNOTS, c, 3)(AROUND), real(6)),
    of_data("fast-pieces", lambda ip, c: ip.PPoly.construct_fast(c, X)(AROUND), real(2, 6)),
    of_data("barycentric", lambda ip, x, y, q: ip.barycentric_interpolate(x, y, q, 1), X, real(2, 7), [0.7, 1.0]),
    lookup("BarycentricInterpolator", "plain"),
    lookup("make_splrep", "through"),
    of_data("from_spline", lambda ip, x, y: ip.PPoly.from_spline(ip.make_interp_spline(x, y))(AROUND), X, Y),
    of_data(
        "products", lambda ip, t, c, q: ip.NdBSpline((t, KNOTS), c, (2, 3))(q, nu=(0, 1)), X, real(4, 6), POINTS + 0.03
    ),
    of_data("hermite", lambda ip, x, y, d: ip.CubicHermiteSpline(x, y, d)(AROUND), X, Y, real(7)),
    of_data("smoothing", lambda ip, x, y, w, p: ip.make_smoothing_spline(x, y, w, p)(AROUND), X, Y, 1 + X, 0.3),
    of_data("constant", lambda ip, q: [ip.UnivariateSpline(X, Y, s=0.5)(q), ip.interp1d(X, Y, 3)(q)], INSIDE),
    of_data("pchip_interpolate", lambda ip, y, q: ip.pchip_interpolate(X, y, q, [0, 1]), Y, INSIDE),
]
VALUES = [
    lookup("Akima1DInterpolator", "outside", y=numpy.array([0, 0, 0, 1, 2, 3, 3.0])),
    lookup("PchipInterpolator", "flat", y=numpy.array([0, 0, 1, 1, 2, 9, 3.0]), q=[*X, numpy.nan]),
    *(
        lookup("interp1d", k, k, q=[-1, *X, 0.35, 5], fill_value="extrapolate")
        for k in ("previous", "next", "nearest-up")
    ),
    grid("cubic"),
    grid("linear", q=[[numpy.nan, 1], [9, 1], [0, 0]], bounds_error=False),
]
INVALID = [
    lookup("CubicSpline", "order", x=X[::-1]),
    lookup("CubicSpline", "open", bc_type="periodic"),
    lookup("interp1d", "outside"),
    lookup("make_interp_spline", "few", 7),
    lookup("InterpolatedUnivariateSpline", "outside", ext=2),
    grid("linear", q=AROUND),
    grid("linear", q=real(2, 3)),
    grid("best"),
]


@pytest.mark.parametrize("engine", ["numpy", "separate_memory"], indirect=True)
@pytest.mark.parametrize("case", CASES + VALUES)
def test_values(engine, case):
    expected = case.on_numpy()
    assert_same(case.on_minipy(), expected, scale=100)
    assert_same(while_tracked(case, case.inputs), expected, scale=100)


@pytest.mark.parametrize("case", CASES)
def test_derivatives(case):
    check_derivatives(case)


@pytest.mark.parametrize("case", INVALID)
def test_errors(case):
    check_error(case)


@pytest.mark.parametrize(
    "f",
    [
        lambda y: interpolate.UnivariateSpline(X, y, s=1)(1.0),
        lambda y: interpolate.make_smoothing_spline(X, y)(1.0),
        lambda y: interpolate.CubicSpline(X, y).roots()[0],
        lambda y: interpolate.KroghInterpolator(X, y)(1.0),
        lambda y: interpolate.BPoly.from_power_basis(interpolate.CubicSpline(X, y))(1.0),
        lambda y: interpolate.sproot(interpolate.make_interp_spline(X, y))[0],
    ],
)
def test_what_has_no_derivative_raises(f):
    with pytest.raises(minipy.NoGradientFuncError):
        grad(f)(Y)


def test_a_constant_interpolant_is_scipys():
    ours, theirs = interpolate.CubicSpline(np.array(X), np.array(Y)), scipy.interpolate.CubicSpline(X, Y)
    assert isinstance(ours, scipy.interpolate.CubicSpline) and isinstance(ours, interpolate.PPoly)
    assert_same(ours.roots(), theirs.roots())
    for clone in (ours, pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours.antiderivative().derivative()):
        assert grad(clone)(1.0) == pytest.approx(theirs(1.0, 1))


@pytest.mark.parametrize("engine", ["separate_memory"], indirect=True)
def test_a_method_with_no_formula_is_scipys_on_an_engine(engine):
    ours, theirs = (ip.LSQUnivariateSpline(X, Y, [2.0]) for ip in (interpolate, scipy.interpolate))
    assert ours.get_residual() == theirs.get_residual()


def test_an_interpolant_outlives_its_tape():
    kept = []
    grad(lambda y: kept.append(interpolate.CubicSpline(X, y)) or y.sum())(Y)
    assert_same(kept[0].roots(), scipy.interpolate.CubicSpline(X, Y).roots(), scale=100)


@pytest.mark.compilers
@pytest.mark.parametrize("name", ["CubicSpline", "PchipInterpolator", "make_interp_spline", "interp1d"])
def test_jit_follows_new_data_and_still_checks_it(name):
    eager = grad(lambda p: np.sum(getattr(interpolate, name)(p[0], p[1])(p[2, 1:-1]) ** 2))
    compiled = minipy.jit(eager)
    for k in range(4):
        p = numpy.stack([X + k * X * X / 9, numpy.roll(Y, k), X + k / 7])
        numpy.testing.assert_allclose(compiled(p), eager(p), atol=1e-9)
    assert compiled.counts.compiled == 3, compiled.explain()
    with pytest.raises(ValueError):
        compiled(p * [[0], [1], [1]])


@pytest.mark.compilers
def test_jit_sees_a_change_to_a_constant_interpolant():
    table, spline = interpolate.RegularGridInterpolator((X,), Y.copy()), interpolate.CubicSpline(X, Y)
    eager = grad(lambda q: table(q[:, None]) * spline(q))
    compiled = minipy.jit(eager)
    for k in range(5):
        numpy.testing.assert_allclose(compiled(INSIDE - k / 20), eager(INSIDE - k / 20))
        if k == 2:
            assert compiled.counts.compiled == 2, compiled.explain()
            table.values[:] *= 2
        if k == 3:
            spline.c = spline.c + 1


def test_a_surface_given_by_its_coefficients():
    def function(sp, c, q):
        tck = [KNOTS, KNOTS[1:-1], c, 3, 2]
        return [sp.interpolate.bisplev(*points, tck) for points in ((q, q[:2]), (q[0], q), (q[1], q[2]))]

    (surface,) = case("bisplev", function, real(30), INSIDE - 0.1).values
    assert_same(while_tracked(surface, surface.inputs), surface.on_numpy())
    check_derivatives(surface)
