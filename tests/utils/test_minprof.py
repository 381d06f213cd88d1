"""The profiler, on a clock that ticks one second at each reading."""

import io
import itertools
import pickle
import types

import pytest

from minipy.utils import minprof as module


@pytest.fixture
def minprof(monkeypatch):
    monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=itertools.count().__next__))
    return type(module.minprof)()


def by_name(stats):
    return {name: calls for (_, _, name), calls in stats.timings.items()}


def test_recursion_and_nested_blocks(minprof):
    @minprof
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    with minprof("outer"), minprof():
        assert factorial(1) == 1
    assert factorial.__name__ == "factorial"
    assert {file for file, _, _ in minprof.get_stats().timings} == {__file__}
    assert by_name(minprof.get_stats()) == {
        "factorial": [(1, 3, 4), (1, 2, 5)],
        "<block in test_recursion_and_nested_blocks>": [(1, 1, 6)],
        "outer": [(1, 0, 7)],
    }
    stream = io.StringIO()
    minprof.print_stats(stream)
    lines = [line.split() for line in stream.getvalue().splitlines()]
    assert lines[1][-1] == "outer"
    assert lines[3][:3] == ["2", "4000.000", "2000.000"] and lines[3][3].startswith("test_minprof.py:")


def test_methods_exceptions_and_dumps(minprof, tmp_path):
    class Failing:
        @minprof
        def run(self):
            raise KeyError

    with pytest.raises(KeyError):
        Failing().run()
    minprof.dump_stats(tmp_path / "stats")
    assert by_name(pickle.loads((tmp_path / "stats").read_bytes())) == {"run": [(1, 0, 1)]}
