"""Builds in the background leave neither files nor processes, whenever they end."""

import os
import select
import tempfile
import time

import pytest

from minipy.native import background


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(background, "_builds", {})
    return folder


def collected(script, source="text", name="library"):
    return dict(background.collect(["/bin/sh", "-c", script, "sh"], {name: source}, []))


def start(*args):
    with pytest.raises(background.Pending):
        background.without_waiting(collected, *args)


def test_a_build_that_is_stopped_as_it_starts_leaves_no_folder(scratch):
    for _ in range(40):
        start("sleep 200")
        assert collected("") == {}
        assert not list(scratch.iterdir())


def test_a_stopped_build_takes_its_compiler_with_it(scratch, tmp_path):
    os.mkfifo(tmp_path / "alive")
    start(f'trap "" TERM; exec >"{tmp_path}/alive"; sleep 200')
    with open(tmp_path / "alive", "rb") as alive:
        assert collected("") == {}
        assert select.select([alive], [], [], 60)[0]
        assert alive.read() == b""


@pytest.mark.parametrize(("script", "expected"), [('cp "$1" built.so', {"library": b"text"}), ("false", {})])
def test_a_build_that_ends_removes_its_folder(script, expected, scratch):
    background._start(["/bin/sh", "-c", script, "sh"], {"library": "text"}, [])
    while background.is_busy():
        time.sleep(0.01)
    assert collected("") == expected
    assert not list(scratch.iterdir())


def test_a_build_that_cannot_start_leaves_no_folder(scratch):
    assert background.without_waiting(collected, "x" * (1 << 22)) == {}  # longer than any system's command line
    assert not list(scratch.iterdir())
