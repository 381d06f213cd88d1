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
_ORDERS = numpy.less, numpy.less_equal, numpy.greater, numpy.greater_equal
_OF_POINTS = "pdf logpdf cdf logcdf sf logsf ppf isf interval".split()
_NEAR = 1e-6
_POLE = 1e14  # past this a tangent is finite only by rounding, and what undoes it loses the curvature


class _Ties(Observer):
    """Notes where a tracked value may meet a special case, whose formula has lost the slope."""

    only_watches = True

    def __init__(self) -> None:
        self._true: list[Any] = []  # a tie makes a member of one of these true
        self._zero: list[Any] = []  # or one of these zero
        self._sizes: dict[int, Any] = {}
        self._orders: list[Sequence[Any]] = []
        self._tangents: list[Any] = []
        self._equalities: list[Sequence[Any]] = []

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        if not any(map(tape.is_tracked, operands)):
            return
        if primitive in _TESTS and operands[0] is not operands[1]:  # which asks for NaN
            (self._true if _TESTS[primitive] else self._zero).append(out)
            self._equalities.append(operands)
        elif primitive is ANY or primitive.function is numpy.sign:
            self._zero.append(out)
        elif primitive.function in (numpy.absolute, numpy.fabs):
            self._sizes[id(out)] = out
        elif primitive.function is numpy.tan:
            self._tangents.append(out)
        elif primitive.function in _ORDERS:
            self._orders.append(operands)
            sizes = [x for x in operands if id(x) in self._sizes]  # as in `abs(c) < eps`
            self._zero += sizes
            self._equalities += [(x, 0) for x in sizes]

    def found(self) -> bool:
        """Tell whether there was a tie."""
        if any(x.any() for x in self._true) or not all(x.all() for x in self._zero):
            return True
        if any((abs(x) > _POLE).any() for x in self._tangents):
            return True
        # A smooth function may be put together from `abs(x)` and `x < 0`, and the first has no slope at 0.
        return not all(x.all() for x in self._sizes.values()) and any(numpy.any(a == b) for a, b in self._orders)

    def nearly_found(self, parameters: Sequence[Any]) -> bool:
        """Tell whether a parameter is next to a whole number that is tested for. The general formula cancels there."""
        with numpy.errstate(invalid="ignore"):
            for gap in (abs(x - numpy.rint(x)) for x in parameters if self._equalities):
                if (is_near := (gap > 0) & (gap < _NEAR)).any():
                    return any(numpy.isin(abs(a - b), gap[is_near]).any() for a, b in self._equalities)
        return False


class _SpecialCase(Unsupported):
    """A tie was found."""


def _tracked_parameters(original: Function, args: Args, kwargs: Kwargs) -> list[Stored]:
    """Return a statistic's tracked parameters. Its points, and a filter's coefficients, may well be tiny."""
    if not original.__module__.startswith("scipy.stats"):
        return []
    has_points = original.__name__ in _OF_POINTS
    return [x for x in stored_in((args[has_points:], kwargs)) if tape.is_tracked(x)]


def _run_copy(original: Function, args: Args, kwargs: Kwargs) -> object:
    function, (args, kwargs) = copied(original), map_nested(copied, (args, kwargs))
    if not FOLLOWED[original]:
        return function(*args, **kwargs)
    result = scope.call(function, args, kwargs, observer=(ties := _Ties()))
    if ties.found() or ties.nearly_found(_tracked_parameters(original, args, kwargs)):
        raise _SpecialCase("at or next to a value for which its code has a special case")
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
