from oracle import Case, cplx, positive, real, reseed

reseed(43)
COUNTS = [1, 3, 0, 2, 1]

CASES = [
    Case("ptp", lambda np, x: (np.ptp(x), np.ptp(x, (0, 2)), np.ptp(x, 1, keepdims=True)), real(2, 3, 2)),
    Case("ptp", lambda np, x, out: np.ptp(x, 0, out), real(3, 2), real(2)),
    Case("average", lambda np, x: (np.average(x), np.average(x, 1, None, True), np.average(x, returned=1)), real(2, 3)),
    Case(
        "average",
        lambda np, x, w: (
            np.average(x, weights=w, returned=True),
            np.average(x, -1, w[0], True),
            np.average(x, 0, w, keepdims=True),
            np.average([1, 2, 4], weights=w[0]),
            np.average(x, 0, [1, 3]),
        ),
        real(2, 3),
        positive(2, 3),
    ),
    Case("average", lambda np, x, w: np.average(x, (2, 0), w), real(2, 3, 4), positive(4, 2), since="2.0.0"),
    Case("average", lambda np, z, w: np.average(z, weights=w, returned=True), cplx(3), cplx(3) + 3),
    Case("cov", lambda np, x: (np.cov(x), np.cov(x, rowvar=False), np.cov(x[0], bias=True)), real(3, 5)),
    Case("cov", lambda np, x, y: (np.cov(x, y, ddof=2), np.cov(x.T, y, False), np.cov(y, y=x[0])), real(2, 5), real(5)),
    Case("cov", lambda np, x: (np.cov(x, rowvar=False, ddof=0), np.cov(x[:0]), np.cov(x, dtype=complex)), real(1, 3)),
    Case(
        "cov",
        lambda np, x, w: [
            np.cov(x, ddof=ddof, **o)
            for ddof in (None, 0)
            for o in ({"fweights": COUNTS}, {"aweights": w}, {"fweights": COUNTS, "aweights": w})
        ],
        real(2, 5),
        positive(5),
    ),
    Case("cov corrcoef", lambda np, z, w: (np.cov(z), np.cov(z, aweights=w), np.corrcoef(z)), cplx(2, 4), positive(4)),
    Case(
        "corrcoef", lambda np, x, y: (np.corrcoef(x), np.corrcoef(x.T, y, False), np.corrcoef(y)), real(2, 5), real(5)
    ),
    Case("corrcoef", lambda np, x, y: np.corrcoef(x, y), [1.0, 2.0, 4.0, 5.0], [2.0, 4.0, 8.0, 10.0]),
    *(
        Case(
            name,
            lambda np, x, name=name: (
                getattr(np, name)(x[0]),
                getattr(np, name)(x[0, 0], include_initial=True),
                getattr(np, name)(x, axis=-1, dtype=complex, include_initial=True),
                getattr(np, name)(x[:0], axis=0, include_initial=True),
                getattr(np, name)(x[1:], axis=0, include_initial=True, out=x),
            ),
            real(3, 2),
        )
        for name in ("cumulative_sum", "cumulative_prod")
    ),
    Case("product cumproduct", lambda np, x: (np.product(x, 1, keepdims=True), np.cumproduct(x, axis=0)), real(2, 3)),
]

VALUES = [
    Case("ptp average cov", lambda np, x: (np.ptp(x), np.average(x, 1, COUNTS), np.cov(x)), [COUNTS, COUNTS[::-1]]),
    Case(
        "cov corrcoef", lambda np, x: (np.cov(x, dtype="f"), np.corrcoef(x, dtype="f"), np.cov(x, ddof=4)), real(2, 4)
    ),
    Case("alltrue sometrue", lambda np, x: (np.alltrue(x > 0, axis=0), np.sometrue(x)), real(2, 3)),
]

INVALID = [
    Case("ptp", lambda np, x: np.ptp(x), real(0)),
    Case("average", lambda np, x: np.average(x, weights=[1, -1]), real(2)),
    Case("average", lambda np, x: np.average(x, weights=[1, 2]), real(2, 2)),
    Case("average", lambda np, x: np.average(x, 1, [1, 2]), real(2, 3)),
    Case("cov", lambda np, x: np.cov(x), real(2, 2, 2)),
    Case("cov", lambda np, x: np.cov(x, ddof=0.5), real(3)),
    Case("cov", lambda np, x: np.cov(x, fweights=[1, 1.5, 1]), real(3)),
    Case("cov", lambda np, x: np.cov(x, aweights=x), [1.0, -0.5, 2.0]),
    Case("cov", lambda np, x: np.cov(x, aweights=[1, 2]), real(3)),
    Case("corrcoef", lambda np, x: np.corrcoef(x, x[1:]), real(3)),
    Case("cumulative_sum", lambda np, x: np.cumulative_sum(x), real(2, 2)),
]
