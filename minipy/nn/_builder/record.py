"""A forward pass, kept for a backward pass that comes later.

An array is attached by adding to it, in place, a tracked array of negative zeros. That changes no bit of it, every
reference to it is followed from then on, and the gradient of the zeros is the array's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy

import minipy
import minipy.numpy as np
from minipy.array import Array
from minipy.extend import defvjp, primitive
from minipy.nn._builder.parts import Store

if TYPE_CHECKING:
    from minipy.array.types import AnyArray


class _Tap:
    """Where the backward pass leaves the gradient of an array that was attached while the forward pass ran."""

    def __init__(self, like: AnyArray) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.gradient: AnyArray | None = None

    def receive(self, g: AnyArray) -> AnyArray:
        self.gradient = np.array(g)
        return np.zeros(())

    def take(self) -> AnyArray:
        gradient, self.gradient = self.gradient, None
        return np.zeros(self.shape, self.dtype) if gradient is None else gradient


# `make_vjp` needs its variables in advance. Later ones hang from a single variable, the anchor, and are tapped.
@primitive
def _late_zeros(anchor: AnyArray, tap: _Tap) -> AnyArray:
    return numpy.full(tap.shape, -numpy.zeros((), tap.dtype))


defvjp(_late_zeros, lambda ans, anchor, tap: tap.receive)


def _check(name: str, array: AnyArray) -> None:
    if type(array) is not Array or array.dtype.kind not in "fc" or not array.flags.writeable:
        raise TypeError(
            f"{name!r} cannot be attached: it must be a writable floating array of minipy's. "
            "Make one with minipy.numpy.array(x, dtype=float)."
        )


def _ones(result: object) -> object:
    if isinstance(result, dict):
        return {key: _ones(x) for key, x in result.items()}
    return [_ones(x) for x in result] if isinstance(result, (tuple, list)) else 1.0


class Record:
    """One call of a function. It tracks the parameters in `store` but those in `ignored`; none if that is None."""

    def __init__(self, store: Store, ignored: set[str] | None) -> None:
        self.result: Any = None
        self._store, self._ignored = store, ignored
        self._attached: dict[str, _Tap | None] = {}
        self._anchor: AnyArray | None = None

    def run(self, function: Callable[[], Any]) -> Any:
        """Call `function`, once, and return its result."""
        params, zeros = self._store.params, {}
        for name, value in list(params.items()) if self._ignored is not None else ():
            if name not in (self._ignored or ()):
                if type(value) is not Array or not value.flags.writeable:
                    value = params[name] = np.array(value)
                _check(name, value)
                zeros[name] = np.broadcast_to(-np.zeros((), value.dtype), value.shape)
        self._attached = dict.fromkeys(zeros)

        def recorded(zeros: dict[str, AnyArray], anchor: AnyArray) -> tuple[Any, Any]:
            for name, zero in zeros.items():
                np.add(params[name], zero, out=params[name])
            self._anchor = anchor
            try:
                result = function()
            finally:
                self._anchor = None
            if result is None:
                raise TypeError("The forward pass or the loss returned None. Return an array, or a tuple of them.")
            # With the anchor among the results, a pass that tracks nothing draws no warning.
            return result, anchor

        self._vjp, (self.result, _) = minipy.make_vjp(recorded, (0, 1))(zeros, np.zeros(()))
        return self.result

    def meet(self, store: Store, names: Iterable[str]) -> None:
        """Attach the parameters of a layer that is being called, if they are new."""
        if store is self._store and self._ignored is not None:
            for name in names:
                if name not in self._attached and name not in self._ignored:
                    self.attach(name, store.params[name])

    def attach(self, name: str, array: AnyArray) -> None:
        if name in self._attached:
            if array is self._store.params.get(name):
                return
            raise ValueError(f"An array is attached as {name!r} already. Choose another name, or detach it first.")
        _check(name, array)
        tap = self._attached[name] = _Tap(array)
        np.add(array, _late_zeros(self._anchor, tap), out=array)

    def detach(self, name: str) -> None:
        if name not in self._attached and name not in self._store.layers:
            raise KeyError(f"Nothing is attached as {name!r}. The attached names are {list(self._attached)}.")
        self._attached.pop(name, None)
        if self._ignored is not None:
            self._ignored.add(name)

    def gradients(self, upstream: object = None) -> dict[str, AnyArray]:
        """Return the gradient of each attached array. `upstream` is laid out as the result is."""
        early, _ = self._vjp((_ones(self.result) if upstream is None else upstream, None))
        return {name: early[name] if tap is None else tap.take() for name, tap in self._attached.items()}
