import itertools
import os
import tempfile

import pytest

os.environ.setdefault("MINIPY_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"minipy-tests-{os.getuid()}"))


from engine_scope import using

import minipy
from minipy.compiler import race

# Whether a test's program is kept must not hang on the machine's load. The tests of that choice bring their own clock.
race.clock = itertools.count(0.0, 1e-6).__next__


def on_numpy(item):
    """Tell whether a test needs no engine but NumPy."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    others = {"mxnet", "gpu", "device_engine"} & set(item.fixturenames)
    return parameters.get("engine", "numpy") == "numpy" and not others


def pytest_collection_modifyitems(config, items):
    """Keep `pytest -m quick` to one engine, and plain `pytest` short. `scripts/test` runs everything."""
    if config.option.markexpr == "quick":
        config.hook.pytest_deselected(items=[item for item in items if not on_numpy(item)])
        items[:] = filter(on_numpy, items)
    # So that `-m gpu` finds what runs on a card.
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "gpu" in getattr(item, "fixturenames", ()) or {"gpu", "cupy"} & {x for x in parameters if type(x) is str}:
            item.add_marker(pytest.mark.gpu)
    if os.environ.get("MINIPY_TEST_SLOW") == "1":
        return
    for item in items:
        slow = item.get_closest_marker("slow")
        if slow and all(item.callspec.params[name] == value for name, value in slow.kwargs.items()):
            item.add_marker(pytest.mark.skip(reason="slow: set MINIPY_TEST_SLOW=1"))


@pytest.fixture(params=["numpy", "mxnet", "separate_memory", "gpu"])
def engine(request):
    """Run the test once on each engine."""
    with using(request.param):
        yield request.param


@pytest.fixture(params=["separate_memory", "gpu"])
def device_engine(request):
    """Run the test on each engine that keeps arrays off the host."""
    with using(request.param):
        yield request.param


@pytest.fixture
def mxnet():
    with using("mxnet"):
        yield minipy.import_mxnet()


@pytest.fixture
def gpu():
    with using("gpu"):
        yield minipy.gpu(0)
