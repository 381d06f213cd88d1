"""minipy's version of `scipy.stats`."""

import scipy.stats as _original

from minipy.scipy import (  # noqa: F401
    _continuous,
    _density,
    _discrete,
    _elementary,
    _moments,
    _multivariate,
    _regression,
    _summaries,
    _truncated,
)
from minipy.scipy._copies import FOLLOWED as _FOLLOWED
from minipy.scipy._copies import follow as _follow
from minipy.scipy._distributions import DISTRIBUTIONS as _DISTRIBUTIONS
from minipy.scipy._distributions import declare as _declare
from minipy.scipy._namespace import mirror as _mirror

# Near a skew of 0, `pearson3` takes the normal distribution, which has no slope in the skew. The rest are compiled.
_LEFT = """pearson3 irwinhall ksone kstwo kstwobign landau levy_stable nchypergeom_fisher nchypergeom_wallenius
    poisson_binom studentized_range""".split()
for _name, _family in vars(_original).items():
    if isinstance(_family, (_original.rv_continuous, _original.rv_discrete)) and _name not in _LEFT:
        _declare(_name)
for _name in "multivariate_t multinomial dirichlet_multinomial wishart matrix_normal".split():
    _declare(_name)
_follow(_original.multinomial, "pmf logpmf mean", has_cases=False)
# Its cumulative formulas take the logarithm of a difference that may vanish, where they lose the curvature.
for _name in "cdf logcdf sf logsf ppf isf median interval".split():
    _FOLLOWED.pop(getattr(getattr(_original, "dpareto_lognorm", None), _name, None), None)
_follow(_original.norm, "fit")
_follow(
    _original,
    """binned_statistic binned_statistic_2d binned_statistic_dd boxcox boxcox_llf differential_entropy
    energy_distance kstat scoreatpercentile ttest_1samp ttest_ind ttest_ind_from_stats
    ttest_rel wasserstein_distance yeojohnson""",
)

__getattr__, __dir__ = _mirror(globals(), _original, _DISTRIBUTIONS | {"gaussian_kde": _density.gaussian_kde})
