"""The densities of the multivariate normal and Dirichlet distributions, and the parameters of the multinomial."""

import math

import numpy
from scipy.special import gammaln, xlogy
from scipy.stats import Covariance, multinomial

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.numpy._linalg.triangular import solve_triangular
from minipy.numpy._routing import convert
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import lift_ufunc
from minipy.scipy._copies import copied
from minipy.scipy._distributions import as_result, declare, double
from minipy.scipy._implicit import with_derivative_of

_normal, _dirichlet = declare("multivariate_normal"), declare("dirichlet")
_exp = lift_ufunc(numpy.exp)


def _covariance(cov: AnyArray, size: int) -> AnyArray:
    if cov.ndim > 2 or cov.shape != (size,) * cov.ndim:
        raise ValueError(f"A covariance of shape {cov.shape} does not fit a mean of length {size}.")
    return cov if cov.ndim == 2 else cov * numpy.eye(size)


def _check_rank(cov: AnyArray) -> None:
    """Decline a covariance that SciPy takes for singular, where the density is one on a subspace."""
    spectrum = numpy.linalg.eigvalsh(cov)
    if spectrum[0] <= 1e6 * numpy.finfo(float).eps * spectrum[-1]:
        raise Unsupported("the covariance is singular")


@composite(_normal.logpdf)
def _normal_logpdf(
    x: ArrayLike, mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False
) -> AnyArray:
    if isinstance(cov, Covariance):
        cov, allow_singular = cov.covariance, True
    x, cov = convert.array(double(x)), double(1 if cov is None else cov)
    mean = numpy.zeros(cov.shape[0] if cov.ndim == 2 else 1) if mean is None else double(mean)
    size = mean.size
    cov = _covariance(cov.reshape(1, 1) if size == 1 else cov, size)
    if allow_singular:
        _check_rank(cov)
    if size == 1 and x.ndim < 2:
        x = x[..., None]
    deviations = x - mean.reshape(size)
    factor = numpy.linalg.cholesky(cov)
    white = solve_triangular(factor, deviations.reshape(-1, size).T, True)
    out = -((white * white).sum(0) + size * math.log(2 * math.pi)) / 2 - numpy.log(factor.diagonal()).sum()
    return as_result(out.reshape(deviations.shape[:-1]).squeeze())


@composite(_dirichlet.logpdf)
def _dirichlet_logpdf(x: ArrayLike, alpha: ArrayLike) -> AnyArray:
    x, alpha = convert.array(convert.inexact(x)), convert.array(convert.inexact(alpha))
    if len(x) == len(alpha) - 1:
        x = numpy.concatenate([x, 1 - x.sum(0, keepdims=True)])
    if alpha.ndim != 1 or (alpha <= 0).any() | (x < 0).any() | (abs(x.sum(0) - 1) > 1e-9).any():
        raise ValueError("`alpha` must be a positive vector, and `x` must lie on the simplex.")
    out = xlogy(alpha - 1, x.T).T.sum(0) + gammaln(alpha.sum()) - gammaln(alpha).sum()
    return as_result(convert.array(out).squeeze())


composite(_normal.pdf)(lambda *args, **kwargs: _exp(_normal_logpdf(*args, **kwargs)))
composite(_dirichlet.pdf)(lambda x, alpha: _exp(_dirichlet_logpdf(x, alpha)))


_Multinomial = copied(type(multinomial))
_checked = _Multinomial._process_parameters


def _with_last_implied(*args: object) -> tuple[AnyArray, ...]:
    """SciPy takes the last probability to be what the others leave, but skips that step where it changes nothing."""
    n, p, is_bad = _checked(*args)
    last = with_derivative_of(p[..., -1:], 1 - p[..., :-1].sum(-1))
    return n, numpy.concatenate([p[..., :-1], last], -1), is_bad


_Multinomial._process_parameters = _with_last_implied
