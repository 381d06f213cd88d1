"""The MNIST examples learn. With MINIPY_TEST_SLOW=1, the convolutional network is trained in full."""

import importlib
import os
from pathlib import Path

import pytest

pytest.importorskip("mlxtend")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return lambda name: importlib.import_module(f"mnist_{name}").main


@pytest.mark.parametrize("name", ["mlp", "cnn_customop", "cnn_symbol", "lstm"])
def test_a_short_run_is_far_better_than_chance(name, example, request, capsys):
    if name == "cnn_symbol":
        request.getfixturevalue("mxnet")
    assert example(name)(["--images", "700", "--epochs", "2"]) > 0.25
    assert "Accuracy on 140 held-out images" in capsys.readouterr().out


@pytest.mark.skipif(os.environ.get("MINIPY_TEST_SLOW") != "1", reason="set MINIPY_TEST_SLOW=1")
def test_the_convolutional_network_reaches_96_percent(example):
    assert example("cnn_customop")([]) >= 0.96
