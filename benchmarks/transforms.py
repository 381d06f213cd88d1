"""Batches of gradients, Jacobians and Hessians beside jitted JAX: `python transforms.py [WORKLOAD ...]`.

Each system runs in a process of its own with an empty cache, and the results must agree. A time is the median of warm
calls. JAX gets its own idioms, `jacfwd` and `scan`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import loops
import numpy
from measure import Namespace

SYSTEMS = ("jax.jit", "minipy", "minipy.jit")
rng = numpy.random.default_rng(0)


def per_example(root, np):
    """The gradient for each of 128 examples, through layers of 64 and 10 units."""
    params = [np.array(rng.normal(0, 0.1, shape)) for shape in [(64, 64), (64,), (64, 10)]]
    data = np.array(rng.normal(size=(128, 64))), np.array(numpy.eye(10)[rng.integers(10, size=128)])

    def loss(params, x, y):
        z = np.tanh(x @ params[0] + params[1]) @ params[2]
        return np.log(np.sum(np.exp(z))) - np.sum(z * y)

    return root.vmap(root.grad(loss), (None, 0, 0)), (params, *data)


def _square(np):
    return np.array(rng.normal(size=200)), *map(np.array, rng.normal(0, 0.1, (2, 200, 200)))


def jacobian(root, np):
    """200 x 200, through two layers."""
    return getattr(root, "jacfwd", root.jacobian)(lambda x, a, b: np.tanh(b @ np.tanh(a @ x))), _square(np)


def hessian(root, np):
    """200 x 200, of a logistic loss."""
    return root.hessian(lambda x, a, b: np.sum(np.log1p(np.exp(a @ x))) + np.sum(np.tanh(b @ x) ** 2)), _square(np)


def rosenbrock(root, np):
    """A 200 x 200 Hessian through slices."""
    return root.hessian(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)), _square(np)[:1]


def predator_prey(root, np):
    """1,000 gradients, each through 10,000 Runge-Kutta steps."""
    loss, (p,), (seen,) = loops.predator_prey("cpu")
    gradient = root.grad(partial(loss, np))
    return root.vmap(gradient, (0, None)), ([np.array(p * rng.uniform(0.8, 1.2, (1000, 4)))], np.array(seen))


WORKLOADS = {f.__name__: f for f in (per_example, jacobian, hessian, rosenbrock, predator_prey)}


def measure(name, system):
    if system == "jax.jit":
        import jax as root

        root.config.update("jax_enable_x64", True)
        np, wait = Namespace(root.numpy, fori_loop=root.lax.fori_loop), root.block_until_ready
    else:
        import minipy as root

        np, wait = root.numpy, lambda x: x
    function, args = WORKLOADS[name](root, np)
    function, times = root.jit(function) if system.endswith("jit") else function, []
    while len(times) < 4 or (sum(times[1:]) < 1 and len(times) < 1000):
        began = time.perf_counter()
        result = wait(function(*args))
        times.append(time.perf_counter() - began)
    digest = [float(abs(numpy.asarray(x)).sum()) for x in (result if isinstance(result, list) else [result])]
    return {"first": times[0], "time": statistics.median(times[1:]), "digest": digest}


def in_a_process(name, system):
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, __file__, name, "--system", system], os.environ | {"MINIPY_CACHE_DIR": cache}
        return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--system", choices=SYSTEMS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {sorted(unknown)}")
    if options.system:
        return print(json.dumps(measure(options.names[0], options.system)))
    print("| workload | system | ms | / jax.jit | first call (s) |\n|---|---|---|---|---|")
    for name in options.names or WORKLOADS:
        # Eagerly, the batch of long loops takes minutes.
        found = {s: in_a_process(name, s) for s in SYSTEMS if (name, s) != ("predator_prey", "minipy")}
        for system, cell in found.items():
            numpy.testing.assert_allclose(cell["digest"], found["jax.jit"]["digest"], rtol=1e-8)
            ratio = cell["time"] / found["jax.jit"]["time"]
            print(f"| {name} | {system} | {cell['time'] * 1e3:.3g} | {ratio:.3g} | {cell['first']:.2g} |", flush=True)


if __name__ == "__main__":
    main()
