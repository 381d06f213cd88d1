import numpy
from oracle import Case, cplx, real, reseed

reseed(40)
ODD = numpy.array([[numpy.inf, 1.0, numpy.nan, 1.0], [3.0, -numpy.inf, 0.0, 3.0]])
TIED = numpy.array([[2, 0, 2, 1, 0, 2], [1, 1, 0, 1, 0, 0]])


def sorted_in_place(np, x):
    x[1:, ::2].sort(axis=0)
    x.sort(kind="stable")
    return x


def partitioned_in_place(np, x):
    x[::-1].partition([1, -2], axis=0)
    return x


CASES = [
    Case("sort", lambda np, x: [np.sort(x, axis) for axis in (-1, 0, 1, None)], real(2, 3, 4)),
    Case("sort", lambda np, x: (np.sort(x.T, kind="heapsort"), np.sort([x[0, 1], 0.5, x[1, 1]])), real(3, 4)),
    Case("top_k", lambda np, x: (np.top_k(x, 2), np.top_k(x, 3, axis=None, mode="smallest")), real(3, 4)),
    Case("minmax", lambda np, x: (np.minmax(x), np.minmax(x, 1, keepdims=True)), real(3, 4)),
    Case("sort", lambda np, x: np.sort(a=x, axis=0, stable=True), real(3, 4), since="2.0.0"),
    Case("sort sort_complex", lambda np, z, x: (np.sort(z), np.sort_complex(z), np.sort_complex(x)), cplx(5), real(4)),
    Case("sort partition", lambda np, x: (np.sort(x), np.sort(x, 0), np.partition(x, 1)), real(0, 3)),
    Case("msort", lambda np, x: np.msort(x), real(3, 2)),
    Case("ndarray.sort", sorted_in_place, real(4, 3)),
    Case("ndarray.partition", partitioned_in_place, real(6, 2)),
    Case("partition", lambda np, x: (np.partition(x, 3), np.partition(x, (0, -2), 0)), real(4, 7)),
    Case("partition", lambda np, x: np.partition(x, 150, axis=None), real(400).argsort().reshape(20, 20) / 100),
    Case("argsort ndarray.argsort", lambda np, x: x[x.argsort()] * np.argsort(-x), real(5)),
]

VALUES = [
    Case("sort argsort", lambda np, x: (np.sort(x), np.argsort(x, kind="stable"), np.argsort(x[0, 0])), ODD),
    Case("sort argsort", lambda np, x: (np.sort(x > 0), np.argsort(x, None, "stable")), TIED),
    Case(
        "argpartition ndarray.argpartition",
        lambda np, x: (np.argpartition(x, 3)[:, 3], x.argpartition(0, 0)),
        real(2, 6),
    ),
    Case("lexsort", lambda np, k, x: (np.lexsort(k), np.lexsort((x, *k)), np.lexsort([k, -k], axis=0)), TIED, real(6)),
    Case("lexsort", lambda np, x: np.lexsort(x), real(3)),
    Case(
        "searchsorted ndarray.searchsorted",
        lambda np, a, v: (np.searchsorted(a, v), a.searchsorted(v, "right"), np.searchsorted(a, 1), a.searchsorted([])),
        [0.0, 1.0, 1.0, 3.0],
        ODD,
    ),
    Case("searchsorted", lambda np, a, v: np.searchsorted(a, v, sorter=np.argsort(a)), real(6), real(2, 2)),
    Case(
        "digitize",
        lambda np, x, b: [np.digitize(v, b[::s], right) for v in (x, 1.0) for s in (1, -1) for right in (False, True)],
        ODD,
        [0.0, 1.0, 1.0, 3.0],
    ),
    Case("count_nonzero", lambda np, x: (np.count_nonzero(x), np.count_nonzero(x, 1, keepdims=True)), ODD),
    Case(
        "argwhere flatnonzero", lambda np, x: [f(v) for f in (np.argwhere, np.flatnonzero) for v in (x, x[0, 1])], ODD
    ),
]

INVALID = [
    Case("sort", lambda np, x: np.sort(x, 1), real(3)),
    Case("sort", lambda np, x: np.sort(x), real()),
    Case("sort", lambda np, x: np.sort(x, kind="bubble"), real(3)),
    Case("argsort", lambda np, x: np.argsort(x, order="name"), real(3)),
    Case("ndarray.sort", lambda np, x: x.sort(axis=None), real(3)),
    Case("ndarray.sort", lambda np, x: np.broadcast_to(x, (2, 3)).sort(), real(3)),
    Case("partition", lambda np, x: np.partition(x, 3), real(3)),
    Case("argpartition", lambda np, x: np.argpartition(x, 1.0), real(3)),
    Case("lexsort", lambda np, x: np.lexsort((x, x[1:])), real(3)),
    Case("searchsorted", lambda np, x: np.searchsorted(x, 0.0), real(3, 2)),
    Case("searchsorted", lambda np, x: np.searchsorted(x, 0.0, side="middle"), real(3)),
    Case("digitize", lambda np, x: np.digitize(x, [0, 2, 1]), real(3)),
]
