"""minipy's version of `scipy.sparse`. Its arrays and matrices can hold tracked values.

>>> import minipy.numpy as np
>>> from minipy import grad
>>> from minipy.scipy import sparse
>>> grad(lambda d: (sparse.diags_array(d) @ np.arange(3.0)).sum())(np.ones(3))
array([0., 1., 2.])
"""

import scipy.sparse as _original

from minipy.scipy.sparse import _classes, _functions, _state

_extras = {kind.__name__: kind for kind in _state.CONSTANT.values()}
_extras |= {kind.__name__: _classes.family(kind) for kind in (_original.sparray, _original.spmatrix)}
__getattr__, __dir__ = _functions.mirror(globals(), _original, _extras)
