"""Running any binary ufunc down an array, in one stretch or in segments.

This one primitive lies under the general case of `reduce`, `accumulate`, `reduceat` and `at`. Its reverse
is a linear recurrence whose coefficients come from the ufunc's own rules, so no step loops over elements.
"""

from typing import Any

import numpy

from minipy.array.types import AnyArray
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._reducing.reductions import carried_back
from minipy.numpy._routing.chain import chain, chain_over
from minipy.numpy._routing.ufuncs import lift_ufunc

EXTREMES = (numpy.maximum, numpy.minimum, numpy.fmax, numpy.fmin)
_ASSOCIATIVE = {
    *EXTREMES,
    *(numpy.add, numpy.multiply, numpy.logaddexp, numpy.logaddexp2, numpy.hypot, numpy.gcd, numpy.lcm),
    *(numpy.logical_and, numpy.logical_or, numpy.logical_xor, numpy.bitwise_and, numpy.bitwise_or, numpy.bitwise_xor),
}


def primitive_of(ufunc: numpy.ufunc) -> Primitive:
    """Return the primitive that holds a ufunc's rules, or leave the call to NumPy."""
    primitive = lift_ufunc(ufunc).primitive
    if not isinstance(primitive, Primitive) or primitive.joint or ufunc.signature or ufunc.nout != 1:
        raise Unsupported("")
    return primitive


def _column(flags: AnyArray, x: AnyArray) -> AnyArray:
    return flags.reshape((-1,) + (1,) * (x.ndim - 1))


def by_doubling(ufunc: numpy.ufunc, x: AnyArray, starts: AnyArray | None) -> AnyArray:
    """Scan with an associative ufunc in a logarithmic number of whole-array steps."""
    out, reach = x.copy(), 1
    finished = None if starts is None else _column(starts, x).copy()
    while reach < len(x):
        longer = ufunc(out[:-reach], out[reach:])
        if finished is not None:
            longer = numpy.where(finished[reach:], out[reach:], longer)
            finished[reach:] = finished[reach:] | finished[:-reach]
        out[reach:] = longer
        reach *= 2
    return out


def _by_padding(ufunc: numpy.ufunc, x: numpy.ndarray, starts: numpy.ndarray) -> numpy.ndarray:
    """Scan segments as the rows of a few tables, each for lengths within a factor of two."""
    first = numpy.concatenate([[0], numpy.flatnonzero(starts[1:]) + 1])
    lengths = numpy.diff(first, append=len(x))
    classes = numpy.frexp(lengths)[1]
    out = numpy.empty_like(x)
    for size in numpy.flatnonzero(numpy.bincount(classes)):
        chosen = classes == size
        steps = numpy.arange(lengths[chosen].max())
        inside = steps < lengths[chosen, None]
        positions = (first[chosen, None] + steps)[inside]
        table = numpy.ones(inside.shape + x.shape[1:], x.dtype)
        table[inside] = x[positions]
        out[positions] = ufunc.accumulate(table, 1, x.dtype)[inside]
    return out


def _scan(x: AnyArray, starts: Any, *, ufunc: numpy.ufunc) -> AnyArray:
    if isinstance(x, numpy.ndarray):
        return ufunc.accumulate(x, 0, x.dtype) if starts is None else _by_padding(ufunc, x, starts)
    if ufunc not in _ASSOCIATIVE:
        raise Unsupported(f"{ufunc.__name__} must be applied one element after another")
    return by_doubling(ufunc, x, starts)


def _openings(x: AnyArray, starts: AnyArray | None) -> AnyArray:
    """Return, as a column, which rows begin a segment."""
    if starts is None:
        rest = numpy.zeros_like(x, bool, shape=len(x) - 1)
        starts = numpy.concatenate([numpy.ones_like(x, bool, shape=1), rest])
    return _column(starts, x)


def _extreme_rule(g: AnyArray, out: AnyArray, x: AnyArray, opens: AnyArray, skips_nan: bool) -> AnyArray:
    """Share each running extreme evenly among the elements so far that equal it."""
    missing = out != out
    reached = (x == out) if skips_nan else (x == out) | (x != x)
    holds = ((out[1:] == out[:-1]) | (missing[1:] & missing[:-1])) & ~opens[1:]
    seen = reached.cumsum(0)
    earlier = numpy.concatenate([numpy.zeros_like(seen[:1]), numpy.where(holds, 0, seen[:-1])])
    ties = numpy.maximum(seen - SCAN(earlier, None, ufunc=numpy.maximum), 1)
    return chain(carried_back(g / ties.astype(g.dtype), holds.astype(g.dtype)), reached.astype(g.dtype))


def _norm_rule(g: AnyArray, out: AnyArray, x: AnyArray, opens: AnyArray) -> AnyArray:
    """Differentiate each running norm as a whole, since it is smooth even where an earlier one is zero."""
    zero = g.dtype.type(0)
    weights = carried_back(chain_over(numpy.where(opens, zero, g), out), (~opens[1:]).astype(g.dtype))
    return numpy.where(opens, g, zero) + chain(weights, x)


def _scan_rule(g: AnyArray, out: AnyArray, x: AnyArray, starts: AnyArray | None, *, ufunc: numpy.ufunc) -> AnyArray:
    if len(x) < 2:
        return g
    opens = _openings(x, starts)
    if ufunc in EXTREMES:
        return _extreme_rule(g, out, x, opens, skips_nan=ufunc in (numpy.fmax, numpy.fmin))
    if ufunc is numpy.hypot:
        return _norm_rule(g, out, x, opens)
    values, zero = (out[:-1], x[1:], out[1:]), g.dtype.type(0)

    def pulled(cotangent: AnyArray, operand: int) -> AnyArray:
        rule, needs = [*primitive_of(ufunc).rules, None, None][operand] or (lambda g: None, ())
        result = rule(cotangent, *(values[i] for i in needs))
        return numpy.zeros_like(cotangent) if result is None else result

    total = carried_back(g, numpy.where(opens[1:], zero, pulled(numpy.ones_like(g[1:]), 0)))
    return numpy.concatenate([total[:1], numpy.where(opens[1:], total[1:], pulled(total[1:], 1))])


SCAN = Primitive("scan", WHOLE, _scan, _scan_rule, None)
"""`ufunc.accumulate(x)` in the dtype of `x`. `starts` is None, or marks the rows that begin afresh, the first too."""
