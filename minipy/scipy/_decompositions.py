"""The functions that are `numpy.linalg`'s under another signature."""

import functools
from typing import Any, Literal

import numpy
from scipy import linalg

from minipy.array.types import AnyArray, ArrayLike, Axes
from minipy.autodiff.kinds import WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._linalg.spectra import eigh_rule
from minipy.numpy._linalg.triangular import adjoint, hermitian_from, solve_triangular
from minipy.numpy._routing import convert, miniature
from minipy.numpy._routing.registry import composite
from minipy.scipy._solvers import cholesky, floating


def _signs(vectors: numpy.ndarray, a: numpy.ndarray, b: numpy.ndarray | None = None, **options: Any) -> numpy.ndarray:
    """Return the signs that turn eigenvectors into SciPy's, whose solvers choose otherwise than NumPy's."""
    theirs = linalg.eigh(a, b, **options)[1]
    return numpy.where((vectors.conj() * theirs).sum(-2, keepdims=True).real < 0, -1, 1).astype(vectors.real.dtype)


_SIGNS = Primitive("eigh_signs", WHOLE, _signs)

_EIGH = Primitive(
    "scipy_eigh",
    WHOLE,
    lambda a, *, lower, driver: linalg.eigh(a, lower=lower, driver=driver),
    lambda g, out, *, lower, driver: eigh_rule(g, out, lower=lower),
)
"""All of a real spectrum by SciPy's own solver, which spares a second one for the signs."""


@composite(linalg.eigh)
def _eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: ArrayLike | None = None,
    subset_by_value: ArrayLike | None = None,
    driver: str | None = None,
) -> AnyArray | tuple[AnyArray, ...]:
    given = floating(a) if b is None else floating(a, b)
    standard, triangle = given[0], "L" if lower else "U"
    is_whole = b is None and subset_by_index is None and subset_by_value is None and not eigvals_only
    if is_whole and standard.dtype.kind == "f" and miniature.applies(given):
        return _EIGH.apply(standard, lower=bool(lower), driver=driver)
    if b is not None:
        low = cholesky(given[1], True) if lower else adjoint(cholesky(given[1], False))
        full = hermitian_from(given[0], bool(lower))
        if type == 1:
            standard = solve_triangular(low, adjoint(solve_triangular(low, full, True)), True)
        else:
            standard = adjoint(low) @ full @ low
    solver: Any = numpy.linalg.eigvalsh if eigvals_only else numpy.linalg.eigh
    values, vectors = (solver(standard, triangle), None) if eigvals_only else solver(standard, triangle)

    options: dict[str, Any]
    options, chosen = {"lower": bool(lower), "type": int(type), "driver": driver}, slice(None)
    if subset_by_index is not None:
        first, last = options["subset_by_index"] = tuple(map(int, convert.plain(subset_by_index)))
        chosen = slice(first, last + 1)
    elif subset_by_value is not None:
        if values.ndim > 1:
            raise Unsupported("it selects by value in a batch")
        bounds = options["subset_by_value"] = tuple(map(float, convert.plain(subset_by_value)))
        chosen = slice(*(int((values <= bound).sum()) for bound in bounds))
    if vectors is None:
        return values[..., chosen]
    vectors = vectors[..., chosen]
    if b is not None:
        vectors = low @ vectors if type == 3 else solve_triangular(adjoint(low), vectors, False)
    return values[..., chosen], vectors * _SIGNS.apply(vectors, *given, **options)


@composite(linalg.eigvalsh)
def _eigvalsh(a: ArrayLike, b: ArrayLike | None = None, **options: Any) -> AnyArray | tuple[AnyArray, ...]:
    return _eigh(a, b, eigvals_only=True, **options)


@composite(linalg.svd)
def _svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> AnyArray | tuple[AnyArray, ...]:
    if compute_uv and lapack_driver != "gesdd":
        raise Unsupported("only the driver 'gesdd' gives NumPy's singular vectors")
    result = numpy.linalg.svd(floating(a)[0], full_matrices, compute_uv)  # type: ignore[call-overload]
    return tuple(result) if compute_uv else result


@composite(linalg.svdvals)
def _svdvals(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> AnyArray | tuple[AnyArray, ...]:
    return _svd(a, compute_uv=False)


@composite(linalg.qr)
def _qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> AnyArray | tuple[AnyArray, ...]:
    if pivoting or mode not in ("full", "qr", "economic", "r"):
        raise Unsupported("it pivots, or returns reflectors")
    (a,) = floating(a)
    if mode != "r":
        return tuple(numpy.linalg.qr(a, "reduced" if mode == "economic" else "complete"))
    r: Any = numpy.linalg.qr(a, "r")
    r = numpy.concatenate([r, numpy.zeros_like(a[..., r.shape[-2] :, :])], -2)
    return (r,) if a.ndim == 2 else r


@composite(linalg.norm)
def _norm(
    a: ArrayLike,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> AnyArray:
    return numpy.linalg.norm(convert.array(a), ord, axis, keepdims)


@composite(linalg.pinv)
def _pinv(
    a: ArrayLike,
    *,
    atol: AnyArray | float | None = None,
    rtol: AnyArray | float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> AnyArray | tuple[AnyArray, ...]:
    (a,) = floating(a)
    spectrum = functools.cache(lambda: numpy.linalg.svd(a, compute_uv=False))
    cutoff = max(a.shape[-2:]) * float(numpy.finfo(a.dtype).eps) if rtol is None else rtol
    if atol is not None:
        cutoff = cutoff + atol / numpy.maximum(spectrum()[..., 0], numpy.finfo(a.dtype).tiny)
    inverse = numpy.linalg.pinv(a, cutoff)
    if not return_rank:
        return inverse
    return inverse, (spectrum() > (cutoff * spectrum()[..., 0])[..., None]).sum(-1)


miniature.suits(linalg.eigh, linalg.eigvalsh, linalg.svd, linalg.svdvals, linalg.qr)
miniature.suits(linalg.norm, linalg.pinv)
