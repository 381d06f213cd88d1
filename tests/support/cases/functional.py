import numpy
from oracle import Case, cplx, real, reseed

reseed(35)


def ufunc_of_python(np, x, y):
    f = np.frompyfunc(lambda a, b: a * b + y[0], 2, 1)
    results = f(x, y), f.outer(y, [1, 2]), f.accumulate(y, dtype=object)
    return [result.astype(x.dtype) for result in results]


CASES = [
    Case(
        "apply_along_axis",
        lambda np, x, c: np.apply_along_axis(lambda row, k, c: np.outer(row, row) * k * c, 1, x, 2, c=c[0]),
        real(2, 3, 2),
        real(1),
    ),
    Case(
        "apply_along_axis",
        lambda np, x: (
            np.apply_along_axis(np.sum, 0, x),
            np.apply_along_axis(lambda row: [row[0], row[1] * row[0]], -1, x),
            np.apply_along_axis(lambda row: row[0] * x[0, 0], 0, numpy.ones(3, x.dtype)),
        ),
        cplx(2, 3),
    ),
    Case(
        "apply_over_axes",
        lambda np, x: (
            np.apply_over_axes(np.sum, x, [0, -1]),
            np.apply_over_axes(lambda y, axis: y.cumsum(axis) * x[0, 0], numpy.ones((2, 2)), 1),
        ),
        real(2, 3, 2),
    ),
    Case(
        "piecewise",
        lambda np, x: (
            np.piecewise(x, [x < 0, x < -1, x > 9], [lambda v: v * v, x[0], lambda v: 1 / 0, np.sin]),
            np.piecewise(x, x > 0, [lambda v, a, b: v * a + b], x[1], b=x[2]),
            np.piecewise(x[0], [x[0] < 0, x[0] >= 0], [np.sin, np.cos]),
            np.piecewise(numpy.ones(2), [True, False], [lambda v: v * x[0]]),
        ),
        real(8),
    ),
    Case(
        "fromfunction",
        lambda np, x: (
            np.fromfunction(lambda i, j, k: i * x[0, 0] + j * k, (2, 3), k=x[0, 1]),
            np.fromfunction(lambda i, j: x[j, i], (2, 2), dtype=int),
        ),
        real(2, 2),
    ),
    Case(
        "fromiter",
        lambda np, x: (
            np.fromiter((v * v for v in x[0]), float),
            np.fromiter(x.flat, complex, 4),
            np.fromiter(([v, 1] for v in x[1]), (float, 2)),
        ),
        real(2, 3),
    ),
    Case(
        "vectorize",
        lambda np, x, y: np.vectorize(lambda a, b: (a * b if a > 0 else b * b, a > 0))(x.T, y),
        real(2, 3),
        real(2),
        tolerance=10,
    ),
    Case(
        "vectorize",
        lambda np, x: (np.vectorize(lambda a: a * x[0])([1.0, 2.0]), np.vectorize(np.sin)(x[0])),
        real(2),
        tolerance=1e3,  # in single precision, NumPy widens a result that was rounded to it
    ),
    Case(
        "vectorize",
        lambda np, x, z: (
            np.vectorize(lambda a, c: a * c[0], excluded={"c"})(x, c=x),
            np.vectorize(lambda c, a: a * c[0], excluded=[0], cache=True)(z, a=z),
            np.vectorize(otypes=[complex])(lambda a: a)(x),
            np.vectorize(lambda a: a, otypes="d")(x[:0]),
        ),
        real(3),
        cplx(2),
    ),
    Case(
        "vectorize",
        lambda np, x, y: (
            np.vectorize(lambda a, b: (a @ b, a * b), signature="(n), (n) -> (), (n)")(x, y),
            np.vectorize(lambda a: np.r_[a, y[0]], signature="(n)->(k)")(y),
            np.vectorize(np.sum, signature="(n)->()")(y[0]),
            np.vectorize(lambda a: a, signature="(n)->(n)", otypes=[float])(y[:0]),
        ),
        real(2, 1, 3),
        real(2, 3),
    ),
    Case("frompyfunc", ufunc_of_python, real(2, 3), real(3)),
]

VALUES = [
    Case("apply_along_axis", lambda np, x: np.apply_along_axis(lambda row: "ab", 0, x), real(2, 3)),
    Case(
        "vectorize", lambda np, x: (np.vectorize(len)(["a", "bb"]), np.vectorize(lambda n: "ab" * n)([1, 2])), real(1)
    ),
    Case("vectorize", lambda np, x: np.vectorize(lambda a: a if a > 0 else 0)(x), [-1.0, 2.5]),
    Case("fromiter", lambda np, x: (np.fromiter(range(3), int), np.fromiter(x, int), np.fromiter("ab", "U1")), real(3)),
]

INVALID = [
    Case("apply_along_axis", lambda np, x: np.apply_along_axis(np.sum, 0, x[:, :0]), real(2, 3)),
    Case("apply_along_axis", lambda np, x: np.apply_along_axis(np.sum, 2, x), real(2, 3)),
    Case("apply_over_axes", lambda np, x: np.apply_over_axes(lambda y, axis: y.sum(), x, 0), real(2, 3)),
    Case("piecewise", lambda np, x: np.piecewise(x, [x < 0], [1, 2, 3]), real(2)),
    Case("fromiter", lambda np, x: np.fromiter(x, float, 3), real(2)),
    Case("fromiter", lambda np, x: np.fromiter(x, float), real(2, 2)),
    Case("vectorize", lambda np, x: np.vectorize(np.sin)(x[:0]), real(2)),
    Case("vectorize", lambda np, x: np.vectorize(lambda a: x)(x), real(2)),
    Case("vectorize", lambda np, x: np.vectorize(np.dot, signature="(n),(n)->()")(x, x[1:]), real(3)),
    Case("vectorize", lambda np, x: np.vectorize(np.sum, signature="(m,n)->()")(x), real(3)),
    Case("vectorize", lambda np, x: np.vectorize(np.dot, signature="(n),(n)->()")(x), real(3)),
]
