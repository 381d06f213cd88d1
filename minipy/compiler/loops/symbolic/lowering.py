"""One primitive as statements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from minipy.autodiff.primitive import Primitive
from minipy.autodiff.writes import gather
from minipy.basics import layout
from minipy.compiler.graph.formulas import COMPARISONS, ON_BOOLEANS, REDUCTIONS, formula_of
from minipy.compiler.graph.nodes import BOOL, Const
from minipy.compiler.loops.routine.builder import Builder, shape_of
from minipy.compiler.loops.routine.formulas import DTYPES, formula
from minipy.compiler.loops.routine.ir import Assign, Call, Operand, Ref, Unrollable, is_static, new_array
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._linalg.products import MATMUL
from minipy.numpy._linalg.triangular import identity_like, triangle
from minipy.numpy._routing.chain import CHAIN
from minipy.numpy._routing.ufuncs import lift_ufunc

_MODES = {"sum": "add", "max": "maximum", "min": "minimum"}


class Argument(NamedTuple):
    """An operand as the routine knows it, and a stand-in that NumPy promotes alike."""

    operand: Operand
    seen: numpy.ndarray | numpy.generic | complex


def primitive_of(ufunc: numpy.ufunc) -> Primitive:
    """Return the primitive of one of NumPy's ufuncs."""
    found = lift_ufunc(ufunc).primitive
    assert found is not None
    return found


def supported(dtype: numpy.dtype) -> numpy.dtype:
    """Return a dtype that a routine can hold."""
    if dtype not in DTYPES:
        raise Unrollable(f"it computes with {dtype} values")
    return dtype


def converted(b: Builder, x: Operand, dtype: numpy.dtype, exact: bool) -> Operand:
    """Return an operand cast as NumPy casts it. With `exact`, NumPy raises for a value that does not fit."""
    source = x.dtype
    if source.kind == "c" and dtype.kind not in "bc":
        raise Unrollable("it drops the imaginary part of a complex value")
    if dtype.kind in "iu" and not numpy.can_cast(source, dtype) and (exact or source.kind == "f"):
        limits = numpy.iinfo(dtype)  # beyond these, C++ and NumPy differ
        if source.kind == "f":
            low, high, tests = limits.min - 1.0, limits.max + 1.0, ("greater", "less")
        else:
            low, high = max(limits.min, numpy.iinfo(source).min), min(limits.max, numpy.iinfo(source).max)
            tests = "greater_equal", "less_equal"
        sides = [
            b.map(test, (x, Const.of(limit, source)), BOOL) for test, limit in zip(tests, (low, high), strict=True)
        ]
        b.check(b.map("logical_not", (b.map("logical_and", sides, BOOL),), BOOL), f"a value does not fit {dtype}")
    return b.cast(x, dtype)


def pointwise(b: Builder, primitive: Primitive, args: Sequence[Argument], dtype: numpy.dtype) -> Ref:
    """Return the result of a pointwise primitive, of any shape."""
    name, compute = formula_of(primitive) or "", dtype
    if name in COMPARISONS:
        compute = numpy.result_type(*(x.seen for x in args))
        if compute.kind == "f" and all(x.operand.dtype.kind in "iu" for x in args):
            raise Unrollable("it compares signed and unsigned 64-bit integers")
    elif name == "absolute" and args[0].operand.dtype.kind == "c":
        compute = args[0].operand.dtype
    elif compute == BOOL:
        name = ON_BOOLEANS.get(name, name)
    wanted = [BOOL if primitive is select and not k else supported(compute) for k in range(len(args))]
    if not name or (dtype == BOOL and compute != BOOL and name not in COMPARISONS):
        wanted = []
    operands = tuple(converted(b, x.operand, kind, exact=True) for x, kind in zip(args, wanted, strict=False))
    if operands and formula(name, operands):
        return b.map(name, operands, dtype, primitive)
    shape = b.broadcast(*(shape_of(x.operand) for x in args))
    if not is_static(shape):
        raise Unrollable(f"{primitive.name} takes an array whose length follows the loop")
    # As NumPy's scalar, a Python number would widen the result.
    weak = [type(x.seen) in (int, float, complex) and isinstance(x.operand, Ref) and dtype != BOOL for x in args]
    args = [x._replace(operand=b.cast(x.operand, dtype)) if w else x for x, w in zip(args, weak, strict=True)]
    return opaque(b, primitive, args, {}, [b.new(shape, dtype)], several=False)[0]


def opaque(
    b: Builder,
    primitive: Primitive,
    args: Sequence[Argument],
    params: dict[str, object],
    results: list[Ref],
    several: bool,
) -> list[Ref]:
    """Add a call that fills `results`, which are dense."""

    def given(x: Argument) -> Ref | complex | numpy.generic:
        if isinstance(x.operand, Const):
            return x.operand.value if isinstance(x.seen, numpy.ndarray) else x.seen
        # The functions of loops.h take dense arrays.
        return (
            x.operand
            if x.operand.strides == new_array(x.operand.shape, x.operand.dtype).strides
            else b.copy(x.operand, order=range(len(x.operand.shape)))
        )

    b.emit(Call(primitive, tuple(map(given, args)), params, tuple(results), several))
    return results


def lowered(
    b: Builder, primitive: Primitive, args: Sequence[Argument], params: dict[str, object], outs: Sequence[numpy.ndarray]
) -> Ref | None:
    """Return the result of a primitive that comes down to plain statements, or None."""
    dtype, first = outs[0].dtype, args[0].operand
    if primitive is gather:
        assert isinstance(first, Ref)
        return b.copy(b.picked(first, [x.operand for x in args[1:]]))
    if primitive is MATMUL and dtype != BOOL:
        left, right = first, args[1].operand
        assert isinstance(left, Ref) and isinstance(right, Ref)
        return b.product(left, right, dtype, CHAIN if params.get("chained") else primitive_of(numpy.multiply))
    if primitive is identity_like:
        return b.copy(b.constant(outs[0]))
    if primitive is triangle:
        rows, columns = outs[0].shape[-2:]
        kept = numpy.tri(rows, columns, dtype=bool) if params["lower"] else numpy.tri(columns, rows, dtype=bool).T
        if (diagonal := params.get("diagonal", 1.0)) != 1:
            factors = b.constant(numpy.where(numpy.eye(rows, columns), diagonal, 1).astype(dtype))  # type: ignore[call-overload]
            first = b.map("multiply", (first, factors), dtype, primitive_of(numpy.multiply))
        return b.map("where", (b.constant(kept), first, Const.of(0, dtype)), dtype, select)
    mode = _MODES.get(REDUCTIONS.get(primitive, ""))
    if mode and isinstance(first, Ref) and (dtype.kind != "c" or mode == "add") and (mode != "add" or dtype != BOOL):
        axes = range(len(first.shape)) if params["axis"] is None else params["axis"]
        assert isinstance(axes, Sequence)
        return b.reduce(mode, first, axes, bool(params["keepdims"]), dtype)
    return None


def filled(b: Builder, value: Argument | None, model: numpy.ndarray) -> Ref:
    """Return a new array laid out like `model`, with a value cast and broadcast into it; unset for None."""
    result = b.new(model.shape, supported(model.dtype), layout.axis_order(model.strides))
    if value is None:
        b.emit(Assign(result, "unset", ()))
    else:
        b.write(result, converted(b, value.operand, model.dtype, exact=False))
    return result
