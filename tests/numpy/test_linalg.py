"""What the table of cases cannot show: degenerate matrices, higher orders, and the routes for large ones."""

import itertools
import math

import numpy
import pytest
from numpy.testing import assert_allclose
from oracle import Case, check_derivatives, check_error, check_values

import minipy
import minipy.numpy as np
from minipy import NoGradientFuncError, grad
from minipy.numpy._linalg import lapack as _lapack
from minipy.numpy._linalg.triangular import solve_triangular

pytestmark = pytest.mark.quick


def normal(*shape, kind=float, seed=0):
    real, imaginary = numpy.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return real + 1j * imaginary if kind is complex else real


def with_spectrum(*values):
    """A symmetric matrix whose repeated eigenvalues differ by rounding, as they do in practice."""
    q = numpy.linalg.qr(normal(len(values), len(values)))[0]
    return q * values @ q.T


def derivative(f, directions):
    for direction in directions:
        f = lambda a, f=f, direction=direction: np.sum(grad(f)(a) * direction)
    return f


def assert_matches_differences(f, a):
    direction = normal(*a.shape, seed=1)
    expected = (f(numpy, a + 1e-6 * direction) - f(numpy, a - 1e-6 * direction)) / 2e-6
    assert float(derivative(lambda a: f(np, a), [direction])(a)) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.fixture(params=["linked", "hidden"])
def lapack(request, monkeypatch):
    """Run once as on a platform where NumPy's LAPACK cannot be reached."""
    if request.param == "hidden":
        monkeypatch.setattr(_lapack, "available", lambda dtype: False)


@pytest.mark.parametrize("rank", range(5))
@pytest.mark.parametrize("order", range(1, 5))
def test_det_has_every_derivative_at_every_rank(rank, order):
    def leibniz(a):
        pairs = lambda p: sum(i > j for i, j in itertools.combinations(p, 2))
        return sum((-1) ** pairs(p) * math.prod(a[range(4), p]) for p in itertools.permutations(range(4)))

    a, directions = normal(4, rank) @ normal(rank, 4, seed=1), normal(order, 4, 4)
    assert_allclose(derivative(np.linalg.det, directions)(a), derivative(leibniz, directions)(a), 1e-9, 1e-9)


def test_det_keeps_relative_accuracy_when_nearly_singular():
    hessian = minipy.hessian(np.linalg.det)(numpy.diag([1e-3, 1e-9, 1e-200]))
    assert_allclose([hessian[1, 1, 2, 2], hessian[0, 0, 2, 2]], [1e-3, 1e-9], 1e-7)


def test_slogdet_of_a_singular_matrix_spoils_only_its_own_gradient(engine):
    stack = numpy.array([numpy.ones((2, 2)), numpy.diag([2.0, 4.0])])
    assert_allclose(grad(lambda a: np.linalg.slogdet(a)[1][1])(stack), [numpy.zeros((2, 2)), numpy.diag([0.5, 0.25])])
    assert not numpy.isfinite(grad(lambda a: np.linalg.slogdet(a)[1][0])(stack)[0]).any()


def top_pair(xp, a):
    w, v = xp.linalg.eigh(a)
    return w[-1] * v[-1, -1] ** 2


def repeated_space(xp, a):
    v = xp.linalg.eigh(a)[1][:, :2]
    return (v @ v.T)[0, 1]


def polar_factor(xp, a):
    u, _, vh = xp.linalg.svd(a)
    return (u @ vh)[0, 1]


@pytest.mark.parametrize("a", [numpy.diag([1.0, 1.0, 3.0]), with_spectrum(1, 1, 3)])
@pytest.mark.parametrize(
    "f",
    [
        lambda xp, a: xp.sum(xp.log(xp.linalg.eigvalsh(a))),
        lambda xp, a: xp.sum(xp.linalg.eigvals(a) ** 3).real,
        lambda xp, a: xp.sum(xp.linalg.svd(a)[1] ** 3),
        lambda xp, a: xp.linalg.norm(a, "nuc") + xp.linalg.norm(a, 2),
        lambda xp, a: xp.sum(xp.linalg.pinv(a, 0.5) ** 2),
        top_pair,
        repeated_space,
        polar_factor,
    ],
)
def test_results_that_do_not_notice_a_repeated_value_have_gradients(engine, f, a):
    assert_matches_differences(f, a)


def test_null_vector_of_exact_data_has_a_gradient(engine):
    assert_matches_differences(lambda xp, a: xp.linalg.svd(a)[2][-1, 0] ** 2, normal(6, 2) @ normal(2, 3))


def test_complement_of_a_triangle_has_a_gradient_as_a_space(engine):
    def f(xp, a):
        rest = xp.linalg.qr(a, "complete")[0][:, 2:]
        return xp.sum(rest @ rest.T * normal(4, 4))

    assert_matches_differences(f, numpy.eye(4, 2))


@pytest.mark.parametrize("kind", [float, complex])
def test_phases_of_large_decompositions(kind):
    def f(np, a):
        # The order and the signs that `eig` gives a large matrix jump under the smallest change.
        w, v = np.linalg.eig(a[:, :40])
        return v[:, np.argsort(w.real + 0.1 * w.imag)] ** 2, np.linalg.eigh(a[:, :40], "U"), np.linalg.svd(a, False)

    check_derivatives(Case("linalg.eig", f, normal(40, 90, kind=kind), tolerance=30))


def through_eigenvalues(function):
    def f(a):
        w, v = np.linalg.eigh(a)
        return (v * function(w) @ v.T)[0, 1]

    return f


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum(u * s @ vh * normal(*a.shape))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: np.linalg.eigh(a)[1][1, 0], with_spectrum(1, 1, 3)),
        (through_eigenvalues(np.sqrt), with_spectrum(2, 2, 3)),
        (through_eigenvalues(np.log), numpy.eye(3)),
        (derivative(lambda a: np.sum(np.linalg.eigvalsh(a) ** 2), [normal(3, 3)]), numpy.eye(3)),
        (lambda a: np.linalg.eigh(a)[1][1, 1].imag, numpy.diag([1 + 0j, 2])),
        (lambda a: np.sum(np.linalg.eigvals(a).real ** 2), numpy.array([[1.0, 1.0], [0.0, 1.0]])),
        (lambda a: np.linalg.eig(a)[1][1, 0].real, numpy.eye(2)),
        (rebuilt, numpy.eye(3)),
        (rebuilt, normal(4, 2) @ normal(2, 3)),
        (lambda a: np.linalg.svd(a)[0][0, -1], normal(4, 2)),
        (lambda a: np.linalg.qr(a, "complete")[0][2, -1], numpy.eye(4, 2)),
        (lambda a: np.linalg.qr(a)[0][0, -1], numpy.ones((3, 2))),
        (lambda a: np.linalg.qr(a, "raw")[1][0], numpy.eye(3, 2)),
    ],
)
def test_an_arbitrary_basis_is_an_error(engine, f, a):
    with pytest.raises(NoGradientFuncError, match=r"linalg\."):
        grad(f)(a)


def test_norms_have_a_zero_gradient_at_zero(engine):
    for order in (None, 1, 3, numpy.inf):
        assert_allclose(grad(lambda x, order=order: np.linalg.norm(x, order) ** 2)(numpy.zeros(3)), 0)


@pytest.mark.parametrize("kind", [float, complex])
def test_large_cholesky(engine, lapack, kind):
    a = normal(259, 259, kind=kind) + 100 * numpy.eye(259)
    check_derivatives(Case("linalg.cholesky", lambda np, a: np.linalg.cholesky(a), a, tolerance=10))


@pytest.mark.parametrize(("left", "right"), [(float, float), (complex, float), (float, complex)])
def test_large_solve(lapack, left, right):
    a, b = (normal(70, 70, kind=left) + 30 * numpy.eye(70))[::-1], normal(70, 2, kind=right)
    case = Case("linalg.solve", lambda np, a, b: (np.linalg.solve(a, b), np.linalg.solve(a.T, b[:, 0])), a, b)
    check_values(case)
    check_derivatives(case)
    check_error(Case("linalg.solve", case.function, numpy.ones_like(a), b))


def test_lstsq_leaves_a_small_residual_when_ill_conditioned():
    t = numpy.linspace(0, 1, 40)
    a, b = numpy.vander(t, 14), numpy.exp(t)
    residual = lambda b: np.max(np.abs(a @ np.linalg.lstsq(a, b, rcond=None)[0] - b))
    assert minipy.value_and_grad(residual)(b)[0] < 1e-12


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("shapes", [((3, 3), (3,)), ((3, 3), (3, 3)), ((2, 1, 3, 3), (4, 3, 2)), ((3, 3), (3, 0))])
def test_solve_triangular(engine, lapack, lower, kind, shapes):
    def solve(xp, a, b):
        if xp is np:
            return solve_triangular(a, b, lower)
        return numpy.linalg.inv(numpy.tril(a) if lower else numpy.triu(a)) @ b

    def in_each_layout(xp, a, b):
        return [solve(xp, x, y) for x in (a, a.swapaxes(-1, -2)) for y in (b, xp.asfortranarray(b), b[::-1])]

    case = Case("linalg.solve", in_each_layout, normal(*shapes[0], kind=kind) + 4 * numpy.eye(3), normal(*shapes[1]))
    check_values(case)
    check_derivatives(case)


def test_solve_triangular_rejects_bad_systems(lapack):
    with pytest.raises(numpy.linalg.LinAlgError):
        solve_triangular(np.diag([1.0, 0.0]), np.ones(2), True)
    with pytest.raises(ValueError, match="as tall"):
        solve_triangular(np.eye(2), np.ones(3), True)
