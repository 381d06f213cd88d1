"""What the layers above the core may ask about a stored value's memory, in place of reading its slots.

Nothing here reads an element or tells a trace; `values.host` and `values.peek` give the elements. For `shape`, `dtype`,
`ndim`, `size`, `itemsize`, `nbytes` and `strides`, ask the value itself. To make a view, let NumPy work it out:
`with_layout(x, layout_of(x).T)`.
"""

from collections.abc import Iterable
from typing import Any

import numpy

from minipy.array.storage import Storage
from minipy.array.values import Array, Stored, over, read_only
from minipy.engines.base import Engine

__all__: list[str] = []

LAYOUT_SLOT = "_raw"
"""The attribute that `layout_of` reads, for a guard that must notice when `rebind` has changed it."""


def layout_of(x: Stored) -> numpy.ndarray:
    """Return the host view of `x`, for its flags and its address and to take views of. Its elements may be stale."""
    return x._raw


def with_layout(x: Stored, data: numpy.ndarray) -> Array:
    """Return an array over the memory of `x`. `data` is a view of `layout_of(x)`, or of its storage's root."""
    return over(data, x._storage)


def frozen(x: Stored) -> Array:
    """Return a view of `x` that cannot be written through."""
    return over(read_only(x._raw), x._storage)


def whole(x: Stored) -> Array:
    """Return an array over all of the allocation that `x` is a view of."""
    return over(x._storage.root, x._storage)


def rebind(x: Stored, source: Stored) -> None:
    """Make `x` the view that `source` is, in place. Tapes must have been told first, by `tape.protect`."""
    x._raw, x._storage = source._raw, source._storage


def storage_behind(x: Stored) -> Storage:
    """Return the allocation that `x` and all its views share. It is hashable, and can be referred to weakly."""
    return x._storage


def storages_behind(values: Iterable[Stored]) -> set[Storage]:
    """Return the allocations of several values."""
    return {x._storage for x in values}


def fetched_layout(x: Stored) -> numpy.ndarray:
    """Like `layout_of`, with the elements brought to the host."""
    if x._storage.stale:
        x._storage.fetch()
    return x._raw


def same_storage(x: Stored, y: Stored) -> bool:
    """Tell whether two values are views of one allocation, whether or not they overlap."""
    return x._storage is y._storage


def is_foreign(x: Stored) -> bool:
    """Tell whether a plain NumPy array shares the memory of `x`, and so may write to it unseen."""
    return x._storage.foreign


def is_stale(x: Stored) -> bool:
    """Tell whether the elements of `x` are on an engine alone, so that reading them moves data."""
    return x._storage.stale


def is_writable(x: Stored | numpy.ndarray) -> bool:
    """Tell whether the flags of an array, minipy's or NumPy's, allow a write."""
    return (x._raw if isinstance(x, Stored) else x).flags.writeable


def may_be_tracked(x: Stored) -> bool:
    """Tell whether a tape has tracked the memory of `x`. It is quicker than `tape.is_tracked`, and never misses."""
    return bool(x._storage.nodes)


def belongs_on(x: Stored, engine: Engine) -> bool:
    """Tell whether a use of `x` should bring its whole allocation to the engine, to stay."""
    return x._storage.belongs_on(engine, x._raw)


def on_engine(x: Stored, engine: Engine) -> Any:
    """Return `x` as an array of the engine's own library, to be read. It is uploaded if need be."""
    return x._storage.view(engine, x._raw)
