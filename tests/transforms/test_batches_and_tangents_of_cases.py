"""`vmap` and `jvp` on the table of NumPy's functions, against a loop over NumPy and against its differences."""

import numpy
import pytest
from oracle import assert_same, collect, flatten, parameters

import minipy
import minipy.numpy as np

CASES = parameters([case for table in collect("CASES").values() for case in table])
FACTORS = (1.0, 0.93, 1.06)

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::DeprecationWarning", "ignore:The result depends on no"
)


def numbers(result):
    return [x for x in flatten(result) if numpy.asarray(x).dtype.kind in "biufc"]


@pytest.mark.parametrize("case", CASES)
def test_a_batch_equals_a_loop(case):
    """Each floating input is mapped alone, and then all together."""
    for mapped in {*((i,) for i in case.floating[:3]), tuple(case.floating)} - {()}:
        examples = [[x * k if i in mapped else x for i, x in enumerate(case.inputs)] for k in FACTORS]
        examples = [[numpy.asarray(x, old.dtype) for x, old in zip(e, case.inputs, strict=True)] for e in examples]
        try:
            expected = [
                numpy.stack(column) for column in zip(*(numbers(case.on_numpy(e)) for e in examples), strict=True)
            ]
        except (ValueError, numpy.linalg.LinAlgError):
            continue  # the shapes follow the data, or the scaled input is invalid
        batches = [numpy.stack(x) if i in mapped else x[0] for i, x in enumerate(zip(*examples, strict=True))]

        def function(*inputs):
            result = flatten(case.function(np, *map(np.array, inputs)))
            return [x for x in result if np.asarray(x).dtype.kind in "biufc"]

        axes = [0 if i in mapped else None for i in range(len(batches))]
        assert_same(minipy.vmap(function, axes)(*batches), expected, 100 * case.tolerance)


@pytest.mark.parametrize("case", CASES)
def test_a_tangent_equals_a_difference(case):
    rng = numpy.random.default_rng(1)
    start = [case.inputs[i] for i in case.floating]
    direction = [
        rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0) for x in start
    ]

    def function(xp, *floating):
        given = dict(zip(case.floating, floating, strict=True))
        result = flatten(case.function(xp, *(xp.array(given.get(i, x)) for i, x in enumerate(case.inputs))))
        return [x for x in result if xp.asarray(x).dtype.kind in "fc"]

    _, found = minipy.jvp(lambda *floating: function(np, *floating), start, direction)
    ahead, behind = (
        function(numpy, *(x + h * v for x, v in zip(start, direction, strict=True))) for h in (1e-6, -1e-6)
    )
    for t, a, b in zip(found, ahead, behind, strict=True):
        slope = (numpy.asarray(a) - b) / 2e-6
        known, bound = numpy.isfinite(slope), 1e-5 * case.tolerance
        assert t.shape == slope.shape
        size = max(numpy.abs(slope[known]).max(initial=1), numpy.abs(numpy.asarray(a)[known]).max(initial=1))
        numpy.testing.assert_allclose(numpy.asarray(t)[known], slope[known], rtol=bound, atol=bound * size)
