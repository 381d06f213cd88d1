"""Layers and losses against formulas in plain NumPy, central differences and the eager call."""

import jit_oracle
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minipy
import minipy.numpy as np
from minipy.basics import tree
from minipy.nn import layers
from minipy.testing import check_grads

Y = numpy.array([2, 0, 3])
HOT = numpy.eye(4)[Y]
STEPS = numpy.array([[1, 3], [0, 0], [2, 1]])
MASK = numpy.array([[1, 0.5], [1, 0], [0, 2]])


def logistic(a):
    return 1 / (1 + numpy.exp(-a))


def softmax(x):
    return numpy.exp(x) / numpy.exp(x).sum(-1, keepdims=True)


def rnn(x, h, Wx, Wh, b):
    return numpy.tanh(x @ Wx + h @ Wh + b)


def lstm(x, h, c, Wx, Wh, b):
    i, f, o, g = numpy.split(x @ Wx + h @ Wh + b, 4, axis=1)
    c = logistic(f) * c + logistic(i) * numpy.tanh(g)
    return logistic(o) * numpy.tanh(c), c


def gru(x, h, Wx, Wh, b, Wxh, Whh, bh):
    r, z = numpy.split(logistic(x @ Wx + h @ Wh + b), 2, axis=1)
    return z * h + (1 - z) * numpy.tanh(x @ Wxh + (r * h) @ Whh + bh)


def rnn_twice(x, h, *weights):
    first = rnn(x[:, 0], h, *weights)
    return numpy.stack([first, rnn(x[:, 1], first, *weights)], 1)


def lstm_twice(x, h, *weights):
    first = lstm(x[:, 0], h, 0, *weights)
    return numpy.stack([first[0], lstm(x[:, 1], *first, *weights)[0]], 1)


def hinge(x):
    return sum(max(0, x[n, j] - x[n, Y[n]] + 1) for n in range(3) for j in range(4) if j != Y[n]) / 3


def normalised(x, gamma, beta, mean, var):
    out = gamma * (x - x.mean(0)) / numpy.sqrt(x.var(0) + 1e-5) + beta
    return out, 0.8 * mean + 0.2 * x.mean(0), 0.8 * var + 0.2 * x.var(0)


# name: (ours, the formula, the arguments' shapes)
CASES = {
    "affine": (layers.affine, lambda x, w, b: x.reshape(3, 4) @ w + b, [(3, 2, 2), (4, 2), (2,)]),
    "relu": (layers.relu, lambda x: x * (x > 0), [(3, 4)]),
    "sigmoid": (layers.sigmoid, logistic, [(3, 4)]),
    "batchnorm": (
        lambda x, g, b, m, v: layers.batchnorm(x, g, b, momentum=0.8, running_mean=m, running_var=v),
        normalised,
        [(4, 2), (2,), (2,), (2,), (2,)],
    ),
    "batchnorm test": (
        lambda x, g, b, m, v: layers.batchnorm(x, g, b, "test", 0.1, 0.9, m, v * v),
        lambda x, g, b, m, v: (g * (x - m) / numpy.sqrt(v * v + 0.1) + b, m, v * v),
        [(4, 2), (2,), (2,), (2,), (2,)],
    ),
    "dropout test": (lambda x: layers.dropout(x, 0.25, "test"), lambda x: 0.75 * x, [(3, 4)]),
    "softmax_loss": (lambda x: layers.softmax_loss(x, Y), lambda x: -(HOT * numpy.log(softmax(x))).sum() / 3, [(3, 4)]),
    "soft labels": (layers.softmax_loss, lambda x, p: -(p * numpy.log(softmax(x))).sum() / 3, [(3, 4), (3, 4)]),
    "cross_entropy": (
        lambda x: layers.softmax_cross_entropy(layers.sigmoid(x), Y),
        lambda x: -(HOT * numpy.log(logistic(x))).sum() / 3,
        [(3, 4)],
    ),
    "l2_loss": (layers.l2_loss, lambda x, y: ((x - y) ** 2).sum() / 3, [(3, 4), (3, 4)]),
    "l2_loss classes": (lambda x: layers.l2_loss(x, Y), lambda x: ((x - HOT) ** 2).sum() / 3, [(3, 4)]),
    "l2_loss column": (layers.l2_loss, lambda x, y: ((x[:, 0] - y) ** 2).mean(), [(3, 1), (3,)]),
    "svm_loss": (lambda x: layers.svm_loss(x, Y), hinge, [(3, 4)]),
    "rnn_step": (layers.rnn_step, rnn, [(3, 4), (3, 2), (4, 2), (2, 2), (2,)]),
    "lstm_step": (layers.lstm_step, lstm, [(3, 4), (3, 2), (3, 2), (4, 8), (2, 8), (8,)]),
    "gru_step": (layers.gru_step, gru, [(3, 4), (3, 2), (4, 4), (2, 4), (4,), (4, 2), (2, 2), (2,)]),
    "rnn_temporal": (layers.rnn_temporal, rnn_twice, [(3, 2, 4), (3, 2), (4, 2), (2, 2), (2,)]),
    "lstm_temporal": (layers.lstm_temporal, lstm_twice, [(3, 2, 4), (3, 2), (4, 8), (2, 8), (8,)]),
    "temporal_affine": (layers.temporal_affine, lambda x, w, b: x @ w + b, [(3, 2, 4), (4, 5), (5,)]),
    "temporal_softmax_loss": (
        lambda x: layers.temporal_softmax_loss(x, STEPS, MASK),
        lambda x: -(MASK[..., None] * numpy.eye(4)[STEPS] * numpy.log(softmax(x))).sum() / 3,
        [(3, 2, 4)],
    ),
}
LOSSES = [layers.softmax_loss, layers.softmax_cross_entropy, layers.l2_loss, layers.svm_loss]


def draw(shapes, seed=0, dtype=float):
    rng = numpy.random.default_rng(seed)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_values_and_dtypes(name, engine):
    ours, formula, shapes = CASES[name]
    for dtype, tolerance in (("float64", 1e-12), ("float32", 1e-5)):
        args = draw(shapes, dtype=dtype)
        for got, expected in zip(tree.leaves(ours(*args)), tree.leaves(formula(*args)), strict=True):
            assert (got.dtype, got.shape) == (dtype, numpy.shape(expected))
            assert_allclose(got.asnumpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_gradients_to_second_order(name):
    ours, _, shapes = CASES[name]
    check_grads(lambda args: ours(*args), modes=["rev"], order=2)(draw(shapes))


@jit_oracle.compiling_engines
def test_every_layer_compiles_once(engine):
    def everything(args):
        return {name: CASES[name][0](*args[name]) for name in CASES}

    calls = [({name: draw(case[2], seed) for name, case in CASES.items()},) for seed in range(3)]
    jit_oracle.check(minipy.value_and_grad(everything), calls)


@pytest.mark.parametrize("loss", LOSSES)
def test_labels_in_every_form_agree(loss):
    x = softmax(draw([(3, 4)], dtype="float32")[0])
    for label in (Y.tolist(), Y.astype("uint8"), Y.astype("float32"), np.array(Y), HOT, HOT.astype(int), HOT > 0):
        assert loss(x, label).dtype == "float32"
        assert_allclose(loss(x, label), loss(x, Y), rtol=1e-6)


def test_small_label_types_reach_many_classes():
    x = draw([(2, 300)])[0]
    for dtype in ("uint8", "int8", "float16"):
        assert layers.softmax_loss(x, numpy.array([0, 127], dtype)) == layers.softmax_loss(x, [0, 127])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [4, -1, 1.5, numpy.nan, numpy.inf, 1e30])
def test_a_label_that_is_no_class_is_an_error(bad, engine):
    for loss in LOSSES:
        with pytest.raises(ValueError, match=r"from 0 to 3.*label\[1\] is"):
            loss(numpy.ones((3, 4)), [0, bad, 1])


@jit_oracle.compiling_engines
def test_compiled_losses_check_labels(engine):
    step, x = minipy.jit(minipy.grad(layers.softmax_loss)), draw([(3, 4)])[0]
    for label in (Y, 3 - Y, Y // 2):
        assert_allclose(step(x, label.astype(float)), (softmax(x) - numpy.eye(4)[label]) / 3)
    jit_oracle.assert_ran(step)
    for bad in (4.0, -1.0, 0.5):
        with pytest.raises(ValueError, match=r"label\[2\] is"):
            step(x, numpy.array([0, 1, bad]))


@pytest.mark.filterwarnings("error")
def test_extreme_scores_stay_finite():
    x = numpy.array([[1e4, -1e4, -numpy.inf]], "float32")
    for label in ([1], [[0, 1, 0]]):
        value, gradient = minipy.value_and_grad(lambda x, label: 5 * layers.softmax_loss(x, label))(x, label)
        assert value == 1e5
        assert_array_equal(gradient, [[5, -5, 0]])
    value, gradient = minipy.value_and_grad(layers.softmax_cross_entropy)(numpy.array([[0.0, 1.0]]), [1])
    assert value == 0
    assert_array_equal(gradient, [[0, -1]])


def test_masked_steps_may_hold_padding():
    x = draw([(3, 2, 4)])[0]
    padded = numpy.where(MASK == 0, -1, STEPS)
    assert layers.temporal_softmax_loss(x, padded, MASK) == layers.temporal_softmax_loss(x, STEPS, MASK)
    check_grads(lambda mask: layers.temporal_softmax_loss(x, STEPS, mask), modes=["rev"], order=1)(MASK)
    with pytest.raises(ValueError, match=r"label\[1, 1\] is -1"):
        layers.temporal_softmax_loss(x, padded, numpy.ones((3, 2)))


def test_batchnorm_starts_from_zeros():
    x = draw([(5, 2)])[0]
    _, mean, var = layers.batchnorm(x, 1, 0)
    assert_allclose([mean, var], [0.1 * x.mean(0), 0.1 * x.var(0)])


def test_dropout_masks_without_rescaling():
    x = numpy.full((4, 5), 2, "float32")
    expected = x * (numpy.random.RandomState(3).rand(4, 5) > 0.3)
    numpy.random.seed(3)
    assert_array_equal(layers.dropout(x, 0.3, seed=3), expected, strict=True)
    assert_array_equal(layers.dropout(x, 0.3), expected, strict=True)  # the seed above left the global stream alone
    assert_array_equal(minipy.grad(layers.dropout)(x, 0.3, seed=3), expected / 2)


def test_compiled_dropout_draws_the_eager_masks():
    def masks(dropout):
        numpy.random.seed(0)
        return [dropout(np.ones(20), 0.5) for _ in range(3)]

    compiled = minipy.jit(layers.dropout)
    assert_array_equal(masks(compiled), masks(layers.dropout))
    jit_oracle.assert_ran(compiled)


@pytest.mark.parametrize(
    ("function", "shapes", "rest", "message"),
    [
        (layers.affine, [(3, 4), (5, 2), (2,)], (), "a row for each feature"),
        (layers.batchnorm, [(3, 4), (4,), (4,)], ("training",), "'train' or 'test'"),
        (layers.batchnorm, [(3, 4, 2), (2,), (2,)], (), r"\(N, D\)"),
        (layers.dropout, [(3,)], (1.5,), "from 0 to 1"),
        (layers.softmax_loss, [(4,), (4,)], (), r"\(N, C\)"),
        (layers.softmax_loss, [(3, 4), (3, 1)], (), r"class numbers of shape \(3,\)"),
        (layers.l2_loss, [(3, 4), (4,)], (), r"not \(4,\)"),
        (layers.temporal_softmax_loss, [(3, 2, 4), (3, 2), (3,)], (), "mask of shape"),
        (layers.lstm_temporal, [(3, 2, 4), (3, 2), (4, 2), (2, 2), (2,)], (), r"Wh of shape \(2, 8\)"),
        (layers.rnn_temporal, [(3, 4), (3, 2), (4, 2), (2, 2), (2,)], (), r"\(N, T, D\)"),
    ],
)
def test_bad_arguments_are_named(function, shapes, rest, message):
    with pytest.raises(ValueError, match=message):
        function(*draw(shapes), *rest)
