"""`minipy.jit`. The compiler itself is imported by the first call, so that importing minipy stays quick."""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from minipy.basics.pickling import reduced

__all__: list[str] = []


class _Text(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class Counts(NamedTuple):
    """How the calls of a jitted function have gone. A trace that led to no program is an eager call as well."""

    compiled: int
    traced: int
    eager: int


class Jitted:
    """A function that runs as compiled code where it can. `jit` makes one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = self._inlined = function  # a rolled loop reads through to that
        self._name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self._compiled: Any = None

    def __repr__(self) -> str:
        return f"<jit of {self._name}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return reduced(self, jit, self._function)

    def __set_name__(self, owner: type, name: str) -> None:
        self.__name__ = name  # a bound method is pickled under this

    def _around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a plain function that runs `function`, which calls this one, compiled as a whole."""
        compiled = Jitted(function)
        return lambda *args, **kwargs: compiled(*args, **kwargs)

    def _reached_by_jit(self) -> tuple[Any, ...]:
        return (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._compiled is None:
            from minipy.compiler.programs import Compiled

            made = Compiled(self._function, self._name)
            self._compiled = self._compiled or made  # the import is slow, and another thread may have come first
        return self._compiled.call(args, kwargs)

    @property
    def counts(self) -> Counts:
        """How many calls ran compiled, were traced, and ran eagerly."""
        known = self._compiled
        return Counts(known.runs, known.traces, known.eager_calls.total()) if known else Counts(0, 0, 0)

    @property
    def _has_effects(self) -> bool:
        return self._compiled is not None and self._compiled.has_effects

    def explain(self) -> str:
        """Return a report of each program's kernels and guards, and of each reason for running eagerly."""
        return _Text(self._compiled.explain() if self._compiled else f"{self._name}: not called yet")


def jit(fun: Callable[..., Any]) -> Jitted:
    """Return `fun`, faster: its array work is fused into kernels that are compiled at run time.

    The answer is always the eager one. A call is traced the first time that its shapes, dtypes and
    non-float Python arguments are seen, and again if a branch on the data goes a new way or captured state
    has changed. What cannot be compiled runs eagerly, and `explain()` on the result says why. That
    includes a call that reads a clock or touches a file.

    >>> step = jit(value_and_grad(loss))
    """
    if not callable(fun):
        raise TypeError(f"jit takes a function, not {type(fun).__name__}: write jit(f)(x).")
    return Jitted(fun)
