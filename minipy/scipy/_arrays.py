"""What SciPy's array functions share: when their composites run, and which library their primitives call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.autodiff.primitive import copy_of
from minipy.dispatch.scope import current
from minipy.engines.cupy.engine import scipy_function
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import DIRECT, WRITTEN, composite
from minipy.numpy._routing.routes import call
from minipy.scipy._namespace import host_form

F = TypeVar("F", bound=Function)


def serves(original: Function, verify: bool = True, calls_back: bool = False) -> Callable[[F], F]:
    """Like `composite`, for a function that SciPy does better: it runs only for a tape or an engine.

    With `calls_back` it also takes the calls that are given a function, which may close over a tracked or traced value.
    """

    def register(implementation: F) -> F:
        @functools.wraps(implementation)
        def if_needed(*args: Any, **kwargs: Any) -> Any:
            if current().engine is None and not any(map(tape.is_tracked, stored_in((args, kwargs)))):
                raise Unsupported("nothing is tracked")
            return implementation(*args, **kwargs)

        def route(*args: Any, **kwargs: Any) -> Any:
            is_given_one = calls_back and any(map(callable, (*args, *kwargs.values())))
            if is_given_one and (tape.is_recording() or current().observer is not None):
                return implementation(*args, **kwargs)
            return call(on_host, args, kwargs)

        on_host = host_form(original)
        composite(original, on_host, verify=verify)(if_needed)
        DIRECT[original] = route
        if original in WRITTEN:
            WRITTEN[on_host] = WRITTEN[original]
        return implementation

    return register


def beside(x: AnyArray, module: Any, name: str) -> Function:
    """Return a function of one of SciPy's modules, or CuPy's version of it if the raw array `x` is on a card."""
    return getattr(module, name) if isinstance(x, (numpy.ndarray, numpy.generic)) else scipy_function(module, name)


def detached(nested: object) -> Any:
    """Return nested arguments through which no gradient flows. Unlike `convert.plain`, they may vary under `jit`."""
    return map_nested(
        lambda x: copy_of(x, kind=type(x), detach=True) if isinstance(x, Stored) and tape.is_tracked(x) else x, nested
    )


def option(x: object, name: str) -> Any:
    """Return a parameter in which the result varies smoothly, but has no derivative here."""
    if any(map(tape.is_tracked, stored_in((x,)))):
        raise Unsupported(f"in `{name}`")
    return convert.plain(x)


def number(x: ArrayLike) -> Any:
    """Return a Python number as it is, so that work on constants stays off tapes and traces; else a scalar."""
    return x if type(x) in (int, float, complex) else convert.inexact(x).reshape(())[()]


def whole_part(x: ArrayLike) -> int:
    """Return `int(x)` for a size. A compiled function then holds for every `x` that gives this size."""
    return int(x if isinstance(x, (int, float)) else convert.plain(convert.stored(x).astype(numpy.intp)))


def moved(x: AnyArray, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    """Return `numpy.moveaxis`, whose annotations admit only NumPy's arrays."""
    return numpy.moveaxis(x, source, destination)  # type: ignore[type-var]


def lying_along(line: AnyArray, axis: int, ndim: int) -> AnyArray:
    """Return a vector shaped to broadcast along one axis, counted from the front."""
    return line.reshape((1,) * axis + (-1,) + (1,) * (ndim - axis - 1))
