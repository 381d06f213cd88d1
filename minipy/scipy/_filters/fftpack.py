"""`scipy.fftpack`: the transforms of `scipy.fft` in older conventions, and operators on periodic sequences."""

import inspect

import numpy
from scipy import fftpack

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._sequences.fft import Norm, resized
from minipy.scipy._arrays import moved, number, option, serves
from minipy.scipy._filters.fourier import (
    TRANSPOSED_TYPE,
    Integers,
    fourier,
    fourier_axes,
    one_length,
    samples,
    trigonometric,
)


def _register_fourier(name: str) -> None:
    @serves(getattr(fftpack, name), verify=False)
    def along_one(x: ArrayLike, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> AnyArray:
        return fourier(name, x, n, axis)

    @serves(getattr(fftpack, f"{name}n"), verify=False)
    def along_many(x: ArrayLike, shape: Integers = None, axes: Integers = None, overwrite_x: bool = False) -> AnyArray:
        return fourier_axes(name, x, shape, _named(x, shape, axes))

    @serves(getattr(fftpack, f"{name}2"), verify=False)
    def along_two(
        x: ArrayLike, shape: Integers = None, axes: Integers = (-2, -1), overwrite_x: bool = False
    ) -> AnyArray:
        return along_many(x, shape, axes)


def _named(x: ArrayLike, shape: Integers, axes: Integers) -> Integers:
    """Return the axes that `shape` must cover, which here are all unless some are named."""
    return tuple(range(samples(x).ndim)) if axes is None else axes


def _register_trigonometric(name: str) -> None:
    @serves(getattr(fftpack, f"{name}n"), verify=False)
    def along_many(
        x: ArrayLike,
        type: int = 2,
        shape: Integers = None,
        axes: Integers = None,
        norm: Norm = None,
        overwrite_x: bool = False,
    ) -> AnyArray:
        # These inverses do not divide by the length.
        type = TRANSPOSED_TYPE[type] if name.startswith("i") else type
        return trigonometric(name[-3:], x, type, shape, _named(x, shape, axes), norm)

    @serves(getattr(fftpack, name), verify=False)
    def along_one(
        x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: Norm = None, overwrite_x: bool = False
    ) -> AnyArray:
        return along_many(x, type, one_length(n), axis, norm)


def _real_rows(x: ArrayLike, n: int | None, axis: int) -> AnyArray:
    rows = moved(samples(x), axis, -1)
    if rows.dtype.kind == "c":
        raise TypeError("A packed transform takes real numbers.")
    return resized(rows, one_length(n) or rows.shape[-1], rows.ndim - 1)


@serves(fftpack.rfft, verify=False)
def _rfft(x: ArrayLike, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> AnyArray:
    rows = _real_rows(x, n, axis)
    half = fourier("rfft", rows)
    parts = numpy.stack([half.real, half.imag], -1).reshape(*rows.shape[:-1], 2 * half.shape[-1])
    return moved(numpy.concatenate([parts[..., :1], parts[..., 2 : rows.shape[-1] + 1]], -1), -1, axis)


@serves(fftpack.irfft, verify=False)
def _irfft(x: ArrayLike, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> AnyArray:
    rows = _real_rows(x, n, axis)
    n, last = rows.shape[-1], rows.ndim - 1
    pairs = resized(rows[..., 1:], n // 2 * 2, last)
    half = numpy.concatenate([rows[..., :1], pairs[..., ::2] + 1j * pairs[..., 1::2]], -1)
    return moved(fourier("irfft", half, n), -1, axis)


@serves(fftpack.rfftfreq)
def _rfftfreq(n: int, d: ArrayLike = 1.0) -> AnyArray:
    return convert.array(numpy.arange(1, n + 1) // 2) / (n * number(d))


_CIRCULANT: Primitive = Primitive(
    "fftpack.convolve",
    OPAQUE,
    lambda x, *, name, options: getattr(fftpack, name)(x, **dict(options)),
    lambda g, **params: _CIRCULANT(g[::-1], **params)[::-1],
)


def _register_periodic(name: str) -> None:
    signature = inspect.signature(getattr(fftpack, name))

    @serves(getattr(fftpack, name), verify=False)
    def periodic(*args: ArrayLike, **kwargs: ArrayLike) -> AnyArray:
        given = signature.bind(*args, **kwargs).arguments
        x = convert.array(convert.inexact(given.pop("x")))
        if x.ndim != 1:
            raise Unsupported("the sequence has several axes")
        options = tuple((key, numpy.asarray(option(value, key)).item()) for key, value in given.items())
        return _CIRCULANT.apply(x, name=name, options=options)


for _name in ("fft", "ifft"):
    _register_fourier(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _register_trigonometric(_name)
for _name in "diff tilbert itilbert hilbert ihilbert cs_diff sc_diff ss_diff cc_diff shift".split():
    _register_periodic(_name)
