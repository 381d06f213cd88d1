"""Custom operators of both kinds, under every context and policy."""

import collections
import pickle

import numpy
import pytest
from engine_scope import using
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import NoGradientFuncError, core, customop, grad

pytestmark = pytest.mark.quick

X, Y = numpy.array([1.0, 2.0]), numpy.array([3.0, 5.0])


@pytest.fixture(params=["numpy", "mxnet"])
def kind(request):
    """The operator's kind. The bodies below use only arithmetic that both kinds of raw array have."""
    if request.param == "mxnet":
        with using("mxnet"):
            pass
    return request.param


@pytest.fixture(params=["numpy", "mxnet", "separate_memory", "gpu", "only_mxnet", "only_numpy"])
def everywhere(request):
    with using({"only_mxnet": "mxnet", "only_numpy": "numpy"}.get(request.param, request.param)):
        if request.param.startswith("only"):
            minipy.set_global_policy(request.param)
        yield


def product(kind):
    @customop(kind)
    def product(x, y, scale=1.0):
        return scale * x * y

    return product


def test_it_is_importable_from_both_places():
    assert minipy.primitive.customop is customop


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_body_and_rule_get_raw_arrays(kind, everywhere, dtype):
    seen = []

    @customop(kind)
    def cube(x):
        seen.append(x)
        return x**3

    def rule(ans, x):
        return lambda g: seen.extend([ans, x, g]) or 3 * g * x * x

    assert cube.def_grad(rule) is cube
    x = X.astype(dtype)
    assert_same(cube(np.array(x) * 1), x**3)
    assert_same(grad(lambda x: np.tanh(cube(x[::-1] / 2)))(x), 3 * x * x / 8 / numpy.cosh(x**3 / 8) ** 2)
    raw = numpy.ndarray if kind == "numpy" else minipy.import_mxnet().nd.NDArray
    assert {(type(value), numpy.dtype(value.dtype)) for value in seen} == {(raw, numpy.dtype(dtype))}


def test_the_def_grad_family(kind, everywhere):
    op = product(kind).def_grad(lambda ans, x, y, scale=1.0: lambda g: g * scale * y).def_grad_zero(1)
    op.def_grad_kw(lambda ans, x, y, scale: lambda g: g * x * y, "scale")
    assert_same(grad(lambda x, y, s: op(x, y, scale=s), (0, 1, 2))(X, Y, 2 * X), (2 * X * Y, 0 * Y, X * Y))
    assert_same(grad(lambda x, s: op(y=Y, x=x) + op(X, Y, s), (0, 1))(X, X), (Y, X * Y))


def test_one_rule_for_several_arguments_runs_once(kind, everywhere):
    runs = []
    op = product(kind).def_multiple_grad(lambda ans, x, y: lambda g: runs.append(1) or (g * x, g * y), (1, 0))
    assert_same(core.grad(op, (0, 1))(np.array(X), np.array(Y)), [Y, X])
    assert len(runs) == 1
    assert_same(grad(op, 1)(X, Y), X)
    assert_same(grad(lambda x: op(x, x))(X), 2 * X)


def test_several_outputs(kind, everywhere):
    @customop(kind)
    def powers(x):
        return x * x, x**3, x.argmax(axis=0).astype("int32")

    powers.def_grad(lambda ans, x: lambda g: (2 * g[0] * ans[0] + 3 * g[1] * ans[1]) / x)
    assert_same(powers(X)[:2], (X**2, X**3))
    assert_same(grad(lambda x: powers(x)[1])(X), 3 * X**2)
    assert_same(grad(lambda x: 5 * powers(x)[0] + powers(x)[1])(X), 10 * X + 3 * X**2)


def test_scalars_in_and_out(kind, everywhere):
    @customop(kind)
    def weighted(x, weight):
        return (x * weight).sum()

    weighted.def_multiple_grad(lambda ans, x, w: lambda g: (g * w + 0 * x, g * x.sum()), (0, 1))
    assert_same(grad(weighted, (0, 1))(X, 2), (numpy.full(2, 2.0), numpy.float64(3)))


def test_a_list_argument_takes_a_list_of_gradients(kind):
    op = customop(kind)(lambda parts: parts[0] * parts[1] * parts[2])
    op.def_grad(lambda ans, parts: lambda g: [g * ans / part for part in parts])
    assert_same(grad(lambda x: op([Y, x, x * x]))(X), 3 * Y * X**2)
    assert_same(grad(lambda x: op(collections.deque([Y, x, x])) + x)(X), 2 * Y * X + 1)


def test_a_dict_argument_takes_its_gradients_by_name(kind):
    op = customop(kind)(lambda p: 2 * p["a"] + 3 * p["b"][0])
    op.def_grad(lambda ans, p: lambda g: {"b": [3 * g], "a": 2 * g})
    assert_same(grad(lambda x, y: op({"name": "", "a": x, "b": [y]}), (0, 1))(X, Y), (0 * X + 2, 0 * Y + 3))
    with pytest.raises(ValueError, match="returned None for argument 0"):
        grad(op.def_grad(lambda ans, p: lambda g: {"a": g}))({"a": X, "b": [Y]})


def test_writes_around_the_call_do_not_reach_the_rule(kind, everywhere):
    op = customop(kind)(lambda x: x * x).def_grad(lambda ans, x: lambda g: 2 * g * ans / x)

    def f(x):
        y = op(x)
        x[:] = 7
        y *= 3
        return y

    assert_same(grad(f)(X), 6 * X)


def test_results_and_gradients_are_not_the_users_buffers():
    scratch = numpy.zeros(2)
    op = customop("numpy")(lambda x: numpy.multiply(x, x, out=scratch))
    op.def_grad(lambda ans, x: lambda g: numpy.multiply(numpy.multiply(g, 2, out=g), x, out=scratch))
    assert_same(minipy.value_and_grad(lambda x, y: op(x) + op(y), (0, 1))(X, Y), (X**2 + Y**2, (2 * X, 2 * Y)))


def test_calls_are_counted_once_on_their_own_engine(kind, everywhere):
    op = product(kind).def_grad(lambda ans, x, y: lambda g: g * y)
    np.record_op_stat()
    grad(op)(X, Y)
    calls = np.policy.op_stat()["calls"]
    found = {(engine, name): n for engine in calls for name, n in calls[engine].items() if "product" in name}
    engine = {"numpy": "NumPy", "mxnet": "MXNet"}[kind]
    assert found == {(engine, "product"): 1, (engine, "product (backward)"): 1}


@pytest.mark.parametrize("wrong", [lambda g: g[:1], lambda g: g.reshape((2, 1)), lambda g: 1.0, lambda g: None])
def test_a_gradient_of_the_wrong_shape_names_the_operator(kind, everywhere, wrong):
    op = product(kind).def_grad(lambda ans, x, y: wrong)
    with pytest.raises(ValueError, match=r"operator product returned .* has shape \(2,\) \(test_customop\.py"):
        grad(lambda x: op(x, Y))(X)
    assert_same(grad(op.def_grad(lambda ans, x, y: lambda g: g * y))(X, Y), Y)


def test_a_missing_rule_matters_only_if_the_result_depends_on_it(kind):
    op = product(kind).def_grad(lambda ans, x, y: lambda g: g * y)
    with pytest.raises(NoGradientFuncError, match=r"(?s)product has no gradient for argument 1.*def_grad"):
        grad(op, 1)(X, Y)
    assert_same(grad(lambda y: y * (op(X, y) > 4))(Y), numpy.array([0.0, 1.0]))


def test_a_second_derivative_is_an_error_and_never_zero(kind, engine):
    op = product(kind).def_grad(lambda ans, x, y: lambda g: g * y).def_grad(lambda ans, x, y: lambda g: g * x, 1)
    for second in (
        grad(grad(lambda x: op(x, x))),
        grad(lambda y: grad(op)(X, y)),
        grad(lambda weight: grad(lambda x: op(x, Y) * weight)(X)),
    ):
        with pytest.raises(NoGradientFuncError, match="rule of the custom operator product"):
            second(X)
    assert_same(grad(grad(lambda x: x * x * op(X, Y)))(X), 2 * X * Y)


def test_a_tracked_closure_is_an_error():
    def f(w):
        return customop("numpy")(lambda x: x * w)(X)

    with pytest.raises(NoGradientFuncError, match="Pass the value as an argument"):
        grad(f)(Y)


def test_arguments_are_read_only():
    @customop("numpy")
    def double(x):
        x *= 2
        return x

    with pytest.raises(ValueError, match="(?s)read-only.*double"):
        double(np.ones(2))


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda op: customop("torch"), ValueError, r"@customop\('numpy'\)"),
        (lambda op: customop(abs), ValueError, r"@customop\('numpy'\)"),
        (lambda op: op.def_grad(3), TypeError, "must be a function"),
        (lambda op: op.def_grad(abs, "x"), TypeError, "def_grad_kw"),
        (lambda op: op.def_grad_zero(-1), ValueError, "from 0"),
        (lambda op: op.def_grad_kw(abs, 0), TypeError, "name of an argument"),
        (lambda op: grad(op.def_grad(lambda ans, x, y: y))(X, Y), TypeError, "product must return a function"),
        (lambda op: grad(op.def_multiple_grad(lambda *_: abs, (0, 1)))(X, Y), ValueError, "tuple of 2 gradients"),
        (lambda op: customop("numpy")(lambda x: [[x]])(X), TypeError, "flat tuple"),
        (lambda op: customop("mxnet")(abs)(X * 1j), TypeError, "complex128"),
    ],
)
def test_mistakes_say_what_to_do(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake(product("numpy"))


def test_an_operator_can_be_a_method_and_keeps_its_name():
    class Scaler:
        factor = 3.0

        @customop("numpy")
        def apply(self, x):
            """Scale."""
            return self.factor * x

        apply.def_grad(lambda ans, self, x: lambda g: self.factor * g, argnum=1)

    assert_same(grad(Scaler().apply)(X), numpy.full(2, 3.0))
    assert (Scaler.apply.__name__, Scaler.apply.__doc__) == ("apply", "Scale.")


@customop("numpy")
def halve(x):
    return x / 2


def test_an_operator_pickles_by_name():
    assert pickle.loads(pickle.dumps(halve)) is halve
