"""Small models and data for the Solver's tests. As a script, it trains with a checkpoint until it is killed."""

import os
import signal
import sys

import numpy

from minipy.nn import layers
from minipy.nn.io import NDArrayIter
from minipy.nn.model import ModelBase
from minipy.nn.solver import Solver


def blobs(rows=50, seed=0):
    rng = numpy.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    return rng.normal(size=(rows, 4)) + 2 * numpy.eye(3, 4)[y], y


class Linear(ModelBase):
    def __init__(self, outputs=3, loss=layers.softmax_loss):
        super().__init__()
        self.add_param("w", (4, outputs))
        self.loss = loss

    def forward(self, X, mode):
        return X @ self.params["w"]


class Net(ModelBase):
    """It has dropout, and rebinds its running statistics."""

    def __init__(self, hidden=6):
        super().__init__()
        self.add_param("w1", (4, hidden)).add_param("w2", (hidden, 3))
        self.add_param("gamma", (hidden,), init_rule="constant", init_config={"value": 1})
        self.add_param("beta", (hidden,), init_rule="constant")
        self.add_aux_param("mean", None).add_aux_param("var", None)

    def forward(self, X, mode):
        p, aux = self.params, self.aux_params
        h, aux["mean"], aux["var"] = layers.batchnorm(
            X @ p["w1"], p["gamma"], p["beta"], mode, running_mean=aux["mean"], running_var=aux["var"]
        )
        return layers.dropout(layers.sigmoid(h), 0.2, mode) @ p["w2"]

    def loss(self, predict, y):
        return layers.softmax_loss(predict, y)


def solver_for(model=None, seed=0, rows=50, **options):
    """Return an initialised solver that uses every kind of state."""
    numpy.random.seed(seed)
    train = NDArrayIter(*blobs(rows), batch_size=8, shuffle=True, last_batch_handle="roll_over")
    settings = {"update_rule": "adam", "optim_config": {"learning_rate": 0.05}, "lr_decay": 0.9, "num_epochs": 4}
    settings |= {"train_acc_num_samples": 16, "verbose": False}
    solver = Solver(model or Net(), train, NDArrayIter(*blobs(20, 1), batch_size=8), **settings | options)
    solver.init()
    return solver


def outcome(solver):
    """Return what a run has produced, to the bit."""
    groups = [solver.model.params, solver.model.aux_params, solver.best_params, *solver.optim_configs.values()]
    values = [[None if x is None else numpy.asarray(x).tobytes() for x in group.values()] for group in groups]
    return values, list(solver.loss_history), list(solver.train_acc_history), list(solver.val_acc_history), solver.epoch


def kill_at(owner, name, call):
    """Send this process SIGKILL when a function is called for the given time."""
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def fatal(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args, **kwargs)

    setattr(owner, name, fatal)


if __name__ == "__main__":
    import h5py

    path, jit, moment, call = sys.argv[1:]
    places = {"step": (NDArrayIter, "getlabel"), "write": (h5py.Group, "create_dataset"), "rename": (os, "replace")}
    kill_at(*places[moment], int(call))
    solver_for(checkpoint=path, jit=jit == "True").train()
