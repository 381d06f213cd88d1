"""Time value and gradient of each program in tests/programs under `jit`, as a ratio to the eager time.

    python programs.py [--seconds 0.5] [name ...]

"same" repeats one input. "changing" goes through inputs that `jit` has not seen, which may fail its guards.
"""

import argparse
import importlib.util
import itertools
import statistics
import time
from functools import partial
from pathlib import Path

import numpy

import minipy
import minipy.numpy as np

FOLDER = Path(__file__).parents[1] / "tests" / "programs"
WARM_UP_CALLS = 14


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def timed(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def compare(program, seeds, seconds):
    """Return a line of the table: the warm ratio, the cost of warming up, and how the calls ran."""
    eager = minipy.value_and_grad(partial(program.loss, np))
    compiled = minipy.jit(eager)
    inputs = (program.inputs(numpy.random.default_rng(seed)) for seed in seeds)
    warm_up = [timed(compiled, next(inputs)) for _ in range(WARM_UP_CALLS)]
    pairs, deadline = [], time.perf_counter() + seconds
    while len(pairs) < 5 or time.perf_counter() < deadline:
        arguments = next(inputs)
        order = 1 if len(pairs) % 2 else -1  # whichever goes second finds the caches warm
        pairs.append([timed(function, arguments) for function in (compiled, eager)[::order]][::order])
    ratio = statistics.median(a / b for a, b in pairs)
    eager_ms = 1e3 * statistics.median(b for _, b in pairs)
    counts = compiled.explain().splitlines()[0].partition(": ")[2]
    return f"{ratio:6.2f}{eager_ms:10.2f}{warm_up[0]:9.2f}{sum(warm_up):11.2f}   {counts}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="the programs to time; all by default")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each figure")
    options = parser.parse_args()
    print(f"{'program':29}{'inputs':9}{'ratio':>6}{'eager ms':>10}{'first s':>9}{'warm-up s':>11}")
    for path in [FOLDER / f"{name}.py" for name in options.names] or sorted(FOLDER.glob("*.py")):
        for label, seeds in (("same", itertools.repeat(0)), ("changing", itertools.count())):
            print(f"{path.stem:29}{label:9}{compare(load(path), seeds, options.seconds)}", flush=True)


if __name__ == "__main__":
    main()
