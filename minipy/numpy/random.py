"""`numpy.random`, with NumPy's streams and with gradients through location, scale and shuffled values.

The module's functions share NumPy's global state, so either module's `seed` seeds both.

>>> import minipy, minipy.numpy as np
>>> print(minipy.grad(lambda mean: np.random.default_rng(0).normal(mean, 1.0, 3))(0.0))
3.0
"""

import numpy.random as _original

from minipy.numpy._namespace import mirror as _mirror
from minipy.numpy._random.generators import PUBLIC as _PUBLIC

__getattr__, __dir__ = _mirror(globals(), _original, _PUBLIC)
