"""One call to a plain NumPy generator, as a step that a compiled function repeats."""

from typing import Any, TypeAlias

import numpy

from minipy.array.types import Function, Operand
from minipy.autodiff import tape
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.autodiff.untracked import Passage
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through, store

Source: TypeAlias = numpy.random.Generator | numpy.random.RandomState
"""A plain generator of NumPy's."""

# NumPy 1 gives its methods no signatures in which to look this up.
_OUT_POSITION = {"random": 2, "standard_normal": 2, "standard_exponential": 3, "standard_gamma": 3}

_EITHER = Primitive("either", POINTWISE, lambda x, y: x.copy(), lambda g: g, lambda g: g)
"""One of two equal values, with the cotangent sent to both."""


def tracked_in(*values: object) -> list[Any]:
    """Return the tracked values among `values`, looking inside sequences and dicts."""
    return [x for x in stored_in(values) if tape.is_tracked(x)]


def detached(x: object) -> Any:
    """Return `x` with each tracked value in it replaced by a copy through which no gradient flows."""
    return map_nested(lambda v: copy_of(v, kind=type(v), detach=True) if tape.is_tracked(v) else v, x)


def refusing(result: Operand, what: str, sources: object) -> Any:
    """Return a floating `result` such that the backward pass raises if a gradient of `sources` needs it."""
    tracked = tracked_in(sources)
    if not tracked or type(result) is int or (value := convert.stored(result)).dtype.kind not in "fc":
        return result
    refusal = copy_of(value, kind=type(value), detach=True)
    tape.record_no_derivative(what, tracked, refusal)
    return _EITHER.apply(value, refusal) if tape.is_tracked(value) else refusal


def passage_to(method: Function, name: str) -> Passage | None:
    """Return the way of an untracked call to a plain generator's method, if that only draws."""
    if name in ("permuted", "shuffle", "seed", "get_state", "set_state"):
        return None
    return Passage(method, f"random.{name}", trusted=True, read_only_up_to=_OUT_POSITION.get(name))


def draw(source: Source, name: str, /, *args: object, **kwargs: Any) -> Any:
    """Call a method of `source`. The result has no derivative with respect to any tracked argument."""
    if len(args) - 1 == _OUT_POSITION.get(name) and "out" not in kwargs and hasattr(source, "integers"):
        args, kwargs = args[:-1], kwargs | {"out": args[-1]}
    method, out = getattr(source, name), kwargs.get("out")
    if tape.is_tracked(out):  # the draw does not depend on what it overwrites
        return store(out, draw(source, name, *args, **kwargs | {"out": detached(out)}))
    if out is not None or not tracked_in(args, kwargs):
        return pass_through(method, args, kwargs, effects=source)
    # A single draw is a Python float, which no tape could follow as it is.
    result = pass_through(method, detached(args), detached(kwargs), effects=source)
    return refusing(result, f"numpy.random.{name}, in a parameter that is no location or scale,", (args, kwargs))
