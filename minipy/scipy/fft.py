"""minipy's version of `scipy.fft`."""

import scipy.fft as _original

from minipy.scipy._filters import fourier as _fourier  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
