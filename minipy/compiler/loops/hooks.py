"""What the rewritten copy of a function calls. Outside a trace, each of these leaves things as Python has them."""

import ast
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy

from minipy.array.values import Array, Stored
from minipy.compiler.loops import bars, masks, records
from minipy.compiler.loops.callbacks import CompiledCallback, compiled_callback
from minipy.compiler.loops.plan import Way
from minipy.compiler.loops.reading import sequences
from minipy.compiler.loops.reading.growing import FEWEST_ROWS, Growing, regrouped
from minipy.compiler.loops.reading.tables import TAKE_AN_ARRAY, Table
from minipy.compiler.loops.roll import FEWEST_TRIPS, Roller, Run
from minipy.compiler.loops.syntax.comprehensions import Use, source_within
from minipy.compiler.loops.syntax.liveness import analysis
from minipy.compiler.loops.syntax.rewrite import comprehensions_of, rewritten
from minipy.compiler.loops.syntax.source import Source, has_loop, is_users, source_of
from minipy.compiler.tracing import choices, substitutes, text
from minipy.compiler.tracing.trace import Trace
from minipy.dispatch import scope as scopes
from minipy.numpy._members.iterators import ndenumerate
from minipy.numpy._routing.routes import lift

Function = Callable[..., object]

_NO_SOURCE = "its source is in no file or notebook cell, or it is a generator, or it uses `locals` or `eval`"
_ENDLESS = 2**60
_FEWEST_ITEMS = 16  # in a comprehension that is worth reading as a loop


class RollingTrace(Trace):
    """A trace in which users' functions run as their rewritten copies."""

    def prepared(self, function: Function) -> Function:
        return Hooks.call(function)

    def compiled(self, *request: Any) -> tuple[CompiledCallback, list[Stored]] | None:  # type: ignore[override]
        return compiled_callback(self, *request)


def _trace() -> Trace | None:
    """Return the trace that is being recorded, if it is still worth the trouble."""
    observer = scopes.current().observer
    found = observer.find(RollingTrace) if observer is not None else None
    return found if found is not None and found.problem is None else None


@functools.lru_cache(maxsize=1024)
def _code(code: CodeType, filename: str, hands_over: bool, texts: tuple[str, ...]) -> CodeType | None:
    source = source_of(code)
    return source and rewritten(source, Hooks(source), hands_over, texts)


class Loop:
    """One execution of a loop. After a run of its routine, it says what the rewritten code must bind and do."""

    def __init__(self, roller: Roller | None, sequence: object = None) -> None:
        self._roller, self._position = roller, 0
        self.values: dict[str | None, object] = {}
        self.breaks = self.returns = False
        self.goes_on = True
        self.items = sequences.real_iterable(sequence) if roller is None else self._items(sequence)

    def _ran(self, sequence: object, count: int | None) -> bool:
        """Let the routine do some trips, or count one for Python."""
        roller, run = self._roller, None
        if roller is not None and self._position >= roller.next_attempt and _trace() is not None:
            run = roller.attempt(sys._getframe(2), sequence, self._position, count)
        if not isinstance(run, Run):
            self._position += 1
            return False
        self._position += run.trips
        self.values, self.goes_on = run.variables, run.way is Way.PAUSED
        self.breaks, self.returns = run.way is Way.BREAK, run.way is Way.RETURN
        return True

    def _items(self, sequence: object) -> Iterator[object]:
        shown = sequences.bars_in(sequence)
        try:
            while self.goes_on and (position := self._position) < (count := sequences.real_length(sequence)):
                for bar in shown:
                    bar.advance(position)
                if count - position < FEWEST_TRIPS:
                    self._roller = None
                yield self if self._ran(sequence, count) else sequences.real_item(sequence, position)
            self.values = {}
        finally:
            for bar in shown:
                bar.advance(self._position)
                bar.close()

    def attempt(self) -> bool:
        """Tell whether the routine has run some trips of a `while`."""
        return self.goes_on and self._ran(None, None)


class Hooks:
    """The hooks of one function."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._comprehensions = comprehensions_of(source.node)
        self._functions: dict[tuple[int, Use], CodeType | None] = {}

    @staticmethod
    def call(function: Function, hands_over: bool = False) -> Function:
        """Return what to call in the place of `function`. With `hands_over`, it may return growing lists."""
        trace = _trace()
        if (
            trace is not None
            and scopes.current().observer is trace
            and (found := substitutes.substitute(trace, function))
        ):
            return found
        return substitutes.for_library(Hooks._rewritten(function, hands_over))

    @staticmethod
    def _rewritten(function: Function, hands_over: bool, texts: tuple[str, ...] = ()) -> Function:
        kind = type(function)
        if isinstance(function, FunctionType) and kind is FunctionType:
            if not is_users(function) or (trace := _trace()) is None:
                return function
            code = _code(function.__code__, function.__code__.co_filename, hands_over, texts)
            if code is None:
                if has_loop(function.__code__) and not texts:
                    trace.note_unrolled(f"the loops of {function.__qualname__} are not rolled, because {_NO_SOURCE}")
                return function
            copy = FunctionType(
                code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
            )
            copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
            return copy
        if isinstance(function, MethodType):
            inner = Hooks._rewritten(function.__func__, hands_over, texts)
            return function if inner is function.__func__ else MethodType(inner, function.__self__)
        if isinstance(function, functools.partial) and kind is functools.partial:
            inner = Hooks.call(function.func, hands_over)
            return function if inner is function.func else functools.partial(inner, *function.args, **function.keywords)
        method = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
        if type(method) is FunctionType and (inner := Hooks._rewritten(method, hands_over)) is not method:
            return MethodType(inner, function)
        return function

    def loop(self, number: int, captured: FunctionType, *sequence: object) -> Loop:
        """Start a loop. `captured` closes over the cells of the function's frame."""
        trace, roller = _trace(), None
        if trace is not None and all(
            sequences.is_indexable(x) and sequences.real_length(x) >= FEWEST_TRIPS for x in sequence
        ):
            cells = dict(zip(captured.__code__.co_freevars, captured.__closure__ or (), strict=True))
            roller = Roller(trace, self._source, analysis(self._source.node).loops[number], cells)
        return Loop(roller, *sequence)

    @staticmethod
    def sequence(maker: Function, by_field: tuple[bool, ...]) -> Function:
        """Return what to call in the place of `enumerate`, `zip` or `reversed`, if the name means that.

        `by_field` says of each member of an item whether only its fields are used.
        """

        def make(*args: object, **kwargs: object) -> object:
            flags = by_field[1:] if maker is enumerate else by_field if maker is zip else ()
            args = tuple(Hooks.records(x) if flags[k : k + 1] == (True,) else x for k, x in enumerate(args))
            start = kwargs.get("start", args[1] if maker is enumerate and len(args) == 2 else 0)
            parts = args[:1] if maker is enumerate else args
            if parts and all(map(sequences.is_indexable, parts)):
                if (
                    maker is enumerate
                    and type(start) is int
                    and len(args) + len(kwargs) <= 2
                    and kwargs.keys() <= {"start"}
                ):
                    return sequences.Enumerated(args[0], start)
                if maker is zip and (
                    not kwargs or (kwargs.keys() == {"strict"} and len(set(map(sequences.real_length, args))) == 1)
                ):
                    return sequences.Zipped(args)
                if (
                    maker is reversed
                    and len(args) == 1
                    and not kwargs
                    and not isinstance(args[0], (list, sequences.Described))
                ):
                    return sequences.Reversed(args[0])
            if (
                maker is ndenumerate
                and len(args) == 1
                and not kwargs
                and type(x := args[0]) is Array
                and x.flags.c_contiguous
            ):
                return sequences.Zipped((sequences.Grid(tuple(map(range, x.shape)), x.shape), x.reshape(-1)))
            if maker is itertools.count and len(args) < 2 and not kwargs and all(type(n) is int for n in args):
                return range(sum(args), sum(args) + _ENDLESS)  # type: ignore[arg-type]
            if maker is itertools.pairwise and len(args) == 1 and not kwargs and type(args[0]) in (Array, range, tuple):
                return sequences.Zipped((args[0][:-1], args[0][1:]))  # type: ignore[index]
            found = sequences.combined(maker, args, kwargs, sequences.real_kept, sequences.real_length)
            if found is not None:
                return found
            if _trace() is not None and (shown := bars.shown(maker, args, kwargs)):
                return shown
            return Hooks.call(maker)(*map(sequences.real_iterable, args), **kwargs)

        return make

    def comprehension(self, number: int, callee: Function | None, iterable: object, plain: FunctionType) -> object:
        """Return what `plain(iterable)` would, or something that serves as well as the only argument of `callee`."""
        node = self._comprehensions[number]
        if isinstance(node, ast.GeneratorExp):
            use = Use.SUM if callee is sum else Use.EXTREME if callee is min or callee is max else None
        else:
            nested = isinstance(node.elt, ast.ListComp) and type(callee) is _LIFTED and callee in TAKE_AN_ARRAY
            use = Use.ROWS if nested else Use.LIST
        is_long = sequences.is_indexable(iterable) and sequences.real_length(iterable) >= _FEWEST_ITEMS
        if use is None or not is_long or _trace() is None:
            return plain(sequences.real_iterable(iterable))
        cells = dict(zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True))
        if (number, use) not in self._functions:
            source = source_within(self._source, node, use, tuple(cells))
            self._functions[number, use] = rewritten(source, Hooks(source), hands_over=True)
        code = self._functions[number, use]
        assert code is not None
        function = FunctionType(code, plain.__globals__, closure=tuple(cells[name] for name in code.co_freevars))
        found = function(iterable, Table.row if use is Use.ROWS else callee)
        return (found,) if isinstance(node, ast.GeneratorExp) else found

    @staticmethod
    def masked(x: object) -> object:
        """Return what to index in the place of `x`, where the selection is only updated, summed or averaged."""
        return x if _trace() is None else masks.masked(x)

    @staticmethod
    def records(x: object) -> object:
        """Return what to take rows from in the place of `x`, where only their fields are used."""
        return x if _trace() is None else records.records(x)

    # The results of `min` and `max`

    choice_settled, choice_combined = staticmethod(choices.settled), staticmethod(choices.combined)
    choice_summand = staticmethod(choices.summand)

    @staticmethod
    def call_to_choose(function: Function) -> Function:
        """Like `call`, where the result may be a Python number that carries a gradient."""
        trace = _trace()
        found = trace is not None and scopes.current().observer is trace and substitutes.chooser(trace, function)
        return found or Hooks.call(function)

    # Text

    text_real, text_field, text_joined = staticmethod(text.real), staticmethod(text.field), staticmethod(text.joined)
    text_added, text_filled = staticmethod(text.added), staticmethod(text.filled)
    text_extended = staticmethod(functools.partial(text.added, add=operator.iadd))

    @staticmethod
    def text_maker(function: Function) -> Function:
        """Like `call`, where the result may be a `Text`."""
        return text.maker(function) or Hooks.call(function)

    @staticmethod
    def text_sink(function: Function) -> tuple[Function, Function]:
        """Like `call`; and return what each argument that may be a `Text` must pass through."""
        trace = _trace()
        found = trace is not None and scopes.current().observer is trace and substitutes.takes_text(trace, function)
        if not found and trace is not None and (names := _positional(function)):
            copy = Hooks._rewritten(function, False, names)
            found = copy is not function and copy
        return (found, lambda x: x) if found else (Hooks.call(function), text.real)

    # Lists that loops append to

    growing = Growing

    @staticmethod
    def real(x: object) -> object:
        """Return the value of a variable that may hold such a list."""
        return x.real() if type(x) is Growing else x

    @staticmethod
    def call_for_lists(function: Function) -> Function:
        """Like `call`, where the result goes to `received`."""
        return Hooks.call(function, hands_over=True)

    @staticmethod
    def received(x: object, members: tuple[bool, ...]) -> object:
        """Return a result with such lists only where they are expected: in these members, or else as all of it."""
        if type(x) is tuple and Growing in map(type, x):
            expects = members if len(members) == len(x) else (False,) * len(x)
            return tuple(part if expected else Hooks.real(part) for part, expected in zip(x, expects, strict=True))
        return Hooks.real(x) if members else x

    @staticmethod
    def whole(function: Function, x: object) -> object:
        """Like `real`, for the first argument of a call."""
        return x if type(x) is Growing and _joiner(function, x) else Hooks.real(x)

    @staticmethod
    def call_on_list(function: Function, x: object) -> Function:
        """Like `call`, given the first argument."""
        if (
            (type(x) is list or type(x) is tuple)
            and len(x) >= FEWEST_ROWS
            and _joins(function)
            and _trace() is not None
        ):
            joiner = _joiner(function, items := regrouped(x))
            if joiner is not None:
                return lambda _, /, *args, **kwargs: joiner(items, *args, **kwargs)
        return (type(x) is Growing and _joiner(function, x)) or Hooks.call(function)


def _positional(function: Function) -> tuple[str, ...]:
    """Return the parameters of a function or a method that its positional arguments go to, if all have names."""
    inner = function.__func__ if type(function) is MethodType else function
    if type(inner) is not FunctionType or inner.__code__.co_flags & inspect.CO_VARARGS:
        return ()
    return inner.__code__.co_varnames[inner is not function : inner.__code__.co_argcount]


def _joiner(function: Function, items: Growing) -> Function | None:
    """Return a version of a function that takes a list without taking its items apart, if there is one."""
    if function is len:
        return len
    if not items.is_stacked or not _joins(function):
        return None

    def joined(items: Growing, /, *args: object, **kwargs: object) -> object:
        array, plain = items.as_array(), not args and not kwargs
        if array is not None and function in TAKE_AN_ARRAY:
            return function(array, *args, **kwargs)
        axis = (
            args[0] if len(args) == 1 and not kwargs else kwargs.get("axis") if len(kwargs) == 1 and not args else None
        )
        if (
            array is not None
            and function.__name__ == "stack"
            and type(axis) is int
            and -array.ndim <= axis < array.ndim
        ):
            return lift(numpy.moveaxis)(array, 0, axis).copy()
        if array is not None and plain and (function is not sum or items.holds_numpy):
            name, rows = function.__name__, array.ndim - 1
            if name == "sum" or name == "stack" or (name, rows) in (("vstack", 1), ("hstack", 0)):
                return array.sum(0) if name == "sum" else array
            if (
                (name == "concatenate" and rows)
                or (name, rows > 1) == ("vstack", True)
                or (name, rows) == ("hstack", 1)
            ):
                return array.reshape(-1, *array.shape[2:])
        return function(items.real(), *args, **kwargs)  # type: ignore[type-var]

    return joined


def _joins(function: Function) -> bool:
    return function is sum or (type(function) is _LIFTED and (function in TAKE_AN_ARRAY or function in _JOIN))


_LIFTED = type(lift(numpy.stack))
_JOIN = frozenset(lift(getattr(numpy, name)) for name in ("stack", "vstack", "hstack", "concatenate"))
