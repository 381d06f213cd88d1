"""Reading and binding what a *holder* holds: a dict or a namespace, a list, a class, a cell or an object with slots."""

import collections
import types
import weakref
from collections.abc import Hashable
from typing import Any, TypeAlias

from minipy.compiler.guards.snapshot import MISSING
from minipy.compiler.tracing.logs import LENGTH
from minipy.compiler.tracing.purity import slots_of

Holder: TypeAlias = dict[Any, Any] | list[Any] | type | types.CellType | weakref.ProxyType
"""Any other object is a holder of its attributes."""
Place: TypeAlias = tuple[int, Hashable]
"""The `id` of a holder, and a key, a position or a name in it."""

_PLAIN_STORES = (
    *(kind.__setitem__ for kind in (dict, collections.OrderedDict, list)),
    *(kind.__setattr__ for kind in (object, type, types.CellType)),
)


def is_writable(holder: Holder) -> bool:
    """Tell whether binding something in `holder` runs none of the user's code, which would then run twice."""
    if type(holder) in weakref.ProxyTypes:
        return holder.__class__.__setattr__ in _PLAIN_STORES
    if isinstance(holder, (dict, list)):
        return type(holder).__setitem__ in _PLAIN_STORES
    return type(holder).__setattr__ in _PLAIN_STORES


def read(holder: Holder, key: Any) -> Any:
    """Return what is at a place, or `MISSING`."""
    if isinstance(holder, dict):
        return holder.get(key, MISSING)
    if isinstance(holder, type):
        return vars(holder).get(key, MISSING)
    if key is LENGTH:
        return len(holder)  # type: ignore[arg-type]
    try:
        return holder[key] if isinstance(holder, (list, collections.deque)) else getattr(holder, key)
    except (IndexError, AttributeError, ValueError, ReferenceError):
        return MISSING


def store(holder: Holder, key: Any, value: object) -> None:
    """Put a value at a place; `MISSING` empties it."""
    if not isinstance(holder, (dict, list)):
        delattr(holder, key) if value is MISSING else setattr(holder, key, value)
    elif value is MISSING:
        del holder[key]
    else:
        holder[key] = value


def contents(holder: Holder) -> dict[Any, Any]:
    """Return all that a holder holds."""
    if isinstance(holder, list):
        return dict(enumerate(holder))
    if isinstance(holder, (dict, type)):
        return dict((holder if isinstance(holder, dict) else vars(holder)).items())
    return {name: value for name in names_of(holder) if (value := read(holder, name)) is not MISSING}


def names_of(holder: Holder) -> list[str]:
    """Return the places of a cell, or of an object with slots."""
    if type(holder) is types.CellType:
        return ["cell_contents"]
    return slots_of(holder.__class__)


def refill(holder: dict[Hashable, object] | list[object], keys: tuple[Hashable, ...], *values: object) -> None:
    """Replace all that a list or a dict holds."""
    if isinstance(holder, list):
        holder[:] = values
    else:
        holder.clear()
        for key, value in zip(keys, values, strict=True):
            holder[key] = value
