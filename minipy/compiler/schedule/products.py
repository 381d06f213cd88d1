"""A matrix product as the arguments of BLAS."""

from typing import NamedTuple

from minipy.compiler.graph.nodes import GraphNode
from minipy.compiler.tracing.lower import blas_layout


class Product(NamedTuple):
    """`c = a @ b`, or `c += a @ b`, on row-major matrices, for each position in `batch`."""

    places: list[tuple[GraphNode, int]]  # the memory and byte offset of a, b and c
    is_double: bool
    accumulate: bool
    transposed: tuple[bool, bool]
    m: int
    n: int
    k: int
    leading: tuple[int, int, int]
    batch: list[tuple[int, int, int, int]]  # a length, and the strides of a, b and c in bytes

    @classmethod
    def of(cls, node: GraphNode) -> "Product":
        """Describe a `MATMUL` node, with as few and as large products as its strides allow."""
        views = [node.args[0].where, node.args[1].where, node.where]
        layouts = [blas_layout(where) or (False, 0) for where in views]
        (m, k), n = views[0].shape[-2:], views[2].shape[-1]
        batch: list[tuple[int, int, int, int]] = []
        for axis, length in enumerate(node.where.shape[:-2]):
            a, b, c = (where.strides[axis] for where in views)
            if batch and batch[-1][1:] == (a * length, b * length, c * length):
                batch[-1] = (batch[-1][0] * length, a, b, c)
            elif length > 1:
                batch.append((length, a, b, c))
        if batch and not layouts[0][0] and batch[-1][1:] == (m * views[0].strides[-2], 0, m * views[2].strides[-2]):
            m *= batch.pop()[0]  # the batches are further rows
        memories = [node.args[0].node.memory, node.args[1].node.memory, node.memory]
        places = [(memory, where.offset) for memory, where in zip(memories, views, strict=True)]
        transposed, leading = (layouts[0][0], layouts[1][0]), (layouts[0][1], layouts[1][1], layouts[2][1])
        return cls(
            places, node.where.dtype.itemsize == 8, node.previous is not None, transposed, m, n, k, leading, batch
        )
