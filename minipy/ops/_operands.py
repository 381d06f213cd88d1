"""Checking the operands and options of the operators that are made of kernels."""

import math
import numbers
from typing import Any

import minipy.numpy as np
from minipy.array.types import AnyArray, ArrayLike, DTypeLike
from minipy.autodiff import tape
from minipy.errors import no_derivative, user_line


def real_array(x: ArrayLike, what: str, dtype: DTypeLike = None) -> AnyArray:
    """Return `x` as an array of `dtype`; by default of float32 or float64, with integers as float64."""
    x = np.asarray(x)
    if x.dtype.kind not in "biuf" or (dtype is None and x.dtype.char in "eg"):
        raise TypeError(f"{what} must be float32, float64 or integers, not {x.dtype}.")
    return np.asarray(x, dtype or (np.float32 if x.dtype.char == "f" else np.float64))


def real_option(x: Any, what: str, lowest: float = -math.inf) -> float:
    """Return a hyperparameter as a finite float."""
    if tape.is_tracked(x):
        raise no_derivative(what, user_line())
    if not isinstance(x.item() if getattr(x, "shape", None) == () else x, numbers.Real):
        raise TypeError(f"{what} must be a real number, not {x!r}.")
    if not (math.isfinite(x) and x >= lowest):
        raise ValueError(f"{what} must be finite{f' and at least {lowest}' * math.isfinite(lowest)}, not {x}.")
    return float(x)
