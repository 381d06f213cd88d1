"""Cases whose oracle is the real SciPy."""

import numpy
import pytest
import scipy
from oracle import Case, assert_same, check_derivatives, check_error, flatten, while_tracked

import minipy.scipy


def case(name, function, *inputs, **options):
    """Return the case `function(sp, *inputs)`, where `sp` is SciPy for the oracle and else minipy's version."""
    made = Case(
        "ndarray", lambda np, *args: function(scipy if np is numpy else minipy.scipy, *args), *inputs, **options
    )
    return pytest.param(made, id=name)


def checks(cases, values=(), invalid=()):
    """Return the tests of a table, as in `test_functions.py`."""

    def sampled(table, step=1):
        # MXNet runs few of these functions itself, so a sample shows that falling back works.
        on = {"numpy": table, "separate_memory": table[::step], "gpu": table, "mxnet": table[step // 2 :: 8 * step]}
        rows = [pytest.param(engine, *c.values, id=f"{engine}-{c.id}") for engine in on for c in on[engine]]
        return pytest.mark.parametrize(("engine", "case"), rows, indirect=["engine"])

    @sampled([*cases, *values])
    def test_values(engine, case):
        with numpy.errstate(all="ignore"):
            expected = case.on_numpy()
            assert_same(case.on_minipy(), expected)
            assert_same(while_tracked(case, case.inputs), expected)
            # SciPy often works in single precision and returns double, so the dtype does not tell the accuracy.
            narrow = [x.astype({"d": "f", "D": "F"}.get(x.dtype.char, x.dtype)) for x in case.inputs]
            pairs = zip(flatten(while_tracked(case, narrow)), flatten(case.on_numpy(narrow)), strict=True)
            for got, expected in pairs:
                assert_same(got, expected, scale=1e5 if numpy.result_type(expected).char in "dD" else 10)

    @sampled(cases, step=5)  # the rules are the same on every engine
    def test_derivatives(engine, case):
        with numpy.errstate(all="ignore"):
            check_derivatives(case)

    @sampled(invalid)
    def test_errors(engine, case):
        check_error(case)

    return test_values, test_derivatives, test_errors
