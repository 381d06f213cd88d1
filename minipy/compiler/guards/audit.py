"""Watching what a traced call really does, for anything that its program would neither repeat nor guard.

The profiler's hook shows each call of Python code and of a built-in function. It does not show the use of other
objects written in C. Where the state holds such an object, the instructions that name it are watched as well.
"""

import enum
import gc
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

import numpy

from minipy.autodiff.host_call import call_on_host
from minipy.basics.sites import site_of, users_frame
from minipy.compiler.guards.state import State
from minipy.compiler.tracing import purity
from minipy.compiler.tracing.mentions import ANY_ATTRIBUTE, identity_of, is_library, mentions, names_by_offset
from minipy.compiler.tracing.output import put_out
from minipy.compiler.tracing.text import relay
from minipy.compiler.tracing.trace import UNRECORDED_DRAW, Trace
from minipy.dispatch import scope as scopes
from minipy.dispatch.policy import Policy
from minipy.engines.base import Engine
from minipy.errors import line_of

T = TypeVar("T")


class _Zone(enum.Enum):
    """Whose code a frame runs, which decides what it may call."""

    USER = "only what is known to be pure"
    LIBRARY = "anything that stays inside the process"
    MINIPY = "anything, since it tells the trace itself"
    REPEATED = "anything, and so may all that it calls: each run does this again, or no later call would"


_USER, _LIBRARY, _MINIPY, _REPEATED = _Zone
_HOST_CALL = call_on_host.__code__
_SPECIAL = frozenset(map(id, (_HOST_CALL, put_out.__code__, relay.__code__)))
_FROMFILE = numpy.fromfile
_RECORDS_DRAWS = "minipy.numpy._random"
_DRIVE_DEVICES = ("minipy.engines.", "minipy.native.", "minipy.kernels.launch")
_SHOWS_WARNING = "_showwarnmsg"


class Audit:
    """One watched call. Afterwards `problem` names the first thing that it did which cannot be accounted for."""

    def __init__(self, state: State, trace: Trace) -> None:
        self.problem: str | None = None
        self._state, self._trace = state, trace
        self._zones = [_MINIPY]
        self._ran: dict[CodeType, set[int] | None] = {}  # with the offsets that ran, where those are watched
        self._packages: dict[str, str | None] = {}  # by module; None for the user's
        self._thread = threading.get_ident()
        self._steps = False
        self.took_lock = False
        self._collecting = False
        self._error_modes: list[tuple[object, str]] = []  # those that `seterr` has replaced, and at which line

    def run(self, call: Callable[[], T]) -> T:
        """Return `call()`. A profiler that is installed goes on seeing it, or is paused if it is written in C."""
        profiler: Any = sys.getprofile()  # a function, or the object of a profiler in C
        # A debugger keeps its hook. All the names in a function that ran then count as used.
        self._steps = bool(self._state.unknowns.names) and sys.gettrace() is None
        hook = self._hook(profiler if callable(profiler) else None)
        try:
            gc.callbacks.insert(0, self._collection_starts)
            gc.callbacks.append(self._collection_stops)
            if self._steps:
                sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this when the hook is set
                sys.settrace(_no_steps)
            sys.setprofile(hook)
            return call()
        finally:
            watched = sys.getprofile() is hook
            sys.setprofile(None)
            if sys.gettrace() is _no_steps:
                sys.settrace(None)
            elif self._steps:
                watched = False
            for callback in (self._collection_starts, self._collection_stops):
                if callback in gc.callbacks:
                    gc.callbacks.remove(callback)
            if hasattr(profiler, "enable") and not callable(profiler):
                profiler.enable()
            else:
                sys.setprofile(profiler if callable(profiler) else None)
            if self._error_modes and not self.problem:
                self.problem = f"it calls `numpy.seterr`, and does not undo that ({self._error_modes[0][1]})"
            self.problem = self.problem or (self._unknown_used() if watched else "a debugger or profiler took over")

    # The collector runs finalisers of objects that have nothing to do with the call.

    def _collection_starts(self, phase: str, details: dict[str, int]) -> None:
        self._collecting |= phase == "start" and threading.get_ident() == self._thread

    def _collection_stops(self, phase: str, details: dict[str, int]) -> None:
        self._collecting &= phase != "stop"

    def _hook(self, other: Callable[[FrameType, Any, Any], object] | None) -> Callable[[FrameType, str, Any], None]:
        zones, packages, trace = self._zones, self._packages, self._trace
        push, pop = zones.append, zones.pop

        def hook(frame: FrameType, event: str, function: object) -> None:
            if event == "c_call":
                if zones[-1] is not _MINIPY or function is _FROMFILE:
                    self._call_in_c(frame, function)
            elif event == "call":
                if (self.problem or trace.problem) and not _calling_module(frame).startswith("minipy"):
                    self._stand_down(other)
                elif zones[-1] is _REPEATED:
                    push(_REPEATED)
                elif packages.get(frame.f_globals.get("__name__")) == "minipy" and id(frame.f_code) not in _SPECIAL:  # type: ignore[arg-type]
                    push(_MINIPY)
                else:
                    push(self._enter(frame, zones[-1]))
            elif event == "return" and len(zones) > 1:
                pop()

        def both(frame: FrameType, event: str, function: object) -> None:
            hook(frame, event, function)
            other(frame, event, function)  # type: ignore[misc]

        hook.spares_primitives = True  # type: ignore[attr-defined]
        return hook if other is None else both

    def _stand_down(self, other: Callable[[FrameType, Any, Any], object] | None) -> None:
        """Let a call that cannot be compiled finish at eager speed. No step of minipy's may be half done."""
        self._trace.problem = self._trace.problem or self.problem
        scopes.dismiss(self._trace)
        sys.setprofile(other)
        if sys.gettrace() is _no_steps:
            sys.settrace(None)

    def _package(self, frame: FrameType) -> str | None:
        """Return the library whose code a frame runs, or None for the user's."""
        module = str(frame.f_globals.get("__name__"))
        if module not in self._packages:
            package = "collections" if module.startswith("namedtuple_") else module.partition(".")[0]
            self._packages[module] = purity.home_of(package) if is_library(package) else None
        return self._packages[module]

    def _enter(self, frame: FrameType, caller: _Zone) -> _Zone:
        """Judge a call of Python code, and return the zone of its frame."""
        code, package = frame.f_code, self._package(frame)
        name = code.co_name
        if self.problem or self._collecting or name == _SHOWS_WARNING or package in ("importlib", "frozen_importlib"):
            return _REPEATED
        if name == "__del__" and identity_of(code) not in self._state.functions:
            return _REPEATED
        if code is _HOST_CALL and frame.f_locals["effects"] is not None:
            return _REPEATED
        if code is put_out.__code__ or code is relay.__code__:
            return _USER if code is relay.__code__ else _REPEATED
        if package is None:
            if caller is _MINIPY and _serves_an_engine(frame):
                return _REPEATED
            self._users_code(frame)
            return _USER
        if package == "minipy":
            return _MINIPY
        if name == "seterr" and package == "numpy" and (caller is _USER or _calling_module(frame) == scopes.__name__):
            self._sets_error_modes(frame)
        if caller is _MINIPY:
            module = _calling_module(frame)
            if module.startswith(_RECORDS_DRAWS):
                return _REPEATED
            if module == scopes.__name__ and package in purity.NUMERICAL and not purity.is_pure(package, name):
                self._refuse(frame, package, name)  # the user's call, which minipy passes on
            return _LIBRARY if package in purity.NUMERICAL and module.startswith("minipy") else _MINIPY
        if purity.reaches_outside(package, name) if caller is _LIBRARY else not purity.is_pure(package, name):
            self._refuse(frame, package, code.co_qualname)
        elif name == "isEnabledFor" and id(frame.f_locals.get("self")) not in self._state.identified:
            self._refuse(frame, package, code.co_qualname)  # only a logger in the state has its level guarded
        return _LIBRARY

    def _sets_error_modes(self, frame: FrameType) -> None:
        """A pair of calls that puts the modes back is `errstate` written out, which a program may leave out."""
        asked = {kind: frame.f_locals.get(kind) for kind in numpy.geterr()}
        if self._error_modes and self._error_modes[-1][0] == asked:
            self._error_modes.pop()
        else:
            self._error_modes.append((numpy.geterr(), str(site_of(users_frame(frame)))))

    def _call_in_c(self, frame: FrameType, function: object) -> None:
        zone = self._zones[-1]
        if zone is _REPEATED or self.problem or self._collecting:
            return
        self.took_lock |= zone is _USER and purity.name_in_c(function)[0] == "thread"
        if not purity.is_pure_in_c(function) if zone is _USER else purity.reaches_outside(*purity.name_in_c(function)):
            self._refuse(frame, *purity.name_in_c(function))

    def _refuse(self, frame: FrameType, package: str, name: str) -> None:
        """Name the call, and the function of a library through which the user's line came to it."""
        through = ""
        while self._package(frame) is not None and frame.f_back is not None and frame.f_code is not Audit.run.__code__:
            if self._package(frame) not in ("minipy", package):
                through = f" through `{self._package(frame)}.{frame.f_code.co_qualname}`"
            frame = frame.f_back
        while self._package(frame) is not None and frame.f_back is not None:
            frame = frame.f_back
        line = line_of(frame.f_code, frame.f_lineno)
        called = {"builtins": name, "posix": f"os.{name}"}.get(package, f"{package}.{name}")
        if package == "random" or (package == "numpy" and hasattr(purity.GLOBAL_GENERATOR, name)):
            self.problem = f"{UNRECORDED_DRAW} (`{called}`{through}, {line})"
        else:
            self.problem = f"it calls `{called}`{through}, which a program would not do again ({line})"

    def _users_code(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self._ran:
            watched = self._steps and not self._state.unknowns.names.isdisjoint(names_by_offset(code).values())
            self._ran[code] = set() if watched else None
            if identity_of(code) not in self._state.functions and not self._reads_nothing_new(frame):
                self.problem = (
                    f"it calls `{code.co_qualname}` by a way that minipy cannot follow, so what that reads has no "
                    f"guard ({line_of(code, code.co_firstlineno)})"
                )
        if self._ran[code] is not None:
            frame.f_trace, frame.f_trace_opcodes = self._step, True

    def _reads_nothing_new(self, frame: FrameType) -> bool:
        named = mentions(frame.f_code)
        if frame.f_code.co_freevars or named.imports or any(name in frame.f_globals for name in named.globals):
            return False
        return self._state.names.issuperset(set(names_by_offset(frame.f_code).values()) - set(named.globals))

    def _step(self, frame: FrameType, event: str, value: object) -> Any:
        self._ran[frame.f_code].add(frame.f_lasti)  # type: ignore[union-attr]
        return self._step

    def _unknown_used(self) -> str | None:
        state = self._state
        if not state.unknowns:
            return None
        used: dict[str, tuple[CodeType, int] | None] = dict.fromkeys(state.names_in_minipy)
        for code, offsets in self._ran.items():
            used |= {name: (code, k) for k, name in names_by_offset(code).items() if offsets is None or k in offsets}
        starts = [number for code in self._ran for number in state.functions.get(identity_of(code), ())]
        exact = self._steps or not state.unknowns.names
        found = state.unknowns.first_used(starts, used, not ANY_ATTRIBUTE.isdisjoint(used), functions=exact)
        if found is None:
            return None
        reason, name = found
        reason = reason.replace("{}", f"`{name}`" if name else "an argument")
        if name is None or (place := used.get(name)) is None:
            return reason
        code, offset = place
        number = next(line for start, end, line in code.co_lines() if start <= offset < end)
        return f"{reason} ({line_of(code, number or code.co_firstlineno)})"


def _calling_module(frame: FrameType) -> str:
    return str(frame.f_back and frame.f_back.f_globals.get("__name__"))


def _serves_an_engine(frame: FrameType) -> bool:
    """Tell whether code that minipy calls decides where work runs, or does that work, and has no say in its result."""
    code = frame.f_code
    first = frame.f_locals.get(code.co_varnames[0]) if code.co_varnames else None
    if not code.co_argcount and type(first) is tuple and first:  # a decorator's `*args`
        first = first[0]
    is_method = any(issubclass(type(x), (Policy, Engine)) for x in (first, frame.f_locals.get("self")))
    return is_method or _calling_module(frame).startswith(_DRIVE_DEVICES)


def _no_steps(frame: FrameType, event: str, value: object) -> None:
    """Python shows a frame's steps only while a hook is set. The audit chooses the frames."""
