"""What release 0.1.0 pickled still opens, and gives what it gave then."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from stored_objects import OBJECTS

import minipy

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
