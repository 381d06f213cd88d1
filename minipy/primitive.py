"""Where MinPy's programs look for `customop`."""

from minipy.custom import customop
from minipy.errors import NoGradientFuncError

__all__ = ["NoGradientFuncError", "customop"]
