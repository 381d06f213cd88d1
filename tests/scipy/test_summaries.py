import numpy
import pytest
import scipy.stats
from oracle import positive, real, reseed
from scipy_oracle import case, checks

import minipy
from minipy.scipy import stats

reseed(48)
DATA, HOLES = positive(6, 2), numpy.where(numpy.eye(6, 2), numpy.nan, 0)
NAMES = "zscore gzscore skew kurtosis sem variation gmean hmean gstd tmean tvar tstd tsem iqr median_abs_deviation"
NAMES = [*NAMES.split(), "circmean", "circvar", "circstd", "entropy"]


def summary(name, tag, *args, data=(DATA,), holes=0, **options):
    def function(sp, x, *others):
        out = getattr(sp.stats, name)(x + numpy.asarray(holes, x.dtype), *others, *args, **options)
        return out[2:] if holes is HOLES and "zscore" in name else out

    return case(f"{name}-{tag}", function, *data)


def fields(name, names, **options):
    def function(sp, x, y):
        result = getattr(sp.stats, name)(x, y, **options)
        return [x * getattr(result, field) for field in names.split()]

    return case(name, function, real(7), real(7))


CASES = [
    *(summary(name, "plain") for name in NAMES),
    *(summary(name, "omit", holes=HOLES, nan_policy="omit", axis=0) for name in NAMES),
    *(summary(name, "unbiased", bias=False, axis=None, keepdims=True) for name in ("skew", "kurtosis")),
    *(summary(name, "limits", (1.0, None), axis=None) for name in ("tmean", "tsem")),
    summary("moment", "orders", [1, 2, 3], axis=1),
    summary("moment", "centre", 2, center=0.5),
    summary("trim_mean", "plain", 0.2),
    summary("trim_mean", "omit", 0.2, None, holes=HOLES, nan_policy="omit"),
    summary("zmap", "plain", data=(real(3, 2), DATA), ddof=1),
    summary("entropy", "relative", data=(DATA, positive(6, 2)), base=2),
    summary("iqr", "normal", 0, (10, 80), "normal"),
    summary("circmean", "range", 3.0, -1.0),
    case("weights", lambda sp, x, w: [sp.stats.gmean(x, weights=w), sp.stats.pmean(x, 2.5, weights=w)], DATA, DATA + 1),
    case("describe", lambda sp, x: [*sp.stats.describe(x)[2:], *sp.stats.describe(x).minmax], DATA),
    fields("pearsonr", "statistic pvalue correlation"),
    fields("linregress", "slope intercept rvalue pvalue stderr intercept_stderr", alternative="less"),
]
INVALID = [summary("skew", "nan", holes=HOLES, nan_policy="raise"), summary("sem", "axis", 2)]
test_values, test_derivatives, test_errors = checks(CASES, (), INVALID)


def test_a_correlation_keeps_its_methods():
    assert stats.pearsonr(*DATA.T).confidence_interval() == scipy.stats.pearsonr(*DATA.T).confidence_interval()


@pytest.mark.compilers
def test_jit_follows_new_data():
    eager = minipy.grad(lambda x: stats.skew(stats.zscore(x) ** 2).sum() + stats.linregress(*x.T).intercept_stderr)
    compiled = minipy.jit(eager)
    for k in range(1, 4):
        numpy.testing.assert_allclose(compiled(DATA**k), eager(DATA**k))
    assert compiled.counts.compiled == 2, compiled.explain()
