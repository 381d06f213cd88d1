"""Each fast path gives what the general one gives: the same calls, the same tape and the same gradients."""

import functools

import numpy
import pytest
from oracle import assert_same, collect, flatten

import minipy
import minipy.numpy as np
from minipy.array.values import Stored, Value
from minipy.autodiff import backward, shortcut
from minipy.autodiff.entries import Entry, Node, Region, Step
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.tape import Tape
from minipy.dispatch import scope

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:A tracked value was written"),
]


def table(*attributes):
    cases = [(topic, case) for name in attributes for topic, cases in collect(name).items() for case in cases]
    chosen = [pytest.param(case, id=f"{topic}/{case.id}") for topic, case in cases if case.available and case.floating]
    return pytest.mark.parametrize("case", chosen)


def recorded(function, inputs):
    """Return the closed tape of a call, with the places of its inputs and of its results, and the results."""
    tape, arrays = Tape(), [np.array(x) for x in inputs]
    tape.open()
    try:
        variables = [tape.watch(x) for x in arrays if x.dtype.kind in "fc"]
        results = flatten(function(np, *arrays))
        ends = [tape.watch(y) for y in results if isinstance(y, Stored) and y.dtype.kind in "fc"]
    finally:
        tape.close()
    return tape, variables, ends, results


def described(x, numbers):
    """Return all that a part of a tape says, with nodes numbered as they occur, and arrays as their bits."""
    if isinstance(x, (list, tuple)):
        return [described(member, numbers) for member in x]
    if isinstance(x, Entry):
        return x.operation.name, described([x.result, x.steps], numbers), repr(x.params or {})
    if isinstance(x, Step):
        return described([x.source, x.saved], numbers), getattr(x.rule, "__code__", type(x.rule))
    if isinstance(x, Node):
        return numbers.setdefault(x, len(numbers)), x.shape, x.dtype, x.strides, x.shared
    if isinstance(x, Region):
        return described(x.node, numbers), x.where
    if isinstance(x, (Value, numpy.ndarray)):
        data = numpy.asarray(minipy.stop_gradient(x))
        return type(x), data.shape, data.dtype, repr(data.tolist())
    return type(x), repr(x) if isinstance(x, (int, float, complex)) else None


def compare_with_apply(function, inputs, monkeypatch):
    def run():
        policy = minipy.dispatch.policy.create("auto")
        tape, _, ends, results = scope.call(recorded, (function, inputs), {}, policy=policy)
        return described([tape.entries, ends, results], {}), policy.op_stat()

    function(np, *map(np.array, inputs))  # which fills any cache
    fast = run()
    # The shortcut hands to `apply` each call in a scope that is not known to be plain.
    monkeypatch.setattr(shortcut, "current", lambda: scope.Scope(None, None, None, None))
    assert run() == fast


@table("CASES", "VALUES")
def test_the_shortcut_records_what_apply_does(case, monkeypatch):
    compare_with_apply(case.function, case.inputs, monkeypatch)


OPERANDS = [
    lambda x: x,
    lambda x: x[::-1],
    lambda x: x[1],
    lambda x: x[1, ...],
    lambda x: x.imag if x.dtype.kind == "c" else x.T,
    minipy.stop_gradient,
    lambda x: numpy.ones(3),
    lambda x: np.arange(1, 4),
    lambda x: 2,
    lambda x: 0.5,
]


@pytest.mark.quick
@pytest.mark.parametrize("dtype", "efdD")
@pytest.mark.parametrize("name", ["add", "multiply", "divide", "power"])
def test_the_shortcut_on_each_kind_of_operand(name, dtype, monkeypatch):
    def pairs(np, x):
        return [(getattr(np, name)(a(x), b(x)), np.exp(a(x))) for a in OPERANDS for b in OPERANDS]

    compare_with_apply(pairs, [numpy.array([0.5, 1, 2], dtype)], monkeypatch)


@pytest.mark.quick
def test_a_plain_call_takes_the_shortcut(monkeypatch):
    def general(self, operands, out, params):
        calls.append(self.name)

    calls = []
    monkeypatch.setattr(Primitive, "_record", general)
    tape, *_ = recorded(lambda np, x: np.sin(x) * x, [numpy.ones(3)])
    assert (len(tape.entries), calls) == (2, [])


class RuleByRule(backward._RawSweep):
    """The raw sweep without the branch that `run` writes out."""

    def run(self, entries):
        for entry in entries:
            if type(entry) is not Entry or type(entry.result) is not Node:
                self._reverse_rare(entry)
                continue
            self._settle(entry.result)
            if (g := self.shadows.pop(entry.result, None)) is not None:
                self._apply_rules(backward._conjugate(g), entry.steps, entry.params)


def compare_sweeps(function, inputs, monkeypatch, scale=1.0):
    tape, variables, ends, _ = recorded(function, inputs)
    rng = numpy.random.default_rng(0)
    seeds = [(end, rng.normal(size=end.shape).astype(end.dtype)) for end in ends]
    before = [seed.copy() for _, seed in seeds]
    gradients = functools.partial(backward.backward, tape, seeds, variables, keep_tape=True)
    fast = gradients()
    for sweep in (RuleByRule, backward._Sweep):
        monkeypatch.setattr(backward, "_RawSweep", sweep)
        for a, b in zip(fast, gradients(), strict=True):
            assert (a is None) == (b is None)
            if a is not None:
                assert_same(a[...], numpy.asarray(b), scale)
    assert all(numpy.array_equal(seed, old) for (_, seed), old in zip(seeds, before, strict=True))


@table("CASES")
@pytest.mark.parametrize("precision", ["double", "single"])
def test_the_sweeps_agree(case, precision, monkeypatch):
    narrow = {"d": "f", "D": "F"} if precision == "single" else {}
    inputs = [x.astype(narrow.get(x.dtype.char, x.dtype)) for x in case.inputs]
    compare_sweeps(case.function, inputs, monkeypatch, case.tolerance)


@pytest.mark.quick
@pytest.mark.parametrize("dtype", "efdD")
def test_the_sweeps_agree_where_large_cotangents_are_added_in_place(dtype, monkeypatch):
    def shared(np, x, y, row):
        total, product = x + y, x * y
        product[::2] += np.sin(total[1::2])
        return total + total + x, product * row + np.exp(total) * total, (x + x).T

    rng = numpy.random.default_rng(1)
    inputs = [rng.uniform(size=shape).astype(dtype) for shape in [(2000, 3), (2000, 3), 3]]
    compare_sweeps(shared, inputs, monkeypatch)
