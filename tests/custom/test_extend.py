"""Users' primitives, and the checker for their rules."""

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import grad
from minipy.extend import defjvp, defjvp_argnum, defvjp, defvjp_argnum, defvjp_argnums, primitive
from minipy.testing import check_grads

pytestmark = pytest.mark.quick

X, Y = numpy.array([0.3, -1.2, 2.0]), numpy.array([1.5, 0.4, -0.7])


def product(define):
    @primitive
    def f(x, y, power=1):
        assert type(x) is numpy.ndarray
        return numpy.sin(x) * y**power

    define(f)
    return f


def slope(argnum, x, y, power=1):
    return np.sin(x) * power * y ** (power - 1) if argnum else np.cos(x) * y**power


WAYS = {
    "defvjp": lambda f: defvjp(
        f,
        lambda ans, x, y, **k: lambda g: g * slope(0, x, y, **k),
        lambda ans, x, y, power: lambda g: g * ans * power / y,
    ),
    "argnums": lambda f: defvjp(
        f, *(lambda ans, *a, n=n, **k: lambda g: g * slope(n, *a, **k) for n in (1, 0)), argnums=(1, 0)
    ),
    "defvjp_argnum": lambda f: defvjp_argnum(f, lambda n, ans, a, k: lambda g: g * slope(n, *a, **k)),
    "defvjp_argnums": lambda f: defvjp_argnums(f, lambda ns, ans, a, k: lambda g: (g * slope(n, *a, **k) for n in ns)),
    "defjvp": lambda f: defjvp(f, *(lambda t, ans, *a, n=n, **k: t * slope(n, *a, **k) for n in (0, 1))),
    "defjvp_argnum": lambda f: defjvp_argnum(f, lambda n, t, ans, a, k: t * slope(n, *a, **k)),
}


@pytest.mark.parametrize("way", WAYS)
def test_rules_give_every_order(engine, way):
    f = product(WAYS[way])
    assert_same(grad(f, (0, 1))(X, Y, power=2), (numpy.cos(X) * Y**2, 2 * numpy.sin(X) * Y))
    assert_same(grad(grad(grad(f), 1))(X, Y, power=2), -2 * numpy.sin(X) * Y)
    assert_same(minipy.make_jvp(f)(X, Y, power=2)(Y)[1], numpy.cos(X) * Y**3)


def test_none_is_zero_and_a_missing_rule_is_loud():
    f = product(lambda f: defvjp(f, None))
    assert_same(grad(lambda x: f(x, Y) + x)(X), numpy.ones(3))
    assert_same(grad(lambda y: (f(X, y), y)[1])(Y), numpy.ones(3))
    with pytest.raises(NotImplementedError, match="no rule for argument 1"):
        grad(f, 1)(X, Y)
    with pytest.raises(minipy.NoGradientFuncError, match="by position"):
        grad(lambda y: f(X, y=y))(Y)


def test_later_writes_do_not_reach_a_rule(engine):
    f = product(WAYS["defvjp"])

    def loss(y):
        plain = X.copy()
        out = f(plain, y, power=2)
        total = out.sum()
        plain[:], out[:], y[:] = 0, 0, 5
        return total

    assert_same(grad(loss)(Y), 2 * numpy.sin(X) * Y)
    assert_same(grad(grad(loss))(Y), 2 * numpy.sin(X))


def test_a_rule_may_overwrite_its_cotangent_but_not_the_arguments(engine):
    double = primitive(lambda x: 2 * x)
    defvjp(double, lambda ans, x: lambda g: g.__imul__(2))
    assert_same(grad(lambda x: (double(x) + x) * Y)(X), 3 * Y)
    defvjp(double, lambda ans, x: lambda g: x.__imul__(2))
    with pytest.raises(ValueError, match="read-only"):
        grad(double)(X)
    with pytest.raises(ValueError, match="read-only"):
        primitive(lambda x: x.fill(0))(X)


def test_results_share_no_memory_with_arguments_or_the_bodys_buffers():
    buffer, x = numpy.zeros(3), np.array(X)
    into_buffer = primitive(lambda x: numpy.multiply(x, 2, out=buffer))
    first, same = into_buffer(x), primitive(lambda x: x)(x)
    into_buffer(Y)
    x[:] = 0
    assert_same((first, same), (2 * X, X))


def test_nested_arguments_and_results():
    f = primitive(lambda p: {"sum": p["a"] + p["b"], "parts": (np.exp(p["a"]), p["b"] ** 2), "name": p["name"]})

    def rule(ans, p):
        return lambda g: {
            "a": g["sum"] + g["parts"][0] * ans["parts"][0],
            "b": np.sum(g["sum"]) + 2 * g["parts"][1] * p["b"],
            "name": None,
        }

    defvjp(f, rule)
    check_grads(lambda a, b: f({"a": a, "b": b, "name": "f"})["parts"], (0, 1))(X, 0.5)


def test_a_rule_on_plain_numpy_gives_first_order_and_is_loud_beyond(engine):
    f = primitive(numpy.sin)
    defvjp(f, lambda ans, x: lambda g: numpy.asarray(g) * numpy.cos(numpy.asarray(x)))
    assert_same(grad(f)(X), numpy.cos(X))
    with pytest.raises(minipy.NoGradientFuncError):
        grad(grad(f))(X)


def test_a_closure_over_a_tracked_value_is_loud():
    with pytest.raises(minipy.NoGradientFuncError, match="not one of its arguments"):
        grad(lambda x: primitive(lambda y: x * y)(Y))(X)

    def through_the_rule(scale):
        f = primitive(lambda x: x)
        defvjp(f, lambda ans, x: lambda g: g * scale)
        return grad(f)(X)

    with pytest.raises(minipy.NoGradientFuncError, match="not one of its arguments"):
        grad(through_the_rule)(2.0)


@pytest.mark.parametrize(
    ("rules", "options", "error", "text"),
    [
        ([lambda ans, x: ans], {}, TypeError, "must return a function"),
        ([lambda ans, x: lambda g: g[:, None] * x], {}, ValueError, r"shape \(3, 3\) where argument 0"),
        ([lambda ans, x: lambda g: None], {}, TypeError, "returned None"),
        ([3], {}, TypeError, "must be a function"),
        ([None], {"argnums": (0, 1)}, ValueError, "argnums"),
    ],
)
def test_bad_rules_are_explained(rules, options, error, text):
    f = primitive(lambda x: x)
    with pytest.raises(error, match=text):
        defvjp(f, *rules, **options)
        grad(f)(X)


def test_only_a_primitive_takes_rules():
    with pytest.raises(TypeError, match="no primitive"):
        defvjp(np.sin, None)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (np.tanh, 0.3),
        (np.sum, X),
        (lambda x: x**2 + 1e6, X),
        (np.log, 1e6 * X**2),
        (lambda z: np.abs(z) * z, X + 1j * Y),
        (lambda p: [p["a"] @ p["a"], np.sin(p["b"][0] * p["a"])], {"a": X, "b": (2, None)}),
        (lambda x: np.sin(x.astype(np.float32)), X.astype(numpy.float32)),
        (lambda x: x.__imul__(x), X),
    ],
)
def test_check_grads_accepts_right_derivatives(function, argument):
    state = numpy.random.get_state()[1].copy()
    check_grads(function)(argument)
    numpy.testing.assert_array_equal(numpy.random.get_state()[1], state)


@pytest.mark.parametrize("mode", ["fwd", "rev"])
@pytest.mark.parametrize("rows", [3, 300])
def test_check_grads_locates_the_worst_element(mode, rows):
    error = numpy.zeros((rows, 4))
    error[0, 0], error[2, 1] = 1e-4, 0.5
    f = primitive(lambda x: 2 * x)
    defvjp(f, lambda ans, x: lambda g: g * (2 + error))
    text = r"order 1 .* of result\[1, 2\] by args\[1\]\['w'\]\[2, 1\]: the rules give 2.5, and differences give 2\."
    with pytest.raises(AssertionError, match=text):
        check_grads(lambda _, p: f(p["w"]).T, 1, modes=[mode])(None, {"w": numpy.ones((rows, 4))})


def test_check_grads_finds_a_wrong_second_derivative_and_a_nan():
    f = primitive(numpy.sin)
    defvjp(f, lambda ans, x: lambda g: g * np.cos(minipy.stop_gradient(x)))
    check_grads(f, order=1)(X)
    with pytest.raises(AssertionError, match="order 2"):
        check_grads(f, modes=["rev"])(X)
    defvjp(f, lambda ans, x: lambda g: g * numpy.nan)
    with pytest.raises(AssertionError, match="give nan"):
        check_grads(f)(X)


@pytest.mark.parametrize("options", [{"modes": "rev"}, {"modes": []}, {"order": 0}])
def test_check_grads_refuses_to_check_nothing(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        check_grads(np.sin, **options)
