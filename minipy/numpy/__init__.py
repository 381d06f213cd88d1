"""Every public name of the installed NumPy, on arrays that can be differentiated, moved and compiled.

>>> import minipy.numpy as np
>>> np.tanh(np.zeros(2))
array([0., 0.])
"""

import importlib as _importlib
import os as _os
import typing as _typing

import numpy as _numpy

from minipy.dispatch.policy import get_global_policy as _get_global_policy
from minipy.numpy._namespace import mirror as _mirror
from minipy.numpy._registry import EXTRAS as _EXTRAS

if _typing.TYPE_CHECKING:
    from minipy._editor_names import *  # noqa: F403
    from minipy._editor_names import emath, fft, lib, linalg, random  # type: ignore[attr-defined]  # noqa: F401

# Each topic's file registers its functions as it is imported, so a new one needs no mention here.
for _file in sorted(_os.listdir(_os.path.dirname(__file__))):
    if _file.startswith("_") and _file.endswith(".py") and not _file.startswith("__"):
        _importlib.import_module(f"{__name__}.{_file.removesuffix('.py')}")

_mirrored, __dir__ = _mirror(globals(), _numpy, _EXTRAS)


def __getattr__(name: str) -> _typing.Any:
    if name == "policy":
        return _get_global_policy()
    return _mirrored(name)
