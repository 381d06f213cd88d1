"""Fourier transforms, as three primitives along one axis. Each one's transpose is another of them."""

import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.autodiff.kinds import ALONG_AXIS, LINEAR
from minipy.autodiff.primitive import Primitive
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import along
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import NUMPY_1, composite

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None

OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _occurrences(spectrum: AnyArray, n: int, axis: int) -> AnyArray:
    """Return how often each term of a half spectrum stands in the whole one."""
    counts = numpy.ones(n // 2 + 1, numpy.finfo(spectrum.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape((-1,) + (1,) * (spectrum.ndim - axis - 1))


def _irfft(x: AnyArray, *, n: int, axis: int, norm: Norm) -> AnyArray:
    if type(x) is not numpy.ndarray and x.dtype.kind == "c":
        # NumPy ignores the imaginary parts that a real signal cannot have. cuFFT need not.
        x = x.copy()
        x.imag[along(axis, 0)] = 0
        if n % 2 == 0:
            x.imag[along(axis, -1)] = 0
    return numpy.fft.irfft(x, n, axis, norm)


def _rfft_rule(g: AnyArray, *, n: int, axis: int, norm: Norm) -> AnyArray:
    return IRFFT(g.conj() / _occurrences(g, n, axis), n=n, axis=axis, norm=OPPOSITE[norm])


def _irfft_rule(g: AnyArray, *, n: int, axis: int, norm: Norm) -> AnyArray:
    spectrum = RFFT(g, n=n, axis=axis, norm=OPPOSITE[norm])
    return spectrum.conj() * _occurrences(spectrum, n, axis)


FFT: Primitive = Primitive(
    "fft",
    ALONG_AXIS | LINEAR,
    lambda x, *, axis, norm, inverse: (numpy.fft.ifft if inverse else numpy.fft.fft)(x, None, axis, norm),
    lambda g, **params: FFT(g, **params),
)
RFFT: Primitive = Primitive(
    "rfft", ALONG_AXIS | LINEAR, lambda x, *, n, axis, norm: numpy.fft.rfft(x, n, axis, norm), _rfft_rule
)
IRFFT: Primitive = Primitive("irfft", ALONG_AXIS | LINEAR, _irfft, _irfft_rule)


def resized(x: AnyArray, length: int, axis: int) -> AnyArray:
    """Cut `x` to `length` along an axis, or pad it with zeros."""
    if length <= x.shape[axis]:
        return x if length == x.shape[axis] else x[along(axis, slice(length))]
    padded = filled(0, (*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)
    padded[along(axis, slice(x.shape[axis]))] = x
    return padded


def transform(name: str, a: ArrayLike, n: int | None, axis: int, norm: Norm) -> AnyArray:
    """Do the one-dimensional transform that NumPy calls `name`."""
    x = convert.array(a)
    axis, from_half = convert.axis_index(axis, x.ndim), name in ("irfft", "hfft")
    n = operator.index((2 * x.shape[axis] - 2 if from_half else x.shape[axis]) if n is None else n)
    if n < 1 or norm not in OPPOSITE:
        raise ValueError(f"There is no transform of {n} points with the norm {norm!r}.")
    if name in ("rfft", "ihfft") and x.dtype.kind == "c":
        rehearse(numpy.fft.rfft, (numpy.zeros(1, x.dtype),), {})  # an error, or in NumPy 1 a warning
        x = x.real
    x = resized(x, n // 2 + 1 if from_half else n, axis)
    if NUMPY_1:  # it transforms in double precision only
        x = convert.array(x, complex if x.dtype.kind == "c" else float)
    if name == "hfft":
        return IRFFT.apply(x.conj(), n=n, axis=axis, norm=OPPOSITE[norm])
    if name == "ihfft":
        return RFFT.apply(x, n=n, axis=axis, norm=OPPOSITE[norm]).conj()
    if name in ("rfft", "irfft"):
        return (IRFFT if from_half else RFFT).apply(x, n=n, axis=axis, norm=norm)
    return FFT.apply(x, axis=axis, norm=norm, inverse=name == "ifft")


def _transform_axes(
    name: str, a: ArrayLike, s: Sequence[int] | None, axes: Sequence[int] | None, norm: Norm
) -> AnyArray:
    """Do the transform `name` along the last of `axes`, and its complex counterpart along the others."""
    x, s, axes = convert.array(a), convert.plain(s), convert.plain(axes)
    if s is not None and (axes is None or any(n is None or n < 0 for n in s)):
        # NumPy's versions reject these forms, warn of them or accept them.
        rehearse(getattr(numpy.fft, f"{name}n"), (x, s, axes), {})
    axes = list(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)
    if s is None:
        s = [x.shape[axis] for axis in axes]
        if name == "irfft":
            s[-1] = 2 * s[-1] - 2
    names = [name.replace("r", "")] * (len(axes) - 1) + [name] if axes or "r" in name else []
    steps = list(
        zip(names, [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)], axes, strict=True)
    )
    for step, n, axis in steps if name == "irfft" else reversed(steps):
        x = transform(step, x, n, axis, norm)
    return x


def _register(name: str) -> None:
    # NumPy 1 has no `out`, and is left to say so.
    @composite(f"fft.{name}", verify=NUMPY_1)
    def along_one(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: None = None) -> AnyArray:
        return transform(name, a, n, axis, norm)

    @composite(f"fft.{name}2", verify=NUMPY_1)
    def along_two(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = (-2, -1),
        norm: Norm = None,
        out: None = None,
    ) -> AnyArray:
        return _transform_axes(name, a, s, axes, norm)

    @composite(f"fft.{name}n", verify=NUMPY_1)
    def along_many(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: Norm = None,
        out: None = None,
    ) -> AnyArray:
        return _transform_axes(name, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register(_name)


def _shifted(x: ArrayLike, axes: int | Sequence[int] | None, sign: int) -> AnyArray:
    x, axes = convert.array(x), convert.plain(axes)
    result = x
    for axis in range(x.ndim) if axes is None else axes if numpy.iterable(axes) else (axes,):
        cut = sign * (x.shape[axis] // 2)
        parts = [result[along(axis % x.ndim, part)] for part in (slice(cut, None), slice(cut))]
        result = numpy.concatenate(parts, axis)
    return x.copy() if result is x else result


@composite(numpy.fft.fftshift, verify=False)
def _fftshift(x: ArrayLike, axes: int | Sequence[int] | None = None) -> AnyArray:
    return _shifted(x, axes, -1)


@composite(numpy.fft.ifftshift, verify=False)
def _ifftshift(x: ArrayLike, axes: int | Sequence[int] | None = None) -> AnyArray:
    return _shifted(x, axes, 1)


def _register_frequencies(original: Function) -> None:
    @composite(original)
    def frequencies(n: int, d: ArrayLike = 1.0, device: str | None = None) -> AnyArray:
        n = operator.index(n)
        return convert.array(numpy.rint(original(n) * n)) * (1 / (n * convert.operand(d)))


_register_frequencies(numpy.fft.fftfreq)
_register_frequencies(numpy.fft.rfftfreq)
