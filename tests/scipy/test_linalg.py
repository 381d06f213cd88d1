import numpy
import pytest
import scipy.linalg
from oracle import check_derivatives, cplx, flatten, real, reseed
from scipy_oracle import case, checks

import minipy
import minipy.numpy as np
from minipy import grad
from minipy.scipy import linalg

reseed(43)
BOTH = (False, True)


def square(make, *batch, size=3):
    """Either triangle of this makes a positive definite matrix, and the two differ."""
    return make(*batch, size, size) / 2 + 4 * numpy.eye(size)


def band(make, height, diagonal, *batch):
    ab = make(*batch, height, 5) / 2
    ab[..., diagonal, :] += 6
    return ab


def call(name, tag, *inputs, variants=({},), **options):
    def function(sp, *args):
        return [flatten(getattr(sp.linalg, name)(*args, **variant)) for variant in variants]

    return case(f"{name}-{tag}", function, *inputs, **options)


def by_cholesky(sp, a, b):
    factors = [sp.linalg.cho_factor(a, lower) for lower in BOTH]
    return [sp.linalg.cho_solve(factor, b) for factor in factors]


def by_lu(sp, a, b):
    factors = sp.linalg.lu_factor(a[..., ::-1, :])
    return tuple(factors), [sp.linalg.lu_solve(factors, b, trans) for trans in (0, 1, 2)]


def by_banded_cholesky(sp, ab, b):
    pairs = [(sp.linalg.cholesky_banded(ab if low else ab[..., ::-1, :], lower=low), low) for low in BOTH]
    return [(pair[0], sp.linalg.cho_solve_banded(pair, b)) for pair in pairs]


def by_hermitian_band(sp, ab, b):
    return [sp.linalg.solveh_banded(ab if lower else ab[..., ::-1, :], b, lower=lower) for lower in BOTH]


def unsigned_eigh(variants):
    """The signs of SciPy's eigenvectors flip under the smallest change, which differences cannot follow."""
    return lambda sp, a: [(w, v * v) for w, v in (sp.linalg.eigh(a, **variant) for variant in variants)]


def banded(tag, widths, *inputs):
    return case(f"solve_banded-{tag}", lambda sp, ab, b: sp.linalg.solve_banded(widths, ab, b), *inputs)


LOWER = [{"lower": lower} for lower in BOTH]
STRUCTURES = ["gen", "diagonal", "upper triangular", "lower triangular"]
ASSUMED = [{"assume_a": s} for s in STRUCTURES] + [{"assume_a": s} | o for s in ("sym", "her", "pos") for o in LOWER]
TRIANGULAR = [{"trans": t, "unit_diagonal": unit} | o for t in (0, "T", 2) for unit in BOTH for o in LOWER]
SUBSETS = [{"subset_by_index": [1, 2]}, {"subset_by_value": (-numpy.inf, 4.0)}]
SYSTEMS = {"vector": (real, (), ()), "complex": (cplx, (), (2,)), "batch": (real, (2,), (2,))}
JORDAN = [[2.0, 1.0, 0.0], [0.0, 2.0, 1.0], [0.0, 0.0, 2.0]]

CASES = [
    *(
        made
        for tag, (make, batch, columns) in SYSTEMS.items()
        for a, b, long in [(square(make, *batch), make(3, *columns), make(5, *columns))]
        for made in (
            call("solve", tag, a, b, variants=[{}, *ASSUMED, {"assume_a": "tridiagonal"}]),
            call("solve_triangular", tag, a, b, variants=TRIANGULAR),
            call("inv", tag, a, variants=[{}, *ASSUMED[2:]]),
            call("det", tag, a),
            call("cholesky", tag, a, variants=LOWER),
            case(f"cho_solve-{tag}", by_cholesky, a, b),
            case(f"lu_solve-{tag}", by_lu, a, b),
            banded(tag, (2, 1), band(make, 4, 1, *batch), long),
            case(f"solveh_banded-{tag}", by_hermitian_band, band(make, 3, 0, *batch), long),
            call("expm", tag, a - 4 * numpy.eye(3)),
            call("sqrtm", tag, a),
            call("logm", tag, a, tolerance=10),
            call("solve_sylvester", tag, a, square(make, size=2), make(3, 2)),
            call("solve_continuous_lyapunov", tag, a, make(3, 3)),
            call("solve_discrete_lyapunov", tag, a / 8, make(3, 3), variants=[{}, {"method": "bilinear"}]),
            case(f"eigh-{tag}", unsigned_eigh(LOWER + SUBSETS[: 2 - len(batch)]), a, tolerance=10),
            call("eigh", f"{tag}-general", a, square(make), variants=[*LOWER, {"type": 2}, {"type": 3}], tolerance=10),
            call("eigvalsh", tag, a, square(make), variants=LOWER),
            call("svdvals", tag, make(*batch, 3, 2)),
            call("qr", tag, make(*batch, 3, 2), variants=[{"mode": "economic"}, {"mode": "r"}]),
            call("pinv", tag, make(*batch, 3, 2), variants=[{}, {"atol": 1e-3, "rtol": 1e-4}]),
            call("toeplitz", tag, make(*batch, 3), make(4)),
            call("circulant", tag, make(*batch, 3)),
            call("block_diag", tag, make(*batch, 2, 3), make(2), real()),
        )
    ),
    call("solve", "transposed", square(real), real(3), variants=[{"transposed": True} | o for o in ASSUMED]),
    call("solve", "mixed", square(real), cplx(3)),
    case("cho_factor-logdet", lambda sp, a: sp.linalg.cho_factor(a)[0].diagonal(), square(real)),
    banded("tridiagonal", (1, 1), band(real, 3, 1), real(5)),
    banded("diagonal", (0, 0), band(real, 1, 0), real(5)),
    *(case(f"cholesky_banded-{h}", by_banded_cholesky, band(real, h, 0), real(5)) for h in (1, 2, 4)),
    case("cholesky_banded-batch", by_banded_cholesky, band(real, 3, 0, 2), real(5, 2)),
    case("cho_solve_banded", lambda sp, c, b: sp.linalg.cho_solve_banded((c, True), b), band(cplx, 2, 0), cplx(5)),
    *(call(name, "defective", JORDAN, tolerance=10) for name in ("expm", "sqrtm", "logm")),
    call("expm", "zero", numpy.zeros((2, 2))),
    call("expm", "scalar", real(1)),
    call("sqrtm", "identity", numpy.eye(2)),
    call("sqrtm", "indefinite", [[1.0, 2.0], [2.0, -3.0]]),
    call("eigvals", "real", [[1.0, 2.0], [-2.0, 0.5]]),
    call("svd", "thin", real(3, 2), variants=[{"full_matrices": False}, {"compute_uv": False}]),
    call("svd", "square", real(3, 3)),
    call("qr", "square", real(3, 3)),
    call("norm", "matrix", real(3, 2), variants=[{}, {"ord": 1}, {"axis": 0, "keepdims": True}]),
    call("toeplitz", "hermitian", cplx(3)),
    call("hankel", "both", real(3), real(2)),
    call("hankel", "column", real(3)),
]
VALUES = [
    *(
        call("eigh", "signs", square(make), variants=[*LOWER, *SUBSETS, {"eigvals_only": True}])
        for make in (real, cplx)
    ),
    *(call(name, "int", [[4, 1], [1, 3]]) for name in "inv det cholesky expm sqrtm eigvalsh lu_factor".split()),
    call("pinv", "rank", numpy.diag([3.0, 1.0, 0.01]), variants=[{"atol": 0.1, "return_rank": True}]),
]
INVALID = [
    *(call(name, "oblong", real(2, 3)) for name in "inv det cholesky expm sqrtm eigh".split()),
    *(call(name, "sizes", square(real), real(2)) for name in ("solve", "solve_triangular")),
    call("solve", "singular", numpy.ones((2, 2)), real(2)),
    call("solve", "indefinite", [[1.0, 2.0], [2.0, 1.0]], real(2), variants=[{"assume_a": "pos"}]),
    call("solve", "structure", square(real), real(3), variants=[{"assume_a": "sparse"}]),
    call("solve_triangular", "singular", numpy.zeros((2, 2)), real(2)),
    call("cholesky", "indefinite", -square(real)),
    call("solveh_banded", "indefinite", -band(real, 2, 1), real(5)),
    call("solve_sylvester", "sizes", square(real), square(real), real(2, 2)),
    banded("height", (1, 1), real(2, 5), real(5)),
]
test_values, test_derivatives, test_errors = checks(CASES, VALUES, INVALID)


def test_check_finite_applies_to_tracked_matrices():
    with pytest.raises(ValueError, match="NaN"):
        grad(linalg.cholesky)(square(real) * numpy.nan)


def test_the_norm_of_a_vector():
    numpy.testing.assert_allclose(grad(linalg.norm)(np.array([3.0, 4.0])), [0.6, 0.8])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_gradient_of_expm_is_accurate_for_any_size_of_cotangent(size):
    a, weights = numpy.random.default_rng(0).standard_normal((2, 4, 4))
    expected = scipy.linalg.expm_frechet(a.T, weights, compute_expm=False)
    numpy.testing.assert_allclose(grad(lambda a: linalg.expm(a) * weights * size)(a) / size, expected, rtol=1e-11)


def test_a_banded_gradient_needs_no_dense_matrix():
    size = 200_000  # a dense matrix would take 320 GB

    def log_determinant(shift):
        ab = np.stack([np.full(size, 2.0) + shift, np.full(size, -1.0)])
        return 2 * np.log(linalg.cholesky_banded(ab, lower=True)[0]).sum()

    eigenvalues = 3 - 2 * numpy.cos(numpy.pi * numpy.arange(1, size + 1) / (size + 1))
    assert grad(log_determinant)(1.0) == pytest.approx((1 / eigenvalues).sum())


def test_permission_to_overwrite_is_not_used(engine):
    a = np.asfortranarray(square(real))
    before = a.asnumpy()
    linalg.cholesky(a, False, True)
    linalg.lu_factor(a, overwrite_a=True)
    linalg.hessenberg(a, overwrite_a=True)
    numpy.testing.assert_array_equal(a, before)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.schur(a)[0],
        lambda a: linalg.qr(a, pivoting=True)[1],
        lambda a: linalg.lu_factor(a[:2])[0],
        lambda a: linalg.blas.dgemm(1.0, a, a),
    ],
)
def test_what_has_no_derivative_raises(f):
    with pytest.raises(minipy.NoGradientFuncError):
        grad(f)(square(real))


@pytest.mark.parametrize("name", ["solve_continuous_are", "solve_discrete_are"])
def test_riccati_equations(name):
    def function(sp, a, b, q, r, s):
        solve, weights = getattr(sp.linalg, name), (q @ q.T + numpy.eye(3), r @ r.T + numpy.eye(2))
        return solve(a / 2, b, *weights), solve(a / 2, b, *weights, s=s / 10)

    reseed(7)
    (riccati,) = case(name, function, real(3, 3), real(3, 2), real(3, 3), real(2, 2), real(3, 2)).values
    check_derivatives(riccati)
