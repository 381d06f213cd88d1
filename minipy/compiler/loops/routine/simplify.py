"""Preparing a routine for C++: dead statements dropped, and neighbours that share a shape fused into one nest."""

import copy
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from minipy.compiler.loops.routine.ir import (
    Assign,
    Buffer,
    Call,
    Check,
    Extent,
    If,
    Loop,
    Pop,
    Push,
    Ref,
    Shape,
    Stack,
    Statement,
    blocks_of,
    new_array,
    points,
    reads,
    targets,
    used_in,
    walk,
)

T = TypeVar("T")

SMALL = 64
"""Buffers of up to this many elements are local variables, which the C++ compiler can keep in registers."""
_MOST_FUSED = 96


@dataclass(eq=False, slots=True)
class Move:
    """Point the buffer of `ref` at the top of a stack and raise that; or lower it and point there."""

    stack: Stack
    ref: Ref
    upwards: bool


@dataclass(eq=False, slots=True)
class Nest:
    """Statements of one shape, all done at each point before the next point."""

    shape: Shape
    members: list[Assign]


def without_dead(statements: list[Statement], outputs: Iterable[Buffer]) -> list[Statement]:
    """Return the statements that the outputs and the checks need."""
    writers: dict[Buffer, list[Statement]] = {}
    around: dict[Statement, Statement | None] = {}
    pending: list[Statement] = []

    def index(block: list[Statement], outer: Statement | None) -> None:
        for statement in block:
            around[statement] = outer
            for ref in targets(statement):
                writers.setdefault(ref.buffer, []).append(statement)
            if type(statement) in (Check, Call):  # either may end the trip
                pending.append(statement)
            for inner in blocks_of(statement):
                index(inner, statement)

    index(statements, None)
    pending += [statement for buffer in outputs for statement in writers.pop(buffer, ())]
    live: set[Statement | None] = {None}
    while pending:
        statement = pending.pop()
        if statement not in live:
            live.add(statement)
            pending.append(around[statement])  # type: ignore[arg-type]
            pending += [writer for ref in reads(statement) for writer in writers.pop(ref.buffer, ())]
            if type(statement) is Pop:
                pending.append(statement.push)

    def kept(block: list[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for s in block:
            if s in live and type(s) is If:
                result.append(If(s.condition, kept(s.then), kept(s.otherwise)))
            elif s in live:
                result.append(Loop(s.again, kept(s.body)) if type(s) is Loop else s)
        return result

    return kept(statements)


def without_copies(statements: list[Statement]) -> list[Statement]:
    """Return the statements with each plain copy of one temporary to another left out, and the first used instead."""
    written = Counter(ref.buffer for statement in walk(statements) for ref in targets(statement))
    uses = Counter(used_in(statements))
    instead: dict[Buffer, Buffer] = {}

    def is_needless(s: Statement, later: Counter[Buffer]) -> bool:
        if not (isinstance(s, Assign) and s.op == "cast" and not s.mode and isinstance(source := s.args[0], Ref)):
            return False
        pair = s.target.buffer, source.buffer
        alike = source._replace(buffer=pair[0]) == s.target and not source.terms and pair[0].dtype == pair[1].dtype
        return alike and all(written[x] == 1 and not x.given for x in pair) and later[pair[0]] + 1 == uses[pair[0]]

    def renamed(x: T) -> T:
        if not isinstance(x, Ref):
            return x
        shape = tuple(n._replace(ref=renamed(n.ref)) if isinstance(n, Extent) else n for n in x.shape)
        terms = tuple((renamed(index), stride) for index, stride in x.terms)
        return x._replace(buffer=instead.get(x.buffer, x.buffer), shape=shape, terms=terms)  # type: ignore[return-value]

    def block(old: list[Statement]) -> list[Statement]:
        later: Counter[Buffer] = Counter()
        needless = set()
        for s in reversed(old):
            if is_needless(s, later):
                needless.add(s)
            later.update(used_in([s]))
        new: list[Statement] = []
        for s in old:
            if isinstance(s, Assign) and s in needless:
                instead[s.target.buffer] = renamed(s.args[0]).buffer  # type: ignore[union-attr]
            elif isinstance(s, If):
                new.append(If(renamed(s.condition), block(s.then), block(s.otherwise)))
            elif isinstance(s, Loop):
                new.append(Loop(s.again, block(s.body)))
            else:
                new.append(s := copy.copy(s))
                for name in s.__slots__:
                    part = getattr(s, name)
                    setattr(s, name, tuple(map(renamed, part)) if name == "args" else renamed(part))
        return new

    return block(statements)


Step = Statement | Move | Nest


def refs_of(step: Step) -> tuple[list[Ref], list[Ref]]:
    """Return what a step itself reads, and what it writes."""
    if isinstance(step, Move):
        return list(step.ref.helpers()), [step.ref]
    members = step.members if isinstance(step, Nest) else (step,)
    return [x for s in members for x in reads(s)], [x for s in members for x in targets(s)]


def _spelled_out(statement: Statement) -> list[Step]:
    """Return a push or a pop as a move of the stack, and a copy that can be fused like any other."""
    if type(statement) is Push:
        top = new_array(statement.source.shape, statement.source.dtype)
        return [Move(statement.stack, top, upwards=True), Assign(top, "cast", (statement.source,))]
    if type(statement) is not Pop:
        return [] if type(statement) is Assign and statement.op == "unset" else [statement]
    target, stack = statement.target, statement.push.stack
    if target.buffer.size > SMALL:
        return [Move(stack, target, upwards=False)]
    top = new_array(target.shape, target.dtype)
    return [Move(stack, top, upwards=False), Assign(target, "cast", (top,))]


def is_product(statement: Assign) -> bool:
    """Tell whether a statement is a product of matrices, whose best order of loops is its own."""
    if statement.mode != "add" or len(statement.args) != 2:
        return False
    return sum(n != 1 for n in statement.target.shape) >= 3


class _Open:
    """The nest that later statements may still join."""

    def __init__(self, shape: Shape) -> None:
        self.nest = Nest(shape, [])
        self.uses: dict[Buffer, list[tuple[Ref, bool]]] = {}

    def _conflicts(self, step: Step) -> list[tuple[Ref, Ref]]:
        found = []
        for refs, writes in zip(refs_of(step), (False, True), strict=True):
            for ref in refs:
                found += [(ref, other) for other, wrote in self.uses.get(ref.buffer, ()) if wrote or writes]
        return found

    def ignores(self, step: Step) -> bool:
        """Tell whether a later step may run before this nest."""
        return not self._conflicts(step)

    def admit(self, statement: Assign) -> bool:
        """Add a statement if each element that it shares with the nest is used at one point alone."""
        members = self.nest.members
        if members:
            alone = any(is_product(s) or s.op == "take" or s.target.gathers for s in (members[0], statement))
            if alone or statement.target.shape != self.nest.shape or len(members) >= _MOST_FUSED:
                return False
            if not all(_same_place(a, b) and not a.repeats for a, b in self._conflicts(statement)):
                return False
        members.append(statement)
        for refs, writes in zip(refs_of(statement), (False, True), strict=True):
            for ref in refs:
                if (ref, writes) not in self.uses.setdefault(ref.buffer, []):
                    self.uses[ref.buffer].append((ref, writes))
        return True


def _same_place(a: Ref, b: Ref) -> bool:
    if a == b or a._replace(strides=()) != b._replace(strides=()):
        return a == b
    return all(n == 1 or p == q for n, p, q in zip(a.shape, a.strides, b.strides, strict=True))


def fused(block: list[Statement]) -> list[Step]:
    """Return a block with its array statements in nests. The blocks inside the result hold such steps too."""
    result: list[Step] = []
    current: _Open | None = None
    for step in (part for statement in block for part in _spelled_out(statement)):
        if type(step) is If:
            step = If(step.condition, fused(step.then), fused(step.otherwise))  # type: ignore[arg-type]
        elif type(step) is Loop:
            step = Loop(step.again, fused(step.body))  # type: ignore[arg-type]
        is_array = type(step) is Assign and (bool(step.target.shape) or step.op == "take")
        if current is not None:
            if is_array and current.admit(step):  # type: ignore[arg-type]
                continue
            light = type(step) is Assign and 8 * points(step.target.shape) <= points(current.nest.shape)
            if (light or not (is_array or type(step) in (If, Loop))) and current.ignores(step):
                result.append(Nest(step.target.shape, [step]) if is_array else step)  # type: ignore[union-attr,list-item]
                continue
            result.append(current.nest)
            current = None
        if is_array:
            current = _Open(step.target.shape)  # type: ignore[union-attr]
            current.admit(step)  # type: ignore[arg-type]
        else:
            result.append(step)
    return result if current is None else [*result, current.nest]
