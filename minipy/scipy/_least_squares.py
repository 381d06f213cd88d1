"""`linalg.lstsq`, for matrices of any shape and rank."""

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.numpy._linalg.norms import squared
from minipy.numpy._linalg.pinv import pseudo_inverse
from minipy.numpy._linalg.spectra import singular_values
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import pass_through
from minipy.scipy._arrays import detached, serves


@serves(linalg.lstsq, verify=False)
def _lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[AnyArray, AnyArray, AnyArray | int, AnyArray | None]:
    a, b = convert.array(a), convert.array(b)
    if not (a.size and b.size):
        raise Unsupported("the system is empty")
    # Where a singular value is near the cutoff, rounding decides the rank. So SciPy's own decision is taken.
    known, sums, rank = pass_through(_solved, detached((a, b, cond, check_finite, lapack_driver)), {})
    a, columns = convert.array(a, known.dtype), convert.array(b[:, None] if b.ndim == 1 else b, known.dtype)
    values, ranks, full = singular_values(a), convert.plain(rank), min(a.shape[-2:])
    cutoff: AnyArray | float = 0.0
    if (ranks < full).any():
        if lapack_driver == "gelsy" and cond is not None and cond > 1e3 * numpy.finfo(a.dtype).eps:
            raise Unsupported("the driver gelsy dropped part of the matrix")
        sizes = detached(values)
        kept = numpy.arange(full) < rank[..., None]
        least, dropped = numpy.where(kept, sizes, sizes[..., :1]).min(-1), numpy.where(kept, 0, sizes).max(-1)
        cutoff = (least + dropped) / 2 / numpy.maximum(sizes[..., 0], numpy.finfo(a.dtype).tiny)
    inverse = pseudo_inverse(a, cutoff)[0]
    x = inverse @ columns
    if sums.size:
        sums = squared(columns - a @ x).sum(axis=-2).reshape(sums.shape)[()]
    x = x.reshape(known.shape)
    return (
        known + (x - detached(x)),
        sums,
        rank if a.ndim > 2 or b.ndim > 2 else int(ranks),
        (None if lapack_driver == "gelsy" else values),
    )


def _solved(
    a: numpy.ndarray, b: numpy.ndarray, cond: float | None, check_finite: bool, driver: str | None
) -> tuple[numpy.ndarray, ...]:
    x, sums, rank, _ = linalg.lstsq(a, b, cond, check_finite=check_finite, lapack_driver=driver)
    return x, numpy.asarray(sums), numpy.asarray(rank)
