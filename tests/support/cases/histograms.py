import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(45)
SLOTS = numpy.array([3, 0, 3, 1, 5, 0])
EDGES = numpy.array([-1.5, -0.25, 0.5, 1.75])
EXACT = numpy.arange(1, 13) / 4  # their sums do not round in single precision
ON_EDGES = numpy.array([0.0, 0.1, 0.2, 0.3, 0.6, 0.7, 1.0, 1.0, -3.0, numpy.nan, numpy.inf])

CASES = [
    Case(
        "bincount", lambda np, w: (np.bincount(SLOTS, w), np.bincount(np.array(SLOTS), weights=w, minlength=9)), real(6)
    ),
    Case(
        "histogram",
        lambda np, x, w: [np.histogram(x, 4, density=d, weights=v) for d in (False, True) for v in (None, w)],
        real(3, 4),
        EXACT.reshape(3, 4),
    ),
    Case("histogram", lambda np, x, w, e: np.histogram(x, e, density=True, weights=w), real(12), EXACT, EDGES),
    Case("histogram", lambda np, x, r: np.histogram(x, 3, (r[0], r[1]), True), real(12), [-1.0, 1.5]),
    Case("histogram", lambda np, x, z: (np.histogram(x, 3, weights=z), np.histogram(x[:1], 3)), real(8), cplx(8)),
    Case(
        "histogram_bin_edges histogram",
        lambda np, x, e: (
            *(np.histogram_bin_edges(x, bins) for bins in (3, "auto", "doane", e)),
            np.histogram(x, "sqrt", (-1, e[-1]), density=True),
            np.histogram(x[:0], 2),
        ),
        real(20),
        EDGES,
    ),
    Case(
        "histogram2d",
        lambda np, x, y, w, e: [np.histogram2d(x, y, b, density=True, weights=w) for b in (2, [2, 3], e, [e, 2])],
        real(12),
        real(12),
        positive(12),
        EDGES,
    ),
    Case(
        "histogramdd",
        lambda np, x, w, e: (
            np.histogramdd(x, (2, e, 1), [None, None, (e[0], 2)], True, w),
            np.histogramdd([x[:, 0], x[:, 1]], 2),
            np.histogramdd(x[:, 0], np.array([3]), weights=w),
        ),
        real(10, 3),
        positive(10),
        EDGES,
    ),
]

VALUES = [
    Case("bincount", lambda np, i: (np.bincount(i), np.bincount(i > 2, i), np.bincount(i[:0], minlength=2)), SLOTS),
    Case("histogram", lambda np, x: (np.histogram(x, 10, (0, 1)), np.histogram(x, [0, 0.2, 0.2, 1, 1])), ON_EDGES),
    Case("histogram histogramdd", lambda np, i: (np.histogram(i, 5, weights=i), np.histogramdd(i, 5)), SLOTS),
]

INVALID = [
    Case("bincount", lambda np, w: np.bincount(-SLOTS, w), real(6)),
    Case("bincount", lambda np, w: np.bincount(SLOTS, w), real(5)),
    Case("bincount", lambda np, w: np.bincount(SLOTS, w), cplx(6)),
    Case("bincount", lambda np, x: np.bincount(x), positive(3)),
    Case("histogram", lambda np, x: np.histogram(x), ON_EDGES),
    Case("histogram", lambda np, x: np.histogram(x, 0), real(3)),
    Case("histogram", lambda np, x: np.histogram(x, [1, 0, 2]), real(3)),
    Case("histogram", lambda np, x: np.histogram(x, range=(1, 0)), real(3)),
    Case("histogram", lambda np, x: np.histogram(x, "auto", weights=x), real(3)),
    Case("histogram_bin_edges", lambda np, x: np.histogram_bin_edges(x, "best"), real(3)),
    Case("histogram2d", lambda np, x: np.histogram2d(x, x[1:]), real(3)),
    Case("histogramdd", lambda np, x: np.histogramdd(x, (2, 2, 2)), real(3, 2)),
]
