import numpy
from oracle import cplx, real, reseed
from scipy_oracle import case, checks

reseed(41)
MODES = ("full", "same", "valid")


def modes(name, tag, a, b, modes=MODES, **options):
    def function(sp, a, b):
        return [getattr(sp.signal, name)(*pair, mode, **options) for mode in modes for pair in ((a, b), (b, a))]

    return case(f"{name}-{tag}", function, a, b)


GENERAL, PLANAR = ("convolve", "correlate", "fftconvolve", "oaconvolve"), ("convolve2d", "correlate2d")
CASES = [
    *(modes(name, "1d", real(7), real(4)) for name in GENERAL),
    *(modes(name, "3d", real(4, 3, 2), cplx(2, 3, 1)) for name in GENERAL),
    *(modes(name, "0d", real(), real(), ["full"]) for name in GENERAL[:3]),
    *(modes(name, m, real(5, 4), real(2, 3), method=m) for name in GENERAL[:2] for m in ("direct", "fft")),
    *(modes(name, "crossed", real(5, 2), real(2, 4), MODES[:2]) for name in GENERAL + PLANAR),
    modes("fftconvolve", "axes", real(3, 6), real(3, 2), axes=-1),
    modes("fftconvolve", "broadcast", real(1, 6, 3), real(2, 3, 1), axes=[1, 2]),
    modes("fftconvolve", "product", real(1, 3), real(2, 1)),
    *(modes(name, b, cplx(4, 5), cplx(2, 3), boundary=b) for name in PLANAR for b in ("fill", "wrap", "symm")),
    *(
        case(f"{n}-fillvalue", lambda sp, a, b, c, n=n: getattr(sp.signal, n)(a, b, fillvalue=c), *inputs)
        for n, inputs in zip(PLANAR, [(real(3, 3), real(2, 2), real()), (cplx(3, 3), cplx(2, 2), cplx())], strict=True)
    ),
    case("lists", lambda sp, x: sp.signal.convolve([x[0], 1.0, x[1]], [1, 2]), real(2)),
]
VALUES = [modes(name, "int", numpy.arange(12).reshape(3, 4), numpy.eye(2, dtype=int)) for name in GENERAL + PLANAR]
INVALID = [
    *(modes(name, "rank", real(3, 3), real(2)) for name in GENERAL + PLANAR),
    *(modes(name, "mode", real(3, 3), real(2, 2), ["most"]) for name in GENERAL + PLANAR),
    *(modes(name, "crossed", real(5, 2), real(2, 4), ["valid"]) for name in GENERAL + PLANAR),
    modes("convolve", "method", real(3), real(2), method="guess"),
    modes("convolve2d", "boundary", real(3, 3), real(2, 2), boundary="edge"),
    modes("fftconvolve", "axes", real(3, 3), real(2, 2), axes=2),
]
test_values, test_derivatives, test_errors = checks(CASES, VALUES, INVALID)
