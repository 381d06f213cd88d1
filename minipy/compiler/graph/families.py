"""Finding large values that need never be whole in memory.

A *seed* makes a large value out of small ones: a product over a short axis, such as `q @ k.T`, or a broadcast, such as
`x[:, None] - y`. Its *family* is what follows from it row by row, up to the steps that make small values again.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from minipy.basics.layout import Geometry, Shape
from minipy.compiler.graph.cuts import Cut, Grid, Space, elements, reads_all
from minipy.compiler.graph.nodes import GraphNode, Kind, View

SMALLEST = 1 << 18
"""The bytes of the smallest seed. Less is hardly more than a tile."""
_SHORTEST = 32  # rows, and columns
_THICKEST = 256  # the short side of a product. BLAS is better at those beyond it
_GROWTH = 8  # of a broadcast over its operands, and of a product that is a seed whatever it costs
_BYTES_PER_CUBE = 16  # other products must fill this much times the cube of their short side, to pay for repeats
_MOST_TRIES = 8
_ROW_WISE = (Kind.MAP, Kind.REDUCE, Kind.CHECK, Kind.MATMUL)


def is_product_seed(nbytes: int, inner: int, side: int) -> bool:
    """Tell whether a product is cheap to repeat, from the axis that it sums over and its shorter side."""
    pays = side >= _GROWTH * inner or nbytes >= _BYTES_PER_CUBE * inner**3
    return inner <= _THICKEST and side >= max(2 * inner, _SHORTEST) and pays


def is_broadcast_seed(size: int, operands: Sequence[Geometry]) -> bool:
    """Tell whether a pointwise result has far more elements than its operands, repeats apart."""
    sizes = [math.prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride) for x in operands]
    return len(sizes) > 1 and _GROWTH * max(sizes) <= size


def is_seed(node: GraphNode) -> bool:
    """Tell whether a node is large, and cheap to compute again from operands that are small."""
    if node.nbytes < SMALLEST or node.kind not in (Kind.MAP, Kind.MATMUL) or node.previous is not None:
        return False
    if node.kind is Kind.MATMUL:
        return is_product_seed(node.nbytes, node.args[0].where.shape[-1], min(node.where.shape[-2:]))
    return is_broadcast_seed(elements(node), [x.where for x in node.args if type(x) is View])


class Uses:
    """Who reads each node of a graph, and which nodes come of seeds."""

    def __init__(self, nodes: Sequence[GraphNode], kept: Sequence[GraphNode]) -> None:
        self.position = {node: k for k, node in enumerate(nodes)}
        self.readers: dict[GraphNode, list[tuple[GraphNode, int]]] = defaultdict(list)
        self.needed_whole = {*kept, *(node.previous for node in nodes if node.previous is not None)}
        self.seeds = dict.fromkeys(filter(is_seed, nodes))
        self.grown = set(self.seeds)
        for node in nodes:
            for k, x in enumerate(node.args):
                if type(x) is View:
                    self.readers[x.node].append((node, k))
                    if x.node in self.grown and node.kind in (Kind.MAP, Kind.REDUCE):
                        self.grown.add(node)


class Family:
    """The nodes that divide into the tiles of one grid.

    The `passing` ones exist a tile at a time, and are computed anew wherever they are needed. The `ends` are where
    the rest of the program takes over. A small value, such as the sum of each row, may be both.
    """

    def __init__(self, uses: Uses, root: GraphNode, axes: Shape, columns: int, taken: Container[GraphNode]) -> None:
        """The grid is the `axes` of `root`. A value is large if each row of it has at least so many `columns`."""
        shape = Space.of(root).shape
        self.grid: Grid = tuple(shape[axis] for axis in axes)
        self.columns, self._uses, self._taken = columns, uses, taken
        rest = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
        self.cuts = {root: Cut(axes, (1,) * len(axes), rest)}
        self.misfits: list[GraphNode] = []  # readers that another grid might suit
        self.passing: set[GraphNode] = set()
        self.ends: set[GraphNode] = set()
        self._spread(root)
        self.settle(())

    def is_large(self, node: GraphNode) -> bool:
        return elements(node) >= math.prod(self.grid) * self.columns

    def _strides(self, node: GraphNode) -> Shape:
        return self.cuts[node].along_grid(Space.of(node).out)

    def sums_rows(self, node: GraphNode) -> bool:
        """Tell whether every tile adds to the same result."""
        return node.kind is not Kind.CHECK and not self._strides(node)[-1]

    def _may_pass(self, node: GraphNode) -> bool:
        if node.kind is Kind.MATMUL:
            return node in self._uses.seeds and self.is_large(node) and not self.sums_rows(node)
        return node.kind is not Kind.CHECK and not self.sums_rows(node)

    def _spread(self, root: GraphNode) -> None:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            for other, cut in self._neighbours(node):
                if cut is not None and self._fits(other, cut):
                    self.cuts[other] = cut
                    waiting.append(other)
                elif other.kind is Kind.MAP and self.is_large(other):
                    self.misfits.append(other)

    def _neighbours(self, node: GraphNode) -> Iterator[tuple[GraphNode, Cut | None]]:
        space = Space.of(node)
        for x, strides in zip(node.args, space.reads, strict=True):
            if type(x) is View and x.node in self._uses.grown and x.node not in self.cuts and self.is_large(x.node):
                theirs = Space.of(x.node)
                yield x.node, Cut.find(theirs.shape, theirs.out, self.grid, self.cuts[node].along_grid(strides))
        for reader, k in self._uses.readers[node] if self._may_pass(node) else ():
            # What is small comes along only if it needs nothing else, or the whole program would.
            follows = self.is_large(node) or (reader.kind is Kind.MAP and self._needs_only(reader, self.cuts))
            if follows and reader.kind in _ROW_WISE and reader not in self.cuts:
                theirs = Space.of(reader)
                yield reader, Cut.find(theirs.shape, theirs.reads[k], self.grid, self._strides(node))

    @staticmethod
    def _needs_only(node: GraphNode, among: Container[GraphNode]) -> bool:
        return all(type(x) is not View or x.node in among or not any(x.where.strides) for x in node.args)

    def _fits(self, node: GraphNode, cut: Cut) -> bool:
        """Tell whether tiles can do a node's work, and do it well."""
        if node in self._taken or node.previous is not None:
            return False
        out = cut.along_grid(Space.of(node).out)
        if not all(out):
            # Each batch gets a total of its own first.
            totals = elements(node) * math.prod(n for n, s in zip(self.grid[:-1], out, strict=False) if not s)
            if out[-1] or node.op not in ("sum", "matmul") or 2 * totals > math.prod(self.grid) * self.columns:
                return False
        if node.kind is not Kind.MATMUL:
            return True
        sides = sorted(cut.rest[-3:])
        is_one_product = math.prod(cut.rest[:-3]) == 1 and cut.axes[-1] >= len(cut.rest) - 3
        return is_one_product and cut.rest[cut.axes[-1]] == 1 and sides[1] <= min(_THICKEST, sides[2] // 2)

    def _reads_tile(self, reader: GraphNode, k: int) -> bool:
        """Tell whether each tile of a node needs only the same tile of its operand."""
        if reader not in self.cuts:
            return False
        x, space = reader.args[k], Space.of(reader)
        same = self.cuts[reader].along_grid(space.reads[k]) == self._strides(x.node)
        return same and reads_all(x, space.shape, space.reads[k])

    def settle(self, whole: Container[GraphNode]) -> None:
        """Sort the nodes into `passing` and `ends`. Those in `whole` are to be stored."""
        uses = self._uses
        self.passing, self.ends = set(), set()
        small = []
        for node in sorted(self.cuts, key=uses.position.__getitem__):
            fed = [k for k, x in enumerate(node.args) if type(x) is View and x.node in self.passing]
            fed_large = any(self.is_large(node.args[k].node) for k in fed)
            if node.kind is not Kind.CHECK and self.is_large(node) and self._may_pass(node):
                shared = all(self._reads_tile(*use) for use in uses.readers[node])
                if (fed_large or node in uses.seeds) and shared and node not in uses.needed_whole and node not in whole:
                    self.passing.add(node)
                elif fed_large:
                    self.ends.add(node)
            elif self._may_pass(node) and fed and (node.kind is Kind.REDUCE or self._needs_only(node, self.passing)):
                if all(self._reads_tile(node, k) for k in fed):
                    self.passing.add(node)
                    small.append(node)
            elif fed_large:
                self.ends.add(node)
        inside = self.passing | self.ends
        for node in small:
            if node in uses.needed_whole or not all(
                reader in inside and self._reads_tile(reader, k) for reader, k in uses.readers[node]
            ):
                self.ends.add(node)

    def passing_operands(self, node: GraphNode) -> dict[int, GraphNode]:
        """Return the operands that a node takes from its own tile, by position."""
        return {
            k: x.node
            for k, x in enumerate(node.args)
            if type(x) is View and x.node in self.passing and self._reads_tile(node, k)
        }

    @property
    def stored(self) -> int:
        """The bytes of large values that are stored after all."""
        return sum(node.nbytes for node in self.ends if node.kind is not Kind.CHECK and self.is_large(node))

    @property
    def merit(self) -> tuple[int, int]:
        passed = sum(node.nbytes for node in self.passing if self.is_large(node))
        return passed - self.stored, -sum(map(self.sums_rows, self.ends))


def _grids(node: GraphNode) -> Iterator[tuple[Shape, int]]:
    """Yield the axes that may be a grid, with the length of a row: the two sides of a matrix, either way round."""
    shape = node.where.shape
    long = [axis for axis, n in enumerate(shape) if n >= _SHORTEST]
    sides = long[-2:] if node.kind is Kind.MATMUL else sorted(sorted(long, key=lambda a: (shape[a], a))[-2:])
    for rows, columns in itertools.permutations(sides, 2):
        yield (*(axis for axis in range(sides[0]) if shape[axis] > 1), rows), shape[columns]


def families(uses: Uses) -> list[Family]:
    """Return the best family of each seed. No two share a node."""
    found: list[Family] = []
    taken: set[GraphNode] = set()
    tried: set[GraphNode] = set()
    for seed in uses.seeds:
        if seed in tried or seed in taken:
            continue
        roots, tries = [seed], []
        for root in roots:
            for axes, columns in _grids(root):
                tries.append(Family(uses, root, axes, columns, taken))
                for misfit in tries[-1].misfits:
                    if misfit not in taken and all(misfit.where.shape != x.where.shape for x in roots):
                        roots.append(misfit)
            if len(tries) >= _MOST_TRIES:
                break
        best = max(tries, key=lambda family: family.merit, default=None)
        if best is not None:
            tried.update(best.cuts)
            if best.merit[0] > 0:
                found.append(best)
                taken |= best.passing | best.ends
    return found
