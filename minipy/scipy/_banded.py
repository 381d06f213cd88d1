"""Banded systems. Derivatives stay in band storage, so their cost is linear in the matrix's size."""

from collections.abc import Sequence

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._linalg.triangular import transposed
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import composite
from minipy.scipy._solvers import by_columns, floating, one_flag

Widths = tuple[int, int]
"""How many diagonals lie below the main one, and how many above."""


def _rows(widths: Widths, size: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Return the matrix row of each place in band storage, and whether there is such a row."""
    rows = numpy.arange(-widths[1], widths[0] + 1)[:, None] + numpy.arange(size)
    inside = (rows >= 0) & (rows < size)
    return rows * inside, inside


def _only(inside: numpy.ndarray, band: AnyArray) -> AnyArray:
    return numpy.where(inside, band, band.dtype.type(0))


def _transposed_band(band: AnyArray, widths: Widths) -> AnyArray:
    rows, inside = _rows(widths[::-1], band.shape[-1])
    return _only(inside, band[..., numpy.arange(len(rows))[::-1, None], rows])


def _one_sided(band: AnyArray, lower: bool) -> Widths:
    return (band.shape[-2] - 1, 0) if lower else (0, band.shape[-2] - 1)


def _run(
    band: numpy.ndarray, b: numpy.ndarray, *, widths: Widths, check_finite: bool = False, definite: bool = False
) -> numpy.ndarray:
    if definite:
        return linalg.solveh_banded(band[..., : widths[1] + 1, :], b, check_finite=check_finite)
    return linalg.solve_banded(widths, band, b, check_finite=check_finite)


def _solve_rule(
    g: AnyArray, wanted: Sequence[bool], out: AnyArray, band: AnyArray, *, widths: Widths, **options: bool
) -> tuple[AnyArray | None, AnyArray]:
    by_b = _SOLVE(_transposed_band(band, widths), g, widths=widths[::-1])
    if not wanted[0]:
        return None, by_b
    rows, inside = _rows(widths, band.shape[-1])
    return _only(inside, -(by_b[..., rows, :] * out[..., None, :, :]).sum(-1)), by_b


_SOLVE: Primitive = Primitive("solve_banded", WHOLE, _run, joint=_solve_rule)


def _solved(widths: Widths, band: AnyArray, b: AnyArray, **options: bool) -> AnyArray:
    return by_columns(lambda b: _SOLVE.apply(band, b, widths=widths, **options), b)


@composite(linalg.solve_banded, verify=False)
def _solve_banded(
    l_and_u: ArrayLike,
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> AnyArray:
    below, above = convert.plain(l_and_u)
    ab, b = floating(ab, b)
    return _solved((int(below), int(above)), ab, b, check_finite=bool(check_finite))


@composite(linalg.solveh_banded, verify=False)
def _solveh_banded(
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> AnyArray:
    ab, b = floating(ab, b)
    mirror, width = _transposed_band(ab, _one_sided(ab, lower)).conj(), ab.shape[-2] - 1
    above, below = (mirror, ab) if lower else (ab, mirror)
    band = numpy.concatenate([above[..., :-1, :], below[..., :1, :].real, below[..., 1:, :]], axis=-2)
    return _solved((width, width), band, b, check_finite=bool(check_finite), definite=True)


@composite(linalg.cho_solve_banded)
def _cho_solve_banded(
    cb_and_lower: tuple[ArrayLike, ArrayLike], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> AnyArray:
    factor, lower = cb_and_lower[0], one_flag(cb_and_lower[1])
    factor, b = floating(factor, b)
    mirror, width = _transposed_band(factor, _one_sided(factor, lower)).conj(), factor.shape[-2] - 1
    low, up = (factor, mirror) if lower else (mirror, factor)
    return by_columns(lambda b: _solved((0, width), up, _solved((width, 0), low, b)), b)


def _cholesky_rule(g: AnyArray, out: AnyArray, *, check_finite: bool) -> AnyArray:
    # Within the band, dA = dL @ L.T + L @ dL.T. With the entries of dL and of dA each taken column by
    # column, that is a lower triangular system, itself banded; the cotangent solves its transpose.
    *batch, height, size = out.shape
    below = (height - 1) ** 2
    pattern = numpy.zeros((below + 1, height, height), out.dtype)  # diagonal, entry of L, entry of dL
    for back in range(height):
        for down in range(height - back):
            pattern[back * (height - 1), back, back + down] += 1
            pattern[back * (height - 1) + down, back + down, back] += 1
    _, inside = _rows((height - 1, 0), size)
    system = (transposed(_only(inside, out))[..., None, :, :] @ pattern).reshape(*batch, below + 1, size * height)
    columns = transposed(_only(inside, g)).reshape(*batch, size * height, 1)
    solution = _SOLVE(_transposed_band(system, (below, 0)), columns, widths=(0, below))
    return transposed(solution.reshape(*batch, size, height))


_CHOLESKY = Primitive(
    "cholesky_banded",
    WHOLE,
    lambda band, *, check_finite: linalg.cholesky_banded(band, lower=True, check_finite=check_finite),
    _cholesky_rule,
)


@composite(linalg.cholesky_banded)
def _cholesky_banded(
    ab: ArrayLike, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> AnyArray:
    (ab,) = floating(ab)
    if ab.dtype.kind == "c":
        raise Unsupported("the matrix is complex")
    widths = _one_sided(ab, lower)
    factor = _CHOLESKY.apply(ab if lower else _transposed_band(ab, widths), check_finite=bool(check_finite))
    # LAPACK leaves the unused corner as it was.
    return numpy.where(_rows(widths, ab.shape[-1])[1], factor if lower else _transposed_band(factor, widths[::-1]), ab)
