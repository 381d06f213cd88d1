"""minipy functions as layers of PyTorch and MXNet."""

import numpy
import pytest
from engine_scope import using

import minipy
import minipy.numpy as np
from minipy import NoGradientFuncError
from minipy.interop import to_mxnet, to_torch

pytestmark = pytest.mark.filterwarnings("ignore:Please import `csr_matrix`")  # MXNet's own use of SciPy

X, W = numpy.array([[0.5, -1.0], [2.0, 0.3]]), numpy.array([0.7, -0.2])


def layer(x, params, power=2):
    hidden = np.tanh(x * params["w"])
    hidden[0] *= hidden[1]
    return hidden, {"total": np.sum(x**power), "best": np.argmax(x), "name": "layer"}


@minipy.customop("numpy")
def cube(x):
    return x**3


cube.def_grad(lambda ans, x: lambda g: 3 * g * x * x)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("wrap", [lambda f: f, minipy.jit], ids=["eager", "jit"])
def test_torch_checks_two_orders(torch, wrap):
    def f(x, w):
        hidden, rest = to_torch(wrap(layer))(x, {"w": w}, power=3)
        assert (rest["name"], rest["best"].item(), rest["total"].shape) == ("layer", 2, ())
        return hidden, rest["total"]

    inputs = torch.tensor(X, requires_grad=True), torch.tensor(W, requires_grad=True)
    assert torch.autograd.gradcheck(f, inputs) and torch.autograd.gradgradcheck(f, inputs)
    assert torch.autograd.gradcheck(lambda w: f(torch.tensor(X), w)[0], inputs[1])


@pytest.mark.filterwarnings("ignore:__array_:DeprecationWarning")  # NumPy 2 on the signatures of PyTorch's methods
@pytest.mark.parametrize("use", [lambda x, w: x * w, np.dot, lambda x, w: x * np.asarray(w)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_torch_parameter_in_a_closure_does_not_lose_its_gradient_silently(torch, use, requires_grad):
    x, w = torch.tensor(X, requires_grad=requires_grad), torch.tensor(W, requires_grad=True)
    with pytest.raises(RuntimeError, match="requires grad"):
        to_torch(lambda x: use(x, w))(x)
    numpy.testing.assert_allclose(to_torch(lambda x: use(x, w.detach()))(x).detach(), use(X, W))
    with torch.no_grad():
        numpy.testing.assert_allclose(to_torch(lambda x: use(x, w))(x), use(X, W))


def test_torch_complex_and_single_precision(torch, engine):
    z = torch.tensor(W + 1j * X[0], requires_grad=True)
    f = to_torch(lambda z: (np.exp(z) * z.conj(), abs(z)))
    assert torch.autograd.gradcheck(f, z) and torch.autograd.gradgradcheck(f, z, fast_mode=True)
    x = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    y = to_torch(lambda x: np.sin(x)[::-1])(x.T)
    y.sum().backward()
    assert y.dtype == torch.float32 and torch.allclose(y, x.T.sin().flip(0)) and torch.allclose(x.grad, x.cos())


def test_torch_writes_between_the_passes_leave_the_gradient_right(torch):
    leaf, factor = torch.tensor(W, requires_grad=True), torch.tensor(X[0])
    x = leaf * 1
    y, same, given = to_torch(lambda x, c: (y := np.exp(x * x * c), y, c))(x, factor)
    for tensor in (x, y, given):
        tensor.mul_(2)
    assert numpy.array_equal(factor, X[0])
    factor.zero_()
    (y + same).sum().backward()
    assert numpy.allclose(leaf.grad, 3 * 2 * W * X[0] * numpy.exp(W * W * X[0]))


def test_torch_shares_memory_where_that_is_safe(torch):
    seen, x = [], torch.tensor(W)
    address = lambda x: seen.append(x._raw.ctypes.data) or x
    y = to_torch(lambda x: address(address(x) + 1))(x)
    z = to_torch(lambda x: address(x + 1))(torch.tensor(W, requires_grad=True))
    assert seen == [x.data_ptr(), y.data_ptr(), z.data_ptr()]
    scratch = np.zeros(2)
    reusing = to_torch(lambda x: np.add(x, 1, out=scratch))
    assert numpy.array_equal([reusing(x).numpy(), reusing(-x).numpy()], [1 + W, 1 - W])
    double = to_torch(lambda x: np.multiply(x, 2, out=x))
    with pytest.raises(ValueError, match="read-only"):
        double(x)
    assert numpy.array_equal(double(x.requires_grad_()).detach(), 2 * W) and numpy.array_equal(x.detach(), W)


def test_torch_higher_derivatives_that_do_not_exist_raise(torch):
    x = torch.tensor(W, requires_grad=True)
    assert torch.autograd.gradcheck(to_torch(cube), x)
    (g,) = torch.autograd.grad(to_torch(cube)(x).sum(), x, create_graph=True)
    with pytest.raises(NoGradientFuncError, match="cube"):
        (g.sum() + x.sum()).backward()
    with pytest.raises(NoGradientFuncError, match="second time"):
        torch.autograd.grad(to_torch(lambda x: x * x * np.random.rand(2))(x).sum(), x, create_graph=True)


def test_torch_refuses_to_drop_a_minipy_gradient(torch):
    with pytest.raises(NoGradientFuncError):
        minipy.grad(lambda w: to_torch(lambda x: x * w)(torch.ones(2)).sum().item())(W)
    with pytest.raises(TypeError, match="takes a function"):
        to_torch(3)


@pytest.fixture(params=["numpy", "mxnet"])
def mx(request, mxnet):
    with using(request.param):
        yield mxnet


@pytest.mark.parametrize("family", ["nd", "np"])
@pytest.mark.parametrize("dtypes", ["ff", "fd"])
@pytest.mark.parametrize("requests", [("write", "add"), (None, "write"), ("add", None)])
def test_mxnet_gradients(mx, family, dtypes, requests):
    def loss(result):
        return (result[0] * result[0]).sum() + result[1]["total"].astype(result[0].dtype)

    expected = minipy.grad(lambda x, w: loss(layer(x, {"w": w}, 3)), (0, 1))(X, W)
    with mx.np_shape(family == "np"):
        inputs = [getattr(mx, family).array(x, dtype=numpy.dtype(t)) for x, t in zip((X, W), dtypes, strict=True)]
        for x, request in zip(inputs, requests, strict=True):
            if request:
                x.attach_grad(request)
        for _ in range(2):
            with mx.autograd.record():
                result = to_mxnet(minipy.jit(layer))(inputs[0], {"w": inputs[1]}, power=3)
                total = loss(result)
            total.backward()
        assert type(result[0]) is type(inputs[0]) and result[1]["best"].asnumpy() == 2
        assert result[1]["total"].shape == (() if family == "np" else (1,))
        for x, request, gradient in zip(inputs, requests, expected, strict=True):
            if request:
                assert numpy.allclose(x.grad.asnumpy(), gradient * (2 if request == "add" else 1), atol=1e-5)


def test_mxnet_trains_a_gluon_block(mx):
    net = mx.gluon.nn.Sequential()
    net.add(mx.gluon.nn.Dense(2, use_bias=False), mx.gluon.nn.Lambda(to_mxnet(cube)))
    net.initialize(mx.init.Constant(0.5))
    with mx.autograd.record():
        y = net(mx.nd.array(X))
    y.backward()
    mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}).step(1)
    assert numpy.allclose(net[0].weight.data().asnumpy(), 0.5 - 0.1 * 3 * (X.sum(1) / 2) ** 2 @ X, atol=1e-6)


def test_mxnet_trains_a_gluon_block_of_numpy_arrays(mxnet):
    mx = mxnet
    with mx.np_shape(True), mx.util.np_array(True):
        dense = mx.gluon.nn.Dense(1, use_bias=False)
        dense.initialize(mx.init.Constant(0.5))
        with mx.autograd.record():
            loss = to_mxnet(lambda y: np.sum(cube(y)))(dense(mx.np.array(X, dtype="float32")))
        loss.backward()
        assert numpy.allclose(dense.weight.grad().asnumpy(), 3 * (X.sum(1) / 2) ** 2 @ X)


def test_mxnet_errors_are_loud(mxnet):
    mx, x = mxnet, mxnet.nd.array(W)
    x.attach_grad()
    with pytest.raises(mx.MXNetError, match="non-differentiable"), mx.autograd.record():
        (mx.autograd.grad(to_mxnet(np.sin)(x), [x], create_graph=True)[0] + x).backward()
    with pytest.raises(mx.MXNetError):
        with mx.autograd.record():
            y = to_mxnet(minipy.customop("numpy")(lambda x: x))(x)
        y.backward()
        mx.nd.waitall()
    with pytest.raises(TypeError, match="symbol"):
        to_mxnet(np.sin)(mx.sym.var("x"))
    with pytest.raises(TypeError, match="complex"):
        to_mxnet(np.fft.fft)(x)
