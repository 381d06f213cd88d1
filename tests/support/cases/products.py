import numpy
from oracle import Case, cplx, real, reseed

reseed(3)
SHAPES = [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 4)), ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((5, 2, 3), (3,))]
BATCHED = [((3,), (5, 3, 4)), ((2, 3), (5, 3, 4)), ((5, 1, 2, 3), (2, 3, 4)), ((2, 0), (0, 3))]
CORE_AXES = [
    {"axis": 0},
    {"keepdims": True},
    {"axis": 0, "keepdims": True},
    {"axes": [0, 1]},
    {"axes": [0, 1, 0], "keepdims": True},
    {"axes": [(0,), (1,), ()]},
]

CASES = [
    *(Case("matmul", lambda np, a, b: a @ b, real(*a), real(*b)) for a, b in SHAPES + BATCHED),
    *(Case("dot", lambda np, a, b: np.dot(a, b), real(*a), real(*b)) for a, b in [*SHAPES, *BATCHED, ((), (2,))]),
    Case("matmul", lambda np, a, b: np.matmul(a, b), cplx(2, 3), real(3, 2)),
    Case("matmul", lambda np, a, out: np.matmul(a, a.T, out=out), real(2, 3), real(2, 2)),
    Case("matmul", lambda np, a: a.__imatmul__(a), real(2, 2)),
    Case("dot", lambda np, a: (a.dot(a.T), a[::-1, ::2].dot([1.0, 2.0])), real(2, 3)),
    Case("inner", lambda np, a, b: (np.inner(a, b), np.inner(b, b), np.inner(b[0], a)), real(2, 3), cplx(3)),
    Case("outer", lambda np, a, b: np.outer(a, b), real(2, 2), real(3)),
    Case("tensordot", lambda np, a, b: (np.tensordot(a, b), np.tensordot(a, b, 0)), real(2, 3, 4), real(3, 4)),
    Case("tensordot", lambda np, a, b: np.tensordot(a, b, ([0, -1], [2, 0])), real(2, 3, 4), real(4, 5, 2)),
    Case("vdot", lambda np, a, b: (np.vdot(a, b), np.vdot(b.T, a), np.vdot(a[0, 0], 2)), cplx(2, 3), cplx(3, 2)),
    Case(
        "kron",
        lambda np, a, b: (np.kron(a, b), np.kron(b, a.T), np.kron(b[0], a), np.kron(a[:0], b)),
        real(2, 3),
        cplx(2),
    ),
    Case(
        "cross",
        lambda np, a, b: (np.cross(a, b), np.cross(b, [1, 2, 3]), np.cross(a.T, b, 0, -1, 0)),
        real(4, 3),
        cplx(3),
    ),
    Case("cross", lambda np, a, b: np.cross(a, b, axis=0), real(3, 2, 1), real(3, 4)),
    Case(
        "trace ndarray.trace",
        lambda np, a: (np.trace(a), a.trace(1, 2, 0), np.trace(a[0], -1, dtype=complex), a.trace(9)),
        real(2, 3, 4),
    ),
    Case("trace", lambda np, a, out: np.trace(a, out=out), real(2, 2, 3), real(3)),
    Case("matmul", lambda np, a, b: np.matmul(a, b, axes=[(0, 1), (-1, 0), (2, 0)]), real(2, 3, 5), real(4, 5, 3)),
    Case("matmul", lambda np, a, b: np.matmul(a, b, axes=[(1, 0), (0,), (0,)]), real(3, 2, 5), real(3)),
    Case(
        "vecdot",
        lambda np, a, b: (np.vecdot(a, b), np.vecdot(b, a), np.vecdot(a, a[::-1]), np.vecdot(b, b)),
        cplx(2, 3),
        cplx(3),
    ),
    Case("vecdot", lambda np, a, b: [np.vecdot(a, b, **o) for o in CORE_AXES], cplx(3, 3), real(3, 3)),
    Case("vecdot", lambda np, a, out: np.vecdot(a, a, axis=0, out=out), real(2, 3), real(3)),
    Case(
        "matvec vecmat",
        lambda np, a, b: (np.matvec(a, b), np.matvec(a, b[0]), np.vecmat(b, a), np.vecmat(b[0], a[0])),
        cplx(2, 3, 3),
        cplx(2, 3),
    ),
    Case("matvec", lambda np, a, b: np.matvec(a, b, axes=[(1, 0), 0, 0]), real(3, 4, 2), real(3, 2)),
    Case(
        "linalg.multi_dot",
        lambda np, a, b, v: [np.linalg.multi_dot(f) for f in ([a, b], [a, b, a, v], [v, b, a, v], [v, b, a])],
        real(2, 3),
        cplx(3, 2),
        real(3),
    ),
    Case("linalg.multi_dot", lambda np, a, out: np.linalg.multi_dot([a, a.T, a], out=out), real(2, 3), real(2, 3)),
    Case(
        "linalg.matmul linalg.outer linalg.tensordot linalg.cross linalg.trace linalg.vecdot",
        lambda np, a, v: (
            np.linalg.matmul(a, v),
            np.linalg.outer(v, v),
            np.linalg.tensordot(a, v, axes=1),
            np.linalg.cross(a, v, axis=-1),
            np.linalg.trace(a, offset=1),
            np.linalg.vecdot(a, a, axis=1),
        ),
        cplx(2, 4, 3),
        real(3),
    ),
]
if numpy.lib.NumpyVersion(numpy.__version__) < "2.5.0":  # which drops vectors in the plane
    CASES.append(
        Case(
            "cross",
            lambda np, a, b: (np.cross(a, b), np.cross(b, a), np.cross(a, b[:2]), np.cross(a[0], a[1])),
            real(4, 2),
            real(3),
        )
    )

VALUES = [
    Case("dot", lambda np, a: (np.dot(a, 2.0), np.dot(2, a), np.dot(a[0], a)), real(2)),
    Case("matmul", lambda np, a: (a @ a, np.dot(a > 1, a > 1)), [[1, 2], [3, 4]]),
    Case(
        "kron",
        lambda np, a: (np.kron(a, a), np.trace(a), np.vdot(a, a), np.cross(a, a[::-1])),
        numpy.int8([[1, 2, 3], [4, 5, 7]]),
    ),
    Case("vecdot", lambda np, a: (np.vecdot(a, a), np.vecdot(a > 1, a > 1)), numpy.int8([[1, 2], [3, 4]])),
]

INVALID = [
    Case("matmul", lambda np, a, b: a @ b, real(2, 3), real(4, 2)),
    Case("matmul", lambda np, a, b: a @ b, real(2, 3), real(1, 2)),
    Case("matmul", lambda np, a: a @ 2.0, real(2, 2)),
    Case("dot", lambda np, a, b: np.dot(a, b), real(3), real(4)),
    Case("tensordot", lambda np, a, b: np.tensordot(a, b), real(2, 3), real(3, 2)),
    Case("vdot", lambda np, a: np.vdot(a, a[:1]), real(3)),
    Case("cross", lambda np, a: np.cross(a, a), real(4)),
    Case("trace", lambda np, a: np.trace(a), real(4)),
    Case("vecdot", lambda np, a: np.vecdot(a, a[:, :1]), real(2, 3)),
    Case("vecdot", lambda np, a: np.vecdot(a, 2.0), real(3)),
    Case("matvec", lambda np, a: np.matvec(a, a), real(3)),
    Case("matmul", lambda np, a: np.matmul(a, a, axis=0), real(3, 3)),
    Case("linalg.multi_dot", lambda np, a: np.linalg.multi_dot([a, a, a]), real(3)),
    Case("linalg.outer", lambda np, a: np.linalg.outer(a, a), real(2, 2)),
]
