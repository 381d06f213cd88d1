"""How the first call of a jitted loop grows with ten times the steps, each run in a process with an empty cache.

python long_loops.py
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import workloads

LOOPS = ("tiny_ops", "stencil")


def first_call(name, factor):
    import minipy
    import minipy.numpy as np

    loop = workloads.loop
    workloads.loop = lambda np, steps, body, state: loop(np, factor * steps, body, state)
    loss, params, data = workloads.WORKLOADS[name]("cpu")
    step = minipy.jit(minipy.value_and_grad(partial(loss, np)))
    arguments = ([np.array(p) for p in params], *map(np.array, data))
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    step(*arguments)
    seconds = time.perf_counter() - start
    step(*arguments)
    assert "1 compiled calls" in step.explain(), step.explain()
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def apart(name, factor):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"MINIPY_CACHE_DIR": cache}
        return json.loads(subprocess.check_output([sys.executable, __file__, name, str(factor)], env=environment))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(first_call(sys.argv[1], int(sys.argv[2]))))
    else:
        for name in LOOPS:
            (t1, m1), (t10, m10) = apart(name, 1), apart(name, 10)
            print(f"{name}: {t1:.2f} s to {t10:.2f} s ({t10 / t1:.1f}x), {m1:.0f} MB to {m10:.0f} MB ({m10 / m1:.1f}x)")
