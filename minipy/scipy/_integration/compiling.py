"""A solver's callbacks as native code: from the start under `jit`, and otherwise once Python has run them for long."""

import functools
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.types import AnyArray, Function, Operand
from minipy.array.values import host
from minipy.autodiff import tape
from minipy.autodiff.entries import Recorder
from minipy.dispatch import scope
from minipy.dispatch.observer import CALLBACK_READERS, PureFunction
from minipy.scipy._integration.callbacks import Callback, margin_formulas

_WORTH_READING = 40  # calls in one solve, which cost about as much as reading the function does
_WORTH_BUILDING = 400  # calls in all solves, which cost about as much as the C++ compiler does

_calls_so_far: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    """A function that a body calls, with arguments like those it will get, and which of them may be tracked."""

    function: Function
    examples: tuple[numpy.ndarray | float, ...]
    moving: tuple[bool, ...]
    branches: bool = True  # whether its margins will be asked for

    def request(self) -> tuple[Any, ...]:
        """Return what the compiler needs to know of it."""
        return self.function, self.examples, self.moving, margin_formulas() if self.branches else {}


class Compiled(Callback):
    """A callback as native code, which takes what the function closed over as further operands."""

    is_native = True

    def __init__(self, pure: PureFunction, closure: Sequence[AnyArray]) -> None:
        self._pure, self._closure = pure, closure
        self.may_branch = pure.may_branch

    @property
    def sources(self) -> Sequence[AnyArray]:
        return self._closure

    def __call__(self, *args: Operand) -> Any:
        return self._pure(*args, *self._closure)

    @functools.cached_property
    def values(self) -> Function:  # type: ignore[override]
        return self._pure.bound([host(x) for x in self._closure])

    @functools.cached_property
    def margin_values(self) -> Function:  # type: ignore[override]
        return self._pure.bound([host(x) for x in self._closure], margins=True)

    def switches_with_tracked(self, points: object) -> bool:
        return False  # `sources` has all that it reads

    def margins(self, *args: Operand) -> Any:
        return self._pure.margins(*args, *self._closure)


class OnlyPython(Exception):
    """A compiled callback has failed where Python cannot take over, so the solve must start again."""


class _Effort:
    """How often Python has run the callbacks of one solve, and those with the same code before."""

    def __init__(self, function: Any) -> None:
        function = function.args[0]  # the user's, inside what adapts its arguments
        while isinstance(function, functools.partial):
            function = function.func
        self._code = getattr(function, "__code__", type(function))
        self._before, self._count = _calls_so_far.get(self._code, 0), 0

    def is_great(self) -> bool:
        """Count a call, and tell whether compiling would pay."""
        self._count += 1
        total = _calls_so_far[self._code] = self._before + self._count
        return self._count >= _WORTH_READING and total >= _WORTH_BUILDING


def _listening() -> list[Recorder]:
    thread = threading.get_ident()
    return [x for x in tape.open_recorders() if x.thread == thread and thread not in x.paused]


class _Warming(Callback):
    """A callback that Python runs until compiling it would pay. Only a pure function compiles, so nothing shows."""

    def __init__(self, call: Call, effort: _Effort) -> None:
        super().__init__(call.function)
        self._call, self._effort, self._tapes = call, effort, _listening()
        self._compiled: Compiled | None = None
        self._tried = False

    def _warmed(self) -> Compiled | None:
        # What is tracked must be what was at the start, since the routine takes all else for constants.
        if not self._tried and self._effort.is_great() and _listening() == self._tapes:
            self._tried = True
            if not isinstance(found := CALLBACK_READERS[0](*self._call.request()), str):
                self._compiled = Compiled(*found)
                for x in self._compiled.sources:
                    self._meet(x)
        return self._compiled

    def _natively(self, name: str, args: Sequence[Operand]) -> Any:
        if (compiled := self._warmed()) is not None:
            try:
                return getattr(compiled, name)(*args)
            except Exception:  # Python raises the user's own exception, or needs no C++ compiler
                self._compiled = None
        return None

    @property
    def is_native(self) -> bool:  # type: ignore[override]
        return self._warmed() is not None

    def __call__(self, *args: Operand) -> Any:
        return super().__call__(*args) if (found := self._natively("__call__", args)) is None else found

    def values(self, *args: numpy.ndarray | float) -> Any:
        return super().values(*args) if (found := self._natively("values", args)) is None else found

    @functools.cached_property
    def _judge(self) -> Callback:
        """What gives the margins. It never changes, since the two forms number them differently."""
        return self._compiled or Callback(self._call.function)

    @property
    def may_branch(self) -> bool:  # type: ignore[override]
        return self._judge.may_branch

    def margins(self, *args: Operand) -> Any:
        return self._judged("margins", args)

    def margin_values(self, *args: numpy.ndarray | float) -> Any:
        return self._judged("margin_values", args)

    def _judged(self, name: str, args: Sequence[Operand]) -> Any:
        try:
            return getattr(self._judge, name)(*args)
        except Exception as error:
            if self._judge.is_native:
                raise OnlyPython from error
            raise


def in_python(calls: Sequence[Call]) -> list[Callback]:
    """Return the callbacks of a solve that no trace has compiled."""
    now = scope.current()
    watchers = now.observer, now.engine, sys.gettrace()
    if any(x is not None for x in watchers) or {"raise", "call"}.intersection(numpy.geterr().values()):
        return [Callback(call.function) for call in calls]
    effort = _Effort(calls[0].function)
    return [_Warming(call, effort) for call in calls]
