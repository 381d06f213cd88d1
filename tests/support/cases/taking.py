import numpy
from oracle import Case, cplx, real, reseed

reseed(31)
GAPS = numpy.array([0, 1, 0, 1, 0, 0])


def taken_row_is_a_copy(np, x):
    row = np.take(x, 1, 0)
    row[0] = 5
    return x, row


CASES = [
    Case("take", lambda np, x: (np.take(x, 1), np.take(x, [[1, 1], [0, -1]], 1), np.take(x.T, [0, 5.5])), cplx(3, 4)),
    Case("take", lambda np, x: (np.take(x, [-1, 9], mode="clip"), np.take(x, np.array([-8, 9]), mode="wrap")), real(6)),
    Case("take", lambda np, x: (np.take(x, [8], mode=0), np.take(x[0], 0, axis=0), np.take(x, [])), real(6)),
    Case("take", lambda np, x: (np.take(x, x > 0), np.take([x[0], 1.0, x[1]], np.argmax(x))), real(3)),
    Case("take", lambda np, x: np.take(x[:0], [7], axis=1), real(3, 4)),
    Case("take", taken_row_is_a_copy, real(3, 4)),
    Case("ndarray.take", lambda np, x, out: (x.T.take([1, 0, 1], 0, out), out), real(2, 3), real(3, 2)),
    Case(
        "take_along_axis",
        lambda np, x: (
            np.take_along_axis(x, np.argsort(x, 0), 0),
            np.take_along_axis(x, numpy.array([[0, 0, -1]]), -1),
            np.take_along_axis(x.T, numpy.array([5, 5]), None),
        ),
        real(3, 4),
    ),
    Case("take_along_axis", lambda np, x: np.take_along_axis(x, numpy.array([[0], [2]])), real(2, 3), since="2.3.0"),
    Case("compress", lambda np, x: (np.compress([1, 0, 1], x, 0), np.compress([0, 1], x)), real(3, 4)),
    Case(
        "ndarray.compress",
        lambda np, x, out: (x.compress([True, False, True, False], 1, out), out),
        real(2, 3),
        real(2, 2),
    ),
    Case("extract", lambda np, x: (np.extract(x > 0, x), np.extract(x.T > 0, [x, x])), real(3, 4)),
    Case(
        "choose",
        lambda np, x: (np.choose([0, 1, 1], [x[0], 2.0]), np.choose(0, [x[0, 0], 1.0]), np.choose([[0], [1]], x)),
        real(2, 3),
    ),
    Case(
        "choose ndarray.choose",
        lambda np, x, z: (np.choose([5, -1, 0], [x, z], mode="wrap"), np.array([5, -1, 0]).choose((x, z), mode="clip")),
        real(3),
        cplx(3),
    ),
    Case("choose", lambda np, x, out: (np.choose(x > 0, [x * x, x], out), out), real(4), real(4)),
    Case(
        "select",
        lambda np, x: (
            np.select([x > 1, x > 0], [x, x * x], x[0, 0]),
            np.select(x > 0, x),
            np.select([True], [x[0, 1]]),
        ),
        real(3, 4),
    ),
    Case("trim_zeros", lambda np, x: [np.trim_zeros(x * GAPS, trim) for trim in ("fb", "f", "B")], real(6)),
    Case("trim_zeros", lambda np, x: (np.trim_zeros(x * 0), np.array(np.trim_zeros([0, x[0], 0]))), real(2)),
    Case(
        "trim_zeros",
        lambda np, x: [np.trim_zeros(x * GAPS * GAPS[:3, None], axis=axis) for axis in (None, 0, -1)],
        real(3, 6),
        since="2.2.0",
    ),
    Case("diag", lambda np, x: (np.diag(x[0]), np.diag(x[0], 2), np.diag(x, -1), np.diag(x[0, :0], 1)), cplx(3, 4)),
    Case(
        "diagflat", lambda np, x: (np.diagflat(x.T, -2), np.diagflat([x[0, 0]]), np.diagflat([x[0], x[1]])), real(2, 2)
    ),
    Case("tril triu", lambda np, x: (np.tril(x), np.triu(x, 1), np.tril(x[0, 0], -1), np.triu(x.T, -1)), real(2, 3, 4)),
]

VALUES = [
    Case("select choose", lambda np, x: (np.select([x > 0], ["a"], "b"), np.choose(x > 0, ["a", "b"])), real(4)),
    Case("select choose", lambda np, x: (np.select([x > 0], [1.5]), np.choose(x > 0, [1, 2])), real(4)),
    Case("tril triu diag", lambda np, x: (np.tril(x > 0), np.triu(x / 0), np.diag(x[0] > 0)), real(3, 3)),
]

INVALID = [
    Case("take", lambda np, x: np.take(x, [3]), real(3)),
    Case("take", lambda np, x: np.take(x, numpy.array([1.0])), real(3)),
    Case("take", lambda np, x: np.take(x, [1], mode="near"), real(3)),
    Case("take", lambda np, x: np.take(x[:0], [0], mode="wrap"), real(3)),
    Case("take", lambda np, x: np.take(x, [0], out=np.zeros(2)), real(3)),
    Case("take_along_axis", lambda np, x: np.take_along_axis(x, numpy.array([0]), 1), real(2, 2)),
    Case("take_along_axis", lambda np, x: np.take_along_axis(x, x > 0, 1), real(2, 2)),
    Case("compress", lambda np, x: np.compress([0, 0, 1], x), real(2)),
    Case("compress", lambda np, x: np.compress([[1]], x), real(2)),
    Case("choose", lambda np, x: np.choose([0, -1], [x, x]), real(2)),
    Case("choose", lambda np, x: np.choose([0, 2], [x, x]), real(2)),
    Case("select", lambda np, x: np.select([x], [x]), real(2)),
    Case("select", lambda np, x: np.select([x > 0], [x, x]), real(2)),
    Case("diag", lambda np, x: np.diag(x), real(2, 2, 2)),
    Case("tril", lambda np, x: np.tril(x[0]), real(2)),
]
