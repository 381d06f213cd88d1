"""Running a script whose own `import numpy` means minipy, while the libraries it uses keep the real one."""

import builtins
import importlib.machinery
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import minipy.numpy

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
Namespace = Mapping[str, object] | None


def _is_own(file: object, folder: str) -> bool:
    """Tell whether a module is the script or one beside it. A virtual environment may lie beside it too."""
    if not isinstance(file, str):
        return False
    path = os.path.realpath(file)
    if path.startswith(tuple(os.path.dirname(os.path.realpath(m)) + os.sep for m in (minipy.__file__, os.__file__))):
        return False
    below = os.path.join(folder, "")
    return path.startswith(below) and _LIBRARY_FOLDERS.isdisjoint(path.removeprefix(below).split(os.sep))


def _redirecting(original: Callable[..., Any], folder: str) -> Callable[..., Any]:
    def import_(
        name: str,
        globals: Namespace = None,
        locals: Namespace = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        # Compiled code imports with its caller's globals and a list, and needs the real NumPy. A statement passes
        # None or a tuple.
        is_statement = not isinstance(fromlist, list) and not level
        if not (
            is_statement and name.partition(".")[0] == "numpy" and globals and _is_own(globals.get("__file__"), folder)
        ):
            return original(name, globals, locals, fromlist, level)
        original(name, None, None, fromlist)  # so that a wrong name gets NumPy's error
        module = original(f"minipy.{name}", None, None, fromlist)
        return module if fromlist else minipy.numpy

    return import_


def run(path: str, arguments: Sequence[str]) -> None:
    """Run a script as `__main__`, as Python would."""
    folder = os.path.dirname(os.path.realpath(path))
    main = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    loader = main.__loader__ = importlib.machinery.SourceFileLoader("__main__", main.__file__)
    code = loader.source_to_code(loader.get_data(main.__file__), main.__file__)
    sys.argv[:] = [path, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = folder
    builtins.__import__ = _redirecting(builtins.__import__, folder)
    sys.modules["__minipy_main__"], sys.modules["__main__"] = sys.modules["__main__"], main
    exec(code, vars(main))
