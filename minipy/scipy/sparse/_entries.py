"""The form in which sparse matrices compute: a constant pattern on the host, and one value for each of its places."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy
from scipy import sparse

from minipy.array.types import AnyArray, Shape
from minipy.autodiff.kinds import BILINEAR, OPAQUE
from minipy.autodiff.primitive import Primitive, fill, hold
from minipy.autodiff.writes import write
from minipy.dispatch.scope import current
from minipy.numpy._routing.chain import chain

_KEPT_BYTES, _KEPT_PLANS = 128 << 20, 16


class Pattern:
    """Distinct places in an array, in row-major order. `keys` are their flat positions."""

    def __init__(self, shape: Shape, keys: numpy.ndarray) -> None:
        self.shape, self.keys = shape, keys

    @functools.cached_property
    def rows(self) -> numpy.ndarray:
        return self.keys // max(self.shape[-1], 1)

    @functools.cached_property
    def columns(self) -> numpy.ndarray:
        return self.keys - self.rows * self.shape[-1]

    @functools.cached_property
    def starts(self) -> numpy.ndarray:
        """Where each row begins among the places, and where the last one ends."""
        return numpy.concatenate([[0], numpy.bincount(self.rows, minlength=math.prod(self.shape[:-1])).cumsum()])

    @functools.cached_property
    def _indices(self) -> tuple[numpy.ndarray, numpy.ndarray]:
        dtype = numpy.int32 if max(len(self.keys), *self.shape) < 2**31 else numpy.int64
        return self.columns.astype(dtype), self.starts.astype(dtype)

    def matrix(self, values: numpy.ndarray, transposed: bool = False) -> sparse.sparray:
        """Return SciPy's matrix with these values. It shares memory with both, so it must not be changed."""
        matrix = sparse.csr_array((numpy.ascontiguousarray(values), *self._indices), shape=self.shape)
        return matrix.T if transposed else matrix

    def ends(self, transposed: bool) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Return the row and the column of each place, in the matrix or in its transpose."""
        return (self.columns, self.rows) if transposed else (self.rows, self.columns)


class Entries(NamedTuple):
    """A sparse array. A value that happens to be zero keeps its place, since its derivative need not be zero."""

    pattern: Pattern
    values: AnyArray

    def reshaped(self, *shape: int) -> "Entries":
        return self if shape == self.pattern.shape else Entries(Pattern(shape, self.pattern.keys), self.values)


def flat(rows: numpy.ndarray, columns: numpy.ndarray, width: int) -> numpy.ndarray:
    """Return the flat positions of some places."""
    return rows.astype(numpy.int64, copy=False) * width + columns


def tally(values: AnyArray, slots: numpy.ndarray, count: int) -> AnyArray:
    """Return the sum of the values, or of their rows, that go to each of `count` slots."""
    total = fill.apply(0, shape=(count, *values.shape[1:]), dtype=values.dtype, strides=None)
    write(total, hold(values), [hold(slots)], accumulate=True)
    return total


def merged(keys: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Return the distinct keys in order, and the position of each key among them."""
    order = numpy.argsort(keys, kind="stable")  # which is quick on the sorted runs that matrices consist of
    ordered = keys[order]
    first = numpy.ones(len(keys), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    slots = numpy.empty(len(keys), numpy.intp)
    ranks = first.astype(numpy.intp)
    ranks[:1] = 0
    slots[order] = ranks.cumsum(out=ranks)
    return ordered[first], slots


def assembled(shape: Shape, keys: numpy.ndarray, values: AnyArray) -> Entries:
    """Return the array that has these values at these flat positions. Those at one position add up."""
    if (keys[1:] > keys[:-1]).all():
        return Entries(Pattern(shape, keys), values)
    distinct, slots = merged(keys)
    return Entries(Pattern(shape, distinct), tally(values, slots, len(distinct)))


class _Plan(NamedTuple):
    """How the values of two arrays make those of a result: its pattern, and some arrays of positions."""

    pattern: Pattern
    positions: tuple[numpy.ndarray, ...]


class _Kept(NamedTuple):
    planner: Callable[[Pattern, Pattern], _Plan]
    operands: tuple[tuple[Shape, numpy.ndarray], ...]
    plan: _Plan
    size: int  # about, in bytes


_kept: list[_Kept] = []  # the latest first


def _planned(planner: Callable[[Pattern, Pattern], _Plan], a: Pattern, b: Pattern) -> _Plan:
    """Return `planner(a, b)`. A fit assembles the same patterns at each step, so the last plans are kept."""
    for kept in tuple(_kept):
        pairs = zip(kept.operands, (a, b), strict=True)
        if kept.planner is planner and all(
            shape == p.shape and numpy.array_equal(keys, p.keys) for (shape, keys), p in pairs
        ):
            return kept.plan
    plan = planner(a, b)
    size = 4 * plan.pattern.keys.nbytes + sum(x.nbytes for x in (a.keys, b.keys, *plan.positions))
    if size <= _KEPT_BYTES:
        recent = [_Kept(planner, ((a.shape, a.keys), (b.shape, b.keys)), plan, size), *_kept[: _KEPT_PLANS - 1]]
        totals = itertools.accumulate(kept.size for kept in recent)
        _kept[:] = [kept for kept, total in zip(recent, totals, strict=True) if total <= _KEPT_BYTES]
    return plan


def _union(a: Pattern, b: Pattern) -> _Plan:
    keys, slots = merged(numpy.concatenate([a.keys, b.keys]))
    return _Plan(Pattern(a.shape, keys), tuple(numpy.split(slots, [len(a.keys)])))


def aligned(a: Entries, b: Entries) -> tuple[Pattern, AnyArray, AnyArray]:
    """Return the places that either array has, and the values of each there."""
    if numpy.array_equal(a.pattern.keys, b.pattern.keys):
        return a.pattern, a.values, b.values
    pattern, (first, second) = _planned(_union, a.pattern, b.pattern)
    return pattern, tally(a.values, first, len(pattern.keys)), tally(b.values, second, len(pattern.keys))


def stretched(a: Entries, shape: Shape) -> Entries:
    """Return an array broadcast to `shape`."""
    if a.pattern.shape == shape:
        return a
    own = (1,) * (len(shape) - len(a.pattern.shape)) + a.pattern.shape
    copies = numpy.indices([n if m == 1 else 1 for m, n in zip(own, shape, strict=True)]).reshape(len(shape), -1)
    keys = numpy.add.outer(
        *(numpy.ravel_multi_index(tuple(i), shape) for i in (numpy.unravel_index(a.pattern.keys, own), copies))
    )
    return assembled(shape, keys.ravel(), numpy.repeat(a.values, copies.shape[1]))


def _terms(a: Pattern, b: Pattern) -> _Plan:
    """Give each term of a product its place in either factor; and in the result, unless the terms are in order."""
    counts = numpy.diff(b.starts)[a.columns]
    left = numpy.repeat(numpy.arange(len(counts)), counts)
    right = numpy.arange(len(left)) + (b.starts[a.columns] - counts.cumsum() + counts)[left]
    shape = a.shape[0], b.shape[1]
    keys = flat(a.rows[left], b.columns[right], shape[1])
    keys, *slots = (keys,) if (keys[1:] > keys[:-1]).all() else merged(keys)
    return _Plan(Pattern(shape, keys), (left, right, *slots))


def sparse_product(a: Entries, b: Entries) -> Entries:
    """Return the product of two matrices."""
    pattern, (left, right, *slots) = _planned(_terms, a.pattern, b.pattern)
    terms = hold(a.values)[left] * hold(b.values)[right]
    return Entries(pattern, tally(terms, slots[0], len(pattern.keys)) if slots else terms)


def kronecker(a: Entries, b: Entries) -> Entries:
    """Return the Kronecker product of two matrices."""
    (height, width), (p, q) = b.pattern.shape, (a.pattern, b.pattern)
    shape = p.shape[0] * height, p.shape[1] * width
    keys = flat(numpy.add.outer(p.rows * height, q.rows), numpy.add.outer(p.columns * width, q.columns), shape[1])
    return assembled(shape, keys.ravel(), (hold(a.values)[:, None] * b.values).ravel())


def sampled(left: AnyArray, right: AnyArray, pattern: Pattern, transposed: bool = False) -> AnyArray:
    """Return `left @ right.T` at the places of a pattern, or of its transpose. Vectors count as columns."""
    rows, columns = pattern.ends(transposed)
    terms = chain(left[rows], right[columns])
    return terms if terms.ndim == 1 else terms.sum(axis=1)


def _multiply(
    values: numpy.ndarray, x: numpy.ndarray, *, pattern: Pattern, transposed: bool, chained: bool = False
) -> numpy.ndarray:
    out = pattern.matrix(values, transposed) @ x
    if chained and numpy.isnan(out).any():  # a zero must stay zero through inf and NaN
        rows, columns = pattern.ends(transposed)
        out[...] = 0
        numpy.add.at(out, rows, chain(values if x.ndim == 1 else values[:, None], x[columns]))
    return out


def _multiply_rule(
    g: AnyArray,
    wanted: Sequence[bool],
    values: AnyArray,
    x: AnyArray,
    *,
    pattern: Pattern,
    transposed: bool,
    chained: bool = False,
) -> tuple[AnyArray | None, AnyArray | None]:
    return (
        sampled(g, x, pattern, transposed) if wanted[0] else None,
        MULTIPLY(values, g, pattern=pattern, transposed=not transposed, chained=True) if wanted[1] else None,
    )


MULTIPLY: Primitive = Primitive("sparse_product", OPAQUE | BILINEAR, _multiply, joint=_multiply_rule)


def dense_product(a: Entries, x: AnyArray, transposed: bool = False) -> AnyArray:
    """Return a matrix, or its transpose, times a dense vector or matrix."""
    if current().engine is None:
        return MULTIPLY.apply(a.values, x, pattern=a.pattern, transposed=transposed)
    # Every engine can gather, multiply and accumulate, so the data stays where it is.
    rows, columns = a.pattern.ends(transposed)
    terms = (a.values if x.ndim == 1 else a.values[:, None]) * hold(x)[columns]
    return tally(terms, rows, a.pattern.shape[transposed])
