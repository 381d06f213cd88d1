"""minipy's version of `scipy.special`."""

import numpy as _numpy
import scipy.special as _original

from minipy.native import large as _large
from minipy.scipy import _bessel, _elementary, _elliptic, _gamma, _incomplete, _orthogonal, _softmax  # noqa: F401
from minipy.scipy._copies import follow as _follow
from minipy.scipy._namespace import mirror as _mirror


def _is_quiet() -> bool:
    return all(action == "ignore" for kind, action in _original.geterr().items() if kind != "memory")


# Their loops never call Python, unless `scipy.special.errstate` asks for reports.
for _name in """erf erfc erfcx erfinv erfcinv expit logit log_expit ndtr ndtri log_ndtr gamma gammaln psi betaln xlogy
    xlog1py entr rel_entr kl_div gammainc gammaincc betainc i0 i0e i1 i1e j0 j1 k0 k1 exp1 expi""".split():
    if isinstance(_ufunc := getattr(_original, _name), _numpy.ufunc):
        _large.other_ufunc(_ufunc, _is_quiet)

_follow(_original, "assoc_laguerre comb factorial perm")

__getattr__, __dir__ = _mirror(globals(), _original)
