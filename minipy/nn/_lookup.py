"""Rules and losses that are given by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from types import ModuleType

    from minipy.array.types import Function


def function_in(module: ModuleType, rule: Function | str, role: str) -> Function:
    """Return `rule` if it is a function, else the function of that name in `module`."""
    function = getattr(module, rule, None) if isinstance(rule, str) else rule
    if not callable(function) or function is Any:  # a module may import `Any`, which is callable
        raise ValueError(f"{role} must be a function or one of {', '.join(module.__all__)}; not {rule!r}.")
    return function
