"""`minipy.adopt` and `--adopt` change the imports of the chosen packages, and of no others."""

import importlib
import math
import os
import subprocess
import sys
import textwrap

import numpy
import pytest
import scipy.special

import minipy
import minipy.numpy as np
from minipy.basics import adoption


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that writes modules where installed ones lie."""
    folder, names = tmp_path / "site-packages", set()
    monkeypatch.syspath_prepend(folder)

    def write(**sources):
        for name, source in sources.items():
            path = folder / f"{name.replace('__', '/').replace('/init', '/__init__')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(source))
            names.add(name.partition("__")[0])
        importlib.invalidate_caches()
        return folder

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]
        adoption.ADOPTED.discard(name)


def test_each_form_of_import(install):
    source = """
        import math, numpy.linalg, scipy.special as sp, scipy
        import numpy.fft as fft
        from math import *
        from numpy.random import default_rng
        from numpy.typing import NDArray
        from scipy import linalg, _lib, __version__
        from scipy.special._ufuncs import erf as private
        import lenses_too

        def later():
            import numpy
            from . import more
            return numpy, more.np
    """
    install(lenses__init=source, lenses__more="import numpy as np", lenses_too="import numpy, math, scipy")
    lenses = minipy.adopt("lenses")
    assert (lenses.math, lenses.numpy, lenses.scipy, *lenses.later()) == (minipy.math, np, minipy.scipy, np, np)
    assert (lenses.sp, lenses.linalg, lenses.fft) == (minipy.scipy.special, minipy.scipy.linalg, np.fft)
    assert lenses.sqrt is minipy.math.sqrt and lenses.default_rng is np.random.default_rng
    assert lenses.private is scipy.special.erf and lenses._lib is scipy._lib
    assert (lenses.lenses_too.numpy, lenses.lenses_too.math, lenses.lenses_too.scipy) == (numpy, math, scipy)
    assert minipy.adopt("lenses") is lenses is importlib.reload(lenses) and lenses.numpy is np
    assert minipy.adopt("lenses.more").np is np


def test_one_module_of_a_package(install):
    install(tools__init="import numpy\nfrom . import fit", tools__fit="import numpy")
    assert minipy.adopt("tools.fit").numpy is np and sys.modules["tools"].numpy is numpy


def test_too_late(install):
    install(early="import numpy")
    importlib.import_module("early")
    with pytest.raises(ImportError, match="too late to adopt early(.|\n)*restart"):
        minipy.adopt("early")
    assert importlib.reload(sys.modules["early"]).numpy is numpy


def test_a_failure_leaves_nothing_adopted(install):
    install(broken__init="from . import part\nfrom numpy import no_such_name", broken__part="import numpy")
    with pytest.raises(ImportError, match="no_such_name"):
        minipy.adopt("broken")
    assert "broken.part" not in sys.modules and "broken" not in adoption.ADOPTED


@pytest.mark.parametrize(
    ("name", "error", "text"),
    [
        (textwrap, TypeError, r"adopt\('textwrap'\)"),
        ("scikit-image", ValueError, "no name of a module"),
        ("scipy.stats", ValueError, "minipy.scipy.stats"),
        ("no_such_package", ModuleNotFoundError, "no_such_package"),
    ],
)
def test_bad_names(name, error, text):
    with pytest.raises(error, match=text):
        minipy.adopt(name)


def test_jit_guards_its_globals_and_rolls_its_loops(install):
    source = """
        from math import cos
        RATE = 1e-3

        def drift(x):
            import numpy as np
            for _ in range(3000):
                x = x + RATE * cos(x)
            return np.asarray(x) * 1
    """
    install(motion=source)
    motion = minipy.adopt("motion")
    compiled = minipy.jit(minipy.grad(motion.drift))
    for motion.RATE in (1e-3, 1e-3, 1e-3, 2e-4):
        assert compiled(0.3) == pytest.approx((motion.drift(0.3 + 1e-6) - motion.drift(0.3 - 1e-6)) / 2e-6)
    assert "is rolled" in compiled.explain() and compiled.counts.compiled, compiled.explain()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("transform", [lambda f: f, minipy.jit])
def test_its_conversions_to_numbers_keep_the_gradient(install, transform):
    source = """
        import numpy as np

        def f(x):
            assert type(float("1")) is float and np.zeros(1, float).item() == 0 and np.arange(2).tolist() == [0, 1]
            table = np.outer(x, x)
            total = float(x[0]) * table.item(1) * table.item(1, 1) + abs(complex(x[0], x[1])) + table.tolist()[1][0]
            for _ in range(1500):
                total += 1e-3 * float(np.sin(total)) * x[:1].item()
            return total
    """
    install(converting=source)
    f, x = minipy.adopt("converting").f, numpy.array([0.4, 0.9])
    gradient = transform(minipy.grad(f))
    for y in (x, 1.1 * x, 1.2 * x):
        numpy.testing.assert_allclose(gradient(y), [(f(y + h) - f(y - h)) / 2e-6 for h in 1e-6 * numpy.eye(2)], 1e-6)
    assert type(f(x)) is float and (transform is not minipy.jit or "is rolled" in gradient.explain())


def test_it_builds_tables_of_tracked_values(install):
    pytest.importorskip("pandas")
    source = """
        import numpy as np
        import pandas as pd
        from pandas import Series

        def f(x):
            column = Series(data=x**2, index=["b", "a"], name="c")
            table = pd.DataFrame({"u": column, "v": pd.Series({"a": x[0], "c": 3}), "w": 2}, index=["a", "b", "c"])
            ratio = np.divide(1, column, out=np.zeros(2), where=column > 0.5)
            return (table["u"] * table["v"]).sum() + table.mean(axis=1)["b"] + ratio["a"] + pd.DataFrame([x]).iloc[0, 1]
    """
    install(tabulating=source)
    f, x = minipy.adopt("tabulating").f, numpy.array([0.4, 0.9])
    numpy.testing.assert_allclose(minipy.grad(f)(x), [0.81 + 0.4, 0.72 - 2 / 0.9**3 + 1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("body", ["np.sctypeDict['float64'](x)", "x.dtype.type(x)", "np.array(list(map(float, x)))"])
def test_a_conversion_by_another_name(install, body):
    install(recasting=f"import numpy as np\nf = lambda x: np.sum({body} ** 2)")
    f, x = minipy.adopt("recasting").f, numpy.array([1.0, 2.0])
    numpy.testing.assert_array_equal(minipy.grad(f)(x), 2 * x)
    assert f(x) == 5


def test_a_module_keeps_its_own_float(install):
    install(shadowing="def float(x): return 'own'\nanswer = float(1)")
    assert minipy.adopt("shadowing").answer == "own"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("body", ["math.sqrt(x)", "numpy.asarray(x)", "scipy.stats.norm.cdf(x)"])
def test_a_lost_gradient_in_a_package_names_adopt(install, body):
    install(theirs_too=f"import math, numpy, scipy.stats\nf = lambda x: {body}")
    with pytest.raises((minipy.GradientWarning, minipy.NoGradientFuncError), match=r"minipy.adopt\('theirs_too'\)"):
        minipy.grad(importlib.import_module("theirs_too").f)(2.0)


def test_the_error_from_the_real_scipy_names_the_module_to_import():
    with pytest.raises(minipy.NoGradientFuncError, match="from minipy.scipy.optimize"):
        minipy.grad(lambda x: scipy.optimize.brentq(lambda t: t - x, 0, 1))(0.5)


def test_the_option_adopts_packages_that_import_each_other(install, tmp_path):
    folder = install(outer="import inner\nf = lambda x: x * inner.f(x)", inner="from math import sqrt as f")
    (tmp_path / "main.py").write_text("import minipy, outer\nprint(minipy.grad(outer.f)(4.0))")
    paths = os.pathsep.join([os.path.dirname(minipy.__path__[0]), str(folder)])
    command = [sys.executable, "-m", "minipy", "--adopt", "outer", "--adopt", "inner", tmp_path / "main.py"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.stdout == "3.0\n", done.stderr
