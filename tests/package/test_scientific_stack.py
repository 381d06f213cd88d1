"""NumPy code lives among SciPy, pandas and `math`, often in a package that its user cannot edit.

A comment above a test names the public report behind it; the code and data are new.
"""

import importlib
import math
import os
import subprocess
import sys
import textwrap

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy import grad
from minipy.scipy import integrate, interpolate, ndimage, sparse


def check(result, expected, tol=1e-9):
    """Same shape and same values; a NaN never passes."""
    result, expected = numpy.asarray(result), numpy.asarray(expected)
    assert result.shape == expected.shape
    numpy.testing.assert_allclose(result, expected, rtol=tol, atol=tol, equal_nan=False)


def scipy_module(name):
    return importlib.import_module("minipy.scipy." + name)


def real_scipy(name):
    return importlib.import_module("scipy." + name)


def assert_gradient(f, x):
    x = numpy.asarray(x, dtype=float)
    steps = 1e-6 * numpy.eye(x.size).reshape(-1, *x.shape)
    expected = [(float(f(np.array(x + h))) - float(f(np.array(x - h)))) / 2e-6 for h in steps]
    numpy.testing.assert_allclose(numpy.asarray(minipy.grad(f)(x)).ravel(), expected, rtol=1e-5, atol=1e-7)


def run_unchanged(folder, library, check):
    """Run `check` under `python -m minipy`, with `library` as a module beside it."""
    (folder / "theirs.py").write_text(textwrap.dedent(library))
    (folder / "main.py").write_text("import numpy as np, minipy, theirs\n" + check)
    home = os.path.dirname(os.path.dirname(minipy.__file__))
    command = [sys.executable, "-m", "minipy", str(folder / "main.py")]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": home}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


BANDS = numpy.array([[4.0, 1, 0], [2, 5, 1], [0, 1, 3]])


def test_unchanged_code_keeps_the_gradient_through_math(tmp_path):
    library = """
        import math
        import numpy as np

        def unit_x(v):
            return v[0] / math.sqrt(np.sum(v**2))
    """
    check = "g = minipy.grad(theirs.unit_x)(np.array([3.0, 4.0]))\nassert np.allclose(g, [0.128, -0.096]), g"
    run_unchanged(tmp_path, library, check)


def test_unchanged_code_keeps_the_gradient_through_scipy(tmp_path):
    library = """
        import scipy.stats as stats
        from scipy.linalg import cholesky

        def f(x):
            return stats.norm.cdf(x[0, 0]) + cholesky(x + 4)[0, 0]
    """
    check = "g = minipy.grad(theirs.f)(np.zeros((1, 1)))\nassert np.allclose(g, (2 * np.pi) ** -0.5 + 0.25), g"
    run_unchanged(tmp_path, library, check)


def test_the_error_from_real_scipy_names_minipy_scipy():
    cdf = real_scipy("stats").norm.cdf
    try:
        slope = minipy.grad(cdf)(0.0)
    except minipy.NoGradientFuncError as error:
        assert "minipy.scipy" in str(error)
    else:
        assert math.isclose(slope, (2 * math.pi) ** -0.5)


def test_a_package_is_adopted(tmp_path, monkeypatch):
    (tmp_path / "optics").mkdir()
    (tmp_path / "optics/__init__.py").write_text("from .beam import power")
    source = """
        from math import sqrt
        import numpy as np
        from scipy.special import logsumexp

        def power(x):
            x = np.asarray(x)
            out = np.zeros(2)
            out[0], out[1] = sqrt(x[0]), logsumexp(x)
            return out.sum()
    """
    (tmp_path / "optics/beam.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    check(grad(minipy.adopt("optics").power)(np.array([4.0, 4.0])), [0.75, 0.5])
    assert sys.modules["numpy"] is numpy and sys.modules["math"] is math


# HIPS/autograd#469
def test_parameters_meet_the_columns_of_a_frame():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"dose": [1.0, 2.0], "effect": [3.0, 4.0]})
    loss = lambda p: np.sum((p[0] * table["dose"] + p[1] - table["effect"]) ** 2)
    check(grad(loss)(np.array([1.0, 0.0])), [-12.0, -8.0])


# jax-ml/jax#8979
def test_fit_to_masked_observations():
    seen = np.ma.array([1.0, 99.0, 4.0], mask=[False, True, False])
    check(grad(lambda level: np.sum((level - seen) ** 2))(2.0), -2.0)


# HIPS/autograd#80
def test_constant_sparse_matrix_times_a_vector():
    steps = sparse.csr_array(numpy.array([[-1.0, 1.0, 0.0], [0.0, -1.0, 1.0]]))
    check(grad(lambda x: np.sum((steps @ x) ** 2))(np.array([0.0, 1.0, 4.0])), [-2.0, -4.0, 6.0])


# HIPS/autograd#433
def test_spsolve_in_its_right_hand_side():
    a = sparse.csc_array(numpy.array([[2.0, 1.0], [0.0, 4.0]]))
    check(grad(lambda b: sparse.linalg.spsolve(a, b)[0])(np.array([1.0, 1.0])), [0.5, -0.125])


# HIPS/autograd#684, #506
def test_odeint_in_a_rate_constant():
    def left(rate):
        path = integrate.odeint(lambda y, t, k: -k * y, [3.0], [0.0, 2.0], args=(rate,), rtol=1e-10, atol=1e-10)
        return path[-1, 0]

    check(grad(left)(0.5), -6 * numpy.exp(-1.0), 1e-5)


# HIPS/autograd#530
def test_table_lookup_in_its_query_point():
    u, v = numpy.array([0.0, 1.0, 2.0]), numpy.array([0.0, 2.0])
    table = interpolate.RegularGridInterpolator((u, v), numpy.outer(u, v) + u[:, None])
    check(grad(lambda p: table(p[None])[0])(np.array([1.25, 0.5])), [1.5, 1.25])


# jax-ml/jax#32225
def test_gaussian_filter_in_its_input():
    bell = numpy.exp(-0.5 * numpy.arange(-4, 5) ** 2)
    g = grad(lambda x: ndimage.gaussian_filter(x, 1.0)[4])(np.linspace(0.0, 1.0, 9))
    check(g, bell / bell.sum())


def test_a_sparse_factor_solves_for_an_array():
    factor = scipy_module("sparse.linalg").splu(sparse.csc_matrix(BANDS))
    numpy.testing.assert_allclose(BANDS @ factor.solve(np.ones(3)), 1)


def test_spsolve_in_assembled_entries():
    def f(entries):
        matrix = scipy_module("sparse").coo_matrix((entries, ([0, 0, 1, 1], [0, 0, 0, 1])), shape=(2, 2)).tocsc()
        return np.sum(scipy_module("sparse.linalg").spsolve(matrix, np.ones(2)))

    assert_gradient(f, [1, 2, 3, 4])


def test_sparse_diags():
    def f(x):
        return np.sum(scipy_module("sparse").diags([x[0], x[1], x[2]], [-1, 0, 1], shape=(4, 4)) @ np.arange(4.0))

    assert_gradient(f, [1, 2, 3])


def test_ndimage_convolve():
    assert_gradient(lambda x: np.sum(scipy_module("ndimage").convolve(x, BANDS, mode="reflect") ** 2), BANDS / 9)


@pytest.mark.parametrize("module", ["fft", "fftpack"])
def test_scipy_fft(module):
    assert_gradient(lambda x: np.sum(scipy_module(module).ifft(x).real ** 2), [1, 2, 4, 3])


def test_interp1d_in_its_samples():
    assert_gradient(lambda y: scipy_module("interpolate").interp1d(np.arange(4.0), y)(1.25), [1, 2, 4, 3])


def test_a_constant_masked_array_with_nothing_masked():
    seen = np.ma.asarray([1.0, 2.0, 3.0])
    assert_gradient(lambda gain: np.sum(np.dot(gain, seen) ** 2), BANDS / 9)
