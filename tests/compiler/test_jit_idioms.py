"""Everyday Python that compiles under `jit` with its eager meaning: records, extremes, histories, helpers and bars."""

import collections
import copy
import functools
import warnings

import numpy
import pytest
from jit_oracle import assert_same
from loop_programs import defined, rolling

import minipy
import minipy.numpy as np


def vectors(count=8):
    return [(numpy.random.default_rng(seed).normal(size=4),) for seed in range(count)]


def compare(function, calls, traces=1):
    """Check the results against those of eager calls, and return the explanation."""
    jitted = minipy.jit(function)
    for args in calls:
        ours, theirs = (tuple(map(np.array, args)) for _ in range(2))
        assert_same((jitted(*ours), ours), (function(*theirs), theirs))
    assert jitted.counts == (len(calls) - traces, traces, 0), jitted.explain()
    return jitted.explain()


def by_name(x, table):
    total = 0
    for row in table:
        total += x[row["at"]] * row["weight"]
    return total


def unpacked(x, table):
    total = 0
    for k, (at, weight) in enumerate(table):
        total += k * x[at] * weight
    return total


def zipped(x, table):
    total = 0
    for row, value in zip(table, x, strict=False):
        total += row["weight"] * value
    return total


def written_through(x, table):
    row = table[-1]
    table["weight"] *= 2
    row["weight"] += x[0]
    table[0]["at"] = 3
    return row["weight"] + table[1]["weight"]


@pytest.mark.parametrize("dtype", ["i8,f8", "i4,f8"])
@pytest.mark.parametrize("function", [by_name, unpacked, zipped, written_through])
def test_fields_of_records(function, dtype):
    jitted = minipy.jit(function)
    for seed, (x,) in enumerate(vectors(4)):
        table = numpy.array([((seed + k) % 4, seed - k / 3) for k in range(3)], dtype)
        table.dtype.names = "at", "weight"
        other = table.copy()
        assert float(jitted(x, table)) == pytest.approx(function(x, other))
        assert table.tolist() == other.tolist()
    assert jitted.counts == (3, 1, 0), jitted.explain()


def test_a_record_that_is_kept_is_numpys():
    def last(table):
        for row in table:
            row["f0"] += 1
        return row

    table = numpy.zeros(3, "i8,f8")
    with warnings.catch_warnings(action="ignore"):
        assert type(minipy.jit(last)(table)) is numpy.void
    assert table["f0"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("transform", [lambda f: f, minipy.value_and_grad], ids=["value", "gradient"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: max(x) * min(x),
        lambda x: x[0] + sum(max(u, 0.0) ** 2 / 2 for u in x),
        lambda x: x[0] * min(x[1], 0.25) ** 3,
    ],
)
def test_extremes_need_no_guard(function, transform):
    compare(transform(function), vectors())


def kept_in_a_variable(x):
    excess = max(x[0], 0.0) * 2
    total = excess + x[1]
    return total * np.sqrt(excess + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: max(x[0], 0.0) ** 0.5 + x[1],
        lambda x: max(x[0], 0.0) * max(x[1], 0.0) + x[1],
        lambda x: x[1] * (float(max(x[0], 0.5)) if x[0] < 0 else 1),
        lambda x: x[1] * (np.spacing(np.ones(2) * max(x[0], 0.5)).sum() if x[0] < 0 else 1),
        kept_in_a_variable,
    ],
)
def test_a_python_number_that_wins_has_no_gradient(function):
    eager = minipy.value_and_grad(function)
    with warnings.catch_warnings(action="error"):
        for fast in (minipy.jit(eager), minipy.value_and_grad(minipy.jit(function))):
            for x in map(np.array, ([-1.0, 2], [1.0, 3], [-2.0, -1], [0.5, -1])):
                assert_same(fast(x), eager(x))


def test_a_float_argument_that_wins_keeps_its_gradient():
    slope = minipy.jit(minipy.grad(lambda a: max(a, 0.0) ** 2 + a * max(a, 1.0)))
    assert [float(slope(a)) for a in (2.0, -1.0, 0.5, 3.0)] == [8, 1, 2, 12]


def test_a_loop_rolls_once_it_has_warned_of_a_dropped_gradient():
    def root(x):
        y, error = x * x + 1, 1.0
        while error > 1e-12:
            y = (y + (x * x + 1) / y) / 2
            error = float(np.abs(y * y - x * x - 1).max())
        return y.sum() + error

    with pytest.warns(minipy.GradientWarning, match="drops its gradient"):
        minipy.jit(minipy.grad(root))(np.ones(4))
    with warnings.catch_warnings(action="ignore"):
        assert "is rolled" in compare(minipy.grad(root), vectors())


@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy])
def test_copies_in_a_rolled_loop(copier):
    def f(x):
        state, total = {"y": x * 1, "more": (x[0], 1.0)}, 0.0
        for _ in range(9):
            old = copier(state)
            state["y"] *= 0.9
            total = total + old["y"].sum() * old["more"][0] + copier(x).sum()
        return total

    with rolling():
        assert "is rolled" in compare(minipy.value_and_grad(f), vectors(3))


def test_a_deep_copy_keeps_one_array_one():
    def f(x):
        a, b = x * 1, x * 2
        for _ in range(9):
            pair = copy.deepcopy([a, b])
            pair[0] += 1
            a = b = pair[0] * 0.5 + pair[1] * 0.25
        return a

    with rolling():
        compare(f, vectors(3))


@pytest.mark.parametrize("kind", [list, collections.deque, functools.partial(collections.deque, maxlen=5)])
def test_the_length_of_a_history(kind):
    def make():
        history = kind()

        def step(x):
            before = len(history)
            history.append(float(x.sum()))
            return x * before / len(history)

        return step, history

    (step, expected), (other, got) = make(), make()
    jitted = minipy.jit(other)
    for (x,) in vectors(16):
        assert_same(jitted(x), step(np.array(x)))
    assert list(got) == pytest.approx(list(expected))
    assert jitted.counts.compiled >= 11 and not jitted.counts.eager, jitted.explain()


def recording(x, losses):
    losses.append(float(np.sum(x**2).item()))
    return np.sum(x**3) / len(losses)


@pytest.mark.parametrize("transform", [lambda f: f, minipy.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("by_keyword", [False, True])
def test_appends_to_an_argument(transform, by_keyword):
    jitted = minipy.jit(transform(recording))
    for _ in range(2):
        expected, got = [], []
        for (x,) in vectors(10):
            result = jitted(x, losses=got) if by_keyword else jitted(x, got)
            assert_same(result, transform(recording)(np.array(x), expected))
        assert got == pytest.approx(expected) and {type(x) for x in got} == {float}
    assert jitted.counts.compiled >= 15 and not jitted.counts.eager, jitted.explain()


def test_lists_that_take_turns_each_get_their_items():
    jitted, expected, got = minipy.jit(recording), ([], [7.0]), ([], [7.0])
    for k, (x,) in enumerate(vectors(14)):
        assert_same(jitted(x, got[k % 2]), recording(np.array(x), expected[k % 2]))
    assert [*got[0], *got[1]] == pytest.approx([*expected[0], *expected[1]])


class Journal:
    def __init__(self):
        self.lines = []

    def note(self, message, level="info"):
        self.lines.append(f"[{level}] {message}")
        say("note: " + message)


def say(message):
    print(message)


def test_text_goes_through_helpers(capsys):
    def make():
        journal = Journal()
        return lambda x: step(x, journal), journal

    def step(x, journal):
        journal.note(f"sum {x.sum():.3f}")
        return x

    (f, expected), (g, got) = make(), make()
    jitted, shown = minipy.jit(g), []
    for function in (f, jitted):
        for (x,) in vectors():
            function(x)
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1] and got.lines == expected.lines
    assert jitted.counts == (6, 2, 0), jitted.explain()


def test_a_helper_that_reads_its_text_gets_a_string():
    def read(message, out):
        out[0] = len(message) + isinstance(message, str) + ("-" in message)

    def nested(message, out):
        out[1] = sum(len(message) for _ in range(2))

    def f(x):
        out = np.zeros(2)
        read(f"{x[0]:.1f}", out)
        nested(f"{x[1]:.1f}", out)
        return out

    jitted = minipy.jit(f)
    with warnings.catch_warnings(action="ignore"):
        for (x,) in vectors():
            assert_same(jitted(x), f(x))


@pytest.mark.parametrize("module", ["tqdm", "tqdm.auto"])
@pytest.mark.parametrize(
    "head", ["k in tqdm(range(3000), desc='steps')", "k in trange(3000)", "k, _ in enumerate(tqdm(range(3000)))"]
)
def test_progress_bars(module, head, capsys):
    pytest.importorskip("tqdm")
    text = f"def program(x):\n    for {head}:\n        x = np.sin(x) + 1e-4 * k\n    return x\n"
    jitted = minipy.jit(defined(f"from {module} import tqdm, trange\n{text}"))
    results = [jitted(x) for (x,) in vectors(3)]
    assert "3000/3000" in capsys.readouterr().err
    plain = defined(f"from {module} import tqdm, trange\n{text}", numpy)
    numpy.testing.assert_allclose(results, [plain(x) for (x,) in vectors(3)])
    assert jitted.counts == (2, 1, 0) and "is rolled" in jitted.explain(), jitted.explain()


def test_many_lengths_that_come_again_give_no_warning():
    jitted = minipy.jit(lambda x: np.sum(x * x))
    with warnings.catch_warnings(action="error"):
        for _ in range(4):
            for n in range(2, 50):
                assert jitted(np.ones(n)) == n
    assert jitted.counts.compiled


def test_a_signature_that_never_comes_again_gives_one():
    jitted = minipy.jit(lambda x, name: x * 2)
    with pytest.warns(minipy.JitWarning, match="keeps missing its guards"):
        for n in range(1200):
            jitted(np.ones(2), str(n))
