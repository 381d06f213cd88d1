"""Users' kernels: on the CPU, on a GPU, and as CUDA that runs on the host."""

import importlib.util
import pickle
import shutil
import subprocess

import numpy
import pytest
from cuda_grid_on_host import DRIVER, CudaGridOnHostPolicy
from engine_scope import using
from jit_oracle import check, vector, vectors

import minipy
import minipy.numpy as np
from minipy.engines.cupy.driver import compile_cuda
from minipy.kernels import build, launch
from minipy.native import nvrtc
from minipy.ops import _focal_loss, _iou_loss, _roi_align

KERNELS = build("""
#include <cstdint>
template <typename T>
MINIPY_KERNEL void scale(int64_t n, const T* x, T factor, T* out) {
    parfor(n, [&](int64_t i) { out[i] = factor * x[i]; });
}

// Every loop reads what other iterations of the one before wrote, and the data decides how many there are.
MINIPY_KERNEL void smooth(int n, double limit, double* u, double* spare, int32_t* rounds) {
    while (reduce_max(n, [&](int64_t i) { return u[i]; }) > limit) {
        parfor(n, [&](int64_t i) { spare[i] = (u[i] + u[(i + 301) % n]) / 2; });
        const double first = u[0] + spare[0];
        parfor(n, [&](int64_t i) { u[i] = spare[n - 1 - i] - first / 16; });
        atomic_add(rounds, 1);
    }
}

struct Best { double value; int64_t at; };
template <class T>
MINIPY_KERNEL void summary(const int64_t n, T const* __restrict__ x, T* const out) {
    const auto term = [&](int64_t i) { return x[i]; };
    out[0] = reduce_sum(n, term), out[1] = reduce_min(n, term), out[2] = reduce_max(n, term);
    const auto better = [](Best a, Best b) { return b.value > a.value ? b : a; };
    out[3] = reduce(n, Best{-INFINITY, -1}, [&](int64_t i) { return Best{double(x[i]), i}; }, better).at;
}

MINIPY_KERNEL void normalize(int64_t rows, int64_t columns, double* x) {
    parfor(rows, [&](int64_t i) {
        const double total = reduce_sum(columns, [&](int64_t j) { return x[i * columns + j]; });
        parfor(columns, [&](int64_t j) { x[i * columns + j] /= total; });
    });
}

MINIPY_KERNEL void tally(size_t n, float* a, double* b, int8_t* c, uint16_t* d, int* e, long long* f) {
    parfor(n, [&](int64_t i) {
        const int k = i % 3;
        atomic_add(a + k, 1), atomic_add(b + k, 0.5), atomic_add(c + k, -1);
        atomic_add(d + k, 3), atomic_add(e + k, -k), atomic_add(f + k, -i);
    });
}

template <typename T> MINIPY_DEVICE T mixture(T x) {
    return exp(x) + log1p(x) + tanh(x) + pow(x, T(1.5)) + rsqrt(x) + erf(x) + min(x, 1) + max(int64_t(0), 1) + M_PI;
}
template <typename T, typename Count>
MINIPY_KERNEL void maths(Count n, bool negate, uint8_t shift, float gain, T* x) {
    parfor(n, [&](int64_t i) { x[i] = (negate ? -gain : gain) * mixture(x[i]) + shift; });
}
""")
scale = KERNELS.scale


@pytest.fixture
def on_host():
    with using("numpy"):
        minipy.set_global_policy(CudaGridOnHostPolicy())
        yield


@pytest.fixture(params=["numpy", "cuda on the host", "gpu"])
def device(request):
    if request.param == "cuda on the host":
        yield request.getfixturevalue("on_host")
    else:
        with using(request.param):
            yield


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_types_come_from_the_arrays(engine, dtype):
    x, out = np.arange(5000, dtype=dtype) + 1, np.zeros(5000, dtype)
    assert scale(x.size, x, out=out, factor=3) is None
    numpy.testing.assert_array_equal(out + 0, 3 * numpy.arange(1, 5001))


def test_each_loop_ends_before_what_follows(device):
    start = numpy.random.default_rng(0).uniform(size=1000)
    start[0] = 1
    u, rounds = np.array(start), np.zeros(1, "int32")
    KERNELS.smooth(1000, 0.7, u, np.empty(1000), rounds)
    expected, count = start, 0
    while expected.max() > 0.7:
        spare = (expected + numpy.roll(expected, -301)) / 2
        expected, count = spare[::-1] - (expected[0] + spare[0]) / 16, count + 1
    assert rounds[0] == count > 1
    numpy.testing.assert_array_equal(u, expected)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_reductions(device, dtype):
    for n in (1, 2000):
        x, out = numpy.random.default_rng(n).permutation(n).astype(dtype) - 5000, np.zeros(4, dtype)
        KERNELS.summary(n, np.array(x), out)
        assert out.tolist() == [x.sum(), x.min(), x.max(), x.argmax()]
    KERNELS.summary(0, np.array(x), out)
    ends = [numpy.inf, -numpy.inf] if dtype == "float64" else [2**31 - 1, -(2**31)]
    assert out.tolist() == [0, *ends, -1]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_sums_wrap_around(device, dtype):
    x, out = numpy.full(2001, numpy.iinfo(dtype).max - 2, dtype), np.zeros(4, dtype)
    KERNELS.summary(len(x), np.array(x), out)
    assert out[0] == x.sum(dtype=dtype)


def test_reductions_keep_nan(device):
    out = np.zeros(4)
    KERNELS.summary(3, np.array([1, numpy.nan, 2]), out)
    assert np.isnan(out[:3]).all()


def test_loops_inside_a_loop(device):
    start = numpy.random.default_rng(0).uniform(size=(300, 7))
    x = np.array(start)
    KERNELS.normalize(*x.shape, x)
    numpy.testing.assert_allclose(x, start / start.sum(axis=1, keepdims=True))


def test_atomic_add(device):
    totals = [np.zeros(3, dtype) for dtype in ("float32", "float64", "int8", "uint16", "int32", "int64")]
    KERNELS.tally(30_000, *totals)
    expected = [[10_000] * 3, [5000] * 3, [-16] * 3, [30_000] * 3, [0, -10_000, -20_000]]
    assert [x.tolist() for x in totals] == [*expected, [-sum(range(k, 30_000, 3)) for k in range(3)]]


def test_maths_helpers_and_scalars(device):
    special = pytest.importorskip("scipy.special")
    v = numpy.array([0.25, 2.0])
    x = np.array(v)
    KERNELS.maths(2, True, numpy.int64(200), np.sum(np.ones(2)), x)
    total = numpy.exp(v) + numpy.log1p(v) + numpy.tanh(v) + v**1.5 + v**-0.5 + special.erf(v) + numpy.minimum(v, 1)
    numpy.testing.assert_allclose(x, 200 - 2 * (total + 1 + numpy.pi))


def test_views_are_seen_in_c_order_and_inputs_as_they_were(device):
    def run(np, scale):
        a, b = np.arange(24.0).reshape(4, 6) + 0, np.ones((6, 8))
        scale(12, a[::-1, ::2].T, 2, b[::2, ::-2])
        scale(3, np.broadcast_to(a[1, 1], 3), 3, b[1, ::2])  # the last element stays
        scale(23, a.reshape(-1)[:-1], -1, a.reshape(-1)[1:])
        return a, b

    def plain(n, x, factor, out):
        out.flat[:n] = factor * x.reshape(-1)[:n]

    for got, expected in zip(run(np, scale), run(numpy, plain), strict=True):
        numpy.testing.assert_array_equal(got, expected)


def test_numpy_arrays_even_unaligned():
    x, out = numpy.arange(4.0), numpy.zeros(33, "u1")[1:].view(float)
    scale(4, x, 2.0, out)
    assert out.tolist() == [0, 2, 4, 6]


def test_a_minipy_array_over_numpys_memory_is_written_from_a_card(on_host):
    plain = numpy.zeros(3)
    scale(3, np.ones(3), 2.0, np.asarray(plain))
    assert plain.tolist() == [2] * 3


def test_arrays_stay_on_the_card_and_one_loop_needs_no_barrier(on_host):
    x, out = np.ones(6) * 2, np.zeros(6)
    np.record_op_stat()
    scale(6, x, 2.0, out)
    KERNELS.summary(6, out, x)
    assert not np.policy.op_stat()["bytes_moved"]
    assert DRIVER.launches[-2:] == [False, True] and x[0] == 24


@pytest.mark.parametrize("device", ["cuda on the host", "gpu"], indirect=True)
def test_a_mix_of_devices_raises(device):
    with pytest.raises(ValueError, match=r"x is on gpu\(0\) and out is on the CPU"):
        scale(3, np.ones(3), 2.0, numpy.zeros(3))


def test_an_engine_that_cannot_launch_falls_back_to_the_cpu():
    with using("separate_memory"):
        scale(3, np.ones(3), 2.0, np.zeros(3))
        assert "cannot launch" in str(np.policy.op_stat()["fallbacks"])


def test_dlpack_arrays():
    torch = pytest.importorskip("torch")
    x, out = torch.arange(6.0, dtype=torch.float64), torch.zeros(6, 2, dtype=torch.float64)
    scale(6, x, 2.0, out[:, 1])
    assert out.tolist() == [[0, 2 * k] for k in range(6)]
    with pytest.raises((BufferError, RuntimeError), match="gradient"):
        scale(6, x.requires_grad_(), 2.0, out[:, 1])


def test_a_read_only_dlpack_array_is_only_read():
    class Lender:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, stream=None):  # the version that cannot promise writable memory
            return numpy.ones(3).__dlpack__()

    out = numpy.zeros(3)
    scale(3, Lender(), 2.0, out)
    assert out.tolist() == [2] * 3
    with pytest.raises(ValueError, match="read-only"):
        scale(3, out, 2.0, Lender())


def test_cupy_arrays_on_the_callers_stream(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.arange(2.0**20), cupy.zeros((2**20, 2))
        scale(x.size, x, 2.0, out[:, 1])
        assert bool((out[:, 1] == 2 * x).all()) and not out[:, 0].any()


def test_torch_tensors_on_the_callers_stream(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(2.0**20, device="cuda")
        out = torch.zeros_like(x)
        scale(x.numel(), x, 2.0, out)
        assert torch.equal(out, 2 * x)


def frozen(x):
    x.setflags(write=False)
    return x


X, OUT = numpy.ones(4), numpy.zeros(4)
WHOLE = numpy.zeros(4, "int32")


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: scale(4, X, 2.0), TypeError, r"takes 4 arguments \(n, x, factor, out\)"),
        (lambda: scale(4, X, 2.0, OUT, 1), TypeError, "not 5"),
        (lambda: scale(4, X, 2.0, OUT, n=4), TypeError, "takes 4 arguments"),
        (lambda: scale(4, X.astype("f"), 2.0, OUT), TypeError, "out .* float64, but x has float32"),
        (lambda: scale(4, X.astype(">f8"), 2.0, OUT), TypeError, "Kernels take"),
        (lambda: scale(4, X * 1j, 2.0, OUT), TypeError, "complex128"),
        (lambda: KERNELS.normalize(2, 2, WHOLE), TypeError, "must have dtype float64, not int32"),
        (lambda: scale(4, [1.0] * 4, 2.0, OUT), TypeError, "x .* not list"),
        (lambda: scale(4, numpy.ma.array(X), 2.0, OUT), TypeError, "MaskedArray"),
        (lambda: scale(4.0, X, 2.0, OUT), TypeError, "n .* must be an integer"),
        (lambda: scale(4, X, X, OUT), TypeError, "factor .* must be a real number"),
        (lambda: scale(4, X, "2", OUT), TypeError, "not str"),
        (lambda: scale(2**63, X, 2.0, OUT), OverflowError, "out of range for int64"),
        (lambda: scale(4, WHOLE + 1, 2**31, WHOLE), OverflowError, "out of range for int32"),
        (lambda: KERNELS.maths(4, False, -1, 1.0, OUT), OverflowError, "uint8"),
        (lambda: KERNELS.maths(4, False, 1, 1e39, OUT), OverflowError, "float32"),
        (lambda: KERNELS.maths(4, 2, 1, 1.0, OUT), OverflowError, "bool"),
        (lambda: scale(4, X, 2.0, frozen(OUT[:])), ValueError, "read-only"),
        (lambda: scale(4, X, 2.0, frozen(np.zeros(4))), ValueError, "read-only"),
        (lambda: scale(4, X, 2.0, numpy.lib.stride_tricks.as_strided(OUT, (4,), (0,))), ValueError, "repeats"),
        (lambda: KERNELS.smooth(3, -1.0, OUT[:3], OUT[1:], WHOLE), ValueError, "spare .* overlaps u"),
        (lambda: KERNELS.scales, AttributeError, "no kernel named scales"),
    ],
)
def test_invalid_calls_raise_before_the_launch(call, error, text):
    with pytest.raises(error, match=text):
        call()
    assert not OUT.any() and not WHOLE.any()


def test_the_tape_keeps_what_a_kernel_overwrites(device):
    def f(x):
        weights = np.arange(3.0) + 1
        first = np.sum(x * x * weights)
        scale(3, weights, 10.0, weights)
        return first + np.sum(x * weights)

    assert minipy.grad(f)(np.ones(3)).tolist() == [12, 24, 36]
    assert minipy.hessian(f)(np.ones(3)).tolist() == numpy.diag([2, 4, 6]).tolist()


def test_a_result_that_depends_on_a_kernel_has_no_gradient(device):
    def through(x, used, by_factor=False):
        out = np.zeros(6)
        scale(3, np.ones(3) if by_factor else x, x[0] if by_factor else 2.0, out[:3])
        out[3:] = x
        return np.sum(out[used])

    def in_place(x):
        KERNELS.normalize(1, 3, x)
        return x[0]

    assert minipy.grad(through)(np.ones(3), slice(3, None)).tolist() == [1] * 3
    for f in (lambda x: through(x, 0), lambda x: through(x, 0, by_factor=True), in_place):
        with pytest.raises(minipy.NoGradientFuncError, match=r"The kernel \w+ has no derivative.*test_calls.py"):
            minipy.grad(f)(np.ones(3))


def test_tracked_values_cannot_leave_through_plain_arrays():
    with pytest.raises(minipy.NoGradientFuncError, match="not a minipy array"):
        minipy.grad(lambda x: scale(3, x, 2.0, numpy.zeros(3)))(np.ones(3))
    weights = numpy.ones(3)

    def loss(_):
        out = np.zeros(3)
        scale(3, weights, 2.0, out)
        return np.sum(out)

    with pytest.raises(minipy.NoGradientFuncError, match="no derivative"):
        minipy.core.grad(loss)(weights)


def test_jit_replays_the_call(device):
    def f(x, factor):
        out = np.ones((4, 2))
        scale(4, np.tanh(x), factor, out[:, 1])
        KERNELS.scale(3, x[:3], np.sum(out), x[1:])
        return out + 1

    check(f, [(vector(seed), seed + 0.5) for seed in range(3)])


def test_jit_replays_on_the_card(on_host):
    compiled = minipy.jit(lambda x: scale(4, x + 1, 2.0, x))
    for launches in (2, 1, 1):  # the first call also tries its new program
        before = len(DRIVER.launches)
        compiled(np.ones(4))
        assert len(DRIVER.launches) == before + launches
    assert "2 compiled calls" in compiled.explain()


def test_jit_checks_scalars_on_each_call():
    def f(x):
        scale(4, x, x.astype(int).sum(), x)
        return x

    check(f, [(np.full(4, value, "int32"),) for value in (1, 2, 2**30)], traces=2)


def test_jit_sees_writes_to_captured_arrays():
    held, plain = np.zeros(4), numpy.zeros(4)
    for out in (held, plain):
        compiled = minipy.jit(lambda x, out=out: scale(4, x, 2.0, out))
        for (x,) in vectors():
            compiled(x)
            numpy.testing.assert_array_equal(out, 2 * x)


def test_kernels_pickle():
    assert pickle.loads(pickle.dumps(KERNELS)).scale.__name__ == pickle.loads(pickle.dumps(scale)).__name__ == "scale"


def cuda_sources():
    """One text for each source, which instantiates every kernel in it."""
    for module in (KERNELS, _roi_align._KERNELS, _focal_loss._KERNELS, _iou_loss._KERNELS):
        kernels = [x for x in vars(module).values() if callable(x)]
        texts = []
        for kernel in kernels:
            for dtype in map(numpy.dtype, "fd"[: 1 + bool(kernel._signature.template)]):
                types = dict.fromkeys(kernel._signature.template, dtype)
                *common, entry = launch.cuda_text(kernel._source, kernel._signature, types).splitlines(keepends=True)
                texts.append(entry.replace("minipy_entry", f"entry{len(texts)}"))
        yield "".join(common + texts)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_kernels_build_with_nvcc(tmp_path):
    (tmp_path / "kernels.cu").write_text(next(cuda_sources()))
    command = ["nvcc", *nvrtc.OPTIONS, "-arch=sm_90", "-ptx", "kernels.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy, but no card")
def test_kernels_build_with_nvrtc():
    for source in cuda_sources():
        assert compile_cuda(source, nvrtc.OPTIONS, 90).startswith(b"\x7fELF")
