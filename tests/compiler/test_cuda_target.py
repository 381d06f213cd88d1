"""Compiled calls on a GPU; and everywhere, the same generated code run on the host and built by nvcc."""

import re
import shutil
import subprocess
from functools import partial

import numpy
import pytest
from cuda_on_host import DRIVER, CudaOnHostPolicy
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy.compiler.graph.formulas import FORMULAS
from minipy.compiler.jit import jit
from minipy.engines.cupy.driver import KernelRun
from minipy.native import nvrtc


@pytest.fixture
def on_host():
    minipy.set_global_policy(CudaOnHostPolicy())
    yield
    minipy.set_global_policy("auto")


@pytest.fixture(params=["on_host", "gpu"])
def target(request):
    request.getfixturevalue(request.param)


def reductions(np, x):
    results = [f(x, axis=axis) for f in (np.sum, np.max) for axis in (None, 0, 1, 2, (0, 2), (1, 2))]
    return results + [np.any(x > 2, axis=1), np.sum(x > 0, axis=0), np.min(x.T, axis=0), np.prod(x[:, :3], axis=1)]


def rows(np, x):
    x = x - np.mean(x, axis=-1, keepdims=True)
    scale = np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-5)
    weights = np.exp(x / scale - np.max(x / scale, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True), scale


def products(np, a, b):
    square = a[0, 0] @ b[0]
    return a @ b, a @ b[0], b.swapaxes(1, 2) @ a.swapaxes(2, 3), square + a[1, 1] @ b[1], a[::-1] @ b, a @ b[0, :, 0]


def writes(np, u, v):
    for _ in range(3):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
        u[0] = u[1] * v[0]
    v[np.argmax(v)] = 0
    np.add.at(v, np.argmax(u, axis=0), u[0])
    v[[1, 1, 2]] = u[1, :3]
    return u[np.argmin(u, axis=0)], np.cumsum(v), np.linalg.solve(u + 9 * np.eye(7), v), np.fft.fft(v).imag


def every_formula(np, x, y):
    names = [name for name in FORMULAS if isinstance(getattr(numpy, name, None), numpy.ufunc)]
    ufuncs = [getattr(np, name) for name in names if "f" in FORMULAS[name].kinds]
    whole = (5 * x).astype(int), (5 * y).astype("int32")
    shifted = [whole[0] << whole[1], whole[0] >> whole[1]]
    return [f(*(x, y)[: f.nin]) for f in ufuncs] + shifted + [whole[0] // whole[1], whole[0] % whole[1], abs(~whole[1])]


PROGRAMS = [
    (reductions, [(3, 70, 5)]),
    (reductions, [(2, 3, 5000)]),
    (reductions, [(700, 3, 2)]),
    (rows, [(9, 7)]),
    (rows, [(2, 3, 300)]),
    (products, [(2, 3, 4, 5), (3, 5, 6)]),
    (writes, [(7, 7), (7,)]),
    (every_formula, [(40,), (40,)]),
]


def compare(function, shapes, dtype=float):
    compiled = jit(partial(function, np))
    with numpy.errstate(all="ignore"):
        for seed in range(3):
            inputs = [
                numpy.random.default_rng([seed, k]).standard_normal(s).astype(dtype) for k, s in enumerate(shapes)
            ]
            given = [np.array(x) for x in inputs]
            assert_same(compiled(*given), function(numpy, *inputs), scale=10)
            assert_same(given, inputs)
    assert "2 compiled calls" in compiled.explain(), compiled.explain()


@pytest.mark.parametrize(("function", "shapes"), PROGRAMS)
def test_programs_match_numpy(target, function, shapes):
    compare(function, shapes)


def test_single_precision(target):
    compare(*PROGRAMS[4], dtype="float32")
    compare(*PROGRAMS[5], dtype="float32")


def overflowing(np, x, y):
    """A compiler that assumes no overflow can decide each of these comparisons without its arithmetic."""
    big, at = x.dtype.type(numpy.iinfo(x.dtype).max // 2 - 2), np.arange(x.size) % 3
    values = [x + y, x - y, x * y, x * big, -x, np.square(x), x**3, abs(x), x // y, x % y]
    signs = [x + big > x, x - big < x, x * big > 0, -x < 0, np.square(x) >= 0, abs(x) >= 0, x * x // x == x]
    odd, totals = (x | 1).reshape(4, -1), np.zeros(3, x.dtype)
    folded = [f(odd, axis=axis, dtype=x.dtype) for f in (np.sum, np.prod) for axis in (None, 0, 1)]
    np.add.at(totals, at, x)
    y += x
    return *values, *signs, *folded, np.sum(x), np.prod(odd), totals


def extremes(dtype, seed):
    low, high = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
    edges = numpy.array([low, low + 1, high, high - 1, high // 2 + 1, -1 if low else 2, 0, 1], dtype)
    drawn = numpy.random.default_rng(seed).integers(low, high, (2, 64), dtype, endpoint=True)
    return numpy.r_[edges.repeat(8), drawn[0]], numpy.r_[numpy.tile(edges, 8), drawn[1]]


@pytest.mark.compilers  # only clang's sanitizer sees two uint16 overflow as ints
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("where", ["cpu", "on_host", "gpu"])
def test_integers_wrap_around(request, where, dtype):
    if where != "cpu":
        request.getfixturevalue(where)
    compiled = jit(partial(overflowing, np))
    with numpy.errstate(all="ignore"):
        for seed in range(3):
            inputs = extremes(dtype, seed)
            given = [np.array(x) for x in inputs]
            for got, expected in zip((*compiled(*given), *given), (*overflowing(numpy, *inputs), *inputs), strict=True):
                assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())
    assert compiled.counts.compiled == 2, compiled.explain()


def test_the_emulation_notices_signed_overflow():
    source = b'extern "C" void k(long long* table, const long long* a) { table[0] = a[0] * 3; }'
    words = numpy.array([0, 2**62])
    with pytest.raises(AssertionError, match="overflowed"):
        DRIVER.graph([KernelRun(DRIVER.load(source)("k"), 1, 1, words.ctypes.data, words.ctypes.data + 8)])()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_keeps_a_product_that_may_overflow(on_host, tmp_path):
    jit(lambda x: x * 1103515245 > 0)(np.arange(5, dtype="i4"))
    (tmp_path / "k.cu").write_text(DRIVER.sources[-1])
    subprocess.run(["nvcc", *nvrtc.OPTIONS, "-arch=sm_90", "-ptx", "k.cu"], cwd=tmp_path, check=True)
    assert re.search(r"mul\.lo\.[su]32.*1103515245", (tmp_path / "k.ptx").read_text())


@pytest.mark.parametrize("dtype", [">f8", ">i4", ">c16", "g", "G"])
def test_dtypes_that_a_card_lacks_stay_on_the_host(target, dtype):
    def in_and_out(np, x, y):
        x[1:] += x[:-1]
        return x * 2, x[::-1].copy(), y.astype(dtype), y + 1

    def only_inside(np, x, y):
        return (y.astype(dtype) * 2).real.astype(float) + 1

    def through_a_view(np, x, y):
        x.view("u1")[-1] ^= 1
        y.view(">f8")[0] = 2
        return y * 2

    for function in (in_and_out, only_inside, through_a_view):
        compiled = jit(partial(function, np))
        for start in range(3):
            inputs = [numpy.arange(start, start + 4).astype(dtype), numpy.arange(4.0) + start]
            given = [np.array(inputs[0]), np.array(inputs[1]) + 0]
            assert_same(compiled(*given), function(numpy, *inputs))
            assert_same(given, inputs)


def test_graphs_share_one_workspace(gpu):
    def smooth(a):
        for _ in range(25):
            a = np.linalg.inv(a @ a.T + np.eye(4))  # each inverse ends a graph
        return a

    pool, compiled = pytest.importorskip("cupy").get_default_memory_pool(), jit(smooth)
    before = pool.used_bytes()
    results = [compiled(np.eye(4)) for _ in range(3)]
    assert compiled.counts.compiled == 2 and pool.used_bytes() - before < 48 << 20
    assert_same(results[2], results[0].asnumpy())


def loss(params, x, labels):
    scores = np.maximum(x @ params["w"] + params["b"], 0) @ params["v"]
    scores = scores - np.max(scores, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(scores), axis=1)) - scores[np.arange(len(x)), labels])


def train(params, x, labels, rate):
    value, gradients = minipy.value_and_grad(loss)(params, x, labels)
    for name in params:
        params[name] -= rate * gradients[name]
    return value


def test_training_step_stays_on_the_card_and_checks_its_labels(target):
    rng = numpy.random.default_rng(0)
    start = {"w": rng.normal(size=(5, 8)), "b": rng.normal(size=8), "v": rng.normal(size=(8, 3))}
    ours, theirs = ({name: np.array(x) for name, x in start.items()} for _ in range(2))
    x, labels = np.array(rng.normal(size=(24, 5))), np.array(rng.integers(3, size=24))
    step = jit(train)
    step(ours, x[:6], labels[:6], 0.1)
    np.record_op_stat()
    values = [step(ours, x[k : k + 6], labels[k : k + 6], 1 / k) for k in (6, 12, 18)]
    assert not [route for route in np.policy.op_stat()["bytes_moved"] if route[1] == "NumPy"]
    assert "3 compiled calls" in step.explain()
    with pytest.raises(IndexError):
        step(ours, x[:6], labels[:6] + 3, 0.1)
    expected = [train(theirs, x[k : k + 6], labels[k : k + 6], 1 / k if k else 0.1) for k in (0, 6, 12, 18)]
    assert [float(v) for v in values] == pytest.approx([float(v) for v in expected[1:]])
    for name in start:
        numpy.testing.assert_allclose(ours[name], theirs[name])


def test_failed_guard_commits_nothing_to_plain_or_resident_arrays(target):
    def halve(x, calls):
        calls += 1
        if np.sum(x) > 1:
            x /= 2
        return x * 1

    compiled, calls = jit(halve), numpy.zeros(1)
    for value, expected in [(4.0, 2.0), (8.0, 4.0), (0.25, 0.25), (6.0, 3.0), (0.5, 0.5)]:
        x = np.full(2, value)
        assert compiled(x, calls).tolist() == x.tolist() == [expected] * 2
    assert calls[0] == 5 and "3 compiled calls" in compiled.explain()


def test_a_call_is_one_graph(on_host):
    step = jit(minipy.grad(lambda w, x: np.sum(np.tanh(np.tanh(x @ w) @ w))))
    step(np.eye(4), np.ones((3, 4)))
    before = DRIVER.graphs_launched
    step(np.eye(4), np.ones((3, 4)))
    assert DRIVER.graphs_launched == before + 1


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_generated_cuda_builds_with_nvcc(on_host, tmp_path):
    DRIVER.sources.clear()
    for function, shapes in (PROGRAMS[k] for k in (1, 4, 6, 7)):
        with numpy.errstate(all="ignore"):
            jit(partial(function, np))(*(np.ones(shape) for shape in shapes))
    assert len(DRIVER.sources) == 4
    for number, source in enumerate(DRIVER.sources):
        (tmp_path / f"{number}.cu").write_text(source)
        command = ["nvcc", *nvrtc.OPTIONS, "-arch=sm_90", "-cubin", f"{number}.cu"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
