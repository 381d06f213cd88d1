"""`qr` in each of its modes. `_linalg_bases` explains the conjugates in the rules.

LAPACK's `q` is a product of reflections, `1 - v @ t @ v.H`. So the first columns of `1 - q`, called `w` here,
have the LU factors `v` and an upper triangle with `tau` on its diagonal, and they determine the other columns.
"""

import numpy

from minipy.array.types import AnyArray, ArrayLike, Cotangents, Results
from minipy.autodiff import tape
from minipy.autodiff.kinds import STACKED
from minipy.autodiff.primitive import Primitive
from minipy.numpy._linalg import bases
from minipy.numpy._linalg.det import SLOGDET, named_tuple
from minipy.numpy._linalg.solve import INV, matrices
from minipy.numpy._linalg.triangular import (
    adjoint,
    hermitian_from,
    identity_like,
    solve_triangular,
    transposed,
    triangle,
)
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import composite

_SKIPPED = "LAPACK skipped a reflection for a column that was already zero below the diagonal"


def _through_complement(g: AnyArray, q: AnyArray, rest: AnyArray) -> AnyArray:
    """Return the cotangent of the leading columns `q`, given that of the `rest` that complete them."""
    rank, identity = q.shape[-1], identity_like(q)
    top, bottom = identity - q[..., :rank, :], -q[..., rank:, :]
    # Each `tau` is zero or at least one in size, and this determinant is their product.
    skipped = (SLOGDET(top)[1] < -1)[..., None, None]
    turn = bases.skew(adjoint(rest) @ g)
    turn = bases.unless(turn, skipped & (abs(turn) > bases.noise(g)), name="qr", cause=_SKIPPED)
    # Only the part that turns `rest` within its own span depends on the reflections.
    turning, inverse = 0.5 * (rest @ turn), INV(numpy.where(skipped, identity, top))
    ratio = bottom @ inverse
    inner = adjoint(inverse @ (adjoint(top) @ turning[..., :rank, :] + adjoint(bottom) @ turning[..., rank:, :]))
    by_turn = turning @ ratio + numpy.concatenate([-(adjoint(ratio) @ inner), inner], -2)
    return by_turn - rest @ (adjoint(g) @ q)


def _qr_rule(g: Cotangents, out: Results, *, mode: str) -> AnyArray | None:
    r = out[1].conj()
    if not r.size:
        return None
    rank = min(r.shape[-2:])
    q = out[0][..., :rank].conj()
    by_q = numpy.zeros_like(q) if g[0] is None else g[0][..., :rank]
    if g[0] is not None and g[0].shape[-1] > rank:
        by_q = by_q + _through_complement(g[0][..., rank:], q, out[0][..., rank:].conj())
    r, by_r = r[..., :rank, :], triangle((numpy.zeros_like(r) if g[1] is None else g[1])[..., :rank, :], lower=False)
    square, by_extra = r[..., :rank], by_r[..., rank:]
    if by_extra.size:  # the columns past the first square are `q` times those of `r`
        by_q = by_q + q @ (r[..., rank:] @ adjoint(by_extra))
    floor = 4 * bases.epsilon(r) * abs(square).max(axis=-2)
    dependent = abs(square.diagonal(0, -2, -1)) <= floor
    square = bases.unless(square, dependent, name="qr", cause="its leading columns are not independent")
    middle = hermitian_from(square @ adjoint(by_r[..., :rank]) - adjoint(by_q) @ q, lower=True)
    result = adjoint(solve_triangular(square, adjoint(by_q + q @ middle), lower=False))
    return numpy.concatenate([result, q @ by_extra], -1) if by_extra.size else result


def _reflectors_rule(g: Cotangents, out: Results, a: AnyArray) -> AnyArray | None:
    if not a.size:
        return None
    (q, r), rank = QR(a, mode="reduced"), out[1].shape[-1]
    by_packed, by_tau = (numpy.zeros_like(x) if part is None else part for part, x in zip(g, out, strict=True))
    by_packed, identity = transposed(by_packed), identity_like(q)
    v, by_v = adjoint(out[0])[..., :rank], by_packed[..., :rank]
    top = triangle(v[..., :rank, :], lower=True, diagonal=0) + identity
    u = triangle(solve_triangular(top, identity - q[..., :rank, :].conj(), lower=True), lower=False)
    skipped = out[1] == 0
    if a.shape[-2] == rank and a.dtype.kind != "c":
        # The last real reflection of a square is always skipped. A constant keeps `u` invertible.
        u, skipped = u + identity[-1:] * identity[:, -1:], skipped[..., :-1]
    u = bases.unless(u, skipped, name="qr", cause=_SKIPPED)
    below = adjoint(top) @ triangle(by_v[..., :rank, :], lower=True, diagonal=0)
    above = by_tau[..., None] * adjoint(u) - adjoint(v[..., rank:, :]) @ by_v[..., rank:, :]
    middle = triangle(below, lower=True, diagonal=0) + triangle(above, lower=False)
    by_w = numpy.concatenate([solve_triangular(adjoint(top), middle, lower=False), by_v[..., rank:, :]], -2)
    by_q = -adjoint(solve_triangular(u, adjoint(by_w), lower=False))
    return _qr_rule((by_q, by_packed), (q, r), mode="reduced")


QR = Primitive("qr", STACKED, lambda a, *, mode: tuple(numpy.linalg.qr(a, mode)), _qr_rule)
QR_TRIANGLE = Primitive("qr_triangle", STACKED, lambda a: numpy.linalg.qr(a, "r"))
QR_REFLECTORS = Primitive("qr_reflectors", STACKED, lambda a: numpy.linalg.qr(a, "raw"), _reflectors_rule)


@composite(numpy.linalg.qr, verify=False)
def _qr(a: ArrayLike, mode: str = "reduced") -> AnyArray | Results:
    a = matrices(a)
    if mode not in ("reduced", "complete", "r", "raw"):
        rehearse(numpy.linalg.qr, (numpy.ones((1, 1)), mode), {})  # an error, or a warning about an old name
        return transposed(QR_REFLECTORS.apply(a)[0]) if mode in ("e", "economic") else _qr(a)
    if mode == "r":
        return QR.apply(a, mode="reduced")[1] if tape.is_tracked(a) else QR_TRIANGLE.apply(a)
    return QR_REFLECTORS.apply(a) if mode == "raw" else named_tuple("QRResult")(*QR.apply(a, mode=mode))
