"""Finding the C++ compiler, running it, and loading what it made."""

import contextlib
import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from minipy.basics.stable_names import publish
from minipy.native import background, cache

_loaded: dict[str, ctypes.CDLL] = {}  # the first to arrive stays, so that racing threads share one runtime
_accepted: dict[str, bool] = {}


class BuildError(RuntimeError):
    """There is no compiler, or it failed."""


def compiler() -> list[str]:
    """Return the command of the C++ compiler: `$CXX`, or else the first of the usual names on the path."""
    chosen = os.environ.get("CXX", "").strip()
    if chosen:
        with contextlib.suppress(ValueError):  # an unbalanced quote
            program, *options = [chosen] if shutil.which(chosen) else shlex.split(chosen)
            if path := shutil.which(program):
                return [os.path.abspath(path), *options]
        raise BuildError(f"The C++ compiler CXX={chosen!r} was not found. Correct or unset that variable.")
    for name in ("g++", "c++", "clang++"):
        if path := shutil.which(name):
            return [os.path.abspath(path)]
    raise BuildError("No C++ compiler was found. Install g++, or set CXX to a compiler.")


@functools.cache
def _processor() -> str:
    """Describe the processor, since code is built for this one and a home folder may serve many."""
    fields = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
    lines = [platform.machine(), platform.system(), *platform.libc_ver()]
    try:
        with open("/proc/cpuinfo") as file:
            for line in iter(file.readline, "\n"):
                if not line:
                    break
                lines += [line] * line.startswith(fields)
    except OSError:
        lines.append(platform.node())
    return "\n".join(lines)


def _identity(command: Sequence[str]) -> str:
    """Tell compilers apart without the cost of running one. In `ccache g++`, both words are programs."""
    paths = [os.path.realpath(path) for path in map(shutil.which, command) if path]
    return repr(([(path, os.path.getsize(path), os.path.getmtime(path)) for path in paths], command[1:]))


def is_clang_with(option: str) -> bool:
    """Tell whether the compiler is a clang that knows `option`. No other compiler is run to find out."""
    command = compiler()
    programs = [os.path.basename(os.path.realpath(path)) for path in map(shutil.which, command) if path]
    if not any("clang" in name for name in (*programs, os.path.basename(command[0]))):
        return False
    name = cache.key("accepts", option, _identity(command))
    if name not in _accepted:
        try:
            _accepted[name] = bool(cache.load(name)) or bool(_build(command, [""], [option]))
        except BuildError:
            _accepted[name] = False
        if _accepted[name]:
            cache.save(name, b"yes")
    return _accepted[name]


def libraries(sources: Sequence[str], flags: Sequence[str]) -> list[ctypes.CDLL]:
    """Return each source as a loaded library. Those that the cache lacks are built side by side.

    Inside `background.without_waiting`, it raises `background.Pending` where it would wait for the compiler.
    """
    command = compiler()
    setting = repr(flags), _identity(command), _processor()
    names = [cache.key(source, *setting) for source in sources]
    missing = {}
    for name, source in zip(names, sources, strict=True):
        if name not in _loaded:
            data = cache.load(name)
            if data is None:
                missing[name] = source
            else:
                _loaded.setdefault(name, _load(name, data))
    if missing:
        for name, data in background.collect(command, missing, flags):
            cache.save(name, data)
            _loaded.setdefault(name, _load(name, data))
            del missing[name]
    if missing:
        for name, data in zip(missing, _build(command, list(missing.values()), flags), strict=True):
            cache.save(name, data)
            _loaded.setdefault(name, _load(name, data))
    return [_loaded[name] for name in names]


def _build(command: Sequence[str], sources: Sequence[str], flags: Sequence[str]) -> list[bytes]:
    try:
        with tempfile.TemporaryDirectory(prefix="minipy-") as place, contextlib.ExitStack() as running:
            builds = []
            for number, source in enumerate(sources):
                with open(os.path.join(place, f"{number}.cpp"), "w") as file:
                    file.write(source)
                arguments = [*command, f"{number}.cpp", "-shared", "-fPIC", "-pipe", *flags, "-o", f"{number}.so"]
                build = subprocess.Popen(
                    arguments, cwd=place, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
                )
                running.enter_context(build)
                running.callback(build.kill)  # on Ctrl-C, or when another has failed
                builds.append(build)
            results = []
            for number, build in enumerate(builds):
                output = build.communicate()[0].decode(errors="replace")
                if build.returncode:
                    raise BuildError(f"The C++ compiler {command[0]} failed:\n{output.strip()[:2000]}")
                with open(os.path.join(place, f"{number}.so"), "rb") as built:
                    results.append(built.read())
            return results
    except OSError as error:
        raise BuildError(f"The C++ compiler {command[0]} could not be run: {error}") from error


def _load(name: str, data: bytes) -> ctypes.CDLL:
    """Load checked bytes from a file of our own, so that nothing done to the cache can harm this process."""
    problem = None
    for place in (None, cache.folder()):  # some systems forbid running code from the temporary folder
        try:
            with tempfile.NamedTemporaryFile(prefix=f"minipy-{name}", suffix=".so", dir=place) as file:
                file.write(data)
                file.flush()
                return ctypes.CDLL(file.name)
        except OSError as error:
            problem = problem or error
    raise BuildError(f"Compiled code could not be loaded: {problem}")


publish("minipy.kernels", BuildError)
