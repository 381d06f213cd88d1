"""What the first call of a jitted loop costs beyond its run time, by the number of trips, each with an empty cache.

python first_call.py
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import loops

NAMES = ("predator_prey", "garch", "kalman", "compressor")
TRIPS = (1_000, 1_000_000)


def overhead(name, trips):
    import minipy
    import minipy.numpy as np

    loss, params, data = loops.WORKLOADS[name]("cpu", steps=trips)
    step = minipy.jit(minipy.value_and_grad(partial(loss, np)))
    arguments, times = ([np.array(p) for p in params], *map(np.array, data)), []
    for _ in range(3):
        start = time.perf_counter()
        step(*arguments)
        times.append(time.perf_counter() - start)
    assert step.counts == (2, 1, 0), step.explain()
    return times[0] - times[2]


def apart(name, trips):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"MINIPY_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, __file__, name, str(trips)], env=environment))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(overhead(sys.argv[1], int(sys.argv[2])))
    else:
        for name in NAMES:
            few, many = (min(apart(name, trips) for _ in range(3)) for trips in TRIPS)
            print(f"{name}: {few:.2f} s at {TRIPS[0]:,} trips, {many:.2f} s at {TRIPS[1]:,} ({many / few:.2f}x)")
