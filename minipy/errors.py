"""The errors and warnings that minipy raises, and the user's line to blame for them."""

import contextvars
import os
import sys
import types
import warnings
from types import FrameType

import numpy

__all__ = ["EngineError", "GradientWarning", "JitWarning", "NoGradientFuncError", "PrimitivePolicyError"]

_LIBRARIES = (os.path.dirname(__file__) + os.sep, os.path.dirname(numpy.__file__) + os.sep)


class NoGradientFuncError(ValueError, NotImplementedError):
    """A result depends on a function that has no derivative."""


class TrackedValueError(NoGradientFuncError, TypeError):
    """A tracked value was about to end up where no gradient can follow it."""


class ArgnumError(ValueError, IndexError):
    """`argnum` names an argument that the call does not have."""


class PrimitivePolicyError(ValueError):
    """The policy allows no engine that can run a call."""


class UnknownPolicyError(TypeError, ValueError):
    """Something that names no policy was given as one."""


class EngineError(ImportError, RuntimeError):
    """An engine or a card that was asked for is missing."""


class GradientWarning(UserWarning):
    """A gradient may not be the one that was meant."""


class JitWarning(UserWarning):
    """A jitted function runs eagerly. Its answers are right, but it is no faster."""


class Unsupported(Exception):
    """An engine or a composite declines a call, which then goes to NumPy. The text is the reason."""


def _user_frame() -> tuple[FrameType, int]:
    frame, depth = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> str:
    """Return `file.py:line` of the innermost caller outside minipy and NumPy."""
    frame, _ = _user_frame()
    return line_of(frame.f_code, frame.f_lineno)


def line_of(code: types.CodeType, number: int) -> str:
    """Return `file.py:line` for a line of some code."""
    folder, file = os.path.split(code.co_filename)
    if os.path.basename(folder).startswith("ipykernel_") or file.startswith("<ipython-input"):
        return f"line {number} of a cell"
    return f"{file}:{number}"


warned_at: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("minipy_warned_at", default=None)
"""If it is set, it gets the line of each `GradientWarning`, whatever the filters do with that."""


def warn(message: str, category: type[Warning] = GradientWarning) -> None:
    """Warn at the user's line."""
    if category is GradientWarning and (lines := warned_at.get()) is not None:
        lines.append(user_line())
    warnings.warn(message, category, stacklevel=_user_frame()[1])


def _show_at_user_line(report: warnings.WarningMessage) -> None:
    """Show a warning. One that NumPy blamed on its caller, a line of minipy, is issued again at the user's line."""
    if report.filename.startswith(_LIBRARIES[0]):
        blamed: FrameType | None = sys._getframe(1)
        while blamed is not None and blamed.f_code.co_filename != report.filename:
            blamed = blamed.f_back
        user, _ = _user_frame()
        if blamed is not None and not user.f_code.co_filename.startswith(_LIBRARIES):
            # Python shows a line's warning once, and this line stands for many of the user's.
            blamed.f_globals.get("__warningregistry__", {}).clear()
            module = user.f_globals.get("__name__", "<string>")
            registry = user.f_globals.setdefault("__warningregistry__", {})
            where = user.f_code.co_filename, user.f_lineno or 0
            warnings.warn_explicit(report.message, report.category, *where, module, registry, None, report.source)
            return
    _show(report)


# NumPy's C code takes no stack level, and catching its warnings around each call would slow every call. This hook
# costs nothing until there is a warning, and unlike `showwarning` it outlasts `catch_warnings`.
_show = getattr(warnings, "_showwarnmsg", lambda report: None)
warnings._showwarnmsg = _show_at_user_line  # type: ignore[attr-defined]


def no_derivative(name: str, line: str) -> NoGradientFuncError:
    """Return the error for a result that depends on a call of `name` at `line`."""
    return NoGradientFuncError(
        f"{name} has no derivative, and the result depends on it ({line}).\n"
        "Wrap its input in minipy.stop_gradient, or give it a rule with minipy.customop."
    )
