"""Orthogonal polynomials and spherical Bessel functions. Each derivative is a member of a neighbouring family."""

from collections.abc import Callable

import numpy
from numpy import where
from scipy import special
from scipy.special import eval_chebyu, eval_gegenbauer, eval_genlaguerre

from minipy.array.types import AnyArray, ArrayLike, Function, Operand
from minipy.autodiff.kinds import POINTWISE
from minipy.autodiff.primitive import Primitive
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chain
from minipy.numpy._routing.registry import composite
from minipy.scipy._rules import define, no_rule, refused


def _signed(n: AnyArray) -> AnyArray:
    """Return a degree from which 1 can be subtracted. SciPy's recurrences need a whole one to stay whole."""
    return n.astype(int) if hasattr(n, "dtype") and n.dtype.kind in "bu" else n


def _polynomial(ufunc: numpy.ufunc, slope: Callable[..., AnyArray], *parameters: str) -> None:
    """Give a family the derivative `slope(n, *parameters, x)`, which need not hold for the degree 0."""

    def by_point(g: AnyArray, n: AnyArray, *rest: Operand) -> AnyArray:
        return chain(g, chain(n != 0, slope(_signed(n) + (n == 0), *rest)))

    rules: list[Function] = [
        lambda g, x, y: by_point(g, x, y),
        lambda g, x, y, z: by_point(g, x, y, z),
        lambda g, x, y, z, w: by_point(g, x, y, z, w),
    ]
    define(ufunc, "degree", *(f"parameter {name}" for name in parameters), rules[len(parameters)], widen=False)


def _ultraspherical(n: AnyArray, alpha: Operand, x: Operand) -> AnyArray:
    return chain(n != 0, 2 * alpha * eval_gegenbauer(n - 1 + (n == 0), alpha + 1, x))


def _legendre(n: AnyArray, x: Operand) -> AnyArray:
    return _ultraspherical(where(n < -0.5, -n - 1, n), 0.5, x)


def _first_kind(n: AnyArray, x: Operand) -> AnyArray:
    return n * eval_chebyu(n - 1, x)


def _second_kind(n: AnyArray, x: Operand) -> AnyArray:
    return numpy.sign(n + 1) * _ultraspherical(abs(n + 1) - 1 + (n == -1), 1.0, x)


_polynomial(special.eval_legendre, _legendre)
_polynomial(special.eval_sh_legendre, lambda n, x: 2 * _legendre(n, 2 * x - 1))
_polynomial(special.eval_chebyt, _first_kind)
_polynomial(special.eval_chebyc, lambda n, x: _first_kind(n, x / 2))
_polynomial(special.eval_sh_chebyt, lambda n, x: 2 * _first_kind(n, 2 * x - 1))
_polynomial(eval_chebyu, _second_kind)
_polynomial(special.eval_chebys, lambda n, x: _second_kind(n, x / 2) / 2)
_polynomial(special.eval_sh_chebyu, lambda n, x: 2 * _second_kind(n, 2 * x - 1))
_polynomial(special.eval_hermite, lambda n, x: 2 * n * special.eval_hermite(n - 1, x))
_polynomial(special.eval_hermitenorm, lambda n, x: n * special.eval_hermitenorm(n - 1, x))
_polynomial(special.eval_laguerre, lambda n, x: -eval_genlaguerre(n - 1, 1.0, x))
_polynomial(eval_genlaguerre, lambda n, a, x: -eval_genlaguerre(n - 1, a + 1, x), "alpha")
_polynomial(eval_gegenbauer, _ultraspherical, "alpha")
_polynomial(
    special.eval_jacobi,
    lambda n, a, b, x: (n + a + b + 1) / 2 * special.eval_jacobi(n - 1, a + 1, b + 1, x),
    "alpha",
    "beta",
)
_polynomial(special.eval_sh_jacobi, lambda n, p, q, x: n * special.eval_sh_jacobi(n - 1, p + 2, q + 1, x), "p", "q")


def _lpmv_rule(g: AnyArray, out: AnyArray, x: AnyArray, y: AnyArray, z: AnyArray) -> AnyArray:
    slope = ((y - x + 1) * special.lpmv(x, y + 1, z) - (y + 1) * z * out) / where(x == 0, 1, z * z - 1)
    return chain(g, where(x == 0, _legendre(y, z), slope))


define(special.lpmv, "order", "degree", _lpmv_rule)
define(
    special.hyp2f1,
    *(f"argument {name}" for name in "abc"),
    lambda g, x, y, z, w: chain(g, chain(x * y / z, special.hyp2f1(x + 1, y + 1, z + 1, w))),
)


def _spherical(function: Function, below: int, above: int) -> None:
    """Give a spherical Bessel function its rule, in which the neighbouring orders have these signs."""

    def rule(g: AnyArray, n: AnyArray, z: AnyArray, *, derivative: bool) -> AnyArray:
        lower, upper = (primitive(order, z, derivative=derivative) for order in (n - 1 + (n == 0), n + 1))
        return chain(g, (chain(below * n, lower) + above * (n + 1) * upper) / (2 * n + 1))

    primitive = Primitive(function.__name__, POINTWISE, function, no_rule, rule, names=("n", "z"))

    @composite(function)
    def implementation(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> AnyArray:
        order = convert.stored(refused(convert.stored(n), f"scipy.special.{function.__name__}, in its order,"), int)
        return primitive.apply(order, convert.operand(z), derivative=bool(derivative))


_spherical(special.spherical_jn, 1, -1)
_spherical(special.spherical_yn, 1, -1)
_spherical(special.spherical_in, 1, 1)
_spherical(special.spherical_kn, -1, -1)
