"""Names that MinPy's programs expect in `numpy`, and NumPy does not have."""

from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.tape import is_tracked
from minipy.dispatch.policy import Policy, get_global_policy, set_global_policy
from minipy.errors import no_derivative, user_line
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import target
from minipy.numpy._routing.registry import EXTRAS
from minipy.numpy._routing.routes import lift
from minipy.numpy._routing.ufuncs import lift_ufunc


def record_op_stat() -> None:
    """Start counting calls from zero. They are always counted."""
    get_global_policy().stats.reset()


def show_op_stat() -> None:
    """Print the calls per engine, each fallback's reason and the bytes moved."""
    get_global_policy().show_op_stat()


def set_policy(plc: Policy | str) -> None:
    """The same as `minipy.set_global_policy`."""
    set_global_policy(plc)


def sigmoid(x: ArrayLike) -> Any:
    """Return `1 / (1 + exp(-x))`, without overflow."""
    x = convert.inexact(x)
    negative = x.real < 0
    # Unlike abs, this has the right derivatives at zero.
    small = lift_ufunc(numpy.exp)(lift(numpy.where)(negative, x, -x))
    one = small.dtype.type(1)
    return convert.as_result(lift(numpy.where)(negative, small, one) / (one + small))


def onehot_encode(indices: ArrayLike, out: AnyArray) -> Any:
    """Set `out[i, indices[i]] = 1` in place, and return `out`. The indices may be whole floats."""
    indices, table = convert.array(indices), target(out)
    if table.ndim != 2 or indices.shape != table.shape[:1]:
        raise ValueError(f"onehot_encode needs an index for each row of a matrix, not {indices.shape} for {out.shape}.")
    whole = indices.astype(numpy.intp)
    if indices.dtype.kind == "f" and (whole != indices).any():
        raise ValueError("onehot_encode needs indices that are whole numbers.")
    table[numpy.arange(len(whole)), whole] = 1  # type: ignore[index]
    return out


def slice_axis(a: ArrayLike, axis: int, begin: int | None, end: int | None) -> Any:
    """Return the view `begin:end` of `a` along `axis`."""
    a = convert.array(a)
    return a[convert.along(convert.axis_index(axis, a.ndim), slice(begin, end))]


def _softmax(x: AnyArray) -> AnyArray:
    weights = numpy.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _fixed_gradient(g: AnyArray, slope: AnyArray) -> AnyArray:
    if is_tracked(g):  # a rule that ignores its cotangent would give a forward product of zero
        raise no_derivative("The fixed gradient of softmax_output", user_line())
    return slope.copy()


_with_gradient = Primitive("with_gradient", WHOLE, lambda value, x, slope: value.copy(), None, _fixed_gradient, None)


def softmax_output(x: ArrayLike, onehot: ArrayLike) -> Any:
    """Return the softmax of each row of `x`, as the last layer of a network.

    Whatever is done with the result, the gradient of `x` is `(softmax - onehot) / rows`: that of the mean
    cross-entropy with the labels `onehot`.
    """
    x, onehot = convert.inexact(x), convert.stored(onehot)
    if x.ndim != 2 or onehot.shape != x.shape:
        raise ValueError(f"softmax_output needs two matrices of one shape, not {x.shape} and {onehot.shape}.")
    probabilities = _softmax(x)
    return _with_gradient.apply(probabilities, x, (probabilities - onehot) / len(x))


_FUNCTIONS = (record_op_stat, show_op_stat, set_policy, sigmoid, onehot_encode, slice_axis, softmax_output)
EXTRAS.update({function.__name__: function for function in _FUNCTIONS}, float=float, int=int)
