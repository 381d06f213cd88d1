"""Recursive filters, in the signal, the coefficients and the state. The transpose of one runs backwards in time."""

import operator
from collections.abc import Callable

import numpy
from scipy import linalg, signal

from minipy.array.types import AnyArray, ArrayLike, Cotangents
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.chain import chain
from minipy.numpy._routing.routes import call
from minipy.numpy._sequences.fft import resized
from minipy.scipy import _least_squares  # noqa: F401
from minipy.scipy._arrays import beside, lying_along, moved, serves
from minipy.scipy._filters.correlation import SLIDE


def _filter(b: AnyArray, a: AnyArray, x: AnyArray, state: AnyArray | None = None) -> AnyArray:
    lfilter = beside(x, signal, "lfilter")
    if state is None:
        return lfilter(b, a, x)
    if isinstance(x, numpy.ndarray):
        return lfilter(b, a, x, zi=state)[0]
    # CuPy's state means something else. SciPy's acts as an input to the recursive half alone.
    pulse = numpy.zeros_like(x)
    pulse[..., : state.shape[-1]] = state[..., : x.shape[-1]]
    return lfilter(b, a, x) + lfilter(a[:1], a, pulse)


def _delayed(x: AnyArray, count: int) -> AnyArray:
    return numpy.pad(x, [(0, 0)] * (x.ndim - 1) + [(count, 0)])


def _filter_rule(
    g: AnyArray, wanted: tuple[bool, ...], out: AnyArray, b: AnyArray, a: AnyArray, x: AnyArray
) -> Cotangents:
    # The filter solves convolve(a, out) = convolve(b, x) + a[0] * state. This is the cotangent of that equation.
    adjoint = _FILTER(numpy.ones(1, g.dtype), a, g[..., ::-1])[..., ::-1] if any(wanted[:2] + wanted[3:]) else g

    def by_lag(series: AnyArray, count: int) -> AnyArray:
        return SLIDE(_delayed(series, count - 1), adjoint, chained=True).ravel()[::-1]

    by_b = by_lag(x, len(b)) if wanted[0] else None
    by_a = -by_lag(out, len(a)) if wanted[1] else None
    by_x = _FILTER(b, a, g[..., ::-1])[..., ::-1] if wanted[2] else None
    if not any(wanted[3:]):
        return (by_b, by_a, by_x, None)[: len(wanted)]
    order = max(len(a), len(b)) - 1
    head = numpy.pad(adjoint[..., :order], [(0, 0)] * (g.ndim - 1) + [(0, max(order - g.shape[-1], 0))])
    return by_b, by_a, by_x, chain(head, a[0])


_FILTER = Primitive("signal.lfilter", WHOLE, _filter, joint=_filter_rule)
"""`lfilter` along the last axis, for operands of one dtype. With a state, `a[0]` must be a constant."""


def _alike(*given: ArrayLike) -> list[AnyArray]:
    arrays = [convert.array(x) for x in given]
    dtype = numpy.result_type(*(x.dtype for x in arrays))
    if dtype.char not in "fdFD" or not all(x.size for x in arrays):
        raise Unsupported("an argument is empty, or they are not in single or double precision")
    return [convert.array(x, dtype) for x in arrays]


def _normalised(b: AnyArray, a: AnyArray) -> tuple[AnyArray, AnyArray]:
    if max(b.ndim, a.ndim) > 1:
        raise ValueError("The coefficients must be vectors.")
    b, a = b.reshape(-1), a.reshape(-1)
    return b / a[0], numpy.concatenate([numpy.ones(1, a.dtype), a[1:] / a[0]])


def _final_state(b: AnyArray, a: AnyArray, x: AnyArray, y: AnyArray, state: AnyArray) -> AnyArray:
    order, last = state.shape[-1], x.ndim - 1

    def owed(coefficients: AnyArray, series: AnyArray) -> AnyArray:
        recent = series[..., -order:]
        recent = resized(_delayed(recent, order - recent.shape[-1]), 2 * order - 1, last)
        return SLIDE(recent, lying_along(resized(coefficients, order + 1, 0)[:0:-1], last, x.ndim))

    return owed(b, x) - owed(a, y) + resized(state[..., x.shape[-1] :], order, last)


@serves(signal.lfilter, verify=False)
def _lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> AnyArray | tuple[AnyArray, AnyArray]:
    b, a, x, *states = _alike(b, a, x, *([] if zi is None else [zi]))
    x = moved(x, axis, -1)
    if not states:
        return moved(_FILTER.apply(numpy.atleast_1d(b), numpy.atleast_1d(a), x), -1, axis)
    (b, a), state = _normalised(b, a), moved(states[0], axis, -1)
    y = _FILTER.apply(b, a, x, state)
    return moved(y, -1, axis), moved(_final_state(b, a, x, y, state), -1, axis)


@serves(signal.lfilter_zi)
def _steady_state(b: ArrayLike, a: ArrayLike) -> AnyArray:
    b, a = _normalised(*_alike(convert.inexact(b), a))
    b, a = (resized(c, max(len(a), len(b)), 0) for c in (b, a))
    return numpy.cumsum((b - b.sum() / a.sum() * a)[:0:-1])[::-1]


def _sections(sos: AnyArray) -> list[tuple[AnyArray, AnyArray]]:
    sos = numpy.atleast_2d(sos)
    if sos.shape[1:] != (6,) or not (sos[:, 3] == 1).all():
        raise ValueError("`sos` must have six columns, and ones in the fourth.")
    return [(row[:3], numpy.concatenate([numpy.ones(1, sos.dtype), row[4:]])) for row in sos]


@serves(signal.sosfilt, verify=False)
def _sosfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> AnyArray | tuple[AnyArray, AnyArray]:
    sos, y, *states = _alike(sos, x, *([] if zi is None else [zi]))
    sections, axis, finals = _sections(sos), convert.axis_index(axis, y.ndim), []
    if states and states[0].shape != (len(sections), *y.shape[:axis], 2, *y.shape[axis + 1 :]):
        raise ValueError("`zi` must have two values for each section and each signal.")
    for k, (b, a) in enumerate(sections):
        if states:
            y, final = _lfilter(b, a, y, axis, states[0][k])
            finals.append(final)
        else:
            y = convert.array(_lfilter(b, a, y, axis))
    return (y, numpy.stack(finals)) if states else y


@serves(signal.sosfilt_zi)
def _steady_states(sos: ArrayLike) -> AnyArray:
    gain, states = 1.0, []
    for row in convert.array(convert.inexact(sos)):
        states.append(gain * _steady_state(row[:3], row[3:]))
        gain = gain * row[:3].sum() / row[3:].sum()
    return numpy.stack(states)


def _both_ways(run: Callable[[AnyArray], AnyArray], x: AnyArray, padtype: str | None, padlen: int) -> AnyArray:
    """Extend `x` at both ends of its last axis, and `run` a filter forwards and then backwards."""
    edge = 0 if padtype is None else operator.index(padlen)
    if padtype not in ("odd", "even", "constant", None) or x.shape[-1] <= edge:
        raise ValueError("`padtype` is unknown, or the signal is no longer than `padlen`.")
    if edge > 0:
        sides = (x[..., :1], x[..., edge:0:-1]), (x[..., -1:], x[..., -2 : -edge - 2 : -1])
        before, after = (
            2 * end - image if padtype == "odd" else image if padtype == "even" else numpy.repeat(end, edge, -1)
            for end, image in sides
        )
        x = numpy.concatenate([before, x, after], -1)
    y = run(run(x)[..., ::-1])[..., ::-1]
    return y[..., edge:-edge] if edge > 0 else y


def _gustafsson(b: AnyArray, a: AnyArray, x: AnyArray, irlen: int | None) -> AnyArray:
    """Filter both ways, from the two states that make it matter least which way comes first."""
    n, order = x.shape[-1], max(len(a), len(b)) - 1
    reach = n if irlen is None or n <= 2 * irlen else irlen

    def forwards(series: AnyArray) -> AnyArray:
        return _FILTER.apply(b, a, series)

    def backwards(series: AnyArray) -> AnyArray:
        return forwards(series[..., ::-1])[..., ::-1]

    def effects(of_first: AnyArray, of_second: AnyArray) -> AnyArray:
        # A row for each value of the two states. With `irlen`, each state reaches only its own end.
        if reach < n:
            of_first, of_second = resized(of_first, n, 1), _delayed(of_second, n - reach)
        return numpy.concatenate([of_first, of_second])

    free = _FILTER.apply(b, a, numpy.zeros((order, reach), x.dtype), numpy.eye(order, dtype=x.dtype))
    returned, y = backwards(free), backwards(forwards(x))
    gaps = effects(returned - free, (free - returned)[:, ::-1])
    states = call(linalg.lstsq, (gaps.T, (forwards(backwards(x)) - y).reshape(-1, n).T), {})[0]
    return y + (states.T @ effects(returned, free[:, ::-1])).reshape(x.shape)


@serves(signal.filtfilt)
def _filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> AnyArray:
    b, a, x = _alike(convert.inexact(b), a, x)
    (b, a), x = _normalised(b, a), moved(x, axis, -1)
    taps = max(len(a), len(b))
    if taps == 1:
        y = x * (b[0] * b[0])
    elif method == "gust":
        y = _gustafsson(b, a, x, irlen)
    else:
        steady, padlen = _steady_state(b, a), 3 * taps if padlen is None else padlen
        y = _both_ways(lambda series: _FILTER.apply(b, a, series, steady * series[..., :1]), x, padtype, padlen)
    return moved(y, -1, axis)


@serves(signal.sosfiltfilt)
def _sosfiltfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> AnyArray:
    sos, x = _alike(convert.inexact(sos), x)
    sections = _sections(sos)
    steady = _steady_states(numpy.stack([numpy.concatenate(pair) for pair in sections]))
    if padlen is None:
        absent = (numpy.atleast_2d(sos)[:, 2::3] == 0).sum(axis=0).min()  # each lowers the filter's order by one
        padlen = 3 * (2 * len(sections) + 1 - int(convert.plain(absent)))

    def run(series: AnyArray) -> AnyArray:
        first = series[..., :1]
        for (b, a), state in zip(sections, steady, strict=True):
            series = _FILTER.apply(b, a, series, state * first)
        return series

    return moved(_both_ways(run, moved(x, axis, -1), padtype, padlen), -1, axis)


miniature.suits(signal.filtfilt, signal.sosfiltfilt)
