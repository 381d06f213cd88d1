"""Computing large values a tile at a time, so that they are never stored. `families.py` finds them.

A *sweep* goes once through the tiles of a family, and gives all the ends that are due by then. Attention has two: one
in the forward pass, and one in the backward pass, which computes the scores again.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from minipy.compiler.graph.families import Family, Uses, families, is_seed
from minipy.compiler.graph.nodes import GraphNode, Kind, View
from minipy.compiler.graph.sweeps import Sweep

LEAST_SPARED = 1 << 23
"""Bytes, in a whole program. Less stays in the cache, and is quicker to read than to compute again."""
_MOST_REPEATS = 4  # a value that more sweeps need is stored, as the kernel matrix of an iteration is
_MOVABLE = (*(kind for kind in Kind if kind <= Kind.MATMUL), Kind.INPUT, Kind.FLOAT, Kind.CONSTANT, Kind.UNSET)


class _Order:
    """The nodes of a graph, with sweeps in the place of the families' nodes.

    A sweep stays open, for more ends to join it, until one of them needs something that comes of its results.
    """

    def __init__(self, nodes: Sequence[GraphNode], chosen: Sequence[Family]) -> None:
        self.steps: list[GraphNode | Sweep] = []
        self._open: dict[Family, Sweep] = {}
        self._held: list[GraphNode] = []
        self._late: set[GraphNode] = set()  # those, and the ends of the open sweeps
        family_of = {node: family for family in chosen for node in family.passing | family.ends}
        for node in nodes:
            if family := family_of.get(node):
                if node in family.ends:
                    self._end(node, family)
            elif node.kind not in _MOVABLE or node.op == "commit":
                self._close()
                self.steps.append(node)
            elif self._waits([node.previous, *(x.node for x in node.args if type(x) is View)]):
                self._held.append(node)
                self._late.add(node)
            else:
                self.steps.append(node)
        self._close()

    def _waits(self, needed: Iterable[GraphNode | None]) -> bool:
        return not self._late.isdisjoint(needed)

    def _end(self, node: GraphNode, family: Family) -> None:
        sweep = self._open.get(family) or Sweep(family)
        if self._waits(x.node for x in sweep.inputs(sweep.missing(node))):
            self._close()
            sweep = Sweep(family)
        self._open[family] = sweep
        sweep.add(node)
        self._late.add(node)

    def _close(self) -> None:
        self.steps += (*self._open.values(), *self._held)
        self._open, self._held, self._late = {}, [], set()


def _spared(family: Family, repeats: Counter[GraphNode]) -> int:
    """Return the bytes that tiles keep out of memory, and fusion alone would not; or 0 if they store too much."""
    large = set(filter(family.is_large, family.passing))
    products = [node for node in family.passing | family.ends if node.kind is Kind.MATMUL]
    spared = large & {x for node in products for x in (node, *family.passing_operands(node).values())}
    if not spared:  # kernels fuse such work well, so only the largest values count
        spared = {x for x in large if x.nbytes >= LEAST_SPARED and (repeats[x] > 1 or x.kind is Kind.REDUCE)}
    nbytes = sum(node.nbytes for node in spared)
    return nbytes if nbytes > 2 * family.stored else 0


def tile(nodes: list[GraphNode], kept: Sequence[GraphNode]) -> list[GraphNode]:
    """Return the nodes, with a `SWEEP` for each pass through the tiles of a family."""
    if not any(map(is_seed, nodes)):
        return nodes
    uses = Uses(nodes, kept)
    chosen = families(uses)
    whole: set[GraphNode] = set()
    while chosen:
        steps = _Order(nodes, chosen).steps
        repeats = Counter(node for step in steps if type(step) is Sweep for node in step.members)
        if overused := {node for node, count in repeats.items() if count > _MOST_REPEATS} - whole:
            whole |= overused
            for family in chosen:
                family.settle(whole)
        elif not all(spared := [_spared(family, repeats) for family in chosen]):
            chosen = list(itertools.compress(chosen, spared))
        elif sum(spared) < LEAST_SPARED:
            break
        else:
            # Every sweep is described before any node gives way to its result.
            made = [step.described(uses.position) if isinstance(step, Sweep) else step for step in steps]
            return [node for step in made for node in ([step] if isinstance(step, GraphNode) else step.installed())]
    return nodes
