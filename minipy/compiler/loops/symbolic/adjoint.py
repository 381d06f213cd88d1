"""The reverse sweep of a routine.

It is what `backward.py` does to a tape, done once to the statements: each buffer has a shadow, a read is reversed by
adding to it and a write by zeroing it, and the primitives' own rules give the derivatives. What a rule needs of the
forward sweep goes on a stack.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy

from minipy.autodiff.primitive import Primitive
from minipy.compiler.graph.nodes import Const
from minipy.compiler.loops.routine.builder import Block, Builder, shape_of, spread
from minipy.compiler.loops.routine.ir import (
    FLOAT,
    INT,
    Assign,
    Buffer,
    Call,
    Extent,
    If,
    Loop,
    Operand,
    Pop,
    Push,
    Ref,
    Stack,
    Statement,
    Swap,
    Unrollable,
    new_array,
    targets,
    used_in,
    walk,
    written_in,
)
from minipy.compiler.loops.symbolic.bridge import Bridge
from minipy.compiler.loops.symbolic.lowering import primitive_of
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, is_number, operand_of
from minipy.numpy._routing.chain import CHAIN

_WIDENED_UP_TO = 1024  # elements. Such a float32 input collects its gradient in float64, over however many trips


@dataclass
class _Level:
    """One block that is being reversed."""

    block: Block
    changes: set[Buffer] | None  # what is written in the loop that this block is the body of
    copies: dict[Ref, Ref]  # what has been taken off the stack, and is still the same at this point
    forward: list[Statement] = field(default_factory=list)  # from its end


def _buffers(ref: Ref) -> list[Buffer]:
    return [ref.buffer, *(index.buffer for index in ref.helpers())]


class Sweep:
    """Reverses `statements` for the buffers in `active`. Those that `outlives` names exist before or after them."""

    def __init__(
        self, builder: Builder, statements: list[Statement], active: set[Buffer], outlives: Callable[[Buffer], bool]
    ) -> None:
        self._b, self._statements, self._active, self._outlives = builder, statements, active, outlives
        self._written = written_in(statements)
        self._uses = Counter(used_in(statements))
        self._stack = Stack()
        self._mirrors: dict[Stack, Stack] = {}
        self._returned: dict[Push, Push] = {}
        self._levels: list[_Level] = []
        self.shadows: dict[Buffer, Buffer] = {}
        self.live: set[Buffer] = set()
        """The buffers whose shadows hold something. The others count as zero, and are not even filled."""

    def shadow(self, ref: Ref) -> Ref:
        """Return the same view of a buffer's shadow."""
        buffer = ref.buffer
        if buffer not in self.shadows:
            widened = buffer.dtype == numpy.float32 and buffer not in self._written and buffer.size <= _WIDENED_UP_TO
            self.shadows[buffer] = Buffer(FLOAT if widened else buffer.dtype, buffer.size)
        shadow = self.shadows[buffer]
        if shadow.dtype == buffer.dtype:
            return ref._replace(buffer=shadow)
        terms = tuple((index, 2 * stride) for index, stride in ref.terms)
        return Ref(shadow, 2 * ref.offset, ref.shape, tuple(2 * stride for stride in ref.strides), FLOAT, terms)

    def fill(self, buffer: Buffer) -> None:
        """Give a shadow that counts as zero its zeros."""
        if buffer not in self.live:
            self.live.add(buffer)
            whole = buffer.whole
            static = Extent not in map(type, whole.shape)
            self._b.set(self.shadow(whole if static else buffer.flat), 0)

    def run(self) -> list[Statement]:
        """Write the reverse to the builder's block, and return the forward statements with their pushes."""
        return self._reverse(self._statements, _Level(self._b.block, None, {}))

    # Values of the forward sweep

    def _located(self, ref: Ref) -> Ref:
        """Return a view whose position and lengths the reverse sweep can read."""
        if not ref.terms and Extent not in map(type, ref.shape):
            return ref
        shape = tuple(n._replace(ref=self._saved(n.ref)) if isinstance(n, Extent) else n for n in ref.shape)
        return ref._replace(shape=shape, terms=tuple((self._saved(index), stride) for index, stride in ref.terms))

    def _saved(self, ref: Ref) -> Ref:
        """Return what a view held just after the statement that is being reversed."""
        if ref.buffer not in self._written:
            return self._located(ref)
        compact = ref
        if not ref.gathers:
            compact = ref._replace(shape=tuple(n if s else 1 for n, s in zip(ref.shape, ref.strides, strict=True)))
        if compact not in self._levels[-1].copies:
            # What a loop leaves alone is saved once, outside it.
            depth = len(self._levels) - 1
            for k in range(depth, 0, -1):
                changes = self._levels[k].changes
                if changes is not None:
                    if not changes.isdisjoint(_buffers(compact)):
                        break
                    depth = k - 1
            with self._at(depth) as level:
                copy = level.copies.get(compact)
                if copy is None:
                    copy = self._b.new(self._located(compact._replace(terms=())).shape, ref.dtype)
                    level.forward.append(push := Push(self._stack, compact))
                    self._b.emit(Pop(push, copy))
            for level in self._levels[depth:]:
                level.copies[compact] = copy
        return spread(self._levels[-1].copies[compact], self._located(ref._replace(terms=())).shape)

    @contextlib.contextmanager
    def _at(self, depth: int) -> Iterator[_Level]:
        levels, self._levels = self._levels, self._levels[: depth + 1]
        try:
            with self._b.inside(levels[depth].block):
                yield levels[depth]
        finally:
            self._levels = levels

    # Shadows

    def _is_active(self, x: object) -> bool:
        return isinstance(x, Ref) and x.buffer in self._active and x.dtype.kind in "fc"

    def _cotangent(self, ref: Ref) -> Ref:
        return self.shadow(self._located(ref))

    def _add(self, ref: Ref, value: Operand, domain: Ref | None = None) -> None:
        """Add to the cotangent of a view. `domain` is the view whose points `value` has, if not its own."""
        target = self._cotangent(ref)
        shape = self._b.broadcast(target.shape, shape_of(value)) if domain is None else domain.shape
        if shape == target.shape and ref.covers and ref.buffer not in self.live:
            self.live.add(ref.buffer)
            return self._b.set(target, value)
        self.fill(ref.buffer)
        return self._b.set(target if shape == target.shape else spread(target, shape), value, "add")

    def _clear(self, ref: Ref) -> None:
        if ref.covers:
            self.live.discard(ref.buffer)
        else:
            self._b.set(self._cotangent(ref), 0)

    def _conjugate(self, x: Operand) -> Operand:
        return self._b.map("conjugate", (x,), x.dtype, primitive_of(numpy.conjugate)) if x.dtype.kind == "c" else x

    # Statements

    def _reverse(self, statements: list[Statement], level: _Level) -> list[Statement]:
        self._levels.append(level)
        with self._b.inside(level.block):
            for statement in reversed(statements):
                changed = written_in([statement])
                if isinstance(statement, (If, Loop)):
                    level.forward += reversed(self._compound(statement, changed))
                else:
                    self._simple(statement)
                    level.forward.append(statement)
                for ref in [ref for ref in level.copies if not changed.isdisjoint(_buffers(ref))]:
                    del level.copies[ref]
        self._levels.pop()
        return level.forward[::-1]

    def _simple(self, s: Statement) -> None:
        if type(s) is Push and s in self._returned:
            back = self._b.new(self._located(s.source._replace(terms=())).shape, s.source.dtype)
            self._b.emit(Pop(self._returned[s], back))
            self._add(s.source, back)
        elif type(s) is Pop and self._is_active(s.target):
            self.fill(s.target.buffer)
            push = self._returned[s.push] = Push(
                self._mirrors.setdefault(s.push.stack, Stack()), self._cotangent(s.target)
            )
            self._b.emit(push)
            self.live.discard(s.target.buffer)
        elif any(ref.buffer in self.live for ref in targets(s)):
            if type(s) is Swap:
                self.fill(s.first)
                self.fill(s.second)
                self._b.emit(Swap(self.shadow(s.first.flat).buffer, self.shadow(s.second.flat).buffer))
            elif type(s) is Call:
                self._call(s)
            elif type(s) is Assign:
                self._assign(s)

    def _assign(self, s: Assign) -> None:
        b, target = self._b, s.target
        if s.op == "take":  # the reverse of a write through indices, so its own is such a write
            self.fill(target.buffer)
            self.fill(s.args[0].buffer)  # type: ignore[union-attr]
            b.set(self._cotangent(s.args[0]), self._cotangent(target))  # type: ignore[arg-type]
            return self._clear(target)
        wanted = [s.op != "detach" and self._is_active(x) for x in s.args]
        refs = [x for x in s.args if isinstance(x, Ref)]
        if not s.mode and target.repeats:
            last = b.new(self._located(target._replace(terms=())).shape, target.dtype)
            b.emit(Assign(last, "take", (self._cotangent(target),)))
            return self._add(refs[0], last, last) if any(wanted) else None
        if any(wanted):
            g = self._cotangent(target)
            if s.mode in ("maximum", "minimum"):
                self._extreme(target, refs[0], g)
            elif s.op == "cast":
                self._add(refs[0], g, g)
            elif s.mode:
                for x, other in (refs, refs[::-1]):
                    if self._is_active(x):
                        self._product(x, g, other)
            elif s.primitive is not None and s.primitive.differentiable:
                operands = [x.value.item() if isinstance(x, Const) else x for x in s.args]
                found = self._cotangents(s.primitive, operands, [target], {}, False, pointwise=True)
                for x, cotangent in found:
                    self._add(x, cotangent, g)
        return None if s.mode else self._clear(target)

    def _product(self, x: Ref, g: Ref, other: Ref) -> None:
        factor = self._saved(other)
        if factor.dtype.kind == "c":
            compact = factor._replace(
                shape=tuple(n if s else 1 for n, s in zip(factor.shape, factor.strides, strict=True))
            )
            factor = spread(self._conjugate(compact), factor.shape)  # type: ignore[arg-type]
        self.fill(x.buffer)
        self._b.emit(Assign(self._cotangent(x), CHAIN.name, (g, factor), "add", CHAIN))

    def _extreme(self, target: Ref, x: Ref, g: Ref) -> None:
        """Share the cotangent of a maximum or a minimum evenly among the elements that reach it."""
        b = self._b
        ties = b.map("reaches", (self._saved(x), self._saved(target)), x.dtype)
        count = b.reduce("add", ties, [axis for axis, stride in enumerate(target.strides) if not stride], True, x.dtype)
        self._add(x, b.map(CHAIN.name, (g, b.map("divide", (ties, count), x.dtype)), x.dtype, CHAIN), g)

    def _call(self, s: Call) -> None:
        if s.primitive.differentiable and any(map(self._is_active, s.args)):
            for x, cotangent in self._cotangents(s.primitive, s.args, s.results, s.params, s.several, pointwise=False):
                self._add(x, cotangent)
        for ref in s.results:
            self.live.discard(ref.buffer)

    def _cotangents(
        self,
        primitive: Primitive,
        operands: Sequence[object],
        results: Sequence[Ref],
        params: dict[str, object],
        several: bool,
        pointwise: bool,
    ) -> list[tuple[Ref, Operand]]:
        """Return each active operand with what the primitive's rule gives for it."""

        def symbol(ref: Ref) -> Symbol:
            return Symbol(ref, Form.ARRAY if ref.shape else Form.SCALAR)

        def value(position: int) -> object:
            if position >= 0:
                x = operands[position]
                return symbol(self._saved(x)) if isinstance(x, Ref) else x
            found = tuple(symbol(self._saved(ref)) for ref in results)
            return found if several else found[0]

        parts = [symbol(self._conjugate(self._cotangent(r))) if r.buffer in self.live else None for r in results]  # type: ignore[arg-type]
        g, wanted = tuple(parts) if several else parts[0], tuple(map(self._is_active, operands))
        found: Sequence[object]
        if primitive.joint:
            rule, needs = primitive.joint
            found = Bridge(self._b, pointwise).run(rule, (g, wanted, *map(value, needs)), params)  # type: ignore[assignment]
        else:
            found = [
                Bridge(self._b, pointwise).run(entry[0], (g, *map(value, entry[1])), params)
                if entry and asked
                else None
                for entry, asked in zip(primitive.rules, wanted, strict=False)
            ]
        pairs = [
            (x, part) for x, part, asked in zip(operands, found, wanted, strict=False) if asked and part is not None
        ]
        if not all(is_number(part) for _, part in pairs):
            raise Unrollable(f"the rule of {primitive.name} gives no array")
        return [(x, self._conjugate(operand_of(part))) for x, part in pairs]  # type: ignore[arg-type,misc]

    def _compound(self, s: If | Loop, changed: set[Buffer]) -> list[Statement]:
        """Reverse a branch or a loop, and return what takes its place in the forward sweep."""
        if changed.isdisjoint(self.live) and not any(map(self._is_active, _pushes_and_pops(s))):
            return [s]
        level = self._levels[-1]
        kept = {ref: copy for ref, copy in level.copies.items() if changed.isdisjoint(_buffers(ref))}
        return self._loop(s, changed, kept) if isinstance(s, Loop) else self._branch(s, level.copies)

    def _branch(self, s: If, copies: dict[Ref, Ref]) -> list[Statement]:
        b, before = self._b, self.live
        blocks, forwards, afters = [Block(b.block), Block(b.block)], [], []
        for block, statements in zip(blocks, (s.then, s.otherwise), strict=True):
            self.live = set(before)
            forwards.append(self._reverse(statements, _Level(block, None, dict(copies))))
            afters.append(self.live)
        either = [buffer for buffer in self.shadows if buffer in afters[0] or buffer in afters[1]]
        for block, self.live in zip(blocks, afters, strict=True):
            with b.inside(block):
                for buffer in either:
                    self.fill(buffer)
        b.emit(If(self._saved(s.condition), blocks[0].statements, blocks[1].statements))
        return [If(s.condition, *forwards)]

    def _loop(self, s: Loop, changed: set[Buffer], copies: dict[Ref, Ref]) -> list[Statement]:
        b, uses = self._b, Counter(used_in([s]))
        lasting = [x for x, n in uses.items() if x in self._active and (n < self._uses[x] or self._outlives(x))]
        for buffer in lasting:
            self.fill(buffer)
        before, count = set(self.live), new_array((), INT)
        self._written.add(count.buffer)
        body = Block(b.block)
        forward = self._reverse(s.body, _Level(body, changed, copies))
        left, again = new_array((), INT), new_array((), numpy.dtype(bool))
        with b.inside(body):
            for buffer in lasting:
                self.fill(buffer)
            b.set(left, -1, "add")
            b.set(again, left)
        self.live = before
        b.set(left, self._saved_here(count))
        b.set(again, left)
        b.emit(Loop(again, body.statements))
        one, zero = (Assign(count, "cast", (Const.of(n, INT),), mode) for n, mode in ((1, "add"), (0, "")))
        return [zero, Loop(s.again, [*forward, one])]

    def _saved_here(self, ref: Ref) -> Ref:
        copy = self._b.new((), ref.dtype)
        self._levels[-1].forward.append(push := Push(self._stack, ref))
        self._b.emit(Pop(push, copy))
        return copy


def _pushes_and_pops(s: Statement) -> Iterator[Ref]:
    """Yield what a statement moves to or from a stack. Those moves are reversed in pairs, whatever else is."""
    for inner in walk([s]):
        if isinstance(inner, (Push, Pop)):
            yield inner.source if isinstance(inner, Push) else inner.target
