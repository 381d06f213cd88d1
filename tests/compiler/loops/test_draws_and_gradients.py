"""Random draws and `grad` inside rolled loops, and the check of a loop's native code."""

import math

import loop_programs
import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler.loops import checking
from minipy.compiler.targets import cpu_text


def brownian(p, rng):
    x = np.zeros(3)
    for _ in range(1000):
        x = x - 0.01 * p[0] * x + 0.1 * rng.normal(0.0, p[1], 3) + 0.01 * rng.standard_normal()
    return np.sum(x**2)


def metropolis(p, rng):
    x, total = 0.0, 0.0
    for _ in range(800):
        proposal = x + p[0] * rng.normal()
        if rng.random() < np.exp(p[1] * (x * x - proposal * proposal)):
            x = proposal
        total += x * x
    return total


def gillespie(p, rng):
    t, count = 0.0, 50
    while t < 30:
        t = t + rng.exponential(1 / (p[0] * 20 + p[1] * count))
        count += 1 if rng.uniform() * (p[0] * 20 + p[1] * count) < p[0] * 20 else -1
    return t


def paths(p, rng):
    total = 0.0
    for _ in range(20):
        price = 1.0
        for _ in range(100):
            price *= rng.lognormal(0.001 * p[0], 0.01 * p[1])
        total += max(price - 1, 0.0)
    return total


def sometimes(p, rng):
    total = p[0] * 1
    for _ in range(500):
        if rng.random() < 0.3:
            total = 0.9 * total + p[1] * rng.random()
        if total > 40:
            break
    return total


def counts(p, rng):
    table = np.zeros(5)
    for _ in range(900):
        table[rng.poisson(2.0) % 5] += p[0] * rng.binomial(4, 0.5, size=2).sum() * p[1]
    return np.sum(table**2)


def reluctant(p, rng):
    x = 0.0
    for _ in range(300):
        proposal = x + p[0] * rng.normal()
        if abs(proposal) < abs(x) or rng.random() < np.exp(p[1] * (x * x - proposal * proposal)):
            x = proposal
    return x * x


def resampled(p, rng):
    x, count, total = np.linspace(-1, 1, 5), 3, 0.0
    for _ in range(300):
        weights = np.exp(-p[1] * x**2)
        x = 0.9 * x[rng.choice(5, size=5, p=weights / weights.sum())] + p[0] * rng.normal(size=5)
        count = rng.binomial(count, 0.5) + rng.poisson(1 + x[0] ** 2)
        total += count * np.sum(x**2)
    return total


def assert_rolled(jitted, compiled):
    report = jitted.explain()
    assert "is rolled" in report and "not rolled" not in report and jitted.counts.compiled == compiled, report


@pytest.mark.parametrize("kind", ["default_rng", "RandomState"])
@pytest.mark.parametrize("program", [brownian, metropolis, gillespie, paths, sometimes, counts, reluctant, resampled])
def test_draws_follow_the_eager_stream(program, kind):
    eager = minipy.value_and_grad(program)
    jitted, ours, theirs = minipy.jit(eager), getattr(np.random, kind)(1), getattr(np.random, kind)(1)
    for scale in (1.0, 0.9, 0.8):
        p = np.array([1.0, 0.5]) * scale
        for found, expected in zip(jitted(p, ours), eager(p, theirs), strict=True):
            numpy.testing.assert_allclose(found, expected, rtol=1e-9)
        assert ours.standard_normal() == theirs.standard_normal()
    assert_rolled(jitted, 2)


def test_stretches_that_run_again_get_the_same_draws(monkeypatch):
    monkeypatch.setenv("MINIPY_TAPE_MB", "0.005")
    second = minipy.grad(lambda p, rng: minipy.grad(resampled)(p, rng)[0])
    for eager in minipy.grad(resampled), second:
        jitted, ours, theirs = minipy.jit(eager), np.random.default_rng(1), np.random.default_rng(1)
        for p in np.array([[1.0, 0.5], [0.9, 0.4]]):
            numpy.testing.assert_allclose(jitted(p.copy(), ours), eager(p, theirs), rtol=1e-9)
        assert_rolled(jitted, 1)


def test_a_lattice_needs_no_python_for_its_draws():
    def lattice(beta):
        spins = np.ones((5, 4))
        for _ in range(400):
            i, j = np.random.randint(-2, 3, 2)
            k = np.random.randint(4)
            cost = 2 * spins[i, k] * (spins[i - 1, k] + spins[j, k - 1])
            if cost <= 0 or np.random.uniform(0, 2) < np.exp(-beta * cost):
                spins[i, k] *= -1
        return spins

    jitted, found = minipy.jit(lattice), []
    for function in (lattice, jitted):
        np.random.seed(3)
        found.append([function(beta) * np.random.randn() for beta in (0.1, 0.2, 0.3)])
    numpy.testing.assert_array_equal(*found)
    assert_rolled(jitted, 2)
    assert "each of its random draws" not in jitted.explain()


def test_examples_of_a_batch_get_their_eager_draws():
    def walk(x, rng):
        for _ in range(4):
            x = np.sin(x) + rng.normal()
        return x

    batch = minipy.vmap(walk, (0, None))
    with loop_programs.rolling():
        found, expected = (f(np.zeros(3), np.random.default_rng(0)) for f in (minipy.jit(batch), batch))
    numpy.testing.assert_allclose(found, expected, rtol=1e-12)


def test_draws_from_the_global_generator():
    def walk(x):
        for _ in range(2000):
            x = 0.99 * x + np.random.randn(2) * np.random.rand()
        return x

    jitted, found = minipy.jit(walk), []
    for function in (walk, jitted):
        np.random.seed(3)
        found.append([*(function(np.ones(2)) for _ in range(3)), np.random.rand(2)])
    numpy.testing.assert_allclose(*found, rtol=1e-12)
    assert_rolled(jitted, 2)


def energy(q, stiffness):
    total = np.sum(stiffness * np.cos(q))
    for k in range(1, len(q)):
        total += 0.5 * (q[k] - q[k - 1]) ** 2 if q[k] > 0 else np.exp(q[k])
    return total


FORCE = minipy.grad(energy)


def leapfrog(stiffness):
    q, v = np.linspace(-1.0, 1.0, 6), np.zeros(6)
    for _ in range(40):
        v = v - 0.05 * FORCE(q, stiffness)
        q = q + 0.05 * v
    return np.sum(q**3)


def descent(rate):
    x = np.linspace(0.0, 1.0, 8)
    model, losses = {"w": np.ones(8), "b": 0.5}, []
    for _ in range(300):
        loss, g = minipy.value_and_grad(lambda m: np.mean((np.tanh(m["w"] * x + m["b"]) - x) ** 2))(model)
        model = {key: model[key] - rate * g[key] for key in model}
        losses.append(loss)
    return np.mean(np.array(losses))


def newton(a):
    f = lambda x: math.pi * x**4 / 4 - a * x
    x = 1.0
    while abs(minipy.grad(f)(x)) > 1e-12:
        x = x - minipy.grad(f)(x) / minipy.grad(minipy.grad(f))(x)
    return x


@pytest.mark.parametrize("program", [leapfrog, descent, newton])
def test_gradients_inside_a_loop(program):
    for eager in (program, minipy.grad(program), *[minipy.grad(minipy.grad(program))] * (program is newton)):
        jitted = minipy.jit(eager)
        for value in (0.7, 0.9):
            numpy.testing.assert_allclose(jitted(value), eager(value), rtol=1e-8)
        assert_rolled(jitted, 1)


@pytest.mark.parametrize("differentiated", [False, True])
@pytest.mark.parametrize(("condition", "outcome"), [("defined(__OPTIMIZE__)", "is rolled"), ("1", "is not rolled")])
def test_wrong_code_is_never_used(monkeypatch, condition, outcome, differentiated):
    def relax(x):
        for _ in range(12):
            x = np.cos(x) if x > 0 else -x
        return x

    # Only the reverse sweep takes a sine.
    broken = "m_sin" if differentiated else "m_cos"
    prelude = cpu_text.prelude() + f"\n#if {condition}\n#define {broken}(x) m_tanh(x)\n#endif\n"
    monkeypatch.setattr("minipy.compiler.loops.routine.text.cpu_text", type("Text", (), {"prelude": lambda: prelude}))
    monkeypatch.setattr(checking, "_trusted", set())
    eager = minipy.grad(relax) if differentiated else relax
    jitted = minipy.jit(eager)
    with pytest.warns(RuntimeWarning, match="other results than NumPy"):
        for value in (0.3, 0.4):
            numpy.testing.assert_allclose(jitted(np.float64(value)), eager(np.float64(value)), rtol=1e-12)
    assert outcome in jitted.explain()


def test_the_writes_of_a_trip_that_stops_raise_no_false_alarm(recwarn):
    def backwards(x):
        states = {-1: x * 1}
        for t in range(300):
            states[t] = np.tanh(states[t - 1] + x)
        for t in reversed(range(300)):
            states[t - 1] = states[t - 1] + 0.5 * states[t]
        return states[-1]

    x = np.array([0.3, 0.4, 0.5, 0.6])
    with loop_programs.rolling():
        numpy.testing.assert_allclose(minipy.jit(backwards)(x), backwards(x))
    assert not recwarn.list
