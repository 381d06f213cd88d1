"""Streams, states and other libraries. The derivatives are checked by the table in `cases/random.py`."""

import copy
import pickle
import subprocess
import sys

import numpy
import pytest
from oracle import assert_same

import minipy
import minipy.numpy as np

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# The draws whose floating parameters are no location or scale, and the arguments that they need.
NO_DERIVATIVE = {
    **dict.fromkeys("chisquare pareto power standard_gamma standard_t weibull gamma".split(), (2.5,)),
    **dict.fromkeys("beta f noncentral_chisquare vonmises wald".split(), (2.5, 1.5)),
    "noncentral_f": (2.5, 1.5, 0.5),
    "dirichlet": ([2.5, 1.5],),
}
WHOLE = {
    **dict.fromkeys("binomial negative_binomial".split(), (5, 0.5)),
    **dict.fromkeys("geometric logseries poisson".split(), (0.5,)),
    **dict.fromkeys("integers randint random_integers bytes".split(), (9,)),
    "zipf": (2.5,),
    "hypergeometric": (5, 4, 3),
    "multinomial": (5, [0.5, 0.5]),
    "multivariate_hypergeometric": ([5, 4], 3),
    "tomaxint": (),
}
STANDARD = "rand randn random random_sample ranf sample standard_cauchy standard_exponential standard_normal".split()
DIFFERENTIABLE = {
    **dict.fromkeys("normal laplace logistic gumbel lognormal exponential rayleigh uniform".split(), ()),
    **dict.fromkeys("choice permutation permuted".split(), ([1.0, 2.0, 3.0],)),
    "shuffle": ([1.0, 2.0],),
    "triangular": (0, 1, 3),
    "multivariate_normal": ([0, 1], [[2, 1], [1, 2]]),
}
DRAWS = NO_DERIVATIVE | WHOLE | dict.fromkeys(STANDARD, ()) | DIFFERENTIABLE
STATE = {"seed", "get_state", "set_state", "spawn", "bit_generator", "default_rng"}


def seeded(xp, kind):
    if kind == "module":
        xp.random.seed(7)
        return xp.random
    return getattr(xp.random, kind)(7)


kinds = pytest.mark.parametrize("kind", ["default_rng", "RandomState", "module"])
classes = pytest.mark.parametrize("kind", ["default_rng", "RandomState"])


def test_every_draw_is_in_a_table():
    names = {*dir(numpy.random.Generator), *dir(numpy.random.RandomState), *numpy.random.__all__}
    assert {name for name in names if name[0].islower()} - STATE == DRAWS.keys()


@kinds
def test_streams_are_numpys_to_the_bit(engine, kind):
    def stream(xp):
        rng, results = seeded(xp, kind), []
        for name, args in copy.deepcopy(DRAWS).items():
            if hasattr(rng, name):
                results.append(getattr(rng, name)(*args))
                if name not in ("rand", "randn", "bytes", "shuffle", "permutation", "permuted"):
                    results.append(getattr(rng, name)(*args, size=(2, 3)))
        return results

    for got, expected in zip(stream(np), stream(numpy), strict=True):
        assert_same(got, expected, scale=0)
        assert isinstance(expected, (numpy.ndarray, numpy.generic)) or type(got) is type(expected)


@pytest.mark.parametrize("name", NO_DERIVATIVE)
@pytest.mark.parametrize("size", [None, 2])
def test_other_parameters_raise_only_if_the_result_depends_on_them(name, size):
    def sample(x):
        return getattr(np.random, name)(*(x * np.array(a) for a in NO_DERIVATIVE[name]), size=size)

    with pytest.raises(minipy.NoGradientFuncError, match=f"random.{name}"):
        minipy.grad(sample)(1.0)
    assert minipy.grad(lambda x: (sample(x), 3 * x)[1])(1.0) == 3


def test_counts_need_no_derivative():
    np.random.seed(0)
    assert minipy.grad(lambda x: x * np.random.poisson(x))(9.0) == numpy.random.RandomState(0).poisson(9.0)


def test_probabilities_of_a_choice_have_no_derivative():
    values, p = np.array([1.0, 2.0]), np.array([0.5, 0.5])
    for argnum in (1, (0, 1)):
        with pytest.raises(minipy.NoGradientFuncError, match="probabilities"):
            minipy.grad(lambda a, p: np.random.choice(a, 3, p=p), argnum)(values, p)


def test_repeated_variances_need_the_cholesky_factor():
    def sample(variance, method):
        return np.random.default_rng(0).multivariate_normal([0, 0], variance * np.eye(2), method=method)

    with pytest.raises(minipy.NoGradientFuncError, match="cholesky"):
        minipy.grad(sample)(4.0, "svd")
    noise = numpy.random.default_rng(0).standard_normal(2)
    assert minipy.grad(sample)(4.0, "cholesky") == pytest.approx(noise.sum() / 4)


def test_a_rejected_draw_leaves_the_stream_alone():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="scale"):
        minipy.grad(lambda scale: rng.normal(0, scale))(-1.0)
    assert rng.random() == numpy.random.default_rng(0).random()


@kinds
def test_shuffle_writes_to_whatever_numpy_shuffles(engine, kind):
    def shuffle(xp):
        rng = seeded(xp, kind)
        targets = [xp.arange(6), numpy.arange(6), xp.array(list("abcdef")), list("abcdef"), bytearray(b"abcdef")]
        for x in targets:
            rng.shuffle(x)
        return [[str(member) for member in x] for x in targets]

    assert shuffle(np) == shuffle(numpy)


@classes
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_copies_continue_the_stream(kind, clone):
    rng = seeded(np, kind)
    rng.standard_normal()  # RandomState now holds the second of a pair
    rng.label = "mine"
    other = clone(rng)
    assert type(other) is type(rng) and other.label == "mine"
    assert_same(other.standard_normal(3), rng.standard_normal(3).asnumpy(), scale=0)


def test_states_pass_between_minipy_and_numpy():
    ours, theirs = np.random.RandomState(np.array([1, 2])), numpy.random.RandomState()
    ours.randn()
    theirs.set_state(ours.get_state())
    np.random.set_state(ours.get_state())
    assert theirs.randn() == ours.randn() == numpy.random.randn() == numpy.random.RandomState([1, 2]).randn(2)[1]


def test_generators_are_numpys():
    plain = numpy.random.default_rng(0)
    rng = np.random.default_rng(plain)
    assert np.random.default_rng(rng) is rng and rng.bit_generator is plain.bit_generator
    assert isinstance(rng, numpy.random.Generator) and isinstance(plain, np.random.Generator)
    assert not isinstance(rng, np.random.RandomState)
    child, expected = (xp.random.Generator(xp.random.Philox(1)).spawn(2)[1] for xp in (np, numpy))
    assert_same(child.random(2), expected.random(2), scale=0)
    assert pickle.loads(pickle.dumps(np.random.normal)) is np.random.normal


@classes
def test_scipy_draws_from_them(kind):
    stats = pytest.importorskip("scipy.stats")
    for family in (stats.norm(1, 2), stats.wishart(3, numpy.eye(2)), stats.ortho_group(3), stats.poisson(2)):
        got, expected = (family.rvs(size=2, random_state=seeded(xp, kind)) for xp in (np, numpy))
        numpy.testing.assert_array_equal(got, expected)


def test_scikit_learn_draws_from_them():
    cluster, ensemble = (pytest.importorskip(f"sklearn.{name}") for name in ("cluster", "ensemble"))
    data = numpy.random.default_rng(0).random((20, 2))
    for model in (cluster.KMeans(3), ensemble.RandomForestRegressor(2)):
        got, expected = (
            model.set_params(random_state=xp.random.RandomState(0)).fit(data, data[:, 0]).predict(data)
            for xp in (np, numpy)
        )
        numpy.testing.assert_array_equal(got, expected)


def test_importing_minipy_does_not_load_it():
    code = "import sys, numpy; old = {*sys.modules}; import minipy.numpy; "
    code += "print('numpy.random' in sys.modules.keys() - old)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def noisy_loss(rng, w):
    batch = rng.permutation(w)[:2] + rng.choice(w)
    return np.sum(np.sin(rng.normal(batch, w[0] ** 2)) * rng.random(2))


@kinds
def test_a_compiled_function_draws_anew_on_each_call(kind):
    def run(wrap):
        rng = seeded(np, kind)
        step = wrap(minipy.grad(lambda w: noisy_loss(rng, w)))
        return [numpy.asarray(step(np.arange(1.0, 5.0) + k)) for k in range(4)] + [numpy.full(4, rng.random())]

    numpy.testing.assert_allclose(run(minipy.jit), run(lambda f: f))


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(3),
        lambda: np.random.RandomState(3),
        lambda: np.random.Generator(np.random.PCG64(3)),
        lambda: np.random.seed(3) or np.random,
    ],
)
def test_a_generator_seeded_in_a_compiled_function_starts_over(make):
    compiled, x = minipy.jit(lambda x: x + make().standard_normal(3)), np.zeros(3)
    for _ in range(4):
        numpy.testing.assert_array_equal(compiled(x), make().standard_normal(3))


def test_an_unseeded_generator_in_a_compiled_function_never_repeats():
    compiled = minipy.jit(lambda x: x + np.random.default_rng().random(1))
    assert len({compiled(np.zeros(1)).item() for _ in range(4)}) == 4
