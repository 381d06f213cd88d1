"""Inputs on which MXNet's or CuPy's own operator silently differs from NumPy's."""

import itertools

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy.engines.cupy.engine import decline_differences, has_ufunc
from minipy.errors import Unsupported

INF, NAN = numpy.inf, numpy.nan
SPECIAL = [0.0, -0.0, 0.1, -0.1, 0.5, 1.0, -1.0, 1.5, -2.5, 3.0, 1e30, -1e-30, INF, -INF, NAN]

UNARY = """negative absolute fabs sign sqrt cbrt square reciprocal exp expm1 log log2 log10 log1p sin tan arcsin arccos
    arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint degrees isnan isinf isfinite logical_not"""
BINARY = """add subtract multiply divide power maximum minimum fmax arctan2 hypot copysign floor_divide remainder divmod
    fmod less less_equal equal not_equal"""


def agree(function, *inputs):
    with numpy.errstate(all="ignore"):
        got, expected = function(np, *map(np.array, inputs)), function(numpy, *inputs)
    for a, b in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, expected)), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        numpy.testing.assert_allclose(a.asnumpy(), b, rtol=1e-5 if b.dtype == "f" else 1e-12, atol=1e-37)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_special_values(engine, dtype):
    x = numpy.array(SPECIAL, dtype)
    for name in UNARY.split():
        agree(lambda np, x, name=name: getattr(np, name)(x), x)
    for name in BINARY.split():
        agree(lambda np, x, name=name: getattr(np, name)(x[:, None], x), x)
    for exponent in (0, 0.5, 2, -1, 1.5):
        agree(lambda np, x, exponent=exponent: x**exponent, x)


@pytest.mark.parametrize("name", "sum prod mean max min argmax argmin any all cumsum".split())
def test_reductions_over_special_values(engine, name):
    x = numpy.array(list(itertools.product([0.0, 2.0, INF, -INF, NAN], repeat=3)))
    agree(lambda np, x: (getattr(np, name)(x, axis=1), getattr(np, name)(x.T, axis=0), getattr(np, name)(x)), x)


def test_floored_division_is_exact(engine):
    x, y = numpy.random.default_rng(0).integers(-40, 40, (2, 500)) / 10
    agree(lambda np, x, y: (*divmod(x, y), x // 0.1, 1 % y, x.astype("f") // y, x.astype(int) % 0.3), x, y)


def test_a_wider_accumulator_is_used(engine):
    x = numpy.full(10_000, 0.1, "f")
    agree(lambda np, x: (x.sum(dtype="d"), x.mean(dtype="d"), x.cumsum(dtype="d"), (x + 0.9001).prod(dtype="d")), x)


def test_scalars_promote_as_in_numpy(engine):
    def mixed(np, x, n):
        return x * 0.1, x == 0.1, numpy.float64(0.1) == x, n * 2.5, n < 2.5, n / n, n + x, np.where(n > 2, x, 0.1)

    agree(mixed, numpy.float32([0.1, 3]), numpy.int32([2, 7]))
    agree(lambda np, x: (x[0] ** 2, x[0] * 2.0, x[1] * x), numpy.float32([0.5, 3]))
    agree(lambda np, n: (n + 1, n == 2**53, n // -7, np.abs(-n), n.sum()), numpy.array([2**53 + 1, 3]))


def test_many_dimensions(engine):
    agree(lambda np, x: np.exp(x) + x.T, numpy.ones((1,) * 31 + (2,)))


def test_negative_zero_is_stored(engine):
    x = np.ones(3) * 2
    x[:2] = -0.0
    assert np.signbit(x).tolist() == [True, True, False] and np.signbit(np.full(2, -0.0)).all()


def test_indices_are_checked_and_the_last_repeat_wins(engine):
    x, computed = np.ones(3) * 2, np.array([1, 2]) + 1
    for index in (computed, -computed - 1, [0, 3]):
        with pytest.raises(IndexError):
            x[index]
        with pytest.raises(IndexError):
            x[index] = 0
    x[np.array([0, -3, 2, 0] * 50)] = np.arange(200.0)
    assert_same(x, numpy.array([199.0, 2, 198]))


def test_a_negative_integer_power_raises(engine):
    base, exponents = np.array([2, 3]), np.array([0, 1]) - 1
    for exponent in (-1, exponents, exponents.min()):
        with pytest.raises(ValueError, match="negative"):
            base**exponent


def test_fractions_added_to_integers_are_cast_after_the_sum(engine):
    def add(np, n):
        n = n * 1
        np.add.at(n, [0, 0, 1], np.array([0.5, 0.5, -0.5]))
        return n

    agree(add, numpy.array([-3, 3]))


def test_calls_that_cupy_would_get_wrong_are_declined():
    integers, reals = numpy.ones(2, int), numpy.ones(2)
    for name, *operands in [("fmod", reals, 3), ("left_shift", integers, 63), ("maximum", reals, 0), ("max", reals)]:
        decline_differences(name, operands)
    for name, *operands in [
        ("fmod", integers, 3),
        ("left_shift", integers, 64),
        ("right_shift", integers, integers),
        ("maximum", reals, 1j),
        ("reciprocal", integers),
    ]:
        with pytest.raises(Unsupported):
            decline_differences(name, operands)


@pytest.mark.parametrize("name", ["det", "qr"])
def test_linear_algebra_gradients_stay_on_the_device(device_engine, name):
    def total(a):
        result = getattr(np.linalg, name)(a)
        return result if name == "det" else result[0].sum() + result[1].sum()

    a = numpy.random.default_rng(0).normal(size=(4, 4)) + 3 * numpy.eye(4)
    gradient = minipy.grad(total)(np.array(a))
    assert not np.policy.op_stat()["fallbacks"]
    assert_same(gradient, minipy.wrap_policy("only_numpy")(minipy.grad(total))(a).asnumpy())


def test_a_function_that_cupy_lacks_moves_no_data(gpu):
    special = pytest.importorskip("scipy.special")
    x = numpy.linspace(0, 1, 5)
    given = np.array(x)
    np.record_op_stat()
    assert_same(special.jv(1.5, given), special.jv(1.5, x))
    assert not np.policy.op_stat()["bytes_moved"]
    assert list(np.policy.stats.fallbacks) == [("jv", "CuPy has no such function")]


def test_cupys_ufuncs_are_found_by_name():
    pytest.importorskip("cupy")
    assert all(map(has_ufunc, ["add", "matmul", "erf", "gammaln"])) and not any(map(has_ufunc, ["jv", "spacing"]))
