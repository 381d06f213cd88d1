"""A routine as one pure call on flat arrays. Its derivative is another such call, and so on to any order."""

import functools
from collections.abc import Callable, Sequence

import numpy

from minipy.array.types import AnyArray, Kwargs
from minipy.array.values import Stored, host
from minipy.autodiff import tape
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.compiler.loops import checking
from minipy.compiler.loops.batches import across_cores
from minipy.compiler.loops.checkpoints import Checkpoints, run_whole
from minipy.compiler.loops.routine.builder import Builder
from minipy.compiler.loops.routine.ir import Buffer, Statement, Unrollable, influenced, used_in, written_in
from minipy.compiler.loops.routine.native import Memory, Native, Stopped, build
from minipy.compiler.loops.routine.simplify import without_dead
from minipy.compiler.loops.symbolic.adjoint import Sweep
from minipy.errors import NoGradientFuncError

Given = AnyArray | complex | None
"""What an input starts from. None stands for zeros."""
Shadows = dict[Buffer, Buffer]
"""The shadow of each given buffer that a gradient flows through."""


class Routine(Primitive):
    """Statements, with the given buffers that they take from operands and those that they give as results."""

    batches_as: "type[BatchedRoutine] | None" = None
    """What runs a batch of it, and of its derivatives, if the host's cores do not."""

    def __init__(self, name: str, statements: list[Statement], inputs: list[Buffer], outputs: list[Buffer]) -> None:
        super().__init__(name, OPAQUE, self.compute)
        self.differentiable = True
        self.statements, self.inputs, self.outputs = without_dead(statements, outputs), inputs, outputs
        self._active: dict[tuple[bool, ...], set[Buffer]] = {}
        self._gradients: dict[tuple[bool, ...], tuple[Routine, list[int], list[int]]] = {}

    @functools.cached_property
    def native(self) -> Native:
        return Native(self.statements)

    def memory(self, operands: Sequence[Given], others: Sequence[Buffer] = ()) -> Memory:
        """Return what each buffer holds at the start. The arrays may be the operands' own."""
        found: Memory = {}
        for buffer, x in zip(self.inputs, operands, strict=True):
            if x is not None:
                found[buffer] = numpy.ascontiguousarray(x, buffer.dtype).reshape(-1)
        for buffer in (*self.native.given, *self.outputs, *others):
            if buffer not in found:
                found[buffer] = numpy.zeros(buffer.size, buffer.dtype) if buffer.data is None else buffer.data
        return found

    def compute(self, *operands: Given) -> tuple[numpy.ndarray, ...]:
        """Return the results, given raw operands."""
        run_whole(self.native, memory := self.memory(operands))
        return self.results(memory)

    def results(self, memory: Memory) -> tuple[numpy.ndarray, ...]:
        """Return the results of a run, none of which is shared."""
        return tuple(
            memory[buffer] if buffer in self.native.written else memory[buffer].copy() for buffer in self.outputs
        )

    def over_batch(self, batched: tuple[bool, ...]) -> "BatchedRoutine":
        return (self.batches_as or BatchedRoutine)(self, batched)

    def active(self, wanted: Sequence[bool]) -> set[Buffer]:
        """Return the buffers that the gradient of some inputs flows through."""
        if (key := tuple(wanted)) not in self._active:
            starts = [x for x, asked in zip(self.inputs, key, strict=True) if asked]
            self._active[key] = influenced(self.statements, starts, True)
        return set(self._active[key])

    def _record(self, operands: Sequence[Given], out: tuple[Stored, ...], params: Kwargs) -> None:  # type: ignore[override]
        if any(tracked := list(map(tape.is_tracked, operands))):
            active = self.active(tracked)
            followed = tuple(x if buffer in active else None for buffer, x in zip(self.outputs, out, strict=True))
            tape.record(self, operands, followed, self._rule, self.saved(operands, out))

    def saved(self, operands: Sequence[Given], results: Sequence[Stored]) -> Sequence[Given]:
        """Return the operands from which the reverse sweep starts."""
        return operands

    def _rule(self, g: Sequence[AnyArray | None], wanted: tuple[bool, ...], *saved: Given) -> list[AnyArray | None]:
        try:
            routine, seeded, reached = self.gradient(wanted)
        except Unrollable as error:
            raise NoGradientFuncError(f"A loop under minipy.jit has no derivative of this order: {error}.") from None
        found = routine(*saved, *(_conjugate(g[k]) for k in seeded))
        by_input = dict(zip(reached, map(_conjugate, found), strict=True))
        return [by_input.get(k) for k in range(len(wanted))]

    def gradient(self, wanted: tuple[bool, ...]) -> "tuple[Routine, list[int], list[int]]":
        """Return the reverse sweep, the results whose cotangents it takes, and the inputs whose cotangents it gives."""
        if wanted not in self._gradients:
            active, builder = self.active(wanted), Builder()
            sweep = Sweep(builder, self.statements, active, outlives=lambda buffer: buffer.given)
            lasting = [
                x
                for x in dict.fromkeys([*self.inputs, *self.outputs, *used_in(self.statements)])
                if x.given and x in active
            ]
            shadows = {buffer: sweep.shadow(buffer.flat).buffer for buffer in lasting}
            for shadow in shadows.values():
                shadow.given = True
            sweep.live.update(lasting)
            forward = sweep.run()
            for buffer in lasting:
                sweep.fill(buffer)
            seeded = [k for k, buffer in enumerate(self.outputs) if buffer in active]
            reached = [k for k, asked in enumerate(wanted) if asked]
            routine = self._reversed(
                forward + builder.block.statements,
                self.inputs + [shadows[self.outputs[k]] for k in seeded],
                [shadows[self.inputs[k]] for k in reached],
                shadows,
            )
            routine.batches_as = self.batches_as
            self._gradients[wanted] = routine, seeded, reached
        return self._gradients[wanted]

    def _reversed(
        self, statements: list[Statement], inputs: list[Buffer], outputs: list[Buffer], shadows: Shadows
    ) -> "Routine":
        return Routine(self.backward_name, statements, inputs, outputs)


class BatchedRoutine(Routine):
    """A routine for each example of a batch, across the cores. The `batched` operands have the examples in front."""

    def __init__(self, each: Routine, batched: Sequence[bool]) -> None:
        Primitive.__init__(self, f"{each.name}, for a batch", OPAQUE, self.compute)
        self.differentiable, self._each, self._batched = True, each, tuple(batched)
        self.outputs, self._gradients = each.outputs, {}

    def compute(self, *operands: Given) -> tuple[numpy.ndarray, ...]:
        return across_cores(self._each.function, operands, self._batched)

    def over_batch(self, batched: tuple[bool, ...]) -> None:  # type: ignore[override]
        return None

    def active(self, wanted: Sequence[bool]) -> set[Buffer]:
        return self._each.active(wanted)

    def saved(self, operands: Sequence[Given], results: Sequence[Stored]) -> Sequence[Given]:
        return self._each.saved(operands, results)

    def gradient(self, wanted: tuple[bool, ...]) -> tuple[Routine, list[int], list[int]]:
        routine, seeded, reached = self._each.gradient(wanted)
        counts_trips = isinstance(self._each, LoopRoutine)  # each example's sweep starts from its own count
        batched = (self._batched[0] or counts_trips, *self._batched[1:], *[True] * len(seeded))
        if wanted not in self._gradients:
            self._gradients[wanted] = type(self)(routine, batched), seeded, reached
        return self._gradients[wanted]

    def _rule(self, g: Sequence[AnyArray | None], wanted: tuple[bool, ...], *saved: Given) -> list[AnyArray | None]:
        shaped = lambda c, x, batched: (c if batched else c.sum(axis=0)).reshape(x.shape)
        found = zip(super()._rule(g, wanted, *saved), saved, self._batched, strict=True)
        return [None if c is None else shaped(c, x, batched) for c, x, batched in found]


def _conjugate(x: AnyArray | None) -> AnyArray | None:
    return numpy.conjugate(x) if x is not None and x.dtype.kind == "c" else x


class LoopRoutine(Routine):
    """An outermost loop. Its first input is the most trips to run, and its first result how many it ran.

    Its second result says how it ended, and `finish` may change that in place.
    """

    def __init__(
        self,
        name: str,
        statements: list[Statement],
        inputs: list[Buffer],
        outputs: list[Buffer],
        finish: Callable[[Memory], None],
    ) -> None:
        super().__init__(name, statements, inputs, outputs)
        self.finish = finish
        self._ahead: tuple[numpy.ndarray, ...] | None = None

    def prepare(self, operands: Sequence[Given]) -> None:
        """Build this routine, and beside it the reverse sweep that each tape will ask for, and check them."""
        places = tape.sources(operands).values()
        sweeps = [self.gradient(tuple(place is not None for place in found))[0] for found in places]
        build([routine.native for routine in (self, *sweeps)])
        raw = [checking.TRIPS, *map(host, operands[1:])]
        for routine in (self, *sweeps):
            cotangents = [numpy.ones(buffer.size) for buffer in routine.inputs[len(raw) :]]
            checking.check(routine.native, routine.statements, routine.memory([*raw, *cotangents]))

    def try_out(self, operands: Sequence[Given]) -> tuple[Memory, Stopped | None]:
        """Run on raw operands. The `apply` that follows a whole run takes its results from here."""
        memory = self.memory(operands)
        try:
            run_whole(self.native, memory)
        except Stopped as stop:
            return memory, stop
        self.finish(memory)
        self._ahead = self.results(memory)
        return memory, None

    def compute(self, *operands: Given) -> tuple[numpy.ndarray, ...]:
        found, self._ahead = self._ahead, None
        if found is None:
            run_whole(self.native, memory := self.memory(operands))
            self.finish(memory)
            found = self.results(memory)
        return found

    def saved(self, operands: Sequence[Given], results: Sequence[Stored]) -> Sequence[Given]:
        return [results[0], *operands[1:]]

    def _reversed(
        self, statements: list[Statement], inputs: list[Buffer], outputs: list[Buffer], shadows: Shadows
    ) -> Routine:
        return BoundedSweep(self, statements, inputs, outputs, shadows)


class BoundedSweep(Routine):
    """The reverse sweep of an outermost loop."""

    def __init__(
        self,
        loop: LoopRoutine,
        statements: list[Statement],
        inputs: list[Buffer],
        outputs: list[Buffer],
        shadows: Shadows,
    ) -> None:
        # One stretch hands all the shadows on to the next, so none of them is dead.
        super().__init__(loop.backward_name, statements, inputs, [*outputs, *shadows.values()])
        self.outputs, self.loop, self.backwards = outputs, loop, set(shadows.values())

    @functools.cached_property
    def _checkpoints(self) -> Checkpoints:
        loop = self.loop
        return Checkpoints(loop.native, self.native, self.backwards, loop.outputs[0], loop.inputs[0])

    def compute(self, *operands: Given) -> tuple[numpy.ndarray, ...]:
        memory = self.memory(operands, self.loop.native.given)
        for buffer, x in zip(self.inputs, operands, strict=True):
            if x is not None and buffer in self.backwards:
                memory[buffer] = memory[buffer].copy()
        self._checkpoints.run(memory)
        return tuple(memory[buffer] for buffer in self.outputs)

    def _reversed(
        self, statements: list[Statement], inputs: list[Buffer], outputs: list[Buffer], shadows: Shadows
    ) -> Routine:
        return _SecondSweep(self, statements, inputs, outputs, shadows)


class _SecondSweep(Routine):
    """The reverse of such a sweep. The shadows of the first shadows are tangents: they go forwards, with the state."""

    def __init__(
        self,
        first: BoundedSweep,
        statements: list[Statement],
        inputs: list[Buffer],
        outputs: list[Buffer],
        shadows: Shadows,
    ) -> None:
        lasting = [buffer for buffer in written_in(statements) if buffer.given]
        super().__init__(first.backward_name, statements, inputs, [*outputs, *lasting])
        self.outputs, self._steering = outputs, (first.loop.outputs[0], first.loop.inputs[0])
        self._backwards = first.backwards | {shadow for x, shadow in shadows.items() if x not in first.backwards}

    @functools.cached_property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self.native, self.native, self._backwards, *self._steering)

    def compute(self, *operands: Given) -> tuple[numpy.ndarray, ...]:
        self._checkpoints.run(memory := self.memory(operands))
        return self.results(memory)
