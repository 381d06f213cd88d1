"""The Solver's loop, its data, its display and its compiled step."""

import io
import re
import sys

import numpy
import pytest
from training_models import Linear, Net, blobs, outcome, solver_for

import minipy.numpy as np
from minipy.nn import layers, model_builder, modules
from minipy.nn.io import DataBatch, NDArrayIter
from minipy.nn.solver import Solver

X, Y = blobs(24)
PAIRS = [(X[k : k + 8], Y[k : k + 8]) for k in (0, 8, 16)]
START = numpy.linspace(-1, 1, 12).reshape(4, 3)


def linear(train, test=None, model=None, **options):
    settings = {"init_rule": "constant", "init_config": {"value": START}, "optim_config": {"learning_rate": 0.5}}
    solver = Solver(model or Linear(), train, test, **settings | {"num_epochs": 3, "verbose": False} | options)
    solver.init()
    return solver


def by_hand(epochs=3, decay=1.0):
    """Return the weights before each step of softmax regression and after the last, and the losses."""
    weights, losses = [START], []
    for epoch in range(epochs):
        for x, y in PAIRS:
            p = numpy.exp(x @ weights[-1])
            p /= p.sum(axis=1, keepdims=True)
            losses.append(-numpy.log(p[range(8), y]).mean())
            weights.append(weights[-1] - 0.5 * decay**epoch * x.T @ (p - numpy.eye(3)[y]) / 8)
    return weights, losses


def test_training_matches_a_loop_in_numpy(engine):
    solver = linear(NDArrayIter(X, Y, 8), NDArrayIter(X, Y, 7), lr_decay=0.5)
    solver.train()
    weights, losses = by_hand(decay=0.5)
    accuracies = [((X @ w).argmax(axis=1) == Y).mean() for w in weights[3::3]]
    numpy.testing.assert_allclose(solver.loss_history, losses)
    numpy.testing.assert_allclose([solver.train_acc_history, solver.val_acc_history], [accuracies] * 2)
    numpy.testing.assert_allclose(solver.model.params["w"], weights[3::3][numpy.argmax(accuracies)])
    assert solver.best_val_acc == pytest.approx(max(accuracies)) and solver.epoch == 3
    assert type(solver.loss_history[0]) is numpy.float64 and type(solver.val_acc_history[0]) is float


def reusing_one_buffer():
    buffer = numpy.empty((8, 4))
    for x, y in PAIRS:
        buffer[...] = x
        yield buffer, y


SOURCES = {
    "pairs": lambda: PAIRS,
    "lists": lambda: [[x.tolist(), y.tolist()] for x, y in PAIRS],
    "batches": lambda: [DataBatch([np.array(x)], [np.array(y)]) for x, y in PAIRS],
    "float labels": lambda: NDArrayIter(X, Y.astype("f"), 8),
    "one-hot": lambda: NDArrayIter(X, numpy.eye(3)[Y], 8),
    "generator": reusing_one_buffer,
    "function": lambda: reusing_one_buffer,
}


@pytest.mark.parametrize("source", SOURCES)
def test_any_source_of_batches(source):
    solver = linear(SOURCES[source]())
    solver.train()
    weights, losses = by_hand()
    numpy.testing.assert_allclose(solver.loss_history, losses)
    numpy.testing.assert_allclose(solver.model.params["w"], weights[-1])
    assert solver.train_acc_history[-1] == pytest.approx(((X @ weights[-1]).argmax(axis=1) == Y).mean())


def test_mxnet_iterators(mxnet):
    solver = linear(mxnet.io.NDArrayIter(X, Y, 8), mxnet.io.NDArrayIter(X, Y, 7))
    solver.train()
    numpy.testing.assert_allclose(solver.loss_history, by_hand()[1], rtol=1e-5)
    assert solver.val_acc_history == pytest.approx(solver.train_acc_history)


def test_a_source_that_runs_dry_is_an_error():
    once = iter(PAIRS)
    with pytest.raises(ValueError, match="train_dataiter gave no batches"):
        linear(lambda: once).train()


def test_scores_leave_out_padding_and_leave_the_iterator_alone():
    labels = (X @ START).argmax(axis=1)
    labels[3:] = (labels[3:] + 1) % 3  # only the rows that pad the last batch are right
    batches = NDArrayIter(X, labels, 9)
    next(batches)
    assert linear(None).check_accuracy(batches) == pytest.approx(3 / 24)
    assert next(batches).index[0] == 9
    assert {linear(None).check_accuracy(batches, 2) for _ in range(20)} <= {0, 0.5, 1}
    solver = linear(None, model=Linear(loss=layers.l2_loss), task_type="regression")
    assert solver.check_accuracy(NDArrayIter(X, X[:, :3], 9)) == pytest.approx(((X @ START - X[:, :3]) ** 2).sum() / 24)


def test_regression_keeps_the_lowest_loss():
    model, rate = Linear(loss=layers.l2_loss), {"learning_rate": 0.03}
    solver = linear([(X, X[:, :3])], [(X, X[:, :3])], model, task_type="regression", optim_config=rate, lr_decay=4)
    solver.num_epochs = 5
    solver.train()
    assert solver.val_acc_history[-1] > solver.val_acc_history[0] > solver.best_val_acc == min(solver.val_acc_history)
    assert solver.check_accuracy([(X, X[:, :3])]) == solver.best_val_acc


def test_the_best_epoch_is_kept_whole_even_at_accuracy_zero():
    solver = solver_for()
    solver.test_dataiter = [(X, numpy.full(24, 7))]
    solver.train()
    first = solver_for(num_epochs=1)
    first.train()
    assert solver.val_acc_history == [0] * 4 and outcome(solver)[0][:2] == outcome(first)[0][:2]


def test_callback_and_a_second_run():
    seen = []
    solver = linear(PAIRS, callback=lambda s: seen.append((s.epoch, len(s.loss_history))) or s.epoch == 2)
    solver.train()
    solver.train()
    assert seen == [(1, 3), (2, 6), (1, 9), (2, 12)]
    numpy.testing.assert_allclose(solver.loss_history, by_hand(4)[1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("jit", [False, True])
def test_a_nan_stops_training_with_good_parameters(jit):
    def in_place(w, dw, config):
        w -= 0.5 * dw
        return w, config

    solver = linear([*PAIRS, (X[:8] * numpy.nan, Y[:8])], jit=jit, update_rule=in_place)
    with pytest.raises(FloatingPointError, match=r"loss is nan at iteration 4 \(epoch 1\)"):
        solver.train()
    numpy.testing.assert_allclose(solver.model.params["w"], by_hand()[0][2])
    assert len(solver.loss_history) == 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_last_update_is_not_kept():
    solver = linear(PAIRS[:1], optim_config={"learning_rate": numpy.inf})
    with pytest.raises(FloatingPointError, match="'w' is not finite after iteration 1"):
        solver.train()
    numpy.testing.assert_array_equal(solver.model.params["w"], START)


def test_jit_compiles_the_whole_step():
    (eager := solver_for()).train()
    (compiled := solver_for(jit=True)).train()
    numpy.testing.assert_allclose(compiled.loss_history, eager.loss_history, rtol=1e-9)
    for name in ("mean", "var"):
        numpy.testing.assert_allclose(compiled.model.aux_params[name], eager.model.aux_params[name], rtol=1e-9)
    assert compiled.val_acc_history == eager.val_acc_history
    counts = re.findall(r"^(\w+): (\d+) compiled calls, (\d+) traces, (\d+) eager", compiled.explain(), re.MULTILINE)
    assert counts == [("step", str(len(eager.loss_history)), "2", "0"), ("predict", "20", "1", "0")]


def test_jit_sees_a_changed_model_and_counts_no_step_twice():
    class Noisy(Linear):
        def forward(self, X, mode):
            return super().forward(X + self.rng.normal(size=X.shape) * self.noise, mode)

    class Counting(Noisy):
        def forward(self, X, mode):
            self.noise *= 0.9
            return super().forward(X, mode)

    def losses(kind, jit):
        model = kind()
        model.rng, model.noise = np.random.default_rng(0), 1.0
        solver = linear(PAIRS, model=model, jit=jit, num_epochs=2, callback=lambda s: setattr(model, "noise", 2.0))
        solver.train()
        return solver.loss_history

    for kind in (Noisy, Counting):
        numpy.testing.assert_allclose(losses(kind, True), losses(kind, False))


@pytest.mark.parametrize("jit", [False, True])
def test_a_model_that_makes_its_parameters_as_it_runs(jit, tmp_path):
    class Built(model_builder.Model):
        def __init__(self, hidden=5):
            super().__init__(loss="softmax_loss")
            first, last = modules.FullyConnected(num_hidden=hidden), modules.FullyConnected(num_hidden=3)
            self.net = model_builder.Sequential(first, modules.BatchNorm(), modules.Dropout(0.1), last)

        def forward(self, data, mode="training"):
            return self.net(data)

    pytest.importorskip("h5py")
    path = tmp_path / "run.h5"
    (whole := solver_for(Built(), jit=jit)).train()
    assert whole.train_acc_history[-1] > 0.7 and whole.optim_configs.keys() == whole.model.params.keys()
    assert "Ran eagerly" not in whole.explain()
    solver_for(Built(), jit=jit, num_epochs=2, checkpoint=path).train()
    (resumed := solver_for(Built(), seed=1, jit=jit, checkpoint=path)).train()  # its layers have other numbers
    assert outcome(resumed) == outcome(whole)
    with pytest.raises(ValueError, match=r"has shape \(5, 4\) in the file"):
        solver_for(Built(6)).load(path)


@pytest.mark.parametrize("jit", [False, True])
def test_a_layer_s_own_update_config_wins(jit, tmp_path):
    def halving(w, dw, config):
        return w / 2, config

    class Built(model_builder.Model):
        def __init__(self):
            super().__init__(loss="softmax_loss")
            ones = {"init_rule": "constant", "value": 1}
            own = {"weight": {"learning_rate": 0}, "bias": {"update_rule": halving}}
            self.first = modules.FullyConnected(num_hidden=2, init_configs=ones, update_configs=own)
            self.last = modules.FullyConnected(num_hidden=3, update_configs={"bias": {"update_rule": "adam"}})

        def forward(self, data, mode="training"):
            return self.last(np.tanh(self.first(data)))

    pytest.importorskip("h5py")
    linear(PAIRS, model=Built(), jit=jit, num_epochs=1, checkpoint=tmp_path / "run.h5").train()
    (solver := linear(PAIRS, model=Built(), jit=jit, num_epochs=2, checkpoint=tmp_path / "run.h5")).train()
    frozen, halved = solver.model.first.param_dict.values()
    assert (frozen == 1).all() and (halved == 0.5**6).all() and "Ran eagerly" not in solver.explain()
    weight, bias = map(solver.optim_configs.get, solver.model.last.param_dict)
    assert weight == {"learning_rate": 0.5} and (bias["learning_rate"], bias["t"]) == (0.5, 6)


def test_lines_in_a_log(capsys):
    linear(PAIRS, PAIRS, verbose=True, print_every=4, num_epochs=2).train()
    lines, losses = capsys.readouterr().out.splitlines(), by_hand()[1]
    assert lines[::2] == [f"(Iteration {k + 1} / 6) loss: {losses[k]:f}" for k in (0, 4)]
    assert re.fullmatch(r"\(Epoch 2 / 2\) train acc: 0\.\d{6}, val acc: 0\.\d{6}, time: \d+\.\d+\.", lines[3])


@pytest.mark.parametrize("members", [{"isatty": lambda self: True}, {"__module__": "ipykernel.iostream"}])
def test_a_bar_where_someone_watches(members, monkeypatch):
    pytest.importorskip("tqdm")
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setattr(sys, "stdout", type("Screen", (io.StringIO,), members)())
    linear(PAIRS, verbose=True).train()
    text = sys.stdout.getvalue()
    assert "Epoch 3 / 3:   0%" in text and "0/3" in text and "(Epoch 3 / 3) train acc" in text
    assert "Iteration" not in text


def test_a_subclass_with_its_own_loop():
    solver = Solver(Net(), None, None, update_rule="rmsprop", optim_config={"learning_rate": 0.1})
    solver.init()
    assert solver.update_rule.__name__ == "rmsprop" and solver.init_rules["gamma"].__name__ == "constant"
    assert solver.optim_configs["w1"] == {"learning_rate": 0.1} and solver.init_configs["gamma"] == {"value": 1}
    assert solver.optim_configs["w1"] is not solver.optim_configs["w2"]
    assert solver.model.aux_params == {"mean": None, "var": None} and solver.model.params["gamma"].sum() == 6


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epochs": 3}, ValueError, "no option 'epochs'"),
        ({"update_rule": "newton"}, ValueError, "update_rule must be a function or one of adam"),
        ({"init_rule": "he"}, ValueError, "init_rule must be"),
        ({"task_type": "ranking"}, ValueError, "task_type must be"),
        ({"print_every": 0}, ValueError, "print_every must be an integer of at least 1"),
        ({"callback": []}, TypeError, "callback must be"),
        ({"model": Linear}, TypeError, "must be an instance"),
        ({"train": None}, ValueError, "train_dataiter is None"),
        ({"train": (X, Y)}, TypeError, "DataBatch or a pair"),
        ({"train": []}, ValueError, "gave no batches"),
        ({"test": [(X, numpy.eye(5)[Y])]}, ValueError, "neither class numbers nor one-hot"),
        ({"test": [(X, None)]}, ValueError, "without labels"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        linear(**{"train": PAIRS} | options).train()
