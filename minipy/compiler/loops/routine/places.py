"""Where each buffer of a routine lives in its C++, and the text that names an element."""

from collections.abc import Iterator, Sequence

import numpy

from minipy.compiler.graph.nodes import Const
from minipy.compiler.loops.routine.formulas import memory_type
from minipy.compiler.loops.routine.ir import Buffer, Extent, If, Length, Loop, Operand, Ref, Stack, Swap, blocks_of
from minipy.compiler.loops.routine.simplify import SMALL, Move, Nest, Step, refs_of
from minipy.compiler.schedule import memory
from minipy.compiler.targets.render import type_name

_LARGEST_LITERAL = 64


def _inner_blocks(step: Step) -> Sequence[Sequence[Step]]:
    return blocks_of(step) if isinstance(step, (If, Loop)) else ()


class Places:
    """Each buffer is declared in the innermost block that holds all its uses.

    Large numbers and most floats reach the code through `words`, so that other sizes and constants share a build.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self.names: dict[Buffer, str] = {}
        self.stacks: dict[Stack, int] = {}
        self.written: set[Buffer] = set()
        self.swapped: set[Buffer] = set()
        self.on_stacks: set[Buffer] = set()
        self.words: dict[int, int] = {}
        self.margin = 0  # the most bytes that can be pushed between two tests of a stack's height
        self._uses: dict[Buffer, list[tuple[Step, ...]]] = {}
        self._spans: dict[Step, tuple[int, int]] = {}
        self._blocks: dict[Step, int] = {}
        self._clock = 0
        self._survey(steps, ())
        self.given = [buffer for buffer in self.names if buffer.given]
        self.in_registers: dict[Step, list[Buffer]] = {}
        """For each nest, the buffers of which it needs only the element at the present point."""
        self._declared: dict[int, list[Buffer]] = {}
        self._scalars = {buffer for buffer in self.names if buffer.size == 1} - self.on_stacks
        lives: list[list[Buffer]] = [[] for _ in range(self._clock + 1)]
        for buffer, paths in self._uses.items():
            if not buffer.given:
                self._place(buffer, paths, lives)
        self._offsets, self.scratch_size = memory.plan(lives)

    def _survey(self, block: Sequence[Step], around: tuple[Step, ...]) -> None:
        for step in block:
            start = self._clock = self._clock + 1
            self._blocks[step] = id(block)
            read, written = refs_of(step)
            self.written.update(ref.buffer for ref in written)
            for buffer in dict.fromkeys(ref.buffer for ref in read + written):
                self.names.setdefault(buffer, f"b{len(self.names)}")
                self._uses.setdefault(buffer, []).append((*around, step))
            if type(step) is Swap:
                self.swapped |= {step.first, step.second}
            elif type(step) is Move:
                self.stacks.setdefault(step.stack, len(self.stacks))
                self.on_stacks.add(step.ref.buffer)
                self.margin += step.upwards * (step.ref.buffer.nbytes + 8)
            for inner in _inner_blocks(step):
                self._survey(inner, (*around, step))
            self._spans[step] = start, self._clock

    def _place(self, buffer: Buffer, paths: list[tuple[Step, ...]], lives: list[list[Buffer]]) -> None:
        first, last, depth = paths[0], paths[-1], 0
        while depth + 1 < min(map(len, paths)) and self._blocks[first[depth + 1]] == self._blocks[last[depth + 1]]:
            depth += 1
        step = first[depth]
        if len(paths) == 1 and type(step) is Nest and _is_pointwise(buffer, step):
            self.in_registers.setdefault(step, []).append(buffer)
            self._scalars.add(buffer)
            return
        self._declared.setdefault(self._blocks[step], []).append(buffer)
        if buffer.size > SMALL and buffer not in self.on_stacks:
            # Buffers that trade pointers must not lend their memory to others meanwhile.
            start, end = (
                (0, self._clock) if buffer in self.swapped else (self._spans[step][0], self._spans[last[depth]][1])
            )
            lives[start].append(buffer)
            lives[end].append(buffer)

    def declaration(self, buffer: Buffer) -> str:
        """Return the line that declares a buffer."""
        kind, name = memory_type(buffer.dtype), self.names[buffer]
        if buffer in self._scalars:
            return f"{kind} {name} = 0;"
        if buffer in self.on_stacks:
            return f"{kind}* {name};"
        if buffer.size <= SMALL:
            return f"{kind} {name}[{max(buffer.size, 1)}];"
        start = (
            f"given[{self.given.index(buffer)}]" if buffer.given else f"scratch + {self.word(self._offsets[buffer])}"
        )
        return f"{kind}* {name} = ({kind}*)({start});"

    def declared(self, block: Sequence[Step]) -> Sequence[Buffer]:
        """Return the buffers that belong to a block."""
        return self._declared.get(id(block), ())

    def declarations(self, block: Sequence[Step]) -> Iterator[str]:
        """Yield the declarations that open a block."""
        return map(self.declaration, self.declared(block))

    def word(self, value: int) -> str:
        """Return the name of a number that is read when the routine starts."""
        return f"w{self.words.setdefault(value, len(self.words))}"

    def number(self, value: int) -> str:
        """Return the text of a whole number."""
        return f"{value}LL" if abs(value) <= _LARGEST_LITERAL else self.word((value + 2**63) % 2**64 - 2**63)

    def length(self, n: Length) -> str:
        """Return the text of an axis's length."""
        return self.element(n.ref) if isinstance(n, Extent) else self.number(n)

    def _real(self, value: float) -> str:
        bits = int(numpy.float64(value).view("i8"))
        return repr(float(value)) if value in (0, 1, -1, 2, 0.5) else f"from_bits({self.word(bits)})"

    def value(self, x: Operand, indices: Sequence[str] = ()) -> str:
        """Return the text of an operand at a point."""
        if not isinstance(x, Const):
            return f"bool({self.element(x, indices)})" if x.dtype.kind == "b" else self.element(x, indices)
        if x.dtype.kind == "c":
            return f"{type_name(x.dtype)}({self._real(x.value.real)}, {self._real(x.value.imag)})"
        return f"{type_name(x.dtype)}({self._real(x.value) if x.dtype.kind == 'f' else self.number(int(x.value))})"

    def pointer(self, buffer: Buffer) -> str:
        """Return the address of a buffer."""
        return f"(&{self.names[buffer]})" if buffer in self._scalars else self.names[buffer]

    def element(self, ref: Ref, indices: Sequence[str] = ()) -> str:
        """Return the element of a view at a point; an index of "0" may be left out."""
        buffer, size = ref.buffer, ref.dtype.itemsize
        if ref.dtype == buffer.dtype and buffer in self._scalars:
            return self.names[buffer]
        steps = [(i, stride) for i, stride in zip(indices, ref.strides, strict=False) if i != "0"]
        steps += [(self.element(index, indices), stride) for index, stride in ref.terms]
        parts = [i if stride == size else f"{i} * {self.number(stride // size)}" for i, stride in steps if stride]
        base = (
            self.pointer(buffer) if ref.dtype == buffer.dtype else f"(({type_name(ref.dtype)}*){self.pointer(buffer)})"
        )
        return f"{base}[{' + '.join([*parts, *[self.number(ref.offset // size)] * bool(ref.offset)]) or 0}]"


def _is_pointwise(buffer: Buffer, nest: Nest) -> bool:
    """Tell whether a nest defines each element of a buffer at one point, and uses it only there."""
    refs = [ref for side in refs_of(nest) for ref in side if ref.buffer is buffer]
    return all(ref.dtype == buffer.dtype and ref.shape == nest.shape and not ref.repeats for ref in refs)
