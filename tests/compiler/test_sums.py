"""What a gradient adds to slices, which a program gathers and reorders, against autograd."""

import re

import autograd
import autograd.numpy as anp
import numpy
import pytest

import minipy
import minipy.numpy as np

N = 70
PARTS = [slice(0, N - 2), slice(1, N - 1), slice(2, N), slice(N - 1, 1, -1)]


@pytest.fixture(autouse=True)
def no_fallback(recwarn):
    yield
    assert not recwarn.list


@pytest.mark.parametrize("seed", range(6))
def test_slices_that_overlap_and_recur(seed):
    rng = numpy.random.default_rng(seed)
    picks = [(PARTS[i], PARTS[j]) for i, j in rng.integers(4, size=(4, 2))]
    terms = rng.integers(4, size=(8, 3))

    def energy(x, np):
        y, total = np.tanh(x), 0
        for a, b, how in terms:
            u, v = y[picks[a]], (x if how % 2 else y)[picks[b]]
            total = total + np.sum(u * v.T if how < 2 else u + np.sin(v))
            y = y * y if how == 3 else y
        return total

    fast = minipy.jit(minipy.grad(lambda x: energy(x, np)))
    for x in rng.standard_normal((3, N, N)):
        numpy.testing.assert_allclose(fast(x), autograd.grad(energy)(x, anp), atol=1e-11)
    assert fast.counts.compiled == 2


def test_a_write_between_two_reads_of_a_slice_keeps_them_apart():
    def loss(x):
        y = x * 2
        first = np.sum(y[1:] ** 2) + np.sum(y[:-1] ** 3)
        y[::2] = 0
        return first + np.sum(y[1:] ** 2) + np.sum(y[:-1] * 5)

    fast = minipy.jit(minipy.grad(loss))
    for x in numpy.random.default_rng(0).standard_normal((3, 5000)):
        k = numpy.arange(5000)
        expected = 8 * x * (k > 0) + 24 * x**2 * (k < 4999) + k % 2 * (8 * x + 10 * (k < 4999))
        numpy.testing.assert_allclose(fast(x), expected, atol=1e-11)


def test_more_reads_of_the_same_slices_take_no_more_passes():
    def launches(count):
        fast = minipy.jit(minipy.grad(lambda x: sum(np.sum(x[1:] * x[:-1] * k) for k in range(2, 2 + count))))
        fast(numpy.ones(5000))
        return int(re.search(r"(\d+) launches", fast.explain())[1])

    assert launches(4) == launches(1)


def test_the_users_own_additions_keep_their_order():
    @minipy.jit
    def rounded(x, large):
        y = x.copy()
        y[1:] += large
        y[1:] += -large
        return y

    large = np.full(4999, 1.5 * 2.0**52)
    for x in numpy.arange(5000.0) + [[0], [0.25]]:
        assert numpy.array_equal(rounded(x, large)[1:], numpy.rint(x[1:]))
    assert rounded.counts.compiled == 1
