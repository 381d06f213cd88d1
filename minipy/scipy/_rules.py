"""Giving SciPy's ufuncs their rules, and refusing the arguments that have none."""

import functools
from typing import Any, TypeVar, cast

import numpy

from minipy.array.types import AnyArray, Operand
from minipy.array.values import Stored
from minipy.autodiff import tape
from minipy.autodiff.primitive import Rule, copy_of
from minipy.numpy._routing.ufuncs import lift_ufunc, pointwise

_Operand = TypeVar("_Operand", bound=Operand)


def refused(x: _Operand, what: str) -> _Operand:
    """Return `x` such that a cotangent which reaches it raises, naming `what` and the user's present line."""
    if not tape.is_tracked(x):
        return x
    copy = copy_of(cast(Stored, x), kind=type(x), detach=True)
    tape.record_no_derivative(what, (x,), (copy,))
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


def define(ufunc: numpy.ufunc, *rules: Rule | str) -> None:
    """Like `pointwise`. A string in a rule's place names an operand whose derivative is not known."""
    if len(rules) == 1 and callable(rules[0]):
        pointwise(ufunc, rules[0])
        return
    primitive = pointwise(ufunc, *(_in_precision(rule) if callable(rule) else no_rule for rule in rules))

    def apply(*operands: Operand) -> AnyArray:
        pairs = zip(operands, rules, strict=True)
        name = f"scipy.special.{ufunc.__name__}"
        return primitive.apply(*(x if callable(rule) else refused(x, f"{name}, in its {rule},") for x, rule in pairs))

    if not all(map(callable, rules)):
        lift_ufunc(ufunc).apply = apply
