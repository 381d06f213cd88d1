"""The members of arrays and scalars that the tables of cases cannot express."""

import copy
import ctypes
import fractions
import io
import numbers
import pickle

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy.array import Value

pytestmark = pytest.mark.quick

# NumPy would use the first two in preference to `__array__`; the others serve subclasses and NumPy's pickles.
ABSENT = """__array_interface__ __array_struct__ __array_finalize__ __array_prepare__ __array_wrap__ __array_priority__
    __setstate__ __buffer__ __release_buffer__ _set_dtype _set_shape""".split()
# A scalar is not written to, and these build or describe Python's own numbers.
ABSENT_FROM_SCALARS = "fill itemset resize setfield fromhex from_number __getformat__ __getnewargs__ __class_getitem__"


def tracked(check, x=2.5):
    """Run `check` on a tracked value."""
    minipy.grad(lambda x: (check(x), x.real)[1])(x)


def test_an_array_has_numpys_members():
    raw = numpy.ones((2, 2))
    assert [
        name for name in dir(raw) if hasattr(raw, name) and name not in ABSENT and not hasattr(np.array(raw), name)
    ] == []


@pytest.mark.filterwarnings("ignore::minipy.GradientWarning")
@pytest.mark.parametrize("raw", [numpy.float64(2), numpy.float32(2), numpy.complex128(2)])
def test_a_tracked_scalar_has_numpys_members(raw):
    names = {name for name in dir(raw) if hasattr(raw, name)} - {*ABSENT, *ABSENT_FROM_SCALARS.split()}
    found = []
    tracked(lambda x: found.extend(dir(x)), raw)
    assert names <= set(found)


def test_scalars_are_numbers(engine):
    found = []

    def check(x):
        assert isinstance(x, numbers.Real) and np.isscalar(x) and numpy.isscalar(x) and not isinstance(x, np.ndarray)
        assert (x.is_integer(), round(x), hash(x), x.base) == (False, 2, hash(2.5), None)
        assert not hasattr(x, "numerator") and not x.flags.writeable

    tracked(check)
    check(np.sum(np.array([2.0, 0.5])))
    with pytest.warns(minipy.errors.GradientWarning):
        tracked(lambda x: found.append(x.hex()))
    assert found == [(2.5).hex()]
    count = np.sum(np.array([3, 4]))
    assert (count.numerator, count.denominator, count.bit_count()) == (7, 1, 3)
    assert fractions.Fraction(*np.sum(np.array([0.25])).as_integer_ratio()) == 0.25
    assert np.isscalar(count > 1) and not np.isscalar(np.array(1.0))


class Pair:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __rmul__(self, factor):
        return Pair(factor * self.x, factor * self.y)


def test_a_users_object_on_the_right_gets_the_tracked_factor():
    slope = minipy.jit(minipy.grad(lambda x: (x[0] * Pair(1.0, x[1])).y))
    assert [slope(np.array([k, 5.0])).tolist() for k in (2, 3)] == [[5, 2], [5, 3]]
    assert slope.counts.compiled == 1


def test_the_type_of_a_floating_result_equals_numpys_or_warns():
    assert type(np.ones(2).sum()) in (np.float64,) and type(np.ones(2, "f4")[0]) not in (np.float64,)
    with pytest.warns(minipy.errors.GradientWarning, match="isinstance"):
        tracked(lambda x: type(x) in (np.float64,))


def test_the_type_of_a_tracked_scalar_says_that_it_makes_no_numbers():
    with pytest.raises(TypeError, match="x.dtype.type"):
        minipy.grad(lambda x: type(x[0])(2) * x[0])(np.ones(2))


def test_what_a_scalar_result_gives_is_a_result_too():
    s = np.sum(np.array([1.25, 2j]))
    derived = [s.real, s.T, s.conj(), s.sum(), s.round(1), round(s.real, 1), copy.copy(s), s.any(), s.repeat(2)]
    assert all(isinstance(x, Value) for x in derived)
    assert round(s.real) == 1 and type(round(s.real)) is int
    assert minipy.grad(lambda top: s.real.clip(0, top))(1.0) == 1


def test_base_and_owndata(engine):
    x = np.arange(6.0) * 2
    view = x[1:].reshape(5, 1)
    assert x.base is None and x.flags.owndata and x.flags["OWNDATA"] and view.base is x and not view.flags.owndata
    x.shape = (2, 3)
    assert view.base is x and view.copy().base is None
    del x
    assert_same(view.base.ravel(), numpy.arange(6.0) * 2)


def test_a_read_only_array_can_still_come_back_from_an_engine(engine):
    x = np.exp(np.zeros(3))
    x.setflags(write=False)
    assert x.tolist() == [1, 1, 1] and not x.flags.writeable and not x[1:].flags["W"]


def test_memory_that_was_handed_out_stays_shared(engine):
    x = np.zeros(3) + 1
    memory, pointer = x.data, x.ctypes.data_as(ctypes.POINTER(ctypes.c_double))

    def f(w):
        y = w * x
        memory[0], pointer[1] = 5.0, 6.0
        return y + w * x

    assert_same(minipy.grad(f)(numpy.ones(3)), numpy.array([6.0, 7.0, 2.0]))


def test_views_as_subclasses_and_records_share_memory(engine):
    class Tagged(np.ndarray):
        pass

    x = np.zeros((1, 2)) + 1
    x.view(Tagged)[0, 0] = 3
    x.view([("a", float), ("b", float)]).view(np.recarray).b[0] = 4
    assert type(x.view(type=np.ma.MaskedArray)) is numpy.ma.MaskedArray
    assert_same(x * 2, numpy.array([[6.0, 8.0]]))


def test_bytes_and_files(engine, tmp_path):
    x, raw = np.arange(4.0) + 1, numpy.arange(4.0) + 1
    x.dump(tmp_path / "pickle")
    x.dump(buffer := io.BytesIO())
    x.tofile(tmp_path / "raw")
    for content in (x.dumps(), buffer.getvalue(), (tmp_path / "pickle").read_bytes()):
        assert_same(pickle.loads(content), raw)
    assert x[::-1].tobytes() == raw[::-1].tobytes() and (tmp_path / "raw").read_bytes() == raw.tobytes()
    assert_same(x.byteswap().view(x.dtype.newbyteorder()) + 0, raw)
