"""How a node's work divides into tiles.

A *grid* is the lengths of some batch axes and, last, of an axis of rows. A *tile* is a few rows at one position in the
batch. A *cut* finds the grid among one node's axes. It goes by strides, and so sees through transposes and reshapes.
"""

import math
from typing import NamedTuple, TypeAlias

from minipy.basics import layout
from minipy.basics.layout import Shape
from minipy.compiler.graph.nodes import GraphNode, Kind, Operand, View

Grid: TypeAlias = Shape


class Space(NamedTuple):
    """The points that a node visits, with the strides in bytes of its result and of each operand."""

    shape: Shape
    out: Shape
    reads: tuple[Shape, ...]  # empty for a constant

    @classmethod
    def of(cls, node: GraphNode) -> "Space":
        """A product's axes are its batch, then the rows and columns of its result, then the axis that it sums over."""
        _, shape, out, _ = node.where
        reads = tuple(x.where.strides if type(x) is View else () for x in node.args)
        if node.kind is not Kind.MATMUL:
            return cls(shape, out, reads)
        (*a, down, along_a), (*b, along_b, across) = reads
        inner = node.args[0].where.shape[-1]
        return cls((*shape, inner), (*out, 0), ((*a, down, 0, along_a), (*b, 0, across, along_b)))


class Cut(NamedTuple):
    """A step along axis `j` of the grid is `steps[j]` along the node's `axes[j]`. One row has the shape `rest`."""

    axes: Shape
    steps: Shape
    rest: Shape

    @classmethod
    def find(cls, shape: Shape, strides: Shape, grid: Grid, wanted: Shape) -> "Cut | None":
        """Return the cut that moves through a view by the strides `wanted`, if there is one."""
        axes, steps, rest = [0] * len(grid), [0] * len(grid), list(shape)
        for j in sorted(range(len(grid)), key=lambda j: -wanted[j]):
            spans = [n * stride for n, stride in zip(rest, strides, strict=True)]
            fitting = [a for a, span in enumerate(spans) if span == wanted[j] * grid[j] and not rest[a] % grid[j]]
            if not fitting or not wanted[j]:
                return None
            axes[j] = fitting[0]
            steps[j] = rest[axes[j]] = rest[axes[j]] // grid[j]
        return cls(tuple(axes), tuple(steps), tuple(rest))

    def along_grid(self, strides: Shape) -> Shape:
        """Return the strides of a view along the axes of the grid."""
        return tuple(strides[axis] * step for axis, step in zip(self.axes, self.steps, strict=True))


def elements(node: GraphNode) -> int:
    """Return how many elements a node's memory holds."""
    return node.nbytes // node.where.dtype.itemsize


def reads_all(x: Operand, shape: Shape, strides: Shape) -> bool:
    """Tell whether an operand is all of its node, in any order and perhaps broadcast."""
    if type(x) is not View or x.where.offset or x.dtype != x.node.where.dtype:
        return False
    moving = [(n, stride) for n, stride in zip(shape, strides, strict=True) if stride and n > 1]
    lengths, steps = zip(*moving, strict=True) if moving else ((), ())
    return (
        min(steps, default=1) > 0
        and math.prod(lengths) == elements(x.node)
        and layout.is_dense(lengths, steps, x.dtype.itemsize)
    )
