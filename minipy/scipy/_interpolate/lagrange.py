"""The one polynomial through some points."""

from typing import Any

import numpy
from scipy import interpolate

from minipy.array.types import AnyArray, ArrayLike
from minipy.errors import Unsupported
from minipy.scipy._interpolate.objects import Interpolant, double, placed, rows, version_of


def _cardinal(x: AnyArray, q: AnyArray) -> AnyArray:
    """Return Lagrange's polynomials at each of `q`. As products, they are smooth at the nodes too."""
    scale = 4 / (x.max() - x.min()) if len(x) > 1 else 1.0  # keeps long products in range
    gaps, ones = (q[:, None] - x) * scale, numpy.ones((len(q), 1))
    before = numpy.concatenate([ones, gaps[:, :-1]], 1).cumprod(1)
    after = numpy.concatenate([ones, gaps[:, :0:-1]], 1).cumprod(1)[:, ::-1]
    return before * after / ((x[:, None] - x) * scale + numpy.eye(len(x))).prod(1)


def _are_lagranges(x: numpy.ndarray, weights: numpy.ndarray) -> bool:
    """Tell whether barycentric weights give a polynomial. Others give a rational function."""
    gaps = x[:, None] - x + numpy.eye(len(x))
    sizes, signs = numpy.log(abs(gaps)).sum(1) + numpy.log(abs(weights)), numpy.sign(gaps).prod(1) * numpy.sign(weights)
    return bool(numpy.ptp(sizes) < 1e-8 and numpy.ptp(signs) == 0)


@version_of(interpolate.BarycentricInterpolator)
class BarycentricInterpolator(Interpolant, interpolate.BarycentricInterpolator):
    """SciPy keeps the values as a matrix, `yi`, and their layout in `_y_axis` and `_y_extra_shape`."""

    def __init__(self, xi: ArrayLike, yi: ArrayLike | None = None, axis: int = 0, **options: object) -> None:
        if yi is None or options.get("wi") is not None:
            raise Unsupported("it has no values, or has given weights")
        like = self._checked(xi, yi, axis, wi=numpy.ones(numpy.shape(xi)))  # without weights, SciPy would draw an order
        x, y = double(xi), rows(yi, like._y_axis)
        self._hold(xi=x, yi=y.reshape(len(x), -1), _y_axis=like._y_axis, _y_extra_shape=y.shape[1:])

    def _restore(self, **fields: Any) -> None:
        y = numpy.moveaxis(fields["yi"].reshape(-1, *fields["_y_extra_shape"]), 0, fields["_y_axis"])
        super()._restore(xi=fields["xi"], yi=y, axis=fields["_y_axis"])

    def __call__(self, x: ArrayLike) -> AnyArray:
        q, nodes = double(x), double(self.xi)
        if "_fields" not in vars(self) and not _are_lagranges(self.xi, self.wi):
            raise Unsupported("its weights are not a polynomial's")
        # Taken in a scattered order, the partial products stay near 1.
        order = numpy.argsort(numpy.arange(len(nodes)) * 0.6180339887498949 % 1)
        values = _cardinal(nodes[order], q.ravel()) @ double(self.yi)[order]
        return placed(values.reshape(q.size, *self._y_extra_shape), q.shape, self._y_axis)


def barycentric_interpolate(
    xi: ArrayLike, yi: ArrayLike, x: ArrayLike, axis: int = 0, *, der: int = 0, **options: object
) -> AnyArray:
    """Evaluate the polynomial through some points."""
    if der != 0:
        raise Unsupported("with `der`")
    return BarycentricInterpolator(xi, yi, axis, **options)(x)
