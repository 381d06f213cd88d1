"""minipy's version of `scipy.interpolate`."""

import scipy.interpolate as _original

from minipy.scipy._interpolate import functions as _functions
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original, _functions.DIFFERENTIABLE | _functions.OTHERS)
