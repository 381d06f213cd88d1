import numpy
from oracle import Case, cplx, real, reseed

reseed(44)
GAPS = numpy.array([[0, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 1]], bool)
MASK = numpy.array([True, True, True, False])
REDUCTIONS = "nansum nanprod nanmax nanmin nanmean nanvar nanstd".split()
RUNNING = ["nancumsum", "nancumprod"]
AXES = [{}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"axis": (0, 1), "keepdims": True}]


def holed(x):
    return numpy.where(GAPS, numpy.nan, x)


def named(name, x, *options, since=None):
    return Case(name, lambda np, x: [getattr(np, name)(x, **o) for o in options], x, since=since)


CASES = [
    *(named(name, holed(real(4, 4)), *AXES) for name in REDUCTIONS),
    *(named(name, holed(cplx(4, 4)), {"axis": 1}) for name in [*REDUCTIONS, *RUNNING]),
    *(named(name, holed(real(4, 4)), {}, {"axis": 1}, {"axis": 0, "dtype": complex}) for name in RUNNING),
    *(named(name, holed(real(4, 4)), {"axis": 1, "where": MASK, "initial": 0.25}) for name in REDUCTIONS[:4]),
    *(named(name, holed(real(4, 4)), {"axis": 1, "where": MASK}) for name in REDUCTIONS[4:]),
    *(named(name, holed(real(4, 4)), {"axis": 1, "ddof": 1}, {"axis": 1, "ddof": 2}) for name in ("nanvar", "nanstd")),
    Case(
        "nanvar nanstd",
        lambda np, x, m: (np.nanvar(x, 1, mean=m, correction=2), np.nanstd(x, 1, mean=m)),
        holed(real(4, 4)),
        real(4, 1),
        since="2.0.0",
    ),
    Case(
        "nanmean nansum", lambda np, x, out: (np.nanmean(x, 0, None, out), np.nansum(x[:0])), holed(real(4, 4)), real(4)
    ),
    Case(
        "nansum nanmax nanmean nanvar", lambda np, s: [f(s) for f in (np.nansum, np.nanmax, np.nanmean, np.nanvar)], 1.5
    ),
]

VALUES = [
    *(named(name, numpy.arange(6, dtype="int32").reshape(2, 3), {}, {"axis": 1}) for name in [*REDUCTIONS, *RUNNING]),
    *(named(name, holed(real(4, 4)), {}, {"axis": 0, "keepdims": True}) for name in ("nanargmax", "nanargmin")),
]

INVALID = [
    named("nanargmax", holed(real(4, 4)), {"axis": 1}),
    named("nanargmin", real(0), {}),
    named("nanmax", real(0), {}),
    named("nanmean", real(3), {"dtype": int}),
    named("nanstd", real(3), {"axis": 1}),
    named("nancumsum", real(3), {"axis": 1}),
]
