"""A checkpoint changes the memory that a gradient needs, and nothing else."""

import concurrent.futures
import re
import tracemalloc

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np
from minipy import checkpoint, grad

pytestmark = pytest.mark.quick

rng = numpy.random.default_rng(0)
X, V, WEIGHTS = rng.normal(size=4), rng.normal(size=4), rng.normal(size=(3, 4, 4))


def late_closure(wrap, x):
    h = x
    for weights in WEIGHTS:
        w = weights * x
        h = wrap(lambda h: np.tanh(np.sin(h @ w) * x))(h)  # noqa: B023
    return h


def writes_to_the_argument(wrap, x):
    def steps(u):
        for _ in range(3):
            u[1:] += np.sin(u[:-1] * u[1:])
            u[[0, 0, 2]] = u[1:] ** 2

    u = x * 0.5
    wrap(steps)(u)
    wrap(steps)(u[::-1])
    u *= u
    return u


def writes_to_a_row(wrap, x):
    history = np.zeros((9, 4))
    history[0] = x

    def step(t):
        history[t + 1] = np.sin(history[t] * x)
        history[t + 1] *= np.cos(history[t + 1])

    for t in range(3):
        wrap(step)(t)
    return history


def inputs_change_afterwards(wrap, x):
    a, plain = x * 2, V.copy()
    y = wrap(lambda: np.exp(np.sin(np.broadcast_to(a, (3, 4)).T * plain[:, None])[::2] ** 2))()
    a[:], plain[:] = x**2, 7
    y *= a[:3]
    return y


def random_draws(wrap, x):
    generator = numpy.random.default_rng(1)
    np.random.seed(2)
    noisy = wrap(lambda h: np.sin(np.sin(h * np.random.rand(4)) * generator.normal(size=4)))
    return noisy(noisy(x)) * np.random.rand()


def side_effects(wrap, x):
    running, seen = np.zeros(4), []

    def block(h):
        seen.append(np.exp(h / 4))
        running[:] += minipy.stop_gradient(h)
        return np.sin(seen[-1] * minipy.stop_gradient(running) * len(seen)) if h[0] * h[0] > 0 else h

    return wrap(block)(wrap(block)(x)) + seen[0] * running


def nested(wrap, x):
    inner = wrap(lambda h: np.sin(h * h))
    return wrap(lambda h: grad(lambda t: inner(inner(t * h)))(h) * np.sum(h) * np.max(np.sin(h)))(x)


def written_by_a_thread(wrap, x):
    def block(h):
        scale = np.zeros(4)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(scale.fill, 3.0).result()
        return np.sin(h * scale)

    return wrap(block)(x)


def custom_rules(wrap, x):
    cube = minipy.extend.primitive(lambda t: t**3)
    minipy.extend.defvjp(cube, lambda ans, t: lambda g: 3 * g * t * t)
    return wrap(lambda h: np.abs(np.sin(cube(np.sin(h)) + 1j * h)))(x)


PROGRAMS = [late_closure, writes_to_the_argument, writes_to_a_row, inputs_change_afterwards, random_draws]


@pytest.mark.parametrize("program", [*PROGRAMS, side_effects, nested, written_by_a_thread, custom_rules])
def test_same_derivatives_as_without(engine, program):
    def derivatives(wrap):
        f = lambda x: program(wrap, x)
        return f(np.array(X)), minipy.jacobian(f)(X), minipy.hessian_vector_product(f)(X, V), minipy.make_jvp(f)(X)(V)

    got, expected = derivatives(checkpoint), derivatives(lambda f: f)
    for a, b in zip(minipy.basics.tree.leaves(got), minipy.basics.tree.leaves(expected), strict=True):
        assert_same(a, b.asnumpy())


def test_parameters_that_a_model_holds():
    w = np.array(X)
    layer = checkpoint(lambda h: np.sin(np.exp(h * w)))
    expected = numpy.cos(numpy.exp(V * X)) * numpy.exp(V * X) * V
    assert_same(minipy.core.grad(lambda _: layer(V))(w), expected)


def out_of_place(u):
    for _ in range(20):
        u = np.sin(u)
    return u


def in_place(u):
    for _ in range(20):
        u[1:] = np.sin(u[1:])
    return u


def peak_memory(f):
    tracemalloc.start()
    try:
        grad(f)(np.ones(20_000))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def repeated(block, times):
    def f(u):
        for _ in range(times):
            u = block(u)
        return u

    return f


@pytest.mark.parametrize("block", [out_of_place, in_place])
def test_memory_is_saved(block):
    assert peak_memory(repeated(checkpoint(block), 10)) < peak_memory(repeated(block, 10)) / 3


@pytest.mark.parametrize(("step", "share"), [(np.sin, 0.6), (lambda u: np.sin(u, out=u), 0.9)])
def test_each_level_of_checkpoints_saves_more(step, share):
    def levels(outer, inner):
        return peak_memory(repeated(outer(repeated(inner(repeated(step, 6)), 6)), 6))

    same = lambda f: f
    assert levels(checkpoint, checkpoint) < share * min(levels(checkpoint, same), levels(same, checkpoint))


@pytest.mark.parametrize("program", [*PROGRAMS, side_effects, nested, written_by_a_thread, custom_rules])
def test_inside_another_checkpoint(program):
    def derivatives(wrap):
        f = wrap(lambda x: np.cos(wrap(lambda x: program(wrap, np.sin(x)))(x * 2)))
        return minipy.jacobian(f)(X), minipy.hessian_vector_product(f)(X, V)

    for a, b in zip(derivatives(checkpoint), derivatives(lambda f: f), strict=True):
        assert_same(a, b.asnumpy())


def rate_and_factor(wrap, x, rate=0.5):
    step = wrap(lambda h: np.sin(np.linalg.cholesky(np.eye(4) + np.outer(h, h)) @ h * (1 - rate)))
    return wrap(lambda h: np.max(np.exp(step(step(h)))) * h)(x)


def writes_to_part_of_the_input(wrap, x):
    return np.sin(wrap(in_place)(x))


@pytest.mark.parametrize("program", [*PROGRAMS[:4], nested, custom_rules, rate_and_factor, writes_to_part_of_the_input])
def test_same_gradient_when_compiled(program):
    compiled = minipy.jit(grad(lambda x, *rest: np.sum(program(checkpoint, x, *rest))))
    for x, rate in ((X, 0.5), (V, 0.25), (X + V, 0.75)):
        rest = (rate,) if program is rate_and_factor else ()
        assert_same(compiled(x.copy(), *rest), grad(lambda x: program(lambda f: f, x, *rest))(x.copy()).asnumpy())  # noqa: B023
    assert "scratch memory" in str(compiled.explain())


def test_a_compiled_gradient_needs_less_scratch_memory():
    w, x = rng.normal(size=(16, 16)) / 4, rng.normal(size=(512, 16))

    def scratch(outer, inner):
        f = repeated(outer(repeated(inner(repeated(lambda h: np.tanh(h @ w), 4)), 4)), 4)
        compiled = minipy.jit(grad(lambda x: np.sum(f(x))))
        compiled(x)
        assert_same(compiled(2 * x), grad(repeated(lambda h: np.tanh(h @ w), 64))(2 * x).asnumpy())
        return int(re.search(r"([\d,]+) bytes of scratch", str(compiled.explain()))[1].replace(",", ""))

    same = lambda f: f
    none, one, two = scratch(same, same), scratch(checkpoint, same), scratch(checkpoint, checkpoint)
    assert one < none / 2.5 and two < 0.75 * one


def test_the_square_of_a_length_stays_smooth_at_zero():
    square = checkpoint(lambda x: np.sum(np.abs(x * 3) ** 2) + np.linalg.norm(x * 2) ** 2)
    assert_same(minipy.hessian(square)(numpy.zeros(3)), 26 * numpy.eye(3))


def test_an_exception_leaves_no_state_behind():
    def f(x):
        with pytest.raises(IndexError):
            checkpoint(lambda h: np.sin(h)[9])(x)
        return checkpoint(np.exp)(x)

    assert_same(grad(f)(X), numpy.exp(X))
    assert minipy.dispatch.scope.current().observer is None


def test_a_write_that_failed_is_not_replayed():
    def block(x):
        y = np.exp(x)
        with pytest.raises(IndexError):
            y[np.array([0, 9])] = 0
        return y * y

    assert_same(grad(checkpoint(block))(X), 2 * numpy.exp(2 * X))
