"""Gradients through other names for tracked memory."""

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy import core

X = numpy.array([0.7, 1.3, -0.4])


def assigned(plain):
    rows = np.zeros((1, 3))
    rows[:] = [plain]
    return rows


USES = [np.sum, lambda p: np.sum(a=p), lambda p: np.concatenate([p]), lambda p: np.array([[p]]), assigned]
USES += [lambda p: np.zeros(3) + [p], np.asarray, np.ravel, np.positive, np.transpose, lambda p: np.reshape(p, 3)]


@pytest.mark.parametrize("use", USES)
def test_a_plain_array_carries_what_was_written_to_its_memory(engine, use):
    def f(x):
        plain = numpy.zeros(3)
        np.asarray(plain)[:] = x * x
        return np.sum(use(plain)) + np.sum(x)

    numpy.testing.assert_allclose(minipy.grad(f)(X), 2 * X + 1)


@pytest.mark.parametrize("seed", [lambda w: np.ones(3), lambda w: 1 + 0 * w])
def test_an_earlier_vjp_is_a_constant_to_core_grad(engine, seed):
    w = np.array(X)
    pull, _ = minipy.make_vjp(lambda x: np.exp(x * w))(np.ones(3))
    numpy.testing.assert_allclose(core.grad(lambda w: pull(seed(w)) * w)(w), X * numpy.exp(X))


def test_a_vjp_made_under_core_grad_follows_the_array(engine):
    def f(w):
        pull, _ = minipy.make_vjp(lambda x: np.exp(x * w))(np.ones(3))
        return core.grad(lambda w: w * w)(w) + pull(np.ones(3))

    numpy.testing.assert_allclose(core.grad(f)(np.array(X)), 2 + (1 + X) * numpy.exp(X))
