"""Every public function of NumPy is classed in `census.py`, and the classes are true."""

import re
import warnings

import census
import numpy
import pytest
from oracle import assert_same, flatten

import minipy
import minipy.numpy as np

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

PUBLIC = census.public()
MATRIX = numpy.array([[0.3, 1.7, 2.6], [-1.2, 3.3, 0.8], [2.2, -0.7, 4.1]])
CALLS = [
    lambda f, x: f(x),
    lambda f, x: f(x[0]),
    lambda f, x: f(x[0], x[1]),
    lambda f, x: f(x[1], x[0]),
    lambda f, x: f(x[0], 1),
]


def test_every_function_is_classed():
    assert sorted(PUBLIC - census.differentiable() - census.listed()) == []


def test_no_function_is_listed_twice_and_gaps_are_few():
    names = [name for group in census.NO_DERIVATIVE for name in group.names] + list(census.GAPS)
    assert len(names) == len(set(names))
    assert len(census.GAPS) <= 10


def function(xp, name):
    if name.startswith("ndarray."):
        return lambda x, *args: getattr(xp.asarray(x), name.removeprefix("ndarray."))(*args)
    return census.member(xp, name)


def floating(result):
    return [x for x in flatten(result) if isinstance(x, (float, np.ndarray, np.generic)) and np.result_type(x) == float]


def accepted(name):
    """Yield each call that NumPy accepts, with its result, and whether that moves with the arguments."""
    for call in CALLS:
        try:
            here, nearby = (call(function(numpy, name), MATRIX * factor) for factor in (1, 1 + 1e-7))
        except Exception:
            continue
        yield call, here, not all(map(numpy.array_equal, floating(here), floating(nearby)))


def gradient_of_a_product(name, call):
    """Return the function's result on tracked values, and the gradient of `x[0, 0]` times its sum."""

    def product(x):
        first = x[0, 0]  # read now, since a second argument may be `out`
        results.append(call(function(np, name), x))
        leaves = [y for y in flatten(results[0]) if getattr(y, "dtype", None) == float or isinstance(y, float)]
        return first * sum(np.sum(y) for y in leaves)

    results = []
    with warnings.catch_warnings():
        warnings.simplefilter("error", minipy.GradientWarning)
        gradient = minipy.grad(product)(MATRIX)
    return results[0], gradient


@pytest.mark.parametrize(
    "name",
    [
        name
        for group in census.NO_DERIVATIVE
        if group.pure and "raises" not in group.reason
        for name in group.names
        if name in PUBLIC and not name.startswith("empty") and any(accepted(name))
    ],
)
def test_a_result_is_constant_and_needs_no_rule(name):
    for call, expected, moves in accepted(name):
        assert not moves
        result, gradient = gradient_of_a_product(name, call)
        assert gradient.ravel().tolist() == pytest.approx([sum(map(numpy.sum, floating(expected))), *[0] * 8])
        if isinstance(expected, numpy.ndarray):
            assert_same(result, expected)


def test_every_step_function_is_among_those():
    assert all(any(accepted(name)) for name in PUBLIC & {*census.STEPS.names})


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
def test_a_tracked_length_is_loud(name):
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(getattr(np, name))(4.5)


@pytest.mark.parametrize("name", sorted(PUBLIC & {"spacing", "ndarray.byteswap", "ndarray.newbyteorder"}))
def test_bits_are_loud(name):
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(lambda x: np.sum(function(np, name)(x)))(MATRIX)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("name", sorted(PUBLIC & census.GAPS.keys()))
def test_gaps_are_loud(name):
    arguments = ([[0], [1]],) if name == "nested_iters" else ()
    getattr(np, name)(np.array(MATRIX), *arguments)
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(lambda x: getattr(np, name)(x, *arguments))(MATRIX)


def test_the_page_is_current():
    """Under any NumPy, the page classes its names as the tables do. Under its own, it has every name."""
    page = census.PAGE.read_text()
    version = re.search(r"of NumPy (\S+) is", page)[1]
    names, prefix = set(), None
    for line in page[page.index("## Differentiable") :].splitlines():
        if line.startswith("#"):
            prefix = (line + ".").partition("numpy.")[2]
        cells = [cell for cell in line.split("|") if cell.strip().startswith("`")]
        names |= {prefix + name for cell in cells[:1] for name in re.findall("`(.+?)`", cell)}
    if version == census.installed_version():
        names = PUBLIC
    assert page == census.render(names, version), "Run: python tests/support/census.py"
