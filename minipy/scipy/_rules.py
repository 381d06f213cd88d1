"""Giving SciPy's ufuncs their rules, and refusing the arguments that have none."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy

from minipy.array.types import AnyArray, Kwargs, Operand
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.kinds import DATA_MOVEMENT
from minipy.autodiff.primitive import Primitive, Rule, fill
from minipy.numpy._routing.ufuncs import lift_ufunc, pointwise

_Operand = TypeVar("_Operand", bound=Operand)


class _Refusal(Primitive):
    """A copy that has no derivative. Being a primitive, it still has none when a checkpoint makes it again."""

    def __init__(self, what: str) -> None:
        super().__init__("fill", DATA_MOVEMENT, fill.function)
        self._what, self.differentiable = what, True

    def _record(self, operands: Sequence[object], out: Stored | tuple[Stored, ...], params: Kwargs) -> None:
        tape.record_no_derivative(self._what, operands, (out,))


def refused(x: _Operand, what: str) -> _Operand:
    """Return `x` such that a cotangent which reaches it raises, naming `what` and the user's present line."""
    if not tape.is_tracked(x):
        return x
    held = cast(Stored, x)
    copy = _Refusal(what).apply(held, shape=held.shape, dtype=held.dtype, strides=None)
    copy.__class__ = type(x)
    return copy


def no_rule(g: AnyArray) -> AnyArray:
    """The rule for an operand that went through `refused`. Magnitudes cannot cancel on their way there."""
    return abs(g)


def _in_precision(rule: Rule) -> Rule:
    """Return `rule` taking Python numbers, integers and narrower operands in the precision of `g`."""

    def widened(x: Any, g: AnyArray) -> AnyArray:
        dtype = g.dtype if numpy.iscomplexobj(x) else numpy.finfo(g.dtype).dtype
        if not hasattr(x, "astype"):
            return dtype.type(x)
        return x if x.dtype == dtype else x.astype(dtype)

    return functools.wraps(rule)(lambda g, *saved: rule(g, *(widened(x, g) for x in saved)))


def define(ufunc: numpy.ufunc, *rules: Rule | str, widen: bool = True) -> None:
    """Like `pointwise`. A string in a rule's place names an operand whose derivative is not known.

    Without `widen`, rules get their operands as they are, so that whole numbers stay whole.
    """
    if len(rules) == 1 and callable(rules[0]):
        pointwise(ufunc, rules[0])
        return
    known = (no_rule if isinstance(rule, str) else _in_precision(rule) if widen else rule for rule in rules)
    primitive = pointwise(ufunc, *known)

    def apply(*operands: Operand) -> AnyArray:
        pairs = zip(operands, rules, strict=True)
        name = f"scipy.special.{ufunc.__name__}"
        return primitive.apply(*(x if callable(rule) else refused(x, f"{name}, in its {rule},") for x, rule in pairs))

    if not all(map(callable, rules)):
        lift_ufunc(ufunc).apply = apply
