"""MXNet symbols as functions, against plain NumPy and central differences."""

import pickle

import jit_oracle
import numpy
import pytest
from oracle import assert_same, real, reseed

import minipy
import minipy.numpy as np
from minipy.core import Function


@pytest.fixture
def sym():
    reseed(72)
    try:
        return minipy.import_mxnet().sym
    except minipy.EngineError as error:
        pytest.skip(str(error)[:60])


@pytest.fixture
def dense(sym):
    return Function(sym.FullyConnected(sym.var("x"), num_hidden=3, name="fc"), {"x": (2, 4)})


@pytest.fixture
def norm(sym):
    return Function(sym.BatchNorm(sym.var("x"), momentum=0.75, eps=0.125, fix_gamma=False, name="bn"), {"x": (5, 2)})


def parameters(f):
    return {name: real(*config["shape"]) for name, config in f.get_params().items()}


def check_gradients(loss, values, dtype="float64"):
    """Compare with central differences in float64, along a random direction for each argument."""
    gradients = minipy.grad(loss)({name: np.array(x, dtype) for name, x in values.items()})
    for name, x in values.items():
        u, bound = real(*x.shape), 1e-6 if dtype == "float64" else 2e-3
        slope = float(loss(values | {name: x + 1e-6 * u}) - loss(values | {name: x - 1e-6 * u})) / 2e-6
        assert gradients[name].dtype == dtype
        assert (gradients[name].asnumpy() * u).sum() == pytest.approx(slope, rel=bound, abs=bound), name


def test_shapes(sym, dense):
    assert list(dense.get_params().items()) == [("fc_weight", {"shape": (3, 4)}), ("fc_bias", {"shape": (3,)})]
    assert dense._param_shapes == {"fc_weight": (3, 4), "fc_bias": (3,)}
    assert (dense.get_output_shapes(), dense.get_one_output_shape()) == ({"fc_output": (2, 3)}, (2, 3))
    assert Function(sym.relu(sym.var("x")))(x=[-1.0, 2.0]).tolist() == [0, 2]


@pytest.mark.parametrize("policy", ["auto", "prefer_mxnet", "only_mxnet", "only_numpy"])
def test_values_and_gradients_under_each_policy(dense, policy):
    x, w = real(7, 4), real(3, 4)

    @minipy.wrap_policy(policy)
    def run():
        out, gradient = dense(x=x, fc_weight=w, unknown="ignored"), minipy.grad(lambda w: dense(x=x, fc_weight=w))(w)
        return out, gradient, np.policy.op_stat()["calls"]["MXNet"]["mxnet_symbol"]

    assert_same(run(), (x @ w.T, numpy.ones((3, 7)) @ x, 2))


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_several_outputs_calls_and_batch_sizes(sym, train, dtype):
    hidden = sym.BatchNorm(sym.Convolution(sym.var("x"), kernel=(3, 3), num_filter=2), fix_gamma=False)
    pooled = sym.Pooling(sym.reshape(hidden, (0, 1, 8, 4)), kernel=(2, 2), stride=(2, 2), pool_type="max")
    f = Function(sym.Group([sym.FullyConnected(pooled, num_hidden=3), pooled]), {"x": (2, 1, 6, 6)})
    f.is_train = train

    def loss(v):
        (a, b), (c, _), (_, d) = (f(**v, x=x) for x in (v["first"], v["second"], v["second"][1:]))
        return np.sum(np.sin(a)) + np.sum(b * b) + np.sum(np.cos(c)) + np.sum(np.sin(d))

    check_gradients(loss, parameters(f) | {"first": real(2, 1, 6, 6), "second": real(3, 1, 6, 6)}, dtype)


def test_dtypes(sym, dense):
    x, w = real(2, 4).astype("float32"), real(3, 4)
    assert_same(dense(x=x, fc_weight=w), x @ w.T)
    assert_same(minipy.grad(lambda x: dense(x=x, fc_weight=w))(x), (numpy.ones((2, 3)) @ w).astype("float32"))
    lookup = Function(sym.Embedding(sym.var("i"), sym.var("table"), input_dim=2, output_dim=4))
    assert_same(lookup(i=numpy.array([1, 0, 1]), table=x), x[[1, 0, 1]])
    assert_same(Function(sym.var("x") + sym.ones((3, 4)))(x=w), (w + 1).astype("float32"))
    assert_same(Function(sym.var("x", dtype="float32") * 2)(x=w), w * 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_auxiliary_states_move_once_for_each_differentiated_call(norm, dtype):
    a, b, gamma = (real(*shape).astype(dtype) for shape in ((5, 2), (3, 2), (2,)))
    mean, var = np.zeros(2, dtype), numpy.ones(2, dtype)
    f = lambda x: norm(x=x, bn_gamma=gamma, bn_moving_mean=mean, bn_moving_var=var)
    assert_same(f(a), gamma * (a - a.mean(0)) / numpy.sqrt(a.var(0) + 0.125))
    assert not mean.any()
    minipy.jacobian(f)(a)
    assert_same((mean, np.array(var)), (a.mean(0) / 4, 0.75 + a.var(0) / 4))
    minipy.grad(lambda v: np.sum(f(v[0])) + np.sum(f(v[1])))((a, b))
    expected = (a.mean(0) / 4 * 0.75 + b.mean(0) / 4) * 0.75 + a.mean(0) / 4
    norm.is_train = False
    assert_same(f(a), gamma * (a - expected) / numpy.sqrt(var + 0.125))
    minipy.grad(f)(a)
    assert_same(mean, expected)
    with pytest.raises(minipy.NoGradientFuncError, match="bn_moving_mean"):
        minipy.grad(lambda m: norm(x=a, bn_moving_mean=m))(mean)


def test_omitted_states_are_kept_and_pickled(norm):
    x = real(5, 2)
    minipy.grad(lambda x: norm(x=x))(x)
    copy = pickle.loads(pickle.dumps(norm))
    copy.is_train = False
    assert_same(copy(x=x, bn_gamma=np.ones(2)), (x - x.mean(0) / 4) / numpy.sqrt(0.875 + x.var(0) / 4))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dropout_keeps_its_mask(sym, dtype):
    f, x = Function(sym.Dropout(sym.var("x"), p=0.5)), np.ones(64, dtype)
    pull, out = minipy.make_vjp(lambda x: f(x=x))(x)
    assert set(out.tolist()) == {0, 2}
    assert pull(x).tolist() == pull(x).tolist() == out.tolist()
    f.is_train = False
    assert f(x=x).tolist() == minipy.grad(lambda x: f(x=x))(x).tolist() == x.tolist()


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stateful_operator_is_pulled_back_twice(sym, train, dtype):
    f = Function(sym.RNN(sym.var("x"), state_size=2, num_layers=1, mode="lstm"), {"x": (3, 2, 2)})
    f.is_train = train
    values = parameters(f) | {"x": real(3, 2, 2)}
    check_gradients(lambda v: np.sum(np.sin(f(**v))), values, dtype)
    pull, out = minipy.make_vjp(lambda v: f(**v))({name: x.astype(dtype) for name, x in values.items()})
    assert_same(list(pull(out).values()), [x.asnumpy() for x in pull(out).values()])


def test_a_loss_layer_counts_only_if_it_is_used(sym):
    x = sym.var("x")
    f = Function(sym.Group([sym.SoftmaxOutput(x, name="softmax"), 2 * x]), {"x": (8, 3), "softmax_label": (8,)})
    scores, labels = real(2, 3), numpy.array([2, 0])
    p = numpy.exp(scores) / numpy.exp(scores).sum(1, keepdims=True)
    assert_same(f(x=scores)[0], p)
    assert_same(minipy.grad(lambda x: 5 * f(x=x, softmax_label=labels)[0])(scores), p - numpy.eye(3)[labels])
    assert_same(minipy.grad(lambda x: f(x=x)[1])(scores), numpy.full((2, 3), 2.0))


def test_bare_repeated_unused_and_scalar_variables(sym):
    f = Function(sym.Group([sym.var("a"), sym.var("a") * sym.var("a"), sym.var("b")]))
    jacobian = minipy.jacobian(lambda v: np.concatenate(f(a=v[0], b=v[1])))(np.array([3.0, 5.0]))
    assert jacobian.tolist() == [[1, 0], [6, 0], [0, 1]]
    assert minipy.grad(lambda a: f(a=a, b=1.0)[2])(3.0) == 0
    a = sym.var("a").as_np_ndarray()
    assert_same(minipy.value_and_grad(lambda a0: Function(a * a)(a=a0))(3.0)[1], numpy.float64(6))


def test_a_loop_in_the_graph(sym):
    f = Function(sym.contrib.foreach(lambda row, total: (row * total, total + row), sym.var("x"), sym.var("start"))[0])
    check_gradients(lambda v: np.sum(np.sin(f(**v))), {"x": real(3, 2), "start": real(2)})


def test_a_write_after_the_call_does_not_reach_the_gradient(dense):
    x = np.array(real(2, 4))
    expected = numpy.ones((3, 2)) @ x.asnumpy()

    def loss(w):
        out = dense(x=x, fc_weight=w)
        x[:] = 0
        return out

    assert_same(minipy.grad(loss)(real(3, 4)), expected)


def test_second_derivatives_raise(sym):
    f = Function(sym.var("a") * sym.var("b") ** 2)
    for attempt in (
        minipy.hessian(lambda b: np.sum(f(a=np.ones(2), b=b))),
        minipy.grad(lambda a: minipy.grad(lambda b: f(a=a, b=b))(np.ones(2))),
    ):
        with pytest.raises(minipy.NoGradientFuncError, match="MXNet symbol"):
            attempt(np.ones(2))


@jit_oracle.compiling_engines
def test_jit(engine, norm):
    def step(x, gamma, mean, var):
        f = lambda gamma: np.sum(np.sin(norm(x=x, bn_gamma=gamma, bn_moving_mean=mean, bn_moving_var=var)))
        return minipy.value_and_grad(f)(gamma)

    calls = [[np.array(real(*shape, low=0.5)) for shape in ((5, 2), (2,), (2,), (2,))] for _ in range(3)]
    jitted = jit_oracle.check(step, calls)
    norm.is_train = False
    jit_oracle.assert_same(jitted(*calls[0]), step(*calls[0]))


def test_jit_updates_omitted_states(norm):
    x = np.array(real(5, 2))
    step = minipy.jit(minipy.grad(lambda x: norm(x=x)))
    for _ in range(4):
        step(x)
    assert_same(norm.auxiliary_states["bn_moving_mean"], x.asnumpy().mean(0) * (1 - 0.75**4))
    jit_oracle.assert_ran(step)


def test_bad_input(sym, dense, norm):
    x = real(2, 4)
    for attempt, error, cause in [
        (lambda: Function(numpy.sin), TypeError, "MXNet symbol"),
        (lambda: Function(sym.var("x"), {"y": (1,)}), ValueError, "input_shapes names"),
        (lambda: Function(sym.var("x")).get_params(), ValueError, "unknown"),
        (lambda: Function(sym.split(sym.var("x"), 2), {"x": (2, 2)}).get_one_output_shape(), ValueError, "2 outputs"),
        (lambda: dense(x), TypeError, "by name"),
        (lambda: dense(x=x, fc_weight=x), ValueError, "do not fit"),
        (lambda: dense(x=x * 1j), TypeError, "real numbers"),
        (lambda: dense(x=x[:0]), ValueError, "empty"),
        (lambda: minipy.grad(lambda x: norm(x=x, bn_moving_var=[1.0, 1.0]))(x.T), TypeError, "in place"),
    ]:
        with pytest.raises(error, match=cause):
            attempt()


def test_an_error_in_a_kernel_is_raised_once(sym):
    f = Function(sym.linalg.inverse(sym.var("x")))
    with pytest.raises(minipy.import_mxnet().MXNetError):
        f(x=np.zeros((2, 2)))
    minipy.import_mxnet().nd.waitall()
    assert_same(f(x=2 * np.eye(2)), numpy.eye(2) / 2)
