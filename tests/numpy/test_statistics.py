"""Sorting and statistics at ties, at the ends of a range, and off the host."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import check_error, check_values, collect

import minipy
import minipy.numpy as np
from minipy.numpy._routing import routes

TOPICS = "sorting ufunc_methods quantiles statistics nan histograms sets".split()


def gradient(function, x):
    return numpy.asarray(minipy.grad(function)(numpy.array(x, float)))


def table(*attributes):
    return [
        pytest.param(case, id=f"{topic}/{case.id}")
        for attribute in attributes
        for topic in TOPICS
        for case in collect(attribute)[topic]
        if case.available
    ]


@pytest.fixture
def unverified(device_engine, monkeypatch):
    """Run as large arrays do on a card, where NumPy does not check the call beforehand."""
    monkeypatch.setattr(routes, "_cheap_on_host", lambda found: False)
    with numpy.errstate(all="ignore"):
        yield


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("case", table("CASES", "VALUES"))
def test_values_need_no_help_from_numpy(unverified, case):
    check_values(case)


@pytest.mark.parametrize("case", table("INVALID"))
def test_errors_need_no_help_from_numpy(unverified, case):
    check_error(case)


def test_equal_elements_take_gradients_in_stable_order(engine):
    assert_array_equal(gradient(lambda x: np.sort(x) * np.arange(4), [2, 1, 2, 1]), [2, 0, 3, 1])
    assert_array_equal(gradient(np.median, [1, 1, 1]), [0, 1, 0])


def test_the_first_occurrence_of_a_value_takes_its_gradient(engine):
    assert_array_equal(gradient(np.unique, [2, 1, 2, 1]), [1, 1, 0, 0])
    assert_array_equal(gradient(lambda x: np.intersect1d(x[:2], x[2:]), [2, 1, 2, 3]), [1, 0, 0, 0])


def test_slope_in_q_at_both_ends_is_the_one_from_inside(engine):
    assert_allclose(gradient(lambda q: np.quantile([7.0, 1.0, 2.0], q), [0, 1]), [2, 10])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", "nansum nanprod nanmean nanstd nanmax nanmedian".split())
def test_a_slice_of_nan_spoils_no_other_gradient(engine, name):
    function, nan = getattr(np, name), numpy.nan
    got = gradient(lambda x: function(x, axis=1)[0], [[1.0, nan, 3.0], [nan, nan, nan]])
    low, high = gradient(getattr(np, name.removeprefix("nan")), [1.0, 3.0])
    assert_allclose(got, [[low, 0, high], [0, 0, 0]])


def test_overwrite_input_leaves_the_input_alone(engine):
    x = np.array([3.0, 1.0, 2.0])
    assert np.median(x, overwrite_input=True) == numpy.percentile(x, 50, None, None, True) == 2
    assert x.tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x)[::2],
        lambda x: np.partition(x, 7)[7],
        lambda x: np.median(x, 0),
        lambda x: np.nanpercentile(x, [5, 60], 1),
        lambda x: np.corrcoef(x),
        lambda x: np.nanstd(x, 0),
        lambda x: np.maximum.accumulate(x),
        lambda x: np.logaddexp.reduce(x),
        lambda x: np.histogram(x, weights=x)[0],
        lambda x: np.unique(x),
    ],
)
def test_gradients_run_without_a_fallback(device_engine, function):
    x = np.array(numpy.random.default_rng(0).normal(size=(80, 80)))
    got = minipy.grad(function)(x)
    assert not np.policy.stats.fallbacks
    minipy.set_context(minipy.cpu())
    minipy.set_global_policy("auto")
    assert_allclose(got, minipy.grad(function)(x), atol=1e-10)
