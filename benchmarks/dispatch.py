"""Time the Python side of an eager call on an engine, which on a card is what a small call costs.

    python dispatch.py

The engine is the tests' `separate_memory.py`, NumPy on buffers of its own, so no card is needed and none is timed.
"""

import sys
import timeit
from pathlib import Path

import numpy

import minipy
import minipy.numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from separate_memory import SeparateMemoryPolicy

STATEMENTS = ["x + y", "2.0 * x", "np.tanh(x)", "x @ y", "x[1:] - y[:-1]", "np.sum(x, axis=0)", "np.where(b, x, y)"]


def chain(x):
    for _ in range(25):
        x = np.tanh(x * 0.5 + x) * x
    return np.sum(x)


def microseconds(statement, names, number=200):
    return min(timeit.repeat(statement, globals=names, number=number, repeat=25)) / number * 1e6


def main():
    minipy.set_global_policy(SeparateMemoryPolicy())
    ours, plain = ({"np": xp, "x": xp.ones((4, 4)) / 2, "y": xp.ones((4, 4)) / 3} for xp in (np, numpy))
    print("| statement | on the engine (µs) | NumPy's own (µs) |\n|---|---|---|")
    for names in (ours, plain):
        names["b"] = names["x"] > names["y"]
    for statement in STATEMENTS:
        print(f"| `{statement}` | {microseconds(statement, ours):.1f} | {microseconds(statement, plain):.1f} |")
    step = microseconds("gradient(x)", ours | {"gradient": minipy.grad(chain)}, number=1) / 100
    print(f"| a pointwise call and its reverse | {step:.1f} | |")


if __name__ == "__main__":
    main()
