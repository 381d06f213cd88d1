"""Whatever stops a call, and wherever, the next call is right and nothing stays open."""

import ast
import contextlib
import gc
import itertools
import os
import shlex
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cuda_on_host
import numpy
import pytest
import separate_memory
from jit_oracle import counts

import minipy
import minipy.numpy as np
from minipy import core
from minipy.array import storage
from minipy.autodiff import tape
from minipy.basics import parsing
from minipy.dispatch import scope
from minipy.native import toolchain

X = numpy.array([0.5, 1.0, 1.5])
GRADIENT = 4 * X**3 * [1, 2, 2]
PACKAGE = os.path.dirname(minipy.__file__)


def loss(x):
    h = x * x
    h[1:] *= 2
    return np.sum(h * x * x)


def opaque_loss(x):
    return loss(x) + 0 * np.i0(minipy.stop_gradient(x)).sum() + 0 * np.unique(x > 9).sum()


def assert_right(gradient):
    numpy.testing.assert_allclose(gradient, GRADIENT)


@contextlib.contextmanager
def stopped_by(error):
    """Check what a block leaves if it raises `error`, while the traceback still holds every frame."""
    before = scope.current()
    try:
        with numpy.errstate(**numpy.geterr()):  # NumPy's own blocks do not survive Ctrl-C in their `__exit__`
            yield
    except error:
        assert scope.current() is before and not tape.is_recording()
        assert not tape._lock._is_owned() and not storage._lock._is_owned()


def interrupt(function, point):
    """Raise `KeyboardInterrupt` at one point of a call, and tell whether the call got that far.

    Python delivers signals as a function starts and as a C function returns, so those are the points.
    """
    left = itertools.count(point, -1)

    def profile(frame, event, _):
        # Inside a generator that is being closed, Python would print the exception and go on.
        ours = frame.f_code.co_filename.startswith(PACKAGE) and frame.f_code.co_name != "<genexpr>"
        if event in ("call", "c_return") and ours and not next(left):
            raise KeyboardInterrupt

    with stopped_by(KeyboardInterrupt):
        try:
            sys.setprofile(profile)
            function()
        finally:
            sys.setprofile(None)
    return next(left) < 0


def at_each_point(function, check, step=1):
    """Interrupt `function` at every `step`th point, with a `check` after each."""
    for point in itertools.count(0, step):
        if not interrupt(function, point):
            assert point > 10
            return
        check()


@pytest.mark.parametrize("differentiate", [minipy.grad, core.grad])
def test_ctrl_c_in_a_forward_or_a_backward_pass(engine, differentiate):
    w, gradient = np.array(X), differentiate(loss)

    def check():
        assert not tape.is_tracked(w)
        assert_right(gradient(w))

    at_each_point(lambda: gradient(w), check, 1 if engine == "numpy" else 101)


def test_ctrl_c_in_a_second_derivative():
    second = minipy.grad(minipy.grad(loss))
    at_each_point(lambda: second(X), lambda: numpy.testing.assert_allclose(second(X), 3 * GRADIENT / X), 37)


@minipy.customop("minipy")
class Square:
    def forward(self, x):
        self.x = x
        return x * x

    def backward(self, g):
        return 2 * g * self.x


@pytest.mark.parametrize(
    "square", [Square, minipy.checkpoint(lambda x: x * x), minipy.wrap_policy("only_numpy")(lambda x: x * x)]
)
def test_ctrl_c_around_a_function_with_a_scope_of_its_own(square):
    second = minipy.grad(minipy.grad(square))
    at_each_point(lambda: second(1.5), lambda: None, 1)
    assert second(1.5) == 2


def test_ctrl_c_in_a_write_leaves_saved_values_guarded():
    for point in itertools.count():
        w = np.array(X)
        pull, _ = minipy.make_vjp(lambda x, w: x * w + x * w[::-1])(X, w)
        reached = interrupt(lambda w=w: w.fill(7), point)
        w[:] = 9
        numpy.testing.assert_allclose(pull(np.ones(3)), X + X[::-1])
        if not reached:
            break


def test_ctrl_c_around_a_trace():
    """The function is tiny and cannot be compiled, so that the points can lie close."""
    seen = []

    def function(x):
        seen[:] = [object()]
        return np.spacing(x)

    at_each_point(lambda: minipy.jit(function)(X), lambda: None, 3)


def test_a_parse_outlives_another_inside_it():
    """Printing a Ctrl-C that struck in the collector's callback parses source, as another thread may."""
    waiting = [True]

    def interfere(phase, details):
        if waiting and sys._getframe(1).f_code is ast.parse.__code__:
            ast.parse(f"x + {waiting.pop()}")

    gc.callbacks.append(interfere)
    try:
        assert len(parsing.parse("f(x + 1)\n" * 2000).body) == 2000
    finally:
        gc.callbacks.remove(interfere)


def test_ctrl_c_in_tracing_and_compiling():
    jitted = [minipy.jit(minipy.grad(opaque_loss))]
    assert_right(jitted[0](X))  # so that the kernels are built

    def check():
        assert_right(jitted[0](X))
        assert_right(jitted[0](X))
        assert counts(jitted[0])[0]
        jitted[0] = minipy.jit(minipy.grad(opaque_loss))

    jitted[0] = minipy.jit(minipy.grad(opaque_loss))
    at_each_point(lambda: jitted[0](X), check, 397)


@pytest.mark.parametrize("function", [loss, opaque_loss])
def test_ctrl_c_in_a_compiled_run(function):
    jitted = minipy.jit(minipy.grad(function))
    jitted(X)
    at_each_point(lambda: jitted(X + 1), lambda: assert_right(jitted(X)))
    assert counts(jitted)[1:] == (1, 0)


def test_a_real_ctrl_c_in_a_build(tmp_path, monkeypatch):
    compiler, once = tmp_path / "compiler", shlex.quote(str(tmp_path / "once"))
    compiler.write_text(
        f"#!/bin/sh\nif mkdir {once} 2>/dev/null; then kill -INT {os.getpid()}; exec sleep 5; fi\n"
        f'exec {shlex.join(toolchain.compiler())} "$@"\n'
    )
    compiler.chmod(0o700)
    minipy.jit(lambda x: x + 1)(X)  # the runtime, which is built once for a process
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("MINIPY_CACHE_DIR", str(tmp_path / "cache"))
    jitted, earlier = minipy.jit(minipy.grad(loss)), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with stopped_by(KeyboardInterrupt):
            jitted(X)
            pytest.fail("the build was not interrupted")
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert_right(jitted(X))
    assert_right(jitted(X))
    assert counts(jitted)[0] == 1


@pytest.mark.parametrize("place", ["body", "maker", "rule"])
@pytest.mark.parametrize("transform", [minipy.grad, core.grad, lambda f: minipy.jit(minipy.grad(f))])
def test_an_exception_in_a_custom_operator(engine, place, transform):
    def passing(here, x, value):
        if here == place and x[0] < 0:
            raise ZeroDivisionError
        return value

    @minipy.customop("numpy")
    def copy(x):
        return passing("body", x, x + 0)

    copy.def_grad(lambda ans, x: passing("maker", x, lambda g: passing("rule", x, g)))
    gradient, w = transform(lambda x: loss(copy(x))), np.array(X)
    for _ in range(2):  # under jit, first in a trace and then in a compiled run
        w *= -1
        with stopped_by(ZeroDivisionError):
            gradient(w)
            pytest.fail("the exception was lost")
        w *= -1
        assert not tape.is_tracked(w)
        assert_right(gradient(w))


@pytest.mark.parametrize("compiled", [False, True])
def test_device_memory_runs_out_at_each_allocation(monkeypatch, compiled):
    left = [-1]

    def failing(allocate):
        def method(*args, **kwargs):
            left[0] -= 1
            if left[0] == -1:
                raise MemoryError
            return allocate(*args, **kwargs)

        return method

    for name in ("upload", "run", "write"):
        kind = separate_memory.SeparateMemoryEngine
        monkeypatch.setattr(kind, name, failing(getattr(kind, name)))
    monkeypatch.setattr(cuda_on_host.HostDriver, "empty", failing(cuda_on_host.HostDriver.empty))

    @minipy.wrap_policy(cuda_on_host.CudaOnHostPolicy())
    def attempt(point):
        gradient, w = minipy.jit(core.grad(loss)) if compiled else core.grad(loss), np.array(X)
        left[0] = point
        with stopped_by(MemoryError):
            assert_right(gradient(w))
            assert_right(gradient(w))
        reached, left[0] = left[0] < 0, -1
        assert not tape.is_tracked(w)
        assert_right(gradient(w))
        assert_right(gradient(w))
        assert not compiled or counts(gradient)[0], gradient.explain()
        return reached

    assert len(list(itertools.takewhile(attempt, itertools.count()))) > 20


@pytest.mark.parametrize("transform", [lambda f: f, minipy.jit])
def test_a_card_runs_out_of_memory(gpu, transform):
    def greedy(x, length):
        # The host reserves no pages for these, and the tape keeps each on the card: 1 TiB in all.
        total = loss(x)
        for _ in range(256):
            total = total + 0 * np.sum(np.ones(length) * x[0])
        return total

    gradient = transform(minipy.grad(greedy))
    with stopped_by(MemoryError):
        gradient(X, 2**29)
        pytest.fail("the card did not run out of memory")
    assert_right(gradient(X, 2))


@pytest.mark.filterwarnings("ignore:Another thread")
def test_eight_threads_differentiate_and_compile_at_once(engine):
    w, start = np.array(X), threading.Barrier(8, timeout=60)
    jitted, second = minipy.jit(minipy.grad(loss)), minipy.grad(minipy.grad(loss))
    jobs = [minipy.grad(loss), core.grad(loss), jitted, lambda w: second(w) * X / 3]

    def work(number):
        start.wait()
        for turn in range(4):
            assert_right(jobs[(number + turn) % 4](w))
        assert not tape.is_recording()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert not tape.is_tracked(w)
