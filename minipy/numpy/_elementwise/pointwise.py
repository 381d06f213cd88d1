"""The derivative of each ufunc, and `where` and `clip`."""

import math
import operator
from typing import Any

import numpy
from numpy import conjugate, cos, cosh, exp, exp2, hypot, log, sin, sinh, sqrt

from minipy.array.types import AnyArray, ArrayLike, Casting, DTypeLike, Missing, Operand
from minipy.array.values import Value
from minipy.autodiff import kinks
from minipy.autodiff.kinds import BILINEAR, LINEAR, POINTWISE, SELECTION
from minipy.autodiff.primitive import Primitive
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.chain import chain, chain_over, step
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.registry import composite, present
from minipy.numpy._routing.ufuncs import lift_ufunc, pointwise

LN2, LN10 = math.log(2), math.log(10)


def like(x: Operand, g: AnyArray) -> Any:
    """Return an operand in the precision of `g`. On its own, NumPy takes the log of int8 in float16."""
    if not hasattr(x, "astype"):
        return g.dtype.type(x)
    return x if x.dtype == g.dtype else x.astype(g.dtype)  # type: ignore[union-attr]


# Arithmetic


def _power_by_base(g: AnyArray, x: Operand, y: Operand) -> Any:
    if type(y) in (int, float):
        return chain(g, y * (x if y == 2 else x ** (y - 1))) if y else chain(g, 0)
    y = like(y, g)
    return chain(g, chain(y, like(x, g) ** (y - 1)))


def _power_by_exponent(g: AnyArray, out: AnyArray, x: Operand) -> Any:
    return chain(g, chain(out, log(like(x, g))))


pointwise(numpy.add, lambda g: g, lambda g: g)
pointwise(numpy.subtract, lambda g: g, lambda g: -g)
pointwise(numpy.multiply, lambda g, y: chain(g, y), lambda g, x: chain(g, x), kind=POINTWISE | BILINEAR)
pointwise(
    numpy.divide,
    lambda g, y: chain_over(g, y),
    lambda g, out, y: -chain(chain_over(g, y), out),
    kind=POINTWISE | LINEAR,
)
pointwise(numpy.negative, lambda g: -g, kind=POINTWISE | LINEAR)
pointwise(numpy.positive, lambda g: g, kind=POINTWISE | LINEAR)
pointwise(numpy.conjugate, lambda g: conjugate(g))
pointwise(numpy.reciprocal, lambda g, out: chain(g, -out * out))
pointwise(numpy.square, lambda g, x: chain(g, 2 * x))
pointwise(numpy.sqrt, lambda g, out: chain_over(g, 2 * out))
pointwise(numpy.cbrt, lambda g, out: chain_over(g, 3 * out * out))
pointwise(numpy.power, _power_by_base, _power_by_exponent)
pointwise(numpy.float_power, lambda g, x, y: _power_by_base(g, like(x, g), y), _power_by_exponent)
pointwise(numpy.remainder, lambda g: g, lambda g, x, y: -chain(g, numpy.floor_divide(x, y)))
pointwise(numpy.fmod, lambda g: g, lambda g, out, x, y: -chain(g, numpy.rint((x - out) / y)))
pointwise(numpy.ldexp, lambda g, y: numpy.ldexp(g, y), None)
pointwise(numpy.nextafter, lambda g: g, None)
pointwise(numpy.modf, lambda g: g[0])
pointwise(numpy.frexp, lambda g, out: numpy.ldexp(g[0], -out[1]))
pointwise(numpy.divmod, lambda g: g[1], lambda g, out: None if g[1] is None else -chain(g[1], out[0]))

# NumPy's operators differ from its ufuncs in small ways: `**` takes shortcuts, and `==` accepts any dtypes.
power_operator = Primitive("power", POINTWISE, operator.pow, _power_by_base, _power_by_exponent, names="xy")
equal_operator = Primitive("equal", POINTWISE, operator.eq)
not_equal_operator = Primitive("not_equal", POINTWISE, operator.ne)

# Exponentials and logarithms

pointwise(numpy.exp, lambda g, out: chain(g, out))
pointwise(numpy.exp2, lambda g, out: chain(g, LN2 * out))
pointwise(numpy.expm1, lambda g, x: chain(g, exp(x)))
pointwise(numpy.log, lambda g, x: chain_over(g, x))
pointwise(numpy.log2, lambda g, x: chain_over(g, LN2 * x))
pointwise(numpy.log10, lambda g, x: chain_over(g, LN10 * x))
pointwise(numpy.log1p, lambda g, x: chain_over(g, 1 + x))


def _gap(x: AnyArray | float, y: AnyArray | float) -> Any:
    """Return `y - x`, with zero for equal infinities."""
    return numpy.where(numpy.isinf(x) & (x == y), 0, y - x)


pointwise(
    numpy.logaddexp,
    lambda g, x, y: chain(g, exp(-numpy.logaddexp(0, _gap(x, y)))),
    lambda g, x, y: chain(g, exp(-numpy.logaddexp(0, _gap(y, x)))),
)
pointwise(
    numpy.logaddexp2,
    lambda g, x, y: chain(g, exp2(-numpy.logaddexp2(0, _gap(x, y)))),
    lambda g, x, y: chain(g, exp2(-numpy.logaddexp2(0, _gap(y, x)))),
)

# Trigonometry


def _cathetus(x: AnyArray) -> Any:
    """Return `sqrt(1 - x * x)`. A complex `x` is only subtracted from, which keeps its side of a branch cut."""
    return sqrt(-(x - 1)) * sqrt(x - -1) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x))


def _cosine(x: Operand, length: AnyArray) -> Any:
    """Return `x / length`, which is zero, to every order, where the length is."""
    if isinstance(length, Value):
        length = numpy.where(length == 0, length.dtype.type(math.inf), length)
    return chain_over(x, length)


def _by_square(g: AnyArray, x: AnyArray) -> Any:
    return chain(2 * g, conjugate(x))


pointwise(numpy.sin, lambda g, x: chain(g, cos(x)))
pointwise(numpy.cos, lambda g, x: chain(g, -sin(x)))
pointwise(numpy.tan, lambda g, out: chain(g, 1 + out * out))
pointwise(numpy.arcsin, lambda g, x: chain_over(g, _cathetus(x)))
pointwise(numpy.arccos, lambda g, x: chain_over(g, -_cathetus(x)))
pointwise(numpy.arctan, lambda g, x: chain_over(g, 1 + x * x))
pointwise(numpy.sinh, lambda g, x: chain(g, cosh(x)))
pointwise(numpy.cosh, lambda g, x: chain(g, sinh(x)))
pointwise(numpy.tanh, lambda g, out: chain(g, 1 - out * out))
pointwise(numpy.arcsinh, lambda g, out: chain_over(g, cosh(out)))
pointwise(numpy.arccosh, lambda g, x: chain_over(g, sqrt(x - 1) * sqrt(x - -1)))
pointwise(numpy.arctanh, lambda g, x: chain_over(g, (1 - x) * (1 + x)))
_hypot = pointwise(
    numpy.hypot, lambda g, out, x: chain(g, _cosine(x, out)), lambda g, out, y: chain(g, _cosine(y, out))
)
kinks.declare(_hypot, _by_square)
pointwise(
    numpy.arctan2,
    lambda g, x, y: chain(g, chain_over(chain_over(y, hypot(x, y)), hypot(x, y))),
    lambda g, x, y: -chain(g, chain_over(chain_over(x, hypot(x, y)), hypot(x, y))),
)
for _ufunc in present(numpy.degrees, numpy.rad2deg):
    pointwise(_ufunc, lambda g: g * (180 / math.pi))
for _ufunc in present(numpy.radians, numpy.deg2rad):
    pointwise(_ufunc, lambda g: g * (math.pi / 180))

# Signs and extremes


def _absolute(g: AnyArray, out: AnyArray, x: AnyArray) -> Any:
    return chain(g, _cosine(conjugate(x), out) if x.dtype.kind == "c" else numpy.sign(x))


def _sign(g: AnyArray, out: AnyArray, x: AnyArray) -> Any:
    if x.dtype.kind != "c" or numpy.sign(1j) == 1:  # before NumPy 2 it is piecewise constant there too
        return None
    return chain_over(1j * conjugate(out) * (g * out).imag, abs(x))


def _share(x: Operand, y: Operand, ignoring_nan: Operand) -> Any:
    """Return `step(x, y)` for `fmax` and `fmin`, which pick the operand that is a number."""
    return numpy.where(numpy.isnan(ignoring_nan), 0, step(x, y))


kinks.declare(pointwise(numpy.absolute, _absolute), _by_square)
kinks.declare(pointwise(numpy.fabs, _absolute), _by_square)
pointwise(numpy.sign, _sign)
pointwise(numpy.copysign, lambda g, out, x: chain(g, numpy.sign(x) * numpy.sign(out)), None)
pointwise(numpy.heaviside, None, lambda g, x: chain(g, x == 0))
pointwise(
    numpy.maximum,
    lambda g, x, y: chain(g, step(x, y)),
    lambda g, x, y: chain(g, step(y, x)),
    kind=POINTWISE | SELECTION,
)
pointwise(
    numpy.minimum,
    lambda g, x, y: chain(g, step(y, x)),
    lambda g, x, y: chain(g, step(x, y)),
    kind=POINTWISE | SELECTION,
)
pointwise(
    numpy.fmax,
    lambda g, x, y: chain(g, _share(x, y, x)),
    lambda g, x, y: chain(g, _share(y, x, y)),
    kind=POINTWISE | SELECTION,
)
pointwise(
    numpy.fmin,
    lambda g, x, y: chain(g, _share(y, x, x)),
    lambda g, x, y: chain(g, _share(x, y, y)),
    kind=POINTWISE | SELECTION,
)

_PIECEWISE_CONSTANT = """floor ceil trunc rint floor_divide signbit isnan isinf isfinite less less_equal greater
    greater_equal equal not_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor invert left_shift right_shift gcd lcm"""
for _ufunc in present(*_PIECEWISE_CONSTANT.split()):
    pointwise(_ufunc)

# Selection

select = Primitive(
    "where",
    POINTWISE | SELECTION,
    lambda condition, x, y: numpy.where(condition, x, y),
    None,
    lambda g, condition: numpy.where(condition, g, g.dtype.type(0)),
    lambda g, condition: numpy.where(condition, g.dtype.type(0), g),
)


@composite(numpy.where, verify=False)
def _where(condition: ArrayLike, /, *choices: ArrayLike) -> Any:
    if not choices:
        return numpy.nonzero(convert.array(condition))
    x, y = choices
    return select.apply(convert.operand(condition), convert.operand(x), convert.operand(y))


@composite(numpy.clip)
def _clip(
    a: ArrayLike,
    a_min: ArrayLike | Missing | None = MISSING,
    a_max: ArrayLike | Missing | None = MISSING,
    out: None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    dtype: DTypeLike = None,
    casting: Casting | None = None,
) -> Any:
    low, high = (new if old is MISSING else old for old, new in ((a_min, min), (a_max, max)))
    result = convert.stored(a, dtype)
    if result.dtype.kind in "iu":  # a Python int that the dtype cannot hold limits nothing on its own side
        limits = numpy.iinfo(result.dtype)
        low = None if type(low) is int and low < limits.min else low
        high = None if type(high) is int and high > limits.max else high
    for ufunc, bound in ((numpy.maximum, low), (numpy.minimum, high)):
        if bound is not None and bound is not MISSING:
            result = lift_ufunc(ufunc)(result, bound)
    return lift_ufunc(numpy.positive)(result) if result is a else result


miniature.suits(numpy.clip, looks_at_values=False)
