"""The device, policy and observers in force: defaults for the process, overridden within one thread."""

import contextvars
import itertools
import os
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from minipy.dispatch.observer import Observer, Stack
from minipy.dispatch.settings import Settings
from minipy.dispatch.stats import HOST
from minipy.engines.base import Device, Engine

if TYPE_CHECKING:
    from minipy.dispatch.policy import Policy

__all__: list[str] = []


def parse_device(text: str, source: str) -> Device:
    """Return the device that the setting `source` names."""
    text = text.strip().lower() or "cpu"
    match = re.fullmatch(r"(cpu|gpu)(?::?(\d+)|\((\d*)\))?", text)
    if match is None:
        raise ValueError(f"{source}={text!r} names no context. Use cpu, gpu, gpu:1 or gpu(1).")
    return Device(match[1], int(match[2] or match[3] or 0))


class _Defaults:
    device = parse_device(os.environ.get("MINIPY_CONTEXT", ""), "MINIPY_CONTEXT")
    policy: "Policy"  # set as `policy.py` is imported


class Scope(Settings):
    """The settings that one stretch of one thread runs under."""

    __slots__ = ("__weakref__", "_engine", "outer", "own_device", "own_policy")

    _engine: Any

    def __init__(
        self, outer: "Scope | None", device: Device | None, policy: "Policy | None", observer: Observer | None
    ) -> None:
        self.outer, self.own_device, self.own_policy, self.observer = outer, device, policy, observer
        self.forget()
        _scopes[next(_numbers)] = self

    def forget(self) -> None:
        """Drop what was derived from the defaults. The next call looks the engine up again."""
        self.plain = False
        self._engine = NotImplemented

    @property
    def device(self) -> Device:
        return self.own_device or _Defaults.device

    @property
    def policy(self) -> "Policy":
        return self.own_policy or _Defaults.policy

    @property
    def engine(self) -> Engine | None:
        """The engine to try before NumPy. It is loaded on first use, so that importing minipy loads none."""
        if self._engine is NotImplemented:
            self.host_calls = self.policy.stats.calls[HOST]
            self._engine = self.policy.engine(self.device)
            self.plain = self._engine is None and self.observer is None
        return self._engine

    def saw_exception(self) -> None:
        """Tell the observers that a call failed: if the user's code catches that, its path depends on the data."""
        if self.observer is not None:
            self.observer.saw_exception()

    @property
    def observed(self) -> bool:
        """Whether an engine or an observer must see each call."""
        return not self.plain and (self.engine is not None or self.observer is not None)


# Unlike a weak set, this can be listed in one step while other threads add to it.
_scopes: weakref.WeakValueDictionary[int, Scope] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_current = contextvars.ContextVar("minipy_scope", default=Scope(None, None, None, None))  # noqa: B039
current = _current.get


def set_defaults(device: Device | None = None, policy: "Policy | None" = None, check: bool = True) -> None:
    """Change the defaults of every thread. If the engine they need is missing, raise and change nothing."""
    device, policy = device or _Defaults.device, policy or _Defaults.policy
    if check:
        policy.engine(device)
    _Defaults.device, _Defaults.policy = device, policy
    for reference in _scopes.valuerefs():
        if (scope := reference()) is not None:
            scope.forget()


def push(
    device: Device | None = None, policy: "Policy | None" = None, observer: Observer | None = None, alone: bool = False
) -> None:
    """Override settings in this thread until `pop`. If the engine is missing, raise and change nothing."""
    outer = current()
    if not alone and outer.observer is not None:
        observer = outer.observer if observer is None else Stack(observer, outer.observer)
    scope = Scope(outer, device or outer.own_device, policy or outer.own_policy, observer)
    _ = scope.engine
    _current.set(scope)


def pop() -> None:
    """Undo the last `push` of this thread."""
    outer = current().outer
    if outer is not None:
        _current.set(outer)


def call(
    function: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    policy: "Policy | None" = None,
    observer: Observer | None = None,
    alone: bool = False,
) -> Any:
    """Call `function` with `policy` in force, and `observer` on top of the others or, if `alone`, in their place.

    Ctrl-C can strike just after the push or just before the pop, so a `finally` would leave the setting on.
    """
    outer = current()
    try:
        push(None, policy, observer, alone)
        result = function(*args, **kwargs)
        pop()
    except BaseException:
        while (scope := current()) is not outer and scope.outer is not None:
            pop()
        raise
    return result


def dismiss(observer: Observer) -> None:
    """Stop telling an observer that has lost interest, wherever it is this thread's only one."""
    scope: Scope | None = current()
    while scope is not None:
        if scope.observer is observer:
            scope.observer = None
            scope.plain = scope.engine is None
        scope = scope.outer


def prepared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return what a transform should call in the place of a user's function."""
    observer = current().observer
    return function if observer is None else observer.prepared(function)


def on_cpu() -> bool:
    """Tell whether results belong on the host."""
    engine = current().engine
    return engine is None or engine.device.kind != "gpu"
