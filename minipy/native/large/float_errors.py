"""Doing for the floating-point errors of a large call what `numpy.errstate` asks."""

import sys
from typing import Any

import numpy

from minipy.errors import warn

__all__: list[str] = []

_KINDS = (("divide", "divide by zero"), ("over", "overflow"), ("under", "underflow"), ("invalid", "invalid value"))


def report(raised: int, name: str) -> None:
    """Act on the errors that the function `name` met, which are the bits of `raised`, as NumPy would have."""
    modes: Any = numpy.geterr()
    for bit, (kind, words) in enumerate(_KINDS):
        mode, text = modes[kind], f"{words} encountered in {name}"
        if not raised >> bit & 1 or mode == "ignore":
            continue
        if mode == "warn":
            warn(text, RuntimeWarning)
        elif mode == "raise":
            raise FloatingPointError(text)
        elif mode == "print":
            print(f"Warning: {text}", file=sys.stderr)
        else:
            handler: Any = numpy.geterrcall()
            if handler is None:
                raise NameError(f"numpy.errstate has {kind}={mode!r}, but nothing is set to `call`: {text}.")
            handler(words, raised) if mode == "call" else handler.write(f"Warning: {text}\n")
