"""`minipy.math` is `math` on plain numbers, and keeps gradients: eagerly, compiled and in rolled loops."""

import fractions
import math
import pickle

import numpy
import pytest

import minipy
import minipy.math as ours
import minipy.numpy as np

pytestmark = pytest.mark.filterwarnings("error")

UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh asin acos atan asinh atanh fabs
    degrees radians erf erfc gamma lgamma""".split()
CASES = {
    **{name: lambda m, x, name=name: getattr(m, name)(x[0] * x[1]) for name in UNARY},
    **{
        name: lambda m, x, name=name: m.prod([getattr(m, name)(a, b) for a, b in [x[::-2], (x[1], 2), (3, x[2])]])
        for name in "pow atan2 hypot fmod remainder copysign".split()
    },
    "acosh": lambda m, x: m.acosh(x[2]),
    "bases": lambda m, x: m.log(x[0], x[2]) + m.log(x[1], 3),
    "huge": lambda m, x: m.log(10**400, x[2]),
    "hypot of three": lambda m, x: m.hypot(*x) + m.hypot(-x[0]),
    "dist": lambda m, x: m.dist(x, (1, 2, 3)),
    "fsum": lambda m, x: m.fsum([1e100, *(v * v for v in x), -1e100]),
    "prod": lambda m, x: m.prod(x),
    "parts": lambda m, x: m.modf(x[2])[0] * m.frexp(x[2])[0] * m.ldexp(x[0], 3) * m.nextafter(x[1], 9),
    "constant": lambda m, x: x[0] ** 2 * m.floor(x[2]) * m.isfinite(x[1]) * m.isclose(x[0], x[0]) + m.ulp(x[0]),
}
X = numpy.array([0.43, 0.71, 2.3])


def slopes(f, x):
    return numpy.array([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * numpy.eye(len(x))])


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name):
    f, plain = lambda x: CASES[name](ours, x), lambda x: CASES[name](math, x)
    value, gradient = minipy.value_and_grad(f)(X)
    assert value == pytest.approx(plain(X), rel=1e-14) and f(np.array(X)) == plain(X)
    numpy.testing.assert_allclose(gradient, slopes(plain, X), rtol=1e-6, atol=1e-8)
    squared = lambda x: f(x) ** 2
    numpy.testing.assert_allclose(minipy.hessian(squared)(X), slopes(minipy.grad(squared), X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, minipy.grad, lambda f: minipy.grad(minipy.checkpoint(f))])
def test_new_values_need_no_new_program(transform):
    names = [name for name in CASES if name not in ("constant", "parts", "huge")]
    f = transform(lambda x: sum([CASES[name](ours, x) for name in names]))
    compiled = minipy.jit(f)
    for k in range(5):
        numpy.testing.assert_allclose(compiled(X + 0.002 * k), f(X + 0.002 * k), rtol=1e-12)
    assert compiled.counts.compiled >= 3, compiled.explain()


def test_the_names_are_those_of_math():
    assert set(ours.__all__) == {name for name in dir(math) if name[0] != "_"}
    assert pickle.loads(pickle.dumps(ours.sqrt)) is ours.sqrt
    assert ours.floor(fractions.Fraction(7, 2)) == 3 and type(ours.sqrt(np.float32(4))) is float


BAD = {
    "domain": lambda m, x: m.sqrt(-x),
    "pole": lambda m, x: m.log(x - 1),
    "range": lambda m, x: m.exp(1000 * x),
    "base 1": lambda m, x: m.log(2, x),
    "base 0": lambda m, x: m.log(x, 0),
    "power": lambda m, x: m.pow(-x, 0.5),
    "gamma": lambda m, x: m.gamma(-x),
    "modulus": lambda m, x: m.remainder(x, 0),
    "arguments": lambda m, x: m.sin(x, x),
    "text": lambda m, x: m.atan2(x, "1"),
    "array": lambda m, x: m.sin(x * X),
    "lengths": lambda m, x: m.dist([x], [1, 2]),
}


@pytest.mark.parametrize("name", BAD)
def test_errors_are_those_of_math(name):
    with pytest.raises((ValueError, ArithmeticError, TypeError)) as expected:
        BAD[name](math, 1.0)
    for f in (lambda x: BAD[name](ours, x), minipy.grad(lambda x: BAD[name](ours, x))):
        with pytest.raises(expected.type):
            f(1.0)


def pendulum(p, m=ours):
    angle, speed = p[0], 0.0
    for step in range(2000):
        speed -= 0.001 * m.sqrt(p[2]) * m.sin(angle) * m.exp(-1e-4 * step) + 1e-4 * m.erf(speed) * m.floor(p[2])
        angle += 0.001 * speed * m.log(m.hypot(p[1], speed, 2), 3)
    return angle


def test_a_rolled_loop_keeps_the_gradient():
    compiled = minipy.jit(minipy.grad(pendulum))
    for k in range(3):
        x = X + 0.01 * k
        numpy.testing.assert_allclose(compiled(x), slopes(lambda x: pendulum(x, math), x), rtol=1e-5)
    assert "is rolled" in compiled.explain(), compiled.explain()


def decays(x, rates):
    for k in range(len(rates)):
        x = x * ours.exp(-rates[k])
    return x


@pytest.mark.parametrize("differentiated", [False, True])
def test_in_a_rolled_loop_an_untracked_result_is_a_python_float(differentiated):
    f = (lambda x, rates: minipy.value_and_grad(decays)(x, rates)[0]) if differentiated else decays
    compiled, rates = minipy.jit(f), numpy.linspace(0, 1e-3, 3000)
    for _ in range(3):
        result = compiled(np.ones(2, "float32"), rates)
        assert result.dtype == "float32" and result == pytest.approx(math.exp(-1.5), rel=1e-3)
    assert "is rolled" in compiled.explain(), compiled.explain()


def test_a_rolled_loop_raises_where_math_does():
    def drain(x):
        total = 0.0
        for step in range(3000):
            total += ours.sqrt(x - step)
        return total

    compiled = minipy.jit(minipy.grad(drain))
    for _ in range(3):
        assert compiled(4000.0) == pytest.approx(numpy.sum(0.5 / numpy.sqrt(4000.0 - numpy.arange(3000))))
    with pytest.raises(ValueError, match="domain|nonnegative"):
        compiled(2000.5)


def test_the_warning_from_the_real_math_names_ours():
    with pytest.warns(minipy.GradientWarning, match="from minipy import math"):
        minipy.grad(lambda x: x * math.sqrt(x))(2.0)
