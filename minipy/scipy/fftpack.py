"""minipy's version of `scipy.fftpack`."""

import scipy.fftpack as _original

from minipy.scipy._filters import fftpack as _fftpack  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
