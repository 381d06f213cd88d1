"""Arguments and results of a jitted function: nesting, numbers, writes and aliasing."""

import collections
import copy
import dataclasses
import json
import math

import numpy
import pytest
from jit_oracle import assert_ran, assert_same, check, counts, vector, vectors

import minipy
import minipy.numpy as np

pytestmark = pytest.mark.quick

Pair = collections.namedtuple("Pair", "left right")
SINGLE = np.ones(4, "float32")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    scale: float
    name: str = "layer"


def test_nested_arguments_and_results():
    def apply(params, pair):
        y = params["layers"][0].weight * params["layers"][0].scale + pair.left
        return {"y": Layer(y, pair.right), "rest": [Pair(None, "text"), 3]}

    check(apply, [({"layers": [Layer(vector(k), k + 0.5)]}, Pair(vector(9 - k), k / 3)) for k in range(3)])


def test_keywords():
    jitted = minipy.jit(lambda x=1.0, y=2.0: x - y)
    assert [jitted(x=5.0, y=1.0), jitted(y=5.0, x=1.0), jitted(y=3.0), jitted(3.0), jitted(x=1.0, y=7.0)] == [
        *(4, -4, -2, 1, -6)
    ]
    assert_ran(jitted, traces=4)


def test_equal_values_of_other_types_are_told_apart():
    values = [1, True, 1.0, 1 + 0j, np.ones(1, "i1")[0], np.ones(1, "f4")[0]]
    check(lambda k: k, [(k,) for k in values for _ in range(2)], traces=6)


@pytest.mark.parametrize("make", [lambda k: k * 1j, slice, numpy.str_, lambda k: numpy.datetime64(k, "D")])
def test_short_lived_arguments_are_not_confused(make):
    jitted = minipy.jit(lambda x: repr(x))
    assert [jitted(make(k % 3)) for k in range(6)] == [repr(make(k % 3)) for k in range(6)]
    assert_ran(jitted, traces=3)


@pytest.mark.parametrize("make", [float, numpy.float64, lambda k: np.array([k], float).sum(), lambda k: (float(k),)])
def test_one_number_passed_twice_is_two_inputs(make):
    jitted = minipy.jit(lambda a, b: np.subtract(a, b))
    same = make(1)
    assert [jitted(same, same), jitted(make(5), make(2))] == [0, 3]
    assert_ran(jitted)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: x * r,
        lambda x, r: x * (1 - r) / (2 * r),
        lambda x, r: x * r**2 + r % 0.3,
        lambda x, r: x * copy.deepcopy(r) * round(r, 1) * r.real,
        lambda x, r: (x * np.sqrt(r), np.array([r, 1]), np.where(x > 0, r, x), np.full(2, r), np.clip(x, r, 2)),
        lambda x, r: (r, -r, r > 0, isinstance(r, float), hasattr(r, "shape"), np.isscalar(r), np.ndim(r)),
        lambda x, r: minipy.value_and_grad(lambda t: np.sum(x * t * t))(r),
    ],
)
def test_floats_are_weak_inputs(function):
    check(function, [(SINGLE, r) for r in (0.5, 0.25, 0.15)])


def test_floats_in_lists():
    check(lambda x, rates: x * rates[0] + rates[1], [(SINGLE, [k / 2, k / 3]) for k in range(3)])
    check(lambda rates: sum(rates), [([float(k % 2)] * 50,) for k in range(4)], traces=2)


def test_float_arithmetic_raises_as_python_does():
    check(lambda r: 1 / r, [(2.0,), (0.0,), (4.0,)], traces=2)
    check(lambda r, k: r * k, [(2.0, 1), (2.0, [1]), (3.0, 1)], traces=2)
    check(lambda r: r**-1, [(2.0,), (0.0,), (4.0,)], traces=2)
    check(lambda r: r**0.5, [(4.0,), (-4.0,), (9.0,)], traces=2)


@pytest.mark.parametrize(
    "read", [lambda r: next(map(math.exp, [r])), complex, lambda r: r.is_integer(), lambda r: {0.5: 1}.get(r)]
)
def test_a_float_that_python_reads_is_guarded(read):
    check(read, [(0.5,), (0.5,), (2.0,), (0.5,)], traces=2)


def test_code_that_needs_a_real_float():
    check(lambda r: float.hex(r), [(0.5,), (2.0,)], because="real float")
    check(lambda r: json.dumps(r), [(0.5,), (2.0,), (0.5,)], traces=2)
    check(lambda r: type(r) is float, [(0.5,), (2.0,)], because="isinstance")


def test_numpy_scalars_are_inputs():
    check(lambda x, k: x * k, [(SINGLE, numpy.float64(k)) for k in (1, 2, 3)])
    check(lambda x, k: x[k], [(vector(0), numpy.int64(k)) for k in (1, 2, 3)])


def test_a_list_that_holds_itself():
    loop = [vector(0)]
    loop.append(loop)
    jitted = minipy.jit(lambda items: items[0] * 2)
    assert_same(jitted(loop), loop[0] * 2)
    assert_ran(jitted, because="could not be read")


def add_and_sum(a, b):
    a += 1
    return np.sum(a * b)


@pytest.mark.parametrize("module", [np, numpy])
def test_writes_to_overlapping_arguments(module):
    cuts = [(slice(0, 3), slice(3, 6)), (slice(0, 3), slice(0, 3)), (slice(0, 3), slice(1, 4)), (slice(1, 4), slice(3))]
    cuts.append((slice(2, None, -1), slice(3)))
    jitted, ours, theirs = minipy.jit(add_and_sum), module.arange(9.0), numpy.arange(9.0)
    for first, second in cuts:
        for shift in (0, 2):
            assert jitted(ours[shift:][first], ours[shift:][second]) == add_and_sum(
                theirs[shift:][first], theirs[shift:][second]
            )
            assert_same(ours, theirs)
    assert_ran(jitted, traces=len(cuts))


@pytest.mark.parametrize("module", [np, numpy])
def test_minibatches_share_a_program(module):
    data = module.arange(24.0).reshape(12, 2)
    jitted = minipy.jit(add_and_sum)
    for start in range(0, 12, 3):
        expected = add_and_sum(numpy.array(data[start : start + 3, 0]), numpy.array(data[start : start + 3, 1]))
        assert jitted(data[start : start + 3, 0], data[start : start + 3, 1]) == expected
    assert data[:, 0].tolist() == list(range(1, 24, 2))
    assert_ran(jitted)


def test_a_write_to_an_array_with_no_axes():
    check(lambda count: np.add(count, 1000, out=count), [(np.array(k),) for k in (1, 2, 3)])


def test_read_only_arguments():
    frozen = numpy.ones(3)
    frozen.setflags(write=False)
    jitted = minipy.jit(add_and_sum)
    jitted(numpy.ones(3), numpy.ones(3))
    with pytest.raises(ValueError, match="read-only"):
        jitted(frozen, numpy.ones(3))
    assert frozen.tolist() == [1, 1, 1]
    tail = minipy.jit(lambda x: x[1:])
    assert [tail(x).flags.writeable for x in (frozen, numpy.ones(3), frozen)] == [False, True, False]


def test_results_alias_as_eager_ones_do():
    def views(x):
        y = x * 2
        return x, x[::-1], y, y[1:], x * 2, x.copy(), np.zeros(4), np.sort(x), np.sort(x)

    jitted = minipy.jit(views)
    for seed in range(3):
        ours, theirs = vector(seed), vector(seed)
        got, expected = jitted(ours), views(theirs)
        for k, (a, b) in enumerate(zip(got, expected, strict=True)):
            a += k
            b += k
        assert got[0] is ours
        assert_same(got, expected)
    assert_ran(jitted)


def test_rebinding_in_an_argument():
    def step(params):
        params["w"], params["rate"] = params["w"] * params["rate"], params["rate"] / 2

    check(step, [({"w": x, "rate": float(x[0])},) for (x,) in vectors()])


def test_adding_to_an_argument_stays_eager():
    def step(params):
        params["w"] = params["w"] * 2
        params["log"].append((1, params["w"].sum()))

    check(step, [({"w": x, "log": []},) for (x,) in vectors()], because="adds to or removes from an argument")


def test_other_dtypes_and_empty_arrays():
    check(lambda x: x * 2 + x[::-1], [(np.arange(3).astype(t) + k,) for t in ("f2", "c16") for k in (0, 1)], traces=2)
    check(lambda x: (x * 2, x.sum()), [(np.zeros((0, 3)),)] * 2)
    jitted = minipy.jit(lambda x: x * 2)
    assert [jitted(np.array([k], object))[0] for k in "ab"] == ["aa", "bb"]
    assert counts(jitted)[0] == 0
