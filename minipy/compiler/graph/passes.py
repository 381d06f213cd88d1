"""Rewrites of a whole graph, ahead of fusion."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy

from minipy.compiler.graph.nodes import (
    BOOL,
    BYTE,
    NATIVE,
    Const,
    GraphNode,
    Kind,
    Users,
    View,
    covers,
    dense,
    disjoint,
    same_places,
    size_of,
)
from minipy.compiler.graph.recompute import recompute
from minipy.compiler.graph.sums import is_addition, spell_out
from minipy.compiler.graph.tiling import tile
from minipy.compiler.graph.turning import turn_products

_GIVEN = (Kind.INPUT, Kind.FLOAT, Kind.CONSTANT)
_MAY_RAISE = (Kind.CHECK, Kind.CALL, Kind.RESULT, Kind.GATHER, Kind.SCATTER, Kind.SWEEP)
_LONGEST_COVER = 64


def sources(node: GraphNode) -> Iterator[GraphNode]:
    """Yield the nodes that `node` needs."""
    for x in node.args:
        if type(x) is View:
            yield x.node
    if node.previous is not None:
        yield node.previous


def finish(
    nodes: list[GraphNode],
    results: Sequence[GraphNode],
    written: Sequence[tuple[GraphNode, GraphNode]],
    fixed_products: bool,
    tiles: bool,
) -> tuple[list[GraphNode], list[GraphNode]]:
    """Return the nodes of a program, and for each of `results` a node whose memory can go to the caller.

    `written` pairs each input that the call writes to with its last version. The program works on copies
    and commits them at its end, so that a failed guard leaves the caller's arrays as they were.
    """
    nodes, outputs = list(nodes), []

    def separate(node: GraphNode) -> GraphNode:
        nodes.append(copy_of_memory(node))
        return nodes[-1]

    for node in results:
        outputs.append(separate(node) if node.kind in _GIVEN or node in outputs else node)
    written = [(given, last) for given, last in written if given.nbytes]
    finals = [separate(last) if last.kind is Kind.INPUT else last for _, last in written]
    commits = []
    for (given, _), last in zip(written, finals, strict=True):
        whole = copy_of_memory(given).where
        commits.append(GraphNode(Kind.WRITE, "commit", (View(last, whole),), whole, given.nbytes, None, given))
    nodes = _optimize([*(_stage_inputs(nodes) if fixed_products else nodes), *commits], outputs + commits, tiles)
    if fixed_products:
        fixed = {x.memory for node in nodes if node.kind is Kind.MATMUL for x in (node, *sources(node))}
        outputs = [separate(node) if node.memory in fixed else node for node in outputs]
    for node in outputs:
        node.stored = True
    return nodes, outputs


def _stage_inputs(nodes: list[GraphNode]) -> list[GraphNode]:
    """Let products read copies of the inputs, whose addresses change from call to call."""
    result: list[GraphNode] = []
    copies: dict[GraphNode, GraphNode] = {}
    for node in nodes:
        if node.kind is Kind.MATMUL:
            for x in node.args:
                if x.node.kind is Kind.INPUT and x.node not in copies:
                    copies[x.node] = copy_of_memory(x.node)
                    result.append(copies[x.node])
            node.args = tuple(View(copies.get(x.node, x.node), x.where) for x in node.args)
        result.append(node)
    return result


def _optimize(nodes: list[GraphNode], kept: Sequence[GraphNode], tiles: bool) -> list[GraphNode]:
    """Return the nodes that `kept` and the guards need, with every write made in place."""
    nodes = _drop_dead(_check_early(nodes), kept)
    if any(map(is_addition, nodes)):
        nodes = _drop_dead(spell_out(nodes, _users(nodes, kept)), kept)
    if any(node.kind is Kind.MATMUL for node in nodes):
        turn_products(nodes, _users(nodes, kept))
    nodes = _drop_dead(recompute(tile(nodes, kept) if tiles else nodes), kept)
    users = _users(nodes, kept)
    _skip_overwritten_fills(nodes, users)
    return _place_writes(_small_products_first(_accumulate_products(nodes, users)), users)


def _users(nodes: list[GraphNode], kept: Sequence[GraphNode]) -> Users:
    users: Users = defaultdict(list)
    for node in nodes:
        for source in sources(node):
            users[source].append(node)
    for node in kept:
        users[node].append(None)
    return users


def _check_early(nodes: list[GraphNode]) -> list[GraphNode]:
    """Move each test for inf and NaN up to where its values are made, so that it need not read them again."""
    waiting: dict[GraphNode, list[GraphNode]] = defaultdict(list)
    others = []
    for node in nodes:
        if node.op == "nonfinite" or (node.kind is Kind.CHECK and node.args[0].node.op == "nonfinite"):
            source = node.args[0].node
            if source.kind is not Kind.RESULT:  # the results of a call stay together
                waiting[source].append(node)
                continue
        others.append(node)
    result = []
    for node in others:
        result.append(node)
        for test in waiting.get(node, ()):
            result += (test, *waiting.get(test, ()))
    return result


def _drop_dead(nodes: list[GraphNode], kept: Sequence[GraphNode]) -> list[GraphNode]:
    live = set(kept)
    for node in reversed(nodes):
        if node in live or node.kind in _MAY_RAISE:
            live.add(node)
            live.update(sources(node))
    return [node for node in nodes if node in live]


def _skip_overwritten_fills(nodes: list[GraphNode], users: Users) -> None:
    """Leave a buffer unset if writes cover it before anything reads it, as slices of a gradient do."""
    for node in nodes:
        if node.kind is not Kind.MAP or node.op != "cast" or type(node.args[0]) is not Const:
            continue
        version, regions, left = node, [], node.nbytes  # type: ignore[var-annotated]
        while left and len(users[version]) == 1 and len(regions) < _LONGEST_COVER:
            write = users[version][0]
            if write is None or write.kind is not Kind.WRITE or write.previous is not version:
                break
            if not all(disjoint(write.where, region) for region in regions):
                break
            regions.append(write.where)
            version, left = write, left - size_of(write.where)
        if not left:
            node.kind, node.args = Kind.UNSET, ()


def _accumulate_products(nodes: list[GraphNode], users: Users) -> list[GraphNode]:
    """Turn `total + a @ b` into one product that adds in place, if nothing needs the old total."""
    result: list[GraphNode] = []
    for node in nodes:
        product = result[-1] if result else None
        if node.op == "add" and node.kind is Kind.MAP and product and product.kind is Kind.MATMUL:
            whole = all(type(x) is View and same_places(x.where, node.where) for x in node.args)
            others = [x.node for x in node.args if whole and x.node is not product]
            if (
                len(others) == 1
                and users[product] == [node]
                and product.previous is None
                and product.nbytes == others[0].nbytes == node.nbytes
                and covers(product.where, node.nbytes)
                and product.where.dtype == node.where.dtype
                and others[0].kind not in _GIVEN
                and users[others[0]][-1] is node
            ):
                result.pop()
                node.kind, node.op, node.args = Kind.MATMUL, product.op, product.args
                node.where, node.previous = product.where, others[0]
                for source in sources(product):
                    users[source] = [node if user is product else user for user in users[source]]
        result.append(node)
    return result


def _small_products_first(nodes: list[GraphNode]) -> list[GraphNode]:
    """Of two products in a row, as for a layer's two gradients, do the smaller first: it may free a large operand."""
    result: list[GraphNode] = []
    for node in nodes:
        result.append(node)
        pair = result[-2:]
        are_products = all(x.kind is Kind.MATMUL and x.previous is None for x in pair)
        if are_products and pair[0].nbytes > node.nbytes and pair[0] not in sources(node):
            result[-2:] = pair[::-1]
    return result


def _place_writes(nodes: list[GraphNode], users: Users) -> list[GraphNode]:
    """Let each new version take over the memory of the old one, copying first if that is still needed."""
    result = []
    for node in nodes:
        old = node.previous
        if old is not None:
            needed = users[old][-1] is not node or any(type(x) is View and x.node is old for x in node.args)
            if node.op != "commit" and (needed or old.kind in _GIVEN):
                node.previous = old = copy_of_memory(old)
                result.append(old)
            node.memory = old.memory
        result.append(node)
    return result


def copy_of_memory(node: GraphNode) -> GraphNode:
    """Return a new node with the same bytes."""
    dtype = node.where.dtype
    if dtype == BOOL:
        dtype = BYTE  # a cast to bool would change the bytes between the elements of a strided view
    elif dtype not in NATIVE or node.nbytes % dtype.itemsize:
        dtype = numpy.dtype(next(f"u{size}" for size in (8, 4, 2, 1) if not node.nbytes % size))
    where = dense((node.nbytes // dtype.itemsize,), dtype)
    if not node.nbytes:
        return GraphNode(Kind.UNSET, "", (), where, 0, None, None)
    return GraphNode(Kind.MAP, "cast", (View(node, where),), where, node.nbytes, dtype, None)
