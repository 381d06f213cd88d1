import copy
import math
import pickle

import numpy
import pytest
import scipy.stats
from oracle import assert_same, positive, real, reseed, while_tracked
from scipy_oracle import case, checks

import minipy
import minipy.numpy as np
from minipy import grad
from minipy.scipy import stats

reseed(42)
INF, NAN = math.inf, math.nan
CUMULATIVE = ["cdf", "sf", "logcdf", "logsf"]
CONTINUOUS = {
    **dict.fromkeys("norm expon laplace logistic cauchy uniform gumbel_r halfnorm halfcauchy halflogistic".split(), ()),
    **dict.fromkeys("lognorm t gamma chi2 weibull_min invgamma pareto halfgennorm truncexpon".split(), (1.7,)),
    "beta": (2.5, 0.8),
    "truncnorm": (-0.5, 1.7),
    "truncpareto": (1.5, 2.2),
    "truncweibull_min": (1.5, 0.3, 1.7),
}
DISCRETE = {"poisson": (2.5,), "bernoulli": (0.3,), "binom": (4, 0.3), "nbinom": (2.5, 0.4), "geom": (0.3,)}
COUNTS = numpy.array([-1, 0, 1, 2, 4, 7])


def methods(name, tag, names, *inputs, before=()):
    def function(sp, *args):
        return [getattr(getattr(sp.stats, name), method)(*before, *args) for method in names]

    return case(f"{name}-{tag}", function, *inputs)


def normal(tag, *inputs, **options):
    def function(sp, *args):
        family = sp.stats.multivariate_normal
        return family.logpdf(*args, **options), family.pdf(*args, **options), family(*args[1:]).logpdf(args[0])

    return case(f"multivariate_normal-{tag}", function, *inputs)


def frozen_and_keywords(sp, x, a, s):
    gamma = sp.stats.gamma
    frozen = gamma(a, scale=s)
    return frozen.logpdf(x), frozen.cdf(x=x), frozen.ppf(0.3), gamma.sf(x=x, scale=s, a=a), gamma.pdf([x[0], 1], a)


COV = numpy.array([[2.0, 9.0, 9.0], [0.5, 1.5, 9.0], [-0.3, 0.2, 1.0]])  # only the lower triangle is read
CASES = [
    *(
        methods(name, "values", ["pdf", "logpdf", *CUMULATIVE], [-1.0, 0.7, 1.3, 2.4, 4.0], *shapes, 0.2, [[1.5], [2]])
        for name, shapes in CONTINUOUS.items()
    ),
    *(methods(name, "quantiles", ["ppf", "isf"], [0.1, 0.45, 0.8], *s, 0.2, 1.5) for name, s in CONTINUOUS.items()),
    *(methods(name, "values", ["pmf", "logpmf", *CUMULATIVE], COUNTS, *s, [[0], [1]]) for name, s in DISCRETE.items()),
    *(methods(name, "centre", ["cdf", "logsf"], 0.0, *CONTINUOUS[name]) for name in ("t", "cauchy", "logistic")),
    *(
        methods(name, "moments", ["mean", "var", "std", "median"], *(numpy.add(s, 1) if s else s), [0.2, 1], 1.5)
        for name, s in CONTINUOUS.items()
        if name not in ("t", "cauchy", "halfcauchy", "halfgennorm", "truncpareto", "truncweibull_min")
    ),
    case("t-moments", lambda sp, df, s: sp.stats.t(df.astype(float), scale=s).std(), 3.5, positive(2)),
    case("interval", lambda sp, c, df, s: sp.stats.t(df, scale=s).interval(c), 0.9, 3.0, positive(2)),
    methods("truncnorm", "tail", ["logpdf", "logcdf", "sf"], 30.05, 30.0, 31.0),
    case("truncnorm-open", lambda sp, m, s: sp.stats.truncnorm.logpdf(1, -m / s, (INF - m) / s, m, s), 0.4, 1.5),
    methods("poisson", "between", CUMULATIVE, [0.5, 2.5], 1.5),
    methods("norm", "tails", ["logcdf", "logsf"], [-50.0, 50.0]),
    case("frozen", frozen_and_keywords, positive(3), positive(), positive()),
    case("frozen-discrete", lambda sp, p: sp.stats.binom(5, p, loc=1).logpmf(k=[1, 3]), 0.4),
    normal("point", real(3), real(3), COV),
    normal("batch", real(2, 4, 3), real(3), COV, allow_singular=True),
    normal("diagonal", real(1, 3), real(3), positive(3)),
    normal("isotropic", real(4, 3), real(3), positive()),
    normal("line", real(4), real(), positive()),
    normal("default", real()),
    case("multivariate_normal-centred", lambda sp, x, c: sp.stats.multivariate_normal.logpdf(x, cov=c), real(3), COV),
    methods("dirichlet", "reduced", ["pdf", "logpdf"], [[0.25, 0.125], [0.375, 0.625]], positive(3)),
    case("dirichlet-full", lambda sp, x, a: sp.stats.dirichlet(a).logpdf(x / x.sum(dtype=float)), [1, 3], positive(2)),
]
INVALID = [
    methods("gamma", "missing", ["pdf"], real(2)),
    methods("norm", "extra", ["pdf"], real(2), 0.0, 1.0, 2.0),
    methods("norm", "shapes", ["cdf"], real(2), real(3)),
    case("freezing", lambda sp, x: sp.stats.norm(mean=x), real()),
    normal("indefinite", real(2), real(2), [[1.0, 2.0], [2.0, 1.0]]),
    normal("singular", real(2), real(2), numpy.ones((2, 2))),
    normal("size", real(2), real(2), COV),
    methods("dirichlet", "simplex", ["logpdf"], [0.5, 0.6], positive(2)),
]
test_values, test_derivatives, test_errors = checks(CASES, (), INVALID)

EDGES = [
    *(
        methods(name, "edges", names, points, *shapes, 0.0, [[1.0], [0.0], [-1.0]])
        for name, shapes in CONTINUOUS.items()
        for names, points in (
            (["pdf", "logpdf"], [-1.0, 0.0, 1.0, NAN]),
            (CUMULATIVE, [-INF, -1.0, 0.0, 1.0, INF, NAN]),
            (["ppf", "isf"], [-0.1, 0.0, 1.0, 1.1, NAN]),
        )
    ),
    *(
        methods(name, "edges", ["pmf", "logpmf", *CUMULATIVE], *shapes[:-1], [[0.0], [1.0], [0.4]], before=k)
        for name, shapes in DISCRETE.items()
        for k in [([-1, 0, 0.5, 1, 4, NAN],)]
    ),
    *(methods(name, "invalid", ["pmf", "logpmf", "cdf", "sf"], COUNTS, *s[:-1], -0.5) for name, s in DISCRETE.items()),
    methods("t", "normal", ["logpdf", "cdf"], [0.0, 1.5], INF),
    methods("gamma", "shape", ["pdf", "cdf", "ppf"], 0.5, [-1.0, 0.0, NAN]),
    methods("norm", "empty", ["pdf", "cdf", "ppf"], real(0, 2)),
]


@pytest.mark.parametrize("edge", EDGES)
def test_the_edges_of_the_support_and_invalid_parameters(edge):
    with numpy.errstate(all="ignore"):
        expected = edge.on_numpy()
    assert_same(while_tracked(edge, edge.inputs), expected)


def test_an_invalid_parameter_has_a_nan_gradient():
    assert math.isnan(grad(lambda s: stats.norm.cdf(1.0, scale=s))(-1.0))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: stats.poisson.logpmf(x, 2.0),
        lambda x: stats.poisson.pmf(3, 2.0, loc=x),
        lambda x: stats.binom.cdf(1, x, 0.5),
        lambda x: stats.gamma.rvs(x, size=2),
        lambda x: stats.logistic.fit(x * np.arange(4))[0],
        lambda x: stats.kstwobign.pdf(x),
        lambda x: stats.pearson3.pdf(1.0, x - 2),
        lambda x: stats.multivariate_normal(np.ones(2) * x).mean,
        lambda x: stats.multivariate_normal.logpdf([1, 1], cov=np.ones((2, 2)) * x, allow_singular=True),
    ],
)
def test_what_has_no_derivative_raises(f):
    with pytest.raises(minipy.NoGradientFuncError):
        grad(f)(2.0)


def test_other_methods_and_attributes_are_scipys(engine):
    data = scipy.stats.gamma.rvs(2, size=50, random_state=0)
    assert_same(stats.gamma.rvs(2, size=50, random_state=0), data)
    assert_same(stats.gamma(np.array(2.0)).rvs(50, random_state=0), data)
    assert stats.norm.fit(np.array(data)) == pytest.approx((data.mean(), data.std()))
    assert (stats.beta.shapes, stats.norm(1, 2).var(), stats.norm(1, scale=2).kwds) == ("a, b", 4, {"scale": 2})
    assert isinstance(stats.norm, scipy.stats.rv_continuous)
    assert stats.kstest(data, stats.gamma(2).cdf).pvalue == pytest.approx(
        scipy.stats.kstest(data, "gamma", (2,)).pvalue
    )
    seeded = [family.multivariate_normal([0, 1], seed=3).rvs() for family in (stats, scipy.stats)]
    assert_same(*seeded)


def test_a_covariance_object_is_accepted(engine):
    cov = scipy.stats.Covariance.from_diagonal([2.0, 4.0])
    f = lambda x: stats.multivariate_normal.logpdf(x, cov=cov)
    assert f(np.ones(2)) == pytest.approx(scipy.stats.multivariate_normal.logpdf([1, 1], cov=cov))
    numpy.testing.assert_allclose(grad(f)(np.ones(2)), [-0.5, -0.25])


def test_distributions_pickle_and_copy():
    assert pickle.loads(pickle.dumps(stats.norm)) is stats.norm
    frozen = stats.norm(1.0, 2.0)
    assert frozen.std() == 2
    for clone in (pickle.loads(pickle.dumps(frozen)), copy.deepcopy(frozen)):
        assert (grad(clone.logpdf)(2.0), clone.std()) == (-0.25, 2)


@pytest.mark.parametrize(
    ("name", "shapes", "inwards"),
    [("poisson", [0.0], 1), ("binom", [3, 0.0], 1), ("binom", [3, 1.0], -1), ("nbinom", [2.5, 1.0], -1)]
    + [("geom", [1.0], -1), ("bernoulli", [0.0], 1)],
)
@pytest.mark.parametrize("method", ["pmf", "cdf"])
def test_a_probability_at_its_bound_has_the_one_sided_slope(name, shapes, inwards, method):
    def f(module, p):
        return getattr(getattr(module, name), method)(numpy.arange(5), *shapes[:-1], p) @ numpy.arange(1.0, 6.0) ** 2

    h = 1e-8 * inwards
    expected = (f(scipy.stats, shapes[-1] + h) - f(scipy.stats, shapes[-1])) / h
    assert grad(f, 1)(stats, shapes[-1]) == pytest.approx(expected, rel=1e-5)
