"""`profile` charges each line for its own work. The clocks here do not measure time."""

import functools
import inspect
import itertools
import sys
import types

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy import grad, jit, profile
from minipy.debugging import profiler, table
from minipy.dispatch import monitor, scope

W, X = numpy.random.default_rng(0).normal(size=(2, 40, 40))


@pytest.fixture
def clock(monkeypatch):
    made = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(profiler, "clock", functools.partial(getattr, made, "now"))
    return made


@pytest.fixture
def ticking(monkeypatch):
    monkeypatch.setattr(profiler, "clock", itertools.count(1.0).__next__)


def line(p, text):
    (found,) = [row for row in p.lines if row.source.startswith(text) and row.file == __file__]
    return found


def network(w, x):
    h = x @ w
    a = np.tanh(h)
    b = a + 1
    return np.sum(np.sin(b))


def test_time_goes_to_the_line_that_spends_it_and_to_its_derivative(clock):
    @minipy.customop("numpy")
    def slow(x):
        return x

    def rule(out, x):
        return lambda g: setattr(clock, "now", clock.now + 7) or g

    slow.def_grad(rule)

    def helper(x):
        clock.now += 2
        return slow(x)

    def f(x):
        for _ in range(3):
            clock.now += 1
            x = helper(x) * 2
        return x

    with profile() as p:
        grad(f)(1.0)
        clock.now += 5
    times = {row.source: (row.forward, row.backward) for row in p.lines if row.forward or row.backward}
    assert times == {
        "clock.now += 1": (3, 0),
        "clock.now += 2": (6, 0),
        "clock.now += 5": (5, 0),
        "return slow(x)": (0, 21),
    }
    assert (p.lines[0].file, p.lines[0].line) == (__file__, inspect.getsourcelines(helper)[1] + 2)


def test_saved_bytes_and_engines(engine, ticking):
    with profile() as p:
        for _ in range(2):
            gradient = grad(network)(np.array(W), np.array(X))
    numpy.testing.assert_allclose(gradient, grad(network)(W, X))
    rows = [line(p, text) for text in ("h =", "a =", "b =", "return")]
    assert [row.saved for row in rows] == [X.nbytes, X.nbytes, 0, X.nbytes]
    assert all(row.forward and row.backward for row in rows)
    ran = scope.current().engine
    assert rows[1].engines == (ran.name if ran else "NumPy",)


def test_a_checkpoint_saves_only_its_inputs(ticking):
    with profile() as p:
        grad(minipy.checkpoint(network))(np.array(W), np.array(X))
    assert sum(row.saved for row in p.lines) == W.nbytes + X.nbytes
    assert line(p, "a =").backward


def test_higher_derivatives_go_to_the_same_lines(ticking):
    with profile() as first:
        grad(network)(W, X)
    with profile() as second:
        grad(grad(network))(W, X)
    assert line(second, "a =").backward > line(first, "a =").backward


def test_batches_and_forward_mode(ticking):
    with profile() as p:
        minipy.vmap(grad(network), (None, 0))(W, X)
    assert line(p, "a =").backward and line(p, "a =").saved
    with profile() as plain:
        network(np.array(W), X)
    with profile() as p:
        minipy.jvp(network, (W, X), (W, None))
    assert line(p, "a =").forward > line(plain, "a =").forward and not any(row.backward for row in p.lines)


@pytest.mark.parametrize("outside", [False, True])
def test_a_jitted_call_stays_compiled_and_is_charged_to_its_lines(ticking, outside):
    compiled = jit(network if outside else grad(network))
    gradient = grad(compiled) if outside else compiled
    gradient(W, X)
    gradient(W, X)
    before = compiled.counts
    with profile() as p:
        found = gradient(W, X)
    assert compiled.counts == before._replace(compiled=before.compiled + 1)
    numpy.testing.assert_allclose(found, grad(network)(W, X))
    product, tanh = line(p, "h ="), line(p, "a =")
    assert "matrix product" in product.engines and product.forward and product.backward
    assert tanh.forward and tanh.backward and all(name.startswith("kernel ") for name in tanh.engines)
    assert all(name.partition(" of")[0] + "," in compiled.explain() for name in tanh.engines)
    assert sum(row.saved for row in p.lines) >= X.nbytes


def test_a_rolled_loop_is_charged_to_its_first_line(ticking):
    def decay(x):
        for _ in range(1000):
            x = x - 0.001 * np.sin(x)
        return x

    gradient = jit(grad(decay))
    with profile() as p:
        gradient(np.ones(3))
        gradient(np.ones(3))
    loop = line(p, "for _ in")
    assert loop.forward and loop.backward and any("loop" in name for name in loop.engines)
    assert sum("compiling grad(decay)" in row.engines for row in p.lines) == 1


def test_the_tables():
    with profile() as p:
        np.ones(2) * len("<b>$x$</b>&")
    heading, *rows, total = str(p).splitlines()
    assert heading.split() == "line forward ms backward ms saved bytes ran on source".split()
    assert total.startswith("total") and any("test_profile.py:" in row and "<b>$x$" in row for row in rows)
    page = p._repr_html_()
    assert page.startswith("<table>") and "&lt;b&gt;" in page and "<b>" not in page and "$x$" not in page


def test_the_steps_of_a_program_are_listed_in_short():
    steps = ["kernel 10 of f", "NumPy", "kernel 2 of f", "kernel 0 of g", *(f"Python call {name}" for name in "abcd")]
    row = table.Line("f.py", 1, "", 0.0, 0.0, 0, tuple(steps))
    assert "kernels 2, 10 of f; NumPy; kernel 0 of g; 4 Python calls" in table.as_text([row], ["f.py:1"])


def test_a_long_table_is_cut_and_its_lines_are_kept():
    with profile() as p:
        exec(compile("x = 1\n" * 40, "script.py", "exec"), {})
    assert len(p.lines) >= 40 and len(str(p).splitlines()) == 28 and " more" in str(p)


def test_an_exception_leaves_the_former_hook():
    before, hook = sys.gettrace(), lambda *event: None
    sys.settrace(hook)
    try:
        with pytest.raises(ZeroDivisionError), profile() as p:
            grad(lambda x: np.sin(x) + 1 // 0)(1.0)
        assert sys.gettrace() is hook and not monitor.monitors()
    finally:
        sys.settrace(before)
    assert p.lines
    with p, pytest.raises(RuntimeError, match="already running"), p:
        pass


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_it_nests_with_find_nan():
    root = jit(grad(lambda x: np.sqrt(x)))
    root(np.ones(2))
    with pytest.raises(FloatingPointError, match="np.sqrt"), minipy.find_nan(), profile() as p:
        root(np.ones(2))
        root(np.zeros(2))
    assert {"NumPy", "kernel 0 of grad(<lambda>)"} <= set(line(p, "root = ").engines)
