"""Filters that fit polynomials: `savgol_filter` and `detrend`."""

import numpy
from numpy.polynomial import polynomial
from scipy import signal

from minipy.array.types import AnyArray, ArrayLike, Operand
from minipy.numpy._routing import convert, miniature
from minipy.scipy._arrays import moved, number, serves
from minipy.scipy._filters.images import convolve1d


def _floats(x: ArrayLike, kept: str) -> AnyArray:
    """Return an array whose dtype has one of the codes `kept`, or else is float64."""
    array = convert.array(x)
    return array if array.dtype.char in kept else convert.array(array, float)


@serves(signal.savgol_filter)
def _savgol_filter(
    x: ArrayLike,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: ArrayLike = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Operand = 0.0,
) -> AnyArray:
    rows, half = moved(_floats(x, "fd"), axis, -1), window_length // 2
    per_step = 1 / number(delta) ** deriv
    weights = convert.array(signal.savgol_coeffs(window_length, polyorder, deriv) * per_step)
    y = convolve1d(rows, weights, -1, "constant" if mode == "interp" else mode, cval)
    if mode == "interp" and half:
        times = numpy.linspace(-1, 1, window_length)
        fit = polynomial.polyder(
            numpy.linalg.pinv(polynomial.polyvander(times, polyorder)), deriv, 2 / (window_length - 1)
        )
        powers = polynomial.polyvander(times, len(fit) - 1).T
        y[..., :half] = rows[..., :window_length] @ fit.T @ powers[:, :half] * per_step
        y[..., -half:] = rows[..., -window_length:] @ fit.T @ powers[:, -half:] * per_step
    return moved(y, -1, axis)


def _off_line(rows: AnyArray) -> AnyArray:
    n = rows.shape[-1]
    ramp = numpy.arange(n) - (n - 1) / 2
    ramp = (ramp / (numpy.linalg.norm(ramp) or 1)).astype(numpy.finfo(rows.dtype).dtype)
    centred = rows - rows.mean(-1, keepdims=True)
    return centred - (centred @ ramp)[..., None] * ramp


@serves(signal.detrend)
def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: ArrayLike = 0, overwrite_data: bool = False
) -> AnyArray:
    """Subtract the mean, or a line from each piece between the breakpoints `bp`."""
    if type not in ("constant", "c", "linear", "l"):
        raise ValueError(f"The trend must be 'linear' or 'constant', not {type!r}.")
    if type[0] == "c":
        x = convert.array(data)
        return x - x.mean(axis, keepdims=True)
    rows = moved(_floats(data, "fdFD"), axis, -1)
    cuts = numpy.union1d(convert.plain(bp), [0, rows.shape[-1]]).astype(int).tolist()
    pieces = [_off_line(rows[..., start:stop]) for start, stop in zip(cuts, cuts[1:], strict=False)]
    return moved(numpy.concatenate(pieces, -1), -1, axis)


miniature.suits(signal.savgol_filter, signal.detrend)
