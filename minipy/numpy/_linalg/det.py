"""Determinants. `det` is a polynomial, so its derivatives of every order exist at singular matrices too."""

import contextlib
import itertools
import math
from typing import Any

import numpy

from minipy.array.types import AnyArray, ArrayLike, Cotangents, Function, Results
from minipy.autodiff.kinds import STACKED, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._linalg.solve import INV, matrices
from minipy.numpy._linalg.triangular import identity_like, transposed
from minipy.numpy._routing.chain import chain, chain_over
from minipy.numpy._routing.registry import composite


def _at_diagonal(diagonal: AnyArray, directions: list[AnyArray], identity: AnyArray) -> AnyArray:
    """Return the mixed derivative of the cofactors along `directions`, at an invertible diagonal matrix.

    It differentiates `a.T @ cofactors = det * identity` along ever larger subsets of the directions.
    """
    rows = diagonal[..., None]
    found: dict[tuple[int, ...], Any] = {(): rows.prod(axis=-2, keepdims=True) * identity / rows}
    for size in range(1, len(directions) + 1):
        for subset in itertools.combinations(range(len(directions)), size):
            total = (found[subset[1:]] * directions[subset[0]]).sum(axis=(-2, -1), keepdims=True) * identity
            for i in subset:
                total = total - transposed(directions[i]) @ found[tuple(j for j in subset if j != i)]
            found[subset] = total / rows
    return found[tuple(range(len(directions)))]


def _cofactors_along(a: AnyArray, directions: AnyArray | tuple[()]) -> AnyArray:
    """Return the mixed derivative of the cofactors along a stack of directions, at any matrix.

    The result is a polynomial in the singular values that divides by none. So the smallest are raised to the
    size of the next, where dividing by them is harmless, and the polynomial is extrapolated back exactly.
    """
    n, small = a.shape[-1], len(directions) + 1
    if n < small:
        return numpy.zeros_like(a)
    finite = numpy.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = numpy.linalg.svd(numpy.where(finite, a, 0).astype(numpy.promote_types(a.dtype, float)))
    left, right, identity = u.conj(), vh.conj(), identity_like(u)
    rotated = [transposed(left) @ direction @ transposed(right) for direction in directions]
    if n == small:  # the derivative is constant
        total = _at_diagonal(numpy.ones_like(s), rotated, identity)
    else:
        pivot = s[..., n - small - 1, None]
        s = numpy.where(pivot == 0, 1, s)
        lift = s[..., n - small - 1, None] * (numpy.arange(n, like=s) >= n - small)
        total = (pivot[..., None] != 0) * sum(
            (-1) ** (t + 1) * math.comb(small + 1, t) * _at_diagonal(s + t * lift, rotated, identity)
            for t in range(1, small + 2)
        )
    phase = (numpy.linalg.det(u) * numpy.linalg.det(vh))[..., None, None]
    return numpy.where(finite, phase * (left @ total @ right), math.nan).astype(a.dtype)


def _cofactors_along_rule(g: AnyArray, wanted: tuple[bool, ...], a: AnyArray, directions: AnyArray) -> Cotangents:
    # These are derivatives of `det`, which are symmetric in their directions, the cotangent being one more.
    given = list(directions)
    by_a = COFACTORS_ALONG(a, numpy.stack([*given, g])) if wanted[0] else None
    if not wanted[1]:
        return by_a, None
    others = (numpy.stack([*given[:i], g, *given[i + 1 :]]) for i in range(len(given)))
    return by_a, numpy.stack([COFACTORS_ALONG(a, stack) for stack in others])


def _cofactors(a: AnyArray) -> AnyArray:
    # The errors of the determinant and of the inverse cancel, so only exact singularity needs the slow route.
    with contextlib.suppress(numpy.linalg.LinAlgError), numpy.errstate(all="ignore"):
        det = numpy.linalg.det(a)[..., None, None]
        cofactors = det * transposed(numpy.linalg.inv(a))
        if det.all() and numpy.isfinite(cofactors).all():
            return cofactors
    return _cofactors_along(a, ())


def _slogdet_rule(g: Cotangents, out: Results, a: AnyArray) -> AnyArray | None:
    sign, weight = out[0], g[1]
    if g[0] is not None and a.dtype.kind == "c":
        turn = numpy.multiply((g[0] * sign).imag, a.dtype.type(1j))  # `1j * x` is Python's complex for a scalar
        weight = turn if weight is None else turn + weight
    if weight is None:
        return None
    # A singular member of a stack gets no finite gradient, unless nothing depends on it.
    regular = (sign != 0)[..., None, None]
    inverse = INV(numpy.where(regular, a, identity_like(a)))
    return chain_over(weight[..., None, None], regular) * transposed(inverse)


COFACTORS_ALONG: Primitive = Primitive("cofactors_along", WHOLE, _cofactors_along, joint=_cofactors_along_rule)
COFACTORS = Primitive("cofactors", STACKED, _cofactors, lambda g, a: COFACTORS_ALONG(a, g[None]))
DET = Primitive("det", STACKED, lambda a: numpy.linalg.det(a), lambda g, a: chain(g[..., None, None], COFACTORS(a)))
SLOGDET = Primitive("slogdet", STACKED, lambda a: tuple(numpy.linalg.slogdet(a)), _slogdet_rule)


def named_tuple(name: str) -> Function:
    """Return the class of one of `numpy.linalg`'s results, which NumPy does not export."""
    return numpy.linalg.svd.__wrapped__.__globals__[name]  # type: ignore[attr-defined]


@composite(numpy.linalg.det, verify=False)
def _det(a: ArrayLike) -> AnyArray:
    return DET.apply(matrices(a, square=True))


@composite(numpy.linalg.slogdet, verify=False)
def _slogdet(a: ArrayLike) -> Results:
    return named_tuple("SlogdetResult")(*SLOGDET.apply(matrices(a, square=True)))
