"""Every public name of the installed SciPy, with derivatives for the parts that are commonly differentiated.

>>> from minipy import grad
>>> from minipy.scipy.special import expit
>>> float(grad(expit)(0.0))
0.25
"""

import importlib.util as _util

if _util.find_spec("scipy") is None:
    raise ModuleNotFoundError("minipy.scipy needs SciPy. Install it with `pip install scipy`.", name="scipy")

import scipy as _original

from minipy.scipy import _namespace

_namespace.serve_subpackages()
__getattr__, __dir__ = _namespace.mirror(globals(), _original)
