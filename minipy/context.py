"""Contexts: where calls run."""

import operator
from typing import Any

from minipy.dispatch import scope
from minipy.engines.base import CPU, Device
from minipy.engines.mxnet.importing import import_mxnet

__all__ = ["Context", "cpu", "current_context", "gpu", "set_context"]

_TYPES = ("cpu", "gpu", "cpu_pinned")


class Context:
    """A device. `with context:` runs a block on it, in this thread.

    >>> with gpu(0):
    ...     y = np.tanh(x @ w)
    """

    device_type: str
    device_id: int

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_type, device_id = device_type._device
        if device_type not in _TYPES:
            raise ValueError(f"{device_type!r} is no device type. Use one of: {', '.join(_TYPES)}.")
        if operator.index(device_id) < 0:
            raise ValueError(f"Devices are numbered from 0, so there is no {device_type}({device_id}).")
        self.device_type, self.device_id = device_type, operator.index(device_id)

    @property
    def _device(self) -> Device:
        return Device(self.device_type, self.device_id)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._device == other._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __enter__(self) -> "Context":
        scope.push(device=self._device)
        return self

    def __exit__(self, *exception: object) -> None:
        scope.pop()

    def as_mxnet_context(self) -> Any:
        """Return the same device as an `mxnet.Context`."""
        return import_mxnet().Context(self.device_type, self.device_id)


def cpu(device_id: int = 0) -> Context:
    """Return the context of the host."""
    return Context(CPU.kind, device_id)


def gpu(device_id: int = 0) -> Context:
    """Return the context of a CUDA card. Whether it exists is checked when the context is entered or set."""
    return Context("gpu", device_id)


def set_context(ctx: Context) -> None:
    """Set the context of every thread. Raises `EngineError` if the card or its engine is missing."""
    if not isinstance(ctx, Context):
        raise TypeError(f"set_context takes a context, such as minipy.cpu() or minipy.gpu(0), not {ctx!r}.")
    scope.set_defaults(device=ctx._device)


def current_context() -> Context:
    """Return the context in force."""
    return Context(*scope.current().device)
