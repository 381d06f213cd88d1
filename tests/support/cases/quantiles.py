import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(42)
METHODS = """linear inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull
    median_unbiased normal_unbiased lower higher midpoint nearest""".split()
GAPS = numpy.array([[0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [1, 1, 1, 1, 1], [1, 0, 1, 1, 1], [0, 1, 0, 1, 0]], bool)
AXES = [{}, {"axis": 1}, {"axis": (2, 0)}, {"axis": [-1], "keepdims": True}, {"keepdims": True}, {"axis": ()}]
WEIGHTED = {"method": "inverted_cdf"}


def apart(*shape):
    """Return values in a random order that no step of a central difference can change."""
    return real(numpy.prod(shape)).argsort().reshape(shape) / 8 + real(*shape) / 50


def holed(x):
    return numpy.where(GAPS, numpy.nan, x)


def by_method(method):
    def function(np, x, y, q):
        return (
            np.quantile(x, q, 1, method=method),
            np.percentile(x, 37, method=method),
            np.nanquantile(y, q, 1, method=method),
        )

    case = Case("quantile percentile nanquantile", function, apart(2, 6), holed(apart(5, 5)), [0.03, 0.31, 0.587, 0.97])
    case.id = method
    return case


def at_the_ranks(np, x):
    q = numpy.arange(17) / 16
    return [(np.quantile(x[:n], q, method=m), np.quantile(x[:n], 1.0, method=m)) for m in METHODS for n in (1, 4, 5)]


def overwriting(np, x):
    return (
        np.median(x.copy(), 0, None, True),
        np.quantile(x.copy(), [0.3], overwrite_input=True),
        np.nanpercentile(x.copy(), [30], 1, overwrite_input=True),
    )


CASES = [
    *map(by_method, METHODS),
    Case("median", lambda np, x: [np.median(x, **o) for o in AXES], real(2, 3, 4)),
    Case("median", lambda np, z, s: (np.median(z, 0), np.median(s), np.median([s, 0.5, -s, 3])), cplx(4, 2), real()),
    Case("median", lambda np, x, out: np.median(x, 1, out), real(2, 3), real(2)),
    Case("percentile", lambda np, x: [np.percentile(x, q, **o) for o in AXES for q in (20, [[5, 99]])], real(2, 3, 4)),
    Case("percentile", lambda np, x, q: (np.percentile(x, q), np.percentile(x, q=[q, 9], axis=0)), real(5, 2), 41.0),
    Case("quantile", lambda np, x, out: np.quantile(x, [0, 0.4, 1], 0, out, keepdims=True), real(4, 2), real(3, 1, 2)),
    Case("quantile", lambda np, x: (np.quantile(x, []), np.quantile(x[0], 0.3), np.quantile(x, [0, 1])), real(3)),
    Case("median", lambda np, x: (np.median(x, 1), np.quantile(x, [0.5], 1), np.nanquantile(x, [0.5], 1)), real(0, 3)),
    Case("median quantile nanpercentile", overwriting, real(4, 3)),
    Case("nanmedian", lambda np, x: [np.nanmedian(x, a, keepdims=a == 0) for a in (None, 0, 1)], holed(real(5, 5))),
    Case("nanpercentile", lambda np, x, q: [np.nanpercentile(x, q, a) for a in (None, 0)], holed(real(5, 5)), 41.0),
    Case(
        "quantile percentile",
        lambda np, x, w: (
            np.quantile(x, [0, 0.3, 1], weights=w, **WEIGHTED),
            np.quantile(x, 0.6, 1, weights=w, keepdims=True, **WEIGHTED),
            np.percentile(x, [0, 45, 100], -1, weights=[0, 2, 1, 3, 0], **WEIGHTED),
        ),
        real(3, 5),
        positive(3, 5),
        since="2.0.0",
    ),
    Case(
        "nanquantile",
        lambda np, x, w: np.nanquantile(x, [0, 0.4, 1], 1, weights=w, **WEIGHTED),
        holed(real(5, 5)),
        positive(5, 5),
        since="2.2.0",
    ),
]

VALUES = [
    Case("quantile", at_the_ranks, real(5)),
    Case("quantile", at_the_ranks, numpy.array([3, 9, -4, 1, 7], "int8")),
    Case("median quantile", lambda np, x: (np.median(x, 1), np.quantile(x, [0.2, 1], 1)), holed(real(5, 5))),
    Case("median nanmedian", lambda np, x: (np.median(x, 1), np.nanmedian(x, 0)), [[numpy.inf] * 3, [1, 2, numpy.inf]]),
    Case("median nanmedian", lambda np, x: (np.median(x > 2), np.nanmedian(x, 1)), numpy.arange(8).reshape(2, 4)),
]

INVALID = [
    Case("median", lambda np, x: np.median(x, 2), real(2, 3)),
    Case("nanmedian", lambda np, x: np.nanmedian(x, (0, 0)), real(2, 3)),
    Case("quantile", lambda np, x, q: np.quantile(x, q), real(3), 1.5),
    Case("percentile", lambda np, x: np.percentile(x, [50, numpy.nan]), real(3)),
    Case("quantile", lambda np, x: np.quantile(x, 0.5), cplx(3)),
    Case("quantile", lambda np, x: np.quantile(x, 0.5, method="cubic"), real(3)),
    Case("quantile", lambda np, x: np.quantile(x, 0.5, weights=[1, 1, 1]), real(3)),
    Case("quantile", lambda np, x: np.quantile(x, 0.5, weights=[1, -1, 1], **WEIGHTED), real(3)),
]
