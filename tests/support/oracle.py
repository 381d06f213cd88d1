"""Cases, and their comparison with plain NumPy and with central differences of plain NumPy."""

import functools
import warnings

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.array import Value

_rng = numpy.random.default_rng(0)


def real(*shape, low=-2.0, high=2.0):
    return _rng.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=0.5, high=2.5)


def cplx(*shape):
    return real(*shape) + 1j * real(*shape)


def reseed(seed):
    """Give a table of cases its own inputs, whatever was imported before it."""
    _rng.bit_generator.state = numpy.random.default_rng(seed).bit_generator.state


class Case:
    """A call `function(np, *inputs)`, which may write to its inputs.

    `name` lists the NumPy functions that it covers, as dotted names with spaces between. Floating inputs
    are differentiated. The case is skipped if the installed NumPy lacks one of the names, or is older than
    `since`. `tolerance` scales the bounds of the derivative checks.
    """

    def __init__(self, name, function, *inputs, since=None, tolerance=1.0):
        self.names, self.function, self.tolerance = name.split(), function, tolerance
        self.inputs = [numpy.asarray(x) for x in inputs]
        self.available = all(map(_exists, self.names)) and (
            since is None or numpy.lib.NumpyVersion(numpy.__version__) >= since
        )
        self.id = f"{self.names[0]}:{function.__code__.co_firstlineno}"
        self.floating = [i for i, x in enumerate(self.inputs) if x.dtype.kind in "fc"]

    def on_numpy(self, inputs=None):
        return self.function(numpy, *(x.copy(order="K") for x in (self.inputs if inputs is None else inputs)))

    def on_minipy(self):
        return self.function(np, *map(np.array, self.inputs))


def _exists(name):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            functools.reduce(getattr, name.split("."), numpy)
    except AttributeError:
        return False
    return True


def parameters(cases):
    return [pytest.param(case, id=case.id) for case in cases if case.available]


def flatten(result):
    return [x for part in result for x in flatten(part)] if isinstance(result, (tuple, list)) else [result]


def assert_same(got, expected, scale=1.0):
    """Same structure, kind, shape, dtype and, up to rounding, values."""
    if isinstance(expected, (tuple, list)):
        assert type(got) is type(expected) and len(got) == len(expected)
        for a, b in zip(got, expected, strict=True):
            assert_same(a, b, scale)
    elif isinstance(expected, (numpy.ndarray, numpy.generic)):
        assert isinstance(got, Value) or expected.dtype.kind not in "biufc", f"{type(got)} is not minipy's"
        assert isinstance(got, np.ndarray) == isinstance(expected, numpy.ndarray)
        got = numpy.asarray(got)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind in "fc":
            bound = scale * {2: 4e-3, 4: 2e-5}.get(expected.real.dtype.itemsize, 1e-10)
            size = numpy.abs(expected[numpy.isfinite(expected)]).max(initial=0.01)
            numpy.testing.assert_allclose(got, expected, rtol=bound, atol=bound * float(size))
        else:
            numpy.testing.assert_array_equal(got, expected)
    else:
        assert got == expected


def while_tracked(case, inputs):
    """Return what the case gives when its floating inputs are tracked."""
    results = []

    def run(floating):
        arguments = [floating[i] if i in floating else np.array(x) for i, x in enumerate(inputs)]
        results.append(case.function(np, *arguments))
        return 0.0

    minipy.core.grad(run)({i: np.array(inputs[i]) for i in case.floating})
    return results[0]


def check_values(case):
    """Compare with NumPy: untracked, tracked, and tracked in single precision."""
    expected = case.on_numpy()
    assert_same(case.on_minipy(), expected)
    assert_same(while_tracked(case, case.inputs), expected)
    narrow = [x.astype({"d": "f", "D": "F"}.get(x.dtype.char, x.dtype)) for x in case.inputs]
    assert_same(while_tracked(case, narrow), case.on_numpy(narrow), scale=10 * case.tolerance)


def check_error(case):
    """An invalid call raises NumPy's type of exception, tracked or not."""
    with pytest.raises(Exception) as expected:
        case.on_numpy()
    for attempt in (case.on_minipy, lambda: while_tracked(case, case.inputs)):
        with pytest.raises(expected.type) as got:
            attempt()
        assert not isinstance(got.value, (minipy.NoGradientFuncError, minipy.PrimitivePolicyError))


def _random_like(rng, x):
    x = numpy.asarray(x)
    return rng.standard_normal(x.shape) + (1j * rng.standard_normal(x.shape) if x.dtype.kind == "c" else 0)


def check_derivatives(case):
    """Compare first and second directional derivatives with differences of plain NumPy's values.

    The outputs are mixed by a fixed nonlinear function, so that second derivatives of linear functions
    exercise their rules too.
    """
    rng = numpy.random.default_rng(1)
    outputs = [numpy.asarray(x) for x in flatten(case.on_numpy())]
    weights = [_random_like(rng, x) if x.dtype.kind in "fc" else None for x in outputs]
    scales = [max(numpy.abs(x[numpy.isfinite(x)]).max(initial=0), 1) if x.dtype.kind in "fc" else 1 for x in outputs]
    u, v = ([_random_like(rng, case.inputs[i]) for i in case.floating] for _ in range(2))

    def loss(xp, floating):
        given = dict(zip(case.floating, floating, strict=True))
        inputs = [xp.array(given.get(i, x)) for i, x in enumerate(case.inputs)]
        total = 0.0
        for y, w, scale, known in zip(flatten(case.function(xp, *inputs)), weights, scales, outputs, strict=True):
            if w is not None:
                mixed = xp.real(xp.where(numpy.isfinite(known), y, 0) * (w / scale))
                total = total + xp.sum(mixed + 0.3 * xp.sin(mixed))
        return total

    def at(a, b=0.0):
        return loss(numpy, [case.inputs[i] + a * p + b * q for i, p, q in zip(case.floating, u, v, strict=True)])

    def along(gradients, direction):
        return sum(np.sum(np.real(g * d)) for g, d in zip(gradients, direction, strict=True))

    start = [case.inputs[i] for i in case.floating]
    gradient = minipy.grad(functools.partial(loss, np))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The result depends on no", minipy.GradientWarning)
        warnings.filterwarnings("error", r".*drops its gradient", minipy.GradientWarning)
        first = gradient(start)
        second = minipy.grad(lambda floating: along(gradient(floating), u))(start)
    for g, x in zip(first, start, strict=True):
        assert (g.shape, g.dtype) == (x.shape, x.dtype)
    bound = 1e-6 * case.tolerance
    assert float(along(first, u)) == pytest.approx((at(1e-6) - at(-1e-6)) / 2e-6, rel=bound, abs=bound)
    h, bound = 3e-5, 1e-4 * case.tolerance
    mixed = (at(h, h) - at(h, -h) - at(-h, h) + at(-h, -h)) / (4 * h * h)
    assert float(along(second, v)) == pytest.approx(mixed, rel=bound, abs=bound)


def _numbers(result):
    return [x for x in flatten(result) if numpy.asarray(x).dtype.kind in "biufc"]


def check_batches(case):
    """Compare `vmap` with a loop on plain NumPy. Each floating input is mapped alone, and then all together."""
    for mapped in {*((i,) for i in case.floating[:3]), tuple(case.floating)} - {()}:
        examples = [[x * k if i in mapped else x for i, x in enumerate(case.inputs)] for k in (1.0, 0.93, 1.06)]
        examples = [[numpy.asarray(x, old.dtype) for x, old in zip(e, case.inputs, strict=True)] for e in examples]
        try:
            expected = [
                numpy.stack(column) for column in zip(*(_numbers(case.on_numpy(e)) for e in examples), strict=True)
            ]
        except (ValueError, numpy.linalg.LinAlgError):
            continue  # the shapes follow the data, or the scaled input is invalid
        batches = [numpy.stack(x) if i in mapped else x[0] for i, x in enumerate(zip(*examples, strict=True))]

        def function(*inputs):
            result = flatten(case.function(np, *map(np.array, inputs)))
            return [x for x in result if np.asarray(x).dtype.kind in "biufc"]

        axes = [0 if i in mapped else None for i in range(len(batches))]
        assert_same(minipy.vmap(function, axes)(*batches), expected, 100 * case.tolerance)


def check_tangents(case):
    """Compare forward mode with differences of plain NumPy's values."""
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


def collect(attribute):
    """Return `{topic: its table of that name}` over the modules of `tests/support/cases`."""
    import importlib
    import pkgutil

    import cases

    modules = {m.name: importlib.import_module(f"cases.{m.name}") for m in pkgutil.iter_modules(cases.__path__)}
    return {name: getattr(module, attribute) for name, module in modules.items() if hasattr(module, attribute)}
