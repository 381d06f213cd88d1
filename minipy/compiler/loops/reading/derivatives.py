"""`grad` inside a loop's body, as in gradient descent: the call is read, and its reverse sweep follows it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from minipy.basics.pickling import Transformed
from minipy.compiler.loops.reading.expressions import Expressions
from minipy.compiler.loops.reading.merging import leaves, mapped
from minipy.compiler.loops.reading.paths import Path
from minipy.compiler.loops.routine.builder import Block
from minipy.compiler.loops.routine.ir import FLOAT, Unrollable, influenced, is_static
from minipy.compiler.loops.symbolic.adjoint import Sweep
from minipy.compiler.loops.symbolic.symbols import Form, Symbol, form_of, is_number, operand_of
from minipy.transforms.derivatives import elementwise_grad, grad, value_and_grad

TRANSFORMS = (grad, value_and_grad, elementwise_grad)


class Derivative(NamedTuple):
    """What one of `TRANSFORMS` makes of a function."""

    transform: object
    fun: object
    argnum: object = 0


def derivative_of(function: object) -> Derivative | None:
    """Return a function as a derivative, if it is one that can be read."""
    if isinstance(function, Transformed) and function._recipe.func in TRANSFORMS:
        return Derivative(function._recipe.func, *function._recipe.args, **function._recipe.keywords)
    return function if isinstance(function, Derivative) else None


def differentiate(
    reader: Expressions, derivative: Derivative, args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Return what a derivative gives for some arguments."""
    b, algebra, world = reader.builder, reader.algebra, reader.world
    several = not isinstance(derivative.argnum, int)
    positions = reader.items(derivative.argnum) if several else [derivative.argnum]
    if not all(type(n) is int and 0 <= n < len(args) and positions.count(n) == 1 for n in positions):
        raise Unrollable("it takes a gradient by an argument that the call does not have")

    def variable(x: object) -> Symbol:
        if not is_number(x) or operand_of(x).dtype.kind not in "fi":
            raise Unrollable("it takes a gradient by something other than real numbers")
        ref = b.copy(operand := operand_of(x), operand.dtype if operand.dtype.kind == "f" else FLOAT)
        if not is_static(ref.shape):
            raise Unrollable("it takes a gradient by an array whose length follows the loop")
        return Symbol(ref, Form.ARRAY if form_of(x) is Form.ARRAY else Form.SCALAR)

    variables = {n: mapped(variable, world.resolved(args[n])) for n in positions}  # type: ignore[call-overload]
    around, block, before = b.block, Block(b.block), set(b.births)
    reader.resume(Path(world.values, block))
    algebra.orders += 1
    try:
        given = [world.adopted(variables[n]) if n in variables else x for n, x in enumerate(args)]
        value = world.resolved(reader.call(derivative.fun, given, kwargs))
    finally:
        algebra.orders -= 1
    starts = [x.ref.buffer for x in leaves(list(variables.values())) if isinstance(x, Symbol)]
    active = influenced(block.statements, starts, smoothly=True)
    results = [x.ref for x in leaves(value) if isinstance(x, Symbol) and x.ref.buffer in active]
    if not results or not active.isdisjoint(dict(algebra.floated)) or not all(map(is_number, leaves(value))):
        raise Unrollable("it takes a gradient of which Python must warn")
    if any(operand_of(x).dtype.kind == "c" for x in leaves(value) if is_number(x)):
        raise Unrollable("it takes the gradient of a complex result")
    for buffer in algebra.kinks.keys() & active:
        if not influenced(block.statements, [buffer], smoothly=True).isdisjoint(ref.buffer for ref in results):
            del algebra.kinks[buffer]  # its check stays on
    b.block, ends = Block(around), {ref.buffer for ref in results}
    sweep = Sweep(b, block.statements, active, outlives=lambda x: x.given or x in before or x in ends)
    for ref in results:
        sweep.fill(ref.buffer)
        b.set(sweep.shadow(ref), 1, "add")
    around.statements += sweep.run() + b.block.statements
    block.statements = b.block.statements = around.statements

    def gradient(x: object) -> Symbol:
        assert isinstance(x, Symbol)
        sweep.fill(x.ref.buffer)
        return Symbol(b.copy(sweep.shadow(x.ref), numpy.dtype(x.dtype)), x.form)

    found = [mapped(gradient, variables[n]) for n in positions]
    answer = tuple(found) if several else found[0]
    return world.adopted((value, answer) if derivative.transform is value_and_grad else answer)
