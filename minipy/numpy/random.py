"""minipy's version of `numpy.random`."""

import numpy.random as _original

from minipy.numpy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
