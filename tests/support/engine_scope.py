"""Running part of a test on one engine."""

import contextlib
import os

import pytest
from separate_memory import SeparateMemoryPolicy

import minipy


@contextlib.contextmanager
def using(name):
    """Run a block on one engine, with fresh statistics. Skips if the engine is missing."""
    try:
        if name == "gpu":
            minipy.set_global_policy("auto")
            minipy.set_context(minipy.gpu(0))
        else:
            policies = {"numpy": "auto", "mxnet": "prefer_mxnet", "separate_memory": SeparateMemoryPolicy()}
            minipy.set_global_policy(policies[name])
    except minipy.EngineError as error:
        if name in os.environ.get("MINIPY_TEST_REQUIRE", "").split(","):
            raise
        pytest.skip(str(error)[:60])
    try:
        yield name
    finally:
        minipy.set_context(minipy.cpu())
        minipy.set_global_policy("auto")
