"""A natural cubic spline, detrended and aligned with a recording by dynamic time warping."""

import bisect

import numpy


def inputs(rng):
    return rng.normal([0.0, 1.0, 0.3, -0.8], 0.05), numpy.array([0.1, 0.9, -0.4])


def loss(np, heights, recording):
    knots = [0, 1, 2.5, 4]
    n, h = len(knots), np.ediff1d(knots)
    slopes = np.diff(heights) / h
    diagonal, rhs = 2 * (h[:-1] + h[1:]), 6 * np.diff(slopes)
    for i in range(1, n - 2):
        m = h[i] / diagonal[i - 1]
        diagonal[i] -= m * h[i]
        rhs[i] -= m * rhs[i - 1]
    M = n * [0.0]
    for i in range(n - 3, -1, -1):
        M[i + 1] = (rhs[i] - h[i + 1] * M[i + 2]) / diagonal[i]

    @np.vectorize
    def spline(t):
        i = min(bisect.bisect(knots, t), n - 1) - 1
        cubic = [(M[i + 1] - M[i]) / 6 / h[i], M[i] / 2, slopes[i] - h[i] * (2 * M[i] + M[i + 1]) / 6, heights[i]]
        return np.polyval(cubic, t - knots[i])

    grid = np.mgrid[0.2:3.8:4j]
    curve = spline(grid)
    curve -= 0.5 * np.polynomial.Polynomial.fit(grid, curve, 1)(grid)
    cost = np.full((len(curve) + 1, len(recording) + 1), float("inf"))
    cost[0, 0] = 0
    for i, a in enumerate(curve, 1):
        for j, b in enumerate(recording, 1):
            cost[i, j] = (a - b) ** 2 + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1] ** 0.5 + 0.01 * np.square(M).sum()
