"""A primitive's own step, with the memory that it uses."""

from collections.abc import Mapping
from typing import NamedTuple

from minipy.compiler.graph.nodes import BYTE, GraphNode, Kind, dense
from minipy.native.steps import ABSENT, NativeStep


class NativeLaunch(NamedTuple):
    """One run of a step."""

    name: str
    step: NativeStep
    arrays: list[tuple[GraphNode, int] | None]  # the memory and byte offset of the operands, result and workspace

    @classmethod
    def of(cls, node: GraphNode) -> "NativeLaunch":
        """Describe a `NATIVE` node."""
        size = max(node.info.workspace, 1)
        workspace = GraphNode(Kind.UNSET, "", (), dense((size,), BYTE), size, None, None)
        operands = [x and (x.node.memory, x.where.offset) for x in node.args]
        return cls(node.op, node.info, [*operands, (node.memory, node.where.offset), (workspace, 0)])

    @property
    def places(self) -> list[tuple[GraphNode, int]]:
        return [place for place in self.arrays if place]

    def words(self, located: Mapping[GraphNode, tuple[int, int]]) -> list[int]:
        """Return its launches, given the slot and offset of each block of memory."""
        places: list[int] = []
        for place in self.arrays:
            places += (located[place[0]][0], located[place[0]][1] + place[1]) if place else ABSENT
        return self.step.words(places)
