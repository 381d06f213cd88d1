"""`minipy.numpy` has all of NumPy's names, and MinPy's."""

import importlib
import inspect
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy.array import Array

pytestmark = [
    pytest.mark.quick,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"),
]

SUBMODULES = """char ctypeslib dtypes emath exceptions fft lib lib.format lib.mixins lib.npyio lib.recfunctions
    lib.scimath lib.stride_tricks linalg ma ma.extras ma.mrecords matlib polynomial polynomial.chebyshev
    polynomial.polynomial random rec testing typing version""".split()
if numpy.__version__ >= "2":
    SUBMODULES += ["strings", "lib.array_utils", "lib.introspect"]


def test_every_public_name_resolves():
    everything = {}
    exec("from minipy.numpy import *", everything)
    assert set(numpy.__all__) <= everything.keys() and everything["zeros"] is np.zeros
    assert [name for name in dir(numpy) if name[0] != "_" and not (hasattr(np, name) and name in dir(np))] == []


@pytest.mark.parametrize("name", SUBMODULES)
def test_every_submodule_imports(name):
    ours = importlib.import_module(f"minipy.numpy.{name}")
    theirs = getattr(numpy, name, None) or importlib.import_module(f"numpy.{name}")
    assert ours.__name__ == f"minipy.numpy.{name}"
    assert [member for member in dir(theirs) if member[0] != "_" and not hasattr(ours, member)] == []


def test_missing_names_raise_the_usual_errors():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("minipy.numpy.nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("minipy.numpy.pi")
    assert not hasattr(np, "nothing") and not hasattr(minipy, "nothing")


def test_submodules_give_minipys_arrays(engine):
    from minipy.numpy.polynomial.polynomial import polyval
    from minipy.numpy.testing import assert_allclose
    from minipy.numpy.typing import NDArray

    x: NDArray[np.float64] = np.arange(3.0) + 1
    assert type(polyval(x, [1, 2])) is Array and type(np.char.upper(["a"])) is Array
    assert_allclose(polyval(x, [1, 2]), [3, 5, 7])
    with pytest.raises(AssertionError):
        assert_allclose(x, 0)
    with pytest.raises(np.exceptions.AxisError):
        x.sum(axis=3)


def test_masked_arrays_and_iterators_write_to_the_array_beneath(engine):
    x = np.arange(4.0) + 1
    for masked in (np.ma.array(x, mask=x > 3), np.ma.masked_array(x, x > 3)):
        masked[0] += 1
        assert isinstance(masked, np.ma.MaskedArray) and type(masked) == np.ma.MaskedArray
    assert np.ma.log(x - 3).count() == 1 and np.ma.add.reduce(masked) == 8
    with np.nditer(x, op_flags=["readwrite"]) as elements:
        for element in elements:
            element[...] *= 2
    np.asmatrix(x)[0, 1] = 0
    assert_same(x + 0, numpy.array([6.0, 0, 6, 8]))

    class Flagged(np.ma.MaskedArray):
        pass

    assert issubclass(Flagged, np.ma.MaskedArray) and Flagged.__base__ is numpy.ma.MaskedArray


def test_functions_pickle_by_name():
    for function in (np.sum, np.add, np.linalg.norm, np.ma.mean, np.polynomial.polynomial.polyval, np.sigmoid):
        assert pickle.loads(pickle.dumps(function)) is function


def test_help_shows_numpys_signatures_and_text():
    for ours, theirs in [(np.sum, numpy.sum), (np.linalg.norm, numpy.linalg.norm), (np.ma.median, numpy.ma.median)]:
        assert inspect.signature(ours) == inspect.signature(theirs)
    assert "keepdims=<no value>" in pydoc.render_doc(np.sum)
    assert "hyperbolic tangent" in pydoc.render_doc(np.tanh)
    assert "axis" in pydoc.render_doc(np.ones(2).sum)


def test_editors_complete_names():
    jedi = pytest.importorskip("jedi")
    project = jedi.Project(Path(minipy.__file__).parent.parent)
    for start, name in [("np.linsp", "linspace"), ("np.linalg.sol", "solve"), ("np.sigm", "sigmoid")]:
        script = jedi.Script(f"import minipy.numpy as np\n{start}", project=project)
        assert name in [completion.name for completion in script.complete()]


def test_optional_parts_load_on_first_use():
    code = "import sys, minipy; assert 'scipy' not in sys.modules; minipy.extend.defvjp, minipy.testing.check_grads"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(minipy.__file__).parent.parent)


def test_sigmoid(engine):
    x = numpy.array([-800.0, -30.0, 0.0, 2.0, 800.0])
    expected = numpy.exp(-numpy.logaddexp(0, -x))
    with numpy.errstate(over="raise"):
        numpy.testing.assert_allclose(np.sigmoid(x), expected, rtol=1e-12)
    assert_same(minipy.grad(np.sigmoid)(x), expected * (1 - expected))
    assert_same(np.sigmoid(numpy.float32(0)), numpy.float32(0.5))
    minipy.testing.check_grads(np.sigmoid, order=3, modes=["rev"])(x[2:4])


def test_onehot_encode_and_slice_axis(engine):
    out = np.zeros((2, 3))
    assert np.onehot_encode(np.array([2.0, 0.0]), out) is out
    assert_same(out, numpy.eye(3)[[2, 0]])
    assert_same(minipy.grad(np.slice_axis)(out, -1, 1, None), numpy.array([[0.0, 1, 1]] * 2))
    for indices in ([0.5, 1], [0]):
        with pytest.raises(ValueError, match="onehot_encode needs"):
            np.onehot_encode(indices, out)
    assert np.zeros(1, np.float).dtype == float and np.int(2.5) == 2


def test_softmax_output_has_the_gradient_of_cross_entropy(engine):
    p, onehot = numpy.array([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]]), numpy.eye(2)[[0, 1, 1]]
    assert_same(np.softmax_output(numpy.log(p) + 900, onehot), p)
    assert_same(minipy.grad(lambda x: 7 * np.softmax_output(x, onehot))(numpy.log(p)), (p - onehot) / 3)
    with pytest.raises(minipy.NoGradientFuncError, match="softmax_output"):
        minipy.deriv(np.softmax_output)(p, onehot)
