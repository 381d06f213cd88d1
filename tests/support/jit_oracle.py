"""The eager function is the oracle of a compiled one."""

import copy

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.array import Value, wrap
from minipy.basics import tree

compiling_engines = pytest.mark.parametrize("engine", ["numpy", "mxnet", "gpu"], indirect=True)


def vector(seed, n=4):
    return np.array(numpy.random.default_rng(seed).standard_normal(n))


def vectors(count=3, n=4):
    """Return the arguments of `count` calls on one vector."""
    return [(vector(seed, n),) for seed in range(count)]


def counts(jitted):
    """Return the compiled calls, the traces and the eager calls that `explain` reports."""
    return tuple(jitted.counts)


def assert_same(got, expected):
    assert tree.skeleton(got) == tree.skeleton(expected)
    for a, b in zip(tree.leaves(got), tree.leaves(expected), strict=True):
        assert type(a) is type(b) or (isinstance(b, (numpy.ndarray, numpy.generic)) and type(a) is type(wrap(b)))
        if isinstance(b, (Value, numpy.ndarray, float)):
            a, b = numpy.asarray(a), numpy.asarray(b)
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            numpy.testing.assert_allclose(a, b, rtol=1e-5 if b.dtype == "float32" else 1e-11, atol=1e-14)
        else:
            assert a == b


def check(function, calls, traces=1, because=None):
    """Compare results, exceptions and writes to arguments; then how the calls ran.

    With `because`, some call must have run eagerly for that reason. Otherwise none, after so many `traces`.
    """
    jitted, pairs = minipy.jit(function), []
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        try:
            expected = function(*theirs)
        except Exception as error:
            with pytest.raises(type(error)):
                jitted(*ours)
        else:
            pairs.append((jitted(*ours), expected))
        pairs.append((ours, theirs))
    for got, expected in pairs:  # only now, so that a result which a later call overwrote is noticed
        assert_same(got, expected)
    assert_ran(jitted, traces, because)
    return jitted


def assert_ran(jitted, traces=1, because=None):
    runs, traced, eager = counts(jitted)
    if because is not None:
        assert any(because in line for line in jitted.explain().splitlines() if "eagerly" in line), jitted.explain()
    else:
        assert runs and not eager and traced == traces, jitted.explain()
