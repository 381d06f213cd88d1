import numpy
import pytest
import scipy.signal
from oracle import cplx, positive, real, reseed
from scipy_oracle import case, checks

import minipy
from minipy.scipy import signal

reseed(63)
B, A, SOS = real(3), numpy.array([1.5, -0.6, 0.3, 0.1]), scipy.signal.butter(4, 0.3, output="sos")


def each(name, *inputs, over=({},), tag="", **fixed):
    def function(sp, *args):
        return [getattr(sp.signal, name)(*args, **options, **fixed) for options in over]

    return case(f"{name}{tag}", function, *inputs)


def sections(name, *inputs, **options):
    def function(sp, free, x, *zi):
        sos = free * [1, 1, 1, 0, 1, 1] + [0, 0, 0, 1, 0, 0]
        return getattr(sp.signal, name)(sos, x, **options, **dict(zip(["zi"], zi, strict=False)))

    return case(f"{name}-{len(inputs)}", function, SOS, *inputs)


def with_state(tag, *inputs):
    return case(f"lfilter-{tag}", lambda sp, b, a, x, zi: sp.signal.lfilter(b, a, x, 0, zi), *inputs)


PADS = [{}, {"padtype": "even", "padlen": 3}, {"padtype": "constant"}, {"padtype": None}]
SPECTRA = [{}, {"nfft": 9, "scaling": "spectrum", "detrend": "linear"}, {"return_onesided": False, "detrend": False}]
SEGMENTS = [*SPECTRA, {"noverlap": 1, "average": "median"}, {"detrend": lambda s: s - s.mean()}]
CASES = [
    each("lfilter", B, A, real(2, 7), over=[{}, {"axis": 0}]),
    each("lfilter", cplx(4), 2.0, real(6), tag="-finite"),
    with_state("state", B, A, cplx(6, 2), real(3, 1)),
    with_state("short", real(5), A[:2], real(2), real(4)),
    each("lfilter_zi", B, A),
    each("sosfilt_zi", SOS),
    sections("sosfilt", real(2, 6)),
    sections("sosfilt", real(6, 3), real(2, 2, 3), axis=0),
    sections("sosfiltfilt", real(17, 2), axis=0),
    each("filtfilt", B, A, real(2, 14), over=PADS),
    each("filtfilt", B[:2], A[:3], real(12, 2), over=[{}, {"irlen": 5}], method="gust", axis=0, tag="-gust"),
    *(
        case(
            f"savgol-{m}",
            lambda sp, x, h, c, m=m: sp.signal.savgol_filter(x, 5, 3, 2, h, 0, m, c),
            real(7, 2),
            0.4,
            1.0,
        )
        for m in ("interp", "mirror", "nearest", "constant", "wrap")
    ),
    each("savgol_filter", real(8), over=[{"deriv": d} for d in (0, 1, 3)], window_length=4, polyorder=2),
    each("detrend", real(7, 6), over=[{}, {"type": "constant"}, {"axis": 0, "bp": [2, 3]}]),
    each("hilbert", real(3, 4), over=[{}, {"N": 5}, {"axis": 0}]),
    each("hilbert2", real(3, 4), over=[{}, {"N": (4, 5)}]),
    *(
        each("resample", x, over=[{"num": m, "axis": k} for m in (1, 2, 3, 4, 7, 8) for k in (0, 1)], tag=x.dtype.char)
        for x in (real(4, 5), cplx(4, 5))
    ),
    each(
        "resample", real(6), over=[{"window": "hann"}, {"window": lambda f: 1 - f}, {"domain": "freq"}], num=4, tag="w"
    ),
    case("resample-times", lambda sp, x, t, w: sp.signal.resample(x, 7, t, window=w), real(4), real(4), real(4)),
    each("welch", real(2, 17), 3.0, over=SEGMENTS, nperseg=6),
    each("welch", cplx(11, 2), 3.0, positive(4), axis=0, return_onesided=False, tag="-window"),
    each("csd", real(2, 17), real(2, 14), over=SEGMENTS, nperseg=6, window=("tukey", 0.5)),
    each("periodogram", real(2, 7), 2.0, over=[*SPECTRA, {"nfft": 4, "window": "hann"}]),
    each("coherence", real(16), real(16), nperseg=5),
    *(
        case(f"lstsq-{a.shape}-{b.shape}-{d}", lambda sp, a, b, d=d: sp.linalg.lstsq(a, b, lapack_driver=d)[:3], a, b)
        for a, b in ((real(5, 3), real(5)), (cplx(4, 2), real(4, 3)), (real(2, 4), cplx(2)))
        for d in (None, "gelsy")
    ),
    case("lstsq-truncated", lambda sp, a, b: sp.linalg.lstsq(a * [1, 1, 0.01], b, 0.1), real(5, 3), real(5)),
    case("lstsq-deficient", lambda sp, u, v, b: sp.linalg.lstsq(u @ v, b, 1e-4)[0], real(4, 2), real(2, 3), real(4)),
    each("stft", real(11, 2), 2.0, over=[{}, {"boundary": "even", "scaling": "psd", "nfft": 7}], nperseg=5, axis=0),
    each("stft", real(9), over=[{"padded": False, "noverlap": 1}], nperseg=4, boundary=None, tag="-bare"),
    each("spectrogram", real(2, 19), 2.0, over=[{}, {"mode": "complex", "scaling": "spectrum"}], nperseg=8),
]
VALUES = [each("lfilter", [1, 2], [1.0, 1], numpy.arange(4), tag="-int"), each("sosfilt", SOS, numpy.arange(4))]
INVALID = [
    each("lfilter", real(2, 2), A, real(5)),
    with_state("state", B, A, real(6), real(2)),
    each("sosfilt", 2 * SOS, real(5)),
    each("filtfilt", B, A, real(5)),
    each("savgol_filter", real(3), window_length=5, polyorder=2),
    each("hilbert", cplx(4)),
    each("welch", real(8), nperseg=4, noverlap=4),
    case("lstsq", lambda sp, a, b: sp.linalg.lstsq(a, b), real(3, 2), real(2)),
]
test_values, test_derivatives, test_errors = checks(CASES, VALUES, INVALID)


def test_a_callback_may_close_over_a_tracked_value():
    x = real(16)
    power = scipy.signal.welch(x, nperseg=8, detrend=False)[1].sum()
    g = minipy.grad(lambda c: signal.welch(x, nperseg=8, detrend=lambda s: c * s)[1])(1.5)
    assert float(g) == pytest.approx(3 * power)


def test_a_window_parameter_raises():
    with pytest.raises(minipy.NoGradientFuncError, match="window"):
        minipy.grad(lambda beta: signal.welch(numpy.arange(8.0), window=("kaiser", beta), nperseg=4)[1])(2.0)
