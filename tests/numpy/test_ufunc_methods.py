"""What tables of smooth cases cannot show about ufunc methods: ties, long scans, costs and guards."""

import functools
import tracemalloc

import numpy
import pytest
from numpy.testing import assert_allclose

import minipy
import minipy.numpy as np
from minipy.numpy._reducing.scans import by_doubling

pytestmark = pytest.mark.quick

NAN = numpy.nan


def gradient(function, x):
    return numpy.asarray(minipy.grad(function)(numpy.array(x, float)))


@pytest.mark.parametrize(("name", "sign"), [("maximum", 1), ("fmax", 1), ("minimum", -1), ("fmin", -1)])
def test_tied_extremes_share_evenly(engine, name, sign):
    ufunc, x = getattr(np, name), sign * numpy.array([1.0, 1.0, 0.0, 2.0, 2.0, 2.0])

    def scattered(x):
        a = x[2:4].copy()
        ufunc.at(a, [0, 1, 0, 1], x[[0, 4, 1, 5]])
        return a

    thirds = [1 / 3] * 3
    assert_allclose(gradient(ufunc.reduce, x), [0, 0, 0, *thirds])
    assert_allclose(gradient(ufunc.accumulate, x), [2, 1, 0, 1 + 1 / 2 + 1 / 3, 1 / 2 + 1 / 3, 1 / 3])
    assert_allclose(gradient(lambda x: ufunc.reduceat(x, [0, 3, 4]), x), [0.5, 0.5, 0, 1, 0.5, 0.5])
    assert_allclose(gradient(scattered, x), [0.5, 0.5, 0, *thirds])


def test_fmax_gives_a_nan_no_gradient(engine):
    x = [NAN, 1.0, NAN, 3.0]
    assert_allclose(gradient(np.fmax.reduce, x), [0, 0, 0, 1])
    assert_allclose(gradient(lambda x: np.fmax.accumulate(x)[1:], x), [0, 2, 0, 1])


def test_logaddexp_reduce_of_large_and_masked_logits(engine):
    x = [[1000.0, 1000.0, -numpy.inf], [-numpy.inf] * 3]
    assert_allclose(gradient(lambda x: np.logaddexp.reduce(x, 1)[0], x), [[0.5, 0.5, 0], [0, 0, 0]])


@pytest.mark.parametrize("name", ["power", "arctan2", "divide", "logaddexp", "hypot", "multiply"])
@pytest.mark.parametrize("length", [1, 2, 3, 11, 16])
def test_reduce_matches_a_loop_to_third_order(name, length):
    ufunc, rng = getattr(np, name), numpy.random.default_rng(length)
    x, direction = rng.uniform(0.7, 1.4, (2, length))
    whole = lambda t: np.exp(ufunc.reduce(x + t * direction))
    looped = lambda t: np.exp(functools.reduce(ufunc, x + t * direction))
    for _ in range(3):
        whole, looped = minipy.grad(whole), minipy.grad(looped)
        assert float(whole(0.0)) == pytest.approx(float(looped(0.0)), rel=1e-9)


def test_long_logaddexp_accumulate_matches_its_closed_form():
    x = numpy.random.default_rng(0).normal(size=100_001)
    expected = numpy.exp(x) * numpy.cumsum(1 / numpy.cumsum(numpy.exp(x))[::-1])[::-1]
    assert_allclose(gradient(np.logaddexp.accumulate, x), expected, rtol=1e-8)


@pytest.mark.parametrize("ufunc", [numpy.maximum, numpy.logaddexp, numpy.hypot])
def test_the_scan_that_cards_run_matches_numpy(ufunc):
    x = numpy.random.default_rng(0).normal(size=(13, 2))
    pieces = [ufunc.accumulate(piece) for piece in numpy.split(x, [1, 8, 10])]
    assert_allclose(by_doubling(ufunc, x, None), ufunc.accumulate(x))
    assert_allclose(by_doubling(ufunc, x, numpy.isin(range(13), [0, 1, 8, 10])), numpy.concatenate(pieces))


def test_add_at_allocates_nothing_of_the_targets_size():
    peaks = []

    def loss(x):
        a = np.zeros(1_000_000)
        tracemalloc.start()
        for _ in range(3):
            np.add.at(a, [5, 7, 5], x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        return a[5]

    assert_allclose(gradient(loss, [1.0, 2.0, 3.0]), [3, 0, 3])
    assert peaks[0] < 100_000


@pytest.mark.parametrize("ufunc", [numpy.add, numpy.maximum])
def test_at_refuses_a_tracked_value_for_a_plain_array(ufunc):
    plain = numpy.zeros(2)
    with pytest.raises(minipy.NoGradientFuncError, match="plain NumPy array"):
        gradient(lambda x: ufunc.at(plain, [0, 1], x), [1.0, 2.0])
    assert not plain.any()


def test_methods_of_a_ufunc_without_rules_raise():
    with pytest.raises(minipy.NoGradientFuncError):
        gradient(numpy.frompyfunc(max, 2, 1).reduce, [1.0, 2.0])
