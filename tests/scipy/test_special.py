import math

import numpy
import pytest
import scipy.special
from oracle import cplx, positive, real, reseed
from scipy_oracle import case, checks

import minipy
import minipy.numpy as np
from minipy import grad
from minipy.scipy import special

pytestmark = pytest.mark.quick

reseed(40)
INF = math.inf


def unit(*shape):
    return real(*shape, low=0.1, high=0.9)


def each(names, *inputs, before=(), tag=""):
    def one(name):
        return case(name + tag, lambda sp, *args: getattr(sp.special, name)(*before, *args), *inputs)

    return [one(name) for name in names.split()]


def lse(tag, *inputs, **options):
    return case(f"logsumexp-{tag}", lambda sp, a, b=None: sp.special.logsumexp(a, b=b, **options), *inputs)


POLYNOMIALS = "legendre sh_legendre chebyt chebyu chebyc chebys sh_chebyt sh_chebyu hermite hermitenorm laguerre"
DEGREES = numpy.array([[0], [1], [2], [5]], "uint8")
WITH_ZERO = numpy.array([-1.7, -0.3, 0.0, 0.6, 2.2])
CASES = [
    *each("expm1 exp2 exp10 cosm1 expit log_expit exprel softplus erf erfc erfi erfcx dawsn ndtr", WITH_ZERO),
    *each("log_ndtr", [-60.0, -5.0, 0.0, 3.0, 50.0]),
    *each("j0 j1 i0 i1", WITH_ZERO),
    *each("cbrt i0e i1e expi gamma gammaln psi", [-1.6, -0.4, 0.7, 3.1]),
    *each("rgamma", [-3.0, -1.5, -1.0, 0.0, 0.25, 1.0, 4.5]),
    *each("log1p entr exp1 loggamma y0 y1 k0 k1 k0e k1e", positive(4)),
    *each("logit erfinv erfcinv ndtri", unit(4)),
    *each("ndtri_exp", -positive(4)),
    *each("erf erfcx wofz ndtr log_ndtr gamma loggamma rgamma psi exp1 log1p", cplx(4), tag="-complex"),
    *each("xlogy xlog1py rel_entr kl_div beta betaln poch binom boxcox boxcox1p", positive(2, 1), positive(3)),
    *each("xlogy xlog1py", numpy.array([0.0, 1.0]), positive(2), tag="-zero"),
    *each("xlogy", cplx(3), cplx(3), tag="-complex"),
    *each("boxcox", positive(2), numpy.zeros(2), tag="-zero"),
    *each("binom", [2.0, 2.0, 5.0, 300.0], [3.0, -1.0, 2.0, 4.0], tag="-whole"),
    *each("poch", [0.0, -1.0], [3.0, 2.5], tag="-whole"),
    *each("gammainc gammaincc", [[0.3], [2.0], [9.0]], [0.2, 1.5, 12.0]),
    *each("gammaincinv gammainccinv stdtrit", positive(2, 1) + 1, unit(3)),
    *each("stdtr", [[0.8], [3.0], [40.0]], WITH_ZERO),
    *each("betainc betaincc betaincinv betainccinv", positive(2, 1) + 0.5, positive(3) + 0.5, unit(3)),
    *each("jv jn yv iv ive kv kve hankel1 hankel2", positive(3) + 1, before=([[0], [2.5], [-1]],)),
    *each("jv yv iv ive kv kve", cplx(3) + 0.5j, before=(1.5,), tag="-complex"),
    *each("jv iv", WITH_ZERO, before=(numpy.array([[0], [1], [2]], "uint8"),), tag="-whole"),
    *each("yn kn polygamma", positive(3) + 1, before=([[0], [1], [3]],)),
    *each("ellipk ellipe", [-3.0, 0.0, 0.5, 0.95]),
    *each("ellipkm1 lambertw", positive(3)),
    *each("lambertw", cplx(3), tag="-complex"),
    case("lambertw-branch", lambda sp, x: sp.special.lambertw(x, -1, 1e-14).real, [-0.2, -0.1]),
    *each("ellipkinc ellipeinc", [[-4.0], [0.0], [0.7], [math.pi / 2]], [-1.0, 0.0, 0.6]),
    *each("ellipj", [[-4.0], [0.0], [0.7]], [0.1, 0.6]),
    *each("elliprc", [1.0, 2.0], 1.0),
    *each("elliprf elliprd elliprg", [1.0, 0.2], [1.0, 30.0], 1.0),
    *each("elliprj", [1.0, 0.2], [1.0, 30.0], 1.0, [1.0, 2.0]),
    *each(" ".join(f"eval_{name}" for name in POLYNOMIALS.split()), [-1.0, 0.0, 0.4, 1.0], before=(DEGREES,)),
    *each("eval_legendre eval_chebyt eval_chebyu", unit(2), before=([[-3], [-1], [40]],), tag="-degrees"),
    *each("eval_legendre eval_chebyu eval_laguerre", unit(2), before=([[0.0], [1.0], [2.5]],), tag="-real"),
    *each("eval_gegenbauer eval_genlaguerre", unit(2), before=(DEGREES, 0.7)),
    *each("eval_jacobi eval_sh_jacobi hyp2f1", unit(2) / 2, before=(DEGREES, 1.7, 0.6)),
    *each("lpmv", unit(2), before=([[0], [1], [-2], [3]], 3)),
    case("legendre", lambda sp, x: x * sp.special.legendre(3)(x) + sp.special.hermite(2)(x), real(3)),
    *each("spherical_jn spherical_in", WITH_ZERO, before=(DEGREES,)),
    *each("spherical_yn spherical_kn", positive(3) + 2, before=(DEGREES,)),
    case("spherical_jn-derivative", lambda sp, z: sp.special.spherical_jn(DEGREES, z, True), cplx(3)),
    *each("zeta", positive(3), before=(2.5,)),
    *each("hyp1f1", real(3), before=(1.5, 2.5)),
    *each("gammaln erf expit softmax log_softmax", real(), tag="-0d"),
    case("multigammaln", lambda sp, a: [sp.special.multigammaln(x, 3) for x in (a, a[0])], positive(4) + 1),
    case("out", lambda sp, x, out: sp.special.erf(x, out=out, where=[True, False]), real(2), real(2)),
    *(
        case(f"{name}-{axis}", lambda sp, x, f=name, axis=axis: getattr(sp.special, f)(x, axis), real(2, 3, 2) + 700)
        for name in ("softmax", "log_softmax", "logsumexp")
        for axis in (None, -1, (0, 2))
    ),
    lse("keepdims", real(2, 3), axis=1, keepdims=True),
    lse("0d", real()),
    lse("weights", real(3), [[1.0, 0.0, 2.0], [0.5, 0.3, 0.0]], axis=1),
    lse("sign", real(2, 3), [1.0, -3.0, 0.5], axis=1, return_sign=True),
    lse("masked", [[0.5, -INF, 1.0], [-INF, -INF, -INF]], axis=1),
    lse("complex", cplx(2, 3) / 2, axis=0),
    lse("complex-sign", cplx(2, 3), cplx(3), axis=0, return_sign=True),
    case("logsumexp-list", lambda sp, x: sp.special.logsumexp([x[0], 2.0, x[1]], b=0.5), real(2)),
    case("softmax-masked", lambda sp, x: (sp.special.softmax(x), sp.special.log_softmax(x)), [0.3, -INF, 1.0]),
]
VALUES = [
    *each("gammasgn", real(4)),
    *each("logsumexp softmax log_softmax erf gammaln", numpy.arange(1, 4), tag="-int"),
    lse("special", [[INF, 1.0], [math.nan, 1.0], [INF, -INF]], axis=1),
    lse("ignored", [INF, 1.0, 2.0], [0.0, 1.0, 1.0]),
    lse("cancelled", [1.0, 1.0], [1.0, -1.0], return_sign=True),
    lse("negative", [1.0, 2.0], [1.0, -1.0]),
    lse("empty", real(0, 2), axis=0),
]
INVALID = [
    lse("axis", real(3), axis=1),
    lse("shapes", real(3), real(2)),
    *each("softmax", real(0)),
    *each("gammaln", cplx(2)),
    *each("polygamma", cplx(2), before=(1,)),
    case("multigammaln", lambda sp, a: sp.special.multigammaln(a, 5), unit(2)),
]
test_values, test_derivatives, test_errors = checks(CASES, VALUES, INVALID)


@pytest.mark.parametrize("name", "jv yv yn iv ive kv kve kn polygamma zeta".split())
def test_an_order_has_no_derivative_and_the_error_names_the_line(engine, name):
    def loss(order):
        values = getattr(special, name)(order, np.array([1.5, 1.5]))
        return values[0] - values[1]  # the cotangents cancel, which must not hide the error

    with pytest.raises(minipy.NoGradientFuncError, match=rf"{name}, in its .*:{loss.__code__.co_firstlineno + 1}\)"):
        grad(loss)(2.0)


def test_a_tracked_order_is_harmless_if_the_result_ignores_it():
    assert grad(lambda v: [special.jv(v, 1.0), 3 * v][1])(2.0) == 3


def test_a_mixed_derivative_in_the_order_raises():
    with pytest.raises(minipy.NoGradientFuncError, match="order"):
        grad(lambda v: grad(lambda x: special.jv(v, x))(1.0))(2.0)


@pytest.mark.parametrize(
    ("a", "x"), [(1e-3, 0.5), (1e-3, 1e-20), (0.05, 3.0), (1.0, 1e-8), (5.0, 200.0), (40.0, 1.0), (1e4, 9950.0)]
)
def test_gammainc_by_shape_keeps_its_relative_accuracy_in_the_tails(a, x):
    smaller, sign = (scipy.special.gammainc, 1) if scipy.special.gammainc(a, x) < 0.5 else (scipy.special.gammaincc, -1)
    assert grad(special.gammainc)(a, x) == pytest.approx(sign * slope_of_tail(lambda a: smaller(a, x), a), 1e-7, 0)


@pytest.mark.parametrize(
    ("a", "b", "x"), [(0.01, 0.02, 0.3), (0.5, 300.0, 0.4), (2e3, 3e3, 0.39), (30.0, 2.0, 1e-4), (2.0, 0.01, 1 - 1e-9)]
)
def test_betainc_by_shape_keeps_its_relative_accuracy_in_the_tails(a, b, x):
    smaller, sign = (scipy.special.betainc, 1) if scipy.special.betainc(a, b, x) < 0.5 else (scipy.special.betaincc, -1)
    expected = slope_of_tail(lambda a: smaller(a, b, x), a), slope_of_tail(lambda b: smaller(a, b, x), b)
    assert [sign * float(g) for g in grad(special.betainc, (0, 1))(a, b, x)] == pytest.approx(expected, 1e-7, 0)


@pytest.mark.parametrize(("df", "x"), [(0.5, -1.0), (1.0, -1e6), (3.0, -0.01), (30.0, -40.0), (500.0, -2.0)])
def test_stdtr_by_shape_keeps_its_relative_accuracy_in_the_tails(df, x):
    assert grad(special.stdtr)(df, x) == pytest.approx(slope_of_tail(lambda n: scipy.special.stdtr(n, x), df), 1e-7, 0)


def slope_of_tail(f, a):
    """Differentiate by five-point differences of the logarithm, which is nearly linear."""
    h = 1e-3 * min(a, math.sqrt(a))
    logs = [math.log(f(a + k * h)) for k in (-2, -1, 1, 2)]
    return f(a) * numpy.dot(logs, [1, -8, 8, -1]) / (12 * h)


def test_distribution_functions_are_flat_in_shape_at_the_ends_of_the_support():
    assert grad(lambda a: special.gammainc(a, np.array([0.0, INF])))(2.0) == 0
    assert grad(lambda a: special.betainc(a, 2 * a, np.array([0.0, 1.0])))(2.0) == 0
    assert grad(lambda a: special.stdtr(a, np.array([-INF, INF])))(2.0) == 0


@pytest.mark.parametrize(
    "f",
    [
        lambda sp, s: sp.gammainc(2 * s, s),
        lambda sp, s: sp.betainc(s, 2 * s, s / 3),
        lambda sp, s: sp.stdtr(3 * s, s - 1),
        lambda sp, s: sp.rgamma(s - 2),
        lambda sp, s: sp.exprel(s - 1),
        lambda sp, s: sp.j1(s - 1),
        lambda sp, s: sp.logsumexp([s, 1.0, s * s]),
        lambda sp, s: sp.loggamma(s - 3 + 2j).real,
    ],
)
def test_third_derivatives(f):
    h = 5e-3
    expected = numpy.dot([f(scipy.special, 1 + k * h) for k in range(-3, 4)], [1, -8, 13, 0, -13, 8, -1]) / (8 * h**3)
    assert grad(grad(grad(lambda s: f(special, s))))(1.0) == pytest.approx(expected, rel=1e-5)


def test_zero_times_the_logarithm_of_zero_has_no_nan():
    p = np.array([0.0, 0.5])
    for f, expected in ((special.xlogy, [0, 1]), (special.rel_entr, [0, -1])):
        numpy.testing.assert_array_equal(grad(f, 1)(p, p), expected)
