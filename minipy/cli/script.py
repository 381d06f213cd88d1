"""Running a script whose own `numpy`, `scipy` and `math` are minipy's, while its libraries keep the real ones."""

import importlib.machinery
import os
import sys
import types
from collections.abc import Sequence

import minipy
from minipy.basics import adoption

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def _is_own(file: object, folder: str) -> bool:
    """Tell whether a module is the script or one beside it. A virtual environment may lie beside it too."""
    if not isinstance(file, str):
        return False
    path = os.path.realpath(file)
    if path.startswith(tuple(os.path.dirname(os.path.realpath(m)) + os.sep for m in (minipy.__file__, os.__file__))):
        return False
    below = os.path.join(folder, "")
    return path.startswith(below) and _LIBRARY_FOLDERS.isdisjoint(path.removeprefix(below).split(os.sep))


def run(path: str, arguments: Sequence[str], adopted: Sequence[str] = ()) -> None:
    """Run a script as `__main__`, as Python would, after adopting some packages."""
    folder = os.path.dirname(os.path.realpath(path))
    main = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    loader = main.__loader__ = importlib.machinery.SourceFileLoader("__main__", main.__file__)
    code = loader.source_to_code(loader.get_data(main.__file__), main.__file__)
    sys.argv[:] = [path, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = folder
    adoption.redirect(lambda namespace: _is_own(namespace.get("__file__"), folder))
    adoption.adopt_all(adopted)
    sys.modules["__minipy_main__"], sys.modules["__main__"] = sys.modules["__main__"], main
    exec(code, vars(main))
