"""`find_nan` blames the call that the reader of each program would blame, which a comment marks."""

import gc
import inspect
import threading
import tracemalloc

import numpy
import pytest
from oracle import collect, flatten

import minipy
import minipy.numpy as np
from minipy import find_nan, grad, jit
from minipy.dispatch import monitor, scope
from minipy.scipy import integrate, optimize, special, stats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::scipy.integrate.IntegrationWarning")

X = numpy.array([0.0, 1.0, 2.0])


def culprit(function):
    lines, first = inspect.getsourcelines(function)
    return f"(test_find_nan.py:{first + next(k for k, line in enumerate(lines) if '# here' in line)})"


def story(function, *args):
    """Return the first line of the error, which tells of the origin."""
    with pytest.raises(FloatingPointError) as caught, find_nan():
        _ = function(*args)
    return str(caught.value).splitlines()[0]


@minipy.customop("numpy")
def root(x):
    return numpy.sqrt(x)


root.def_grad(lambda out, x: lambda g: g / (2 * out))


def ufunc(x):
    y = np.log(x - 1)  # here
    return np.tanh(y) * 2


def operator(x):
    y = np.exp(x) / x  # here
    return y @ y


def composite(x):
    return x + np.std(x[:1], ddof=1)  # here


def method(x):
    y = (x + 1).var(ddof=3)  # here
    return y * x


def scalars(x):
    ratio = x.sum() / x[0]  # here
    return x + ratio


def scipy_function(x):
    return special.gammaln(x) + 1  # here


def distribution(x):
    return stats.norm.ppf(x + 2) + 1  # here


def custom(x):
    return root(x - 1) + 1  # here


def write(x):
    narrow = np.zeros(4, np.float32)
    narrow[[3, 0, 1]] = x * 1e300  # here
    return narrow[::-1] * 2


def accumulation(x):
    total = np.full(2, 1e308)
    np.add.at(total, [0, 1, 1], x * 3e307)  # here
    return total


def after_one_that_is_dropped(x):
    early = np.log(x - 1)
    late = np.sqrt(x - 1)  # here
    return np.where(x > 1, early, late)


def in_the_other_half(x):
    both = np.concatenate([np.log(-1 - x), np.zeros(3)])
    both[3:] = np.arccos(x)  # here
    return np.cumsum(both[::-1])[:3]


def in_the_other_row(x):
    rows = np.stack([np.sqrt(-1 - x), x])
    rows[1] = np.arcsin(x)  # here
    return (rows @ np.ones((3, 2)))[1].sum()


def after_one_that_is_overwritten(x):
    y = np.log(x)
    y[0] = 0
    y[1:] /= y[1]  # here
    return y


FORWARDS = {
    ufunc: "np.log",
    operator: "the operator / [divide]",
    composite: "np.std [divide]",
    method: "the method var [divide]",
    scalars: "the operator / [divide]",
    scipy_function: "special.gammaln",
    distribution: "stats.norm.ppf [ndtri]",
    custom: "root",
    write: "the write",
    accumulation: "np.add.at",
    after_one_that_is_dropped: "np.sqrt",
    in_the_other_half: "np.arccos",
    in_the_other_row: "np.arcsin",
    after_one_that_is_overwritten: "the operator /= [divide]",
}


@pytest.mark.parametrize("function", FORWARDS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("transform", [lambda f: f, grad, jit], ids=["plain", "grad", "jit"])
def test_forwards(engine, function, transform):
    told = story(transform(function), np.array(X))
    # Under `grad` a composite may take other steps.
    assert f"arose forwards, in {FORWARDS[function].partition(' [')[0]} " in told and culprit(function) in told
    assert transform is grad or FORWARDS[function] in told


def angles(x):
    u = x / np.linalg.norm(x)
    angle = np.arccos(np.clip(u @ u * 1.0001, -1, 1) * x[1] + x[0])  # here
    return angle + np.exp(-x).sum()


def slope_of_a_power(x):
    harmless = np.where(x > 0, np.log(x), 0)
    return harmless + x**0.5  # here


def slope_of_a_custom_operator(x):
    return root(x) + 1  # here


def slope_through_writes(x):
    y = np.zeros(5)
    y[1:4] = np.sqrt(x)  # here
    y[1:] += y[:-1]
    return y


BACKWARDS = {
    angles: "np.arccos",
    slope_of_a_power: "the operator ** [power]",
    slope_of_a_custom_operator: "root",
    slope_through_writes: "np.sqrt",
}
GRADIENTS = {
    "grad": grad,
    "jit of grad": lambda f: jit(grad(f)),
    "grad of jit": lambda f: grad(jit(f)),
    "checkpoint": lambda f: grad(minipy.checkpoint(f)),
    "jacobian": minipy.jacobian,
}


@pytest.mark.parametrize("function", BACKWARDS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("transform", GRADIENTS)
def test_backwards(engine, function, transform):
    told = story(GRADIENTS[transform](function), np.array(X))
    assert f"arose backwards, in the derivative of {BACKWARDS[function]} {culprit(function)}" in told


@pytest.mark.parametrize("function", BACKWARDS, ids=lambda function: function.__name__)
def test_forward_mode(engine, function):
    told = story(minipy.jvp, function, (np.array(X),), (np.ones(3),))
    assert f"arose forwards, in the derivative of {BACKWARDS[function]} {culprit(function)}" in told


@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize("function", [*FORWARDS, *BACKWARDS], ids=lambda function: function.__name__)
def test_a_later_example_of_a_batch(function, wrap):
    batch = np.array([[0.3, 0.5, 0.2] if function in BACKWARDS else X, X])
    mapped = wrap(minipy.vmap(grad(function) if function in BACKWARDS else function))
    told = story(mapped, batch)
    assert culprit(function) in told and ("backwards" in told) == (function in BACKWARDS)


def test_an_example_that_is_dropped_is_no_error():
    def f(xs):
        return np.where(xs > 0, minipy.vmap(grad(np.sqrt))(xs), 0)

    kept = []
    with find_nan():
        minipy.jvp(f, (np.array(X),), (np.ones(3),))
        minipy.vmap(lambda x: np.where(x > 0, grad(np.sqrt)(x), 0))(np.array(X))
        minipy.vmap(lambda x: kept.append(x + 1) or x)(np.array(X))
    assert kept == [1, 2, 3]


def test_a_transposed_pass_is_a_first_derivative():
    told = story(minipy.deriv(slope_of_a_power), X)
    assert f"in the derivative of the operator ** [power] {culprit(slope_of_a_power)}" in told


def test_a_second_derivative_is_named():
    def f(x):
        return np.sum(x**1.5)  # here

    with find_nan():
        grad(f)(X)
    assert f"second derivative of the operator ** [power] {culprit(f)}" in story(grad(grad(f)), X)
    assert culprit(f) in story(minipy.hessian(f), X)


def test_what_a_checkpoint_computes_again_arose_forwards():
    def f(x):
        y = np.sqrt(-1 - x)  # here
        return (x[1] * np.ones(3)) ** y  # which is 1

    plain = story(grad(f), X)
    assert f"forwards, in np.sqrt {culprit(f)}" in plain
    assert story(grad(minipy.checkpoint(f)), X) == plain


def softmax(x, mask):
    scores = np.where(mask, x, -np.inf)  # here
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


HARMLESS = {
    "where": lambda x: np.where(x > 0, np.log(x) / x, 0),
    "mask": lambda x: softmax(np.outer(x, x), np.tri(3, dtype=bool))[:, 0],
    "zero cotangent": lambda x: np.sqrt(x) * (x > 0),
    "slice": lambda x: np.log(x)[1:],
    "nansum": lambda x: np.nansum(np.sqrt(x - 0.5)),
    "exp": lambda x: np.exp(-1 / (x * x)) * (x > 0),
    "bounds": lambda x: np.clip(x, -np.inf, np.inf),
    "unused": lambda x: [np.log(-x), x * x][1],
    "quad": lambda x: integrate.quad(lambda t: np.exp(-x[1] * t), 0, np.inf, epsabs=1e-2)[0],
    "brentq": lambda x: optimize.brentq(lambda t: t**3 - x[2], 0, 2),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_dropped_is_no_error(engine, name):
    if name == "quad" and engine != "numpy":
        pytest.skip("its many scalar calls take seconds on an engine")
    f, x = HARMLESS[name], np.array(X)
    with find_nan():
        value, gradient = f(x), grad(f)(x)
    numpy.testing.assert_allclose(value, f(x))
    numpy.testing.assert_allclose(gradient, grad(f)(x))


def test_a_row_that_is_all_masked_names_the_mask_and_where_it_became_nan():
    with pytest.raises(FloatingPointError) as caught, find_nan():
        softmax(np.ones((2, 2)), np.array([[True, False], [False, False]]))
    first, second = str(caught.value).splitlines()
    assert "began as an infinity" in first and "the number -inf" in first and culprit(softmax) in first
    assert second.startswith("It became NaN forwards, in the operator - [subtract]")
    assert "scores = np.where(mask, x, -np.inf)" in caught.value.__notes__[0]


def test_an_input_is_named(engine):
    def loss(w, data):
        rows = np.where(np.isnan(data["x"]), 0, data["x"])
        return np.sum((w * rows - data["y"]) ** 2)  # here

    told = story(grad(loss), X, {"x": numpy.array([numpy.nan, 1, 2]), "y": numpy.array([0, 1, numpy.nan])})
    assert "already in an input, data['y'][2]" in told and culprit(loss) in told


def test_a_differentiated_argument_is_named_with_its_first_use():
    def f(w):
        return np.sin(w)  # here

    start = numpy.array([1, numpy.nan])
    with pytest.raises(FloatingPointError, match=r"an input, start\[1\]") as caught, find_nan():
        grad(f)(start)
    assert f"used forwards, in np.sin {culprit(f)}" in str(caught.value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("solver", "transform"), [("quad", grad), ("quad", lambda f: f), ("odeint", lambda f: f)])
def test_a_solvers_callback_is_blamed(solver, transform):
    def rate(y, k):
        return -k * np.sqrt(y - 0.5)  # here

    solves = {
        "quad": lambda k: integrate.quad(rate, 0, 1, args=(k,))[0],
        "odeint": lambda k: integrate.odeint(lambda y, t: rate(y, k), np.ones(1), [0, 1, 5]),
    }
    assert f"np.sqrt {culprit(rate)}" in story(transform(solves[solver]), np.float64(1))


def test_the_line_of_a_users_rule_is_named():
    @minipy.customop("minipy")
    def half_power(x):
        return np.sqrt(x)

    def rule(out, x):
        return lambda g: 0.5 * g / out  # here

    half_power.def_grad(rule)
    told = story(grad(lambda x: half_power(x)), X)
    assert "derivative of half_power" in told and f"the operator / [divide] in its rule {culprit(rule)}" in told


def test_what_counts_as_a_result_of_the_block():
    x = np.array(X)
    with find_nan():
        mask = np.full(3, -np.inf)
        logs = np.log(x)
        kept = np.where(x > 0, logs, 0)
    assert mask[0] == logs[0] and kept[0] == 0
    with pytest.raises(FloatingPointError, match="np.log"), find_nan():
        logs = np.log(x)
        np.isfinite(logs)
    for leave in (float, str, lambda y: y.item(), numpy.asarray):
        with find_nan(), pytest.raises(FloatingPointError, match="np.log"):
            leave(np.log(x).sum())


def test_a_compiled_call_stays_compiled_until_it_fails_and_has_its_effects_once(capsys):
    generator, history = np.random.default_rng(0), []

    def descend(w):
        w -= 0.3 + 0 * generator.random()
        history.append(1)
        print("step")
        return np.sqrt(w).sum()  # here

    step, w = jit(descend), np.full(2, 3.1)
    for _ in range(5):
        step(w)
    before = step.counts
    with pytest.raises(FloatingPointError) as caught, find_nan():
        while True:
            step(w)
    assert culprit(descend) in str(caught.value)
    assert (step.counts.compiled - before.compiled, step.counts.eager - before.eager) == (5, 1)
    assert len(history) == capsys.readouterr().out.count("step") == 11
    numpy.testing.assert_allclose(w, -0.2)
    assert generator.random() == numpy.random.default_rng(0).random(12)[-1]


def test_a_long_loop_takes_no_more_memory():
    def peak(trips):
        u = np.linspace(0, 1, 50)
        gc.collect()
        tracemalloc.start()
        with find_nan():
            for _ in range(trips):
                u = np.where(u > 0, u + 0 * np.log(u), 0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(200)  # fills Python's lists of free objects
    assert peak(400) < peak(200) + 10_000


def test_it_belongs_to_its_thread_and_leaves_nothing_behind():
    results = []
    with pytest.raises(KeyError), find_nan():
        thread = threading.Thread(target=lambda: results.append(grad(np.sqrt)(0.0)))
        thread.start()
        thread.join()
        raise KeyError
    assert results == [numpy.inf] and scope.current().observer is None and not monitor.monitors()


def test_inside_a_jitted_function_it_checks_every_call():
    @jit
    def f(x):
        with find_nan():
            return np.log(x)

    with pytest.warns(minipy.JitWarning):
        f(np.ones(2))
    with pytest.raises(FloatingPointError):
        f(np.zeros(2))


def spoiled(x):
    factors = numpy.ones(x.shape, x.real.dtype)
    factors.flat[x.size // 2 : x.size // 2 + 1] = -1
    return x * np.sqrt(factors)  # here


SAMPLE = [
    case
    for cases in collect("CASES").values()
    for case in cases[::7]
    if case.available and case.floating and all(numpy.isfinite(case.inputs[k]).all() for k in case.floating)
]


@pytest.mark.filterwarnings("ignore")
def test_a_nan_is_followed_through_numpys_functions():
    def run(case):
        inputs = (spoiled(x) if k == case.floating[0] else np.array(x) for k, x in enumerate(case.inputs))
        return case.function(np, *inputs)

    reached = 0
    for case in SAMPLE:
        if "frompyfunc" in case.names or case.names[0].startswith(("linalg", "poly", "roots")):
            continue  # Python's floats carry no marks, and LAPACK prints complaints
        try:
            results = [numpy.asarray(x) for x in flatten(run(case))]
        except Exception:
            continue
        if all(x.dtype.kind not in "fc" or numpy.isfinite(x).all() for x in results):
            with find_nan():
                kept = run(case)
            assert len(flatten(kept)) == len(results)
        else:
            assert culprit(spoiled) in story(run, case), case.id
            reached += 1
    assert reached > 60
