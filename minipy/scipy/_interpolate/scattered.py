"""Values between scattered points. SciPy finds the points that serve each query, and they are weighted here."""

import math

import numpy
from scipy import interpolate, spatial

from minipy.array.types import AnyArray, ArrayLike
from minipy.autodiff.kinds import OPAQUE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.passing import rehearse
from minipy.scipy._interpolate.objects import double, per_row
from minipy.scipy._interpolate.tables import interp1d


def _neighbours(points: numpy.ndarray, q: numpy.ndarray, *, nearest: bool, rescale: bool) -> numpy.ndarray:
    """Return a row of indices for each query: the nearest point, or the corners of its simplex; -1 outside."""
    if nearest:
        return interpolate.NearestNDInterpolator(points, numpy.arange(len(points)), rescale)(q).astype(int)[:, None]
    if rescale:
        centre, spread = points.mean(0), numpy.ptp(points, 0)
        points, q = ((x - centre) / numpy.where(spread > 0, spread, 1) for x in (points, q))
    mesh = spatial.Delaunay(points)
    found = mesh.find_simplex(q)
    return numpy.where(found[:, None] < 0, -1, mesh.simplices[found]).astype(int)


_NEIGHBOURS = Primitive("scattered_neighbours", OPAQUE, _neighbours)


def _coordinates(x: ArrayLike) -> AnyArray:
    return double(numpy.stack(numpy.broadcast_arrays(*map(double, x)), -1) if isinstance(x, tuple) else x)


def griddata(
    points: ArrayLike,
    values: ArrayLike,
    xi: ArrayLike,
    method: str = "linear",
    fill_value: float = math.nan,
    rescale: bool = False,
    simplex_tolerance: float = 1.0,
) -> AnyArray:
    """Interpolate scattered data."""
    like = rehearse(interpolate.griddata, (points, values, xi, method, fill_value, rescale), {})
    nodes, q, y = _coordinates(points), _coordinates(xi), double(values)
    if nodes.ndim == 1 or nodes.shape[1] == 1:
        fill = "extrapolate" if method == "nearest" else fill_value
        return interp1d(nodes.ravel(), y, method, 0, bounds_error=False, fill_value=fill)(q).reshape(like.shape)
    if method == "cubic" or simplex_tolerance != 1:
        raise Unsupported("with the method 'cubic', or with `simplex_tolerance`")
    q = q.reshape(-1, nodes.shape[1])
    corners = _NEIGHBOURS.apply(nodes, q, nearest=method == "nearest", rescale=bool(rescale))
    found, outside = y[corners[:, 0]], corners[:, 0] < 0
    if method == "linear":
        edges = (nodes[corners[:, 1:]] - nodes[corners[:, :1]]).swapaxes(1, 2)
        edges = numpy.where(outside[:, None, None], numpy.eye(nodes.shape[1]), edges)
        weights = numpy.linalg.solve(edges, (q - nodes[corners[:, 0]])[..., None])[..., 0]
        found = found + (per_row(weights, y.ndim + 1) * (y[corners[:, 1:]] - found[:, None])).sum(1)
        found = numpy.where(per_row(outside, y.ndim), fill_value, found)
    return convert.array(found, like.dtype).reshape(like.shape)
