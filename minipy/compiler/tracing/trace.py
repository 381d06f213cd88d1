"""Recording one real call. The core tells a trace of each primitive call, write, host call and look at a value."""

import contextlib
import functools
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy

from minipy.array.access import is_foreign, layout_of, storage_behind
from minipy.array.types import Args, Function, Kwargs, Operand
from minipy.array.values import Array, Stored, geometry_of, host
from minipy.autodiff.host_call import INERT, Handle, name_of_call, stored_in
from minipy.autodiff.kinds import DATA_MOVEMENT, OPAQUE
from minipy.autodiff.primitive import Primitive, fill
from minipy.autodiff.writes import write_raw
from minipy.basics import generators, layout
from minipy.compiler.graph.nodes import BOOL, NATIVE, Const, Graph, GraphNode, Kind, View, dense
from minipy.compiler.tracing.buffers import UNSET, Buffers, Untraceable, bytes_of, spans
from minipy.compiler.tracing.doubts import Doubts
from minipy.compiler.tracing.host_step import Exchanged, HandleSlot, HostStep, Slot, rebuilt
from minipy.compiler.tracing.lower import Abilities, Lowering, Traced
from minipy.compiler.tracing.offers import offered
from minipy.compiler.tracing.postponing import all_finite
from minipy.compiler.tracing.signature import PROMOTES_BY_VALUE
from minipy.dispatch.monitor import here
from minipy.dispatch.observer import Observer
from minipy.errors import user_line
from minipy.numpy._arranging.indexing import NONZERO
from minipy.transforms.weak import Weak, fits, is_weak, weak

MOST_STEPS = 200_000
"""A trace of more calls than this runs eagerly: compiling it would cost more than it is likely to save."""

_MOST_ANSWERED_BYTES = 64 << 20  # of copies; beyond it, a trial runs loops again
_NOWHERE = dense((0,), BOOL)


def _recording(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a hook harmless: whatever goes wrong in it, the call goes on eagerly."""

    @functools.wraps(method)
    def hook(self: "Trace", *args: object) -> Any:
        if self.problem is None:
            try:
                return method(self, *args)
            except Untraceable as error:
                self.abandon(str(error))
            except Exception as error:
                self.abandon(f"a step could not be recorded: {type(error).__name__}: {error}")
        return None

    return hook


class Trace(Observer):
    """The graph of one call, built as it runs. `problem` says why it cannot be compiled, if it cannot."""

    def __init__(
        self,
        abilities: Abilities,
        arrays: Sequence[Stored],
        floats: Sequence[Weak],
        reachable: Iterable[generators.Generator],
    ) -> None:
        self.graph = Graph()
        self.lowering = Lowering(self.graph, abilities)
        self.buffers = Buffers(self.graph)
        self.problem: str | None = None
        self.guards: dict[str, int] = {}
        self.loops: dict[str, int] = {}
        self._unrolled = ""
        """What became of the function's loops, each with how often."""
        self.fragile = False  # whether a guard is on a value that is unlikely to come again
        self.formatted = False
        self.doubts = Doubts()
        self.may_be_slower = False  # than eager calls, for a reason that no count of steps shows
        self.dropped_at: set[str] = set()  # the lines that have warned of dropping a gradient
        self.output: list[tuple[Callable[..., object], tuple[object, ...]]] = []
        """The calls that put text out, which follow each run."""
        self.stdout = sys.stdout
        self.identified: Container[int] = ()  # the objects that have a guard on their identity
        self.hides_types = False  # whether the code may ask for a number's `type`, which a stand-in would not have
        self.has_changed_state: Callable[[], bool] = lambda: False
        self.generators: dict[int, Any] = {}
        self.watch = generators.Watch(reachable)
        self.spans = spans(arrays)
        self.inputs = [self.buffers.define_input(arrays[s.members[0]], s, k) for k, s in enumerate(self.spans)]
        self.originals = [part.node for part in self.inputs]
        self.overwritten: dict[int, numpy.ndarray] = {}
        """The bytes that each input held before the first write to it."""
        self.exchanged: list[Exchanged] = []
        """What loops and steps with effects took and gave, so that the new program can be tried without them."""
        self.float_count = len(floats)
        for position, x in enumerate(floats):
            self.buffers.define(x, self.graph.add(Kind.FLOAT, "", (), geometry_of(x), position))
        self.steps, self.most_steps = 0, MOST_STEPS
        self._answered_bytes, self._caller = 0, here()
        self._solvers: dict[int, Function] = {}  # a rounding in what these take moves a result by its tolerance
        self._handles: dict[int, tuple[Handle, HandleSlot]] = {}
        self._calls: dict[Any, list[GraphNode]] = {}

    def abandon(self, reason: str) -> None:
        """Stop recording; the call goes on eagerly."""
        self.problem = self.problem or f"{reason} ({user_line()})"

    def saw_exception(self) -> None:
        """A call failed. If the function goes on, it has caught that."""
        self.abandon("a NumPy call raised an exception, so the path taken may depend on the data")

    def inside_host_call(self) -> Observer:
        return _Bystander(self)

    def recomputing(self) -> None:
        self.graph.forget_repeats()
        self._calls.clear()

    def varies(self, x: Stored) -> bool:
        """Tell whether a value may differ in another call."""
        return self.problem is None and self.buffers.holds_varying(x)

    def written(self) -> list[int]:
        """Return the positions of the call's arrays that lie in memory which it has written to."""
        changed = [part.node is not original for part, original in zip(self.inputs, self.originals, strict=True)]
        return [k for span, is_changed in zip(self.spans, changed, strict=True) if is_changed for k in span.members]

    def saw_text(self, x: Stored) -> None:
        """A value was formatted, into a string that any code may act on."""
        if self.varies(x):
            self.formatted = True
            self.peek(x)

    def settle_types(self, conditions: Iterable[Stored]) -> None:
        """Guard the choices that some numbers have their types from."""
        for condition in conditions:
            self.peek(condition)

    @contextlib.contextmanager
    def whatever_the_type(self) -> Iterator[None]:
        """Do steps that give the same for a Python float as for one of NumPy's."""
        doubts, self.doubts = self.doubts, Doubts()
        try:
            yield
        finally:
            self.doubts = doubts

    @_recording
    def constant(self, x: Stored) -> None:
        """An array was made from Python objects."""
        self.buffers.define(x)

    def _count(self) -> None:
        """Check what must hold at every step."""
        self.steps += 1
        site = here()
        # Later calls may come from another line than this one.
        self.graph.site = None if site and self._caller and site[:2] == self._caller[:2] else site
        if self.steps > (limit := min(self.most_steps, MOST_STEPS)):
            cause = f"{self._unrolled}, and " if self._unrolled else ""
            raise Untraceable(f"{cause}its trace is past the limit of {limit:,} steps")
        if raises_on_float_errors():
            raise Untraceable("numpy.errstate asks for floating-point errors, which kernels do not raise")

    def _traced(self, x: Operand) -> Traced:
        seen = layout_of(x) if isinstance(x, Stored) and not is_weak(x) else host(x)
        return Traced(self.buffers.operand(x), seen)

    @_recording
    def call(
        self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any], out: Stored | tuple[Stored, ...]
    ) -> None:
        """A primitive gave `out`."""
        self._count()
        if self.doubts:
            self.settle_types(self.doubts.after(primitive, operands, out))
        buffers, outs = self.buffers, out if isinstance(out, tuple) else (out,)
        if not any([buffers.varies(x) for x in operands]):  # a list, since each may raise
            uniform = None
            if primitive.function is fill.function and not getattr(operands[0], "ndim", 0) and outs[0].dtype in NATIVE:
                uniform = UNSET if operands[0] is None else Const.of(host(operands[0]), outs[0].dtype)
            for x in stored_in(outs):
                buffers.define(x, uniform=uniform)
            return
        traced = [self._traced(x) for x in operands if x is not None]
        if isinstance(out, Stored) and len(traced) == len(operands) and not _dtype_may_vary(primitive, traced, out):
            if params.get("chained") and not all(map(all_finite, (*operands, out))):
                self.lowering.expects_finite = False
            node = self.lowering.call(primitive, traced, params, geometry_of(out))
            if node is not None:
                if params.get("chained") and node.kind is Kind.MATMUL:
                    self._note_guard("that the backward pass of a matrix product meets no inf or NaN")
                buffers.define(out, node)
                return
        given = iter(traced)
        spaced = [None if x is None else next(given) for x in operands]
        if isinstance(out, Stored) and (node := offered(self.lowering, primitive, spaced, params, geometry_of(out))):
            buffers.define(out, node)
            return
        # No kernel does this. A primitive is pure, so a repeat of the call shares the first one's results.
        key = (primitive, tuple((x.operand, x.shape, type(x.seen)) for x in traced), tuple(params.items()))
        if key in self._calls:
            for x, node in zip(stored_in(outs), self._calls[key], strict=True):
                buffers.define(x, node)
        else:
            step = self._host_step(primitive.name, primitive.function, tuple(operands), params, out, primitive)
            self._calls[key] = [view.node for view in step.results]

    @_recording
    def write(self, target: Array, value: Stored | complex, index: Sequence[Any], accumulate: bool) -> None:
        """A write is about to happen."""
        self._count()
        buffers = self.buffers
        buffer = buffers.of(target)
        if is_foreign(target) and buffer.parts is None:
            raise Untraceable("it writes to a plain NumPy array that is not an argument")
        if buffer.exposed:
            raise Untraceable("it writes to an array after handing its values to other code")
        if buffer.parts is None:
            if not any([buffers.varies(x) for x in (value, *index)]):
                buffer.uniform = None
                buffer.snapshots.clear()
                return
            buffers.make_varying(target)
        part, where = buffers.locate(target)
        if part.input is not None and part.input not in self.overwritten:
            self.overwritten[part.input] = bytes_of(target, self.spans[part.input]).copy()
        positions = [self._traced(x) for x in index]
        node = self.lowering.write(part.node, where, self._traced(value), positions, accumulate)
        if node is None:
            views: list[View] = []
            args = (Slot(-1, numpy.ndarray), *self._template((value, list(index), accumulate), views))
            step = HostStep("write", write_raw, args, {}, None, [], writes=True)
            node = self.graph.add(Kind.CALL, "write", views, where, step, previous=part.node)
        part.node = node

    @_recording
    def peek(self, x: Stored) -> None:
        """Python code is about to act on the value of `x`, so the program holds only for that value."""
        buffer = self.buffers.of(x)
        buffer.exposed |= x.size > 1
        self.settle_types(self.doubts.behind((x,)))
        if buffer.parts is None or not x.size:
            return
        data, operand = numpy.asarray(x._host()), self.buffers.operand(x)
        self._note_guard(f"the value of a {x.dtype} {'array' if data.ndim else 'scalar'}")
        self.fragile |= data.dtype.kind in "fc"
        if data.dtype not in NATIVE:
            self._host_step("guard", numpy.ndarray.tobytes, (cast(Any, x)[...],), {}, data.tobytes())
        elif type(operand) is View:
            where = dense(data.shape, BOOL)
            differs = self.graph.map("differs", (operand, self.buffers.constant(data)), where, data.dtype)
            self.graph.pure(Kind.CHECK, "check", (View(differs, where),), where)

    def note_loop(self, text: str) -> None:
        """Add a line about a loop to what `explain` shows."""
        self.loops[text] = self.loops.get(text, 0) + 1

    def note_unrolled(self, text: str) -> None:
        """Say why a loop is traced trip by trip, which is also the likely cause if the trace grows too long."""
        self.note_loop(text)
        self._unrolled = text

    def _note_guard(self, what: str) -> None:
        text = f"{what} ({user_line()})"
        self.guards[text] = self.guards.get(text, 0) + 1

    @_recording
    def before_host_call(self, effects: Any) -> None:
        """A function on NumPy arrays is about to run. `effects` is as for `call_on_host`."""
        if effects not in (None, True) and self.watch.moved(effects):
            raise Untraceable(UNRECORDED_DRAW)

    def called_back(self, function: Function) -> None:
        self._solvers[id(function)] = function
        if self.has_changed_state():
            self.abandon(
                "a solver's callback may have changed its state, which a program would do a fixed number of times"
            )

    @_recording
    def host_call(
        self, function: Function, args: Args, kwargs: Kwargs, result: Any, made: list[Stored], effects: Any
    ) -> Any:
        """A function on NumPy arrays gave `result`, in which `made` are new. Returns it with its floats traced."""
        self._count()
        self.settle_types(self.doubts.behind((args, kwargs)))
        if effects is True and (self.output or self.has_changed_state()):
            raise Untraceable(f"it calls {name_of_call(function)} after it has printed or changed its state")
        varying = [x for x in stored_in((args, kwargs)) if self.buffers.varies(x)]
        if effects is None and not varying:
            for x in made:
                if self.buffers.find(x) is None:
                    self.buffers.define(x)
            return None
        if effects not in (None, True):
            self.generators[id(effects)] = effects
            self.watch.note(effects)
        if len(stored_in((result,))) > len(made):
            # Part of the result is a view of an argument, and which part may depend on the values.
            if made or effects is not None:
                raise Untraceable(f"{name_of_call(function)} returned a view of its argument")
            for x in varying:
                self.peek(x)
            return None
        is_draw = effects not in (None, True) and not self.hides_types
        result = rebuilt(lambda x: weak(x) if type(x) is float or (is_draw and fits(x)) else x, result)
        self._host_step(name_of_call(function), function, args, kwargs, result, effects=effects is not None)
        return result

    def _template(self, arguments: Any, views: list[View], values: list[numpy.ndarray] | None = None) -> Any:
        """Return arguments with a slot for each array, adding its view to `views` and a copy of it to `values`."""
        slots: dict[int, Any] = {}

        def member(x: Any) -> Any:
            if type(x) is Handle:
                return self._handles[id(x)][1]
            if not isinstance(x, Stored) and type(x) is not numpy.ndarray:
                if stored_in((x,)):
                    raise Untraceable(f"it passes arrays to NumPy inside a {type(x).__name__}")
                return host(x)
            if id(x) not in slots:
                operand = self.buffers.operand(x)
                kind = numpy.ndarray if isinstance(x, Array) else x._python if is_weak(x) else numpy.generic
                if type(operand) is Const and kind is not numpy.ndarray:
                    slots[id(x)] = operand.value if kind is numpy.generic else kind(operand.value)
                else:
                    where = dense(x.shape, x.dtype)
                    views.append(operand if type(operand) is View else View(self.graph.block(operand, where), where))
                    slots[id(x)] = Slot(len(views) - 1, kind)
                    if values is not None:
                        values.append(numpy.array(host(x)))
            return slots[id(x)]

        return rebuilt(member, arguments)

    def _host_step(
        self,
        name: str,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        result: Any,
        primitive: Primitive | None = None,
        effects: bool = False,
    ) -> HostStep:
        """Record a Python call that each run repeats. What is no array in its result becomes a guard."""
        views: list[View] = []
        exchanged = Exchanged([], [])
        answered = effects or id(function) in self._solvers
        if primitive is not None and OPAQUE in primitive.kind:  # a loop has a check of its own, and may take long
            self._answered_bytes += sum(x.nbytes for x in stored_in((args, result)))
            answered = self._answered_bytes <= _MOST_ANSWERED_BYTES
        if answered:
            self.exchanged.append(exchanged)
        args, kwargs = self._template((args, kwargs), views, exchanged.given if answered else None)
        call = self.graph.add(Kind.CALL, name, views, _NOWHERE)
        results: list[View] = []
        nodes: dict[int, GraphNode] = {}

        def member(x: Any) -> Any:
            if isinstance(x, Stored):
                if x.dtype.hasobject:
                    raise Untraceable("it computes with Python objects in an array")
                root = storage_behind(x).root
                if id(root) not in nodes:
                    nodes[id(root)] = self.graph.add(Kind.RESULT, "", (), layout.geometry(root, root))
                    self.buffers.define(x, nodes[id(root)])
                results.append(View(nodes[id(root)], geometry_of(x)))
                if answered:
                    exchanged.results.append(numpy.array(host(x)))
                return Slot(len(results) - 1, x._python if is_weak(x) else numpy.ndarray)
            if type(x) is Handle:
                self._handles[id(x)] = x, HandleSlot()
                return self._handles[id(x)][1]
            if type(x) not in INERT:
                raise Untraceable(f"{name} returned a {type(x).__name__}, which a program cannot follow")
            if x is not None:
                self._note_guard(f"the result of {name}")
                self.fragile |= type(x) is complex
            return x

        call.info = HostStep(
            name, function, args, kwargs, rebuilt(member, result), results, primitive, answered=answered
        )
        if primitive is NONZERO:
            self._note_guard("the count of a mask")
            self.fragile = True
        return call.info


UNRECORDED_DRAW = "it draws from a random generator that minipy does not record; use minipy.numpy.random"


def raises_on_float_errors() -> bool:
    """Tell whether NumPy is set to do more than warn about a floating-point error."""
    modes = numpy.geterr().values()
    return "raise" in modes or "call" in modes


def _dtype_may_vary(primitive: Primitive, operands: Sequence[Traced], out: Stored) -> bool:
    """NumPy 1 widens an array of small integers as far as a scalar's value needs. A host step guards the dtype."""
    if not PROMOTES_BY_VALUE or DATA_MOVEMENT in primitive.kind:
        return False
    if out.dtype.kind not in "iu":  # a large int widens narrow floats too
        narrow = any(x.shape and x.operand.dtype.kind == "f" and x.operand.dtype.itemsize < 8 for x in operands)
        return narrow and any(type(x.seen) is int and type(x.operand) is View for x in operands)
    scalars = [x.operand for x in operands if not x.shape and type(x.operand) is View]
    arrays = [x.operand.dtype for x in operands if x.shape and x.operand.dtype.kind in "iu"]
    return any(not numpy.can_cast(scalar.dtype, dtype) for scalar in scalars for dtype in arrays)


class _Bystander(Observer):
    """Stands in for a trace during a host call, which is recorded as a whole and not step by step."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def _notice(self, *values: object, **named: object) -> None:
        if any(map(self._trace.varies, stored_in((values, named)))):
            self._trace.abandon("a callback or a custom operator uses a traced array that is not its argument")

    call = write = peek = host_call = _notice
