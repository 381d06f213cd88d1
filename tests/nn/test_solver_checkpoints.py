"""Saving a Solver, and resuming it to the bit."""

import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from engine_scope import using
from training_models import Linear, Net, blobs, outcome, solver_for

import minipy.numpy as np
from minipy.nn.solver import Solver

h5py = pytest.importorskip("h5py")

TESTS = Path(__file__).parents[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


def trained(**options):
    solver = solver_for(**options)
    solver.train()
    return solver


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("jit", "kills"), [(False, [("write", 45), ("rename", 2)]), (True, [("step", 17), ("write", 45)])], ids=str
)
def test_a_killed_run_resumes_to_the_bit(jit, kills, path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS.parent))
    expected = outcome(trained(jit=jit))
    for epochs, (moment, call) in enumerate(kills, 1):
        command = [sys.executable, TESTS / "support" / "training_models.py", path, str(jit), moment, str(call)]
        assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
        solver = solver_for(seed=5)
        solver.load(path)
        assert solver.epoch == epochs
    assert outcome(trained(seed=5, jit=jit, checkpoint=path)) == expected
    assert outcome(trained(seed=6, jit=jit, checkpoint=path)) == expected  # nothing is left to do


def test_a_finished_run_continues_from_its_last_epoch_and_not_its_best(path):
    def solver_with_a_bad_test(**options):
        solver = solver_for(**options)
        solver.test_dataiter = [(blobs(8)[0], numpy.full(8, 7))]
        return solver

    whole, half, rest = (solver_with_a_bad_test(num_epochs=n) for n in (4, 2, 4))
    for solver in (whole, half):
        numpy.random.seed(1)
        solver.train()
    half.save(path)
    rest.load(path)
    assert outcome(rest) == outcome(half)
    rest.train()
    assert outcome(rest) == outcome(whole)


def test_a_run_that_was_stopped_asks_its_callback_again(path):
    stop = lambda solver: solver.epoch == 2
    assert [trained(checkpoint=path, callback=stop).epoch for _ in range(2)] == [2, 2]
    assert outcome(trained(checkpoint=path)) == outcome(trained())


def test_other_generators_and_awkward_values(path):
    x, y = blobs(24)

    class Noisy(Linear):
        def __init__(self, seed):
            super().__init__()
            self.rng = np.random.default_rng(seed)
            self.add_param("a/b.", (), init_rule="constant").add_aux_param("", 0)

        def forward(self, X, mode):
            self.aux_params[""] += 1
            return (X + self.rng.normal(size=X.shape)) @ self.params["w"] * (1 + self.params["a/b."])

    def batches():
        rows = random.sample(range(24), 8) + numpy.random.permutation(24)[:8].tolist()
        yield x[rows], y[rows]

    def run(seed, epochs, checkpoint):
        random.seed(seed), numpy.random.seed(seed)
        solver = Solver(Noisy(seed), batches, num_epochs=epochs, checkpoint=checkpoint, verbose=False)
        solver.train()
        return outcome(solver)

    run(0, 2, path)
    assert run(1, 4, path) == run(0, 4, None)


def test_a_checkpoint_moves_between_engines(device_engine, path):
    trained(num_epochs=1, checkpoint=path)
    with using("numpy"):
        trained(num_epochs=2, checkpoint=path)
        expected = trained(num_epochs=3).loss_history
    with using(device_engine):
        numpy.testing.assert_allclose(trained(num_epochs=3, checkpoint=path).loss_history, expected)


def test_version_1_resumes():
    solver = solver_for(seed=9)
    solver.load(TESTS / "data" / "solver-version-1.h5")
    assert solver.epoch == 2
    solver.train()
    numpy.testing.assert_allclose(solver.loss_history, trained().loss_history)


def edited(change):
    def spoil(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return spoil


def replaced(name, value):
    return edited(lambda file: (file.pop(name), file.create_dataset(name, data=value)))


def a_models_file(path):
    solver_for().model.save(path)
    Path(f"{path}.params").replace(path)


SPOILED = {
    "it is cut off": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "it is empty": lambda path: path.write_bytes(b""),
    "it is not an HDF5 file": lambda path: path.write_text("epoch = 3"),
    "not a Solver's checkpoint; it looks like a model's file": a_models_file,
    "newer format version 2": edited(lambda file: file.attrs.modify("version", 2)),
    "params/w1 is missing": edited(lambda file: file.pop("params/w1")),
    r"params/w1 has shape \(2,\)": replaced("params/w1", numpy.zeros(2)),
    "params/w1 does not match its checksum": replaced("params/w1", numpy.zeros((4, 6))),
    "table of contents does not match": replaced("contents", numpy.zeros(9, "u1")),
    r"'w1' has shape \(4, 5\) in the file and \(4, 6\) in the model": lambda path: solver_for(Net(5)).save(path),
    "it lacks the parameter 'w1'": lambda path: solver_for(Linear()).save(path),
    "its update_rule is 'sgd'": lambda path: solver_for(update_rule="sgd").save(path),
    "used 40 of 40 rows": lambda path: solver_for(rows=40).save(path),
}


@pytest.mark.parametrize("cause", SPOILED)
def test_a_bad_file_changes_nothing(cause, path):
    solver_for(seed=3).save(path)
    SPOILED[cause](path)
    solver = trained(num_epochs=1)
    with pytest.raises(ValueError, match=f"Cannot load .*run.h5: .*{cause}"):
        solver.load(path)
    solver.train()
    untouched = trained(num_epochs=1)
    untouched.train()
    assert outcome(solver) == outcome(untouched)


def test_a_bad_file_leaves_a_model_uninitialised(path):
    solver_for(Net(5)).save(path)
    solver = Solver(Net(), None, update_rule="adam")
    with pytest.raises(ValueError, match="has shape"):
        solver.load(path)
    assert solver.model.params == solver.model.aux_params == {}


def test_what_cannot_be_saved(path):
    solver = solver_for(checkpoint=path / "run.h5")
    with pytest.raises(FileNotFoundError, match="folder .* does not exist"):
        solver.train()
    assert not solver.loss_history
    with pytest.raises(TypeError, match="optim_configs/w1/schedule: it is a function"):
        solver_for(optim_config={"schedule": lambda t: t}).save(path)
    assert not path.exists()
