"""minipy's version of `scipy.special`."""

import scipy.special as _original

from minipy.scipy import _bessel, _elementary, _elliptic, _gamma, _incomplete, _orthogonal, _softmax  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
