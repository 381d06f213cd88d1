"""Arrays and scalars, the memory under them, and its way to an engine and back."""

from minipy.array.values import Array, Number, Scalar, Value, _unpickle, wrap
from minipy.basics.stable_names import publish as _publish

__all__ = ["Array", "Number", "Value", "wrap"]

_publish(__name__, Array, Number, Scalar, Value, _unpickle, wrap)
