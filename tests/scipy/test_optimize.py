"""Solvers are differentiated as solutions. The oracle is central differences of the real SciPy."""

import inspect
import math
import tracemalloc
import types
import warnings

import numpy
import pytest

import minipy
import minipy.math
import minipy.numpy as np
from minipy import grad

pytest.importorskip("scipy")
from scipy import optimize as real

from minipy.scipy import optimize, special

P = numpy.array([1.3, 0.6])
DIRECTION = numpy.array([0.7, -0.4])
T = numpy.linspace(0.0, 2.0, 7)
Y = 2 * numpy.exp(-0.8 * T) + 0.1 * numpy.sin(5 * T)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
NEWTON = {"method": "trust-exact", "options": {"gtol": 1e-7}}


def cubic(x, p):
    return x**3 + p[0] * x - p[1]


def system(x, p):
    return [x[0] ** 3 + p[0] * x[0] - x[1], x[1] + np.sin(x[0] * p[1]) - 1]


def bowl(x, p):
    return np.sum(np.cosh(x - p) * p) + 0.3 * x[0] * x[1]


def decay(t, a, k):
    return a * np.exp(-k * t)


def misfit(x, p):
    return decay(T * p[0], *x) - np.power(Y, p[1])


def branching(x, p):
    return x**3 - p[0] if x > 0.5 else x / 4 - p[0]


def writing(x, p):
    out = np.zeros(2)
    out[0] = x[0] ** 2 - p[0]
    out[1:] += x[1] * x[0] - p[1]
    return out


def fields(result, *names):
    return sum(np.sum(result[name] ** 2) for name in names)


def bounded(o, p, bounds, method="L-BFGS-B", **options):
    return fields(o.minimize(bowl, [0.5, 0.1], (p,), method, grad(bowl), bounds=bounds, **options), "x", "fun")


def fitted(o, p, **options):
    found, covariance = o.curve_fit(decay, T * p[0], np.power(Y, p[1]), **TIGHT, **options)
    return found[0] * found[1] + (0 if "loss" in options else 30 * covariance.sum())


def confined(o, p, constraints, method="SLSQP", **options):
    found = o.minimize(bowl, [0.5, 0.1], (p,), method, grad(bowl), constraints=constraints, tol=1e-13, **options)
    return fields(found, "x", "fun")


def disc(x, p):
    return p[1] - x @ x


CASES = {
    "constraint": lambda o, p: confined(o, p, {"type": "ineq", "fun": disc, "args": (p,)}),
    "equality": lambda o, p: confined(
        o, p, [{"type": "eq", "fun": lambda x: x[0] * x[1] - p[0]}, o.LinearConstraint([[1, 1]], -9, 9)]
    ),
    "linear constraint": lambda o, p: confined(o, p, [o.LinearConstraint([1, 1], 2 * p[0], 9)]),
    "constraint and bound": lambda o, p: confined(
        o, p, o.NonlinearConstraint(lambda x: [x @ x, x[0]], -9, [p[1], 9]), bounds=[(0, 9), (p[0] / 3, 9)]
    ),
    **{
        name: lambda o, p, name=name: getattr(o, name)(cubic, -1, 2, args=(p,), xtol=1e-14)
        for name in ("brentq", "brenth", "ridder", "bisect", "toms748")
    },
    "closure": lambda o, p: sum(o.brentq(lambda x: cubic(x, p) - m, -1, 2 + p[0]) for m in (0, 1)),  # noqa: B023
    "math of the unknown": lambda o, p: o.brentq(lambda x: minipy.math.sqrt(x) - p[0] * (type(x) is not str), 0, 9),
    "object in args": lambda o, p: o.brentq(lambda x, s: cubic(x, s.p), -1, 2, types.SimpleNamespace(p=p * 1)),
    "math": lambda o, p: o.brentq(lambda x: minipy.math.exp(x) - minipy.math.sqrt(p[0]) - p[1], -1, 2),
    "branches": lambda o, p: o.brentq(branching, 0, 3, args=(p,)),
    "full output": lambda o, p: o.brentq(cubic, -1, 2, (p,), full_output=True)[1].root,
    "secant": lambda o, p: o.newton(cubic, p[0], args=(p,)),
    "newton": lambda o, p: o.newton(cubic, 1.0, grad(cubic), (p,)),
    "newton on arrays": lambda o, p: o.newton(lambda x: cubic(x, p) - T, np.ones(7), tol=1e-12).sum(),
    "root_scalar": lambda o, p: o.root_scalar(cubic, (p,), bracket=[-1, 2]).root,
    "value and slope": lambda o, p: o.root_scalar(minipy.value_and_grad(cubic), (p,), fprime=True, x0=1.0).root,
    "fsolve": lambda o, p: o.fsolve(system, [1, 1], p, xtol=1e-12).prod(),
    "fsolve with writes": lambda o, p: o.fsolve(writing, p, (p,), full_output=True, xtol=1e-12)[0].prod(),
    "root": lambda o, p: fields(o.root(system, [1, 1], (p,), tol=1e-12), "x", "fun"),
    "root by krylov": lambda o, p: o.root(
        lambda x: cubic(x, p) - np.eye(2), np.ones((2, 2)), (), "krylov", tol=1e-12
    ).x[0, 0],
    "root of too many": lambda o, p: fields(o.root(misfit, [1, 1], (p,), "lm", options=TIGHT), "x", "fun"),
    "fixed_point": lambda o, p: o.fixed_point(lambda x: np.cos(x * p[1]) / p[0], 0.5, xtol=1e-13),
    "fixed vector": lambda o, p: o.fixed_point(lambda x: np.cos(x[::-1]) / (1 + p), p, (), 1e-13, 500, "iteration")[0],
    "minimize": lambda o, p: fields(o.minimize(bowl, p, (p,), jac=grad(bowl), tol=1e-7), "x", "fun"),
    "value and gradient": lambda o, p: o.minimize(minipy.value_and_grad(bowl), [0, 0], (p,), jac=True, tol=1e-7).x[0],
    "hessian": lambda o, p: o.minimize(bowl, p, (p,), jac=grad(bowl), hess=minipy.hessian(bowl), **NEWTON).x[1],
    "bound that holds": lambda o, p: bounded(o, p, [(None, p[1] ** 2), (-5, None)], tol=1e-13),
    "Bounds": lambda o, p: bounded(o, p, o.Bounds(p * p, 9), "SLSQP", tol=1e-14),
    "idle bounds": lambda o, p: bounded(o, p, zip(-9 * p, 9 * p, strict=True), tol=1e-13),
    "minimize_scalar": lambda o, p: fields(o.minimize_scalar(lambda x: np.cosh(x - p[0]) + x * p[1]), "x", "fun"),
    "at an end": lambda o, p: (
        o.minimize_scalar(lambda x: x * p[0], bounds=(p[1] ** 2, 3), options={"xatol": 1e-10}).fun
    ),
    "least_squares": lambda o, p: fields(
        o.least_squares(misfit, [1, 1], "3-point", args=[p], **TIGHT), "x", "fun", "cost", "jac"
    ),
    **{
        loss: lambda o, p, loss=loss: fields(
            o.least_squares(misfit, [1.5, 0.4], "3-point", loss=loss, f_scale=p[1] / 15, kwargs={"p": p}, **TIGHT),
            "x",
            "cost",
        )
        for loss in ("soft_l1", "huber", "cauchy", "arctan")
    },
    "bounded squares": lambda o, p: o.least_squares(
        misfit, [1, 1], bounds=([0, p[1] ** 0.5], 9), args=[p], **TIGHT
    ).x.prod(),
    "leastsq": lambda o, p: o.leastsq(misfit, [1, 1], (p,), **TIGHT)[0].prod(),
    "curve_fit": lambda o, p: fitted(o, p, method="trf", jac="3-point"),
    "sigma": lambda o, p: fitted(o, p, p0=p, sigma=0.1 + T * p[1], absolute_sigma=True, method="trf", jac="3-point"),
    "covariance": lambda o, p: fitted(o, p, sigma=np.eye(7) + p[1], bounds=(0, 9), jac="3-point"),
    "robust fit": lambda o, p: fitted(o, p, method="trf", loss="soft_l1", f_scale=0.05),
    "missing data": lambda o, p: o.curve_fit(
        decay, T, np.where(T == 1, np.nan, np.power(Y, p[0])), nan_policy="omit", **TIGHT
    )[0][1],
    "nested": lambda o, p: o.brentq(lambda y: o.brentq(cubic, -9, 9, (p * y,), 1e-14) + y - 1, 0.1, 3, xtol=1e-14),
    "root in a minimum": lambda o, p: (
        o.minimize_scalar(lambda y: (o.brentq(cubic, -9, 9, (p + y * y,)) + y) ** 2 + y * y, (-1, 0)).x
    ),
}


def slope(f, step):
    return (numpy.asarray(f(P + step * DIRECTION)) - numpy.asarray(f(P - step * DIRECTION))) / (2 * step)


@pytest.mark.parametrize("name", CASES)
def test_to_second_order(name):
    ours, theirs = (lambda p: CASES[name](optimize, p)), (lambda p: float(CASES[name](real, p)))
    value, gradient = minipy.value_and_grad(ours)(P)
    assert float(value) == pytest.approx(theirs(P), rel=1e-12)
    assert float(gradient @ DIRECTION) == pytest.approx(slope(theirs, 1e-3), rel=2e-4)
    product = minipy.hessian_vector_product(ours)(P, DIRECTION)
    numpy.testing.assert_allclose(product, slope(grad(ours), 1e-3), rtol=1e-3, atol=1e-4)


COMPILED = (
    "closure",
    "math",
    "math of the unknown",
    "branches",
    "newton on arrays",
    "fsolve with writes",
    "minimize",
    "Bounds",
    "constraint",
    "curve_fit",
    "nested",
)


@pytest.mark.compilers
@pytest.mark.parametrize("name", COMPILED)
def test_compiled(name):
    eager = minipy.value_and_grad(lambda p: CASES[name](optimize, p))
    compiled = minipy.jit(eager)
    for k in range(4):
        for got, expected in zip(compiled(P * (1 + 0.02 * k)), eager(P * (1 + 0.02 * k)), strict=True):
            numpy.testing.assert_allclose(got, expected, rtol=1e-6)
    assert compiled.counts.compiled >= 2, compiled.explain()


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        *((name, minipy.checkpoint) for name in ("closure", "fsolve with writes", "leastsq")),
        *(pytest.param(name, minipy.jit, marks=pytest.mark.compilers) for name in ("closure", "bound that holds")),
    ],
)
def test_inside_another_transform(name, transform):
    f = lambda p: CASES[name](optimize, p) ** 2
    inner = transform(f)
    for p in (P, P * 1.02, P * 1.04):
        numpy.testing.assert_allclose(minipy.hessian(inner)(p), minipy.hessian(f)(p), rtol=1e-6, atol=1e-9)


def test_arrays_of_separate_problems():
    pytest.importorskip("scipy.optimize.elementwise")
    from minipy.scipy.optimize.elementwise import find_minimum, find_root

    def roots(p):  # the last has no root in its bracket
        return find_root(lambda x, c: x * x - c * p[0], (0, 3), args=(np.array([1, p[1], 99]),)).x

    def least(p):
        found = find_minimum(lambda x, c: np.exp(x) - c * x, (-9, 0, 9), args=(p,))
        return np.sum(found.x * found.f_x)

    exact = [lambda p: np.sqrt(p[0]) * (1 + np.sqrt(p[1])), lambda p: np.sum(np.log(p) * p * (1 - np.log(p)))]
    for ours, known in zip([lambda p: roots(p)[:2].sum(), least], exact, strict=True):
        numpy.testing.assert_allclose(grad(ours)(P), grad(known)(P), atol=1e-6)
    numpy.testing.assert_allclose(minipy.hessian(least)(P), minipy.hessian(exact[1])(P), atol=1e-6)
    with pytest.raises(minipy.NoGradientFuncError, match="did not converge"):
        grad(roots)(P)


def test_columns_of_a_frame():
    table = pytest.importorskip("pandas").DataFrame({"t": T, "y": Y})
    rate = lambda p, t, y: optimize.curve_fit(lambda t, a, k: decay(t, a, k + p[0] ** 2), t, y + p[1])[0][1]
    numpy.testing.assert_allclose(grad(rate)(P / 3, table.t, table.y), grad(rate)(P / 3, T, Y), rtol=1e-6)


def test_forward_mode():
    f = lambda p: CASES["fsolve"](optimize, p)
    assert float(minipy.make_jvp(f)(P)(DIRECTION)[1]) == pytest.approx(float(grad(f)(P) @ DIRECTION))


def square_root(a, **options):
    return optimize.brentq(lambda x: x * x - a, 0, 9, **options)


def test_every_order():
    f, expected = square_root, 2.0
    for order in range(4):
        f, expected = grad(f), expected * (0.5 - order) / 4
        assert float(f(4.0)) == pytest.approx(expected)


def test_on_every_engine(engine):
    assert float(grad(grad(square_root))(4.0)) == pytest.approx(-1 / 32)
    found = grad(lambda p: optimize.fsolve(lambda x: x * p - 1, np.ones(2)).sum())(np.array([1.0, 2.0]))
    numpy.testing.assert_allclose(found, [-1, -0.25])


def test_a_first_guess_has_no_say():
    with pytest.warns(minipy.errors.GradientWarning, match="depends on no"):
        numpy.testing.assert_array_equal(grad(lambda x0: optimize.fsolve(system, x0, (P,)).sum())(P), 0)


def test_what_a_callback_computes_once():
    def f(a):
        cache = {}
        return optimize.brentq(lambda x: x - cache.setdefault("square", a * a), 0, 9)

    assert float(grad(f)(2.0)) == pytest.approx(4)


def test_a_callback_with_a_work_array():
    def f(a):
        out = np.zeros(1)

        def residual(x):
            out[:] = x * x - a
            return out.copy()

        return optimize.fsolve(residual, [1.0])[0]

    assert float(grad(grad(f))(4.0)) == pytest.approx(-1 / 32)


def test_the_tape_does_not_keep_each_evaluation():
    def f(a):
        tracemalloc.start()
        root = optimize.bisect(lambda x: np.sin(np.sin(a * x)).mean() - 0.5, 0, 1)
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert kept < 12 * a.nbytes
        return root

    grad(f)(np.ones(50_000))


def late_cache(a):
    seen = []
    return optimize.bisect(lambda x: seen.append(a * a) or x - seen[min(2, len(seen) - 1)], 0, 9)


LOUD = {
    "did not converge": [
        lambda a: square_root(a, maxiter=2, disp=False),
        lambda a: optimize.newton(lambda x: x * x + a, 1.0, disp=False),
        lambda a: optimize.newton(lambda x: x * x + a * np.array([-1, 1]), np.ones(2))[0],
        lambda a: optimize.root_scalar(lambda x: x * x + a, x0=1.0, x1=2.0).root,
        lambda a: optimize.fsolve(lambda x: x * x + a, 1.0)[0],
        lambda a: optimize.root(lambda x: x * x + a, 1.0).fun[0],
        lambda a: optimize.minimize(bowl, [a, 5], (P,), options={"maxiter": 1}).x[0],
        lambda a: optimize.least_squares(misfit, [9, 9], args=[a * P], max_nfev=1).cost,
        lambda a: optimize.leastsq(misfit, [9, 9], a * P, maxfev=2)[0][0],
    ],
    "singular": [
        lambda a: optimize.least_squares(lambda x: x.sum() - a, [0, 0]).x[0],
        lambda a: optimize.minimize(lambda x: (x[0] - 1) ** 2, [0, a]).x[1],
        lambda a: optimize.brentq(lambda x: minipy.stop_gradient(x) - a, 0, 9),
        lambda a: optimize.newton(lambda x: x + 0.01 * x[::-1] - a, np.ones(2), lambda x: np.ones(2))[0],
    ],
    "kink": [
        lambda a: optimize.brentq(lambda x: x - 2 + 5 * np.sign(x - a), -9, 9),
        lambda a: optimize.minimize_scalar(lambda x: x * x + 9 * abs(x - a)).x,
    ],
    "`hess_inv`": [
        lambda a: optimize.minimize(bowl, P, (a * P,)).hess_inv.sum(),
        lambda a: optimize.minimize(bowl, P, (a * P,), "L-BFGS-B").hess_inv.todense().sum(),
    ],
    "complex": [lambda a: optimize.newton(lambda z: z * z + a, 1j).imag],
    "plain number": [
        lambda a: optimize.minimize(lambda x: float(bowl(x, a * P)), P).fun,
        lambda a: optimize.brentq(lambda x: x - math.sin(x) - a, 0, 9),
    ],
    "kept from one of its calls": [late_cache],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:A higher derivative passes")
@pytest.mark.parametrize(("cause", "f"), [(cause, f) for cause in LOUD for f in LOUD[cause]])
def test_what_has_no_derivative_raises(cause, f):
    with pytest.raises(minipy.NoGradientFuncError, match=rf"(?s){cause}.*test_optimize.py|test_optimize.py.*{cause}"):
        grad(f)(1.0)


@pytest.mark.parametrize("f", [lambda p: optimize.minimize(bowl, P, (p,)).hess_inv, lambda p: special.jv(p, 1.0)])
def test_a_checkpoint_keeps_a_refusal(f):
    product = minipy.checkpoint(lambda a, b: np.sum(f(a * P) * b))
    with pytest.raises(minipy.NoGradientFuncError, match="hess_inv|order"):
        grad(lambda a: grad(product, 1)(a, 1.0))(1.0)


def test_a_failure_that_nothing_depends_on():
    assert float(grad(lambda a: [square_root(a, maxiter=2, disp=False), 3 * a][1])(2.0)) == 3


def test_results_have_scipys_types():
    def f(a):
        for call in (
            lambda o, a: o.minimize(bowl, P, (a * P,)),
            lambda o, a: o.root_scalar(cubic, (a * P,), bracket=(-1, 2)),
            lambda o, a: o.least_squares(misfit, P, args=(a * P,)),
        ):
            ours, theirs = call(optimize, a), call(real, 1.0)
            assert type(ours) is type(theirs) and list(ours) == list(theirs) and repr(ours)
        return a

    grad(f)(1.0)
    assert inspect.signature(optimize.curve_fit) == inspect.signature(real.curve_fit)


@pytest.mark.compilers
def test_a_program_follows_new_branches_and_failures():
    compiled = minipy.jit(lambda a: optimize.brentq(lambda x: x - a if x < 5 else 2 * x - 5 - a, 0, a + 1))
    for a in (1.0, 2.0, 3.0, 7.0, 9.0, 2.5):
        assert float(compiled(a)) == pytest.approx(min(a, (5 + a) / 2))
    assert compiled.counts.compiled >= 3, compiled.explain()
    slope = minipy.jit(grad(lambda a: optimize.root(lambda x: x * x - a, 1.0).x[0]))
    assert [float(slope(a)) for a in (4.0, 16.0, 25.0)] == pytest.approx([1 / 4, 1 / 8, 1 / 10])
    with pytest.raises(minipy.NoGradientFuncError, match="did not converge"):
        slope(-1.0)


@pytest.mark.compilers
@pytest.mark.filterwarnings("ignore::minipy.errors.JitWarning")
def test_a_callback_keeps_its_effects_under_jit():
    calls, count = [], [0]

    def appending(x, a):
        calls.append(1)
        return x**3 - a

    def counting(x, a):
        count[0] += 1
        return x**3 - a

    for f, read in ((appending, calls.__len__), (counting, lambda: count[0])):
        compiled = minipy.jit(lambda a, f=f: optimize.brentq(f, 0, 9, (a,), full_output=True)[1].function_calls)
        for a in (1.0, 500.0, 0.001, 30.0, 700.0):
            before = read()
            assert int(compiled(a)) == read() - before


@pytest.mark.compilers
@pytest.mark.filterwarnings("ignore::minipy.errors.JitWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda a: optimize.brentq(lambda x: x + math.sin(x) - a, 0, 9),
        lambda a: optimize.brentq(lambda x: x - math.sqrt(a), 0, 9),
        lambda a: optimize.minimize(bowl, P, (a * P,), "L-BFGS-B").hess_inv.todense(),
        lambda a: optimize.minimize(bowl, P, (P,), constraints=optimize.NonlinearConstraint(np.sum, a, a)).x,
        lambda a: square_root(a) * np.ones(2, np.float32),
        lambda a: sum(square_root(a + k) for k in range(40)),
    ],
)
def test_jit_changes_no_value(f):
    compiled = minipy.jit(f)
    for a in (1.0, 2.0, 3.0, 4.0):
        got, expected = numpy.asarray(compiled(a)), numpy.asarray(f(a))
        assert got.dtype == expected.dtype
        numpy.testing.assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, minipy.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.minimize_scalar(lambda x: (x - p) ** 2 + 0.004 * abs(x)).x,
        lambda p: optimize.brentq(lambda x: x - p + 0.002 * np.sign(x), -1, 1),
    ],
    ids=["lasso", "jump"],
)
@pytest.mark.filterwarnings("ignore:A higher derivative passes")
def test_a_solution_at_a_small_kink_warns(solve, wrap):
    slope = wrap(grad(solve))
    with warnings.catch_warnings():
        warnings.simplefilter("error", minipy.GradientWarning)
        assert [float(slope(p)) for p in (0.5, 0.6)] == pytest.approx([1, 1])
    with pytest.warns(minipy.GradientWarning, match="kink or a jump"):
        slope(0.001)


@pytest.mark.parametrize("wrap", [lambda f: f, minipy.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.brentq(lambda x: 1e9 * x - p + 0.2 * np.sign(x), -1e-9, 1e-9, xtol=1e-22),
        lambda p: (
            optimize.minimize_scalar(
                lambda x: (1e9 * x - p) ** 2 + 0.4e9 * abs(x), bounds=(-1e-11, 1e-9), options={"xatol": 1e-22}
            ).x
        ),
    ],
    ids=["jump", "kink near a bound"],
)
@pytest.mark.filterwarnings("ignore:A higher derivative passes")
def test_a_kink_warns_whatever_the_units(solve, wrap):
    slope = wrap(grad(solve))
    with warnings.catch_warnings():
        warnings.simplefilter("error", minipy.GradientWarning)
        assert [float(slope(p)) for p in (0.5, 0.6)] == pytest.approx([1e-9, 1e-9], abs=0, rel=1e-6)
    with pytest.warns(minipy.GradientWarning, match="kink or a jump"):
        slope(0.1)


@pytest.mark.filterwarnings("error::minipy.errors.GradientWarning")
def test_rounding_at_a_root_of_zero_is_no_kink():
    for p in numpy.linspace(0.3, 3, 40):
        slope = grad(lambda q: optimize.brentq(lambda x: np.sinh(x + p) - np.sinh(q), -1, 2, xtol=1e-18))(p)  # noqa: B023
        assert slope == pytest.approx(1)
