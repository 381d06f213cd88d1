"""`profile`: the time and the saved memory of each of the user's lines.

Python's trace hook tells when a line starts, so calls take their usual routes and need no hook of their own. The
clock stands still while this module works.
"""

import dataclasses
import functools
import linecache
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter as clock
from types import FrameType
from typing import TYPE_CHECKING, Any

from minipy.array.access import storage_behind
from minipy.array.storage import Storage
from minipy.array.values import Stored, geometry_of
from minipy.autodiff import tape
from minipy.autodiff.entries import Entry, Recorder
from minipy.basics.layout import Geometry
from minipy.basics.sites import LIBRARY_FILES, Site, is_users, site_of, users_frame
from minipy.debugging.table import Line, as_html, as_text
from minipy.dispatch import monitor, scope
from minipy.dispatch.monitor import Result
from minipy.dispatch.stats import Stats

if TYPE_CHECKING:
    from minipy.compiler.schedule.program import Frame, Program

__all__: list[str] = []


@dataclasses.dataclass
class _Account:
    site: Site
    forward: float = 0.0
    backward: float = 0.0
    saved: int = 0
    engines: dict[str, None] = dataclasses.field(default_factory=dict)


class _Timed:
    """The steps of one frame of a program, each with the time that it has taken since that was last collected."""

    def __init__(self, program: "Program", frame: "Frame", caller: Site | None) -> None:
        self.program, self.caller = program, caller
        self.calls = [frame.split(number) for number in range(len(frame.segments))]
        self.seconds = [[0.0] * len(calls) for calls in self.calls]
        self.segments: list[Callable[[], Any]] = [functools.partial(self._run, k) for k in range(len(self.calls))]

    def _run(self, number: int) -> bool:
        seconds, engine = self.seconds[number], scope.current().engine
        for k, call in enumerate(self.calls[number]):
            start = clock()
            failed = call()
            if engine is not None:
                engine.wait()
            seconds[k] += clock() - start
            if failed:
                return True
        return False


class _Meter(monitor.Monitor):
    """Charges the time between two events to the site that was current."""

    def __init__(self) -> None:
        self.accounts: dict[tuple[str, int], _Account] = {}
        self._site: Site | None = None
        self._since = 0.0
        self._tagged: dict[Recorder, int] = {}  # how many of each open tape's entries have been given their site
        self._calls: dict[Stats, dict[str, int]] = {}  # on each engine, at the last event
        self._timed: dict[tuple[Frame, Site | None], _Timed] = {}
        self._hooks: list[tuple[FrameType, Any]] = []
        self.is_on = self._rests = False

    def start(self) -> None:
        self._outer_hook, frame = sys.gettrace(), users_frame()
        self._go(site_of(frame))
        while frame is not None:
            self._hooks.append((frame, frame.f_trace))
            frame.f_trace = self._on_line
            frame = frame.f_back and users_frame(frame.f_back)
        monitor.add(self)
        self.is_on = True
        sys.settrace(self._on_call)
        self._since = clock()

    def stop(self) -> None:
        sys.settrace(self._outer_hook)
        self.is_on = False
        monitor.remove(self)
        for frame, hook in self._hooks:
            frame.f_trace = hook
        self._go(None)
        self.collect()
        for table in (self._hooks, self._tagged, self._calls, self._timed):
            table.clear()

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        if frame.f_code.co_filename in LIBRARY_FILES or not is_users(frame):
            return None
        resumes = frame.f_lineno != frame.f_code.co_firstlineno  # in the middle of a line, as a generator does
        return self._on_line(frame, event, arg) if resumes else self._on_line

    def _on_line(self, frame: FrameType, event: str, arg: object) -> Any:
        # The lines of a user's derivative rule are part of the call that it reverses.
        if self.is_on and event != "exception" and monitor.reversing() is None:
            now = clock()
            self._go(site_of(frame.f_back and users_frame(frame.f_back) if event == "return" else frame), now)
        return self._on_line

    def _account(self, site: Site) -> _Account:
        key = site.code.co_filename, site.line
        return self.accounts.get(key) or self.accounts.setdefault(key, _Account(site))

    def _charge(self, site: Site, seconds: float, *engines: str) -> None:
        account = self._account(site)
        if site.backward:
            account.backward += seconds
        else:
            account.forward += seconds
        for engine in engines:
            account.engines[engine] = None

    def _go(self, site: Site | None, now: float = 0.0) -> None:
        """Finish with the current site, and go on to another."""
        current = scope.current()
        if current.engine is not None:  # which works in the background
            current.engine.wait()
            now = 0.0
        seconds, engines = (now or clock()) - self._since, self._engines(current.policy.stats)
        if self._site is not None:
            self._charge(self._site, seconds, *engines)
        self._tag()
        self._site, self._since = site, clock()

    def _engines(self, stats: Stats) -> list[str]:
        """Return the engines that have run calls since the last event."""
        found = []
        for known in {*self._calls, stats}:
            now = {engine: sum(calls.values()) for engine, calls in list(known.calls.items()) if engine != "jit"}
            before, self._calls[known] = self._calls.get(known, now), now
            found += [engine for engine, count in now.items() if count > before.get(engine, 0)]
        return found

    def _tag(self) -> None:
        """Give the current site to the entries that the fast paths have recorded without one."""
        before, self._tagged = self._tagged, {}
        for recorder in tape.open_recorders():
            if recorder.thread == threading.get_ident() and (entries := recorder.entries) is not None:
                self._tag_all(entries[before.get(recorder, 0) :])
                self._tagged[recorder] = len(entries)

    def _tag_all(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if getattr(entry, "site", None) is None:
                entry.site = self._site

    def _paused(self, work: Callable[[], Result]) -> Result:
        """Return `work()`, whose time is charged to no site."""
        site, hook = self._site, sys.gettrace()
        try:
            sys.settrace(None)
            self._go(None)
            return work()
        finally:
            self._go(site)
            sys.settrace(hook)

    def moved(self, site: Site | None) -> None:
        now = clock()
        if site is not None and sys.gettrace() == self._on_call:
            sys.settrace(None)  # it would only slow the pass
            self._rests = True
        self._go(site or site_of(users_frame()), now)
        if site is None and self._rests:
            self._rests = False
            sys.settrace(self._on_call)

    def closed(self, entries: Sequence[Entry]) -> None:
        self._tag_all(entries)
        self._paused(lambda: self._note_saved(_saved_by(entries)))

    def _note_saved(self, saved: Mapping[Site, int]) -> None:
        by_line: Counter[tuple[str, int]] = Counter()
        for site, size in saved.items():
            by_line[site.code.co_filename, site.line] += size
            account = self._account(site)
            account.saved = max(account.saved, by_line[site.code.co_filename, site.line])

    def compiling(self, name: str, work: Callable[[], Result]) -> Result:
        site, start = self._site, clock()
        try:
            return self._paused(work)
        finally:
            if site is not None:
                self._charge(site, clock() - start, f"compiling {name}")

    def running(self, program: "Program", frame: "Frame") -> bool:
        def run() -> bool:
            key = frame, monitor.here()
            timed = self._timed.get(key) or self._timed.setdefault(key, _Timed(program, *key))
            segments, frame.segments = frame.segments, timed.segments
            try:
                return monitor.run_below(self, program, frame)
            finally:
                frame.segments = segments

        return self._paused(run)

    def collect(self) -> None:
        """Share out the time of programs' steps among the sites that they came from."""
        for timed in self._timed.values():
            program = timed.program
            self._note_saved(program.saved)
            for steps, seconds in zip(program.provenance, timed.seconds, strict=True):
                # Where the steps of a segment cannot be timed apart, each counts the same.
                each = seconds if len(seconds) == len(steps) else [sum(seconds) / len(steps)] * len(steps)
                for (runner, shares), total in zip(steps, each, strict=True):
                    label = f"{runner} of {program.name}" if runner.startswith("kernel ") else runner
                    for site, share in shares.items() if total else ():
                        if (site := site or timed.caller) is not None:
                            self._charge(site, total * share, label)
                seconds[:] = [0.0] * len(seconds)


def _saved_by(entries: Sequence[Entry]) -> Counter[Site]:
    """Return the bytes that a tape holds for each site. Memory that several saved counts for the first."""
    saved: Counter[Site] = Counter()
    left: dict[Storage, int] = {}
    seen: set[tuple[Storage, Geometry]] = set()
    for entry in entries:
        for x in (x for step in entry.steps for x in step.saved if isinstance(x, Stored)):
            storage = storage_behind(x)
            if entry.site is not None and (view := (storage, geometry_of(x))) not in seen:
                seen.add(view)
                size = min(x.nbytes, left.setdefault(storage, storage.root.nbytes))
                left[storage] -= size
                saved[entry.site] += size
    return saved


class Profile:
    """What `profile` returns. Print it, or leave it as the last line of a notebook's cell."""

    def __init__(self) -> None:
        self._meter = _Meter()

    def __enter__(self) -> "Profile":
        if self._meter.is_on:
            raise RuntimeError("This profile is already running. Call profile() again for each block.")
        if (observer := scope.current().observer) is not None:
            observer.abandon("it starts a profile, which a program would leave empty")
        self._meter.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._meter.stop()

    def _accounts(self) -> list[_Account]:
        self._meter.collect()
        return sorted(self._meter.accounts.values(), key=lambda account: -account.forward - account.backward)

    @property
    def lines(self) -> list[Line]:
        """Every line that ran, the slowest first."""
        return list(map(_line, self._accounts()))

    def _table(self, render: Callable[[Sequence[Line], Sequence[str]], str]) -> str:
        accounts = self._accounts()
        return render(list(map(_line, accounts)), [str(account.site) for account in accounts])

    def __repr__(self) -> str:
        return self._table(as_text)

    def _repr_html_(self) -> str:
        return self._table(as_html)


def _line(account: _Account) -> Line:
    file, number = account.site.code.co_filename, account.site.line
    source = linecache.getline(file, number).strip()
    return Line(file, number, source, account.forward, account.backward, account.saved, tuple(account.engines))


def profile() -> Profile:
    """Return a context manager that measures each line of the user's code, in this thread.

    It prints as a table of forward time, backward time, the bytes saved for the gradient, and the engine or the kernel
    that ran the line. `lines` has the same as named tuples. Jitted functions stay compiled.

    >>> with profile() as p:
    ...     gradient = grad(loss)(weights)
    >>> print(p)
    """
    return Profile()
