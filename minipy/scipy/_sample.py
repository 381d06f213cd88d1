"""Data as SciPy's statistics take it: along some axes, and with a policy for NaN."""

import math
from typing import Any, Literal

import numpy
from numpy import sqrt, where

from minipy.array.types import AnyArray, ArrayLike, Axes
from minipy.errors import Unsupported
from minipy.numpy._routing import convert

Policy = Literal["propagate", "omit", "raise"]


class Sample:
    """Data with the axes to reduce, and the members that count. Its statistics keep those axes."""

    def __init__(self, a: ArrayLike, axis: Axes, nan_policy: Policy, keepdims: bool = False) -> None:
        self.x: AnyArray = numpy.atleast_1d(convert.inexact(a))
        if self.x.dtype.kind == "c" or not self.x.size:
            raise Unsupported("the sample is complex or empty")
        self.axes, self.keepdims = convert.axis_tuple(axis, self.x.ndim), keepdims
        self.counted: AnyArray | None = None
        self.size: Any = math.prod(self.x.shape[k] for k in self.axes)
        if nan_policy == "omit":
            self.keep(self.x == self.x)
        elif nan_policy == "raise" and numpy.isnan(self.x).any():
            raise ValueError("The input contains NaN, and nan_policy is 'raise'.")

    def keep(self, counted: AnyArray) -> None:
        """Leave out the members where `counted` is false."""
        self.counted = counted if self.counted is None else counted & self.counted
        self.size = self.sum(numpy.ones_like(self.x))

    def sum(self, terms: AnyArray) -> AnyArray:
        """Add up a term for each member."""
        return (terms if self.counted is None else where(self.counted, terms, 0)).sum(self.axes, keepdims=True)

    def mean(self, terms: AnyArray, weights: ArrayLike | None = None) -> AnyArray:
        """Average a term for each member."""
        if weights is None:
            return self.sum(terms) / self.size
        w = convert.array(weights)
        if w.ndim != terms.ndim and len(self.axes) == 1 and self.axes[0] != terms.ndim - 1:
            raise Unsupported("the weights have fewer axes than the sample")
        if self.counted is not None:
            self.keep(w == w)
        return self.sum(terms * w) / self.sum(numpy.broadcast_to(w, terms.shape))

    def moment(self, order: int, centre: AnyArray | None = None) -> AnyArray:
        """Return a moment about `centre`, by default the mean."""
        return self.mean((self.x - (self.mean(self.x) if centre is None else centre)) ** order)

    def variance(self, ddof: float) -> AnyArray:
        """Return the variance, with `ddof` fewer degrees of freedom than members."""
        return self.moment(2) * self.size / numpy.maximum(self.size - ddof, 0)

    def unless_constant(self, statistic: AnyArray) -> AnyArray:
        """Return NaN where the members differ only by rounding."""
        constant = self.moment(2) <= (numpy.finfo(self.x.dtype).eps * self.mean(self.x)) ** 2
        return statistic * where(constant, math.nan, 1.0)

    def skew(self, bias: bool) -> AnyArray:
        """Return the skewness."""
        n, plain = numpy.add(self.size, 0.0), self.unless_constant(self.moment(3) / self.moment(2) ** 1.5)
        return plain if bias else plain * where(n > 2, sqrt(n * (n - 1)) / numpy.maximum(n - 2, 1), 1)

    def kurtosis(self, bias: bool) -> AnyArray:
        """Return the excess kurtosis."""
        n, plain = self.size, self.unless_constant(self.moment(4) / self.moment(2) ** 2) - 3
        return (
            plain
            if bias
            else where(n > 3, (n - 1) * ((n + 1) * plain + 6) / numpy.maximum((n - 2) * (n - 3), 1), plain)
        )

    def result(self, statistic: AnyArray) -> AnyArray:
        """Return a statistic in the shape and the precision that the caller asked for."""
        statistic = statistic.astype(self.x.dtype, copy=False)
        return convert.as_result(statistic if self.keepdims else statistic.squeeze(self.axes))
