"""Which of the user's lines each step of a program came from."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from minipy.autodiff.kinds import OPAQUE
from minipy.basics.sites import Site
from minipy.compiler.graph.formulas import FORMULAS
from minipy.compiler.graph.nodes import GraphNode, Kind, View
from minipy.compiler.schedule.fuse import Group


class Provenance(NamedTuple):
    """What runs a step, and the share of its work that is for each site. The shares add up to 1."""

    runner: str
    shares: dict[Site | None, float]


def provenance_of(step: Group | GraphNode) -> Provenance:
    """Describe fused nodes, a sweep, a matrix product or a Python call. The plan gives a kernel its number."""
    if isinstance(step, GraphNode) and step.kind is not Kind.SWEEP:
        return Provenance(_runner(step), {step.site: 1.0})
    nodes = step.info.full.nodes if isinstance(step, GraphNode) else [member.node for member in step.members]
    costs: Counter[Site | None] = Counter()
    for node in [node for node in nodes if node.site] or nodes:  # the others are the compiler's own copies
        costs[node.site] += _cost(node)
    shares = {site: cost / costs.total() for site, cost in costs.items()}
    return Provenance("tiles" if isinstance(step, GraphNode) else "kernel", shares)


def _cost(node: GraphNode) -> int:
    """Return the additions for each point; in a tile, for each element of a large value."""
    if node.kind is Kind.MATMUL:
        return min(*node.where.shape, node.args[0].where.shape[-1])
    return 1 + (FORMULAS[node.op].cost if node.kind is Kind.MAP else 1)


def saved_bytes(nodes: Sequence[GraphNode]) -> Counter[Site]:
    """Return the memory that forward steps leave for backward ones, by the last site to read it. Fuse them first."""
    readers: dict[GraphNode, Site] = {}
    if any(node.site and not node.site.backward for node in nodes):  # else a tape has counted the inputs
        for node in nodes:
            for x in node.args if node.site and node.site.backward else ():
                if (
                    type(x) is View
                    and _is_from_forward(x.node)
                    and (node.group is None or x.node.group is not node.group)
                ):
                    readers[x.node.memory] = node.site  # type: ignore[assignment]
    saved: Counter[Site] = Counter()
    for block, site in readers.items():
        saved[site] += block.nbytes
    return saved


def _is_from_forward(node: GraphNode) -> bool:
    return node.kind is Kind.INPUT or (node.site is not None and not node.site.backward)


def _runner(node: GraphNode) -> str:
    if node.kind is Kind.MATMUL:
        return "matrix product"
    if node.kind is not Kind.CALL:
        return f"{node.op} kernel"
    primitive = node.info.primitive
    return node.op if primitive is not None and OPAQUE in primitive.kind else f"Python call {node.op}"
