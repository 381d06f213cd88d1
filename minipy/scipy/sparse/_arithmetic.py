"""Arithmetic on matrices whose values a tape or a trace follows.

Each function takes `like`, which is SciPy's own result for the call, and returns that result with its derivative.
"""

import math
import operator
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, DTypeLike, Function
from minipy.autodiff.primitive import hold
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.scipy.sparse import _entries
from minipy.scipy.sparse import _state as state
from minipy.scipy.sparse._dense_matrix import DenseMatrix, dense
from minipy.scipy.sparse._entries import Entries, aligned, dense_product, stretched, tally
from minipy.scipy.sparse._rearranging import built, entries, in_place, tighten
from minipy.scipy.sparse._state import Matrix, is_sparse

Factor = Matrix | ArrayLike
Like = Matrix | numpy.ndarray | numpy.generic


def shaped(like: Like, result: Entries | AnyArray, loose: bool = True) -> Any:
    """Return a result with the class, shape and dtype of SciPy's."""
    if is_sparse(like):
        return built(like, result if isinstance(result, Entries) else entries(result), loose)
    if isinstance(result, Entries):
        result = tally(result.values, result.pattern.keys, math.prod(result.pattern.shape))
    array = convert.array(result, like.dtype).reshape(like.shape)
    return DenseMatrix(array) if isinstance(like, numpy.matrix) else convert.as_result(array)


def to_dense(x: Factor) -> Any:
    """Return any operand as a dense array or a number."""
    if not is_sparse(x):
        return dense(x)
    a = entries(x)
    return tally(a.values, a.pattern.keys, math.prod(x.shape)).reshape(x.shape)


def _is_number(x: Factor) -> bool:
    return not is_sparse(x) and numpy.ndim(dense(x)) == 0


def mapped(like: Matrix, m: Matrix, function: Function) -> Any:
    """Apply a function that is linear over the reals to each stored value, leaving the layout as it is."""
    if like.format != m.format or m.format in state.LISTED:
        a = entries(m)
        return built(like, Entries(a.pattern, function(hold(a.values))), state.is_loose(m))
    labels, values = state.labelled(m)
    if m.format == "dia" and not state.is_live(m):  # its zeros are padding
        return mapped(like, state.plain(m).tocoo(), function)
    data = function(hold(values)).astype(like.dtype).reshape(labels.data.shape)
    return state.around(labels, data, vars(m).get("_loose", False))


def elementwise(like: Matrix, m: Matrix, function: Function) -> Any:
    """Apply any function that keeps a zero to each entry."""
    if m.format in ("coo", "csr", "csc", "bsr") and state.holds_array(m):
        in_place(state.original_of(m).sum_duplicates, m)
    return mapped(like, m, function)


def power(like: Matrix, m: Matrix, n: ArrayLike, dtype: DTypeLike = None) -> Any:
    if numpy.real(state.host(n)) < 0:
        tighten(m)
    return elementwise(like, m, lambda x: x.astype(dtype or x.dtype) ** n)


def combined(function: Function, like: Like, a: Factor, b: Factor) -> Any:
    """Return the sum, the difference, the maximum or the minimum of two operands."""
    if is_sparse(a) and is_sparse(b):
        pattern, x, y = aligned(entries(a), entries(b))
        return built(like, Entries(pattern, function(hold(x), y)))
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    if not _is_number(other):
        return shaped(like, function(to_dense(a), to_dense(b)))
    if not state.is_live(other) and function(0, state.peek(other)) == 0:
        return elementwise(like, matrix, lambda x: function(x, other) if matrix is a else function(other, x))
    return shaped(like, function(to_dense(a), to_dense(b)))  # the number reaches every place


def multiply(like: Like, m: Matrix, other: Factor) -> Any:
    """Return the product of two operands, element by element."""
    if _is_number(other):
        return mapped(like, m, lambda x: x * dense(other))
    a = stretched(entries(m), like.shape)
    if not is_sparse(other):
        factors = numpy.broadcast_to(hold(dense(other)), like.shape)[numpy.unravel_index(a.pattern.keys, like.shape)]
        return shaped(like, Entries(a.pattern, a.values * factors), state.is_loose(m))
    b = stretched(entries(other), like.shape)
    keys, left, right = numpy.intersect1d(a.pattern.keys, b.pattern.keys, assume_unique=True, return_indices=True)
    return shaped(like, Entries(_entries.Pattern(like.shape, keys), hold(a.values)[left] * hold(b.values)[right]))


def divide(like: Like, m: Matrix, other: Factor) -> Any:
    if is_sparse(other) or not is_sparse(like):
        return shaped(like, to_dense(m) / to_dense(other))
    return multiply(like, m, 1 / dense(other))


def product(a: Factor, b: Factor) -> Entries | AnyArray:
    """Return the matrix product of two operands with one or two axes, of which at least one is sparse."""
    return _product(*(x if is_sparse(x) else convert.array(dense(x)) for x in (a, b)))


def _product(a: Any, b: Any) -> Entries | AnyArray:
    if max(a.ndim, b.ndim) > 2:
        raise Unsupported("an operand has more than two axes")
    left = entries(a).reshaped(math.prod(a.shape[:-1]), a.shape[-1]) if is_sparse(a) else None
    right = entries(b).reshaped(b.shape[0], math.prod(b.shape[1:])) if is_sparse(b) else None
    if left is not None:
        return dense_product(left, b) if right is None else _entries.sparse_product(left, right)
    assert right is not None
    return dense_product(right, a.T, transposed=True).T


def matmul(like: Like, a: Factor, b: Factor) -> Any:
    if _is_number(a) or _is_number(b):
        return multiply(like, *((b, a) if _is_number(a) else (a, b)))
    return shaped(like, product(a, b))


def matrix_power(like: Matrix, m: Matrix, exponent: int) -> Any:
    if not (exponent := operator.index(exponent)):
        return state.ours(like)
    result = base = entries(m)
    for _ in range(exponent - 1):
        result = _entries.sparse_product(result, base)
    return built(like, result)


def total(like: Like, m: Matrix, axis: Axes = None, dtype: DTypeLike = None, out: None = None) -> Any:
    """Return `m.sum(axis)`."""
    if out is not None:
        raise Unsupported("it is given `out`")
    a, axes = entries(m), convert.axis_tuple(axis, m.ndim)
    if len(axes) == m.ndim:
        return shaped(like, a.values.sum())
    coords = numpy.unravel_index(a.pattern.keys, m.shape)
    kept = [k for k in range(m.ndim) if k not in axes]
    slots = numpy.ravel_multi_index(tuple(coords[k] for k in kept), [m.shape[k] for k in kept])
    return shaped(like, tally(a.values, slots, like.size))


def mean(like: Like, m: Matrix, axis: Axes = None, dtype: DTypeLike = None, out: None = None) -> Any:
    return total(like, m, axis, dtype, out) / (math.prod(m.shape) // like.size)


def extreme(
    function: Function, like: Like, m: Matrix, axis: Axes = None, out: None = None, explicit: bool = False
) -> Any:
    """Return `m.max(axis)` or `m.min(axis)`."""
    if explicit:
        raise Unsupported("it looks at stored entries only")
    a = entries(m)
    if axis is None or m.ndim == 1:
        lacks = len(a.pattern.keys) < math.prod(m.shape)
        return shaped(like, function(numpy.concatenate([a.values, numpy.zeros(int(lacks), m.dtype)])))
    if m.ndim > 2:
        raise Unsupported("the array has more than two axes")
    # Each line's entries go side by side, so that the table is only as wide as the fullest line, and a zero.
    axis = convert.axis_tuple(axis, 2)[0]
    lines, _ = a.pattern.ends(transposed=axis == 0)
    order = numpy.argsort(lines, kind="stable")
    ranks = numpy.empty_like(order)
    ranks[order] = numpy.arange(len(order)) - numpy.searchsorted(lines[order], lines[order])
    height, width = m.shape[1 - axis], min(int(ranks.max(initial=0)) + 2, m.shape[axis])
    table = tally(a.values, lines * width + ranks, height * width).reshape(height, width)
    return shaped(like, function(table, axis=1))
