"""What minipy's sparse matrices hold, and the crossing to and from SciPy's.

A matrix has the attributes of SciPy's, but its `data` may be a minipy array. A *label* is a value's position in such
an array, counted from 1. SciPy can rearrange a matrix of labels, and never drops one for being zero. The formats that
keep their values in Python containers, lil and dok, hold a `Ledger` in their place.
"""

import bisect
import copy
import operator
import sys
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeGuard

import numpy
from scipy import sparse

from minipy.array.types import AnyArray, ArrayLike, Function, Shape
from minipy.array.values import Array, Stored, Value, fresh, host, peek, scalar
from minipy.autodiff import tape
from minipy.autodiff.host_call import Proxy, map_nested, with_tracked_aliases
from minipy.autodiff.primitive import hold
from minipy.autodiff.writes import share
from minipy.dispatch.scope import current
from minipy.numpy._routing import convert

LISTED = ("lil", "dok")


class Sparse:
    """A sparse array or matrix of minipy's. `original` is the class of SciPy's that it stands for."""

    original: ClassVar[Any]
    shape: Shape
    format: str
    dtype: numpy.dtype

    if TYPE_CHECKING:  # SciPy's members

        def __getattr__(self, name: str) -> Any: ...

        def __getitem__(self, key: object) -> Any: ...


Matrix: TypeAlias = Sparse | sparse.sparray | sparse.spmatrix

CONSTANT: dict[type, type] = {}
"""For each class of SciPy's, the subclass that minipy's matrices have while they hold plain numbers."""
LIVE: dict[type, type] = {}
"""The class that they have otherwise. It is no subclass, so SciPy's operators leave the work to it."""


class Ledger:
    """A lil or dok matrix of labels, and the values that they stand for. Adding a value costs the same at any size."""

    def __init__(self, labels: Matrix, values: AnyArray) -> None:
        self.labels, self.dtype = labels, values.dtype
        self.parts, self.starts, self.count = [values], [0], len(values)

    def add(self, values: AnyArray) -> numpy.ndarray:
        """Keep a copy of some values, and return their labels. A constant zero needs none."""
        labels = labels_for(values.shape, self.count)
        self.parts.append(values.astype(self.dtype).reshape(-1))
        self.starts.append(self.count)
        self.count += values.size
        return labels if is_live(values) else labels * (peek(values) != 0)

    def value(self, label: int) -> AnyArray:
        """Return the value that one label stands for."""
        if not label:
            return scalar(self.dtype.type(0))
        part = bisect.bisect_left(self.starts, label) - 1
        return hold(self.parts[part])[label - 1 - self.starts[part]]

    def values(self) -> AnyArray:
        """Return all the values, in the order of their labels."""
        if len(self.parts) > 1:
            self.parts, self.starts = [numpy.concatenate([hold(part) for part in self.parts])], [0]
        return self.parts[0]


class LedgerRows:
    """The `data` of a lil matrix that holds a ledger. A row is assigned whole, so it is read as a tuple."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def __len__(self) -> int:
        return len(self._ledger.labels.data)

    def __getitem__(self, row: int) -> tuple[AnyArray, ...]:
        return tuple(self._ledger.value(int(label)) for label in self._ledger.labels.data[operator.index(row)])

    def __setitem__(self, row: int, values: ArrayLike) -> None:
        self._ledger.labels.data[operator.index(row)] = self._ledger.add(convert.array(values)).tolist()


def labels_for(shape: Shape, after: int = 0) -> numpy.ndarray:
    """Return labels for an array of this shape."""
    return numpy.arange(after + 1.0, after + 1 + int(numpy.prod(shape))).reshape(shape)


def is_sparse(x: object) -> TypeGuard[Matrix]:
    """Tell whether `x` is a sparse array or matrix, minipy's or SciPy's."""
    return isinstance(x, Sparse) or sparse.issparse(x)


def original_of(m: Matrix) -> Any:
    """Return the class of SciPy's that a matrix has, or stands for."""
    return m.original if isinstance(m, Sparse) else type(m)


def ledger_of(m: Matrix) -> Ledger | None:
    return vars(m).get("_ledger")


def holds_array(m: Matrix) -> bool:
    """Tell whether SciPy's own code cannot work on the attributes of a matrix."""
    return "_ledger" in vars(m) or type(vars(m).get("data")) is Array


def held(x: object) -> list[Stored]:
    """Return minipy's arrays and scalars inside matrices and nested sequences."""
    if isinstance(x, Stored):
        return [x]
    if isinstance(x, Proxy):
        return [x.copy()]
    if isinstance(x, (list, tuple)) or (isinstance(x, numpy.ndarray) and x.dtype.hasobject and x.ndim):
        return [found for item in x if type(item) not in (int, float) for found in held(item)]
    if isinstance(x, numpy.ndarray):
        return [alias] if tape.aliased and (alias := with_tracked_aliases(x)) is not x else []
    if not is_sparse(x):
        return []
    return held(ledger.parts) if (ledger := ledger_of(x)) else [] if x.format in LISTED else held(vars(x)["data"])


def is_live(x: object) -> bool:
    """Tell whether a tape or a trace follows anything in `x`."""
    if isinstance(x, Sparse) and (ledger := ledger_of(x)):
        return any(map(is_live, reversed(ledger.parts)))
    observer = current().observer
    return any(tape.is_tracked(a) or (observer is not None and observer.varies(a)) for a in held(x))


def may_go_live() -> bool:
    """Tell whether a tape or a trace is at work, so that a constant may yet be overwritten with its values."""
    return current().observer is not None or tape.is_recording()


def instance(kind: type, attributes: dict[str, Any]) -> Any:
    """Return a matrix whose attributes are this very dict."""
    made = kind.__new__(kind)  # type: ignore[call-overload]
    object.__setattr__(made, "__dict__", attributes)
    return made


def with_data(m: Matrix, data: AnyArray) -> Any:
    """Return SciPy's class around other data. The indices are copies, since SciPy sorts them in place."""
    attributes = {name: x for name, x in vars(m).items() if name not in ("data", "_loose")}
    return instance(original_of(m), copy.deepcopy(attributes) | {"data": data})


def labelled(m: Matrix) -> tuple[Any, AnyArray]:
    """Return a matrix of labels that has the class and the layout of `m`, and the values that they stand for."""
    if ledger := ledger_of(m):
        return ledger.labels.copy(), ledger.values()
    if m.format in LISTED:
        triplets = plain(m).tocoo()
        return with_data(triplets, labels_for(triplets.data.shape)).asformat(m.format), triplets.data
    data = with_tracked_aliases(vars(m)["data"])
    return with_data(m, labels_for(data.shape)), data.reshape(-1)


def looked_up(labels: numpy.ndarray, values: AnyArray) -> Any:
    """Return the values that an array of labels stands for."""
    positions = numpy.asarray(labels).astype(numpy.intp)
    if positions.all():
        return hold(values)[positions - 1]
    return numpy.concatenate([hold(numpy.zeros(1, values.dtype)), values])[positions]


def from_labels(labels: Matrix, values: AnyArray, loose: bool = False) -> Any:
    """Return minipy's matrix for one of labels, which it takes over.

    A `loose` matrix may store zeros that SciPy would have dropped.
    """
    if labels.format in LISTED:
        ledger = Ledger(labels, values.copy())
        return instance(LIVE[type(labels)], {"_ledger": ledger, "_shape": labels.shape, "dtype": values.dtype})
    return around(labels, looked_up(labels.data, values), loose)


def around(layout: Matrix, data: AnyArray, loose: bool = False) -> Any:
    """Return minipy's matrix with the indices of one of SciPy's, which it takes over, and with this very `data`."""
    return instance(LIVE[type(layout)], vars(layout) | {"data": convert.array(data), "_loose": loose})


def is_loose(m: Matrix) -> bool:
    """Tell whether a matrix that is made from `m` may store zeros that SciPy would have dropped."""
    return vars(m).get("_loose", False) or m.format in (*LISTED, "dia")


def become(m: Sparse, other: Matrix) -> None:
    """Give `m` the contents of another matrix of its format."""
    attributes = dict(vars(other))
    vars(m).clear()
    vars(m).update(attributes)
    if type(m) in (CONSTANT[m.original], LIVE[m.original]):  # a user's subclass keeps its methods
        object.__setattr__(m, "__class__", (LIVE if holds_array(m) else CONSTANT)[m.original])


def relax(m: Sparse) -> None:
    """Let a matrix that no tape or trace can reach any more be one of SciPy's again."""
    if holds_array(m) and not may_go_live() and not is_live(m):
        if ledger_of(m) or vars(m).get("_loose"):
            become(m, plain(m))
        else:
            become(m, instance(m.original, vars(m) | {"data": share(vars(m)["data"])}))


def plain(x: object, read: Function = peek) -> Any:
    """Return arguments as SciPy's code takes them. `read` gives the elements of one of minipy's arrays."""

    def convert_one(x: object) -> object:
        if isinstance(x, Proxy):
            return getattr(x, "as_numpy", numpy.asarray)(read(x.copy()))
        if isinstance(x, Value):
            # A trace takes a look for a view that Python keeps, and would refuse later writes to the array.
            return copy.copy(read(x.copy(order="K") if type(x) is Array and read is peek and current().observer else x))
        if isinstance(x, numpy.ndarray) and x.dtype.hasobject:
            return numpy.frompyfunc(convert_one, 1, 1)(x)
        if not isinstance(x, Sparse):
            return x
        if ledger := ledger_of(x):
            triplets = ledger.labels.tocoo()
            values = numpy.append(ledger.dtype.type(0), read(ledger.values()))[triplets.data.astype(numpy.intp)]
            result = with_data(triplets, values)
            result.eliminate_zeros()
            return result.asformat(x.format)
        if not holds_array(x):
            return instance(x.original, vars(x))
        result = with_data(x, read(vars(x)["data"]).copy())
        if vars(x).get("_loose") and x.format in ("csr", "csc", "coo"):
            result.eliminate_zeros()
        return result

    return map_nested(convert_one, x)


def rehearsed(function: Function, *args: object, **kwargs: object) -> Any:
    """Return what SciPy gives for a call, for its class, shape and dtype alone; or raise what SciPy raises."""
    try:
        with numpy.errstate(all="ignore"):
            return function(*plain(args, host), **{name: plain(x, host) for name, x in kwargs.items()})
    except Exception:
        current().saw_exception()
        raise


def ours(result: object) -> Any:
    """Return a new result of SciPy's with minipy's matrices, arrays and scalars in it."""

    def convert_one(x: object) -> object:
        if type(x) in CONSTANT:
            return instance(CONSTANT[type(x)], vars(x))
        if type(x) is numpy.ndarray:
            return fresh(x if x.base is None else x.copy(order="K"))
        return scalar(x)

    if isinstance(result, numpy.generic):
        return scalar(result)
    return map_nested(convert_one, result)


def is_shared(m: Sparse) -> bool:
    """Tell whether anything but the matrix may see a write to its data."""
    if type(vars(m)["data"]) is Array:
        return True
    # Each count is of one owner, and of the call that asks.
    if sys.getrefcount(vars(m)["data"]) > 2:
        return True
    if vars(m)["data"].base is None:
        return False
    owns = type(vars(m)["data"].base) is numpy.ndarray and vars(m)["data"].base.flags.owndata
    return not owns or sys.getrefcount(vars(m)["data"].base) > 2


def make_writable(m: Sparse) -> None:
    """Make the data of a matrix one of minipy's arrays, to which tracked values can be written, if nobody can tell."""
    if m.format not in LISTED and not is_shared(m):
        vars(m)["data"] = fresh(vars(m)["data"].copy())
