import numpy
import pytest
from oracle import positive, real, reseed
from scipy_oracle import case, checks

import minipy
import minipy.numpy as np
from minipy.scipy.spatial import distance

reseed(64)
WEIGHTED = "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation canberra braycurtis".split()
METRICS = [*WEIGHTED, "seuclidean", "mahalanobis", "jensenshannon"]


def forms(metric, option=None, *values):
    def function(sp, a, b, *value):
        d, options = sp.spatial.distance, dict(zip([option], value, strict=False))
        tables = [d.cdist(a, b, metric, **options), d.squareform(d.pdist(a, metric, **options))]
        needs_option = metric in ("seuclidean", "mahalanobis") and not value
        return tables if needs_option else [*tables, getattr(d, metric)(a[0], b[0], **options) * tables[0]]

    return case(f"{metric}-{option}", function, positive(5, 3), positive(2, 3), *values)


CASES = [
    *map(forms, METRICS),
    *(forms(metric, "w", positive(3)) for metric in WEIGHTED),
    forms("minkowski", "p", 2.6),
    forms("seuclidean", "V", positive(3)),
    forms("mahalanobis", "VI", numpy.eye(3) + real(3, 3) / 9),
    case("callable", lambda sp, a, c: sp.spatial.distance.pdist(a, lambda u, v: (c * u @ v) ** 2), real(3, 2), real(2)),
    case("condensed", lambda sp, a: sp.spatial.distance.squareform(a, checks=False), real(3, 3)),
    case("base", lambda sp, p, q: sp.spatial.distance.jensenshannon(p, q, 2, axis=1), positive(2, 3), positive(2, 3)),
    case("matrix", lambda sp, a, b: [sp.spatial.distance_matrix(a, b, p) for p in (1, 2, 3)], real(3, 2), real(2, 2)),
]
INVALID = [
    case("columns", lambda sp, a, b: sp.spatial.distance.cdist(a, b), real(3, 2), real(3, 3)),
    case("metric", lambda sp, a: sp.spatial.distance.pdist(a, "far"), real(3, 2)),
    case("asymmetric", lambda sp, a: sp.spatial.distance.squareform(a), real(3, 3)),
    forms("euclidean", "w", -positive(3)),
]
test_values, test_derivatives, test_errors = checks(CASES, (), INVALID)


@pytest.mark.parametrize("metric", METRICS)
def test_the_diagonal_adds_nothing_to_the_gradient(metric):
    x = positive(4, 3)
    options = {"seuclidean": {"V": x[0]}, "mahalanobis": {"VI": numpy.eye(3)}}.get(metric, {})
    whole = minipy.grad(lambda x: distance.cdist(x, x, metric, **options))(x)
    numpy.testing.assert_allclose(whole, 2 * minipy.grad(lambda x: distance.pdist(x, metric, **options))(x), atol=1e-9)


def test_the_square_of_a_zero_distance_is_smooth():
    slope = minipy.grad(lambda t: distance.cdist(t * np.ones((1, 3)), numpy.zeros((1, 3))) ** 2)
    assert float(minipy.grad(slope)(0.0)) == 6


def test_close_points_far_from_the_origin():
    g = minipy.grad(distance.pdist)(numpy.array([[1e9, 0.0], [1e9, 1e-9]]))
    numpy.testing.assert_allclose(g, [[0, -1], [0, 1]], atol=1e-12)
