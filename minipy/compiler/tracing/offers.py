"""Primitives that offer a step of their own C++, which a program for the CPU runs in the place of a Python call."""

from collections.abc import Callable, Sequence
from typing import Any

from minipy.autodiff.primitive import Primitive
from minipy.basics.layout import Geometry
from minipy.compiler.graph.nodes import Graph, GraphNode, Kind, View, dense, same_places
from minipy.compiler.tracing.lower import Lowering, Traced
from minipy.native.steps import NativeStep

Planner = Callable[..., NativeStep | None]

_planners: dict[Primitive, Planner] = {}


def offer(primitive: Primitive, planner: Planner) -> None:
    """Let programs run `planner(*shapes, **params)` for a primitive whose operands have its result's dtype.

    `shapes` has None for an operand that is None. The planner returns None for a call that it cannot do.
    """
    _planners[primitive] = planner


def offered(
    lowering: Lowering, primitive: Primitive, operands: Sequence[Traced | None], params: dict[str, Any], out: Geometry
) -> GraphNode | None:
    """Return the node of a primitive's own step, if it has one for this call."""
    if primitive not in _planners or not lowering.abilities.native_steps or not _in_c_order(out):
        return None
    if 0 in out.shape or any(x and (x.operand.dtype != out.dtype or 0 in x.shape) for x in operands):
        return None
    step = _planners[primitive](*(x and x.shape for x in operands), **params)
    if step is None:
        return None
    args = tuple(x and _dense_view(lowering.graph, x) for x in operands)
    return lowering.graph.pure(Kind.NATIVE, primitive.name, args, out, step)


def _in_c_order(where: Geometry) -> bool:
    return same_places(where._replace(offset=0), dense(where.shape, where.dtype))


def _dense_view(graph: Graph, x: Traced) -> View:
    if type(x.operand) is View and x.operand.where.shape == x.shape and _in_c_order(x.operand.where):
        return x.operand
    return graph.materialized(x.operand, x.shape, x.operand.dtype)
