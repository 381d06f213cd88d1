"""`find_nan`: follow each NaN and infinity from where it arises, and raise only if it gets to a result."""

import contextlib
import dis
import functools
import gc
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy

from minipy.array.access import layout_of
from minipy.array.types import Args, Function, Kwargs, Operand
from minipy.array.values import Array, Scalar, Stored, host
from minipy.autodiff import tape
from minipy.autodiff.host_call import Proxy, stored_in
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive, fill
from minipy.autodiff.writes import write_raw
from minipy.basics import generators, tree
from minipy.basics.sites import Site, site_of, users_frame
from minipy.debugging import wording
from minipy.debugging.origins import Ledger, Marks, Origin, Twin, as_dtype, bad_places, numbers_in
from minipy.dispatch import monitor, scope
from minipy.dispatch.observer import Observer

if TYPE_CHECKING:
    from minipy.compiler.schedule.program import Frame, Program

__all__: list[str] = []

_DISCARD = dis.opmap["POP_TOP"]
_FUNCTIONS = ("minipy.numpy.", "minipy.scipy.", "minipy.ops.")
_PLUMBING = ("minipy.numpy._routing.", "minipy.numpy._members.")
_quiet = functools.partial(numpy.errstate, all="ignore")


class NanFinder(Observer, monitor.Monitor):
    """The context manager that `find_nan` returns."""

    only_watches = True
    callers = 4

    def __init__(self) -> None:
        self._block: FrameType | None = None
        self._scope: scope.Scope | None = None

    def __enter__(self) -> None:
        if self._scope is not None:
            raise RuntimeError("This find_nan() is already in force. Call find_nan() again for each block.")
        if (outer := scope.current().observer) is not None:
            outer.abandon("it uses find_nan, whose checks a program would leave out")
        self._ledger, self._depth = Ledger(self._died), tape.depth()
        self._block = users_frame()
        self._reverser = 0  # the `id` of the user's frame that began the present backward pass
        self._discarded = 0  # the origin of a result that a statement of the block gave and did not keep
        self._lost: tuple[int, int, int] | None = None  # a frame's `id` and offset, and an origin that vanished there
        scope.push(observer=self)
        self._scope = scope.current()
        monitor.add(self)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        monitor.remove(self)
        scope.pop()
        try:
            if kind is None:
                self._raise_if_discarded()
                self._check([*self._unread(), *self._unused()], "a result", deliberate=True)
        finally:
            self._ledger.twins.clear()
            self._block = self._scope = None

    # Following values

    def _origin(self, step: str, is_nan: bool, given: bool = False, earlier: int = 0) -> Origin:
        frame = users_frame()
        inner = site_of(frame) if monitor.reversing() and id(frame) != self._reverser else None
        return Origin(monitor.here(step), step, is_nan, given, earlier, inner)

    def _add(
        self, marks: Marks, raw: Any, new: numpy.ndarray, step: str, given: bool, detail: Callable[[Any], str]
    ) -> None:
        """Give the `new` places an origin at the present call, one for NaNs and one for infinities."""
        nans = numpy.isnan(raw)
        for is_nan, places in ((True, new & nans), (False, new & ~nans)):
            if places.any():
                origin = self._origin(step, is_nan, given)
                marks[places] = self._ledger.number(origin, functools.partial(detail, places))

    def _marks(self, x: object, step: str, given: bool = False) -> Marks | None:
        """Return the marks of an operand, or None if it is finite. What has none has come from outside."""
        bad = bad_places(x)
        if bad is None:
            return None
        marks = self._ledger.known(x, bad)
        unknown = bad & (marks == 0)
        if not unknown.any():
            return marks
        arguments = None if given else _arguments(_function_of_ours())
        if arguments is not None and not any(_is_same(x, y) for y in arguments):
            # One of minipy's functions has made it where no hook tells, as a solver does, or has put it in on purpose.
            causes = self._ledger.ranked([self._marks(y, step, given=True) for y in arguments])
            cause = self._lost_here() or next(iter(causes), 0)
            return self._completed(numpy.where(unknown, cause, marks), host(x), "")
        if lost := self._lost_here():
            return numpy.where(unknown, lost, marks)
        self._add(marks, host(x), unknown, step, True, lambda at: wording.describe_input(x, at, users_frame()))
        return marks

    def _completed(self, inherited: Marks, raw: Any, step: str, operands: Sequence[object] = ()) -> Marks:
        """Return the marks of a result, given those that it inherits. `operands` are those of a pointwise call."""
        raw, ledger = numpy.asarray(raw), self._ledger
        bad, nans = ~numpy.isfinite(raw), numpy.isnan(raw)
        marks = numpy.where(bad, inherited, 0)
        origins, new = ledger.ranked([marks]), bad & (marks == 0)
        for number in origins:
            origin, places = ledger.origins[number], marks == number
            if origin.is_copy and step != fill.name and not self._is_at(origin):
                marks[places] = number = ledger.number(self._origin(step, origin.is_nan, earlier=number))
            if not origin.is_nan and (places & nans).any():
                marks[places & nans] = ledger.number(self._origin(step, True, earlier=number))
        shown = operands and not monitor.reversing()
        self._add(
            marks, raw, new, step, False, lambda at: wording.describe_call(step, operands, raw, at) if shown else ""
        )
        return marks

    def _is_at(self, origin: Origin) -> bool:
        site = monitor.here()
        return site is None or origin.site is None or site[:4] == origin.site[:4]

    def _now(self) -> int:
        return self._block.f_lasti if self._block else -1

    def _window(self, x: Stored) -> numpy.ndarray:
        return self._ledger.window(x, self._now())

    def _mark(self, x: Stored, marks: Marks) -> None:
        self._window(x)[...] = as_dtype(marks, x.dtype)

    def _read(self, operands: Sequence[object]) -> None:
        if self._ledger.twins:
            for x in operands:
                if (twin := self._ledger.twin_of(x)) is not None:
                    twin.unread, twin.unused = False, twin.unused and twin.made_at == self._now()

    def call(
        self, primitive: Primitive, operands: Sequence[Operand | None], params: Kwargs, out: Stored | tuple[Stored, ...]
    ) -> None:
        self._raise_if_discarded()
        outs = out if isinstance(out, tuple) else (out,)
        floats = [x for x in outs if isinstance(x, Stored) and x.dtype.kind in "fc"]
        if floats:  # a test such as `isnan` leaves its operand a result
            self._read(operands)
        if all(bad_places(x) is None for x in floats) or (primitive.function is fill.function and operands[0] is None):
            return
        name, raws = primitive.name, [host(x) for x in operands]
        with _quiet():
            marks = [self._marks(x, name) for x in operands]
            inherited = self._ledger.inherited(primitive, raws, marks, params, [host(x) for x in outs])
            for x, part in zip(outs, inherited, strict=True):
                if isinstance(x, Stored) and bad_places(x) is not None:
                    self._mark(x, self._completed(part, host(x), name, raws if POINTWISE in primitive.kind else ()))

    def write(self, target: Array, value: Operand, index: Sequence[Stored], accumulate: bool) -> None:
        if target.dtype.kind not in "fc":
            return
        self._read((value,))
        with _quiet():
            try:
                self._rehearse_write(target, value, [host(i) for i in index], accumulate)
            except (IndexError, ValueError, TypeError):
                return  # the write itself is about to say what is wrong

    def _rehearse_write(self, target: Array, value: Operand, index: list[numpy.ndarray], accumulate: bool) -> None:
        ledger, raw, key = self._ledger, host(value), tuple(index) or ...
        after = numpy.array(host(target)[key] if accumulate else raw, target.dtype)
        if accumulate:  # an index may repeat, so this is a bound
            after = abs(after) + abs(numpy.asarray(raw, target.dtype)) * (after.size if index else 1)
        if bad_places(after) is None:
            if ledger.twin_of(target) is not None:
                self._window(target)[key] = 0
            return
        result = host(target).copy()
        write_raw(result, raw, index, accumulate)
        touched, arriving = numpy.zeros(target.shape, bool), numpy.zeros(target.shape, numpy.int64)
        touched[key] = True
        if (marks := self._marks(value, "write")) is not None:
            if accumulate and index:
                numpy.maximum.at(arriving, tuple(index), numpy.broadcast_to(marks, after.shape))
            else:
                arriving[key] = marks
        if accumulate:
            arriving = ledger.elementwise([arriving, self._marks(target, "write")], target.shape)
        marks = self._completed(arriving, numpy.where(touched, result, 0), "write")
        self._window(target)[touched] = as_dtype(marks, target.dtype)[touched]

    def constant(self, x: Stored) -> None:
        if (marks := self._marks(x, fill.name)) is not None:
            self._mark(x, marks)

    def host_call(
        self, function: Function, args: Args, kwargs: Kwargs, result: object, made: list[Stored], effects: object
    ) -> object:
        operands = [x for x in tree.leaves((args, kwargs)) if not callable(x)]
        self._read(operands)
        name = getattr(function, "__name__", "")
        name = "" if name.startswith(("_", "<")) else name
        for x in made:
            if (bad := bad_places(x)) is None or not layout_of(x).flags.writeable:
                continue
            # It may have effects, so it cannot be tried again. Its operands' bad values are taken for the cause.
            with _quiet():
                marks = [part for y in operands if (part := self._marks(y, name)) is not None]
                alike = [part for part in marks if part.shape == bad.shape]
                inherited = self._ledger.elementwise(alike, bad.shape)
                if cause := self._lost_here() or next(iter(self._ledger.ranked(marks)), 0):
                    inherited[inherited == 0] = cause
                self._mark(x, self._completed(inherited, host(x), name))
        number = result[0] if type(result) is tuple and result else result
        if type(number) is float and not math.isfinite(number) and self._is_outside_transforms():
            with _quiet():  # no mark can follow it, so this is as `float(x)` is
                cause = self._lost_here() or next(
                    iter(self._ledger.ranked([self._marks(y, name) for y in operands])), 0
                )
                origin = int(self._completed(numpy.array(cause), number, name))
            self._raise(origin, f"a result ({monitor.here()})")
        if self._lost is not None and self._lost[0] == id(users_frame()):
            self._lost = None
        return None

    def varies(self, x: Stored) -> bool:
        return self._ledger.twin_of(x) is not None  # as one of NumPy's scalars it would lose its marks

    def moved(self, site: Site | None) -> None:
        self._reverser = id(users_frame())

    def _died(self, twin: Twin) -> None:
        """Note the end of a statement's result that was not kept, or of a callback's, which its solver has copied."""
        frame = users_frame() if twin.unused and self._block is not None else None
        if frame is None:
            return
        if frame is self._block and frame.f_code.co_code[frame.f_lasti] == _DISCARD:
            self._discarded = self._discarded or min(self._ledger.ranked([self._valid(twin)]), default=0)
        elif twin.unread:
            self._note_lost(twin, frame)

    def _note_lost(self, twin: Twin, frame: FrameType) -> None:
        if (ours := _function_of_ours()) and ours.f_globals["__name__"].startswith("minipy.scipy"):
            for number in self._ledger.ranked([self._valid(twin)]):
                if (site := self._ledger.origins[number].site) and site[:2] != (frame.f_code, frame.f_lasti):
                    self._lost = id(frame), frame.f_lasti, self._lost_here() or number

    def _valid(self, twin: Twin) -> Marks:
        with _quiet():
            marks = numbers_in(twin.numbers)
        return numpy.where(marks < len(self._ledger.origins), marks, 0)

    def _lost_here(self) -> int:
        """Return the origin of the first bad value that a callback gave to a solver which is still running, or 0."""
        frame: FrameType | None = sys._getframe(1)
        while self._lost is not None and frame is not None:
            if self._lost[:2] == (id(frame), frame.f_lasti):
                return self._lost[2]
            frame = frame.f_back
        return 0

    # Results

    def _is_outside_transforms(self) -> bool:
        is_on_top = self._scope is not None and scope.current().observer is self._scope.observer
        return is_on_top and tape.depth() <= self._depth and monitor.reversing() is None

    def _is_outermost(self) -> bool:
        """Tell whether a value goes to the user's block, and not to a transform or a function that may yet drop it."""
        return self._is_outside_transforms() and _function_of_ours() is None

    def gave(self, value: object, role: str) -> None:
        if self._is_outermost():
            self._check([x.as_array() if isinstance(x, Proxy) else x for x in tree.leaves(value)], f"the {role}")

    def peek(self, x: Stored) -> None:
        if (twin := self._ledger.twin_of(x)) is None:
            return
        if self._is_outermost():
            self._check([x], f"a result ({monitor.here()})", deliberate=True)
        elif (frame := users_frame()) is not None:
            self._note_lost(twin, frame)

    saw_text = peek

    def _unread(self) -> Iterator[Stored]:
        """Yield the living arrays of the storages that no call has read. A view may leave the bad part out."""
        twins = [twin for twin in list(self._ledger.twins.values()) if twin.unread and twin.numbers.any()]
        if storages := [storage for twin in twins if (storage := twin.storage()) is not None]:
            yield from (x for x in gc.get_referrers(*storages) if type(x) in (Array, Scalar))

    def _unused(self) -> Iterator[object]:
        """Yield the block's variables that a function has returned, and that the block has not computed with."""
        if self._block is not None and any(twin.unused for twin in list(self._ledger.twins.values())):
            for variable in list(self._block.f_locals.values()):
                with contextlib.suppress(Exception):  # say, a list that holds itself
                    yield from (x for x in stored_in([variable]) if (twin := self._ledger.twin_of(x)) and twin.unused)

    def _check(self, values: Sequence[object], reached: str, deliberate: bool = False) -> None:
        """Raise if a value is not finite. If they may be `deliberate`, infinities that were only stored pass."""
        with _quiet():
            numbers = self._ledger.ranked([self._marks(x, "") for x in values])
        origins = self._ledger.origins
        numbers = [n for n in numbers if not (deliberate and origins[n].is_copy and not origins[n].is_nan)]
        if numbers:
            self._raise(min(numbers, key=lambda n: self._history(n)[0]), reached)

    def _raise_if_discarded(self) -> None:
        if self._discarded:
            self._raise(self._discarded, "a result")

    def _history(self, number: int) -> list[int]:
        earlier = self._ledger.origins[number].earlier
        return [*self._history(earlier), number] if earlier else [number]

    def _raise(self, number: int, reached: str) -> None:
        # The block may catch this and go on, and what the failed call left behind is then no result.
        self._discarded = 0
        for twin in list(self._ledger.twins.values()):
            twin.unread = twin.unused = False
        history = [self._ledger.origins[n] for n in self._history(number)]
        raise wording.error_for(history, reached, site_of(self._block))

    def running(self, program: "Program", frame: "Frame") -> bool:
        """Let a program run at full speed. If it gives a bad value, undo the run, so that the call is made eagerly."""
        if not scope.on_cpu():
            return False
        written = [frame.arrays[k] for position in program.written for k in program.inputs[position].must_be_writable]
        before = [host(x).copy() for x in written]
        states = [generators.save(generator) for generator in program.generators]
        if not monitor.run_below(self, program, frame):
            return False
        if all(bad_places(x) is None for x in (*written, *(storage.root for storage in frame.storages))):
            self._read(frame.arrays)
            return True
        for x, old in zip(written, before, strict=True):
            layout_of(x)[...] = old
        for generator, state in zip(program.generators, states, strict=True):
            generators.restore(generator, state)
        return False


def _function_of_ours() -> FrameType | None:
    """Return the frame of the NumPy or SciPy function of minipy's that the user's code is calling, if there is one."""
    found, user = None, users_frame()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not user:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_FUNCTIONS) and not module.startswith(_PLUMBING):
            found = frame
        frame = frame.f_back
    return found


def _arguments(frame: FrameType | None) -> list[object] | None:
    """Return the leaves of a frame's arguments, and those of their attributes, such as a sparse matrix's data."""
    if frame is None:
        return None
    names, extra, named, values = inspect.getargvalues(frame)
    found = tree.leaves([values.get(name) for name in (*names, extra, named) if name])
    for _ in range(2):
        ours = [x for x in found if type(x).__module__.startswith("minipy.scipy") and not callable(x)]
        found += tree.leaves([getattr(x, "__dict__", None) for x in ours])
    return found


def _is_same(x: object, y: object) -> bool:
    a, b = (layout_of(z) if isinstance(z, Stored) else z for z in (x, y))
    return a is b or (isinstance(a, numpy.ndarray) and isinstance(b, numpy.ndarray) and numpy.may_share_memory(a, b))


def find_nan() -> NanFinder:
    """Return a context manager that raises `FloatingPointError` when a NaN or an infinity reaches a result.

    The error names the call at which that value arose, its line, and whether that was forwards or backwards.
    One that `np.where`, a softmax or a zero cotangent drops on the way is no error. Results are what a transform
    or a jitted function returns, what is printed or made a Python number, and what the block leaves unused.

    >>> with find_nan():
    ...     gradient = grad(loss)(weights)
    """
    return NanFinder()
