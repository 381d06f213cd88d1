"""A new program is tried against its traced call: faults are caught, and sensitive work raises no alarm."""

import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.compiler.targets import cpu_text

X = numpy.linspace(0.5, 3.0, 1000)


def break_tanh(monkeypatch, condition):
    prelude = cpu_text.prelude() + f"\n#if {condition}\n#define m_tanh m_sin\n#endif\n"
    monkeypatch.setattr(cpu_text, "prelude", lambda: prelude)


def returned(x):
    return np.tanh(x)


def written(x):
    x[1:] = np.tanh(x[1:])


def handed_on(x):
    return np.random.default_rng(0).normal(np.tanh(x), 0.0)


@pytest.mark.parametrize("function", [returned, written, handed_on])
@pytest.mark.parametrize(("condition", "compiled"), [("defined(__OPTIMIZE__)", 2), ("1", 0)])
def test_wrong_code_is_never_used(monkeypatch, function, condition, compiled):
    break_tanh(monkeypatch, condition)
    jitted = minipy.jit(function)
    with pytest.warns(RuntimeWarning, match="other results than NumPy") as caught:
        for scale in (1, 2, 3):
            ours, theirs = np.array(scale * X), np.array(scale * X)
            found, expected = jitted(ours), function(theirs)
            numpy.testing.assert_allclose(ours, theirs)
            assert expected is None or np.allclose(found, expected)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert jitted.counts.compiled == compiled, jitted.explain()


def test_a_lost_store_is_not_taken_for_memory_that_the_user_left_unset(monkeypatch):
    monkeypatch.setattr(cpu_text.CpuText, "store", lambda self, s, line: f"\n#ifndef __OPTIMIZE__\n{line}\n#endif\n")
    jitted = minipy.jit(lambda x: np.cos(x) * 0.731)
    with pytest.warns(RuntimeWarning, match="other results than NumPy"):
        for scale in (1, 2, 3):
            numpy.testing.assert_allclose(jitted(scale * X), numpy.cos(scale * X) * 0.731)
    assert jitted.counts.compiled == 2


def test_a_program_that_cannot_be_nudged_is_dropped_without_blaming_the_compiler(monkeypatch):
    break_tanh(monkeypatch, "1")
    jitted = minipy.jit(lambda x: np.tanh(x) * len({*x[1:9]}) / 8)
    with pytest.warns(minipy.JitWarning, match="only for these very values") as caught:
        for _ in range(2):
            numpy.testing.assert_allclose(jitted(X), numpy.tanh(X))
    assert len(caught) == 1


def chaotic(x):
    for _ in range(80):
        x = np.sin(3.1 * x + np.mean(x)) * np.exp(np.cos(x))
    return x, x > 0, np.argmax(x)


def partly_unset(x):
    out = np.empty(2 * len(x))
    out[::2] = x
    return out


SENSITIVE = {
    "chaotic": chaotic,
    "cancelling": lambda x: np.sum(np.exp(x) - np.mean(np.exp(x))),
    "difference": lambda x: np.exp(x) ** 3 - np.exp(3 * x),
    "ill_conditioned": lambda x: np.linalg.solve(np.exp(-((x[:40, None] - x[:40]) ** 2)), np.sin(x[:40])),
    "unset": partly_unset,
    "not_finite": lambda x: np.log(x - 1) / (x - x[3]),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", SENSITIVE)
def test_no_false_alarm(name, dtype):
    jitted = minipy.jit(SENSITIVE[name])
    with warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("error")
        jitted(X.astype(dtype)), jitted(X.astype(dtype))
    assert jitted.counts == (1, 1, 0), jitted.explain()


def test_the_check_has_no_effects():
    calls = []

    @minipy.customop("numpy")
    def counted(x):
        calls.append(1)
        return x + 1

    def step(x, rng):
        x += counted(x) * rng.normal(size=3)

    ours, theirs, generators = np.ones(3), np.ones(3), [np.random.default_rng(1) for _ in range(2)]
    minipy.jit(step)(ours, generators[0])
    assert len(calls) == 1
    step(theirs, generators[1])
    assert np.array_equal(ours, theirs) and generators[0].random() == generators[1].random()
