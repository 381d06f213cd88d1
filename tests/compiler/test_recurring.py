"""Large backward passes, eager and then compiled, against autograd's gradients."""

import time

import autograd
import autograd.numpy as anp
import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler import recurring
from minipy.native import background
from minipy.native.large import library

rng = numpy.random.default_rng(0)
X, Y, W = rng.standard_normal((300, 200)), rng.standard_normal((300, 200)), rng.standard_normal((200, 200)) / 15
TOKENS = rng.integers(300, size=(40, 30))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Trace the fourth pass, wait for its build, and keep its program however long it takes."""
    library.load()
    recurring.forget()
    monkeypatch.setattr(recurring, "TRACE_COST", 0)
    monkeypatch.setattr(recurring, "TRACE_COST_PER_ENTRY", 0)
    monkeypatch.setattr(recurring, "MARGIN", numpy.inf)
    monkeypatch.setattr(background, "without_waiting", lambda function, *args: function(*args))
    yield
    recurring.forget()


def compiled_passes():
    return np.policy.stats.calls["jit"]["backward pass"]


def softmax(np, x, k):
    z = x @ W
    weights = np.exp(z - np.max(z, axis=1, keepdims=True))
    return np.sum(weights / np.sum(weights, axis=1, keepdims=True) * Y)


def changing_numbers(np, x, k):
    return np.sum(np.tanh(x * (0.5 + k)) * k + (x * x + 1) ** (1.5 + k % 2) / numpy.float64(k + 1))


def overlapping_views(np, x, k):
    return np.sum(x[1:] * x[:-1]) + np.sum(np.sin(x.T)[::2] * x.T[1::2])


def picked_rows(np, x, k):
    return np.sum(np.mean(np.tanh(x[(TOKENS + k) % 300]), axis=1) ** 2)


def branches(np, x, k):
    return np.sum(np.where(x > 0, np.maximum(x, Y), np.exp(x)))


def steps_without_kernels(np, x, k):
    return np.sum(np.sin(np.cumsum(x, axis=1)) * Y) + np.linalg.slogdet(x[:20, :20] + 9 * numpy.eye(20))[1]


@pytest.mark.parametrize(
    "loss", [steps_without_kernels, softmax, changing_numbers, overlapping_views, picked_rows, branches]
)
def test_each_pass_has_the_gradient_of_its_own_call(loss):
    before = compiled_passes()
    for k in range(7):
        x = X * (1 - k / 10)
        found = minipy.grad(loss, 1)(np, x, k)
        numpy.testing.assert_allclose(found, autograd.grad(loss, 1)(anp, x, k), rtol=1e-9, atol=1e-11)
    assert compiled_passes() == before + 3


def test_writes_scalars_and_unused_variables():
    def loss(u, rate, unused):
        u = u * 1
        for _ in range(2):
            u[1:] += rate * u[:-1]
        u[0] = 0
        return np.sum(u * u)

    def pure(u, rate):
        for _ in range(2):
            u = anp.concatenate([u[:1], u[1:] + rate * u[:-1]])
        return anp.sum(u[1:] ** 2)

    before = compiled_passes()
    for k in range(6):
        *found, zero = minipy.grad(loss, (0, 1, 2))(X + k, 0.1 * k, 1.0)
        for a, b in zip(found, autograd.grad(pure, (0, 1))(X + k, 0.1 * k), strict=True):
            numpy.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)
        assert zero == 0 and isinstance(found[1], float)
    assert compiled_passes() == before + 2


def test_a_number_that_changes_late_is_not_taken_for_the_built_in_one():
    gradient = minipy.grad(lambda x, scale: np.sum(np.sin(x) * scale))
    before = compiled_passes()
    for scale in [2.0] * 5 + [3.0, 4.0] * 3:
        numpy.testing.assert_allclose(gradient(X, scale), numpy.cos(X) * scale, rtol=1e-12)
    assert compiled_passes() == before + 3


def test_gradients_are_arrays_of_their_own():
    gradient = minipy.grad(lambda x, y: np.sum((x + y) * Y), (0, 1))
    results = [g for _ in range(6) for g in gradient(X, X)]
    for k, g in enumerate(results):
        g += k
    assert all(numpy.array_equal(g, Y + k) for k, g in enumerate(results))


def test_a_zero_cotangent_stays_zero_through_a_nan_that_comes_later():
    gradient = minipy.grad(lambda w, x: np.sum(np.tanh(x @ w)[1:] ** 2))
    for _ in range(5):
        expected = gradient(W, X)
    spoiled = X.copy()
    spoiled[0] = numpy.nan
    numpy.testing.assert_allclose(gradient(W, spoiled), expected, rtol=1e-9, atol=1e-11)


def test_one_tape_with_many_cotangents():
    pull, _ = minipy.make_vjp(np.sin)(X)
    before = compiled_passes()
    for k in range(6):
        numpy.testing.assert_allclose(pull(Y + k), numpy.cos(X) * (Y + k), rtol=1e-12)
    assert compiled_passes() == before + 2


def test_a_short_script_and_the_switches_compile_nothing(monkeypatch):
    gradient, before = minipy.grad(lambda x: np.sum(np.sin(x))), compiled_passes()
    with monkeypatch.context() as patch:
        patch.setenv("MINIPY_COMPILE_BACKWARD", "0")
        for _ in range(8):
            gradient(X)
    for _ in range(8):
        minipy.repeatable(gradient)(X)
    monkeypatch.undo()
    for _ in range(30):
        gradient(X)
    assert compiled_passes() == before and not background.is_busy()


def test_passes_stay_eager_while_the_compiler_works(monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.setattr(recurring, "TRACE_COST", 0)
    monkeypatch.setattr(recurring, "TRACE_COST_PER_ENTRY", 0)
    monkeypatch.setenv("MINIPY_CACHE_DIR", str(tmp_path))
    gate, build = tmp_path / "go", background._Build
    waiting = ["/bin/sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done; exec "$@"', str(gate)]
    monkeypatch.setattr(background, "_Build", lambda command, *rest: build([*waiting, *command], *rest))
    x, gradient, before = np.array(X), minipy.grad(lambda x: np.sum(np.cos(x * 0.377))), compiled_passes()
    for _ in range(4):
        gradient(x)
    assert compiled_passes() == before
    gate.touch()
    while background.is_busy():
        time.sleep(0.02)
    for _ in range(2):
        x += 1  # the traced call's values are gone by the time that the program is checked
        numpy.testing.assert_allclose(gradient(x), -0.377 * numpy.sin(numpy.asarray(x) * 0.377), atol=1e-12)
    assert compiled_passes() == before + 1
