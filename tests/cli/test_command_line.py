import os
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import minipy

SCRIPT = """
import pickle, sys
import numpy as np
import numpy.linalg
from numpy.fft import rfft
from numpy import testing
import scipy.integrate
import beside
import minipy


def f(x):
    return numpy.linalg.norm(beside.doubled(x)) ** 2 + abs(rfft(x)[0])


assert np is numpy is minipy.numpy and sys.modules["numpy"] is not np
assert scipy.integrate._quadrature.np is sys.modules["numpy"]
assert pickle.loads(pickle.dumps(f)) is f
testing.assert_allclose(np.arange(4.0).mean() + np.ones(2).sum(), 3.5)
print(__name__, sys.argv[1:], minipy.grad(f)(np.ones(2)), minipy.get_global_policy().name)
"""
BESIDE = """
def doubled(x):
    import numpy

    y = numpy.zeros(2)
    y[:] = 2 * x
    return y
"""


def run(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(minipy.__file__).parents[1])} | variables
    command = [sys.executable, "-m", "minipy", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_report_says_what_is_unusable_and_why(tmp_path):
    done = run(CXX="no-such-compiler", MINIPY_CACHE_DIR=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    for text in (f"minipy {minipy.__version__}", f"NumPy: {numpy.__version__}", "MXNet: ", "CuPy: unusable. CuPy"):
        assert text in done.stdout
    assert "C++ compiler: unusable" in done.stdout and "no-such-compiler" in done.stdout
    assert f"Cache: {tmp_path} (0 entries" in done.stdout


def test_script_and_its_modules_get_minipy_and_libraries_do_not(tmp_path):
    (tmp_path / "my script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text(BESIDE)
    done = run("--policy", "only_numpy", "--context", "cpu", "--stats", tmp_path / "my script.py", "--stats", "x")
    assert done.stdout.startswith("__main__ ['--stats', 'x'] [9. 9.] OnlyNumPyPolicy"), done.stderr
    assert "Share of calls: NumPy 100.0%" in done.stdout


@pytest.mark.parametrize(
    ("source", "status", "text"),
    [("raise SystemExit(3)", 3, ""), ("1 / 0", 1, "ZeroDivisionError"), ("1 +", 1, "SyntaxError")],
)
def test_script_ends_as_under_python(tmp_path, source, status, text):
    (tmp_path / "script.py").write_text(source)
    done = run(tmp_path / "script.py")
    assert done.returncode == status and text in done.stderr and "_script.py" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["missing.py"], "no file 'missing.py'"),
        (["--policy", "fast"], "prefer_mxnet"),
        (["--context", "tpu"], "gpu:1"),
        (["--context", "gpu:99"], "No engine runs on gpu(99)"),
    ],
)
def test_bad_options(arguments, text):
    done = run(*arguments)
    assert done.returncode == 2 and text in done.stderr
