"""Integrals and differential equations: SciPy's values, and the derivatives of their closed forms."""

import math

import numpy
import pytest

import minipy
import minipy.math
import minipy.numpy as np
from minipy.errors import NoGradientFuncError

pytest.importorskip("scipy")
import scipy.integrate as scipy_integrate
import scipy.interpolate as scipy_interpolate
import scipy.optimize as scipy_optimize

from minipy.scipy import integrate, interpolate, optimize, signal, sparse, special
from minipy.scipy._integration import compiling

pytestmark = pytest.mark.filterwarnings("error::minipy.errors.GradientWarning")

P = numpy.array([0.7, 1.3, 0.4])
TIGHT = {"rtol": 1e-5, "atol": 1e-7}
TIMES = numpy.array([0.0, 0.3, 1.0])


def logistic(t, y, rate):
    return rate * y * (1 - y)


def logistic_at(t, rate, start):
    return 1 / (1 + (1 / start - 1) * np.exp(-rate * t))


def by_method(method):
    return (
        lambda p, si: si.solve_ivp(logistic, (0, p[1]), [p[2]], method, args=(p[0],), **TIGHT).y[0, -1],
        lambda p: logistic_at(p[1], p[0], p[2]),
    )


def landing(p, si):
    def ground(t, y):
        return y[0] - p[2] * t

    ground.terminal, ground.direction = True, -1
    found = si.solve_ivp(lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 0], events=ground, t_eval=[0.1], **TIGHT)
    return found.t_events[0][0] + found.y_events[0][0, 1] + found.y[0, 0]


def landing_time(p):
    return (np.sqrt(p[2] ** 2 + 2 * p[0] * p[1]) - p[2]) / p[0]


def stopped(p, si):
    def half(t, y):
        return y[0] - p[2]

    half.terminal = True
    found = si.solve_ivp(lambda t, y: -p[0] * y, (0, 9), [p[1]], events=[half], **TIGHT)
    return found.t[-1] + found.y[0, -1]


def dosed(p, si):
    def rate(t, y):
        if t < p[2]:
            return p[1] - p[0] * y
        return -p[0] * y

    return si.solve_ivp(rate, (0, 1), [0.0], t_eval=[1.0], **TIGHT).y[0, 0]


def geared(p, si):
    def rate(t, y):
        change = np.zeros_like(y)
        change[0] = p[0] if y[0] < p[2] else p[1] * y[0]
        return change

    return si.odeint(rate, 0.0, [0, 1], tfirst=True, **TIGHT)[1, 0]


def controlled(p, si):
    def rate(t, y):
        return p[min(int(t), 2)] + 0 * y

    return si.solve_ivp(rate, (0, 2.5), [0.0], t_eval=[2.5], **TIGHT).y


def looped(p, si):
    def rate(t, y):
        change = np.zeros(12)
        for i in range(12):
            change[i] = p[0] if y[i] < p[2] else p[1]
        return change

    return si.solve_ivp(rate, (0, 1), numpy.arange(12) / 100, t_eval=[1], rtol=1e-8, atol=1e-10).y


def forced(p, si):
    force = (interpolate if si is integrate else scipy_interpolate).CubicSpline(TIMES, p[0] * TIMES**2)
    return si.solve_ivp(lambda t, y: force(t) + 0 * y, (0, 1), [p[1]], t_eval=[1], **TIGHT).y


def stiff(p, si):
    matrix = np.array([[-p[0], 0], [1e4, -1e4]])
    found = si.solve_ivp(
        lambda t, y: matrix @ y, (0, 1), [p[1], p[1]], "Radau", [1], jac=lambda t, y: matrix, rtol=1e-5
    )
    return found.y[1, 0]


CHAIN = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(20, 20)) * 400
MODE = numpy.sin(numpy.arange(1, 21) * numpy.pi / 21)


def diffused(p, si):
    def rate(t, u):
        return p[0] * CHAIN @ u - p[1] * u * (u @ u) / (MODE @ MODE)

    return si.solve_ivp(rate, (0, 0.1), p[2] * MODE, "BDF", [0.1], **TIGHT).y[9] / MODE[9]


def amplitude(p):
    k = 800 * p[0] * (1 - math.cos(math.pi / 21))
    return ((p[2] ** -2 + p[1] / k) * np.exp(0.2 * k) - p[1] / k) ** -0.5


def tabled(p, si):
    force = (interpolate if si is integrate else scipy_interpolate).interp1d(TIMES, p[0] * TIMES)
    return si.solve_ivp(lambda t, y: force(t) + 0 * y, (0, 1), [p[1]], t_eval=[1], **TIGHT).y


def area_under(p, si):
    found = si.solve_ivp(lambda t, y: -p[0] * y, (0, 1), [p[1]], dense_output=True, **TIGHT)
    return si.quad(lambda t: found.sol(t)[0], 0, p[2])[0]


def shot(p, si):
    def miss(speed):
        return si.solve_ivp(lambda t, y: [y[1], -p[0] * y[0]], (0, 1), [0.0, speed], **TIGHT).y[0, -1] - p[1]

    return (optimize if si is integrate else scipy_optimize).brentq(miss, 0, 5)


ODES = {
    "area under a dense output": (area_under, lambda p: -np.expm1(-p[0] * p[2]) * p[1] / p[0]),
    "interp1d": (tabled, lambda p: p[1] + p[0] / 2),
    "shooting": (shot, lambda p: p[1] * np.sqrt(p[0]) / np.sin(np.sqrt(p[0]))),
    "only a switch moves": (
        lambda p, si: si.solve_ivp(lambda t, y: [2.0 if t < p[2] else 0.0], (0, 1), [0.0], t_eval=[1], **TIGHT).y,
        lambda p: 2 * p[2],
    ),
    **{method: by_method(method) for method in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")},
    "times": (
        lambda p, si: si.solve_ivp(logistic, (p[2], 2), [0.2], t_eval=p[1] + TIMES / 2, args=(p[0],), **TIGHT).y.sum(),
        lambda p: logistic_at(p[1] + TIMES / 2 - p[2], p[0], 0.2).sum(),
    ),
    "backwards": (
        lambda p, si: si.solve_ivp(logistic, (1, 0), p[2:], t_eval=TIMES[::-1], args=(p[0],), **TIGHT).y.sum(),
        lambda p: logistic_at(TIMES - 1, p[0], p[2]).sum(),
    ),
    "dense": (
        lambda p, si: si.solve_ivp(logistic, (0, 2), p[2:], dense_output=True, args=p[:1], **TIGHT).sol(p[1])[0],
        lambda p: logistic_at(p[1], p[0], p[2]),
    ),
    "odeint": (
        lambda p, si: si.odeint(lambda y, t: logistic(t, y, p[0]), p[2], p[1] * TIMES, **TIGHT).sum(),
        lambda p: logistic_at(p[1] * TIMES, p[0], p[2]).sum(),
    ),
    "event": (landing, lambda p: landing_time(p) * (1 - p[0]) + p[1] - p[0] * 0.005),
    "terminal event": (stopped, lambda p: np.log(p[1] / p[2]) / p[0] + p[2]),
    "branch on time": (dosed, lambda p: p[1] / p[0] * (np.exp(p[0] * p[2]) - 1) * np.exp(-p[0])),
    "branch on state": (geared, lambda p: p[2] * np.exp(p[1] * (1 - p[2] / p[0]))),
    "table of steps": (controlled, lambda p: p[0] + p[1] + p[2] / 2),
    "spline": (forced, lambda p: p[1] + p[0] / 3),
    "stiff": (stiff, lambda p: p[1] * np.exp(-p[0]) / (1 - p[0] / 1e4)),
    "equilibrium": (
        lambda p, si: si.solve_ivp(lambda t, y: (p[0] - 0.7) * math.cos(3 * t) - y, (0, 3), [0], t_eval=[3]).y,
        lambda p: (p[0] - 0.7) * (math.cos(9) + 3 * math.sin(9) - math.exp(-3)) / 10,
    ),
    "complex": (
        lambda p, si: si.solve_ivp(lambda t, y: 1j * p[0] * y, (0, 1), [p[1] + 0j], t_eval=[1], **TIGHT).y.imag,
        lambda p: p[1] * np.sin(p[0]),
    ),
    "vectorized": (
        lambda p, si: si.solve_ivp(lambda t, y: -p[0] * y[:, :], (0, 1), p[1:], t_eval=[1], vectorized=True, **TIGHT).y,
        lambda p: p[1:] * np.exp(-p[0]),
    ),
}
INTEGRALS = {
    "limits": (
        lambda p, si: si.quad(lambda x, k: np.cos(k * x), p[1], p[2], args=p[0])[0],
        lambda p: (np.sin(p[0] * p[2]) - np.sin(p[0] * p[1])) / p[0],
    ),
    "half line": (
        lambda p, si: si.quad(lambda x: np.exp(-p[0] * x), p[1], np.inf)[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "whole line": (
        lambda p, si: si.quad(lambda x: np.exp(-p[0] * (x - p[1]) ** 2), -np.inf, np.inf)[0],
        lambda p: np.sqrt(np.pi / p[0]),
    ),
    "slow tail": (lambda p, si: si.quad(lambda x: x ** (-1 - p[0]), 1, np.inf)[0], lambda p: 1 / p[0]),
    "singular end": (
        lambda p, si: si.quad(lambda x: x ** (p[0] - 1) * math.exp(-x), 0, np.inf)[0],
        lambda p: special.gamma(p[0]),
    ),
    "jump": (
        lambda p, si: si.quad(lambda x: p[1] * x * (x < p[0]) + np.where(x >= p[0], 2.0, 0.0), 0, 1)[0],
        lambda p: p[1] * p[0] ** 2 / 2 + 2 * (1 - p[0]),
    ),
    "only a jump moves": (lambda p, si: si.quad(lambda x: x if x < p[0] else 0.0, 0, 1)[0], lambda p: p[0] ** 2 / 2),
    "turning point": (
        lambda p, si: si.quad(lambda x: p[0] / np.sqrt(np.cos(x) - np.cos(p[1])), 0, p[1])[0],
        lambda p: p[0] * math.sqrt(2) * special.ellipk(np.sin(p[1] / 2) ** 2),
    ),
    "singular point": (
        lambda p, si: si.quad(lambda x: np.log(abs(x - p[2])), 0, 1, points=[p[2]])[0],
        lambda p: p[2] * np.log(p[2]) + (1 - p[2]) * np.log(1 - p[2]) - 1,
    ),
    "kink": (
        lambda p, si: si.quad(lambda x: abs(x - p[0]), 0, 1, points=[p[0]])[0],
        lambda p: (p[0] ** 2 + (1 - p[0]) ** 2) / 2,
    ),
    "no amplitude": (
        lambda p, si: si.quad(lambda x: (p[0] - 0.7) * np.sin(60 * x), 0, 2)[0],
        lambda p: (p[0] - 0.7) * (1 - math.cos(120)) / 60,
    ),
    "weight": (
        lambda p, si: si.quad(lambda x: p[0], 0, p[2], weight="cos", wvar=9 * p[1])[0],
        lambda p: p[0] * np.sin(9 * p[1] * p[2]) / (9 * p[1]),
    ),
    "vector": (
        lambda p, si: si.quad_vec(lambda x: np.exp(p[:2] * x), 0, p[2])[0],
        lambda p: np.expm1(p[:2] * p[2]) / p[:2],
    ),
    "double": (
        lambda p, si: si.dblquad(lambda y, x, k: k * x * y, 0, p[1], 0, lambda x: p[2] * x, args=(p[0],))[0],
        lambda p: p[0] * p[2] ** 2 * p[1] ** 4 / 8,
    ),
    "fixed": (lambda p, si: si.fixed_quad(lambda x: p[0] * x**3, 0, p[1])[0], lambda p: p[0] * p[1] ** 4 / 4),
}
CASES = ODES | INTEGRALS | {"sparse": (diffused, amplitude)}  # which is too long for Python
SLOW = {"RK23", "BDF", "LSODA", "equilibrium", "table of steps", "spline", "interp1d", "singular end", "slow tail"}
SLOW |= {"area under a dense output", "shooting", "sparse", "branch on time", "double"}
DIRECTION = numpy.array([1.0, -0.6, 0.8])


@pytest.fixture(autouse=True)
def in_python(monkeypatch):
    """Whether an eager solve compiles its callback must not depend on the tests before."""
    monkeypatch.setattr(compiling, "_WORTH_BUILDING", math.inf)


def total(program, module=integrate):
    return lambda p: np.sum(program(p, module))


def close(found, expected, tolerance=2e-4):
    numpy.testing.assert_allclose(numpy.asarray(found), numpy.asarray(expected), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ODES | INTEGRALS)
def test_value_and_gradient(name):
    program, exact = CASES[name]
    value, gradient = minipy.value_and_grad(total(program))(P)
    close(value, total(program, scipy_integrate)(P), 1e-11)
    close(gradient, minipy.grad(exact)(P))


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOW])
def test_second_derivative(name):
    program, exact = CASES[name]
    found = minipy.hessian_vector_product(total(program))(P, DIRECTION)
    close(found, minipy.hessian_vector_product(lambda p: np.sum(exact(p)))(P, DIRECTION), 1e-3)


COMPILED = ["RK45", "dense", "event", "spline", "sparse", "jump", "double", "interp1d", "shooting", "turning point"]


@pytest.mark.parametrize("name", COMPILED)
def test_one_program_serves_any_number_of_steps(name):
    program, exact = CASES[name]
    compiled = minipy.jit(minipy.value_and_grad(total(program)))
    for scale in (1.0, 1.13, 0.8):
        value, gradient = compiled(P * scale)
        close(value, np.sum(exact(P * scale)))
        close(gradient, minipy.grad(exact)(P * scale))
    assert compiled.counts == (2, 1, 0), compiled.explain()


@pytest.mark.compilers
@pytest.mark.parametrize("name", ["dense", "sparse", "jump"])
def test_a_long_eager_solve_compiles_its_callback(name, monkeypatch):
    monkeypatch.setattr(compiling, "_WORTH_BUILDING", 0)
    monkeypatch.setattr(compiling, "_WORTH_READING", 5)
    native, run = [], compiling.Compiled.__call__
    monkeypatch.setattr(compiling.Compiled, "__call__", lambda *args: native.append(1) or run(*args))
    program, exact = CASES[name]
    close(minipy.grad(total(program))(P), minipy.grad(exact)(P))
    assert native


@pytest.mark.compilers
def test_such_a_callback_raises_as_python_does(monkeypatch):
    monkeypatch.setattr(compiling, "_WORTH_BUILDING", 0)
    monkeypatch.setattr(compiling, "_WORTH_READING", 1)

    def past_the_table(p):
        force = interpolate.interp1d(TIMES, p[0] * TIMES)
        return integrate.solve_ivp(lambda t, y: force(t) + 0 * y, (0, 2), [p[1]], t_eval=[1], **TIGHT).y

    with pytest.raises(ValueError, match="interpolation range"):
        minipy.grad(past_the_table)(P)


def test_a_result_that_a_callback_keeps_raises():
    def root(k):
        kept = []
        optimize.brentq(lambda x: kept.append(integrate.quad(lambda t: k * t, 0, x)[0]) or kept[-1] - 1, 0, 3)
        return kept[3]

    with pytest.raises(NoGradientFuncError, match="kept"):
        minipy.grad(root)(1.0)


def test_branches_in_a_loop_of_a_compiled_callback():
    exact = minipy.grad(lambda p: p[2] + p[1] * (1 - (p[2] - numpy.arange(12) / 100) / p[0]))
    compiled = minipy.jit(minipy.grad(total(looped)))
    for p in (P, P + 0.05):
        close(compiled(p), exact(p))
    assert compiled.counts == (1, 1, 0), compiled.explain()


def test_transforms_nest_around_jit():
    program, exact = CASES["backwards"]
    inside = minipy.grad(minipy.jit(total(program)))
    product = minipy.jit(minipy.hessian_vector_product(total(program)))
    for p in (P, 1.1 * P, 1.2 * P):
        close(inside(p), minipy.grad(exact)(p))
        close(product(p, DIRECTION), minipy.hessian_vector_product(exact)(p, DIRECTION))
    close(minipy.grad(minipy.checkpoint(total(program)))(P), minipy.grad(exact)(P))


def test_all_the_steps_can_be_read_under_jit():
    def path(p):
        found = integrate.solve_ivp(logistic, (0, p[1]), [p[2]], "RK45", args=(p[0],), **TIGHT)
        return found.y[0, -1], found.y[0], found["t"]

    compiled = minipy.jit(path)
    for p in (P, 1.01 * P, 3 * P):
        for found, expected in zip(compiled(p), path(p), strict=True):
            close(found, expected, 1e-9)


def test_a_callback_is_read_at_the_call():
    def loss(p):
        found = []
        for k in p:
            found.append(integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1], dense_output=True, **TIGHT).sol)  # noqa: B023
        return sum(sol(0.5)[0] for sol in found)

    close(minipy.grad(loss)(P), -0.5 * numpy.exp(-0.5 * P))


def test_a_compiled_callback_raises_as_python_does():
    def area(p):
        def height(x):
            if x > 2:
                raise ValueError("too far")
            return p * x

        return integrate.quad(height, 0, p)[0]

    compiled = minipy.jit(area)
    close([compiled(1.0), compiled(1.5)], [0.5, 1.5**3 / 2])
    with pytest.raises(ValueError, match="too far"):
        compiled(3.0)


def test_a_callback_with_effects_runs_in_python():
    seen = []

    def area(p):
        return integrate.quad(lambda x: seen.append(x) or p * x, 0, 1)[0]

    with pytest.warns(minipy.errors.JitWarning, match="callback of quad"):
        close(minipy.jit(area)(3.0), 1.5)
    assert len(seen) == 21


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning", "ignore::scipy.integrate.ODEintWarning")
@pytest.mark.parametrize(
    "program",
    [
        lambda k: integrate.solve_ivp(lambda t, y: k * y**2, (0, 2), [1.0]).y[0, 1],
        lambda k: integrate.odeint(lambda y, t: -k * y, [1.0], [0, 9], mxstep=2)[0, 0],
        lambda k: integrate.quad(lambda x: (x < k / 2) + 2.0 * (x < k * k / 2), 0, 1)[0],
        lambda k: integrate.quad(lambda x: k / x, 0, 1)[0],
        lambda k: integrate.quad(lambda x: k * x, 0, 1, weight="cauchy", wvar=0.3)[0],
    ],
)
def test_what_has_no_derivative_raises(program):
    with pytest.raises(NoGradientFuncError):
        minipy.grad(program)(1.0)


def test_results_have_scipys_types():
    def loss(k):
        found = integrate.solve_ivp(logistic, (0, 1), [0.5], dense_output=True, args=(k,))
        plain = scipy_integrate.solve_ivp(logistic, (0, 1), [0.5], dense_output=True, args=(2.0,))
        assert type(found) is type(plain) and found.keys() == plain.keys() and found.y.shape == plain.y.shape
        assert (found.nfev, found.status, found.message) == (plain.nfev, plain.status, plain.message)
        assert isinstance(found.sol, scipy_integrate.OdeSolution) and found.sol.t_max == 1
        y, report = integrate.odeint(logistic, 0.5, TIMES, (k,), tfirst=True, full_output=True)
        value, error, details = integrate.quad(lambda x: k * x, 0, 1, full_output=1)
        assert report["message"] == "Integration successful." and details["neval"] == 21 and isinstance(error, float)
        return found.y[0, -1] - y[-1, 0] + value

    close(minipy.grad(loss)(2.0), 0.5, 1e-3)


SAMPLE_RULES = {
    "trapezoid": lambda y, x, si: si.trapezoid(y, x) + si.trapezoid(y.T, dx=x[1], axis=0),
    "cumulative_trapezoid": lambda y, x, si: si.cumulative_trapezoid(y.T, x, axis=0, initial=0),
    "simpson": lambda y, x, si: si.simpson(y, x=x) + si.simpson(y[:, 1:], x=x[1:]) + si.simpson(y[:, 1:], dx=x[1]),
    "cumulative_simpson": lambda y, x, si: si.cumulative_simpson(y[:, 1:], x=x[1:], initial=x[0]),
    "romb": lambda y, x, si: si.romb(y, x[1]),
}


@pytest.mark.parametrize("name", SAMPLE_RULES)
def test_rules_for_samples(name):
    rule, random = SAMPLE_RULES[name], numpy.random.default_rng(0)
    data, direction = random.uniform(0.2, 1, (2, 3, 9))

    def loss(z, si=integrate):
        return (rule(z[:2], z[2].cumsum(), si) ** 2).sum()

    ahead, behind = data + 1e-6 * direction, data - 1e-6 * direction
    value, gradient = minipy.jit(minipy.value_and_grad(loss))(data)
    close(value, loss(data, scipy_integrate), 1e-12)
    close(np.sum(gradient * direction), (loss(ahead, scipy_integrate) - loss(behind, scipy_integrate)) / 2e-6)
    expected = (minipy.grad(loss)(ahead) - minipy.grad(loss)(behind)) / 2e-6
    close(minipy.hessian_vector_product(loss)(data, direction), expected)


def test_a_switch_after_a_call_of_math():
    def height(p):
        def rate(t, y):
            return [0 * minipy.math.sqrt(y[0]) + (1.0 if y[0] < p else 2.0) * (y[0] > -5)]

        return integrate.solve_ivp(rate, (0, 1), [p / 3], rtol=1e-8, atol=1e-10).y[0, -1]

    assert minipy.grad(height)(1.2) == pytest.approx(-1 / 3, rel=1e-4)  # the height is 2 - p / 3


def test_a_complex_integral_backwards_has_the_slope_of_scipys_value():
    area = lambda si, p: si.quad(lambda x: p * x + 1j, 1, 0, complex_func=True)[0].real
    assert minipy.grad(lambda p: area(integrate, p))(2.0) == pytest.approx(area(scipy_integrate, 1.0))


@pytest.mark.parametrize("is_function", [False, True])
def test_a_sparse_jacobian_may_be_tracked(is_function):
    def last(k):
        matrix = sparse.diags(-k * np.ones(2), format="csc")
        jac = (lambda t, y: matrix) if is_function else matrix
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0, 2.0], "Radau", jac=jac).y[0, -1]

    assert minipy.grad(last)(1.0) == pytest.approx(-math.exp(-1), rel=1e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, minipy.jit], ids=["eager", "jit"])
def test_a_boundary_value_problem(wrap):
    def string(p):
        """Return the lowest frequency of a string, and its height at a point."""
        found = integrate.solve_bvp(
            lambda x, y, k: np.vstack([y[1], -(k[0] ** 2) * p[0] * y[0]]),
            lambda a, b, k: np.array([a[0], b[0], a[1] - p[2]]),
            np.linspace(0, p[1], 9),
            np.array([np.sin(np.linspace(0, np.pi, 9)), np.cos(np.linspace(0, np.pi, 9))]) / 4,
            p=[3.0],
            tol=1e-4,
        )
        return found.p[0] + found.sol(p[2])[0]

    exact = lambda p: np.pi / p[1] / np.sqrt(p[0]) + p[2] * p[1] / np.pi * np.sin(np.pi * p[2] / p[1])
    slope = wrap(minipy.grad(string))
    for p in (P, P * 1.01):
        numpy.testing.assert_allclose(slope(p), minipy.grad(exact)(p), rtol=1e-3)
    with pytest.raises(NoGradientFuncError, match="solve_bvp, which did not converge"):
        ends = lambda a, b: np.array([a[0] - 1])
        minipy.grad(lambda k: integrate.solve_bvp(lambda x, y: k * y, ends, [0, 1], [[1, 1]], max_nodes=2).y.sum())(9.0)


def test_a_mesh_that_suits_only_the_value_is_refined():
    def sag(load):
        rate = lambda x, y: np.vstack([y[1], load * np.sin(9 * x)])
        return integrate.solve_bvp(rate, lambda a, b: [a[0], b[0]], [0, 1], np.zeros((2, 2)), tol=1e-5).sol(0.3)[0]

    assert minipy.grad(sag)(0.0) == pytest.approx((0.3 * numpy.sin(9) - numpy.sin(2.7)) / 81, rel=1e-4)


def test_a_boundary_problem_with_a_moving_switch_raises():
    def sag(load, edge):
        rate = lambda x, y: np.vstack([y[1], load * np.where(x < edge, 1, 1.0001)])
        return integrate.solve_bvp(rate, lambda a, b: [a[0], b[0]], [0, 1], np.zeros((2, 2))).sol(0.5)[0]

    assert minipy.grad(sag)(1.0, 0.4) == pytest.approx(-1 / 8, rel=1e-3)
    with pytest.raises(NoGradientFuncError, match="changes branch"):
        minipy.grad(lambda edge: edge + sag(1.0, edge))(0.4)


def test_a_tail_between_distant_samples_counts():
    bump = lambda x: numpy.exp(-9 * numpy.hypot(1, x))
    area = lambda p: integrate.quad(lambda x: p * bump(x), -np.inf, np.inf)[0]
    assert minipy.grad(area)(1.0) == pytest.approx(2 * special.k1(9.0), rel=1e-6)


@pytest.mark.parametrize("rtol", [1e-4, 1e-6, 1e-9])
def test_a_wave_jumps_where_its_margin_says(rtol):
    rate = lambda p: lambda t, y: [6 * t * p % (2 * np.pi)]
    slope = minipy.grad(lambda p: integrate.solve_ivp(rate(p), (0, 2), [1.3], rtol=rtol, atol=1e-11).y[0, -1])
    assert slope(0.7) == pytest.approx(12 - 2 * math.pi**2 / 3 / 0.7**2, rel=1e-3)


@pytest.mark.parametrize(
    ("integrand", "slope"),
    [
        (lambda x, p: minipy.math.floor(x * p), 3 / 1.3**2),
        (lambda x, p: round(x * p), 4.5 / 1.3**2),
        (lambda x, p: np.angle(np.exp(2j * x * p)), 4 - math.pi**2 / 1.3**2),
        (lambda x, p: 1e-25 * (x > p), -1e-25),
    ],
    ids=["floor", "round", "angle", "tiny"],
)
def test_a_jump_that_moves(integrand, slope):
    found = minipy.grad(lambda p: integrate.quad(integrand, 0, 2, args=(p,), epsabs=0, epsrel=1e-4)[0])(1.3)
    assert found == pytest.approx(slope, rel=1e-4, abs=0)


def test_a_compiled_floor_jumps_too():
    slope = minipy.jit(minipy.grad(lambda p: integrate.quad(lambda x: minipy.math.floor(x * p), 0, 2, epsrel=1e-4)[0]))
    assert [float(slope(p)) for p in (1.3, 1.2)] == pytest.approx([3 / 1.3**2, 3 / 1.2**2])


def test_a_small_state_jumps_beside_a_large_one():
    rate = lambda p: lambda t, y: [1e-9 * (t > p), 1e6]
    slope = minipy.grad(lambda p: integrate.solve_ivp(rate(p), (0, 2), [0.0, 0.0], atol=1e-20).y[0, -1])
    assert slope(0.7) == pytest.approx(-1e-9, abs=0, rel=1e-4)


def test_a_switch_inside_one_of_scipys_functions():
    rate = lambda t, y: [1.0, signal.square(y[0])]
    slope = minipy.grad(lambda p: integrate.solve_ivp(rate, (0, 1), [p, 0.0], rtol=1e-4).y[1, -1])
    assert slope(2.5) == pytest.approx(-2, rel=1e-3)
