"""The result of `max(x, 0.0)` where `x` has a gradient, and the Python number has won.

An eager call has no gradient there. For a program to serve the other outcome too, the traced number must carry one,
which is zero in this call. It does so only through plain arithmetic, until that joins a value that has a gradient
anyway. Any other use gets the number without it, and a guard on the choice.
"""

import operator
from collections.abc import Callable

from minipy.array.values import Scalar, Stored
from minipy.autodiff import tape
from minipy.autodiff.primitive import copy_of
from minipy.compiler.tracing.text import relay
from minipy.compiler.tracing.trace import Trace
from minipy.dispatch import scope as scopes
from minipy.transforms.weak import as_weak, is_weak


def settled(x: object) -> object:
    """Return a value as an eager call has it."""
    if not is_weak(x) or not tape.is_tracked(x):
        return x
    observer = scopes.current().observer
    if observer is not None and (trace := observer.find(Trace)) is not None:
        trace.settle_types(trace.doubts.behind((x,)))
    return as_weak(copy_of(x, kind=Scalar, detach=True))


def _can_join(x: object) -> bool:
    return type(x) in (int, float) or is_weak(x) or (isinstance(x, Stored) and tape.is_tracked(x))


def combined(name: str, left: object, right: object) -> object:
    """Return what an operator gives for two values, either of which may be such a number."""
    operands = (left, right) if _can_join(left) and _can_join(right) else (settled(left), settled(right))
    return relay(getattr(operator, name), operands, {})


def summand(adder: Callable[..., object], x: object) -> object:
    """Return an item of a sequence that is given to `adder`."""
    return x if adder is sum else settled(x)
