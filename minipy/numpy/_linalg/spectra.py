"""Eigenvalues and singular values. `_linalg_bases` explains the conjugates in their rules."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy

from minipy.array.types import AnyArray, ArrayLike, Cotangents, Results
from minipy.array.values import Array
from minipy.autodiff import tape
from minipy.autodiff.kinds import STACKED
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._linalg import bases
from minipy.numpy._linalg.det import named_tuple
from minipy.numpy._linalg.solve import INV, matrices
from minipy.numpy._linalg.triangular import adjoint, triangle
from minipy.numpy._routing.registry import composite


def _unit(row: AnyArray) -> AnyArray:
    """Return the phase of each element, taking 1 for a zero."""
    row = numpy.where(row == 0, 1, row)
    return row / abs(row)


def _needs_phases(a: AnyArray) -> bool:
    """Tell whether a library other than LAPACK chose the phases, which the rules rely on."""
    return a.dtype.kind == "c" and type(a) is not numpy.ndarray and bool(a.size)


# Hermitian eigenproblems


def _eigh(a: AnyArray, *, lower: bool) -> Results:
    w, v = numpy.linalg.eigh(a, "L" if lower else "U")
    return w, v / _unit(v[..., 0 if lower else -1, None, :]) if _needs_phases(a) else v


def eigh_rule(g: Cotangents, out: Results, *, lower: bool) -> AnyArray | None:
    (by_w, by_v), w, v = g, out[0], out[1].conj()
    if not v.size:
        return None
    if by_v is None:
        return triangle((v * (2 * cast(AnyArray, by_w)[..., None, :])) @ adjoint(v), lower=lower, diagonal=0.5)
    tolerance, used = bases.noise(by_v), bases.in_use(by_w, by_v)
    if v.dtype.kind == "c":
        anchors = bases.row_mask(v, 0 if lower else -1)
        by_v = bases.with_phases(by_v, v, anchors, bases.spin(v, by_v), tolerance, "eigh")
    middle = bases.over_gaps(bases.skew(adjoint(v) @ by_v), w, tolerance, used, "eigh")
    if by_w is not None:
        middle = middle + bases.on_diagonal(2 * by_w)
    return triangle(v @ middle @ adjoint(v), lower=lower, diagonal=0.5)


EIGH = Primitive("eigh", STACKED, _eigh, eigh_rule)
EIGVALSH = Primitive("eigvalsh", STACKED, lambda a, *, lower: numpy.linalg.eigvalsh(a, "L" if lower else "U"))


def _reads_lower(UPLO: str) -> bool:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {UPLO!r}.')
    return UPLO.upper() == "L"


@composite(numpy.linalg.eigh, verify=False)
def _eigh_composite(a: ArrayLike, UPLO: str = "L") -> Results:
    return named_tuple("EighResult")(*EIGH.apply(matrices(a, square=True), lower=_reads_lower(UPLO)))


@composite(numpy.linalg.eigvalsh, verify=False)
def _eigvalsh(a: ArrayLike, UPLO: str = "L") -> AnyArray:
    a, lower = matrices(a, square=True), _reads_lower(UPLO)
    return EIGH.apply(a, lower=lower)[0] if tape.is_tracked(a) else EIGVALSH.apply(a, lower=lower)


# General eigenproblems


def _eig(a: AnyArray, *, vectors: bool) -> Results:
    if type(a) is not numpy.ndarray:
        raise Unsupported("the order of the eigenvalues is LAPACK's own")
    parts = numpy.linalg.eig(a) if vectors else (numpy.linalg.eigvals(a),)
    return tuple(x.astype(numpy.promote_types(x.dtype, numpy.complex64)) for x in parts)


def _largest_real(v: AnyArray) -> AnyArray:
    return numpy.arange(v.shape[-2], like=v)[:, None] == (abs(v.real) - abs(v.imag)).argmax(axis=-2)[..., None, :]


def _eig_rule(g: Cotangents, out: Results, *, vectors: bool) -> AnyArray | None:
    (by_w, by_v), w, v = g, out[0], out[1].conj()
    if not v.size:
        return None
    middle = 0 if by_w is None else bases.on_diagonal(by_w)
    if by_v is not None:
        tolerance, used = bases.noise(by_v), bases.in_use(by_w, by_v)
        by_v = bases.with_phases(by_v, v, LARGEST_REAL(v), bases.spin(v, by_v), tolerance, "eig")
        by_v = by_v - v * (v.conj() * by_v).real.sum(axis=-2, keepdims=True)  # each column keeps its length
        middle = middle + bases.over_gaps(adjoint(v) @ by_v, w, tolerance, used, "eig")
    inverse = INV(v)
    defective = ~(abs(inverse) < bases.epsilon(v) ** (-2 / 3))
    inverse = bases.unless(inverse, defective, name="eig", cause="its eigenvectors are not independent")
    return adjoint(inverse) @ middle @ adjoint(v)


EIG = Primitive("eig", STACKED, _eig, _eig_rule)
"""Always complex, since a primitive's dtypes cannot depend on values."""
LARGEST_REAL = Primitive("largest_real", STACKED, _largest_real)
"""Marks the element of each eigenvector that LAPACK made real, which is its largest."""


@functools.cache
def _keeps_real_spectra_real() -> bool:
    return numpy.linalg.eigvals(numpy.ones((1, 1))).dtype.kind == "f"


def _spectrum(a: AnyArray, vectors: bool) -> Sequence[AnyArray]:
    parts = EIG.apply(a, vectors=vectors)
    if a.dtype.kind != "c" and _keeps_real_spectra_real() and not parts[0].imag.any():
        return [x.real for x in parts]
    return parts


@composite(numpy.linalg.eig, verify=False)
def _eig_composite(a: ArrayLike) -> Results:
    return named_tuple("EigResult")(*_spectrum(matrices(a, square=True), True))


@composite(numpy.linalg.eigvals, verify=False)
def _eigvals(a: ArrayLike) -> AnyArray:
    a = matrices(a, square=True)
    return _spectrum(a, tape.is_tracked(a))[0]


# Singular values


def _svd(a: AnyArray, *, full: bool) -> Results:
    u, s, vh = numpy.linalg.svd(a, full)
    if _needs_phases(a):
        rank = s.shape[-1]
        phases = _unit(u[..., 0, :] if a.shape[-2] < a.shape[-1] else vh[..., 0].conj())
        u[..., :rank] /= phases[..., None, :]
        vh[..., :rank, :] *= phases[..., None]
    return u, s, vh


def _svd_rule(g: Cotangents, out: Results, *, full: bool) -> AnyArray | None:
    s, by_s, rank = out[1], g[1], out[1].shape[-1]
    if not s.size:
        return None
    by_u, u = bases.without_complement(g[0], out[0].conj(), rank)
    by_v, v = bases.without_complement(None if g[2] is None else adjoint(g[2]), out[2].swapaxes(-1, -2), rank)
    if by_u is None and by_v is None:
        return (u * cast(AnyArray, by_s)[..., None, :]) @ adjoint(v)
    if u.shape[-2] < v.shape[-2]:
        return adjoint(_through_tall_svd(v, s, u, by_v, by_s, by_u))
    return _through_tall_svd(u, s, v, by_u, by_s, by_v)


def _through_tall_svd(
    u: AnyArray, s: AnyArray, v: AnyArray, by_u: AnyArray | None, by_s: AnyArray | None, by_v: AnyArray | None
) -> AnyArray:
    """Return the cotangent of a matrix that is not wide, for which LAPACK makes the first row of `v` real."""
    tolerance, used = bases.noise(by_u, by_v), bases.in_use(by_s, by_u, by_v)
    if v.dtype.kind == "c":
        by_phase = bases.spin(u, by_u) + bases.spin(v, by_v)
        by_v = bases.with_phases(by_v, v, bases.row_mask(v, 0), by_phase, tolerance, "svd")
    within = None if by_u is None else adjoint(u) @ by_u
    left: Any = 0 if within is None else bases.skew(within)
    right = 0 if by_v is None else bases.skew(adjoint(v) @ by_v)
    zero = s <= bases.resolution(s)
    both_zero = zero[..., None] & zero[..., None, :]
    cause = "the result depends on the vectors of a zero singular value, or on a second derivative there"
    # A lone zero is harmless unless `u` could turn in its phase.
    lone_is_harmless = by_u is None or v.dtype.kind != "c"
    sums = s[..., None] + s[..., None, :]
    apart = bases.divided(left - right, sums, both_zero, tolerance, None if lone_is_harmless else used, "svd", cause)
    middle = 0.5 * (bases.over_gaps(left + right, s, tolerance, used, "svd") + apart)
    result = u @ (middle if by_s is None else middle + bases.on_diagonal(by_s))
    if within is not None and u.shape[-2] > u.shape[-1]:
        outside = by_u - u @ within
        result = result + bases.divided(outside, s[..., None, :], zero[..., None, :], tolerance, used, "svd", cause)
    return result @ adjoint(v)


SVD = Primitive("svd", STACKED, _svd, _svd_rule)
SVDVALS = Primitive("svdvals", STACKED, lambda a: numpy.linalg.svd(a, compute_uv=False))


@composite("linalg.svdvals", verify=False)
def singular_values(x: ArrayLike, /) -> Array:
    """Return the singular values of each matrix, in descending order."""
    x = matrices(x)
    return SVD.apply(x, full=False)[1] if tape.is_tracked(x) else SVDVALS.apply(x)


@composite(numpy.linalg.svd, verify=False)
def _svd_composite(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> AnyArray | Results:
    a = matrices(a)
    if not hermitian:
        return named_tuple("SVDResult")(*SVD.apply(a, full=bool(full_matrices))) if compute_uv else singular_values(a)
    w, v = _eigh_composite(a) if compute_uv else (_eigvalsh(a), None)
    order = numpy.argsort(abs(w))[..., ::-1]
    w = numpy.take_along_axis(w, order, -1)
    if not compute_uv:
        return abs(w)
    u = numpy.take_along_axis(v, order[..., None, :], -1)
    # Unlike `abs`, this passes a cotangent on at a zero eigenvalue, where the product of the factors needs it.
    negative = w < 0
    vh = adjoint(numpy.where(negative[..., None, :], -u, u))
    return named_tuple("SVDResult")(u, numpy.where(negative, -w, w), vh)
