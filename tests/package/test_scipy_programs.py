"""Plain NumPy and SciPy programs, each a `loss` and an `x0`, differentiate once their imports are changed."""

import re
from pathlib import Path

import numpy
import pytest

import minipy

FOLDER = Path(__file__).parents[1] / "scipy_programs"
pytestmark = pytest.mark.filterwarnings("error::minipy.errors.GradientWarning")


@pytest.fixture(params=sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def program(request):
    """The loss as written, the loss on minipy, a point, a direction and a step for differences."""
    source, plain, ours = request.param.read_text(), {}, {}
    exec(compile(source, request.param, "exec"), plain)
    exec(compile(re.sub(r"(?m)^(import|from) (numpy|scipy)", r"\1 minipy.\2", source), request.param, "exec"), ours)
    direction = numpy.random.default_rng(1).normal(size=plain["x0"].shape)
    return plain["loss"], ours["loss"], plain["x0"], direction, plain.get("STEP", 1e-5)


def slope(f, x, direction, step):
    return (numpy.asarray(f(x + step * direction)) - numpy.asarray(f(x - step * direction))) / (2 * step)


def check(plain, value_and_grad, x, direction, step):
    value, gradient = value_and_grad(x)
    assert float(value) == pytest.approx(plain(x), rel=1e-7)
    assert numpy.sum(numpy.asarray(gradient) * direction) == pytest.approx(slope(plain, x, direction, step), rel=1e-3)


def test_gradient(program):
    plain, ours, *rest = program
    check(plain, minipy.value_and_grad(ours), *rest)


def test_second_derivative(program):
    _, ours, x, direction, step = program
    expected = slope(minipy.grad(ours), x, direction, 10 * step)
    product = numpy.asarray(minipy.hessian_vector_product(ours)(x, direction))
    assert numpy.linalg.norm(product - expected) <= 2e-3 * numpy.linalg.norm(expected)


def test_compiled(program):
    plain, ours, x, *rest = program
    compiled = minipy.jit(minipy.value_and_grad(ours))
    for k in range(5):
        check(plain, compiled, x * (1 + 0.01 * k), *rest)
    assert compiled.counts.compiled >= 3, compiled.explain()
