"""autograd as an oracle, on what it can do too: values, conventions and higher orders agree."""

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np

autograd = pytest.importorskip("autograd")
anp = pytest.importorskip("autograd.numpy")

rng = numpy.random.default_rng(0)
X, W = rng.standard_normal((2, 4, 4))
Z = X + 1j * W


def network(np, p):
    h = np.maximum(np.dot(X, p["w"]) + p["b"][0], 0)
    z = np.tanh(h) @ p["w"].T + p["b"][1]
    z = z - np.max(z, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(z), axis=1)) - z[numpy.arange(4), [2, 0, 0, 3]])


def recurrence(np, w):
    states = [np.ones(4)]
    while len(states) < 5 and np.sum(states[-1] ** 2) > 1e-3:
        states.append(np.sin(w @ states[-1]) if np.sum(states[-1]) > 0 else np.cos(states[-1]) * w[0])
    return np.var(np.stack(states), axis=0) @ np.concatenate([w[1, ::2], w[::-2, 0]])


PROGRAMS = {
    "network": (network, {"w": W, "b": [X[0], 0.5]}),
    "recurrence": (recurrence, W),
    "broadcasts": (lambda np, x: np.sum(np.arctan2(x[:, None], x.T) * np.cumsum(x, axis=0) / (2 + x[0] ** 2)), X),
    "repeated indices": (lambda np, x: np.prod(x[[0, 0, 2], [1, 1, -1]]) + np.sum(x[x > 0] ** 3), X),
    "tied extremes": (lambda np, x: np.max(x) ** 2 + np.sum(np.minimum(x, 2.0) ** 2), numpy.array([2.0, 1.0, 2.0])),
    "power": (lambda np, x: np.sum(x**x + 2**x + x**-2 + np.sqrt(x)), abs(X) + 0.5),
    "complex argument": (lambda np, z: np.sum(np.abs(np.exp(z) @ np.conj(z)) + np.real(z * z) * np.imag(z)), Z),
    "complex on the way": (lambda np, x: np.sum(np.imag(np.log(x + 2j) / (Z + x))), X),
}


def compare(got, expected):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [got[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for a, b in zip(got, expected, strict=True):
            compare(a, b)
    else:
        assert_same(np.asarray(got), numpy.asarray(expected), scale=10)


def size(np, tree):
    leaves = [tree["w"], *tree["b"]] if hasattr(tree, "keys") else [tree]
    return sum(np.sum(np.sin(np.real(x * (0.1 + 0.2j)))) for x in leaves)


@pytest.mark.parametrize("name", PROGRAMS)
def test_three_orders_agree(engine, name):
    program, argument = PROGRAMS[name]
    ours, theirs = (lambda x: program(np, x)), (lambda x: program(anp, x))
    for _ in range(3 if engine == "numpy" else 2):
        compare(list(minipy.value_and_grad(ours)(argument)), list(autograd.value_and_grad(theirs)(argument)))
        ours = lambda x, f=ours: size(np, minipy.grad(f)(x))
        theirs = lambda x, f=theirs: size(anp, autograd.grad(f)(x))
