"""Derivatives at zeros, beside missing values, at extreme scales, and of long sums in narrow dtypes."""

import warnings

import numpy
import pytest
from numpy.testing import assert_allclose

import minipy.numpy as np
from minipy import grad, hessian, jit, make_vjp, ops
from minipy.errors import GradientWarning

norm = np.linalg.norm
RANDOM = numpy.random.default_rng(0)


def check(result, expected, tol=1e-9):
    assert numpy.shape(result) == numpy.shape(expected)
    assert_allclose(numpy.asarray(result), expected, rtol=tol, atol=1e-13, equal_nan=False)


def squared_in_place(x):
    r = abs(x)
    r **= 2
    return r


def huber(x):
    r = abs(x)
    return np.where(r < 1, r * r, 2 * r - 1)


SQUARES = {
    "abs": (lambda x: abs(x) ** 2, lambda x: x * x),
    "fabs": (lambda x: np.power(np.fabs(x), 2.0), lambda x: x * x),
    "square": (lambda x: np.square(np.abs(x * (1 + 2j))), lambda x: 5 * x * x),
    "twice": (lambda x: 3 * abs(x) * abs(x), lambda x: 3 * x * x),
    "scaled": (lambda x: np.exp(-((norm(x) / (2 + x[0])) ** 2)), lambda x: np.exp(-(x @ x) / (2 + x[0]) ** 2)),
    "hypot": (lambda x: np.hypot(x[0], 2 * x[1]) ** 2, lambda x: x[0] ** 2 + 4 * x[1] ** 2),
    "std": (lambda x: np.std(x) ** 2, np.var),
    "rows": (lambda x: norm(np.outer([1.0, 2.0], x), axis=1, keepdims=True) ** 2, lambda x: 5 * x @ x),
    "frobenius": (lambda x: norm(np.outer(x + 1, x), "fro") ** 2, lambda x: np.outer(x + 1, x) ** 2),
    "slice": (lambda x: abs(x)[1:] ** 2, lambda x: x[1:] ** 2),
    "spectrum": (lambda x: abs(np.fft.fft(x)) ** 2, lambda x: 3 * x * x),
    "fourth": (lambda x: abs(x) ** 4, lambda x: x**4),
    "in place": (squared_in_place, lambda x: x * x),
    "huber": (huber, lambda x: x * x),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SQUARES)
def test_the_square_of_a_length_is_smooth(name):
    f, smooth = (lambda x, f=f: np.sum(f(x)) for f in SQUARES[name])
    for x in (np.zeros(3), np.array([0.0, 0.5, 0.0])):
        check(hessian(f)(x), hessian(smooth)(x))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GradientWarning)  # a third derivative errs on the side of warning
            check(*(hessian(lambda x, f=f: grad(f)(x)[0])(x) for f in (f, smooth)))


def test_a_compiled_hessian_meets_a_zero():
    f = jit(hessian(lambda x: norm(x) ** 2))
    for x in (np.ones(2), np.ones(2), np.zeros(2), np.zeros(2)):
        check(f(x), 2 * numpy.eye(2))


@pytest.mark.parametrize(
    "f",
    [
        norm,
        lambda x: norm(x, 3) ** 2,
        lambda x: np.cos(norm(x)),
        lambda x: np.sum(abs(x)) ** 2,
        lambda x: abs(x) @ abs(x),
        np.std,
    ],
)
def test_other_kinks_warn_in_higher_derivatives_alone(f):
    with pytest.warns(GradientWarning, match="kink"):
        hessian(f)(np.zeros(2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(grad(f)(np.zeros(2)), [0, 0])
        hessian(f)(np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f2", 2.0**-16), ("f4", 1e-26), ("f4", 1e-22), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)]
)
def test_the_norm_of_a_tiny_or_huge_vector(dtype, scale):
    x, tol = np.array([5 * scale, -12 * scale], dtype), 8 * numpy.finfo(dtype).eps
    with numpy.errstate(all="ignore"):
        check(grad(norm)(x), [5 / 13, -12 / 13], tol)
        check(grad(lambda x: norm(x, 3))(x), numpy.array([25, -144]) / 1853 ** (2 / 3), tol)
        rows = jit(grad(lambda x: norm(x, axis=1)))
        for _ in range(2):
            check(rows(np.stack([x, 0 * x])), [[5 / 13, -12 / 13], [0, 0]], tol)


def signal(name):
    return getattr(pytest.importorskip("minipy.scipy.signal"), name)


# Each gives the shapes of the data and the weights, and a result whose first row alone sees the data's first row.
PRODUCTS = {
    "vector": ((5, 3), (3,), lambda x, w: x @ w),
    "matrix": ((5, 3), (3, 4), lambda x, w: np.dot(x, w)),
    "tall": ((40, 3), (3, 2), lambda x, w: np.dot(x, w)),
    "left": ((5, 3), (4, 3), lambda x, w: (w @ x.T).T),
    "complex": ((5, 3), (3, 4), lambda x, w: (x @ (w * (1 + 2j))).imag),
    "batched": ((5, 2, 3), (5, 3, 4), lambda x, w: x @ w),
    "layers": ((5, 3), (3, 3), lambda x, w: np.sin(x @ w) @ w),
    "einsum": ((5, 2, 3), (3, 2, 4), lambda x, w: np.einsum("ijk,kjl->il", x, w)),
    "tensordot": ((5, 2, 3), (2, 3, 2), lambda x, w: np.tensordot(x, w)),
    "solve": ((5, 3), (3, 3), lambda x, w: np.linalg.solve(w + 5 * np.eye(3), x.T).T),
    "convolve": ((7,), (3,), lambda x, w: np.convolve(x, w, "valid")),
    "correlate": ((7,), (3,), lambda x, w: np.correlate(x, w, "valid")),
    "signal": ((6, 4), (2, 2), lambda x, w: signal("convolve2d")(x, w, "valid")),
    "ops": ((3, 2, 5), (2, 2, 3), lambda x, w: ops.convolution(x, w, padding=1)),
}


@pytest.mark.parametrize("missing", [numpy.nan, numpy.inf])
@pytest.mark.parametrize("name", PRODUCTS)
def test_rows_that_the_loss_leaves_out(name, missing, engine):
    data, weights, product = PRODUCTS[name]
    x, w = RANDOM.normal(size=data), RANDOM.normal(size=weights)
    holed = x.copy()
    holed[0] = missing
    first = grad(lambda w, x: np.sum(np.sin(product(x, w))[1:]))
    with numpy.errstate(all="ignore"):
        for f in (first, grad(lambda w, x: np.sum(first(w, x) ** 2))):
            check(f(w, holed), f(w, x))


@pytest.mark.parametrize("name", ["vector", "matrix", "tall", "layers"])
def test_compiled_code_meets_a_missing_row(name):
    data, weights, product = PRODUCTS[name]
    x, w = np.array(RANDOM.normal(size=data)), np.array(RANDOM.normal(size=weights))
    holed = x.copy()
    holed[0] = numpy.nan
    eager = grad(lambda w, x: np.sum(np.sin(product(x, w))[1:]))
    f = jit(eager)
    for given in (x, x, holed, holed, x):
        check(f(w, given), eager(w, x))
    assert f.counts.compiled >= 3


def test_rows_that_count_keep_their_infinities_and_nans():
    x = np.array([[numpy.nan] * 4, [numpy.inf, -numpy.inf, numpy.nan, 1], [1, 1, 1, 2]])
    with numpy.errstate(all="ignore"):
        g = grad(lambda w: (x @ w)[1:])(np.ones(4))
    numpy.testing.assert_array_equal(g.asnumpy(), [numpy.inf, -numpy.inf, numpy.nan, 3])


def repeated(pick):
    return lambda x, n: sum(pick(x).astype(float).sum() for _ in range(n))


SUMS = {
    "scatter": lambda x, n: x[np.arange(2 * n) % 2],
    "scatter in a view": lambda x, n: x[::-1][np.arange(2 * n) % 2],
    "broadcast": lambda x, n: np.zeros((n, 2), x.dtype) + x,
    "broadcast_to": lambda x, n: np.broadcast_to(x, (n, 2)),
    "repeat": lambda x, n: np.repeat(x, n),
    "cumsum": lambda x, n: np.cumsum(np.concatenate([x[None], np.zeros((n - 1, 2), x.dtype)]), axis=0),
}


@pytest.mark.parametrize(("dtype", "n", "tol"), [("f2", 3000, 2e-3), ("f4", 200_000, 1e-6)])
@pytest.mark.parametrize("name", SUMS)
def test_long_sums_in_narrow_dtypes(name, dtype, n, tol):
    eager = grad(lambda x: 0.1 * np.sum(SUMS[name](x, n), dtype=float))
    compiled = jit(eager)
    for f in (eager, compiled, compiled):
        g = f(np.ones(2, dtype))
        assert g.dtype == dtype
        check(g, [n / 10] * 2, tol)


def test_long_products_in_single_precision():
    rows = np.ones((500_000, 2), "f4")
    eager = grad(lambda w: np.mean(rows @ w))
    compiled = jit(eager)
    for f in (eager, compiled, compiled):
        check(f(np.ones(2, "f4")), [1, 1], 1e-4)
    bias = grad(lambda b: np.mean(ops.convolution(rows[:, :1, None], np.ones((2, 1, 1), "f4"), b)))
    check(bias(np.ones(2, "f4")), [0.5, 0.5], 1e-6)


@pytest.mark.parametrize(("dtype", "n", "tol"), [("f2", 3000, 2e-3), ("f4", 6000, 5e-6)])
@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[0] + x[1]])
def test_a_narrow_array_used_many_times(pick, dtype, n, tol):
    check(grad(lambda x: 0.1 * repeated(pick)(x * 1, n))(np.ones(2, dtype)), [n / 10] * 2, tol)


@pytest.mark.parametrize("use", [np.angle, lambda sign: sign.imag])
def test_the_phase_of_a_complex_determinant(use):
    def by_slogdet(t):
        return use(np.linalg.slogdet(np.array([[t + 2j, 1.0], [1.0, 1 + 1j * t]]))[0])

    def by_hand(t):
        det = 1j * (t * t + 2) - (t + 1)
        return use(det / abs(det))

    check(grad(by_slogdet)(1.0), grad(by_hand)(1.0))
    check(grad(grad(by_slogdet))(1.0), grad(grad(by_hand))(1.0))


@pytest.mark.parametrize("unit", [0, 1j])
@pytest.mark.parametrize(("rows", "columns", "rank"), [(3, 3, 1), (3, 5, 1), (6, 5, 2)])
def test_pseudo_inverse_of_constant_low_rank(rows, columns, rank, unit):
    random = numpy.random.default_rng(1)
    shapes = [(rows, rank), (rows, rank), (rank, columns), (rank, columns), (columns, rows), (rows, columns)]
    u, du, v, dv, weights, off = (random.normal(size=s) + unit * random.normal(size=s) for s in shapes)
    for f in (
        lambda t: np.sum(weights * np.linalg.pinv((u + t * du) @ (v + t * dv), 1e-10)).real,
        lambda t: np.sum(weights * np.linalg.pinv(u @ v + t * off, 1e-2)).real,
        lambda t: np.sum(np.linalg.lstsq((u + t * du) @ (v + t * dv), weights[0], rcond=1e-10)[0]).real,
    ):
        for _ in range(3):
            check(grad(f)(0.0), (f(1e-6) - f(-1e-6)) / 2e-6, 1e-6)
            f = grad(f)


@pytest.mark.parametrize("name", ["std", "nanstd"])
@pytest.mark.parametrize(("dtype", "scale"), [("f", 1e-26), ("f", 1e-21), ("f", 1e25), ("d", 1e-200)])
def test_the_deviation_of_tiny_or_huge_values(name, dtype, scale):
    row = numpy.array([1.0, 2.0, 6.0])
    x = numpy.array([row * scale, row, [4, 4, 4]], dtype)
    slope = (row - row.mean()) / 2 / row.std(ddof=1)
    with numpy.errstate(over="ignore"):
        value, pull = getattr(numpy, name)(x, 1, ddof=1), make_vjp(lambda x: getattr(np, name)(x, 1, ddof=1))(x)
    numpy.testing.assert_allclose(pull[1], value, rtol=1e-6)
    numpy.testing.assert_allclose(pull[0](numpy.ones(3, dtype)), [slope, slope, 0 * slope], rtol=1e-5)
