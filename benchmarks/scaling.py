"""Measure how minipy's costs grow, each figure beside its limit.

    python scaling.py [--writes 200000] [--calls 10000] [--repeats 5]

- Time: differentiating a loop of single-element writes, against a loop a tenth as long.
- Memory: what many `grad` calls leave allocated, in Python's own count and in the process's resident size.
- Import: what `import minipy.numpy` adds to `import numpy`, in a new process with warm bytecode.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import minipy
import minipy.numpy as np


def recurrence(rate, length):
    u = np.ones(length + 1)
    for i in range(length):
        u[i + 1] = u[i] * rate
    return u[-1]


def seconds_for_writes(length):
    start = time.perf_counter()
    gradient = minipy.grad(recurrence)(1.0, length)
    seconds = time.perf_counter() - start
    assert gradient == length
    return seconds


def resident_bytes():
    """Return the process's resident size on Linux, and NaN elsewhere."""
    status = Path("/proc/self/status")
    return 1024 * int(status.read_text().split("VmRSS:")[1].split()[0]) if status.exists() else float("nan")


def growth_over_calls(calls):
    """Return the growth of traced and of resident bytes over `calls` steps, after a hundred to warm up."""
    weights, state = np.full((32, 32), 0.01), np.ones(32)

    def loss(weights):
        state[:] = np.tanh(weights @ state + 1)
        return state @ state

    def train(steps):
        for _ in range(steps):
            weights[...] -= 1e-4 * minipy.grad(loss)(weights)
        return tracemalloc.get_traced_memory()[0], resident_bytes()

    tracemalloc.start()
    before, after = train(100), train(calls)
    tracemalloc.stop()
    return after[0] - before[0], after[1] - before[1]


def import_seconds(cache):
    """Return the times of importing NumPy and then minipy.numpy, with bytecode kept in `cache`."""
    source = (
        "from time import perf_counter as now; a = now(); import numpy; b = now(); import minipy.numpy;"
        "print(b - a, now() - b)"
    )
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    printed = subprocess.check_output(
        [sys.executable, "-c", source], env=environment, cwd=Path(minipy.__file__).parents[1]
    )
    return tuple(map(float, printed.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--writes", type=int, default=200_000)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5, help="each time is the median of this many runs")
    options = parser.parse_args()

    def medians(measure):
        return map(statistics.median, zip(*(measure() for _ in range(options.repeats)), strict=True))

    few, many = options.writes // 10, options.writes
    short, long = medians(lambda: (seconds_for_writes(few), seconds_for_writes(many)))
    print(f"writes  {few:,} in {short:.3f} s, {many:,} in {long:.3f} s: {long / short:.1f} times (limit 15)")

    traced, resident = growth_over_calls(options.calls)
    print(f"memory  over {options.calls:,} grad calls: {traced:+,} bytes traced, {resident:+,} resident (flat)")

    with tempfile.TemporaryDirectory() as cache:
        import_seconds(cache)
        numpy_seconds, added = medians(lambda: import_seconds(cache))
    print(f"import  NumPy {numpy_seconds:.3f} s, minipy.numpy adds {added:.3f} s (limit 0.15)")


if __name__ == "__main__":
    main()
