"""minipy's version of `scipy.linalg`."""

import scipy.linalg as _original

from minipy.scipy import (  # noqa: F401
    _banded,
    _decompositions,
    _least_squares,
    _matrix_functions,
    _riccati,
    _solvers,
    _structured,
)
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
