"""`jit` drops slow programs, gives up early, shares builds between shapes, and says when a function stays eager."""

import itertools
import sys
import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler import programs, race
from minipy.dispatch import scope
from minipy.native import toolchain


class Clock:
    """A call takes `compiled` seconds, unless the function's own code runs."""

    def __init__(self, compiled, eager):
        self.now, self.eager, self.compiled = 0.0, iter(eager), compiled

    def install(self, monkeypatch):
        eagerly = programs.run_eagerly

        def slow(*args):
            self.now += next(self.eager) - self.compiled
            return eagerly(*args)

        monkeypatch.setattr(programs, "run_eagerly", slow)
        monkeypatch.setattr(race, "clock", self)
        monkeypatch.setattr(race, "WORTH_ASKING", 9.5 * self.compiled)

    def __call__(self):
        self.now += self.compiled
        return self.now


def calls(f, count):
    jitted = minipy.jit(f)
    for k in range(count):
        x = numpy.arange(3.0) + k
        numpy.testing.assert_allclose(jitted(x), f(x))
    return jitted


def test_a_program_that_eager_calls_beat_is_dropped(monkeypatch):
    Clock(80e-6, itertools.repeat(10e-6)).install(monkeypatch)
    with pytest.warns(minipy.JitWarning, match="8.0 times as long as an eager call"):
        assert calls(lambda x: x + 1, 20).counts == (10, 1, 9)


@pytest.mark.parametrize("eager", [[60e-6], [10e-6, 10e-6, 90e-6]])
def test_unclear_evidence_keeps_a_program(monkeypatch, eager):
    Clock(80e-6, eager).install(monkeypatch)
    assert calls(lambda x: x + 1, 40).counts == (39 - len(eager), 1, len(eager))


def test_a_program_that_fuses_many_steps_is_not_doubted(monkeypatch):
    Clock(80e-6, []).install(monkeypatch)
    assert calls(lambda x: sum(x * k for k in range(20)), 40).counts == (39, 1, 0)


def test_a_program_far_slower_than_its_traced_call_is_doubted():
    contest = race.Race(steps=1000, python_calls=0, traced=0.05)
    for _ in range(3):
        contest.ran(0.1)
    assert contest.wants_trial


@pytest.mark.parametrize("obstacle", [lambda x: x.data, lambda x: open(__file__).close()])
def test_a_hopeless_trace_stands_down(obstacle):
    def f(x):
        obstacle(x * 1)
        y = np.sin(x) * 2
        return y, sys.getprofile(), scope.current().observer

    y, *watching = minipy.jit(f)(np.ones(2))
    assert watching == [None, None]
    numpy.testing.assert_allclose(y, [2 * numpy.sin(1)] * 2)


def test_a_long_call_is_traced_in_full_only_if_it_keeps_coming(monkeypatch):
    monkeypatch.setattr(programs, "MOST_STEPS_AT_FIRST", 10)
    monkeypatch.setattr(programs, "CALLS_FOR_A_LONG_TRACE", 5)
    jitted = calls(lambda x: sum(x * k for k in range(20)), 9)
    assert jitted.counts == (3, 2, 5) and "limit of 10 steps" in jitted.explain()


def test_a_trace_that_grows_too_long_names_the_loop_that_did_not_roll(monkeypatch):
    def f(x):
        for _ in range(5000):
            try:
                x = 0.999 * x
            finally:
                pass
        return x

    monkeypatch.setattr(programs, "MOST_STEPS_AT_FIRST", 100)
    line = f.__code__.co_firstlineno + 1
    with pytest.warns(minipy.JitWarning, match=rf"the loop at .*:{line} is not rolled, because .* limit of 100 steps"):
        y = minipy.jit(f)(np.ones(2))
    numpy.testing.assert_allclose(y, [0.999**5000] * 2)


@pytest.mark.compilers
def test_many_lengths_share_builds(monkeypatch):
    def f(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True), np.mean(x[:, 1:] * x[:, :-1])

    libraries, texts = toolchain.libraries, set()
    monkeypatch.setattr(
        toolchain, "libraries", lambda sources, flags: texts.update(sources) or libraries(sources, flags)
    )
    jitted, counts = minipy.jit(f), []
    for n in range(6, 22):
        x = numpy.random.default_rng(n).normal(size=(3, n))
        for _ in range(6):
            for got, expected in zip(jitted(x), f(x), strict=True):
                numpy.testing.assert_allclose(got, expected, rtol=1e-12)
        counts.append(len(texts))
    assert jitted.counts == (80, 16, 0)
    assert counts[2] == counts[-1]


def test_a_function_that_stays_eager_says_so_once():
    def f(x):
        open(__file__).close()
        return x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jitted = minipy.jit(f)
        for n in (1, 1, 2, 3):
            jitted(np.ones(n))
        calls(lambda x: x * 2, 3)
    (warning,) = caught
    assert warning.category is minipy.JitWarning and warning.filename == __file__
    assert "open" in str(warning.message) and f":{f.__code__.co_firstlineno + 1})" in str(warning.message)


def test_a_reason_with_no_line_gets_the_functions():
    f = lambda x: object()
    with pytest.warns(minipy.JitWarning, match=f"much_worse.py:{f.__code__.co_firstlineno}"):
        minipy.jit(f)(1.0)


def test_a_vast_state_that_keeps_changing_is_seldom_walked(monkeypatch):
    tables, walks, state = [[[k]] for k in range(30_000)], [], programs.State
    monkeypatch.setattr(programs, "State", lambda *args: walks.append(1) or state(*args))
    monkeypatch.setattr(race, "clock", lambda: 0.1 * len(walks))

    @minipy.jit
    def scaled(x):
        return x * len(tables[0])

    for count in range(2, 40):
        tables[0].append(count)
        assert scaled(np.ones(2)).tolist() == [count, count]
    assert len(walks) < 8
