"""Asking NumPy or SciPy about a large call without doing its work twice.

A composite with `verify` learns from the original function what that rejects, and the dtypes and kinds of its results.
For the functions listed here those depend only on the options and on how the lengths compare, so long as all values are
finite. A miniature of the call then tells the same. In any doubt the real call is rehearsed, as a small one always is.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from minipy.array.types import AnyArray, Args, Function, Kwargs
from minipy.array.values import Array, Stored, host
from minipy.autodiff.host_call import map_nested, stored_in
from minipy.basics import tree
from minipy.dispatch.scope import current

__all__: list[str] = []

_FEWEST_ELEMENTS = 4096  # below this, the call is its own miniature
_SHORT_AXIS, _SHORT_SIGNAL = 16, 512  # lengths that stay, in arrays with several long axes and with one
_GAP = 3  # between the lengths that stand for different ones, so that none comes to be another's plus one

_SUITED: dict[Function, bool] = {}


def suits(*originals: Function | None, looks_at_values: bool = True) -> None:
    """List functions whose errors and warnings about values all concern inf and NaN, or are the composite's too.

    Without `looks_at_values` a function has none at all.
    """
    _SUITED.update({inspect.unwrap(original): looks_at_values for original in originals if original is not None})


def applies(found: Sequence[AnyArray]) -> bool:
    """Tell whether a call on these arrays may be rehearsed in miniature. A trace rehearses just once, so in full."""
    return not current().observed and any(x.size >= _FEWEST_ELEMENTS for x in found)


def rehearsed(original: Function, found: Sequence[Stored], args: Args, kwargs: Kwargs) -> Any:
    """Return what `original` gives for a miniature of the call, or None if only the call itself can tell."""
    if not applies(found) or (looks := _SUITED.get(inspect.unwrap(original))) is None:
        return None
    leaves = tree.leaves((args, kwargs))
    arrays = [host(x) for x in leaves if type(x) in (Array, numpy.ndarray)]
    if any(x.dtype.kind not in "biufc" for x in arrays):
        return None
    # SciPy refuses what is not finite. NumPy only warns, of a result that is not.
    if not str(getattr(original, "__module__", "")).startswith("numpy") and not _are_finite(arrays):
        return None
    several = any(sum(n > _SHORT_AXIS for n in x.shape) > 1 for x in arrays)
    counts = [abs(int(x)) for x in leaves if looks and isinstance(x, (int, numpy.integer))]  # to compare with lengths
    short = max([_SHORT_AXIS if several else _SHORT_SIGNAL, *counts])
    long = sorted({n for x in arrays for n in x.shape if n > short})
    lengths = {n: short + 1 + _GAP * rank for rank, n in enumerate(long)}
    if not long or any(small > n for n, small in lengths.items()):
        return None

    def shrunk(x: Any) -> Any:
        if type(x) not in (Array, numpy.ndarray):
            return host(x)
        shape = tuple(lengths.get(n, n) for n in x.shape)
        return (host(x) if shape == x.shape else _stand_in(shape, x.dtype)).copy()

    try:
        with numpy.errstate(all="ignore"):
            return original(*map_nested(shrunk, args), **map_nested(shrunk, kwargs))
    except Exception:
        return None


def stands(original: Function, result: object) -> bool:
    """Tell whether a composite's result leaves no doubt that the real call would have gone as its miniature did."""
    return not _SUITED[inspect.unwrap(original)] or _are_finite([host(x) for x in stored_in((result,))])


def _are_finite(arrays: Sequence[numpy.ndarray]) -> bool:
    return all(x.dtype.kind not in "fc" or numpy.isfinite(x).all() for x in arrays)


def _values(shape: tuple[int, ...], dtype: numpy.dtype) -> numpy.ndarray:
    """Return values that every function accepts: positive definite matrices, positive weights, and zero as indices."""
    if dtype.kind not in "fc":
        return numpy.full(shape, dtype.kind == "b", dtype)
    values = numpy.linspace(0.001, 0.01, numpy.prod(shape, dtype=int)).reshape(shape)
    return (values + 0.9 * numpy.eye(shape[-2], shape[-1]) if len(shape) > 1 else values).astype(dtype)


_stand_in: Callable[..., numpy.ndarray] = functools.lru_cache(maxsize=32)(_values)
