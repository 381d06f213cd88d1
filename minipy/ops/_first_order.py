"""What the operators made of kernels share: their operands, and a first derivative given by a second kernel."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import minipy.numpy as np
from minipy import stop_gradient, tape
from minipy.errors import no_derivative, user_line


def real_array(x: Any, what: str, dtype: Any = None) -> Any:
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


def constant(x: Any) -> Any:
    """Return the values of `x` with no gradient, copying only if it has one."""
    return stop_gradient(x) if tape.is_tracked(x) else x


def differentiable(
    name: str, out: Any, x: Any, backward: Callable[..., None], saved: Sequence[Any], targets: Any = None
) -> Any:
    """Return `out`, a new array, with the gradient that `backward(g, *saved, zeros)` writes for `x`.

    A second derivative meets the kernel in `backward`, which raises. So does a derivative for `targets`.
    """
    line, shape, dtype, out_shape = user_line(), x.shape, x.dtype, out.shape

    def rule(g: Any, wanted: Sequence[bool], *values: Any) -> list[Any]:
        if wanted[1]:
            raise no_derivative(f"{name}, as a function of its targets,", line)
        gradient = np.zeros(shape, dtype)
        backward(np.broadcast_to(np.asarray(g, dtype), out_shape), *map(np.asarray, values), gradient)
        return [gradient, None]

    tape.record(tape.Operation(name), (x, targets), out, rule, saved)
    return out
