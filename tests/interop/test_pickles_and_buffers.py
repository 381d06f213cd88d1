"""Derivatives pickle, and other libraries can read an array's memory."""

import inspect
import pickle

import numpy
import pytest

import minipy
import minipy.core
import minipy.numpy as np


def cube(x, scale=1.0):
    return scale * x**3


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        (minipy.grad(cube), 12),
        (minipy.grad(minipy.grad(cube), argnum=1), 12),
        (minipy.value_and_grad(cube, 1), (8, 8)),
        (minipy.jacobian(cube), 12),
        (minipy.hessian(cube), 12),
        (minipy.deriv(cube), 12),
        (minipy.core.grad(cube), 12),
        (minipy.jit(minipy.elementwise_grad(cube)), 12),
    ],
)
def test_a_derivative_pickles(derivative, expected):
    assert pickle.loads(pickle.dumps(derivative))(2.0, 1.0) == expected


def test_a_derivative_is_like_a_function():
    class Model:
        slope = minipy.grad(lambda self, x: x * x, 1)

    derivative = minipy.grad(cube)
    assert Model().slope(3.0) == 6
    assert derivative.__name__ == "grad(cube)" and inspect.signature(derivative) == inspect.signature(cube)


def test_pillow_reads_an_array(engine):
    image = pytest.importorskip("PIL.Image")
    pixels = (np.arange(24.0).reshape(2, 4, 3) * 10).astype(np.uint8)
    for view in (pixels, pixels[::-1, :, 0]):
        assert numpy.array_equal(numpy.array(image.fromarray(view)), view)


def test_the_array_interface_is_read_only_and_refuses_tracked_arrays():
    x = np.ones(3)
    assert x.__array_interface__["data"] == (numpy.asarray(x).ctypes.data, True)
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(lambda x: x.__array_interface__)(x)


def test_base_is_the_same_array_each_time():
    x = np.ones(4)
    view = x[1:]
    assert view.base is x and view[1:].base is x
    del x
    kept = view.base
    assert view.base is kept and kept.shape == (4,)
