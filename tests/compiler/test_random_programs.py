"""Compiled random programs, and a sample of the tables, give the eager results as their inputs change."""

import warnings

import compiler_programs
import numpy
import pytest
import random_programs
from engine_scope import using
from oracle import assert_same, collect, flatten

import minipy
import minipy.numpy as np


@pytest.fixture(params=["numpy", "gpu"])
def target(request):
    with using(request.param):
        yield request.param


def assert_close(got, expected, note):
    assert len(got) == len(expected)
    for position, (a, b) in enumerate(zip(map(numpy.asarray, got), map(numpy.asarray, expected), strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"result {position} of {note}"
        bound = max(100 * float(numpy.finfo(b.dtype).eps), 1e-10) if b.dtype.kind in "fc" else 0
        size = float(numpy.abs(b[numpy.isfinite(b)].astype(complex)).max(initial=1))
        numpy.testing.assert_allclose(
            a, b, rtol=0, atol=min(bound, 4e-3) * size, err_msg=f"result {position} of {note}"
        )


def check(programs, step, makers, guarded=False):
    """Run `step(program, inputs)` for all the programs in one compiled call, since each build takes a while."""
    functions = [step(program) for program in programs]

    def run(everything):
        return [function(inputs) for function, inputs in zip(functions, everything, strict=True)]

    compiled = minipy.jit(run)
    with numpy.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        calls = []
        for make in makers:
            given, twin = ([[np.asarray(x) for x in make(program)] for program in programs] for _ in range(2))
            calls.append((compiled(given), given, run(twin), twin))
    # Only now, so that a call that overwrote an earlier one's results shows.
    for number, call in enumerate(calls):
        for program, got, given, expected, twin in zip(programs, *call, strict=True):
            assert_close([*got, *given], [*expected, *twin], f"call {number}, {program}")
    report = compiled.explain()
    guarded |= numpy.lib.NumpyVersion(numpy.__version__) < "2.0.0"  # there the size of a 0-d input picks the program
    assert guarded or f"{len(makers) - 1} compiled calls, 1 traces, 0 eager calls" in report, report
    assert " 0 compiled calls" not in report, report


def values(program):
    run = program.run
    return lambda inputs: list(run(np, *inputs))


def gradients(program):
    run = program.run

    def loss(floating, inputs):
        total = 0.0
        for y in run(np, *(np.array(floating.get(i, x)) for i, x in enumerate(inputs))):
            total = total + np.sum(np.real(y) * (numpy.arange(y.size).reshape(y.shape) % 3 - 1.0))
        return total

    return lambda inputs: list(
        minipy.grad(loss)({i: x for i, x in enumerate(inputs) if x.dtype.kind in "fc"}, inputs).values()
    )


def check_values(seeds, size):
    programs = [compiler_programs.Program(seed, size) for seed in seeds]
    check(programs, values, [lambda p, k=k: p.inputs(k, special=k == 2) for k in (0, 1, 2, 0)])


def check_gradients(seeds, size):
    programs = [compiler_programs.Program(seed, size, 10, ["f8"] * 5 + ["i8", "?", "c16"]) for seed in seeds]
    check(programs, gradients, [lambda p, k=k: p.inputs(k) for k in (0, 1, 0)])


def check_views(seeds, step):
    programs = [random_programs.Program(seed) for seed in seeds]
    # A mask's count is a guard, so only the last call is sure to find its program.
    check(programs, step, [lambda p, k=k: p.other_inputs(p.seed + k) for k in (0, 1, 0)], guarded=True)


@pytest.mark.parametrize(("size", "count"), [("small", 24), ("large", 8)])
def test_values(target, size, count):
    check_values(range(count), size)


@pytest.mark.parametrize(("size", "count"), [("small", 10), ("large", 4)])
def test_gradients(target, size, count):
    check_gradients(range(100, 100 + count), size)


def test_a_scatter_to_one_element(target):
    def total(x, row):
        y = np.zeros(3)
        np.add.at(y, np.broadcast_to(row[:, None], x.shape), x)
        return y

    compiled = minipy.jit(total)
    for row in range(2):
        result = compiled(np.ones((2, 64)), np.array([row, 2]))
        assert result.tolist() == [64 * (1 - row), 64 * row, 64]
    assert "1 compiled calls" in compiled.explain()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_an_index_made_of_booleans(target, dtype):
    """In a vector gather, g++ 12 takes such an index from the comparison's mask, where true is -1."""
    compiled = minipy.jit(lambda table, x: table[(x > 0).astype(int)])
    table, x = numpy.array([9, 1, 2], dtype)[1:], numpy.resize(numpy.array([-1, 1, 1], dtype), 64)
    for sign in (1, -1):
        assert compiled(table, sign * x).tolist() == table[(sign * x > 0).astype(int)].tolist()
    assert "1 compiled calls" in compiled.explain()


def test_a_write_to_an_empty_argument(target):
    def clear(x):
        x[...] = 1j
        return x.sum()

    compiled = minipy.jit(clear)
    assert [compiled(np.zeros((0, 2), complex)) for _ in range(2)] == [0, 0]
    assert "1 compiled calls" in compiled.explain()


@pytest.mark.parametrize("step", [values, gradients])
def test_views_and_overlapping_writes(target, step):
    check_views(range(4), step)


@pytest.mark.parametrize("topic", collect("CASES"))
def test_a_case_of_each_table(target, topic):
    cases = [case for case in collect("CASES")[topic] if case.available and case.floating]
    case = cases[len(cases) // 2]
    function = case.function
    compiled = minipy.jit(lambda *inputs: flatten(function(np, *inputs)))
    for scale in (1, 1.001, 1):
        inputs = [numpy.asarray(x * scale) if i in case.floating else x for i, x in enumerate(case.inputs)]
        with numpy.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            assert_same(compiled(*map(np.array, inputs)), flatten(case.on_numpy(inputs)), 100 * case.tolerance)
    assert " 0 compiled calls" not in compiled.explain(), compiled.explain()
