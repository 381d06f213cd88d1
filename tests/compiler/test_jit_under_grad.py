"""A jitted function under a tape runs compiled, forwards and backwards, and gives the eager derivatives."""

import os
import types
import warnings

import numpy
import pytest
from random_programs import Program

import minipy
import minipy.numpy as np
from minipy import grad, jit

X, V = numpy.random.default_rng(0).normal(size=(2, 4))
CALLS = 4


def same(a, b, rtol=1e-9):
    numpy.testing.assert_allclose(numpy.asarray(a), numpy.asarray(b), rtol=rtol, atol=1e-12)


def along(f):
    return lambda x: np.sum(grad(f)(x) * V)


def assert_compiled(step):
    report = step.explain()
    assert step.counts.compiled and "Ran eagerly" not in report, report
    assert any(" 0 compiled calls" not in line for line in report.splitlines() if "(backward):" in line), report


def arguments_and_floats(wrap):
    step = wrap(lambda u, w, rate: (u + rate * np.sin(u * w), np.sum(u * w), np.argmax(u)))

    def f(x):
        u, total = np.linspace(0.0, 1.0, 4), 0.0
        for k in range(CALLS):
            u, part, _ = step(u, x, 0.1 * (k + 1))
            total = total + part * (k % 2)
        return np.sum(u**2) + total

    return f, step


def attributes(wrap):
    model = types.SimpleNamespace()
    step = wrap(lambda u: np.tanh(u * model.w) * model.scale)

    def f(x):
        u = x
        for k in range(CALLS):
            model.w, model.scale = x * (k + 1), x[k]
            u = step(u)
        model.w = model.scale = None  # the backward pass must not look again
        return np.sum(u)

    return f, step


def python_state(wrap):
    class Stepper:
        def advance(self, w):
            self.t += 1
            self.u = np.sin(self.u * w) * self.t
            self.total = self.total + np.sum(self.u**2)
            self.history.append(self.u[0] * w[1])
            print(f"{self.t} {self.total:.3f}")

    model = Stepper()
    step = wrap(model.advance)

    def f(x):
        model.t, model.u, model.total, model.history = 0, x * 1, x[0], []
        for _ in range(2 * CALLS):
            step(x / 2)
        return model.total + sum(model.history)

    return f, step


def writes(wrap):
    @wrap
    def step(new, old, w):
        new[1:] = np.sin(old[:-1] * w[1:])
        new[[0, 0]] = old[2:] ** 2
        old *= new
        old[0] = 1.0

    def f(x):
        rows = np.ones((CALLS + 1, 4))
        for k in range(CALLS):
            step(rows[k + 1], rows[k], x)
        return np.sum(rows**2)

    return f, step


def first_write_to_a_buffer(wrap):
    step = wrap(lambda out, x: np.multiply(x[:2], x[2:], out=out[::2]))

    def f(x):
        return sum(np.sum(step(np.ones(4), x * k).base ** 3) for k in range(1, CALLS))

    return f, step


def columns_and_overlaps(wrap):
    @wrap
    def step(a, b, column):
        a += np.cos(b) * column[::-1]
        return np.sum(a * b)

    def f(x):
        u, table = x * 1, np.outer(x[:3], x)
        return sum(step(u[1:], u[:-1], table[:, k]) for k in range(CALLS)) + np.sum(u * u)

    return f, step


def views_as_results(wrap):
    @wrap
    def step(u):
        e = np.exp(u / 4)
        return e, e[::-1], u[1:], u

    def f(x):
        u = x * 1
        for _ in range(CALLS):
            e, backwards, tail, itself = step(u)
            e *= x  # which the rule of exp has saved
            tail *= backwards[1:]
            u = np.sin(itself + backwards)
        return np.sum(u)

    return f, step


def branches(wrap):
    step = wrap(lambda u: np.sin(u) * u if u[0] > 0 else u[u > -9] ** 3)
    return lambda x: sum(np.sum(step(x * s)) for s in (1, -1, 2, -2, 3, -3)), step


def draws(wrap):
    step = wrap(lambda u: np.sin(u * np.random.rand(4)) + np.random.normal(u, 0.1))

    def f(x):
        np.random.seed(0)
        for _ in range(CALLS):
            x = step(x)
        return np.sum(x) * np.random.rand()

    return f, step


def plain_arrays_that_change(wrap):
    step = wrap(lambda u, data: np.sin(u * data) * V)

    def f(x):
        data = X.copy()
        for _ in range(CALLS):
            x = step(x, data)
            data += 1
        return np.sum(x)

    return f, step


def complex_and_linear_algebra(wrap):
    step = wrap(lambda z: np.linalg.solve(np.outer(z, z.conj()) + 3 * np.eye(4), np.fft.fft(z)) + z.imag)

    def f(x):
        z = x * (1 + 2j)
        for _ in range(CALLS):
            z = step(z)
        return np.sum(np.abs(z + 1))

    return f, step


def gradient_inside(wrap):
    step = wrap(lambda u: u - 0.1 * grad(lambda v: np.sum(np.cos(v * u)))(u))
    return lambda x: np.sum(step(step(step(x))) ** 2), step


def rolled_loop(wrap):
    @wrap
    def step(u, w):
        for _ in range(700):
            u = u + 0.001 * np.sin(u * w)
        return u

    return lambda x: np.sum(step(step(step(x * 1, x), x), x) ** 2), step


PROGRAMS = [
    *(arguments_and_floats, attributes, writes, first_write_to_a_buffer, columns_and_overlaps, views_as_results),
    python_state,
    *(branches, draws, plain_arrays_that_change, complex_and_linear_algebra, gradient_inside, rolled_loop),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_first_and_second_derivatives(program):
    (fast, step), (slow, _) = program(jit), program(lambda f: f)
    for transform in (grad, lambda f: grad(along(f))):
        for x in (X, X * 0.9):
            same(transform(fast)(x), transform(slow)(x))
    assert_compiled(step)


def test_third_derivative_and_forward_mode(engine):
    (fast, step), (slow, _) = writes(jit), writes(lambda f: f)
    for transform in (lambda f: grad(along(along(f))), lambda f: lambda x: minipy.make_jvp(f)(x)(V)[1]):
        same(transform(fast)(X), transform(slow)(X))
    if engine != "separate_memory":  # which has no compiler
        assert_compiled(step)


def test_output_under_grad(capsys):
    texts = []
    for wrap in (jit, lambda f: f):
        grad(python_state(wrap)[0])(X)
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1] != ""


def test_a_models_own_parameters():
    w = np.array(X)
    layer = jit(lambda h: np.sin(h * w))
    for _ in range(3):
        same(minipy.core.grad(lambda _: layer(V))(w), numpy.cos(V * w.asnumpy()) * V)
        w *= 0.5
    assert_compiled(layer)


def test_parameters_that_are_plain_arrays():
    w = X.copy()
    layer = jit(lambda h: np.sin(h * w))
    layer(V)
    for _ in range(3):
        same(minipy.core.grad(lambda _: layer(V))(w), numpy.cos(V * X) * V)


def test_untracked_arguments_use_the_ordinary_program():
    scale = jit(lambda v: np.exp(v))
    scale(V)
    same(grad(lambda x: np.sum(x * scale(V)))(X), numpy.exp(V))
    assert scale.counts == (1, 1, 0)


def test_no_derivative_raises_only_if_the_result_depends_on_it():
    step = jit(lambda u: (np.spacing(u), u * u))
    for _ in range(3):
        same(grad(lambda x: step(x)[1])(X), 2 * X)
        with pytest.raises(minipy.NoGradientFuncError, match="spacing.*test_jit_under_grad.py"):
            grad(lambda x: step(x)[0])(X)
    assert step.counts == (5, 1, 0)


def test_warnings_come_in_each_call():
    step = jit(lambda u: u * float(u[0]))
    for _ in range(3):
        with pytest.warns(minipy.GradientWarning, match="drops its gradient"):
            same(grad(step)(X), numpy.full(4, X[0]))
    assert "gives a warning" in step.explain()


def test_a_custom_operator_runs_once():
    calls = []
    cube = minipy.extend.primitive(lambda t: calls.append(0) or t**3)
    minipy.extend.defvjp(cube, lambda ans, t: lambda g: 3 * g * t * t)
    step = jit(lambda u: cube(u * 2))
    for k in range(1, 4):
        same(grad(step)(X * k), 24 * (X * k) ** 2)
        assert len(calls) == k
    assert "Ran eagerly" in step.explain()


def test_a_checkpoint_inside():
    step = jit(minipy.checkpoint(lambda u: np.sin(np.exp(u))))
    for x in (X, V, X):
        same(grad(step)(x), numpy.cos(numpy.exp(x)) * numpy.exp(x))


@pytest.mark.parametrize("length_inside", [True, False])
def test_the_square_of_a_length_at_zero(length_inside):
    length, square = (lambda u: np.abs(u)), (lambda u: u**2)
    length, square = (jit(length), square) if length_inside else (length, jit(square))
    with warnings.catch_warnings():
        warnings.simplefilter("error", minipy.GradientWarning)
        for x in (X, V, X * [1, 0, 1, 1], X):
            same(grad(along(lambda u: square(length(u))))(x), 2 * V)
    assert (length if length_inside else square).counts.compiled == 2


def test_many_numbers_as_arguments():
    total = jit(lambda *numbers: np.ones(2) * sum(numbers))
    for k in range(3):
        same(total(*numpy.arange(40.0) + k), [780 + 40 * k] * 2)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MINIPY_TEST_SEEDS", 2))))
def test_random_programs_with_views_and_writes(seed):
    program = Program(seed)
    plain, step = program.run, jit(program.run)

    def derivatives(run):
        program.run = run
        first = grad(lambda inputs: program.loss(np, inputs))
        second = grad(lambda inputs: sum(np.sum(np.sin(g)) for g in first(inputs)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The result depends on no", minipy.GradientWarning)
            return [*first(program.inputs), *second(program.inputs)]

    expected = derivatives(plain)
    for _ in range(3):
        for got, wanted in zip(derivatives(step), expected, strict=True):
            numpy.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9, err_msg=str(program))
    assert step.counts == (4, 2, 0), step.explain()
