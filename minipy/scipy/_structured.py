"""Matrices laid out from vectors or from blocks."""

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike
from minipy.numpy._routing import convert
from minipy.numpy._routing.creation import filled
from minipy.numpy._routing.registry import composite


def _vectors(x: ArrayLike) -> AnyArray:
    return numpy.atleast_1d(convert.array(x))


def _joined(first: AnyArray, second: AnyArray) -> AnyArray:
    """Join two batches of vectors end to end."""
    batch = numpy.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    return numpy.concatenate([numpy.broadcast_to(x, (*batch, x.shape[-1])) for x in (first, second)], -1)


@composite(linalg.toeplitz)
def _toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> AnyArray:
    column = _vectors(c)
    row = column.conj() if r is None else _vectors(r)
    height, width = column.shape[-1], row.shape[-1]
    return _joined(column[..., ::-1], row[..., 1:])[..., numpy.arange(height)[::-1, None] + numpy.arange(width)]


@composite(linalg.hankel)
def _hankel(c: ArrayLike, r: ArrayLike | None = None) -> AnyArray:
    column = convert.array(c).ravel()
    row = numpy.zeros_like(column) if r is None else convert.array(r).ravel()
    return _joined(column, row[1:])[numpy.arange(len(column))[:, None] + numpy.arange(len(row))]


@composite(linalg.circulant)
def _circulant(c: ArrayLike) -> AnyArray:
    column = _vectors(c)
    positions = numpy.arange(column.shape[-1])
    return column[..., positions[:, None] - positions]


@composite(linalg.block_diag)
def _block_diag(*arrs: ArrayLike) -> AnyArray:
    blocks = [numpy.atleast_2d(convert.array(x)) for x in arrs]
    batch = numpy.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    shape = (*batch, sum(x.shape[-2] for x in blocks), sum(x.shape[-1] for x in blocks))
    out, row, column = filled(0, shape, numpy.result_type(*(x.dtype for x in blocks))), 0, 0
    for x in blocks:
        out[..., row : row + x.shape[-2], column : column + x.shape[-1]] = x
        row, column = row + x.shape[-2], column + x.shape[-1]
    return out
