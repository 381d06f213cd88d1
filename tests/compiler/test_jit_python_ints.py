"""A traced Python int gives what Python's own gives, with one program for many values."""

import math
import operator

import numpy
import pytest

import minipy
import minipy.numpy as np

NAMES = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift pow lt eq".split()
PAIRS = [(7, 2), (9, 3), (-7, 2), (7, -2), (5, 0), (2**52, 40), (-(2**62), 3), (0, 70), (2**70, 2)]


def outcome(f, *args):
    try:
        return repr(f(*args))
    except (ArithmeticError, ValueError, IndexError) as error:
        return type(error)


@pytest.mark.parametrize("operation", [*(getattr(operator, name) for name in NAMES), divmod])
def test_arithmetic_is_pythons(operation):
    def f(a, b):
        return operation(round(a), math.floor(b))

    fast = minipy.jit(f)
    for k, (a, b) in enumerate(PAIRS):
        assert outcome(fast, float(a), float(b)) == outcome(f, float(a), float(b))
        assert k != 1 or fast.counts == (1, 1, 0), fast.explain()


def test_it_indexes_and_promotes_weakly_without_a_guard_on_its_value():
    def f(x, position):
        k = round(position)
        assert isinstance(k, int) and not hasattr(k, "shape")
        y = x * k + 0.9**k
        y[k - 1] = x[k]
        return y, -k, ~k, abs(k)

    fast, x = minipy.jit(f), np.arange(12, dtype="float32")
    for k in range(12):
        got, expected = fast(x, float(k)), f(x, float(k))
        assert got[0].dtype == "float32" and repr(got[1:]) == repr(expected[1:])
        numpy.testing.assert_allclose(got[0], expected[0], rtol=1e-6)
    assert fast.counts == (11, 1, 0), fast.explain()
    assert outcome(fast, x, 12.0) is IndexError
