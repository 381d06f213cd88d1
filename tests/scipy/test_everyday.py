"""What runs as a copy of SciPy's own code, and the everyday calls that have a formula of minipy's."""

import pickle

import numpy
import pytest
import scipy.signal
import scipy.stats

import minipy
import minipy.numpy as np
import minipy.scipy as sp
from minipy import grad
from minipy.scipy._copies import FOLLOWED

pytestmark = pytest.mark.filterwarnings("error::minipy.errors.GradientWarning")

P, ALONG = numpy.array([0.7, 1.3, 0.4]), numpy.array([0.3, -0.5, 0.8])
A, B = numpy.random.default_rng(0).standard_normal((2, 4, 4))
X, T = numpy.array([0.1, 0.9, 1.45]), numpy.linspace(0, 2, 4)


def matrix(p):
    return p[0] * A + p[1] ** 2 * B + p[2]


def positive(p):
    return matrix(p) @ matrix(p).T + numpy.eye(4)


def sample(p):
    return matrix(p).ravel()


def system(p):
    return [p[0], 0.3], [1, p[2], p[1] / 3]


def rod(s, p):
    return s.sparse.diags([p[0] * T[1:], -p[1] - T, p[2] * T[1:]], [-1, 0, 1], format="csr")


CALLS = {
    "a density": lambda s, p: s.stats.genextreme.logpdf(X, -p[2], p[0], p[1]),
    "a frozen family": lambda s, p: (s.stats.rayleigh(p[2], p[1]).cdf(X + 1), s.stats.skewnorm(*p).mean()),
    "frozen constants": lambda s, p: (
        s.stats.skewnorm(2).logpdf(p),
        s.stats.wishart(5, numpy.eye(4)).logpdf(positive(p)),
    ),
    "a frozen matrix": lambda s, p: s.stats.matrix_normal(A, positive(p), numpy.diag(T + 1)).entropy(),
    "the middle of a quantile": lambda s, p: s.stats.cauchy.ppf(p[0] - 0.2),
    "an order that is cut": lambda s, p: s.special.expn([0.5, 1.5], p[0]),
    "a mass": lambda s, p: s.stats.betabinom.pmf([1, 2], 5, p[0], p[1]),
    "counts": lambda s, p: s.stats.multinomial.logpmf([1, 2, 3], 6, [p[2], 0.25, 0.75 - p[2]]),
    "moments": lambda s, p: (s.stats.gamma(p[1], scale=p[0]).stats("mvsk"), s.stats.norm.entropy(0, p[2])),
    "several variables": lambda s, p: s.stats.multivariate_t(matrix(p)[0], positive(p), 3 + p[0]).logpdf(A),
    "a test": lambda s, p: tuple(s.stats.ttest_ind(sample(p), A.ravel(), equal_var=False)),
    "a distance": lambda s, p: s.stats.wasserstein_distance(sample(p), X),
    "a filter": lambda s, p: s.signal.sosfilt(s.signal.butter(2, [p[2], p[0]], "band", output="sos"), sample(p)),
    "a response": lambda s, p: (s.signal.freqz(*system(p), 4), s.signal.step(system(p), T=T)[1]),
    "a system of SciPy's": lambda s, p: s.signal.lsim(scipy.signal.lti([1.0], [1, 2.0]), matrix(p)[0], T)[1],
    "matrices": lambda s, p: (s.linalg.polar(matrix(p)), s.linalg.cosm(matrix(p))),
    "a centre": lambda s, p: s.ndimage.center_of_mass(matrix(p) ** 2),
    "eig": lambda s, p: [x * x for x in s.linalg.eig(matrix(p), left=True)],  # a sign may flip at any change
    "eig with a mass": lambda s, p: (
        [x * x for x in s.linalg.eig(positive(p), positive(p * p))],
        s.linalg.eigvals(A, positive(p)),
    ),
    "expm_multiply": lambda s, p: s.sparse.linalg.expm_multiply(rod(s, p), matrix(p)[0]),
    "expm_multiply in time": lambda s, p: s.sparse.linalg.expm_multiply(0.1j * matrix(p), B, p[2], p[1], 2, False),
    "griddata": lambda s, p: s.interpolate.griddata(
        (A.ravel() * p[0], B.ravel()), sample(p), (X * p[2], 4 * X - 1), fill_value=p[1], rescale=True
    ),
    "griddata, nearest": lambda s, p: s.interpolate.griddata(A[:, :2], matrix(p), B[:, :2], "nearest"),
    "gaussian_kde": lambda s, p: (
        s.stats.gaussian_kde(sample(p), p[0])(X),
        s.stats.gaussian_kde(A[:2], weights=T + p[0]).logpdf(p[:2]),
    ),
    "special": lambda s, p: (s.special.airy(p), s.special.sici(p), s.special.fresnel(p), s.special.expn([0, 1, 2], p)),
    "inv_boxcox": lambda s, p: s.special.inv_boxcox(p, p[0]) + s.special.inv_boxcox1p(p, p[2] - 0.4),
}


def total(result):
    if isinstance(result, (tuple, list)):
        return sum((k + 1) * total(part) for k, part in enumerate(result))
    return (numpy.ravel(result.real + 0.7 * result.imag) * numpy.cos(numpy.arange(numpy.size(result)))).sum()


def difference(f):
    return (f(P + 1e-6 * ALONG) - f(P - 1e-6 * ALONG)) / 2e-6


@pytest.mark.filterwarnings("ignore:floating point number truncated")
@pytest.mark.parametrize("name", CALLS)
def test_the_value_and_two_derivatives(name):
    ours, theirs = (lambda p, s=s: total(CALLS[name](s, p)) for s in (sp, scipy))
    value, slope = minipy.value_and_grad(ours)(P)
    assert value == pytest.approx(theirs(P), rel=1e-10)
    assert slope @ ALONG == pytest.approx(difference(theirs), rel=1e-5)
    numpy.testing.assert_allclose(grad(lambda p: grad(ours)(p) @ ALONG)(P), difference(grad(ours)), 1e-4, 1e-7)


@pytest.mark.filterwarnings("ignore::minipy.errors.JitWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, minipy.jit], ids=["eager", "jit"])
def test_a_special_case_in_scipys_code_raises(wrap):
    slope = wrap(grad(lambda c: sp.stats.genextreme.logpdf(1.5, c)))
    for c in (0.1, 0.2):
        exact = (scipy.stats.genextreme.logpdf(1.5, c + 1e-6) - scipy.stats.genextreme.logpdf(1.5, c - 1e-6)) / 2e-6
        assert slope(c) == pytest.approx(exact)
    with pytest.raises(minipy.NoGradientFuncError, match="special case"):
        slope(0.0)
    with pytest.raises(minipy.NoGradientFuncError, match="special case"):
        wrap(grad(sp.stats.genextreme.mean))(0.0)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: sp.stats.genlogistic.logpdf(x, 2), 0.0),
        (lambda x: sp.stats.gennorm.cdf(x, 2), 0.0),
        (lambda q: sp.stats.gennorm.ppf(q, 2), 0.5),
        (lambda q: sp.stats.wrapcauchy.ppf(q, 0.5), 0.5),
        (sp.stats.genextreme.mean, 1e-10),
        (lambda power: sp.stats.yeojohnson(X, power).sum(), numpy.arange(-0.5, 0.5, 0.1)[5]),
    ],
)
def test_a_formula_that_loses_the_slope_at_a_point_raises(f, x):
    with pytest.raises(minipy.NoGradientFuncError, match="special case"):
        grad(f)(x)
    assert grad(f)(x + 0.01) == pytest.approx(float(f(x + 0.01001) - f(x + 0.00999)) / 2e-5, rel=1e-5)


def test_what_is_only_small_is_no_special_case():
    assert grad(sp.stats.rayleigh.ppf)(1e-8) == pytest.approx(2e-8**-0.5)
    assert grad(lambda scale: sp.stats.gennorm.logpdf(0.0, 3, 0, scale))(2.0) == -0.5


def test_the_last_probability_is_what_the_others_leave():
    slope = grad(lambda p: sp.stats.multinomial.logpmf([1, 2, 3], 6, p))(numpy.array([0.25, 0.25, 0.5]))
    numpy.testing.assert_allclose(slope, [4 - 6, 8 - 6, 0])


def test_a_frozen_family_passes_for_scipys():
    for name, args in [("rayleigh", ()), ("betabinom", (3, 1, 2)), ("wishart", (3, 1.0))]:
        ours, theirs = (getattr(s.stats, name)(*args) for s in (sp, scipy))
        assert isinstance(ours, type(theirs))
        assert pickle.loads(pickle.dumps(ours)).mean() == theirs.mean()


def test_a_system_at_rest_raises():
    with pytest.raises(minipy.NoGradientFuncError, match="special case"):
        grad(lambda u: sp.signal.lsim(([1.0], [1, 2.0]), u, T)[1].sum())(numpy.zeros(4))


def test_the_real_scipy_is_left_alone():
    grad(lambda p: total(sp.signal.butter(2, p)))(0.3)
    assert scipy.signal.butter in FOLLOWED and scipy.signal.butter.__globals__["np"] is numpy
    assert type(scipy.signal.butter(2, 0.3)[0]) is numpy.ndarray


def test_a_vector_with_an_arbitrary_phase_raises():
    with pytest.raises(minipy.NoGradientFuncError, match="arbitrary"):
        grad(lambda p: sp.linalg.eig(np.array([[0, p], [-1, 0]]), np.eye(2))[1].real.sum())(2.0)


def test_an_estimate_of_constants_is_scipys():
    ours, theirs = pickle.loads(pickle.dumps(sp.stats.gaussian_kde(A[:2]))), scipy.stats.gaussian_kde(A[:2])
    assert isinstance(ours, scipy.stats.gaussian_kde)
    numpy.testing.assert_allclose(ours(B[:2]), theirs(B[:2]))
    numpy.testing.assert_allclose(ours.resample(3, seed=0), theirs.resample(3, seed=0))
    assert ours.integrate_box([0, 0], [1, 1]) == pytest.approx(theirs.integrate_box([0, 0], [1, 1]), abs=1e-4)
    assert ours.integrate_kde(theirs) == pytest.approx(theirs.integrate_kde(theirs))
    with pytest.raises(ValueError, match="dimension"):
        grad(lambda p: ours(p).sum())(np.ones((3, 3)))
