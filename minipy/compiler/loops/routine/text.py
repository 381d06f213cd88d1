"""A whole routine as one C++ function. Only fixed names and numbers reach the text, never what a user wrote."""

from collections.abc import Iterator, Sequence
from importlib import resources

from minipy.compiler.loops.routine.formulas import cost, memory_type, native_function
from minipy.compiler.loops.routine.ir import Assign, Call, Check, If, Loop, Ref, Statement, Swap, points
from minipy.compiler.loops.routine.nests import NestText, assignment, work
from minipy.compiler.loops.routine.places import Places
from minipy.compiler.loops.routine.simplify import SMALL, Move, Nest, Step, fused, without_copies
from minipy.compiler.targets import cpu_text, render

_PYTHON_CALL = 20_000  # in additions


class RoutineText:
    """`source` defines `run(host, given, words, stacks, scratch)`, which returns 0 or why it stopped.

    `stacks` holds the start and the limit of each. Given buffers are current when it returns, even early, and
    `given` then says where each is, since a swap only exchanges pointers.
    """

    def __init__(self, statements: list[Statement], has_blas: bool) -> None:
        self._has_blas = has_blas
        self.reasons: list[str] = []
        self.calls: list[Call] = []
        steps = fused(without_copies(statements))
        self.places = places = Places(steps)
        body = list(self._block(steps))
        entry, leaving = list(self._entry()), list(self._exit())
        words = [f"const i64 w{k} = words[{k}];" for k in range(len(places.words))]
        head = 'extern "C" i64 run(Host& host, char** given, const i64* words, char** stacks, char* scratch) {'
        function = render.indented([head, *words, *entry, "{", *body, "}", "done:", *leaving, "}"])
        headers = (resources.files(__package__).joinpath(name).read_text() for name in ("complex.h", "loops.h"))
        self.source = cpu_text.prelude() + "".join(headers) + function

    def _entry(self) -> Iterator[str]:
        places = self.places
        yield "i64 status = 0, fuel = host.fuel;"
        for k in places.stacks.values():
            yield f"char* top{k} = stacks[{2 * k}]; char* const limit{k} = stacks[{2 * k + 1}];"
        for k, buffer in enumerate(places.given):
            yield places.declaration(buffer)
            if buffer.size <= SMALL:
                yield f"__builtin_memcpy({places.pointer(buffer)}, given[{k}], {buffer.nbytes});"
        yield "host.thread_state = host.release();"

    def _exit(self) -> Iterator[str]:
        places = self.places
        yield "host.acquire(host.thread_state);"
        for k, buffer in enumerate(places.given):
            if buffer.size > SMALL and buffer in places.swapped:
                yield f"given[{k}] = (char*){places.names[buffer]};"
            elif buffer.size <= SMALL and buffer in places.written:
                yield f"__builtin_memcpy(given[{k}], {places.pointer(buffer)}, {buffer.nbytes});"
        yield "return status;"

    def _block(self, block: Sequence[Step]) -> Iterator[str]:
        yield from self.places.declarations(block)
        for step in block:
            yield from self._step(step)

    def _step(self, step: Step) -> Iterator[str]:
        places = self.places
        match step:
            case Assign():
                yield assignment(step, places)
            case Nest():
                yield from NestText(step, places, self._has_blas).lines()
            case Check():
                self.reasons.append(step.reason)
                yield f"if (UNLIKELY({places.value(step.failed)})) {{ status = {len(self.reasons)}; goto done; }}"
            case Move():
                yield self._move(step)
            case Swap():
                yield self._swap(step)
            case Call():
                yield from self._call(step)
            case If():
                yield f"if ({places.value(step.condition)}) {{"
                yield from self._block(step.then)
                yield "} else {"
                yield from self._block(step.otherwise)
                yield "}"
            case Loop():
                yield from self._loop(step)

    def _loop(self, loop: Loop) -> Iterator[str]:
        yield f"while ({self.places.value(loop.again)}) {{"
        yield from self._poll(loop)
        for k in sorted({self.places.stacks[move.stack] for move in _moves(loop.body) if move.upwards}):
            yield f"if (UNLIKELY(top{k} > limit{k})) {{ status = kStackFull; goto done; }}"
        yield from self._block(loop.body)
        yield "}"

    def _poll(self, loop: Loop) -> Iterator[str]:
        # The weight is rounded, so that the text stays the same when sizes change a little.
        weight = f"(host.stops_when_spent ? 1 : {1 << block_work(loop.body).bit_length()}LL)"
        yield f"if (UNLIKELY((fuel -= {weight}) < 0)) {{"
        yield from ("if ((status = poll_signals(host))) goto done;", "fuel = host.fuel;", "}")

    def _move(self, move: Move) -> str:
        ref, places = move.ref, self.places
        top, name = f"top{places.stacks[move.stack]}", places.names[ref.buffer]
        nbytes = f"{places.length(ref.shape[0])} * {places.number(ref.strides[0])}" if ref.shape else ref.buffer.nbytes
        point, size = f"{name} = ({memory_type(ref.dtype)}*){top};", f"({nbytes} + 7) & ~7LL"
        return f"{point} {top} += {size};" if move.upwards else f"{top} -= {size}; {point}"

    def _swap(self, swap: Swap) -> str:
        if swap.first.size > SMALL:
            a, b = self.places.names[swap.first], self.places.names[swap.second]
            return f"{{ auto* const other = {a}; {a} = {b}; {b} = other; }}"
        a, b = (f"{self.places.pointer(buffer)}[i]" for buffer in (swap.first, swap.second))
        return f"for (int i = 0; i < {swap.first.size}; ++i) {{ const auto other = {a}; {a} = {b}; {b} = other; }}"

    def _call(self, call: Call) -> Iterator[str]:
        """Do a call in C++ if that can, and otherwise, or if that fails, in Python."""
        places, operands = self.places, [x for x in call.args if isinstance(x, Ref)]
        native = native_function(call)
        yield "{"
        yield "bool undone = true;"
        if native is not None:
            function, stacked = native
            pointers = []
            for k, x in enumerate(operands):
                if function.startswith("small_"):  # these work in place
                    yield from self._dense_copy(x, f"dense{k}")
                    pointers.append(f"dense{k}")
                else:
                    pointers.append(f"&{places.element(x)}")
            pointers += [places.pointer(x.buffer) for x in call.results]
            sizes = [points(x.shape) // stacked for x in (*operands, *call.results)]
            each = ", ".join(f"{pointer} + k * {size}" for pointer, size in zip(pointers, sizes, strict=True))
            yield "undone = false;"
            yield f"for (i64 k = 0; k < {stacked}; ++k) undone |= {function}({each});"
        addresses = [f"(void*)&{places.element(x)}" for x in (*operands, *call.results)]
        yield "if (UNLIKELY(undone)) {"
        yield f"void* const addresses[] = {{{', '.join(addresses)}}};"
        yield f"if (python_raises(host, {len(self.calls)}, addresses)) {{ status = kRaised; goto done; }}"
        yield from "}}"
        self.calls.append(call)

    def _dense_copy(self, x: Ref, name: str) -> Iterator[str]:
        at = [f"i{axis}" for axis in range(len(x.shape))]
        loops = " ".join(f"for (i64 {i} = 0; {i} < {n}; ++{i})" for i, n in zip(at, x.shape, strict=True))
        yield f"{memory_type(x.dtype)} {name}[{points(x.shape)}];"
        yield f"{{ i64 k = 0; {loops} {name}[k++] = {self.places.element(x, at)}; }}"


def _moves(block: Sequence[Step]) -> Iterator[Move]:
    for step in block:
        if isinstance(step, Move):
            yield step
        elif isinstance(step, If):
            yield from _moves([*step.then, *step.otherwise])


def block_work(block: Sequence[Step]) -> int:
    """Return roughly the additions in a block, leaving out the loops inside it."""
    total = 0
    for step in block:
        match step:
            case Nest():
                total += work(step)
            case Assign():
                total += cost(step)
            case Call():
                total += _PYTHON_CALL
            case If():
                total += block_work(step.then) + block_work(step.otherwise)
    return total
