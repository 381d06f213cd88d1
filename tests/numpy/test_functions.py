"""One table of cases, on every engine. Each module of `cases/` may have these:

- `CASES`: values and dtypes match NumPy's, and derivatives match central differences to second order;
- `VALUES`: the same without derivatives, for whole numbers, special values and kinks;
- `INVALID`: the call raises NumPy's type of exception.
"""

import numpy
import pytest
from oracle import check_derivatives, check_error, check_values, collect

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def table(*attributes):
    return pytest.mark.parametrize(
        "case",
        [
            pytest.param(case, id=f"{topic}/{case.id}")
            for attribute in attributes
            for topic, cases in collect(attribute).items()
            for case in cases
            if case.available
        ],
    )


@table("CASES", "VALUES")
def test_values(engine, case):
    with numpy.errstate(all="ignore"):
        check_values(case)


@table("CASES")
@pytest.mark.slow(engine="mxnet")
def test_derivatives(engine, case):
    with numpy.errstate(all="ignore"):
        check_derivatives(case)


@table("INVALID")
def test_errors(engine, case):
    check_error(case)
