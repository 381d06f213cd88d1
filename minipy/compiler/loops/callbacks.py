"""A function that a solver calls back, read as a loop's body is, into a routine of its arguments and its closure."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from minipy.array.access import is_foreign, whole
from minipy.array.types import Function, Operand
from minipy.array.values import Array, Stored
from minipy.autodiff import tape
from minipy.compiler.loops.margins import with_margins
from minipy.compiler.loops.operation import Routine
from minipy.compiler.loops.plan import Lessons
from minipy.compiler.loops.reading.inputs import Inputs, ReadAgain
from minipy.compiler.loops.reading.loops import Reader
from minipy.compiler.loops.reading.piles import Piles
from minipy.compiler.loops.reading.world import Scope, World
from minipy.compiler.loops.routine.builder import TooLong
from minipy.compiler.loops.routine.ir import (
    Unrollable,
    bounds,
    is_static,
    new_array,
    written_in,
)
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number, operand_of
from minipy.compiler.loops.syntax.liveness import analysis
from minipy.compiler.loops.syntax.source import source_of
from minipy.compiler.tracing.trace import Trace
from minipy.dispatch.scope import current
from minipy.errors import NoGradientFuncError, user_line

_MOST_RESTARTS = 64


def _outermost() -> None:
    """Stands for the frame that calls the function."""


class CompiledCallback:
    """See `dispatch.observer.PureFunction`. `closure` is what the function reads now, until the caller takes it."""

    def __init__(
        self,
        function: Function,
        examples: Sequence[Operand],
        margins: Mapping[Function, Function],
        lessons: Lessons,
    ) -> None:
        algebra = Algebra(True, tape.depth(), lessons.room, lessons.tracked_math)
        world, b, source = World(Inputs(algebra, lessons.spans)), algebra.builder, source_of(_outermost.__code__)
        observer = current().observer  # of the caller: a bridge takes its place while `enclose` runs

        def enclose(x: Stored) -> Symbol | None:
            if is_foreign(x) and not ((observer is not None and observer.varies(x)) or tape.is_tracked(x)):
                return None
            return world.inputs.imported(whole(x) if type(x) is Array else x)  # type: ignore[return-value]

        algebra.enclose = enclose
        if source is None:
            raise Unrollable("minipy's own source cannot be found")
        names, piles = analysis(source.node), Piles(algebra, world, {}, lessons.room, False)
        top, reader = b.block, Reader(algebra, world, Scope(names.locals, names, source.code, {}), piles)
        reader.draws.manners = lessons.manners
        self._arguments = [new_array(numpy.shape(x), numpy.asarray(x).dtype, given=True) for x in examples]
        # A solver hands over Python's floats or NumPy's, and these raise for less.
        given = [Symbol(b.copy(ref), Form.ARRAY if ref.shape else Form.SCALAR) for ref in self._arguments]
        result = reader.call(function, given, {})
        if not is_number(result) or not is_static(shape := getattr(result, "shape", ())):
            raise Unrollable("its result is not an array of a fixed shape")
        self._result = new_array(shape, operand_of(result).dtype, given=True)
        b.set(self._result, operand_of(result))
        closure = world.inputs.operands
        outside = [slot for slot in world.values if slot.holder not in world.made]
        writes = not closure.keys().isdisjoint(written_in(top.statements))
        if outside or piles.by_list or reader.draws.streams or writes:
            raise Unrollable("it changes something outside itself, or draws random numbers")
        self.closure, self.closed, self._floated = list(closure.values()), len(closure), algebra.floated
        self._through_math = algebra.through_math
        inputs = [*(ref.buffer for ref in self._arguments), *closure]
        statements, self._margins = with_margins(top.statements, algebra, margins)
        self.may_branch = bool(self._margins.size)
        self._routine = Routine("a callback", top.statements, inputs, [self._result.buffer])
        self._branches = Routine("a callback's branches", statements, inputs, [self._margins] * self.may_branch)

    def drops_gradient(self, wanted: Sequence[bool]) -> bool:
        """Tell whether `float` or `math` takes a value that depends on the wanted operands."""
        return bool(self._floated) and not self._routine.active(wanted).isdisjoint(self._floated)

    def lines_of_math(self) -> set[str]:
        """Return the lines on which `minipy.math` takes something that an operand could make tracked."""
        active = self._routine.active([True] * len(self._routine.inputs)) if tape.is_recording() else set()
        return {line for line, args in self._through_math.items() if not active.isdisjoint(args)}

    def _apply(self, routine: Routine, operands: Sequence[Operand]) -> Any:
        if self.drops_gradient(list(map(tape.is_tracked, operands))):
            raise NoGradientFuncError("A solver's callback drops a gradient by float() or math. Use minipy.numpy.")
        try:  # now, while the caller can still turn to Python
            for places in tape.sources(operands).values():
                routine.gradient(tuple(place is not None for place in places))
        except Unrollable as error:
            raise NoGradientFuncError(f"A solver's compiled callback has no derivative: {error}.") from None
        return routine.apply(*(x.reshape(-1) if isinstance(x, Stored) else x for x in operands))[0]

    def __call__(self, *operands: Operand) -> Any:
        return self._apply(self._routine, operands).reshape(bounds(self._result.shape))[()]

    def margins(self, *operands: Operand) -> Any:
        """Return a vector with a member that changes sign wherever the function changes branch."""
        return self._apply(self._branches, operands)

    def bound(self, closure: Sequence[Operand], margins: bool = False) -> Function:
        """Return it, or its margins, as a quick function of NumPy's arrays, for one thread."""
        routine = self._branches if margins else self._routine
        memory = routine.memory([*[None] * len(self._arguments), *closure])  # type: ignore[list-item]
        places = [memory.setdefault(x.buffer, numpy.zeros(x.buffer.size, x.dtype)) for x in self._arguments]
        places = [place.reshape(bounds(x.shape)) for place, x in zip(places, self._arguments, strict=True)]
        for buffer in (memory.keys() & routine.native.written) - {x.buffer for x in self._arguments}:
            memory[buffer] = memory[buffer].copy()
        run, shape = routine.native.bound(memory), (-1,) if margins else bounds(self._result.shape)
        out = memory[routine.outputs[0]].reshape(shape)

        def call(*args: Operand) -> Any:
            for place, x in zip(places, args):  # noqa: B905  # `strict` would cost as much as the routine
                place[...] = x
            run()
            return out.copy() if shape else out[()]

        return call


def read_callback(
    function: Function,
    examples: Sequence[Operand],
    moving: Sequence[bool],
    margins: Mapping[Function, Function],
) -> tuple[CompiledCallback, list[Stored]] | str:
    """Return a function's routine and the arrays that it reads, or the reason why it has none."""
    profiler, lessons = sys.getprofile(), Lessons()
    try:
        if hasattr(profiler, "spares_primitives"):  # none of the user's code runs here
            sys.setprofile(None)
        for _ in range(_MOST_RESTARTS):
            try:
                found = CompiledCallback(function, examples, margins, lessons)
            except ReadAgain:
                continue
            if lines := found.lines_of_math() - lessons.tracked_math:
                lessons.tracked_math |= lines
                continue
            closure, found.closure = found.closure, []
            if found.drops_gradient([*moving, *map(tape.is_tracked, closure)]):
                return "it drops a gradient by float() or the math module, of which Python must warn"
            return found, closure
        return "it uses too many overlapping arrays"
    except Unrollable as error:
        return str(error) + f" ({error.line})" * bool(error.line)
    except (TooLong, RecursionError):
        return "it is too long"
    except Exception as error:  # Python can still run the function, so a fault here must not fail the call
        return f"the compiler failed: {error!r}"
    finally:
        if hasattr(profiler, "spares_primitives"):
            sys.setprofile(profiler)


def compiled_callback(trace: Trace, caller: str, *request: Any) -> tuple[CompiledCallback, list[Stored]] | None:
    """Answer `Observer.compiled`. If the function cannot be read, the call goes on eagerly."""
    if trace.problem is not None:
        return None
    if isinstance(found := read_callback(*request), str):
        trace.abandon(f"a callback of {caller} cannot be compiled, because {found}")
        return None
    trace.note_loop(f"the callbacks of {caller} at {user_line()} are compiled")
    return found
