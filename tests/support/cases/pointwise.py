import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(1)
MASK = numpy.array([[True, False, True], [False, True, True]])
SPECIAL = numpy.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1.5, numpy.inf, -numpy.inf, numpy.nan, 1e30])

ANYWHERE = """negative positive conjugate conj square reciprocal exp exp2 expm1 sin cos tan arctan atan sinh cosh tanh
    arcsinh asinh absolute abs sign""".split()
POSITIVE = "sqrt log log2 log10 log1p".split()
INSIDE_ONE = "arcsin asin arccos acos arctanh atanh".split()
REAL_ONLY = "cbrt fabs degrees radians deg2rad rad2deg modf frexp".split()
STEPS = "floor ceil trunc rint isnan isinf isfinite signbit logical_not".split()
BINARY = "add subtract multiply divide true_divide".split()
REAL_BINARY = "maximum minimum fmax fmin hypot arctan2 atan2 logaddexp logaddexp2 remainder mod fmod divmod copysign"
COMPARISONS = "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor".split()


def named(name, *inputs):
    return Case(name, lambda np, *xs: getattr(np, name)(*xs), *inputs)


def into(np, x, y, out):
    assert np.multiply(x, y, out=out) is out
    return out


def augmented(np, x, y):
    x += y
    x *= y
    x -= 2
    x /= y
    x **= 2
    x %= 0.7
    x += x[::-1]
    return x


CASES = [
    *(named(name, real(2, 3)) for name in ANYWHERE + REAL_ONLY),
    *(named(name, cplx(3)) for name in ANYWHERE + POSITIVE + INSIDE_ONE + ["arccosh"]),
    *(named(name, positive(2, 3)) for name in POSITIVE),
    *(named(name, real(2, 3, low=-0.8, high=0.8)) for name in INSIDE_ONE),
    *(named(name, 1 + positive(3)) for name in ("arccosh", "acosh")),
    *(named(name, real(2, 1), real(3)) for name in BINARY + REAL_BINARY.split()),
    *(named(name, cplx(3), real(2, 1)) for name in BINARY),
    *(named(name, positive(2, 3), real(3)) for name in ("power", "pow", "float_power")),
    named("power", cplx(3), cplx(3)),
    named("power", numpy.array([1, 2, 3], "int8"), real(3)),
    named("ldexp", real(3), numpy.array([1, -2, 3], "int32")),
    named("nextafter", real(3), real(3)),
    named("heaviside", numpy.array([0, 1, -1]), real(3)),
    Case("add", lambda np, x: (2 + x, x - 1.5, 3 / x, x / 3, -x, +x, abs(x), x**3, 2**x, x**-1, x % 0.3), real(3)),
    Case("power", lambda np, x: (x**0.5, x**0, x**1, x**2, x**2.5, x ** np.arange(3)), positive(3)),
    Case("add", lambda np, x: (x[0] * x[1] + 2, x[0] / x, x[1] ** 2, x * [1, 2, 3], [1, 2, 3] - x), real(3)),
    Case("add", lambda np, x: (x + numpy.arange(3.0), numpy.arange(3) * x, numpy.float32(2) * x), real(3)),
    Case("add", lambda np, x, n, b: (x * n, x + b, n / x), real(3), [1, 2, 3], [True, False, True]),
    Case("add", augmented, real(2, 3), positive(3)),
    Case("multiply", into, real(3), real(2, 1), real(2, 3)),
    Case("multiply", into, real(3), real(3), cplx(2, 3)),
    Case("exp", lambda np, x: np.exp(x, x), real(3)),
    Case("divide", lambda np, x, y, out: np.divide(x, y, out=out, where=MASK), real(3), real(2, 3), real(2, 3)),
    Case("modf", lambda np, x, a, b: np.modf(x, out=(a, b)), real(3), real(3), real(3)),
    Case("add", lambda np, x, y: np.add(x, y, dtype=complex), real(3), real(3)),
    Case("add", lambda np, x: np.add(x.T, 1, order="C").ravel("K"), real(2, 3)),
    Case("add", lambda np, x: (x.T + 1).ravel("K"), real(2, 3)),
    Case(
        "where",
        lambda np, x, y: (np.where(MASK, x, y), np.where(x > 0, x, 0), np.where(y, 1.0, x)),
        real(3),
        real(2, 3),
    ),
    Case("clip", lambda np, x, a: (np.clip(x, -1, 1), np.clip(x, a, None), x.clip(max=a)), real(2, 3), real(3)),
    Case("clip", lambda np, x: np.clip(x, 1, -1), real(3)),
    Case("real imag", lambda np, z, x: (np.real(z), z.imag * z.real, np.imag(x), x.real), cplx(3), real(3)),
]

VALUES = [
    *(named(name, SPECIAL[:-1]) for name in ANYWHERE + POSITIVE + INSIDE_ONE + REAL_ONLY),
    *(named(name, SPECIAL) for name in STEPS),
    *(named(name, SPECIAL[:-1, None], SPECIAL[:-1]) for name in BINARY + COMPARISONS + ["power", "maximum", "minimum"]),
    *(named(name, [1, 2, -3], [2, 2, 5]) for name in [*BINARY, "floor_divide", "mod", "maximum", "gcd", "left_shift"]),
    *(named(name, [1, 2, 3]) for name in ("exp", "sqrt", "negative", "invert")),
    Case("multiply", lambda np, n: (n * 2.5, n < 2.5, n + (2**53 + 1), n / 2), [2, 3]),
    Case("power", lambda np, x: x**0.5, SPECIAL),
    Case("add", lambda np, x: x + 1, numpy.ones(3, "float16")),
    Case("add", lambda np, x: np.exp(x) + 1, numpy.ones((0, 3))),
    Case("add", lambda np, x: np.exp(x) + x, numpy.ones((1, 2, 1, 2, 1, 2, 1))),
    Case("add", lambda np, x: np.exp(x) * 2, 0.5),
    Case("where", lambda np, x: (np.where(x > 0), np.where(x > 0, 1, 0), np.where(x > 0, 1.0, 2.0)), real(2, 3)),
    Case("equal", lambda np, x: (x == None, x != "a", (x > 0) & (x < 1), ~(x > 0)), real(3)),  # noqa: E711
]

INVALID = [
    named("add", real(2), real(3)),
    named("power", [1, 2], [-1, 2]),
    named("bitwise_and", real(2), real(2)),
    named("ldexp", real(2), real(2)),
    named("floor", cplx(2)),
    Case("add", lambda np, x: x + "a", real(2)),
    Case("add", lambda np, x: np.add(x), real(2)),
    Case("add", lambda np, x: np.add(x, x, bogus=1), real(2)),
    Case("add", lambda np, x, n: np.add(x, x, out=n), real(2), [1, 2]),
    Case("add", lambda np, x, y: x.__iadd__(y), real(2), real(3, 2)),
    Case("add", lambda np, x, z: x.__iadd__(z), real(2), cplx(2)),
    Case("add", lambda np, x: np.broadcast_to(x, (2, 2)).__iadd__(1), real(2)),
    Case("where", lambda np, x: np.where(x > 0, x), real(2)),
]
