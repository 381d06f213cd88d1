"""Rules and losses that are given by name."""

from collections.abc import Callable
from typing import Any


def function_in(module: Any, rule: Any, role: str) -> Callable[..., Any]:
    """Return `rule` if it is a function, else the function of that name in `module`."""
    function = getattr(module, rule, None) if isinstance(rule, str) else rule
    if not callable(function) or function is Any:  # each module imports `Any`, which is callable
        raise ValueError(f"{role} must be a function or one of {', '.join(module.__all__)}; not {rule!r}.")
    return function
