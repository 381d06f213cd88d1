"""A sample of random programs. For a longer search, set MINIPY_TEST_SEEDS to how many each engine should run."""

import os

import pytest
from random_programs import Program, check_derivatives, check_values

import minipy.numpy as np

SAMPLE = {"numpy": 120, "mxnet": 10, "separate_memory": 40, "gpu": 40}


def programs(engine, share=1.0, start=0):
    count = int(os.environ.get("MINIPY_TEST_SEEDS", SAMPLE[engine]))
    return map(Program, range(start, start + max(round(count * share), 1)))


def test_values(engine):
    for program in programs(engine):
        check_values(program, np)


@pytest.mark.parametrize(("order", "share"), [(2, 1.0), (3, 0.1)])
def test_derivatives(engine, order, share):
    for program in programs(engine, share, start=order * 10**6):
        check_derivatives(program, np, order)


def test_the_sample_has_every_kind_of_statement():
    source = "\n".join(Program(seed).source for seed in range(60))
    kinds = ["out=", "where=", "+=", "*=", "add.at", "broadcast_to", "sliding_window_view", ".imag", ":-1", "> 0] ="]
    assert [kind for kind in kinds if kind not in source] == []
