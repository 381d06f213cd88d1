"""NumPy's functions and methods that come down to large pointwise calls, reductions and picked rows.

Each takes the steps that NumPy's own does, so that it rounds the same, and declines any argument that it does not name.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy

from minipy.basics import layout
from minipy.native.large import plans, pointwise, reductions, rows
from minipy.native.large.library import Library

__all__: list[str] = []

Way = Callable[..., Any]

_ndarray = numpy.ndarray


def _reduction(ufunc: numpy.ufunc) -> Way:
    def way(library: Library, _: object, a: Any = None, /, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if rest or (ufunc is not numpy.add and "dtype" in options):
            return None
        return reductions.reduce(library, None, ufunc, a, axis, **options)

    return way


def _divided(total: Any, count: Any) -> Any:
    if type(total) is _ndarray:
        return numpy.true_divide(total, count, out=total, casting="unsafe")
    return total.dtype.type(total / count)


def _mean(library: Library, _: object, a: Any = None, /, axis: Any = None, *rest: Any, **options: Any) -> Any:
    if rest or options.keys() - {"keepdims"} or type(a) is not _ndarray or a.dtype.char not in "fd":
        return None
    total = reductions.reduce(library, None, numpy.add, a, axis, **options)
    return None if total is None else _divided(total, numpy.intp(a.size // total.size))


def _var(library: Library, _: object, a: Any = None, /, axis: Any = None, *rest: Any, **options: Any) -> Any:
    ddof = options.pop("ddof", 0)
    if rest or options.keys() - {"keepdims"} or type(ddof) is not int or ddof not in (0, 1):
        return None
    if (mean := _mean(library, None, a, axis, keepdims=True)) is None:
        return None
    if (gaps := pointwise.call(library, numpy.subtract, a, mean)) is None:
        gaps = a - mean
    if pointwise.call(library, numpy.square, gaps, out=gaps) is None:
        numpy.square(gaps, out=gaps)
    if (total := reductions.reduce(library, None, numpy.add, gaps, axis, **options)) is None:
        total = numpy.add.reduce(gaps, axis, **options)
    return _divided(total, numpy.intp(a.size // total.size - ddof))


def _std(library: Library, _: object, *args: Any, **options: Any) -> Any:
    variance = _var(library, None, *args, **options)
    if variance is None:
        return None
    return numpy.sqrt(variance, out=variance) if type(variance) is _ndarray else numpy.sqrt(variance)


def _copy(library: Library, function: object, a: Any = None, /, *rest: Any, **options: Any) -> Any:
    return None if rest or options or type(a) is not _ndarray else _astype(library, function, a, a.dtype)


def _astype(library: Library, function: object, a: Any = None, dtype: Any = None, /, *rest: Any, **options: Any) -> Any:
    if rest or options or type(a) is not _ndarray or not isinstance(dtype, (type, numpy.dtype, str)):
        return None
    if not plans.is_plain(dtype := numpy.dtype(dtype)):
        return None
    if function is _ndarray.copy or a.flags.c_contiguous:
        strides = None
    elif 1 in a.shape or 0 in a.strides:
        return None
    else:
        strides = layout.dense_strides(a.shape, dtype.itemsize, layout.axis_order(a.strides))
    return pointwise.copy(library, numpy.copyto, library.empty(a.shape, dtype, strides), a)


def _where(library: Library, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return pointwise.call(library, function, *args) if len(args) == 3 and not options else None


pointwise.OWN_LOOPS[numpy.where] = "where"

WAYS: dict[Callable[..., Any], Way] = {
    **dict.fromkeys((numpy.sum, _ndarray.sum), _reduction(numpy.add)),
    **dict.fromkeys((numpy.max, numpy.amax, _ndarray.max), _reduction(numpy.maximum)),
    **dict.fromkeys((numpy.min, numpy.amin, _ndarray.min), _reduction(numpy.minimum)),
    **dict.fromkeys((numpy.mean, _ndarray.mean), _mean),
    **dict.fromkeys((numpy.var, _ndarray.var), _var),
    **dict.fromkeys((numpy.std, _ndarray.std), _std),
    **dict.fromkeys((numpy.copy, _ndarray.copy), _copy),
    **dict.fromkeys((numpy.cumsum, _ndarray.cumsum), reductions.cumsum),
    _ndarray.astype: _astype,
    numpy.where: _where,
    operator.getitem: rows.take,
}
