"""minipy's version of `numpy.emath`."""

import numpy as _numpy

from minipy.numpy._namespace import mirror as _mirror

__getattr__, __dir__ = _mirror(globals(), _numpy.emath)
