"""The slopes that each kind of cubic interpolant has at its breaks."""

from collections.abc import Callable

import numpy
from numpy import concatenate, sign, where
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike
from minipy.numpy._routing.routes import call
from minipy.scipy import _banded  # noqa: F401
from minipy.scipy._interpolate.objects import double, insist

Choice = Callable[[AnyArray, AnyArray], AnyArray]
"""From the pieces' widths and the slopes of their chords, one row for each piece, to a row for each break."""
End = str | tuple[int, ArrayLike]
"""A condition at one end: a name, or the order and the value of a derivative."""


def solve_band(width: int, band: AnyArray, b: AnyArray) -> AnyArray:
    """Solve a system with `width` diagonals on each side, for a `b` with any further axes."""
    columns = b.reshape(len(b), -1)
    return call(linalg.solve_banded, ((width, width), band, columns), {"check_finite": False}).reshape(b.shape)


def _tridiagonal(below: AnyArray, middle: AnyArray, above: AnyArray, b: AnyArray) -> AnyArray:
    zero = numpy.zeros(1)
    band = [concatenate([zero, above.ravel()]), middle.ravel(), concatenate([below.ravel(), zero])]
    return solve_band(1, numpy.stack(band), b)


def _end_equation(end: End, h: AnyArray, m: AnyArray, inwards: int, both_free: bool) -> tuple[AnyArray, ...]:
    """Return the factors of an end's slope and its neighbour's, and their sum. `h` and `m` start at that end."""
    one, chord = numpy.ones_like(h[:1]), m[:1]
    if isinstance(end, str) and end == "not-a-knot":
        if len(h) == 1:
            return one, 0 * one, chord
        if len(h) == 2 and both_free:  # a parabola
            return one, one, 2 * chord
        near, far = h[:1], h[1:2]
        return far, near + far, ((3 * near + 2 * far) * far * chord + near * near * m[1:2]) / (near + far)
    order, value = {"clamped": (1, 0.0), "natural": (2, 0.0)}[end] if isinstance(end, str) else end
    if order == 1:
        return one, 0 * one, double(value) + numpy.zeros_like(chord)
    return 2 * one, one, 3 * chord - inwards * double(value) * h[:1] / 2


def smooth(h: AnyArray, m: AnyArray, first: End, last: End) -> AnyArray:
    """Return the slopes that make the second derivative continuous."""
    both_free = all(isinstance(end, str) and end == "not-a-knot" for end in (first, last))
    top, bottom = _end_equation(first, h, m, 1, both_free), _end_equation(last, h[::-1], m[::-1], -1, both_free)
    return _tridiagonal(
        concatenate([h[1:], bottom[1]]),
        concatenate([top[0], 2 * (h[:-1] + h[1:]), bottom[0]]),
        concatenate([top[1], h[:-1]]),
        concatenate([top[2], 3 * (h[1:] * m[:-1] + h[:-1] * m[1:]), bottom[2]]),
    )


def insist_on_period(y: AnyArray) -> None:
    """Make a compiled function check that the first and the last values agree."""
    insist((abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1]))).all())


def periodic(h: AnyArray, m: AnyArray) -> AnyArray:
    """Like `smooth`, across the ends too. The slopes are affine in the one that the ends share."""
    if len(h) == 1:
        return concatenate([m, m])
    base = smooth(h, m, "clamped", "clamped")
    unit = smooth(h, numpy.zeros_like(h), (1, 1.0), (1, 1.0))
    excess = 3 * (h[0] * m[-1] + h[-1] * m[0]) - h[0] * base[-2] - h[-1] * base[1]
    return base + unit * excess / (2 * (h[0] + h[-1]) + h[0] * unit[-2] + h[-1] * unit[1])


def _monotonic_end(h: AnyArray, m: AnyArray) -> AnyArray:
    near, far = m[:1], m[1:2]
    slope = near + (near - far) * h[:1] / (h[:1] + h[1:2])
    steep = (sign(near) != sign(far)) & (abs(slope) > 3 * abs(near))
    return where(sign(slope) != sign(near), 0.0, where(steep, 3 * near, slope))


def monotonic(h: AnyArray, m: AnyArray) -> AnyArray:
    """Return Fritsch and Butland's slopes: a harmonic mean of the chords', and zero at an extreme."""
    if len(m) == 1:
        return concatenate([m, m])
    steady = sign(m[:-1]) * sign(m[1:]) > 0
    before, after = where(steady, m[:-1], 1.0), where(steady, m[1:], 1.0)
    share = (2 * h[1:] + h[:-1]) / (3 * (h[1:] + h[:-1]))
    inner = where(steady, before * (after / (share * after + (1 - share) * before)), 0.0)
    return concatenate([_monotonic_end(h, m), inner, _monotonic_end(h[::-1], m[::-1])])


def akima(m: AnyArray, modified: bool) -> AnyArray:
    """Return Akima's slopes: a mean of the two chords', each weighted by the bend on the other side."""
    if len(m) == 1:
        return concatenate([m, m])
    for _ in range(2):
        m = concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    bends = abs(m[1:] - m[:-1])
    if modified:
        bends = bends + abs(m[1:] + m[:-1]) / 2
    total = bends[2:] + bends[:-2]
    bent = total > 1e-9 * total.max()
    weighted = m[1:-2] + bends[:-2] / where(bent, total, 1.0) * (m[2:-1] - m[1:-2])
    return where(bent, weighted, (m[3:] + m[:-3]) / 2)
