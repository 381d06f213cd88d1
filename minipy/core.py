"""MinPy's forms of the gradient, which track an array itself and not a private copy."""

import functools
from collections.abc import Callable
from typing import Any

from minipy.array.values import Value, wrap
from minipy.basics import tree
from minipy.basics.pickling import picklable
from minipy.basics.stable_names import publish
from minipy.custom.symbol import Function
from minipy.errors import warn
from minipy.transforms.derivatives import derived
from minipy.transforms.recording import Argnum, Recording, check_argnum

__all__ = ["Function", "convert_args", "grad", "grad_and_loss", "minpy_to_numpy", "numpy_to_minpy", "return_numpy"]


@picklable
def grad_and_loss(func: Callable[..., Any], argnum: Argnum = 0) -> Callable[..., Any]:
    """Return a function that gives `(gradient, func(...))`.

    Every use of a differentiated array counts, so `func` may ignore its arguments and read the same
    arrays from a model. Several positions in `argnum` give a list of gradients, and one the gradient alone.
    """
    argnums = check_argnum(func, argnum)

    @derived(func, "grad_and_loss")
    def gradient_and_loss(*args: object, **kwargs: object) -> tuple[Any, Any]:
        recording = Recording(func, args, kwargs, argnums, shared=True)
        gradients = recording.pull(recording.ones(recording.value))
        if any(copy and not hit for copy, hit in zip(recording.copied, recording.reached, strict=True)):
            warn(
                "The result does not depend on a differentiated argument that is a scalar, an integer array or a "
                "plain NumPy array. If the function reads it through a closure or an attribute, minipy cannot see "
                "that: make it a floating array with minipy.numpy."
            )
        return gradients if len(gradients) > 1 else gradients[0], recording.value

    return gradient_and_loss


@picklable
def grad(func: Callable[..., Any], argnum: Argnum = 0) -> Callable[..., Any]:
    """Return a function that gives the gradient alone. See `grad_and_loss`."""
    both = grad_and_loss(func, argnum)

    @derived(func, "grad")
    def gradient(*args: object, **kwargs: object) -> Any:
        return both(*args, **kwargs)[0]

    return gradient


def numpy_to_minpy(x: Any) -> Any:
    """Return an array or a number as minipy's. The same as `minipy.array.wrap`."""
    return wrap(x)


def minpy_to_numpy(x: Any) -> Any:
    """Return a copy of `x`, which may be nested, with minipy's values as NumPy's."""
    return tree.map_leaves(lambda leaf: leaf.asnumpy() if isinstance(leaf, Value) else leaf, x)


@picklable
def convert_args(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return `func` with `numpy_to_minpy` applied to each argument."""

    @functools.wraps(func)
    def converting(*args: object, **kwargs: object) -> Any:
        return func(*map(wrap, args), **{name: wrap(x) for name, x in kwargs.items()})

    return converting


@picklable
def return_numpy(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return `func` with `minpy_to_numpy` applied to its result."""

    @functools.wraps(func)
    def returning(*args: object, **kwargs: object) -> Any:
        return minpy_to_numpy(func(*args, **kwargs))

    return returning


publish(__name__, Function)
