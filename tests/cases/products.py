from oracle import Case, cplx, real, reseed

reseed(3)
SHAPES = [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 4)), ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((5, 2, 3), (3,))]
BATCHED = [((3,), (5, 3, 4)), ((2, 3), (5, 3, 4)), ((5, 1, 2, 3), (2, 3, 4)), ((2, 0), (0, 3))]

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
]

VALUES = [Case("matmul", lambda np, a: (a @ a, np.dot(a > 1, a > 1)), [[1, 2], [3, 4]])]

INVALID = [
    Case("matmul", lambda np, a, b: a @ b, real(2, 3), real(4, 2)),
    Case("matmul", lambda np, a, b: a @ b, real(2, 3), real(1, 2)),
    Case("matmul", lambda np, a: a @ 2.0, real(2, 2)),
    Case("dot", lambda np, a, b: np.dot(a, b), real(3), real(4)),
    Case("tensordot", lambda np, a, b: np.tensordot(a, b), real(2, 3), real(3, 2)),
]
