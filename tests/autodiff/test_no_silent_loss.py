"""Every route that a tracked value can take keeps its gradient, raises or warns."""

import collections
import contextlib
import copy
import ctypes
import fractions
import importlib
import math
import operator
import pickle
import statistics
import types
import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np

X = numpy.array([0.7, 1.9, 1.2])
pytestmark = [
    pytest.mark.quick,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"),
]


def library(name):
    pytest.importorskip(name.split(".")[0])
    return importlib.import_module(name)


def written(buffer, write):
    write(buffer)
    return buffer


def doubled_by_nditer(np, x):
    with np.nditer(x, op_flags=["readwrite"]) as elements:
        for element in elements:
            element[...] *= 2
    return x


def summed_in_a_frame(np, x):
    frame = library("pandas").DataFrame({"a": [1.0, 2.0, 3.0]})
    frame["b"] = x
    return frame.sum().sum()


series = lambda: library("pandas").Series([1.0, 2.0, 4.0])
masked = lambda: numpy.ma.array([1.0, 2.0, 4.0], mask=[0, 1, 0])

KEPT = {
    "list": lambda np, x: np.sum([x[0] * x[1], 2.0, x[2]]),
    "nested list": lambda np, x: np.array([[x[0], 1], (x[1], x[2])]),
    "deque": lambda np, x: np.mean(collections.deque(x)),
    "iteration": lambda np, x: sum(a * a for a in x) + max(x) + math.prod(x) + sorted(x)[1],
    "list operand": lambda np, x: np.sum(x > 0) * np.ones(2) * [x[0], x[1]],
    "keyword": lambda np, x: np.clip(a=X, a_min=x[0] + 0.1, a_max=x[2] + 0.1),
    "initial": lambda np, x: np.sum(X, initial=x[0]),
    "fill value": lambda np, x: np.full(2, fill_value=x[0]),
    "out": lambda np, x: written(np.zeros(3), lambda out: np.exp(x, out=out)),
    "positional out": lambda np, x: written(np.zeros(3), lambda out: np.cumsum(x, 0, None, out)),
    "real ufunc": lambda np, x: numpy.sin(x) + X * x + numpy.float64(2) * x[0],
    "real function": lambda np, x: numpy.concatenate([X, numpy.cumprod(x)]),
    "real out": lambda np, x: written(np.zeros(3), lambda out: numpy.multiply(X, x, out=out)),
    "copies": lambda np, x: copy.copy(x) * copy.deepcopy({"x": x})["x"],
    "dlpack of our own": lambda np, x: np.from_dlpack(x) ** 2,
    "view and back": lambda np, x: x.view(np.int64).view(float) ** 2,
    "converted series": lambda np, x: x * np.asarray(series()),
    "dot with a series": lambda np, x: np.dot(x, series()),
}

ROUTES = {
    "float": lambda np, x: float(x[0]),
    "complex": lambda np, x: complex(x[0]).real,
    "math": lambda np, x: math.exp(x[0]),
    "fsum": lambda np, x: math.fsum(x),
    "hypot": lambda np, x: math.hypot(x[0], x[1]),
    "statistics": lambda np, x: statistics.fmean(x),
    "hex": lambda np, x: float.fromhex(x[0].hex()),
    "fraction": lambda np, x: float(fractions.Fraction(*x[0].as_integer_ratio())),
    "python complex": lambda np, x: abs(1j + x[0]),
    "tolist": lambda np, x: np.array(x.tolist()),
    "tobytes": lambda np, x: np.frombuffer(x.tobytes()),
    "frombuffer": lambda np, x: np.frombuffer(x),
    "buffer argument": lambda np, x: np.ndarray(3, buffer=x),
    "data": lambda np, x: numpy.array(x.data),
    "data of an integer view": lambda np, x: numpy.array(x.view(np.int64).data).view(float),
    "ctypes": lambda np, x: ctypes.c_double.from_address(x.ctypes.data).value,
    "pickle": lambda np, x: pickle.loads(pickle.dumps(x)),
    "pickled scalar": lambda np, x: pickle.loads(x[0].dumps()),
    "byteswap": lambda np, x: x.byteswap().byteswap(),
    "narrow view": lambda np, x: x.view(np.float32).copy().view(float),
    "record view": lambda np, x: x.view([("a", float)]).copy()["a"],
    "subclass view": lambda np, x: x.view(np.recarray),
    "scalar type": lambda np, x: np.float64(x[0]),
    "scalar type of an array": lambda np, x: np.float64(x),
    "complex type": lambda np, x: np.complex128(x[0]).real,
    "asarray": lambda np, x: numpy.asarray(x),
    "real array of scalars": lambda np, x: numpy.array([x[0], x[1]]),
    "real function of a list": lambda np, x: numpy.sum([x[0], x[1]]),
    "real ufunc of a list": lambda np, x: numpy.exp([x[0], x[1]]),
    "real full": lambda np, x: numpy.full(2, x[0]),
    "real keyword": lambda np, x: numpy.sum(X, initial=x[0]),
    "plain times list": lambda np, x: X * list(x),
    "plain element": lambda np, x: written(numpy.zeros(3), lambda a: operator.setitem(a, 0, x[0])),
    "plain slice": lambda np, x: written(numpy.zeros(3), lambda a: operator.setitem(a, ..., x)),
    "plain fill": lambda np, x: written(numpy.zeros(3), lambda a: a.fill(x[0])),
    "plain +=": lambda np, x: operator.iadd(numpy.zeros(3), x),
    "plain out": lambda np, x: written(numpy.zeros(3), lambda out: np.exp(x, out=out)),
    "plain copyto": lambda np, x: written(numpy.zeros(3), lambda a: np.copyto(a, x)),
    "plain at": lambda np, x: written(numpy.zeros(3), lambda a: np.add.at(a, [0, 0, 1], x)),
    "plain dot": lambda np, x: X.dot(x),
    "fromiter": lambda np, x: np.fromiter(x, float),
    "fromiter of a generator": lambda np, x: np.fromiter((a * a for a in x), float),
    "fromfunction": lambda np, x: np.fromfunction(lambda i: i * x, (3,)),
    "vectorize": lambda np, x: np.vectorize(lambda a: a * x[0])(X),
    "frompyfunc": lambda np, x: np.frompyfunc(lambda a: a * x[0], 1, 1)(X).astype(float),
    "flat": lambda np, x: np.array(x.flat) + np.sum(x.flat),
    "ndenumerate": lambda np, x: sum(a for _, a in np.ndenumerate(x)),
    "broadcast": lambda np, x: sum(a * b for a, b in np.broadcast(x, X)),
    "nditer": lambda np, x: sum(np.nditer(x)),
    "nditer writes": doubled_by_nditer,
    "objects": lambda np, x: np.array(list(x), dtype=object).astype(float),
    "object element": lambda np, x: written(np.zeros(2, object), lambda a: operator.setitem(a, 0, x[0])).sum(),
    "as objects": lambda np, x: x.astype(object).sum(),
    "record field": lambda np, x: written(np.zeros(3, [("a", float)]), lambda a: operator.setitem(a, "a", x))["a"],
    "records": lambda np, x: np.rec.fromarrays([x], names="a").a,
    "hidden in an object": lambda np, x: np.exp(types.SimpleNamespace(exp=lambda: x[0])),
    "no derivative": lambda np, x: np.nextafter(x, 9),
    "ma.array": lambda np, x: np.ma.array(x, mask=[0, 1, 0]).sum(),
    "ma.masked_array": lambda np, x: np.ma.masked_array(x).sum(),
    "ma.log": lambda np, x: np.ma.log(x).sum(),
    "ma.sum": lambda np, x: np.ma.sum(x),
    "ma.filled": lambda np, x: np.ma.filled(x),
    "ma.getdata": lambda np, x: np.ma.getdata(x),
    "times masked": lambda np, x: (x * masked()).sum(),
    "ufunc of masked": lambda np, x: np.multiply(x, masked()).sum(),
    "function of masked": lambda np, x: np.dot(x, masked()),
    "masked times": lambda np, x: (masked() * x).sum(),
    "masked times scalar": lambda np, x: (masked() * x[0]).sum(),
    "real ma.log": lambda np, x: numpy.ma.log(x).sum(),
    "matrix": lambda np, x: (np.matrix(x) * np.matrix(x).T)[0, 0],
    "times matrix": lambda np, x: (x * numpy.matrix(X).T)[0, 0],
    "matrix times": lambda np, x: (numpy.matrix(X) * x[:, None])[0, 0],
    "ufunc of matrix": lambda np, x: (np.add(x, numpy.matrix(X)) * X[:, None]).sum(),
    "polyval": lambda np, x: np.polynomial.polynomial.polyval(x, x),
    "chebval": lambda np, x: np.polynomial.chebyshev.chebval(x, X),
    "real chebval": lambda np, x: numpy.polynomial.chebyshev.chebval(X, x),
    "Polynomial call": lambda np, x: np.polynomial.Polynomial(X)(x),
    "Polynomial coefficients": lambda np, x: np.polynomial.Polynomial(x)(2.0),
    "Polynomial arithmetic": lambda np, x: (np.polynomial.Polynomial(X) * x[0])(2.0),
    "poly1d call": lambda np, x: np.poly1d(X)(x),
    "poly1d coefficients": lambda np, x: np.poly1d(x)(2.0),
    "poly1d arithmetic": lambda np, x: (np.poly1d(X) * x[0])(2.0),
    "emath": lambda np, x: np.emath.sqrt(x),
    "assert_allclose": lambda np, x: (np.testing.assert_allclose(x, X, atol=0.1), x * x)[1],
    "numpy dlpack": lambda np, x: numpy.from_dlpack(x),
    "torch dlpack": lambda np, x: library("torch").from_dlpack(x).numpy(),
    "torch tensor": lambda np, x: library("torch").tensor(x, dtype=library("torch").float64).numpy(),
    "scipy ufunc": lambda np, x: library("scipy.special").erf(x) + library("scipy.special").struve(0, x),
    "scipy function": lambda np, x: library("scipy.special").logsumexp(x),
    "scipy linalg": lambda np, x: library("scipy.linalg").solve(numpy.diag(X), x),
    "scipy stats": lambda np, x: library("scipy.stats").norm.logpdf(X, loc=x),
    "scipy callback": lambda np, x: library("scipy.integrate").quad(lambda t: t * x[0], 0, 1)[0],
    "scipy limit": lambda np, x: library("scipy.integrate").quad(lambda t: t, 0, x[0])[0],
    "scipy root": lambda np, x: library("scipy.optimize").brentq(lambda t: t - x[0], 0, 1),
    "sparse times": lambda np, x: library("scipy.sparse").csr_array(numpy.diag(X)) @ x,
    "times sparse": lambda np, x: x @ library("scipy.sparse").csr_array(numpy.diag(X)),
    "series": lambda np, x: library("pandas").Series(x).sum(),
    "series of scalars": lambda np, x: library("pandas").Series([x[0], x[1]]).astype(float).sum(),
    "column": summed_in_a_frame,
    "times series": lambda np, x: (x * series()).std(),
    "series times": lambda np, x: (series() * x).std(),
    "series times scalar": lambda np, x: (series() * x[0]).std(),
    "ufunc of series": lambda np, x: np.multiply(x, series()).std(),
}


def expected_gradient(route):
    total = lambda x: numpy.sum(route(numpy, x))
    return [(total(X + h) - total(X - h)) / 2e-6 for h in 1e-6 * numpy.eye(3)]


def gradient(route):
    """The extra term hides a loss from the warning about a constant result."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = minipy.grad(lambda x: np.sum(x) + np.sum(route(np, x)))(X) - 1
    for warning in caught:
        if warning.category is minipy.GradientWarning:
            raise warning.message
    return found


@pytest.mark.parametrize("name", KEPT)
def test_the_gradient_is_kept(engine, name):
    numpy.testing.assert_allclose(gradient(KEPT[name]), expected_gradient(KEPT[name]), atol=1e-6)


@pytest.mark.parametrize("name", ROUTES)
def test_the_gradient_is_kept_or_its_loss_is_loud(name):
    expected = expected_gradient(ROUTES[name])
    assert numpy.sum(ROUTES[name](np, np.array(X))) == pytest.approx(numpy.sum(ROUTES[name](numpy, X.copy())))
    # Some libraries answer a failed conversion with an error of their own.
    with contextlib.suppress(minipy.NoGradientFuncError, minipy.GradientWarning, TypeError, ValueError):
        numpy.testing.assert_allclose(gradient(ROUTES[name]), expected, atol=1e-6)


def test_the_warning_names_the_users_line():
    with pytest.warns(minipy.GradientWarning, match="drops its gradient") as caught:
        minipy.grad(lambda x: x * math.exp(x) * x.tolist())(1.0)
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_explicit_exits_are_silent(capsys):
    def route(np, x):
        print(x, f"{x[0]:.2f}")
        return x * (x[0].item() + x.asnumpy()[1] + minipy.stop_gradient(x)[2] + (x[0] < 0) + int(x[0]))

    numpy.testing.assert_allclose(gradient(route), [X.sum()] * 3)
    assert capsys.readouterr().out == f"{X} 0.70\n"


def test_core_grad_warns_of_a_scalar_that_it_cannot_follow():
    s = np.ones(2).sum()
    with pytest.warns(minipy.GradientWarning, match="is a scalar"):
        minipy.core.grad(lambda _: s * s)(s)
