"""Systems of any shape and rank: `pinv`, `lstsq` and `matrix_rank`."""

import math

import numpy
from numpy.linalg import LinAlgError

from minipy.array.types import AnyArray, ArrayLike, Cotangents, Missing, Results
from minipy.autodiff import tape
from minipy.autodiff.kinds import LINEAR, STACKED
from minipy.autodiff.primitive import Primitive, copy_of
from minipy.errors import Unsupported
from minipy.numpy._linalg.norms import squared
from minipy.numpy._linalg.solve import matrices
from minipy.numpy._linalg.spectra import singular_values
from minipy.numpy._linalg.triangular import adjoint, hermitian_from, identity_like, transposed
from minipy.numpy._routing import convert
from minipy.numpy._routing.convert import MISSING
from minipy.numpy._routing.passing import rehearse
from minipy.numpy._routing.registry import NUMPY_1, composite


def _pinv(a: AnyArray, rcond: AnyArray) -> tuple[AnyArray, AnyArray]:
    u, s, vh = numpy.linalg.svd(a, full_matrices=False)
    kept = s > rcond * s[..., :1]
    return (adjoint(vh) / numpy.where(kept, s, math.inf)[..., None, :]) @ adjoint(u), kept


def _constant_rank_rule(g: AnyArray, out: AnyArray, a: AnyArray) -> AnyArray:
    # Bracketed so that a tall matrix never meets a square one of its height.
    p, a, back = out.conj(), a.conj(), adjoint(g)
    rows = back @ (p @ adjoint(p))
    columns = adjoint(p) @ (p @ back)
    return rows - a @ (p @ rows) + columns - columns @ (p @ a) - adjoint(p) @ (g @ adjoint(p))


def _projector(a: AnyArray, kept: AnyArray) -> AnyArray:
    vh = numpy.linalg.svd(a, full_matrices=False)[2]
    return (adjoint(vh) * kept[..., None, :]) @ vh


def _across(m: AnyArray, gram: AnyArray, mirror: AnyArray, a: AnyArray, kept: AnyArray) -> AnyArray:
    # Only pairs of a kept and a dropped value count, so repeats within either group do no harm.
    _, s, vh = numpy.linalg.svd(a, full_matrices=False)
    across = kept[..., None] != kept[..., None, :]
    gaps = numpy.where(across, abs((s[..., None] - s[..., None, :]) * (s[..., None] + s[..., None, :])), math.inf)
    return adjoint(vh) @ ((vh @ m @ adjoint(vh)) / gaps) @ vh


def _across_rule(
    g: AnyArray,
    wanted: tuple[bool, ...],
    out: AnyArray,
    m: AnyArray,
    gram: AnyArray,
    mirror: AnyArray,
    a: AnyArray,
    kept: AnyArray,
) -> Cotangents:
    # From the equations that define `out`, which need no singular vectors:
    # out + mirror out mirror = 0 and mirror (gram out - out gram) = (m - mirror m mirror) / 2.
    g = transposed(g)
    y = ACROSS(g, gram, mirror, a, kept)
    by_gram = y @ mirror @ out - out @ y @ mirror
    by_mirror = (out @ mirror @ g + g @ mirror @ out + m @ mirror @ y + y @ mirror @ m) / -2
    return transposed(y), transposed(by_gram), transposed(by_mirror), None, None


def _projector_rule(g: AnyArray, out: AnyArray, a: AnyArray, kept: AnyArray) -> AnyArray:
    a, mirror = a.conj(), 2 * out.conj() - identity_like(out)
    return a @ ACROSS(g + adjoint(g), adjoint(a) @ a, mirror, a, kept)


ACROSS: Primitive = Primitive("across", STACKED | LINEAR, _across, joint=_across_rule)
"""How the projector moves when `gram`, the adjoint of `a` times `a`, moves by `m`.

`mirror` is twice the projector less the identity. The result depends on `a` through those two alone.
"""
PINV = Primitive("pinv", STACKED, _pinv)
"""The pseudo-inverse, and which singular values it kept."""
AS_INVERSE = Primitive("as_inverse", STACKED, lambda a, inverse: inverse.copy(), _constant_rank_rule, None)
"""A pseudo-inverse that is already known, as a function of a matrix `a` whose rank stays constant."""
PROJECTOR = Primitive("projector", STACKED, _projector, _projector_rule, None)
"""The projector on the `kept` right singular vectors of a matrix that is not wide."""


def pseudo_inverse(a: AnyArray, rcond: ArrayLike) -> tuple[AnyArray, AnyArray]:
    """Return the pseudo-inverse, and which singular values it kept."""
    if a.shape[-2] < a.shape[-1]:
        inverse, kept = pseudo_inverse(transposed(a), rcond)
        return transposed(inverse), kept
    rcond = convert.array(rcond, float)[..., None]
    inverse, kept = PINV.apply(a, rcond)
    if tape.is_tracked(a):
        # Dropping singular values is a step of its own, with a derivative.
        inverse = AS_INVERSE.apply(a if kept.all() else a @ PROJECTOR.apply(a, kept), inverse)
    return inverse, kept


@composite(numpy.linalg.pinv, verify=False)
def _pinv_composite(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | Missing | None = MISSING
) -> AnyArray:
    a = matrices(a, square=bool(hermitian))
    if not isinstance(rtol, Missing):
        if rcond is not None or NUMPY_1:
            raise ValueError("Give `rcond` or `rtol`, not both.")
        rcond = max(a.shape[-2:]) * numpy.finfo(a.dtype).eps if rtol is None else rtol
    if not a.size:
        return transposed(a).copy()
    if hermitian:
        a = hermitian_from(convert.inexact(a), lower=True)
    return pseudo_inverse(a, 1e-15 if rcond is None else rcond)[0]


@composite(numpy.linalg.lstsq, verify=False)
def _lstsq(a: ArrayLike, b: ArrayLike, rcond: float | Missing | None = MISSING) -> Results:
    if rcond is MISSING and NUMPY_1:
        rehearse(numpy.linalg.lstsq, (a, b), {})  # for its warning about this default
        rcond = -1
    a, b = convert.array(convert.inexact(a)), convert.array(convert.inexact(b))
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b) or not {a.dtype.char, b.dtype.char} <= set("fdFD"):
        raise LinAlgError("lstsq needs one matrix and a right-hand side as tall, in single or double precision.")
    dtype = numpy.promote_types(a.dtype, b.dtype)
    real = numpy.finfo(dtype).dtype
    # Like NumPy, work in double precision; like LAPACK, take its precision for a ratio that is out of range.
    a, b = (convert.array(x, numpy.promote_types(x.dtype, float)) for x in (a, b))
    rcond = math.ulp(1.0) * max(a.shape) if rcond is None or rcond is MISSING else float(convert.plain(rcond))
    inverse, kept = pseudo_inverse(a, rcond if 0 < rcond < 1 else math.ulp(0.5))
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # adds nothing in exact arithmetic, and repairs an ill-conditioned product
    errors = squared(b - a @ x).sum(axis=0).reshape(-1)
    if a.shape[0] <= a.shape[1] or not kept.all():
        errors = errors[:0]
    return x.astype(dtype), errors.astype(real), kept.sum(dtype=numpy.intc), singular_values(a).astype(real)


@composite(numpy.linalg.matrix_rank, verify=False)
def _matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> AnyArray:
    a = convert.array(A)
    if a.ndim < 2 or not a.size or (rtol is not None and (tol is not None or NUMPY_1)):
        raise Unsupported("there is no matrix to decompose, or the tolerances conflict")
    s = numpy.linalg.svd(copy_of(a, detach=True), compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return (s > convert.array(tol)[..., None]).sum(axis=-1)
    rtol = max(a.shape[-2:]) * numpy.finfo(s.dtype).eps if rtol is None else rtol
    return (s > s[..., :1] * convert.array(rtol)[..., None]).sum(axis=-1)
