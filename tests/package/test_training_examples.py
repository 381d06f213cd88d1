"""The MNIST examples learn."""

import importlib
from pathlib import Path

import pytest

pytest.importorskip("mlxtend")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return lambda name: importlib.import_module(f"mnist_{name}").main


@pytest.mark.parametrize("name", ["mlp", "cnn_customop", "cnn_symbol", "lstm"])
def test_a_short_run_is_far_better_than_chance(name, example, request, capsys):
    if name == "cnn_symbol":
        request.getfixturevalue("mxnet")
    assert example(name)(["--images", "700", "--epochs", "2"]) > 0.25
    assert "Accuracy on 140 held-out images" in capsys.readouterr().out


@pytest.mark.slow
def test_the_convolutional_network_reaches_96_percent(example):
    assert example("cnn_customop")([]) >= 0.96
