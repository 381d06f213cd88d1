"""Parsing Python's source while other code may be doing so too."""

import ast
import contextlib

_ATTEMPTS = 8


def parse(source: str | bytes, filename: str = "<unknown>") -> ast.Module:
    """Return `ast.parse(source)`.

    Early releases of Python 3.11 and 3.12 raise `SystemError` if a second parse starts before the first has ended: in
    another thread, or in a finaliser whose exception is being printed.
    """
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(SystemError):
            return ast.parse(source, filename)
    return ast.parse(source, filename)
