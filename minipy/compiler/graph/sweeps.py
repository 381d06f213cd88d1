"""One pass through the tiles of a family: the graph of a single tile, and how it meets the arrays around it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy

from minipy.basics import layout
from minipy.basics.layout import Geometry, Shape
from minipy.compiler.graph.cuts import Grid, Space
from minipy.compiler.graph.families import Family
from minipy.compiler.graph.nodes import BOOL, GraphNode, Kind, Operand, View, broadcast, dense, size_of

_STRIP = 12  # rows. Heights are multiples of this, which suits the products
_USUAL_HEIGHT, _GREATEST_HEIGHT = 48, 192
_CACHED, _LARGEST = 1 << 16, 1 << 22  # bytes of one value in a tile: to aim for, and at most
# So many chunks to share out among threads, if each then has so many tiles: it packs its own copy of the operands that
# they have in common. Like all that bears on results, this does not depend on the count of threads.
_SHARES = ((12, 4), (64, 12))
_LINE = 64  # bytes


class Window(NamedTuple):
    """The part of an array that a tile sees. It moves by `strides` along the grid, and by `part` with the part."""

    node: GraphNode
    offset: int
    strides: Shape
    part: int = 0  # the bytes of a total, which each part of the rows starts from zero


class Tile(NamedTuple):
    """The nodes for one count of rows. Those that lie in a window are in `outside`; the rest are the tile's own."""

    nodes: list[GraphNode]
    outside: dict[GraphNode, Window]


class Tiling(NamedTuple):
    """The `info` of a `SWEEP`. The tiles of each batch are dealt out in turn to so many `parts`."""

    grid: Grid
    height: int
    parts: int
    full: Tile
    last: Tile | None  # if the height does not divide the rows
    results: list[GraphNode]


class Sweep:
    """Some ends of a family, with the nodes that they need."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.members: dict[GraphNode, None] = {}
        self.ends: list[GraphNode] = []

    def missing(self, end: GraphNode) -> list[GraphNode]:
        """Return the nodes that a further end would bring along."""
        found: dict[GraphNode, None] = {}
        waiting = [end]
        while waiting:
            node = waiting.pop()
            if node not in self.members and node not in found:
                found[node] = None
                waiting += self.family.passing_operands(node).values()
        return list(found)

    def inputs(self, members: Iterable[GraphNode]) -> Iterator[View]:
        """Yield what some members read from memory."""
        for node in members:
            own = self.family.passing_operands(node)
            yield from (x for k, x in enumerate(node.args) if type(x) is View and k not in own)

    def add(self, end: GraphNode) -> None:
        self.members.update(dict.fromkeys(self.missing(end)))
        self.ends.append(end)

    def described(self, position: Mapping[GraphNode, int]) -> "Described":
        """Return the sweep as nodes, leaving the graph as it is."""
        family, (*batch, rows) = self.family, self.family.grid
        members = self._in_order(sorted(self.members, key=position.__getitem__))
        widest = max(node.nbytes for node in members if node in family.passing) // math.prod(family.grid)
        height = min(max(_CACHED // widest, min(_USUAL_HEIGHT, _LARGEST // widest)), _GREATEST_HEIGHT)
        height = min(max(height // _STRIP, 1) * _STRIP, rows)
        summed = [end for end in self.ends if family.sums_rows(end)]
        shares = _SHARES[:1] if summed else _SHARES
        parts = max(1, *(min(-(-chunks // math.prod(batch)), rows // height // tiles) for chunks, tiles in shares))
        if summed:  # their copies are to stay well below one large value
            parts = max(min(parts, rows * widest // (4 * max(_Total.of(family, end, 1).part for end in summed))), 1)
        totals = {end: _Total.of(family, end, parts) for end in summed}
        full, last = (
            _Builder(family, n, self.ends, totals).tile(members) if n else None for n in (height, rows % height)
        )
        assert full is not None
        results = [totals[end].node if end in totals else end for end in self.ends if end.kind is not Kind.CHECK]
        tiling = Tiling(family.grid, height, parts, full, last, results)
        inputs = tuple(dict.fromkeys(self.inputs(members)))
        node = GraphNode(Kind.SWEEP, "sweep", inputs, dense((0,), BOOL), 0, tiling, None)
        node.site = self.ends[-1].site
        return Described(node, totals)

    def _in_order(self, members: list[GraphNode]) -> list[GraphNode]:
        """Put products together, so that as few kernels as can be come between them."""
        depth: dict[GraphNode, int] = {}
        for node in members:
            after = max((depth[x] for x in self.family.passing_operands(node).values()), default=0)
            depth[node] = after + (after % 2 == (node.kind is Kind.MATMUL))
        # A sum over the rows cannot share a kernel with the work along them, and is not to cut that in two.
        return sorted(members, key=lambda node: (depth[node], self.family.sums_rows(node)))


class Described(NamedTuple):
    """A sweep that is ready to take the place of its members."""

    node: GraphNode
    totals: "dict[GraphNode, _Total]"

    def installed(self) -> list[GraphNode]:
        """Turn the ends into the sweep's results, and return the nodes that give them."""
        for result in self.node.info.results:
            result.kind, result.op, result.args, result.info = Kind.RESULT, "", (), None
        joins = [node for end, total in self.totals.items() for node in total.joined_in(end)]
        return [self.node, *self.node.info.results, *joins]


class _Total(NamedTuple):
    """A sum over rows. Each part of each batch has its own, in `node`; the end joins them from `read` to `written`."""

    node: GraphNode
    strides: Shape  # in one of them, along the end's axes
    part: int
    read: Geometry
    written: Geometry

    @classmethod
    def of(cls, family: Family, end: GraphNode, parts: int) -> "_Total":
        space, cut, dtype = Space.of(end), family.cuts[end], end.where.dtype
        shape = tuple(n if stride else 1 for n, stride in zip(cut.rest, space.out, strict=True))
        large = space.reads[_large_operand(family, end)]
        order = sorted(range(len(shape)), key=lambda axis: -large[axis])
        strides = layout.dense_strides(shape, dtype.itemsize, order)
        strides = tuple(stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
        part, outer = math.prod(shape) * dtype.itemsize, (*family.grid[:-1], parts)
        read = Geometry(0, (*outer, *shape), (*layout.dense_strides(outer, part, None), *strides), dtype)
        written = read._replace(strides=(*cut.along_grid(space.out), *space.out))
        return cls(GraphNode(Kind.RESULT, "", (), read, size_of(read), None, None), strides, part, read, written)

    def joined_in(self, end: GraphNode) -> list[GraphNode]:
        """Make the end the sum of the totals, and return the nodes that give it."""
        read, written = self.read, self.written
        shape = tuple(n if stride else 1 for n, stride in zip(written.shape, written.strides, strict=True))
        end.kind, end.op, end.info = Kind.MAP, "cast", read.dtype
        end.args, end.where = (View(self.node, read),), written
        if shape == read.shape:
            return [end]
        # They are summed in their own order, since the end's may cut across it.
        own = dense(shape, read.dtype, layout.axis_order(read.strides))
        total = GraphNode(Kind.REDUCE, "sum", end.args, broadcast(own, read.shape), end.nbytes, None, None)
        end.args, end.where, total.site = (View(total, own),), written._replace(shape=shape), end.site
        return [total, end]

    @property
    def window(self) -> Window:
        return Window(self.node, 0, (*self.read.strides[: -len(self.strides) - 1], 0), self.part)


def _large_operand(family: Family, end: GraphNode) -> int:
    return next(k for k, x in family.passing_operands(end).items() if family.is_large(x))


class _Builder:
    """Makes the nodes of a tile. Each has the rows as its first axis, and then the `rest` of its member's axes."""

    def __init__(self, family: Family, height: int, ends: list[GraphNode], totals: Mapping[GraphNode, _Total]) -> None:
        self.family, self.height, self.ends, self.totals = family, height, set(ends), totals
        self.nodes: list[GraphNode] = []
        self.outside: dict[GraphNode, Window] = {}
        self._own: dict[GraphNode, GraphNode] = {}
        self._inputs: dict[Window, GraphNode] = {}

    def tile(self, members: list[GraphNode]) -> Tile:
        for member in members:
            space, start = Space.of(member), len(self.nodes)
            args = [self._operand(member, k, strides) for k, strides in enumerate(space.reads)]
            (self._product if member.kind is Kind.MATMUL else self._step)(member, args, space.out)
            for node in self.nodes[start:]:
                node.site = member.site
        return Tile(self.nodes, self.outside)

    def _where(self, member: GraphNode, row: int, strides: Shape, dtype: numpy.dtype) -> Geometry:
        rest = self.family.cuts[member].rest
        strides = tuple(stride if n > 1 else 0 for n, stride in zip(rest, strides, strict=True))
        return Geometry(0, (self.height, *rest), (row, *strides), dtype)

    def _inside(self, member: GraphNode, strides: Shape, source: GraphNode) -> Geometry:
        """Return a member's view of a passing value, whose rows lie one after another in the tile."""
        grid, along = self.family.grid, self.family.cuts[member].along_grid(strides)
        row = source.nbytes // math.prod(grid)
        if row >= 8 * _LINE:  # an odd count of lines spreads a column over the cache, and the gap keeps the rows apart
            row = ((row // _LINE + 1) | 1) * _LINE
        packed = tuple(s // math.prod(n for n, t in zip(grid, along, strict=True) if t < s) for s in strides)
        return self._where(member, row, packed, source.where.dtype)

    def _around(self, member: GraphNode, strides: Shape, x: View) -> tuple[Window, Geometry]:
        along = self.family.cuts[member].along_grid(strides)
        return Window(x.node, x.where.offset, along), self._where(member, along[-1], strides, x.dtype)

    def _input(self, window: Window, where: Geometry) -> View:
        if window not in self._inputs:
            self._inputs[window] = node = GraphNode(Kind.INPUT, "", (), where, 0, None, None)
            self.outside[node] = window
        return View(self._inputs[window], where)

    def _operand(self, member: GraphNode, k: int, strides: Shape) -> Operand:
        x = member.args[k]
        if type(x) is not View:
            return x
        if k in self.family.passing_operands(member):
            return View(self._own[x.node], self._inside(member, strides, x.node))
        return self._input(*self._around(member, strides, x))

    def _add(
        self, kind: Kind, op: str, args: Iterable[Operand], where: Geometry, info: object, window: Window | None = None
    ) -> GraphNode:
        nbytes = layout.extent(*where[:3], where.dtype.itemsize)[1]
        node = GraphNode(kind, op, tuple(args), where, nbytes, info, None)
        if window is not None:
            self.outside[node], node.stored = window, True
        self.nodes.append(node)
        return node

    def _step(self, member: GraphNode, args: list[Operand], out: Shape) -> None:
        dtype = member.where.dtype
        if total := self.totals.get(member):
            where = self._where(member, 0, total.strides, dtype)
            node = self._add(Kind.REDUCE, "sum", args, where, None)
            flat = dense((total.part // dtype.itemsize,), dtype)
            self._add(Kind.MAP, "add", (self._input(total.window, flat), View(node, flat)), flat, dtype, total.window)
            return
        where = self._inside(member, out, member)
        self._own[member] = node = self._add(member.kind, member.op, args, where, member.info)
        if member in self.ends and member.kind is not Kind.CHECK:
            window, target = self._around(member, out, member.view)
            shape = tuple(n if stride else 1 for n, stride in zip(where.shape, where.strides, strict=True))
            source = View(node, where._replace(shape=shape))
            self._add(Kind.MAP, "cast", (source,), target._replace(shape=shape), dtype, window)

    def _product(self, member: GraphNode, args: list[Operand], out: Shape) -> None:
        """Add a product of two matrices, with any strides. Its `info` says whether it adds to its result."""
        window, dtype = None, member.where.dtype
        if total := self.totals.get(member):
            window, where = total.window, self._where(member, 0, total.strides, dtype)
        elif member in self.ends:
            window, where = self._around(member, out, member.view)
        else:
            where = self._inside(member, out, member)
        cut = self.family.cuts[member]
        # The rows stand for one of the product's three axes.
        m, n, k = (0 if axis == cut.axes[-1] else axis + 1 for axis in range(len(cut.rest) - 3, len(cut.rest)))
        a, b = args
        assert type(a) is View and type(b) is View
        # The second factor gets packed, so it is to be the small one, or the one that all tiles share.
        if _large_operand(self.family, member) == 1 if member in self.ends else n == 0:
            a, b, m, n = b, a, n, m
        factors = View(a.node, _matrix(a.where, m, k)), View(b.node, _matrix(b.where, k, n))
        self._own[member] = self._add(Kind.MATMUL, "matmul", factors, _matrix(where, m, n), total is not None, window)


def _matrix(where: Geometry, rows: int, columns: int) -> Geometry:
    shape, strides = ((sizes[rows], sizes[columns]) for sizes in (where.shape, where.strides))
    return Geometry(0, shape, strides, where.dtype)
