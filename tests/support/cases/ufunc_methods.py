import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(41)
MASK = numpy.array([[True, False, True, True], [False, False, False, False], [False, True, True, True]])
ODD = numpy.array([[numpy.inf, 1.0, 2.0], [numpy.nan, 1.0, 1.0], [3.0, -numpy.inf, numpy.nan], [-numpy.inf] * 3])
WHOLE = numpy.array([[12, -18, 6, 3], [7, 21, 2, 14], [1, 4, 4, 9]], "int16")
REPEATED = numpy.array([3, 0, -2, 3, 1, 0, 3])

REORDERABLE = "add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot".split()
ORDERED = "subtract divide float_power copysign heaviside nextafter floor_divide".split()
ON_INTEGERS = """add multiply maximum fmin subtract gcd lcm bitwise_and bitwise_or bitwise_xor logical_and logical_or
    logical_xor floor_divide""".split()


def updated(ufunc, x, *arguments):
    x = x.copy()
    assert ufunc.at(x, *arguments) is None
    return x


def every_method(name, x):
    def function(np, x):
        u = getattr(np, name)
        return (
            *(u.reduce(x), u.reduce(x, -1, keepdims=True), u.reduce(x[0]), u.reduce(x, 1, initial=x[0, 2], where=MASK)),
            *(u.accumulate(x), u.accumulate(x.ravel()[:7]), u.accumulate(x, axis=-1)),
            *(u.reduceat(x, [1, 3], 1), u.reduceat(x.ravel(), [0, 5, 2, 2, 9])),
            u.outer(x[0], x[1:, :2]),
            updated(u, x.ravel()[:5], REPEATED, x.ravel()[5:]),
        )

    case = Case("ufunc.reduce ufunc.accumulate ufunc.reduceat ufunc.outer ufunc.at", function, x)
    case.id = f"{name}-{x.dtype}"
    return case


def over_axes(name):
    def function(np, x):
        u = getattr(np, name)
        return (
            *(u.reduce(x, axis) for axis in (None, (2, 0), ())),
            *(u.reduce(x, None, keepdims=True), u.reduce(x, 1, initial=None), u.reduce(x[0, 0, 0])),
            *(u.reduce(x[:0], initial=0.5), u.reduce(x[:0], 1), u.accumulate(x[:0]), u.accumulate(x[:0], 1)),
            *(u.reduceat(x, []), u.reduceat(x[:, :0], [0, 1])),
        )

    case = Case("ufunc.reduce ufunc.accumulate ufunc.reduceat", function, real(2, 3, 2))
    case.id = f"{name}-axes"
    return case


def with_every_key(name):
    def function(np, x, b):
        u, mask = getattr(np, name), np.array(MASK)
        keys = [([0, 2, 0], [1, 1, 1]), (slice(None), [3, 3, 0]), (..., np.array([[1], [1]]), None), (1, slice(3))]
        return (
            *(updated(u, x, key, b) for key in (*keys[:2], keys[3], (mask[:, 0] | True, 2))),
            *(updated(u, x, key, b[0]) for key in (*keys, mask, 1, (1, 2), ..., [], np.argmax(b), [2, 2])),
            updated(u, x.T[::-1], [1, 1], [b[0], 0.25, b[1]]),
            updated(u, x, [0, 0], 1),
        )

    case = Case("ufunc.at", function, real(3, 4), real(3))
    case.id = f"{name}-keys"
    return case


def through_a_view(np, x):
    np.add.at(x[1:], [0, 0, 2], x[:3])
    np.multiply.at(x[::-1], [1, 1], x[:2])
    return x


def into_a_constant(np, x):
    total, best = np.zeros(4), np.full(4, -5.0)
    np.add.at(total, REPEATED, x)
    np.maximum.at(best, REPEATED, x)
    return total, best


CASES = [
    *(every_method(name, real(3, 4)) for name in REORDERABLE),
    *(every_method(name, real(3, 4, low=0.7, high=1.4)) for name in ORDERED),
    *(every_method(name, positive(3, 4)) for name in ("fmod", "remainder")),
    *(every_method(name, cplx(3, 4)) for name in "add multiply subtract divide maximum fmin".split()),
    *(over_axes(name) for name in "add multiply maximum fmin logaddexp hypot".split()),
    *(with_every_key(name) for name in "add subtract multiply maximum".split()),
    # With AVX-512, NumPy's own `reduce` of these two skips the middle elements.
    Case(
        "ufunc.accumulate ufunc.at",
        lambda np, x: [(u.accumulate(x), updated(u, x, [0, 0], x[1:])) for u in (np.power, np.arctan2)],
        positive(3, 2),
    ),
    Case("ufunc.at", through_a_view, real(5)),
    Case("ufunc.at", into_a_constant, real(7)),
    Case("ufunc.at", lambda np, x: [updated(u, x, REPEATED) for u in (np.sin, np.negative, np.floor)], real(5, 2)),
    Case("ufunc.at", lambda np, x: updated(np.ldexp, x, REPEATED, [1, -2, 0, 2, 1, 1, -1]), real(5)),
    Case("ufunc.at", lambda np, x: (updated(np.less, x, REPEATED, 0.5), updated(np.exp, x, (1,))), real(5)),
    Case("ufunc.reduce", lambda np, x: (np.hypot.reduce(x), np.multiply.reduce(x)), [0.0, 0.0, 3.0, -4.0]),
    Case("ufunc.reduceat", lambda np, x: np.multiply.reduceat(x, np.array([0, 3])), [0.0, 2.0, 3.0, 0.0, 0.0, 1.5]),
    Case("ufunc.reduce", lambda np, x: np.logaddexp.reduce(np.where(MASK, x, -np.inf), 0), real(3, 4)),
    Case("ufunc.reduce", lambda np, x: [u.reduce(x, 1, where=MASK) for u in (np.logaddexp, np.hypot)], real(3, 4)),
    Case("ufunc.reduce", lambda np, x, out: np.subtract.reduce(x, 0, None, out), real(3, 2), real(2)),
    Case("ufunc.reduce", lambda np, x: np.divide.reduce(array=[x[0], 2.0, x[1]], dtype=complex), real(2)),
    Case("ufunc.accumulate", lambda np, x: np.logaddexp.accumulate(x, axis=1, out=x), real(2, 21)),
    Case("ufunc.reduceat", lambda np, x, out: np.add.reduceat(x, [2, 0, 3], out=out), real(4), real(3)),
    Case(
        "ufunc.outer", lambda np, x, out: np.subtract.outer(x, [1, 2], out=out, where=MASK[:, :2]), real(3), real(3, 2)
    ),
    Case("ufunc.outer", lambda np, x: (np.divmod.outer(x, x[:2] + 0.1), np.add.outer(x[0], x[1])), positive(3)),
]

VALUES = [
    *(every_method(name, WHOLE) for name in ON_INTEGERS),
    *(every_method(name, ~MASK) for name in "logical_xor logical_or not_equal maximum".split()),
    *(
        Case(
            "ufunc.reduce ufunc.accumulate",
            lambda np, x, name=name: [
                getattr(getattr(np, name), method)(x, axis) for method in ("reduce", "accumulate") for axis in (0, 1)
            ],
            ODD,
        )
        for name in "maximum fmax fmin logaddexp logical_and".split()
    ),
    Case("ufunc.reduce", lambda np, x: np.logaddexp.reduce(x) * 1e20, [0.0, -46.0]),
    Case("ufunc.reduce", lambda np, x: (np.add.reduce(x, dtype="f"), np.fmax.reduce(x, dtype=int)), real(3, 2)),
    Case("ufunc.outer", lambda np, x: (np.multiply.outer(2.0, x), np.less.outer(x, 0)), real(3)),
    Case("ufunc.at", lambda np, x: updated(np.add, np.arange(4), [1, 1, 2], x), [0.6, 0.6, -0.5]),
    Case("ufunc.at", lambda np, x: updated(np.maximum, x, [0, 1, 1], [np.nan, 0.0, 5.0]), real(3)),
]

INVALID = [
    Case("ufunc.reduce", lambda np, x: np.sin.reduce(x), real(3)),
    Case("ufunc.reduce", lambda np, x: np.subtract.reduce(x, None), real(3, 2)),
    Case("ufunc.reduce", lambda np, x: np.subtract.reduce(x), real(0)),
    Case("ufunc.reduce", lambda np, x: np.fmax.reduce(x, where=MASK), real(3, 4)),
    Case("ufunc.reduce", lambda np, x: np.logaddexp.reduce(x, 2), real(3, 4)),
    Case("ufunc.reduce", lambda np, x: np.less.reduce(x), real(3)),
    Case("ufunc.accumulate", lambda np, x: np.add.accumulate(x, None), real(3, 2)),
    Case("ufunc.accumulate", lambda np, x: np.maximum.accumulate(x), real()),
    Case("ufunc.reduceat", lambda np, x: np.add.reduceat(x, [0, 3]), real(3)),
    Case("ufunc.reduceat", lambda np, x: np.add.reduceat(x, [-1]), real(3)),
    Case("ufunc.reduceat", lambda np, x: np.add.reduceat(x, np.array([0.0])), real(3)),
    Case("ufunc.outer", lambda np, x: np.sin.outer(x, x), real(3)),
    Case("ufunc.at", lambda np, x: np.add.at(x, [0]), real(3)),
    Case("ufunc.at", lambda np, x: np.add.at(x, [3], 1.0), real(3)),
    Case("ufunc.at", lambda np, x: np.add.at(x, [0, 1], x), real(3)),
    Case("ufunc.at", lambda np, x: np.maximum.at(x, [0, 1], x), real(3)),
    Case("ufunc.at", lambda np, x: np.add.at(x, [0, 1], x[None, :2]), real(3)),
    Case("ufunc.at", lambda np, x: np.add.at(x, [0.5], 1.0), real(3)),
    Case("ufunc.at", lambda np, x: np.add.at([1.0, 2.0], [0], x[0]), real(3)),
]
