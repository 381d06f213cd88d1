"""The namespace `minipy.scipy`, and the calls that pass through it."""

import importlib
import pathlib
import pickle
import subprocess
import sys
import types

import numpy
import pytest
import scipy.interpolate
import scipy.ndimage
import scipy.signal
import scipy.special

import minipy
import minipy.numpy as np
import minipy.scipy as sp
from minipy import grad
from minipy.compiler.jit import jit
from minipy.scipy._namespace import lift_function


def run(code):
    root = pathlib.Path(minipy.__file__).parent.parent
    return subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)


def test_scipy_is_imported_on_demand_and_its_ufuncs_then_keep_gradients():
    done = run(
        "import sys, minipy; assert 'scipy' not in sys.modules\n"
        "import scipy.special; print(minipy.grad(scipy.special.expit)(0.0)); assert 'scipy.stats' not in sys.modules"
    )
    assert (done.stdout.strip(), done.stderr) == ("0.25", "")


def test_without_scipy_the_error_says_what_to_install():
    done = run("import sys; sys.modules['scipy'] = None; import minipy; print('ok'); import minipy.scipy.special")
    assert done.stdout.strip() == "ok" and "pip install scipy" in done.stderr


@pytest.mark.parametrize(
    "name", "special linalg stats signal optimize sparse.linalg spatial.distance linalg.blas".split()
)
def test_a_module_has_every_public_name(name):
    mine, original = (importlib.import_module(f"{root}.{name}") for root in ("minipy.scipy", "scipy"))
    assert mine.__all__ == list(original.__all__)
    assert [n for n in original.__all__ if not hasattr(mine, n)] == []


def test_subpackages_are_attributes_and_unknown_names_raise():
    from minipy.scipy.integrate import quad

    assert sp.integrate.quad is quad and sp.__version__ == scipy.__version__
    assert sp.constants.c == 299792458 and sp.interpolate.BPoly is scipy.interpolate.BPoly
    with pytest.raises(ModuleNotFoundError, match="minipy.scipy.nothing"):
        importlib.import_module("minipy.scipy.nothing")
    with pytest.raises(AttributeError, match="nothing"):
        _ = sp.special.nothing


def test_functions_pickle():
    for function in (sp.special.erf, sp.special.logsumexp, sp.optimize.minimize):
        assert pickle.loads(pickle.dumps(function)) is function


def test_callbacks_may_use_minipy(engine):
    def loss(x, centre):
        return np.sum((x - centre) ** 2) + sp.special.logsumexp(x)

    centre = np.array([1.0, 1.0])
    for method in ("BFGS", "L-BFGS-B"):
        found = sp.optimize.minimize(loss, np.zeros(2), args=(centre,), jac=grad(loss), method=method)
        assert found.x == pytest.approx([0.75, 0.75], abs=1e-4)
    assert sp.integrate.quad(grad(np.sin), 0, 1)[0] == pytest.approx(numpy.sin(1))
    assert sp.integrate.solve_ivp(lambda t, y: -np.array(y), (0, 1), np.ones(1)).y[0, -1] == pytest.approx(0.368, 1e-2)


def test_callbacks_work_inside_grad():
    def f(x):
        fitted = sp.optimize.curve_fit(lambda t, slope, start: slope * t + start, [0, 1, 2], [1, 3, 5.001])[0]
        return x * fitted[0] * sp.optimize.newton(lambda t: t * t - 4, 1.0, grad(lambda t: t * t))

    assert grad(f)(1.0) == pytest.approx(4, abs=1e-2)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: sp.optimize.golden(lambda t: (t - a) ** 2),
        lambda a: sp.optimize.fmin(lambda t, a: (t[0] - a) ** 2, [0.0], args=(a,))[0],
        lambda a: sp.interpolate.KroghInterpolator([0, 1, 2], a * np.arange(3))(0.5),
        lambda a: sp.ndimage.median_filter(a * np.arange(3), 2),
        lambda a: sp.signal.medfilt(a * np.arange(3)),
        lambda a: sp.special.struve(0, a),
        lambda a: sp.special.zeta(a),
        lambda a: a * sp.stats.mstats.idealfourths(a * np.arange(5))[0],  # a list of NumPy's scalars
        lambda a: sp.stats.shapiro(a ** np.arange(4)).statistic,
        lambda a: scipy.special.struve(0, a),
        lambda a: scipy.special.logsumexp(a * np.ones(2)),
    ],
)
def test_no_route_drops_a_gradient(f):
    with pytest.raises(minipy.NoGradientFuncError):
        grad(f)(2.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda sp, a: sp.stats.norm.rvs(a, a * a, size=3, random_state=0).prod(),
        lambda sp, a: sp.stats.expon(scale=a).rvs(random_state=0) ** 2,
        lambda sp, a: sp.integrate.fixed_quad(lambda t: numpy.sin(a * t), 0, 1)[0],
        lambda sp, a: sp.integrate.fixed_quad(numpy.cos, 0, a)[0],
    ],
)
def test_what_differentiates_through_the_real_scipy_does_so_here(f):
    first, second = grad(lambda a: f(sp, a)), grad(grad(lambda a: f(sp, a)))
    assert first(2.0) == pytest.approx((f(scipy, 2 + 1e-6) - f(scipy, 2 - 1e-6)) / 2e-6)
    assert second(2.0) == pytest.approx((first(2 + 1e-6) - first(2 - 1e-6)) / 2e-6)


def _swallowing(x):
    try:
        return x * float(x)
    except Exception:
        return x


@pytest.mark.parametrize("body", [lambda x: x * x.item(), lambda x: (x, 2.0 if x > 0 else 1.0)[1], _swallowing])
def test_plain_python_in_scipy_cannot_drop_a_gradient(body):
    as_if_scipys = types.FunctionType(body.__code__, {"__name__": "scipy.misc"})
    with pytest.raises(minipy.NoGradientFuncError):
        grad(lambda x: x * lift_function(as_if_scipys)(x))(2.0)


def test_a_draw_with_tracked_parameters_is_made_once():
    ours, theirs = numpy.random.default_rng(0), numpy.random.default_rng(0)
    for name in ("norm", "gamma", "poisson"):
        grad(lambda a: [getattr(sp.stats, name).rvs(a, size=2, random_state=ours), a][1])(2.0)  # noqa: B023
        getattr(scipy.stats, name).rvs(2.0, size=2, random_state=theirs)
    assert ours.random() == theirs.random()


def test_an_unused_result_needs_no_derivative():
    assert grad(lambda x: [sp.ndimage.gaussian_filter(x, 1.0), x.sum()][1])(np.ones(2)).tolist() == [1, 1]


def test_the_error_for_a_callback_names_the_users_line():
    with pytest.raises(minipy.NoGradientFuncError, match=r"brent .*test_namespace.py"):
        grad(lambda a: sp.optimize.brent(lambda t: (t - a) ** 2))(1.0)


def test_a_report_keeps_its_attributes(engine):
    assert sp.stats.ttest_ind(np.arange(9.0), np.arange(9.0) + 1).df == 16


def test_a_function_that_refuses_read_only_arrays(engine):
    got = sp.signal.sosfilt(sp.signal.butter(2, 0.3, output="sos"), np.ones(3))
    numpy.testing.assert_allclose(got, scipy.signal.sosfilt(scipy.signal.butter(2, 0.3, output="sos"), numpy.ones(3)))


def test_an_output_array_is_written(engine):
    x, out = np.arange(4.0), np.zeros(4)
    sp.ndimage.uniform_filter(x, 3, output=out)
    numpy.testing.assert_allclose(out + 0, scipy.ndimage.uniform_filter(numpy.arange(4.0), 3))


def _compiled_losses():
    eye = numpy.eye(2)
    return {
        "special": lambda x: sp.special.logsumexp(x, b=x) + sp.special.gammainc(x, 2.0) * sp.special.polygamma(1, x),
        "stats": lambda x: sp.stats.t(3 * x[0], x[1]).logcdf(x) + sp.stats.binom.pmf(2, 5, x / 9),
        "normal": lambda x: sp.stats.multivariate_normal.logpdf(x, [0, 1], x * x),
        "linalg": lambda x: sp.linalg.expm(np.outer(x, x) / 9) @ sp.linalg.lu_solve(sp.linalg.lu_factor(eye + x), x),
        "branch": lambda x: abs(sp.linalg.sqrtm(eye * (x - 1.5) + 0.1)),
        "signal": lambda x: sp.signal.convolve(x, x, "same") * sp.signal.lfilter([1, 2], 1, minipy.stop_gradient(x)),
        "callback": lambda x: x * sp.integrate.quad(lambda t: t * minipy.stop_gradient(x)[0], 0, 1)[0],
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", _compiled_losses())
def test_jit_gives_the_eager_gradient(name):
    eager = grad(_compiled_losses()[name])
    compiled = jit(eager)
    for x in ([2.0, 3.0], [2.5, 1.8], [0.5, 2.0], [2.0, 3.0]):
        numpy.testing.assert_allclose(compiled(np.array(x)), eager(np.array(x)), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_jit_draws_anew():
    compiled = jit(lambda x: x + sp.stats.norm.rvs(size=2))
    numpy.random.seed(0)
    got = [compiled(np.zeros(2)) for _ in range(3)]
    numpy.testing.assert_allclose(got, numpy.random.RandomState(0).standard_normal((3, 2)))
