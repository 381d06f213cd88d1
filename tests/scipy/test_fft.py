import numpy
import pytest
from oracle import cplx, real, reseed
from scipy_oracle import case, checks

import minipy
from minipy.scipy import fft, fftpack

reseed(61)
NORMS = (None, "ortho", "forward")


def calls(module, name, x, *options, tag=""):
    def function(sp, x):
        return [getattr(getattr(sp, module), name)(x, **kwargs) for kwargs in options or [{}]]

    return case(f"{module}.{name}{tag}", function, x)


def data(name, *shape):
    return real(*shape) if name in ("rfft", "ihfft") else cplx(*shape)


FOURIER, TRIGONOMETRIC = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"), ("dct", "idct", "dst", "idst")
LENGTHS = ({}, {"n": 3}, {"n": 6, "axis": 0})
KINDS = [{"type": t, "norm": n, "orthogonalize": o} for t in (1, 2, 3, 4) for n in NORMS for o in (None, n != "ortho")]
SHAPES = ({}, {"shape": (2, 5)}, {"shape": 3, "axes": 0})
PERIODIC = {"diff": {"order": 3, "period": 2.0}, "hilbert": {}, "tilbert": {"h": 0.4}, "shift": {"a": 0.3}}
CASES = [
    *(calls("fft", f, data(f, 3, 4), *LENGTHS, *({"norm": n, "workers": 1} for n in NORMS)) for f in FOURIER),
    *(calls("fft", f + "2", data(f, 2, 3, 4), {}, {"s": (4, 3), "norm": "ortho"}) for f in FOURIER),
    *(
        calls("fft", f + "n", data(f, 2, 3, 4), {}, {"s": (-1, 5)}, {"axes": (2, 0), "norm": "forward"}, {"axes": 1})
        for f in FOURIER
    ),
    *(calls("fft", f, real(3, 4), *LENGTHS, *KINDS) for f in TRIGONOMETRIC),
    *(calls("fft", f + "n", cplx(3, 4), {}, {"type": 1, "s": (5, 2)}, {"type": 3, "axes": 0}) for f in TRIGONOMETRIC),
    *(calls("fft", f, real(3, 4), {}, {"axes": 0}) for f in ("fftshift", "ifftshift")),
    *(calls("fft", f, real(2, 6), {"dln": 0.3, "mu": 1, "offset": 0.2, "bias": 0.3}) for f in ("fht", "ifht")),
    *(calls("fftpack", f, real(3, 4), *LENGTHS, {"n": 1}) for f in FOURIER[:4]),
    *(calls("fftpack", f, cplx(3, 4), *SHAPES) for f in ("fft2", "ifft2", "fftn", "ifftn")),
    *(calls("fftpack", f, real(3, 4), *LENGTHS, {"type": 3, "norm": "ortho"}, {"type": 1}) for f in TRIGONOMETRIC),
    *(calls("fftpack", f + "n", real(3, 4), *SHAPES) for f in TRIGONOMETRIC),
    *(calls("fftpack", f, real(6), options) for f, options in PERIODIC.items()),
    case("spacing", lambda sp, d: [sp.fft.fftfreq(5, d), sp.fft.rfftfreq(4, d=d), sp.fftpack.rfftfreq(5, d)], 0.3),
]
VALUES = [calls("fft", f, numpy.arange(6), tag="-int") for f in FOURIER + TRIGONOMETRIC]
INVALID = [
    calls("fft", "rfft", cplx(3)),
    *(calls("fft", f, real(3), bad) for f in ("fft", "dct") for bad in ({"n": -1}, {"axis": 2}, {"norm": "unit"})),
    *(calls("fft", "fftn", real(3, 3), bad) for bad in ({"axes": (0, 0)}, {"s": (2, 2, 2)}, {"s": (2, 0)})),
    calls("fft", "dct", real(3), {"type": 5}),
    calls("fftpack", "fftn", real(3, 3), {"shape": (2,)}),
]
test_values, test_derivatives, test_errors = checks(CASES, VALUES, INVALID)


@pytest.mark.parametrize("f", [lambda p: fftpack.shift([1.0, 2.0, 4.0], p), lambda p: fft.fht([1.0, 2.0], p, 0.0)])
def test_a_parameter_without_a_derivative_raises(f):
    with pytest.raises(minipy.NoGradientFuncError):
        minipy.grad(f)(0.5)
