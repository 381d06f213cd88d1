"""A kernel density estimate. SciPy's own code chooses the bandwidth; only its compiled sum has a formula here."""

import math
from typing import Any

import numpy
from scipy import special, stats

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff import tape
from minipy.autodiff.host_call import stored_in
from minipy.dispatch.scope import current
from minipy.numpy._linalg.triangular import solve_triangular
from minipy.numpy._routing import convert
from minipy.scipy._copies import copied, counterpart
from minipy.scipy._namespace import lift_function


class gaussian_kde(copied(stats.gaussian_kde), stats.gaussian_kde):  # type: ignore[misc]
    __doc__, __module__ = stats.gaussian_kde.__doc__, "minipy.scipy.stats"

    def _in_scipy(self, method: str, *args: object, **kwargs: object) -> AnyArray:
        """Return what a method that calls compiled code gives on NumPy's arrays."""

        def on_host(state: dict[str, Any], *args: object, **kwargs: object) -> object:
            plain = object.__new__(stats.gaussian_kde)
            vars(plain).update(state)
            return getattr(plain, method)(*args, **kwargs)

        on_host.__name__, on_host.__module__ = f"gaussian_kde.{method}", "scipy.stats"
        return lift_function(on_host)({name: x for name, x in vars(self).items() if not callable(x)}, *args, **kwargs)

    def _estimate(self, method: str, x: ArrayLike) -> AnyArray:
        points: Any = numpy.atleast_2d(convert.array(x))
        points = points.T if points.shape == (1, self.d) else points
        is_followed = current().observed or any(map(tape.is_tracked, stored_in((points, vars(self)))))
        if not is_followed or points.shape[:-1] != (self.d,):
            return self._in_scipy(method, points)
        centres, places = (
            solve_triangular(self.cho_cov, convert.array(z, float), True) for z in (self.dataset, points)
        )
        exponents: Any = -sum((a[:, None] - b) ** 2 for a, b in zip(places, centres, strict=True)) / 2
        exponents = exponents - numpy.log(math.sqrt(2 * math.pi) * self.cho_cov.diagonal()).sum()
        if method == "logpdf":
            return counterpart(special.logsumexp)(exponents, 1, self.weights)
        return numpy.exp(exponents) @ self.weights

    def evaluate(self, points: ArrayLike) -> AnyArray:
        """Return the density at each column of `points`."""
        return self._estimate("evaluate", points)

    __call__ = evaluate

    def logpdf(self, x: ArrayLike) -> AnyArray:
        """Return the logarithm of the density at each column of `x`."""
        return self._estimate("logpdf", x)

    def integrate_box(self, *args: object, **kwargs: object) -> AnyArray:
        """Return the probability of a box. It has no derivative."""
        return self._in_scipy("integrate_box", *args, **kwargs)

    def marginal(self, dimensions: ArrayLike) -> "gaussian_kde":
        """Return the estimate for some of the variables."""
        made = super().marginal(dimensions)
        made.__class__ = gaussian_kde
        return made
