"""Each operation that kernels do gives NumPy's result on special values, in every dtype that it takes."""

import itertools

import numpy
import pytest
from engine_scope import using

import minipy
import minipy.numpy as np
from minipy.compiler.graph.formulas import FORMULAS, LIBM_BINARY, LIBM_UNARY

pytestmark = pytest.mark.compilers

UFUNCS = [name for name in FORMULAS if isinstance(getattr(numpy, name, None), numpy.ufunc)]
ROUNDED = {*LIBM_UNARY, *LIBM_BINARY, "logaddexp", "degrees", "rad2deg", "radians", "deg2rad"} - {"fmod"}
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}  # NumPy's choice between 0.0 and -0.0 depends on the processor
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.fixture(params=["numpy", "gpu"], autouse=True)
def target(request):
    with using(request.param), numpy.errstate(all="ignore"):
        yield request.param


def special(dtype):
    dtype = numpy.dtype(dtype)
    if dtype.kind == "b":
        return numpy.array([False, True])
    if dtype.kind in "iu":
        low, high = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
        return numpy.array([0, 1, 2, 7, high - 1, high, high // 2 + 1] + [-1, -2, -7, low, low + 1] * (low < 0), dtype)
    limits = numpy.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 88.5, 1e7, 1e19, limits.tiny, limits.eps, limits.max, numpy.inf]
    return numpy.array([*sizes, *(-float(x) for x in sizes), numpy.nan], dtype)


def pairs(first, second):
    return [x.ravel() for x in numpy.meshgrid(special(first), special(second))]


def compiled(function, *inputs):
    """Return the result of a compiled call, traced on other values, and the report."""
    jitted = minipy.jit(function)
    jitted(*map(numpy.ones_like, inputs))
    result = jitted(*inputs)
    assert "1 compiled calls, 1 traces" in jitted.explain(), jitted.explain()
    return result, jitted.explain()


def mismatch(name, got, expected, *inputs):
    """Describe the first element that differs by more than the function may round."""
    got = numpy.asarray(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
    same = got == expected
    if got.dtype.kind == "f":
        if name.split()[0] in ROUNDED:
            limits = numpy.finfo(got.dtype)
            same |= numpy.isclose(got, expected, rtol=16 * limits.eps, atol=limits.tiny)
        if name.split()[0] not in EITHER_ZERO:
            same &= numpy.signbit(got) == numpy.signbit(expected)
        same |= numpy.isnan(got) & numpy.isnan(expected)
    wrong = numpy.flatnonzero(~same)[:1]
    return [f"{name} of {[x.flat[k] for x in inputs]}: {got.flat[k]}, not {expected.flat[k]}" for k in wrong]


def accepted(names, x, y):
    """Return NumPy's result for each ufunc that takes these operands."""
    results = {}
    for name in names:
        ufunc = getattr(numpy, name)
        try:
            results[name] = ufunc(*(x, y)[: ufunc.nin])
        except (TypeError, ValueError, OverflowError):
            continue
    return results


@pytest.mark.parametrize("dtype", DTYPES)
def test_ufuncs(dtype):
    x, y = pairs(dtype, dtype)
    expected = accepted(UFUNCS, x, y)
    names = list(expected)
    got, report = compiled(lambda x, y: [getattr(np, n)(*(x, y)[: getattr(np, n).nin]) for n in names], x, y)
    assert not [line for n, a in zip(names, got, strict=True) for line in mismatch(n, a, expected[n], x, y)]
    assert x.dtype.kind != "f" or ", 0 calls of Python" in report


@pytest.mark.parametrize("dtype", DTYPES[1:9])
def test_shifts_by_every_count_and_integer_division_are_compiled(dtype):
    counts = numpy.concatenate([numpy.arange(-70, 70).astype(dtype), special(dtype)])
    x, y = (a.ravel() for a in numpy.meshgrid(special(dtype), counts))
    f = lambda x, y: [x << y, x >> y, x // y, x % y, x << 3, x >> 3, x << 64, x >> 64]
    got, report = compiled(f, x, y)
    for a, expected in zip(got, f(x, y), strict=True):
        assert not mismatch("integers", a, expected, x, y)
    assert ", 0 calls of Python" in report


def test_mixed_dtypes():
    names = ["add", "multiply", "divide", "floor_divide", "maximum", "less", "equal", "logical_and"]
    kinds = [("?", "i1"), ("i1", "u1"), ("u4", "i4"), ("i8", "u8"), ("i2", "f4"), ("i8", "f4"), ("u8", "f8"), "fd"]
    inputs = [x for kind in kinds for x in pairs(*kind)]
    calls = list(itertools.product(names, range(0, len(inputs), 2)))
    got, _ = compiled(lambda *xs: [getattr(np, n)(*xs[k : k + 2]) for n, k in calls], *inputs)
    for (name, k), a in zip(calls, got, strict=True):
        assert not mismatch(name, a, getattr(numpy, name)(*inputs[k : k + 2]), *inputs[k : k + 2])


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "f8"])
def test_constant_operands(dtype):
    x = special(dtype)
    calls = [("power", c) for c in (0, 1, 2, 3, 0.5, -1.0, -2.0, 16, 2.5, -0.5, -1.5, 7.5, 0.3)]
    calls += itertools.product(["multiply", "floor_divide", "remainder", "less", "equal"], [0, 1, -1, 300, 0.1, -0.0])
    calls = [(name, c) for name, c in calls if accepted([name], x, c)]
    got, _ = compiled(lambda x: [x**c if name == "power" else getattr(np, name)(x, c) for name, c in calls], x)
    for (name, c), a in zip(calls, got, strict=True):
        assert not mismatch(f"{name} by {c}", a, x**c if name == "power" else getattr(numpy, name)(x, c), x)


def test_only_a_scalar_half_is_a_square_root():
    x = numpy.array([-numpy.inf, -0.0, 4.0])
    got, _ = compiled(lambda x: [x ** np.full(3, 0.5), x[0] ** 0.5], x)
    assert not mismatch("power", got[0], x ** numpy.full(3, 0.5), x)
    assert got[1] == x[0] ** 0.5


def test_casts():
    inputs = [special(dtype) for dtype in DTYPES]
    # What a float out of range becomes is up to the processor.
    inputs += [numpy.array([0.0, -0.0, 0.9, 1.5, 127.9], dtype) for dtype in "fd"]
    calls = [
        (k, to) for k, x in enumerate(inputs) for to in DTYPES if x.dtype.kind != "f" or x.size == 5 or to[0] in "f?"
    ]
    got, _ = compiled(lambda *xs: [xs[k].astype(to) for k, to in calls], *inputs)
    for (k, to), a in zip(calls, got, strict=True):
        assert not mismatch(f"cast to {to}", a, inputs[k].astype(to), inputs[k])


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f4", "f8"])
def test_reductions(dtype):
    x = numpy.stack(pairs(dtype, dtype), axis=1)
    wide = numpy.repeat(x, 20, axis=1)  # long enough for vector code
    calls = [(how, 0, 1) for how in ("sum", "prod")] + [("sum", 1, 0)]
    calls += [(how, k, axis) for how in ("max", "min", "any", "all") for k, axis in ((2, 1), (3, 0))]
    inputs = x, x.T.copy(), wide, wide.T.copy()
    got, report = compiled(lambda *xs: [getattr(xs[k], how)(axis) for how, k, axis in calls], *inputs)
    for (how, k, axis), a in zip(calls, got, strict=True):
        expected = getattr(inputs[k], how)(axis)
        assert a.dtype == expected.dtype
        numpy.testing.assert_array_equal(a, expected, err_msg=how)
    assert ", 0 calls of Python" in report


def test_long_float32_sums_do_not_drift():
    x, b = numpy.full((1_000_000, 3), 0.3, "f4"), numpy.zeros(3, "f4")
    got, _ = compiled(lambda x, b: [x.sum(), ((x - b) ** 2).sum()], x, b)
    numpy.testing.assert_allclose(got, [x.sum(dtype=float), (x**2).sum(dtype=float)], rtol=2e-6)


def test_integer_scalars_of_any_size():
    """NumPy 1 promotes by a scalar's value, which a program cannot know."""
    x = numpy.array([1, 44, 200], "u1")
    f = lambda x, y: [x < y.sum(), x + y.sum()]
    jitted = minipy.jit(f)
    for y in map(numpy.array, ([1, 2], [1, 3], [100, 200], [-5, 1])):
        for a, expected in zip(jitted(x, y), f(x, y), strict=True):
            assert not mismatch("promotion", a, expected, x)


def test_fields_of_packed_records():
    def update(value, flag):
        flag[1:] = value[:-1] > 2
        value[::2] += value[0]
        return value * 2, value[np.array([3, 1])], value.sum()

    jitted = minipy.jit(update)
    for start in range(3):
        records = numpy.zeros(5, [("value", "f8"), ("count", "i4"), ("flag", "?")])
        records["value"], records["count"] = numpy.arange(start, start + 5), 77
        twin = records.copy()
        for a, b in zip(jitted(records["value"], records["flag"]), update(twin["value"], twin["flag"]), strict=True):
            numpy.testing.assert_array_equal(a, b)
        assert records.tolist() == twin.tolist()
    assert "2 compiled calls" in jitted.explain()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_logistic_function(dtype):
    expit = pytest.importorskip("scipy.special").expit
    got, report = compiled(lambda x: expit(x), special(dtype))
    assert not mismatch("exp", got, expit(special(dtype)), special(dtype)) and ", 0 calls of Python" in report


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["exp", "exp2"])
def test_exponentials_from_underflow_to_overflow(name, dtype):
    limits = numpy.finfo(dtype)
    x = numpy.linspace(-1.2 * limits.maxexp, 1.2 * limits.maxexp, 100_001).astype(dtype)
    got = numpy.asarray(compiled(lambda x: getattr(np, name)(x), x)[0])
    expected = getattr(numpy, name)(x.astype(numpy.longdouble)).astype(dtype)
    assert ((expected > 0) & (expected < limits.tiny)).any()
    numpy.testing.assert_allclose(got, expected, rtol=3 * limits.eps, atol=2 * limits.smallest_subnormal)
