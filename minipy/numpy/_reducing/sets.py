"""Distinct values and set operations. Each value in a result passes its gradient to its first occurrence."""

import functools
import math
from typing import Any, Literal

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.array.values import Stored
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.numpy._reducing.sorting import ARGSORT, PERMUTE, SEARCHSORTED, SORT, lexsort, numeric
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.passing import pass_through
from minipy.numpy._routing.registry import composite


def _isin(x: AnyArray, members: AnyArray, *, invert: bool) -> AnyArray:
    if not isinstance(x, numpy.ndarray):  # CuPy would compare by C's promotion
        dtype = numpy.promote_types(x.dtype, members.dtype)
        x, members = x.astype(dtype, copy=False), members.astype(dtype, copy=False)
    return numpy.isin(x, members, invert=invert)


ISIN = Primitive("isin", WHOLE, _isin)


@composite(numpy.isin, verify=False)
def _contained(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> AnyArray:
    x, members = numeric(element), numeric(test_elements)
    if kind is not None:
        numpy.isin(numpy.zeros(1, x.dtype), numpy.zeros(1, members.dtype), kind=kind)
    return ISIN.apply(x, members, invert=bool(invert))


@composite("in1d", verify=False)
def _in1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> AnyArray:
    return _contained(numeric(ar1).ravel(), ar2, assume_unique, invert, kind=kind)


def _runs(x: AnyArray, equal_nan: bool = True) -> tuple[AnyArray, AnyArray]:
    """Return the stable order of a row's elements or a table's rows, and where in it a new value begins."""
    order = ARGSORT.apply(x) if x.ndim == 1 else lexsort(x.T[::-1])
    ordered = x[order]
    before, after = ordered[:-1], ordered[1:]
    differs = before != after
    if x.ndim > 1:
        differs = differs.any(1)
    elif equal_nan and x.dtype.kind in "fc":
        differs &= before == before
    return order, numpy.concatenate([filled(1, min(len(x), 1), bool), differs])


def _distinct(a: ArrayLike) -> tuple[AnyArray, AnyArray]:
    """Return the distinct values in order, and the flat position where each first occurs."""
    x = numeric(a).ravel()
    order, begins = _runs(x)
    first = order[begins]
    return x[first], first


@functools.cache
def _inverse_rank(ndim: int, axis: int | None) -> int:
    """Return how many axes the inverse of `unique` has, on which NumPy's versions differ."""
    return numpy.unique(numpy.zeros((1,) * ndim), return_inverse=True, axis=axis)[1].ndim


@functools.cache
def _pools_nan_along_an_axis() -> bool:
    """Tell whether `unique` merges the NaNs of one row when it is given `axis`, as newer NumPys do."""
    return len(numpy.unique([math.nan, math.nan], axis=0)) == 1


@composite(numpy.unique, verify=False)
def _unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    **options: Any,
) -> Any:
    x = numeric(ar)
    if options:
        numpy.unique(numpy.empty(0), **options)
    if axis is None:
        items = keys = x.ravel()
    else:
        axis = convert.axis_index(axis, x.ndim)
        items = numpy.moveaxis(x, axis, 0)  # type: ignore[type-var]
        if not x.size:
            keys = filled(0, len(items), bool)  # empty slices are all equal
        else:
            keys = items if x.ndim == 1 and _pools_nan_along_an_axis() else items.reshape(len(items), -1)
    order, begins = _runs(keys, equal_nan)
    (starts,) = begins.nonzero()
    first = order[starts]
    results = [numpy.moveaxis(items[first], 0, axis or 0)]
    if return_index:
        results.append(first)
    if return_inverse:
        inverse = PERMUTE.apply(begins.cumsum() - 1, order, axis=0, inverse=True)
        shape = x.shape if axis is None else [-1 if a == axis else 1 for a in range(x.ndim)]
        results.append(inverse.reshape(shape) if _inverse_rank(x.ndim, axis) == x.ndim else inverse)
    if return_counts:
        results.append(numpy.concatenate([starts[1:], filled(len(keys), min(len(keys), 1), starts.dtype)]) - starts)
    if len(results) > 1:
        return tuple(results)
    if options.get("sorted", True) or (axis is not None and x.ndim > 1):
        return results[0]
    return _in_numpys_order(results[0], numpy.unique, keys, equal_nan=equal_nan, **options)


def _in_numpys_order(values: AnyArray, original: Function, x: Stored, **options: bool) -> AnyArray:
    """Rearrange sorted, distinct values as NumPy's hash table, which takes all but real floats, gives them."""
    if values.dtype.kind == "f":
        return values
    return values[SEARCHSORTED.apply(values, pass_through(original, (copy_of(x, detach=True),), options))]


@composite("unique_values", verify=False)
def _unique_values(x: ArrayLike) -> AnyArray:
    return _in_numpys_order(_unique(x, equal_nan=False), numpy.unique_values, numeric(x))


def _register_named(name: str, **wanted: bool) -> None:
    @composite(name, verify=False)
    def named(x: ArrayLike) -> tuple[AnyArray, ...]:
        record = type(getattr(numpy, name)(()))
        return record(*_unique(x, equal_nan=False, **wanted))


_register_named("unique_all", return_index=True, return_inverse=True, return_counts=True)
_register_named("unique_counts", return_counts=True)
_register_named("unique_inverse", return_inverse=True)


@composite(numpy.union1d, verify=False)
def _union1d(ar1: ArrayLike, ar2: ArrayLike) -> AnyArray:
    return _distinct(numpy.concatenate([numeric(ar1), numeric(ar2)], None))[0]


def _members(a: ArrayLike, assume_unique: bool) -> tuple[AnyArray, Any]:
    return (numeric(a).ravel(), None) if assume_unique else _distinct(a)


@composite(numpy.intersect1d, verify=False)
def _intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (a, a_sources), (b, b_sources) = _members(ar1, assume_unique), _members(ar2, assume_unique)
    both = numpy.concatenate([a, b])
    order, begins = _runs(both, equal_nan=False)
    (pairs,) = (~begins[1:]).nonzero()
    in_a, in_b = order[pairs], order[pairs + 1] - len(a)
    if not return_indices:
        return both[in_a]
    return (both[in_a], in_a, in_b) if assume_unique else (both[in_a], a_sources[in_a], b_sources[in_b])


@composite(numpy.setxor1d, verify=False)
def _setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> AnyArray:
    both = SORT.apply(numpy.concatenate([_members(a, assume_unique)[0] for a in (ar1, ar2)]), axis=0)
    alone = filled(1, len(both), bool)
    differs = both[1:] != both[:-1]
    alone[1:] = differs
    alone[:-1] &= differs
    return both[alone]


@composite(numpy.setdiff1d, verify=False)
def _setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> AnyArray:
    a = _members(ar1, assume_unique)[0]
    return a[_contained(a, ar2, invert=True)]
