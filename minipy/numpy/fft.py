"""minipy's version of `numpy.fft`."""

import numpy.fft as _original

from minipy.numpy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
