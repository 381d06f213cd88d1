import numpy
from oracle import Case, cplx, positive, real, reseed

reseed(34)

CASES = [
    Case("linspace", lambda np, x: [np.linspace(x[0], x[1], count) for count in (5, 2, 1, 0)], real(2)),
    Case(
        "linspace",
        lambda np, x, z: (np.linspace(x, 1, 4, False, True), np.linspace(z[0], 1, 3, retstep=True)),
        real(3),
        cplx(3),
    ),
    Case(
        "linspace",
        lambda np, x, z: (np.linspace(x, z, 3, axis=1), np.linspace([x[0, 0], 1], 2, 2, dtype=complex, axis=-1)),
        real(2, 1),
        cplx(3),
    ),
    Case(
        "logspace",
        lambda np, x, base: (
            np.logspace(x[0], x[1], 4),
            np.logspace(x, 1, 3, False, base[0, 0], axis=1),
            np.logspace(0, x, 3, base=base, axis=-1),
        ),
        real(3),
        positive(2, 1),
    ),
    Case(
        "geomspace",
        lambda np, x: (
            [np.geomspace(x[0], x[1], count) for count in (4, 1, 0)] + [np.geomspace(-x, -x[::-1], 3, axis=1)]
        ),
        positive(2),
    ),
    Case(
        "geomspace",
        lambda np, z: (np.geomspace(z[:2], z[2:], 4, False), np.geomspace(-abs(z[0]), -2, 3, dtype=complex)),
        cplx(4),
    ),
    Case(
        "arange",
        lambda np, x: (np.arange(x[0], 5), np.arange(0, 5, x[1]), np.arange(x[0]), np.arange(x[0], stop=4, step=x[1])),
        positive(2),
    ),
    Case(
        "meshgrid",
        lambda np, x, y: (
            np.meshgrid(x, y),
            np.meshgrid(x, y, [1, 2], indexing="ij", sparse=True),
            np.meshgrid(x, y[0], copy=False),
            np.meshgrid(y[0]),
        ),
        real(2, 2),
        cplx(3),
    ),
    Case("vander", lambda np, z: (np.vander(z), np.vander(z, 5, True), np.vander(z, 1), np.vander(z, 0)), cplx(3)),
    Case("vander", lambda np, x: np.vander(x, 4), [0.0, 0.5, -2.0]),
    Case(
        "r_",
        lambda np, x: (np.r_[x, 1.0, x[0], [1, 2], 0:3], np.r_[x, 2.0], np.r_[x[0] : 5 : 4j], np.r_[x[1] : 4]),
        real(3),
    ),
    Case(
        "r_",
        lambda np, x: (np.r_["-1", x, x], np.r_["0,2", x[0], x[1]], np.r_["1,2,0", x[0], 0:3], np.r_["0,3,1", x, x]),
        real(2, 3),
    ),
    Case("c_", lambda np, x: (np.c_[x, x[:, 0], 1:3], np.c_[x[0, 0], 1], np.c_["0", x[0], x[1]]), cplx(2, 3)),
    Case(
        "mgrid", lambda np, x: (np.mgrid[x[0] : 3], np.mgrid[0 : x[0] : 4j], np.mgrid[x[0] : x[1] : 3j, 0:2]), real(2)
    ),
    Case("ogrid", lambda np, x: (np.ogrid[0 : 4 : x[0], x[1] : 5 : 1j], np.ogrid[x[0] : 3 : 3j]), positive(2)),
    Case("ix_", lambda np, x: (x[np.ix_([0, 2], x[0] > 0)], np.ix_(x[0], x[1]), np.ix_(x[0] > 0, [])), real(3, 4)),
    Case(
        "require",
        lambda np, x: (np.require(x, requirements="F"), np.require(x.T, complex, ["C", "W"]), np.require(x[0, 0])),
        real(2, 3),
    ),
    Case("asarray_chkfinite", lambda np, x: np.asarray_chkfinite([x[0], 1], complex), real(2)),
    Case("asfarray", lambda np, x: (np.asfarray(x), np.asfarray([x[0], 1], int)), real(2)),
]

VALUES = [
    Case(
        "linspace logspace geomspace arange",
        lambda np, x: (
            np.linspace(x[0], 9, 4, dtype=int),
            np.logspace(0, x[0], 3, dtype=int),
            np.geomspace(x[0], 9, 3, dtype=int),
            np.arange(x[0], 5, dtype=int),
            np.geomspace(1j * x[0], 5j, 3),
        ),
        positive(1),
    ),
    Case(
        "r_ c_ mgrid ogrid",
        lambda np, x: (np.r_[1, 0:2], np.c_[[1, 2], [3, 4]], np.mgrid[0:3, 0:1:3j], np.mgrid[:3], np.ogrid[0:3, 0:2]),
        real(1),
    ),
    Case(
        "require",
        lambda np, x: (np.require(x) is x, np.require(np.broadcast_to(x, (2, 2)), None, "W").flags.writeable),
        real(2),
    ),
]

INVALID = [
    Case("linspace", lambda np, x: np.linspace(x, 1, -1), real(2)),
    Case("linspace", lambda np, x: np.linspace(x, 1, 2.0), real(2)),
    Case("geomspace", lambda np, x: np.geomspace(x, 0), real(2)),
    Case("arange", lambda np, x: np.arange(x[0], numpy.inf), real(2)),
    Case("meshgrid", lambda np, x: np.meshgrid(x, x, indexing="ji"), real(2)),
    Case("vander", lambda np, x: np.vander(x), real(2, 2)),
    Case("r_", lambda np, x: np.r_[x, x[0]], real(2, 2)),
    Case("r_", lambda np, x: np.r_[x, "0"], real(2)),
    Case("r_", lambda np, x: np.r_["0,2,5", x, x], real(2)),
    Case("ix_", lambda np, x: np.ix_(x), real(2, 2)),
    Case("require", lambda np, x: np.require(x, requirements="CF"), real(2)),
    Case("asarray_chkfinite", lambda np, x: np.asarray_chkfinite(x * numpy.inf), real(2)),
]
