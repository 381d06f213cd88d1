"""Running a function of SciPy's whose arguments and callbacks hold tracked or traced values, as if they were constants.

SciPy gets NumPy's arrays, and under `jit` the whole call is one step of the program. No result has a derivative yet:
`Run.refused` makes them loud, and `_implicit.py` gives a solution the derivative of its equation.
"""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from minipy.array.types import Args, Function, Kwargs
from minipy.array.values import Stored, Value, host, own
from minipy.autodiff import tape
from minipy.autodiff.entries import Recorder
from minipy.autodiff.host_call import INERT, Proxy, map_nested, settle, stored_in
from minipy.autodiff.primitive import hold
from minipy.dispatch import scope
from minipy.dispatch.observer import Observer
from minipy.errors import no_derivative, user_line
from minipy.scipy._transcript import Closure, Given, OtherPath, Transcript
from minipy.scipy._trials import trial

_MOST_PATHS = 32  # through one callback


class Callback:
    """Marks a function among the arguments of `run`. It gets what SciPy passes, and then `args` and `kwargs`."""

    def __init__(self, function: Function, args: Sequence[object] = (), kwargs: Kwargs | None = None) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs or {}

    def __call__(self, *first: object) -> Any:
        return map_nested(_unlabelled, scope.prepared(self.function)(*first, *self.args, **self.kwargs))


def _unlabelled(x: object) -> object:
    """Return a tracked column or frame as the array that SciPy would make of it."""
    return x.as_array() if isinstance(x, Proxy) else x


def is_plain() -> bool:
    """Tell whether no tape or observer could care about a call, so that SciPy may simply have it."""
    return scope.current().observer is None and not tape.is_recording()


def _mapped(function: Callable[[Any], object], x: Any) -> Any:
    """Apply a function to each leaf of SciPy's arguments or results, which may be subclasses of tuple and dict."""
    if isinstance(x, dict):
        result = copy.copy(x) if type(x) is dict else dict.__new__(type(x))
        result.update({key: _mapped(function, member) for key, member in x.items()})
        return result
    if isinstance(x, (tuple, list)):
        members = [_mapped(function, member) for member in x]
        return members if isinstance(x, list) else tuple.__new__(type(x), members)
    return function(x)


def _leaves(x: object) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, x)
    return found


def _raw(x: object) -> object:
    return numpy.array(raw) if isinstance(raw := host(x), numpy.ndarray) and isinstance(x, Value) else raw


def _is_numeric(x: object) -> bool:
    if type(x) is numpy.ndarray or isinstance(x, numpy.number):
        return x.dtype.kind in "biufc"
    return type(x) in (float, complex)


def _stored(x: Any) -> Stored:
    return own(x.copy(order="K") if type(x) is numpy.ndarray else numpy.asarray(x)[()])


class Run(NamedTuple):
    """SciPy's result with minipy's arrays in it, and for each tape that the call met a value that it tracks."""

    result: Any
    tracked: list[Stored]

    def refused(self, x: Any, what: str) -> Any:
        """Return part of the result such that a cotangent which reaches a float in it raises, naming `what`."""

        def refuse(leaf: Any) -> object:
            if not isinstance(leaf, (Value, float, complex)) or numpy.result_type(host(leaf)).kind not in "fc":
                return _Withheld(leaf, what, self.tracked) if _may_hold_floats(leaf) else leaf
            held = hold(leaf)  # not a copy, which a checkpoint would make again without this entry
            tape.record_no_derivative(what, self.tracked, (held,))
            return held

        return _mapped(refuse, x) if self.tracked else x


def _may_hold_floats(x: object) -> bool:
    return type(x) not in INERT and not isinstance(x, (Value, numpy.generic, _Withheld))


class _Withheld:
    """Stands for an object in a result, such as a linear operator, which neither a tape nor a trace can follow."""

    def __init__(self, value: object, what: str, tracked: Sequence[Stored], observer: Observer | None = None) -> None:
        self.__dict__["_parts"] = value, what, tracked, observer

    def _opened(self) -> Any:
        value, what, tracked, observer = self._parts
        if any(map(tape.is_tracked, tracked)):
            raise no_derivative(what, user_line())
        if observer is not None:
            observer.abandon(f"it uses {what}")
        return value

    def __getattr__(self, name: str) -> Any:
        if name == "_parts":
            raise AttributeError(name)
        return getattr(self._opened(), name)

    def __matmul__(self, other: object) -> Any:
        return self._opened() @ other

    def __mul__(self, other: object) -> Any:
        return self._opened() * other

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._opened()(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self._parts[0])


class _Paths:
    """The transcripts of one callback, one for each way through its branches."""

    def __init__(self) -> None:
        self.transcripts: dict[tuple[object, ...], Transcript] = {}

    def repeat(self, given: Sequence[object], *arguments: object) -> object:
        for transcript in self.transcripts.values():
            try:
                return transcript.repeat(given, arguments)
            except OtherPath:
                continue
        raise OtherPath


class _Call:
    """One call of SciPy, while it runs."""

    def __init__(self, name: str, observer: Observer | None) -> None:
        self.name, self.line = name, user_line()
        self.closure = None if observer is None or observer.only_watches else Closure(observer)
        self.tracked: dict[Recorder, Stored] = {}
        self.paths: dict[Callback, _Paths] = {}
        self._called: set[Callback] = set()

    def unwrapped(self, x: object) -> object:
        """Return what SciPy gets for an argument, or for a part of what a callback returned."""
        if type(x) is Callback:
            return functools.partial(self._evaluate, x)
        if isinstance(x, Stored):
            self.tracked = dict.fromkeys(tape.sources((x,)), x) | self.tracked
        return _raw(x)

    def _evaluate(self, callback: Callback, *arguments: object) -> object:
        if callback not in self._called:  # what a callback computes once and keeps, it computes now
            self._called.add(callback)
            return self._evaluate_on_tape(callback, arguments)
        with trial(self.name, self.line):
            return self._evaluate_on_tape(callback, arguments)

    def _evaluate_on_tape(self, callback: Callback, arguments: Args) -> object:
        if self.closure is None:
            arguments = tuple(_stored(x) if type(x) is numpy.ndarray and _is_numeric(x) else x for x in arguments)
            return map_nested(self.unwrapped, callback(*arguments))
        arguments = tuple(_stored(x) if _is_numeric(x) else x for x in arguments)
        transcript = Transcript(self.closure, arguments)
        if not all(isinstance(x, Stored) for x in arguments):
            transcript.abandon(f"{self.name} hands its callback something other than arrays")
        returned = scope.call(callback, arguments, {}, observer=transcript, alone=True)
        transcript.finish(returned)
        known = self.paths.setdefault(callback, _Paths()).transcripts
        if len(known) < _MOST_PATHS:
            known.setdefault(tuple(transcript.path), transcript)
        return map_nested(self.unwrapped, returned)


def _for_program(keeps_floats: bool, x: Any) -> object:
    """Return a leaf of a result as a program passes it on. Counts vary from run to run, and flags become guards."""
    if type(x) is int or (_is_numeric(x) and not (keeps_floats and type(x) is float)):
        return x if type(x) is numpy.ndarray else numpy.asarray(x)[()]
    return bool(x) if isinstance(x, numpy.bool_) else x if type(x) in INERT else None


def _repeater(function: Function, template: tuple[Args, Kwargs], passed: Function, name: str) -> Function:
    """Return the step of a program: from the values of the closure to the leaves of the result."""

    def repeat(*given: object) -> tuple[object, ...] | None:
        def filled(x: object) -> object:
            if type(x) is _Paths:
                return functools.partial(x.repeat, given)
            return given[x.number] if type(x) is Given else x.copy() if type(x) is numpy.ndarray else x

        args, kwargs = _mapped(filled, template)
        try:
            return tuple(map(passed, _leaves(function(*args, **kwargs))))
        except OtherPath:
            return None  # unlike the traced result, so the program misses

    repeat.__name__ = name
    return repeat


def run(function: Function, args: Args, kwargs: Kwargs, name: str) -> Run:
    """Call `function` on the host, with NumPy's arrays for minipy's and a plain function for each `Callback`.

    Arguments and results may be nested in tuples, lists and dicts. Under `jit`, `function` is called again on each
    run, so it must close over no array; strings and flags in its result become guards, and so do shapes.
    """
    observer = scope.current().observer
    call, (args, kwargs) = _Call(name, observer), _mapped(_unlabelled, (args, kwargs))
    raw_args, raw_kwargs = _mapped(call.unwrapped, (args, kwargs))
    if observer is None or (closure := call.closure) is None:
        result = function(*raw_args, **raw_kwargs)
        wrapped = _mapped(lambda x: _stored(x) if type(x) is numpy.ndarray and _is_numeric(x) else x, result)
        if observer is not None:
            observer.host_call(function, args, kwargs, wrapped, stored_in(_leaves(wrapped)), None)
        return Run(wrapped, list(call.tracked.values()))
    try:
        result = scope.call(function, raw_args, raw_kwargs, observer=observer.inside_host_call(), alone=True)
    except BaseException:
        observer.saw_exception()
        raise

    def for_template(x: object) -> object:
        if type(x) is Callback:
            return call.paths.get(x) or _Paths()
        if callable(x) and not isinstance(x, type):
            closure.problem = closure.problem or f"{name} is given a function that may have effects"
        return closure.refer(x) if isinstance(x, Stored) else x.copy() if type(x) is numpy.ndarray else host(x)

    template, tracked = _mapped(for_template, (args, kwargs)), list(call.tracked.values())
    varies = any(map(observer.varies, closure.values))
    if varies and closure.problem:
        observer.abandon(closure.problem)
    leaves, for_program = _leaves(result), functools.partial(_for_program, not tracked)  # a tape follows no `float`
    passed: Any = tuple(_stored(x) if _is_numeric(x) and type(x) is not float else x for x in map(for_program, leaves))
    step = _repeater(function, template, for_program, name)
    if varies and call.paths:
        observer.called_back(step)
    passed = observer.host_call(step, tuple(closure.values), {}, passed, stored_in(passed), None) or passed
    closure.release()

    def members() -> Iterator[object]:
        for leaf, x in zip(leaves, passed, strict=True):
            if x is None and leaf is not None:
                yield _Withheld(leaf, f"the {type(leaf).__name__} from {name}", tracked, observer) if varies else leaf
            else:
                yield settle(x) if varies or type(leaf) is numpy.ndarray else leaf

    supply = members()
    return Run(_mapped(lambda _: next(supply), result), tracked)
