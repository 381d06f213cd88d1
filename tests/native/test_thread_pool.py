"""Compiled kernels and products among threads and processes. Each test is a process with its own thread pool."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import minipy
from minipy.native import runtime

LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
PRELUDE = """
import multiprocessing, os, threading
from concurrent.futures import ThreadPoolExecutor
import numpy, minipy, minipy.numpy as np

def layer(np, x, w):
    h = np.tanh(x @ w)
    return (h - h.max(axis=1, keepdims=True)).sum(axis=0)

compiled = minipy.jit(lambda x, w: layer(np, x, w))

def agrees(seed):
    rng = numpy.random.default_rng(seed)
    x, w = rng.normal(size=(400, 64)), rng.normal(size=(64, 200))
    return numpy.allclose(compiled(x, w), layer(numpy, x, w), rtol=1e-10)

def runs_compiled(seed):
    agrees(seed)
    before = compiled.explain().splitlines()[0]
    good = agrees(seed + 1)
    after = compiled.explain().splitlines()[0]
    return good and before != after and before.partition(",")[2] == after.partition(",")[2]

def threads_started():
    before = len(os.listdir("/proc/self/task"))
    assert runs_compiled(1)
    return len(os.listdir("/proc/self/task")) - before

if __name__ == "__main__":
"""

needs_cores = pytest.mark.skipif(
    not os.path.isdir("/proc/self/task") or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)
needs_openblas = pytest.mark.skipif(not (runtime.blas() and runtime.blas().set_threads), reason="needs OpenBLAS")


@pytest.fixture
def run(tmp_path):
    def run(body, **variables):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.indent(textwrap.dedent(body), "    "))
        environment = {name: value for name, value in os.environ.items() if name not in LIMITS}
        environment |= {"PYTHONPATH": str(Path(minipy.__file__).parents[1]), **variables}
        done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools(run, method):
    body = f"""
    assert runs_compiled(0)
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(all(pool.map(runs_compiled, range(6))), runs_compiled(7))
    """
    assert run(body) == ["True", "True"]


def test_many_threads_from_the_first_call_on(run):
    body = """
    with ThreadPoolExecutor(6) as pool:
        print(all(pool.map(agrees, range(200))), runs_compiled(0))
    """
    assert run(body) == ["True", "True"]


@needs_openblas
def test_fork_while_another_thread_is_in_compiled_code(run):
    pytest.importorskip("threadpoolctl")
    body = """
    import signal, threadpoolctl
    assert runs_compiled(0)
    before, stop = threadpoolctl.threadpool_info(), threading.Event()
    x, w = np.array(numpy.ones((400, 64))), np.array(numpy.ones((64, 200)))
    compiled(x, w)

    def keep_busy():
        while not stop.is_set():
            compiled(x, w)

    thread = threading.Thread(target=keep_busy, daemon=True)
    thread.start()
    for seed in range(12):
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(not (runs_compiled(seed) and threadpoolctl.threadpool_info() == before))
        print(os.waitpid(child, 0)[1])
    stop.set()
    thread.join()
    """
    assert run(body) == ["0"] * 12


@needs_cores
@pytest.mark.parametrize("variable", LIMITS[:2])
def test_thread_count_variables(run, variable):
    assert run("print(threads_started())", **{variable: "1"}) == ["0"]
    assert run("print(threads_started())", **{variable: "2"}) == ["1"]


@needs_cores
@needs_openblas
def test_threadpoolctl_limits_hold_and_are_left_as_they_were(run):
    pytest.importorskip("threadpoolctl")
    body = """
    from threadpoolctl import threadpool_info, threadpool_limits
    for limit in (1, 2):
        with threadpool_limits(limit):
            print(threads_started())
    for limit in (1, 2):
        with threadpool_limits(limit), ThreadPoolExecutor(4) as pool:
            assert all(pool.map(agrees, range(20)))
            print(*{library["num_threads"] for library in threadpool_info()})
    """
    assert run(body) == ["0", "1", "1", "2"]


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang(run):
    body = """
    lowest = minipy.jit(lambda x: (x.max(axis=1), (-x).min()))
    results = [lowest(numpy.full((3, 100), -numpy.inf)) for _ in range(2)]
    print(runs_compiled(0), results[1][0][0], results[1][1])
    """
    assert run(body, CXX="clang++") == ["True", "-inf", "inf"]
