"""Sorting and searching. Equal elements take their gradients in the order of a stable sort."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, Function, Kwargs, ShapeLike
from minipy.array.values import Array
from minipy.autodiff.kinds import ALONG_AXIS, LINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.autodiff.writes import write
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through, target
from minipy.numpy._routing.registry import composite

SortKind: TypeAlias = Literal["quicksort", "mergesort", "heapsort", "stable"]
Fields: TypeAlias = str | Sequence[str] | None


def _argsort(x: AnyArray, *, axis: int = -1, kind: SortKind = "stable") -> AnyArray:
    return x.argsort(axis, kind=kind if isinstance(x, numpy.ndarray) else None)  # CuPy's only kind is stable


def _searchsorted(a: AnyArray, v: AnyArray, *, side: str = "left") -> AnyArray:
    if not isinstance(a, numpy.ndarray) and hasattr(v, "astype"):  # CuPy would compare by C's promotion
        dtype = numpy.promote_types(a.dtype, v.dtype)
        a, v = a.astype(dtype, copy=False), v.astype(dtype, copy=False)
    return numpy.searchsorted(a, v, side=side)  # type: ignore[call-overload]


def _permute(x: numpy.ndarray, order: numpy.ndarray, *, axis: int, inverse: bool = False) -> numpy.ndarray:
    if not inverse:
        return numpy.take_along_axis(x, order, axis)
    out = numpy.empty_like(x)
    numpy.put_along_axis(out, order, x, axis)
    return out


def _sort_rule(g: AnyArray, x: AnyArray, *, axis: int) -> AnyArray:
    return PERMUTE(g, ARGSORT(x, axis=axis), axis=axis, inverse=True)


def _partition_rule(g: AnyArray, out: AnyArray, x: AnyArray, *, kth: tuple[int, ...], axis: int) -> AnyArray:
    # `argpartition` may arrange the elements differently from `partition`, so they are matched by rank.
    return _sort_rule(PERMUTE(g, ARGSORT(out, axis=axis), axis=axis), x, axis=axis)


def _partitioner(function: Function) -> Function:
    def run(x: AnyArray, *, kth: tuple[int, ...], axis: int) -> AnyArray:
        # `kth` has been checked. The limit is for the short stand-ins that engines learn dtypes from.
        return function(x, [min(k, x.shape[axis] - 1) for k in kth], axis)

    return run


ARGSORT = Primitive("argsort", ALONG_AXIS, _argsort)
"""`ARGSORT(x, axis=-1, kind="stable")`."""

SEARCHSORTED = Primitive("searchsorted", WHOLE, _searchsorted)
"""`SEARCHSORTED(a, v, side="left")`."""

PERMUTE: Primitive = Primitive(
    "permute",
    ALONG_AXIS | LINEAR,
    _permute,
    lambda g, order, *, axis, inverse=False: PERMUTE(g, order, axis=axis, inverse=not inverse),
    None,
)
"""`take_along_axis` for an `order` of the shape of `x` that holds permutations, or the inverse of that."""

SORT = Primitive("sort", ALONG_AXIS, lambda x, *, axis: numpy.sort(x, axis), _sort_rule)
_PARTITION = Primitive("partition", ALONG_AXIS, _partitioner(numpy.partition), _partition_rule)
_ARGPARTITION = Primitive("argpartition", ALONG_AXIS, _partitioner(numpy.argpartition))


def numeric(a: ArrayLike) -> Array:
    """Return `a` as an array of numbers or booleans, or leave the call to NumPy."""
    x = convert.array(a)
    if x.dtype.kind not in "biufc":
        raise Unsupported(f"an argument has dtype {x.dtype}")
    return x


def _rows(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    x = numeric(a)
    return (x.ravel(), 0) if axis is None else (x, convert.axis_index(axis, x.ndim))


def _kind(kind: SortKind | None, order: Fields, options: Kwargs) -> SortKind:
    """Return the algorithm that these arguments choose, once NumPy has accepted them."""
    numpy.empty(0).sort(kind=kind, order=order, **options)
    if options.keys() - {"stable"}:
        raise Unsupported(f"minipy does not know one of the arguments {sorted(options)}")
    return "stable" if options.get("stable") else kind or "quicksort"


@composite(numpy.sort, verify=False)
def _sort(
    a: ArrayLike, axis: int | None = -1, kind: SortKind | None = None, order: Fields = None, **options: bool | None
) -> AnyArray:
    _kind(kind, order, options)
    x, axis = _rows(a, axis)
    return SORT.apply(x, axis=axis)


@composite(numpy.ndarray.sort, verify=False)
def _sort_in_place(
    a: Array, axis: int = -1, kind: SortKind | None = None, order: Fields = None, **options: bool | None
) -> None:
    write(target(a), _sort(a, operator.index(axis), kind, order, **options))


@composite("msort", verify=False)
def _msort(a: ArrayLike) -> AnyArray:
    return _sort(a, 0)


@composite(numpy.sort_complex, verify=False)
def _sort_complex(a: ArrayLike) -> AnyArray:
    x = _sort(a)
    return x.astype(numpy.sort_complex(numpy.empty(0, x.dtype)).dtype, copy=False)


@composite(numpy.argsort, verify=False)
def _argsort_function(
    a: ArrayLike, axis: int | None = -1, kind: SortKind | None = None, order: Fields = None, **options: bool | None
) -> AnyArray:
    x, axis = _rows(numpy.atleast_1d(numeric(a)), axis)
    return ARGSORT.apply(x, axis=axis, kind=_kind(kind, order, options))


def _pivots(x: AnyArray, kth: ShapeLike, axis: int, kind: Literal["introselect"], order: Fields) -> tuple[int, ...]:
    """Return `kth` as positions counted from the front."""
    kth = numpy.asarray(convert.plain(kth))
    numpy.empty(1).partition(numpy.zeros_like(kth), kind=kind, order=order)  # type: ignore[arg-type]
    length = x.shape[axis]
    if not x.size or not kth.size:
        return (0,)
    if ((kth < -length) | (kth >= length)).any():
        raise ValueError(f"kth is out of range for an axis of length {length}.")
    return tuple(int(k) % length for k in kth.flat)


@composite(numpy.partition, verify=False)
def _partition(
    a: ArrayLike,
    kth: ShapeLike,
    axis: int | None = -1,
    kind: Literal["introselect"] = "introselect",
    order: Fields = None,
) -> AnyArray:
    x, axis = _rows(a, axis)
    return _PARTITION.apply(x, kth=_pivots(x, kth, axis, kind, order), axis=axis)


@composite(numpy.ndarray.partition, verify=False)
def _partition_in_place(
    a: Array, kth: ShapeLike, axis: int = -1, kind: Literal["introselect"] = "introselect", order: Fields = None
) -> None:
    write(target(a), _partition(a, kth, operator.index(axis), kind, order))


@composite(numpy.argpartition, verify=False)
def _argpartition(
    a: ArrayLike,
    kth: ShapeLike,
    axis: int | None = -1,
    kind: Literal["introselect"] = "introselect",
    order: Fields = None,
) -> AnyArray:
    x, axis = _rows(numpy.atleast_1d(numeric(a)), axis)
    return _ARGPARTITION.apply(x, kth=_pivots(x, kth, axis, kind, order), axis=axis)


@composite(numpy.lexsort, verify=False)
def lexsort(keys: Iterable[ArrayLike], axis: int = -1) -> AnyArray:
    first, *others = (numeric(key) for key in keys)
    if not first.ndim:
        raise Unsupported("the keys are scalars")
    if any(key.shape != first.shape for key in others):
        raise ValueError("The keys differ in shape.")
    axis = convert.axis_index(axis, first.ndim)
    order = ARGSORT.apply(first, axis=axis)
    for key in others:
        order = PERMUTE.apply(order, ARGSORT.apply(PERMUTE.apply(key, order, axis=axis), axis=axis), axis=axis)
    return order


@composite(numpy.searchsorted, verify=False)
def _searchsorted_function(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> AnyArray:
    table = numeric(a)
    if sorter is not None:
        sorter = numeric(sorter)
        if sorter.shape != table.shape or sorter.dtype.kind not in "iu":
            raise ValueError("`sorter` must hold one integer for each element.")
        table = table[sorter]
    return SEARCHSORTED.apply(table, numeric(v), side=side)


@composite(numpy.digitize, verify=False)
def _digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> AnyArray:
    x, edges = numeric(x), numeric(bins)
    if edges.ndim != 1 or "c" in (x.dtype.kind, edges.dtype.kind):
        raise TypeError("digitize takes real numbers and one row of bins.")
    side = "left" if right else "right"
    if not (edges[1:] < edges[:-1]).any():
        return SEARCHSORTED.apply(edges, x, side=side)
    if (edges[1:] > edges[:-1]).any():
        raise ValueError("The bins must be all increasing or all decreasing.")
    return len(edges) - SEARCHSORTED.apply(edges[::-1], x, side=side)


@composite(numpy.count_nonzero, verify=False)
def _count_nonzero(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> AnyArray | int:
    count = numeric(a).astype(bool, copy=False).sum(axis, numpy.intp, keepdims=keepdims)
    as_python = axis is None and not keepdims and type(numpy.count_nonzero(())) is int  # so before NumPy 2.3
    return int(count) if as_python else count


@composite(numpy.flatnonzero, verify=False)
def _flatnonzero(a: ArrayLike) -> AnyArray:
    return numeric(a).ravel().nonzero()[0]


@composite(numpy.argwhere, verify=False)
def _argwhere(a: ArrayLike) -> AnyArray:
    x = numeric(a)
    return numpy.stack(numpy.atleast_1d(x).nonzero()).T[:, : x.ndim]


@composite("top_k", verify=False)
def _top_k(a: ArrayLike, k: int, /, *, axis: int | None = -1, **options: object) -> tuple[AnyArray, AnyArray]:
    """NumPy chooses the positions, since it promises no order among equals."""
    x = convert.array(a)
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    positions = pass_through(_top_positions, (x, k), {"axis": axis, **options})
    return numpy.take_along_axis(x, positions, axis), positions  # type: ignore[call-overload]


def _top_positions(x: numpy.ndarray, k: int, **options: object) -> numpy.ndarray:
    return vars(numpy)["top_k"](x, k, **options)[1]


@composite("minmax")
def _minmax(a: ArrayLike, axis: Axes = None, **options: Any) -> tuple[AnyArray, AnyArray]:
    if options.pop("out", None) is not None:
        raise Unsupported("it writes to a pair of arrays")
    x = convert.array(a)
    return numpy.min(x, axis, **options), numpy.max(x, axis, **options)  # type: ignore[call-overload]
