"""minipy's version of `numpy.lib`."""

import numpy.lib as _original

from minipy.numpy._namespace import mirror as _mirror
from minipy.numpy.lib import stride_tricks as stride_tricks

__getattr__, __dir__ = _mirror(globals(), _original)
