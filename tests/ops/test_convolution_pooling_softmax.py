"""Convolution, pooling and the softmax, against loops in plain NumPy, central differences and PyTorch."""

import jit_oracle
import numpy
import pytest
from oracle import Case, assert_same, check_derivatives, check_values, cplx, real, reseed
from plain_layers import plain_convolution, plain_pooling

import minipy
import minipy.numpy as np
from minipy import ops


def plain_softmax(x, axis=-1):
    return numpy.exp(x) / numpy.exp(x).sum(axis, keepdims=True)


PLAIN = {
    "convolution": plain_convolution,
    "pooling": plain_pooling,
    "softmax": plain_softmax,
    "log_softmax": lambda x, axis=-1: numpy.log(plain_softmax(x, axis)),
}


def call(name, *inputs, **options):
    case = Case(name, lambda xp, *a: (PLAIN[name] if xp is numpy else getattr(ops, name))(*a, **options), *inputs)
    return pytest.param(case, id=f"{name}-{inputs[0].shape}-{options}".replace(" ", ""))


reseed(71)
USUAL = [
    call("convolution", real(2, 3, 5, 6), real(4, 3, 3, 2), real(4), padding=1),
    call("convolution", real(2, 4, 7, 6), real(6, 2, 2, 3), stride=(2, 3), padding=(0, 2), dilation=(2, 1), groups=2),
    call("convolution", real(9, 2, 9), real(4, 1, 3), real(4), stride=2, dilation=2, groups=2),
    call("convolution", real(1, 2, 4, 3, 5), real(2, 2, 2, 3, 2), real(2), stride=(1, 1, 2), padding=1),
    call("convolution", real(2, 4, 3, 3), real(2, 2, 1, 1), real(2), groups=2),
    call("convolution", real(2, 2, 2, 4), real(3, 2, 5, 1), stride=3, padding=2),
    call("pooling", real(2, 2, 5, 6), kernel=2),
    call("pooling", real(2, 2, 6, 5), kernel=3, stride=2, padding=1, convention="full"),
    call("pooling", real(2, 2, 6, 5), kernel=(3, 2), kind="avg", stride=2, padding=(1, 0), convention="full"),
    call("pooling", real(2, 2, 7), kernel=3, kind="avg", stride=1, padding=1, count_include_pad=False),
    call("pooling", real(1, 2, 3, 4, 5), kernel=2, kind="sum", stride=(1, 2, 3)),
    call("pooling", real(1, 2, 3, 4, 5), kernel=(2, 3, 2), stride=1),
    call("pooling", real(2, 3, 4, 2), kind="avg"),
    call("pooling", real(2, 3, 4), kind="max"),
    *(call(name, real(2, 3, 4), axis=axis) for name in ("softmax", "log_softmax") for axis in (1, -1)),
]
UNUSUAL = [
    call("convolution", cplx(2, 2, 5), cplx(3, 2, 2), cplx(3), padding=1),
    call("convolution", real(0, 2, 5), real(3, 2, 2), real(3)),
    call("convolution", real(2, 0, 5), real(3, 0, 2), real(3)),
    call("pooling", real(0, 2, 5), kernel=2),
    call("pooling", real(1, 2, 5), kernel=1, stride=3, convention="full"),
    call("pooling", real(1, 2, 5), kernel=2, kind="avg", padding=3, count_include_pad=False),
    call("softmax", real(2, 0)),
]


@pytest.mark.parametrize("case", USUAL + UNUSUAL)
def test_values_and_two_derivatives(engine, case):
    check_values(case)
    check_derivatives(case)


def function_of(case):
    return lambda *inputs: case.function(np, *inputs)


def with_gradients(function):
    """Return a function that gives the value, then each gradient of a loss."""

    def run(*inputs):
        gradients = minipy.grad(lambda inputs: np.sum(np.sin(function(*inputs))))(list(inputs))
        return function(*inputs), *gradients

    return run


@pytest.mark.parametrize("case", USUAL)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_mxnet_needs_no_fallback(mxnet, case, dtype):
    inputs, run = [np.array(x, dtype) for x in case.inputs], with_gradients(function_of(case))
    expected = [x.asnumpy() for x in minipy.wrap_policy("only_numpy")(run)(*inputs)]
    assert_same(list(minipy.wrap_policy("only_mxnet")(run)(*inputs)), expected, scale=5)


def test_mxnet_counts_each_operator(mxnet):
    x = np.array(real(2, 2, 6, 6))
    ops.log_softmax(ops.softmax(ops.pooling(ops.convolution(x, x[:, :, :3, :3].copy()), 2)))
    calls = np.policy.op_stat()["calls"]["MXNet"]
    assert [calls[name] for name in PLAIN] == [1, 1, 1, 1]


@pytest.mark.parametrize("case", USUAL)
def test_nothing_leaves_the_device(device_engine, case):
    with_gradients(function_of(case))(*map(np.array, case.inputs))
    stats = np.policy.op_stat()
    assert not stats["fallbacks"] and not any(target == "NumPy" for _, target in stats["bytes_moved"])


@jit_oracle.compiling_engines
def test_jit(engine):
    def network(x, weight, bias):
        hidden = ops.pooling(ops.convolution(x, weight, bias, padding=1), 2)
        return ops.log_softmax(ops.pooling(hidden, 2, "avg", 1, 1, count_include_pad=False), 1) + ops.softmax(bias)[0]

    calls = [[np.array(real(*shape)) for shape in ((2, 2, 4, 4), (3, 2, 3, 3), (3,))] for _ in range(3)]
    jit_oracle.check(with_gradients(network), calls)


def test_third_derivative(engine):
    x, weight = real(1, 2, 6), real(2, 2, 2)

    def loss(t, lib):
        return lib["log_softmax"](lib["pooling"](lib["convolution"](x * t, weight * t), 2), 1)[0, 0, 0]

    third = minipy.grad(minipy.grad(minipy.grad(loss)))(0.8, vars(ops))
    steps = sum(c * loss(0.8 + k * 1e-3, PLAIN) for k, c in ((2, 1), (1, -2), (-1, 2), (-2, -1)))
    assert float(third) == pytest.approx(steps / 2e-9, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_against_pytorch(dims):
    torch = pytest.importorskip("torch")
    peers = {name: getattr(torch.nn.functional, f"{name}{dims}d") for name in ("conv", "max_pool", "avg_pool")}

    def network(convolve, largest, mean, x, weight, bias):
        return mean(largest(convolve(x, weight, bias, 2, 3, 2, 2)))

    inputs = real(2, 4, *[13] * dims), real(6, 2, *[3] * dims), real(6)
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    largest = lambda x: peers["max_pool"](x, 3, 2, 1, ceil_mode=True)
    out = network(peers["conv"], largest, lambda x: peers["avg_pool"](x, 2, 1, 1, count_include_pad=False), *tensors)
    out.sin().sum().backward()
    largest = lambda x: ops.pooling(x, 3, "max", 2, 1, convention="full")
    mean = lambda x: ops.pooling(x, 2, "avg", 1, 1, count_include_pad=False)
    got = with_gradients(lambda *inputs: network(ops.convolution, largest, mean, *inputs))(*inputs)
    assert_same(got, (out.detach().numpy(), *(t.grad.numpy() for t in tensors)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tied_and_infinite_maxima(engine, dtype):
    x = np.array([[[1, 1, 0, -np.inf, -np.inf, np.nan, 5, -np.inf]]], dtype)[..., ::-1][..., ::-1]
    pool = lambda x: ops.pooling(x, 2, stride=1, padding=1)
    assert_same(pool(x), numpy.array([[[1, 1, 1, 0, -np.inf, np.nan, np.nan, 5, -np.inf]]], dtype))
    assert_same(minipy.grad(pool)(x), numpy.array([[[1.5, 1.5, 1, 0.5, 0.5, 2, 1, 1]]], dtype))
    tied = minipy.grad(lambda x: ops.pooling(x, 2))(np.ones((1, 1, 4, 2), dtype))
    assert_same(tied, numpy.full((1, 1, 4, 2), 0.25, dtype))
    steep = minipy.grad(lambda x: np.sqrt(ops.pooling(x, 2)))(np.array([[[0, -1, 1, -1]]], dtype))
    assert_same(steep, numpy.array([[[np.inf, 0, 0.5, 0]]], dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_of_extreme_scores(engine, dtype):
    x = np.array([[1000, 1000, -np.inf], [0, -2000, -2000]], dtype)
    assert_same(ops.softmax(x), numpy.array([[0.5, 0.5, 0], [1, 0, 0]], dtype))
    assert_same(ops.log_softmax(x), numpy.array([[-numpy.log(2)] * 2 + [-np.inf], [0, -2000, -2000]], dtype))
    assert_same(ops.log_softmax(x[1]), numpy.array([0, -2000, -2000], dtype))
    for f in (ops.log_softmax, lambda x: np.log(ops.softmax(x))):
        with numpy.errstate(divide="ignore"):
            hessian = minipy.hessian(lambda row, f=f: f(row)[0])(x[0])
        assert_same(hessian, numpy.array([[-1, 1, 0], [1, -1, 0], [0, 0, 0]], dtype) / 4)


def test_dtypes():
    pixels = numpy.arange(8, dtype="uint8").reshape(1, 2, 4)
    assert ops.convolution(pixels, numpy.ones((1, 2, 2), "float32")).dtype == "float32"
    assert_same(ops.convolution(pixels, pixels * 30), numpy.array([[[4200.0]]]))
    assert_same(ops.pooling(pixels, 2, "avg"), numpy.array([[[0.5, 2.5], [4.5, 6.5]]]))
    assert_same(ops.log_softmax(np.zeros(70000, "float16"))[:1], numpy.array([-numpy.log(70000)], "float16"))


X, W = numpy.ones((2, 4, 5, 5)), numpy.ones((6, 4, 3, 3))


@pytest.mark.parametrize(
    "attempt, error, cause",
    [
        (lambda: ops.convolution(X[0, 0], W), ValueError, "batch, channels"),
        (lambda: ops.convolution(X, W, groups=2), ValueError, "does not suit"),
        (lambda: ops.convolution(X, W[:, :1], groups=4), ValueError, "divide the filters"),
        (lambda: ops.convolution(X, W, groups=0), ValueError, "groups must be at least 1"),
        (lambda: ops.convolution(X, W, numpy.ones(4)), ValueError, "bias must have shape"),
        (lambda: ops.convolution(X, W, dilation=3), ValueError, "does not fit"),
        (lambda: ops.convolution(X, W, stride=0), ValueError, "stride must be at least 1"),
        (lambda: ops.convolution(X, W, padding="same"), TypeError, "padding must be an integer"),
        (lambda: ops.pooling(X, (2, 2, 2)), ValueError, "2 spatial axes"),
        (lambda: ops.pooling(X, 2, "min"), ValueError, "kind must be"),
        (lambda: ops.pooling(X, 2, convention="same"), ValueError, "convention must be"),
        (lambda: ops.pooling(X * 1j, 2), TypeError, "no maximum"),
        (lambda: ops.softmax(X, 4), numpy.exceptions.AxisError, "axis 4"),
        (lambda: ops.log_softmax(X * 1j), TypeError, "real scores"),
    ],
)
def test_bad_input(attempt, error, cause):
    with pytest.raises(error, match=cause):
        attempt()


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_a_batch_of_calls_is_one_call(axes):
    def loss(x, weight, bias):
        y = ops.convolution(x, weight, bias, padding=1, groups=2)
        return np.sum(np.sin(ops.pooling(y, 2)) + ops.pooling(y, 2, "avg") ** 2)

    gradient = minipy.grad(loss, (0, 1, 2))
    second = minipy.grad(lambda *args: sum(np.sum(g**2) for g in gradient(*args)), (0, 1, 2))
    batches = real(3, 2, 4, 5, 4), real(3, 6, 2, 3, 2), real(3, 6)
    args = [x if axis == 0 else x[0] for x, axis in zip(batches, axes, strict=True)]
    for function in (gradient, second):
        rows = [function(*(x[k if axis == 0 else 0] for x, axis in zip(batches, axes, strict=True))) for k in range(3)]
        np.record_op_stat()
        assert_same(minipy.vmap(function, axes)(*args), tuple(map(numpy.array, zip(*rows, strict=True))))
        assert not np.policy.op_stat()["fallbacks"]
