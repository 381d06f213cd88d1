"""The pointwise operations that kernels can do, as C++ expressions that CUDA shares."""

import sys
from typing import NamedTuple

import numpy

from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._elementwise.pointwise import equal_operator, not_equal_operator, power_operator, select
from minipy.numpy._reducing.reductions import ALL, ANY, MAX, MIN, PROD, SUM
from minipy.numpy._routing.chain import CHAIN, CHAIN_OVER, reaches, step

LIBM_UNARY = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt erf erfc".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh".split()},
}
LIBM_BINARY = {"power": "pow", "arctan2": "atan2", "hypot": "hypot", "fmod": "fmod"}
"""Functions of the C library. Each is called as `m_<name>`, which the prelude of each target defines."""


class Formula(NamedTuple):
    """`text` has the operands as `{0}`, `{1}`, ..., cast to the type `{T}`; `kinds` are the dtype kinds it is for."""

    text: str
    kinds: str
    cost: int = 1


FORMULAS = {
    **{name: Formula(f"m_{c}({{0}})", "f", 12) for name, c in LIBM_UNARY.items()},
    **{name: Formula(f"m_{c}({{0}}, {{1}})", "f", 24) for name, c in LIBM_BINARY.items()},
    **{name: Formula(f"m_{name}({{0}})", "f", 2) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs")},
    "cast": Formula("{0}", "biuf", 0),
    "positive": Formula("{0}", "iuf", 0),
    "conjugate": Formula("{0}", "iuf", 0),
    "add": Formula("{0} + {1}", "biuf"),
    "subtract": Formula("{0} - {1}", "iuf"),
    "multiply": Formula("{0} * {1}", "iuf"),
    "divide": Formula("{0} / {1}", "f", 3),
    "negative": Formula("-{0}", "iuf"),
    "square": Formula("{0} * {0}", "iuf"),
    "reciprocal": Formula("1 / {0}", "f", 3),
    "root": Formula("m_sqrt(pick({0} == -infinity<{T}>(), -{0}, {0} + 0))", "f", 3),  # pow(x, 0.5), even at -inf and -0
    "absolute": Formula("magnitude({0})", "iuf"),
    "copysign": Formula("m_copysign({0}, {1})", "f"),
    "sign": Formula("pick({0} != {0}, {0}, {T}(pick({0} > 0, {T}(1), {T}(0)) - pick({0} < 0, {T}(1), {T}(0))))", "iuf"),
    "floor_divide": Formula("floor_divide({0}, {1})", "iuf", 30),
    "remainder": Formula("floor_remainder({0}, {1})", "iuf", 30),
    "maximum": Formula("pick(({0} > {1}) | ({0} != {0}), {0}, {1})", "biuf"),
    "minimum": Formula("pick(({0} < {1}) | ({0} != {0}), {0}, {1})", "biuf"),
    "fmax": Formula("pick(({0} > {1}) | ({1} != {1}), {0}, {1})", "biuf"),
    "fmin": Formula("pick(({0} < {1}) | ({1} != {1}), {0}, {1})", "biuf"),
    "expit": Formula("1 / (1 + m_exp(-{0}))", "f", 16),
    "logaddexp": Formula("log_add_exp({0}, {1})", "f", 28),
    **dict.fromkeys(("degrees", "rad2deg"), Formula("{0} * {T}(57.295779513082320877)", "f")),
    **dict.fromkeys(("radians", "deg2rad"), Formula("{0} * {T}(0.017453292519943295769)", "f")),
    "bitwise_and": Formula("{0} & {1}", "biu"),
    "bitwise_or": Formula("{0} | {1}", "biu"),
    "bitwise_xor": Formula("{0} ^ {1}", "biu"),
    "invert": Formula("~{0}", "iu"),
    "left_shift": Formula("shift_left({0}, {1})", "iu", 2),
    "right_shift": Formula("shift_right({0}, {1})", "iu", 2),
    "logical_and": Formula("{0} & {1}", "b"),
    "logical_or": Formula("{0} | {1}", "b"),
    "logical_xor": Formula("{0} ^ {1}", "b"),
    "logical_not": Formula("!{0}", "b"),
    "less": Formula("{0} < {1}", "biuf"),
    "less_equal": Formula("{0} <= {1}", "biuf"),
    "greater": Formula("{0} > {1}", "biuf"),
    "greater_equal": Formula("{0} >= {1}", "biuf"),
    "equal": Formula("{0} == {1}", "biuf"),
    "not_equal": Formula("{0} != {1}", "biuf"),
    "isnan": Formula("{0} != {0}", "f"),
    "isinf": Formula("m_fabs({0}) == infinity<{T}>()", "f"),
    "isfinite": Formula("m_fabs({0}) < infinity<{T}>()", "f"),
    "nonfinite": Formula("!(m_fabs({0}) < infinity<{T}>())", "f"),
    "signbit": Formula("m_copysign({T}(1), {0}) < 0", "f"),
    "differs": Formula("differs({0}, {1})", "biuf"),
    "where": Formula("pick({0}, {1}, {2})", "biuf"),  # its condition is cast to bool
    "chain": Formula("pick(({0} == 0) | ({1} == 0), {T}(0), {0} * {1})", "f", 2),
    "chain_over": Formula("pick(({0} == 0) | (m_fabs({1}) == infinity<{T}>()), {T}(0), {0} / {1})", "f", 4),
    "step": Formula("pick({0} == {1}, {T}(0.5), pick({0} < {1}, {T}(0), {T}(1)))", "f", 2),
    "reaches": Formula("pick(({0} == {1}) | ({0} != {0}), {T}(1), {T}(0))", "f", 2),
}

COMPARISONS = frozenset("less less_equal greater greater_equal equal not_equal isnan isinf isfinite signbit".split())
"""They compute in their operands' common dtype, not their result's."""

OVERFLOWING = frozenset("add subtract multiply negative square".split())
"""Their integer operands go through `wrapping`, of formulas.h."""

ON_BOOLEANS = {"multiply": "logical_and", "add": "logical_or", "invert": "logical_not", "absolute": "cast"}

REDUCTIONS = {SUM: "sum", PROD: "prod", MAX: "max", MIN: "min", ANY: "max", ALL: "min"}

_NOT_UFUNCS = {
    **{power_operator: "power", equal_operator: "equal", not_equal_operator: "not_equal", select: "where"},
    **{CHAIN: "chain", CHAIN_OVER: "chain_over", step: "step", reaches: "reaches"},
}


def formula_of(primitive: Primitive) -> str | None:
    """Return the key in `FORMULAS` of what a primitive computes, or None if there is none."""
    function = primitive.function
    if POINTWISE in primitive.kind and isinstance(function, numpy.ufunc):
        key = function.__name__
        # Another library's ufunc may have the name and not the meaning.
        known = any(getattr(library, key, None) is function for library in (numpy, sys.modules.get("scipy.special")))
        return key if known and key in FORMULAS else None
    return _NOT_UFUNCS.get(primitive)
