"""Each fast path gives what the general one gives: the same values, the same tape and the same gradients."""

import functools
import itertools
import operator
import warnings

import numpy
import pytest
from oracle import assert_same, collect, flatten

import minipy
import minipy.numpy as np
from minipy.array.values import Stored, Value
from minipy.autodiff import backward
from minipy.autodiff.entries import Entry, Node, Region, Step
from minipy.autodiff.tape import Tape
from minipy.dispatch import scope
from minipy.dispatch.observer import Observer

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


def compare_with_general(function, inputs):
    """An observer, even one that does nothing, sends every call along the general route."""

    def run(observer):
        tape, _, ends, results = scope.call(recorded, (function, inputs), {}, observer=observer)
        return described([tape.entries, ends, results], {})

    assert run(None) == run(Observer())


@pytest.mark.quick
@pytest.mark.parametrize("dtype", "efdD")
@pytest.mark.parametrize("order", "CF")
def test_elements_are_recorded_as_the_general_route_does(dtype, order):
    def elements(np, m, v):
        i, buffer = np.arange(3)[1], np.zeros(3, dtype)
        buffer[0] = m[1, 2] * v[-1] - m[0][i] / 3
        buffer[i] += -m.T[i, 0]
        m[i, numpy.int8(0)], m[0, 1:], m[0, 0], v[...] = buffer[1], v[:2], 0.5, m[1, 1]
        return [*v, m[::-1][0, 0], m, buffer, m.imag[1, 1] if dtype == "D" else m[None, ..., 1]]

    inputs = [numpy.arange(1.0, 7).reshape(2, 3).astype(dtype, order), numpy.array([0.5, 1, 2], dtype)]
    compare_with_general(elements, inputs)


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught, numpy.errstate(all="warn"):
        warnings.simplefilter("always")
        try:
            result = numpy.asarray(function(*args))
        except (ArithmeticError, TypeError, ValueError) as error:
            return type(error)
    return result.dtype, repr(result.tolist()), [str(x.message) for x in caught]


@pytest.mark.quick
@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow and_ xor lt le gt ge eq ne".split())
def test_scalar_arithmetic_has_numpys_bits_and_warnings(name):
    doubles = [0.0, -0.0, 0.1, -3.0, 1e-200, 5e-324, 1e200, 1.7e308, 2.0**53, numpy.inf, numpy.nan]
    numpys = [*map(numpy.float64, doubles), numpy.float32(0.1), numpy.int64(2**62), numpy.uint8(3), numpy.complex64(1j)]
    numpys += [numpy.True_, numpy.False_]
    function, ours = getattr(operator, name), minipy.array.wrap
    for a, b in itertools.product(numpys, [*numpys, *doubles, 0, 3, 2**53 + 1, True]):
        for other in [b, ours(b)] if isinstance(b, numpy.generic) else [b]:
            assert outcome(function, ours(a), other) == outcome(function, a, b)
            if other is not b or not isinstance(b, numpy.generic):
                assert outcome(function, other, ours(a)) == outcome(function, b, a)


@pytest.mark.quick
def test_booleans_that_are_kept_stay_apart():
    kept = [x > 2 for x in np.arange(6.0) if x != 1]
    assert list(map(bool, kept)) == [False, False, True, True, True] and len(set(map(id, kept))) == 5
    choose = minipy.jit(lambda a, b: np.where(a, 1, 0) + np.where(b, 2, 0))
    assert [choose(kept[i], kept[j]).item() for i, j in [(2, 3), (2, 0), (0, 3), (0, 1)]] == [3, 1, 2, 0]


@pytest.mark.quick
@pytest.mark.parametrize(
    "write",
    [
        lambda c: np.add(c, c, out=c),
        lambda c: np.multiply(c, 5, c),
        lambda c: np.cumsum(c, 0, None, c),
        lambda c: c.clip(7, 8, c),
        lambda c: c.fill(9),
        lambda c: c.put(0, 9),
        lambda c: np.copyto(c, 9),
        lambda c: np.add.at(c, 0, 9),
        lambda c: np.ravel(c).__setitem__(0, 9),
        lambda c: c.__setitem__([0], 9),
        lambda c: c.__imul__(numpy.full(2, 9.0)),
        lambda c: np.random.default_rng(0).random(2, float, c),
    ],
)
def test_an_untracked_write_lands_and_leaves_what_a_tape_saved(write):
    def loss(x):
        product = x * c
        write(c)
        return product.sum()

    c, alone = np.array([2.0, 3.0]), np.array([2.0, 3.0])
    write(alone)
    assert minipy.grad(loss)(np.ones(2)).tolist() == [2, 3] != c.tolist() == alone.tolist()


@pytest.mark.quick
def test_views_from_untracked_calls_share_the_storage_and_its_flags():
    def loss(x):
        m[0, 1] = x
        return sum(view.sum() for view in views)

    m = np.zeros((2, 2))
    views = [
        m.reshape(4),
        np.ravel(m[:1]),
        np.asarray(m),
        np.einsum("ij->ji", m),
        *np.split(m, 1),
        m.astype("d", copy=0),
    ]
    assert minipy.grad(loss)(1.0) == len(views)
    assert not np.diagonal(m).flags.writeable and not np.broadcast_to(m, (2, 2)).flags.writeable


def compare_sweeps(function, inputs, scale=1.0):
    tape, variables, ends, _ = recorded(function, inputs)
    rng = numpy.random.default_rng(0)
    seeds = [(end, rng.normal(size=end.shape).astype(end.dtype)) for end in ends]
    before = [seed.copy() for _, seed in seeds]
    gradients = functools.partial(backward.backward, tape, seeds, variables, keep_tape=True)
    fast = gradients()
    for a, b in zip(fast, scope.call(gradients, (), {}, observer=Observer()), strict=True):
        assert (a is None) == (b is None)
        if a is not None:
            assert_same(a[...], numpy.asarray(b), scale)
    assert all(numpy.array_equal(seed, old) for (_, seed), old in zip(seeds, before, strict=True))


@table("CASES")
@pytest.mark.parametrize("precision", ["double", "single"])
def test_the_sweeps_agree(case, precision):
    narrow = {"d": "f", "D": "F"} if precision == "single" else {}
    inputs = [x.astype(narrow.get(x.dtype.char, x.dtype)) for x in case.inputs]
    compare_sweeps(case.function, inputs, case.tolerance)


@pytest.mark.quick
@pytest.mark.parametrize("dtype", "efdD")
def test_the_sweeps_agree_where_large_cotangents_are_added_in_place(dtype):
    def shared(np, x, y, row):
        total, product = x + y, x * y
        product[::2] += np.sin(total[1::2])
        return total + total + x, product * row + np.exp(total) * total, (x + x).T

    rng = numpy.random.default_rng(1)
    inputs = [rng.uniform(size=shape).astype(dtype) for shape in [(2000, 3), (2000, 3), 3]]
    compare_sweeps(shared, inputs)


def test_truths_that_are_held_keep_their_values():
    v = np.array([1.0, -1.0])
    held = [(v[k % 2] > 0) & (v[k // 2 % 2] > 0) for k in range(12)]
    assert [bool(x) for x in held] == [k % 4 == 0 for k in range(12)]


def test_memory_keeps_its_one_storage_while_those_of_others_come_and_go():
    plain = numpy.zeros(3)
    first = np.asarray(plain)

    def loss(x):
        first[:] = x
        for _ in range(300):
            np.asarray(numpy.ones(1))
        return np.sum(np.asarray(plain[1:]) ** 2)

    assert minipy.grad(loss)(np.array([1.0, 2.0, 3.0])).tolist() == [0, 4, 6]


@pytest.mark.parametrize("dtype", [None, float, np.float64, numpy.float64, "f8", numpy.float32, complex, int])
def test_asarray_copies_only_to_change_the_dtype(dtype):
    x = np.arange(3.0)
    for y in (np.asarray(x, dtype), np.asarray(x, dtype=dtype)):
        assert y.dtype == numpy.dtype(dtype) and (y is x) == (y.dtype == x.dtype)
