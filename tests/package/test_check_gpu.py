"""`scripts/check-gpu` keeps to its time, and never calls a failure a pass."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check-gpu"
check = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
STEPS = {step.title: step for step in check.STEPS}


def test_without_a_card_it_fails_and_says_why(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHON": sys.executable}
    command = [sys.executable, SCRIPT, "--report", tmp_path / "report.md"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    report = (tmp_path / "report.md").read_text()
    assert done.returncode == 1 and "No engine runs on gpu(0)" in done.stdout
    assert "Not verified" in report and "No engine runs on gpu(0)" in report and "| Benchmarks | not run |" in report


@pytest.mark.parametrize(
    ("title", "output", "verdict"),
    [
        ("Compiled code and kernels", "..s.  [100%]\n3 passed", "passed"),
        ("Compiled code and kernels", "..F.", "FAILED"),
        ("The digits example", "250 compiled calls, 2 traces, 0 eager calls\nTest accuracy: 97.8%", "passed"),
        ("The digits example", "0 compiled calls, 2 traces, 250 eager calls\nTest accuracy: 97.8%", "FAILED"),
        ("The digits example", "Test accuracy: 96.9%", "FAILED"),
        ("Benchmarks", "mlp   minipy.jit      1.250 ms   first call 1.00 s\nmlp   torch   crashed", "passed"),
        ("Benchmarks", "mlp   minipy.jit     result differs from the first system's", "FAILED"),
    ],
)
def test_output_is_judged(title, output, verdict):
    step = STEPS[title]._replace(arguments=["-c", "import sys; print(sys.argv[1])", output])
    assert check.run(step, sys.executable, 60).verdict == verdict


def test_only_an_inessential_step_may_run_out_of_time():
    for essential, opening in [(True, "Not verified"), (False, "Passed, but")]:
        outcome = check.run(
            check.Step("Sleep", ["-c", "import time; time.sleep(600)"], 1, essential), sys.executable, 0
        )
        assert outcome.verdict == "out of time" and check.conclusion([outcome]).startswith(opening)


def test_the_files_that_it_names_exist():
    paths = [word for step in check.STEPS for word in step.arguments if re.fullmatch(r"[\w/]+\.py", word)]
    assert len(paths) > 5 and all((check.ROOT / path).is_file() for path in paths)
