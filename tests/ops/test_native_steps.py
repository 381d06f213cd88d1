"""The operators' C++, alone and inside compiled calls, against loops in plain NumPy and the route with no compiler."""

import contextlib
import functools
import threading

import jit_oracle
import numpy
import pytest
from plain_layers import plain_convolution, plain_pooling

import minipy
import minipy.numpy as np
from minipy import ops
from minipy.native import toolchain
from minipy.native.steps import NativeStep
from minipy.nn import model_builder, modules
from minipy.ops import _native, _plans, _pooling

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    try:
        toolchain.compiler()
    except toolchain.BuildError as error:
        pytest.skip(str(error))


@contextlib.contextmanager
def route(native):
    """Send eager calls of any size to the C++; or let the attempt to build it fail. Yields the stages that ran."""
    caches, stages = (_native.library, _plans._step, _pooling._step), set()
    look_up, run = _native.Library.step, NativeStep.run
    names = {}

    def named(library, planned):
        step = look_up(library, planned)
        names[step] = planned.chunks
        return step

    with pytest.MonkeyPatch.context() as patch:
        if not native:
            patch.setenv("CXX", "no-such-compiler")
        patch.setattr(_plans, "_LEAST_WORK", 1)
        patch.setattr(_pooling, "_LEAST_WORK", 1)
        patch.setattr(_native.Library, "step", named)
        patch.setattr(NativeStep, "run", lambda step, *args: stages.update(names[step]) or run(step, *args))
        try:
            for cache in caches:
                cache.cache_clear()
            yield stages
        finally:
            for cache in caches:
                cache.cache_clear()
    assert bool(stages) == native


def normal(dtype, *shapes):
    rng = numpy.random.default_rng(5)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_close(got, expected):
    got, expected = numpy.asarray(got), numpy.asarray(expected)
    assert got.shape == expected.shape
    largest = abs(expected[numpy.isfinite(expected)]).max(initial=0)
    numpy.testing.assert_allclose(got, expected, rtol=0, atol=largest * 50 * numpy.finfo(got.dtype).eps)


# The input, the weight, the options, and a stage that the case is there for.
CONVOLUTIONS = [
    ((3, 12, 9, 10), (37, 12, 3, 3), {"padding": 1}, "correlate"),
    ((3, 70, 4, 3), (21, 70, 3, 2), {"padding": 1}, "match"),
    ((37, 3, 17, 15), (16, 3, 3, 2), {"padding": (1, 0)}, "match_in_rounds"),
    ((37, 2, 30, 9), (8, 2, 4, 3), {"stride": (2, 1), "padding": 2}, "correlate_in_rounds"),
    ((5, 6, 13, 11), (9, 2, 3, 2), {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 3}, "match"),
    ((3, 35, 8, 8), (70, 1, 3, 3), {"stride": 2, "groups": 35}, "correlate"),  # lanes are groups,
    ((2, 40, 7, 3), (1, 40, 2, 3), {"padding": 1}, "correlate"),  # or the source's channels,
    ((41, 1, 12, 6), (2, 1, 5, 5), {}, "match"),  # or images,
    ((3, 2, 9, 45), (1, 2, 3, 4), {"padding": 1, "dilation": (1, 2)}, "match"),  # or lines
    ((3, 1, 4, 75), (2, 1, 2, 3), {"stride": 2}, "correlate"),
    ((3, 3, 50), (8, 3, 1), {"stride": 4, "padding": 3}, "correlate"),
    ((2, 2, 5, 6, 7), (3, 2, 3, 1, 2), {"padding": 1, "stride": (1, 2, 2), "dilation": (1, 1, 2)}, "correlate"),
    ((4, 16, 8, 8), (16, 16, 3, 3), {"padding": 1}, "patch_correlate"),
    ((5, 102, 7, 9), (38, 51, 3, 3), {"padding": (0, 3), "groups": 2}, "patch_match"),
    ((45, 17, 7, 6), (17, 17, 3, 3), {"padding": 1}, "patch_match"),
]


@pytest.mark.parametrize(("native", "dtype"), [(True, "f4"), (True, "f8"), (False, "f8")])
@pytest.mark.parametrize(("x_shape", "weight_shape", "options", "stage"), CONVOLUTIONS)
def test_convolution(native, dtype, x_shape, weight_shape, options, stage):
    x, u, weight, v, bias = normal(dtype, x_shape, x_shape, weight_shape, weight_shape, weight_shape[:1])
    with route(native) as stages:
        pull, out = minipy.make_vjp(lambda inputs: ops.convolution(*inputs, bias, **options))((x, weight))
        (g,) = normal(dtype, out.shape)
        gradients = pull(g)
    assert stage in stages or not native
    assert_close(out, plain_convolution(x, weight, bias, **options))
    # Convolution is linear in each argument, so these inner products are exact.
    for gradient, direction, inputs in zip(gradients, (u, v), ((u, weight), (x, v)), strict=True):
        terms = plain_convolution(*inputs, **options) * g.astype(float)
        error = (gradient.asnumpy() * direction.astype(float)).sum() - terms.sum()
        assert abs(error) < 100 * numpy.finfo(dtype).eps * numpy.linalg.norm(terms)


def two_derivatives(function, inputs, g, directions):
    """Return the value, its cotangents for `g`, and the derivative of those in `g` along `directions`."""
    pull, out = minipy.make_vjp(lambda inputs: function(*inputs))(inputs)
    again, gradients = minipy.make_vjp(pull)(g)
    return out, *gradients, again(directions)


@pytest.mark.parametrize("wild", [numpy.inf, numpy.nan])
@pytest.mark.parametrize(("x_shape", "weight_shape", "options", "_stage"), CONVOLUTIONS)
def test_zeros_stay_zero_and_infinities_keep_their_sign(wild, x_shape, weight_shape, options, _stage):
    convolve = functools.partial(ops.convolution, **options)
    x, u, weight, v = normal("f4", x_shape, x_shape, weight_shape, weight_shape)
    (g,) = normal("f4", convolve(x, weight).shape)
    x.flat[x[0].size // 2 + 1], weight.flat[-2], g.flat[g[0].size + 3] = wild, -wild, wild
    g[0] = u[-1] = v[0] = 0
    results = []
    for native in (True, False):
        with route(native):
            results.append(two_derivatives(convolve, [x, weight], g, [u, v]))
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)
    assert not results[0][1][0].any() and numpy.isfinite(results[0][3][-1, 0]).all()


def test_a_flat_region_gives_equal_results():
    x, weight = normal("f4", (4, 16, 1, 1), (16, 16, 3, 3))
    with route(True) as stages:
        out = ops.convolution(numpy.broadcast_to(x, (4, 16, 10, 10)), weight)
    assert "patch_correlate" in stages and (out == out[:, :, :1, :1]).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 7, 8, 9), {"kernel": 2}),
        ((2, 9, 7, 6), {"kernel": 3, "stride": 2, "padding": 1, "convention": "full"}),
        ((1, 1, 40), {"kernel": 4, "stride": 1}),
        ((1, 3, 5), {"kernel": 2, "stride": 3, "padding": 3}),
        ((2, 5, 4, 5, 6), {"kernel": (2, 3, 2), "stride": (2, 1, 2), "padding": (0, 1, 1)}),
    ],
)
def test_pooling_with_ties_and_infinities(shape, options, kind, dtype):
    pool = functools.partial(ops.pooling, kind=kind, **options)
    x, u = normal(dtype, shape, shape)
    (g,) = normal(dtype, pool(x).shape)
    x = x.round()
    x.flat[[1, 6, 7, 13]], g.flat[1], u.flat[2] = (numpy.nan, -numpy.inf, -numpy.inf, numpy.inf), numpy.inf, numpy.inf
    results = []
    for native in (True, False):
        with route(native):
            results.append(two_derivatives(pool, [x], g, [u]))
    assert_close(results[0][0], plain_pooling(x, kind=kind, **options))
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)


def network(x, first, bias, second):
    x = ops.convolution(x[:, ::-1, :, 1:], first, bias, padding=1)
    x = (x - x.mean(axis=(0, 2, 3), keepdims=True)) / np.sqrt(x.var(axis=(0, 2, 3), keepdims=True) + 1e-5)
    x = ops.convolution(ops.pooling(np.tanh(x), 2)[1:], second.swapaxes(2, 3), padding=1, groups=2)
    return np.sum(ops.pooling(np.sin(x), 2, "avg", 1)) + np.sum(ops.pooling(x, 2, "sum"))


@pytest.mark.parametrize("order", [1, 2])
def test_a_compiled_network_calls_no_python(order):
    function = minipy.grad(lambda inputs: network(*inputs))
    if order == 2:
        function = minipy.grad(lambda inputs, first=function: sum(np.sum(g**2) for g in first(inputs)))
    inputs = normal("f8", (3, 2, 8, 9), (4, 2, 3, 3), (4,), (6, 2, 3, 2))
    jitted = minipy.jit(function)
    for scale in (1, 0.5, -0.7):
        scaled = [np.array(x * scale) for x in inputs]
        for got, expected in zip(jitted(scaled), function(scaled), strict=True):
            numpy.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9)
    jit_oracle.assert_ran(jitted)
    assert " 0 calls of Python" in jitted.explain() and "convolution_by_weight" in jitted.explain()


def test_layers_call_no_python():
    layers = modules.Convolution(kernel=(3, 3), num_filter=4), modules.Pooling(kernel=(2, 2), stride=(2, 2))
    model = model_builder.Model()
    model.net = model_builder.Sequential(*layers)
    model.forward = lambda x, mode: model.net(x)
    (x,) = map(np.array, normal("f4", (2, 3, 6, 6)))
    model.forward(x, "training")
    jitted = jit_oracle.check(lambda x: model.net(x), [(x,), (x + 1,)])
    assert " 0 calls of Python" in jitted.explain()


def test_a_compiled_gradient_meets_a_missing_image():
    x, weight = normal("f4", (4, 16, 8, 8), (16, 16, 3, 3))
    holed = x.copy()
    holed[0, 3, 2] = numpy.nan
    gradient = minipy.jit(minipy.grad(lambda w, x: np.sum(ops.convolution(x, w, padding=1)[1:] ** 2)))
    expected = gradient(np.array(weight), np.array(x))
    assert_close(gradient(np.array(weight), np.array(holed)), expected)
    jit_oracle.assert_ran(gradient)


def test_a_step_reads_an_array_before_a_later_write_to_it():
    def function(x, weight):
        y = x * 2
        out = ops.convolution(y, weight)
        y[0] = x[1] = 0
        out[1] += 1
        return out, ops.pooling(y, 2), ops.pooling(x, 2)

    jit_oracle.check(function, [[np.array(a * k) for a in normal("f8", (2, 2, 6), (3, 2, 2))] for k in (1, 2, 3)])


def test_other_dtypes_are_calls_of_python():
    calls = [[np.array(a * k) for a in normal("c16", (2, 2, 6), (3, 2, 2))] for k in (1, 2j)]
    assert "Python call, 1 times: convolution" in jit_oracle.check(lambda x, w: ops.convolution(x, w), calls).explain()


@pytest.mark.parametrize("options", [{"stride": 2**62}, {"dilation": 10**6, "padding": 10**6}])
def test_extreme_options_under_jit(options):
    def loss(inputs):
        return np.sum(ops.pooling(ops.convolution(*inputs, **options), 1, stride=options.get("stride")) ** 2)

    calls = [([np.array(a * k) for a in normal("f8", (2, 2, 5, 5), (3, 2, 3, 3))],) for k in (1, 2)]
    jit_oracle.check(minipy.grad(loss), calls)


def test_threads_convolve_at_once():
    x, weight = normal("f4", (16, 16, 16, 16), (16, 16, 3, 3))
    expected, found = ops.convolution(x, weight).asnumpy(), []
    work = lambda: found.extend(ops.convolution(x, weight).asnumpy() for _ in range(3))
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 9 and all((out == expected).all() for out in found)
