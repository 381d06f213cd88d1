"""Scalar results, and what every result has in common."""

import json
import math
import numbers

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.array import Array, Number, Value, wrap
from minipy.array_variants import ArrayType

pytestmark = pytest.mark.quick

RESULTS = {
    "float64": lambda np: np.array([1.0, 2.0]).sum(),
    "float32": lambda np: np.array([3.0, 2.0], "f").max(),
    "element": lambda np: (np.array([1.5, 2.0]) * 2)[0],
    "integer": lambda np: np.array([1.0, 2.0]).argmax(),
    "boolean": lambda np: np.array([1.0, 0.0]).any(),
    "complex": lambda np: np.array([1j, 2.0]).sum(),
    "of numbers": lambda np: np.sqrt(9),
}


@pytest.fixture(params=RESULTS)
def pair(request, engine):
    return RESULTS[request.param](np), RESULTS[request.param](numpy)


def test_a_scalar_looks_like_numpys(pair):
    got, expected = pair
    assert isinstance(got, Number) and not isinstance(got, np.ndarray)
    assert (got.shape, got.ndim, got.dtype, got.item()) == ((), 0, expected.dtype, expected.item())
    assert (repr(got), str(got), f"{got:.2f}") == (repr(expected), str(expected), f"{expected:.2f}")
    assert type(got.asnumpy()) is type(expected) and got.asnumpy() == got.val == expected
    assert got.wait_to_read() is None


def test_a_scalar_is_hashable_and_immutable(pair):
    got, expected = pair
    assert {expected.item(): "found"}[got] == "found"
    alias = got
    alias += 1
    assert alias == expected + 1 and got == expected and isinstance(alias, Number)
    with pytest.raises(TypeError):
        got[...] = 0
    with pytest.raises(TypeError):
        iter(got)


def test_an_element_does_not_follow_later_writes(engine):
    def swap(x):
        x[0], x[1] = x[1], x[0]
        return x * np.array([1.0, 10.0])

    x = np.array([1.0, 2.0]) * 1
    assert minipy.grad(swap)(x).tolist() == [10, 1]
    assert swap(x).tolist() == [2, 10]


def test_augmented_assignment_rebinds_a_tracked_scalar(engine):
    def f(x):
        total = first = x.sum()
        total *= total
        return total + first

    assert minipy.grad(f)(np.array([1.0, 2.0])).tolist() == [7, 7]


@pytest.mark.parametrize("engine", ["numpy", "mxnet"], indirect=True)
def test_a_float64_on_the_cpu_is_a_float(engine):
    def f(x):
        assert isinstance(x.sum(), float) and not issubclass(type(x.sum()), float)  # or `math` would bypass it
        return x.sum()

    value, gradient = minipy.value_and_grad(lambda x: f(x * np.ones(2)))(1.5)
    assert all(isinstance(x, float) for x in (value, gradient, value + 1, -value, np.ones(2).mean()))
    assert json.dumps([value, gradient]) == "[3.0, 2.0]"
    assert isinstance(np.ones(2).argmax(), numbers.Integral)


def test_scalars_work_where_python_wants_a_number(engine):
    x = np.array([0.5, 2.0]) * 1
    assert "ab"[x.argmax()] == "b" and list(range(x.argmax())) == [0] and [7] * x.argmax() == [7]
    assert (math.sqrt(x[1] * 2), round(x.sum()), math.floor(x.sum()), sorted(x[::-1])) == (2, 2, 2, [0.5, 2])


def test_asnumpy_copies_and_asarray_is_a_read_only_view(engine):
    x = np.ones(3) * 2
    copy, view = x.asnumpy(), numpy.asarray(x)
    copy[0] = 7
    assert type(copy) is type(view) is numpy.ndarray and x[0] == 2
    assert numpy.shares_memory(view, numpy.asarray(x)) and not view.flags.writeable
    assert x.wait_to_read() is None


def test_an_array_is_an_ndarray_but_no_subclass_of_numpys():
    x = np.ones(2)
    assert isinstance(x, np.ndarray) and isinstance(numpy.ones(2), np.ndarray) and not isinstance(x, numpy.ndarray)
    with pytest.raises(TypeError):
        hash(x)


def test_wrap_shares_numpys_memory_and_passes_other_things():
    raw = numpy.ones(2)
    wrapped = wrap(raw)
    wrapped[0] = 5
    assert type(wrapped) is Array and raw[0] == 5 and wrap(wrapped) is wrapped
    assert isinstance(wrap(2.0), Number) and isinstance(wrap(2), Value)
    assert wrap(None) is None and wrap("text") == "text"


def test_arrays_cross_to_mxnet_and_back(mxnet):
    native = (np.ones(2) * 3).get_data(ArrayType.MXNET)
    assert type(native) is mxnet.nd.NDArray
    assert (wrap(native) + np.array(native) + np.ones(2) * native).tolist() == [9, 9]


@pytest.mark.parametrize("order", [1, -1])
def test_a_scalar_cotangent_keeps_its_precision_against_a_narrower_vector(engine, order):
    narrow = numpy.array([0.3, 0.9], "float32")
    gradient = minipy.grad(lambda x: 0.123456789 * np.dot(*(x, narrow)[::order]))(np.ones(2))
    numpy.testing.assert_allclose(gradient, 0.123456789 * narrow.astype(float), rtol=1e-14)
