"""minipy's version of `scipy.sparse.linalg`."""

import scipy.sparse.linalg as _original

from minipy.scipy.sparse import _direct, _eigen, _exponential, _functions, _iterative, _operators  # noqa: F401

_extras = {"LinearOperator": _operators.LinearOperator, "SuperLU": _direct.SuperLU}
__getattr__, __dir__ = _functions.mirror(globals(), _original, _extras)
