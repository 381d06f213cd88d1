"""Stores, appends, output and draws compile, and have their eager effect on every call."""

import collections
import dataclasses
import json
import logging
import math
import types

import numpy
import pytest
from jit_oracle import assert_same, check, vector, vectors

import minipy
import minipy.numpy as np
from minipy.errors import GradientWarning

LOG = logging.getLogger("a user's")
Point = collections.namedtuple("Point", "t x")
CALLS = 0


class Model:
    made = 0

    def __init__(self):
        self.w, self.t, self.total, self.best, self.last = np.ones(4), 0, 0, math.inf, None
        self.history, self.curves, self.recent = [], {"loss": []}, collections.deque(maxlen=3)
        self.params, self.layers, self.pair = {"w": np.ones(4), "n": 0}, [np.ones(4), 0.5], (np.ones(4), 0)
        self.rng = numpy.random.default_rng(1)


def attributes(m, x):
    m.t += 1
    m.w = m.w - x / (1 - 0.9**m.t)
    m.last = loss = np.sum(m.w)
    m.total += float(loss)
    m.best = min(m.best, loss.item())
    m.added = m.w
    return m.t, m.w is m.added


def items(m, x):
    m.params["w"] = m.params["w"] + x
    m.params["n"] += int(np.sum(x > 0))
    m.layers[0], m.layers[1] = m.layers[0] * m.layers[1], m.layers[1] * 0.9


def new_containers(m, x):
    m.params = {name: value + 1 for name, value in m.params.items()}
    m.pair = m.pair[0] + x * m.pair[1], m.pair[1] + 2
    m.last = m.params


def appends(m, x):
    m.t += 1
    m.history.append({"t": m.t, "at": Point(m.t, x * 2)})
    m.curves["loss"] += [float(x[0]), x[1]]
    m.recent.append(f"{m.t}: {x[0]:.3f}")


def reads_the_last(m, x):
    m.history.append(0.9 * m.history[-1] + float(x[0]) if m.history else 0.0)
    return m.history[-1]


def text(m, x):
    m.t += 1
    y = x * 2
    line = "step %d" % m.t + " of {} {n!r}".format(x[0], n=m.t)  # noqa: UP031, UP032
    line += f" {y[1]:>{8}.2f}" + str(y)
    print(line, y, [m.t, x[2]], sep="|")
    y[0] = 0
    LOG.warning("%s at %d", y, m.t)
    LOG.debug(f"{y}")
    if x[0] > 0:
        print("positive", end="")


def draws(m, x):
    m.w = m.w + numpy.random.randn(4) * m.rng.normal() + x[numpy.random.randint(4)]
    if x[0] > 0:
        m.total += numpy.random.rand()


def long_loop(m, x):
    for _ in range(100):
        m.t += 1
        m.w = 0.99 * m.w + x * m.t
        m.history.append(float(m.w[0]))


def reads_all(m, x):
    m.history.append(float(x[0]))
    return len(m.history), sum(m.history)


def uses_the_text(m, x):
    line = f"{x[0]:.1f}"
    print(line)
    return len(line)


def needs_real_numbers(m, x):
    m.t += 1
    m.w += x
    m.last = json.dumps({"t": m.t, "x": float(x[0])})


def counts_as_keys(m, x):
    m.t += 1
    m.curves[m.t] = float(x[0])


def fails_late(m, x):
    m.t += 1
    m.history.append(m.t)
    print(m.t)
    return math.sqrt(x[0])


def pops(m, x):
    m.history.append(float(x[0]))
    m.t += 1
    if m.t % 3 == 0:
        m.history.pop(0)


COMPILED = [attributes, items, new_containers, appends, reads_the_last, text, draws, long_loop]


@pytest.mark.parametrize(
    "step", [*COMPILED, reads_all, uses_the_text, needs_real_numbers, counts_as_keys, fails_late, pops]
)
def test_each_call_has_its_eager_effect(step, capsys, caplog):
    runs = []
    for function in (step, minipy.jit(step)):
        numpy.random.seed(0)
        caplog.clear()
        m, results = Model(), []
        for (x,) in vectors(14):
            try:
                results.append(function(m, x))
            except ValueError as error:
                results.append(str(error))
        records = [(r.getMessage(), r.lineno, r.funcName) for r in caplog.records]
        state = vars(m) | {"rng": m.rng.random(), "recent": list(m.recent), "keys": list(map(type, m.curves))}
        runs.append((results, state, capsys.readouterr().out, records, numpy.random.rand(), m.last is m.params))
    assert_same(runs[1], runs[0])
    assert step not in COMPILED or (function.counts.compiled >= 10 and not function.counts.eager), function.explain()


def test_globals_nonlocals_classes_and_slots():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        n: int = 0

    total, slotted, start = 0.0, Slotted(), (CALLS, Model.made)

    @minipy.jit
    def step(x):
        global CALLS
        nonlocal total
        CALLS += 1
        Model.made += 2
        slotted.n -= 1
        total = total + float(x[0])

    for k in range(8):
        step(np.full(2, float(k)))
    assert_same((CALLS - start[0], Model.made - start[1], slotted.n, total), (8, 16, -8, 28.0))
    assert step.counts == (6, 2, 0), step.explain()


def test_a_new_history_and_a_reset_counter_need_no_new_program():
    m, step = Model(), minipy.jit(appends)
    for _ in range(3):
        m.t, m.history = 0, []
        for (x,) in vectors(4):
            step(m, x)
        assert [entry["t"] for entry in m.history] == [1, 2, 3, 4]
    assert step.counts == (10, 2, 0), step.explain()


def test_a_float_that_other_code_keeps_changing_becomes_an_input():
    settings, x = types.SimpleNamespace(rate=1.0), vector(0)
    step = minipy.jit(lambda x: x * settings.rate)
    for _ in range(10):
        settings.rate *= 0.5
        assert_same(step(x), x * settings.rate)
    assert step.counts == (6, 4, 0), step.explain()


def test_a_custom_operator_sees_what_was_stored_before_it():
    m = Model()
    scaled = minipy.customop("numpy")(lambda x: x * m.t)

    @minipy.jit
    def step(x):
        m.t += 1
        return scaled(x)

    assert [float(step(np.ones(1))[0]) for _ in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function, traces",
    [
        (lambda x: x * math.exp(-x[0]) + math.log(abs(x[1]), 2) + math.gamma(1 + abs(x[2])) + math.atan2(x[0], 2), 1),
        (
            lambda x: (
                float(x[0]),
                x[:1].item(),
                int(x[1] * 9),
                round(x[2] * 9),
                math.floor(x[3]),
                round(float(x[0]), 2),
            ),
            1,
        ),
        (lambda x: x * min(0.1, x[0]) + max(x[1], x[2], x[3]), 1),
        (lambda x: max([float(x[0]), 0.0]), 1),
        (lambda x: min(0.1, x[0]), 2),
        (lambda x: max(0, x[0]), 2),
    ],
)
def test_pythons_functions_of_data(function, traces, dtype):
    check(function, [(x.astype(dtype),) for (x,) in vectors(8)], traces)


def test_the_type_that_min_gives_decides_promotion():
    check(lambda x: np.ones(2, "float32") * (2 * min(0.1, x[0])), vectors(8), traces=2)


def test_a_message_for_an_assert_needs_no_guard():
    def checked(x):
        message = f"the total is {np.sum(x)}"
        assert np.sum(x) > 0, message
        return x * 2

    fast = check(checked, [(abs(x),) for (x,) in vectors()])
    with pytest.raises(AssertionError, match=r"the total is -4\.0"):
        fast(-np.ones(4))


def test_a_function_without_source_has_its_effects(capsys):
    space = {"t": 0, "seen": []}
    exec("def step(x):\n global t\n t += 1\n seen.append(float(x[0]))\n if t % 3 == 0: print(t, f'{x[0]}')", space)
    step = minipy.jit(space["step"])
    for k in range(6):
        step(np.full(1, float(k)))
    assert_same((space["t"], space["seen"]), (6, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]))
    assert capsys.readouterr().out == "3 2.0\n6 5.0\n"


def test_gradients_are_the_eager_ones():
    check(minipy.grad(lambda x: np.sum(x * x[0].item()) + max(x[1], x[2]) ** 2 + x[0] * min(9.0, x[3])), vectors(8))
    fast = minipy.jit(minipy.grad(lambda x: np.sum(x * float(x[0]))))
    with pytest.warns(GradientWarning, match="drops its gradient"):
        for (x,) in vectors():
            assert_same(fast(x), np.full(4, x[0]))
    assert fast.counts == (2, 1, 0)
