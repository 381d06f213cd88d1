"""`jit` against NumPy over layouts, dtypes and reductions. A compiler's optimiser goes wrong on such details."""

import itertools
import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np

pytestmark = pytest.mark.compilers

LAYOUTS = {
    "plain": lambda x: x,
    "reversed_rows": lambda x: x[..., ::-1],
    "reversed_columns": lambda x: x[::-1],
    "reversed": lambda x: x[::-1, ..., ::-1],
    "fortran": lambda x: x.T,
    "strided": lambda x: x[::2],
    "strided_backwards": lambda x: x[..., ::-2],
    "inset": lambda x: x[1:-1, ..., 1:],
}
WORK = [
    lambda np, x: np.sum(x),
    lambda np, x: np.sum(x * x, axis=0),
    lambda np, x: np.sum(x + 1, axis=-1),
    lambda np, x: np.max(x),
    lambda np, x: np.min(x, axis=0),
    lambda np, x: np.prod(np.where(x > 8, x, 1)[..., :6], axis=-1),
    lambda np, x: np.any(x > 8, axis=-1),
    lambda np, x: np.sum(x > 4),
    lambda np, x: x - np.max(x, axis=-1, keepdims=True),
]
SHAPES = [(100, 2), (67, 3), (64, 4), (33, 17), (9, 8, 2), (6, 2, 3), (40_000, 2)]
DTYPES = ["float64", "float32", "int64", "int32", "int16", "uint8"]


@pytest.fixture(autouse=True)
def no_fallback():
    """The check of a new program would hide a fault by falling back."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("columns", [2, 3, 4])
def test_sum_over_short_reversed_rows(columns, dtype):
    total = minipy.jit(lambda x: np.sum(x[:, ::-1]))
    x = np.arange(100.0 * columns, dtype=dtype).reshape(100, columns)
    assert [total(x), total(x)] == [x.size * (x.size - 1) / 2] * 2
    assert total.counts == (1, 1, 0)


@pytest.mark.parametrize(("layout", "dtype"), list(itertools.product(LAYOUTS, DTYPES)))
def test_layouts_and_reductions(layout, dtype):
    rng = numpy.random.default_rng([list(LAYOUTS).index(layout), DTYPES.index(dtype)])
    # Each piece of work has an array to itself, so that it gets a kernel to itself.
    shapes = [SHAPES[k] for k in rng.integers(len(SHAPES), size=len(WORK))]

    def run(np, arrays):
        return [work(np, LAYOUTS[layout](x)) for work, x in zip(WORK, arrays, strict=True)]

    jitted = minipy.jit(lambda arrays: run(np, arrays))
    for _ in range(2):
        arrays = [rng.integers(0, 10, shape).astype(dtype) for shape in shapes]  # whole numbers add exactly
        for found, expected in zip(jitted(arrays), run(numpy, arrays), strict=True):
            assert found.dtype == expected.dtype
            numpy.testing.assert_allclose(found, expected, rtol=1e-6 * (dtype == "float32") + 1e-15)
    assert jitted.counts == (1, 1, 0), jitted.explain()
