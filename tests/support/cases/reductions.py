import numpy
from oracle import Case, cplx, real, reseed

reseed(2)
MASK = numpy.array([[True, False, True, True], [True, True, False, True], [False, True, True, True]])
OPTIONS = [{}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"axis": (0, 2)}, {"axis": ()}, {"keepdims": True}]
ALL = "sum prod mean var std max min amax amin".split()
ODD = numpy.array([[numpy.inf, 1.0, 2.0], [numpy.nan, 1.0, 1.0], [3.0, -numpy.inf, 3.0]])


def named(name, x, **options):
    return Case(name, lambda np, x: getattr(np, name)(x, **options), x)


CASES = [
    *(named(name, real(2, 3, 4), **o) for name in ALL for o in OPTIONS if (name, o) != ("std", {"axis": ()})),
    *(named(name, cplx(3, 4), axis=1) for name in "sum prod mean var std cumsum cumprod".split()),
    *(named(name, real(3, 4), axis=1, where=MASK) for name in "sum prod mean var std".split()),
    *(named(name, real(3, 4), axis=0, where=MASK, initial=0.25) for name in "sum prod max min".split()),
    *(named(name, real(3, 5), axis=axis) for name in ("cumsum", "cumprod") for axis in (None, 0, -1)),
    *(named(name, [[0.0, 2.0, 0.0, 3.0], [1.5, 0.0, 2.0, -1.0]], axis=1) for name in ("prod", "cumprod")),
    *(named(name, real(3, 4), axis=0, ddof=1) for name in ("var", "std")),
    *(named(name, real(), axis=None) for name in "sum prod mean max cumsum".split()),
    named("sum", real(0, 3), axis=0),
    named("prod", real(0, 3), axis=0),
    named("max", real(0, 3), axis=0, initial=1.0),
    named("sum", real(3), dtype=complex),
    Case("sum", lambda np, x, s: (np.sum(x, initial=s[0]), np.max(x, initial=s[1] + 4)), real(3), real(2)),
    Case("sum", lambda np, x, out: np.sum(x, 0, None, out), real(2, 3), real(3)),
    Case("mean", lambda np, x, out: np.mean(x, axis=1, out=out), real(2, 3), real(2)),
    Case("var", lambda np, x, m: np.var(x, axis=0, mean=m, correction=1), real(3, 2), real(1, 2), since="2.0.0"),
    Case("sum", lambda np, x: (x.sum(1), x.T.mean(0), x[::-1, ::2].max(), x.std(), x.cumsum(0)), real(3, 4)),
    Case("sum", lambda np, x: np.sum([x[0] * x[1], 2.0, x[2]]), real(3)),
]

VALUES = [
    *(named(name, ODD, axis=axis) for name in "sum prod mean max min argmax argmin any all".split() for axis in (0, 1)),
    *(named(name, numpy.arange(6, dtype=t).reshape(2, 3)) for name in [*ALL, "cumsum"] for t in ("int32", "float16")),
    *(named(name, MASK, axis=0) for name in "sum mean any all max cumsum".split()),
    *(named(name, real(2, 3), **o) for name in ("argmax", "argmin") for o in ({}, {"axis": -1, "keepdims": True})),
    named("all", MASK, where=MASK),
    named("mean", numpy.arange(4), dtype=int),
    named("sum", real(4), dtype="float32"),
]

INVALID = [
    *(named(name, real(2, 3), axis=2) for name in [*ALL, "cumsum", "argmax", "any"]),
    named("sum", real(2, 3), axis=(0, 0)),
    named("sum", real(2, 3), axis=[0]),
    named("sum", real(2, 3), axis=1.0),
    named("sum", real(2, 3), where=numpy.ones(4, bool)),
    named("max", real(0, 3), axis=0),
    named("max", real(3, 4), where=MASK),
    named("argmax", real(0)),
    Case("sum", lambda np, x, out: np.sum(x, axis=0, out=out), real(2, 3), real(2)),
]
