"""Seeded random programs agree between rolled, unrolled and eager, on changing inputs and to second order."""

import loop_programs
import pytest


def rolls(seed, order, size=6):
    return "is rolled" in loop_programs.check(loop_programs.source(seed), order, size=size).explain()


@pytest.mark.parametrize("first", [pytest.param(0, marks=pytest.mark.compilers), 5])
def test_values_are_numpys(first):
    assert sum(rolls(seed, 0) for seed in range(first, first + 5)) >= 3


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.compilers), 4, 10])
def test_gradients_are_the_eager_ones(seed):
    assert rolls(seed, 1)


@pytest.mark.parametrize(
    "seed", [pytest.param(8, marks=pytest.mark.compilers), pytest.param(14, marks=pytest.mark.slow)]
)
def test_second_derivatives_are_the_eager_ones(seed):
    assert rolls(seed, 2)


@pytest.mark.compilers
def test_arrays_too_large_for_registers():
    assert rolls(12, 1, size=70)


@pytest.mark.parametrize(("seed", "order"), [(1, 0), (10, 1), pytest.param(8, 2, marks=pytest.mark.slow)])
def test_unrolled_programs_agree_too(seed, order):
    assert "is rolled" not in loop_programs.check(loop_programs.source(seed), order, rolled=False).explain()


@pytest.mark.parametrize("seed", [4, 10])
def test_gradients_with_room_for_hardly_a_trip(seed, monkeypatch):
    monkeypatch.setenv("MINIPY_TAPE_MB", "0.0002")
    assert rolls(seed, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("order", "count"), [(0, 40), (1, 12), (2, 4)])
def test_more_programs(order, count):
    assert sum(rolls(seed, order) for seed in range(100, 100 + count)) > count / 2
