"""`grad` and its closest relatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minipy.array.types import Function
from minipy.array.values import Array, Scalar, Stored, wrap
from minipy.autodiff.host_call import Proxy, settle
from minipy.autodiff.primitive import copy_of
from minipy.basics import tree
from minipy.basics.pickling import picklable
from minipy.dispatch import scope
from minipy.errors import warn
from minipy.transforms.recording import Argnum, Recording, check_argnum, is_label

__all__: list[str] = []


def derived(function: Function, kind: str) -> Callable[[Function], Function]:
    """Return a decorator that gives a derivative the signature of `function`, and a name that tells both."""

    def decorate(derivative: Function) -> Function:
        functools.update_wrapper(derivative, function, assigned=(), updated=())
        name = getattr(function, "__name__", type(function).__name__)
        derivative.__name__ = derivative.__qualname__ = f"{kind}({name})"
        return derivative

    return decorate


def select(gradients: Sequence[Any], argnum: Argnum) -> Any:
    """Return a tuple of gradients for a sequence `argnum`, else the only one."""
    return tuple(gradients) if isinstance(argnum, (list, tuple, range)) else gradients[0]


@picklable
def value_and_grad(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives `(fun(...), gradient)` from one run of `fun`. See `grad`."""
    argnums = check_argnum(fun, argnum)

    @derived(fun, "value_and_grad")
    def value_and_gradient(*args: object, **kwargs: object) -> tuple[Any, Any]:
        recording = Recording(fun, args, kwargs, argnums)
        gradients = recording.pull(recording.ones(recording.value))
        recording.warn_if_constant()
        return recording.value, select(gradients, argnum)

    return value_and_gradient


@picklable
def grad(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives the gradient of the sum of `fun`'s outputs.

    `argnum` is the position of the argument to differentiate by; a sequence of positions gives a tuple
    of gradients. The argument may be nested lists, tuples, dicts and dataclasses, and the gradient is
    nested alike. `fun` gets a private copy of it, so writes to it do not reach the caller.

    >>> grad(lambda x: x**3)(2.0) == 12
    np.True_
    """
    both = value_and_grad(fun, argnum)

    @derived(fun, "grad")
    def gradient(*args: object, **kwargs: object) -> Any:
        return both(*args, **kwargs)[1]

    return gradient


@picklable
def elementwise_grad(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives the derivative of a pointwise `fun` at each element.

    It is `grad` under autograd's name: for any other `fun`, the sums of the Jacobian's columns.
    """
    return derived(fun, "elementwise_grad")(grad(fun, argnum).func)  # type: ignore[attr-defined]


@picklable
def grad_and_aux(fun: Function, argnum: Argnum = 0) -> Function:
    """For a `fun` that returns `(loss, aux)`, return a function that gives `(gradient of loss, aux)`."""
    argnums = check_argnum(fun, argnum)

    @derived(fun, "grad_and_aux")
    def gradient_and_aux(*args: object, **kwargs: object) -> tuple[Any, Any]:
        aside = []

        def loss(*args: object, **kwargs: object) -> Any:
            pair = scope.prepared(fun)(*args, **kwargs)
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise TypeError("grad_and_aux needs a function that returns a pair (loss, aux).")
            aside.append(pair[1])
            return pair[0]

        gradient = grad(loss, argnums)(*args, **kwargs)
        return select(gradient, argnum), tree.map_leaves(settle, aside.pop(), keep_unchanged=True)

    return gradient_and_aux


@picklable
def holomorphic_grad(fun: Function, argnum: Argnum = 0) -> Function:
    """Return a function that gives the complex derivative of a holomorphic `fun`."""
    argnums = check_argnum(fun, argnum)

    def real_part(*args: object, **kwargs: object) -> Any:
        if not all(is_label(x) or x.dtype.kind == "c" for x in tree.leaves([args[n] for n in argnums])):
            warn("The input to holomorphic_grad is not complex, so it gives the real part of the derivative.")
        return tree.map_leaves(lambda y: getattr(y, "real", y), fun(*args, **kwargs))

    return derived(fun, "holomorphic_grad")(grad(real_part, argnum).func)  # type: ignore[attr-defined]


def stop_gradient(x: Any) -> Any:
    """Return a copy of `x`, which may be nested, that every derivative treats as a constant."""

    def detached(leaf: object) -> Any:
        if isinstance(leaf, Proxy):
            return leaf.with_array(detached)
        leaf = leaf if isinstance(leaf, (int, float, complex)) else wrap(leaf)
        if not isinstance(leaf, Stored):
            return leaf
        if type(leaf) not in (Array, Scalar):
            return leaf  # a traced Python float, which no tape tracks
        return settle(copy_of(leaf, kind=type(leaf), detach=True))

    return tree.map_leaves(detached, x)
