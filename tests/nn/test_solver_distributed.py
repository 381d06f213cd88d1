"""`Solver(distributed=True)` under a real `mpiexec`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from training_models import Linear, blobs, outcome, solver_for

from minipy import distributed
from minipy.nn.solver import Solver


def uneven(seed, **options):
    """Train on batches that are drawn in each epoch, and that leave some ranks fewer rows or none."""
    numpy.random.seed(seed)
    x, y = blobs(21)
    batches = lambda: ((x[rows], y[rows]) for rows in numpy.split(numpy.random.permutation(21), [7, 8, 10]))
    solver = Solver(Linear(), batches, solver_for(seed=seed).test_dataiter, update_rule="adam", num_epochs=3, **options)
    solver.init()
    solver.train()
    return solver


def on_each_rank(folder):
    rank = distributed.rank()
    alone = uneven(0, verbose=False)
    for jit in (False, True):
        solver = uneven(rank, distributed=True, jit=jit, verbose=jit)
        numpy.testing.assert_allclose(solver.model.params["w"], alone.model.params["w"], rtol=1e-11)
        for history in ("loss_history", "train_acc_history", "val_acc_history"):
            numpy.testing.assert_allclose(getattr(solver, history), getattr(alone, history), rtol=1e-11)
    assert "Ran eagerly" not in solver.explain()

    def run(seed, **options):
        solver = solver_for(seed=seed + rank, distributed=True, **options)
        solver.train()
        return solver

    run(0, checkpoint=f"{folder}/run.h5", callback=lambda solver: rank == 0 and solver.epoch == 2)
    resumed = run(10, checkpoint=f"{folder}/run.h5")
    assert outcome(resumed) == outcome(run(0))
    for values in (resumed.model.params, resumed.model.aux_params):
        assert all(numpy.array_equal(x, values[name]) for name, x in distributed.broadcast(values).items())
    if rank == 1:
        assert resumed.check_accuracy(resumed.test_dataiter) == pytest.approx(resumed.best_val_acc)
    resumed.save(f"{folder}/rank{rank}.h5")


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_match_one_process(ranks, tmp_path, monkeypatch):
    pytest.importorskip("mpi4py"), pytest.importorskip("h5py")
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if mpiexec is None:
        pytest.skip("needs mpiexec")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(map(str, (Path(__file__).parents[2], Path(__file__).parents[1] / "support")))
    )
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(Epoch 3 / 3)") == done.stdout.count("(Iteration 1 / ?)") == 1
    assert sorted(os.listdir(tmp_path)) == ["rank0.h5", "run.h5"]


def test_alone_it_changes_nothing():
    assert outcome(uneven(0, distributed=True)) == outcome(uneven(0))


if __name__ == "__main__":
    on_each_rank(sys.argv[1])
