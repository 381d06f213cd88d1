"""minipy's version of `scipy.signal`."""

import scipy.signal as _original

from minipy.scipy import _convolution  # noqa: F401
from minipy.scipy._filters import recursive as _recursive  # noqa: F401
from minipy.scipy._filters import spectra as _spectra  # noqa: F401
from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
