"""Initialisers and update rules."""

import jit_oracle
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minipy
import minipy.numpy as np
from minipy.nn import init, optim

W, *GRADIENTS = numpy.random.default_rng(0).normal(size=(6, 3, 2))


def by_formula(name):
    """Return the parameter after all the gradients, under the default settings."""
    w, first, second = W, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        if name == "sgd":
            w = w - 0.01 * g
        elif name == "sgd_momentum":
            first = 0.9 * first - 0.01 * g
            w = w + first
        elif name == "rmsprop":
            second = 0.99 * second + 0.01 * g**2
            w = w - 0.01 * g / (second**0.5 + 1e-8)
        else:
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            w = w - 0.001 * first / (1 - 0.9**t) / ((second / (1 - 0.999**t)) ** 0.5 + 1e-8)
    return w


@pytest.mark.parametrize("name", optim.__all__)
def test_rules_follow_their_formulas_and_write_to_no_array(name, engine):
    w, config = np.array(W), {"unknown": "kept"}
    for g in GRADIENTS:
        held = [x for x in (w, g, *config.values()) if isinstance(x, np.ndarray)]
        before = [numpy.array(x) for x in held]
        w, returned = getattr(optim, name)(w, g, config)
        assert returned is config
        assert_array_equal([numpy.array(x) for x in held], before)
    assert_allclose(w.asnumpy(), by_formula(name), rtol=1e-12)
    assert config["unknown"] == "kept" and config.get("t", 5) == 5


@pytest.mark.parametrize("name", optim.__all__)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_results_keep_the_parameters_dtype(name, dtype, shape):
    w, config = np.ones(shape, dtype), {"learning_rate": numpy.float64(0.1), "t": np.array(0.0)}
    for _ in range(2):
        w, config = getattr(optim, name)(w, numpy.zeros(shape), config)
    state = [config[key] for key in ("velocity", "cache", "m", "v") if key in config]
    assert all(isinstance(x, np.ndarray) and (x.dtype, x.shape) == (dtype, shape) for x in (w, *state))
    assert np.all(w == 1)


@jit_oracle.compiling_engines
@pytest.mark.parametrize("number", [float, np.array])
def test_rules_compile_once_while_settings_change(number, engine):
    def step(states, g):
        return {name: getattr(optim, name)(w, g, dict(config)) for name, (w, config) in states.items()}

    first = {name: (np.array(W, "float32"), {"learning_rate": number(0.1), "t": number(0.0)}) for name in optim.__all__}
    ours = theirs = step(first, GRADIENTS[0])
    compiled = minipy.jit(step)
    for k, g in enumerate(GRADIENTS):
        for _, config in (*ours.values(), *theirs.values()):
            config["learning_rate"] = number(0.1 * 0.9**k)
        ours, theirs = compiled(ours, g), step(theirs, g)
    jit_oracle.assert_same(ours, theirs)
    jit_oracle.assert_ran(compiled)


def test_a_step_can_be_differentiated_by_its_learning_rate():
    slope = minipy.grad(lambda rate: optim.sgd(W, GRADIENTS[0], {"learning_rate": rate})[0])(0.1)
    assert_allclose(slope, -GRADIENTS[0].sum())


def test_rules_refuse_what_does_not_fit():
    with pytest.raises(ValueError, match=r"gradient of shape \(2,\)"):
        optim.sgd(W, W[0])
    with pytest.raises(ValueError, match="config of its own"):
        optim.adam(W[0], W[0], optim.adam(W, W)[1])
    with pytest.raises(TypeError, match="real parameters"):
        optim.rmsprop(W * 1j, W)


@pytest.mark.parametrize(
    ("rule", "shape", "config", "mean", "deviation"),
    [
        (init.xavier, (4, 2, 3), {}, 0, (6 / 10) ** 0.5),
        (init.xavier, (5,), {"mu": 3}, 0, (6 / 5) ** 0.5),
        (init.gaussian, (2, 3), {}, 0, 0.001),
        (init.gaussian, [2, 3], {"mu": 1, "stdvar": 2}, 1, 2),
    ],
)
def test_random_initialisers_use_numpys_stream(rule, shape, config, mean, deviation):
    numpy.random.seed(1)
    assert_allclose(rule(shape, config), mean + deviation * numpy.random.RandomState(1).randn(*shape))


def test_constant_and_custom_give_new_floating_arrays():
    assert_array_equal(init.constant((2,), {}), numpy.zeros(2), strict=True)
    assert_array_equal(init.constant((2, 2), {"value": numpy.arange(2)}), [[0.0, 1.0]] * 2, strict=True)
    assert_array_equal(init.custom(2, {}), numpy.zeros(2), strict=True)
    made = init.custom((3, 2), {"function": lambda shape: W})
    assert_array_equal(made, W)
    assert not np.shares_memory(made, W)
    with pytest.raises(ValueError, match=r"returned \(3, 2\)"):
        init.custom((2, 3), {"function": lambda shape: W})


@pytest.mark.parametrize("name", init.__all__)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_initialisers_take_a_dtype(name, shape):
    value = getattr(init, name)(shape, {"dtype": "float32"})
    assert (type(value), value.dtype, value.shape) == (minipy.array.Array, "float32", shape)
