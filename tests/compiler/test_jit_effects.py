"""Random draws and custom operators, which a program repeats as calls of Python."""

import random

import numpy
import pytest
from jit_oracle import assert_ran, assert_same, check, compiling_engines, vector, vectors

import minipy
import minipy.numpy as np

pytestmark = pytest.mark.quick

X = vector(0)


def compare_streams(make, calls, traces=1, because=None):
    """`make()` seeds what it needs and returns a function."""
    function = make()
    expected = [function(*args) for args in calls], numpy.random.rand()
    jitted = minipy.jit(make())
    assert_same(([jitted(*args) for args in calls], numpy.random.rand()), expected)
    assert_ran(jitted, traces, because)


def seeded(function):
    def make():
        numpy.random.seed(0)
        random.seed(0)
        return function

    return make


def shuffled(x):
    y = x.copy()
    np.random.shuffle(y)
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.randn(4),
        lambda x: (np.random.rand(4), np.random.rand(4)),
        lambda x: (np.random.rand(3), x)[1],
        lambda x: x * np.random.randn(),
        lambda x: x * numpy.random.randn() + numpy.random.randint(3),
        lambda x: x[np.random.randint(0, 4, 3)],
        lambda x: (np.random.permutation(x), np.random.choice(x, 2), shuffled(x)),
        lambda x: (np.random.seed(3), np.random.rand(2)),
        lambda x: x + np.random.default_rng(1).normal(size=4),
        lambda x: np.random.RandomState(1).randn(3),
        minipy.grad(lambda x: np.sum(np.random.normal(x, x * x) ** 2)),
    ],
)
def test_draws_are_the_eager_ones(function):
    compare_streams(seeded(function), vectors(4))


@pytest.mark.parametrize("kind", ["default_rng", "RandomState"])
def test_captured_and_passed_generators(kind):
    def make():
        numpy.random.seed(0)
        rng = getattr(np.random, kind)(5)
        return lambda x: x + rng.standard_normal(4) * rng.standard_normal()

    compare_streams(make, vectors(4))
    ours, theirs = (getattr(np.random, kind)(5) for _ in range(2))
    jitted = minipy.jit(lambda rng: rng.normal(size=3))
    assert_same([jitted(ours) for _ in range(3)], [theirs.normal(size=3) for _ in range(3)])
    assert_ran(jitted)


def test_a_failed_guard_restores_the_stream():
    def noisy(x):
        noise = np.random.randn(3)
        return noise if noise[0] > 0 else x

    compare_streams(seeded(noisy), vectors(12), traces=2)
    compare_streams(seeded(lambda: [5, 7][np.random.randint(2)]), [()] * 12, traces=2)


def test_an_unseeded_generator_is_new_each_time():
    jitted = minipy.jit(lambda: np.random.default_rng().random(2))
    assert len({float(jitted()[0]) for _ in range(4)}) == 4
    assert_ran(jitted)


@pytest.mark.parametrize("function", [lambda: next(map(numpy.random.rand, [2])), lambda: random.random()])
def test_unrecorded_draws_stay_eager(function):
    compare_streams(seeded(function), [()] * 3, because="does not record")


def test_an_unrecorded_draw_of_the_spare_normal():
    def make():
        numpy.random.seed(0)
        numpy.random.randn()  # makes a pair, and keeps one
        return lambda: next(iter(numpy.random.randn, None))

    compare_streams(make, [()] * 3, because="does not record")


new_generator = numpy.random.default_rng
PLAIN = numpy.random.default_rng(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda: numpy.random.default_rng().random(),
        lambda: new_generator().random(),
        lambda: random.Random().random(),
        lambda: PLAIN.random(),
        lambda: PLAIN.spawn(1)[0].random(),
        lambda draw=PLAIN.random: draw(),
        lambda: np.random.default_rng(np.random.SeedSequence()).random(),
        lambda: np.random.Generator(np.random.PCG64()).random(),
    ],
)
def test_unrecorded_generators_are_never_replayed(function):
    jitted = minipy.jit(function)
    assert len({jitted() for _ in range(4)}) == 4


def sine_and_cosine(kind, module):
    @minipy.customop(kind)
    def both(x, scale=1):
        return scale * module.sin(x), module.cos(x)

    return both.def_grad(lambda ans, x, scale=1: lambda g: scale * g[0] * ans[1] - g[1] * module.sin(x))


def check_operator(both):
    def loss(x, scale):
        sine, cosine = both(x * 2, scale=scale)
        return np.sum(sine * cosine + both(x)[1])

    jitted = check(minipy.value_and_grad(loss), [(vector(k), k + 0.5) for k in range(3)])
    assert "Python call" in jitted.explain()


@compiling_engines
def test_numpy_operator(engine):
    check_operator(sine_and_cosine("numpy", numpy))


def test_mxnet_operator(mxnet):
    check_operator(sine_and_cosine("mxnet", mxnet.nd))


def test_an_operator_runs_in_each_call_and_sees_its_own_state():
    seen = []
    count = minipy.customop("numpy")(lambda x: (seen.append(x), x * len(seen))[1])
    jitted = minipy.jit(lambda x: count(x + 1))
    assert_same([jitted(X * k) for k in range(3)], [(X * k + 1) * (k + 1) for k in range(3)])
    assert_same(seen, [X.asnumpy() * k + 1 for k in range(3)])
    assert_ran(jitted)


def test_an_operator_whose_shape_changes():
    positive = minipy.customop("numpy")(lambda x: x[x > 0])
    check(lambda x: positive(x) * 2, [(np.array(v),) for v in ([1.0, 2], [1.0, -2], [3.0, 4])], traces=2)


def test_an_operator_that_draws():
    noise = minipy.customop("numpy")(lambda x: x + numpy.random.rand(4))
    compare_streams(seeded(lambda x: noise(x)), vectors(), because="does not record")
