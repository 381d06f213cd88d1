"""What `scipy.signal` does through the Fourier transform: analytic signals, resampling and power spectra."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.numpy._routing import convert, miniature
from minipy.numpy._sequences.fft import resized
from minipy.scipy._arrays import lying_along, moved, number, option, serves
from minipy.scipy._filters import smoothing
from minipy.scipy._filters.fourier import Integers, fourier, fourier_axes, samples

Window: TypeAlias = str | tuple[str | float, ...] | ArrayLike
Trend: TypeAlias = str | bool | Callable[[AnyArray], AnyArray]
Spectrum: TypeAlias = tuple[AnyArray, AnyArray]
"""Frequencies, and a value at each."""


def _folding(n: int, like: AnyArray) -> numpy.ndarray:
    """Return how many of a transform's `n` terms each stands for, once those of negative frequency are dropped."""
    counts = numpy.zeros(n, numpy.finfo(like.dtype).dtype)
    counts[: n // 2 + 1] = 1
    counts[1 : (n + 1) // 2] = 2
    return counts


@serves(signal.hilbert, verify=False)
def _hilbert(x: ArrayLike, N: int | None = None, axis: int = -1) -> AnyArray:
    x = samples(x)
    if x.dtype.kind == "c":
        raise ValueError("The signal must be real.")
    terms, axis = fourier("fft", x, N, axis), convert.axis_index(axis, x.ndim)
    return fourier("ifft", terms * lying_along(_folding(terms.shape[axis], x), axis, x.ndim), None, axis)


@serves(signal.hilbert2)
def _hilbert2(x: ArrayLike, N: Integers = None, axes: Sequence[int] = (-2, -1)) -> AnyArray:
    x = moved(numpy.atleast_2d(samples(x)), axes, (-2, -1))
    terms = fourier_axes("fft", x, (N, N) if isinstance(N, int) else N, (-2, -1))
    impulse = numpy.zeros(terms.shape[-2:])
    impulse[0, 0] = 1
    gains = fft.fft2(signal.hilbert2(impulse)).real.round().astype(x.dtype)  # SciPy's versions differ in these
    return moved(fourier_axes("ifft", terms * gains, None, (-2, -1)), (-2, -1), axes)


@serves(signal.resample, calls_back=True)
def _resample(
    x: ArrayLike,
    num: int,
    t: ArrayLike | None = None,
    axis: int = 0,
    window: Window | Callable[[AnyArray], AnyArray] | None = None,
    domain: str = "time",
) -> AnyArray | tuple[AnyArray, AnyArray]:
    if domain not in ("time", "freq"):
        raise ValueError(f"The domain must be 'time' or 'freq', not {domain!r}.")
    rows = moved(samples(x), axis, -1)
    n, last = rows.shape[-1], rows.ndim - 1
    terms = fourier("fft", rows) if domain == "time" else rows
    if callable(window):
        terms = terms * window(convert.array(fft.fftfreq(n)))
    elif hasattr(window, "shape"):
        terms = terms * convert.array(window)
    elif window is not None:
        terms = terms * fft.fftshift(signal.get_window(option(window, "window"), n))
    # The term at the highest frequency of an even length belongs to both signs: it is split, or the two are merged.
    kept = min(n, num)
    rising, falling = terms[..., : kept // 2 + 1], terms[..., ::-1][..., : kept // 2]
    if kept % 2 == 0 and n <= num:
        shares = numpy.array([1] * (kept // 2) + [0.5], numpy.finfo(terms.dtype).dtype)
        rising, falling = rising * shares, falling * shares[1:]
    y = fourier("ifft", (resized(rising, num, last) + resized(falling, num, last)[..., ::-1]) * (num / n))
    if domain == "time" and rows.dtype.kind != "c":
        y = convert.array(y.real, rows.dtype).copy()
    y = moved(y, -1, axis)
    if t is None:
        return y
    times = convert.array(t)
    return y, times[0] + (times[1] - times[0]) * (n / num) * numpy.arange(num)


def _taper(window: Window, nperseg: int | None, length: int) -> AnyArray:
    if isinstance(window, (str, tuple)):
        return convert.array(signal.get_window(option(window, "window"), min(int(nperseg or 256), length)))
    taper = convert.array(convert.inexact(window))
    if taper.ndim != 1 or len(taper) > length or nperseg not in (None, len(taper)):
        raise ValueError("The window must be a vector of length `nperseg`, and no longer than the signal.")
    return taper


def _segments(rows: AnyArray, width: int, step: int, trend: Trend) -> AnyArray:
    parts = sliding_window_view(rows, width, axis=-1)[..., ::step, :]
    if callable(trend):
        return numpy.stack([trend(parts[..., k, :].copy()) for k in range(parts.shape[-2])], -2)
    return smoothing.detrend(parts, type=str(trend)) if trend else parts


def _averaged(products: AnyArray, average: str) -> AnyArray:
    """Average over the segments. A median is scaled to have the mean's expected value for noise."""
    if average == "mean":
        return products.mean(-2)
    if products.dtype.kind == "c":
        return _averaged(products.real, average) + 1j * _averaged(products.imag, average)
    odd_count = (products.shape[-2] - 1) // 2 * 2 + 1
    return numpy.median(products, axis=-2) / sum((-1) ** k / (k + 1) for k in range(odd_count))


@serves(signal.csd, calls_back=True)
def _csd(
    x: ArrayLike,
    y: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Spectrum:
    arrays = [convert.array(series) for series in ([x] if y is x else [x, y])]
    if not all(series.size for series in arrays):
        raise Unsupported("a signal is empty")
    if scaling not in ("density", "spectrum") or average not in ("mean", "median"):
        raise ValueError("`scaling` must be 'density' or 'spectrum', and `average` 'mean' or 'median'.")
    length, rate = max(series.shape[axis] for series in arrays), number(fs)
    taper = _taper(window, nperseg, length)
    width = len(taper)
    step, size = width - (width // 2 if noverlap is None else int(noverlap)), width if nfft is None else int(nfft)
    if step < 1 or size < width:
        raise ValueError("`noverlap` must be less than `nperseg`, and `nfft` no less.")
    halved = return_onesided and not any(series.dtype.kind == "c" for series in arrays)

    def transformed(series: AnyArray) -> AnyArray:
        rows = resized(moved(samples(series), axis, -1), length, series.ndim - 1)
        return fourier("rfft" if halved else "fft", _segments(rows, width, step, detrend) * taper, size)

    terms = list(map(transformed, arrays))
    products = terms[0].conj() * terms[-1]
    power = _averaged(products.real if y is x else products, average)
    power = power / (rate * (taper * taper.conj()).real.sum() if scaling == "density" else abs(taper.sum()) ** 2)
    if halved:
        power = power * _folding(size, power)[: size // 2 + 1]
    dtype = numpy.result_type(*(series.dtype for series in arrays), numpy.complex64)
    frequencies = convert.array((fft.rfftfreq if halved else fft.fftfreq)(size)) * rate
    return frequencies, moved(convert.array(power, numpy.finfo(dtype).dtype if y is x else dtype), -1, axis)


@serves(signal.welch, calls_back=True)
def _welch(x: ArrayLike, *args: Window | Trend | None, **kwargs: Window | Trend | None) -> Spectrum:
    return _csd(x, x, *args, **kwargs)  # type: ignore[arg-type]


@serves(signal.periodogram, calls_back=True)
def _periodogram(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window | None = "boxcar",
    nfft: int | None = None,
    detrend: Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> Spectrum:
    x = convert.array(x)
    x = x[convert.along(convert.axis_index(axis, x.ndim), slice(nfft))]
    window = "boxcar" if window is None else window
    return _csd(x, x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


@serves(signal.coherence, calls_back=True)
def _coherence(
    x: ArrayLike,
    y: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = "constant",
    axis: int = -1,
) -> Spectrum:
    (frequencies, cross), (_, first), (_, second) = (
        _csd(u, v, fs, window, nperseg, noverlap, nfft, detrend, axis=axis) for u, v in ((x, y), (x, x), (y, y))
    )
    return frequencies, (cross * cross.conj()).real / first / second


def _frames(
    rows: AnyArray, rate: AnyArray, taper: AnyArray, step: int, nfft: int | None, trend: Trend, onesided: bool
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Return frequencies, the time at each segment's start, and the transforms of the segments, frequency last."""
    size, halved = len(taper) if nfft is None else int(nfft), onesided and rows.dtype.kind != "c"
    terms = fourier("rfft" if halved else "fft", _segments(rows, len(taper), step, trend) * taper, size)
    frequencies = convert.array((fft.rfftfreq if halved else fft.fftfreq)(size)) * rate
    return frequencies, convert.array(numpy.arange(terms.shape[-2]) * float(step)) / rate, terms


def _gain(taper: AnyArray, rate: AnyArray, is_density: bool) -> AnyArray:
    if taper.dtype.kind == "c":
        raise Unsupported("the window is complex")
    return 1 / (numpy.sqrt(rate * (taper * taper).sum()) if is_density else abs(taper.sum()))


@serves(signal.stft)
def _stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[AnyArray, AnyArray, AnyArray]:
    rows, rate = moved(samples(x), axis, -1), number(fs)
    if boundary not in ("zeros", "even", None):
        raise Unsupported(f"its boundary is {boundary!r}")
    taper = _taper(window, nperseg, rows.shape[-1])
    width, others = len(taper), [(0, 0)] * (rows.ndim - 1)
    step = width - (width // 2 if noverlap is None else int(noverlap))
    if boundary is not None:
        rows = numpy.pad(rows, [*others, (width // 2,) * 2], "constant" if boundary == "zeros" else "reflect")
    if padded:
        rows = numpy.pad(rows, [*others, (0, (width - rows.shape[-1]) % step % width)])
    frequencies, times, terms = _frames(rows, rate, taper, step, nfft, detrend, return_onesided)
    terms = convert.array(terms * _gain(taper, rate, scaling == "psd"), numpy.result_type(rows.dtype, "F"))
    return frequencies, times + (boundary is None) * width / 2 / rate, moved(terms, -1, axis % rows.ndim)


@serves(signal.spectrogram)
def _spectrogram(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = ("tukey", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[AnyArray, AnyArray, AnyArray]:
    rows, rate = moved(samples(x), axis, -1), number(fs)
    if mode not in ("psd", "complex", "magnitude"):
        raise Unsupported(f"its mode is {mode!r}")
    taper = _taper(window, nperseg, rows.shape[-1])
    width = len(taper)
    step = width - (width // 8 if noverlap is None else int(noverlap))
    frequencies, times, terms = _frames(rows, rate, taper, step, nfft, detrend, return_onesided)
    terms = convert.array(terms * _gain(taper, rate, scaling == "density"), numpy.result_type(rows.dtype, "F"))
    if mode != "complex":
        terms = abs(terms) if mode == "magnitude" else (terms * terms.conj()).real
    if mode == "psd" and return_onesided and rows.dtype.kind != "c":
        terms = terms * _folding(int(nfft or width), terms)[: terms.shape[-1]]
    return frequencies, times + width / 2 / rate, moved(terms, -1, axis % rows.ndim)


miniature.suits(signal.hilbert2, signal.csd, signal.welch, signal.periodogram, signal.coherence)
