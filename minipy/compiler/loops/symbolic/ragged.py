"""The functions that take arrays whose lengths follow the loop, such as `a[i, :j]`.

Stand-ins cannot serve here, since a function may look at a length. Each raises `TypeError` for other arguments.
"""

import functools
import operator
from collections.abc import Callable

import numpy
from numpy.typing import DTypeLike

from minipy.compiler.graph.nodes import BOOL
from minipy.compiler.loops.routine.builder import permuted
from minipy.compiler.loops.routine.ir import FULL, INT, Extent, Length, Ref, Unrollable, points
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.lowering import primitive_of, supported
from minipy.compiler.loops.symbolic.numbers import combined
from minipy.compiler.loops.symbolic.symbols import Affine, Form, Symbol, operand_of
from minipy.numpy._routing.convert import axis_tuple
from minipy.numpy._routing.routes import lift
from minipy.numpy._routing.ufuncs import lift_ufunc

Axis = int | tuple[int, ...] | None

_LARGEST_MADE = 1 << 24  # points of room for an array whose lengths the loop computes


def _result(ref: Ref) -> Symbol:
    return Symbol(ref, Form.ARRAY if ref.shape else Form.SCALAR)


def _symbol(x: object) -> Symbol:
    if not isinstance(x, Symbol):
        raise TypeError
    return x


def _reducer(function: Callable[..., numpy.generic], mode: str) -> Callable[..., Symbol]:
    def reduce(algebra: Algebra, a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> Symbol:
        dtype = supported(function(numpy.ones(1, a.dtype)).dtype)
        if dtype.kind == "c" and mode != "add":
            raise TypeError
        return _result(algebra.builder.reduce(mode, a.ref, axis_tuple(axis, len(a.shape)), bool(keepdims), dtype))

    return reduce


_sum, _max, _min = _reducer(numpy.sum, "add"), _reducer(numpy.max, "maximum"), _reducer(numpy.min, "minimum")


def size(algebra: Algebra, a: Symbol, axis: Axis = None) -> object:
    """Return the count of elements along some axes."""
    total: object = 1
    for k in axis_tuple(axis, len(a.shape)):
        n = algebra.length(a.shape[k])
        total = total * n if type(total) is type(n) is int else algebra.operate(operator.mul, total, n)
    return total


def _mean(algebra: Algebra, a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> object:
    total = _sum(algebra, a, axis, keepdims=keepdims)
    count = size(algebra, a, axis)
    quotient = _symbol(algebra.call(lift_ufunc(numpy.divide), (total, count), {}, pointwise=True))
    return _result(algebra.builder.copy(quotient.ref, total.dtype)) if total.dtype.kind in "fc" else quotient


def _variance(algebra: Algebra, a: Symbol, axis: Axis = None, *, keepdims: bool = False) -> object:
    if a.dtype.kind == "c":
        raise TypeError
    deviation = algebra.operate(operator.sub, a, _mean(algebra, a, axis, keepdims=True))
    return _mean(algebra, _symbol(algebra.operate(operator.mul, deviation, deviation)), axis, keepdims=keepdims)


def _root(algebra: Algebra, x: object) -> object:
    if algebra.orders > 1:
        raise Unrollable("a higher derivative passes through a norm of varying length")
    return algebra.call(lift_ufunc(numpy.sqrt), (x,), {}, pointwise=True)


def _norm(algebra: Algebra, x: Symbol, *, axis: Axis = None) -> object:
    if x.dtype.kind != "f" or isinstance(axis, tuple):
        raise TypeError
    return _root(algebra, _sum(algebra, _symbol(algebra.operate(operator.mul, x, x)), axis))


def _positions(algebra: Algebra, n: Length) -> Symbol:
    """Return `arange(n)`."""
    whole = algebra.builder.constant(numpy.arange(points((n,))))
    assert isinstance(whole, Ref)
    return Symbol(whole._replace(shape=(n,)), Form.ARRAY, writable=False)


def _extent(algebra: Algebra, n: object) -> Length:
    """Return a length that the loop computes."""
    b, length = algebra.builder, algebra.indexer.integer(n)
    b.check(b.test("less", length, 0), "a length is negative")
    if isinstance(length, int):
        return length
    b.check(b.test("greater", length, algebra.room), FULL)
    return Extent(length, algebra.room)


def _arange(algebra: Algebra, *ends: object) -> object:
    start, stop = (0, *ends) if len(ends) == 1 else ends
    if not all(operand_of(x).dtype == INT for x in (start, stop)):  # type: ignore[arg-type]
        raise TypeError
    b, (first, last) = algebra.builder, map(algebra.indexer.integer, (start, stop))
    if isinstance(span := combined(operator.sub, stop, start), Affine) and not span.terms:  # type: ignore[arg-type]
        return algebra.operate(operator.add, _positions(algebra, max(span.constant, 0)), start)
    count = Symbol(b.index("maximum", b.index("subtract", last, first), 0), Form.PYTHON)  # type: ignore[arg-type]
    return algebra.operate(operator.add, _positions(algebra, _extent(algebra, count)), start)


def _maker(value: int) -> Callable[..., Symbol]:
    def make(algebra: Algebra, shape: object, dtype: DTypeLike = float) -> Symbol:
        lengths = tuple(_extent(algebra, n) for n in (shape if isinstance(shape, (tuple, list)) else (shape,)))
        if points(lengths) > _LARGEST_MADE:
            raise TypeError
        result = algebra.builder.new(lengths, supported(numpy.dtype(dtype)))
        algebra.builder.set(result, value)
        return Symbol(result, Form.ARRAY)

    return make


def nonzero(algebra: Algebra, a: Symbol, flat: bool) -> Symbol | tuple[Symbol, ...]:
    """Return `nonzero(a)` or `flatnonzero(a)`."""
    if not a.shape:
        raise Unrollable("it asks where a scalar is not zero")
    b, indexer = algebra.builder, algebra.indexer
    mask = b.copy(a.ref, BOOL)
    found = [indexer.flat_positions(mask)] if flat else indexer.positions(mask)
    arrays = tuple(Symbol(b.copy(ref), Form.ARRAY) for ref in found)
    return arrays[0] if flat else arrays


def _locator(extreme: Callable[..., Symbol]) -> Callable[..., Symbol]:
    def locate(algebra: Algebra, a: Symbol) -> Symbol:
        (n,) = a.shape
        is_best = algebra.operate(operator.eq, a, extreme(algebra, a))
        wins = algebra.operate(operator.or_, is_best, algebra.operate(operator.ne, a, a))  # the first NaN does
        found = algebra.call(lift(numpy.where), (wins, _positions(algebra, n), points(a.shape)), {}, pointwise=True)
        return _min(algebra, found)

    return locate


def _diff(algebra: Algebra, a: Symbol) -> object:
    later, earlier = (algebra.getitem(a, (..., part)) for part in (slice(1, None), slice(None, -1)))
    return algebra.operate(operator.ne if a.dtype == BOOL else operator.sub, later, earlier)


def _matmul(algebra: Algebra, a: object, b: object) -> Symbol:
    left, right = _symbol(algebra.array(a)), _symbol(algebra.array(b))
    dtype = supported(numpy.promote_types(left.dtype, right.dtype))
    if dtype == BOOL:
        raise TypeError
    return _result(algebra.builder.product(left.ref, right.ref, dtype, primitive_of(numpy.multiply)))


def product(algebra: Algebra, a: object, b: object) -> Symbol:
    """Return `a @ b`, of any lengths."""
    try:
        return _matmul(algebra, a, b)
    except TypeError:
        raise Unrollable("it takes a matrix product of something other than arrays of numbers") from None


def _dot(algebra: Algebra, a: object, b: Symbol, most_axes: int = 2) -> Symbol:
    if len(_symbol(b).shape) > most_axes:
        raise TypeError
    return _matmul(algebra, a, b)


def _vdot(algebra: Algebra, a: Symbol, b: Symbol) -> Symbol:
    if len(a.shape) != 1:
        raise TypeError
    return _dot(algebra, algebra.call(lift_ufunc(numpy.conjugate), (a,), {}, pointwise=True), b, 1)


def _outer(algebra: Algebra, a: Symbol, b: Symbol) -> object:
    if len(a.shape) != 1 or len(_symbol(b).shape) != 1:
        raise TypeError
    return algebra.operate(operator.mul, algebra.getitem(a, (slice(None), None)), b)


def _flip(algebra: Algebra, m: Symbol, axis: Axis = None) -> Symbol:
    axes = axis_tuple(axis, len(m.shape))
    return algebra.getitem(m, tuple(slice(None, None, -1 if k in axes else 1) for k in range(len(m.shape))))


def _transpose(algebra: Algebra, a: Symbol) -> Symbol:
    return Symbol(permuted(a.ref, range(len(a.shape))[::-1]), Form.ARRAY, a.writable)


def _filler(value: int) -> Callable[..., Symbol]:
    def fill(algebra: Algebra, a: Symbol) -> Symbol:
        result = algebra.builder.new(a.shape, a.dtype)
        algebra.builder.set(result, value)
        return Symbol(result, Form.ARRAY)

    return fill


_COPY = lambda algebra, a: Symbol(algebra.builder.copy(a.ref), Form.ARRAY)
FUNCTIONS: dict[str, Callable[..., object]] = {
    "sum": _sum,
    **dict.fromkeys(("max", "amax"), _max),
    **dict.fromkeys(("min", "amin"), _min),
    "argmax": _locator(_max),
    "argmin": _locator(_min),
    "diff": _diff,
    "any": _reducer(numpy.any, "maximum"),
    "all": _reducer(numpy.all, "minimum"),
    "mean": _mean,
    "var": _variance,
    "std": lambda algebra, *args, **kwargs: _root(algebra, _variance(algebra, *args, **kwargs)),
    "norm": _norm,
    "matmul": _matmul,
    "dot": _dot,
    "inner": functools.partial(_dot, most_axes=1),
    "vdot": _vdot,
    "outer": _outer,
    "flip": _flip,
    "transpose": _transpose,
    "size": size,
    **dict.fromkeys(("copy", "array"), _COPY),
    "asarray": lambda algebra, a: a,
    **dict.fromkeys(("zeros_like", "empty_like"), _filler(0)),
    "ones_like": _filler(1),
}
"""By the name of NumPy's function, which is also that of the method."""

MAKERS: dict[str, Callable[..., object]] = {
    "arange": _arange,
    "zeros": _maker(0),
    "empty": _maker(0),
    "ones": _maker(1),
}
"""Those that are given the lengths, as in `arange(i)`."""
