"""First and second derivatives of special functions far in their tails, and at the ends of their domains."""

import pytest

from minipy import grad

special = pytest.importorskip("minipy.scipy.special")
stats = pytest.importorskip("minipy.scipy.stats")

# The derivatives are from mpmath, with 80 digits.
POINTS = [
    (lambda x: special.log_ndtr(x), -100000000.0, 100000000, -1),
    (lambda x: special.log_ndtr(x), -15.0, 15.06608682717, -0.9956698762424),
    (lambda x: special.log_ndtr(x), 30.0, 1.473646134879e-196, -4.420938404636e-195),
    (lambda x: special.erfcx(x), 12.0, -0.003877862738062, 0.000639736316293),
    (lambda x: special.erfcx(x), 100000000.0, -5.641895835478e-17, 1.128379167096e-24),
    (lambda x: special.dawsn(x), -100000000.0, -5e-17, -1e-24),
    (lambda x: special.wofz(x + 1j).real, 10000.0, -1.128379178379e-12, 3.385137557705e-16),
    (lambda x: special.i0e(x), -100000000.0, 1.994711409487e-13, 2.992067121711e-21),
    (lambda x: special.i0e(x), 50.0, -0.0005685027545588, 1.714303125968e-05),
    (lambda x: special.i1e(x), -10000.0, -1.994486985285e-07, -2.991506049515e-11),
    (lambda x: special.ive(2.5, x), 100000000.0, -1.994711222483e-13, 2.992066654201e-21),
    (lambda x: special.k0e(x), 100000000.0, -6.266570663078e-13, 9.399855971117e-21),
    (lambda x: special.k1e(x), 1000000000000.0, -6.266570686585e-19, 9.399856029884e-31),
    (lambda x: special.kve(2.5, x), 300.0, -0.0001242383154007, 6.333855981451e-07),
    (lambda x: special.betaln(x, 2.5), 1000000000000.0, -2.499999999998e-12, 2.499999999996e-24),
    (lambda x: special.poch(x, 0.5), 100000000.0, 5.00000000625e-05, -2.500000009375e-13),
    (lambda x: special.binom(x, 3), 1000000000000.0, 4.99999999999e23, 999999999999),
    (lambda x: special.gammainc(2.0, x), 0.0, 0, 1),
    (lambda x: special.gammaincc(3.0, x), 0.0, 0, 0),
    (lambda x: special.betainc(2.0, 2.0, x), 0.0, 0, 6),
    (lambda x: special.betainc(2.0, 2.0, x), 1.0, 0, -6),
    (lambda x: stats.gamma.pdf(x, 2.0), 0.0, 1, -2),
    (lambda x: stats.beta.pdf(x, 2.0, 3.0), 1.0, 0, 24),
    (lambda x: stats.chi2.pdf(x, 4.0), 0.0, 0.25, -0.25),
    (lambda x: stats.weibull_min.pdf(x, 2.0), 0.0, 2, 0),
    (lambda x: stats.t.logpdf(2.0, x), 101.0, -0.0001592011226676, 3.035815846473e-6),
    (lambda x: stats.t.logpdf(2.0, x), 1e3, -1.736730511256e-6, 3.460255099132e-9),
    (lambda x: stats.t.logpdf(2.0, x), 1e8, -1.749999866667e-16, 3.4999996e-24),
    (lambda x: stats.t.logpdf(2.0, x), 1e14, -1.75e-28, 3.5e-42),
    (lambda x: stats.t.cdf(2.0, x), 1e6, 1.349775445108e-13, -2.699552172488e-19),
    (lambda x: stats.expon.cdf(x), 0.0, 1, -1),
    (lambda x: special.ndtri_exp(x), -10000000000.0, 7.07106781603e-06, 3.535533912002e-16),
]


@pytest.mark.parametrize(("f", "x", "slope", "curvature"), POINTS)
def test_slope_and_curvature(f, x, slope, curvature):
    for derivative, expected in ((grad(f), slope), (grad(grad(f)), curvature)):
        assert derivative(x) == pytest.approx(expected, rel=1e-8, abs=0 if expected else 1e-14)
