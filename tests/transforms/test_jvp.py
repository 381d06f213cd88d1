"""What is particular to forward mode. The tables of cases, programs and nests check its values."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_allclose

import minipy
import minipy.numpy as np
from minipy import grad, jvp

X, V = numpy.array([0.5, 1.5, 2.5]), numpy.array([1.0, -2.0, 3.0])


def test_nested_arguments_and_results():
    def f(params, scale, shift):
        return {"y": params["w"] * params["b"] * scale + shift, "rest": (np.argmax(params["w"]), None, 2.0)}

    value, tangent = jvp(f, ({"w": X, "b": 2, "name": "text"}, 3.0, X), ({"w": V, "b": 1, "name": None}, 0.0, None))
    assert_allclose(value["y"], 7 * X)
    assert_allclose(tangent["y"], 6 * V + 3 * X)
    assert tangent["rest"] == (0, None, 0)


def test_the_caller_s_arrays_stay_as_they_were():
    def f(x):
        x *= x
        return x

    x, v = X.copy(), V.copy()
    assert_allclose(jvp(f, (x,), (v,))[1], 2 * X * V)
    assert (x == X).all() and (v == V).all()


def test_a_tangent_has_its_result_s_precision():
    assert jvp(lambda x: x * 2.0, (X.astype("f4"),), (V,))[1].dtype == numpy.float32


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (TypeError, "in tuples", (np.sin, X, V)),
        (TypeError, "takes a function", (X, (X,), (V,))),
        (ValueError, "1 primals and 2 tangents", (np.sin, (X,), (V, V))),
        (ValueError, r"tangent has shape \(2,\)", (np.sin, (X,), (V[:2],))),
        (TypeError, "complex tangent", (np.sin, (X,), (V * 1j,))),
        (TypeError, "returned None", (lambda x: None, (X,), (V,))),
    ],
)
def test_mistakes(error, message, arguments):
    with pytest.raises(error, match=message):
        jvp(*arguments)


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.1 * np.sin(u[2:] - u[:-2])
    return u


def repeated(step):
    def run(u, steps):
        for _ in range(steps):
            u = step(u)
        return u

    return run


STEP = lambda u: u + 0.01 * np.sin(u)


@pytest.mark.parametrize("run", [diffuse, *map(repeated, (STEP, minipy.jit(STEP), minipy.checkpoint(STEP)))])
@pytest.mark.parametrize("size", [10, 20_000])
def test_memory_does_not_grow_with_the_run(run, size):
    u, peaks = numpy.linspace(0, 1, size), []
    for steps in (40, 40, 240):
        tracemalloc.start()
        tangent = jvp(run, (u, steps), (u, None))[1]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1] + 50_000
    assert float(tangent.sum()) == pytest.approx(float(grad(run)(u, 240) @ u))


def test_a_function_with_no_derivative_raises_only_if_a_result_depends_on_it():
    def f(x, use):
        y = x * 2
        y[1] = np.spacing(x[0])
        return np.where([True, use, True], y, 0)

    assert_allclose(jvp(f, (X, False), (V, None))[1], [2, 0, 6])
    with pytest.raises(minipy.NoGradientFuncError, match="numpy.spacing"):
        jvp(f, (X, True), (V, None))


def test_a_zero_tangent_stays_zero_through_infinities():
    x, v = numpy.array([0.0, 4.0]), numpy.array([0.0, 1.0])
    assert_allclose(jvp(np.sqrt, (x,), (v,))[1], [0, 0.25])
    assert jvp(lambda x: x @ np.array([np.inf, 2.0]), (x + 1,), (v,))[1] == 2


@pytest.mark.parametrize("square", [lambda x: np.linalg.norm(x) ** 2, lambda x: np.sum(abs(x) ** 2)])
def test_the_square_of_a_length_is_smooth_at_zero(square):
    along = lambda x: jvp(lambda y: square(y - X) + y[0], (x,), (V,))[1]
    assert_allclose(grad(along)(X), 2 * V)
    assert_allclose(jvp(along, (X,), (V,))[1], 2 * V @ V)


def test_an_inner_tangent_is_not_mistaken_for_the_outer():
    assert jvp(lambda x: x * jvp(lambda y: x + y, (1.0,), (1.0,))[1], (1.0,), (1.0,))[1] == 1


def test_work_in_other_threads_is_followed():
    def f(x):
        with ThreadPoolExecutor(3) as pool:
            return sum(pool.map(lambda k: repeated(STEP)(x * k, 30), range(6)))

    assert_allclose(jvp(f, (X,), (V,))[1], grad(f)(X) * V)


def test_an_opaque_rule_serves_up_to_a_limit(monkeypatch):
    double = minipy.customop("numpy")(lambda z: z * (2 + 1j))
    double.def_grad(lambda ans, z: lambda g: g * (2 + 1j))
    assert_allclose(jvp(double, (X + 1j,), (V - 1j,))[1], (V - 1j) * (2 + 1j))
    monkeypatch.setattr(minipy.transforms.forward.rules, "MOST_ROWS", 2)
    with pytest.raises(minipy.NoGradientFuncError, match="once for each element"):
        jvp(double, (X + 1j,), (V,))
