"""Functions that call user code: how often they call it, and with what."""

import numpy
import pytest

import minipy
import minipy.numpy as np

X = numpy.array([[0.5, -1.0, 2.0], [1.5, -0.25, 3.0]])

CALLS = {
    "apply_along_axis": lambda xp, f, x: xp.apply_along_axis(f, 0, x),
    "apply_over_axes": lambda xp, f, x: xp.apply_over_axes(f, x, [0, 1]),
    "piecewise": lambda xp, f, x: xp.piecewise(x, [x < 0, x > 9], [f, f, f]),
    "pad": lambda xp, f, x: xp.pad(x, 1, f),
    "fromfunction": lambda xp, f, x: xp.fromfunction(f, x.shape),
    "vectorize": lambda xp, f, x: xp.vectorize(f)(x.T),
    "vectorize with a cache": lambda xp, f, x: xp.vectorize(f, cache=True)(x),
    "vectorize with otypes": lambda xp, f, x: xp.vectorize(f, otypes="d")(x),
    "vectorize with a signature": lambda xp, f, x: xp.vectorize(f, signature="(n)->(n)")(x),
    "frompyfunc": lambda xp, f, x: xp.frompyfunc(f, 1, 1)(x).astype(float),
}


def first_arguments(xp, call, x):
    seen = []

    def callback(first, *rest):
        assert xp is numpy or not isinstance(first, numpy.ndarray)
        seen.append(first if type(first) is float else first.tolist())
        return first

    return seen, call(xp, callback, x)


@pytest.mark.parametrize("name", CALLS)
def test_callbacks_see_what_they_see_in_numpy(engine, name):
    expected, _ = first_arguments(numpy, CALLS[name], X)
    assert first_arguments(np, CALLS[name], X)[0] == expected

    def loss(x):
        seen, result = first_arguments(np, CALLS[name], x)
        assert seen == expected
        return result.sum() + x.sum()

    minipy.grad(loss)(X)


@pytest.mark.parametrize("name", CALLS)
def test_a_failing_callback_runs_once(name):
    calls = []

    def callback(*args):
        calls.append(args)
        raise KeyError("from the callback")

    with pytest.raises(KeyError, match="from the callback"):
        minipy.grad(lambda x: CALLS[name](np, callback, x).sum())(X)
    assert len(calls) == 1


def test_vectorize_passes_python_numbers_when_nothing_is_tracked():
    assert np.vectorize(lambda n: len(str(2**n)), otypes=[int])(np.array([100])).tolist() == [31]


def test_vectorize_keeps_the_name_and_the_text_of_its_function():
    @np.vectorize
    def double(x):
        """Twice as much."""
        return 2 * x

    assert (double.__name__, double.__doc__) == ("double", "Twice as much.")
    assert isinstance(double, numpy.vectorize)


def test_vectorize_keeps_a_mask():
    result = np.vectorize(lambda x: 2 * x)(numpy.ma.array([1.0, 2.0], mask=[False, True]))
    assert result.tolist() == [2.0, None]


def test_fromiter_stops_reading_at_its_count():
    numbers = iter(range(5))
    assert np.fromiter(numbers, float, 2).tolist() == [0, 1]
    assert next(numbers) == 2


def test_fromiter_goes_on_where_a_flat_iterator_stands():
    flat = np.array(X).flat
    next(flat)
    assert np.fromiter(flat, float).tolist() == X.ravel()[1:].tolist()


def test_fromiter_takes_each_item_as_it_was_when_yielded():
    def powers(x):
        state = x.copy()
        for _ in range(3):
            yield state
            state *= x

    gradient = minipy.grad(lambda x: np.fromiter(powers(x), (float, 3)).sum())(X[0])
    numpy.testing.assert_allclose(gradient, 1 + 2 * X[0] + 3 * X[0] ** 2)
