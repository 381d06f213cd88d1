"""Convolution and correlation. The full and the valid convolution are each other's derivatives."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy
from scipy import signal

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.autodiff.kinds import BILINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chained_form
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.registry import composite

Axes = tuple[int, ...]

_BOUNDARIES = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _run(a: numpy.ndarray, b: numpy.ndarray, *, mode: str, method: str, axes: Axes, chained: bool = False) -> AnyArray:
    if chained:
        return chained_form(functools.partial(_run, mode=mode, method=method, axes=axes), a, b)
    if method in ("fftconvolve", "oaconvolve"):
        return getattr(signal, method)(a, b, mode, axes)
    return signal.convolve(a, b, mode, method)


def _by_first(g: AnyArray, b: AnyArray, *, mode: str, method: str, axes: Axes, chained: bool = False) -> AnyArray:
    mode = "valid" if mode == "full" else "full"
    return _CONVOLVE(g, numpy.flip(b, axes), mode=mode, method=method, axes=axes, chained=True)


def _by_second(g: AnyArray, a: AnyArray, *, mode: str, method: str, axes: Axes, chained: bool = False) -> AnyArray:
    pair = (g, numpy.flip(a, axes)) if mode == "full" else (numpy.flip(a, axes), g)
    return _CONVOLVE(*pair, mode="valid", method=method, axes=axes, chained=True)


_CONVOLVE = Primitive("signal.convolve", WHOLE | BILINEAR, _run, _by_first, _by_second)
"""In the mode "valid", the first operand is the larger. Other axes than `axes` broadcast."""


def _operands(*inputs: ArrayLike) -> list[AnyArray]:
    arrays = [convert.array(x) for x in inputs]
    if arrays[0].ndim != arrays[1].ndim:
        raise ValueError("The inputs differ in their number of dimensions.")
    if not all(x.size for x in arrays):
        raise Unsupported("an input is empty")
    return arrays


def _convolved(a: AnyArray, b: AnyArray, mode: str, method: str, axes: Axes) -> AnyArray:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"The mode must be 'full', 'same' or 'valid', not {mode!r}.")
    if mode == "valid" and any(a.shape[axis] < b.shape[axis] for axis in axes):
        a, b = b, a
    if axes:
        out = _CONVOLVE.apply(a, b, mode="valid" if mode == "valid" else "full", method=method, axes=axes)
    else:
        out = a * b
    if mode == "same" and a.ndim:
        out = out[tuple(slice((n - m) // 2, (n - m) // 2 + m) for n, m in zip(out.shape, a.shape, strict=True))].copy()
    return out


def _mirrored(x: ArrayLike) -> AnyArray:
    x = convert.array(x)
    return numpy.flip(x.conj() if x.dtype.kind == "c" else x)


@composite(signal.convolve, verify=False)
def _convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> AnyArray:
    a, b = _operands(in1, in2)
    return _convolved(a, b, mode, method, tuple(range(a.ndim)))


@composite(signal.correlate, verify=False)
def _correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> AnyArray:
    return _convolve(in1, _mirrored(in2), mode, method)


def _register_spectral(original: Function) -> None:
    @composite(original, verify=False)
    def spectral(
        in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: int | Sequence[int] | None = None
    ) -> AnyArray:
        a, b = _operands(in1, in2)
        axes = convert.plain(axes)
        axes = convert.axis_tuple(tuple(axes) if numpy.iterable(axes) else axes, a.ndim)
        if a.ndim and not axes:
            raise ValueError("`axes` is empty.")
        return _convolved(a, b, mode, original.__name__, tuple(i for i in axes if 1 not in (a.shape[i], b.shape[i])))


_register_spectral(signal.fftconvolve)
_register_spectral(signal.oaconvolve)


def _planar(in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: ArrayLike, late: bool) -> AnyArray:
    """Convolve images. With `late`, the mode "same" takes the later of an even kernel's two centres."""
    a, b = _operands(in1, in2)
    if a.ndim != 2 or mode not in ("full", "same", "valid") or boundary not in ("fill", "pad", *_BOUNDARIES):
        raise ValueError("The inputs must be 2-D, with one of SciPy's modes and boundaries.")
    if mode != "valid":
        starts = [0 if mode == "full" else m // 2 if late else (m - 1) // 2 for m in b.shape]
        widths = [(m - 1 - s, m - 1 if mode == "full" else s) for m, s in zip(b.shape, starts, strict=True)]
        a = _padded(a, widths, boundary, fillvalue, numpy.result_type(a.dtype, b.dtype))
    return _convolved(a, b, "valid", "direct", (0, 1))


def _padded(
    a: AnyArray, widths: list[tuple[int, int]], boundary: str, fillvalue: ArrayLike, dtype: numpy.dtype
) -> AnyArray:
    pairs = list(zip(a.shape, widths, strict=True))
    if boundary in _BOUNDARIES:
        mode: Any = _BOUNDARIES[boundary]
        return a[numpy.ix_(*(numpy.pad(numpy.arange(n), width, mode) for n, width in pairs))]
    value = convert.array(fillvalue).reshape(())
    if value.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError("`fillvalue` is complex, and the inputs are not.")
    out = filled(value, [n + sum(width) for n, width in pairs], dtype)
    out[tuple(slice(before, before + n) for n, (before, _) in pairs)] = a
    return out


@composite(signal.convolve2d, verify=False)
def _convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> AnyArray:
    return _planar(in1, in2, mode, boundary, fillvalue, late=False)


@composite(signal.correlate2d, verify=False)
def _correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> AnyArray:
    a, b = _operands(in1, in2)
    out = _planar(a, _mirrored(b), mode, boundary, fillvalue, late=True)
    # SciPy puts the larger input first, and only then conjugates the second.
    swapped = mode == "valid" and any(n < m for n, m in zip(a.shape, b.shape, strict=True))
    return out.conj() if swapped and out.dtype.kind == "c" else out
