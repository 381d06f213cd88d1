"""`r_`, `c_`, `mgrid`, `ogrid` and `ix_`: arrays written as subscripts."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard, cast

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function, Results
from minipy.array.values import Array, Stored, Value, fresh, host
from minipy.basics.stable_names import publish
from minipy.errors import Unsupported
from minipy.numpy._arranging.joining import concatenate
from minipy.numpy._arranging.ranges import linspace, progression
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import dtype_model, filled, numeric
from minipy.numpy._routing.registry import EXTRAS, composite
from minipy.numpy._routing.routes import call, lift

Item: TypeAlias = ArrayLike | slice


def _bounds(item: slice) -> tuple[Any, Any, Any]:
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _holds_values(item: Item) -> TypeGuard[slice]:
    return type(item) is slice and any(isinstance(bound, Stored) for bound in _bounds(item))


def _is_count(step: complex | Value) -> bool:
    """Tell whether a step is imaginary, which makes it the number of points."""
    return numpy.iscomplexobj(step)


def _range(item: slice) -> AnyArray:
    start, stop, step = _bounds(item)
    return linspace(start, stop, int(abs(step))) if _is_count(step) else lift(numpy.arange)(start, stop, step)


def _placed(x: AnyArray, ndmin: int, position: int) -> AnyArray:
    """Return `x` with at least `ndmin` axes, its own beginning at `position`."""
    missing = ndmin - x.ndim
    if missing <= 0:
        return x
    before = 0 if not x.ndim else position if position >= 0 else position + missing + 1
    if not 0 <= before <= missing:
        raise ValueError(f"An array with {x.ndim} axes cannot begin at axis {position} of {ndmin}.")
    return x[(*(None,) * before, ..., *(None,) * (missing - before))]


def _concatenated(items: tuple[Any, ...], settings: list[int]) -> AnyArray:
    """Join the items. A leading string replaces the `settings`: the axis, `ndmin` and the position for `_placed`."""
    if isinstance(items[0], str):
        if items[0] in ("r", "c"):
            raise Unsupported("the result is a matrix")
        given = [int(number) for number in items[0].split(",")[:3]]
        items, settings = items[1:], given + settings[len(given) :]
    axis, ndmin, position = settings
    operands = [convert.operand(_range(item) if type(item) is slice else item) for item in items]
    dtype = numeric(numpy.result_type(*(x.dtype if type(x) is Array else host(dtype_model(x)) for x in operands)))
    return concatenate([_placed(convert.array(x, dtype), ndmin, position) for x in operands], axis)


def r_(*items: Item) -> AnyArray:
    """NumPy's object as a function, which a call can be routed to."""
    return numpy.r_[items]


def c_(*items: Item) -> AnyArray:
    """NumPy's object as a function, which a call can be routed to."""
    return numpy.c_[items]


composite(r_, verify=False)(lambda *items: _concatenated(items, [0, 1, -1]))
composite(c_, verify=False)(lambda *items: _concatenated(items, [-1, 2, 0]))


class Concatenator:
    """Joins the arrays, numbers and ranges in its subscript. See `numpy.r_` and `numpy.c_`."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def __getitem__(self, key: Item | tuple[Item, ...]) -> Any:
        if isinstance(key, str):  # it names the caller's variables
            caller = sys._getframe(1)
            return numpy.bmat(key, caller.f_locals, caller.f_globals)
        items = key if isinstance(key, tuple) else (key,)
        return call(self._function, tuple(_range(item) if _holds_values(item) else item for item in items), {})


def _grid_line(item: slice, model: numpy.ndarray) -> AnyArray:
    """Return NumPy's row `model` again, as a function of the slice's bounds."""
    start, stop, step = _bounds(item)
    if _is_count(step):
        step = (stop - start) / max(model.size - 1, 1)
    return progression(start, step, model.size, model.dtype).reshape(model.shape)


class Grid:
    """Gives the coordinates of the grid that its subscript spans. See `numpy.mgrid` and `numpy.ogrid`."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | Sequence[slice]) -> Any:
        items = key if isinstance(key, (tuple, list)) else (cast(slice, key),)
        if not any(map(_holds_values, items)):
            grid = (numpy.ogrid if self.sparse else numpy.mgrid)[key]
            return fresh(grid) if isinstance(grid, numpy.ndarray) else type(grid)(map(fresh, grid))
        known = [slice(*convert.plain(_bounds(item))) for item in items]
        if isinstance(key, slice):
            return _grid_line(key, cast(numpy.ndarray, numpy.ogrid[known[0]])) if _is_count(key.step) else _range(key)
        models: Any = numpy.ogrid[tuple(known)]
        lines = type(models)(map(_grid_line, items, models))
        if self.sparse:
            return lines
        dense = filled(None, (len(lines), *(line.size for line in lines)), lines[0].dtype)
        for axis, line in enumerate(lines):
            dense[axis] = line
        return dense


EXTRAS.update(r_=Concatenator(r_), c_=Concatenator(c_), mgrid=Grid(sparse=False), ogrid=Grid(sparse=True))


@composite(numpy.ix_, verify=False)
def _ix(*args: ArrayLike) -> Results:
    lines = []
    for axis, given in enumerate(args):
        line = convert.array(given)
        if line.ndim != 1:
            raise ValueError("Each index must have one axis.")
        if not line.size and not isinstance(given, Array):
            line = convert.array(line, numpy.intp)
        lines.append(_placed(numpy.nonzero(line)[0] if line.dtype == bool else line, len(args), axis))
    return tuple(lines)


publish("minipy.numpy._index_tricks", Concatenator, Grid, c_, r_)
