"""Draws that pick or move values. NumPy draws the positions, and indexing does the rest."""

import collections
import math
from collections.abc import Callable
from typing import Any

import numpy

from minipy.array.access import layout_of
from minipy.array.types import AnyArray, Args, ArrayLike, Kwargs, ShapeLike
from minipy.array.values import Array
from minipy.autodiff import tape
from minipy.autodiff.writes import writable_host
from minipy.dispatch.scope import current
from minipy.numpy._random.draws import Source, detached, draw, refusing, tracked_in
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.passing import store, target


def _is_followed(x: object) -> bool:
    """Tell whether a tape, a trace or an engine should see the values of `x` move."""
    return bool(tracked_in(x)) or (type(x) is Array and current().observed and x.dtype.kind in "biufc")


def _is_legacy(source: Source) -> bool:
    return isinstance(source, numpy.random.RandomState)


def _axis(source: Source, name: str, x: AnyArray, args: Args, kwargs: Kwargs) -> int:
    """Return the `axis` argument of `shuffle` or `permutation`, which only a `Generator` has."""
    if len(args) + len(kwargs) > (not _is_legacy(source)) or kwargs.keys() - {"axis"}:
        raise TypeError(f"{type(source).__name__}.{name}() does not take these arguments.")
    return convert.axis_index(args[0] if args else kwargs.get("axis", 0), x.ndim)


def _choice(
    source: Source,
    a: ArrayLike,
    size: ShapeLike | None = None,
    replace: bool = True,
    p: ArrayLike | None = None,
    *args: int,
    **kwargs: int,
) -> Any:
    x = convert.array(a) if _is_followed(a) else None
    if x is None or not x.ndim or (x.ndim > 1 and _is_legacy(source)):
        picked = draw(source, "choice", detached(a), size, replace, detached(p), *args, **kwargs)
    else:
        axis = convert.axis_index(args[0] if args else kwargs.get("axis", 0), x.ndim)
        # With a size of (), the one position is an array, which a compiled function takes as data.
        shape = () if size is None else size
        positions = draw(source, "choice", x.shape[axis], shape, replace, detached(p), *args, **kwargs)
        positions = convert.array(positions)
        lengths = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
        picked = x[along(axis, positions.ravel())].reshape(lengths)
        picked = convert.as_result(picked) if size is None else picked
    return refusing(picked, "numpy.random.choice, in its probabilities,", p) if hasattr(picked, "dtype") else picked


def _permutation(source: Source, x: ArrayLike, *args: int, **kwargs: int) -> Any:
    if not _is_followed(x) or not (values := convert.array(x)).ndim:
        return draw(source, "permutation", x, *args, **kwargs)
    axis = _axis(source, "permutation", values, args, kwargs)
    return values[along(axis, draw(source, "permutation", values.shape[axis]))]


def _shuffle(source: Source, x: Any, *args: int, **kwargs: int) -> Any:
    if isinstance(x, (list, collections.deque)):
        draw(source, "shuffle", [], *args, **kwargs)  # checks the other arguments
        order, members = draw(source, "permutation", len(x)).tolist(), list(x)
        for place, position in enumerate(order):
            x[place] = members[position]
    elif type(x) is Array and current().plain and not tape.exist():
        source.shuffle(writable_host(x), *args, **kwargs)
    elif type(x) in (Array, numpy.ndarray) and x.ndim and x.flags.writeable:
        values: Any = target(x)
        axis = _axis(source, "shuffle", values, args, kwargs)
        if values.size:
            values[...] = values[along(axis, draw(source, "permutation", values.shape[axis]))]
    else:
        draw(source, "shuffle", x, *args, **kwargs)


def _permuted(source: Source, x: ArrayLike, *, axis: int | None = None, out: AnyArray | None = None) -> Any:
    if not _is_followed(x):
        return draw(source, "permuted", x, axis=axis, out=out)
    values = convert.array(x)
    model = values if out is None else target(out, values)
    if model.shape != values.shape or not model.flags.writeable:
        raise ValueError("out must be writable, and have the shape of x.")
    if not numpy.can_cast(values.dtype, model.dtype):
        raise TypeError(f"{values.dtype} cannot be cast safely to out's {model.dtype}.")
    # With no axis NumPy shuffles in memory order, so the positions are laid out as its result would be.
    columns_first = (numpy.empty_like(layout_of(model)) if out is None else layout_of(model)).flags.fnc
    positions = numpy.arange(math.prod(model.shape)).reshape(model.shape).copy("F" if columns_first else "C")
    result = convert.array(values.ravel()[draw(source, "permuted", convert.stored(positions), axis=axis)])
    return result if out is None else store(out, result)


ARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "permuted": _permuted,
}
"""Each takes a plain generator, then the arguments of its method of that name."""
