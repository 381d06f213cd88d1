"""What `grad` and MinPy's forms of it promise, whatever functions are differentiated."""

import collections
import dataclasses
import gc
import math
import pickle
import sys
import tracemalloc
import warnings
import weakref

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import GradientWarning, NoGradientFuncError, core, grad, stop_gradient, value_and_grad
from minipy.autodiff import tape

pytestmark = pytest.mark.filterwarnings("error::minipy.GradientWarning")


def same(got, *expected):
    assert_same(got, numpy.array(expected, dtype=float))


def vector(*values):
    return np.array(values, dtype=float)


# Arguments and results

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object = None


def test_gradient_is_nested_like_its_argument(engine):
    def f(p):
        return p["layer"].weight * p["pair"].first * p["list"][0][1] + p["pair"].second

    g = grad(f)({"layer": Layer(vector(1, 2)), "pair": Pair(3.0, 4), "list": [(numpy.ones(2), 5.0)]})
    assert list(g) == ["layer", "pair", "list"] and g["layer"].bias is None
    same(g["layer"].weight, 15, 15)
    assert type(g["pair"]) is Pair and g["pair"] == (15, 2)
    same(g["list"][0][0], 0, 0)
    assert type(g["list"][0]) is tuple and g["list"][0][1] == 9


def test_every_output_is_summed(engine):
    same(grad(lambda x: (x, {"first": x[0] ** 2, "count": 7, "where": x.argmax()}))(vector(3, 1)), 7, 1)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (3, numpy.float64(6)),
        (True, numpy.float64(2)),
        (numpy.float32(3), numpy.float32(6)),
        (numpy.array(3), numpy.array(6.0)),
        (numpy.int8([100]), numpy.array([200.0])),
        (numpy.float16([3]), numpy.float16([6])),
        (numpy.zeros((0, 2), "f"), numpy.zeros((0, 2), "f")),
    ],
    ids=repr,
)
def test_integers_are_promoted_and_other_dtypes_kept(engine, argument, expected):
    assert_same(grad(lambda x: x * x)(argument), expected)


def test_gradient_keeps_its_dtype_through_promotion(engine):
    assert_same(grad(lambda x: x * numpy.array([[1.0], [2.0]]))(np.ones(2, "f")), numpy.float32([3, 3]))


def test_argnum_forms():
    f = lambda x, y: x * y**2
    assert grad(f, 1)(2.0, 3.0) == grad(f, -1)(2.0, 3.0) == 12
    assert grad(f, [1, 0])(2.0, 3.0) == (12, 9)
    assert grad(f, (0,))(2.0, y=3.0) == (9,)
    assert value_and_grad(f, range(2))(2.0, 3.0) == (18, (9, 12))
    assert core.grad_and_loss(f, range(2))(2.0, 3.0) == ([9, 12], 18)
    assert core.grad(f, [1])(2.0, 3.0) == 12


def test_gradients_share_no_memory(engine):
    x = np.ones(2000)
    a, b = grad(lambda a, b: a + b, (0, 1))(x, x)
    a += 1
    assert b[0] == x[0] == 1


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (lambda: grad(abs, 1)(1.0), ValueError, "out of range.*change argnum"),
        (lambda: core.grad(abs, -2)(1.0), IndexError, "out of range"),
        (lambda: grad(lambda x: x)(x=1.0), ValueError, "by position"),
        (lambda: grad(max, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: grad(abs, ()), ValueError, "at least one"),
        (lambda: grad(abs, "x"), TypeError, "position, such as 0"),
        (lambda: grad(abs, 0.0), TypeError, "position, such as 0"),
        (lambda: grad(np.ones(2)), TypeError, r"grad\(f\)\(x\)"),
        (lambda: grad(len)("text"), TypeError, "numbers and arrays.*str"),
        (lambda: grad(lambda x: None)(1.0), TypeError, "Return the value"),
        (lambda: grad(lambda x: "text")(1.0), TypeError, "results must be numbers"),
        (lambda: grad(lambda x: x * 1j)(1.0), TypeError, "real part"),
        (lambda: grad(np.spacing)(1.0), NoGradientFuncError, r"(?s)numpy\.spacing.*test_tape\.py:\d+.*customop"),
    ],
)
def test_an_error_says_what_to_do_and_the_next_call_works(call, error, advice):
    with pytest.raises(error, match=advice):
        call()
    assert not tape.is_recording()
    assert grad(lambda x: x * x)(3.0) == 6


# Private variables, and MinPy's shared ones


def test_grad_takes_partial_derivatives_and_core_grad_total_ones(engine):
    x = vector(1, 2)
    same(grad(lambda y: y * x)(x), 1, 2)
    same(core.grad(lambda y: y * x)(x), 2, 4)
    same(grad(lambda a, b: a * b * b)(x, x), 1, 4)
    same(core.grad(lambda a, b: a * b * b)(x, x), 3, 12)


def test_only_core_grad_lets_writes_reach_the_caller(engine):
    def f(x):
        x[0] = 0
        return x * x + x

    x = vector(1, 2)
    same(grad(f)(x), 0, 5)
    same(x, 1, 2)
    same(core.grad(f)(x), 0, 5)
    same(x, 0, 2)


def test_core_grad_follows_a_model_that_the_loss_reads(engine):
    params = {"w": vector(1, 2, 3), "unused": vector(1)}
    (w, unused), loss = core.grad_and_loss(lambda *_: np.sum(params["w"][1:] ** 2), range(2))(*params.values())
    same(w, 0, 4, 6)
    same(unused, 0)
    assert loss == 13


@pytest.mark.parametrize("make", [lambda: numpy.ones(2), lambda: np.array([1, 2]), lambda: np.ones(2).sum()])
def test_core_grad_warns_of_a_parameter_that_it_cannot_follow(make):
    parameter = make()
    with pytest.warns(GradientWarning, match="closure or an attribute"):
        core.grad(lambda _: parameter * 2.0)(parameter)


def test_other_numpy_arguments_are_written_in_place_and_keep_gradients(engine):
    def f(x, state):
        state["buffer"][:] = x**2
        state["calls"] += 1
        return state["buffer"][::-1] * x

    state = {"buffer": numpy.zeros(2), "calls": 0}
    same(grad(f)(vector(1, 2), state), 8, 5)
    assert type(state["buffer"]) is numpy.ndarray and state["buffer"].tolist() == [1, 4] and state["calls"] == 1


# Nesting


def test_nested_derivatives_are_not_confused(engine):
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: grad(lambda y: x * y * y)(x))(3.0) == 12
    x = vector(2)
    same(core.grad(lambda _: core.grad(lambda _: x**3)(x))(x), 12)


def test_fifth_derivative():
    f = lambda x: np.sin(2 * x)
    for _ in range(5):
        f = grad(f)
    assert f(0.3) == pytest.approx(32 * math.cos(0.6))


def test_inner_function_writes_to_an_outer_value(engine):
    def outer(x):
        b = x * 1

        def inner(y):
            b[:] = b * y
            return b * b

        return grad(inner)(x) * b  # 2 x**3 * x**2

    same(grad(outer)(vector(1.5)), 10 * 1.5**4)


def test_control_flow_follows_the_values(engine):
    def root(a):
        x = a
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2 if x > 0 else -x
        return x

    assert float(grad(root)(4.0)) == pytest.approx(0.25)
    assert float(grad(grad(root))(4.0)) == pytest.approx(-1 / 32)


def test_stop_gradient_holds_at_every_order_and_copies(engine):
    assert grad(grad(lambda x: x * x * stop_gradient(x)))(2.0) == 4

    def f(x):
        frozen = stop_gradient({"x": x, "name": "kept"})
        x[0] = 7
        assert frozen["name"] == "kept"
        return numpy.asarray(frozen["x"]) * x + frozen["x"][0] * x[1]

    same(grad(f)(vector(1, 2)), 0, 4)


# Right or loud


def test_where_ignores_the_branch_not_taken(engine):
    f = lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), -x)
    with numpy.errstate(all="ignore"):
        same(grad(f)(vector(-1, 0, 1)), -1, -1, 1)
        same(grad(grad(f))(vector(-1, 0, 4)), 0, 0, -math.log(4) / 32)
        assert grad(lambda x: np.sqrt(x) ** 2)(0.0) == 0


def test_no_derivative_is_an_error_only_if_the_result_depends_on_it(engine):
    same(grad(lambda x: (np.spacing(x), x * (np.spacing(x) > 0))[1])(vector(1, 2)), 1, 1)
    same(grad(lambda x: x.astype(int) * x)(vector(1.5, 2.5)), 1, 2)
    for kind in (ValueError, NotImplementedError, minipy.primitive.NoGradientFuncError):
        with pytest.raises(kind, match="spacing"):
            grad(lambda x: x + np.spacing(x))(vector(1, 2))


def test_real_numpy_keeps_the_gradient(engine):
    f = lambda x: numpy.sum(numpy.concatenate([numpy.sin(x), numpy.ones((1, 2)) @ x]))
    same(grad(f)(vector(0, math.pi)), 2, 0)


def plain_in_place(x):
    total = numpy.zeros(2)
    total += x


def plain_assignment(x):
    numpy.zeros(2)[:] = x


@pytest.mark.parametrize(
    "escape",
    [
        numpy.asarray,
        lambda x: numpy.array([x[0], x[1]]),
        lambda x: numpy.sin(x, out=numpy.zeros(2)),
        lambda x: np.cumsum(x, out=numpy.zeros(2)),
        plain_in_place,
        plain_assignment,
        pickle.dumps,
    ],
)
def test_a_tracked_value_cannot_slip_into_plain_numpy(escape):
    with pytest.raises(NoGradientFuncError, match=r"test_tape\.py"):
        grad(lambda x: (escape(x), x)[1])(vector(1, 2))


@pytest.mark.parametrize("lossy", [lambda x: float(x), lambda x: math.exp(x), lambda x: complex(x).real])
def test_conversion_to_float_warns_at_the_users_line(engine, lossy):
    with pytest.warns(GradientWarning, match="drops its gradient") as caught:
        assert grad(lambda x: lossy(x) * 0 + x)(1.0) == 1
    assert (caught[0].filename, caught[0].lineno) == (__file__, lossy.__code__.co_firstlineno)


def test_a_constant_result_warns_at_the_users_line():
    x = vector(1, 2)
    with pytest.warns(GradientWarning, match="core.grad") as caught:
        same(grad(lambda _: x * x)(x), 0, 0)
    assert caught[0].filename == __file__


def test_looking_at_a_value_is_silent(engine):
    def f(x):
        seen = [x[0].item(), x.asnumpy().sum(), int(x[1]), bool(x[0] < x[1]), f"{x[0]:.1f}", str(x), repr(x)]
        assert seen == [1, 3, 2, True, "1.0", "[1. 2.]", "array([1., 2.])"]
        return x

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        same(grad(f)(vector(1, 2)), 1, 1)


@pytest.mark.parametrize("size", [2, 2000], ids=["copied", "shared snapshot"])
def test_plain_numpy_arrays_changed_after_use(engine, size):
    factor, index = numpy.ones(size), numpy.array([0, 0])

    def f(x):
        first, picked = x * factor + x * factor, x[index]
        factor[1], index[:] = 10, 1
        second = x * factor
        factor[:] = numpy.nan
        return first, second, picked

    same(grad(f)(np.ones(size))[:2], 5, 12)


# Size and memory


def test_long_chains_need_no_recursion():
    steps = 20 * sys.getrecursionlimit()

    def f(x):
        for _ in range(steps):
            x = x * 1.0001
        return x * x

    assert grad(grad(f))(1.0) == pytest.approx(2 * 1.0001 ** (2 * steps))


def test_a_loop_of_writes_saves_elements_and_not_arrays():
    def f(x):
        u = np.ones(20_000)
        for i in range(1, 200):
            u[i] = u[i - 1] * x
        return u[199]

    assert peak_bytes(lambda: grad(f)(1.0)) < 10 * 160_000
    assert grad(f)(1.0) == 199


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def no_collector():
    """Memory must be freed by reference counts: a large array cannot wait for the cycle collector."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("differentiate", [grad, core.grad, lambda f: grad(grad(f))], ids=["grad", "core", "second"])
@pytest.mark.parametrize("ending", ["returns", "raises", "has no derivative"])
def test_what_was_written_is_ordinary_and_keeps_no_tape(engine, no_collector, differentiate, ending):
    x, buffer, leaked, saved = vector(1, 2), np.zeros(2), [], []

    def f(x):
        hidden = np.exp(x)
        saved.append(weakref.ref(hidden._storage))
        buffer[:] = hidden * hidden
        leaked.append(buffer * x)
        if ending == "raises":
            raise KeyError
        return buffer if ending == "returns" else np.spacing(buffer)

    try:
        differentiate(f)(x)
    except (KeyError, NoGradientFuncError):
        assert ending != "returns"
    assert saved[0]() is None and not tape.is_recording()
    for survivor in (x, buffer, leaked[0]):
        same(grad(lambda y, survivor=survivor: y * survivor)(x), *numpy.asarray(survivor))


@pytest.mark.parametrize("differentiate", [grad, core.grad])
def test_memory_is_flat_over_many_calls(no_collector, differentiate):
    w, state, data = np.ones(8), np.zeros(8), numpy.ones(8)

    def f(w):
        state[:] = 0.5 * state + np.tanh(w * data)
        return state @ w

    def train(steps):
        for _ in range(steps):
            w[:] -= 1e-3 * differentiate(f)(w)

    train(2500)  # Python keeps up to 2,000 freed tuples of each size
    assert peak_bytes(lambda: train(500)) < peak_bytes(lambda: train(50)) + 20_000


def test_plain_view_taken_earlier_sees_the_gradient_of_a_later_write():
    buffer = np.ones(2)
    plain = numpy.asarray(buffer)

    def f(x):
        buffer[:] = x * x
        return np.sum(plain)

    with pytest.warns(minipy.GradientWarning, match="plain NumPy array shares"):
        same(grad(f)(np.array([1.0, 2.0])), 2, 4)
