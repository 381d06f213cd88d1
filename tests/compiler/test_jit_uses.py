"""`jit` with gradients, training loops, engines, threads and pickles."""

import os
import pickle
import subprocess
import sys
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from jit_oracle import assert_ran, assert_same, check, compiling_engines, counts, vector, vectors

import minipy
import minipy.numpy as np
from minipy import core


def loss(x):
    return np.sum(np.tanh(x) * x[::-1])


@minipy.jit
def decorated(x):
    """Double."""
    return x * 2


@compiling_engines
def test_gradient_on_each_engine(engine):
    check(minipy.value_and_grad(loss), vectors())


@compiling_engines
def test_writes_on_each_engine(engine):
    jitted, x = minipy.jit(lambda x: np.add(x, 1, out=x).sum()), np.zeros(4)
    for k in range(1, 4):
        x *= 2  # on the engine
        assert jitted(x) == 4 * (2**k - 1) == (x + 0).sum()
    assert_ran(jitted)


@pytest.mark.parametrize("engine", ["separate_memory"], indirect=True)
def test_a_card_without_cupy_stays_eager(engine):
    check(minipy.value_and_grad(loss), vectors(), because="needs CuPy")


def test_only_mxnet_stays_eager(mxnet):
    jitted = check(lambda x: x * 2, vectors())
    minipy.set_global_policy("only_mxnet")
    assert_same(jitted(vector(0)), vector(0) * 2)
    assert_ran(jitted, because="MXNet")


def test_second_derivative():
    check(minipy.grad(minipy.grad(loss)), vectors())


def test_under_grad_and_inside_jit():
    inner = check(loss, vectors())
    assert_same(minipy.grad(inner)(vector(5)), minipy.grad(loss)(vector(5)))
    assert_ran(inner, traces=2)
    check(minipy.value_and_grad(inner), vectors())


def test_gradient_of_a_models_own_parameters():
    model = types.SimpleNamespace(params={"w": vector(1), "b": vector(2)})
    function = core.grad_and_loss(lambda *_: loss(model.params["w"] * model.params["b"]), [0, 1])
    jitted = minipy.jit(function)
    for seed in range(3):
        model.params["w"] = vector(seed)
        assert_same(jitted(*model.params.values()), function(*model.params.values()))
    assert_ran(jitted)


class Trainer:
    def __init__(self, rule):
        self.rule, self.params = rule, [vector(0, 6).reshape(3, 2), vector(1, 2)]
        self.first, self.second = ([np.zeros_like(p) for p in self.params] for _ in range(2))
        self.steps = np.zeros(())

    def step(self, x, y, rate):
        value, grads = minipy.value_and_grad(lambda p: np.mean((np.tanh(x @ p[0] + p[1]) - y) ** 2))(self.params)
        self.steps += 1
        for p, g, m, v in zip(self.params, grads, self.first, self.second, strict=True):
            if self.rule == "sgd":
                p -= rate * g
            elif self.rule == "momentum":
                m *= 0.9
                m += g
                p -= rate * m
            else:
                m[...] = 0.9 * m + 0.1 * g
                v[...] = 0.99 * v + 0.01 * g * g
                p -= rate * m / (1 - 0.9**self.steps) / (np.sqrt(v / (1 - 0.99**self.steps)) + 1e-8)
        return value


@pytest.mark.parametrize("rule", ["sgd", "momentum", "adam"])
def test_a_whole_training_step_compiles(rule):
    rng = numpy.random.default_rng(0)
    x, y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    ours, theirs = Trainer(rule), Trainer(rule)
    step = minipy.jit(ours.step)
    for k in range(5):
        batch = x[4 * k : 4 * k + 4], y[4 * k : 4 * k + 4], 0.1 / (k + 1)
        assert_same(step(*batch), theirs.step(*batch))
    assert_same(ours.params, theirs.params)
    assert_ran(step)
    assert "0 calls of Python" in step.explain()


@pytest.mark.parametrize(
    "function",
    [
        minipy.value_and_grad(loss),
        lambda x: np.sort(x) * 2 if x[0] > 0 else x + 1,
        lambda x: (lambda rng: x + sum(rng.normal(size=4) for _ in range(8)))(np.random.default_rng(0)),
    ],
)
def test_eight_threads(function):
    jitted, calls = minipy.jit(function), [vector(seed) for seed in range(400)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(jitted, calls))
    finally:
        sys.setswitchinterval(interval)
    assert_same(results, [function(x) for x in calls])
    assert counts(jitted)[0] > 300, jitted.explain()


def test_pickling_and_metadata():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Double.")
    jitted = check(loss, vectors())
    assert_same(pickle.loads(pickle.dumps(jitted))(vector(7)), loss(vector(7)))
    with pytest.raises(TypeError, match="takes a function"):
        minipy.jit(3)


def test_arguments_and_results_are_not_kept():
    jitted = minipy.jit(minipy.grad(loss))
    for seed in range(3):
        x = vector(seed)
        references = [weakref.ref(x._storage), weakref.ref(jitted(x)._storage)]
        del x
        assert [reference() for reference in references] == [None, None]


def test_memory_is_flat():
    jitted, x = minipy.jit(minipy.value_and_grad(loss)), vector(0)
    jitted(x), jitted(x)
    tracemalloc.start()
    try:
        for _ in range(2000):
            jitted(x)
        assert tracemalloc.get_traced_memory()[0] < 20_000
    finally:
        tracemalloc.stop()


def test_without_a_compiler_it_warns_once(tmp_path):
    script = """if True:
        import warnings, minipy, minipy.numpy as np
        warnings.simplefilter("always")
        f, g = minipy.jit(lambda x: x * 2), minipy.jit(lambda x: x + 2)
        print([float(h(np.ones(n)).sum()) for h in (f, g) for n in (1, 1, 2)], f.explain())
    """
    environment = {k: v for k, v in os.environ.items() if k != "CXX"} | {"PATH": str(tmp_path)}
    environment["PYTHONPATH"] = os.path.dirname(os.path.dirname(minipy.__file__))
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert "[2.0, 2.0, 4.0, 3.0, 3.0, 6.0]" in done.stdout and "could not be compiled" in done.stdout
    assert done.stderr.count("No C++ compiler was found") == 1
