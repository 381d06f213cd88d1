"""Initialisers: `rule(shape, config)` returns a new array.

Each reads its options from the dict `config` and ignores other keys. All take `dtype`, which is float64 by default.
Random rules draw from NumPy's global generator, so `np.random.seed` repeats them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import minipy.numpy as np

if TYPE_CHECKING:
    from minipy.array.types import AnyArray, ShapeLike

__all__ = ["constant", "custom", "gaussian", "xavier"]


def _axes(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))


def xavier(shape: ShapeLike, config: Mapping[str, Any] | None = None) -> AnyArray:
    """Return normal draws with variance `6 / (shape[0] + prod(shape[1:]))`. For one axis the product counts as 0."""
    shape = _axes(shape)
    fans = sum(shape[:1]) + (math.prod(shape[1:]) if len(shape) > 1 else 0)
    return gaussian(shape, {**(config or {}), "mu": 0.0, "stdvar": math.sqrt(6 / max(fans, 1))})


def gaussian(shape: ShapeLike, config: Mapping[str, Any] | None = None) -> AnyArray:
    """Return normal draws with mean `mu` (0) and standard deviation `stdvar` (0.001)."""
    config = config or {}
    draws = np.random.standard_normal(_axes(shape))
    return np.asarray(draws * config.get("stdvar", 0.001) + config.get("mu", 0.0), dtype=config.get("dtype", float))


def constant(shape: ShapeLike, config: Mapping[str, Any] | None = None) -> AnyArray:
    """Return an array filled with `value` (0), a number or an array that broadcasts to `shape`."""
    config = config or {}
    return np.full(_axes(shape), config.get("value", 0.0), dtype=config.get("dtype", float))


def custom(shape: ShapeLike, config: Mapping[str, Any] | None = None) -> AnyArray:
    """Return a copy of `function(shape)`, or zeros. It keeps a floating result's dtype unless `dtype` is given."""
    config, shape = config or {}, _axes(shape)
    value = np.array(config.get("function", np.zeros)(shape))
    if value.shape != shape:
        raise ValueError(f"The initialiser's function was asked for shape {shape} and returned {value.shape}.")
    return value.astype(config.get("dtype", value.dtype if value.dtype.kind in "fc" else float), copy=False)
