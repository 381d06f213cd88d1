"""The gamma and beta functions and their relatives."""

import math

import numpy
from numpy import where
from scipy import special
from scipy.special import psi

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff import tape
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain
from minipy.numpy._routing.registry import composite
from minipy.numpy._routing.ufuncs import pointwise
from minipy.scipy._rules import define, no_rule, refused
from minipy.scipy._tails import psi_gain

_REFLECT_BELOW = 0.25  # above the first pole, and leaving `1 - x` above it too


def _complex_polygamma(n: AnyArray, z: AnyArray) -> AnyArray:
    """Sum Hurwitz's series, with Euler and Maclaurin's formula for its tail. SciPy's is for real numbers only."""
    s, w = n + 1.0, numpy.asarray(z, complex)
    terms = 20 + int(numpy.max(n)) - math.floor(w.real[numpy.isfinite(w)].min(initial=0))
    total = sum((w + k) ** -s for k in range(terms))
    w = w + terms
    total = total + w ** (1 - s) / (s - 1) + w**-s / 2
    for k, bernoulli in enumerate(special.bernoulli(16)[2::2], 1):
        total = total + bernoulli / math.factorial(2 * k) * special.poch(s, 2 * k - 1) * w ** (1 - s - 2 * k)
    return ((-1.0) ** s * special.gamma(s) * total).astype(z.dtype)


polygamma: Primitive = Primitive(
    "polygamma",
    POINTWISE,
    lambda n, x: (_complex_polygamma if numpy.iscomplexobj(x) else special.polygamma)(n, x),
    no_rule,
    lambda g, n, x: chain(g, polygamma(n + 1.0, x)),
)


@composite(special.polygamma)
def _polygamma(n: ArrayLike, x: ArrayLike) -> AnyArray:
    x = convert.stored(x)
    if x.dtype.kind == "c":
        raise TypeError("polygamma takes real numbers only.")
    return polygamma.apply(refused(convert.stored(n), "scipy.special.polygamma, in its order,"), x)


def _reflected(x: AnyArray) -> AnyArray:
    """Return the derivative of `rgamma` over `gamma(1 - x)`: a form that is finite at the poles of `gamma`."""
    return numpy.cos(math.pi * x) - numpy.sin(math.pi * x) * psi(1 - x) / math.pi


def _by_denominator(out: AnyArray, x: AnyArray, rest: AnyArray) -> AnyArray:
    """Differentiate `out = c / gamma(x)` by `x`, given `rest = c * gamma(1 - x)`."""
    return where(x.real < _REFLECT_BELOW, rest * _reflected(x), -out * psi(x))


def _binom_by_difference(out: AnyArray, n: AnyArray, k: AnyArray) -> AnyArray:
    return _by_denominator(out, n - k + 1, special.beta(n + 1, k - n))


def _binom_by_total(out: AnyArray, n: AnyArray, k: AnyArray) -> AnyArray:
    return where(n - k > 0, out * psi_gain(n - k + 1, k), out * psi(n + 1) + _binom_by_difference(out, n, k))


def _poch_by_base(out: AnyArray, x: AnyArray, m: AnyArray) -> AnyArray:
    at_poles = out * psi(x + m) + special.gamma(x + m) * special.gamma(1 - x) * _reflected(x)
    return where(x < _REFLECT_BELOW, at_poles, out * psi_gain(x, m))


define(special.gamma, lambda g, out, x: chain(g, out * psi(x)))
define(special.gammaln, lambda g, x: chain(g, psi(x)))
define(special.loggamma, lambda g, x: chain(g, psi(x)))
define(special.rgamma, lambda g, out, x: chain(g, _by_denominator(out, x, special.gamma(1 - x))))
define(special.psi, lambda g, x: chain(g, polygamma(1, x)))
pointwise(special.gammasgn)
define(
    special.poch,
    lambda g, out, x, y: chain(g, _poch_by_base(out, x, y)),
    lambda g, out, x, y: chain(g, out * psi(x + y)),
)
define(
    special.binom,
    lambda g, out, x, y: chain(g, _binom_by_total(out, x, y)),
    lambda g, out, x, y: chain(
        g, _by_denominator(out, y + 1, special.beta(x + 1, -y)) - _binom_by_difference(out, x, y)
    ),
)
define(
    special.beta,
    lambda g, out, x, y: chain(g, -out * psi_gain(x, y)),
    lambda g, out, x, y: chain(g, -out * psi_gain(y, x)),
)
define(special.betaln, lambda g, x, y: chain(g, -psi_gain(x, y)), lambda g, x, y: chain(g, -psi_gain(y, x)))


@composite(special.multigammaln)
def _multigammaln(a: ArrayLike, d: int) -> AnyArray:
    if tape.is_tracked(d):
        raise Unsupported("its dimension is tracked")
    a, d = convert.inexact(a), convert.plain(d)
    if d != int(d) or numpy.any(a <= (d - 1) / 2):
        raise ValueError("multigammaln needs a whole dimension d, and a > (d - 1) / 2.")
    halves = numpy.arange(int(d), dtype=a.dtype) / 2
    return special.gammaln(a[..., None] - halves).sum(axis=-1) + d * (d - 1) / 4 * numpy.log(math.pi)


_hurwitz: Primitive = Primitive(
    "zeta",
    POINTWISE,
    lambda s, q: special.zeta(s, q),
    no_rule,
    lambda g, s, q: chain(g, -1.0 * s * _hurwitz(s + 1.0, q)),
)


@composite(special.zeta, verify=False)
def _zeta(x: ArrayLike, q: ArrayLike | None = None, out: AnyArray | None = None) -> AnyArray:
    if q is None:
        raise Unsupported("it is differentiated in q alone")
    return _hurwitz.apply(refused(convert.operand(x), "scipy.special.zeta, in its exponent,"), convert.operand(q))
