"""The ready-made layers, against MXNet's symbols and against formulas."""

import subprocess
import sys

import numpy
import pytest
from engine_scope import using
from numpy.testing import assert_allclose, assert_array_equal

import minipy
import minipy.numpy as np
from minipy.nn import modules
from minipy.nn.model_builder import Model, Sequential
from minipy.nn.modules import LSTM, RNN, BatchNorm, Convolution, Dropout, Embedding, FullyConnected, Pooling, Symbolic

pytestmark = pytest.mark.filterwarnings("ignore:Please import `csr_matrix`")  # raised inside MXNet


@pytest.fixture(scope="module")
def mx():
    with using("mxnet"):
        return minipy.import_mxnet()


class Holder(Model):
    """One layer, with the gradients of its floating inputs."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *inputs):
        for k, x in enumerate(inputs):
            if x.dtype.kind == "f":
                self.attach(f"input{k}", x)
        return self.layer(*inputs)


def host(x):
    return x.asnumpy()


def compare(mx, layer, symbol, inputs, mode, dtype="float64"):
    """Run a layer and a symbol whose first arguments are the same inputs, from the same random state."""
    rng = numpy.random.default_rng(1)
    model = Holder(layer)
    model.forward(*map(np.array, inputs.values()), mode="inference")
    for values in (model.params, model.aux_params):
        for name, x in values.items():
            values[name] = np.array(rng.uniform(0.2, 1, x.shape) * (1 if "var" in name else -1) + 0.4, dtype)
    names = [name for name in symbol.list_arguments() if name not in inputs]
    ours = dict(zip(names, layer.param_dict, strict=True)) | {name: f"input{k}" for k, name in enumerate(inputs)}
    given = inputs | {name: host(model.params[ours[name]]) for name in names}
    args = {name: mx.nd.array(x, dtype=dtype) for name, x in given.items()}
    states = [mx.nd.array(host(x), dtype=dtype) for x in layer.aux_param_dict.values()]
    slots = {name: x * 0 for name, x in args.items() if given[name].dtype.kind == "f"}
    executor = symbol.bind(mx.cpu(), args, slots, aux_states=states)
    expected = [y.asnumpy() for y in executor.forward(is_train=mode == "training")]
    upstream = [rng.normal(size=y.shape).astype(dtype) for y in expected]
    executor.backward([mx.nd.array(g, dtype=dtype) for g in upstream], is_train=mode == "training")

    result = model(tuple(map(np.array, inputs.values())), {"mode": mode})
    gradients = model.backward(tuple(upstream) if len(upstream) > 1 else upstream[0])
    pairs = list(zip(result if isinstance(result, tuple) else [result], expected, strict=True))
    pairs += [(gradients[ours[n]], x.asnumpy()) for n, x in slots.items()]
    pairs += zip(layer.aux_param_dict.values(), [x.asnumpy() for x in states], strict=True)
    tolerance = 1e-6 if dtype == "float64" else 2e-4  # MXNet keeps eps and momentum in float32
    for actual, wanted in pairs:
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(host(actual), wanted, rtol=tolerance, atol=tolerance)


def normal(*shape):
    return numpy.random.default_rng(shape).normal(size=shape)


IMAGES = (3, 4, 7, 6)
OPERATORS = [
    ("FullyConnected", dict(num_hidden=5), IMAGES),
    ("FullyConnected", dict(num_hidden=5, no_bias=True, flatten=False), (2, 3, 4)),
    ("FullyConnected", dict(num_hidden=2), (3,)),
    ("Convolution", dict(kernel=(3, 2), num_filter=5), IMAGES),
    ("Convolution", dict(kernel=(3, 3), num_filter=6, stride=(2, 1), pad=(1, 2), dilate=(1, 2), num_group=2), IMAGES),
    ("Convolution", dict(kernel=(3,), num_filter=2, no_bias=True, cudnn_tune="off"), (2, 3, 8)),
    ("Pooling", dict(kernel=(2, 3)), IMAGES),
    ("Pooling", dict(kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg"), IMAGES),
    ("Pooling", dict(kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False), IMAGES),
    ("Pooling", dict(kernel=(2, 3), stride=(2, 2), pool_type="sum", pooling_convention="full"), IMAGES),
    ("Pooling", dict(kernel=(2, 2), pool_type="lp", p_value=2), IMAGES),
    ("Pooling", dict(kernel=(1, 1), pool_type="avg", global_pool=True), IMAGES),
]
NORMS = [
    (dict(), IMAGES),
    (dict(fix_gamma=False, eps=0.1, momentum=0.6), (5, 3)),
    (dict(fix_gamma=False, axis=-1), (2, 3, 4)),
    (dict(fix_gamma=False, use_global_stats=True), IMAGES),
]


@pytest.mark.parametrize(("name", "options", "shape"), OPERATORS)
def test_operator_matches_mxnet(mx, engine, name, options, shape):
    symbol = getattr(mx.sym, name)(mx.sym.Variable("data"), **options)
    compare(mx, getattr(modules, name)(**options), symbol, {"data": normal(*shape)}, "training")


@pytest.mark.parametrize("mode", ["training", "inference"])
@pytest.mark.parametrize(("options", "shape"), NORMS)
def test_batch_norm_matches_mxnet(mx, engine, options, shape, mode):
    symbol = mx.sym.BatchNorm(mx.sym.Variable("data"), **options)
    compare(mx, BatchNorm(**options), symbol, {"data": 2 + 3 * normal(*shape)}, mode)


def test_embedding_matches_mxnet(mx, engine):
    symbol = mx.sym.Embedding(mx.sym.Variable("data"), input_dim=5, output_dim=3)
    compare(mx, Embedding(5, 3), symbol, {"data": numpy.array([[0, 4, 4], [2, 0, 1]])}, "training", "float32")


def dense_sums(mx, width):
    data, hidden = mx.sym.Variable("data"), mx.sym.Variable("hidden")
    return mx.sym.FullyConnected(data, num_hidden=width, no_bias=True) + mx.sym.FullyConnected(hidden, num_hidden=width)


@pytest.mark.parametrize("act_type", ["relu", "sigmoid", "softrelu", "tanh"])
def test_recurrent_cells_match_mxnet(mx, engine, act_type):
    inputs = {"data": normal(2, 4), "hidden": normal(2, 3)}
    compare(mx, RNN(3, act_type), mx.sym.Activation(dense_sums(mx, 3), act_type), inputs, "training")

    i, f, o, g = mx.sym.split(dense_sums(mx, 12), 4)
    cell = mx.sym.sigmoid(f) * mx.sym.Variable("cell") + mx.sym.sigmoid(i) * mx.sym.tanh(g)
    symbol = mx.sym.Group([mx.sym.sigmoid(o) * mx.sym.Activation(cell, act_type), cell])
    compare(mx, LSTM(3, act_type), symbol, inputs | {"cell": normal(3, 2).T}, "training")


@pytest.mark.parametrize("mode", ["training", "inference"])
def test_symbolic_matches_mxnet(mx, mode):
    net = mx.sym.FullyConnected(mx.sym.Variable("a") * mx.sym.Variable("b"), num_hidden=4, name="fc")
    net = mx.sym.tanh(mx.sym.BatchNorm(net, fix_gamma=False, name="bn"))
    compare(mx, Symbolic(net, ("a", "b")), net, {"a": normal(5, 3), "b": normal(3, 5).T}, mode)


def test_symbolic_names_configs_and_errors(mx):
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2, name="fc")
    layer = Symbolic(net, init_configs={"init_rule": "constant", "value": 1, "fc_bias": {"value": 5}}, name="s")
    for rows in (1, 3):
        assert_array_equal(layer(data=numpy.ones((rows, 4))), numpy.full((rows, 2), 9))
    assert list(layer.param_dict) == ["s_fc_weight", "s_fc_bias"]
    with pytest.raises(TypeError, match="has the inputs"):
        layer(x=numpy.ones((1, 4)))
    with pytest.raises(ValueError, match="no argument 'x'"):
        Symbolic(net, ("x",))


def test_minpys_names_in_a_fresh_process_without_mxnet():
    program = """
import sys, numpy
from minipy.nn.model_builder import *
from minipy.nn.modules import *
model = Model()
model.net = Sequential(
    Convolution(kernel=(1, 1), num_filter=2), Pooling(kernel=(1, 1)), BatchNorm(), FullyConnected(num_hidden=3),
    FullyConnected(num_hidden=3, name="fc", no_bias=True), RNN(2, "tanh"), LSTM(2, "tanh"),
)
model.more = Variable((1,)), Embedding(input_dim=2, output_dim=2)
model.net(numpy.ones((2, 1, 2, 2))), model.more[0](), model.more[1](numpy.zeros(1))
print(*model.params, *model.aux_params, ReLU().name, "mxnet" in sys.modules)
"""
    expected = """
        symbolic0_convolution0_weight symbolic0_convolution0_bias symbolic2_batchnorm0_gamma symbolic2_batchnorm0_beta
        symbolic3_fullyconnected0_weight symbolic3_fullyconnected0_bias symbolic4_fc_weight
        symbolic5_fullyconnected1_weight symbolic5_HH_weight symbolic5_HH_bias
        symbolic6_fullyconnected2_weight symbolic6_fullyconnected3_weight symbolic6_fullyconnected3_bias
        variable0_variable symbolic7_embedding0_weight
        symbolic2_batchnorm0_moving_mean symbolic2_batchnorm0_moving_var ReLU0 False
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == expected.split(), done.stderr


def test_layers_without_parameters(engine):
    x = normal(2, 3, 4)
    for layer, expected in [
        (modules.Identity(), x),
        (modules.ReLU(), numpy.maximum(x, 0)),
        (modules.Logistic(), 1 / (1 + numpy.exp(-x))),
        (modules.Tanh(), numpy.tanh(x)),
        (modules.Reshape((4, -1)), x.reshape(4, 6)),
        (modules.BatchReshape((6, 2)), x.reshape(2, 6, 2)),
        (modules.Flatten(), x.ravel()),
        (modules.BatchFlatten(), x.reshape(2, 12)),
    ]:
        assert layer(x).shape == expected.shape
        assert_allclose(host(layer(x)), expected)


def test_dropout():
    np.random.seed(0)
    layer = Dropout(0.25)
    kept = host(layer(np.ones(4000)))
    assert set(kept) == {0, 1} and 0.72 < kept.mean() < 0.78
    layer.inference()
    assert_array_equal(layer(np.ones(3)), [0.75] * 3)


def test_missing_states_are_zeros_and_the_rnn_starts_from_the_identity():
    x, zeros = normal(2, 4), numpy.zeros((2, 3))
    rnn, lstm = RNN(3, "tanh"), LSTM(3, "tanh")
    assert_allclose(rnn(x, None), rnn(x, zeros))
    assert_allclose(np.stack(lstm(data=x)), np.stack(lstm(x, hidden=zeros, cell=zeros)))
    assert_array_equal(rnn.param_dict[rnn.HH_weight], numpy.eye(3))


@pytest.mark.parametrize(("given", "kept"), [("float32",) * 2, ("float64",) * 2, ("int64", "float32")])
def test_parameters_and_results_take_the_dtype_of_the_data(given, kept):
    net = Sequential(Convolution(kernel=(2, 2), num_filter=2), BatchNorm(), Pooling(kernel=(2, 2), pool_type="avg"))
    for layer in (Dropout(0.5), modules.Logistic(), FullyConnected(3), RNN(3, "softrelu"), LSTM(2)):
        net.append(layer)
    model = Holder(net)
    results = model(np.ones((2, 1, 4, 4), given))
    arrays = [*results, *model.params.values(), *model.aux_params.values(), *model.backward().values()]
    assert {x.dtype.name for x in arrays} == {kept}


def test_embedding_takes_whole_floats_and_refuses_other_indices():
    layer = Embedding(4, 2)
    assert_array_equal(layer(np.array([3.0, 0.0])), layer([3, 0]))
    for bad in (4, -1, 0.5):
        with pytest.raises(IndexError, match="whole numbers from 0 to 3"):
            layer(np.array([bad]))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: FullyConnected(num_hidden=0), ValueError, "num_hidden"),
        (lambda: FullyConnected(num_hiden=3), TypeError, "num_hiden"),
        (lambda: [layer(np.ones((1, n))) for layer in [FullyConnected(2)] for n in (3, 4)], ValueError, "3 inputs"),
        (lambda: Convolution(kernel=(3, 3), num_filter=1)(np.ones((2, 9))), ValueError, "spatial axes"),
        (lambda: Convolution(kernel=(3, 3), num_filter=1, layout="NHWC"), ValueError, "channels first"),
        (lambda: Pooling(), ValueError, "needs a kernel"),
        (lambda: Pooling(kernel=(2, 2), pool_type="mean"), ValueError, "pool_type"),
        (lambda: BatchNorm()(np.ones(3)), ValueError, "axis 1"),
        (lambda: RNN(2, "gelu"), ValueError, "act_type"),
        (lambda: LSTM(2)(np.ones((3, 1)), np.ones((1, 2))), ValueError, "hidden state"),
        (lambda: Dropout(2), ValueError, "probability"),
        (lambda: Symbolic("net"), TypeError, "MXNet symbol"),
    ],
)
def test_bad_input(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
