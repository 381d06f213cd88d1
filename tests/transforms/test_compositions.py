"""Every pair of transforms, and some deeper nests, over one table of functions.

A transform here takes a function of a vector to another, so that they nest in any order. Its oracle does the same with
a Python loop or with differences, and the innermost function then runs on plain NumPy and SciPy.
"""

import functools
import itertools
import math
import types

import numpy
import pytest

import minipy
import minipy.numpy as np

pytest.importorskip("scipy")
import scipy.integrate
import scipy.optimize
import scipy.sparse.linalg
import scipy.special

from minipy.scipy import integrate, optimize, sparse, special
from minipy.scipy.sparse import linalg

X = numpy.array([0.7, 1.3, 0.4])
V = numpy.array([0.5, -1.0, 0.8])
SHIFTS = numpy.array([[0, 0, 0], [0.3, -0.5, 0.2], [-0.25, 0.4, 0.35]])


@minipy.customop("numpy")
class Opaque:
    def forward(self, x):
        self.x = x
        return numpy.sinh(x)

    def backward(self, g):
        return g * numpy.cosh(self.x)


@minipy.customop("minipy")
class Traced:
    def forward(self, x):
        self.x = x
        return np.sinh(x)

    def backward(self, g):
        return g * np.cosh(self.x)


MINIPY = types.SimpleNamespace(
    np=np, integrate=integrate, optimize=optimize, sparse=sparse, linalg=linalg, special=special
)
MINIPY.opaque, MINIPY.traced, MINIPY.math = Opaque, Traced, minipy.math
PLAIN = types.SimpleNamespace(np=numpy, linalg=scipy.sparse.linalg, opaque=numpy.sinh, traced=numpy.sinh, math=math)
vars(PLAIN).update({name: getattr(scipy, name) for name in ("integrate", "optimize", "sparse", "special")})


def writes(m, x):
    u = m.np.zeros((2, 4))
    row = u[1]
    row[1:] = m.np.tanh(x)
    u[0, ::2] += row[:2] * x[:2]
    u.T[[1, 3]] *= x[2]
    m.np.add.at(row, [0, 0, 2], x**2)
    return m.np.sin(u).sum(axis=0)[1:] + u[1, 0]


def branches(m, x):
    y = x * x
    if x[0] > 0.8:
        y = y * m.np.cos(x)
    while y.sum() > 1.1:
        y = y / 2
    return y + x[m.np.argmax(x)] * m.math.sqrt(x[1])


def long_loop(m, x):
    y = m.np.zeros((400, 3))
    y[0] = x
    for i in range(399):
        y[i + 1] = y[i] + 0.002 * m.np.sin(y[i, ::-1] * x)
    return y[-1] * y[::50].mean()


def matrices(m, x):
    a = m.np.outer(x, x) + m.np.diag(1 + x)
    z = m.np.fft.fft(m.np.linalg.solve(a, V) * 1j + x)
    return abs(z) * m.np.linalg.slogdet(a)[1] + m.np.linalg.eigvalsh(a) + m.np.linalg.cholesky(a)[-1]


def root(m, x):
    return m.special.erf(x) * m.optimize.brentq(lambda r: r**3 + x[0] * r - x[1], 0, 3, xtol=1e-15)


def ode(m, x):
    return m.integrate.solve_ivp(lambda t, y: -x * y[::-1], (0, 0.2), x, "DOP853", rtol=1e-9, atol=1e-10).y[:, -1]


def sparse_solve(m, x):
    return m.linalg.spsolve(m.sparse.diags([3 + x, x[1:], x[:2] ** 2], [0, 1, -1], format="csc"), x)


def opaque_operator(m, x):
    return m.opaque(x * x[0]) * x


def traced_operator(m, x):
    return m.traced(x * x[0]) * x


FUNCTIONS = [writes, branches, long_loop, matrices, root, ode, sparse_solve, opaque_operator, traced_operator]


def difference(f, x, v, h=2e-3):
    return (8 * (f(x + h * v) - f(x - h * v)) - f(x + 2 * h * v) + f(x - 2 * h * v)) / (12 * h)


def plain_grad(f):
    return lambda x: numpy.array([difference(f, x, unit) @ V for unit in numpy.eye(3)])


TRANSFORMS = {
    "grad": (lambda f: minipy.grad(lambda x: f(x) @ V), plain_grad),
    "jvp": (lambda f: lambda x: minipy.jvp(f, (x,), (V,))[1], lambda f: lambda x: difference(f, x, V)),
    "vmap": (
        lambda f: lambda x: V @ minipy.vmap(f)(x + SHIFTS / 2),
        lambda f: lambda x: V @ numpy.array([f(x + shift / 2) for shift in SHIFTS]),
    ),
    "checkpoint": (minipy.checkpoint, lambda f: f),
    "jit": (minipy.jit, lambda f: f),
}
DEEPER = [
    *itertools.permutations(("jit", "vmap", "grad")),
    *itertools.permutations(("jit", "vmap", "jvp")),
    *itertools.permutations(("vmap", "grad", "jvp")),
    ("vmap", "grad", "checkpoint"),
    ("grad", "checkpoint", "vmap"),
    ("jvp", "grad", "checkpoint"),
    ("grad", "checkpoint", "jvp"),
    ("jit", "jvp", "grad"),
    ("jit", "grad", "jvp"),
    ("jit", "vmap", "vmap", "grad"),
]
PAIRS = [pair for pair in itertools.product(TRANSFORMS, repeat=2) if {"vmap", "jvp"} & {*pair}]
# The whole product takes minutes, so each nest gets every so many of the functions, starting at another.
TABLE = [
    pytest.param(function, nest, id="-".join((function.__name__, *nest)))
    for nests, stride in ((PAIRS, 2), (DEEPER, 5))
    for n, nest in enumerate(nests)
    for function in FUNCTIONS[n % stride :: stride]
]


def check(function, nest):
    ours, oracle = functools.partial(function, MINIPY), functools.partial(function, PLAIN)
    for name in reversed(nest):
        ours, oracle = TRANSFORMS[name][0](ours), TRANSFORMS[name][1](oracle)
    if function is opaque_operator and sum(name in ("grad", "jvp") for name in nest) > 1:
        with pytest.raises(minipy.NoGradientFuncError, match="Opaque"):
            ours(X)
        return ours
    for x in (X, X * 1.01, X * 0.99) if "jit" in nest else (X,):
        expected = oracle(x)
        numpy.testing.assert_allclose(ours(x), expected, rtol=1e-5, atol=1e-5 * abs(expected).max())
    return ours


@pytest.mark.parametrize(("function", "nest"), TABLE)
def test_nests(function, nest):
    check(function, nest)


@pytest.mark.parametrize("nest", [("grad", "vmap"), ("vmap", "vmap")], ids="-".join)
@pytest.mark.parametrize("function", [root, sparse_solve])
def test_an_outer_transform_follows_the_first_example_through_a_call_that_loops(function, nest):
    check(function, nest)


@pytest.mark.parametrize("nest", [("jit", "vmap", "grad"), ("jit", "grad", "vmap"), ("jit", "jvp")], ids="-".join)
def test_a_long_loop_stays_rolled(nest):
    report = check(long_loop, nest).explain()
    assert "2 compiled calls, 1 traces" in report and "is rolled" in report


@pytest.mark.parametrize("nest", [("vmap", "grad"), ("grad", "vmap"), ("jvp", "vmap"), ("jvp", "grad")], ids="-".join)
@pytest.mark.parametrize("function", [writes, branches, matrices])
def test_nests_on_each_engine(engine, function, nest):
    check(function, nest)
