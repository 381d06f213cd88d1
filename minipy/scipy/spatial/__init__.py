"""minipy's version of `scipy.spatial`."""

import scipy.spatial as _original

from minipy.scipy._namespace import mirror as _mirror
from minipy.scipy.spatial import _distances  # noqa: F401

__getattr__, __dir__ = _mirror(globals(), _original)
