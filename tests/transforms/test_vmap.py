"""`vmap` gives what a loop over the examples gives, and runs the function once where it can."""

import copy
import dataclasses
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minipy
import minipy.numpy as np
from minipy import grad, jit, vmap

RANDOM = numpy.random.default_rng(0)
XS, W = RANDOM.normal(size=(6, 4)), RANDOM.normal(size=(5, 4))
LABELS = numpy.array([3, 0, 3, 1, 4, 0])


def counted(function):
    def counting(*args, **kwargs):
        counting.calls.append(None)
        return function(*args, **kwargs)

    counting.calls = []
    return counting


def loops(function, *args):
    """Return the reasons for which the statistics say that a call looped."""
    stats = minipy.get_global_policy().stats
    stats.reset()
    function(*args)
    return " ".join(f"{name}: {why}" for name, why in stats.fallbacks)


@dataclasses.dataclass
class Pair:
    left: object
    right: object


def test_axes_are_nested_like_the_arguments_and_results():
    def f(pair, table, scale, *, shift):
        return {"sum": pair.left + pair.right * table["w"] + shift, "rest": (scale * 2, None, table["name"])}

    mapped = vmap(f, (Pair(-1, None), {"w": 0, "name": 0}, None), {"sum": 1, "rest": None})
    found = mapped(Pair(XS.T, W[0]), {"w": XS, "name": "text"}, 1.5, shift=LABELS)
    assert_allclose(found["sum"], (XS + W[0] * XS + LABELS[:, None]).T)
    assert found["rest"] == (3.0, None, "text")


def test_a_result_that_ignores_the_example_is_repeated():
    found = vmap(lambda x: (1.5, np.ones(2), True))(XS)
    assert [x.shape for x in found] == [(6,), (6, 2), (6,)]
    found[1][0] = 5
    assert found[1][1, 0] == 1


@pytest.mark.parametrize("count", [0, 1, 2])
def test_short_batches(count):
    assert_allclose(vmap(lambda x: W @ x / x.sum())(XS[:count]), XS[:count] @ W.T / XS[:count].sum(1)[:, None])


def test_a_result_shares_no_memory_with_the_argument():
    xs = np.array(XS)
    vmap(lambda x: x[::2])(xs)[...] = 0
    assert_array_equal(xs, XS)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"lengths \[6, 5\]", lambda: vmap(np.add)(XS, W)),
        (ValueError, "no axis to map", lambda: vmap(np.sin, None)(XS)),
        (ValueError, r"axis 2 of an argument of shape \(6, 4\)", lambda: vmap(np.sin, 2)(XS)),
        (ValueError, "make an array of a list", lambda: vmap(np.sin)([1.0, 2.0])),
        (ValueError, r"in_axes has the members \[0\]", lambda: vmap(np.add, (0,))(XS, XS)),
        (TypeError, "in_axes must be an int", lambda: vmap(np.sin, "rows")(XS)),
        (ValueError, "depends on the example", lambda: vmap(np.sin, 0, None)(XS)),
        (ValueError, "depends on the example", lambda: vmap(lambda x: float(x[0]), 0, None)(XS)),
        (ValueError, "out_axes has the axis 3", lambda: vmap(np.sin, 0, 3)(XS)),
        (ValueError, "results of one shape", lambda: vmap(lambda x: x[x > 0])(XS)),
        (ValueError, "nested alike", lambda: vmap(lambda x: (x,) if x[0] > 0 else [x, x])(XS)),
        (TypeError, "takes a function", lambda: vmap(XS)),
        (TypeError, "one is a function", lambda: vmap(lambda x: lambda: x)(XS)),
        (IndexError, "out of bounds", lambda: vmap(lambda i: np.array(W[:4])[i])(LABELS)),
    ],
)
def test_mistakes(error, message, call):
    with pytest.raises(error, match=message):
        call()


def one_hot(x, label):
    y = np.zeros(5)
    y[label] = x[0]
    y[label] += 1
    return y


def masked(x, label):
    y = x.copy()
    y[y < 0] = 0
    y[1:] -= y[:-1]
    return y


ONCE = {
    "a row that the example names": lambda x, label: np.array(W)[label] @ x + np.array(W)[label, ::2].sum(),
    "a write at a place that it names": one_hot,
    "writes through a mask and a view": masked,
    "branches that all take alike": lambda x, label: x if x.sum() < 100 and label >= 0 else -x,
    "minipy's math": lambda x, label: minipy.math.exp(x[0]) * minipy.math.sqrt(label + 1),
    "a table": lambda x, label: np.interp(x, np.linspace(-2, 2, 5), W[:, 0]),
    "one matrix for all": lambda x, label: np.linalg.solve(W.T @ W, x),
    "single precision": lambda x, label: x.astype("f4") * 0.1 + W[0].astype("f4"),
}


@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", ONCE)
def test_one_run_serves(name, wrap):
    function = counted(ONCE[name])
    expected = np.stack([ONCE[name](np.array(x), label) for x, label in zip(XS, np.array(LABELS), strict=True)])
    assert not loops(vmap(function), XS, LABELS)
    assert len(function.calls) == 1
    mapped = wrap(vmap(ONCE[name]))
    assert not loops(mapped, XS[::-1].copy(), LABELS[::-1].copy())
    assert not loops(wrap(grad(lambda xs: np.sin(vmap(ONCE[name])(xs, LABELS)) * xs.sum())), XS)
    found = mapped(XS, LABELS)
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, rtol=1e-5)


def newton(x, label):
    root, trips = 1 + abs(x[0]) * 10.0**label, 0
    while abs(root * root - 2) > 1e-9:
        root, trips = (root + 2 / root) / 2, trips + 1
    return trips + root


def through_a_row(x, label):
    table = np.zeros((5, 4))
    row = table[label]
    row += x
    table[:, 0] = 7
    return table.sum(axis=1) * row[0]


def caught(x, label):
    try:
        return np.linalg.cholesky(np.diag(x[:1]))[0, 0]
    except np.linalg.LinAlgError:
        return -1.0


def seen_early(x, label):
    buffer = np.zeros(4)
    plain = numpy.asarray(buffer)
    buffer[:] = x
    return math.fsum(plain)


def in_a_thread(x, label):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(np.sin, x).result()


def seeded(x, label):
    return x + np.random.default_rng(label).normal(size=4)


DIVERGING = [
    newton,
    through_a_row,
    caught,
    seen_early,
    in_a_thread,
    seeded,
    lambda x, label: x[x > 0].sum(),
    lambda x, label: x[:label].sum(),
    lambda x, label: sum(x[0] ** k for k in range(label)),
    lambda x, label: math.erf(x[0]) + max(x),
    lambda x, label: [x[0], 1.5, 2][label % 3],
    lambda x, label: abs(np.linalg.eigvals(x.reshape(2, 2)).imag).sum(),
    lambda x, label: np.unique(np.round(x)).sum(),
    lambda x, label: len(f"{x[0]:.0f}"),
    lambda x, label: np.array(x.tolist()),
    lambda x, label: np.spacing(x),
    lambda x, label: vmap(lambda y: y if y > x[0] else label * 1.0)(x),
]


@pytest.mark.parametrize("function", DIVERGING)
def test_examples_may_go_their_own_ways(function):
    expected = [function(np.array(x), label) for x, label in zip(XS, np.array(LABELS), strict=True)]
    assert_allclose(vmap(function)(XS, LABELS), numpy.array(expected, float))


def test_examples_that_agree_share_a_run():
    function = counted(lambda x: x**2 if x > 0 else -x)
    xs = RANDOM.normal(size=500)
    assert "differs between examples (" in loops(vmap(function), xs)
    assert len(function.calls) == 2


@pytest.mark.parametrize("make", [numpy.array, np.array])
@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.filterwarnings("ignore::minipy.JitWarning")
def test_writes_to_an_argument_happen_once(make, wrap):
    def f(x):
        x *= 2
        if x[0] > 0:
            x[1] += 1

    xs, expected = make(XS.T), XS.copy()
    mapped = wrap(vmap(f, 1))
    for _ in range(3):
        mapped(xs)
        for x in expected:
            f(x)
    assert_allclose(xs, expected.T)


def test_arguments_that_share_memory():
    def f(x, y):
        x += 1
        return y * 2

    xs = XS.copy()
    assert_allclose(vmap(f)(xs, xs), (XS + 1) * 2)


def test_an_array_that_all_examples_write_to_sees_them_in_turn():
    total = np.zeros(4)

    def f(x):
        total[:] += x
        return total * 1

    assert_allclose(vmap(f)(XS), XS.cumsum(0))
    assert_allclose(total, XS.sum(0))


@pytest.mark.parametrize("around", [lambda f: f, jit, grad], ids=["eager", "jit", "grad"])
def test_values_that_the_function_keeps_are_each_example_s(around):
    kept = []
    mapped = around(vmap(lambda x: kept.append(x * 2) or x))
    for scale in (1, 2, 3):
        mapped(XS * scale)
    assert_allclose(np.stack(kept), numpy.concatenate([XS * 2, XS * 4, XS * 6]))


@pytest.mark.parametrize("around", [lambda f: f, jit])
@pytest.mark.parametrize("penalty", [lambda x: x, np.sum])
def test_a_kept_value_that_an_outer_gradient_saves_too(penalty, around):
    def loss(w):
        penalties = []

        def layer(x):
            penalties.append(penalty(w * x))
            return penalties[-1] ** 2

        return np.sum(vmap(layer)(XS)) + np.sum(np.stack(penalties))

    terms = numpy.array([penalty(x) for x in XS])
    slope = around(grad(loss))
    for w in (0.5, 2.0):
        assert_allclose(slope(w), numpy.sum(2 * w * terms**2 + terms))


def test_values_that_only_an_outer_gradient_saves_cost_no_loop():
    function = counted(lambda w, x: np.sum(np.tanh(w * x) ** 2) ** 2)
    grad(lambda w: np.sum(vmap(function, (None, 0))(w, XS)))(0.5)
    assert len(function.calls) == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda: numpy.random.default_rng().random(),
        lambda make=numpy.random.RandomState: make().rand(),
        lambda: random.Random().random(),
        random.SystemRandom().random,
    ],
)
def test_draws_on_the_systems_randomness_differ_between_examples(draw):
    assert len(set(vmap(lambda: draw(), axis_size=5)().tolist())) == 5


def test_a_custom_operator_loops_and_says_so():
    @minipy.customop("numpy")
    def softplus(x):
        assert x.shape == (4,)
        return numpy.logaddexp(0, x)

    softplus.def_grad(lambda ans, x: lambda g: g / (1 + numpy.exp(-x)))
    function = counted(lambda x: softplus(x).sum())
    assert_allclose(vmap(grad(function))(XS), 1 / (1 + numpy.exp(-XS)))
    assert len(function.calls) == 1
    assert "softplus: vmap loops" in loops(vmap(function), XS)


OURS, NUMPYS = np.random.default_rng(0), numpy.random.default_rng(0)
DRAWS = {
    "the global generator": lambda: np.random.rand(),
    "a generator": lambda: OURS.uniform(size=2)[0],
    "a permutation": lambda: OURS.permutation(1000)[0] / 1000,
    "one of NumPy's": lambda: NUMPYS.uniform(),
    "NumPy's global one": lambda: numpy.random.rand(),
    "Python's": lambda: random.random(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_differ_between_examples(name):
    numpy.random.seed(0), random.seed(0)
    found = numpy.asarray(vmap(DRAWS[name], axis_size=200)())
    assert len(set(found)) > 150 and abs(found.mean() - 0.5) < 0.08


def test_draws_under_jit_differ_between_examples_and_calls():
    rng = np.random.default_rng(0)
    noisy = jit(vmap(lambda x: x.astype("f4") * rng.normal()))
    found = [noisy(numpy.ones((50, 2))) for _ in range(3)]
    assert noisy.counts.compiled == 2 and found[2].dtype == numpy.float32
    assert len(numpy.unique(found)) == 150


def test_a_branch_on_a_draw_is_not_biased():
    rng = np.random.default_rng(0)

    def throws():
        count = 1
        while rng.uniform() < 0.5:
            count += 1
        return count

    found = numpy.asarray(vmap(throws, axis_size=4000)())
    assert_allclose(numpy.bincount(found)[1:4] / 4000, [1 / 2, 1 / 4, 1 / 8], atol=0.025)


def test_a_loop_of_draws_under_jit():
    rng = np.random.default_rng(0)

    def walk(x):
        for _ in range(2000):
            x = x + rng.normal() / math.sqrt(2000)
        return x

    walks = jit(vmap(walk))
    found = numpy.array([walks(numpy.zeros(200)) for _ in range(3)])
    assert walks.counts.compiled == 2
    assert len(numpy.unique(found)) == 600 and abs(found.std() - 1) < 0.1


def test_trips_that_differ_need_one_program():
    def halvings(x):
        while x > 1:
            x = x / 2
        return x**2

    slopes = jit(vmap(grad(halvings)))
    for xs in RANDOM.uniform(0.1, 1000, (4, 30)):
        halved = 2.0 ** numpy.ceil(numpy.log2(xs)).clip(0)
        assert_allclose(slopes(xs), 2 * xs / halved**2)
    assert slopes.counts.compiled == 3


def test_a_jitted_function_is_compiled_with_its_batch():
    slopes, stats = vmap(grad(jit(lambda x: np.sum(np.sin(x))))), minipy.get_global_policy().stats
    slopes(XS), stats.reset()
    assert_allclose(slopes(XS * 2), numpy.cos(XS * 2))
    assert sum(stats.calls["jit"].values()) == 1


def test_copies_and_pickles():
    mapped = vmap(numpy.dot, (0, None))
    for twin in (copy.deepcopy(mapped), pickle.loads(pickle.dumps(mapped))):
        assert_allclose(twin(XS, W[0]), XS @ W[0])


def test_jacobians_batch_their_passes_in_chunks(monkeypatch):
    a, x = RANDOM.normal(size=(90, 70)), RANDOM.normal(size=70)
    expected = a / numpy.cosh(a @ x)[:, None] ** 2
    for most in (1 << 26, 60_000, 100):
        monkeypatch.setattr(minipy.transforms.jacobians, "_CHUNK_BYTES", most)
        assert_allclose(minipy.jacobian(lambda x: np.tanh(a @ x))(x), expected, atol=1e-14)
        assert_allclose(minipy.jacobian(lambda x: np.tile(np.tanh(a @ x), 3))(x)[90:180], expected, atol=1e-14)


def test_a_kernel_writes_each_example_s_output():
    kernels = minipy.kernels.build("""
    template <typename T> MINIPY_KERNEL void cube(int64_t n, const T* x, T factor, T* out) {
        parfor(n, [&](int64_t i) { out[i] = factor * x[i] * x[i] * x[i]; });
    }""")

    def cubed(x):
        out = np.empty(x.shape)
        kernels.cube(x.size, x, x[0], out)
        return out

    assert_allclose(vmap(cubed)(XS), XS**3 * XS[:, :1])
