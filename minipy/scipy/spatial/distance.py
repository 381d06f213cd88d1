"""minipy's version of `scipy.spatial.distance`."""

import scipy.spatial.distance as _original

from minipy.scipy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _original)
