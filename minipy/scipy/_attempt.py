"""Running SciPy's own code on tracked values. Much of it is plain Python over NumPy, which keeps the gradient."""

from typing import NamedTuple

import numpy

from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Stored, Value
from minipy.autodiff import escapes, tape
from minipy.autodiff.host_call import stored_in
from minipy.autodiff.primitive import copy_of, hold


class Followed(NamedTuple):
    """What a call returned, if the tapes could follow all of it."""

    result: object


def attempt(original: Function, name: str, args: Args, kwargs: Kwargs) -> Followed | None:
    """Call `original` on minipy's values. Return None if it fails, or turns a tracked one into a plain number.

    A floating result that is not tracked may still depend on what is, through comparisons, so it has no derivative.
    """
    with escapes.trial() as slips:
        try:
            result = original(*args, **kwargs)
        except Exception:
            return None  # the call on plain arrays raises it again, if it is the caller's fault
    sources = [x for x in stored_in((args, kwargs, result)) if tape.is_tracked(x)]
    opaque: list[object] = []

    def guarded(x: object) -> object:
        if not isinstance(x, (Value, numpy.generic, float, complex)) and type(x) is not numpy.ndarray:
            if not isinstance(x, (int, str, type(None))):
                opaque.append(x)
            return x
        if tape.is_tracked(x):
            return x
        held: Stored = hold(x)
        if held.dtype.kind not in "biufc":
            opaque.append(x)
            return x
        held = copy_of(held, kind=type(held))
        if held.dtype.kind in "fc":
            tape.record_no_derivative(name, sources, (held,))
        return held

    def walk(x: object) -> object:
        if isinstance(x, (tuple, list)) and not getattr(x, "__dict__", None):
            members = list(map(walk, x))
            return members if isinstance(x, list) else tuple.__new__(type(x), members)
        return guarded(x)

    if slips or not sources:
        return None
    result = walk(result)
    return None if opaque else Followed(result)
