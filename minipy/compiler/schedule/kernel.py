"""One description of a kernel for every target, with its sizes, strides and constants set apart.

Launches that differ only in those numbers and in their addresses share a `FusedKernel`, which compiles once.
"""

import functools
import itertools
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.basics.layout import Shape
from minipy.compiler.graph.formulas import FORMULAS
from minipy.compiler.graph.nodes import BOOL, Const, GraphNode, Kind, Operand, View, dense
from minipy.compiler.schedule.fuse import Access, Group, Member

FAILED = 0
"""The position, in a call's table of addresses, of the flag that a failed guard sets."""


ZERO, ONE = -1, -2
"""Strides that are part of the kernel. Any other is a position in the launch's numbers."""

_INDEX = numpy.dtype("int64")
_WORTH_OVERWRITING = 1 << 15  # bytes


class Pointer(NamedTuple):
    """An array that a kernel reads or writes. Strides count elements."""

    dtype: numpy.dtype
    strides: Shape
    chunk_stride: int = ZERO


class Statement(NamedTuple):
    """One step at one point; its value is known by its position.

    `op` is "number" (a constant, at position `number`), "load", "store", "check", "reduce", "position",
    "gather", "scatter", or the name of a formula, computed in `compute`. For "reduce" and "scatter", `how`
    names the way that values combine. A "position" checks an index against the length at `number` and
    scales it by the stride after that; "gather" and "scatter" add their last `indices` operands to the address.
    """

    op: str
    dtype: numpy.dtype
    operands: Shape = ()
    stage: int = 0
    per_row: bool = False
    pointer: int | None = None
    compute: Any = None
    number: int = 0
    how: str = ""
    indices: int = 0


class FusedKernel(NamedTuple):
    """A loop nest. The launch's numbers start with the length of each loop, then the count of chunks.

    `reduced` marks the loops that reductions run over. With `rows`, those come last and are passed over
    once for each stage, so later stages can use the results. `tuning` is the target's own.
    """

    reduced: tuple[bool, ...]
    rows: bool
    pointers: tuple[Pointer, ...]
    statements: tuple[Statement, ...]
    ordered: bool  # whether points may depend on the ones before them
    commits: bool  # whether it writes to the caller's arrays, and so must not run after a failed guard
    tuning: Any


class Launch(NamedTuple):
    """One run of a kernel."""

    kernel: FusedKernel
    numbers: list[int]
    places: list[tuple[GraphNode, int]]  # the memory and byte offset of each pointer
    chunks: int
    checks: bool
    changing: tuple[int, ...] = ()  # the numbers that are set as it runs


class Work(NamedTuple):
    """What a target needs to know to divide a kernel up."""

    lengths: Shape
    reduced: tuple[bool, ...]
    rows: bool
    cost: int  # per point, in additions
    ordered: bool


class Division(NamedTuple):
    """A target's answer. With `partial`, each chunk reduces on its own, and a second launch joins the results."""

    chunks: int
    partial: bool
    tuning: Any = None


@functools.lru_cache(maxsize=8192)
def _spread(access: Access, lengths: Shape, itemsize: int) -> Shape:
    """Return the stride, in elements, of an access along each loop."""
    strides, runs, left, stride = [], list(access), 1, 0
    for n in reversed(lengths):
        if left == 1:
            left, stride = runs.pop() if runs else (n, 0)
        strides.append(stride // itemsize)
        left, stride = left // n, stride * n
    return tuple(reversed(strides))


@functools.lru_cache(maxsize=4096)
def _bits(x: Const) -> int:
    """Return a constant as a number of the launch: floats by the bits of their float64."""
    if x.dtype.kind == "f":
        return struct.unpack("q", struct.pack("d", x.value))[0]
    return (int(x.value) + 2**63) % 2**64 - 2**63


class _Writer:
    """Collects the statements, pointers and numbers of one launch."""

    def __init__(self, lengths: Shape, chunks: int) -> None:
        self.lengths = lengths
        self.numbers = [*lengths, chunks]
        self.statements: list[Statement] = []
        self.pointers: list[Pointer] = []
        self.places: list[tuple[GraphNode, int]] = []
        self.values: dict[GraphNode, int] = {}
        self._pointers: dict[Any, int] = {}
        self._loaded: dict[Any, int] = {}

    def number(self, value: int) -> int:
        self.numbers.append(value)
        return len(self.numbers) - 1

    def stride(self, value: int) -> int:
        return ZERO if value == 0 else ONE if value == 1 else self.number(value)

    def pointer(self, memory: GraphNode, offset: int, access: Access, dtype: numpy.dtype, chunk_stride: int = 0) -> int:
        key = (memory, offset, access, dtype)
        if key not in self._pointers:
            self._pointers[key] = len(self.pointers)
            strides = tuple(map(self.stride, _spread(access, self.lengths, dtype.itemsize)))
            self.pointers.append(Pointer(dtype, strides, self.stride(chunk_stride)))
            self.places.append((memory, offset))
        return self._pointers[key]

    def emit(self, statement: Statement) -> int:
        self.statements.append(statement)
        return len(self.statements) - 1

    def operand(self, x: Operand, access: Any, stage: int, per_row: bool) -> int:
        if isinstance(x, Const):
            return self.emit(Statement("number", x.dtype, number=self.number(_bits(x))))
        if x.node in self.values:
            return self.values[x.node]
        pointer = self.pointer(x.node.memory, x.where.offset, access, x.where.dtype)
        key = (pointer, stage, per_row, x.node)
        if key not in self._loaded:
            self._loaded[key] = self.emit(Statement("load", x.where.dtype, (), stage, per_row, pointer))
        return self._loaded[key]

    def add(self, member: Member, scratch: GraphNode | None) -> None:
        node, out, reads, per_row, stage = member
        kind, dtype = node.kind, node.where.dtype
        skip = kind is Kind.GATHER
        operands = tuple(
            [self.operand(x, a, stage, per_row) for x, a in zip(node.args[skip:], reads[skip:], strict=True)]
        )
        if kind is Kind.CHECK:
            self.emit(Statement("check", BOOL, operands, stage, per_row))
            return
        if kind in (Kind.GATHER, Kind.SCATTER):
            first = len(operands) - len(node.info)
            pairs = zip(operands[first:], node.info, strict=True)
            operands = operands[:first] + tuple(self._position(i, n, s // dtype.itemsize, stage) for i, (n, s) in pairs)
        target = None
        if scratch is not None:
            target = self.pointer(scratch, 0, out, dtype, node.nbytes // dtype.itemsize)
        elif node.stored or node.previous is not None or kind is Kind.REDUCE and not node.group.row:
            target = self.pointer(node.memory, node.where.offset, out, dtype)
        if kind is Kind.WRITE:
            self.emit(Statement("store", dtype, operands, stage, per_row, target))
        elif kind is Kind.SCATTER:
            self.emit(Statement("scatter", dtype, operands, stage, False, target, how=node.op, indices=len(node.info)))
        elif kind is Kind.REDUCE:
            self.values[node] = self.emit(Statement("reduce", dtype, operands, stage, False, target, how=node.op))
        else:
            if kind is Kind.GATHER:
                source = self.pointer(node.args[0].node.memory, node.args[0].where.offset, reads[0], dtype)  # type: ignore[arg-type]
                value = self.emit(Statement("gather", dtype, operands, stage, False, source, indices=len(node.info)))
            else:
                value = self.emit(Statement(node.op, dtype, operands, stage, per_row, None, node.info))
            self.values[node] = value
            if target is not None:
                self.emit(Statement("store", dtype, (value,), stage, per_row, target))

    def _position(self, index: int, length: int, stride: int, stage: int) -> int:
        self.numbers += (length, stride)
        return self.emit(Statement("position", _INDEX, (index,), stage, number=len(self.numbers) - 2))


def _cost(node: GraphNode) -> int:
    if node.kind is Kind.MAP:
        return FORMULAS[node.op].cost + 1 + 2 * node.stored
    return 8 if node.kind in (Kind.GATHER, Kind.SCATTER) else 3


def launches(group: Group, divide: Callable[[Work], Division], whole: bool = False) -> list[Launch]:
    """Return the launches that do the work of a group. `whole` forbids partial reductions."""
    cuts = sorted(group.cuts, reverse=True)
    lengths = tuple(a // b for a, b in zip(cuts, cuts[1:], strict=False))
    reductions = [member for member in group.members if member.node.kind is Kind.REDUCE]
    reduced = (False,) * len(lengths)
    if reductions:
        reduced = tuple(not stride for stride in _spread(reductions[0].out, lengths, 1))
    work = Work(lengths, reduced, bool(group.row), sum(_cost(m.node) for m in group.members), group.scatters)
    division = divide(work)
    if whole and division.partial:
        division = division._replace(chunks=1, partial=False)
    writer, joins = _Writer(lengths, division.chunks), []
    for member in group.members:
        scratch = None
        if division.partial and member.node.kind is Kind.REDUCE:
            scratch, join = _partial_results(member.node, division.chunks)
            joins += launches(join, divide, whole=True)
        writer.add(member, scratch)
    commits = any(member.node.op == "commit" for member in group.members)
    kernel = FusedKernel(
        reduced, work.rows, tuple(writer.pointers), tuple(writer.statements), work.ordered, commits, division.tuning
    )
    return [Launch(kernel, writer.numbers, writer.places, division.chunks, group.checks), *joins]


def _partial_results(node: GraphNode, chunks: int) -> tuple[GraphNode, Group]:
    """Return memory for each chunk's results of a reduction, and the group that joins them."""
    dtype = node.where.dtype
    where = dense((chunks, node.nbytes // dtype.itemsize), dtype)
    scratch = GraphNode(Kind.UNSET, "", (), where, chunks * node.nbytes, None, None)
    join = GraphNode(
        Kind.REDUCE,
        node.op,
        (View(scratch, where),),
        where._replace(strides=(0, dtype.itemsize)),
        node.nbytes,
        None,
        None,
    )
    join.memory, join.stored = node.memory, True
    return scratch, Group.of(join)


def overwrites(launch: Launch) -> list[tuple[GraphNode, GraphNode]]:
    """Return pairs of large blocks of which each point reads the first, and then writes its place in the second."""
    if not any(block.nbytes >= _WORTH_OVERWRITING for block, _ in launch.places):
        return []
    uses: dict[GraphNode, list[tuple[int, int, Statement]]] = defaultdict(list)
    for position, s in enumerate(launch.kernel.statements):
        if s.pointer is not None:
            uses[launch.places[s.pointer][0]].append((s.stage, position, s))
    walks: dict[str, list[tuple[GraphNode, object]]] = {"load": [], "store": []}
    for block, used in uses.items():
        s = used[0][2]
        assert s.pointer is not None
        pointer = launch.kernel.pointers[s.pointer]
        alike = all((other.op, other.pointer, other.per_row) == (s.op, s.pointer, False) for *_, other in used)
        if alike and s.op in walks and ZERO not in pointer.strides and block.nbytes >= _WORTH_OVERWRITING:
            strides = [1 if stride == ONE else launch.numbers[stride] for stride in pointer.strides]
            walks[s.op].append((block, (block.nbytes, launch.places[s.pointer][1], pointer.dtype.itemsize, strides)))
    return [
        (old, new)
        for (old, read), (new, written) in itertools.product(walks["load"], walks["store"])
        if read == written and max(uses[old])[:2] < min(uses[new])[:2]
    ]


class Specialized:
    """A kernel with all its launches. Numbers on which they agree become literals; the rest are arguments."""

    def __init__(self, kernel: FusedKernel, launches: Sequence[Launch]) -> None:
        self.kernel, self.count = kernel, len(launches)
        self.numbers = launches[0].numbers
        columns = zip(*{tuple(launch.numbers) for launch in launches}, strict=True)
        changing = {position for launch in launches for position in launch.changing}
        self.varying = [k for k, column in enumerate(columns) if len(set(column)) > 1 or k in changing]
        self.largest = [max(launch.numbers[axis] for launch in launches) for axis in range(len(kernel.reduced))]

    def arguments(self, launch: Launch, locate: Callable[[GraphNode], tuple[int, int]]) -> list[int]:
        """Return the words that a launch reads: a slot and an offset for each pointer, then varying numbers."""
        words: list[int] = []
        for memory, offset in launch.places:
            slot, start = locate(memory)
            words += (slot, start + offset)
        return words + [launch.numbers[position] for position in self.varying]
