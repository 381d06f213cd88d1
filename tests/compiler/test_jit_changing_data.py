"""Masks and lists of labels that differ from call to call need no new program."""

import numpy
import pytest

import minipy
import minipy.numpy as np


def leaky(x):
    y = x * x[0]
    y[y < 0] *= 0.1
    y[y > 0.5] -= x[1]
    y[x < 0] /= x[2]
    y[x > 9] += 1
    return np.sum(y**2)


def with_nan_elsewhere(x):
    y = np.where(x > 0, x, np.nan)
    y[x > 0] *= x[0]
    return y[x > 0].sum() + (x**2)[x < 0].mean()


def inputs(dtype=float):
    return [numpy.random.default_rng(seed).normal(size=20).astype(dtype) for seed in range(5)]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("f", [leaky, with_nan_elsewhere])
def test_any_count_of_a_mask(f, dtype):
    slow = minipy.value_and_grad(f)
    fast = minipy.jit(slow)
    for x in inputs(dtype):
        for got, expected in zip(fast(x), slow(x), strict=True):
            assert got.dtype == expected.dtype
            numpy.testing.assert_allclose(got, expected, rtol=1e-4 if dtype == "f4" else 1e-11)
    assert fast.counts == (4, 1, 0), fast.explain()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_other_updates_and_an_empty_mask():
    def f(x, k):
        x[x > 0] += x[x > 0]
        x[k] *= 2
        x[np.argsort(x)[:3]] -= 1
        return x[x > 3].mean()

    fast = minipy.jit(f)
    for x in (*inputs(), -numpy.ones(20)):
        expected = x.copy()
        numpy.testing.assert_allclose(fast(x, 1), f(expected, 1))
        numpy.testing.assert_allclose(x, expected)


def test_lists_of_labels():
    def f(x, labels, pairs):
        return x.reshape(4, 5)[range(4), labels] * x[np.array(pairs)].sum(), labels

    fast, rng = minipy.jit(f), numpy.random.default_rng(0)
    for x in inputs():
        args = x, rng.integers(0, 5, 4).tolist(), rng.integers(0, 20, (2, 2)).tolist()
        got, labels = fast(*args)
        numpy.testing.assert_allclose(got, f(*args)[0])
        assert labels == args[1] and {type(n) for n in (*labels, *args[1])} == {int}
    assert fast.counts == (3, 2, 0), fast.explain()
    with pytest.raises(IndexError):
        fast(x, [0, 1, 2, 5], args[2])


def test_lists_that_are_shapes():
    fast = minipy.jit(lambda x, shape: x.reshape(shape).sum(0))
    x = inputs()[0]
    for shape in [[4, 5], [5, 4], [2, 10]] * 4:
        numpy.testing.assert_allclose(fast(x, shape), x.reshape(shape).sum(0))
    assert fast.counts.compiled >= 7, fast.explain()
