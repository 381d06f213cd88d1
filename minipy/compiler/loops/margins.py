"""Noting, as a callback's routine runs, how far each of its choices is from going the other way."""

from collections.abc import Mapping

import numpy

from minipy.array.types import Function
from minipy.compiler.loops.routine.builder import Block, shape_of
from minipy.compiler.loops.routine.ir import (
    FLOAT,
    INT,
    Assign,
    Buffer,
    Call,
    If,
    Loop,
    Ref,
    Statement,
    new_array,
    points,
    walk,
)
from minipy.compiler.loops.symbolic.algebra import Algebra
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, operand_of

_ROOM_FOR_LOOPS = 4096


def with_margins(
    statements: list[Statement], algebra: Algebra, formulas: Mapping[Function, Function]
) -> tuple[list[Statement], Buffer]:
    """Return a copy of some statements that also fills a vector from its start, and that vector."""
    b, vector = algebra.builder, Buffer(FLOAT, 0, given=True)
    filled, room = b.new((), INT), b.new((), INT)
    by_name = {function.__name__: formula for function, formula in formulas.items()}

    def formula_of(s: Statement) -> Function | None:
        if not isinstance(s, (Assign, Call)) or not any(x.dtype.kind == "f" for x in s.args if type(x) is Ref):
            return None
        if isinstance(s, Assign) and s.op == "cast" and s.target.dtype.kind in "iu":
            return formulas.get(numpy.trunc)
        return formulas.get(s.primitive.function) if s.primitive else by_name.get(s.op)  # type: ignore[union-attr]

    def note(formula: Function, s: Assign | Call) -> None:
        forms = (Form.SCALAR, Form.ARRAY)
        args = [Symbol(b.copy(x), forms[bool(x.shape)]) if type(x) is Ref else getattr(x, "value", x) for x in s.args]
        margin = operand_of(algebra.call(formula, args, {}))  # type: ignore[arg-type]
        start, count = b.copy(filled), points(shape_of(margin))
        b.set(filled, count, "add")
        b.check(b.test("greater", b.copy(filled), room), "it branches too often")
        b.set(new_array(shape_of(margin), FLOAT)._replace(buffer=vector, terms=((start, FLOAT.itemsize),)), margin)
        vector.size += count

    def copied(block: list[Statement]) -> list[Statement]:
        found: list[Statement] = []
        for s in block:
            if isinstance(s, If):
                s = If(s.condition, copied(s.then), copied(s.otherwise))
            elif isinstance(s, Loop) and any(map(formula_of, walk(s.body))):
                s = Loop(s.again, copied(s.body))
                vector.size += _ROOM_FOR_LOOPS
            elif (formula := formula_of(s)) is not None:
                with b.inside(Block(statements=found)):
                    note(formula, s)  # type: ignore[arg-type]
            found.append(s)
        return found

    body, start = copied(statements), Block()
    vector.size += vector.size == 1  # or it would be held as a scalar, which cannot be indexed
    vector.whole = vector.flat
    with b.inside(start):
        b.set(filled, 0)
        b.set(room, vector.size)
        b.set(vector.flat, 0)
    return start.statements + body, vector
