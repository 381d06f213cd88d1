"""Builds that go on while the program does, for code that it can do without meanwhile.

A build takes only cores that would be idle. It is no child of this process and needs no thread in it, so `os.wait`
and `fork` find nothing of ours. It sends the library down a pipe and removes its own folder, however this process ends.
Only a build that is stopped early is cleared away from here.
"""

import atexit
import contextlib
import contextvars
import os
import shutil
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
    cd "$place" && TMPDIR=. nice -n 19 "$@" >/dev/null && cat built.so && printf {_END.decode()}
) &"""

_starts: contextvars.ContextVar[bool | None] = contextvars.ContextVar("minipy_starts", default=None)  # None waits
_lock = threading.RLock()


class Pending(Exception):
    """The compiler is still at work. Ask again later."""


class _Build:
    def __init__(self, command: Sequence[str], source: str, flags: Sequence[str]) -> None:
        self.data, self.is_over = b"", False
        self.place = tempfile.mkdtemp(prefix="minipy-")
        arguments = [*command, "source.cpp", "-shared", "-fPIC", "-pipe", *flags, "-o", "built.so"]
        try:
            with open(os.path.join(self.place, "source.cpp"), "w") as file:
                file.write(source)
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "sh", self.place, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                process_group=0,  # out of reach of a Ctrl-C that the program survives
            )
        except BaseException:
            shutil.rmtree(self.place, ignore_errors=True)
            raise
        shell.wait()
        assert shell.stdout is not None
        self.pipe, self.group = shell.stdout, shell.pid
        os.set_blocking(self.pipe.fileno(), False)

    @holding(_lock)
    def advance(self) -> bool:
        """Read what has come, and tell whether the build is over."""
        while not self.is_over and (part := self.pipe.read(1 << 20)) is not None:
            self.data += part
            if not part:
                self.is_over = True
                self.pipe.close()
        return self.is_over

    @holding(_lock)
    def stop(self) -> None:
        if not self.advance():
            # A gentler signal could come before the shell has set its traps, or just before it starts the compiler.
            with contextlib.suppress(OSError):
                os.killpg(self.group, signal.SIGKILL)
            shutil.rmtree(self.place, ignore_errors=True)
            self.is_over = True
            self.pipe.close()


_builds: dict[str, _Build] = {}


def without_waiting(function: Callable[..., Result], *args: object, start: bool = True) -> Result:
    """Call `function`. If it asks for a library that is not built, perhaps `start` that build, and raise `Pending`."""
    context = contextvars.copy_context()
    context.run(_starts.set, start)
    return context.run(function, *args)


def is_busy() -> bool:
    """Tell whether any build is still going on."""
    return not all([build.advance() for build in list(_builds.values())])


def collect(command: Sequence[str], sources: Mapping[str, str], flags: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield those of some named sources that were built here. One that failed is left to a build that says why."""
    if _starts.get() is False:
        raise Pending
    if _starts.get():
        _start(command, sources, flags)
        if not all(build.advance() for name in sources if (build := _builds.get(name))):
            raise Pending
    for name in list(sources):
        if build := _builds.pop(name, None):
            build.stop()  # at its low priority it may take long, and the caller is waiting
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
        build.stop()


def _forget() -> None:
    """Leave the parent's builds to the parent."""
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    while _builds:
        _builds.popitem()[1].pipe.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
