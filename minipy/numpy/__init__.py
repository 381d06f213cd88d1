"""Every public name of the installed NumPy, on arrays that can be differentiated, moved and compiled.

>>> import minipy.numpy as np
>>> np.tanh(np.zeros(2))
array([0., 0.])
"""

import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing

import numpy as _numpy

from minipy.dispatch.policy import get_global_policy as _get_global_policy
from minipy.numpy._namespace import mirror as _mirror
from minipy.numpy._routing.registry import EXTRAS as _EXTRAS

if _typing.TYPE_CHECKING:
    from minipy.numpy._editor_names import *  # noqa: F403
    from minipy.numpy._editor_names import emath, fft, lib, linalg, random  # type: ignore[attr-defined]  # noqa: F401

# Each topic's file registers its functions as it is imported, so a new one needs no mention here.
for _topic in _pkgutil.iter_modules(__path__, f"{__name__}."):  # noqa: F405
    if "._" in _topic.name and not _topic.name.endswith("._random"):  # `numpy.random` is slow to load
        for _file in _pkgutil.iter_modules(getattr(_importlib.import_module(_topic.name), "__path__", [])):
            _importlib.import_module(f"{_topic.name}.{_file.name}")

_mirrored, __dir__ = _mirror(globals(), _numpy, _EXTRAS)


def __getattr__(name: str) -> _typing.Any:
    if name == "policy":
        return _get_global_policy()
    return _mirrored(name)
