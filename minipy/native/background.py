"""Builds that go on while the program does, for code that it can do without meanwhile.

A build is no child of this process and needs no thread in it, so `os.wait` and `fork` find nothing of ours. It sends
the library down a pipe and removes its own folder, however this process ends.
"""

import atexit
import contextlib
import contextvars
import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from minipy.basics.locking import holding

__all__: list[str] = []

Result = TypeVar("Result")

_END = b"built"
_SCRIPT = f"""(
    place=$1; shift
    trap 'rm -rf "$place"' EXIT; trap exit TERM PIPE
    cd "$place" && TMPDIR=. "$@" >/dev/null && cat built.so && printf {_END.decode()}
) &"""

_impatient = contextvars.ContextVar("minipy_impatient", default=False)
_lock = threading.RLock()


class Pending(Exception):
    """The compiler is still at work. Ask again later."""


class _Build:
    def __init__(self, command: Sequence[str], source: str, flags: Sequence[str]) -> None:
        self.data, self.is_over = b"", False
        place = tempfile.mkdtemp(prefix="minipy-")
        with open(os.path.join(place, "source.cpp"), "w") as file:
            file.write(source)
        arguments = [*command, "source.cpp", "-shared", "-fPIC", "-pipe", *flags, "-o", "built.so"]
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "sh", place, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            process_group=0,  # out of reach of a Ctrl-C that the program survives
        )
        shell.wait()
        assert shell.stdout is not None
        self.pipe, self.group = shell.stdout, shell.pid

    @holding(_lock)
    def advance(self, wait: bool) -> bool:
        """Read what has come, or with `wait` all, and tell whether the build is over."""
        while not self.is_over:
            poll = select.poll()
            poll.register(self.pipe)
            if not poll.poll(None if wait else 0):
                break
            part = self.pipe.read(1 << 20)
            self.data += part
            if not part:
                self.is_over = True
                self.pipe.close()
        return self.is_over


_builds: dict[str, _Build] = {}


def without_waiting(function: Callable[..., Result], *args: object) -> Result:
    """Call `function`. If it asks for a library that is not built, start that build and raise `Pending`."""
    context = contextvars.copy_context()
    context.run(_impatient.set, True)
    return context.run(function, *args)


def is_busy() -> bool:
    """Tell whether any build is still going on."""
    return not all([build.advance(wait=False) for build in list(_builds.values())])


def collect(command: Sequence[str], sources: Mapping[str, str], flags: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield those of some named sources that were built here. One that failed is left to a build that can say why."""
    if _impatient.get():
        _start(command, sources, flags)
        if not all(build.advance(wait=False) for name in sources if (build := _builds.get(name))):
            raise Pending
    for name in list(sources):
        if (build := _builds.get(name)) and build.advance(wait=True):
            _builds.pop(name, None)
            if build.data.endswith(_END):
                yield name, build.data.removesuffix(_END)


@holding(_lock)
def _start(command: Sequence[str], sources: Mapping[str, str], flags: Sequence[str]) -> None:
    with contextlib.suppress(OSError):
        for name in sources.keys() - _builds.keys():
            _builds[name] = _Build(command, sources[name], flags)


@atexit.register
def _stop() -> None:
    for build in list(_builds.values()):
        if not build.advance(wait=False):
            with contextlib.suppress(OSError):
                os.killpg(build.group, signal.SIGTERM)
            build.pipe.close()


def _forget() -> None:
    """Leave the parent's builds to the parent."""
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    while _builds:
        _builds.popitem()[1].pipe.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
