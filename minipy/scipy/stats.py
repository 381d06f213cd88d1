"""minipy's version of `scipy.stats`."""

import scipy.stats as _original

from minipy.scipy import (  # noqa: F401
    _continuous,
    _discrete,
    _elementary,
    _moments,
    _multivariate,
    _regression,
    _summaries,
    _truncated,
)
from minipy.scipy._distributions import DISTRIBUTIONS as _DISTRIBUTIONS
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original, _DISTRIBUTIONS)
