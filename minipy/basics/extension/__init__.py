"""The core as a C extension, which an install builds from the core's own Python source if it finds a compiler.

Importing this chooses between the two, for all the modules in `sources.py` at once, so it precedes them.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
import warnings

from minipy.basics.extension import sources

__all__: list[str] = []


class _Compiled:
    """Finds the core's modules in the extension's library."""

    def __init__(self, library: str) -> None:
        self.library = library

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self.library) if name in sources.MODULES else None


def _library() -> str | None:
    """Return the extension's file, or None if it was never built. Raise if it is there and cannot be used."""
    if importlib.util.find_spec(sources.EXTENSION) is None:
        return None
    built = importlib.import_module(sources.EXTENSION)
    try:
        is_current = sources.digest() == built.DIGEST
    except OSError:  # a frozen program, which has no source that could have been edited
        is_current = True
    if not is_current:
        raise ImportError(f"the source has changed since {built.__file__} was built")
    return built.__file__


def _choose() -> bool:
    wanted = sources.wanted()
    if wanted is False:
        return False
    remedy = "Install minipy again with a C compiler at hand (`pip install -e .` in a checkout)"
    try:
        library = _library()
    except ImportError as error:
        message = f"minipy's compiled core cannot be used: {error}. {remedy}, or set {sources.SWITCH}=0."
        if wanted:
            raise ImportError(message) from error
        warnings.warn(f"{message} Until then it runs as plain Python, which is slower.", RuntimeWarning, stacklevel=1)
        return False
    if library is not None:
        sys.meta_path.insert(0, _Compiled(library))
    elif wanted:
        raise ImportError(f"{sources.SWITCH}=1 asks for minipy's compiled core, which was not built. {remedy}.")
    return library is not None


IN_USE = _choose()

CALLER = 0 if IN_USE else 1
"""In one of the core's modules, the depth at which `sys._getframe` finds the caller. Compiled code has no frames."""
