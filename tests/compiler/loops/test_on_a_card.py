"""Rolled loops as CUDA kernels: on a GPU; and everywhere, the same code run on the host."""

import signal
from functools import partial

import numpy
import pytest
from cuda_grid_on_host import DRIVER, CudaGridOnHostPolicy, Function

import minipy
import minipy.numpy as np
from minipy.compiler.loops import checkpoints, roll
from minipy.compiler.loops.card import batches, launch, text
from minipy.engines.cupy.driver import CompileError, compile_cuda

ON_CARD = "is rolled, as one kernel on the card"


@pytest.fixture(autouse=True)
def small_loops_go_to_the_card(monkeypatch):
    monkeypatch.setattr(roll, "MOST_UNROLLED_STEPS", 1)
    monkeypatch.setattr(roll, "_LARGEST_FOR_THE_HOST", 64)


@pytest.fixture
def on_host():
    minipy.set_global_policy(CudaGridOnHostPolicy())
    yield
    minipy.set_global_policy("auto")


@pytest.fixture(params=["on_host", "gpu"])
def target(request):
    request.getfixturevalue(request.param)


def waves(x):
    old, now = x.copy(), x * 0.9
    for _ in range(7):
        around = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2]
        old[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - old[1:-1, 1:-1] + 0.2 * x[1:-1, 1:-1] * (around - 4 * now[1:-1, 1:-1])
        old, now = now, old
    return np.sum(now[4] ** 2)


def until_small(x):
    r, total = x * 1, 0.0
    while np.linalg.norm(r) > 2:
        step = (r @ x) / (x @ x)
        if np.max(r) > 0.5:
            r = r - 0.4 * step * x
        else:
            for _ in range(3):
                r = 0.8 * np.sin(r)
        total = total + step
    return total + np.sum(r * r)


def rows_and_columns(x):
    y = x * 1
    for _ in range(4):
        y = np.tanh(y - np.mean(y, axis=0) + 0.1 * np.min(y, axis=1, keepdims=True))
        y[0] += 0.01 * (y @ x[0]) @ x
    return np.sum(y**3)


def probes(x):
    u, heard = x * 1, np.zeros(5)
    few, many = numpy.array([3, 9, 3]), numpy.arange(x.size) ** 2 % 97
    for t in range(5):
        u[few] = np.sin(u[:3]) * u[t]
        u[t + 20] += u[50] ** 2
        u = 0.5 * u + 0.5 * np.cos(u[many])
        pair = np.linalg.solve(u[:4].reshape(2, 2) + 3 * numpy.eye(2), u[4:6])
        heard[t] = pair[0] * u[9]
    return np.sum(heard**2) + np.sum(u)


def rotations(x):
    z = x * (1 + 0.5j)
    for _ in range(4):
        z = z * np.exp(1j * np.abs(z)) + 0.001 * np.sum(z)
    return np.sum(z.real * z.imag)


PROGRAMS = [(waves, (30, 31)), (until_small, 2100), (rows_and_columns, (5, 70)), (probes, 800), (rotations, 300)]
each_program = pytest.mark.parametrize(("function", "shape"), PROGRAMS, ids=[f.__name__ for f, _ in PROGRAMS])


def second_order(function):
    return minipy.grad(lambda x: np.sum(np.sin(minipy.grad(function)(x))))


def assert_agrees(function, shape, note=ON_CARD):
    compiled = minipy.jit(function)
    for seed in range(2):
        x = numpy.random.default_rng(seed).uniform(0.1, 1, shape)
        found, expected = compiled(np.array(x)), minipy.wrap_policy("only_numpy")(function)(np.array(x))
        for a, b in zip(*(y if type(y) is tuple else [y] for y in (found, expected)), strict=True):
            numpy.testing.assert_allclose(a.asnumpy(), b.asnumpy(), rtol=1e-7, atol=1e-9)
    assert note in compiled.explain(), compiled.explain()
    return compiled


@pytest.mark.filterwarnings("error")
@each_program
def test_values_and_gradients_are_the_eager_ones(target, function, shape):
    assert "1 compiled call" in assert_agrees(minipy.value_and_grad(function), shape).explain()


@pytest.mark.filterwarnings("error")
@pytest.mark.slow(target="on_host")
@each_program
def test_second_derivatives_are_the_eager_ones(target, function, shape):
    assert_agrees(second_order(function), shape)


@pytest.mark.parametrize(("function", "shape"), PROGRAMS[:2], ids=["waves", "until_small"])
def test_a_kernel_can_pause_at_every_trip(target, monkeypatch, function, shape):
    monkeypatch.setattr(launch, "_WORK_PER_LAUNCH", 0)
    assert_agrees(minipy.value_and_grad(function), shape)


def test_the_reverse_sweep_keeps_to_its_budget(target, monkeypatch):
    rooms, run = [], launch.CardNative.run
    monkeypatch.setattr(launch.CardNative, "run", lambda *args: rooms.extend(args[2:] * (len(args) == 3)) or run(*args))
    monkeypatch.setenv("MINIPY_TAPE_MB", "0.05")
    assert_agrees(minipy.value_and_grad(waves), (30, 31))
    assert max(rooms) <= 0.05 * 2**20 / 2 and len(rooms) > 10


def test_the_default_budget_is_a_share_of_the_cards_memory(on_host, monkeypatch):
    budgets, budget = [], checkpoints.budget
    monkeypatch.delenv("MINIPY_TAPE_MB", raising=False)
    monkeypatch.setattr(checkpoints, "budget", lambda native: budgets.append(budget(native)) or budgets[-1])
    minipy.jit(minipy.grad(waves))(np.ones((30, 31)))
    assert set(budgets) == {DRIVER.free_bytes() // 4}


def test_large_arrays_stay_on_the_card(target):
    compiled, x = minipy.jit(minipy.value_and_grad(waves)), np.ones((30, 31))
    compiled(x), compiled(x)
    np.record_op_stat()
    compiled(x)
    assert sum(np.policy.op_stat()["bytes_moved"].values()) < x.nbytes / 10


def test_an_error_in_a_trip_is_numpys_and_follows_the_writes_before_it(target):
    def spread(u, places):
        for k in range(6):
            u += u[places[k]]

    compiled = minipy.jit(spread)
    compiled(np.ones(200), np.arange(6))
    assert ON_CARD in compiled.explain()
    for function in (compiled, minipy.jit(spread)):
        u = np.ones(200)
        with pytest.raises(IndexError, match="200 is out of bounds"):
            function(u, np.array([0, 1, 2, 3, 200, 5]))
        assert u.tolist() == [16] * 200


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_an_interrupt_stops_an_endless_loop(target, monkeypatch):
    def settle(u):
        while np.max(u) > 1:
            u = np.sqrt(u)
        return u

    monkeypatch.setattr(launch, "_WORK_PER_LAUNCH", 1 << 25)
    compiled = minipy.jit(settle)
    assert compiled(np.full(200, 1.001)).tolist() == [1] * 200 and ON_CARD in compiled.explain()
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            compiled(np.full(200, numpy.inf))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def test_a_call_that_a_kernel_cannot_do_leaves_the_loop_unrolled(target):
    def running(x):
        for _ in range(4):
            x = np.cumsum(x) / 100
        return x

    assert_agrees(running, 100, "a kernel on a card cannot do its call of cumsum")


def test_small_arrays_stay_on_the_host(target):
    assert ON_CARD not in assert_agrees(waves, (6, 6), "is rolled").explain()


def refuse(error, *args, **kwargs):
    raise error


def test_a_kernel_that_does_not_load_or_launch_leaves_the_loop_unrolled(on_host, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(launch.nvrtc, "load", partial(refuse, CompileError("no such type")))
        assert_agrees(minipy.grad(waves), (12, 12), "it failed on the card, with CompileError: no such type")
    monkeypatch.setattr(Function, "__call__", partial(refuse, RuntimeError("too large")))
    assert_agrees(minipy.grad(waves), (12, 12), "it failed on the card, with RuntimeError: too large")


def test_a_kernel_that_computes_wrongly_is_not_used(on_host, monkeypatch):
    prelude = text.prelude().replace("return T(a + b);", "return T(a - b / 2);")
    monkeypatch.setattr(text, "prelude", lambda: prelude)
    with pytest.warns(RuntimeWarning, match="other results than NumPy"):
        assert_agrees(rotations, 300, "its kernel gave other results than NumPy")


def test_the_host_takes_over_from_a_card_that_fails_later(on_host, monkeypatch):
    compiled, x = minipy.jit(minipy.grad(waves)), np.array(numpy.random.default_rng(0).random((30, 31)))
    expected = compiled(x).asnumpy()
    monkeypatch.setattr(Function, "__call__", partial(refuse, MemoryError("out of memory")))
    with pytest.warns(RuntimeWarning, match="on the host from now on"):
        numpy.testing.assert_allclose(compiled(x).asnumpy(), expected, atol=1e-9)


@pytest.mark.slow
@each_program
def test_nvrtc_builds_the_kernels(on_host, monkeypatch, function, shape):
    pytest.importorskip("cupy")
    sources, load = [], DRIVER.load
    monkeypatch.setattr(DRIVER, "load", lambda image: sources.append(image.decode()) or load(image))
    minipy.jit(minipy.grad(function))(np.full(shape, 0.7))
    kernels = [source for source in sources if "minipy_entry" in source]
    assert len(kernels) == 2
    for source in kernels:
        assert compile_cuda(source, launch.OPTIONS, 90)


def orbit(p, seen):
    ys, k = np.zeros((41, 2)), 0
    ys[0] = p[:2]
    while k < 40 and abs(ys[k, 0]) < 1.5:
        ys[k + 1] = ys[k] + 0.1 * np.linalg.solve(np.eye(2) + p[2] ** 2, np.sin(ys[k, ::-1] * p[2]) + seen[k])
        k += 1
    return np.sum(ys**2)


@pytest.fixture
def launched(monkeypatch):
    """Return the sizes of the batches that kernels finish."""
    sizes, run = [], batches.CardBatch._run
    monkeypatch.setattr(roll, "_LARGEST_FOR_THE_HOST", 4096)
    monkeypatch.setattr(batches, "FEWEST_EXAMPLES", 4)
    monkeypatch.setattr(batches, "_FIRST_ROOM", 256)
    monkeypatch.setattr(batches.CardBatch, "_run", lambda *args: (run(*args), sizes.append(args[2]))[0])
    return sizes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("inside", [True, False], ids=["vmap_of_grad", "grad_of_vmap"])
def test_a_batch_of_small_loops_has_a_thread_for_each(target, launched, monkeypatch, inside):
    monkeypatch.setenv("MINIPY_TAPE_MB", "0.2")  # which holds some of the examples at a time
    seen = np.array(numpy.random.default_rng(0).normal(size=(40, 2)))
    each = minipy.vmap(minipy.grad(orbit) if inside else orbit, (0, None))
    compiled = assert_agrees(lambda p: (each if inside else minipy.grad(each))(p, seen), (30, 3), "is rolled")
    assert compiled.counts.compiled == 1 and launched.count(30) >= 4


def test_an_example_that_raises_in_a_batch_is_numpys_error(target, launched):
    def walk(x, start):
        for k in range(8):
            x[0] += x[start + k]
        return x[0]

    compiled, starts = minipy.jit(minipy.vmap(walk)), np.arange(6) % 2
    assert compiled(np.ones((6, 10)), starts).tolist() == [9] * 6 and 6 in launched
    with pytest.raises(IndexError, match="10 is out of bounds"):
        compiled(np.ones((6, 10)), starts * 3)


@pytest.mark.slow
def test_nvrtc_builds_the_kernels_of_a_batch(on_host, launched, monkeypatch):
    pytest.importorskip("cupy")
    sources, load = [], DRIVER.load
    monkeypatch.setattr(DRIVER, "load", lambda image: sources.append(image.decode()) or load(image))
    minipy.jit(minipy.vmap(minipy.grad(lambda p: orbit(p, np.ones((40, 2))))))(np.full((5, 3), 0.7))
    kernels = [source for source in sources if "minipy_entry" in source]
    assert len(kernels) == 2 and all(compile_cuda(source, launch.OPTIONS, 90) for source in kernels)
