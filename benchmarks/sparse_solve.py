"""Time value and gradient through `spsolve`, by every coefficient of a grid, against SciPy's value alone.

    python sparse_solve.py [--size 300] [--repeats 3] [--rounds 3]

The program assembles and solves Poisson's equation with a conductivity for each cell. Each system runs in a process of
its own, which reports its best CPU time and how far its resident memory rose.
"""

import argparse
import importlib
import multiprocessing
import resource
import sys
import time

import numpy

SYSTEMS = ("SciPy, value", "minipy, value and gradient", "minipy, the same under jit")


def program(prefix, n):
    """Return the loss and its matrix as functions of the log-conductivities, on SciPy or on minipy."""
    np, sparse, linalg = (
        importlib.import_module(prefix + name) for name in ("numpy", "scipy.sparse", "scipy.sparse.linalg")
    )
    step = sparse.diags([-1.0, 1.0], [-1, 0], shape=(n + 1, n)) * (n + 1)
    dx, dy = sparse.kron(step, sparse.eye(n), "csr"), sparse.kron(sparse.eye(n), step, "csr")

    def matrix(m):
        k = np.pad(np.exp(m.reshape(n, n)), 1, mode="edge")
        kx, ky = (k[1:, 1:-1] + k[:-1, 1:-1]) / 2, (k[1:-1, 1:] + k[1:-1, :-1]) / 2
        return (dx.T @ sparse.diags(kx.ravel()) @ dx + dy.T @ sparse.diags(ky.ravel()) @ dy).tocsc()

    return lambda m: np.sum(linalg.spsolve(matrix(m), np.ones(n * n)) ** 2), matrix


def point(n, seed):
    return numpy.random.default_rng(seed).normal(0, 0.3, n * n)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(system, n, repeats):
    """Return the best time, the rise in memory, and the result at the first point."""
    f, _ = program("minipy." if system.startswith("minipy") else "", n)
    if system.startswith("minipy"):
        import minipy

        f = minipy.jit(minipy.value_and_grad(f)) if "jit" in system else minipy.value_and_grad(f)
    before, times = peak_bytes(), []
    for seed in reversed(range(repeats + 2)):  # new values each time, so that no factors are used again
        m, start = point(n, seed), time.process_time()
        result = f(m)
        times.append(time.process_time() - start)
    return min(times[2:]), peak_bytes() - before, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=300, help="cells along each side")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3, help="how often the systems take turns")
    options = parser.parse_args()
    n = options.size
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [
            [pool.apply(measure, (system, n, options.repeats)) for system in SYSTEMS] for _ in range(options.rounds)
        ]
    rows = [min(column, key=lambda row: row[0]) for column in zip(*rounds, strict=True)]

    from scipy.sparse.linalg import splu

    (loss, matrix), m, direction = program("", n), point(n, 0), point(n, 99)
    slope = (loss(m + 1e-3 * direction) - loss(m - 1e-3 * direction)) / 2e-3
    for _, _, (value, gradient) in rows[1:]:
        numpy.testing.assert_allclose(value, rows[0][2], rtol=1e-9)
        numpy.testing.assert_allclose(numpy.asarray(gradient) @ direction, slope, rtol=1e-4)
    factors = 12 * splu(matrix(m)).nnz  # a value and an index for each entry
    print(f"{n} x {n} cells; the factors take {factors / 1e6:.0f} MB\n")
    print("| | CPU seconds | Against SciPy | Memory, MB | Against the factors |\n|---|--:|--:|--:|--:|")
    for system, (seconds, memory, _) in zip(SYSTEMS, rows, strict=True):
        print(
            f"| {system} | {seconds:.2f} | {seconds / rows[0][0]:.2f} | {memory / 1e6:.0f} | {memory / factors:.1f} |"
        )


if __name__ == "__main__":
    main()
