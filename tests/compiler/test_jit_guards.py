"""Branches, loops, masks and exceptions under `jit`, and what a failed guard leaves behind."""

import logging

import numpy
import pytest
from jit_oracle import assert_ran, assert_same, check, counts, vector, vectors

import minipy
import minipy.numpy as np
from minipy.compiler import capture
from minipy.compiler.tracing import trace

pytestmark = pytest.mark.quick

UP, DOWN = np.arange(1.0, 5.0), -np.arange(1.0, 5.0)


def test_each_branch_gets_a_program():
    jitted = check(lambda x: x * 2 if x.sum() > 0 else x + 1, [(UP,), (DOWN,), (UP * 2,), (DOWN * 2,)], traces=2)
    assert "guard" in jitted.explain() and "test_jit_guards.py" in jitted.explain()


def test_loop_on_data():
    def halve(x):
        steps = 0
        while x.max() > 1:
            x, steps = x / 2, steps + 1
        return x, steps

    check(halve, [(UP * k,) for k in (1, 0.4, 0.9, 0.45)])


def test_computed_position_is_no_guard():
    check(lambda x: x[np.argmax(x)], vectors(5))


def test_mask_with_the_same_count():
    check(lambda x: x[x > 0], [(np.array(v),) for v in ([1.0, -1, 2], [-1.0, 3, 4], [5.0, 6, -1])])


def test_mask_assignment_holds_for_any_count():
    def clip(x):
        x[x < 0] = 0

    check(clip, [(UP,), (DOWN,), *vectors()])


def test_so_does_a_mask_over_the_last_axes():
    def blank(x):
        x[..., x[0] < 0] = 0
        x[:, x[1] > 1] = 1

    check(blank, [(x.reshape(2, 3, 4),) for (x,) in vectors(n=24)])
    x, y = numpy.arange(-9.0, 15).reshape(2, 3, 4), np.arange(-9.0, 15).reshape(2, 3, 4)
    blank(x), blank(y)
    numpy.testing.assert_array_equal(x, y)


def test_mask_with_a_changing_count_soon_stays_eager():
    jitted = check(lambda x, t: x[x > t], [(np.arange(9.0), float(t)) for t in range(9)], because="count of a mask")
    assert counts(jitted)[1] <= 3


def test_a_long_run_of_hits_does_not_excuse_endless_misses():
    calls = [(np.array(0),)] * 200 + [(np.array(k),) for k in range(1, 30)]
    check(lambda n: len(range(n)) + 1, calls, because="guards keep failing")


@pytest.mark.parametrize("used", [True, False])
def test_bounds_are_checked(used):
    def pick(x, index):
        picked = x[index]
        return picked if used else None

    check(pick, [(UP, np.array(index)) for index in ([0, 1], [0, 4], [-4, 3], [-5, 0], [2, 2])], traces=3)


def test_writes_before_an_error_land_and_later_ones_do_not():
    def update(x, index):
        x += 1
        x[index] = 0
        x *= 2

    check(update, [(UP, np.array([k])) for k in (0, 9, 1)], traces=2)


def test_a_failed_guard_commits_no_write():
    def update(x, y):
        x += 1
        return np.linalg.det(np.diag(x)) if y.sum() > 0 else x.sum()

    check(update, [(UP, UP), (UP, DOWN), (UP, UP), (UP, DOWN)], traces=2)


@pytest.mark.parametrize("signs", [(1, -1, 1, -1, 1), (-1, 1, 1)])
def test_caught_exception(signs):
    def is_positive(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    jitted = check(is_positive, [(sign * np.eye(2),) for sign in signs], because="raised an exception")
    assert signs[0] < 0 or counts(jitted)[0] == 2  # the path that raises does not cost the other its program


def test_caught_index_error():
    def get(x, k):
        try:
            return x[k]
        except IndexError:
            return -1

    check(get, [(UP, numpy.int64(k)) for k in (1, 7, 2)], because="raised an exception")


def test_negative_integer_power_raises():
    check(lambda x, y: x**y, [(np.arange(3), np.array(k)) for k in (2, -1, 3)], traces=2)


def test_own_exception():
    def checked(x):
        if np.isnan(x).any():
            raise ValueError("NaN")
        return x * 2

    check(checked, [(UP,), (UP * np.nan,), (DOWN,)], traces=2)


def test_errstate_raise_is_honoured():
    jitted = check(np.log, [(UP,), (UP * 2,)])
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        jitted(DOWN)

    def strict(x):
        with np.errstate(invalid="raise"):
            return np.log(x)

    check(strict, [(UP,), (DOWN,)], because="errstate")


@pytest.mark.parametrize("failing_call", [0, 1])
def test_the_call_after_an_interrupt_is_right(failing_call):
    interrupts = []

    @minipy.customop("numpy")
    def interruptible(x):
        if interrupts:
            raise interrupts.pop()
        return x + 1

    jitted = minipy.jit(minipy.value_and_grad(lambda x: np.sum(x * interruptible(minipy.stop_gradient(x)))))
    for k in range(4):
        if k == failing_call:
            interrupts.append(KeyboardInterrupt())
            with pytest.raises(KeyboardInterrupt):
                jitted(UP)
        else:
            assert_same(jitted(UP * k), (np.sum(UP * k * (UP * k + 1)), UP * k + 1))
    assert_ran(jitted, traces=2 - failing_call)


def test_size_limit(monkeypatch):
    monkeypatch.setattr(trace, "MOST_STEPS", 20)
    check(lambda x: sum(x * k for k in range(30)), vectors(), because="limit of 20 steps")


def test_a_fault_of_the_compiler_loses_no_answer(monkeypatch):
    monkeypatch.setattr(capture, "Plan", None)
    check(lambda x: np.add(x, 1, out=x), vectors(), because="the compiler failed")


def test_changing_ints_stop_tracing_and_a_settled_one_compiles():
    jitted = minipy.jit(lambda x, k: (x, k))
    x = vector(0)
    assert [jitted(x, k)[1] for k in range(500)] == list(range(500))
    assert counts(jitted)[1] == 4 and "keep changing" in jitted.explain()
    assert {jitted(x, -1)[1] for _ in range(200)} == {-1}
    assert counts(jitted)[0] > 50


def test_values_read_by_python():
    check(lambda x: x * sum(x.tolist()), vectors(5), because="guards keep failing")
    check(lambda x: x * sum(map(float, x)), vectors(5), because="guards keep failing")
    check(lambda x: numpy.asarray(x).cumsum(), vectors(5), because="guards keep failing")
    check(lambda x: f"{x[0]:.3f}", vectors(), because="text")
    check(lambda x: float(f"{x[0]:.1f}"), vectors(5), because="guards keep failing")


def test_printing_happens_in_each_call(capsys, caplog):
    log = logging.getLogger("training")

    @minipy.jit
    def report(x):
        print(f"sum {x.sum():.1f}", x)
        log.warning("first %s", x[0])
        return x

    report(UP), report(DOWN)
    assert capsys.readouterr().out == "sum 10.0 [1. 2. 3. 4.]\nsum -10.0 [-1. -2. -3. -4.]\n"
    assert caplog.messages == ["first 1.0", "first -1.0"]
    assert_ran(report)


def test_a_dtype_that_depends_on_a_value():
    jitted, small = minipy.jit(lambda x, y: x + y.max()), np.arange(3, dtype="int8")
    for top in (1, 2, 1000, 3):  # NumPy 1 promotes by value
        assert_same(jitted(small, np.array([top])), small + np.array([top]).max())
