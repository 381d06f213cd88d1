"""Builder models learn, by hand and under the solver, eagerly and compiled."""

import copy

import numpy
import pytest
from jit_oracle import counts
from numpy.testing import assert_allclose

import minipy
import minipy.numpy as np
from minipy.nn.io import NDArrayIter
from minipy.nn.model_builder import Model, Sequential, Updater
from minipy.nn.modules import LSTM, BatchNorm, Convolution, Dropout, Embedding, FullyConnected, Pooling, ReLU
from minipy.nn.solver import Solver


class CNN(Model):
    def __init__(self):
        super().__init__(loss="softmax_loss")
        self.features = Sequential(Convolution(kernel=(3, 3), num_filter=8, pad=(1, 1)), BatchNorm(fix_gamma=False))
        self.head = Sequential(Pooling(kernel=(2, 2), stride=(2, 2)), Dropout(0.1), FullyConnected(num_hidden=10))

    def forward(self, data, mode="training"):
        if mode == "training":
            self.training()
        elif mode == "inference":
            self.inference()
        return self.head(ReLU()(self.features(data.reshape(-1, 1, 8, 8))))


class RowReader(Model):
    def __init__(self):
        super().__init__(loss="softmax_loss")
        self.cell, self.scores = LSTM(32, "tanh"), FullyConnected(num_hidden=10)

    def forward(self, data, mode="training"):
        hidden = cell = None
        for row in range(8):
            hidden, cell = self.cell(data[:, row], hidden, cell)
        return self.scores(hidden)


@pytest.fixture(scope="module")
def digits():
    data = pytest.importorskip("sklearn.datasets").load_digits()
    order = numpy.random.default_rng(0).permutation(len(data.target))
    x, y = (data.images[order] / 16).astype("float32"), data.target[order]
    return x[:1500], y[:1500], x[1500:], y[1500:]


@pytest.mark.parametrize(("kind", "epochs"), [(CNN, 4), (RowReader, 8)])
def test_learns_digits_with_an_updater(digits, kind, epochs):
    x, y, test_x, test_y = digits
    np.random.seed(0)
    model = kind()
    updater = Updater(model, update_rule="adam", learning_rate=0.02)
    for start in [*range(0, 1500, 75)] * epochs:
        model(x[start : start + 75], labels=y[start : start + 75])
        updater(model.backward())
    assert np.mean(np.argmax(model.forward(test_x, "inference"), axis=1) == test_y) > 0.92
    assert {value.dtype.name for value in model.params.values()} == {"float32"}


@pytest.mark.parametrize("jit", [False, True])
def test_learns_digits_under_the_solver(digits, jit):
    x, y, test_x, test_y = digits
    np.random.seed(0)
    model = CNN()
    data = NDArrayIter(x, y, 100), NDArrayIter(test_x, test_y, 100)
    options = dict(update_rule="adam", optim_config={"learning_rate": 0.02}, num_epochs=4, verbose=False)
    solver = Solver(model, *data, jit=jit, **options)
    solver.init()
    solver.train()
    assert solver.best_val_acc > 0.92
    assert {value.dtype.name for value in (model.params | model.aux_params).values()} == {"float32"}
    if jit:
        assert "Ran eagerly" not in solver.explain() and "compiled calls" in solver.explain()


def test_a_step_compiles_and_matches_the_eager_one():
    class Words(Model):
        def __init__(self):
            super().__init__(loss="softmax_loss")
            self.net = Sequential(Embedding(5, 3), BatchNorm(), Dropout(0.3), LSTM(2))

        def forward(self, data, mode="training"):
            self.training() if mode == "training" else self.inference()
            return ReLU()(self.net(data)[0])

    def step(model, x, y):
        gradients, loss = model.grad_and_loss(x, y)
        for name, gradient in gradients.items():
            model.params[name] -= 0.1 * gradient
        return loss, model.forward(x, "inference")

    batches = numpy.random.default_rng(0).integers(0, 5, (4, 6))
    eager = Words()
    eager.forward(batches[0], "inference")
    twin, compiled = copy.deepcopy(eager), minipy.jit(step)
    seen = []
    for model, run in ((eager, step), (twin, compiled)):
        np.random.seed(1)
        seen.append([x for batch in batches for x in run(model, batch, batch % 2)] + [*model.aux_params.values()])
    for expected, actual in zip(*seen, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    assert counts(compiled) == (3, 1, 0), compiled.explain()
