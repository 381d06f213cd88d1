"""The disk cache of built code, through real processes and a compiler that counts its runs."""

import os
import shlex
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

import minipy
from minipy.native import cache, toolchain

SCRIPT = """
import numpy, minipy, minipy.numpy as np
f = minipy.jit(lambda x: np.sum(x * x + 1))
assert [f(numpy.arange(4.0) + k) for k in range(2)] == [18, 34]
print(f.explain())
"""
SOURCE = 'extern "C" int answer() { return %d; }'


class Setting:
    """A cache folder and a compiler of its own, for this process and its children."""

    def __init__(self, place, monkeypatch):
        self.place, self.folder, self.real = place, place / "cache", shlex.join(toolchain.compiler())
        self.monkeypatch = monkeypatch
        self.write_compiler()
        monkeypatch.setenv("CXX", str(place / "compiler"))
        monkeypatch.setenv("MINIPY_CACHE_DIR", str(self.folder))
        monkeypatch.setenv("TMPDIR", str(place))
        monkeypatch.setenv("PYTHONPATH", str(Path(minipy.__file__).parents[1]))
        monkeypatch.delenv("MINIPY_CACHE_MB", raising=False)

    def write_compiler(self, afterwards=""):
        path, log = self.place / "compiler", shlex.quote(str(self.place / "builds"))
        path.write_text(f'#!/bin/sh\necho >> {log}\n{self.real} "$@" || exit\n{afterwards}\n')
        path.chmod(0o700)

    def builds(self):
        """Return how often the compiler has run since this was last asked."""
        log = self.place / "builds"
        count = len(log.read_text()) if log.exists() else 0
        log.write_text("")
        return count

    def entries(self):
        return sorted(self.folder.iterdir())

    def answer(self, value=42, flags=()):
        """Build or load a library, as a new process would."""
        self.monkeypatch.setattr(toolchain, "_loaded", {})
        return toolchain.libraries([SOURCE % value], flags)[0].answer()


@pytest.fixture
def setting(tmp_path, monkeypatch):
    return Setting(tmp_path, monkeypatch)


def start(**options):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def assert_compiled(process):
    output, errors = process.communicate(timeout=300)
    assert (process.returncode, errors) == (0, "")
    assert "1 compiled calls, 1 traces, 0 eager calls" in output


def test_a_second_process_compiles_nothing(setting, monkeypatch):
    setting.folder = setting.place / 'it\'s a "cache" $HOME'
    (setting.place / "temporary 'files'").mkdir()
    monkeypatch.setenv("MINIPY_CACHE_DIR", str(setting.folder))
    monkeypatch.setenv("TMPDIR", str(setting.place / "temporary 'files'"))
    assert_compiled(start(umask=0))
    assert setting.builds() == len(setting.entries()) > 0
    assert_compiled(start())
    assert setting.builds() == 0
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (setting.folder, *setting.entries()))
    assert not list((setting.place / "temporary 'files'").iterdir())


def test_concurrent_processes(setting):
    for process in [start() for _ in range(4)]:
        assert_compiled(process)
    assert {path.suffix for path in setting.entries()} == {".built"}
    setting.builds()
    assert_compiled(start())
    assert setting.builds() == 0


def test_a_killed_build(setting):
    marker, pause = setting.place / "half built", setting.place / "pause"
    setting.write_compiler(
        f"if [ -e {shlex.quote(str(pause))} ]; then for last; do :; done; echo half > $last; "
        f"touch {shlex.quote(str(marker))}; sleep 300; fi"
    )
    pause.touch()
    with start(start_new_session=True) as process:
        while not marker.exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    pause.unlink()
    assert_compiled(start())


def test_damaged_entries_in_a_new_process(setting):
    assert_compiled(start())
    count = setting.builds()
    for path in setting.entries():
        path.write_bytes(path.read_bytes()[:5000])
    assert_compiled(start())
    assert setting.builds() == count


@pytest.mark.parametrize("damage", ["empty", "flipped bit", "another entry", "writable by others", "folder"])
def test_a_bad_entry_is_built_again(setting, damage):
    setting.answer(7)
    (other,) = setting.entries()
    setting.answer()
    (path,) = set(setting.entries()) - {other}
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    if damage == "writable by others":
        path.chmod(0o666)
    elif damage == "folder":
        path.unlink()
        path.mkdir()
    else:
        path.write_bytes({"empty": b"", "flipped bit": data, "another entry": other.read_bytes()}[damage])
    setting.builds()
    assert (setting.answer(), setting.builds()) == (42, 1)
    assert (setting.answer(), setting.builds()) == (42, damage == "folder")
    assert len(setting.entries()) == 2


def test_an_unwritable_folder_only_costs_time(setting, monkeypatch):
    (setting.place / "file").touch()
    monkeypatch.setenv("MINIPY_CACHE_DIR", str(setting.place / "file" / "cache"))
    assert_compiled(start())


def test_what_an_entry_is_keyed_on(setting, monkeypatch):
    assert (setting.answer(), setting.answer(), setting.builds()) == (42, 42, 1)
    assert (setting.answer(43), setting.builds()) == (43, 1)
    assert (setting.answer(flags=["-O1"]), setting.builds()) == (42, 1)
    setting.write_compiler("# a newer version")
    assert (setting.answer(), setting.builds()) == (42, 1)
    monkeypatch.setenv("CXX", f"env {shlex.quote(str(setting.place / 'compiler'))}")
    assert (setting.answer(), setting.answer(), setting.builds()) == (42, 42, 1)
    setting.write_compiler("# a newer version, behind a launcher")
    assert (setting.answer(), setting.builds()) == (42, 1)
    monkeypatch.setattr(toolchain, "_processor", lambda: "another processor")
    assert (setting.answer(), setting.builds()) == (42, 1)


def test_the_least_recently_used_go_first(setting, monkeypatch):
    monkeypatch.setenv("MINIPY_CACHE_MB", "1")
    names, data = [cache.key(str(k)) for k in range(4)], bytes(300_000)
    for age, name in enumerate(names[:3]):
        cache.save(name, data)
        os.utime(setting.folder / f"{name}.built", (age, age))
    abandoned, foreign = setting.folder / f"{names[0]}x.partial", [setting.folder / n for n in ("a.partial", "a.built")]
    for path in (abandoned, *foreign):
        path.write_text("text")
        os.utime(path, (0, 0))
    cache.load(names[0])
    cache.save(names[3], data)
    assert [cache.load(name) == data for name in names] == [True, False, True, True]
    assert not abandoned.exists() and all(path.exists() for path in foreign)


def test_a_limit_of_zero_keeps_nothing(setting, monkeypatch):
    monkeypatch.setenv("MINIPY_CACHE_MB", "0")
    assert (setting.answer(), setting.entries()) == (42, [])
    monkeypatch.setenv("MINIPY_CACHE_MB", "plenty")
    with pytest.warns(RuntimeWarning, match="MINIPY_CACHE_MB"):
        setting.answer()


def test_a_compiler_given_by_a_relative_path(setting, monkeypatch):
    monkeypatch.chdir(setting.place)
    monkeypatch.setenv("CXX", "./compiler")
    assert setting.answer() == 42


@pytest.mark.parametrize(
    ("command", "message"), [("no-such-compiler", "not found"), ("g++ '", "not found"), ("false", "failed")]
)
def test_without_a_working_compiler_calls_run_eagerly(setting, monkeypatch, command, message):
    monkeypatch.setenv("CXX", command)
    process = start()
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0 and "0 compiled calls" in output
    assert errors.count("RuntimeWarning") == 1 and message in errors
