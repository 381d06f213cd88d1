"""Gradients through other names for tracked memory."""

import operator
import warnings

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

    with pytest.warns(minipy.GradientWarning, match="plain NumPy array shares"):
        numpy.testing.assert_allclose(minipy.grad(f)(X), 2 * X + 1)


WRITES = [
    lambda plain, x: operator.setitem(np.ravel(plain), ..., x),
    lambda plain, x: operator.setitem(np.asarray(plain[1:]), 0, x[0]),
    lambda plain, x: operator.setitem(np.transpose(plain), [2, 0, 1], x),
    lambda plain, x: operator.iadd(np.atleast_2d(plain), x),
    lambda plain, x: np.exp(x, out=np.asarray(plain)),
    lambda plain, x: np.add.at(np.reshape(plain, 3), [0, 0, 1], x),
    lambda plain, x: operator.setitem(np.frombuffer(plain), ..., x),
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("make", [lambda: numpy.zeros(3), lambda: numpy.zeros(6)[3:]])
@pytest.mark.parametrize("transform", [lambda f: f, minipy.jit])
def test_a_write_that_a_plain_array_could_read_warns(write, make, transform):
    def f(x):
        held = {"plain": make()}
        write(held["plain"], x)
        return np.sum(held["plain"] * 2) + np.sum(x)

    with pytest.warns(minipy.GradientWarning, match="plain NumPy array shares") as caught:
        transform(minipy.grad(f))(X)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("make", [lambda: np.zeros(3), lambda: np.zeros((3, 1)).sum(1), lambda: np.tile(0.0, 3)])
def test_a_plain_view_of_our_own_buffer_warns_while_it_lives(make):
    def f(x, keep):
        buffer = make()
        seen = numpy.asarray(buffer) if keep else numpy.asarray(buffer).copy()
        buffer[:] = x
        return np.sum(seen * 2) + np.sum(buffer)

    with pytest.warns(minipy.GradientWarning, match="plain NumPy array shares"):
        minipy.grad(f)(X, True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        numpy.testing.assert_allclose(minipy.grad(f)(X, False), 1)


@pytest.mark.filterwarnings("error::minipy.GradientWarning")
@pytest.mark.parametrize("write", WRITES[:-1])
def test_a_buffer_that_no_plain_array_can_read_is_silent(engine, write):
    def f(x, buffer):
        before = x * buffer[::-1]
        write(buffer, x)
        return np.sum(buffer**2) + np.sum(before)

    expected = minipy.grad(f)(X, np.ones(3))
    numpy.testing.assert_allclose(minipy.grad(f)(X, numpy.ones(3)), expected)
    numpy.testing.assert_allclose(minipy.grad(lambda x: f(x, np.asarray(numpy.ones(3))))(X), expected)


def test_an_argument_that_is_also_read_through_a_closure_warns():
    plain = numpy.zeros(3)

    def f(x, buffer):
        buffer[:] = x
        return np.sum(plain * 2) + np.sum(x)

    with pytest.warns(minipy.GradientWarning, match="plain NumPy array shares"):
        minipy.grad(f)(X, plain)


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
