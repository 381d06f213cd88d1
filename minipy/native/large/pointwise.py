"""Large pointwise calls and copies. The arithmetic is that of NumPy's own inner loops, so the bits are NumPy's."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.basics import layout
from minipy.native.large import float_errors, plans
from minipy.native.large.library import DECLINED, InnerLoop, Launch, Library, inner_loop
from minipy.native.large.plans import Plan, code, corner, is_plain, known

__all__: list[str] = []

Function = Callable[..., Any]

EXACT = """add subtract multiply divide negative positive absolute square sqrt reciprocal maximum minimum floor ceil
    trunc rint isnan isinf isfinite signbit less less_equal greater greater_equal equal not_equal logical_and logical_or
    logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift sign""".split()
"""On real numbers these have one right answer, whichever branch of a loop the strides select."""
ROUNDED = """exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh
    arctanh cbrt power float_power hypot logaddexp logaddexp2 remainder fmod floor_divide fabs copysign heaviside
    conjugate degrees radians deg2rad rad2deg""".split()
"""These run only on strides for which NumPy would take the same branch."""
OPERATORS = (operator.pow, operator.eq, operator.ne)
OWN_LOOPS: dict[Function, str] = {}
"""Functions of minipy's for which kernels.cpp has a loop, and its name there."""

_ndarray = numpy.ndarray
_MOST_AXES, _MOST_OPERANDS, _BUFFER_BYTES = 6, 4, 8192  # as in kernels.cpp
_LONG_ROW = 200  # elements, from which a call of the loop for each row is cheaper than packing rows
_BYTES_PER_CHUNK, _ROUNDED_PER_CHUNK = 1 << 16, 1 << 12
_FEWEST_ELEMENTS, _FEWEST_BYTES = 1 << 14, 1 << 17
_NUMBERS = frozenset({bool, int, float, complex})
_NO_LOOP = (0, 0, 0)
_UNUSED = [(None,) * (_MOST_OPERANDS - 1 - count) for count in range(_MOST_OPERANDS)]


def call(library: Library, function: Function, /, *operands: Any, out: Any = None, **others: object) -> Any:
    """Return what a ufunc, an operator or one of `OWN_LOOPS` gives, or None."""
    if others:
        return None
    key: list[Any] = [function]
    numbers = False
    for x in operands:
        kind = type(x)
        if kind is _ndarray and x.ndim:
            key += (x.shape, x.strides, x.dtype)
        elif kind is float and -6e4 < x < 6e4 and function is not operator.pow:
            key.append(kind)  # it fits in any floating dtype, so its value decides nothing
            numbers = True
        elif kind in _NUMBERS or kind is _ndarray or isinstance(x, numpy.generic):
            key += _described(x, function)
            numbers = True
        else:
            return None
    if out is not None:
        out = out[0] if type(out) is tuple and len(out) == 1 else out
        if not _may_write(out, operands):
            return None
        key += (None, out.shape, out.strides, out.dtype)
    plan: Any = known.get(signature := tuple(key), True)
    if plan is True:
        size = max([getattr(x, "size", 1) for x in (*operands, out)])
        plan = plans.learn(signature, size, _plan, library, function, operands, out)
    if not plan:
        return None
    if numbers:
        operands = _as_arrays(operands, plan.dtypes)
    if out is None:
        out = library.empty(plan.shape, plan.dtype, plan.strides)
    raised = library.run(plan.words, *operands, out, *_UNUSED[len(operands)])
    if raised == DECLINED:
        return None
    if raised and plan.name:
        float_errors.report(raised, plan.name)
    return out


def copy(library: Library, function: Function, target: numpy.ndarray, value: object) -> Any:
    """Do `target[...] = value` and return `target`, or return None."""
    return call(library, numpy.copyto, value, out=target) if type(target) is _ndarray else None


def _described(x: Any, function: Function) -> tuple[object, ...]:
    """Return what a plan depends on in a number. NumPy 1 promotes by value, and `**` picks a ufunc by value."""
    dtype = getattr(x, "dtype", None)
    if dtype is not None and not is_plain(dtype):
        return type(x), dtype
    if dtype is not None and dtype.kind == "f" and -6e4 < x < 6e4 and function is not operator.pow:
        return type(x), dtype
    return type(x), dtype, (x if dtype is None else x.item()) if x == x else "nan"


def _as_arrays(operands: Sequence[Any], dtypes: Sequence[numpy.dtype]) -> Any:
    return [x if type(x) is _ndarray and x.ndim else numpy.array(x, dtypes[k]) for k, x in enumerate(operands)]


def _may_write(out: numpy.ndarray, operands: Sequence[object]) -> bool:
    """Tell whether chunks may be written in any order: NumPy copies an operand that overlaps the result."""
    if type(out) is not _ndarray or not out.flags.writeable:
        return False
    return not any(x is not out and type(x) is _ndarray and numpy.may_share_memory(x, out) for x in operands)


class _Spy(numpy.ndarray):
    """An operator on it gives the ufunc that NumPy would call, and the operands for that."""

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: object, **options: object) -> Any:
        return ufunc, inputs


def _ufunc_of(function: Function, corners: Sequence[Any]) -> tuple[Any, int]:
    """Return the ufunc behind a function, and how many of the operands it takes: `x ** 2` is `square(x)`."""
    if function is not operator.pow:
        return {operator.eq: numpy.equal, operator.ne: numpy.not_equal}.get(function, function), len(corners)
    ufunc, inputs = function(*[x.view(_Spy) if type(x) is _ndarray and x.ndim else x for x in corners])
    return ufunc, len(inputs)


def _loop(library: Library, function: Function, corners: Sequence[Any], dtype: numpy.dtype) -> tuple[Any, str]:
    """Return the loop of a call whose result has this dtype, or None; and the name that NumPy's errors give it."""
    if function is numpy.copyto:
        return InnerLoop((dtype, dtype), _NO_LOOP), "cast"
    if own := OWN_LOOPS.get(function):
        selects = own == "where"
        address = library.find(f"{own} {dtype.itemsize if selects else dtype.char}")
        if not address or numpy.result_type(*corners[selects:]) != dtype:
            return None, ""
        return InnerLoop((numpy.dtype(bool),) * selects + (dtype,) * 3, (address, 0, 0)), ""
    ufunc, count = _ufunc_of(function, corners)
    common = numpy.result_type(*corners[:count])
    loop = inner_loop(ufunc, *[x.dtype if numpy.ndim(x) else common for x in corners[:count]])
    if ufunc.__name__ == "power" and dtype.kind not in "fc":
        return None, ""  # its loop raises an exception for a negative exponent
    return loop, ufunc.__name__


def _converts(x: Any, dtype: numpy.dtype) -> bool:
    """Tell whether a number becomes the same value of `dtype` by any route, and without a warning."""
    value = x.item() if hasattr(x, "item") else x
    if isinstance(value, complex):
        return dtype.kind == "c" and _converts(value.real, dtype) and _converts(value.imag, dtype)
    if dtype.kind in "iu":
        return isinstance(value, int) and numpy.iinfo(dtype).min <= value <= numpy.iinfo(dtype).max
    if dtype.kind == "b":
        return True
    if isinstance(value, int):
        return abs(value) <= (2**11 if dtype.itemsize == 2 else 2**24)
    return not math.isfinite(value) or abs(value) <= float(numpy.finfo(dtype).max)


def _plan(library: Library, function: Function, operands: Sequence[Any], out: numpy.ndarray | None) -> Plan | None:
    if not all(is_plain(x.dtype) for x in (*operands, out) if isinstance(x, (_ndarray, numpy.generic))):
        return None
    if len(operands) != getattr(function, "nin", len(operands)):
        return None
    shape = numpy.broadcast_shapes(*map(numpy.shape, operands), () if out is None else out.shape)
    if math.prod(shape) < _FEWEST_ELEMENTS:
        return None
    corners = [corner(x) for x in operands]
    model = out if function is numpy.copyto else function(*corners)
    if type(model) is not _ndarray or not is_plain(model.dtype):
        return None
    if out is None:
        strides = plans.strides_like(model, shape)
        if 1 in shape and strides != layout.dense_strides(shape, model.itemsize):
            return None  # that axis's stride depends on whether the operands are contiguous, which corners are not
    elif (out.shape, out.dtype) != (shape, model.dtype) or layout.may_repeat(shape, out.strides, out.itemsize):
        return None
    else:
        strides = out.strides
    loop, name = _loop(library, function, corners, model.dtype)
    if loop is None or loop.dtypes[-1] != model.dtype:
        return None
    *wanted, dtype = loop.dtypes
    if not all(numpy.ndim(x) or _converts(x, to) for x, to in zip(operands, wanted, strict=False)):
        return None
    unused = [dtype] * (len(operands) - len(wanted))  # an exponent that the ufunc does without
    arrays = _as_arrays(operands, wanted + unused)
    if unused and any(x.ndim for x in arrays[len(wanted) :]):
        return None
    is_exact = name in (*EXACT, "cast", "") and all(x.kind != "c" for x in loop.dtypes)
    launch = _launch(library, loop, arrays[: len(wanted)], shape, strides, function in OWN_LOOPS, is_exact, len(unused))
    if launch is None:
        return None
    words = library.words([*(x.dtype for x in arrays), dtype], launch)
    return Plan(words, shape, dtype, strides, name, (*wanted, *unused))


def _launch(
    library: Library,
    loop: InnerLoop,
    arrays: Sequence[numpy.ndarray],
    shape: layout.Shape,
    strides: layout.Shape,
    needs_packed: bool,
    is_exact: bool,
    unused: int,
) -> Launch | None:
    """Lay out `Pointwise` of kernels.cpp: the result is gone through in the order of its memory."""
    total, size, is_copy = math.prod(shape), loop.dtypes[-1].itemsize, loop.words == _NO_LOOP
    axes = plans.merged(
        shape, layout.axis_order(strides), [*(numpy.broadcast_to(x, shape).strides for x in arrays), strides]
    )
    row, last = axes[-1]
    is_flat = [all(s[k] == t[k] * n for (_, s), (n, t) in zip(axes, axes[1:], strict=False)) for k in range(len(last))]
    by_rows = len(axes) > 1 and (row >= _LONG_ROW or not is_flat[-1])
    widest = max(dtype.itemsize for dtype in (*loop.dtypes, *(x.dtype for x in arrays)))
    if len(axes) > _MOST_AXES or ((is_copy or needs_packed or not is_exact) and last[-1] != size):
        return None
    if is_exact and total * widest < _FEWEST_BYTES and (by_rows or len(axes) == 1):
        return None
    axes = [(1, [0] * len(last))] * (len(axes) < 2) + axes
    padding = [0] * (_MOST_AXES - len(axes))
    described: list[int] = []
    packs = False
    for k, (x, dtype) in enumerate(zip(arrays, loop.dtypes, strict=False)):
        steps, step, pack = [each[k] for _, each in axes], last[k], 0
        if not is_exact and x.size > 1 and (step != x.itemsize or min(steps) < 0):
            return None
        if x.dtype != dtype or is_copy or not (by_rows or is_flat[k]) or (needs_packed and step != dtype.itemsize):
            pack = library.find(f"copy {x.itemsize}" if x.dtype == dtype else f"cast {code(x.dtype)}{code(dtype)}")
            if not pack or (not is_exact and x.size == 1):
                return None
            step, packs = dtype.itemsize, not is_copy
        described += (pack, step, *steps, *padding)
    described += (0, last[-1], *(each[-1] for _, each in axes), *padding)
    chunks, each = plans.share(total, _BYTES_PER_CHUNK // widest if is_exact else _ROUNDED_PER_CHUNK, 64)
    block = _BUFFER_BYTES // widest if packs else total
    head = [*loop.words, len(last), unused, len(axes), total, row if by_rows else total, block, each]
    return Launch("pointwise", chunks, [*head, *(n for n, _ in axes), *padding, *described])
