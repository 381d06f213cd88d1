"""Draws that cannot be made ahead, since their order or their parameters follow the data: the routine asks for each.

It asks a copy of the generator, whose first state is one of its inputs and whose last is one of its results. So it
stays pure. Each run counts its draws from zero, and a stretch that runs again for a gradient finds them in a log.
"""

import copy
import pickle
import threading
from collections.abc import Callable, Sequence

import numpy

from minipy.autodiff.host_call import Handle
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.basics import generators
from minipy.compiler.loops.routine.builder import Builder
from minipy.compiler.loops.routine.ir import INT, Buffer, Call, Ref, new_array

Source = numpy.random.Generator | numpy.random.RandomState
Draw = Callable[..., object]
"""Takes a generator, and the parameters that vary."""

_SPARE_WORDS = 64  # the length of a pickled state varies a little


class _Log(threading.local):
    def __init__(self, source: Source) -> None:
        self.generator = copy.deepcopy(source)
        self.draws: list[object] = []


class Asked:
    """The draws of one generator. Its callers treat it as a `Stream`."""

    def __init__(self, source: Source) -> None:
        self.source, self._log = source, _Log(source)
        words = len(pickle.dumps(generators.save(source))) // INT.itemsize + _SPARE_WORDS
        self._first, self.last = (new_array((words,), INT, given=True) for _ in range(2))
        self._count = new_array((), INT, given=True)
        self.arrays: dict[None, Buffer] = {None: self._first.buffer}

    def _encoded(self, generator: Source) -> numpy.ndarray:
        return numpy.frombuffer(pickle.dumps(generators.save(generator)).ljust(self.last.buffer.nbytes), INT).copy()

    def draw_ahead(self) -> tuple[Handle, numpy.ndarray]:
        """Return nothing to put back, and the state to start from."""
        return Handle(None), self._encoded(self.source)

    def put_back(self, _: Handle, *last: numpy.ndarray) -> None:
        """Leave the generator as a run has left its copy."""
        for state in last:
            generators.restore(self.source, pickle.loads(state.tobytes()))

    def ask(self, b: Builder, draw: Draw, parameters: Sequence[Ref], result: Ref) -> Ref:
        """Add a draw to the routine."""
        log = self._log

        def next_draw(first: numpy.ndarray, count: int, *given: object) -> object:
            if not count:
                generators.restore(log.generator, pickle.loads(first.tobytes()))
                log.draws = []
            if count == len(draws := log.draws):
                draws.append(numpy.array(draw(log.generator, *given)))  # `choice` may give a view
            return draws[count]

        args = self._first, b.copy(self._count), *(b.copy(x, order=range(len(x.shape))) for x in parameters)
        b.emit(Call(Primitive("a random draw", OPAQUE, next_draw), args, {}, (result,), False))
        b.set(self._count, 1, "add")
        return result

    def finish(self, b: Builder) -> None:
        """Add what fills `last`, after all the draws."""

        def state(first: numpy.ndarray, count: int) -> numpy.ndarray:
            return self._encoded(self._log.generator) if count else first

        found = b.new(self.last.shape, INT)
        b.emit(
            Call(
                Primitive("a generator's state", OPAQUE, state), (self._first, b.copy(self._count)), {}, (found,), False
            )
        )
        b.set(self.last, found)
