"""Functions of a matrix, and Sylvester's and Lyapunov's equations.

No rule uses eigenvectors, so repeated eigenvalues and defective matrices are ordinary points.
"""

from collections.abc import Callable, Sequence

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike, Function
from minipy.autodiff.kinds import STACKED, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._linalg.triangular import adjoint, transposed
from minipy.numpy._routing.registry import composite
from minipy.scipy._solvers import floating


def _sylvester_rule(
    g: AnyArray, wanted: Sequence[bool], out: AnyArray, a: AnyArray, b: AnyArray
) -> tuple[AnyArray | None, ...]:
    y = _SYLVESTER(transposed(a), transposed(b), g)
    return -y @ transposed(out) if wanted[0] else None, -transposed(out) @ y if wanted[1] else None, y


_SYLVESTER = Primitive("solve_sylvester", WHOLE, lambda a, b, q: linalg.solve_sylvester(a, b, q), joint=_sylvester_rule)


@composite(linalg.solve_sylvester, verify=False)
def _solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> AnyArray:
    return _SYLVESTER.apply(*floating(a, b, q))


@composite(linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> AnyArray:
    a, q = numpy.atleast_2d(*floating(a, q))
    return _SYLVESTER.apply(a, adjoint(a), q)


def _stein_rule(
    g: AnyArray, wanted: Sequence[bool], out: AnyArray, a: AnyArray, *, method: str | None
) -> tuple[AnyArray | None, ...]:
    y = _STEIN(transposed(a), g, method=method)
    return y @ a.conj() @ transposed(out) + (transposed(y) @ a @ out).conj() if wanted[0] else None, y


_STEIN = Primitive(
    "solve_discrete_lyapunov",
    WHOLE,
    lambda a, q, *, method: linalg.solve_discrete_lyapunov(a, q, method),
    joint=_stein_rule,
)


@composite(linalg.solve_discrete_lyapunov, verify=False)
def _solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> AnyArray:
    return _STEIN.apply(*floating(a, q), method=method)


_MAGNITUDE = Primitive(
    "matrix_magnitude",
    STACKED,
    lambda a: numpy.exp2(numpy.frexp(abs(a).max((-2, -1), keepdims=True))[1].astype(a.real.dtype)),
)
"""A power of two near each matrix's largest entry; 1 for a zero matrix."""


def _frechet(function: Callable[[AnyArray], AnyArray], a: AnyArray, g: AnyArray) -> AnyArray:
    """Return the cotangent of `a`: a corner of the same function of a block triangular matrix."""
    if not a.size:
        return g
    # The corner is linear in `g`, and a large `g` would cost the whole block its accuracy.
    a, scale, size = transposed(a), _MAGNITUDE(g), a.shape[-1]
    rows = [numpy.concatenate(pair, -1) for pair in ((a, g / scale), (numpy.zeros_like(a), a))]
    return function(numpy.concatenate(rows, -2))[..., :size, size:] * scale


def _complex_with_flag(function: Function) -> Function:
    """Fix the dtype of a function that is real or complex by the signs of eigenvalues, and tell which it was."""

    def run(a: numpy.ndarray) -> tuple[numpy.ndarray, numpy.bool_]:
        out = function(a)
        return out.astype(numpy.result_type(out.dtype, numpy.complex64)), numpy.bool_(out.dtype.kind == "c")

    return run


_EXPM: Primitive = Primitive("expm", STACKED, lambda a: linalg.expm(a), lambda g, a: _frechet(_EXPM, a, g))
_LOGM: Primitive = Primitive(
    "logm", WHOLE, _complex_with_flag(linalg.logm), lambda g, a: _frechet(lambda m: _LOGM(m)[0], a, g[0])
)
_SQRTM = Primitive(
    "sqrtm",
    WHOLE,
    _complex_with_flag(linalg.sqrtm),
    lambda g, out: _SYLVESTER(transposed(out[0]), transposed(out[0]), g[0]),
)


@composite(linalg.expm, verify=False)
def _expm(A: ArrayLike) -> AnyArray:
    (a,) = floating(A)
    if a.size == 1 and a.ndim < 2:  # SciPy takes this for a Python number
        a = a.reshape(1, 1).astype(numpy.result_type(a.dtype, float))
    return _EXPM.apply(a)


def _register_branched(original: Function, primitive: Primitive) -> None:
    @composite(original, verify=False)
    def branched(A: ArrayLike) -> AnyArray:
        (a,) = floating(A)
        out, is_complex = primitive.apply(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)
        return out if is_complex else out.real.copy()


_register_branched(linalg.sqrtm, _SQRTM)
_register_branched(linalg.logm, _LOGM)
