"""`pad`: the array is written into a larger one, whose margins are then filled one axis after another."""

import functools
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.array.values import Array
from minipy.autodiff.host_call import stored_in
from minipy.numpy._arranging.ranges import linspace
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.creation import filled, own_order, zeros_of
from minipy.numpy._routing.registry import composite, direct
from minipy.numpy._routing.routes import call

Pair = tuple[int, int]

_STATISTICS: dict[str, Function] = {
    "maximum": numpy.max,
    "minimum": numpy.min,
    "mean": numpy.mean,
    "median": numpy.median,
}
_KEYWORDS = {
    "constant": {"constant_values"},
    "linear_ramp": {"end_values"},
    **{mode: {"stat_length"} for mode in _STATISTICS},
    **{mode: {"reflect_type"} for mode in ("reflect", "symmetric")},
    **{mode: set() for mode in ("edge", "wrap", "empty")},
}


def _pairs(given: ArrayLike, ndim: int) -> Any:
    """Return an option as a value for each side of each axis."""
    return numpy.broadcast_to(convert.array(given) if stored_in((given,)) else given, (ndim, 2))


def _lengths(given: numpy.ndarray, ndim: int) -> list[Pair]:
    if (given < 0).any():
        raise ValueError("A width or a length cannot be negative.")
    return [(before, after) for before, after in _pairs(given, ndim).tolist()]


def _widths(pad_width: ArrayLike | dict[int, int | Pair], ndim: int) -> list[Pair]:
    given = convert.plain(pad_width)
    if isinstance(given, dict):
        numpy.pad(numpy.empty((0,) * ndim), given, "empty")  # older versions take no dict
        by_axis = {axis % ndim: numpy.broadcast_to(width, 2) for axis, width in given.items()}
        given = [by_axis.get(axis, (0, 0)) for axis in range(ndim)]
    widths = numpy.asarray(given)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must hold signed integers.")
    return _lengths(widths, ndim)


def _frame(x: Array, widths: list[Pair]) -> tuple[list[int], tuple[slice, ...]]:
    """Return the padded shape, and where `x` lies in it."""
    sides = list(zip(x.shape, widths, strict=True))
    return [n + sum(pair) for n, pair in sides], tuple(slice(before, before + n) for n, (before, _) in sides)


def _statistic(mode: str, chunk: AnyArray) -> AnyArray:
    value = _STATISTICS[mode](chunk, axis=0, keepdims=True)
    return numpy.rint(value) if chunk.dtype.kind in "iu" and value.dtype.kind == "f" else value


@functools.cache
def _mirrors_whole_periods() -> bool:
    """Tell whether NumPy keeps a wide reflection periodic. Older versions mirror whatever is filled so far."""
    row = numpy.pad([0, 1, 2], (20, 1), "reflect")
    return bool((row[4:] == row[:-4]).all())


def _mirror(rows: AnyArray, start: int, stop: int, repeat_edge: bool, odd: bool) -> None:
    """Fill `rows` outwards from `rows[start:stop]`, by reflecting what is there about its ends."""
    skip = 0 if repeat_edge else 1
    period = stop - start - skip
    while start or stop < len(rows):
        reach = stop - start - skip
        reach -= reach % period if _mirrors_whole_periods() else 0
        before, after = min(reach, start), min(reach, len(rows) - stop)
        for side, edge, count in ((rows, stop, after), (rows[::-1], len(rows) - start, before)):
            if count:
                image = side[edge - skip - count : edge - skip][::-1]
                side[edge : edge + count] = 2 * side[edge - 1 : edge] - image if odd else image
        start, stop = start - before, stop + after


def _fill_margins(rows: AnyArray, width: Pair, mode: str, option: Any) -> None:
    """Fill both ends of the first axis of `rows`. `option` is the mode's keyword: for this axis, if it varies."""
    start, stop = width[0], len(rows) - width[1]
    core = rows[start:stop]
    if mode in ("reflect", "symmetric") and len(core) > 1:
        return _mirror(rows, start, stop, mode == "symmetric", option == "odd")
    # Seen from its own end, each margin comes first and the data follows.
    for side, (margin, data) in enumerate(((rows[:start], core), (rows[stop:][::-1], core[::-1]))):
        if mode in _STATISTICS and option[side] == 0 and mode in ("maximum", "minimum"):
            raise ValueError(f"The {mode} of no elements is undefined, so `stat_length` cannot be 0.")
        if not len(margin):
            continue
        if mode == "constant":
            margin[...] = option[side]
        elif mode == "linear_ramp":
            margin[...] = linspace(option[side], data[0], len(margin), endpoint=False, dtype=rows.dtype)
        elif mode in _STATISTICS:
            margin[...] = _statistic(mode, data[: option[side]])
        elif mode == "wrap" and len(margin) > len(data):
            margin[...] = data[numpy.arange(-len(margin), 0) % len(data)]
        else:
            margin[...] = data[-len(margin) :] if mode == "wrap" else data[:1]
    return None


def _options(mode: str, keywords: dict[str, Any], ndim: int) -> Any:
    """Return the mode's keyword for each axis."""
    if mode not in _KEYWORDS or keywords.keys() - _KEYWORDS[mode]:
        raise ValueError(f"There is no mode {mode!r} with the keywords {sorted(keywords)}.")
    if mode in ("constant", "linear_ramp"):
        return _pairs(next(iter(keywords.values()), 0), ndim)
    if mode not in _STATISTICS:
        return [keywords.get("reflect_type")] * ndim
    lengths = convert.plain(keywords.get("stat_length"))
    return [(None, None)] * ndim if lengths is None else _lengths(numpy.round(lengths).astype(numpy.intp), ndim)


def pad(*args: Any, **kwargs: Any) -> AnyArray:
    """NumPy's function, for the modes that have a name. Unlike the others, they call no user code."""
    return numpy.pad(*args, **kwargs)


@composite(pad, verify=False)
def _pad_by_name(
    array: ArrayLike, pad_width: ArrayLike | dict[int, int | Pair], mode: str = "constant", **kwargs: Any
) -> AnyArray:
    x = convert.array(array)
    widths, options = _widths(pad_width, x.ndim), _options(mode, kwargs, x.ndim)
    shape, centre = _frame(x, widths)
    zeros = mode == "constant" and not kwargs
    result = filled(0 if zeros else None, shape, x.dtype, own_order(x))
    result[centre] = x
    if zeros or mode == "empty":
        return result
    if mode != "constant" and not x.size:
        if any(any(pair) for n, pair in zip(x.shape, widths, strict=True) if not n):
            raise ValueError(f"The mode {mode!r} cannot extend an empty axis.")
        return result
    for axis, width in enumerate(widths):
        # Earlier axes are complete and later ones are not begun, which settles the corners.
        region = result[along(axis + 1, ...) + centre[axis + 1 :]]
        _fill_margins(region.swapaxes(0, axis), width, mode, options[axis])
    return result


def _pad_by_function(
    array: ArrayLike, pad_width: ArrayLike | dict[int, int | Pair], mode: Function, **kwargs: Any
) -> AnyArray:
    x = convert.array(numpy.asarray(array) if isinstance(array, numpy.ndarray) else array)
    widths = _widths(pad_width, x.ndim)
    shape, centre = _frame(x, widths)
    result = zeros_of(shape, x.dtype, own_order(x))
    result[(*centre, ...)] = x
    for axis, width in enumerate(widths):
        rows = numpy.moveaxis(result, axis, -1)
        for index in numpy.ndindex(rows.shape[:-1]):
            mode(rows[index], width, axis, kwargs)
    return result


@direct(numpy.pad)
def _pad(original: Function, /, *args: Any, **kwargs: Any) -> AnyArray:
    if callable(args[2] if len(args) > 2 else kwargs.get("mode")):
        return _pad_by_function(*args, **kwargs)
    return call(pad, args, kwargs)
