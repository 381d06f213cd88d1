"""What a trace knows about each storage: its node if it varies between calls, else its values."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from minipy.array import types
from minipy.array.access import is_foreign, layout_of, storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Stored, geometry_of
from minipy.basics import layout
from minipy.basics.layout import Geometry
from minipy.compiler.graph.nodes import BYTE, Const, Graph, GraphNode, Kind, Operand, View, dense


class Unset:
    """The contents of memory that is yet to be written."""


UNSET = Unset()


class Untraceable(Exception):
    """The call cannot be compiled. The text says why."""


class Span(NamedTuple):
    """Bytes of one storage that some of a call's arrays lie in. Each span is one input of the program."""

    low: int
    high: int
    members: tuple[int, ...]


def spans(arrays: Sequence[Stored]) -> list[Span]:
    """Group arrays whose memory overlaps. Others are independent inputs, even if they share a storage."""
    by_storage: dict[int, list[Span]] = {}
    for position, x in enumerate(arrays):
        low, high = layout.extent(*geometry_of(x)[:3], x.itemsize)
        by_storage.setdefault(id(storage_behind(x)), []).append(Span(low, high, (position,)))
    result: list[Span] = []
    for group in by_storage.values():
        merged: list[Span] = []
        for span in sorted(group):
            if merged and span.low < merged[-1].high:
                last = merged.pop()
                span = Span(last.low, max(last.high, span.high), last.members + span.members)
            merged.append(span)
        result += merged
    return sorted(result, key=lambda span: min(span.members))


def bytes_of(x: Stored, span: Span) -> numpy.ndarray:
    """Return the present bytes of a span of the storage of `x`, on the host."""
    storage_behind(x).fetch()
    return layout.window(storage_behind(x).root, Geometry(span.low, (span.high - span.low,), (1,), BYTE))


class Part:
    """A range of a storage, and the node of its present contents."""

    __slots__ = ("high", "input", "low", "node")

    def __init__(self, node: GraphNode, low: int = 0, position: int | None = None) -> None:
        self.node, self.low, self.high, self.input = node, low, low + node.nbytes, position


class Buffer:
    """One storage. Without `parts` it is a constant; `uniform` is then its one value, if that is known."""

    __slots__ = ("exposed", "parts", "reference", "snapshots", "uniform")

    def __init__(self, storage: Storage, parts: list[Part] | None = None, uniform: Const | Unset | None = None) -> None:
        self.reference = weakref.ref(storage)
        self.parts, self.uniform = parts, uniform
        self.snapshots: dict[Geometry, tuple[Operand, bytes]] = {}
        self.exposed = False  # whether Python code may hold a NumPy view of it


class Buffers:
    """The buffers of one trace. They keep no array alive, so tracing takes no more memory than the call."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._by_id: dict[int, Buffer] = {}

    def find(self, x: Stored) -> Buffer | None:
        """Return the buffer of a storage that the trace has met."""
        buffer = self._by_id.get(id(storage_behind(x)))
        return buffer if buffer is not None and buffer.reference() is storage_behind(x) else None

    def of(self, x: Stored) -> Buffer:
        """Return the buffer of `x`. A plain NumPy array is a constant: reachable ones are guarded by content."""
        buffer = self.find(x)
        if buffer is None:
            if not is_foreign(x):
                raise Untraceable("it uses an array that is neither an argument nor state that minipy can reach")
            buffer = self.define(x)
        return buffer

    def define(self, x: Stored, node: GraphNode | None = None, uniform: Const | Unset | None = None) -> Buffer:
        """Note a new storage."""
        buffer = self._by_id[id(storage_behind(x))] = Buffer(
            storage_behind(x), None if node is None else [Part(node)], uniform
        )
        return buffer

    def define_input(self, x: Stored, span: Span, position: int) -> Part:
        """Note one input of the program, which `x` lies in."""
        dtype, size = x.dtype, span.high - span.low
        dtype = dtype if dtype.itemsize and not size % dtype.itemsize else numpy.dtype("u1")
        part = Part(
            self.graph.add(Kind.INPUT, "", (), dense((size // dtype.itemsize,), dtype), position), span.low, position
        )
        buffer = self.find(x) or self.define(x)
        buffer.parts = [*(buffer.parts or ()), part]
        return part

    def varies(self, x: types.Operand | None) -> bool:
        """Tell whether a value may differ in another call."""
        return isinstance(x, Stored) and self.of(x).parts is not None

    def holds_varying(self, x: Stored) -> bool:
        """Like `varies`, and false for an array that the trace has not met."""
        buffer = self.find(x)
        return buffer is not None and buffer.parts is not None

    def locate(self, x: Stored) -> tuple[Part, Geometry]:
        """Return the part that a varying `x` lies in, and where."""
        parts, where = self.of(x).parts or [], geometry_of(x)
        if parts[0].input is None:
            return parts[0], where
        low, high = layout.extent(*where[:3], where.dtype.itemsize)
        for part in parts:
            if part.low <= low and high <= part.high or low == high:
                return part, where._replace(offset=where.offset - part.low if low < high else 0)
        raise Untraceable("it uses memory beside an argument, through that array's base")

    def operand(self, x: types.Operand) -> Operand:
        """Return the present value of an array or a number."""
        if not isinstance(x, Stored):
            return self.constant(numpy.asarray(x))
        buffer = self.of(x)
        if buffer.parts is not None:
            part, where = self.locate(x)
            return self.graph.read(part.node, where)
        if type(buffer.uniform) is Const and buffer.uniform.dtype == x.dtype:
            return buffer.uniform
        where = geometry_of(x)
        known = buffer.snapshots.get(where)
        bits = _compact(layout_of(x)).tobytes() if is_foreign(x) else b""
        if known is None or known[1] != bits:
            known = buffer.snapshots[where] = self.constant(numpy.asarray(x._host())), bits
        return known[0]

    def constant(self, data: numpy.ndarray) -> Operand:
        """Return a snapshot of host data."""
        if data.dtype.hasobject:
            raise Untraceable("it computes with Python objects in an array")
        if not data.ndim:
            return Const(data.tobytes(), data.dtype)
        kept = _compact(data).copy(order="K")
        flat = layout.in_memory_order(kept).reshape(-1).view(numpy.uint8)
        if kept.size and numpy.array_equal(flat[kept.itemsize :], flat[: -kept.itemsize]):
            return Const(flat[: kept.itemsize].tobytes(), data.dtype)
        node = self.graph.add(Kind.CONSTANT, "", (), layout.geometry(kept, kept), flat)
        strides = tuple(new if old else 0 for new, old in zip(kept.strides, data.strides, strict=True))
        return View(node, Geometry(0, data.shape, strides, data.dtype))

    def make_varying(self, x: Stored) -> None:
        """Give a constant storage a node, because something that varies is about to be written to it."""
        buffer, storage = self.of(x), storage_behind(x)
        whole = layout.geometry(storage.root, storage.root)
        if isinstance(buffer.uniform, Unset):
            node = self.graph.add(Kind.UNSET, "", (), whole)
        else:
            if buffer.uniform is None:
                storage.fetch()
            node = self.graph.block(buffer.uniform or self.constant(storage.root), whole)
        buffer.parts = [Part(node)]


def _compact(data: numpy.ndarray) -> numpy.ndarray:
    """Return an array without the repeats of its broadcast axes."""
    return data[(*(slice(None) if stride else slice(1) for stride in data.strides), ...)]
