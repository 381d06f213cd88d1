"""Grouping nodes into kernels.

A kernel visits `size` points once, in order. Each array that it touches is an *access*: the runs of
(length, stride) that walk it in that order. Shapes do not matter beyond that, so fusion sees through
reshapes. A node joins a kernel if it reads each of the kernel's values at the point that made it.
"""

import functools
import math
from collections.abc import Container
from typing import Any, NamedTuple

from minipy.basics import layout
from minipy.basics.layout import Shape
from minipy.compiler.graph.nodes import GraphNode, Kind, View, disjoint
from minipy.compiler.graph.passes import sources

Access = tuple[tuple[int, int], ...]

LONGEST_ROW = 4096
"""A kernel can use the results of its own reductions if they are over rows up to this long."""
_OPEN_KERNELS = 8
_SMALL = 1024  # points
# Nodes in a kernel. Past the lower bound a kernel ends where it began, if that comes round again, so
# that an unrolled loop is cut into identical kernels, which compile once.
_SMALL_KERNEL, _LARGE_KERNEL, _LARGEST_KERNEL = 24, 96, 160


def _merged(runs: Any) -> Access:
    result: list[tuple[int, int]] = []
    for n, stride in runs:
        if n > 1:
            if result and result[-1][1] == n * stride:
                result[-1] = (result[-1][0] * n, stride)
            else:
                result.append((n, stride))
    return tuple(result)


@functools.lru_cache(maxsize=8192)
def access_of(shape: Shape, strides: Shape, order: Shape, row: int = 1) -> Access:
    """Return how a view is walked with its axes nested in `order`, each element standing for `row` points."""
    return _merged([*((shape[axis], strides[axis]) for axis in order), (row, 0)])


@functools.lru_cache(maxsize=8192)
def _with_cuts(cuts: frozenset[int], accesses: tuple[Access, ...]) -> frozenset[int] | None:
    """Return the points per step of each loop that walks all these accesses too, or None if no nest does."""
    more = set(cuts)
    for access in accesses:
        step = 1
        for n, _ in reversed(access):
            step *= n
            more.add(step)
    ordered = sorted(more)
    return None if any(b % a for a, b in zip(ordered, ordered[1:], strict=False)) else frozenset(more)


class Member(NamedTuple):
    """A node in a kernel, with the access of its result and of each operand (None for a constant)."""

    node: GraphNode
    out: Access
    reads: tuple[Access | None, ...]
    per_row: bool = False
    stage: int = 0


@functools.lru_cache(maxsize=4096)
def _reduction_order(operand: Shape) -> Shape:
    # Along a broadcast axis the operand has no say, so it keeps its place.
    moving = [axis for axis in layout.axis_order(operand) if operand[axis]]
    supply = iter(moving)
    return tuple(next(supply) if stride else axis for axis, stride in enumerate(operand))


def _member(node: GraphNode, row: int = 1) -> Member:
    _, shape, strides, _ = node.where
    if node.kind is Kind.SCATTER:
        order = tuple(range(len(shape)))  # the last write wins
    elif node.kind is Kind.REDUCE and type(node.args[0]) is View:
        order = _reduction_order(node.args[0].where.strides)
    else:
        order = layout.axis_order(strides)
    reads = tuple([access_of(shape, x.where.strides, order, row) if type(x) is View else None for x in node.args])
    return Member(node, access_of(shape, strides, order, row), reads, row > 1)


def _pattern(out: Access) -> Access:
    """Return the runs of a reduction's result as (length, 1 if it is reduced)."""
    runs: list[tuple[int, int]] = []
    for n, stride in out:
        if runs and runs[-1][1] == (not stride):
            runs[-1] = (runs[-1][0] * n, runs[-1][1])
        else:
            runs.append((n, int(not stride)))
    return tuple(runs)


class Group:
    """The nodes of one kernel."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.cuts = frozenset({1, size})
        self.members: list[Member] = []
        self.by_node: dict[GraphNode, Member] = {}
        self.pattern: Access = ()  # which points its reductions join; all of them share this
        self.row = 0  # the length of its rows, if later nodes may use the results
        self.stage = 0  # how many passes over a row came before the present one
        self.touched: dict[GraphNode, list[tuple[Any, bool]]] = {}  # of memory that is written in place
        self.checks = self.scatters = self.full = False
        self.position = 0
        self.first: Any = None

    @classmethod
    def of(cls, node: GraphNode, mutable: Container[GraphNode] = frozenset()) -> "Group":
        """Return a new kernel that does one node."""
        group = cls(math.prod(node.where.shape))
        admitted = group.admit(_member(node), mutable)
        assert admitted, "every node must fit a kernel of its own"
        return group

    def _uses(self, member: Member, mutable: Container[GraphNode]) -> list[tuple[GraphNode, Any, bool]]:
        """Return (memory, place, whether written) for each use of memory that is written in place."""
        node, uses = member.node, []
        for position, (x, access) in enumerate(zip(node.args, member.reads, strict=True)):
            if access is not None and x.node.memory in mutable:
                anywhere = node.kind is Kind.GATHER and not position
                uses.append((x.node.memory, None if anywhere else (x.where, access), False))
        if node.previous is not None:
            uses.append((node.memory, (node.where, member.out) if node.kind is Kind.WRITE else None, True))
        return uses

    def admit(self, member: Member, mutable: Container[GraphNode]) -> bool:
        """Add a node if that is safe and within bounds, and tell whether it was."""
        node, count = member.node, len(self.members)
        signature = (node.op, member.reads)
        if count >= (_SMALL_KERNEL if self.size <= _SMALL else _LARGE_KERNEL) and (
            signature == self.first or count >= _LARGEST_KERNEL
        ):
            self.full = True
        if self.full:
            return False
        if count and (self.scatters or (node.kind is Kind.SCATTER and self.pattern)):
            return False
        if node.kind is Kind.SCATTER and count and self.size > _SMALL:
            return False  # it would cost the others their threads
        cuts = _with_cuts(self.cuts, (member.out, *filter(None, member.reads)))
        pattern = _pattern(member.out) if node.kind is Kind.REDUCE else self.pattern
        if cuts is None or (self.pattern and pattern != self.pattern):
            return False
        stage = self.stage
        for position, (x, access) in enumerate(zip(node.args, member.reads, strict=True)):
            if access is None or x.node.group is not self or x.node.previous is not None:
                continue
            producer = self.by_node[x.node]
            if access != producer.out or x.where.offset or x.where.dtype != x.node.where.dtype:
                return False
            if node.kind is Kind.GATHER and not position:
                return False
            if x.node.kind is Kind.REDUCE:
                if not self.row:
                    return False
                stage = max(stage, producer.stage + 1)
        if node.previous is not None and node.previous.group is self and node.previous.previous is None:
            return False
        uses = self._uses(member, mutable) if mutable and self.size > 1 else ()
        for memory, place, writes in uses:
            for other, other_writes in self.touched.get(memory, ()):
                if (writes or other_writes) and not _independent(place, other):
                    return False
        for memory, place, writes in uses:
            self.touched.setdefault(memory, []).append((place, writes))
        if pattern and not self.pattern:
            self.pattern = pattern
            if pattern[-1][1] and len(pattern) <= 2 and pattern[-1][0] <= LONGEST_ROW:
                self.row = pattern[-1][0]
        self.cuts, self.stage = cuts, stage
        self.first = self.first or signature
        self.checks |= node.kind in (Kind.CHECK, Kind.GATHER, Kind.SCATTER)
        self.scatters |= node.kind is Kind.SCATTER
        self.by_node[node] = member = member._replace(stage=stage) if stage else member
        self.members.append(member)
        node.group = self
        return True


def _independent(a: Any, b: Any) -> bool:
    """Tell whether two places never meet, or meet only at the same point of the kernel."""
    if a is None or b is None:
        return False
    (first, first_access), (second, second_access) = a, b
    same = first_access == second_access and first.offset == second.offset and first.dtype == second.dtype
    return same or disjoint(first, second)


class _Schedule:
    """Kernels and other steps, in order. The last few kernels are open: nodes may still join them."""

    def __init__(self, mutable: set[GraphNode]) -> None:
        self.steps: list[Group | GraphNode] = []
        self.open: list[Group] = []
        self.mutable = mutable

    def close(self, keep: int = 0) -> None:
        while len(self.open) > keep:
            self.steps.append(self.open.pop(0))
            self.steps[-1].position = -1  # type: ignore[union-attr]
        for position, group in enumerate(self.open):
            group.position = position

    def place(self, node: GraphNode) -> None:
        before = [x.node.group for x in node.args if type(x) is View]
        if node.previous is not None:
            self._fill_first(node.previous, before)
            before += (node.previous.group, node.previous.reader)
        latest = max([group.position for group in before if group is not None], default=-1)
        first = max(latest, 0)
        if node.op == "commit":  # only once every guard has held
            first = max([first, *(group.position + 1 for group in self.open if group.checks)])
        size, member = math.prod(node.where.shape), _member(node)
        if not self._join(member, size, latest, first):
            # A small node goes early, where it does not come between two parts of a large kernel.
            position = max(latest + 1, first)
            if all(group.size <= size for group in self.open[position:]):
                position = len(self.open)
            self.open.insert(position, Group.of(node, self.mutable))
            self.close(keep=_OPEN_KERNELS)
        for x in node.args:
            if type(x) is View:
                source = x.node
                source.stored |= source.group is not node.group
                if source.reader is None or source.reader.position < node.group.position:
                    source.reader = node.group
        if node.previous is not None:
            node.previous.stored = True

    def _fill_first(self, buffer: GraphNode, makers: list[Group | None]) -> None:
        """Fill a new buffer ahead of the kernels that make what is written to it, so that the last can write."""
        fill = buffer.group
        if fill is None or len(fill.members) > 1 or any(sources(buffer)):
            return
        position = max([group.position for group in makers if group is not None], default=-1)
        if 0 <= position < fill.position:
            self.open.insert(position, self.open.pop(fill.position))
            self.close(keep=_OPEN_KERNELS)

    def _join(self, member: Member, size: int, latest: int, first: int) -> bool:
        candidates = self.open[first:][::-1]
        if latest == first and candidates:  # beside its operands, it need not read them from memory
            home = candidates.pop()
            candidates.insert(0, home)
            per_row = home.row * size == home.size and member.node.kind in (Kind.MAP, Kind.CHECK)
            if per_row and home.admit(_member(member.node, home.row), self.mutable):
                return True
        return any(group.size == size and group.admit(member, self.mutable) for group in candidates)


def fuse(nodes: list[GraphNode]) -> list[Group | GraphNode]:
    """Return the kernels, products and Python calls that do the work of `nodes`, in order."""
    schedule = _Schedule({node.memory for node in nodes if node.previous is not None})
    for node in nodes:
        if node.kind <= Kind.SCATTER:
            schedule.place(node)
        elif node.kind in (Kind.MATMUL, Kind.CALL, Kind.NATIVE, Kind.SWEEP):
            schedule.close()
            schedule.steps.append(node)
            for source in sources(node):
                source.stored = True
    schedule.close()
    return schedule.steps
