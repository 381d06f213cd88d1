"""Tracked columns and frames. pandas works out every result's labels, from stand-ins; minipy computes its values."""

import contextlib
import functools
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy

from minipy.array.types import AnyArray, Args, DTypeLike, Function, Kwargs
from minipy.array.values import Array, Stored, attach, fresh, peek
from minipy.autodiff import tape
from minipy.autodiff.host_call import map_nested
from minipy.numpy._labelled.base import (
    METHODS,
    STATISTICS,
    Carrier,
    as_method,
    bare,
    elementwise,
    on_arrays,
    refuse,
    statistic,
)
from minipy.numpy._labelled.groups import Groups
from minipy.numpy._labelled.windows import Windows
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import COMPOSITES, DIRECT, ROUTERS

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    Pandas: TypeAlias = Series | DataFrame

_PRIORITY = 5000  # above a frame's, so that pandas leaves an operator to its other operand
_OF_LABELS = frozenset("index columns name axes empty keys".split())
_REARRANGE = frozenset("head tail shift transpose reindex sort_index drop take rename to_frame squeeze".split())
_NAMED_OPERATORS = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"} | {
    name: name for name in "add sub mul truediv pow abs".split()
}


def _is_pandas(x: object) -> "TypeGuard[Pandas]":
    return is_pandas_class(type(x))


def is_pandas_class(kind: type) -> bool:
    """Tell whether a class is that of a real column or frame."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(kind, (pandas.Series, pandas.DataFrame))


def _is_index(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("pandas"), "Index", ()))


def _like(model: "Pandas", data: numpy.ndarray) -> "Pandas":
    pandas = sys.modules["pandas"]
    if model.ndim == 1:
        return pandas.Series(data, model.index, name=model.name)
    return pandas.DataFrame(data, model.index, model.columns)


def _positions(model: "Pandas") -> "Pandas":
    """Return an object with the labels of `model`, whose values show where pandas moves each element."""
    return _like(model, numpy.arange(model.size, dtype=float).reshape(model.shape))


def gathered(x: AnyArray, positions: "Pandas | float") -> Any:
    """Return the elements of `x` at some positions, and NaN where pandas left a gap."""
    where = numpy.array(positions, float)
    gaps = numpy.isnan(where)
    if not x.size:
        return fresh(where)
    taken = x.reshape(-1)[fresh(numpy.where(gaps, 0, where).astype(int))]
    return numpy.where(fresh(gaps), math.nan, taken) if gaps.any() else taken


def _values(x: object) -> object:
    if isinstance(x, Labelled):
        return x._array
    if not _is_pandas(x):
        return fresh(numpy.array(x)) if _is_index(type(x)) else x  # an index pairs by position, as an array does
    data: numpy.ndarray = numpy.array(x)
    if data.dtype.kind == "O":  # columns of several dtypes, or of pandas' own
        data = numpy.where(numpy.array(x.isna()), math.nan, data)
        if any(isinstance(element, str) for element in data.flat):
            raise TypeError("A tracked value met a column of text. Select the columns that hold numbers first.")
        data = data.astype(complex if any(isinstance(element, complex) for element in data.flat) else float)
    return fresh(data)


def _stand_in(x: object) -> Any:
    if isinstance(x, Labelled):
        return x._model
    if isinstance(x, Stored):
        return numpy.ones(x.shape, x.dtype)[()] if x.ndim or x.dtype.kind in "fc" else peek(x)
    return x


def numbered(x: object, start: int) -> tuple[Array, object]:
    """Return the values of `x`, and their positions from `start` on, with any labels that `x` has."""
    if isinstance(x, (list, tuple)) and any(_is_pandas(_stand_in(row)) for row in x):
        refuse("A list of Series", "Put them in a dict.")
    values, model = convert.array(bare(x, _values)), _stand_in(x)
    places = start + numpy.arange(values.size, dtype=float).reshape(values.shape)
    return values, _like(model, places) if _is_pandas(model) else places[()]


def _rehearsed(original: Function, args: Args, kwargs: Kwargs) -> Any:
    """Return what pandas gives for stand-ins, or raise what it raises."""
    with numpy.errstate(all="ignore"):
        return original(*map_nested(_stand_in, args), **map_nested(_stand_in, kwargs))


def _aligned(x: object, axes: list[Any]) -> object:
    """Return an operand's values in the order of some labels. A column meets a frame along the frame's last axis."""
    values, own = _values(x), _stand_in(x) if isinstance(x, Labelled) else x
    if not _is_pandas(own) or all(a.equals(b) for a, b in zip(own.axes, axes[-own.ndim :], strict=True)):
        return values
    positions = _positions(own)
    for axis, labels in enumerate(axes[-own.ndim :]):
        if not positions.axes[axis].equals(labels):
            if not positions.axes[axis].is_unique or positions.axes[axis].nlevels != labels.nlevels:
                refuse("Alignment on repeated labels, or on one level of an index,", "Align the operands beforehand.")
            positions = positions.reindex(labels, axis=axis)
    return gathered(convert.array(values), positions)


def _labelled(values: AnyArray, model: object) -> Any:
    if not _is_pandas(model):
        return values
    return Labelled(convert.array(values).reshape(model.shape), model)._or_plain()


def _product(original: Function, args: Args) -> Any:
    """Return a matrix product, which pandas takes along matching labels."""
    model, (*first, a, b) = _rehearsed(original, args, {}), args
    left, right = _stand_in(a), _stand_in(b)
    if _is_pandas(left) and _is_pandas(right):
        b = _aligned(b, [left.axes[-1], *right.axes[1:]])
    return _labelled(on_arrays(original, bare((*first, a, b), _values), {}), model)


class Labelled(Carrier):
    """A tracked `Series` or `DataFrame`. `_model` is a real one with the same labels."""

    __slots__ = ("_model",)
    __pandas_priority__ = property(lambda self: _priority(self._array, _PRIORITY))
    _remedy = "Call .to_numpy() first, which gives the tracked array without its labels."

    def __init__(self, array: Array, model: "Pandas") -> None:
        super().__init__(array)
        self._model = _like(model, numpy.ones(model.shape))

    @classmethod
    def route(cls, original: Function, args: Args, kwargs: Kwargs) -> Any:
        if original in METHODS and args and isinstance(args[0], Labelled):
            name, options = as_method(original, args, kwargs)
            return getattr(args[0], name)(**options)
        if original is operator.matmul or (original is numpy.ufunc.__call__ and args[0] is numpy.matmul and not kwargs):
            return _product(original, args)
        if elementwise(original, args):
            return cls._paired(original, args, kwargs)
        model = None
        if _can_be_rehearsed(original):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                model = _rehearsed(original, *map_nested(_scratch, (args, kwargs)))
        keeps_labels = _is_pandas(model) and original.__name__.endswith("val")  # polynomials, at each element
        if not keeps_labels and any(map(_is_pandas, model if isinstance(model, (tuple, list)) else [model])):
            cls._refuse(original, args, "a Series or a DataFrame")
        return _labelled(on_arrays(original, bare(args, _values), bare(kwargs, _values)), model)

    @classmethod
    def _paired(cls, original: Function, args: Args, kwargs: Kwargs) -> Any:
        options = dict(kwargs)
        out = options.pop("out", None)
        out = out[0] if isinstance(out, tuple) else out
        if out is not None and not isinstance(out, (Array, numpy.ndarray)):
            cls._refuse(original, args, "a Series or a DataFrame, with this `out`,")
        model = _rehearsed(original, args, {name: x for name, x in options.items() if name != "where"})
        align = functools.partial(_aligned, axes=model.axes) if _is_pandas(model) else _values
        with numpy.errstate(all="ignore"):  # as pandas' operators are
            values = on_arrays(
                original, bare(args, align), bare(options, align) | ({} if out is None else {"out": out})
            )
        return _labelled(values.copy() if out is not None and _is_pandas(model) else values, model)

    def as_array(self) -> Array:
        return self._array

    def with_array(self, change: Callable[[Array], Array]) -> "Labelled":
        return Labelled(change(self._array), self._model)

    def plain(self) -> "Pandas":
        return _like(self._model, self._array.asnumpy())

    def _real_class(self) -> type:
        return type(self._model)

    def _update(self, python: Function, other: object) -> "Labelled":
        Carrier.__init__(self, convert.array(_aligned(python(self, other), self._model.axes)))
        return self

    def _moved(self, move: Callable[["Pandas"], Any]) -> Any:
        """Return the result of something that pandas does without looking at the values."""
        positions = move(_positions(self._model))
        return _labelled(gathered(self._array, positions), positions)

    def __getitem__(self, key: object) -> Any:
        return self._moved(lambda positions: positions[_key(key)])

    def _merged(self, value: object, merge: "Callable[[Pandas, object], Pandas]") -> "Labelled":
        """Return the result of pandas putting some of `value` among these values."""
        new, places = numbered(value, self.size)
        positions = merge(_positions(self._model), places)
        pool = numpy.concatenate([self._array.reshape(-1), new.reshape(-1)])
        return Labelled(gathered(pool if new.ndim else pool.astype(self.dtype), positions), positions)

    def _assign(self, indexer: Callable[["Pandas"], Any], key: object, value: object) -> None:
        def merge(positions: "Pandas", places: object) -> "Pandas":
            indexer(positions)[_key(key)] = places
            return positions

        result = self._merged(value, merge)
        Labelled.__init__(self, result._array, result._model)

    def __setitem__(self, key: object, value: object) -> None:
        self._assign(lambda positions: positions, key, value)

    def where(self, cond: object, other: object = math.nan) -> "Labelled":
        """Return these values where a condition holds, and others elsewhere."""
        return self._merged(other, lambda positions, places: positions.where(_key(cond), places))

    def __iter__(self) -> Iterator[object]:
        return iter(self._array if self.ndim == 1 else self._model)

    def __contains__(self, label: object) -> bool:
        return label in self._model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _OF_LABELS:
            return getattr(self._model, name)
        if name in _REARRANGE:
            return functools.partial(self._rearranged, name)
        if name in ("dropna", "ffill", "bfill"):
            return functools.partial(self._around_gaps, name)
        if name in (*STATISTICS, "median", "cumsum", "cumprod"):
            return functools.partial(self._statistic, name)
        if name in _NAMED_OPERATORS:
            return functools.partial(self._operator, getattr(operator, _NAMED_OPERATORS[name]))
        if name in ("isna", "isnull", "notna", "notnull", "count", "idxmin", "idxmax", "argmin", "argmax"):
            return getattr(self.plain(), name)
        if self.ndim == 2 and not hasattr(type(self._model), name) and name in self._model.columns:
            return self[name]
        return super().__getattr__(name)

    values = property(as_array)
    T = property(lambda self: self.transpose())
    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))

    def to_numpy(self, dtype: DTypeLike = None, copy: bool = False) -> Array:
        """Return the tracked array."""
        return self._array.astype(dtype or self.dtype, copy=copy)

    def copy(self, deep: bool = True) -> "Labelled":
        return Labelled(self._array.copy(), self._model)

    def _rearranged(self, name: str, *args: object, **options: object) -> Any:
        if options.keys() & {"fill_value", "inplace"} or (name == "shift" and args[3:]):
            refuse(f"{name} with `fill_value` or `inplace`", "Leave that out, and call .fillna on the result.")
        return self._moved(lambda positions: getattr(positions, name)(*map(_key, args), **map_nested(_key, options)))

    def reset_index(self, *, drop: bool = False) -> Any:
        """Return the same values, numbered from 0."""
        if not drop:
            refuse("reset_index without drop=True", self._remedy)
        return _labelled(self._array, self._model.reset_index(drop=True))

    def _operator(self, python: Function, *other: object, axis: int | str = "columns") -> Any:
        if self.ndim == 2 and axis in (0, "index", "rows") and numpy.ndim(_stand_in(other[0])) == 1:
            return python(self.T, *other).T
        return python(self, *other)

    def _statistic(self, name: str, *args: object, **options: Any) -> Any:
        if args[1:] or options.keys() - {"axis", "skipna", "ddof"}:
            refuse(f"{name} with options other than axis, skipna and ddof", self._remedy)
        model, x = getattr(self._model, name)(*args, **options), self._array
        axis = int(options.get("axis", args[0] if args else 0) in (1, "columns"))
        gaps = numpy.isnan(x) & options.get("skipna", True)
        if name.startswith("cum"):
            running = getattr(numpy, name)(numpy.where(gaps, x.dtype.type(name == "cumprod"), x), axis)
            return _labelled(numpy.where(gaps, math.nan, running), model)
        over = axis if _is_pandas(model) else None
        if name == "median":
            return _labelled((numpy.nanmedian if options.get("skipna", True) else numpy.median)(x, over), model)
        result = statistic(name, x, gaps, over, options.get("ddof", int(name in ("var", "std"))))
        return _labelled(result, model) if _is_pandas(model) else result.reshape(())[()]

    def groupby(self, by: object, **options: bool) -> Groups:
        """Return a column's groups, which have `sum` and `mean`."""
        if self.ndim > 1:
            refuse("groupby of a frame", "Select one column first.")
        return Groups(self._array, self._model.groupby(_key(by), **options), _labelled)

    def _windows(self, kind: str, *args: object, **options: object) -> Windows:
        if options.get("win_type") or options.get("on") or args[3:]:
            refuse("Windows with `win_type` or `on`", self._remedy)
        rows = sys.modules["pandas"].Series(numpy.arange(len(self), dtype=float), self._model.index)
        model = getattr(self._model, kind)(*args, **options).count()
        return Windows(self._array, getattr(rows, kind)(*args, **options), lambda values: _labelled(values, model))

    rolling, expanding = functools.partialmethod(_windows, "rolling"), functools.partialmethod(_windows, "expanding")

    def pct_change(self, periods: int = 1, fill_method: object = ...) -> Any:
        """Return each value over an earlier one, less 1."""
        is_old = int(sys.modules["pandas"].__version__.split(".")[0]) < 3  # it then fills gaps by default
        if (is_old if fill_method is ... else fill_method) and numpy.isnan(self._array).any():
            refuse("pct_change that fills gaps", "Fill them first, or pass fill_method=None.")
        return self / self.shift(periods) - 1

    def diff(self, periods: int = 1, axis: int | str = 0) -> Any:
        """Return each value less an earlier one."""
        return self - self.shift(periods, axis=axis)

    def clip(self, lower: float | None = None, upper: float | None = None) -> Any:
        """Return the values, limited to a range."""
        if any(numpy.ndim(_stand_in(bound)) for bound in (lower, upper)):
            refuse("clip with several bounds", "Use np.minimum and np.maximum.")
        return self if lower is None and upper is None else numpy.clip(self, lower, upper)

    def fillna(self, value: float) -> Any:
        """Return the values with a number for each NaN."""
        if isinstance(value, dict) or numpy.ndim(_stand_in(value)):
            refuse("fillna with several values", self._remedy)
        return _labelled(numpy.where(numpy.isnan(self._array), value, self._array), self._model)

    def _around_gaps(self, name: str, **options: object) -> Any:
        """Return the result of a method that moves the values by where the NaNs are."""
        if options.get("inplace"):
            refuse(f"{name} with `inplace`", "Leave that out.")
        gaps = numpy.array(numpy.isnan(self._array))
        return self._moved(lambda positions: getattr(positions.mask(gaps), name)(**options))


class _Indexer:
    def __init__(self, owner: Labelled, name: str) -> None:
        self._owner, self._name = owner, name

    def __getitem__(self, key: object) -> Any:
        return self._owner._moved(lambda positions: getattr(positions, self._name)[_key(key)])

    def __setitem__(self, key: object, value: object) -> None:
        self._owner._assign(operator.attrgetter(self._name), key, value)


def _key(key: object) -> Any:
    def plain(x: object) -> object:
        if callable(x):
            refuse("A function as an index", "Compute the index first.")  # it would be shown the positions
        return x.plain() if isinstance(x, Carrier) else peek(x)

    return map_nested(plain, key)


def _can_be_rehearsed(function: Function) -> bool:
    """Tell whether a function is NumPy's, and neither draws, saves nor calls the user's code."""
    module = "numpy" if hasattr(function, "__objclass__") else str(getattr(function, "__module__", ""))
    computes = function in DIRECT or (function in COMPOSITES and not COMPOSITES[function].always)
    return computes and module.startswith("numpy") and "random" not in module


def _scratch(x: object) -> object:
    return x.copy() if isinstance(x, numpy.ndarray) or _is_pandas(x) else x  # the call may write to it


def _priority(x: Stored, untracked: int | None = None) -> int:
    if not tape.is_tracked(x) and untracked is None:
        raise AttributeError("__pandas_priority__")
    frame = sys._getframe(2)
    for caller in (frame, frame.f_back):
        if caller is not None and caller.f_code.co_name == "_inplace_method":
            refuse("Changing a plain Series or DataFrame in place", "Write `a = a + b` for `a += b`.")
    return _PRIORITY


attach(Stored, name="__pandas_priority__")(property(lambda self: _priority(self)))
ROUTERS.append(lambda kind: Labelled.route if kind is Labelled or is_pandas_class(kind) or _is_index(kind) else None)
