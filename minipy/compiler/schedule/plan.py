"""From a finished trace to steps with addresses: all of compiling that does not depend on the target."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.access import is_foreign, is_stale, is_writable, may_be_tracked, storage_behind, with_layout
from minipy.array.storage import Storage
from minipy.array.values import Array, Scalar, Stored, Value, geometry_of, host, over, scalar
from minipy.autodiff import tape
from minipy.autodiff.host_call import INERT
from minipy.basics import layout, tree
from minipy.basics.layout import Geometry
from minipy.compiler.graph import passes
from minipy.compiler.graph.nodes import GraphNode, Kind, View
from minipy.compiler.schedule import memory
from minipy.compiler.schedule.fuse import Group, fuse
from minipy.compiler.schedule.kernel import FAILED, Division, Launch, Specialized, Work, launches, overwrites
from minipy.compiler.schedule.native import NativeLaunch
from minipy.compiler.schedule.products import Product
from minipy.compiler.schedule.provenance import Provenance, provenance_of, saved_bytes
from minipy.compiler.schedule.tiles import Tiles
from minipy.compiler.tracing.buffers import Untraceable
from minipy.compiler.tracing.host_step import HostStep
from minipy.compiler.tracing.trace import Trace
from minipy.transforms.weak import is_weak

# Positions in a call's table of addresses. The inputs follow, then the outputs, then the values of the floats.
SCRATCH, CONSTANTS, TABLE, FIRST_INPUT = range(FAILED + 1, FAILED + 5)

Step = Launch | Product | NativeLaunch | Tiles | GraphNode


class Input(NamedTuple):
    """A span of memory: it starts `shift` bytes from array number `array` of the call."""

    array: int
    shift: int
    nbytes: int
    must_be_writable: tuple[int, ...]  # the arrays in it that the trace could write through, if it wrote


class HostSegment(NamedTuple):
    """A Python call, with the table slot and the geometry of each array that it reads and fills."""

    step: HostStep
    reads: list[tuple[int, Geometry]]
    fills: list[tuple[int, Geometry]]


def _touched(step: Step) -> list[GraphNode]:
    if isinstance(step, GraphNode):
        own = [step.memory] if step.previous is not None else []
        return own + [view.node.memory for view in (*step.args, *step.info.results)]
    return [place[0] for place in step.places]


class Plan:
    """The steps of a program, and where each block of memory lies."""

    def __init__(
        self,
        trace: Trace,
        arrays: Sequence[Stored],
        result: Any,
        known: dict[int, Any],
        divide: Callable[[Work], Division],
        fixed_products: bool,
    ) -> None:
        """`known` has the objects that may be returned as they are. With `fixed_products`, the operands and
        results of matrix products keep their addresses from call to call."""
        self.float_count, self.generators, self.guards = (
            trace.float_count,
            list(trace.generators.values()),
            trace.guards,
        )
        self.loops = trace.loops
        self.inputs = [
            Input(
                span.members[0],
                span.low - geometry_of(arrays[span.members[0]]).offset,
                span.high - span.low,
                tuple(k for k in span.members if part.node is not original and arrays[k].flags.writeable),
            )
            for span, part, original in zip(trace.spans, trace.inputs, trace.originals, strict=True)
        ]
        self.written = [k for k, part in enumerate(trace.inputs) if part.node is not trace.originals[k]]
        self.outputs: list[Geometry] = []
        self.storages: list[Storage] = []  # the traced call's, for each of the outputs
        self._trace, self._arrays, self._known = trace, arrays, known
        self._results: list[GraphNode] = []
        self._positions: dict[int, int] = {}
        self.build_result = self._builder(result)
        nodes, results = passes.finish(
            trace.graph.nodes,
            self._results,
            [(trace.originals[k], trace.inputs[k].node) for k in self.written],
            fixed_products,
            trace.lowering.abilities.tiles,
        )
        del self._trace, self._arrays, self._known, self._results
        self.steps: list[Step] = []
        self.provenance: list[Provenance] = []  # of each step
        for step in fuse(nodes):
            if isinstance(step, Group):
                self.steps += launches(step, divide)
            elif step.kind is Kind.NATIVE:
                self.steps.append(NativeLaunch.of(step))
            elif step.kind is Kind.SWEEP:
                self.steps.append(Tiles(step))
            else:
                self.steps.append(Product.of(step) if step.kind is Kind.MATMUL else step)
            self.provenance += [provenance_of(step)] * (len(self.steps) - len(self.provenance))
        self.saved = saved_bytes(nodes)
        self._place(nodes, results, in_place=not fixed_products)
        by_kernel: dict[Any, list[Launch]] = {}
        for launch in (x for step in self.steps for x in (step.steps if isinstance(step, Tiles) else (step,))):
            if isinstance(launch, Launch):
                by_kernel.setdefault(launch.kernel, []).append(launch)
        self.kernels = {kernel: Specialized(kernel, uses) for kernel, uses in by_kernel.items()}

    def _place(self, nodes: Sequence[GraphNode], results: Sequence[GraphNode], in_place: bool) -> None:
        self.first_output = FIRST_INPUT + len(self.inputs)
        self.first_float = self.first_output + len(self.outputs)
        self.table_size = self.first_float + self.float_count
        places = {node.memory: (self.first_output + k, 0) for k, node in enumerate(results)}
        constants, size = [], 0
        for node in nodes:
            if node.kind is Kind.INPUT:
                places[node] = (FIRST_INPUT + node.info, 0)
            elif node.kind is Kind.FLOAT:
                places[node] = (TABLE, 8 * (self.first_float + node.info))
            elif node.kind is Kind.CONSTANT:
                places[node] = (CONSTANTS, size)
                constants.append(node)
                size += memory.aligned(node.nbytes)
        self.constants = aligned_block(size)
        for node in constants:
            self.constants[places[node][1] :][: node.nbytes] = node.info
            node.info = None
        offsets, self.scratch_size = memory.plan(
            [[m for m in _touched(step) if m not in places] for step in self.steps],
            {k: overwrites(step) for k, step in enumerate(self.steps) if in_place and isinstance(step, Launch)},
        )
        self.places = places | {block: (SCRATCH, offset) for block, offset in offsets.items()}

    def segments(self) -> list[list[Launch | Product] | HostSegment]:
        """Return the runs of native steps, and the Python calls between them."""
        result: list[Any] = []
        for step in self.steps:
            if isinstance(step, GraphNode):
                result.append(self._host_segment(step))
            elif result and isinstance(result[-1], list):
                result[-1].append(step)
            else:
                result.append([step])
        return result

    def _host_segment(self, node: GraphNode) -> HostSegment:
        def located(view: View) -> tuple[int, Geometry]:
            slot, start = self.places[view.node.memory]
            return slot, view.where._replace(offset=start + view.where.offset)

        step, reads = node.info, [*node.args, node.view] if node.info.writes else node.args
        bare = step._replace(results=[View(None, view.where) for view in step.results])  # type: ignore[arg-type]
        return HostSegment(bare, list(map(located, reads)), list(map(located, step.results)))

    def _builder(self, result: Any) -> Callable[[Sequence[Stored], Sequence[Storage]], Any]:
        """Return a function that makes a call's result from its arrays and its output storages."""
        if id(result) in self._known:
            return lambda arrays, storages: result
        if type(result) in (list, tuple):
            kind, members = type(result), [self._builder(member) for member in result]
            return lambda arrays, storages: kind([member(arrays, storages) for member in members])
        if type(result) is dict:
            named = {key: self._builder(member) for key, member in result.items()}
            return lambda arrays, storages: {key: member(arrays, storages) for key, member in named.items()}
        leaves = tree.leaves(result)
        if len(leaves) != 1 or leaves[0] is not result:
            members, shape = [self._builder(leaf) for leaf in leaves], tree.map_leaves(lambda _: None, result)
            return lambda arrays, storages: tree.with_leaves(shape, [member(arrays, storages) for member in members])
        if isinstance(result, Stored):
            return self._array_builder(result)
        if type(result) is numpy.ndarray and not result.dtype.hasobject and result.base is None:
            kept = result.copy(order="K")
            return lambda arrays, storages: kept.copy(order="K")
        if isinstance(result, (str, bytes)) and self._trace.formatted:
            raise Untraceable("it returns text that may be made from traced values")
        if type(result) not in INERT and not isinstance(result, Value):
            raise Untraceable(f"it returns a {type(result).__name__}, which a program cannot make")
        return lambda arrays, storages: result

    def _array_builder(self, x: Stored) -> Callable[[Sequence[Stored], Sequence[Storage]], Any]:
        buffers, kind = self._trace.buffers, type(x)
        for position, given in enumerate(self._arrays):
            if x is given:
                return lambda arrays, storages: finished(arrays[position])
        if not buffers.varies(x):
            if is_foreign(x):
                raise Untraceable("it returns a view of a plain NumPy array that is not an argument")
            buffers.make_varying(x)
        part, where = buffers.locate(x)
        writable = is_writable(x)
        if part.input is not None:
            return _view_of_input(self.inputs[part.input], where, writable)
        root = storage_behind(x).root
        if id(root) not in self._positions:
            self._positions[id(root)] = len(self.outputs)
            self.outputs.append(layout.geometry(root, root))
            self.storages.append(storage_behind(x))
            self._results.append(part.node)
        position, whole = self._positions[id(root)], writable and where == layout.geometry(root, root)

        def build(arrays: Sequence[Stored], storages: Sequence[Storage]) -> Any:
            storage = storages[position]
            data = storage.root if whole else _window(storage.root, where, writable)
            return over(data, storage) if kind is Array else finished(over(data, storage, kind))

        return build


def _window(root: numpy.ndarray, where: Geometry, writable: bool) -> numpy.ndarray:
    data = layout.window(root, where)
    if not writable:
        data.setflags(write=False)
    return data


def _view_of_input(source: Input, where: Geometry, writable: bool) -> Any:
    def build(arrays: Sequence[Stored], storages: Sequence[Storage]) -> Any:
        x = arrays[source.array]
        offset = geometry_of(x).offset + source.shift + where.offset
        data = _window(storage_behind(x).root, where._replace(offset=offset), writable and is_writable(x))
        return with_layout(x, data)

    return build


def finished(x: Any) -> Any:
    """Return a leaf of a result as eager code gives it."""
    if is_weak(x):
        return host(x)
    if type(x) is Scalar and may_be_tracked(x) and tape.is_tracked(x):
        return x
    on_card = type(x) is Scalar and is_stale(x) and x.context.device_type == "gpu"
    return scalar(host(x)) if type(x) is Scalar and x.dtype.kind != "b" and not on_card else x


def aligned_block(nbytes: int) -> numpy.ndarray:
    """Return unset bytes that start on a cache line."""
    block = numpy.empty(nbytes + memory.ALIGNMENT, numpy.uint8)
    return block[-layout.address(block) % memory.ALIGNMENT :][:nbytes]
