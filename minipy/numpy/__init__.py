"""Every public name of the installed NumPy, on arrays that can be differentiated, moved and compiled.

>>> import minipy.numpy as np
>>> np.tanh(np.zeros(2))
array([0., 0.])
"""

import importlib as _importlib
import typing as _typing

import numpy as _numpy

from minipy.dispatch.policy import get_global_policy as _get_global_policy

# Each topic registers its functions as it is imported.
from minipy.numpy import (  # noqa: F401
    _creation,
    _indexing,
    _joining,
    _methods,
    _minpy,
    _operators,
    _pointwise,
    _products,
    _protocols,
    _reductions,
    _shapes,
)
from minipy.numpy._namespace import mirror as _mirror
from minipy.numpy._registry import EXTRAS as _EXTRAS

_SUBMODULES = ("fft", "lib", "linalg", "random")

_mirrored, __dir__ = _mirror(globals(), _numpy, _EXTRAS)


def __getattr__(name: str) -> _typing.Any:
    if name == "policy":
        return _get_global_policy()
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    return _mirrored(name)
