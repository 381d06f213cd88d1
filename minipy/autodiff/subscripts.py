"""`x[key]`, `x[key] = value` and the commonest views, where no observer or engine has a part and no rule is needed."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from minipy.array.types import Function, Key
from minipy.array.values import HOST_SCALARS, Array, Scalar, View, over, own, read_only, scalar
from minipy.autodiff import tape
from minipy.autodiff.primitive import fill
from minipy.autodiff.untracked import DECLINED, bare, bare_nested, wrapped
from minipy.autodiff.writes import writable_host, write
from minipy.basics.extension.structs import base_of, dtype_of, is_c_contiguous, size_of
from minipy.dispatch.scope import current
from minipy.dispatch.settings import Settings
from minipy.native import large

__all__: list[str] = []

_ndarray, _DOUBLE = numpy.ndarray, numpy.dtype(float)
_DOUBLES = (float, numpy.float64)
_INTEGERS = [kind for pair in HOST_SCALARS.items() for kind in pair if issubclass(kind, numpy.integer)]
_BASIC = frozenset({int, slice, type(None), type(...), *_INTEGERS})


def _is_basic(key: Key) -> bool:
    if type(key) is not tuple:
        return type(key) is int or type(key) in _BASIC
    for item in key:  # noqa: SIM110  # a generator costs more than the indexing
        if type(item) is not int and type(item) not in _BASIC:
            return False
    return True


def _holds_numbers(x: View) -> bool:
    dtype = dtype_of(x._raw)
    return dtype is _DOUBLE or dtype.kind in "biufc"


def _with_no_axes(x: View, key: Any) -> Array:
    """Return the element that a key picks as a view."""
    return over(x._raw[(*key, ...) if type(key) is tuple else (key, ...)], x._storage)


def _read(x: View, key: Any) -> Any:
    if type(key) is slice:
        return over(x._raw[key], x._storage)
    if not _holds_numbers(x):
        return DECLINED
    scope: Settings
    if not _is_basic(key):
        scope = current()
        if not scope.plain or bare(x) is DECLINED or (key := bare_nested(key, None)) is DECLINED:
            return DECLINED
        is_large: bool = type(key) is _ndarray and size_of(key) > 64 and size_of(x._raw) >= large.FROM
        if not is_large or (picked := large.call(operator.getitem, x._raw, key)) is None:
            picked = x._raw[key]
        scope.host_calls["getitem"] += 1
        return own(picked) if type(picked) is _ndarray and base_of(picked) is None else wrapped(picked, (x,), (x._raw,))
    picked = x._raw[key]
    if type(picked) is _ndarray:
        return over(picked, x._storage)
    scope = current()
    if not scope.plain or x._storage.stale:
        return DECLINED
    if not x._storage.nodes or not tape.is_tracked(x):
        return scalar(picked)
    element = own(picked)  # what `copy_of` would make
    scope.host_calls["fill"] += 1
    fill._record((_with_no_axes(x, key),), element, {"shape": (), "dtype": dtype_of(x._raw), "strides": None})
    return element


def reader(general: Callable[[Array, Key], Any]) -> Callable[[Array, Key], Any]:
    """Return `__getitem__`, given the function that takes any key."""

    def __getitem__(self: Array, key: Key) -> Any:
        result = _read(self, key)
        return general(self, key) if result is DECLINED else result

    return __getitem__


def iterator(general: Callable[[Array, Key], Any]) -> Callable[[Array], Iterator[Any]]:
    """Return `__iter__`, given the same function."""

    def members(x: Array, count: int) -> Iterator[Any]:
        for position in range(count):
            result = _read(x, position)
            yield general(x, position) if result is DECLINED else result

    def __iter__(self: Array) -> Iterator[Any]:
        if not self._raw.ndim:
            raise TypeError("iteration over a 0-d array")
        return members(self, len(self._raw))

    return __iter__


def reshaper(general: Function, flattens: bool) -> Function:
    """Return `reshape`, or if it `flattens` then `ravel`, given the method that takes any array and options."""

    def method(self: View, *shape: Any, **options: Any) -> Any:
        if not options and is_c_contiguous(self._raw):
            if flattens and not shape:
                return over(self._raw.ravel(), self._storage)
            if not flattens and shape and type(shape[0]) is not Array:
                return over(self._raw.reshape(*shape), self._storage)
        return general(self, *shape, **options)

    return method


def itself_if_array(general: Function) -> Function:
    """Return a conversion that has nothing to do for one of minipy's arrays, if it is asked for no change."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Array and len(args) + len(kwargs) <= 2:
            view: View = args[0]
            dtype = args[1] if len(args) == 2 else kwargs.get("dtype", DECLINED) if kwargs else None
            if dtype is None or (dtype_of(view._raw) is _DOUBLE and isinstance(dtype, type) and dtype in _DOUBLES):
                return view
        return general(*args, **kwargs)

    return function


def lent_to_read(x: View) -> Any:
    """Return what `numpy.asarray` gives for an array that nothing follows, and None for anything else."""
    scope: Settings = current()
    if not scope.plain or type(x) is not Array or bare(x) is DECLINED:
        return None
    if not x._storage.published:
        x._storage.publish()
    return read_only(x._raw)


def _target(x: View, key: Key, value: Any) -> Array | None:
    """Return the view that a basic key picks, unless it is an element and `value` has axes."""
    picked = x._raw[key]  # type: ignore[index]
    if type(picked) is _ndarray:
        return over(picked, x._storage)
    return None if type(value) is Array else _with_no_axes(x, key)


def _write(x: Any, key: Any, value: Any) -> bool:
    scope: Settings = current()
    if not scope.plain or not _holds_numbers(x):
        return False
    is_basic: bool = _is_basic(key)
    if bare(x) is not DECLINED and (raw := bare_nested(value, None)) is not DECLINED:
        if not is_basic and (key := bare_nested(key, None)) is DECLINED:
            return False
        data = writable_host(x)
        if not (is_basic and type(raw) is _ndarray and size_of(raw) >= large.FROM and large.write(data[key], raw)):
            data[key] = raw
        return True
    kind = type(value)
    if not is_basic or not (kind is Scalar or kind is Array or kind is float):
        return False
    try:
        target = _target(x, key, value)
        if target is not None:
            write(target, value)
    except (IndexError, TypeError, ValueError):
        return False  # the general route has NumPy's words for it
    return target is not None


def writer(general: Callable[[Array, Key, Any], None]) -> Callable[[Array, Key, Any], None]:
    """Return `__setitem__`, given the function that takes any key and any value."""

    def __setitem__(self: Array, key: Key, value: Any) -> None:
        if not _write(self, key, value):
            general(self, key, value)

    return __setitem__
