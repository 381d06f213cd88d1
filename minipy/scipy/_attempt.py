"""Running SciPy's own code on tracked values. Much of it is plain Python over NumPy, which keeps the gradient.

Most of it starts with `asarray`, which does not. What is listed as `FOLLOWED` runs as a copy that sees minipy's NumPy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.types import Args, Function, Kwargs, Operand
from minipy.array.values import Stored, Value
from minipy.autodiff import escapes, tape
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.autodiff.primitive import Primitive, copy_of, hold
from minipy.dispatch import scope
from minipy.dispatch.observer import Observer
from minipy.errors import Unsupported
from minipy.numpy._elementwise.pointwise import equal_operator, not_equal_operator
from minipy.numpy._reducing.reductions import ANY
from minipy.numpy._routing.ufuncs import lift_ufunc
from minipy.scipy._copies import FOLLOWED, copied

_TESTS = {equal_operator: True, lift_ufunc(numpy.equal).primitive: True}
_TESTS |= {not_equal_operator: False, lift_ufunc(numpy.not_equal).primitive: False}


class _Ties(Observer):
    """Notes the tests of a tracked value for equality. The formula for a special case has lost the slope there."""

    only_watches = True

    def __init__(self) -> None:
        self.tests: list[tuple[Stored, bool]] = []  # each with the truth value that shows a tie
        self._sizes: dict[int, Any] = {}

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        is_equal = _TESTS.get(primitive)
        is_test = is_equal is not None and operands[0] is not operands[1]  # which asks for NaN
        if is_test and not isinstance(out, tuple) and any(map(tape.is_tracked, operands)):
            self.tests.append((out, bool(is_equal)))
        elif primitive is ANY and not isinstance(out, tuple) and tape.is_tracked(operands[0]):
            self.tests.append((out, False))
        elif primitive is lift_ufunc(numpy.absolute).primitive and tape.is_tracked(operands[0]):
            self._sizes[id(out)] = out
        elif primitive.function in (
            numpy.less,
            numpy.less_equal,
            numpy.greater,
            numpy.greater_equal,
        ):  # as in `abs(c) < eps`
            self.tests += [(self._sizes[id(x)], False) for x in operands if id(x) in self._sizes]


class _SpecialCase(Unsupported):
    """A tie was found."""


def _run_copy(original: Function, args: Args, kwargs: Kwargs) -> object:
    function, (args, kwargs) = copied(original), map_nested(copied, (args, kwargs))
    if not FOLLOWED[original]:
        return function(*args, **kwargs)
    result = scope.call(function, args, kwargs, observer=(ties := _Ties()))
    if any(out.any() if is_equal else not out.all() for out, is_equal in ties.tests):
        raise _SpecialCase("at a value for which its code has a special case")
    return result


class Followed(NamedTuple):
    """What a call returned, if the tapes could follow all of it."""

    result: object


def attempt(original: Function, name: str, args: Args, kwargs: Kwargs) -> Followed | None:
    """Call `original` on minipy's values. Return None if it fails, or turns a tracked one into a plain number.

    A floating result that is not tracked may still depend on what is, through comparisons, so it has no derivative.
    `Unsupported` says that the code took a branch for one special value.
    """
    with escapes.trial() as slips:
        try:
            result = _run_copy(original, args, kwargs) if original in FOLLOWED else original(*args, **kwargs)
        except _SpecialCase:
            raise
        except Exception:
            return None  # the call on plain arrays raises it again, if it is the caller's fault
    if original in FOLLOWED:
        return None if slips else Followed(result)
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
