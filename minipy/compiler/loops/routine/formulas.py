"""The C++ of one formula at one point, and the primitives that a routine runs without Python."""

import math

import numpy

from minipy.compiler.graph.formulas import FORMULAS, Formula
from minipy.compiler.graph.nodes import NATIVE, Const
from minipy.compiler.loops.routine.ir import FLOAT, INT, Assign, Call, Ref, bounds, new_array, points
from minipy.compiler.targets.render import type_name

DTYPES = NATIVE | {numpy.dtype("F"), numpy.dtype("D")}
"""What a routine can hold."""

_LARGEST_UNROLLED_POWER = 16
_LARGEST_MATRIX = 16  # rows
_LONGEST_SORTED = 64  # by comparing all pairs

_OWN = {
    "detach": Formula("{0}", "biufc", 0),
    "take": Formula("{0}", "biufc", 0),
    "wrap": Formula("{0} + (({0} >> 63) & {1})", "i"),
    "outside": Formula("u64({0}) >= u64({1})", "i"),
    **{
        f"{name}_overflows": Formula(f"{name}_overflows({{0}}, {{1}})", "i") for name in ("add", "subtract", "multiply")
    },
}
_SCALAR = {"chain": "scalar_chain({0}, {1})", "chain_over": "scalar_chain_over({0}, {1})"}
_COMPLEX = {
    **{name: FORMULAS[name].text for name in "cast positive add subtract multiply divide negative square".split()},
    **{name: FORMULAS[name].text for name in "equal not_equal isnan".split()},
    **{name: _OWN[name].text for name in ("detach", "take")},
    **_SCALAR,
    "where": "choose({0}, {1}, {2})",
    "reciprocal": "{T}(1) / {0}",
    "conjugate": "conjugated({0})",
    "absolute": "magnitude({0})",
    "exp": "complex_exp({0})",
}


def _unrolled_power(exponent: object) -> str | None:
    if not isinstance(exponent, Const) or exponent.value.imag or not abs(exponent.value) <= _LARGEST_UNROLLED_POWER:
        return None
    value = float(exponent.value.real)
    if value.is_integer() and (value >= 0 or exponent.dtype.kind in "fc"):
        return f"whole_power<{int(value)}>({{0}})"
    if value % 1 == 0.5 and exponent.dtype.kind == "f":
        return f"whole_power<{int(2 * value)}>({FORMULAS['root'].text})"
    return None


def formula(op: str, args: tuple[Ref | Const, ...], vector: bool = False) -> str | None:
    """Return the text of `op`, with its operands as `{0}`, `{1}`, ... and their type as `{T}`; or None."""
    kind = args[-1].dtype.kind
    if op == "power" and (text := _unrolled_power(args[1])):
        return text
    if kind == "c":
        return _COMPLEX.get(op)
    found = _OWN.get(op) or FORMULAS.get(op)
    if found is None or kind not in found.kinds:
        return None
    return found.text if vector else _SCALAR.get(op) or found.text.replace("pick(", "choose(")


def cost(statement: Assign) -> int:
    """Return the work at one point, in additions."""
    return 1 + (FORMULAS[statement.op].cost if statement.op in FORMULAS else 0)


def memory_type(dtype: numpy.dtype) -> str:
    """Return the C++ type of an element."""
    return "u8" if dtype.kind == "b" else type_name(dtype)


def _around(shape: tuple[int, ...], first: int, last: int) -> str:
    """Return the counts of elements before, within and after a run of axes."""
    return f"{math.prod(shape[:first])}, {math.prod(shape[first : last + 1])}, {math.prod(shape[last + 1 :])}"


def _on_sequences(call: Call, operands: list[Ref]) -> str | None:
    """Return the function of loops.h for a search, a sort, a product or a convolution of floats."""
    name, params, shape = call.primitive.name, call.params, bounds(operands[0].shape)
    if any(x.dtype not in (operands[0].dtype, INT) for x in call.results):
        return None
    if name in ("searchsorted", "convolve") and operands[0].dtype == operands[1].dtype and len(shape) == 1:
        sizes = f"{shape[0]}, {points(operands[1].shape)}"
        if name == "searchsorted":
            return f"insertion_points<{sizes}, {int(params.get('side') == 'right')}>"
        fits = params["full"] or shape[0] >= points(operands[1].shape)
        return f"convolution<{sizes}, {int(bool(params['full']))}>" if fits else None
    if name == "prod" and call.results[0].dtype != INT:
        axes = sorted(range(len(shape)) if params["axis"] is None else params["axis"])  # type: ignore[call-overload]
        return (
            f"products<{_around(shape, axes[0], axes[-1])}>" if axes and axes[-1] - axes[0] == len(axes) - 1 else None
        )
    if not shape or not isinstance(axis := params.get("axis"), int):
        return None
    sizes = _around(shape, axis % len(shape), axis % len(shape))
    if name == "cumprod" and call.results[0].dtype != INT:
        return f"running_product<{sizes}>"
    if name == "permute" and operands[1].shape == shape:
        return f"permuted<{sizes}, {int(bool(params.get('inverse')))}>"
    if name in ("sort", "argsort") and shape[axis] <= _LONGEST_SORTED:
        stable = name == "sort" or params.get("kind", "stable") == "stable"
        return f"by_rank<{sizes}, {int(name == 'argsort')}, {int(stable)}>"
    return None


def native_function(call: Call) -> tuple[str, int] | None:
    """Return the function of loops.h that does a call on dense copies, and how many matrices are stacked."""
    if not all(isinstance(x, Ref) and 0 not in x.shape for x in call.args):
        return None
    if any(x.strides != new_array(x.shape, x.dtype).strides for x in call.args if isinstance(x, Ref)):
        return None
    name, operands = call.primitive.name, [x for x in call.args if isinstance(x, Ref)]
    shape, dtype = bounds(operands[0].shape), operands[0].dtype
    if name == "true_positions":
        return f"true_positions<{math.prod(shape)}>", 1
    if name == "norm" and dtype.kind == "f":
        axes = sorted(call.params["axis"] or range(len(shape)))  # type: ignore[call-overload]
        if axes and axes[-1] - axes[0] == len(axes) - 1:
            return f"lengths<{_around(shape, axes[0], axes[-1])}>", 1
    if name in ("cumsum", "argmax", "argmin") and dtype.kind in "iuf" and isinstance(axis := call.params["axis"], int):
        sizes = _around(shape, axis, axis)
        if name != "cumsum":
            return f"extreme_position<{sizes}, {int(name == 'argmax')}>", 1
        return (f"running_sum<{sizes}>", 1) if call.results[0].dtype == dtype else None
    if dtype.kind == "f" and (found := _on_sequences(call, operands)):
        return found, 1
    if len(shape) < 2 or shape[-1] > _LARGEST_MATRIX:
        return None
    if any(x.dtype != FLOAT or x.shape[:-2] != shape[:-2] for x in operands):
        return None
    sizes, stacked = str(shape[-1]), math.prod(shape[:-2])
    if name in ("solve", "solve_triangular"):
        sizes += f", {operands[1].shape[-1]}" + (f", {int(bool(call.params['lower']))}" if name != "solve" else "")
    elif name not in ("inv", "det", "slogdet", "cofactors", "cholesky"):
        return None
    return f"small_{name}<{sizes}>", stacked
