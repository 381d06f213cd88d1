"""Places in the user's code. They come from the user's frames alone, since compiled parts of minipy have none."""

import importlib.util
import os
import site as _site
import sys
import sysconfig
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

from minipy.basics.adoption import ADOPTED
from minipy.errors import line_of

__all__: list[str] = []


class Site(NamedTuple):
    """An instruction of the user's, on whose behalf work is done."""

    code: CodeType
    offset: int
    line: int
    order: int = 0
    """0 for the call itself, 1 for its derivative, and so on."""
    backward: bool = False
    """Whether any of those derivatives is taken by a backward pass."""
    step: str = ""
    """The primitive, out of those that the call ran."""
    caller: "Site | None" = None

    def __str__(self) -> str:
        return line_of(self.code, self.line)


def _folder(package: str) -> str:
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) + os.sep if spec and spec.origin else "\0"


_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, _folder("numpy"), _folder("scipy"), "<frozen ")
_INSTALLED = tuple(
    folder + os.sep
    for folder in (sysconfig.get_path("stdlib"), *_site.getsitepackages(), _site.getusersitepackages())
    if folder
)
LIBRARY_FILES: set[str] = set()
"""The files that `is_users` has turned down, for callers to whom a call of it is too slow."""
_users_files: set[str] = set()


def is_users(frame: FrameType) -> bool:
    """Tell whether a frame runs the user's code. An installed package counts if it is adopted or imports minipy."""
    file = frame.f_code.co_filename
    if file == "<string>":  # `python -c`, but also the methods that Python writes for named tuples and dataclasses
        module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
        return not (module.startswith(("namedtuple_", "minipy.")) or name.startswith("__create_fn__"))
    if file not in _users_files and file not in LIBRARY_FILES:
        is_library = file.startswith(_OURS) or (file.startswith(_INSTALLED) and not _runs_on_minipy(frame.f_globals))
        (LIBRARY_FILES if is_library else _users_files).add(file)
    return file in _users_files


def _runs_on_minipy(namespace: dict[str, object]) -> bool:
    module = f"{namespace.get('__name__')}."
    imported = (x.__name__ for x in list(namespace.values()) if type(x) is ModuleType)
    return any(module.startswith(f"{name}.") for name in ADOPTED) or any(
        name.partition(".")[0] == "minipy" for name in imported
    )


def users_frame(frame: FrameType | None = None) -> FrameType | None:
    """Return the innermost of the user's frames, from `frame` or from here outwards."""
    frame = frame or sys._getframe(1)
    while frame is not None and (frame.f_code.co_filename in LIBRARY_FILES or not is_users(frame)):
        frame = frame.f_back
    return frame


def site_of(frame: FrameType | None, step: str = "", callers: int = 0) -> Site | None:
    """Return where one of the user's frames stands, with up to so many of the calls that led there."""
    if frame is None:
        return None
    caller = site_of(users_frame(frame.f_back), "", callers - 1) if callers and frame.f_back else None
    return Site(frame.f_code, frame.f_lasti, frame.f_lineno or frame.f_code.co_firstlineno, 0, False, step, caller)
