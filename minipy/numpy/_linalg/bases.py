"""What the derivatives of eigenvectors, singular vectors and orthogonal complements share.

A basis can turn freely inside a repeated value's space or a null space. A result that does not notice has a
gradient; for any other the backward pass raises. Formulas here take cotangents as d/dre + i d/dim, so a rule
passes them the conjugates of its results, which conjugates the whole formula into autograd's convention.
"""

import math
from typing import Any

import numpy

from minipy.array.types import AnyArray, Operand
from minipy.autodiff.kinds import LINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import NoGradientFuncError
from minipy.numpy._linalg.triangular import adjoint, identity_like


def _unless(x: AnyArray, undefined: AnyArray, *, name: str, cause: str) -> AnyArray:
    if undefined.any():
        raise NoGradientFuncError(
            f"numpy.linalg.{name} has no derivative at this matrix: {cause}.\nPerturb the matrix, wrap it in "
            "minipy.stop_gradient, or give the whole expression a rule with minipy.customop."
        )
    return x.copy()


unless = Primitive("unless", WHOLE | LINEAR, _unless, lambda g, **params: g, None)
"""`x`, or an error if any of `undefined` is set. As a primitive it also checks each run of a compiled function."""


def epsilon(x: AnyArray) -> float:
    """Return the precision of an array's dtype."""
    return float(numpy.finfo(x.dtype).eps)


def noise(*cotangents: AnyArray | None) -> Operand:
    """Return, for each matrix, the size below which a sum of these cotangents is only rounding."""
    return sum(epsilon(g) ** (2 / 3) * abs(g).max(axis=(-2, -1), keepdims=True) for g in cotangents if g is not None)


def resolution(values: AnyArray) -> AnyArray:
    """Return how far apart rounding alone may put each eigenvalue or singular value from an equal one."""
    sizes = abs(values)
    # NumPy decomposes in double precision whatever the dtype, so single precision only rounds each value.
    spread = 8 * math.sqrt(values.shape[-1]) * math.ulp(1.0)
    return spread * sizes.max(axis=-1, keepdims=True) + 4 * epsilon(values) * sizes


def in_use(by_values: AnyArray | None, *by_vectors: AnyArray | None) -> AnyArray | None:
    """Return which columns the result depends on, or None if it depends on no value.

    A result such as `v * f(w) @ v.T` does not notice a turn of the basis, but at a repeated value its
    gradient needs the slope of `f`, which no cotangent holds. That can be ruled out only for unused columns.
    If all look unused, `f` may just be zero there, as the logarithm is at the identity, so all count.
    """
    if by_values is None:
        return None
    used = by_values != 0
    for g in by_vectors:
        used = used if g is None else used | (g != 0).any(axis=-2)
    return used | ~used.any(axis=-1, keepdims=True)


def divided(
    turn: AnyArray,
    divisor: AnyArray,
    vanishes: AnyArray,
    tolerance: Operand,
    used: AnyArray | None,
    name: str,
    cause: str,
) -> AnyArray:
    """Return `turn / divisor`, with zero where the divisor `vanishes`, provided that nothing depends on those."""
    matters = abs(turn) > tolerance
    if used is not None:
        matters = matters | used[..., None, :]
    divisor = unless(numpy.where(vanishes, math.inf, divisor), vanishes & matters, name=name, cause=cause)
    return turn * (1 / divisor) if divisor.dtype.kind != "c" else numpy.where(vanishes, 0, turn / divisor)


def off_diagonal(x: AnyArray) -> AnyArray:
    """Return the mask of the elements off the diagonal of a square matrix as wide as `x`."""
    return identity_like(x) == 0


def over_gaps(turn: AnyArray, values: AnyArray, tolerance: Operand, used: AnyArray | None, name: str) -> AnyArray:
    """Return `turn[i, j] / (values[j] - values[i])`, with a zero diagonal."""
    gaps, off = values[..., None, :] - values[..., None], off_diagonal(turn)
    tied = off & (abs(gaps) <= resolution(values)[..., None])
    cause = "the result depends on the vectors of a repeated value, or on a second derivative there"
    return divided(numpy.where(off, turn, 0), numpy.where(off, gaps, 1), tied, tolerance, used, name, cause)


def on_diagonal(values: AnyArray) -> AnyArray:
    """Return the diagonal matrices of a stack of vectors."""
    return numpy.where(off_diagonal(values), 0, values[..., None, :])


def skew(x: AnyArray) -> AnyArray:
    """Return twice the anti-Hermitian part."""
    return x - adjoint(x)


def spin(vectors: AnyArray, g: AnyArray | None) -> Any:
    """Return, as a row, the derivative of the result by the phase of each column."""
    return 0 if g is None else (vectors.conj() * g).imag.sum(axis=-2, keepdims=True)


def with_phases(
    g: AnyArray | None, vectors: AnyArray, anchors: AnyArray, by_phase: AnyArray, tolerance: Operand, name: str
) -> AnyArray:
    """Add to `g` the effect of LAPACK's phases, which keep real the element of each column that `anchors` marks."""
    anchor = (vectors.real * anchors).sum(axis=-2, keepdims=True)
    loose = abs(anchor) < math.sqrt(epsilon(vectors))
    cause = "the result depends on the phase of a vector, and the element that fixes it is zero"
    correction = -1j * divided(by_phase, anchor, loose, tolerance, None, name, cause) * anchors
    return correction if g is None else g + correction


def row_mask(vectors: AnyArray, row: int) -> AnyArray:
    """Return the anchors that mark one row."""
    mask = numpy.zeros((vectors.shape[-2], 1), bool)
    mask[row] = True
    return mask


def without_complement(g: AnyArray | None, basis: AnyArray, rank: int) -> tuple[AnyArray | None, AnyArray]:
    """Return the cotangent of the first `rank` singular vectors, which takes in the others', and those vectors."""
    kept = basis[..., :rank]
    if g is None or basis.shape[-1] == rank:
        return g, kept
    rest, by_rest = basis[..., rank:], g[..., rank:]
    turns = abs(skew(adjoint(rest) @ by_rest)) > noise(by_rest)
    cause = "the result depends on which basis was chosen for a null space"
    return unless(g[..., :rank] - rest @ (adjoint(by_rest) @ kept), turns, name="svd", cause=cause), kept
