"""What release 0.1.0 pickled still opens, and gives what it gave then."""

import importlib
import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from stored_objects import OBJECTS

import minipy
from minipy.basics.stable_names import MOVED

STORED = pickle.loads((Path(__file__).parents[1] / "data" / "objects-v1.pickle").read_bytes())


def assert_close(found, expected):
    if isinstance(found, (list, tuple)):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert numpy.shape(found) == numpy.shape(expected)
        numpy.testing.assert_allclose(numpy.asarray(found, float), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", OBJECTS)
def test_a_stored_object_opens_and_works(name):
    content, expected = STORED[name]
    use = OBJECTS[name][1]
    assert_close(use(pickle.loads(content)), expected)
    assert_close(use(pickle.loads(pickle.dumps(pickle.loads(content)))), expected)


@pytest.mark.parametrize("name", ["scipy frozen", "BuildError", "LSTM"])
def test_a_stored_object_opens_before_minipy_is_imported(name):
    command = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
    subprocess.run(command, input=STORED[name][0], check=True, cwd=Path(minipy.__file__).parents[1])


def modules_in(content):
    found = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Reader(io.BytesIO(content)).load()
    return {module for module in found if module.startswith("minipy.")}


def test_new_pickles_name_only_modules_that_must_stay():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    old = set().union(*(modules_in(content) for content, _ in STORED.values()))
    new = set().union(*(modules_in(pickle.dumps(make())) for make, _ in OBJECTS.values()))
    assert [module for module in new - old - MOVED.keys() if f"`{module}`" not in page] == []


@pytest.mark.parametrize("old", MOVED)
def test_an_old_name_leads_to_the_moved_module(old):
    members = {name: member for name, member in vars(importlib.import_module(MOVED[old])).items() if name[0] != "_"}
    assert members and all(getattr(importlib.import_module(old), name) is member for name, member in members.items())
