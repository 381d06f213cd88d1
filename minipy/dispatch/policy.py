"""Policies: which engine runs a call on a given device."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from minipy import engines
from minipy.basics.pickling import made_by
from minipy.dispatch import scope
from minipy.dispatch.stats import Stats
from minipy.engines.base import Device, Engine
from minipy.errors import PrimitivePolicyError, UnknownPolicyError

__all__ = [
    "AutoPolicy",
    "OnlyMXNetPolicy",
    "OnlyNumPyPolicy",
    "Policy",
    "PreferMXNetPolicy",
    "PrimitivePolicyError",
    "create",
    "get_global_policy",
    "set_global_policy",
    "wrap_policy",
]

P = ParamSpec("P")
R = TypeVar("R")


class Policy:
    """Chooses an engine, and counts the calls made under it."""

    falls_back = True

    def __init__(self) -> None:
        self.stats = Stats()

    def __repr__(self) -> str:
        return f"{self.name}()"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @property
    def name(self) -> str:
        """The name of the class."""
        return type(self).__name__

    def engine(self, device: Device) -> Engine | None:
        """Return the engine to try before NumPy, if any."""
        return None

    def op_stat(self) -> dict[str, dict]:
        """Return what `show_op_stat` prints, as three dicts.

        `"calls"` maps an engine's name to `{function: count}`, `"fallbacks"` maps `(function, reason)`
        to a count, and `"bytes_moved"` maps `(from engine, to engine)` to a size.
        """
        return self.stats.snapshot()

    def show_op_stat(self) -> None:
        """Print the calls per engine, each fallback's reason and the bytes moved."""
        print(self.stats.report())


class AutoPolicy(Policy):
    """NumPy on the CPU. On a GPU, MXNet if its build runs on the card, else CuPy; then NumPy."""

    def engine(self, device: Device) -> Engine | None:
        return engines.gpu_engine(device) if device.kind == "gpu" else None


class PreferMXNetPolicy(Policy):
    """MXNet, then NumPy."""

    def engine(self, device: Device) -> Engine | None:
        return engines.mxnet_engine(device)


class OnlyMXNetPolicy(PreferMXNetPolicy):
    """MXNet, or `PrimitivePolicyError`."""

    falls_back = False


class OnlyNumPyPolicy(Policy):
    """NumPy, whatever the context."""


_BY_NAME = {
    "auto": AutoPolicy,
    "prefer_mxnet": PreferMXNetPolicy,
    "only_mxnet": OnlyMXNetPolicy,
    "only_numpy": OnlyNumPyPolicy,
}


def create(plc: Policy | str) -> Policy:
    """Return a new policy of that name, or `plc` itself if it is a policy."""
    if isinstance(plc, Policy):
        return plc
    if isinstance(plc, str) and plc in _BY_NAME:
        return _BY_NAME[plc]()
    raise UnknownPolicyError(f"{plc!r} is no policy. Use a Policy object or one of: {', '.join(_BY_NAME)}.")


def set_global_policy(plc: Policy | str) -> None:
    """Set the policy of every thread. Raises `EngineError` if it needs an engine that is missing."""
    scope.set_defaults(policy=create(plc))


def get_global_policy() -> Policy:
    """Return the policy in force."""
    return scope.current().policy


def wrap_policy(plc: Policy | str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator under which `plc` holds during each call, in the calling thread."""
    policy = create(plc)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def under_policy(*args: P.args, **kwargs: P.kwargs) -> R:
            return scope.call(function, args, kwargs, policy=policy)

        return cast("Callable[P, R]", made_by(under_policy, _under, policy, function))

    return decorate


def _under(policy: Policy, function: Callable[P, R]) -> Callable[P, R]:
    """Wrap a function again, for its copy. Stored pickles name this."""
    return wrap_policy(policy)(function)


try:
    scope.set_defaults(policy=create(os.environ.get("MINIPY_POLICY", "").strip() or "auto"), check=False)
except UnknownPolicyError as error:
    raise UnknownPolicyError(f"MINIPY_POLICY: {error}") from None
