"""Large calls under `grad` run the original function on a miniature only, and still behave as it does."""

import warnings

import numpy
import pytest
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.stats

import minipy
import minipy.numpy as np
import minipy.scipy as sp
from minipy.numpy._routing import routes

rng = numpy.random.default_rng(0)
A, TALL, SIGNAL = rng.standard_normal((70, 70)), rng.standard_normal((120, 40)), rng.standard_normal(5000)
A = A @ A.T / 70 + numpy.eye(70)
B, GAPS = rng.standard_normal(70), numpy.where(TALL > 2, numpy.nan, TALL)
PIVOTS = scipy.linalg.lu_factor(A)[1]

CALLS = {
    "clip": (lambda np, sp, x: np.clip(x, -1, 255), TALL),
    "sinc": (lambda np, sp, x: np.sinc(x), SIGNAL),
    "unwrap": (lambda np, sp, x: np.unwrap(3 * x), SIGNAL),
    "median": (lambda np, sp, x: np.median(x), SIGNAL),
    "median by columns": (lambda np, sp, x: np.median(x, axis=0, keepdims=True), TALL),
    "percentile": (lambda np, sp, x: np.percentile(x, [5, 50], axis=1), TALL),
    "nanquantile": (lambda np, sp, x: np.nanquantile(x, 0.3), GAPS),
    "nanstd": (lambda np, sp, x: np.nanstd(x, axis=0, ddof=30), GAPS),
    "nanmax": (lambda np, sp, x: np.nanmax(x), GAPS),
    "corrcoef": (lambda np, sp, x: np.corrcoef(x), TALL),
    "solve": (lambda np, sp, x: sp.linalg.solve(x, B.astype(x.dtype)), A),
    "solve definite": (lambda np, sp, x: sp.linalg.solve(x, TALL[:70], assume_a="pos"), A),
    "inv": (lambda np, sp, x: sp.linalg.inv(x), A),
    "det": (lambda np, sp, x: sp.linalg.det(x), A),
    "cholesky": (lambda np, sp, x: sp.linalg.cholesky(x), A),
    "cho_solve": (lambda np, sp, x: sp.linalg.cho_solve(sp.linalg.cho_factor(x), B), A),
    "lu_solve": (lambda np, sp, x: sp.linalg.lu_solve((x, PIVOTS), B), A),
    "solve_triangular": (lambda np, sp, x: sp.linalg.solve_triangular(x, B, lower=True), A),
    "eigh": (lambda np, sp, x: sp.linalg.eigh(x), A),
    "eigvalsh": (lambda np, sp, x: sp.linalg.eigvalsh(x, subset_by_index=[2, 20]), A),
    "svdvals": (lambda np, sp, x: sp.linalg.svdvals(x), TALL),
    "qr": (lambda np, sp, x: sp.linalg.qr(x, mode="economic"), TALL),
    "pinv": (lambda np, sp, x: sp.linalg.pinv(x), TALL),
    "norm": (lambda np, sp, x: sp.linalg.norm(x), TALL),
    "zscore": (lambda np, sp, x: sp.stats.zscore(x), TALL),
    "kurtosis": (lambda np, sp, x: sp.stats.kurtosis(x), SIGNAL),
    "iqr": (lambda np, sp, x: sp.stats.iqr(x), SIGNAL),
    "simpson": (lambda np, sp, x: sp.integrate.simpson(x), SIGNAL),
    "filtfilt": (lambda np, sp, x: sp.signal.filtfilt([0.2, 0.2], [1, -0.6], x), SIGNAL),
    "savgol_filter": (lambda np, sp, x: sp.signal.savgol_filter(x, 51, 3), SIGNAL),
    "welch": (lambda np, sp, x: sp.signal.welch(x, nperseg=1024), SIGNAL),
    "zoom": (lambda np, sp, x: sp.ndimage.zoom(x, 1.5, order=1), A),
}


def tracked(function, x):
    """Return what `function` gives under `grad`."""
    results = []
    minipy.make_vjp(lambda x: results.append(function(x)) or x)(x)
    return results[0]


def members(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_originals_without_running_it(name, dtype, monkeypatch):
    function, x = CALLS[name]
    expected = function(numpy, scipy, x := x.astype(dtype))
    function(np, sp, x)  # so that no module is imported with the patch in place
    monkeypatch.setattr(routes, "rehearse", lambda *args: pytest.fail("the call was run twice"))
    with warnings.catch_warnings(action="error"):
        found = tracked(lambda x: function(np, sp, x), x)
    for a, b in zip(members(found), members(expected), strict=True):
        b = b if hasattr(b, "dtype") else numpy.float64(b)
        assert (a.shape, isinstance(a, np.ndarray)) == (b.shape, isinstance(b, numpy.ndarray))
        assert a.dtype == b.dtype or isinstance(expected, float)
        numpy.testing.assert_allclose(a.asnumpy(), b, atol=(1e-9 if dtype == "d" else 1e-3) * abs(b).max())


@pytest.mark.parametrize("name", ["solve", "solve definite", "eigh"])
def test_gradients_match_central_differences(name):
    function, x = CALLS[name]
    loss = lambda np, sp, x: sum(np.sum(np.cos(3 * part)) for part in members(function(np, sp, x)))
    step = 1e-7 * numpy.random.default_rng(1).standard_normal(x.shape)
    expected = (loss(numpy, scipy, x + step) - loss(numpy, scipy, x - step)) / 2
    assert numpy.sum(minipy.grad(loss, 2)(np, sp, x) * step) == pytest.approx(expected, rel=1e-4)


def spoiled(x, value):
    x = x.copy()
    x[-1, 0] = value
    return x


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda np, sp, x: sp.linalg.cholesky(x), spoiled(A, numpy.nan)),
        (lambda np, sp, x: sp.linalg.cholesky(x), -A),
        (lambda np, sp, x: sp.linalg.solve(x, B[1:]), A),
        (lambda np, sp, x: sp.linalg.solve(x, B), A * (numpy.arange(70) > 0)),
        (lambda np, sp, x: sp.linalg.eigh(x, subset_by_index=[0, 70]), A),
        (lambda np, sp, x: sp.linalg.eigh(x, driver="gv"), A),
        (lambda np, sp, x: np.median(x, axis=2), A),
        (lambda np, sp, x: np.quantile(x, numpy.linspace(0, 2, 600)), SIGNAL),
        (lambda np, sp, x: np.clip(x, B[1:], 1), A),
    ],
)
def test_errors_are_the_originals(function, x):
    with pytest.raises(Exception) as expected:
        function(numpy, scipy, x)
    with pytest.raises(expected.type) as found:
        tracked(lambda x: function(np, sp, x), x)
    assert str(found.value) == str(expected.value)


def test_warnings_about_values_are_the_originals():
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        tracked(lambda x: np.nanmedian(x, axis=0), numpy.where(numpy.arange(40) > 0, TALL, numpy.nan))
    hilbert = scipy.linalg.hilbert(70)
    with pytest.warns(scipy.linalg.LinAlgWarning):
        tracked(lambda x: sp.linalg.solve(x, hilbert.sum(1)), hilbert)
