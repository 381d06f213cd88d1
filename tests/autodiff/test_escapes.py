"""Caches, solvers, casts and labelled arguments give the right gradient, or say that they cannot."""

import dataclasses
import functools
import math
import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy import GradientWarning, NoGradientFuncError, core, grad
from minipy.testing import check_grads

pytestmark = pytest.mark.filterwarnings("error::minipy.GradientWarning")

X = numpy.array([0.5, 1.7])


def by_dict(function):
    cache = {}
    return lambda x: cache[x] if x in cache else cache.setdefault(x, function(x))


def by_tuple(function):
    cached = functools.cache(lambda key: function(key[1]))
    return lambda x: cached(("rate", x))


@pytest.mark.parametrize("memoise", [functools.cache, by_dict, by_tuple])
@pytest.mark.parametrize("kind", [float, numpy.float64, numpy.float32, lambda x: np.full(1, x)[0], None])
def test_a_cache_hit_on_a_tracked_scalar_warns(memoise, kind):
    cached = memoise(np.exp)
    f = lambda x: cached(x[0]) + np.sum(x)
    cached(kind(0.5)) if kind else grad(f)(X)
    with pytest.warns(GradientWarning, match="equal key") as caught:
        grad(f)(X)
    assert caught[0].filename == __file__


def test_a_constant_that_finds_a_tracked_key_warns():
    cached = by_dict(np.exp)
    with pytest.warns(GradientWarning, match="equal key"):
        grad(lambda x: cached(x[0]) + cached(0.5))(X)


def test_a_set_that_merges_tracked_scalars_warns():
    with pytest.warns(GradientWarning, match="equal key"):
        grad(lambda x: sum(set(x)))(np.ones(2))


@pytest.mark.parametrize("memoise", [functools.cache, by_dict, by_tuple])
def test_a_cache_that_misses_or_meets_the_same_scalar_is_right(memoise):
    cached = memoise(np.exp)

    def f(x):
        a, b = x
        assert hash(a) == hash(0.5) and x[0] == 0.5
        return cached(a) + cached(a) + cached(b)

    numpy.testing.assert_allclose(grad(f)(X), numpy.exp(X) * [2, 1])


SOLVERS = {
    "brentq": lambda s, a: s.optimize.brentq(lambda t: t**3 - a, 0, 3),
    "bisect": lambda s, a: s.optimize.bisect(lambda t, a: t - a, 0, 3, args=(a,)),
    "root_scalar": lambda s, a: s.optimize.root_scalar(lambda t: t - a, bracket=(0, 3)).root,
    "newton": lambda s, a: s.optimize.newton(lambda t: t - a, 2.0),
    "golden": lambda s, a: s.optimize.golden(lambda t: (t - a) ** 2),
    "fminbound": lambda s, a: s.optimize.fminbound(lambda t: (t - a) ** 2, 0, 3),
    "fsolve": lambda s, a: s.optimize.fsolve(lambda t: t - a, 1.0)[0],
    "minimize": lambda s, a: s.optimize.minimize(lambda t: (t[0] - a) ** 2, [1.0]).x[0],
    "simplex": lambda s, a: s.optimize.fmin(lambda t: (t[0] - a) ** 2, [1.0], disp=False)[0],
    "least_squares": lambda s, a: s.optimize.least_squares(lambda t: t - a, [1.0]).x[0],
    "quad": lambda s, a: s.integrate.quad(lambda t: t * a, 0, 1)[0],
    "limit": lambda s, a: s.integrate.quad(lambda t: t, 0, a)[0],
    "math in a callback": lambda s, a: s.integrate.quad(lambda t: math.exp(t * a), 0, 1)[0],
    "dblquad": lambda s, a: s.integrate.dblquad(lambda t, u: t * u * a, 0, 1, 0, 1)[0],
    "odeint": lambda s, a: s.integrate.odeint(lambda y, t: -a * y, [1.0], [0, 1])[-1, 0],
    "solve_ivp": lambda s, a: s.integrate.solve_ivp(lambda t, y: [-a * y[0]], (0, 1), [1.0]).y[0, -1],
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_real_solver_never_gives_part_of_a_gradient(name):
    scipy = pytest.importorskip("scipy")
    with pytest.raises(NoGradientFuncError, match=r"(?s)scipy\.\w+\.\w+ .*test_escapes.py.*minipy.scipy.*customop"):
        grad(lambda a: a + SOLVERS[name](scipy, a))(2.0)
    constant = grad(lambda a: a * SOLVERS[name](scipy, a.item()))(2.0)
    assert constant == pytest.approx(SOLVERS[name](scipy, 2.0))


def test_a_solver_around_a_gradient_is_no_escape():
    optimize = pytest.importorskip("scipy.optimize")
    with pytest.warns(GradientWarning, match="float"):
        root = optimize.brentq(grad(lambda x: (x - 1) ** 2 + 0 * float(x)), 0, 3)
    assert root == pytest.approx(1)


@pytest.mark.parametrize("name", ["int8", "int32", "int64", "intp", "uint8", "uint64", "bool_"])
@pytest.mark.parametrize("module", [np, numpy])
def test_conversion_to_whole_numbers(engine, module, name):
    kind = getattr(module, name)

    def f(x):
        assert kind(x).dtype == kind(x[1]).dtype == kind
        return np.sum(x * kind(x) + x * kind(x[1]) + x * numpy.asarray(x, kind))

    numpy.testing.assert_allclose(grad(f)(X), 2.0 * kind(X) + 1)


def test_a_differentiated_frame_warns():
    pandas = pytest.importorskip("pandas")
    for labelled in (pandas.Series(X, index=[1, 0]), pandas.DataFrame({"a": X})):
        with pytest.warns(GradientWarning, match="without its labels"):
            found = grad(lambda p: np.sum(p["r"] ** 2))({"r": labelled})
        numpy.testing.assert_allclose(found["r"].ravel(), 2 * X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [numpy.matrix, numpy.ma.array])
@pytest.mark.parametrize("transform", [grad, core.grad, minipy.jacobian, lambda f: minipy.jit(grad(f))])
def test_a_differentiated_matrix_or_masked_array_raises(kind, transform):
    with pytest.raises(NoGradientFuncError, match="np.asarray"):
        transform(lambda a: np.sum(a * a))(kind(numpy.ones((2, 2))))


@dataclasses.dataclass
class Layer:
    w: object
    label: object


@pytest.mark.parametrize(
    "label", ["ridge", True, numpy, np.tanh, np.float32, numpy.dtype(int), numpy.array(["a"]), range(3)]
)
def test_labels_pass_through(label):
    def f(p):
        assert p["layer"].label is label and p["name"] == "cube"
        return np.sum(p["layer"].w ** 3)

    p = {"name": "cube", "layer": Layer(np.array(X), label)}
    for transform in (grad, core.grad, minipy.jacobian):
        found = transform(f)(p)
        assert found["name"] is None and found["layer"].label is None
        numpy.testing.assert_allclose(found["layer"].w, 3 * X**2)
    numpy.testing.assert_allclose(minipy.hessian(f)(p)["layer"].w["layer"].w, numpy.diag(6 * X))
    numpy.testing.assert_allclose(minipy.hessian_vector_product(f)(p, p)["layer"].w, 6 * X**2)
    numpy.testing.assert_allclose(minipy.make_jvp(f)(p)(p)[1], 3 * sum(X**3))


def test_labels_under_jit_and_check_grads():
    f = lambda p: np.sum(p["w"] ** 2 if p["penalty"] == "ridge" else np.abs(p["w"]))
    fast = minipy.jit(grad(f))
    for penalty, expected in [("ridge", 2 * X), ("lasso", 1)] * 2:
        numpy.testing.assert_allclose(fast({"w": X, "penalty": penalty})["w"], expected)
    check_grads(f)({"w": X, "penalty": "ridge"})


NOISY = [
    lambda np: np.log(np.zeros(2)),
    lambda np: 1 / np.zeros(2),
    lambda np: np.ones(2)[0] / 0,
    lambda np: np.exp(np.full(2, 1e3), out=np.ones(2)),
    lambda np: np.mean(np.zeros(0)),
    lambda np: np.nanmax(np.full(2, np.nan)),
    lambda np: np.ones(2, complex).astype(float),
]


@pytest.mark.parametrize("action", ["default", "always", "module", "once", "ignore"])
def test_numpys_warnings_name_the_users_line(action):
    def seen(module):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action)
            for noisy in [*NOISY, *NOISY, lambda np: np.log(np.zeros(3))]:
                noisy(module)
        return [(w.filename, w.lineno, w.category) for w in caught]

    assert seen(np) == seen(numpy)


def test_a_filter_for_the_users_module_holds_under_grad():
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        warnings.filterwarnings("error", module=__name__)
        with pytest.raises(RuntimeWarning, match="log"):
            grad(lambda x: np.log(x))(0.0)


@pytest.mark.parametrize(
    "solve",
    [
        lambda s, a: s.optimize._zeros._brentq(lambda t: t**3 - a, 0.0, 3.0, 1e-12, 1e-12, 100, (), False, True),
        lambda s, a: s.linalg.blas.dscal(a, numpy.ones(2)).sum(),
    ],
)
def test_a_compiled_solver_with_no_wrapper_raises(solve):
    scipy = pytest.importorskip("scipy")
    solve(scipy, 2.0)
    with pytest.raises(NoGradientFuncError, match=r"(_brentq|dscal) works on plain numbers.*test_escapes.py"):
        grad(lambda a: a + solve(scipy, a))(2.0)


class Workspace:
    def __init__(self):
        self.buffer = numpy.zeros(2)
        self.parts = {"head": [self.buffer[:1]]}

    def total(self):
        return self.buffer.sum()

    @property
    def head(self):
        return self.parts["head"][0]


@pytest.mark.parametrize(
    "read", [lambda w: w.buffer.sum(), lambda w: w.total(), lambda w: w.head[0], lambda w: w.parts["head"][0][0]]
)
def test_a_written_argument_that_is_also_read_as_a_plain_attribute_warns(read):
    def f(x, buffer, read=read):
        buffer[:] = x
        return read(work) + x.sum()

    work = Workspace()
    with pytest.warns(GradientWarning, match="plain NumPy array shares"):
        grad(f)(X, work.buffer)


def test_a_written_argument_that_is_read_as_itself_is_silent():
    def f(x, out):
        out[:] = x
        return out.sum() * work.rate

    work = Workspace()
    work.rate = 3
    numpy.testing.assert_array_equal(grad(f)(X, work.buffer), [3, 3])
