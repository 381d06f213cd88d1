"""`x[key]` and `x[key] = value`. Basic keys give views; the rest come down to `gather` and `write`."""

import operator
from typing import Any, NamedTuple

import numpy

from minipy.array.access import is_stale, layout_of, may_be_tracked, with_layout
from minipy.array.types import AnyArray, ArrayLike, Key, Operand
from minipy.array.values import PYTHON_SCALARS, Array, HostScalar, Scalar, Stored, Value, scalar
from minipy.autodiff import tape
from minipy.autodiff.host_call import Exchange, map_nested, settle, stored_in, with_tracked_aliases, without_proxies
from minipy.autodiff.kinds import DATA_MOVEMENT
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.autodiff.writes import gather, share, writable_host, write
from minipy.dispatch.scope import current
from minipy.errors import NoGradientFuncError, PrimitivePolicyError
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through, rehearse
from minipy.numpy._routing.registry import composite

_BASIC = frozenset({int, slice, type(None), type(...)})
_ALL = slice(None)

NONZERO = Primitive("nonzero", DATA_MOVEMENT, lambda x: x.nonzero())


@composite(numpy.nonzero, verify=False)
def _nonzero(a: ArrayLike) -> tuple[AnyArray, ...]:
    return NONZERO.apply(convert.array(a))


def _is_integer(item: Key) -> bool:
    return hasattr(item, "__index__") and not isinstance(item, (bool, numpy.bool_, Stored, numpy.ndarray))


def _basic(key: Key, ndim: int, reading: bool) -> tuple[Any, ...] | None:
    """Return `key` as a tuple if it picks a view or one element, else None."""
    items = tuple(key) if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, items)):
        return items
    computed = [isinstance(item, Scalar) and item.dtype.kind in "iu" for item in items]
    if not all(c or type(item) in _BASIC or _is_integer(item) for c, item in zip(computed, items, strict=True)):
        return None
    # A computed position stays data, where a trace or a card can use it, unless it must yield a view.
    one_element = len(items) == ndim and all(c or _is_integer(i) for c, i in zip(computed, items, strict=True))
    if any(computed) and current().observed and (one_element or not reading):
        return None
    return tuple(item if type(item) in _BASIC else operator.index(item) for item in items)


def _is_field(data: numpy.ndarray, key: Key) -> bool:
    return data.dtype.names is not None and (
        isinstance(key, str) or (isinstance(key, list) and bool(key) and isinstance(key[0], str))
    )


def _unobserved(x: Array, *others: ArrayLike) -> bool:
    return not current().observed and not tape.is_tracked(x) and not any(map(tape.is_tracked, stored_in(others)))


class _Selection(NamedTuple):
    """An advanced key as integer arrays into the leading axes of a view."""

    view: Array
    arrays: list[Stored]
    lead: int
    """How many axes the index arrays broadcast to."""
    position: int
    """Where NumPy puts those axes in the result."""

    @property
    def order(self) -> list[int]:
        """The permutation from what `gather` gives to what NumPy gives."""
        lead, rest = range(self.lead), range(self.lead, self.lead + self.view.ndim - len(self.arrays))
        return [*rest[: self.position], *lead, *rest[self.position :]]


def _unmasked(x: ArrayLike) -> ArrayLike:
    """Return a subclass of NumPy's array as the bare array, which is all that indexing looks at."""
    return numpy.asarray(x) if isinstance(x, numpy.ndarray) else x


def _index_array(item: ArrayLike) -> Stored:
    array = convert.stored(_unmasked(item))
    if not array.size and not isinstance(item, Array):
        array = convert.stored(array, numpy.intp)
    if array.dtype.kind not in "biu":
        raise IndexError("An index array must hold integers or booleans.")
    return array


def _select(x: Array, key: Key) -> _Selection:
    items = [
        item if type(item) in _BASIC else operator.index(item) if _is_integer(item) else _index_array(item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    used = sum(i.ndim if isinstance(i, Stored) and i.dtype == bool else i is not None and i is not ... for i in items)
    basic: list[Any] = []
    axes: list[int] = []
    advanced: list[int] = []
    index, masks = [], []
    axis = position = 0  # of the view that `basic` picks
    for place, item in enumerate(items):
        if type(item) is int or isinstance(item, Stored):
            position = position if advanced else axis
            advanced.append(place)
        if not isinstance(item, Stored):
            basic.append(item)
            axis += x.ndim - used if item is ... else type(item) is not int
            continue
        arrays = [item]
        if item.dtype == bool:
            mask = item if item.ndim else item.reshape(1)
            masks.append((axis, mask.shape))
            arrays = list(NONZERO.apply(mask))
        basic += [None if item.dtype == bool and not item.ndim else _ALL] * len(arrays)
        axes += range(axis, axis + len(arrays))
        index += arrays
        axis += len(arrays)
    data = layout_of(x)[(*basic, ...) if not any(item is ... for item in basic) else tuple(basic)]
    if any(data.shape[start : start + len(shape)] != shape for start, shape in masks):
        raise IndexError("A mask's shape differs from the array's.")
    view = with_layout(x, data.transpose(axes + [a for a in range(data.ndim) if a not in axes]))
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    return _Selection(view, index, max(i.ndim for i in index), position if adjacent else 0)


def getitem(x: Array, key: Key) -> Any:
    """Return `x[key]`."""
    data, plain = layout_of(x), key if type(key) is tuple else (key,)
    if _BASIC.issuperset(map(type, plain)):
        return _element_or_view(x, data, plain)
    if (observer := current().observer) is not None and (picked := observer.picked(x, plain)) is not None:
        return picked
    items = _basic(key, data.ndim, reading=True)
    if items is not None:
        return _element_or_view(x, data, items)
    if _is_field(data, key):
        return with_layout(x, data[key])  # type: ignore[index, arg-type]
    key = without_proxies(key)
    if _unobserved(x) or data.dtype.kind not in "biufc":
        return pass_through(operator.getitem, (x, key), {})
    try:
        selection = _select(x, key)
        result = gather.apply(selection.view, *selection.arrays)
    except (IndexError, TypeError, ValueError):
        rehearse(operator.getitem, (x, key), {})
        raise
    return result.transpose(selection.order) if selection.position and selection.lead else result


def _element_or_view(x: Array, data: numpy.ndarray, items: tuple[Any, ...]) -> Any:
    picked = data[items]
    if type(picked) is numpy.ndarray and (data.dtype.kind != "O" or not _picks_one(items, data.ndim)):
        return with_layout(x, picked)
    if data.dtype.names is not None:
        return share(x)[items]  # a record is a view, which NumPy writes through
    if data.dtype.kind not in "biufc":
        return convert.plain(x)[items]
    if current().observed or (may_be_tracked(x) and tape.is_tracked(x)):
        return settle(copy_of(with_layout(x, data[(*items, ...)]), kind=Scalar))
    return scalar(x._host()[items] if is_stale(x) else picked)


def _picks_one(items: tuple[Any, ...], ndim: int) -> bool:
    return len(items) == ndim and all(type(item) is int for item in items)


def setitem(x: Array, key: Key, value: Any) -> None:
    """Do `x[key] = value`."""
    data = layout_of(x)
    if data.dtype.kind == "O" and isinstance(value, (Scalar, HostScalar, Array)):
        items = _basic(key, data.ndim, reading=True)
        if items is not None and _picks_one(items, data.ndim):
            # The object itself, so its gradient is kept. NumPy unpacks an array that has no axes.
            share(x)[items] = getitem(value, ()) if type(value) is Array and not value.ndim else value
            return
    value = without_proxies(with_tracked_aliases(value) if tape.aliased else value)
    if _unobserved(x, value):
        unwrap = Exchange().unwrap
        key, value = map_nested(unwrap, key), map_nested(unwrap, value)
        writable_host(x)[key] = value
    elif _is_field(data, key):
        setitem(with_layout(x, data[key]), ..., value)  # type: ignore[index, arg-type]
    elif data.dtype.kind not in "biufc":
        pass_through(operator.setitem, (x, key, value), {})
    else:
        try:
            _assign(x, key, value)
        except (NoGradientFuncError, PrimitivePolicyError):
            raise
        except (IndexError, TypeError, ValueError):
            rehearse(operator.setitem, (x, key, value), {})
            raise


def _assign(x: Array, key: Key, given: Any) -> None:
    data, value = layout_of(x), given
    if not isinstance(value, Stored):
        value = value if type(value) in PYTHON_SCALARS else convert.stored(_unmasked(value), data.dtype)
    items = _basic(key, data.ndim, reading=False)
    if items is not None:
        picked = data[items]
        if type(picked) is not numpy.ndarray:
            if getattr(value, "ndim", 0):  # NumPy's versions differ on a sequence of one element
                rehearse(operator.setitem, (numpy.zeros(1, data.dtype), 0, given), {})
            picked = data[(*items, ...)]
        elif isinstance(given, (list, tuple)) and value.ndim > picked.ndim:  # only an array sheds leading axes
            rehearse(operator.setitem, (numpy.empty_like(picked), ..., given), {})
        return write(with_layout(x, picked), value)
    if (mask := _broadcast_mask(key, data.shape)) is not None and not getattr(value, "ndim", 0):
        # No count of the mask is needed, so a trace holds for any mask and a card is not waited for.
        return write(x, select.apply(mask, convert.stored(value, data.dtype), x))
    return scatter(x, key, value, accumulate=False)


def _broadcast_mask(key: Key, shape: tuple[int, ...]) -> AnyArray | None:
    """Return the mask in `x[mask]` if it has all the axes, or in `x[..., mask]` and `x[:, mask]` if it has several."""
    *ahead, mask = key if type(key) is tuple and key else (key,)
    if type(mask) not in (Array, numpy.ndarray) or mask.dtype != bool or (ahead and mask.ndim < 2):
        return None
    extra = len(shape) - mask.ndim
    skips = len(ahead) == extra and all(
        type(item) is slice and item.start is item.stop is item.step is None for item in ahead
    )
    fits = skips or (len(ahead) == 1 and ahead[0] is ...)
    return mask if fits and extra >= 0 and mask.shape == shape[extra:] else None


def scatter(x: Array, key: Key, value: Operand, accumulate: bool) -> None:
    """Write through an advanced key; with `accumulate`, as `numpy.add.at` does. `value` is an operand."""
    selection = _select(x, key)
    order = selection.order
    if isinstance(value, (Value, numpy.ndarray)) and value.ndim:
        extra = value.ndim - len(order)
        if extra > 0 and (any(n != 1 for n in value.shape[:extra]) or getattr(key, "dtype", None) == bool):
            raise ValueError("The value has more axes than the selection.")
        value = value.reshape((1,) * -extra + value.shape[max(extra, 0) :])
        value = value.transpose([order.index(axis) for axis in range(len(order))])
    write(selection.view, value, selection.arrays, accumulate)
