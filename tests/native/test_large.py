"""Large calls against NumPy's own: the same bits, layouts and floating-point errors."""

import operator
import os
import subprocess
import sys
import textwrap
import threading
import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.native import large, shipped, toolchain
from minipy.native.large import library, plans, pointwise
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._routing import chain

pytestmark = pytest.mark.compilers

SPECIAL = [0.0, -0.0, 1.0, -1.0, numpy.inf, -numpy.inf, numpy.nan, 1e-42, 3e38]
SHAPES = [(140_001,), (300, 473), (211, 230, 3), (40, 1, 70, 50), (3, 47_000), (9000, 17)]


@pytest.fixture(autouse=True)
def loaded(monkeypatch):
    """Plan every call at once, for three threads whatever the machine has."""
    monkeypatch.setattr(library.load(), "threads", 3)
    monkeypatch.setattr(plans, "_PLANNED_AT_ONCE_FROM", 0)
    plans.known.clear()
    yield library.loaded
    plans.known.clear()


def values(rng, shape, dtype, special=True):
    x = rng.standard_normal(shape) * 3
    if numpy.dtype(dtype).kind == "c":
        x = x + 1j * rng.standard_normal(shape)
    if special and numpy.dtype(dtype).kind in "fc" and x.ndim:
        x.flat[rng.integers(x.size, size=40)] = rng.choice(SPECIAL, 40)
    with numpy.errstate(all="ignore"):
        return numpy.asarray(x > 0 if dtype == "?" else x).astype(dtype)


def operand(rng, shape, dtype, special=True):
    """Return an array that broadcasts to `shape`, in one of the layouts that programs have."""
    how = rng.choice(["dense", "dense", "dense", "permuted", "inner", "stepped", "reversed", "broadcast"])
    if how == "permuted":
        order = rng.permutation(len(shape))
        return values(rng, [shape[a] for a in order], dtype, special).transpose(numpy.argsort(order))
    if how == "inner":
        return values(rng, (*shape[:-1], shape[-1] + 2), dtype, special)[..., 1:-1]
    if how == "stepped":
        return values(rng, (*shape[:-1], shape[-1] * 2), dtype, special)[..., ::2]
    if how == "broadcast":
        shape = [n if rng.random() < 0.5 else 1 for n in shape]
    return values(rng, shape, dtype, special)[:: -1 if how == "reversed" else 1]


def outcome(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught, numpy.errstate(all="warn"):
        warnings.simplefilter("always")
        result = function(*args, **kwargs)
    return result, {str(warning.message) for warning in caught}


def assert_same(found, expected, signed_zeros=True):
    assert (type(found), found.shape, found.dtype) == (type(expected), expected.shape, expected.dtype)
    assert found.strides == expected.strides
    if found.dtype.kind == "c":
        found, expected = (numpy.stack([x.real, x.imag]) for x in (found, expected))
    assert numpy.array_equal(found, expected, equal_nan=True)
    if signed_zeros and found.dtype.kind == "f":
        assert numpy.array_equal(numpy.signbit(found) & (found == found), numpy.signbit(expected) & (found == found))


@pytest.mark.parametrize("name", [*pointwise.EXACT, *pointwise.ROUNDED, "pow", "eq"])
def test_pointwise_calls_are_numpys(name):
    function = getattr(operator if name in ("pow", "eq") else numpy, name)
    rng, count, taken = numpy.random.default_rng(list(name.encode())), getattr(function, "nin", 2), 0
    dtypes = ["l", "i", "?", "B"] if "bitwise" in name or "shift" in name or name == "invert" else [*"ddffffleD"]
    for trial in range(int(os.environ.get("TRIALS", 4))):
        shape, dtype = SHAPES[rng.integers(len(SHAPES))], rng.choice(dtypes) if trial else dtypes[0]
        operands = [operand(rng, shape, dtype) if trial else values(rng, shape, dtype)]
        if count == 2:
            numbers = [2, 0.5, -1, 2.0, -1.5, 1e39, 300, True, numpy.float32(1.5), numpy.float64(0.1), numpy.array(3)]
            others = [operand(rng, shape, dtype), operand(rng, shape, rng.choice(dtypes)), numbers[rng.integers(11)]]
            operands.insert(rng.integers(2), others[rng.integers(3)] if trial else values(rng, shape, dtype))
        found, said = outcome(large.call, function, *operands)
        if found is not None:
            expected, says = outcome(function, *operands)
            assert_same(found, expected)
            assert said == says
            assert found.flags.owndata
            taken += 1
    assert taken


@pytest.mark.parametrize("exponent", [2, 2.0, 0.5, -1, -1.5, 3, 1, 0, numpy.float64(2)])
@pytest.mark.parametrize("dtype", "fdl")
def test_the_power_operator_keeps_numpys_shortcuts(exponent, dtype):
    x = values(numpy.random.default_rng(0), 70_000, dtype)
    found, said = outcome(large.call, operator.pow, x, exponent)
    if found is None:
        assert dtype == "l" or exponent in (0, 1) or type(exponent) is numpy.float64
    else:
        expected, says = outcome(operator.pow, x, exponent)
        assert_same(found, expected)
        assert said == says


@pytest.mark.parametrize("primitive", [chain.CHAIN, chain.CHAIN_OVER, chain.step, chain.reaches, select], ids=repr)
def test_own_loops_compute_what_their_functions_do(primitive):
    rng, taken = numpy.random.default_rng(1), 0
    for shape in SHAPES:
        dtype = rng.choice(["f", "d"])
        operands = [operand(rng, shape, "?")] * (primitive is select) + [operand(rng, shape, dtype)]
        operands.append(operand(rng, shape, dtype) if rng.random() < 0.7 else 0.0)
        with numpy.errstate(all="ignore"):
            if (found := large.call(primitive.function, *operands)) is not None:
                assert numpy.array_equal(found, expected := primitive.function(*operands), equal_nan=True)
                assert found.dtype == expected.dtype
                assert primitive is not select or found.strides == expected.strides
                taken += 1
    assert taken > 2


def test_writes_and_updates_are_numpys():
    rng, taken = numpy.random.default_rng(2), 0
    for trial in range(int(os.environ.get("TRIALS", 6)) * 8):
        shape, dtype = SHAPES[trial % len(SHAPES)], rng.choice([*"ddffDlh"])
        target = operand(rng, shape, dtype)
        value = [operand(rng, shape, dtype), operand(rng, shape, rng.choice([*"fd?l"])), 0, 2.5][rng.integers(4)]
        ufunc = [None, None, numpy.add, numpy.multiply, numpy.divide][rng.integers(5)]
        before, expected = target.copy(), target.copy()
        done, said = outcome(large.update, ufunc, target, value) if ufunc else outcome(large.write, target, value)
        if done:
            _, says = outcome(ufunc, expected, value, expected) if ufunc else outcome(expected.__setitem__, ..., value)
            assert said == says
            taken += 1
        assert_same(target.copy(), expected if done else before)
    assert taken > 10


def test_operands_that_overlap_the_target_are_read_first():
    x = numpy.arange(300_000.0)
    ours = np.array(x)
    for array in (x, ours):
        array[1:] += array[:-1]
        array[:-7] = array[7:]
        array *= array
    assert_same(numpy.asarray(ours), x)


@pytest.mark.parametrize("ufunc", [numpy.add, numpy.maximum, numpy.minimum])
def test_reductions_round_as_numpys(ufunc):
    rng, taken = numpy.random.default_rng(3), 0
    for trial in range(int(os.environ.get("TRIALS", 6)) * 8):
        shape = SHAPES[trial % len(SHAPES)]
        x = operand(rng, shape, rng.choice([*"dddfffli?"]), special=rng.random() < 0.2)
        axis = tuple(a for a in range(len(shape)) if rng.random() < 0.5) or None
        wide = numpy.dtype(float) if ufunc is numpy.add and rng.random() < 0.3 else None
        options = {"axis": axis, "dtype": wide, "keepdims": bool(rng.integers(2))}
        found, said = outcome(large.call, numpy.ufunc.reduce, ufunc, x, **options)
        if found is not None:
            expected, says = outcome(ufunc.reduce, x, **options)
            assert_same(found, expected, signed_zeros=ufunc is numpy.add)
            assert said == says
            taken += 1
    assert taken > 10


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "std"])
def test_functions_and_methods_that_reduce(name):
    rng, taken = numpy.random.default_rng(6), 0
    for shape, dtype in zip(SHAPES, "fdfdfd", strict=True):
        x = values(rng, shape, dtype, special=False).T
        for options in (
            {},
            {"axis": 0, "keepdims": True},
            {"axis": -1},
            {"ddof": 1} if name == "var" else {"axis": ()},
        ):
            function = getattr([numpy, numpy.ndarray][rng.integers(2)], name)
            if (found := large.call(function, x, **options)) is not None:
                assert_same(found, function(x, **options))
                taken += 1
    assert taken > 12
    for options in ({"axis": 1.0}, {"axis": [0]}, {"axis": 7}, {"axis": (0, 0)}, {"where": False}, {"dtype": object}):
        assert large.call(function, x, **options) is None


def test_running_sums_are_numpys():
    rng, taken = numpy.random.default_rng(10), 0
    for shape in SHAPES * int(os.environ.get("TRIALS", 5)):
        x = operand(rng, shape, rng.choice([*"fd"]), special=rng.random() < 0.3)
        options = int(rng.integers(-x.ndim, x.ndim)), [None, numpy.dtype(float)][rng.integers(2)]
        found, said = outcome(large.call, numpy.cumsum, x, *options)
        if found is not None:
            expected, says = outcome(x.cumsum, *options)
            assert_same(found, expected)
            assert said == says
            taken += 1
    assert taken > 10


def test_copies_and_casts():
    rng, taken = numpy.random.default_rng(7), 0
    for shape in SHAPES * 3:
        x = operand(rng, shape, rng.choice([*"fd?lD"]))
        for function, *args in [(numpy.copy,), (numpy.ndarray.copy,), (numpy.ndarray.astype, rng.choice([*"fd"]))]:
            found, said = outcome(large.call, function, x, *args)
            if found is not None:
                expected, says = outcome(function, x, *args)
                assert_same(found, expected)
                assert said == says
                taken += 1
    assert taken > 30


def test_scipys_ufuncs_unless_they_are_to_report():
    special = pytest.importorskip("scipy.special")
    x = values(numpy.random.default_rng(8), 30_000, "d")
    for name in ("erf", "expit", "gammaln", "ndtri", "logit"):
        assert getattr(minipy.scipy.special, name)
        found, said = outcome(large.call, getattr(special, name), x)
        expected, says = outcome(getattr(special, name), x)
        assert_same(found, expected)
        assert said == says
    with special.errstate(domain="raise"), pytest.raises(special.SpecialFunctionError):
        minipy.scipy.special.ndtri(np.array(x))


@pytest.mark.parametrize("shape", [(50_000,), (700, 64), (700, 3, 5)])
def test_picking_rows_and_its_gradient(shape):
    rng = numpy.random.default_rng(4)
    table, index = values(rng, shape, "f", False), rng.integers(-700, 700, size=(300, 120))
    weights = values(rng, index.shape + shape[1:], "f", False)
    assert_same(large.call(minipy.autodiff.writes.gather.function, table, index), table[index])
    expected = table.copy()
    numpy.add.at(expected, index, weights)
    assert large.write(table, weights, [index], accumulate=True) == (len(shape) > 1)
    assert len(shape) == 1 or numpy.array_equal(table, expected)
    index[-1, -1] = len(table)
    with pytest.raises(IndexError, match="out of bounds"):
        minipy.grad(lambda table: table[index].sum())(table)


@pytest.mark.parametrize("shapes", [((300, 70), (70, 130)), ((5, 1, 40, 50), (3, 50, 33)), ((33, 900), (900, 17))])
@pytest.mark.parametrize("dtype", "fd")
def test_products(shapes, dtype):
    rng = numpy.random.default_rng(5)
    for _ in range(4):
        a, b = (operand(rng, shape, dtype, special=False) for shape in shapes)
        if a.shape[-1] == b.shape[-2]:
            found, expected = numpy.asarray(np.array(a) @ np.array(b)), a @ b
            numpy.testing.assert_allclose(found, expected, atol=5e-3 if dtype == "f" else 1e-10)
    a, b = (values(rng, shape, dtype, special=False) for shape in shapes)
    assert large.product(a, b).strides == (a @ b).strides
    a = np.array(a)
    square = a @ a.swapaxes(-1, -2)
    assert (square == square.swapaxes(-1, -2)).all()


@pytest.mark.parametrize(
    "statement",
    [
        "y = np.sum(x, axis=0) + x.mean(axis=1, keepdims=True) + np.max(x)",
        "y = np.where(x > 0, x, 0.5).astype('f')",
        "y = x[rows].copy()",
        "y = np.empty_like(x); y[...] = x[::-1]; np.multiply(y, x, out=y); y -= 2; y *= x",
    ],
)
def test_untracked_statements_take_the_large_route(statement, loaded, monkeypatch):
    rng, runs, run = numpy.random.default_rng(9), [], loaded.run
    plain = {"np": numpy, "x": values(rng, (300, 300), "d", special=False), "rows": rng.integers(300, size=400)}
    ours = {"np": np, "x": np.array(plain["x"]), "rows": np.array(plain["rows"])}
    monkeypatch.setattr(loaded, "run", lambda *args: runs.append(1) or run(*args))
    for names in (plain, ours):
        exec(statement, names)
    assert_same(numpy.asarray(ours["y"]), plain["y"])
    assert len(runs) >= (2 if "rows" in statement else 3)


def test_errstate_acts_at_the_users_line(capsys):
    x = np.ones(200_000)
    x[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in log") as caught:
        np.log(x)
    assert [warning.filename for warning in caught] == [__file__]
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide by zero encountered in divide"):
        1 / x
    calls = []
    for y in (x, numpy.asarray(x)):
        with np.errstate(all="call", call=lambda *args: calls.append(args)):
            y / y
    assert calls == [("invalid value", 8)] * 2
    with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
        x /= x
    assert numpy.isnan(x[-1])


def test_memory_that_is_not_aligned_is_left_to_numpy():
    x = numpy.frombuffer(bytearray(800_001), float, offset=1)
    assert large.call(numpy.add, x, 1.0) is None


def test_freed_buffers_are_reused_up_to_a_limit(loaded):
    x = np.ones(1_000_000)
    address = numpy.asarray(x + 1).ctypes.data
    assert numpy.asarray(x * 2).ctypes.data == address
    blocks = [loaded.empty((40 << 20,), numpy.dtype("B")) for _ in range(10)]
    del blocks
    assert 200 << 20 <= loaded.idle_bytes() <= 256 << 20

    def grown():
        numpy.ones(100_000)
        zeros = numpy.zeros(100_000)
        zeros[-1] = 1
        zeros.resize(300_000, refcheck=False)
        return zeros

    assert numpy.flatnonzero(loaded.reusing(grown)).tolist() == [99_999]
    with pytest.raises(MemoryError):
        loaded.empty((1 << 58,), numpy.dtype("d"))


def test_threads_call_at_once():
    arrays = [numpy.random.default_rng(k).standard_normal((400, 300)) for k in range(4)]
    results = [[] for _ in arrays]

    def work(k):
        results[k] += [numpy.asarray(np.sum(np.tanh(np.array(arrays[k])) * k, axis=0)) for _ in range(10)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k, found in enumerate(results):
        assert numpy.array_equal(found, [(numpy.tanh(arrays[k]) * k).sum(axis=0)] * 10)


def run(script, **variables):
    start = "import os, time, numpy, minipy, minipy.numpy as np\nfrom minipy.native.large import library\n"
    unset = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "")
    command = [sys.executable, "-W", "error", "-c", start + textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | unset | variables, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="counts Linux's threads")
@pytest.mark.parametrize(
    ("variables", "threaded"), [({}, True), ({"OMP_NUM_THREADS": "1"}, False), ({"MPI_LOCALNRANKS": "4096"}, False)]
)
def test_threads_follow_the_limits_and_survive_a_fork(variables, threaded):
    script = """
        library.load()
        x, count = np.ones(1 << 20), lambda: len(os.listdir("/proc/self/task"))
        before = count()
        assert (x + x)[-1] == 2
        print(count() > before)
        if not (child := os.fork()):
            os._exit(int((x * 3)[-1]))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), int((x * 4)[-1]))
    """
    assert run(script, **variables) == [str(threaded), "3", "4"]


@pytest.mark.parametrize("variables", [{"CXX": "no-such-compiler"}, {"CXX": "false"}, {"MINIPY_LARGE": "0"}])
def test_without_the_library_numpy_does_the_work_in_silence(variables, tmp_path):
    script = """
        x = np.ones(1 << 20)
        for _ in range(12):
            g = minipy.grad(lambda x: np.sum(x * x))(x)
        print(library.load(), g[-1])
    """
    assert run(script, MINIPY_CACHE_DIR=str(tmp_path), MINIPY_COMPILED="0", **variables) == ["None", "2.0"]


def test_an_installs_library_is_used_only_with_the_sources_that_it_was_built_from(tmp_path, monkeypatch):
    for name in shipped.SOURCES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('extern "C" const unsigned minipy_digest = MINIPY_DIGEST;')
    monkeypatch.setattr(shipped, "HERE", str(tmp_path))
    assert shipped.load({"AVX2": True}) is None
    build = [*toolchain.compiler(), shipped.SOURCES[0], "-shared", "-fPIC", *shipped.flags(), "-o", shipped.FILE]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert shipped.load({"AVX2": True})
    (tmp_path / shipped.SOURCES[-1]).write_text("// edited")
    assert shipped.load({"AVX2": True}) is None


def test_the_build_goes_on_in_the_background_and_leaves_nothing_behind(tmp_path):
    compiler, scratch = tmp_path / "slow++", tmp_path / "scratch"
    compiler.write_text("#!/bin/sh\nsleep 200\n")
    compiler.chmod(0o755)
    scratch.mkdir()
    script = """
        from minipy.native import background
        library._PATIENCE = 200
        x = np.ones(1 << 20)
        for _ in range(20):
            x += 1
        print(background.is_busy(), library.loaded, x[0])
        try:
            os.wait()
        except ChildProcessError:
            print("childless")
    """
    variables = {"CXX": str(compiler), "TMPDIR": str(scratch), "MINIPY_CACHE_DIR": str(tmp_path / "cache")}
    assert run(script, MINIPY_COMPILED="0", **variables) == ["True", "None", "21.0", "childless"]
    assert not list(scratch.iterdir())
