"""minipy's version of `scipy.linalg`."""

import scipy.linalg as _original

from minipy.scipy import _banded, _decompositions, _least_squares, _matrix_functions, _solvers, _structured  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
