"""Plain NumPy programs give NumPy's value and the right derivatives, unchanged."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy
import pytest

import minipy
import minipy.numpy as np

FOLDER = Path(__file__).parents[1] / "programs"
STEP = 1e-6

# This program converts its error estimate to a float on purpose, to decide when to stop.
pytestmark = pytest.mark.filterwarnings("ignore:float:minipy.GradientWarning:sinkhorn_point_clouds")


@pytest.fixture(params=sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def program(request):
    if "np.trapezoid" in request.param.read_text() and not hasattr(numpy, "trapezoid"):
        pytest.skip("this NumPy has no trapezoid")
    spec = importlib.util.spec_from_file_location(request.param.stem, request.param)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def slope(f, x, direction):
    ahead, behind = (numpy.asarray(f(x + sign * STEP * direction)) for sign in (1, -1))
    return (ahead - behind) / (2 * STEP)


def check(program, value_and_grad, seed):
    rng = numpy.random.default_rng(seed)
    x, *rest = program.inputs(rng)
    value, gradient = value_and_grad(x, *rest)
    gradient = numpy.asarray(gradient)
    assert float(value) == pytest.approx(program.loss(numpy, x, *rest), rel=1e-9)
    assert gradient.shape == x.shape
    for direction in rng.standard_normal((3, *x.shape)):
        expected = slope(lambda y: program.loss(numpy, y, *rest), x, direction)
        assert abs(numpy.sum(gradient * direction) - expected) <= 1e-5 * numpy.linalg.norm(gradient)


def test_gradient(engine, program):
    for seed in range(3 if engine == "numpy" else 1):
        check(program, minipy.value_and_grad(partial(program.loss, np)), seed)


@pytest.mark.slow(engine="mxnet")
def test_second_derivative(engine, program):
    rng = numpy.random.default_rng(0)
    x, *rest = program.inputs(rng)
    direction = rng.standard_normal(x.shape)
    gradient = minipy.grad(partial(program.loss, np))
    product = minipy.grad(lambda y, *rest: np.sum(gradient(y, *rest) * direction))(x, *rest)
    expected = slope(minipy.wrap_policy("only_numpy")(lambda y: gradient(y, *rest)), x, direction)
    assert numpy.linalg.norm(numpy.asarray(product) - expected) <= 1e-4 * numpy.linalg.norm(expected)


def test_batches_and_tangents(program):
    rng = numpy.random.default_rng(0)
    x, *rest = program.inputs(rng)
    loss, shared = partial(program.loss, np), [None] * len(rest)
    xs, direction = numpy.stack([x, x * 1.01, x * 0.98]), rng.standard_normal(x.shape)
    gradients = numpy.stack([minipy.grad(loss)(y, *rest) for y in xs])
    size, batched = abs(gradients).max(), minipy.vmap(minipy.grad(loss), [0, *shared])(xs, *rest)
    numpy.testing.assert_allclose(batched, gradients, rtol=1e-6, atol=1e-8 * size)
    tangent = minipy.jvp(loss, [x, *rest], [direction, *shared])[1]
    assert float(tangent) == pytest.approx(numpy.sum(gradients[0] * direction), rel=1e-7, abs=1e-8 * size)


@pytest.mark.slow(engine="mxnet")
def test_compiled(engine, program):
    compiled = minipy.jit(minipy.value_and_grad(partial(program.loss, np)))
    for seed in (0, 1) if engine == "mxnet" else (0, 1, 2, 0):
        check(program, compiled, seed)


# Two pass a list of ints, which becomes an input once it has changed. One takes three or four steps, and keeps each.
TRACED_TWICE = ("im2col_convnet", "masked_self_attention", "epidemic_adaptive_steps")


@pytest.mark.parametrize("with_gradient", [False, True], ids=["value", "gradient"])
def test_changing_inputs_need_no_new_program(program, with_gradient):
    loss = partial(program.loss, np)
    compiled = minipy.jit(minipy.value_and_grad(loss) if with_gradient else loss)
    for seed in range(5):
        if with_gradient:
            check(program, compiled, seed)
        else:
            inputs = program.inputs(numpy.random.default_rng(seed))
            assert float(compiled(*inputs)) == pytest.approx(program.loss(numpy, *inputs), rel=1e-9)
    traces = 2 if program.__name__ in TRACED_TWICE else 1
    assert compiled.counts == (5 - traces, traces, 0), compiled.explain()
