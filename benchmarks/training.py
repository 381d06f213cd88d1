"""Time an epoch of a jitted Solver against the same model in eager PyTorch, and two MPI ranks against one.

    python training.py [--parts torch,ranks] [--cpu-time]

The models and the data are those of the MNIST examples. Every process has one thread. An epoch includes scoring
1,000 training images and the validation images, on both sides.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before NumPy starts its pool

import argparse
import importlib.util
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import mnist
import numpy
from mnist_lstm import RowReader
from mnist_mlp import Perceptron

from minipy import distributed
from minipy.nn.io import NDArrayIter
from minipy.nn.solver import Solver

EPOCHS = 5
RATE = 0.001
MODELS = {"mlp": (Perceptron, (784,)), "lstm": (RowReader, (28, 28))}


def solver_epoch(model, shape, batch, clock):
    """Return the median time of an epoch after the first, which compiles."""
    numpy.random.seed(0)
    train, validation, _ = (NDArrayIter(x, y, min(batch, len(y))) for x, y in mnist.load(shape))
    times = []
    solver = Solver(
        model,
        train,
        validation,
        init_config={"dtype": "float32"},
        update_rule="adam",
        optim_config={"learning_rate": RATE},
        num_epochs=EPOCHS + 1,
        verbose=False,
        callback=lambda _: times.append(clock()),
        jit=True,
        distributed=True,
    )
    solver.train()
    assert "Ran eagerly" not in solver.explain(), solver.explain()
    return statistics.median(numpy.diff(times))


def torch_networks():
    from torch import nn

    class Recurrent(nn.Module):
        """With `fused`, the whole sequence is one call of PyTorch's library; without, a loop as in the example."""

        def __init__(self, fused):
            super().__init__()
            self.lstm = nn.LSTM(28, 64, batch_first=True) if fused else nn.LSTMCell(28, 64)
            self.scores = nn.Linear(64, 10)

        def forward(self, x):
            if isinstance(self.lstm, nn.LSTM):
                return self.scores(self.lstm(x)[0][:, -1])
            state = None
            for row in x.unbind(1):
                state = self.lstm(row, state)
            return self.scores(state[0])

    mlp = nn.Sequential(nn.Linear(784, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.3), nn.Linear(256, 10))
    return {"mlp": {"nn.Sequential": mlp}, "lstm": {"nn.LSTMCell": Recurrent(False), "nn.LSTM": Recurrent(True)}}


def torch_epoch(network, shape, batch, clock):
    import torch

    torch.set_num_threads(1)
    (x, y), validation, _ = ([torch.from_numpy(a) for a in part] for part in mnist.load(shape))
    optimiser, order, times = torch.optim.Adam(network.parameters(), RATE), torch.randperm(len(y)), []
    for _ in range(EPOCHS + 1):
        network.train()
        for rows in order.split(batch):
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(x[rows]), y[rows])
            loss.backward()
            optimiser.step()
            loss.item()
        network.eval()
        sample = torch.randperm(len(y))[:1000]
        with torch.no_grad():
            for images, labels in ((x[sample], y[sample]), validation):
                for a, b in zip(images.split(batch), labels.split(batch), strict=True):
                    (network(a).argmax(1) == b).sum().item()
        times.append(clock())
    return statistics.median(numpy.diff(times))


def against_torch(clock):
    if importlib.util.find_spec("torch") is None:
        return print("PyTorch is not installed.")
    for name, networks in torch_networks().items():
        kind, shape = MODELS[name]
        ours = solver_epoch(kind(), shape, mnist.BATCH, clock)
        for label, network in networks.items():
            theirs = torch_epoch(network, shape, mnist.BATCH, clock)
            print(f"{name:5} Solver {ours:.3f} s, PyTorch's {label} {theirs:.3f} s: {ours / theirs:.2f} of its time")


def two_ranks_against_one():
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if mpiexec is None:
        return print("mpiexec is not installed.")
    # The exchange and the update cost the same for any batch, so small batches gain less.
    for name, batch in itertools.product(MODELS, ["400", "1800"]):
        commands = ([mpiexec, "-n", ranks, sys.executable, __file__, "--rank", name, batch] for ranks in "12")
        one, two = (float(subprocess.check_output(command)) for command in commands)
        print(f"{name:5} batch {batch:>4}, one rank {one:.3f} s, two {two:.3f} s: {one / two:.2f} times the throughput")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", default="torch,ranks")
    parser.add_argument("--cpu-time", action="store_true", help="against PyTorch, ignore other processes' load")
    parser.add_argument("--rank", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        kind, shape = MODELS[options.rank[0]]
        seconds = solver_epoch(kind(), shape, int(options.rank[1]), time.perf_counter)
        if distributed.rank() == 0:
            print(seconds)
        return
    if "torch" in options.parts:
        against_torch(time.process_time if options.cpu_time else time.perf_counter)
    if "ranks" in options.parts:
        two_ranks_against_one()


if __name__ == "__main__":
    main()
