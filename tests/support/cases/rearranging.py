import numpy
from numpy import s_
from oracle import Case, cplx, real, reseed

reseed(33)
WIDTHS = (1, ((0, 2), (3, 0)), ((11, 1), (2, 13)))


def padded(mode, x, **options):
    return Case("pad", lambda np, x: [np.pad(x, width, mode, **options) for width in WIDTHS], x, tolerance=10)


def scaled_edge(row, width, axis, options):
    row[: width[0]] = row[width[0]] * options["factors"][axis]


CASES = [
    Case("roll", lambda np, x: (np.roll(x, -1), np.roll(x.T, 5, 0), np.roll(x, 0, 1), np.roll(x[0, 0], 1)), cplx(3, 4)),
    Case("roll", lambda np, x: (np.roll(x, (1, 2), (0, -1)), np.roll(x, (1, 2), 1), np.roll(x[:0], 1, 0)), real(3, 4)),
    Case("tile", lambda np, x: (np.tile(x, 2), np.tile(x.T, (2, 1, 3)), np.tile(x, 1), np.tile(x, (0, 2))), real(2, 3)),
    Case("tile", lambda np, x: (np.tile(x[0], ()), np.tile(x[0], 3), np.tile([x[1], 1], (2, 2))), real(2)),
    Case("repeat", lambda np, x: (np.repeat(x, 2), np.repeat(x, [2], -1), np.repeat(x[0, 0], 3)), cplx(2, 3)),
    Case("ndarray.repeat", lambda np, x: (x.repeat([1, 0, 2], 1), x.T.repeat(0, 1), x[:0].repeat(2)), real(2, 3)),
    Case("resize", lambda np, x: [np.resize(x.T, shape) for shape in ((3, 5), 4, (), (0, 2))], real(2, 3)),
    Case("resize", lambda np, x: np.resize(x[:0], 3), real(2)),
    Case(
        "delete",
        lambda np, x: [np.delete(x, obj, axis) for obj in (1, [0, 0, -1], s_[::2], []) for axis in (None, 1)],
        real(3, 4),
    ),
    Case("delete", lambda np, x: (np.delete(x, x > 0), np.delete(x, np.argmax(x))), real(5)),
    Case(
        "insert",
        lambda np, x, v: (np.insert(x, 1, v), np.insert(x, 1, v, 1), np.insert(x, [1], v, 1), np.insert(x, -1, [])),
        real(3, 4),
        real(3),
    ),
    Case(
        "insert",
        lambda np, x, v: (np.insert(x, [3, 0, 0], v, 1), np.insert(x.T, s_[::2], v[0], 0), np.insert([1.0], 1, v)),
        cplx(3, 4),
        real(3),
    ),
    Case(
        "block",
        lambda np, x: (np.block([[x, x], [x[0], 1, x[1, :2]]]), np.block([[[x[0, 0]]], [[2]]]), np.block(x.T)),
        real(2, 3),
    ),
    *(padded(mode, cplx(3, 4)) for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "mean")),
    *(padded(mode, real(3, 4)) for mode in ("maximum", "minimum", "median")),
    *(padded(mode, real(3, 4), stat_length=((1, 2), (9, 3))) for mode in ("maximum", "mean", "median")),
    *(padded(mode, real(rows, 4), reflect_type="odd") for mode in ("reflect", "symmetric") for rows in (1, 3)),
    Case(
        "pad",
        lambda np, x, v: (
            np.pad(x.T, (1, 2), constant_values=v),
            np.pad(x, [[1], [2]], constant_values=((v[0], 1), (2, v[1]))),
            np.pad([1.0, 2.0], 1, constant_values=v[0]),
            np.pad(x, (2, 3), "linear_ramp", end_values=(v[0], 1)),
        ),
        real(2, 3),
        real(2),
    ),
    Case(
        "pad",
        lambda np, x: (np.pad(x[0, 0], 1), np.pad(x[:0], ((0, 0), (1, 1)), "edge"), np.pad(x, 1, "empty")[1:-1, 1:-1]),
        real(2, 3),
    ),
    Case("pad", lambda np, x: np.pad(x, {-1: (1, 2)}), real(2, 3), since="2.4.0"),
    Case(
        "pad",
        lambda np, x, v: [np.pad(y, (1, 2), scaled_edge, factors=v) for y in (x, numpy.ones(2, x.dtype))],
        real(2, 3),
        real(2),
    ),
]

VALUES = [
    Case(
        "pad",
        lambda np, n: [np.pad(n, 3, mode) for mode in ("mean", "median", "linear_ramp", "maximum", "reflect")],
        numpy.array([[3, -8, 6], [1, 7, 12]]),
    ),
    Case(
        "insert roll pad take",
        lambda np, x: [
            y.flags.c_contiguous
            for y in (np.insert(x.T, 0, 1, 1), np.roll(x.T, 1, 0), np.pad(x.T, 1), x.take([0, 1], 1))
        ],
        real(2, 3),
    ),
]

INVALID = [
    Case("roll", lambda np, x: np.roll(x, 1, 1), real(2)),
    Case("roll", lambda np, x: np.roll(x, [[1]], 0), real(2)),
    Case("tile", lambda np, x: np.tile(x, -1), real(2)),
    Case("tile", lambda np, x: np.tile(x, 1.5), real(2)),
    Case("repeat", lambda np, x: np.repeat(x, -1), real(2)),
    Case("repeat", lambda np, x: np.repeat(x, [1, 2, 3]), real(2)),
    Case("resize", lambda np, x: np.resize(x, (2, -1)), real(2)),
    Case("delete", lambda np, x: np.delete(x, 2), real(2)),
    Case("insert", lambda np, x: np.insert(x, 3, 1), real(2)),
    Case("insert", lambda np, x: np.insert(x, [0, 1], x), real(3)),
    Case("block", lambda np, x: np.block([x, [x]]), real(2)),
    Case("block", lambda np, x: np.block((x, x)), real(2)),
    Case("block", lambda np, x: np.block([x, []]), real(2)),
    Case("pad", lambda np, x: np.pad(x, -1), real(2)),
    Case("pad", lambda np, x: np.pad(x, 1.0), real(2)),
    Case("pad", lambda np, x: np.pad(x, 1, "mirror"), real(2)),
    Case("pad", lambda np, x: np.pad(x, 1, "edge", constant_values=1), real(2)),
    Case("pad", lambda np, x: np.pad(x[:0], 1, "edge"), real(2)),
    Case("pad", lambda np, x: np.pad(x, 1, "maximum", stat_length=0), real(2)),
]
