"""Computing cheap values again where they are needed, instead of keeping them in memory until then."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from minipy.compiler.graph.formulas import FORMULAS
from minipy.compiler.graph.nodes import GraphNode, Kind, View, size_of

_SMALLEST = 4096  # elements
_BUDGET = 4  # in additions. It rules out the C library's functions, whose vector and scalar forms round differently
_SHARED = 8  # readers. One such array is worth keeping, to stand in for the many that are made from it
_ENDS_A_KERNEL = (Kind.REDUCE, Kind.MATMUL, Kind.CALL, Kind.NATIVE, Kind.SWEEP)
_ALWAYS_THERE = (Kind.INPUT, Kind.CONSTANT)


class _Pass:
    def __init__(self, nodes: Sequence[GraphNode]) -> None:
        self.overwritten = {node.previous for node in nodes}
        self.era: dict[GraphNode, int] = {}  # how many nodes that may end a kernel come before it
        self.last_needed: dict[GraphNode, int] = {}
        self.readers = Counter(x.node for node in nodes for x in set(node.args) if type(x) is View)
        era = 0
        for node in nodes:
            self.era[node] = era
            self.last_needed.update((x.node, era) for x in node.args if type(x) is View)
            era += node.kind in _ENDS_A_KERNEL
        self.offspring: dict[GraphNode, list[GraphNode]] = defaultdict(list)  # the cheap maps of a node alone
        for node in nodes:
            if node.kind is Kind.MAP and node.nbytes >= _SMALLEST and FORMULAS[node.op].cost < _BUDGET:
                parents = {x.node for x in node.args if type(x) is View and 4 * x.node.nbytes > node.nbytes}
                if len(parents) == 1 and (parent := parents.pop()).nbytes <= node.nbytes:
                    self.offspring[parent].append(node)
        self.result: list[GraphNode] = []
        self.clones: dict[tuple[GraphNode, int], GraphNode] = {}

    def price(self, node: GraphNode, era: int, budget: int) -> tuple[float, int]:
        """Return the cost of computing `node` again, and how many large arrays that would read."""
        if node.kind is not Kind.MAP or budget < 0 or math.prod(node.where.shape) < _SMALLEST:
            return math.inf, 0
        cost, reads = float(max(FORMULAS[node.op].cost, 1)), 0
        for x in {x for x in node.args if type(x) is View}:
            if x.node in self.overwritten:
                return math.inf, 0
            if 4 * x.node.nbytes <= node.nbytes:
                continue
            if self.worthwhile(x, era, budget - int(cost)):
                more = self.price(x.node, era, budget - int(cost))
                cost, reads = cost + more[0], reads + more[1]
            elif x.node.kind in _ALWAYS_THERE or self.last_needed[x.node] >= era or self.stands_in(x.node, era):
                reads += 1
            else:
                return math.inf, 0  # it would only keep another array alive in its place
        return cost, reads

    def stands_in(self, node: GraphNode, era: int) -> bool:
        """Tell whether keeping a node until `era` spares keeping several that are made from it."""
        if self.readers[node] >= _SHARED:
            return True
        return sum(self.last_needed.get(child, -1) >= era for child in self.offspring.get(node, ())) > 1

    def worthwhile(self, x: View, era: int, budget: int = _BUDGET) -> bool:
        """Tell whether a kernel in `era` should compute `x` itself."""
        node = x.node
        if self.era[node] == era or size_of(x.where) != node.nbytes or x.where.strides != node.where.strides:
            return False
        cost, reads = self.price(node, era, budget)
        return cost <= budget and reads <= 1

    def operands(self, node: GraphNode, era: int) -> tuple[object, ...]:
        return tuple(
            View(self.clone(x.node, era), x.where) if type(x) is View and self.worthwhile(x, era) else x
            for x in node.args
        )

    def clone(self, node: GraphNode, era: int) -> GraphNode:
        if (node, era) not in self.clones:
            args = self.operands(node, era)
            self.result.append(GraphNode(node.kind, node.op, args, node.where, node.nbytes, node.info, None))
            self.clones[node, era] = self.result[-1]
            self.result[-1].site = node.site
        return self.clones[node, era]


def recompute(nodes: list[GraphNode]) -> list[GraphNode]:
    """Return the nodes with later kernels making their own copy of what is cheaper to compute than to keep."""
    state = _Pass(nodes)
    changed = []
    for node in nodes:
        if node.kind in (Kind.MAP, Kind.REDUCE) and math.prod(node.where.shape) >= _SMALLEST:
            changed.append((node, state.operands(node, state.era[node])))
        state.result.append(node)
    for node, args in changed:
        node.args = args
    return state.result
