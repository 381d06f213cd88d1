"""Arrays and scalars, the memory under them, and its way to an engine and back."""

from minipy.array.values import Array, Number, Scalar, Value, _unpickle, wrap  # noqa: F401

__all__ = ["Array", "Number", "Value", "wrap"]
