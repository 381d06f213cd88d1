import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import distributed

START = """
import sys, numpy, minipy, minipy.numpy as np
from minipy import distributed
"""


def launch(ranks, code, start=START):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if mpiexec is None:
        pytest.skip("needs mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-c", start + textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=Path(__file__).parents[2])


def test_alone_it_needs_no_mpi(engine):
    values = {"w": np.arange(6.0).reshape(2, 3).T, "n": 3, "more": [None, numpy.ones(2, "f"), np.float32(2)]}
    assert (distributed.rank(), distributed.size(), distributed.shard([1, 2])) == (0, 1, [1, 2])
    for result in (distributed.broadcast(values), distributed.mean(values, weight=5)):
        assert_same([result["w"], *result["more"]], [numpy.asarray(values["w"]), *values["more"]])
        assert result["n"] == 3 and not np.shares_memory(result["w"], values["w"])
    assert distributed.local_context() == minipy.current_context()


def test_bad_input():
    with pytest.raises(TypeError, match="not a str"):
        distributed.mean(["text"])
    with pytest.raises(ValueError, match="root must be a rank from 0 to 0"):
        distributed.broadcast(1.0, root=1)
    with pytest.raises(ValueError, match="weight must be"):
        distributed.mean(1.0, weight=-1)
    with pytest.raises(minipy.NoGradientFuncError, match="between ranks"):
        minipy.grad(distributed.mean)(1.0)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_match_one_process(ranks):
    done = launch(
        ranks,
        """
        rank, size = distributed.rank(), distributed.size()
        mine = {"a": np.full((2, 3), rank, "f").T, "b": [rank, 1j * rank, None], "c": np.array([rank > 0, True])}
        got = distributed.broadcast(mine, root=1)
        assert got["a"].tolist() == [[1] * 2] * 3 and got["a"].dtype == "f" and got["b"] == [1, 1j, None]
        got, middle = distributed.mean(mine), (size - 1) / 2
        assert np.allclose(got["a"], middle) and got["a"].dtype == "f"
        assert np.allclose(got["b"][:2], [middle, 1j * middle]) and np.allclose(got["c"], [1 - 1 / size, 1])

        gradient = minipy.grad(lambda w, x: np.mean(np.tanh(x @ w) ** 2))
        step = minipy.jit(lambda w, x: distributed.mean(gradient(w, x), weight=len(x)))
        numpy.seterr(all="ignore")
        for rows in (7, 7, 1):
            rng = numpy.random.default_rng(rows)
            w, x = rng.normal(size=4), rng.normal(size=(rows, 4))
            numpy.testing.assert_allclose(step(w, distributed.shard(x)), gradient(w, x), rtol=1e-12)
        assert "calls minipy.distributed" in step.explain()
        print("ok")
        """,
    )
    assert (done.returncode, done.stdout.count("ok")) == (0, ranks), done.stderr


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("sys.exit(0)", "Another rank has exited"),
        ("values = [np.ones(2), np.ones(1)]", "The ranks disagree"),
    ],
)
def test_one_rank_failing_ends_the_job(failure, message):
    done = launch(
        2,
        f"""
        values = [np.ones(1), np.ones(2)]
        if distributed.rank() == 1:
            {failure}
        distributed.mean(values)
        """,
    )
    assert done.returncode and message in done.stderr


def test_a_rank_that_fails_before_it_joins_ends_the_job():
    done = launch(2, "import os\nassert os.environ.get('PMI_RANK') != '1', 'early'\ndistributed.mean(1.0)")
    assert done.returncode and "early" in done.stderr


def test_a_launcher_without_mpi4py_is_an_error():
    done = launch(2, "sys.modules['mpi4py'] = None\ndistributed.rank()")
    assert done.returncode and "'.[mpi]'" in done.stderr


def test_one_rank_may_change_engine():
    done = launch(
        2,
        """
        sys.path.insert(0, "tests/support")
        from separate_memory import SeparateMemoryPolicy
        for turn in (None, 0, 1, None):
            minipy.set_global_policy(SeparateMemoryPolicy() if distributed.rank() == turn else "auto")
            assert distributed.mean(np.ones(3) * distributed.rank()).tolist() == [0.5] * 3
        print("ok")
        """,
    )
    assert (done.returncode, done.stdout.count("ok")) == (0, 2), done.stderr


def test_a_ranks_subprocess_runs_alone():
    done = launch(
        2,
        """
        import os, subprocess
        child = "from minipy import distributed as d; print(d.rank(), d.size(), d.mean(3.0)); raise KeyError('own')"
        for close_fds in (False, True):  # before the rank has joined, and after
            ran = subprocess.run([sys.executable, "-c", child], capture_output=True, text=True, close_fds=close_fds)
            assert (ran.returncode, ran.stdout) == (1, "0 1 3.0\\n") and ran.stderr.endswith("'own'\\n"), ran
            assert distributed.mean(distributed.rank()) == 0.5
        if not os.fork():
            try:
                distributed.mean(1.0)
            except RuntimeError as error:
                os._exit(7 * ("fork of rank" in str(error)))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7 and distributed.mean(distributed.rank()) == 0.5
        print("ok")
        """,
    )
    assert (done.returncode, done.stdout.count("ok")) == (0, 2), done.stderr


@pytest.mark.parametrize(("close_fds", "size"), [(False, "2"), (True, "1")])
def test_a_wrapper_passes_the_rank_on_or_there_is_a_warning(close_fds, size):
    child = START + "print(distributed.size())"
    code = f"subprocess.run([sys.executable, '-c', {child!r}], close_fds={close_fds}, check=True)"
    done = launch(2, code, start="import subprocess, sys\n")
    assert (done.returncode, done.stdout.count(size)) == (0, 2), done.stderr
    assert ("runs alone" in done.stderr) == close_fds
