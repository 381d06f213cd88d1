"""`numpy.polynomial`, `poly1d` and the floating scalar types keep gradients, and NumPy's values."""

import pickle

import numpy
import pytest
from jit_oracle import assert_ran

import minipy
import minipy.numpy as np

X = numpy.array([0.7, -0.4, 0.2, 0.5])
GRID = numpy.linspace(-1, 1, 4)
BASES = {
    "poly": "Polynomial",
    "cheb": "Chebyshev",
    "leg": "Legendre",
    "lag": "Laguerre",
    "herm": "Hermite",
    "herme": "HermiteE",
}


def functions(np, x, basis):
    module = getattr(np.polynomial, BASES[basis].lower().replace("hermitee", "hermite_e"))
    f = lambda name, *args, **kwargs: getattr(module, basis + name)(*args, **kwargs)
    square = x.reshape(2, 2)
    return [
        *(f("val", x, x), f("val", 0.3, list(x)), f("val", x[0], [1, 2]), f("val2d", x, GRID, square)),
        *(f("grid2d", x, x, square), f("vander", x, 2), f("fit", x, x**3, 2, w=x + 1), f("roots", x[:2])),
        *(f("add", x, [1]), f("mul", x, x[:2]), *f("div", x, x[:2]), f("pow", x[:2], 2), f("fromroots", x[:2])),
        *(f("der", x, scl=x[0]), f("int", x, k=[x[1]], lbnd=x[2])),
        x if basis == "poly" else getattr(module, f"{basis}2poly")(x),
    ]


def classes(np, x, basis):
    kind = getattr(np.polynomial, BASES[basis])
    p, constant = kind(x, domain=[0, 2]), kind([1, 2], domain=[0, 2])
    return [
        *(p(x), constant(x), (p * constant - x[0])(0.5), (x[1] * constant).coef, p.deriv().integ()(x)),
        *(kind.fit(x, x**3, 2)(GRID), p.convert(kind=np.polynomial.Polynomial).coef, constant(p)(0.1)),
    ]


def old_class(np, x, basis):
    p = np.poly1d(x)
    return [p(x), (p * np.poly1d([1, 2]) + x[0])(2.0), p.deriv()(x), p.integ().coeffs, (p**2)[3], np.poly1d([1, 2])(x)]


def conversions(np, x, basis):
    z = np.complex128(x[0], x[1]) if numpy.__version__ >= "2" else np.complex128(1j * x[1])
    return [np.float64(x[0]), np.double(x), np.float64([x[0], 2]), np.complex128(x).real, z.imag, np.float64(x[1, ...])]


@pytest.mark.filterwarnings("error::minipy.GradientWarning")
@pytest.mark.parametrize(
    ("route", "basis"), [(f, b) for f in (functions, classes) for b in BASES] + [(old_class, ""), (conversions, "")]
)
def test_values_and_gradients(engine, route, basis):
    if engine != "numpy" and basis not in ("cheb", ""):
        pytest.skip("one basis does for the other engines")
    joined = lambda np, x: np.concatenate([np.ravel(y) for y in route(np, x, basis)])
    expected = joined(numpy, X)
    weights = numpy.cos(numpy.arange(len(expected)))
    numpy.testing.assert_allclose(joined(np, np.array(X)), expected, rtol=1e-9, atol=1e-12)
    pull, value = minipy.make_vjp(lambda x: joined(np, x))(X)
    numpy.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-12)
    slopes = [weights @ (joined(numpy, X + h) - joined(numpy, X - h)) / 2e-6 for h in 1e-6 * numpy.eye(4)]
    numpy.testing.assert_allclose(pull(weights), slopes, rtol=1e-5)


@pytest.mark.parametrize(
    "route",
    [
        lambda x: np.polynomial.chebyshev.chebadd(x, [1]),
        lambda x: np.polynomial.polynomial.polymulx(x[1:]),
        lambda x: np.polynomial.legendre.legint(x[1:]),
        lambda x: np.polynomial.polynomial.polyline(x[0], x[1]),
        lambda x: np.poly1d(x[::-1]).coeffs,
    ],
)
def test_a_coefficient_that_is_dropped_for_being_zero_is_loud(route):
    with pytest.raises(minipy.NoGradientFuncError, match="coefficient of zero"):
        minipy.grad(route)(numpy.array([1.0, 0.0]))


@pytest.mark.parametrize(
    "route",
    [
        lambda np, c: np.poly1d(c)(3.0),
        lambda np, c: np.polyval(np.poly1d(c), 3.0),
        lambda np, c: np.polyval(np.polyint(np.polyder(np.poly1d(c)), k=1.0), 3.0),
        lambda np, c: np.polysub(np.polymul(np.poly1d(c), [1.0, 2.0]), np.polyadd([1.0], np.poly1d(c)))(1.5),
        lambda np, c: np.roots(np.poly1d(c + 9)).sum().real + np.polydiv(np.poly1d(c + 9), [1.0, 2.0])[0](1.5),
        lambda np, c: np.poly1d(c)[2] + np.polyval(np.poly1d(c).coeffs, 2.0),
        lambda np, c: (np.poly1d(c) ** 2 - 3 * np.poly1d(c).deriv() + np.poly1d([1, 2]))(1.5),
        lambda np, c: (-np.poly1d(c).integ() / 2 * np.poly1d(c[1:]))(1.5),
        lambda np, c: np.polyval(np.polyder(np.polymul(c, [1.0, 2.0])), 1.5),
        lambda np, c: (np.polynomial.Polynomial(c[::-1]) * 2 + 1)(3.0),
        lambda np, c: (np.polynomial.Polynomial(c[::-1]) + np.polynomial.Polynomial([1, 2, 3, 4]))(3.0),
        lambda np, c: (np.polynomial.Chebyshev(c[::-1]) ** 2 - np.polynomial.Chebyshev(c)).deriv()(0.3),
        lambda np, c: np.polynomial.legendre.legval(0.3, np.polynomial.legendre.legmul(c[::-1], [1, 2])),
    ],
)
@pytest.mark.parametrize("point", [[0.0, 2.0, -1.0], [0.0, 0.0, 0.0]])
def test_a_polynomial_depends_on_its_leading_zeros(route, point):
    c = numpy.array(point)
    value, slopes = minipy.value_and_grad(lambda c: route(np, c))(c)
    expected = [(route(numpy, c + step) - route(numpy, c - step)) / 2e-4 for step in 1e-4 * numpy.eye(3)]
    numpy.testing.assert_allclose([value, *slopes], [route(numpy, c), *expected], atol=1e-8)


def test_evaluation_drops_no_coefficient():
    assert minipy.grad(lambda c: np.polynomial.Polynomial(c)(3.0))(np.zeros(3)).tolist() == [1, 3, 9]


@pytest.mark.parametrize("name", ["poly1d", "polynomial.Polynomial", "polynomial.Legendre"])
def test_classes_mix_with_numpys_print_and_pickle(name):
    ours, theirs = (eval(f"np.{name}", {"np": module})([1.5, 2, 3]) for module in (np, numpy))
    assert isinstance(ours, type(theirs)) and isinstance(theirs, type(ours))
    assert (str(ours), repr(ours)) == (str(theirs), repr(theirs))
    assert ours == theirs and ours + theirs == theirs + ours == 2 * theirs
    copy = pickle.loads(pickle.dumps(ours))
    assert type(copy) is type(ours) and copy == ours


@pytest.mark.parametrize("kind", [np.poly1d, np.polynomial.Chebyshev])
def test_jit_sees_a_captured_series_change(kind):
    p, x = kind([1.0, 2.0]), np.array(X)
    jitted = minipy.jit(lambda x: p(x))
    for k in range(3):
        p.coef[1] = k
        numpy.testing.assert_allclose(jitted(x), p(x))
    vars(p)["coeffs" if kind is np.poly1d else "coef"] = np.ones(3)
    numpy.testing.assert_allclose(jitted(x), p(x))


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "longdouble", "complex64", "complex128"])
def test_scalar_types_pass_for_numpys(name):
    ours, theirs = getattr(np, name), getattr(numpy, name)
    assert ours == theirs == ours and (ours != theirs) is False and ours != np.int8 and {theirs: 1}[ours]
    assert numpy.dtype(ours).type is theirs and numpy.zeros(1, ours).dtype == ours and repr(ours) == repr(theirs)
    assert type(ours(2)) is type(ours("2")) is type(ours()) is theirs and isinstance(theirs(2), ours)
    assert numpy.issubdtype(theirs, ours) and numpy.issubdtype(ours, numpy.inexact) and numpy.finfo(ours).eps > 0
    assert pickle.loads(pickle.dumps(ours)) is ours
    assert type("Mine", (ours,), {})(2) == 2 and not isinstance(theirs(2), type("Mine", (ours,), {}))
    assert minipy.grad(lambda x: ours(x * x).real)(3.0) == 6


def test_a_conversion_compiles():
    jitted = minipy.jit(lambda x, rate: np.float32(x.sum()) * np.float32(rate))
    for k in range(3):
        result = jitted(np.array(X) + k, k + 0.5)
        assert result.dtype == numpy.float32 and result == pytest.approx((1 + 4 * k) * (k + 0.5))
    assert_ran(jitted)
