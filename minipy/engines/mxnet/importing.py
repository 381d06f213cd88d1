"""Importing MXNet 1.9.1, which predates today's NumPy and Python."""

import functools
import importlib
import importlib.util
import sys
import threading
import types
from typing import Any, NoReturn

import numpy

from minipy.basics.locking import holding
from minipy.errors import EngineError

__all__: list[str] = []

_REMOVED_CONSTANTS = {
    "bool": bool,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "NINF": -numpy.inf,
    **dict.fromkeys(("Inf", "PINF"), numpy.inf),
    **dict.fromkeys(("NAN", "NaN"), numpy.nan),
}
_REMOVED_FUNCTIONS = "alltrue in1d mirr msort npv pmt ppmt product pv rate round_ sometrue trapz"
_VERSIONS = "distutils.version"  # gone since Python 3.12


def _removed(*args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError("MXNet took this function from NumPy, which no longer has it.")


@functools.cache
def has_cuda_build() -> bool:
    """Tell whether the installed MXNet is a CUDA build, without the seconds that importing it takes."""
    from importlib import metadata

    if importlib.util.find_spec("mxnet") is None:
        return False
    return metadata.packages_distributions().get("mxnet") != ["mxnet"]


@functools.cache
def _import() -> types.ModuleType:
    wanted = _REMOVED_CONSTANTS | dict.fromkeys(_REMOVED_FUNCTIONS.split(), _removed)
    lent = {name: value for name, value in wanted.items() if name not in vars(numpy)}
    versions: Any = types.ModuleType(_VERSIONS)
    versions.LooseVersion = versions.StrictVersion = lambda text: tuple(map(int, text.split(".")[:2]))
    sys.modules.setdefault(_VERSIONS, versions)
    vars(numpy).update(lent)
    try:
        mxnet = importlib.import_module("mxnet")
    finally:
        for name in lent:
            delattr(numpy, name)
        if sys.modules.get(_VERSIONS) is versions:
            del sys.modules[_VERSIONS]
    # Three of its modules look old names up at run time. They get a NumPy of their own.
    private = types.ModuleType("numpy")
    vars(private).update(vars(numpy), bool=bool, compat=types.SimpleNamespace(basestring=str))
    for module in (mxnet.numpy.multiarray, mxnet.ndarray.numpy._op, mxnet.symbol.numpy._symbol):
        module._np = private
    return mxnet


@holding(threading.RLock())
def import_mxnet() -> types.ModuleType:
    """Return a working `mxnet` module, on any NumPy that minipy supports. NumPy is left as it was."""
    try:
        return _import()
    except (ImportError, OSError, AttributeError) as error:
        raise EngineError(
            f"MXNet cannot be imported ({error}). Install minipy's 'mxnet' extra, with "
            "pip install '.[mxnet]' in its folder (MXNet also needs the system's libgomp and "
            "libquadmath), or use the policy 'auto'."
        ) from error
