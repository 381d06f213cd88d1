"""Making the transpose of a product where that is what gets read, as for the gradient of `k` in `q @ k.T`."""

from collections.abc import Sequence

from minipy.basics import layout
from minipy.basics.layout import Geometry
from minipy.compiler.graph.nodes import BOOL, GraphNode, Kind, Users, View, covers, dense

_SMALLEST = 1 << 15  # bytes. Less can be read in any order, from the nearest cache


def _transposed(where: Geometry) -> Geometry:
    shape, strides = ((*sizes[:-2], sizes[-1], sizes[-2]) for sizes in (where.shape, where.strides))
    return where._replace(shape=shape, strides=strides)


def _after_turning(view: Geometry, product: Geometry) -> Geometry | None:
    """Return where a view's elements lie once each matrix of a product is stored as its transpose."""
    (m, n), size = product.shape[-2:], product.dtype.itemsize
    moved = {(m, n * size): size, (n, size): m * size}
    strides = []
    for length, stride in zip(view.shape, view.strides, strict=True):
        if length > 1 and stride % (m * n * size) and (length, stride) not in moved:
            return None
        strides.append(moved.get((length, stride), stride))
    return None if view.offset or view.dtype != product.dtype else view._replace(strides=tuple(strides))


def _reads_across(reader: GraphNode, product: GraphNode) -> bool:
    """Tell whether a node's innermost loop runs down the columns of a product."""
    where = reader.where
    last = [axis for axis in layout.axis_order(where.strides) if where.shape[axis] > 1][-1:]
    return reader.kind in (Kind.MAP, Kind.WRITE) and all(
        [x.where.strides[axis] for axis in last] == [product.where.strides[-2]]
        and _after_turning(x.where, product.where)
        for x in reader.args
        if type(x) is View and x.node is product
    )


def turn_products(nodes: Sequence[GraphNode], users: Users) -> None:
    """Turn each product that is only read across, so that no kernel has to. A user of None is the caller."""
    for node in nodes:
        where, size = node.where, node.where.dtype.itemsize
        if node.kind is not Kind.MATMUL or node.nbytes < _SMALLEST or not covers(where, node.nbytes):
            continue
        found = list(dict.fromkeys(users[node]))
        readers = [user for user in found if user is not None and user.previous is not node]
        tests = [user for user in readers if user.op == "nonfinite" and user.args[0] == node.view]
        others = [user for user in readers if user not in tests]
        if len(readers) < len(found) or where.strides[-2:] != (where.shape[-1] * size, size):
            continue
        if not others or not all(_reads_across(reader, node) for reader in others):
            continue
        for reader in others:
            reader.args = tuple(
                View(node, _after_turning(x.where, where) or x.where) if type(x) is View and x.node is node else x
                for x in reader.args
            )
        node.args = tuple(View(x.node, _transposed(x.where)) for x in node.args[::-1])
        node.where = _transposed(where)._replace(strides=(*where.strides[:-2], where.shape[-2] * size, size))
        for test in tests:  # only a guard reads these, and in any order
            test.args, test.where = (node.view,), dense(node.where.shape, BOOL, layout.axis_order(node.where.strides))
            for check in filter(None, users[test]):
                check.args, check.where = (test.view,), test.where
