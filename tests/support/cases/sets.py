import numpy
from oracle import Case, cplx, real, reseed

reseed(46)
# Duplicates come from indexing, so that they stay duplicates when the inputs are perturbed.
PICKS = numpy.array([[3, 0, 3, 0], [1, 4, 1, 4], [3, 0, 3, 0]])
ODD = numpy.array([2.0, numpy.nan, -numpy.inf, 2.0, numpy.nan, 0.0])
EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}


def operations(np, a, b, **options):
    return (
        np.union1d(a, b),
        np.intersect1d(a, b, **options),
        np.intersect1d(a, b, return_indices=True, **options),
        np.setdiff1d(a, b, **options),
        np.setxor1d(a, b, **options),
    )


def named(np, x):
    return np.unique_all(x), np.unique_counts(x), np.unique_inverse(x), np.unique_values(x)


OPERATIONS = "union1d intersect1d setdiff1d setxor1d"
NAMED = "unique_all unique_counts unique_inverse unique_values"

CASES = [
    Case("unique", lambda np, x: [np.unique(x[PICKS], axis=a, **EVERYTHING) for a in (None, 0, -1)], real(5)),
    Case("unique", lambda np, z: (np.unique(z[PICKS]), np.unique(z[PICKS], axis=1, return_counts=True)), cplx(5)),
    Case("unique", lambda np, x: [np.unique(y, **EVERYTHING) for y in (x[0], x[:0], [x[1], 0.5, x[1]])], real(2)),
    Case("unique", lambda np, x: np.unique(x[:, PICKS], axis=1, return_inverse=True), real(2, 5)),
    Case("unique", lambda np, x: np.unique(x[PICKS], sorted=False), real(5), since="2.3.0"),
    Case("unique", lambda np, x: [np.unique(x, axis=a, **EVERYTHING) for a in (0, 1)], real(0, 3)),
    Case(NAMED, lambda np, x: named(np, x[PICKS]), real(5)),
    Case(OPERATIONS, lambda np, x: operations(np, x[PICKS], x[[2, 4, 4, 3]]), real(5)),
    Case(OPERATIONS, lambda np, x: operations(np, x[:4], x[:1:-1], assume_unique=True), cplx(6)),
    Case(OPERATIONS, lambda np, x: (operations(np, x, []), operations(np, [1, 5], x[:0])), real(3)),
]

VALUES = [
    Case("unique", lambda np, x: [np.unique(x, equal_nan=e, **EVERYTHING) for e in (True, False)], ODD),
    Case("unique", lambda np, x: (np.unique(x, axis=0), np.unique(x.reshape(2, 3).T, axis=0)), ODD),
    Case(NAMED, lambda np, x, i, z: (named(np, x), named(np, i), np.unique_values(z[i])), ODD, PICKS, cplx(5)),
    Case(
        OPERATIONS, lambda np, x, i: (operations(np, x, i), operations(np, i, [0, 7]), operations(np, x, x)), ODD, PICKS
    ),
    Case("isin", lambda np, x, i: (np.isin(i, x), np.isin(x, x, invert=True), np.isin(2, i, kind="table")), ODD, PICKS),
    Case("isin", lambda np, x: (np.isin(x, []), np.isin(x, {2.0}), np.isin(x[0], [x[3]])), ODD),
    Case("in1d", lambda np, x, i: np.in1d(i, x, invert=True), ODD, PICKS),
]

INVALID = [
    Case("unique", lambda np, x: np.unique(x, axis=2), real(2, 2)),
    Case("isin", lambda np, x: np.isin(x, x, kind="table"), real(2)),
    Case("union1d", lambda np, x: np.union1d(x, [[1], [2, 3]]), real(2)),
]
