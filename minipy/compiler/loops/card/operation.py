"""Routines that run on a card. Each has a twin on the host, which does a call if the card fails to."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import numpy

from minipy.array.storage import upload
from minipy.array.values import host
from minipy.autodiff import tape
from minipy.compiler.loops.card.checking import check
from minipy.compiler.loops.card.launch import CardFailure, CardNative, NeedsPython, fetched, on_card
from minipy.compiler.loops.operation import BoundedSweep, Given, LoopRoutine, Routine, Shadows
from minipy.compiler.loops.routine.ir import Buffer, Statement
from minipy.compiler.loops.routine.native import Memory, Stopped
from minipy.compiler.loops.routine.simplify import SMALL
from minipy.dispatch.scope import current
from minipy.engines.cupy.engine import CuPyEngine
from minipy.errors import warn

Results = tuple[numpy.ndarray, ...]


class _OnCard(Routine):
    """Keeps large buffers on the card, and small ones, which steer the run, on the host."""

    _engine: CuPyEngine
    _twin: Routine
    _failed = False

    def beside(self, twin: Routine, engine: CuPyEngine) -> Routine:
        """Return this routine, once it knows its twin and its card."""
        self._twin, self._engine = twin, engine
        self._tables: Memory = {}
        return self

    @functools.cached_property
    def native(self) -> CardNative:
        return CardNative(self.statements, self._engine)

    def over_batch(self, batched: tuple[bool, ...]) -> None:  # type: ignore[override]
        """One example already fills the card, so a batch is one launch after another."""
        return None

    def memory(self, operands: Sequence[Given], others: Sequence[Buffer] = ()) -> Memory:
        found: Memory = {}
        for buffer, x in zip(self.inputs, operands, strict=True):
            if x is not None:
                found[buffer] = x.astype(buffer.dtype, order="C", copy=False).reshape(-1)  # type: ignore[union-attr]
        for buffer in (*self.native.given, *self.outputs, *others):
            if buffer not in found:
                found[buffer] = self._initial(buffer)
        return found

    def _initial(self, buffer: Buffer) -> numpy.ndarray:
        if buffer.data is None:
            return (self._engine.xp if buffer.size > SMALL else numpy).zeros(buffer.size, buffer.dtype)
        if buffer not in self._tables:
            self._tables[buffer] = upload(self._engine, buffer.data) if buffer.size > SMALL else buffer.data
        return self._tables[buffer]

    def _sent(self, operands: Sequence[Given]) -> list[Given]:
        """Return the host's operands with the large ones on the card."""
        arrays = [None if x is None else numpy.asarray(x) for x in operands]
        return [upload(self._engine, x) if x is not None and x.size > SMALL else x for x in arrays]

    def _from_host(self, operands: Sequence[Given]) -> Results:
        return tuple(fetched(self._engine, x) if x.size > SMALL else x for x in super().compute(*self._sent(operands)))

    def _from_card(self, operands: Sequence[Given]) -> Results:
        def placed(x: Given) -> Given:
            if x is None or numpy.isscalar(x):
                return x if x is None else numpy.asarray(x)
            return x if x.size > SMALL else fetched(self._engine, x)  # type: ignore[union-attr,arg-type]

        return tuple(x if x.size > SMALL else upload(self._engine, x) for x in super().compute(*map(placed, operands)))

    def _tried(self, run: Callable[[Sequence[Given]], Results], operands: Sequence[Given]) -> Results | None:
        if self._failed:
            return None
        try:
            with on_card(self._engine):
                return run(operands)
        except NeedsPython:
            return None
        except CardFailure as failure:
            self._failed = True
            warn(f"minipy.jit runs {self.name} on the host from now on, because {failure}.", RuntimeWarning)
            return None

    def compute(self, *operands: Given) -> Results:
        return self._tried(self._from_host, operands) or self._twin.compute(*operands)

    def compute_resident(self, *operands: Given) -> Results | None:
        """Return the results on the card, given numbers and arrays that are there; or None if the host must."""
        return self._tried(self._from_card, operands)

    def _reversed(
        self, statements: list[Statement], inputs: list[Buffer], outputs: list[Buffer], shadows: Shadows
    ) -> Routine:
        twin = self._twin._reversed(statements, inputs, outputs, shadows)
        if isinstance(self, LoopRoutine):
            return _CardSweep(self, statements, inputs, outputs, shadows).beside(twin, self._engine)
        return _OnCard(self.backward_name, statements, inputs, outputs).beside(twin, self._engine)


class _CardSweep(_OnCard, BoundedSweep):
    """The reverse sweep of an outermost loop."""


class _CardLoop(_OnCard, LoopRoutine):
    """An outermost loop. Until it has been tried out, a failure of the card leaves the loop unrolled."""

    def prepare(self, operands: Sequence[Given]) -> None:
        places = tape.sources(operands).values()
        sweeps = [self.gradient(tuple(place is not None for place in found))[0] for found in places]
        with on_card(self._engine):
            for routine in (self, *sweeps):
                check(self._engine, routine, list(map(host, operands)))

    def try_out(self, operands: Sequence[Given]) -> tuple[Memory, Stopped | None]:
        with on_card(self._engine):
            return super().try_out(self._sent(operands))

    def _sent(self, operands: Sequence[Given]) -> list[Given]:
        return super()._sent(operands) if self._ahead is None else list(operands)


def card_loop(
    name: str,
    statements: list[Statement],
    inputs: list[Buffer],
    outputs: list[Buffer],
    finish: Callable[[Memory], None],
) -> LoopRoutine:
    """Return a `LoopRoutine` that runs on the present context's card."""
    engine = cast(CuPyEngine, current().engine)  # with any other engine on a card, nothing is traced
    routine = _CardLoop(name, statements, inputs, outputs, finish)
    routine.beside(LoopRoutine(name, statements, inputs, outputs, finish), engine)
    return routine
