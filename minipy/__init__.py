"""Gradients, GPUs and compiled speed for NumPy code as it is written.

>>> import minipy.numpy as np
>>> from minipy import grad
>>> grad(lambda x: np.sum(np.tanh(x)))(np.zeros(2))
array([1., 1.])
"""

import importlib as _importlib
import typing as _typing

from minipy.basics import extension as _extension  # noqa: F401  # first, since it decides how the core is loaded

# isort: split
from minipy import array, context, core, dispatch, numpy, primitive  # noqa: F401
from minipy.basics.adoption import adopt
from minipy.basics.stable_names import publish as _publish
from minipy.compiler import recurring as _recurring  # noqa: F401
from minipy.compiler.jit import jit
from minipy.context import Context, cpu, current_context, gpu, set_context
from minipy.custom import customop
from minipy.debugging.nans import find_nan
from minipy.debugging.profiler import profile
from minipy.dispatch.observer import CALLBACK_READERS as _CALLBACK_READERS
from minipy.dispatch.policy import get_global_policy, set_global_policy, wrap_policy
from minipy.engines.mxnet.importing import import_mxnet
from minipy.errors import EngineError, GradientWarning, JitWarning, NoGradientFuncError, PrimitivePolicyError
from minipy.native.large import repeatable
from minipy.numpy._routing.ufuncs import RULES_ON_DEMAND as _RULES_ON_DEMAND
from minipy.transforms.batching.mapping import vmap
from minipy.transforms.checkpointing import checkpoint
from minipy.transforms.derivatives import (
    elementwise_grad,
    grad,
    grad_and_aux,
    holomorphic_grad,
    stop_gradient,
    value_and_grad,
)
from minipy.transforms.forward.sweep import jvp
from minipy.transforms.jacobians import deriv, hessian, hessian_vector_product, jacobian, make_hvp, make_jvp, make_vjp

if _typing.TYPE_CHECKING:
    from minipy import extend, interop, kernels, math, nn, ops, scipy, testing  # noqa: F401

__version__ = "0.2.0"

__all__ = [
    "Context",
    "EngineError",
    "GradientWarning",
    "JitWarning",
    "NoGradientFuncError",
    "PrimitivePolicyError",
    "adopt",
    "checkpoint",
    "cpu",
    "current_context",
    "customop",
    "deriv",
    "elementwise_grad",
    "find_nan",
    "get_global_policy",
    "gpu",
    "grad",
    "grad_and_aux",
    "hessian",
    "hessian_vector_product",
    "holomorphic_grad",
    "import_mxnet",
    "jacobian",
    "jit",
    "jvp",
    "make_hvp",
    "make_jvp",
    "make_vjp",
    "profile",
    "repeatable",
    "set_context",
    "set_global_policy",
    "stop_gradient",
    "value_and_grad",
    "vmap",
    "wrap_policy",
]

_publish(__name__, *(member for member in map(globals().get, __all__) if not isinstance(member, type)))
_RULES_ON_DEMAND["scipy.special"] = "minipy.scipy.special"
_CALLBACK_READERS.append(lambda *x: _importlib.import_module("minipy.compiler.loops.callbacks").read_callback(*x))

_ON_FIRST_USE = ("nn", "distributed", "extend", "interop", "kernels", "math", "ops", "scipy", "testing")


def __getattr__(name: str) -> _typing.Any:
    if name in _ON_FIRST_USE:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
