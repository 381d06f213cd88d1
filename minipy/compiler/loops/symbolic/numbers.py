"""Arithmetic among Python's numbers, and the `math` module. Where Python would raise, it gets the trip."""

import math
import operator
from collections.abc import Callable

import numpy

from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.routine.builder import Builder, integer
from minipy.compiler.loops.routine.formulas import formula
from minipy.compiler.loops.routine.ir import FLOAT, INT, Operand, Ref, Unrollable
from minipy.compiler.loops.symbolic.lowering import converted
from minipy.compiler.loops.symbolic.symbols import Affine, Form, Number, Symbol, operand_of

Operator = Callable[..., object]

COMPARING: dict[Operator, str] = {
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
    operator.eq: "equal",
    operator.ne: "not_equal",
}
BITWISE: dict[Operator, str] = {operator.and_: "bitwise_and", operator.or_: "bitwise_or", operator.xor: "bitwise_xor"}
_RING: dict[Operator, str] = {operator.add: "add", operator.sub: "subtract", operator.mul: "multiply"}
_DIVIDING: dict[Operator, str] = {
    operator.truediv: "divide",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
}
_MATH = {
    **{name: name for name in "sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf erfc".split()},
    **{name: name for name in "exp2 cbrt fabs hypot fmod copysign degrees radians".split()},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
    "pow": "power",
}
_EXACT = 2.0**53


def _python(ref: Ref) -> Symbol:
    return Symbol(ref, Form.PYTHON)


def _formula(b: Builder, name: str, args: tuple[Operand, ...], dtype: numpy.dtype) -> Ref:
    if formula(name, args) is None:
        raise Unrollable(f"it takes {name} of Python's {args[0].dtype} numbers")
    return b.map(name, args, dtype)


def require_finite(b: Builder, x: Ref) -> Ref:
    """Return `x`, and leave a trip to Python if it is not finite."""
    size = b.map("absolute", (x,), FLOAT) if x.dtype.kind == "c" else x
    b.check(b.map("nonfinite", (size,), BOOL), "Python's arithmetic leaves the finite numbers")
    return x


def check_as_python(b: Builder, function: Operator, last: Operand, result: Ref) -> None:
    """Leave a trip to Python if an operator with this last operand and this result would raise there."""
    if function in _DIVIDING and (isinstance(last, Ref) or not last.value):
        b.check(b.map("equal", (last, Const.of(0, last.dtype)), BOOL), "a number is divided by zero")
    elif function is operator.pow and result.dtype.kind in "fc":
        require_finite(b, result)


def _affine(x: Number) -> Affine:
    return x.affine if isinstance(x, Symbol) else Affine(frozenset(), int(x))  # type: ignore[arg-type]


def combined(function: Operator, x: Number, y: Number) -> Affine | None:
    """Return a sum, a difference or a product of two whole numbers as a sum of multiples, if it is one."""
    left, right = _affine(x), _affine(y)
    if function is operator.mul:
        if left.terms and right.terms:
            return None
        scaled, factor = (left, right.constant) if left.terms else (right, left.constant)
        return Affine(frozenset((ref, k * factor) for ref, k in scaled.terms if factor), scaled.constant * factor)
    sign, total = 1 if function is operator.add else -1, dict(left.terms)
    for ref, k in right.terms:
        total[ref] = total.get(ref, 0) + sign * k
    return Affine(frozenset(term for term in total.items() if term[1]), left.constant + sign * right.constant)


def binary(b: Builder, function: Operator, x: Number, y: Number) -> Symbol | int:
    """Return an operator's result on two of Python's numbers."""
    given = operand_of(x), operand_of(y)
    dtype = numpy.result_type(given[0].dtype, given[1].dtype)
    if function is operator.truediv or (dtype == BOOL and function not in BITWISE):
        dtype = numpy.result_type(dtype, FLOAT if function is operator.truediv else INT)
    args = b.cast(given[0], dtype), b.cast(given[1], dtype)
    if function in COMPARING:
        return _python(_formula(b, COMPARING[function], args, BOOL))
    if function is operator.pow:
        return _python(_power(b, args) if dtype == INT else require_finite(b, _formula(b, "power", args, dtype)))
    if function in (operator.lshift, operator.rshift):
        return _python(_shift(b, function, args))
    name = BITWISE.get(function) or _RING.get(function) or _DIVIDING.get(function)
    if name is None:
        raise Unrollable(f"it takes {function.__name__} of two numbers")
    affine = combined(function, x, y) if function in _RING and given[0].dtype == given[1].dtype == INT else None
    if affine is not None and not affine.terms:
        return affine.constant
    if function in _RING and dtype == INT:
        b.check(b.map(f"{name}_overflows", args, BOOL), "an integer needs more than 64 bits")
    result = _python(_formula(b, name, args, dtype))
    check_as_python(b, function, args[1], result.ref)
    result.affine = affine or result.affine
    return result


def _power(b: Builder, args: tuple[Operand, Operand]) -> Ref:
    b.check(b.map("less", (args[1], integer(0)), BOOL), "an integer has a negative power")
    result = b.map("power", [b.cast(x, FLOAT) for x in args], FLOAT)
    large = b.map("greater", (b.map("fabs", (result,), FLOAT), Const.of(_EXACT, FLOAT)), BOOL)
    b.check(large, "a power of an integer is too large")
    return b.copy(result, INT)


def _shift(b: Builder, function: Operator, args: tuple[Operand, Operand]) -> Ref:
    result = _formula(b, "left_shift" if function is operator.lshift else "right_shift", args, INT)
    b.check(b.map("less", (args[1], integer(0)), BOOL), "a shift is negative")
    if function is operator.lshift:
        back = b.map("right_shift", (result, args[1]), INT)
        b.check(b.map("not_equal", (back, args[0]), BOOL), "an integer needs more than 64 bits")
    return result


def unary(b: Builder, function: Operator, x: Symbol) -> Symbol | int:
    """Return `-x`, `+x`, `~x` or `abs(x)` of one of Python's numbers."""
    if function is operator.pos:
        return x if x.dtype != BOOL else _python(b.copy(x.ref, INT))
    if x.dtype.kind in "fc":
        if function is operator.invert:
            raise Unrollable("it inverts a float")
        name, dtype = ("negative", x.dtype) if function is operator.neg else ("absolute", FLOAT)
        return _python(b.map(name, (x.ref,), dtype))
    negated = binary(b, operator.sub, -1 if function is operator.invert else 0, x)
    if function is not operator.abs:
        return negated
    return _python(b.map("maximum", (b.cast(x.ref, INT), operand_of(negated)), INT))


def whole(b: Builder, x: Operand, rounding: str = "trunc") -> Symbol:
    """Return `int(x)`, or `x` rounded in another way."""
    if x.dtype.kind == "f":
        x = b.map(rounding, (x,), x.dtype)
    return _python(b.copy(converted(b, x, INT, exact=True)))


def of_math(b: Builder, name: str, args: list[Operand]) -> Symbol:
    """Return a function of `math`. The arguments are floats that no gradient flows to."""
    if name in ("floor", "ceil", "trunc") and len(args) == 1:
        return whole(b, args[0], name)
    if name in ("isnan", "isinf", "isfinite") and len(args) == 1:
        return _python(b.map(name, args, BOOL))
    if name == "log" and len(args) == 2:
        logs = [of_math(b, "log", [x]).ref for x in args]
        return _python(require_finite(b, b.map("divide", logs, FLOAT)))
    if name == "hypot" and len(args) > 2:
        return of_math(b, name, [of_math(b, name, args[:-1]).ref, args[-1]])
    if name not in _MATH or len(args) != 1 + (name in ("hypot", "fmod", "copysign", "pow", "atan2")):
        raise Unrollable(f"it calls math.{name}")
    return _python(require_finite(b, _formula(b, _MATH[name], tuple(args), FLOAT)))


def is_math(function: object) -> bool:
    """Tell whether a function is one of the `math` module."""
    return getattr(function, "__self__", None) is math
