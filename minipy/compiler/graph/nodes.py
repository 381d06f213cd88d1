"""The graph of a traced call. A node is an immutable block of memory; a write makes a new version of one."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.lib.stride_tricks import as_strided

from minipy.array.types import ArrayLike
from minipy.basics import layout
from minipy.basics.layout import Geometry, Shape
from minipy.basics.sites import Site

BOOL, BYTE = numpy.dtype(bool), numpy.dtype("u1")
NATIVE = frozenset(map(numpy.dtype, "?bBhHiIlLqQfd"))
"""The dtypes that kernels compute in. NumPy handles the rest, between kernels."""

_FORWARDING_DEPTH = 16


class Kind(enum.IntEnum):
    """What a node does. Those up to `SCATTER` can share a kernel."""

    MAP = 0  # `op` of each element of `args`, which are broadcast to the node's shape
    REDUCE = 1  # `op` over the axes of `args[0]` along which `where` has stride 0
    GATHER = 2  # `args[0]` at the positions `args[1:]`; `info` has the (length, stride) of each indexed axis
    CHECK = 3  # a guard: fails if `args[0]` is true anywhere
    WRITE = 4  # `previous`, with `args[0]` stored at `where`; until `sums.py` has run, `op` may be "add"
    SCATTER = 5  # the same at the positions `args[1:]`, one after the other; `op` is "assign" or "add"
    MATMUL = 6  # the product of `args`, added to `previous` if there is one
    CALL = 7  # Python: `info` is a `HostStep`
    RESULT = 8  # an array that the call or the sweep before it fills
    INPUT = 9  # `info` is its position among the call's arrays
    FLOAT = 10  # `info` is its position among the call's Python floats
    CONSTANT = 11  # `info` is its data
    UNSET = 12  # memory that is yet to be written
    NATIVE = 13  # a primitive's own C++: `info` is a `NativeStep`, and `args` are in C order, or None
    SWEEP = 14  # products and kernels, a tile at a time: `info` is a `Tiling`


class GraphNode:
    """One step and the memory it defines. `where` is the part of that memory which the step writes."""

    __slots__ = (
        "args",
        "group",
        "info",
        "kind",
        "memory",
        "nbytes",
        "op",
        "previous",
        "reader",
        "site",
        "stored",
        "where",
    )

    def __init__(
        self,
        kind: Kind,
        op: str,
        args: Sequence[Any],
        where: Geometry,
        nbytes: int,
        info: Any,
        previous: "GraphNode | None",
    ) -> None:
        self.kind, self.op, self.args, self.where, self.nbytes, self.info = kind, op, args, where, nbytes, info
        self.previous: GraphNode | None = previous
        self.memory = self  # the first version of this block, once writes are in place
        self.group: Any = None  # the kernel that computes it
        self.reader: Any = None  # the last kernel that reads it
        self.site: Site | None = None  # the user's call that it came from
        self.stored = False  # whether anything outside its kernel reads it

    def __repr__(self) -> str:
        return f"<{self.kind.name} {self.op} {self.where.dtype}{list(self.where.shape)}>"

    @property
    def view(self) -> "View":
        return View(self, self.where)


class View(NamedTuple):
    """Part of a node's memory."""

    node: GraphNode
    where: Geometry

    @property
    def dtype(self) -> numpy.dtype:
        return self.where.dtype


class Const(NamedTuple):
    """One value everywhere. It is kept as bits, so that 0.0 and -0.0 differ and NaN equals itself."""

    bits: bytes
    dtype: numpy.dtype

    @classmethod
    def of(cls, value: ArrayLike, dtype: numpy.dtype) -> "Const":
        with numpy.errstate(all="ignore"):
            return cls(numpy.asarray(value).astype(dtype).tobytes(), dtype)

    @property
    def value(self) -> Any:
        return numpy.frombuffer(self.bits, self.dtype)[0]


Operand = View | Const
Users = dict[GraphNode, list[GraphNode | None]]
"""The nodes that need each node, in order. None is the caller."""


def dense(shape: Shape, dtype: numpy.dtype, order: Sequence[int] | None = None) -> Geometry:
    """Return the geometry of a new array."""
    return Geometry(0, shape, layout.dense_strides(shape, dtype.itemsize, order), dtype)


def size_of(where: Geometry) -> int:
    """Return the bytes that the elements of a view would fill."""
    return math.prod(where.shape) * where.dtype.itemsize


@functools.lru_cache(maxsize=8192)
def broadcast(where: Geometry, shape: Shape) -> Geometry:
    """Return a view stretched to `shape`. Leading axes of length one may be dropped."""
    pairs = [*[(1, 0)] * len(shape), *zip(where.shape, where.strides, strict=True)][len(where.shape) :]
    return Geometry(where.offset, shape, tuple(stride if n > 1 else 0 for n, stride in pairs), where.dtype)


def stretched(x: Operand, shape: Shape) -> Operand:
    """Return an operand broadcast to `shape`."""
    return View(x.node, broadcast(x.where, shape)) if type(x) is View and x.where.shape != shape else x


def covers(where: Geometry, nbytes: int) -> bool:
    """Tell whether a view is all of a block, each byte once."""
    return (
        size_of(where) == nbytes
        and not where.offset
        and layout.is_dense(where.shape, where.strides, where.dtype.itemsize)
    )


def is_aligned(where: Geometry) -> bool:
    """Tell whether kernels, which count in elements, can walk a view. A field of packed records is one they cannot."""
    return not math.gcd(where.offset, *where.strides) % where.dtype.itemsize


def same_places(a: Geometry, b: Geometry) -> bool:
    """Tell whether two views of one shape put each element at the same offset."""
    return a == b or (
        (a.offset, a.shape, a.dtype) == (b.offset, b.shape, b.dtype)
        and all(n == 1 or p == q for n, p, q in zip(a.shape, a.strides, b.strides, strict=True))
    )


@functools.lru_cache(maxsize=8192)
def disjoint(a: Geometry, b: Geometry) -> bool:
    """Tell whether two views of one block surely share no byte."""
    (a_low, a_high), (b_low, b_high) = (layout.extent(*x[:3], x.dtype.itemsize) for x in (a, b))
    if a_high <= b_low or b_high <= a_low:
        return True
    # NumPy solves this exactly from addresses alone, so these views of nothing are never read.
    anchor = numpy.zeros(1, numpy.uint8)
    shadows = [
        as_strided(as_strided(anchor, (2,), (x.offset,))[1:], (*x.shape, x.dtype.itemsize), (*x.strides, 1))
        for x in (a, b)
    ]
    try:
        return not numpy.shares_memory(*shadows, max_work=2000)  # type: ignore[arg-type,call-overload,call-arg,misc]
    except numpy.exceptions.TooHardError:
        return False


class Graph:
    """Nodes in the order of the call. Repeated work is merged, and needless copies skipped, as they are added."""

    def __init__(self) -> None:
        self.nodes: list[GraphNode] = []
        self.site: Site | None = None  # of the nodes that are added next
        self._known: dict[Any, GraphNode] = {}

    def add(
        self,
        kind: Kind,
        op: str,
        args: Sequence[Any],
        where: Geometry,
        info: Any = None,
        previous: GraphNode | None = None,
    ) -> GraphNode:
        """Append a node."""
        if previous is not None:
            nbytes = previous.nbytes
        elif kind is Kind.MAP:
            nbytes = size_of(where)
        else:
            nbytes = layout.extent(*where[:3], where.dtype.itemsize)[1]
        node = GraphNode(kind, op, args, where, nbytes, info, previous)
        node.site = self.site
        self.nodes.append(node)
        return node

    def pure(self, kind: Kind, op: str, args: tuple[Any, ...], where: Geometry, info: Any = None) -> GraphNode:
        """Append a node, unless one with the same meaning exists."""
        key = (kind, op, args, where, info)
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = self.add(kind, op, args, where, info)
        return node

    def forget_repeats(self) -> None:
        """Merge no later node with those so far."""
        self._known.clear()

    def map(self, op: str, args: Sequence[Operand], where: Geometry, compute: numpy.dtype | None = None) -> GraphNode:
        """Return `op` of each element, with the operands cast to `compute` (by default the result's dtype)."""
        shape = where.shape
        if 0 in shape:
            return self.add(Kind.UNSET, "", (), where)
        return self.pure(Kind.MAP, op, tuple([stretched(x, shape) for x in args]), where, compute or where.dtype)

    def copy(self, x: Operand, where: Geometry) -> GraphNode:
        """Return `x` cast, broadcast and laid out as `where`. Values never change, so that may be `x` itself."""
        x = stretched(x, where.shape)
        if type(x) is View and x.node.nbytes == size_of(where) and same_places(x.where, where):
            return x.node
        if type(x) is Const:  # not merged: each is likely the start of a buffer of its own
            return self.add(Kind.MAP if size_of(where) else Kind.UNSET, "cast", (x,), where, where.dtype)
        return self.map("cast", (x,), where)

    def block(self, x: Operand, where: Geometry) -> GraphNode:
        """Like `copy`, for a constant of any dtype."""
        if where.dtype in NATIVE or type(x) is View:
            return self.copy(x, where)
        data = numpy.frombuffer(x.bits * math.prod(where.shape), numpy.uint8)  # type: ignore[union-attr]
        return self.add(Kind.CONSTANT, "", (), where, data)

    def materialized(self, x: Operand, shape: Shape, dtype: numpy.dtype) -> View:
        """Return an operand as a C-contiguous array."""
        where = dense(shape, dtype)
        return View(self.copy(x, where), where)

    def read(self, node: GraphNode, where: Geometry) -> Operand:
        """Return part of a node: a constant if it still holds what it was filled with."""
        if where.dtype in NATIVE and not is_aligned(where):
            return self._realigned(node, where)
        origin: Any = node
        for _ in range(_FORWARDING_DEPTH):
            if origin.kind is not Kind.WRITE:
                break
            if not disjoint(origin.where, where):
                return View(node, where)
            origin = origin.previous
        if origin.op == "cast" and type(origin.args[0]) is Const and origin.args[0].dtype == where.dtype:
            return origin.args[0]
        return View(node, where)

    def _realigned(self, node: GraphNode, where: Geometry) -> View:
        """Return a dense copy of a view, made byte by byte."""
        packed = dense(where.shape, where.dtype, layout.axis_order(where.strides))
        source, target = (
            Geometry(x.offset, (*x.shape, x.dtype.itemsize), (*x.strides, 1), BYTE) for x in (where, packed)
        )
        return View(self.map("cast", (View(node, source),), target), packed)

    def write(self, node: GraphNode, where: Geometry, value: Operand) -> GraphNode:
        """Return the version of `node` that has `value` at `where`."""
        if 0 in where.shape:
            return node
        if covers(where, node.nbytes):
            return self.copy(value, where)
        return self.add(Kind.WRITE, "assign", (stretched(value, where.shape),), where, previous=node)

    def plus(self, a: Operand, b: Operand, part: Geometry) -> View:
        """Return a sum, with its axes nested as those of the part that it is for."""
        total = dense(part.shape, part.dtype, layout.axis_order(part.strides))
        return View(self.map("logical_or" if part.dtype == BOOL else "add", (a, b), total), total)

    def accumulate(self, node: GraphNode, where: Geometry, value: Operand) -> GraphNode:
        """Return the version of `node` that has `value` added at `where`. Only a derivative's may be reordered."""
        if 0 in where.shape or covers(where, node.nbytes) or not (self.site and self.site.order):
            return self.write(node, where, self.plus(self.read(node, where), value, where))
        return self.add(Kind.WRITE, "add", (stretched(value, where.shape),), where, previous=node)
