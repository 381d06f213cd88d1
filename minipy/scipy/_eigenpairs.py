"""Eigenvalues and vectors of general matrices: SciPy's values, with the derivatives of the same pairs from NumPy."""

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._linalg.spectra import EIG
from minipy.numpy._linalg.triangular import adjoint
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.registry import composite
from minipy.scipy._implicit import detached, with_derivative_of
from minipy.scipy._rules import refused
from minipy.scipy._solvers import floating


def _pairing(ours: numpy.ndarray, theirs: numpy.ndarray) -> numpy.ndarray:
    from scipy.optimize import linear_sum_assignment  # which is slow to import

    return linear_sum_assignment(abs(theirs[:, None] - ours))[1]


_THEIRS = Primitive(
    "scipy_eig",
    WHOLE,
    lambda *matrices: tuple(
        x.astype(numpy.promote_types(x.dtype, numpy.complex64)) for x in linalg.eig(*matrices, left=True)
    ),
)
_PAIRING = Primitive("eig_pairing", WHOLE, _pairing)


def _followed(matrices: list[AnyArray], values: AnyArray, vectors: AnyArray | None) -> tuple[AnyArray, AnyArray | None]:
    """Return eigenvalues and their right vectors with derivatives."""
    a, *b = matrices
    tolerance = numpy.finfo(a.dtype).eps ** 0.4
    if b and not (numpy.isfinite(values).all() and numpy.linalg.cond(detached(b[0])) < tolerance**-2):
        raise Unsupported("`b` is singular, or nearly so")
    w, v = EIG.apply(numpy.linalg.solve(b[0], a) if b else a, vectors=True)
    order = _PAIRING.apply(w, values)
    if vectors is None:
        return with_derivative_of(values, w[order]), None
    v = v[:, order]
    v = v * numpy.where((v.conj() * vectors).sum(0).real < 0, -1, 1).astype(v.real.dtype)
    # LAPACK fixes a complex vector's phase by a rule only where there is no `b`.
    is_same = (abs(v - vectors).max(0) < tolerance) & ((not b) | ((values.imag == 0) & (a.dtype.kind != "c")))
    if not is_same.all():
        v = numpy.where(is_same, v, refused(v, "scipy.linalg.eig, in a vector whose phase or direction is arbitrary,"))
    is_real = a.dtype.kind != "c" and not values.imag.any()
    return with_derivative_of(values, w[order]), with_derivative_of(
        *((vectors.real, v.real) if is_real else (vectors, v))
    )


@composite(linalg.eig)
def _eig(
    a: ArrayLike,
    b: ArrayLike | None = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> AnyArray | tuple[AnyArray | None, ...]:
    matrices = floating(a) if b is None else floating(a, b)
    if homogeneous_eigvals or matrices[0].ndim != 2 or not matrices[0].size:
        raise Unsupported("of a batch or an empty matrix, or with `homogeneous_eigvals`")
    values, on_left, on_right = _THEIRS.apply(*map(detached, matrices))
    w, v = _followed(matrices, values, on_right if right else None)
    u = [_followed(list(map(adjoint, matrices)), values.conj(), on_left)[1]] if left else []
    return (w, *u, *[v] * bool(right)) if left or right else w


@composite(linalg.eigvals)
def _eigvals(
    a: ArrayLike,
    b: ArrayLike | None = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> AnyArray | tuple[AnyArray | None, ...]:
    if b is not None or homogeneous_eigvals:
        return _eig(a, b, right=False, homogeneous_eigvals=homogeneous_eigvals)
    values = numpy.linalg.eigvals(*floating(a))
    return convert.array(values, numpy.result_type(values.dtype, numpy.complex64))


miniature.suits(linalg.eigvals)
