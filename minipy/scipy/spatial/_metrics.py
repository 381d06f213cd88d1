"""Distances between vectors that lie along the last axis. The other axes broadcast."""

import math

import numpy
from scipy import special

from minipy.array.types import AnyArray, Operand
from minipy.autodiff import kinks
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._linalg.norms import squared
from minipy.numpy._routing.chain import chain_over
from minipy.scipy import _elementary  # noqa: F401
from minipy.scipy._arrays import detached


def _nonzero(x: AnyArray) -> AnyArray:
    """Return a divisor for which a quotient is zero where `x` is."""
    return numpy.where(x == 0, x.dtype.type(math.inf), x)


ROOT = Primitive("sqrt", POINTWISE, numpy.sqrt, lambda g, out, x: chain_over(g, _nonzero(2 * out)), names="x")
"""A distance, from its square. Like a norm, it has the gradient 0 where it is 0."""
kinks.declare(ROOT, lambda g, x: g)


def _total(terms: AnyArray, w: AnyArray | None) -> AnyArray:
    return (terms if w is None else terms * w).sum(-1)


def within(x: AnyArray, low: float, high: float) -> AnyArray:
    """Clip what only rounding put out of range, leaving the derivatives whole."""
    return x + detached(numpy.clip(x, low, high) - x)


def sqeuclidean(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return _total((u - v) ** 2, w)


def euclidean(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return numpy.linalg.norm(u - v, axis=-1) if w is None else ROOT.apply(_total(squared(u - v), w))


def cityblock(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return _total(abs(u - v), w)


def chebyshev(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return (abs(u - v) if w is None else abs(u - v) * (w > 0)).max(-1)


def minkowski(u: AnyArray, v: AnyArray, p: Operand = 2, w: AnyArray | None = None) -> AnyArray:
    if type(p) in (int, float) and p in (1, 2):
        return (cityblock if p == 1 else euclidean)(u, v, w)
    if p == math.inf:
        return chebyshev(u, v, w)
    total = _total(abs(u - v) ** p, w)
    return numpy.where(total == 0, 0, numpy.where(total == 0, 1, total) ** (1 / p))


def directions(x: AnyArray, w: AnyArray | None, centered: bool) -> AnyArray:
    """Return vectors of unit weighted length, after taking out their weighted means if they are to be `centered`."""
    if centered:
        x = x - _total(x, w)[..., None] / (x.shape[-1] if w is None else w.sum())
    return x / numpy.sqrt(_total(x * x, w))[..., None]


def correlation(u: AnyArray, v: AnyArray, w: AnyArray | None = None, centered: bool = True) -> AnyArray:
    return within(1 - _total(directions(u, w, centered) * directions(v, w, centered), w), 0, 2)


def cosine(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return correlation(u, v, w, centered=False)


def canberra(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return _total(abs(u - v) / _nonzero(abs(u) + abs(v)), w)


def braycurtis(u: AnyArray, v: AnyArray, w: AnyArray | None = None) -> AnyArray:
    return _total(abs(u - v), w) / _total(abs(u + v), w)


def seuclidean(u: AnyArray, v: AnyArray, V: AnyArray) -> AnyArray:
    return euclidean(u, v, 1 / V)


def mahalanobis(u: AnyArray, v: AnyArray, VI: AnyArray) -> AnyArray:
    gap = u - v
    return ROOT.apply(((gap @ numpy.atleast_2d(VI)) * gap).sum(-1))


def jensenshannon(p: AnyArray, q: AnyArray) -> AnyArray:
    p, q = p / p.sum(-1, keepdims=True), q / q.sum(-1, keepdims=True)
    mean = (p + q) / 2
    # An outcome that a distribution rules out adds nothing, and would put an infinity in the gradient.
    terms = [special.rel_entr(numpy.where(x == 0, 1, x), numpy.where(x == 0, 1, mean)) for x in (p, q)]
    return ROOT.apply(within((terms[0] + terms[1]).sum(-1) / 2, 0, math.inf))
