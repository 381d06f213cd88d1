"""Calls that only move values. SciPy runs them on labels, so each has SciPy's own layout, errors and warnings."""

import operator
from typing import Any

import numpy
from scipy import sparse

from minipy.array.types import AnyArray, ArrayLike, Function, Key
from minipy.array.values import peek
from minipy.autodiff import tape
from minipy.autodiff.primitive import hold
from minipy.errors import warn
from minipy.numpy._routing import convert
from minipy.scipy.sparse import _state as state
from minipy.scipy.sparse._dense_matrix import DenseMatrix, dense
from minipy.scipy.sparse._entries import Entries, Pattern, assembled, flat
from minipy.scipy.sparse._state import Matrix, Sparse, is_live, is_sparse, plain


def _keys(triplets: Matrix) -> numpy.ndarray:
    coords = getattr(triplets, "coords", None) or (triplets.row, triplets.col)
    keys = coords[0].astype(numpy.int64)
    for positions, length in zip(coords[1:], triplets.shape[1:], strict=True):
        keys = keys * length + positions
    return keys


def entries(m: Matrix | ArrayLike) -> Entries:
    """Return a sparse or a dense array in the form that computes. Only a constant loses its zeros."""
    if not is_live(m):
        constant = plain(m)
        if is_sparse(constant) and constant.ndim == 2:
            constant = constant.tocsr(copy=True)
            constant.sum_duplicates()
            constant.eliminate_zeros()
            rows = numpy.repeat(numpy.arange(constant.shape[0]), numpy.diff(constant.indptr))
            return Entries(Pattern(constant.shape, flat(rows, constant.indices, constant.shape[1])), constant.data)
        triplets = sparse.coo_array(constant, copy=True)
        triplets.eliminate_zeros()
        return assembled(triplets.shape, _keys(triplets), triplets.data)
    if not is_sparse(m):
        array = convert.array(dense(m))
        return Entries(Pattern(array.shape, numpy.arange(array.size)), array.ravel())
    labels, values = state.labelled(m)
    if labels.format == "csc" and labels.has_canonical_format:  # SciPy sorts these by rows in linear time
        labels = labels.tocsr()
        values = state.looked_up(labels.data, values)
    triplets = labels.tocoo(copy=False)
    if labels.format not in ("csr", "coo") or triplets.nnz != len(values):
        values = state.looked_up(triplets.data, values)
    return assembled(labels.shape, _keys(triplets), values)


def built(like: Matrix, a: Entries, loose: bool = True) -> Sparse:
    """Return entries as a matrix with the class, shape and dtype of `like`."""
    count, is_array = len(a.pattern.keys), isinstance(like, sparse.sparray)
    if like.format in ("csr", "csc") and len(like.shape) == 2:
        labels = a.reshaped(*like.shape).pattern.matrix(state.labels_for((count,)))
        labels = (sparse.csr_array if is_array else sparse.csr_matrix)(labels, copy=like.format == "csr")
    else:
        coords = numpy.unravel_index(a.pattern.keys, like.shape)
        if max(like.shape) < 2**31:
            coords = tuple(positions.astype(numpy.int32) for positions in coords)
        labels = (sparse.coo_array if is_array else sparse.coo_matrix)((state.labels_for((count,)), coords), like.shape)
    labels = labels.tobsr(like.blocksize) if like.format == "bsr" else labels.asformat(like.format)
    return state.from_labels(labels, a.values.astype(like.dtype, copy=False), loose)


def summed(m: Matrix) -> Matrix:
    """Return a matrix without entries that share a place, whose labels SciPy would add."""
    if m.format not in ("coo", "csr", "csc", "bsr"):
        return m
    labels, _ = state.labelled(m)
    if labels.has_canonical_format:
        return m
    count = labels.nnz
    labels.sum_duplicates()
    return m if labels.nnz == count else built(plain(m, state.host), entries(m), state.is_loose(m))


class Labeller:
    """Labels the values in the arguments of one call, and reads its result."""

    def __init__(self) -> None:
        self._parts: list[AnyArray] = []
        self._count, self._loose = 0, False

    def _add(self, values: AnyArray) -> int:
        self._parts.append(values)
        self._count += len(values)
        return self._count - len(values)

    def array(self, x: ArrayLike, drops_zeros: bool = False) -> numpy.ndarray:
        """Return labels for a dense array. `drops_zeros` says that SciPy stores none of its zeros."""
        values = convert.array(dense(x))
        labels = state.labels_for(values.shape, self._add(values.reshape(-1)))
        if drops_zeros and not is_live(values):
            return labels * (peek(values) != 0)
        self._loose |= drops_zeros
        return labels

    def matrix(self, m: Matrix | ArrayLike, keeps_duplicates: bool = False) -> Any:
        """Return labels for a sparse matrix, or for a dense one that is about to become sparse."""
        if not is_sparse(m):
            return self.array(m, drops_zeros=True)
        if m.format == "dia" and not is_live(m) and self._count:
            m = plain(m).tocoo()
        labels, values = state.labelled(m if keeps_duplicates else summed(m))
        self._loose |= state.is_loose(m) and is_live(m)
        if m.format == "dia" and not is_live(m):
            labels.data *= peek(values).reshape(labels.data.shape) != 0
        if before := self._add(values):
            moved = labels.tocoo() if m.format in state.LISTED else labels
            moved.data += before * (moved.data != 0)
            labels = moved.asformat(m.format)
        return labels

    def read(self, result: Any, dtype: numpy.typing.DTypeLike | None = None) -> Any:
        """Return a result with values in the place of its labels."""
        values = self._parts[0] if len(self._parts) == 1 else numpy.concatenate([hold(part) for part in self._parts])
        if dtype is not None:
            values = values.astype(dtype, copy=False)
        if is_sparse(result):
            return state.from_labels(result, values, self._loose)
        found = state.looked_up(result, values)
        return DenseMatrix(found) if isinstance(result, numpy.matrix) else convert.as_result(found)


def rearranged(function: Function, m: Matrix, *args: object, **kwargs: object) -> Any:
    """Return `function(m, ...)`, whose other arguments are positions and options."""
    labeller, name = Labeller(), function.__name__
    keeps = name in ("transpose", "copy", "tocoo", f"to{m.format}")
    labels = labeller.matrix(m, keeps)
    result = function(labels, *plain(args), **{name: plain(x) for name, x in kwargs.items()})
    if result is labels and (keeps or labels.format in state.LISTED or summed(m) is m):
        return m
    is_view = keeps and m.format in ("csr", "csc", "coo") and numpy.may_share_memory(result.data, labels.data)
    if is_view and result.data.shape == labels.data.shape:
        return state.around(result, state.with_tracked_aliases(vars(m)["data"]), state.is_loose(m))  # a view
    return labeller.read(result)


def converted(m: Matrix, kind: type, **options: object) -> Sparse:
    """Return `m` as a matrix of one of SciPy's classes."""
    labeller = Labeller()
    keeps = kind.__name__.startswith("coo") and is_sparse(m)
    labels = kind(labeller.matrix(m, keeps), **options)
    if is_sparse(m) and m.format == "coo" and labels.format in ("csr", "csc"):
        labels.sort_indices()
    return labeller.read(labels)


def _is_place(key: Key) -> bool:
    return type(key) is tuple and all(isinstance(i, (int, numpy.integer)) for i in key)


def get_item(m: Sparse, key: Key) -> Any:
    """Return `m[key]`."""
    key = plain(key)
    if (ledger := state.ledger_of(m)) and _is_place(key) and len(key) == m.ndim:
        return ledger.value(int(ledger.labels[key]))
    return rearranged(operator.getitem, m, key)


def _assign(m: Sparse, assign: Function, value: Matrix | ArrayLike) -> None:
    """Change `m` as `assign(m, value)` would."""
    if m.format in state.LISTED:
        if not state.ledger_of(m):
            state.become(m, state.from_labels(*state.labelled(m)))
        ledger = vars(m)["_ledger"]
        if is_sparse(value):
            labels, values = state.labelled(converted(summed(value), sparse.coo_array))
            assign(ledger.labels, state.with_data(labels, ledger.add(values)).tocsr())
        else:
            assign(ledger.labels, ledger.add(convert.array(dense(value)))[()])
        return
    labeller = Labeller()
    labels = labeller.matrix(m)
    assign(labels, labeller.matrix(value) if is_sparse(value) else labeller.array(value)[()])
    replace(m, labeller.read(labels, m.dtype))


def replace(m: Sparse, new: Sparse) -> None:
    """Give `m` new contents. While its places stay the same, so does its `data`, which views of it share."""
    places = ("indices", "indptr", "offsets", "coords", "_shape")
    stays = m.format not in state.LISTED and all(
        numpy.array_equal(*(vars(x).get(n, ()) for x in (m, new))) for n in places
    )
    if stays and vars(m)["data"].shape == vars(new)["data"].shape and m.dtype == new.dtype:
        old = hold(vars(m)["data"])
        old[...] = vars(new)["data"]
        vars(new)["data"] = old
    state.become(m, new)


def set_item(m: Sparse, key: Key, value: Matrix | ArrayLike) -> None:
    """Do `m[key] = value`."""
    key = plain(key)
    _assign(m, lambda labels, given: operator.setitem(labels, key, given), value)


def set_diagonal(m: Sparse, values: ArrayLike, k: int = 0) -> None:
    """Do `m.setdiag(values, k)`."""
    _assign(m, lambda labels, given: labels.setdiag(given, plain(k)), values)


def in_place(function: Function, m: Sparse, *args: object) -> None:
    """Call a method that rearranges `m` itself."""
    labeller = Labeller()
    labels = labeller.matrix(m, keeps_duplicates=function.__name__ in ("sort_indices", "prune"))
    function(labels, *plain(args))
    replace(m, labeller.read(labels))


def tighten(m: Sparse) -> None:
    """Drop the zeros that SciPy would not have stored, since code is about to depend on which entries are."""
    if not vars(m).get("_loose") or m.format not in ("csr", "csc", "coo"):
        return
    vars(m)["_loose"] = False
    labels, values = state.labelled(m)
    stored = peek(values != 0)
    if not stored.all():
        if tape.is_tracked(values):
            warn(
                "SciPy does not store the entries of this sparse matrix that are exactly zero, so using its data or "
                "its indices drops their gradient. Assemble it from triplets to keep every entry, or use its operators."
            )
        labels.data *= stored
        labels.eliminate_zeros()
        state.become(m, state.from_labels(labels, values))
