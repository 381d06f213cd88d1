"""The part of a scope that every call reads."""

from collections import defaultdict

from minipy.dispatch.observer import Observer

__all__: list[str] = []


class Settings:
    """It is apart from `Scope` so that it can be compiled, while `scope.call` keeps the frame that audits look for."""

    __slots__ = ("host_calls", "observer", "plain")

    host_calls: defaultdict[str, int]
    observer: Observer | None
    plain: bool
    """True once calls are known to go straight to NumPy, unobserved."""
