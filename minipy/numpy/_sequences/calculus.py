"""Calculus on samples: differences, integrals, interpolation and unwrapping."""

import math
from collections.abc import Sequence

import numpy

from minipy.array.types import AnyArray, ArrayLike, Axes, Missing, Operand
from minipy.numpy._elementwise.pointwise import select
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.chain import chain
from minipy.numpy._routing.convert import MISSING, along
from minipy.numpy._routing.registry import composite

_GRADIENTS: type = tuple if numpy.lib.NumpyVersion(numpy.__version__) >= "2.0.0" else list


def _neighbours(x: AnyArray, axis: int) -> tuple[AnyArray, AnyArray]:
    """Return the later and the earlier member of each adjacent pair."""
    return x[along(axis, slice(1, None))], x[along(axis, slice(-1))]


@composite(numpy.diff, verify=False)
def _diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | Missing = MISSING,
    append: ArrayLike | Missing = MISSING,
) -> AnyArray:
    x = convert.stored(a)
    if n == 0:
        return x
    if n < 0:
        raise ValueError("The order of a difference cannot be negative.")
    axis = convert.axis_index(axis, x.ndim)
    if prepend is not MISSING or append is not MISSING:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        pieces = [convert.array(piece) for piece in (prepend, x, append) if piece is not MISSING]
        x = numpy.concatenate([piece if piece.ndim else numpy.broadcast_to(piece, edge) for piece in pieces], axis)
    for _ in range(n):
        later, earlier = _neighbours(x, axis)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@composite(numpy.ediff1d)
def _ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> AnyArray:
    x = convert.array(ary).ravel()
    steps = x[1:] - x[:-1]
    pieces = [convert.array(piece).ravel() for piece in (to_begin, steps, to_end) if piece is not None]
    return numpy.concatenate(pieces, dtype=x.dtype) if len(pieces) > 1 else steps


@composite("trapezoid", "trapz", verify=False)
def _trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> AnyArray:
    y = convert.array(y)
    own_axis = convert.axis_index(axis, y.ndim)
    if x is None:
        widths = convert.operand(dx)
    elif (x := convert.array(x)).ndim == 1:
        widths = _diff(x)[(..., *[None] * (y.ndim - 1 - own_axis))]
    else:
        widths = _diff(x, axis=axis)
    later, earlier = _neighbours(y, own_axis)
    return (widths * (later + earlier) / 2.0).sum(axis)


@composite(numpy.unwrap)
def _unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, *, period: ArrayLike = 2 * math.pi
) -> AnyArray:
    p, period = convert.array(p), convert.operand(period)
    axis = convert.axis_index(axis, p.ndim)
    steps = _diff(p, axis=axis)
    dtype = numpy.result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    turns, rest = numpy.divmod(steps + half, period)
    # A rise of exactly half a period is kept as a rise.
    turns = turns - ((rest == 0) & (steps > 0) & (2 * half == period))
    turns = numpy.where(abs(steps) < (period / 2 if discont is None else convert.operand(discont)), 0, turns)
    result = p.astype(dtype)
    later, _ = _neighbours(result, axis)
    later[...] = later - turns.cumsum(axis) * period
    return result


# Finite differences. Each works along the last axis, and returns the first, the inner and the last slopes.


def _even_slopes(f: AnyArray, h: Operand, edge_order: int) -> tuple[AnyArray, AnyArray, AnyArray]:
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * h)
    return _edge_slope(f, [h, h], edge_order), inner, -_edge_slope(f[..., ::-1], [h, h], edge_order)


def _uneven_slopes(f: AnyArray, coordinates: AnyArray, edge_order: int) -> tuple[AnyArray, AnyArray, AnyArray]:
    # Even coordinates get this formula too, since moving one of them makes them uneven.
    h = _diff(convert.inexact(coordinates))
    behind, ahead, centre = h[:-1], h[1:], f[..., 1:-1]
    # On an even grid NumPy does not read the centre, so a NaN there must not show.
    centre = numpy.where((h == h[:1]).all() & ~numpy.isfinite(centre), 0, centre)
    inner = (behind / ahead * f[..., 2:] - ahead / behind * f[..., :-2]) / (behind + ahead)
    inner = inner + (ahead - behind) / (behind * ahead) * centre
    return _edge_slope(f, h, edge_order), inner, -_edge_slope(f[..., ::-1], h[::-1], edge_order)


def _edge_slope(f: AnyArray, h: AnyArray | Sequence[Operand], order: int) -> AnyArray:
    """Return the slope at the first sample, of the line or the parabola through the first few."""
    slope = (f[..., 1:2] - f[..., :1]) / h[0]
    if order == 1:
        return slope
    bend = (f[..., 2:3] - f[..., 1:2]) / h[1] - slope
    return slope - bend * (h[0] / (h[0] + h[1]))


@composite(numpy.gradient, verify=False)
def _gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1
) -> AnyArray | Sequence[AnyArray]:
    f = convert.array(f)
    f = f if f.dtype == bool else convert.inexact(f)  # booleans cannot be subtracted, and raise below
    axes = convert.axis_tuple(tuple(axis) if numpy.iterable(axis) else axis, f.ndim)
    spacings = [convert.operand(h) for h in varargs or (1.0,)]
    if len(spacings) == 1 and not numpy.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order > 2:
        raise ValueError("gradient takes one spacing, or one for each axis, and an edge_order of 1 or 2.")
    results = []
    for a, h in zip(axes, spacings, strict=True):
        if f.shape[a] <= edge_order or numpy.shape(h) not in ((), (f.shape[a],)):
            raise ValueError(f"Axis {a} is too short, or its coordinates differ from it in length.")
        result = numpy.empty_like(f)
        rows = result.swapaxes(a, -1)
        slopes = _uneven_slopes if numpy.ndim(h) else _even_slopes
        rows[..., :1], rows[..., 1:-1], rows[..., -1:] = slopes(f.swapaxes(a, -1), h, edge_order)
        results.append(result)
    return results[0] if len(results) == 1 else _GRADIENTS(results)


# Interpolation


def _widened(x: ArrayLike, dtype: type[complex]) -> AnyArray:
    x = convert.array(x)
    if not numpy.can_cast(x.dtype, dtype):
        raise TypeError(f"interp cannot take {x.dtype} where it needs {numpy.dtype(dtype)}.")
    return convert.array(x, dtype)


def _one_period(xp: AnyArray, fp: AnyArray, period: Operand) -> tuple[AnyArray, AnyArray]:
    """Return the samples in order within `[0, period)`, with their next repeat on each side."""
    xp = xp % period
    order = numpy.argsort(xp)
    xp, fp = xp[order], fp[order]
    return numpy.concatenate([xp[-1:] - period, xp, xp[:1] + period]), numpy.concatenate([fp[-1:], fp, fp[:1]])


def _between(x: AnyArray, xp: AnyArray, fp: AnyArray) -> AnyArray:
    """Return the values on the nearest segment; at a sample, on the one that starts there."""
    segment = numpy.searchsorted(xp[1:-1], x, side="right")
    start, end = xp[segment], xp[1:][segment]
    share = numpy.where((start == end) | numpy.isinf(start), 1.0, (x - start) / (end - start))
    # With `chain`, a sample's own value holds beside an infinite or a missing one.
    return numpy.where(numpy.isnan(x), x, chain(1 - share, fp[segment]) + chain(share, fp[1:][segment]))


@composite(numpy.interp, verify=False)
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: bool | None = None,
    period: ArrayLike | None = None,
) -> AnyArray:
    fp = convert.array(fp)
    dtype = complex if fp.dtype.kind == "c" else float
    given, xp, fp = _widened(x, float), _widened(xp, float), _widened(fp, dtype)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size or (period is not None and period == 0):
        raise ValueError("xp and fp must be rows of one length above zero, and period cannot be zero.")
    x = numpy.atleast_1d(given)
    with numpy.errstate(all="ignore"):
        if period is not None:
            period = abs(convert.operand(period))
            x, (xp, fp), left, right = x % period, _one_period(xp, fp, period), None, None
        result = _between(x, xp, fp) if len(xp) > 1 else fp
    for outside, value, nearest in ((x < xp[:1], left, fp[:1]), (x > xp[-1:], right, fp[-1:])):
        result = select.apply(outside, nearest if value is None else _widened(value, dtype).reshape(()), result)
    return result if given.ndim else result[0]


miniature.suits(numpy.ediff1d, numpy.unwrap, looks_at_values=False)
