"""Loops that roll by themselves: errors, interruption, memory, threads, and the places where people write them."""

import functools
import signal
import threading
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import loop_programs
import numpy
import pytest

import minipy
import minipy.numpy as np


def assert_rolled(fast):
    assert "is rolled" in fast.explain() and fast.counts.compiled and not fast.counts.eager, fast.explain()


def out_of_bounds(out, x, k):
    for i in range(3000):
        out[i] = i + 1
        out[i] += x[k[i]]


def divides_by_zero(out, x, k):
    for i in range(3000):
        out[i] = i + 1
        out[i] += 1 / (9 - int(k[i]))


# pytest rewrites the assertions of this file, whose code then differs from its source.
asserts = loop_programs.defined(
    "def program(out, x, k):\n    for i in range(3000):\n        out[i] = i + 1\n        assert k[i] < 9"
)


def singular(out, x, k):
    for i in range(3000):
        out[i] = i + 1
        out[i] += np.linalg.solve(np.eye(2) * (9 - k[i]), x[:2])[0]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("function", [out_of_bounds, divides_by_zero, asserts, singular])
def test_an_exception_in_trip_777_is_the_eager_one(function, compiled):
    fast, x, good = minipy.jit(function), np.arange(4.0), np.arange(3000) % 4
    bad, outcomes = np.where(np.arange(3000) == 777, 9, good), []
    for _ in range(2 * compiled):
        fast(np.zeros(3000), x, good)
    for version in (function, fast):
        out = np.zeros(3000)
        with pytest.raises((IndexError, ZeroDivisionError, AssertionError, numpy.linalg.LinAlgError)) as caught:
            version(out, x, bad)
        lines = [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.name == function.__name__]
        outcomes.append((caught.type, str(caught.value), lines, out.tolist()))
    assert outcomes[0] == outcomes[1] and outcomes[1][3][777:779] == [778, 0]
    expected, got = np.zeros(3000), np.zeros(3000)
    function(expected, x, good)
    fast(got, x, good)
    numpy.testing.assert_allclose(got, expected)
    if compiled:
        assert "is rolled" in fast.explain() and fast.counts.compiled >= 2, fast.explain()


@pytest.mark.parametrize("compiled", [False, True])
def test_ctrl_c_stops_a_loop_that_never_ends(compiled):
    def climb(x, top):
        while x[0] < top:
            x = x + np.sin(x) * 0.1 + 1
        return x

    fast, x = minipy.jit(climb), np.zeros(2)
    for _ in range(2):
        (fast if compiled else minipy.jit(climb))(x, np.array(5000.0))
    timer = threading.Timer(0.7, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            fast(x, np.array(np.inf))
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    for top in (4000.0, 4500.0):
        numpy.testing.assert_allclose(fast(x, np.array(top)), climb(x, top), rtol=1e-9)
    assert "is rolled" in fast.explain() and fast.counts.compiled, fast.explain()


def diffuse(u, steps=3000):
    for _ in range(steps):
        u = u + 0.001 * np.sin(np.roll(u, 1) - u)
    return np.sum(u**3)


def test_a_small_budget_gives_the_same_gradient_within_it(monkeypatch):
    u, fast = np.linspace(0.0, 3.0, 2000), minipy.jit(minipy.grad(diffuse))
    expected = minipy.grad(diffuse)(u)  # which saves 48 MB
    monkeypatch.setenv("MINIPY_TAPE_MB", "1")
    monkeypatch.setattr("minipy.compiler.loops.routine.native._spare", [])
    monkeypatch.setattr("minipy.compiler.loops.routine.native._KEPT_BYTES", 0)
    numpy.testing.assert_allclose(fast(u), expected, rtol=1e-9, atol=1e-12)
    tracemalloc.start()
    try:
        found, peak = fast(u), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    numpy.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
    assert peak < 1.5 * 2**20
    assert_rolled(fast)


def waves(p):
    old, now, total = np.zeros(500), np.sin(np.arange(500.0)) * p[0], 0.0
    for _ in range(801):
        old[1:-1] = 2 * now[1:-1] - old[1:-1] + p[1] * np.tanh(now[2:] - 2 * now[1:-1] + now[:-2])
        old, now = now, old
        total += now[7] ** 2 if now[3] > 0 else p[0]
    return total * np.sum(now**2)


@pytest.mark.parametrize("program", [waves, lambda p: diffuse(p[0] * np.linspace(0.0, 3.0, 500) ** (1 + p[1]), 800)])
def test_second_derivatives_keep_to_the_budget_too(program, monkeypatch):
    product, p, v = minipy.hessian_vector_product(program), np.array([0.05, 0.2]), np.array([1.0, -2.0])
    expected, fast = product(p, v), minipy.jit(product)
    monkeypatch.setenv("MINIPY_TAPE_MB", "1")
    monkeypatch.setattr("minipy.compiler.loops.routine.native._spare", [])
    monkeypatch.setattr("minipy.compiler.loops.routine.native._KEPT_BYTES", 0)
    numpy.testing.assert_allclose(fast(p, v), expected, rtol=1e-8)
    tracemalloc.start()
    try:
        found, peak = fast(p, v), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    numpy.testing.assert_allclose(found, expected, rtol=1e-8)
    assert peak < 1.5 * 2**20
    assert_rolled(fast)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("text", ["plenty", "0"])
def test_a_bad_budget_is_named(text, compiled, monkeypatch):
    fast = minipy.jit(minipy.grad(functools.partial(diffuse, steps=1000)))
    if compiled:
        fast(np.arange(3.0))
    monkeypatch.setenv("MINIPY_TAPE_MB", text)
    with pytest.raises(ValueError, match="MINIPY_TAPE_MB.*positive number of megabytes"):
        fast(np.arange(3.0))


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Model:
    steps = 1000

    def run(self, u):
        return diffuse(u, self.steps)

    __call__ = run

    @classmethod
    def of_class(cls, u):
        return diffuse(u, cls.steps)


CELL = """
def program(u):
    for _ in range(1000):
        u = u + 0.001 * np.sin(np.roll(u, 1) - u)
    return np.sum(u**3)
"""
PLACES = {
    "lambda": lambda u: diffuse(u, 1000),
    "partial": functools.partial(diffuse, steps=1000),
    "method": Model().run,
    "class method": Model.of_class,
    "callable object": Model(),
    "decorated": passes_on(Model().run),
    "comprehension": lambda u: [diffuse(v, 1000) for v in [u]][0],
    "notebook cell": loop_programs.defined(CELL),
}


@pytest.mark.parametrize("place", PLACES)
def test_loops_roll_wherever_they_are_written(place):
    fast = minipy.jit(PLACES[place])
    for k in range(2):
        u = numpy.arange(3.0) + k
        assert fast(np.array(u)) == pytest.approx(loop_programs.defined(CELL, numpy)(u), rel=1e-10)
    assert_rolled(fast)


def test_a_cell_that_is_run_again_still_compiles():
    text = "rate = 2.0\ndef scaled(u):\n    return rate * u\ndef program(u):\n    return scaled(u)"
    for _ in range(2):
        fast = minipy.jit(loop_programs.defined(text))
        assert [fast(np.ones(2)).tolist() for _ in range(2)] == [[2.0, 2.0]] * 2
        assert fast.counts == (1, 1, 0), fast.explain()


def test_threads_share_a_loop_from_its_first_call():
    function = minipy.grad(functools.partial(diffuse, steps=1000))
    fast, starts = minipy.jit(function), [np.arange(3.0) * k for k in (0.5, 1.0, 1.5)]
    expected = list(map(function, starts))
    with ThreadPoolExecutor(4) as pool:
        numpy.testing.assert_allclose(list(pool.map(fast, starts * 20)), expected * 20, rtol=1e-9)
    assert fast.counts.compiled >= 40, fast.explain()


@pytest.mark.compilers
def test_complex_numbers_to_second_order():
    def spin(w):
        z, total = np.exp(1j * w), 0
        for i in range(20):
            z = z * (1 + 0.01j * w) + 0.01 * z.conj()[::-1] / (2 + 1j * i)
            total += (z[0] * z[1]).imag
        return total

    first = minipy.grad(spin)
    for function in (first, minipy.grad(lambda w: np.sum(first(w) ** 2))):
        fast = minipy.jit(function)
        for w in (np.array([0.3, 0.7]), np.array([0.4, -0.2])):
            with loop_programs.rolling():
                numpy.testing.assert_allclose(fast(w), function(w), rtol=1e-8)
        assert_rolled(fast)
