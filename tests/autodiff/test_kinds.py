"""Each primitive behaves as its kind says. The calls that are checked are those that real programs make."""

import collections
import gc

import numpy
import pytest
from engine_scope import using

import minipy
import minipy.numpy as np
from minipy import ops
from minipy.autodiff import kinds
from minipy.autodiff.primitive import Primitive
from minipy.compiler.graph.formulas import FORMULAS, formula_of
from minipy.numpy._linalg.qr import QR_TRIANGLE
from minipy.numpy._linalg.spectra import EIGVALSH, SVDVALS
from minipy.numpy._random.draws import _EITHER
from minipy.numpy._routing.ufuncs import lift_ufunc

pytest.importorskip("scipy")
from minipy.scipy import fft, linalg, ndimage, optimize, signal, sparse, special
from minipy.scipy.spatial import distance

RANDOM = numpy.random.default_rng(0)
MATRIX = numpy.eye(4) + RANDOM.uniform(0.05, 0.3, (4, 4))
UNCHECKED = kinds.WHOLE, kinds.DATA_MOVEMENT, kinds.OPAQUE


def image(a):
    return a.reshape(1, 1, 4, 4)


PROGRAMS = [
    *(getattr(np, name) for name in "sum prod max min any all std sort argsort sinc i0".split()),
    *(lambda a, f=f: f(a, axis=1) for f in (np.argmax, np.argmin, np.cumsum, np.cumprod, np.sum, np.linalg.norm)),
    *(getattr(np.linalg, name) for name in "det slogdet inv pinv qr eig eigh eigvalsh svd".split()),
    *(np.fft.fft, np.fft.rfft, np.fft.irfft, ops.softmax, ops.log_softmax, linalg.expm, linalg.sqrtm),
    lambda a: (np.partition(a, 1), np.argpartition(a, 1), a[[2, 0]], np.maximum(a, a.T), np.where(a == 1, a, a**a)),
    lambda a: (np.linalg.cholesky(a @ a.T), np.linalg.solve(a, a), np.linalg.norm(a[0], 3), a != 1, a / a.T),
    lambda a: (np.linalg.qr(a, "r"), np.linalg.qr(a, "raw")),
    lambda a: (np.linalg.pinv(a[:, :3]), np.linalg.pinv(a, 0.7), np.linalg.matrix_rank(a)),
    lambda a: (np.convolve(a[0], a[1]), signal.convolve(a, a), linalg.solve_triangular(a, a)),
    lambda a: (special.polygamma(1, a), special.zeta(2.5, a), special.gammainc(a, a), special.betainc(a, a, a / 2)),
    lambda a: (special.lambertw(a), special.elliprd(a, a, a), special.spherical_jn(1, a), special.spherical_yn(1, a)),
    lambda a: (special.spherical_in(1, a), special.spherical_kn(1, a)),
    lambda a: (fft.dct(a), ndimage.spline_filter(a), distance.cdist(a, a.T)),
    lambda a: (ndimage.correlate(a, a[:2, :2]), sparse.csr_array(a) @ a, optimize.fsolve(lambda x: a @ x - 1, a[0])),
    lambda a: ops.convolution(image(a), image(a)[..., :2, :2]),
    lambda a: (ops.pooling(image(a), 2, "max"), ops.pooling(image(a), 2, "avg")),
]


def primitives():
    found = [x for x in gc.get_objects() if issubclass(type(x), Primitive)]
    return [x for x in found if "test_" not in str(getattr(x.function, "__module__", ""))]


def members(result):
    return [x for part in result for x in members(part)] if isinstance(result, tuple) else [result]


@pytest.fixture(scope="module")
def calls():
    """Return each primitive with the raw operands and params of its first few calls."""
    seen = collections.defaultdict(list)

    def logged(primitive, function):
        def run(*operands, **params):
            if any(numpy.ndim(x) for x in operands) and len(seen[primitive]) < 12:
                seen[primitive].append(([x if x is None else numpy.array(x) for x in operands], params))
            return function(*operands, **params)

        return run

    with pytest.MonkeyPatch.context() as patch, using("numpy"):
        for primitive in primitives():
            if isinstance(primitive.function, numpy.ufunc):
                types = min(primitive.function.types, key=lambda loop: ("d" not in loop[:-3], "D" in loop))
                operands = [RANDOM.uniform(1, 3, (4, 4)).astype(code) for code in types.partition("->")[0]]
                seen[primitive].append((operands, {}))
            else:
                patch.setattr(primitive, "function", logged(primitive, primitive.function))
        for program in PROGRAMS:
            total = lambda a, f=program: (a * a).sum() + sum(np.sum(np.real(x * 1.0 * x)) for x in members(f(a)))
            minipy.grad(lambda a, f=total: np.sum(minipy.grad(f)(a) ** 2))(MATRIX)
        # No gradient calls these.
        EIGVALSH(MATRIX, lower=True), SVDVALS(MATRIX), QR_TRIANGLE(MATRIX), _EITHER(MATRIX, MATRIX)
    return seen


def run(primitive, operands, params):
    with numpy.errstate(all="ignore"):
        return members(primitive.function(*operands, **params))


def assert_same(got, expected, primitive):
    for a, b in zip(got, expected, strict=True):
        assert numpy.shape(a) == numpy.shape(b), primitive
        numpy.testing.assert_allclose(a * 1, b * 1, rtol=1e-6, atol=1e-9, err_msg=primitive.name)


def calls_of(calls, kind):
    found = [(p, *call) for p in calls if p.kind & kind for call in calls[p]]
    assert found
    return found


def test_the_programs_reach_every_primitive_that_promises_something(calls):
    assert not [p for p in primitives() if p.kind not in UNCHECKED and not calls.get(p)]


def test_pointwise(calls):
    for primitive, operands, params in calls_of(calls, kinds.POINTWISE):
        whole = run(primitive, operands, params)
        parts = [x.ravel()[::-3] for x in numpy.broadcast_arrays(*operands)]
        assert_same(run(primitive, parts, params), [x.ravel()[::-3] for x in whole], primitive)


@pytest.mark.parametrize("kind", [kinds.REDUCTION, kinds.ALONG_AXIS, kinds.STACKED])
def test_members_of_a_batch_are_treated_separately(calls, kind):
    for primitive, first, params in calls_of(calls, kind):
        if kind is kinds.STACKED and params.get("ndims", (2, 2)) != (2, 2):
            continue
        second = [x * 1.25 if x.dtype.kind in "fc" and x.ndim else x for x in first]
        alone = run(primitive, first, params), run(primitive, second, params)
        if kind is not kinds.STACKED:
            rank = first[0].ndim
            axis = params.get("axis", -1)
            axes = numpy.arange(rank)[slice(None) if axis is None else numpy.array(axis, int)] + 1
            lost = 0 if kind is kinds.ALONG_AXIS or params.get("keepdims") else axes.size
            assert numpy.ndim(alone[0][0]) == rank - lost, primitive
            params = params | {"axis": tuple(axes.tolist()) if axes.ndim else int(axes)}
        batch = [numpy.stack(pair) if pair[0].ndim else pair[0] for pair in zip(first, second, strict=True)]
        assert_same(run(primitive, batch, params), map(numpy.stack, zip(*alone, strict=True)), primitive)


def test_linear_and_bilinear(calls):
    for primitive, operands, params in calls_of(calls, kinds.LINEAR | kinds.BILINEAR):
        for k in range(1 + (kinds.BILINEAR in primitive.kind)):
            if numpy.dtype(params.get("dtype") or operands[k].dtype).kind in "fc":
                u, v = RANDOM.normal(size=(2, *operands[k].shape))
                f = lambda x: run(primitive, [*operands[:k], x, *operands[k + 1 :]], params)[0]  # noqa: B023
                assert_same([f(2 * u - 3 * v)], [2 * f(u) - 3 * f(v)], primitive)


def test_selections(calls):
    for primitive, operands, params in calls_of(calls, kinds.SELECTION):
        (out,) = run(primitive, operands, params)
        assert numpy.any([(out == x) | (out != out) for x in operands], axis=0).all(), primitive


@pytest.mark.parametrize("kind", [numpy.sin, kinds.LINEAR, kinds.POINTWISE | kinds.REDUCTION])
def test_a_kind_is_required(kind):
    with pytest.raises(TypeError, match="sine must declare one of"):
        Primitive("sine", kind, numpy.sin)


def test_formulas_go_by_what_a_primitive_computes():
    assert formula_of(lift_ufunc(numpy.add).primitive) == "add"
    assert formula_of(special.erf.primitive) == "erf"
    assert formula_of(Primitive("add", kinds.POINTWISE, numpy.sqrt)) == "sqrt"
    assert formula_of(Primitive("add", kinds.POINTWISE, lambda x, y: x - y)) is None
    assert formula_of(Primitive("add", kinds.OPAQUE, numpy.add)) is None
    internal = {"cast", "root", "nonfinite", "differs"}
    assert set(map(formula_of, primitives())) == set(FORMULAS) - internal | {None}


@pytest.mark.compilers
@pytest.mark.parametrize("name", ["fill", "sin", "sum", "matmul", "gather"])
def test_a_name_does_not_decide_what_is_compiled(name):
    jitted = minipy.jit(Primitive(name, kinds.POINTWISE, lambda x: x + 1).apply)
    for x in (MATRIX, 2 * MATRIX):
        numpy.testing.assert_array_equal(jitted(x), x + 1)
    assert "1 compiled calls" in jitted.explain()


def opaque_sine(given):
    def sine(x):
        given.append((type(x), x.shape))
        return numpy.sin(x)

    return Primitive("sin", kinds.OPAQUE, sine)


@pytest.mark.parametrize("engine", ["numpy", "mxnet", "gpu"])
def test_an_opaque_primitive_sees_only_real_values_on_the_host(engine):
    given = []
    with using(engine):
        numpy.testing.assert_allclose(opaque_sine(given).apply(np.array(MATRIX) * 2), numpy.sin(2 * MATRIX))
    assert given == [(numpy.ndarray, (4, 4))]


@pytest.mark.compilers
@pytest.mark.parametrize("engine", ["numpy", "gpu"])
def test_an_opaque_primitive_is_a_step_of_python(engine):
    given = []
    apply = opaque_sine(given).apply
    with using(engine):
        jitted = minipy.jit(lambda x: apply(x * 2) + 1)
        for x in (MATRIX, MATRIX.T.copy()):
            numpy.testing.assert_allclose(jitted(x), numpy.sin(2 * x) + 1)
    assert "1 compiled calls" in jitted.explain() and ", 1 calls of Python" in jitted.explain()
    assert set(given) == {(numpy.ndarray, (4, 4))}
