"""Which engine runs a call, and on which device."""

from minipy.dispatch import policy

__all__ = ["policy"]
