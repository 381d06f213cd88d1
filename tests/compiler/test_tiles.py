"""Large values that are computed a tile at a time, against the eager call and PyTorch."""

import re

import numpy
import pytest
from jit_oracle import assert_ran

import minipy
import minipy.numpy as np
from minipy import ops
from minipy.compiler.graph import families, tiling
from minipy.compiler.tracing import postponing, recipes

ROWS = 200  # a full tile and a part of one
CAUSAL = numpy.tri(ROWS, dtype=bool)


@pytest.fixture(autouse=True)
def at_small_sizes(monkeypatch):
    monkeypatch.setattr(families, "SMALLEST", 1 << 12)
    monkeypatch.setattr(tiling, "LEAST_SPARED", 1 << 12)
    monkeypatch.setattr(postponing, "SMALLEST", 1 << 17)
    monkeypatch.setattr(recipes, "_ELEMENTS", 1 << 13)


def inputs(shape, seed, dtype="f8"):
    generator = numpy.random.default_rng(seed)
    return [np.array(generator.standard_normal(shape).astype(dtype)) for _ in range(3)]


def softmax(s, axis=-1):
    terms = np.exp(s - s.max(axis=axis, keepdims=True))
    return terms / terms.sum(axis=axis, keepdims=True)


def causal(q, k, v):
    return softmax(np.where(CAUSAL, q @ k.swapaxes(-1, -2) / 4, -np.inf)) @ v


def by_einsum(q, k, v):
    """The heads come last, and share one set of values."""
    return np.einsum("qkh,kd->qhd", ops.softmax(np.einsum("qhd,khd->qkh", q, k), 1), v[:, 0])


def in_place(q, k, v):
    s = (q.reshape(-1, ROWS, 8) @ k.reshape(-1, ROWS, 8).swapaxes(1, 2)).reshape(2, 2, ROWS, ROWS)
    s[..., ~CAUSAL] = -1e4
    s -= s.max(-1)[..., None]
    np.exp(s, out=s)
    return s @ v / s.sum(-1)[..., None]


def head_by_head(q, k, v):
    heads = zip(*(np.split(x, 2, -1) for x in (q, k, v)), strict=True)
    return np.concatenate([(c.T @ softmax(b @ a.T, 0)).T for a, b, c in heads], -1)


def kernel_matrix(x, y, v):
    return np.exp(-((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T)) @ v


def from_differences(x, y, v):
    return np.exp(-np.linalg.norm(x[:, None] - y, axis=-1)) @ v[:, 0]


def with_gradients(function):
    return minipy.value_and_grad(lambda arrays: np.sum(np.sin(function(*arrays))))


def assert_close(got, expected, tolerance=1e-11):
    for a, b in zip(got, expected, strict=True):
        a, b = numpy.asarray(a), numpy.asarray(b)
        assert a.dtype == b.dtype
        numpy.testing.assert_allclose(a, b, rtol=0, atol=tolerance * abs(b[numpy.isfinite(b)]).max(initial=1))


def sweeps(jitted):
    return sum(map(int, re.findall(r"tiles, (\d+) times", jitted.explain())))


def scratch(jitted):
    return int(re.search(r"([\d,]+) bytes of scratch", jitted.explain())[1].replace(",", ""))


def checked(function, shape):
    """Return a compiled value and gradient, once its traced call and its program have matched the eager call."""
    eager = with_gradients(function)
    jitted = minipy.jit(eager)
    for seed in range(2):
        (value, gradients), (true_value, true_gradients) = (f(inputs(shape, seed)) for f in (jitted, eager))
        assert_close([value, *gradients], [true_value, *true_gradients])
    assert_ran(jitted)
    return jitted


@pytest.mark.parametrize(
    ("function", "shape", "matrices"),
    [
        (by_einsum, (ROWS, 3, 8), 3),
        (in_place, (2, 2, ROWS, 8), 4),
        (head_by_head, (ROWS, 10), 1),
        (kernel_matrix, (1000, 3), 1),
        (from_differences, (500, 2), 1),
    ],
)
def test_the_matrix_is_never_stored(function, shape, matrices, monkeypatch):
    filled, fill = [], recipes.Block.fill
    monkeypatch.setattr(recipes.Block, "fill", lambda block: (filled.append(block.root.shape), fill(block)))
    jitted = checked(function, shape)
    assert not filled or function is by_einsum  # whose traced call copies its weights into another order
    assert scratch(jitted) < matrices * 8 * max(shape) ** 2 / 2, jitted.explain()


def test_attention_against_pytorch():
    torch = pytest.importorskip("torch")
    jitted = minipy.jit(with_gradients(causal))
    for seed in range(2):
        arrays = inputs((2, 3, ROWS, 16), seed, "f4")
        value, gradients = jitted(arrays)
    leaves = [torch.tensor(x.asnumpy(), requires_grad=True) for x in arrays]
    loss = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True).sin().sum()
    assert_close([value, *gradients], [loss.detach(), *torch.autograd.grad(loss, leaves)], 2e-5)
    assert sweeps(jitted) == 2


@pytest.mark.parametrize("wild", [numpy.inf, numpy.nan])
@pytest.mark.parametrize("which", range(3))
def test_inf_and_nan_land_where_they_do_eagerly(which, wild):
    """A masked weight of zero times an infinite value is NaN, so those products must not be skipped."""
    forward, backward = minipy.jit(causal), minipy.jit(with_gradients(causal))
    arrays = inputs((2, ROWS, 16), 0, "f4")
    forward(*arrays), backward(arrays)
    arrays[which][1, 150, 3] = wild
    with numpy.errstate(all="ignore"):
        assert_close([forward(*arrays)], [causal(*arrays)], 1e-5)
        assert_close(backward(arrays)[1], with_gradients(causal)(arrays)[1], 1e-4)
    assert_ran(forward)
    assert (sweeps(forward), sweeps(backward)) == (1, 2)


def behind_a_mask(q, k, v, mask):
    return softmax(q @ k.T + mask) @ v


MASKED = minipy.jit(minipy.grad(lambda arrays, mask: np.sum(np.sin(behind_a_mask(*arrays, mask)))))


@pytest.mark.parametrize(
    ("fill", "change"),
    [
        (-numpy.inf, lambda q, k, mask: None),
        (-1e4, lambda q, k, mask: None),
        (-20.0, lambda q, k, mask: None),
        (1e4, lambda q, k, mask: None),
        (-1e4, lambda q, k, mask: k.__setitem__(-1, 1e4 * q[5])),  # a score that outweighs its mask
        (-1e4, lambda q, k, mask: mask.__setitem__(9, -1e4)),  # a row with nothing but masked scores
        (-1e4, lambda q, k, mask: mask.__setitem__((9, -20), 0)),
        (-1e4, lambda q, k, mask: mask.__setitem__((9, slice(10)), -2e4)),
    ],
)
def test_masked_columns_are_left_out_only_if_they_count_for_nothing(fill, change):
    arrays, mask = inputs((ROWS, 4), 0), np.where(CAUSAL, 0, fill)
    change(*arrays[:2], mask)
    expected = with_gradients(lambda *arrays: behind_a_mask(*arrays, mask))(arrays)[1]
    for _ in range(2):
        assert_close(MASKED(arrays, mask), expected, 1e-7)
    assert_ran(MASKED)
    assert MASKED.explain().count("short of masked columns") == 2


def test_a_matrix_that_is_needed_whole_is_stored():
    def symmetric(q, k, v):
        s = np.tanh(q @ k.T)
        return (s + s.T - s.max(axis=0)) @ v

    assert scratch(checked(symmetric, (ROWS, 4))) >= 8 * ROWS**2


def test_an_iteration_does_not_repeat_its_matrix():
    def balanced(x, y, v):
        kernel, u = np.exp(x @ y.T / 4), np.ones(ROWS)
        for _ in [0] * 4:
            u = 1 / (kernel @ (1 / (u @ kernel)))
        return u[:, None] * (kernel @ v)

    assert sweeps(checked(balanced, (ROWS, 4))) <= 2


def test_an_operand_that_is_overwritten_between_the_passes():
    def overwriting(q, k, v):
        q = q * 2
        weights = softmax(q @ k.T)
        q[::2] = 1
        return weights @ v + q

    assert sweeps(checked(overwriting, (ROWS, 4))) == 2


def test_a_traced_call_keeps_the_values_that_were_there_at_the_time():
    """Its scores are computed late: here after writes to their operands, and after the call has gone eager."""

    def late(q, k, bias):
        s = q @ k.T + bias
        twice = s * 2
        s -= 1
        q *= 3
        numpy.ndarray.fill(plain, 0)
        k[0] = 0
        return s, twice.sum(0), twice[3]

    results = []
    for function in (late, minipy.jit(late)):
        plain = numpy.linspace(0, 1, ROWS)
        results.append(function(*inputs((ROWS, 4), 0)[:2], plain))
    assert_close(*results)


def test_a_traced_call_with_nan_behind_a_mask():
    def function(q, k, v):
        return np.where((np.arange(ROWS) != 7)[:, None], softmax(q @ k.T) @ v, 0)

    arrays = inputs((ROWS, 4), 0)
    arrays[0][7] = numpy.nan
    jitted = minipy.jit(with_gradients(function))
    with numpy.errstate(all="ignore"):
        for _ in range(2):
            assert_close(jitted(arrays)[1], with_gradients(function)(arrays)[1])
    assert_ran(jitted)


def test_bad_shapes_raise_as_they_do_eagerly():
    q, k, v = inputs((ROWS, 4), 0)
    for function in (lambda: q @ k.T + v, lambda: q @ k.T @ v.T, lambda: (q @ k.T).__iadd__(v)):
        with pytest.raises(ValueError):
            minipy.jit(function)()
