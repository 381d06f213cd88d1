"""A sweep as steps with addresses. One thread does all the steps of a tile, in memory of its own."""

from typing import NamedTuple

from minipy.basics.layout import Geometry
from minipy.compiler.graph.nodes import GraphNode, Kind, View
from minipy.compiler.graph.sweeps import Tile, Tiling, Window
from minipy.compiler.schedule import memory, narrowing
from minipy.compiler.schedule.fuse import Group, fuse
from minipy.compiler.schedule.kernel import FAILED, Division, Launch, launches, overwrites
from minipy.compiler.schedule.narrowing import Proof

OWN, FIRST_WINDOW = FAILED + 1, FAILED + 2
"""Positions in a tile's table of addresses."""

_PANEL = 128  # bytes. A packed matrix has its columns in panels of at most this width, after a header


class Packing(NamedTuple):
    """Copy a matrix into the order in which products read their second factor."""

    places: list[tuple[GraphNode, int]]  # the matrix and its copy
    matrix: Geometry


class TileProduct(NamedTuple):
    """`c = a @ b`, or `c += a @ b`, where `b` is packed."""

    places: list[tuple[GraphNode, int]]
    a: Geometry
    c: Geometry
    accumulate: bool
    changing: tuple[int, ...] = ()  # which of its m, n and k is the tile's width, if that is set as it runs


TileStep = Launch | Packing | TileProduct | Proof


class Tiles:
    """The steps of a `SWEEP`: those that come `first` in each chunk, and those of a `full` tile and of the `last`."""

    def __init__(self, node: GraphNode) -> None:
        tiling: Tiling = node.info
        self.grid, self.height, self.parts = tiling.grid, tiling.height, tiling.parts
        self.places = [(x.memory, 0) for x in (*(view.node for view in node.args), *tiling.results)]
        self.windows: dict[Window, int] = {}
        self.located: dict[GraphNode, tuple[int, int]] = {}
        self.first: list[TileStep] = []
        self._shared: dict[tuple[Window, Geometry], GraphNode] = {}
        self.columns = narrowing.width_of(tiling.full)
        self.full = self._steps(tiling.full)
        self.last = self._steps(tiling.last) if tiling.last else []
        shared = list(self._shared.values())
        own = [[block for block, _ in step.places if block not in self.located] for step in self.steps]
        pairs = {k: overwrites(step) for k, step in enumerate(self.steps, 1) if isinstance(step, Launch)}
        offsets, self.own_size = memory.plan([shared, *own, shared], pairs)
        self.located |= {block: (OWN, offset) for block, offset in offsets.items()}

    @property
    def steps(self) -> list[TileStep]:
        return [*self.first, *self.full, *self.last]

    @property
    def description(self) -> str:
        products, kernels = (sum(type(step) is kind for step in self.full) for kind in (TileProduct, Launch))
        masked = ", short of masked columns" * any(type(step) is Proof for step in self.full)
        return f"{products} products and {kernels} kernels, on {self.height} rows at a time of {self.grid}{masked}"

    def _steps(self, tile: Tile) -> list[TileStep]:
        for node, window in tile.outside.items():
            self.located[node] = (FIRST_WINDOW + self.windows.setdefault(window, len(self.windows)), 0)
        if narrows := self.columns and narrowing.width_of(tile):
            narrowing.keep_rows(tile)
        steps: list[TileStep] = []
        for step in fuse(tile.nodes):
            if isinstance(step, Group):
                steps += launches(step, lambda work: Division(1, False))
            else:
                a, b = step.args
                packed = self._packed(b, tile.outside.get(b.node), steps)
                steps.append(TileProduct([(a.node, 0), (packed, 0), (step, 0)], a.where, step.where, step.info))
        return _narrowed(tile, steps, self.columns) if narrows else steps

    def _packed(self, x: View, window: Window | None, steps: list[TileStep]) -> GraphNode:
        """Return the packed copy of a factor. One that does not move with the rows is made once for many tiles."""
        if window is not None and (window, x.where) in self._shared:
            return self._shared[window, x.where]
        rows, columns = x.where.shape
        nbytes = _PANEL * (1 + rows * -(-columns * x.dtype.itemsize // _PANEL))
        copy = GraphNode(Kind.UNSET, "", (), x.where, nbytes, None, None)
        if window is not None and not window.strides[-1]:
            self._shared[window, x.where], steps = copy, self.first
        steps.append(Packing([(x.node, 0), (copy, 0)], x.where))
        return copy


def _narrowed(tile: Tile, steps: list[TileStep], columns: int) -> list[TileStep]:
    """Return the steps with a width that may change, and with the proof ahead of the products that give results."""
    ahead: list[TileStep] = []
    behind: list[TileStep] = []
    height = next(node.where.shape[0] for node in tile.nodes if node.kind is not Kind.MATMUL)
    for step in steps:
        if isinstance(step, TileProduct) and step.places[2][0] in tile.outside:
            behind.append(step._replace(changing=(0 if step.accumulate else 2,)))
        elif isinstance(step, TileProduct):
            ahead.append(step._replace(changing=(1,)))
        elif isinstance(step, Launch) and (lengths := step.numbers[: len(step.kernel.reduced)]) != [height]:
            if lengths != [height, columns]:
                return steps
            ahead.append(step._replace(changing=(1,)))
        else:
            ahead.append(step)
    packed = {step.places[2][0]: step.places[1][0] for step in steps if isinstance(step, TileProduct)}
    return [*ahead, narrowing.proof_of(tile, packed), *behind]
