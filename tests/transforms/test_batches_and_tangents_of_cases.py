"""`vmap` and `jvp` on the table of NumPy's functions, against a loop over NumPy and against its differences."""

import pytest
from oracle import check_batches, check_tangents, collect, parameters

CASES = parameters([case for table in collect("CASES").values() for case in table])

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::DeprecationWarning", "ignore:The result depends on no"
)


@pytest.mark.parametrize("case", CASES)
def test_a_batch_equals_a_loop(case):
    check_batches(case)


@pytest.mark.parametrize("case", CASES)
def test_a_tangent_equals_a_difference(case):
    check_tangents(case)
