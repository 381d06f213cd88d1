"""`scipy.spatial.distance`: distances between two vectors, and between all pairs of rows."""

import functools
import inspect
import itertools
from typing import Any

import numpy
from scipy import spatial
from scipy.spatial import distance

from minipy.array.types import AnyArray, ArrayLike, Function, Operand
from minipy.autodiff.kinds import LINEAR, WHOLE
from minipy.autodiff.primitive import Primitive
from minipy.errors import Unsupported
from minipy.numpy._routing import convert
from minipy.numpy._routing.chain import chained_form
from minipy.numpy._routing.passing import store
from minipy.scipy._arrays import number, serves
from minipy.scipy.spatial import _metrics

_BLOCK = 2**17  # differences held at once
_ALIASES = {
    "braycurtis": "",
    "canberra": "",
    "chebyshev": "chebychev cheby cheb ch",
    "cityblock": "cblock cb c",
    "correlation": "co",
    "cosine": "cos",
    "euclidean": "euclid eu e",
    "jensenshannon": "js",
    "mahalanobis": "mahal mah",
    "minkowski": "mi m pnorm",
    "seuclidean": "se s",
    "sqeuclidean": "sqe sqeuclid",
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}


def _blocks(a: AnyArray, b: AnyArray) -> list[slice]:
    rows = max(_BLOCK // max(b.size, 1), 1)
    return [slice(start, start + rows) for start in range(0, max(len(a), 1), rows)]


def _squares(a: AnyArray, b: AnyArray) -> AnyArray:
    if isinstance(a, numpy.ndarray):
        return distance.cdist(a, b, "sqeuclidean")
    return numpy.concatenate([_metrics.sqeuclidean(a[rows, None], b) for rows in _blocks(a, b)])


def _pull(g: AnyArray, a: AnyArray, b: AnyArray) -> AnyArray:
    # Expanded into two products, this would cancel to noise for close points.
    weigh = functools.partial(chained_form, numpy.matmul)
    return numpy.concatenate([weigh(g[rows, None], a[rows, None] - b)[:, 0] for rows in _blocks(a, b)])


_PULL = Primitive(
    "spatial.pull",
    WHOLE | LINEAR,
    _pull,
    lambda h, a, b: (h * a).sum(1)[:, None] - h @ b.T,
    lambda h, g: h * g.sum(1)[:, None],
    lambda h, g: -g.T @ h,
)
"""For each row of `a`, its differences from the rows of `b`, summed with the weights `g`."""
_SQUARES = Primitive(
    "spatial.cdist", WHOLE, _squares, lambda g, a, b: 2 * _PULL(g, a, b), lambda g, a, b: 2 * _PULL(g.T, b, a)
)


def _options(given: dict[str, Any], length: int) -> dict[str, Any]:
    """Return a metric's options with their arrays converted and checked."""
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() & {"w", "V", "VI"}:
        options[name] = convert.array(options[name], float)
        if name != "VI" and options[name].shape != (length,):
            raise ValueError(f"`{name}` must have {length} elements, one for each coordinate.")
    if "w" in options and (options["w"] < 0).any():
        raise ValueError("A weight is negative.")
    return options | ({"p": number(options["p"])} if "p" in options else {})


def _register_vectors(name: str) -> None:
    signature = inspect.signature(getattr(distance, name))

    @serves(getattr(distance, name))
    def between(*args: ArrayLike, **kwargs: ArrayLike) -> AnyArray:
        given = signature.bind(*args, **kwargs).arguments
        u, v = (convert.array(convert.inexact(given.pop(key))) for key in "uv")
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError("`u` and `v` must be vectors.")
        return convert.as_result(getattr(_metrics, name)(u, v, **_options(given, len(u))))


for _name in _ALIASES.keys() - {"jensenshannon"}:
    _register_vectors(_name)


@serves(distance.jensenshannon)
def _jensenshannon(
    p: ArrayLike, q: ArrayLike, base: ArrayLike | None = None, *, axis: int = 0, keepdims: bool = False
) -> AnyArray:
    pair = numpy.broadcast_arrays(convert.array(p), convert.array(q))
    result = _metrics.jensenshannon(*(numpy.moveaxis(x, axis, -1) for x in pair))
    result = result if base is None else convert.stored(result / numpy.sqrt(numpy.log(number(base))), result.dtype)
    return numpy.expand_dims(result, axis) if keepdims else result


def _points(*sets: ArrayLike) -> list[AnyArray]:
    arrays = [convert.array(x) for x in sets]
    if any(x.ndim != 2 or x.shape[1] != arrays[0].shape[1] for x in arrays):
        raise ValueError("Points must be the rows of matrices with equally many columns.")
    if any(x.dtype.char not in "bBhHiIlLqQefd" or not x.size for x in arrays):
        raise Unsupported("there are no points, or they are not real numbers")
    return [convert.array(x, float) for x in arrays]


def _table(sets: list[AnyArray], metric: str, given: dict[str, Any]) -> AnyArray:
    """Return the distances between the rows of two sets, or the condensed ones within one set."""
    name, a, b = _NAMES.get(metric.lower()), sets[0], sets[-1]
    if name is None:
        raise Unsupported(f"with the metric {metric!r}")
    options = _options(given, a.shape[1])
    pairs: Any = numpy.triu_indices(len(a), 1) if len(sets) == 1 else ...
    if name in ("sqeuclidean", "euclidean") and not options:
        squares = _SQUARES.apply(a, b)[pairs]
        return squares if name == "sqeuclidean" else _metrics.ROOT.apply(squares)
    if name in ("cosine", "correlation") and not options:
        a, b = (_metrics.directions(x, None, name == "correlation") for x in (a, b))
        return _metrics.within(1 - (a @ b.T)[pairs], 0, 2)
    if name == "seuclidean" and "V" not in options:
        options["V"] = numpy.concatenate(sets).var(axis=0, ddof=1)
    if name == "mahalanobis" and "VI" not in options:
        if sum(map(len, sets)) <= a.shape[1]:
            raise ValueError("There are too few points to estimate their covariance.")
        options["VI"] = numpy.linalg.inv(numpy.atleast_2d(numpy.cov(numpy.concatenate(sets).T)))
    u, v = (a[:, None], b) if pairs is ... else (a[rows] for rows in pairs)
    return getattr(_metrics, name)(u, v, **options)


def _delivered(result: AnyArray, out: AnyArray | None) -> AnyArray:
    if out is not None and (out.shape, out.dtype) != (result.shape, result.dtype):
        raise ValueError(f"`out` must have the shape {result.shape} and the dtype {result.dtype}.")
    return result if out is None else store(out, result)


@serves(distance.cdist, verify=False, calls_back=True)
def _cdist(
    XA: ArrayLike,
    XB: ArrayLike,
    metric: str | Function = "euclidean",
    *,
    out: AnyArray | None = None,
    **options: Operand,
) -> AnyArray:
    if not callable(metric):
        return _delivered(_table(_points(XA, XB), metric, options), out)
    a, b = convert.array(XA), convert.array(XB)
    table = convert.array([metric(u, v, **options) for u in a for v in b], float)
    return _delivered(table.reshape(len(a), len(b)), out)


@serves(distance.pdist, verify=False, calls_back=True)
def _pdist(
    X: ArrayLike, metric: str | Function = "euclidean", *, out: AnyArray | None = None, **options: Operand
) -> AnyArray:
    x = convert.array(X)
    if not callable(metric):
        return _delivered(_table(_points(x), metric, options), out)
    values = [metric(x[i], x[j], **options) for i, j in itertools.combinations(range(len(x)), 2)]
    return _delivered(convert.array(values, float).reshape(len(values)), out)


@serves(distance.squareform)
def _squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> AnyArray:
    x = convert.array(X)
    if x.ndim == 2:
        if x.shape[0] != x.shape[1] or (checks and ((x != x.T).any() or x.diagonal().any())):
            raise ValueError("A matrix of distances must be symmetric, with zeros on its diagonal.")
        return x[numpy.triu_indices(len(x), 1)]
    positions = distance.squareform(numpy.arange(1, len(x) + 1))
    return numpy.concatenate([numpy.zeros(1, x.dtype), x])[positions]


@serves(spatial.minkowski_distance)
def _minkowski_distance(x: ArrayLike, y: ArrayLike, p: ArrayLike = 2) -> AnyArray:
    return _metrics.minkowski(convert.array(x, float), convert.array(y, float), number(p))


@serves(spatial.distance_matrix, verify=False)
def _distance_matrix(x: ArrayLike, y: ArrayLike, p: Operand = 2, threshold: int = 1000000) -> AnyArray:
    is_euclidean = type(p) in (int, float) and p == 2
    return _table(_points(x, y), *(("euclidean", {}) if is_euclidean else ("minkowski", {"p": p})))
