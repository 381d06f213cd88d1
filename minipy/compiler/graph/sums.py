"""Spelling out a derivative's additions to parts of a buffer, with one write for all that go to the same part.

Each slice that a function reads adds to a part of the gradient. Parts that overlap cannot be written by one kernel, so
each change of part is another pass over the buffer, while terms can be summed in the kernel that makes them.
"""

import math
from collections.abc import Sequence

from minipy.basics.layout import Geometry
from minipy.compiler.graph.nodes import Graph, GraphNode, Kind, Operand, Users, View

_SMALLEST = 4096  # elements
_MOST_HELD, _MOST_PARTS = 2, 32  # of the terms that wait: times the buffer's size, and their number


def is_addition(node: GraphNode) -> bool:
    """Tell whether a node adds to a part of its `previous`."""
    return node.kind is Kind.WRITE and node.op == "add"


def _followed(nodes: Sequence[GraphNode], users: Users) -> set[GraphNode]:
    """Return the large additions whose part gets another before anything looks at the buffer."""
    found = set()
    ahead: dict[GraphNode | None, set[Geometry]] = {}
    for node in filter(is_addition, reversed(nodes)):
        parts = ahead.pop(node, set())
        if node.where in parts and math.prod(node.where.shape) >= _SMALLEST:
            found.add(node)
        parts.add(node.where)
        if node.previous is not None and len(users[node.previous]) == 1:
            ahead[node.previous] = parts
    return found


def spell_out(nodes: list[GraphNode], users: Users) -> list[GraphNode]:
    """Return the nodes with each addition as a sum and a plain write, or as a term of a later one."""
    graph, followed, overwritten = Graph(), _followed(nodes, users), {node.previous for node in nodes}
    skipped: dict[GraphNode, GraphNode] = {}
    waiting: dict[GraphNode, dict[Geometry, Operand]] = {}  # by the latest version of a buffer
    for node in nodes:
        if is_addition(node):
            assert node.previous is not None
            held = waiting.pop(node.previous, {})
            term, where, graph.site = node.args[0], node.where, node.site
            previous = node.previous = skipped.pop(node.previous, node.previous)
            if where in held:
                term = graph.plus(held.pop(where), term, where)
            waiting[node] = held
            kept = [x.node for x in (term, *held.values()) if type(x) is View]
            # To keep a value that is later written to would take a copy of it.
            is_cheap = overwritten.isdisjoint(kept) and sum(x.nbytes for x in kept) <= _MOST_HELD * node.nbytes
            if node in followed and is_cheap and len(held) < _MOST_PARTS:
                held[where], skipped[node] = term, previous
                continue
            node.op, node.args = "assign", (graph.plus(graph.read(previous, where), term, where),)
        graph.nodes.append(node)
    return graph.nodes
