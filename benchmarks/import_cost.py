"""What changing the import costs: the same code on minipy and on NumPy, with no gradient and no `jit`.

    python import_cost.py [statements] [programs] [--only TEXT]

The programs are those of tests/programs. Set MINIPY_COMPILED=0 to time the core as plain Python.
"""

import argparse
import math
import statistics
import timeit
from functools import partial

import numpy
from programs import FOLDER, load

import minipy.math
import minipy.numpy
from minipy.basics import extension

SETUP = """
v, m, index = np.linspace(0.1, 1, 8), np.eye(8) + 1, np.array([1, 2, 5])
w, s, t, i, mask, rng = v.copy(), v[2], v[3], index[1], v > 0.5, np.random.default_rng(0)
"""
STATEMENTS = """
v[3]; m[2, 3]; m[2][3]; v[i]; v[1:-1]; m[:, 1]; v[None]; v[index]; m[index, index]; m[:, index]; v[mask]; v[[1, 2]]
w[3] = 1.5; w[i] = s; m[2, 3] += m[1, 2] * 1e-9; w[1:3] = 0.0; w[:] = v; w[mask] = 0; w[index] += 1; [e for e in v]
s * s + s; s / 3; s ** 2; -s; abs(s); s < 0.5; min(s, t); 1 if s > t else 0; float(s); int(s); round(s); s.real
(s > 0) & (t > 0); s * (s > t); v.view(); rng.permutation(5)
i + 1; i % 2 == 0; np.float64(0.5); np.float32(s); math.sqrt(s); math.exp(0.5); np.sqrt(s); np.maximum(s, 0)
v + v; 2 * v; s * v; v + plain; plain * v; v ** 2; -v; v > 0; v == v; ~mask; mask & mask; w += 0.0; v @ v; m @ v
np.sin(v); np.maximum(v, 0); np.isnan(v); np.add(v, v, out=w); np.add.reduce(v); numpy.sin(v); numpy.sum(v)
v.sum(); v.mean(); v.max(); m.sum(axis=0); mask.any(); v.argmax(); v.dot(v); v.copy(); v.astype(int); v.tolist()
v.reshape(2, 4); m.ravel(); m.flatten(); m.T; v.real; v.conj(); w.fill(0); v.item(0); v.shape[0]; v.ndim; len(v)
np.zeros(3); np.ones((2, 2)); np.empty(3); np.arange(5); np.zeros_like(v); np.eye(3); np.linspace(0, 1, 5)
np.array([s, s, s]); np.array([[1.0, 2.0], [3.0, 4.0]]); np.asarray(v); np.concatenate([v, v]); np.stack([v, v])
np.sum(v); np.dot(v, v); np.where(v > 0, v, 0); np.clip(v, 0, 1); np.cumsum(v); np.sort(v); np.outer(v, v)
np.shape(v); np.transpose(m); np.reshape(v, (2, 4)); np.atleast_1d(v); np.einsum("ij,j", m, v); np.linalg.norm(v)
np.linalg.solve(m, v); np.random.rand(); np.random.randn(3); rng.random(); rng.normal(size=3); rng.integers(5)
"""


def best_times(timers, number, rounds):
    """Return the least time of one run for each timer. They take turns, so that a busy machine slows all alike."""
    times = [[timer.timeit(number) / number for timer in timers] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def statements(only):
    for statement in (part for line in STATEMENTS.strip().splitlines() for part in line.split("; ")):
        if only in statement:
            names = {"numpy": numpy, "plain": numpy.ones(8)}
            spaces = [names | {"np": numpy, "math": math}, names | {"np": minipy.numpy, "math": minipy.math}]
            yield statement, best_times([timeit.Timer(statement, SETUP, globals=space) for space in spaces], 500, 7)


def programs(only):
    for path in sorted(path for path in FOLDER.glob("*.py") if only in path.stem):
        program, timers = load(path), []
        for np in (numpy, minipy.numpy):
            convert = lambda x, np=np: np.array(x) if type(x) is numpy.ndarray else x
            inputs = minipy.basics.tree.map_leaves(convert, program.inputs(numpy.random.default_rng(0)))
            timers.append(timeit.Timer(partial(program.loss, np, *inputs)))
        yield path.stem, best_times(timers, 1, 15)


def main():
    tables = {"statements": statements, "programs": programs}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help="statements, programs, or by default both")
    parser.add_argument("--only", default="", help="time just those whose text or name holds this")
    options = parser.parse_args()
    if unknown := set(options.tables) - tables.keys():
        parser.error(f"there is no table of {unknown.pop()}")
    print(f"The core is {'compiled' if extension.IN_USE else 'plain Python'}.")
    for title in options.tables or tables:
        print(f"\n{title:42}{'NumPy us':>10}{'minipy us':>11}{'ratio':>7}")
        ratios = []
        for name, (plain, ours) in tables[title](options.only):
            ratios.append(ours / plain)
            print(f"{name:42}{plain * 1e6:10.3f}{ours * 1e6:11.3f}{ratios[-1]:7.1f}", flush=True)
        if ratios:
            print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.1f}")


if __name__ == "__main__":
    main()
