"""From Python 3.12, an array lends its memory read-only, unless that would lose a gradient."""

import hashlib
import io
import sys

import numpy
import pytest

import minipy
import minipy.numpy as np

pytestmark = [pytest.mark.quick, pytest.mark.skipif(sys.version_info < (3, 12), reason="no class can lend a buffer")]


@pytest.mark.parametrize("dtype", ["?", "i1", "l", "q", "e", "f", ">d", "D", "S3", "U2"])
def test_a_buffer_is_numpys(dtype, engine):
    plain = numpy.arange(6).reshape(2, 3).astype(dtype)
    x = np.array(plain)
    for ours, theirs in ((x, plain), (x.T[::2], plain.T[::2]), (x[0, 0, ...], plain[0, 0, ...])):
        view, expected = memoryview(ours), memoryview(theirs)
        assert (view.format, view.shape, view.tobytes()) == (expected.format, expected.shape, expected.tobytes())
        assert view.readonly and numpy.asarray(ours).dtype == plain.dtype
    assert hashlib.sha256(x).digest() == hashlib.sha256(plain).digest()


def test_a_buffer_follows_writes_and_takes_none():
    x = np.zeros(2)
    view = memoryview(x)
    x[1] = 5
    assert view.tolist() == [0, 5]
    with pytest.raises(TypeError):
        io.BytesIO(bytes(16)).readinto(x)


def test_other_dtypes_still_convert():
    for plain in (numpy.zeros(2, "M8[s]"), numpy.zeros(2, "i1,d"), numpy.array([None, "a"])):
        assert numpy.asarray(np.array(plain)).dtype == plain.dtype


@pytest.mark.parametrize("read", [memoryview, numpy.asarray, io.BytesIO().write])
def test_the_buffer_of_a_tracked_array_raises(read):
    with pytest.raises(minipy.NoGradientFuncError, match="drop"):
        minipy.grad(lambda x: (read(x), x.sum())[1])(np.ones(2))


@pytest.mark.filterwarnings("ignore:A tracked value was written")
@pytest.mark.parametrize("convert", [numpy.asarray, numpy.frombuffer, lambda x: numpy.ndarray(2, float, x)])
def test_an_array_over_the_buffer_leads_back_to_the_gradient(convert):
    def loss(x):
        buffer = np.zeros(2)
        alias = convert(buffer)
        buffer[...] = x
        return np.sum(np.square(alias))

    assert minipy.grad(loss)(np.array([1.0, 2.0])).tolist() == [2, 4]


def test_jit_sees_a_read_of_the_buffer():
    f = minipy.jit(lambda x: x * memoryview(x)[0])
    assert [f(np.full(1, float(n))).item() for n in (2, 2, 3)] == [4, 4, 9]
