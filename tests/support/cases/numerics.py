import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(31)
INF, NAN = numpy.inf, numpy.nan
MODES = ("full", "same", "valid")
GRID = numpy.cumsum(positive(5)) - 4
SPECIAL = numpy.array([0.0, -0.0, 0.5, 1.5, -2.5, 2.675, 1234.5678, INF, -INF, NAN])


def named(name, *inputs, **options):
    return Case(name, lambda np, *xs: getattr(np, name)(*xs, **options), *inputs)


def slid(np, a, v):
    return [f(x, y, mode) for f in (np.convolve, np.correlate) for x, y in ((a, v), (v, a)) for mode in MODES]


def integrals(name):
    def function(np, y, x, table, dx):
        f = getattr(np, name)
        return f(y), f(y, x), f(y[0], x=x), f(y, table, axis=0), f(y, dx=dx, axis=0), f(y.T, x, axis=0), f(y[:, :1])

    return Case(name, function, real(3, 5), GRID, real(3, 5), 0.3)


def cleaned_in_place(np, x, fill):
    x[1], x[2] = NAN, INF
    np.nan_to_num(x[:4], copy=False, nan=fill, posinf=2 * fill)
    return x


def rounded_into(np, x, out):
    np.round(x, 1, out=out[0])
    np.fix(x, out[1])
    return out


def emath(name, *inputs):
    return Case(f"emath.{name}", lambda np, *xs: [getattr(np.emath, name)(x) for x in xs], *inputs)


CASES = [
    Case("convolve correlate", slid, real(7), real(4)),
    Case("convolve correlate", slid, cplx(6), cplx(3)),
    Case("convolve correlate", slid, real(4), cplx(4)),
    Case("convolve", lambda np, x: (np.convolve(x, [1, 2]), np.convolve(x[0], x), np.convolve([x[0], 1], x)), real(3)),
    named("interp", real(3, 4, low=-5, high=6), GRID, real(5)),
    Case(
        "interp",
        lambda np, x, xp, fp, a: np.interp(x, xp, fp, a[0].astype(complex), a[1].real),
        4 * real(8),
        GRID,
        cplx(5),
        cplx(2),
    ),
    Case("interp", lambda np, x, xp, fp, p: np.interp(x, xp, fp, period=p), 4 * real(9), 3 * real(5), real(5), -2.7),
    Case("interp", lambda np, x, fp: (np.interp(x[0], GRID, fp), np.interp(0.2, [-9, x[1]], fp[:2])), real(2), real(5)),
    Case("interp", lambda np, x, f: np.interp(x, x[:1] + 0.1, f[:1], right=f[1]), [0.0, -1.0, 2.0], real(2)),
    Case("interp", lambda np, x, fp: np.interp(x, x, fp), GRID, real(5)),
    Case("diff", lambda np, x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, 0), np.diff(x, 5)), cplx(3, 4)),
    Case("diff", lambda np, x, a, b: np.diff(x, axis=0, prepend=a, append=b), real(3, 2), 0.5, real(2, 2)),
    Case(
        "ediff1d", lambda np, x, a: (np.ediff1d(x), np.ediff1d(x, a, [a[0], 1]), np.ediff1d(a[0])), real(2, 2), real(2)
    ),
    *map(integrals, ("trapezoid", "trapz")),
    Case("gradient", lambda np, f, h: (np.gradient(f), np.gradient(f, h, edge_order=2)), cplx(3, 4), 0.4),
    Case("gradient", lambda np, f, h, x: np.gradient(f, x, h, axis=(-1, 0)), real(2, 3, 5), 0.4, GRID),
    Case("gradient", lambda np, f, x: np.gradient(f, x, axis=0, edge_order=2), real(5, 2), GRID),
    Case("gradient", lambda np, f, x: (np.gradient(f, x), np.gradient(f[:2], x[:2])), real(4), [0.0, 1.0, 2.0, 3.0]),
    Case("unwrap", lambda np, p: (np.unwrap(p), np.unwrap(p, 5.0, 0)), 6 * real(3, 5)),
    Case("unwrap", lambda np, p, period: np.unwrap(p, period=period), 3 * real(6), 1.7),
    Case("angle", lambda np, z, x: (np.angle(z), np.angle(z[0], deg=True), np.angle(x) * x), cplx(3), real(3)),
    named("sinc", [0.0, 1e-9, -0.01, 0.3, 0.55, 1.0, -4.2]),
    Case("sinc", lambda np, z: (np.sinc(z), np.sinc(z[0] / 9)), cplx(3)),
    Case("i0", lambda np, x: [np.i0(part) for part in (x[:3], x[3], x[4:])], [0.0, 0.4, -3.0, 9.0, -21.9, 22.1]),
    Case("kaiser", lambda np, b: (np.kaiser(5, b[0]), np.kaiser(4, beta=b[1]), np.kaiser(1, b[0])), [6.0, 0.0]),
    Case("nan_to_num", cleaned_in_place, real(5), 0.7),
    Case("nan_to_num", lambda np, z: np.nan_to_num(z + [0, NAN, complex(0, -INF)], neginf=-3), cplx(3)),
    Case("real_if_close", lambda np, x, z: (np.real_if_close(x + 0j), np.real_if_close(z)), real(3), cplx(3)),
    Case("real_if_close", lambda np, z: (np.real_if_close(z / 9, tol=0.5), np.real_if_close(z.real)), cplx(3)),
    *(emath(name, positive(2), [-1.5, 0.7], cplx(2), -0.4) for name in ("sqrt", "log", "log2", "log10")),
    *(emath(name, [0.3, -0.6], [-1.5, 0.7, 2.5], cplx(2)) for name in ("arcsin", "arccos", "arctanh")),
    Case("emath.logn", lambda np, n, x: (np.emath.logn(n, x), np.emath.logn(-n, n)), 2.5, [-1.5, 0.7]),
    Case("emath.power", lambda np, x, p: (np.emath.power(x, p), np.emath.power(abs(x), -2)), [-1.5, 0.7], real(2)),
    Case(
        "polyval",
        lambda np, p, x: (np.polyval(p, x), np.polyval(p, x[0, 0]), np.polyval([1, 2], x)),
        real(4),
        cplx(2, 2),
    ),
    Case("polyval", lambda np, p, x: (np.polyval(p, x), np.polyval(numpy.poly1d([1, 2]), x)), real(3, 2), real(2)),
    Case("polyadd polysub", lambda np, a, b: (np.polyadd(a, b), np.polysub(b, a), np.polysub(a, 2)), real(4), cplx(2)),
    Case(
        "polymul", lambda np, a, b: (np.polymul(a, b), np.polymul([0, 1, 2], a), np.polymul(a, b[0])), real(4), cplx(2)
    ),
    Case(
        "polydiv", lambda np, a, b: (np.polydiv(a, b), np.polydiv(b, a), np.polydiv(a, b[:1])), real(5), [2.0, 0.3, 1]
    ),
    Case("polyder", lambda np, p: [np.polyder(p, m) for m in (0, 1, 2, 5)], real(4)),
    Case("polyint", lambda np, p, k: (np.polyint(p), np.polyint(p, 2, k), np.polyint(p, 3, k[0])), cplx(3), real(2)),
    Case("poly", lambda np, x, z: (np.poly(x), np.poly(z), np.poly([z[0], z[0].conj()])), real(4), cplx(3)),
    Case("poly", lambda np, a, z: (np.poly(a), np.poly(z)), real(3, 3), cplx(2, 2)),
    Case("poly", lambda np, a: np.real(np.poly(a)), [[1.0, 1, 0], [0, 1, 0], [0, 0, 1]]),
    named("roots", [1.0, -0.5, -4.0, 1.0]),
    named("roots", [1.0, 0.5, 4.0, 1.0]),
    named("roots", cplx(4)),
    Case("roots", lambda np, p: np.sort(np.roots(p)), [1.0, -3.0, 2.0, 0.0]),
    Case("polyfit", lambda np, x, y: (np.polyfit(x, y, 2), np.polyfit(x, y[:, 0], 0)), GRID, cplx(5, 2)),
    Case("polyfit", lambda np, x, y, w: np.polyfit(x, y, 2, w=w, full=True), GRID, real(5), positive(5)),
    Case("polyfit", lambda np, x, y, w: np.polyfit(x, y, 1, w=w, cov=True), GRID, real(5, 2), positive(5)),
    Case("polyfit", lambda np, x, y: np.polyfit(x, y, 1, 1e-5, cov="unscaled"), GRID, real(5)),
]

VALUES = [
    Case("convolve correlate", slid, [1, 2, 3, 4], numpy.array([2, -1], "int8")),
    Case("convolve correlate", slid, [1.0, NAN, 2.0, 3.0, 4.0, 5.0], [INF, 1.0]),
    named("interp", [-INF, 0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, INF, NAN], [0, 1, 2, 3, 4], [0, INF, INF, 0, NAN]),
    named("interp", [0.5, 1, 1.5, 2, 3], [0, 1, 1, 2, 2], [1.0, 2, 5, 6, 9]),
    named("interp", [-3.0, 0.5, 3.0], [-INF, 0, 1, INF], real(4)),
    named("interp", real(4), GRID[::-1], real(5)),
    named("interp", real(0), GRID, real(5)),
    Case("diff", lambda np, x: (np.diff(x > 0), np.diff(x.astype(int), prepend=0.5)), real(5)),
    Case("gradient", lambda np, f: (np.gradient(f, np.arange(5)), np.gradient([1, 4, 9], f[0])), [1, 2, NAN, 4, 6]),
    Case("unwrap", lambda np, n: [np.unwrap(n, period=p) for p in (4, 5, 4.0)], [0, 2, 4, 2, 8, 1, -5, 2, 0]),
    named("unwrap", [0, 7, NAN, 1]),
    Case(
        "round around",
        lambda np, x: [np.round(x), np.around(x, 2), x.round(-2), np.round(x[6], 1)],
        SPECIAL,
    ),
    Case(
        "round", lambda np, z, n: (np.round(z, 2), np.round(z), n.round(), n.round(-1), z.round(30)), cplx(3), [15, -26]
    ),
    Case("round fix", rounded_into, 3 * real(3), real(2, 3)),
    Case("fix", lambda np, x: (np.fix(x), np.fix(x[4])), SPECIAL),
    Case("nan_to_num", lambda np, x: (np.nan_to_num(x), np.nan_to_num(x[-1]), np.nan_to_num(x > 0)), SPECIAL),
    Case("sinc i0 angle", lambda np, n: (np.sinc(n), np.i0(n), np.angle(n)), [0, 1, -30]),
    Case("isclose", lambda np, x: (np.isclose(x, x[:, None]), np.isclose(x, 1, 0.6), np.isclose(1, x[2])), SPECIAL),
    Case(
        "isclose",
        lambda np, x: (np.isclose(x, x, equal_nan=True), np.isclose(x[:2], [1], atol=x[:2])),
        SPECIAL[[2, 4, 9]] * 0,
    ),
    Case("allclose", lambda np, x: [np.allclose(x, x + 1e-9, equal_nan=flag) for flag in (False, True)], SPECIAL),
    Case("array_equal", lambda np, x: [np.array_equal(x, y, True) for y in (x + 0, x[1:], -x, [[1], []])], SPECIAL),
    Case("array_equiv", lambda np, x: [np.array_equiv(x, y) for y in ([x, x], x[1:], -x, "a")], real(3)),
    Case("isposinf isneginf", lambda np, x: (np.isposinf(x), np.isneginf(x), np.isposinf(x[7])), SPECIAL),
    Case("isreal iscomplex", lambda np, z: [f(x) for f in (np.isreal, np.iscomplex) for x in (z, z.real)], [1, 1j]),
    Case("polymul polydiv", lambda np, p: (np.polymul(p, p), np.polymul(p[:1], p), np.polydiv(p, [1, 1])), [0.0, 1, 1]),
    Case("roots poly", lambda np, p: (np.roots(p), np.roots(p[:1]), np.poly(p[:0]), np.poly([1, 2])), [0.0, 1, 2, 0]),
]

INVALID = [
    named("convolve", real(0), real(2)),
    named("convolve", real(2, 2), real(2)),
    named("correlate", real(2), real()),
    named("correlate", real(2), real(2), mode="none"),
    named("interp", real(2), GRID, real(4)),
    named("interp", cplx(2), GRID, real(5)),
    named("interp", real(2), GRID, real(5), period=0),
    named("interp", real(2), GRID, real(5), left=1j),
    named("diff", real()),
    named("diff", real(2), n=-1),
    named("ediff1d", [1, 2], real(2)),
    named("gradient", real(2), edge_order=2),
    named("gradient", real(3, 3), real(3)),
    named("gradient", real(3), real(4)),
    named("trapezoid", real(3), real(5)),
    named("round", real(2), decimals=1.5),
    named("i0", cplx(2)),
    named("isposinf", cplx(2)),
    named("isclose", real(2), real(3)),
    named("poly", real(2, 3)),
    named("roots", real(2, 2)),
    named("polyint", real(2), m=3, k=[1, 2]),
    named("polyfit", GRID, real(4), deg=1),
    named("polyfit", GRID, real(5), deg=4, cov=True),
]
