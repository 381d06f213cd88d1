import numpy
from oracle import Case, cplx, real, reseed

reseed(33)
INF = numpy.inf
VECTOR_ORDERS = [None, 0, 1, 2, 3, -1, -2, 0.5, INF, -INF]
MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, INF, -INF]


def dominant(x):
    """Well conditioned and, read by either triangle, positive definite; but not symmetric."""
    return x + 2.5 * x.shape[-1] * numpy.eye(x.shape[-1])


def of_rank(rank, m, n, make=real):
    return make(m, rank) @ make(rank, n) / 2


def linalg(name, *inputs, variants=({},), **settings):
    def call(np, *xs):
        return [getattr(np.linalg, name)(*xs, **options) for options in variants]

    return Case(f"linalg.{name}", call, *inputs, **settings)


def each(keyword, values, **fixed):
    return [{keyword: value, **fixed} for value in values]


def projector(columns):
    return columns @ columns.conj().swapaxes(-1, -2)


def svd_complements(np, a):
    u, vh = np.linalg.svd(a).U, np.linalg.svd(a.T).Vh
    return u[:, :2], projector(u[:, 2:]), vh[:2], projector(vh[2:].T)


SQUARE = [dominant(real(3, 3)), dominant(cplx(2, 3, 3)), real(0, 0)]
SHAPES = [(3, 3), (2, 4, 3), (3, 4), (6, 2), (2, 6)]
RECTANGULAR = [make(*shape) for make in (real, cplx) for shape in SHAPES]

CASES = [
    *(linalg(name, a) for name in ("inv", "det", "slogdet", "cholesky") for a in SQUARE),
    linalg("solve", dominant(real(3, 3)), real(3)),
    linalg("solve", dominant(cplx(2, 1, 3, 3)), real(1, 4, 3, 2)),
    linalg("solve", dominant(real(3, 3)), cplx(2, 3, 1)),
    linalg("solve", dominant(real(3, 3, 3)), real(3, 3)),
    linalg("solve", dominant(real(2, 3, 3)), real(3), since="2.0.0"),
    linalg("det", [of_rank(rank, 4, 4) for rank in range(5)]),
    linalg("det", [of_rank(2, 3, 3, cplx), numpy.diag([1j, 0, 0])]),
    linalg("det", [[[1.0, 3.0], [2.0, 6.0]], [[0.0, 0.0], [0.0, 0.0]]]),
    linalg("det", [[0.0]]),
    linalg("cholesky", dominant(cplx(2, 3, 3)), variants=each("upper", (True, False)), since="2.0.0"),
    linalg("matrix_power", dominant(cplx(2, 2, 2)) / 5, variants=each("n", (0, 1, 2, 5, -1, -6))),
    linalg("tensorinv", dominant(real(6, 6)).reshape(6, 2, 3), variants=[{"ind": 1}]),
    linalg("tensorsolve", dominant(real(4, 4)).reshape(2, 2, 2, 2), real(2, 2), variants=each("axes", (None, (3, 2)))),
    *(
        linalg(name, a, variants=each("UPLO", "Lu"))
        for name in ("eigh", "eigvalsh")
        for a in (real(4, 4), cplx(2, 3, 3), real(0, 0))
    ),
    *(
        linalg(name, a)
        for name in ("eig", "eigvals")
        for a in (real(2, 4, 4), cplx(3, 3), real(3, 3) / 4 + numpy.diag([1, 3, 5]))
    ),
    *(linalg("svd", a, variants=[{"full_matrices": False}, {"compute_uv": False}]) for a in [*RECTANGULAR, real(0, 2)]),
    *(linalg("svd", a) for a in (cplx(3, 3), real(2, 3, 4), real(3, 2))),
    *(
        linalg("svd", a, variants=each("compute_uv", (True, False), hermitian=True))
        for a in (real(3, 3), cplx(2, 3, 3))
    ),
    *(Case("linalg.svd", svd_complements, a) for a in (real(5, 2), cplx(4, 2))),
    linalg("svdvals", cplx(2, 2, 3)),
    *(
        linalg("qr", a, variants=each("mode", ("reduced", "complete", "r", "raw")))
        for a in [*RECTANGULAR[:3], *RECTANGULAR[5:8], real(0, 2)]
    ),
    *(linalg("qr", a, variants=each("mode", ("complete", "raw"))) for a in (real(5, 2), cplx(5, 2), real(1, 2))),
    *(linalg("pinv", a) for a in [*RECTANGULAR[1::2], numpy.eye(3), real(0, 2)]),
    *(linalg("pinv", a, variants=each("rcond", (0.45, 2))) for a in (real(2, 4, 3), cplx(3, 5))),
    linalg("pinv", of_rank(2, 4, 3), variants=[{"rcond": 1e-2}]),
    linalg("pinv", cplx(2, 3, 3), variants=each("rcond", (1e-9, [0.5, 0.01]), hermitian=True)),
    linalg("pinv", real(3, 4), variants=each("rtol", (None, 0.5)), since="2.0.0"),
    *(
        linalg("lstsq", a, b, variants=each("rcond", (None, -1, 0.6)))
        for a, b in [(real(5, 3), real(5)), (cplx(4, 2), real(4, 3)), (real(2, 4), cplx(2)), (real(0, 2), real(0))]
    ),
    *(linalg("norm", x, variants=each("ord", VECTOR_ORDERS)) for x in (real(4), cplx(3))),
    *(linalg("norm", x, variants=each("ord", MATRIX_ORDERS)) for x in (real(3, 4), cplx(3, 2))),
    linalg("norm", real(2, 3, 2), variants=each("ord", VECTOR_ORDERS, axis=1, keepdims=True)),
    linalg("norm", real(2, 3, 4), variants=each("ord", MATRIX_ORDERS, axis=(2, 0), keepdims=True)),
    *(linalg("norm", x, variants=each("keepdims", (True, False))) for x in (cplx(2, 3, 2), real(), real(0, 2))),
    Case("linalg.norm", lambda np, x, p: np.linalg.norm(x, p[0], axis=0), real(3, 2), [2.0]),
    linalg("matrix_norm", real(2, 3, 2), variants=[{}, *each("ord", MATRIX_ORDERS, keepdims=True)]),
    linalg(
        "vector_norm",
        cplx(2, 3, 2),
        variants=[{}, {"axis": 1}, *each("ord", VECTOR_ORDERS, axis=(2, 0), keepdims=True)],
    ),
    *(linalg("cond", a, variants=each("p", MATRIX_ORDERS)) for a in SQUARE[:2]),
]

VALUES = [
    *(linalg(name, [[4, 1], [2, 3]]) for name in "inv det slogdet cholesky eigh eig svd qr pinv norm cond".split()),
    linalg("lstsq", [[1, 0], [1, 1], [1, 2]], [1, 2, 2], variants=[{"rcond": None}]),
    linalg("matrix_power", [[1, 1], [1, 0]], variants=each("n", (0, 9, -2))),
    linalg(
        "matrix_rank",
        [numpy.diag([2.0, 0.5, 0.0]), numpy.eye(3)],
        variants=[{}, {"tol": [1, 0.1]}, {"hermitian": True}],
    ),
    linalg("matrix_rank", numpy.diag([2.0, 0.5, 0.0]), variants=[{"rtol": 0.5}], since="2.0.0"),
    linalg("matrix_rank", real(3)),
    linalg("slogdet", numpy.zeros((2, 2))),
    linalg("cond", [numpy.zeros((2, 2)), numpy.diag([1.0, 0.0]), numpy.eye(2)], variants=each("p", (None, -2, 1))),
]

INVALID = [
    *(linalg(name, real(2, 3)) for name in "inv det slogdet cholesky eigh eigvalsh eig eigvals".split()),
    *(linalg(name, real(3)) for name in "svd qr pinv cond".split()),
    *(linalg(name, numpy.zeros((2, 2))) for name in ("inv", "cholesky")),
    *(linalg(name, numpy.full((2, 2), numpy.nan)) for name in ("eig", "svd")),
    linalg("inv", numpy.eye(2, dtype="float16")),
    linalg("solve", numpy.ones((2, 2)), real(2)),
    linalg("solve", real(2, 2), real(3)),
    linalg("lstsq", real(3, 2), real(2), variants=[{"rcond": None}]),
    linalg("eigh", real(2, 2), variants=[{"UPLO": "X"}]),
    linalg("qr", real(2, 2), variants=[{"mode": "thin"}]),
    linalg("matrix_power", real(2, 2), variants=[{"n": 0.5}]),
    linalg("tensorinv", real(2, 2), variants=[{"ind": 0}]),
    linalg("norm", real(3), variants=[{"ord": "fro"}]),
    *(linalg("norm", real(2, 3), variants=[o]) for o in ({"ord": 3}, {"axis": 2}, {"axis": (0, 0)}, {"axis": [0, 1]})),
    linalg("norm", real(2, 2, 2), variants=[{"ord": 2}]),
]
