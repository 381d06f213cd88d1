"""Tracked masked arrays. `numpy.ma` works out every result's mask, on the host; minipy computes its values."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from minipy.array.types import AnyArray, Args, ArrayLike, Function, Key, Kwargs
from minipy.array.values import Array, Stored, attach, fresh
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, call_on_host, map_nested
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
from minipy.numpy._members import protocols  # noqa: F401  # which gives arrays their `__array_ufunc__`
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import ROUTERS

_REARRANGE = ("reshape", "ravel", "flatten", "transpose", "squeeze", "swapaxes", "take", "repeat")
_METHODS = METHODS | {getattr(numpy, name): name for name in _REARRANGE if hasattr(numpy, name)}
_MASKERS = frozenset(
    """array masked_array MaskedArray asarray asanyarray masked_where masked_invalid masked_equal masked_not_equal
    masked_greater masked_greater_equal masked_less masked_less_equal masked_inside masked_outside""".split()
)
_QUERIES = (numpy.shape, numpy.ndim, numpy.size, numpy.iscomplexobj, numpy.isrealobj, numpy.result_type)


def _is_masked_class(kind: type) -> bool:
    return issubclass(kind, numpy.ndarray) and kind is not numpy.ndarray and issubclass(kind, numpy.ma.MaskedArray)


def _adopted(x: object) -> object:
    if not isinstance(x, numpy.ma.MaskedArray):
        return x
    return Masked(fresh(numpy.array(x)), fresh(numpy.array(numpy.ma.getmaskarray(x))))


def _data(x: object) -> Any:
    return x._array if isinstance(x, Masked) else x


def _result(data: AnyArray, mask: AnyArray) -> Any:
    if not data.ndim:
        return numpy.ma.masked if mask else data[()]
    return Masked(convert.array(data), convert.array(mask))._or_plain()


def _mask_of(function: Function, args: Args, kwargs: Kwargs) -> Array:
    """Return the mask of what NumPy gives for a call, or raise what it raises. It may follow the values."""
    given = [*args, *kwargs.values()]
    if any(isinstance(x, Carrier) and not isinstance(x, Masked) or hasattr(x, "iloc") for x in given):
        refuse("Mixing pandas with masked arrays", "Make the masked array a Series first.")
    count, names = len(args), list(kwargs)

    def mask(values: list[object], masks: list[numpy.ndarray | None]) -> numpy.ndarray:
        real = [x if m is None else numpy.ma.array(x, mask=m, copy=True) for x, m in zip(values, masks, strict=True)]
        result = function(*real[:count], **dict(zip(names, real[count:], strict=True)))
        return numpy.array(numpy.ma.getmaskarray(result))

    masks = [x._gaps if isinstance(x, Masked) else None for x in given]
    return call_on_host(mask, (bare(given, _data), masks), {}, Exchange())


def _paired(on_masked: Function, original: Function, args: Args, kwargs: Kwargs) -> Any:
    mask = _mask_of(on_masked, args, kwargs)
    with numpy.errstate(all="ignore"):
        return _result(on_arrays(original, bare(args, _data), bare(kwargs, _data)), mask)


def _whole(x: object) -> object:
    return x.as_array() if isinstance(x, Masked) else x


class Masked(Carrier):
    """A tracked masked array. What lies under its mask is not NumPy's, and is never handed out."""

    __slots__ = ("_gaps",)
    _remedy = "Call .filled(0) or .compressed() first, which give a tracked array without a mask."

    def __init__(self, array: Array, mask: Array) -> None:
        super().__init__(array)
        self._gaps = mask

    @classmethod
    def route(cls, original: Function, args: Args, kwargs: Kwargs) -> Any:
        out = kwargs.get("out")
        args, kwargs = map_nested(_adopted, args), map_nested(_adopted, kwargs)
        if original in _METHODS and args and isinstance(args[0], Masked):
            if _METHODS[original] in _REARRANGE:
                return args[0]._rearranged(lambda x: original(x, *args[1:], **kwargs))
            name, options = as_method(original, args, kwargs)
            return getattr(args[0], name)(**options)
        if original in _QUERIES:
            return on_arrays(original, bare(args, _data), kwargs)
        if any(isinstance(x, Masked) for x in (out if isinstance(out, tuple) else [kwargs.get("out")])):
            cls._refuse(original, args, "a masked array, as `out`,")
        if elementwise(original, args) and out is None:
            return _paired(original, original, args, kwargs)
        result = on_arrays(original, bare(args, _whole), bare(kwargs, _whole))
        # These keep the class of their arguments, so that a later division by zero, say, is masked.
        if original in (numpy.dot, operator.matmul, numpy.diff, numpy.concatenate) and out is None:
            return _result(result, numpy.zeros_like(result, bool))
        return result

    def as_array(self) -> Array:
        if self._gaps.any():
            refuse("A use of a masked array that ignores its mask", self._remedy)
        return self._array

    def with_array(self, change: Callable[[Array], Array]) -> "Masked":
        return Masked(change(self._array), self._gaps.copy())

    def plain(self) -> numpy.ndarray:
        return numpy.ma.array(self._array.asnumpy(), mask=self._gaps.asnumpy())

    def _real_class(self) -> type:
        return numpy.ma.MaskedArray

    def _update(self, python: Function, other: object) -> "Masked":
        self[...] = python(self, other)
        return self

    def _rearranged(self, move: Function) -> Any:
        return _result(move(self._array), move(self._gaps))

    def __getitem__(self, key: Key) -> Any:
        return self._rearranged(operator.itemgetter(key))

    def __setitem__(self, key: Key, value: object) -> None:
        new = _adopted(value)
        gaps = new._gaps if isinstance(new, Masked) else False
        self._array[key] = numpy.where(gaps, self._array[key], _data(new)) if gaps is not False else new
        self._gaps[key] = gaps

    def __iter__(self) -> Iterator[object]:
        return (self[position] for position in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name in _REARRANGE or name == "copy":
            return lambda *args, **kwargs: self._rearranged(operator.methodcaller(name, *args, **kwargs))
        if name in ("T", "real", "imag"):
            return self._rearranged(operator.attrgetter(name))
        if name in STATISTICS:
            return functools.partial(self._statistic, name)
        return super().__getattr__(name)

    mask = property(operator.attrgetter("_gaps"))
    data = property(as_array)

    def copy(self) -> Any:
        return self._rearranged(operator.methodcaller("copy"))

    def dot(self, other: object) -> Any:
        return _dot(self, other)

    def count(self, axis: int | None = None) -> Any:
        """Return the number of elements that are not masked."""
        return numpy.sum(~self._gaps, axis)

    def filled(self, fill_value: ArrayLike | None = None) -> AnyArray:
        """Return a tracked array with a number in each masked place."""
        if fill_value is None and self._gaps.any():
            refuse("filled without a value", self._remedy)
        return self._array if fill_value is None else numpy.where(self._gaps, fill_value, self._array)

    def compressed(self) -> Array:
        """Return the elements that are not masked, as a tracked array."""
        return self._array[~self._gaps]

    def cumsum(self, axis: int | None = None) -> Any:
        """Return running sums, to which masked elements add nothing."""
        return _result(self.filled(0).cumsum(axis), self._gaps.flatten() if axis is None else self._gaps.copy())

    def _statistic(self, name: str, axis: int | None = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        mask = numpy.sum(~self._gaps, axis, keepdims=keepdims) <= ddof
        return _result(statistic(name, self._array, self._gaps, axis, ddof).reshape(mask.shape), mask)


def _masked(x: object) -> Masked:
    found = _adopted(x)
    if isinstance(found, Masked):
        return found
    data = convert.array(found)
    return Masked(data, fresh(numpy.zeros(data.shape, bool)))


def _dot(a: object, b: object) -> Any:
    left, right = _masked(a), _masked(b)
    return _result(numpy.dot(left.filled(0), right.filled(0)), ~numpy.dot(~left._gaps, ~right._gaps))


def call_of_ma(name: str, original: Function, args: Args, kwargs: Kwargs) -> Any:
    """Run a function of `numpy.ma` that has a tracked argument."""
    args, kwargs = map_nested(_adopted, args), map_nested(_adopted, kwargs)
    if name in _MASKERS and kwargs.keys() <= {"mask", "copy"} and len(args) <= 1 + name.startswith("masked_") * 2:
        source, mask = args[name == "masked_where"], _mask_of(original, args, kwargs)
        copies = kwargs.get("copy", getattr(inspect.signature(original).parameters.get("copy"), "default", False))
        data = convert.array(_data(source))
        return _result(data.copy() if copies else data, mask)
    if isinstance(ufunc := getattr(numpy, name, None), numpy.ufunc) and len(args) == ufunc.nin and not kwargs:
        return _paired(lambda _, *given: original(*given), numpy.ufunc.__call__, (ufunc, *args), {})
    if name == "where" and len(args) == 3:
        return _paired(original, numpy.where, args, kwargs)
    if name == "dot" and len(args) == 2 and not kwargs:
        return _dot(*args)
    if name in ("atleast_1d", "atleast_2d", "atleast_3d") and len(args) == 1:
        return _masked(*args)._rearranged(getattr(numpy, name))
    if name == "isMaskedArray":
        return isinstance(args[0], Masked)
    if name in ("getmask", "getmaskarray", "is_masked"):
        return _masked(*args).mask if name != "is_masked" else bool(_masked(*args).mask.any())
    if name in (*STATISTICS, "cumsum", "count", "filled", "compressed", *_REARRANGE) and args:
        return getattr(_masked(args[0]), name)(*args[1:], **kwargs)
    return refuse(f"numpy.ma.{name}, with these arguments,", Masked._remedy)


def _defer_masked_operators(kind: type, is_tracked: Callable[[Any], bool]) -> None:
    """Make `__array_ufunc__` None to a masked array's operators, which then leave the call to a tracked operand.

    Those ask the instance. NumPy's ufuncs ask the class, and get the property itself, so that is callable too.
    """
    method = kind.__array_ufunc__  # type: ignore[attr-defined]

    def bound(self: object) -> object:
        defers = sys._getframe(1).f_code.co_name == "_delegate_binop" and is_tracked(self)
        return None if defers else method.__get__(self)

    callable_property = type("_Deferring", (property,), {"__call__": staticmethod(method)})
    attach(kind, name="__array_ufunc__")(callable_property(bound))


_defer_masked_operators(Stored, tape.is_tracked)
_defer_masked_operators(Masked, lambda x: True)
ROUTERS.append(lambda kind: Masked.route if kind is Masked or _is_masked_class(kind) else None)
