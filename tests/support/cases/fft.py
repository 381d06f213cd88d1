import numpy
from oracle import Case, cplx, real, reseed

reseed(32)
ALONG_ONE = [
    {},
    {"n": 3, "norm": "ortho"},
    {"n": 8, "norm": "forward"},
    {"axis": 0, "norm": "backward"},
    {"n": 7, "axis": 0},
    {"n": 1},
]
ALONG_MANY = [
    {},
    {"s": (2, 7), "axes": (-1, 0), "norm": "ortho"},
    {"axes": (1,), "norm": "forward"},
    {"s": (4, 2)},
    {"axes": (1, 1)},
]


def transform(name, x, variants):
    return Case(f"fft.{name}", lambda np, x: [getattr(np.fft, name)(x, **options) for options in variants], x)


CASES = [
    *(transform(name, real(4, 5), ALONG_ONE) for name in "fft ifft rfft irfft hfft ihfft".split()),
    *(transform(name, cplx(4, 5), ALONG_ONE) for name in "fft ifft irfft hfft".split()),
    *(transform(name + rank, cplx(2, 3, 4), ALONG_MANY) for name in ("fft", "ifft", "irfft") for rank in "2n"),
    *(transform(name, real(2, 3, 4), ALONG_MANY) for name in ("rfft2", "rfftn")),
    *(transform(name, cplx(4, 5, 1), [{}, {"axes": 1}, {"axes": (0, -2)}]) for name in ("fftshift", "ifftshift")),
    transform("fft", real(0, 3), [{}]),
    Case("fft.irfftn", lambda np, x: np.fft.irfftn(x, (-1, -1), (0, 1)), cplx(3, 4), since="2.0.0"),
    Case("fft.fft", lambda np, x, out: (np.fft.fft(x, out=out), out), real(4), cplx(4), since="2.0.0"),
    Case("fft.fftn", lambda np, x: np.fft.fftn(x, None, None, None, x), cplx(2, 3), since="2.0.0"),
    Case("fft.fftfreq fft.rfftfreq", lambda np, d: (np.fft.fftfreq(5, d[0]), np.fft.rfftfreq(4, d=d[0])), [0.7]),
]

VALUES = [transform(name, numpy.arange(6), [{}]) for name in ("fft", "rfft", "irfft", "fftshift")]

INVALID = [
    transform("fft", real(3), [{"n": 0}]),
    transform("fft", real(3), [{"axis": 1}]),
    transform("fft", real(), [{}]),
    transform("rfft", real(3), [{"norm": "unit"}]),
    transform("irfft", cplx(1), [{"n": -2}]),
    transform("fft2", real(3), [{}]),
    transform("fftn", real(3, 3), [{"s": (2,), "axes": (0, 1)}]),
    transform("fftshift", real(3), [{"axes": 1}]),
    Case("fft.rfft", lambda np, x: np.fft.rfft(x), cplx(4), since="2.0.0"),
    Case("fft.fft", lambda np, x, out: np.fft.fft(x, out=out), real(4), real(4)),
]
