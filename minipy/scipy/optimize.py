"""minipy's version of `scipy.optimize`."""

import scipy.optimize as _original

from minipy.scipy._namespace import mirror as _mirror
from minipy.scipy._optimize import elementwise, fits, minima, roots
from minipy.scipy._optimize.solver import SOLVERS as _SOLVERS

del elementwise, fits, minima, roots
__getattr__, __dir__ = _mirror(globals(), _original, _SOLVERS)
