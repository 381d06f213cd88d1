"""Tapes and scopes belong to their thread."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import core, grad

pytestmark = pytest.mark.filterwarnings("error::minipy.GradientWarning")


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@pytest.mark.parametrize("differentiate", [grad, core.grad])
def test_threads_differentiate_shared_parameters_at_once(engine, differentiate):
    w, together = np.array([1.0, 2.0, 3.0]), threading.Barrier(3, timeout=60)

    def loss(w, scale):
        together.wait()  # every tape is open before any is used, and until all have been
        h = w * w
        h[1:] *= scale
        total = np.sum(h * w)
        together.wait()
        return total

    def work(scale):
        return [differentiate(loss)(w, scale) for _ in range(10)]

    for scale, gradients in zip((1.0, 2.0, 3.0), in_threads(work, (1.0, 2.0, 3.0)), strict=True):
        assert_same(gradients, [numpy.array([3, 12 * scale, 27 * scale])] * 10)
    assert numpy.asarray(w).tolist() == [1, 2, 3]


def test_another_threads_tape_does_not_show():
    w, opened, looked = np.ones(2), threading.Event(), threading.Event()

    def loss(x):
        opened.set()
        assert looked.wait(60)
        return x * w

    with ThreadPoolExecutor(1) as pool:
        gradient = pool.submit(grad(loss), w)
        assert opened.wait(60)
        total = np.sum(w * 2)
        looked.set()
    assert isinstance(total, float)
    assert_same(gradient.result(), numpy.ones(2))


def parallel_loss(x):
    return np.sum(x) + sum(in_threads(lambda k: np.sum(k * x) ** 2, (1, 2, 3)))


def test_tracked_values_keep_their_gradient_in_worker_threads(engine):
    x = np.array([1.0, 2.0])
    assert_same(grad(parallel_loss)(x), numpy.full(2, 85.0))
    assert_same(grad(grad(parallel_loss))(x), numpy.full(2, 56.0))


def test_core_grad_warns_that_it_does_not_follow_worker_threads():
    with pytest.warns(minipy.GradientWarning, match="thread"):
        core.grad(parallel_loss)(np.array([1.0, 2.0]))


def test_blocks_belong_to_their_thread_and_defaults_to_all():
    look = lambda _: (minipy.current_context(), np.policy.name)

    @minipy.wrap_policy("only_numpy")
    def inside():
        with minipy.cpu(3):
            return look(0), in_threads(look, [0])[0]

    assert inside() == ((minipy.cpu(3), "OnlyNumPyPolicy"), (minipy.cpu(0), "AutoPolicy"))
    minipy.set_global_policy("only_numpy")
    try:
        assert in_threads(look, [0]) == [(minipy.cpu(0), "OnlyNumPyPolicy")]
    finally:
        minipy.set_global_policy("auto")


def test_values_pickle(engine):
    x = np.arange(6.0).reshape(2, 3) * 2
    copies = pickle.loads(pickle.dumps([x.T, x.sum(), x.argmax()]))
    assert_same(copies, [numpy.arange(0.0, 12, 2).reshape(2, 3).T, numpy.float64(30), numpy.intp(5)])
    copies[0][0, 0] = 1
    assert x[0, 0] == 0


@pytest.mark.filterwarnings("error::minipy.GradientWarning")
@pytest.mark.parametrize("other", [minipy.grad, minipy.core.grad])
def test_another_thread_differentiates_shared_parameters_at_each_point_of_core_grad(other):
    w, loss = np.array([0.5, 2.0]), lambda w: np.sum(np.sin(w) * w)
    found = []
    with ThreadPoolExecutor(1) as pool:
        try:
            sys.setprofile(
                lambda *_: minipy.autodiff.tape._lock._is_owned() or found.append(pool.submit(other(loss), w).result())
            )
            ours = minipy.core.grad(lambda w: w * w)(w)
        finally:
            sys.setprofile(None)
    assert ours.tolist() == [1, 4]
    assert len(found) > 50 and np.allclose(found, np.sin(w) + w * np.cos(w))
