"""Tools that follow a computation by the user's lines. Unlike an observer, a monitor changes no call's route."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from minipy.basics.sites import Site, site_of, users_frame

if TYPE_CHECKING:
    from minipy.autodiff.entries import Entry
    from minipy.compiler.schedule.program import Frame, Program

__all__: list[str] = []

Result = TypeVar("Result")
Item = TypeVar("Item")


class Monitor:
    """While a thread has any monitor, its tapes' entries get their sites. Each hook does nothing by default."""

    callers = 0
    """How many of the calls that led to a site it wants with that site."""

    def moved(self, site: Site | None) -> None:
        """A pass over a tape goes on to the work of another site, or with None is over."""

    def closed(self, entries: Sequence[Entry]) -> None:
        """A tape is complete."""

    def gave(self, value: object, role: str) -> None:
        """A transform is about to return a value, which may be nested. `role` is such as "gradient"."""

    def compiling(self, name: str, work: Callable[[], Result]) -> Result:
        """Return `work()`, in which `jit` traces a call and compiles it."""
        return work()

    def running(self, program: Program, frame: Frame) -> bool:
        """Run a compiled call, and tell whether its results stand. The innermost monitor is asked first."""
        return run_below(self, program, frame)


_monitors: contextvars.ContextVar[tuple[Monitor, ...]] = contextvars.ContextVar("minipy_monitors", default=())
_reversing: contextvars.ContextVar[Site | None] = contextvars.ContextVar("minipy_reversing", default=None)
monitors, reversing = _monitors.get, _reversing.get


def add(monitor: Monitor) -> None:
    """Put a monitor in force in this thread, until `remove`."""
    _monitors.set((*monitors(), monitor))


def remove(monitor: Monitor) -> None:
    """Undo `add`."""
    _monitors.set(tuple(other for other in monitors() if other is not monitor))


def here(step: str = "") -> Site | None:
    """Return the site that the present work is for: in a pass over a tape, that of the entry in hand."""
    watching = monitors()
    return reversing() or site_of(users_frame(), step, max(m.callers for m in watching) if watching else 0)


def follow(run: Callable[[Iterable[Item]], object], items: Iterable[Item], deeper: int, backward: bool = False) -> None:
    """Call `run` on items that each have a `site`, whose work it does at an order that is `deeper` by so much."""
    outer, watching = reversing(), monitors()
    unknown = outer or here()

    def move(site: Site | None) -> None:
        _reversing.set(site)
        for monitor in watching:
            monitor.moved(site)

    def announced() -> Iterator[Item]:
        for item in items:
            site = getattr(item, "site", None) or unknown
            if site is not None and site is not outer:  # else a rule is using a tape of its own
                site = site._replace(order=site.order + deeper, backward=site.backward or backward)
            move(site)
            yield item

    try:
        run(announced())
    finally:
        move(outer)


def compiling(name: str, work: Callable[[], Result]) -> Result:
    """Return `work()`, which traces a call. Sites are always kept then, since a profile may ask for them later."""
    watching = monitors()
    token = _monitors.set((Monitor(),))
    try:
        return watching[-1].compiling(name, work) if watching else work()
    finally:
        _monitors.reset(token)


def run_below(monitor: Monitor, program: Program, frame: Frame) -> bool:
    """Pass `Monitor.running` on to the next monitor outwards, or after the last run the program."""
    position = monitors().index(monitor)
    return monitors()[position - 1].running(program, frame) if position else program.execute(frame)


def gave(value: object, role: str) -> None:
    """Tell the monitors of what a transform returns."""
    for monitor in monitors():
        monitor.gave(value, role)
