"""The functions that write: what they refuse, and what they cost."""

import tracemalloc

import numpy
import pytest

import minipy
import minipy.numpy as np

WRITES = {
    "put": lambda a, v: np.put(a, [1], v),
    "put, transposed": lambda a, v: np.put(a.T, [1], v),
    "put_along_axis": lambda a, v: np.put_along_axis(a, numpy.array([[1]]), v, 1),
    "fill_diagonal": lambda a, v: np.fill_diagonal(a, v),
    "fill_diagonal, transposed": lambda a, v: np.fill_diagonal(a.T, v),
    "copyto": lambda a, v: np.copyto(a[0], v),
    "putmask": lambda a, v: np.putmask(a[0], numpy.ones(len(a), bool), v),
    "place": lambda a, v: np.place(a[0], numpy.ones(len(a), bool), v),
}
FLAT_WRITES = {
    "flat": lambda a, v: a.flat.__setitem__(1, v),
    "flat, transposed": lambda a, v: a.T.flat.__setitem__(slice(3), v),
    "flat, by a list": lambda a, v: a.T.flat.__setitem__([1, 2], v),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_tracked_value_is_refused_by_a_plain_array(name):
    plain = numpy.zeros((2, 2))
    with pytest.raises(minipy.NoGradientFuncError, match="plain NumPy array"):
        minipy.grad(lambda v: WRITES[name](plain, v))(1.0)
    assert not plain.any()


@pytest.mark.parametrize("name", WRITES)
def test_an_untracked_value_lands_in_a_plain_array(engine, name):
    plain = numpy.zeros((2, 2))
    WRITES[name](plain, np.ones(1)[0])
    assert plain.any()


@pytest.mark.parametrize("name", WRITES | FLAT_WRITES)
def test_an_array_of_objects_does_not_swallow_a_gradient(name):
    def loss(v):
        boxes = np.zeros((2, 2), object)
        (WRITES | FLAT_WRITES)[name](boxes, v * np.ones(1))
        return boxes.astype(float).sum()

    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(loss)(1.0)


@pytest.mark.parametrize("name", WRITES | FLAT_WRITES)
def test_a_write_allocates_for_its_own_size(name):
    def loss(a):
        tracemalloc.start()
        try:
            (WRITES | FLAT_WRITES)[name](a, a[0, 0])
            assert tracemalloc.get_traced_memory()[1] < a.nbytes / 20
        finally:
            tracemalloc.stop()
        return a.sum()

    assert minipy.grad(loss)(numpy.ones((500, 500))).sum() == 500 * 500


def test_buffered_iteration_writes_back_and_refuses_tracked_operands(engine):
    def double(x):
        with np.nditer(x, ["buffered"], ["readwrite"], ["complex128"], casting="unsafe") as walk:
            for element in walk:
                element[...] = 2 * element
        return x

    with pytest.warns(numpy.exceptions.ComplexWarning):
        assert double(np.ones(2) + 1).tolist() == [4, 4]
    with pytest.raises(minipy.NoGradientFuncError, match="nditer"):
        minipy.grad(double)(numpy.ones(2))
