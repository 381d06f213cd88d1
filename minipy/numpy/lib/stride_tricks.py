"""minipy's version of `numpy.lib.stride_tricks`."""

import numpy.lib.stride_tricks as _original

from minipy.numpy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
