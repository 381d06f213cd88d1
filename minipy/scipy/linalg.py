"""minipy's version of `scipy.linalg`."""

import scipy.linalg as _original

from minipy.scipy import (  # noqa: F401
    _banded,
    _decompositions,
    _eigenpairs,
    _least_squares,
    _matrix_functions,
    _riccati,
    _solvers,
    _structured,
)
from minipy.scipy._copies import follow as _follow
from minipy.scipy._namespace import mirror as _mirror

_follow(
    _original,
    """companion convolution_matrix coshm cosm diagsvd khatri_rao leslie null_space orth orthogonal_procrustes pinvh
    polar sinhm sinm solve_circulant subspace_angles tanhm tanm""",
)

__getattr__, __dir__ = _mirror(globals(), _original)
