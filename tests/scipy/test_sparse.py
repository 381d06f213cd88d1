"""Sparse matrices and their solvers, against the real SciPy and central differences."""

import copy
import pickle
import types

import numpy
import pytest

import minipy
import minipy.numpy as np
from minipy.errors import GradientWarning, NoGradientFuncError

pytest.importorskip("scipy")
import scipy.sparse as scipy_sparse
import scipy.sparse.linalg

from minipy.scipy import sparse
from minipy.scipy.sparse import linalg

pytestmark = [
    pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning"),
    pytest.mark.filterwarnings("error::minipy.errors.GradientWarning"),
]

OURS = types.SimpleNamespace(np=np, sp=sparse, la=linalg)
REAL = types.SimpleNamespace(np=numpy, sp=scipy_sparse, la=scipy.sparse.linalg)
RANDOM = numpy.random.default_rng(0)
X, DIRECTION = RANDOM.uniform(0.5, 1.5, 12), RANDOM.normal(size=12)
V, DENSE = RANDOM.normal(size=4), RANDOM.normal(size=(4, 4))
ROWS, COLUMNS = numpy.array([[3, 0, 1, 2, 0, 1, 2, 3, 0, 0, 3, 1], [3, 0, 1, 2, 1, 2, 3, 0, 0, 3, 3, 0]])
CONSTANT = scipy_sparse.diags([-1.0, 4.0, -2.0], [-1, 0, 1], shape=(4, 4), format="csr")
KINDS = [f"{f}_{family}" for f in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok") for family in ("array", "matrix")]
TIGHT = {"rtol": 1e-12}


def matrix(m, x, kind="csr_array"):
    return getattr(m.sp, kind)(m.sp.coo_matrix((x, (ROWS, COLUMNS)), shape=(4, 4)))


def system(m, x):
    return (matrix(m, x) + 3 * m.sp.eye_array(4)).tocsc()


def symmetric(m, x):
    a = system(m, x)
    return a + a.T


def flattened(m, result):
    if isinstance(result, (tuple, list)):
        return m.np.concatenate([flattened(m, part) for part in result])
    array = m.np.asarray(result.toarray() if m.sp.issparse(result) else result).ravel()
    return array.real + 0.7 * array.imag


def loss_of(case, m):
    def loss(x):
        y = flattened(m, case(m, x))
        return m.np.sum(m.np.sin(y + numpy.arange(len(y))))

    return loss


def slope(f, x, step=1e-5):
    return (numpy.asarray(f(x + step * DIRECTION)) - numpy.asarray(f(x - step * DIRECTION))) / (2 * step)


def described(result):
    if isinstance(result, (tuple, list)):
        return [described(part) for part in result]
    kind = type(result).__name__ if sparse.issparse(result) else None
    return kind, result.shape, result.dtype


def check(case, second=True, compiled=True, x=X):
    plain, ours, seen = loss_of(case, REAL), loss_of(case, OURS), []
    minipy.grad(lambda x: seen.append(described(case(OURS, x))) or x.sum())(x)
    assert seen[0] == described(case(REAL, x.copy()))
    assert ours(np.array(x)) == pytest.approx(plain(x.copy()), rel=1e-9)
    value, gradient = minipy.value_and_grad(ours)(x)
    assert value == pytest.approx(plain(x.copy()), rel=1e-9)
    assert gradient @ DIRECTION == pytest.approx(slope(plain, x), rel=1e-5, abs=1e-7)
    if second:
        product = minipy.hessian_vector_product(ours)(x, DIRECTION)
        numpy.testing.assert_allclose(product, slope(minipy.grad(ours), x), rtol=1e-4, atol=1e-5)
    if compiled:
        fast = minipy.jit(minipy.value_and_grad(ours))
        for k in range(4):
            value, gradient = fast(x + 0.01 * k)
        assert value == pytest.approx(plain(x + 0.03), rel=1e-9)
        numpy.testing.assert_allclose(gradient, minipy.grad(ours)(x + 0.03), rtol=1e-7, atol=1e-9)
        assert fast.counts.compiled >= 2, fast.explain()


METHODS = {
    "products": lambda m, a, x: (
        a @ V,
        x[:4] @ a,
        a @ DENSE,
        DENSE @ a,
        a @ a.T,
        a.dot(x[:4]),
        CONSTANT @ a,
        a @ CONSTANT,
    ),
    "sums": lambda m, a, x: (a + a.T, a - CONSTANT, CONSTANT - a, a + DENSE, DENSE - a, sum([a, a]), -a),
    "scaling": lambda m, a, x: (a * 2, x[0] * a, a * x[1], a / x[2], a * a, a * x[:4], a**2, numpy.float64(2) * a),
    "elements": lambda m, a, x: (a.multiply(a.T), a.multiply(x[:4, None]), a.power(3), abs(a), a.maximum(a.T * 1.1)),
    "reductions": lambda m, a, x: (a.sum(), a.sum(axis=0), a.sum(1), a.mean(0), a.diagonal(), a.diagonal(1), a.trace()),
    "conversions": lambda m, a, x: [a.asformat(kind[:3]) for kind in KINDS[::2]] + [a.todense(), a.reshape(2, 8)],
    "complex": lambda m, a, x: ((a * (1 + 2j)).conj().T @ x[:4], (a * 1j).imag, a.astype(complex), a.copy().real),
    "stacks": lambda m, a, x: (
        m.sp.hstack([a, CONSTANT]),
        m.sp.vstack([a, a], format="csc"),
        m.sp.bmat([[a, None], [m.sp.eye(4), a.T]]),
        m.sp.block_diag([a, DENSE, x[:4].reshape(2, 2)]),
    ),
    "functions": lambda m, a, x: (m.sp.kron(a, CONSTANT), m.sp.kronsum(a, a), m.sp.tril(a), m.sp.triu(a, 1, "csr")),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_class(kind):
    for method in METHODS.values():
        check(lambda m, x, f=method: f(m, matrix(m, x, kind), x), second=kind == "csr_array", compiled=False)


def by_items(kind):
    def case(m, x):
        a = getattr(m.sp, kind)((4, 4))
        a[3, 3] = 2.0
        for i in range(3):
            a[i, i] += x[i]
            a[i + 1, i + 1] += x[i]
            a[i, i + 1] -= x[i] ** 2
        a[numpy.ix_([0, 2], [1, 3])] += x[4:8].reshape(2, 2)
        a[0, :] = 0
        a[0, 0] = 1
        a[1:3, 0] = x[8:10, None]
        a.setdiag(x[9:], -1)
        a[2:, 2:] = matrix(m, x)[:2, :2]
        return a, a.tocsr() @ V, a[1, 1], a[1:, :2]

    return case


def boundary_rows(m, x):
    a = system(m, x).tocsr()
    a.data[a.indptr[0] : a.indptr[1]] = 0
    a[0, 0] = 1
    a.eliminate_zeros()
    b = a.tolil()
    b[3, :] = 0
    b[3, 3] = x[0]
    b.rows[1], b.data[1] = [1, 2], [b.data[2][0] + 1, 2.0]
    return m.la.spsolve(a, V), m.la.spsolve(b.tocsr(), V)


def through_data(m, x):
    a, b, c = (m.sp.csr_matrix(CONSTANT, copy=True) for _ in range(3))
    a.data[:] = x[:10]
    view = a.T
    a.data *= x[0]
    b.data = b.data * x[2:]
    c.setdiag(c.diagonal() + x[:4])
    c *= x[1]
    c += a
    c /= 2
    return a, view, b, c, copy.deepcopy(c), a.data


def sliced(m, x):
    a, free = matrix(m, x, "csr_matrix"), numpy.array([3, 1, 2])
    return a[free][:, free], a[1], a[0, 0], a[2, 0], a[free, free], a[V > 0], a[::-1, 1:], a.getcol(1), list(a)


def rebound(m, x):
    u = V
    for k in x[:3]:
        u = m.la.gmres(m.la.LinearOperator((4, 4), lambda v: CONSTANT @ v + k * v, dtype=float), u, **TIGHT)[0]  # noqa: B023
    return u


def operator(m, x):
    return m.la.LinearOperator((4, 4), lambda v: system(m, x) @ v, lambda v: system(m, x).T @ v, dtype=float)


def factored(m, x):
    lu = m.la.splu(system(m, x))
    return lu.solve(x[:4]), lu.solve(DENSE, "T"), m.la.factorized(m.sp.csc_array(CONSTANT))(x[4:8])


def modes(pairs):
    return pairs[0], pairs[1] ** 2


def incomplete(m, a):
    return m.la.LinearOperator((4, 4), m.la.spilu(a).solve)


CASES = {
    **{name: by_items(name) for name in ("lil_matrix", "lil_array", "dok_matrix", "dok_array", "csr_array")},
    **{f.__name__: f for f in (boundary_rows, through_data, sliced, factored, rebound)},
    "methods": lambda m, x: [f(m, matrix(m, x), x) for f in list(METHODS.values())[:2]],
    "diags": lambda m, x: (
        m.sp.diags([x[:3], -2 * x[3:7], 1.0], [-1, 0, 1], shape=(4, 4)),
        m.sp.diags_array(x[:3], offsets=1, format="csr"),
        m.sp.spdiags(x.reshape(3, 4), [-1, 0, 2], 4, 4),
        m.sp.dia_array((x.reshape(3, 4), [1, 0, -2]), shape=(4, 4)),
        x[0] * m.sp.eye(4) + m.sp.identity(4) / x[1],
    ),
    "constructors": lambda m, x: (
        m.sp.csr_matrix((x, (ROWS, COLUMNS))),
        m.sp.csc_array(([x[0], 2.0, x[1]], ([0, 1, 1], [1, 0, 0])), shape=(2, 3)),
        m.sp.csr_array((x[:4], [1, 0, 1, 1], [0, 2, 4])) @ V[:2],
        m.sp.csr_array(x.reshape(3, 4)),
        m.sp.bsr_array((x.reshape(3, 2, 2), [0, 1, 1], [0, 2, 3])).T,
        m.sp.coo_array(x[:4]) @ DENSE,
    ),
    "extremes": lambda m, x: (matrix(m, x).max(), (-matrix(m, x)).max(axis=0), (-matrix(m, x)).min(axis=1)),
    "norms": lambda m, x: (m.la.norm(matrix(m, x)), m.la.norm(matrix(m, x), 1), m.la.norm(matrix(m, x), axis=0)),
    "numpy_matrix": lambda m, x: (
        m.np.asarray(matrix(m, x, "csr_matrix").sum(axis=1)).ravel(),
        matrix(m, x, "csr_matrix").sum(axis=0).A1,
        matrix(m, x, "csr_matrix").todense() * DENSE,
    ),
    "real_scipy": lambda m, x: (
        CONSTANT @ x[:4],
        x[:4] @ CONSTANT,
        CONSTANT * x[4:8],
        CONSTANT.T.dot(x.reshape(4, 3)),
        x[0] * CONSTANT,
        scipy_sparse.coo_array(CONSTANT) @ x[:4],
    ),
    "spsolve": lambda m, x: (m.la.spsolve(system(m, x), x[:4]), m.la.spsolve(system(m, x).tocsr(), DENSE)),
    "spsolve_complex": lambda m, x: m.la.spsolve(system(m, x) + 1j * matrix(m, x**2).T, x[:4]),
    "inverse": lambda m, x: m.la.inv(system(m, x)),
    "triangular": lambda m, x: m.la.spsolve_triangular(m.sp.tril(system(m, x), format="csr"), x[:4]),
    "cg": lambda m, x: m.la.cg(symmetric(m, x), x[:4], **TIGHT)[0],
    "minres": lambda m, x: m.la.minres(symmetric(m, x), x[:4], shift=0.5, **TIGHT)[0],
    "gmres": lambda m, x: m.la.gmres(system(m, x) * (1 + 1j), x[:4], x0=x[4:8], **TIGHT)[0],
    "bicgstab": lambda m, x: m.la.bicgstab(system(m, x), x[:4], **TIGHT)[0][:1],
    "jacobi": lambda m, x: m.la.cg(symmetric(m, x), V, M=m.sp.diags(1 / system(m, x).diagonal()), **TIGHT)[0],
    "ilu": lambda m, x: m.la.gmres(system(m, x), V, M=incomplete(m, system(m, x)), **TIGHT)[0],
    "matrix_free": lambda m, x: m.la.bicgstab(operator(m, x), x[:4], **TIGHT)[0],
    "real_operator": lambda m, x: m.la.gmres(2 * scipy.sparse.linalg.aslinearoperator(CONSTANT), x[:4], **TIGHT)[0],
    "operators": lambda m, x: (x[0] * operator(m, x).T + m.la.aslinearoperator(matrix(m, x)) ** 2) @ DENSE,
    "lsqr_tall": lambda m, x: m.la.lsqr(system(m, x)[:, :3], x[:4], atol=1e-13, btol=1e-13)[0],
    "lsqr_wide": lambda m, x: m.la.lsqr(system(m, x)[:2], x[:2], atol=1e-13, btol=1e-13, x0=x[4:8])[0],
    "lsqr_damped": lambda m, x: m.la.lsqr(system(m, x), V, damp=x[0], atol=1e-13, btol=1e-13)[0],
    "lsmr_operator": lambda m, x: m.la.lsmr(operator(m, x), V, damp=x[0], atol=1e-13, btol=1e-13, maxiter=50)[0],
    "eigsh": lambda m, x: modes(m.la.eigsh(symmetric(m, x), 2)),
    "eigsh_values": lambda m, x: m.la.eigsh(symmetric(m, x), 2, which="SM", return_eigenvectors=False),
    "eigsh_mass": lambda m, x: modes(m.la.eigsh(symmetric(m, x), 2, M=m.sp.diags(x[:4]).tocsc(), sigma=0)),
    "eigsh_operator": lambda m, x: modes(m.la.eigsh(operator(m, x) + operator(m, x).T, 1)),
}

COMPILED = """lil_matrix boundary_rows through_data sliced factored real_scipy spsolve cg ilu matrix_free lsqr_damped
    eigsh""".split()


@pytest.mark.parametrize("name", CASES)
def test_value_and_derivatives(name):
    check(CASES[name], compiled=name in COMPILED)


def test_a_value_that_is_zero_keeps_its_derivative():
    case = lambda m, x: (
        m.sp.diags(x[:4]).tocsr() @ CONSTANT + m.sp.csr_array(x[:4, None] * DENSE),
        by_items("lil_array")(m, x),
    )
    check(case, compiled=False, x=numpy.zeros(12))


def test_looking_at_the_storage_of_such_a_matrix_warns():
    with pytest.warns(GradientWarning, match="exactly zero"):
        assert minipy.value_and_grad(lambda x: np.exp(sparse.csr_array(x).data).sum())(numpy.eye(2))[0] == 2 * numpy.e


def test_a_row_that_the_loss_ignores_may_hold_nan():
    a = sparse.csr_array(numpy.array([[1.0, 2.0], [numpy.nan, 0.0]]))
    numpy.testing.assert_array_equal(minipy.grad(lambda x: (a @ x)[0])(numpy.ones(2)), [1, 2])


def test_products_on_every_engine(engine):
    check(lambda m, x: METHODS["products"](m, matrix(m, x), x), second=False, compiled=False)


@pytest.mark.parametrize(
    ("case", "text"),
    [
        (lambda x: linalg.cg(symmetric(OURS, x), V, maxiter=1)[0], "did not converge"),
        (lambda x: linalg.gmres(operator(OURS, x), V, maxiter=1, restart=1)[0], "did not converge"),
        (lambda x: linalg.lsqr(system(OURS, x), V, iter_lim=1)[0], "did not converge"),
        (lambda x: linalg.lsqr(system(OURS, x), V)[3], "beside the solution"),
        (lambda x: linalg.spilu(system(OURS, x)).solve(V), "spilu"),
        (lambda x: linalg.splu(system(OURS, x)).U.diagonal(), "splu"),
        (lambda x: linalg.expm_multiply(linalg.aslinearoperator(system(OURS, x)) * 2, V, traceA=0), "expm_multiply"),
        (lambda x: linalg.eigsh(sparse.diags(x[0] * numpy.array([1, 2, 3, 5, 5.0])), 2)[1], "repeated"),
        (lambda x: numpy.asarray(system(OURS, x)), "minipy.scipy"),
    ],
)
def test_what_has_no_derivative_raises(case, text):
    with pytest.raises(NoGradientFuncError, match=text):
        minipy.grad(lambda x: np.sum(case(x)))(X)


def test_a_solver_that_stops_converging_raises_in_a_compiled_function():
    f = minipy.jit(minipy.grad(lambda d: linalg.cg(sparse.diags(d), V, maxiter=2)[0].sum()))
    for _ in range(3):
        numpy.testing.assert_allclose(f(numpy.ones(4)), -V)
    with pytest.raises(NoGradientFuncError, match="did not converge"):
        f(numpy.arange(1.0, 5.0))


def test_a_compiled_function_sees_a_changed_matrix():
    a = sparse.csr_array(CONSTANT, copy=True)
    lu = linalg.splu(a.tocsc())

    @minipy.jit
    def f(u):
        for _ in range(50):
            u = lu.solve(a @ u)
        return u

    for _ in range(3):
        numpy.testing.assert_allclose(f(V), V)
    a.data *= 1.01
    numpy.testing.assert_allclose(f(V), V * 1.01**50)


@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_matrix_is_one_of_scipys(kind):
    a = matrix(OURS, np.array(X), kind)
    assert isinstance(a, getattr(scipy_sparse, kind)) and isinstance(matrix(REAL, X, kind), getattr(sparse, kind))
    assert repr(a) == repr(matrix(REAL, X, kind))
    numpy.testing.assert_array_equal(pickle.loads(pickle.dumps(a)).toarray(), a.toarray())
    numpy.testing.assert_allclose(a @ scipy.sparse.linalg.gmres(a, V, **TIGHT)[0], V)
    assert sparse.csgraph.connected_components(a)[0] == 1


@pytest.mark.compilers
def test_a_loop_of_products_rolls():
    matrix = scipy.sparse.random(6, 5, 0.6, "coo", random_state=0)
    places, fixed = (matrix.row, matrix.col), matrix.tocsc()

    def walked(values, kind):
        made, x = kind(sparse.csr_array((values, places), matrix.shape)), np.ones((5, 2))
        for _ in range(400):
            x = np.tanh((made.dot(x).T @ fixed).T + 0.1)
        return x.sum()

    compiled = minipy.jit(minipy.grad(lambda values: walked(values, lambda m: m)))
    for k in (1.0, 0.5):
        expected = minipy.grad(walked)(k * matrix.data, lambda m: m.toarray())
        numpy.testing.assert_allclose(compiled(k * matrix.data), expected)
    assert "is rolled" in compiled.explain() and compiled.counts.compiled == 1


@pytest.mark.compilers
def test_a_constant_that_met_a_matrix_can_be_written_under_jit():
    def relaxed(source):
        u = np.zeros(3)
        for _ in range(2):
            u += source + sparse.diags([1.0, 2.0, 3.0]) @ u
        return u.sum()

    compiled = minipy.jit(minipy.grad(relaxed))
    for _ in range(2):
        numpy.testing.assert_allclose(compiled(numpy.ones(3)), [3, 4, 5])
    assert compiled.counts.compiled == 1, compiled.explain()
