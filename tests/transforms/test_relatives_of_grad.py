"""The relatives of `grad`, compared with autograd's."""

import dataclasses
import warnings

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy.basics import tree

autograd = pytest.importorskip("autograd")
anp = pytest.importorskip("autograd.numpy")

rng = numpy.random.default_rng(0)
X, V, W, U = rng.normal(size=(2, 3)), rng.normal(size=(2, 3)), rng.normal(size=(3, 4)), rng.normal(size=(2, 4))
Z, T = X + 1j * V, V - 2j * X


def layer(xp):
    return lambda x, w, scale=1.0: xp.tanh(xp.dot(x, w)) * scale


def loss(xp):
    return lambda x, w: xp.sum(xp.sin(xp.dot(x, w)) ** 2)


def nested(xp):
    return lambda p: (xp.sin(p["a"]) * p["b"][0], {"s": xp.sum(p["a"] ** 2) * p["b"][1]})


P, DP = {"a": X, "b": (0.5, -1.5)}, {"a": V, "b": (2.0, 0.25)}
USES = {
    "elementwise": lambda d, xp: d.elementwise_grad(d.elementwise_grad(xp.tanh))(X),
    "elementwise_argnum": lambda d, xp: d.elementwise_grad(layer(xp), 1)(X, W, scale=2.0),
    "jacobian": lambda d, xp: d.jacobian(layer(xp), 1)(X, W, scale=2.0),
    "jacobian_scalar": lambda d, xp: d.jacobian(xp.sin)(0.3),
    "jacobian_tall": lambda d, xp: d.jacobian(lambda p: p[0] * xp.exp(p[1] * numpy.linspace(0, 1, 30)))(X[0, :2]),
    "jacobian_of_tall": lambda d, xp: d.jacobian(d.jacobian(lambda p: xp.sin(p * W)))(0.7),
    "jacobian_complex_argument": lambda d, xp: d.jacobian(lambda z: xp.abs(z) * xp.imag(z))(Z),
    "hessian": lambda d, xp: d.hessian(loss(xp))(X, W),
    "hessian_of_array": lambda d, xp: d.hessian(layer(xp))(X[0], W),
    "hvp": lambda d, xp: d.hessian_vector_product(loss(xp))(X, W, V),
    "hvp_argnum": lambda d, xp: d.hessian_vector_product(loss(xp), 1)(X, W, W**2),
    "make_hvp": lambda d, xp: (lambda hvp, g: (hvp(V), hvp(X), g))(*d.make_hvp(loss(xp))(X, W)),
    "make_vjp": lambda d, xp: (lambda vjp, y: (vjp(U), vjp(2 * U), y))(*d.make_vjp(layer(xp), (0, 1))(X, W)),
    "make_vjp_nested": lambda d, xp: d.make_vjp(lambda p: nested(xp)(p)[0])(P)[0](V),
    "make_vjp_complex": lambda d, xp: d.make_vjp(lambda z: xp.conj(z) * xp.exp(z))(Z)[0](T),
    "make_jvp": lambda d, xp: d.make_jvp(layer(xp), (0, 1))(X, W)((V, W**2)),
    "make_jvp_nested": lambda d, xp: d.make_jvp(lambda p: nested(xp)(p)[0])(P)(DP),
    "make_jvp_complex": lambda d, xp: d.make_jvp(lambda z: xp.conj(z) * xp.exp(z))(Z)(T),
    "grad_of_jvp": lambda d, xp: d.grad(lambda x, v: d.make_jvp(loss(xp))(x, W)(v)[1], (0, 1))(X, V),
    "deriv": lambda d, xp: (d.deriv(d.deriv(lambda t: xp.sin(t * X)))(0.4), d.deriv(layer(xp))(X, W)),
    "holomorphic": lambda d, xp: d.holomorphic_grad(lambda z: z * xp.sin(z))(1 + 2j),
    "aux": lambda d, xp: d.grad_and_aux(lambda x: (loss(xp)(x, W), 2 * x))(X),
    "checkpoint": lambda d, xp: d.hessian(lambda x: xp.sum(d.checkpoint(layer(xp))(x, W) ** 2))(X),
}


@pytest.mark.parametrize("name", USES)
def test_agrees_with_autograd(engine, name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", minipy.GradientWarning)
        got = USES[name](minipy, np)
    expected = USES[name](autograd, anp)
    assert tree.skeleton(got) == tree.skeleton(expected)
    for a, b in zip(tree.leaves(got), tree.leaves(expected), strict=True):
        assert_same(np.asarray(a), numpy.asarray(b))


def test_jacobian_of_nested_results_by_nested_arguments():
    first, second = minipy.jacobian(nested(np))(P)
    assert_same(first["b"][0], numpy.sin(X))
    assert_same(first["a"], (0.5 * numpy.diag(numpy.cos(X).ravel())).reshape(2, 3, 2, 3))
    assert_same(second["s"]["a"], -3 * X)
    assert second["s"]["b"][0] == 0


def test_jacobian_keeps_the_dtype_and_takes_empty_and_whole_results():
    x = np.ones(2, np.float32)
    for f, shape in [
        (lambda x: x * W[:2].T, (4, 2, 2)),
        (lambda x: x[0] * np.ones(40), (40, 2)),
        (lambda x: x[:0], (0, 2)),
    ]:
        assert (minipy.jacobian(f)(x).dtype, minipy.jacobian(f)(x).shape) == (np.float32, shape)
    assert not minipy.jacobian(lambda x: (x, x > 0))(x)[1].any()


def test_tall_jacobian_through_a_rule_with_no_derivative():
    spread = minipy.customop("numpy")(lambda x: x * numpy.arange(20.0))
    spread.def_grad(lambda ans, x: lambda g: g @ numpy.arange(20.0))
    assert_same(minipy.jacobian(spread)(2.0), numpy.arange(20.0))


def test_forward_products_follow_writes_and_ignore_the_branch_not_taken():
    def f(x):
        y = np.where(x > 0, np.sqrt(x), x)
        y[0] *= y[1]
        return y

    with numpy.errstate(all="ignore"):
        assert_same(minipy.make_jvp(f)(np.array([-3.0, 4.0]))([1.0, 2.0])[1], numpy.array([0.5, 0.5]))


def test_products_survive_writes_to_the_argument_the_result_and_the_vector():
    x, w = np.array(X), X.copy()
    (vjp, y), jvp = minipy.make_vjp(lambda x: np.exp(x * w))(x), minipy.make_jvp(lambda x: np.exp(x * w))(x)
    x[:], y[:], w[:] = 0, 0, 0
    jvp(V)[0][:] = 0
    vjp(V)[:] = 0
    assert_same(vjp(V), V * X * numpy.exp(X * X))
    assert_same(jvp(V), (numpy.exp(X * X), V * X * numpy.exp(X * X)))


def test_hessian_products_of_a_dataclass():
    @dataclasses.dataclass
    class Point:
        a: float
        b: float

    product = minipy.hessian_vector_product(lambda p: p.a**2 * p.b)(Point(3.0, 5.0), Point(1.0, 10.0))
    assert product == Point(70.0, 6.0)


def test_aux_is_returned_as_it_is_and_stays_differentiable():
    notes = {"steps": 3, "name": "run"}
    assert minipy.grad_and_aux(lambda x: (x * x, notes))(2.0)[1] is notes
    assert isinstance(minipy.grad_and_aux(lambda x: (x * x, 3 * x))(2.0)[1], float)
    assert minipy.grad(lambda t: sum(minipy.grad_and_aux(lambda x: (x**3, x**2))(t)))(2.0) == 16


def test_deriv_of_a_holomorphic_function_is_its_complex_derivative():
    assert minipy.deriv(np.sin)(1 + 2j) == pytest.approx(numpy.cos(1 + 2j))


@pytest.mark.parametrize("kind", ["jacobian", "hessian", "make_vjp", "make_jvp", "make_hvp", "deriv"])
def test_a_constant_result_warns(kind):
    with pytest.warns(minipy.GradientWarning, match="depends on no"):
        getattr(minipy, kind)(lambda x: np.ones(()))(X)


def test_a_linear_function_has_a_quiet_zero_hessian():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not minipy.hessian(np.sum)(X).any()
        assert not minipy.hessian_vector_product(np.sum)(X, V).any()


def test_holomorphic_grad_warns_of_a_real_input():
    with pytest.warns(minipy.GradientWarning, match="not complex"):
        minipy.holomorphic_grad(np.sin)(1.0)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: minipy.make_vjp(np.sin)(X)[0](X[0]), ValueError, r"shape \(3,\) where"),
        (lambda: minipy.make_jvp(nested(np))(P)({"a": V}), ValueError, "members"),
        (lambda: minipy.hessian_vector_product(np.sum)(X), TypeError, "then the vector"),
        (lambda: minipy.jacobian(np.sin)(Z), TypeError, "complex"),
        (lambda: minipy.jacobian(lambda x: None)(X), TypeError, "returned None"),
        (lambda: minipy.make_vjp(lambda x: "text")(X), TypeError, "a str"),
        (lambda: minipy.grad_and_aux(np.sum)(X), TypeError, "pair"),
        (lambda: minipy.make_jvp(np.spacing)(X), minipy.NoGradientFuncError, "spacing"),
        (lambda: minipy.jacobian(lambda t: np.spacing(t * W))(1.0), minipy.NoGradientFuncError, "spacing"),
        (lambda: minipy.checkpoint(X), TypeError, "takes a function"),
    ],
)
def test_bad_use_is_explained(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.parametrize("kind", ["jacobian", "hessian", "deriv", "elementwise_grad"])
def test_a_compiled_derivative_follows_its_arguments(kind):
    cube = minipy.extend.primitive(lambda t: t**3)
    minipy.extend.defvjp(cube, lambda ans, t: lambda g: 3 * g * t * t)
    for function in (minipy.checkpoint(lambda x: np.sin(x[0] * W * x[1])), cube):
        derivative = getattr(minipy, kind)(function)
        compiled = minipy.jit(derivative)
        for x in (X[0, :2], V[0, :2], V[1, :2]):
            assert_same(compiled(np.array(x)), derivative(x).asnumpy())
        assert "2 compiled calls" in compiled.explain()
