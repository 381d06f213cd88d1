"""What the table in `cases/numerics.py` cannot show: high orders, special points and where the work runs."""

import math

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.numpy._sequences import convolution


def derivative(function, order):
    for _ in range(order):
        function = minipy.grad(function)
    return function


@pytest.mark.parametrize("order", range(7))
def test_sinc_to_any_order(order):
    # sinc(x) is the integral of cos(pi x t) over t in [0, 1], which Gauss's rule gives to rounding.
    x = numpy.array([0, 1e-200, 1e-8, *numpy.linspace(-3, 3, 41), 11.5])
    nodes, weights = numpy.polynomial.legendre.leggauss(60)
    t = math.pi * (nodes + 1) / 2
    expected = (t**order * numpy.cos(x[:, None] * t + order * math.pi / 2)) @ weights / 2
    numpy.testing.assert_allclose(derivative(np.sinc, order)(np.array(x)), expected, atol=1e-13 * math.pi**order)


@pytest.mark.parametrize("order", [1, 2, 3, 4, 8])
def test_i0_to_any_order(order):
    special = pytest.importorskip("scipy.special")
    x = numpy.array([0, 1e-200, 1e-8, -0.5, 3, 8, 21.99, 22.01, -31.9, 32.1, 90, 700])
    numpy.testing.assert_allclose(derivative(np.i0, order)(x), special.ivp(0, x, order), rtol=1e-12, atol=1e-100)


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arccosh", "arctanh", "sqrt", "log"])
@pytest.mark.parametrize("side", [0.0, -0.0])
def test_derivatives_along_a_branch_cut_keep_to_its_side(name, side):
    def at(shift):
        return numpy.array([complex(x + shift, side) for x in (-2.0, 2.0)])

    expected = (getattr(numpy, name)(at(1e-6)) - getattr(numpy, name)(at(-1e-6))) / 2e-6
    numpy.testing.assert_allclose(minipy.grad(lambda z: getattr(np, name)(z).real)(at(0)), expected, atol=1e-8)


@pytest.mark.parametrize("block", [1, 20, 1000])
@pytest.mark.parametrize("lengths", [(7, 1), (7, 4), (5, 5)])
def test_the_convolution_that_cards_run(monkeypatch, block, lengths):
    monkeypatch.setattr(convolution, "_BLOCK", block)
    long, short = (numpy.random.default_rng(n).standard_normal(n) for n in lengths)
    long[1] = numpy.nan
    numpy.testing.assert_allclose(convolution.full_by_blocks(long, short), numpy.convolve(long, short))
    numpy.testing.assert_allclose(convolution.valid_by_blocks(long, short), numpy.convolve(long, short, "valid"))


def test_roots_move_with_a_leading_coefficient_of_zero():
    # The root of a x**2 + x - 2 near 2 has the derivative -r**2 / p'(r) in a.
    numpy.testing.assert_allclose(minipy.grad(np.roots)(np.array([0.0, 1.0, -2.0])), [-4, -2, -1])


@pytest.mark.parametrize(
    "function", [lambda p: np.polymul(p, [1, 2]), lambda p: np.polydiv(p + [1, 0, 0], [1, 1, 0])[1]]
)
def test_a_dropped_leading_coefficient_counts_in_the_polynomial_and_is_loud_in_the_array(function):
    def value(p):
        return np.polyval(function(p), 2.0)

    p = np.array([0.0, 1.0, 3.0])
    slopes = [value(p + step) - value(p) for step in numpy.eye(3)]  # both are linear
    numpy.testing.assert_allclose(minipy.grad(value)(p), slopes)
    with pytest.raises(minipy.NoGradientFuncError, match="coefficient of zero"):
        minipy.grad(function)(p)


def test_polyfit_warns_of_a_deficient_rank():
    with pytest.warns(UserWarning if hasattr(numpy, "RankWarning") else RuntimeWarning, match="conditioned"):
        minipy.grad(lambda y: np.polyfit([1.0, 1.0, 1.0], y, 1))(np.ones(3))


def test_nan_to_num_writes_to_a_plain_array_and_copies_a_read_only_one():
    x = numpy.array([numpy.nan, 1.0])
    assert np.nan_to_num(np.broadcast_to(x, (1, 2))).tolist() == [[0, 1]] and numpy.isnan(x[0])
    np.nan_to_num(x, copy=False, nan=5)
    assert x.tolist() == [5, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.round(x, 2) + np.fix(x) + np.nan_to_num(x) + np.isclose(x, 1) + np.isposinf(x) + np.isreal(x),
        lambda x: np.interp(x, x, x) + np.interp(x, x, x, period=3) + np.convolve(x, x[:5], "same"),
        lambda x: np.gradient(x, x, edge_order=2) + np.unwrap(x) + np.diff(x, prepend=0),
        lambda x: np.polyval(x[:3], x) + np.sinc(x) + np.i0(x) + np.angle(x),
    ],
)
def test_nothing_falls_back_to_the_host(device_engine, function):
    result = function(np.array(numpy.linspace(0, 2, 5000)) * 2)
    assert not np.policy.stats.fallbacks and result.context == minipy.gpu(0)
